"""A `Data`."""

from functools import cached_property
from typing import Any

from torch_geometric.typing import EdgeType

from ..manifold.features import Features
from .adjacency import ADJACENCY_KEYS
from .features import read_matrix
from .flat import Flat, strengths_of
from .relation import Relation
from .view import GraphView, Key, check_node_count


class PlainView(GraphView):
    """One type of node and one of edge, both under the key `None`."""

    @cached_property
    def counts(self) -> dict[Key, int]:
        return {None: check_node_count(self.data.num_nodes or 0)}

    @cached_property
    def relations(self) -> dict[Key, Relation]:
        if not any(key in self.data for key in ADJACENCY_KEYS):
            raise ValueError("`data` has no edges. Set `data.edge_index` or `data.adj_t`.")
        size = self.counts[None], self.counts[None]
        return {
            None: Relation(
                self.nodes(None),
                size,
                "data",
                same_nodes=True,
                holds_nodes=True,
                graph_of=self._groups_for(None),
            )
        }

    @cached_property
    def flat(self) -> Flat:
        relation = self.relations[None]
        return Flat(self.counts[None], self.counts[None], relation.index, strengths_of(relation))

    @cached_property
    def features(self) -> Features | None:
        return read_matrix("data.x", self.data.x, self.counts[None])

    @property
    def starts(self) -> dict[Key, int]:
        return {None: 0}

    @property
    def link_stores(self) -> dict[Key, Any]:
        return {None: self.nodes(None)} if "edge_label_index" in self.data else {}

    def nodes(self, node_type: Key) -> Any:
        return self.data.stores[0]

    def ends_of(self, relation: Key) -> tuple[Key, Key]:
        return None, None

    def find_relation(self, edge_type: EdgeType | str | None) -> Key:
        if edge_type is not None:
            raise ValueError(f"`edge_type={edge_type!r}` needs a HeteroData. Leave it out.")
        return None
