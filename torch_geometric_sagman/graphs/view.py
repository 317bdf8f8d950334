"""What every form of graph provides."""

import copy
from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from itertools import combinations
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch_geometric.data import Batch
from torch_geometric.typing import EdgeType

from .._support.limits import MAX_NODES, check_size
from .adjacency import ADJACENCY_KEYS
from .pairs import Pairs
from .relation import Changes, Relation
from .rows import Rows

# Names a store: a node type, an edge type, or `None` for the one store of a `Data`.
Key: TypeAlias = Any
Input = Literal["edges", "features"]


class GraphView(Rows):
    """A user's graph, validated once as its parts are asked for. It never changes `data`.

    As `Rows`, it is the nodes of `node_type`. A `Batch` is one graph here, whose `graph_of` tells
    its members apart.
    """

    def __init__(self, data: Any, node_type: str | None = None) -> None:
        self.data, self.node_type = data, node_type
        self._taken: dict[Key, Pairs] = {}

    @property
    def example(self) -> "GraphView":  # type: ignore[override]
        return self

    @property
    @abstractmethod
    def counts(self) -> dict[Key, int]:
        """The number of nodes of each type."""

    @property
    @abstractmethod
    def relations(self) -> dict[Key, Relation]: ...

    @property
    @abstractmethod
    def starts(self) -> dict[Key, int]:
        """The number of each type's first node in `flat`."""

    @property
    @abstractmethod
    def link_stores(self) -> dict[Key, Any]:
        """The stores that have an `edge_label_index`."""

    @abstractmethod
    def nodes(self, node_type: Key) -> Any:
        """The attributes of those nodes. Unlike `data[node_type]`, it creates nothing."""

    @abstractmethod
    def ends_of(self, relation: Key) -> tuple[Key, Key]:
        """The types of its sources and targets."""

    @abstractmethod
    def find_relation(self, edge_type: EdgeType | str | None) -> Key: ...

    @property
    def num_rows(self) -> int:
        return self.counts[self.node_type]

    @property
    def feature_types(self) -> list[Key]:
        """The types of node that have an `x`."""
        return [key for key in self.counts if self.nodes(key).get("x") is not None]

    @property
    def y(self) -> Any:
        return self.nodes(self.node_type).get("y")

    @property
    def stored_manifold(self) -> Any:
        return self.nodes(self.node_type).get("manifold")

    @property
    def num_graphs(self) -> int:
        return self.data.num_graphs if isinstance(self.data, Batch) else 1

    @property
    def device(self) -> torch.device:
        return next(iter(self.relations.values())).index.device

    @cached_property
    def mirrors(self) -> dict[Key, Key]:
        """For each relation that has one, the other that holds exactly its reverse edges."""
        found: dict[Key, Key] = {}
        for (key, relation), (other_key, other) in combinations(self.relations.items(), 2):
            is_free = key not in found and other_key not in found
            is_opposite = self.ends_of(key) == self.ends_of(other_key)[::-1]
            if (
                is_free
                and is_opposite
                and not relation.pairs.undirected
                and other.pairs.is_reverse_of(relation.pairs)
            ):
                found |= {key: other_key, other_key: key}
        return found

    def graph_of(self, node_type: Key) -> Tensor:
        """For each node of that type, the number of its graph in a `Batch`."""
        owner = self.nodes(node_type).get("batch") if isinstance(self.data, Batch) else None
        if owner is None and self.num_graphs > 1:
            raise ValueError("The Batch does not say which graph each node is in. Set `num_nodes`.")
        return (
            torch.zeros(self.counts[node_type], dtype=torch.long).to(self.device)
            if owner is None
            else owner
        )

    def has_nodes(self, count: int) -> bool:
        return self.num_rows == count

    def taken(self, key: Key) -> Pairs:
        """The pairs of a relation that no new edge may join: its own, and those to be predicted."""
        if key not in self._taken:
            relation, ends = self.relations[key], self.ends_of(key)
            predicted = []
            for other, store in self.link_stores.items():
                index = store["edge_label_index"].long()
                predicted += [index] * (self.ends_of(other) == ends)
                predicted += [index.flip(0)] * (self.ends_of(other) == ends[::-1])
            index = torch.cat([relation.index, *predicted], dim=1)
            self._taken[key] = (
                Pairs(index, relation.size, relation.same_nodes) if predicted else relation.pairs
            )
        return self._taken[key]

    def changed(self, changes: Mapping[Key, Changes]) -> Any:
        """A shallow copy of the graph, in the user's form, with these stores changed."""
        result = copy.copy(self.data)
        for key, attributes in changes.items():
            store = result if key is None else result[key]
            for name, value in attributes.items():
                store[name] = value
            is_counted = "x" in self.data or "num_nodes" in attributes
            if key is None and not is_counted and set(attributes) & set(ADJACENCY_KEYS):
                # PyG may have been counting the nodes by an edge that is now gone.
                result.num_nodes = self.counts[None]
            if "edge_index" in attributes and "_slice_dict" in vars(self.data.stores[0]):
                self._record_slices(result, key, attributes)
        return result

    def _record_slices(self, batch: Batch, key: Key, attributes: Changes) -> None:
        """PyG separates a `Batch` by where each graph's entries start."""
        owners = self.graph_of(self.ends_of(key)[1])[attributes["edge_index"][1]]
        starts = pad(owners.bincount(minlength=self.num_graphs).cumsum(0), (1, 0)).cpu()
        slices = copy.copy(batch._slice_dict if key is None else batch._slice_dict[key])
        slices |= {name: starts for name in attributes if name in slices}
        batch._slice_dict = slices if key is None else batch._slice_dict | {key: slices}

    def _groups_for(self, key: Key) -> Tensor | None:
        return self.graph_of(self.ends_of(key)[1]) if self.num_graphs > 1 else None

    def is_of(self, data: Any) -> bool:
        """Whether `data` is this graph, or a shallow copy of it."""
        if type(data) is not type(self.data) or len(data.stores) != len(self.data.stores):
            return False
        return all(
            first.get(key) is second.get(key)
            for first, second in zip(self.data.stores, data.stores, strict=True)
            for key in {*first.keys(), *second.keys()}
        )

    def as_single(self, purpose: str) -> "GraphView":
        return self

    def as_plain(self, purpose: str) -> "GraphView":
        """The one refusal for features that work on a single homogeneous graph."""
        if None not in self.counts:
            raise TypeError(
                f"`data` is a HeteroData with node types {list(self.counts)}, but {purpose} needs "
                "a homogeneous graph. Convert it with `data.to_homogeneous()`."
            )
        return self


def check_node_count(count: int) -> int:
    check_size("nodes", count, MAX_NODES, "Number the nodes from 0, or take a subgraph.")
    return count
