"""A few removed edges and changed features."""

from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .relation import Changes
from .view import GraphView, Key


class Edge(NamedTuple):
    """In an undirected relation, or one with a mirror, it stands for both directions."""

    relation: Key
    source: int
    target: int

    @property
    def ends(self) -> tuple[tuple[Key, int], tuple[Key, int]]:
        """Each with its type."""
        source_type, _, target_type = self.relation or (None, None, None)
        return (source_type, self.source), (target_type, self.target)


class Entry(NamedTuple):
    """A value for one column of a node's `x`."""

    node_type: Key
    node: int
    column: int
    value: float


class Edit(NamedTuple):
    removed: tuple[Edge, ...] = ()
    entries: tuple[Entry, ...] = ()

    @property
    def nodes(self) -> set[tuple[Key, int]]:
        """Those that it touches, each with its type."""
        return {end for edge in self.removed for end in edge.ends} | {
            each[:2] for each in self.entries
        }

    def then(self, other: "Edit") -> "Edit":
        return Edit(self.removed + other.removed, self.entries + other.entries)

    def on(self, view: GraphView) -> Any:
        """A shallow copy of the graph, in the user's form."""
        changes: dict[Key, Changes] = defaultdict(dict)
        for key, is_removed in self.removed_columns(view).items():
            relation = view.relations[key]
            changes[key] |= relation.edited(is_removed, relation.index[:, :0])
        for node_type in {entry.node_type for entry in self.entries}:
            entries = [entry for entry in self.entries if entry.node_type == node_type]
            changes[node_type]["x"] = _set_entries(view.nodes(node_type)["x"], entries)
        return view.changed(changes)

    def removed_columns(self, view: GraphView) -> dict[Key, Tensor]:
        """For each relation that loses any, a mask over its edge list."""
        masks = {}
        for key in {edge.relation for edge in self.removed}:
            listed = [[edge.source, edge.target] for edge in self.removed if edge.relation == key]
            pairs = view.relations[key].pairs
            ends = pairs.in_each_direction(torch.tensor(listed).T.to(view.device))
            masks[key] = pairs.columns_joining(ends)
            if key in view.mirrors:
                mirror = view.mirrors[key]
                masks[mirror] = view.relations[mirror].pairs.columns_joining(ends.flip(0))
        return masks


def _set_entries(x: Tensor, entries: list[Entry]) -> Tensor:
    """Return a copy of `x` with `entries`. A sparse matrix is never made dense."""
    if x.layout == torch.strided or x.dim() != 2 or x.dense_dim():
        dense = x.to_dense().clone(memory_format=torch.contiguous_format)
        for entry in entries:
            dense.view(len(x), -1)[entry.node, entry.column] = entry.value
        return dense if x.layout == torch.strided else dense.to_sparse(layout=x.layout)
    new_values = {(entry.node, entry.column): entry.value for entry in entries}
    coo = x.to_sparse_coo().coalesce()
    old_index, new_index = coo.indices(), coo.indices().new_tensor(list(new_values)).T
    is_replaced = torch.isin(*(index[0] * x.size(1) + index[1] for index in (old_index, new_index)))
    index = torch.cat([old_index[:, ~is_replaced], new_index], dim=1)
    values = torch.cat(
        [coo.values()[~is_replaced], coo.values().new_tensor([*new_values.values()])]
    )
    edited = torch.sparse_coo_tensor(index, values, x.shape, check_invariants=False)
    return edited.coalesce().to_sparse(layout=x.layout)
