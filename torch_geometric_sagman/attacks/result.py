"""What an attack did, and how to do it again."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import EdgeType

from .._support.tables import Table, Tabular, table_of
from ..graphs.edits import Edge
from ..graphs.excerpt import Node
from ..graphs.forms import view_of
from ..graphs.relation import Relation
from ..graphs.view import GraphView, Key


class Flips(NamedTuple):
    """Columns of `edges` [2, k] are pairs of nodes; those of `features`, (node, feature).

    In a `HeteroData`, the pairs are of `edge_type`.
    """

    edges: Tensor
    features: Tensor
    edge_type: EdgeType | None = None

    @staticmethod
    def of(
        edges: list[tuple[int, int]],
        features: list[tuple[int, int]],
        edge_type: EdgeType | None = None,
    ) -> "Flips":
        pairs, entries = (
            torch.tensor(each, dtype=torch.long).view(-1, 2).T for each in (edges, features)
        )
        return Flips(pairs, entries, edge_type)

    @property
    def nodes(self) -> set[Node]:
        """Those that it touches, each with its type."""
        ends = {end for pair in self.edges.T.tolist() for end in Edge(self.edge_type, *pair).ends}
        return ends | {(None, node) for node in self.features[0].tolist()}

    def renumbered(self, number: Callable[[Key, int], int]) -> "Flips":
        edges = [Edge(self.edge_type, *pair).ends for pair in self.edges.T.tolist()]
        return Flips.of(
            [(number(*source), number(*target)) for source, target in edges],
            [(number(None, node), column) for node, column in self.features.T.tolist()],
            self.edge_type,
        )

    def then(self, other: "Flips") -> "Flips":
        edges = torch.cat([self.edges, other.edges], dim=1)
        return Flips(edges, torch.cat([self.features, other.features], dim=1), other.edge_type)

    def apply(self, data: Data) -> Data:
        """Copy `data` with each pair joined in both directions, or parted if it was joined.

        For a model of whole graphs, `data` is the target graph.
        """
        return self.on(view_of(data))

    def on(self, view: GraphView) -> Data:
        key, flipped = view.find_relation(self.edge_type), self.edges.to(view.device)
        is_joined = joined_either_way(view.relations[key], flipped)
        changes = {}
        for each, ends in directions_of(view, key, flipped).items():
            relation = view.relations[each]
            is_new = ~is_joined.repeat(2 if relation.same_nodes else 1)
            changes[each] = relation.edited(relation.pairs.columns_joining(ends), ends[:, is_new])
        if self.features.numel():
            old, (nodes, columns) = view.data.x, self.features
            x = old.to_dense().clone()
            x[nodes, columns] = (x[nodes, columns] == 0).to(x.dtype)
            changes[None]["x"] = (
                x if old.layout == torch.strided else x.to_sparse(layout=old.layout)
            )
        return view.changed(changes)


def directions_of(view: GraphView, key: Key, pairs: Tensor) -> dict[Key, Tensor]:
    """The columns that stand for these pairs, in a relation and in its mirror."""
    same_nodes = view.relations[key].same_nodes
    columns = {key: torch.cat([pairs, pairs.flip(0)], dim=1) if same_nodes else pairs}
    if key in view.mirrors:
        columns[view.mirrors[key]] = columns[key].flip(0)
    return columns


def joined_either_way(relation: Relation, pairs: Tensor) -> Tensor:
    is_joined = relation.pairs.contains(pairs)
    return is_joined | relation.pairs.contains(pairs.flip(0)) if relation.same_nodes else is_joined


@dataclass(frozen=True, eq=False, repr=False)
class AttackResult(Tabular):
    """One entry for each target, in the order given. Margins are those of the user's model.

    Attributes:
        targets: [T] ids of nodes, links or graphs.
        flips: The changes made for each target; fewer than its budget if no more were allowed.
        margin_before, margin_after: [T], the probability of the target's class minus the
            highest other probability, with any `threshold` moved to one half. For labels, that of
            the least certain.
        correct_before: [T], whether the model was right about the target to begin with.
        success: [T], whether it was right before and is wrong after.
        guided_by: Whether the flips were chosen on the model itself or on a fitted surrogate.
    """

    targets: Tensor
    flips: list[Flips]
    margin_before: Tensor
    margin_after: Tensor
    correct_before: Tensor
    success: Tensor
    guided_by: Literal["model", "surrogate"]

    @property
    def success_rate(self) -> float:
        """The share of the correctly classified targets that fell; NaN if there were none."""
        return float(self.success.sum() / self.correct_before.sum())

    @property
    def num_flips(self) -> Tensor:
        return torch.tensor([each.edges.size(1) + each.features.size(1) for each in self.flips])

    def _columns(self) -> dict[str, Tensor]:
        names = ("num_flips", "margin_before", "margin_after", "correct_before", "success")
        return {"target": self.targets} | {name: getattr(self, name) for name in names}

    def _sections(self) -> list[str | Table]:
        heading = (
            f"Attack guided by the {self.guided_by}: {self.success.sum()} of the "
            f"{self.correct_before.sum()} correct among {len(self.targets)} targets fell."
        )
        return [heading, table_of({name: each[:5] for name, each in self._columns().items()})]
