"""Phase 2: a connected, weighted nearest-neighbour graph (Eq. 6-8)."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..linalg.graph import Graph
from ..linalg.indexing import count_of, order_within, scramble, starts_of
from .spaces import Space


def knn_graph(
    space: Space, k: int, *, distance_floor: float, seed: int
) -> tuple[Graph, float, float]:
    """Return the graph, the share of members that repeat another, and the floor.

    An edge of squared length d has weight 1 / (d + floor). The floor is `distance_floor` times
    the mean of d, so weights stay finite and rescaling the space only rescales them.
    """
    graph, duplicate_share = _connected_neighbors(space, k, seed)
    lengths = space.squared_lengths(graph)
    floor = distance_floor * float(lengths.mean()) or 1.0
    return graph.with_weights(1 / (lengths + floor)), duplicate_share, floor


def _connected_neighbors(space: Space, k: int, seed: int) -> tuple[Graph, float]:
    """Join separate pieces by the neighbour graph of their most central members."""
    neighbors, duplicate_share = _neighbors(space, min(k, len(space) - 1), seed)
    nodes = torch.arange(len(space), device=neighbors.device)[:, None].expand_as(neighbors)
    graph = Graph.from_edges(len(space), nodes.flatten(), neighbors.flatten())
    if graph.num_components > 1:
        labels, count = graph.components, graph.num_components
        members = order_within(labels, space.eccentricity(labels, count))
        centers = members[starts_of(count_of(labels, count))]
        bridges, _ = _connected_neighbors(space.take(centers), k, seed)
        graph = Graph.from_edges(len(space), *torch.cat([graph.ends, centers[bridges.ends]], dim=1))
    return graph, duplicate_share


def _neighbors(space: Space, k: int, seed: int) -> tuple[Tensor, float]:
    """Search among distinct members, then deal out the copies of each so that none is a hub."""
    distinct, group = space.hashes().unique(return_inverse=True)
    if len(distinct) == len(space):
        return space.nearest(k, seed), 0.0

    nodes, sizes = torch.arange(len(space), device=group.device), count_of(group, len(distinct))
    members = order_within(group, scramble(nodes + seed // 2))
    starts, turn = starts_of(sizes), members.argsort()
    nearest = space.take(members[starts]).nearest(min(k, len(sizes) - 1), seed)
    # Each group's k + 1 slots are filled by its own copies, then by those of its neighbours.
    visited = torch.cat([nodes[: len(sizes), None], nearest], dim=1)
    filled = pad(sizes[visited].cumsum(dim=1).clamp(max=k + 1), (1, 0)).diff()
    slots = visited.flatten().repeat_interleave(filled.flatten(), output_size=len(sizes) * (k + 1))
    slot_group = slots.view(-1, k + 1)[group, 1:]
    position = (turn[:, None] - starts[slot_group] + nodes[1 : k + 1]) % sizes[slot_group]
    return members[starts[slot_group] + position], 1 - len(sizes) / len(space)
