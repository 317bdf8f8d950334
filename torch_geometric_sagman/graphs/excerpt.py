"""The part of a graph around a few nodes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ..linalg.indexing import places_of
from .adjacency import ADJACENCY_KEYS
from .attributes import has_length, take
from .relation import Changes
from .view import GraphView, Key

# A node's type and its number.
Node: TypeAlias = tuple[Key, int]


def hops_from(
    view: GraphView, seeds: Sequence[Node], limit: int, beside: Sequence[Node] = ()
) -> dict[Key, Tensor]:
    """Each node's distance by breadth-first search in both directions; `limit` + 1 beyond it.

    The nodes `beside` count as neighbours of the seeds.
    """
    hops = {
        name: torch.full((count,), limit + 1, device=view.device)
        for name, count in view.counts.items()
    }
    for name, each in hops.items():
        for hop, nodes in [(1, beside), (0, seeds)]:
            own = torch.tensor(
                [node for its_type, node in nodes if its_type == name], dtype=torch.long
            )
            each.index_fill_(0, own.to(each.device), hop)
    for hop in range(limit):
        frontier = {name: places_of(each == hop) for name, each in hops.items()}
        for key, relation in view.relations.items():
            for side in (0, 1):
                start, end = view.ends_of(key)[side], view.ends_of(key)[1 - side]
                reached = relation.index[1 - side][relation.columns_at(side, frontier[start])]
                hops[end][reached] = hops[end][reached].clamp(max=hop + 1)
    return hops


def induced(
    view: GraphView, keep: dict[Key, Tensor], inner: dict[Key, Tensor] | None = None
) -> Any:
    """The graph on the nodes that `keep` marks, in their order, with no links to predict.

    Of its edges, only those with an end at an `inner` node stay; by default all.
    """
    changes: dict[Key, Changes] = defaultdict(dict)
    for name, is_kept in keep.items():
        ids = places_of(is_kept)
        for key, value in view.nodes(name).items():
            if key not in ADJACENCY_KEYS and has_length(value, len(is_kept)):
                changes[name][key] = take(value, ids)
        changes[name] |= {"num_nodes": len(ids), "manifold": None}
    for key, relation in view.relations.items():
        types = view.ends_of(key)
        at_inner = [
            relation.columns_at(side, places_of((inner or keep)[types[side]])) for side in (0, 1)
        ]
        changes[key] |= relation.restricted(
            torch.cat(at_inner).unique(), *(keep[name] for name in types)
        )
    for key, store in view.link_stores.items():
        changes[key] |= {name: None for name in store.keys() if "edge_label" in name}  # noqa: SIM118
    return view.changed(changes)
