"""A `HeteroData`."""

from functools import cached_property
from itertools import accumulate
from typing import Any

import torch
from torch_geometric.typing import EdgeType

from .._support.checks import check_option
from .._support.precision import to_float64
from ..manifold.features import TypedFeatures
from .adjacency import ADJACENCY_KEYS, matrix_shape
from .features import read_matrix
from .flat import Flat, strengths_of
from .relation import Relation
from .view import GraphView, Key, check_node_count


class TypedView(GraphView):
    """Stores are known by their node type or edge type."""

    @cached_property
    def counts(self) -> dict[Key, int]:
        """A type with no features and no `num_nodes` ends at the highest id that an edge names."""
        ends = [
            name for key in [*self._edge_stores, *self.link_stores] for name in self.ends_of(key)
        ]
        stated = {name: _stated_count(self.nodes(name)) for name in [*self.data.node_types, *ends]}
        seen = dict.fromkeys(stated, 0)
        for key, store in self._edge_stores.items():
            if any(stated[name] is None for name in self.ends_of(key)):
                for name, size in zip(self.ends_of(key), _extent(store), strict=True):
                    seen[name] = max(seen[name], size)
        return {
            name: check_node_count(seen[name] if count is None else count)
            for name, count in stated.items()
        }

    @cached_property
    def relations(self) -> dict[Key, Relation]:
        if not self._edge_stores:
            raise ValueError("`data` has no edges. Set `edge_index` or `adj_t` for an edge type.")
        relations = {}
        for key, store in self._edge_stores.items():
            source, target = self.ends_of(key)
            size = self.counts[source], self.counts[target]
            relations[key] = Relation(
                store,
                size,
                f"data[{key}]",
                same_nodes=source == target,
                graph_of=self._groups_for(key),
            )
        return relations

    @cached_property
    def flat(self) -> Flat:
        """Each edge type's weights are scaled to a mean of one, as their units may differ."""
        indices, weights = [], []
        for key, relation in self.relations.items():
            starts = [[self.starts[name]] for name in self.ends_of(key)]
            indices.append(relation.index + torch.tensor(starts).to(self.device))
            weight = strengths_of(relation)
            weight = to_float64(torch.ones_like(relation.index[0]) if weight is None else weight)
            weights.append(weight / (float(weight.mean()) or 1.0))
        weight = torch.cat(weights)
        return Flat(
            num_nodes=sum(self.counts.values()),
            num_scored=self.counts[self.node_type],
            index=torch.cat(indices, dim=1),
            weight=weight if bool((weight != 1).any()) else None,
        )

    @cached_property
    def features(self) -> TypedFeatures:
        matrices = {
            start: read_matrix(f"data[{name!r}].x", self.nodes(name).get("x"), self.counts[name])
            for name, start in self.starts.items()
        }
        return {start: each for start, each in matrices.items() if each is not None}

    @property
    def num_rows(self) -> int:
        return self.counts[check_option("node_type", self.node_type, list(self.counts))]

    @property
    def link_stores(self) -> dict[Key, Any]:
        return {key: store for key, store in self.data.edge_items() if "edge_label_index" in store}

    def nodes(self, node_type: Key) -> Any:
        return dict(self.data.node_items()).get(node_type, {})

    def ends_of(self, relation: Key) -> tuple[Key, Key]:
        return relation[0], relation[2]

    def find_relation(self, edge_type: EdgeType | str | None) -> Key:
        """Accept the full triple, or a relation's name where that is unique."""
        found = [key for key in self._edge_stores if edge_type in (key, key[1])]
        if len(found) != 1:
            raise ValueError(
                f"`edge_type` must name one of {[*self._edge_stores]}, got {edge_type!r}."
            )
        return found[0]

    @cached_property
    def _edge_stores(self) -> dict[EdgeType, Any]:
        stores = self.data.edge_items()
        return {key: store for key, store in stores if set(ADJACENCY_KEYS) & set(store.keys())}

    @cached_property
    def starts(self) -> dict[Key, int]:
        check_option("node_type", self.node_type, list(self.counts))
        order = sorted(self.counts, key=lambda name: (name != self.node_type, name))
        starts = accumulate((self.counts[name] for name in order), initial=0)
        return dict(zip(order, starts, strict=False))


def _stated_count(store: Any) -> int | None:
    return store.num_nodes if store and store.can_infer_num_nodes else None


def _extent(store: Any) -> list[int]:
    if "edge_index" in store:
        return [int(ends.max()) + 1 if len(ends) else 0 for ends in store.edge_index[:2]]
    return list(matrix_shape(store.adj_t)[::-1] if "adj_t" in store else matrix_shape(store.adj))
