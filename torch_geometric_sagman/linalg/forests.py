"""Components, matchings and spanning trees, in rounds that treat all edges at once."""

import torch
from torch import Tensor

from .indexing import places_of

_JUMPS_BETWEEN_CHECKS = 5
_MATCHING_ROUNDS = 3
# Multiplying by the first shuffles 32-bit numbers, and by the second restores them.
_SHUFFLE, _UNSHUFFLE, _LOW_HALF = 2654435761, 244002641, 2**32 - 1


def connected_components(num_nodes: int, first: Tensor, second: Tensor) -> Tensor:
    """Labels in the order of each component's first node, by hooking and pointer jumping."""
    root = torch.arange(num_nodes, device=first.device)
    while len(first):
        root = _roots(root.scatter_reduce_(0, first.maximum(second), first.minimum(second), "amin"))
        first, second = root[first], root[second]
        apart = places_of(first != second)
        first, second = first[apart], second[apart]
    return _numbered(root)


def greedy_matching(
    num_nodes: int, first: Tensor, second: Tensor, priority: Tensor
) -> tuple[Tensor, Tensor]:
    """For each node its matched edge and its partner, or -1 and itself.

    Each round takes the edges that both ends like best. Those of priority 0 are never taken.
    """
    nodes, rank = torch.arange(num_nodes, device=first.device), _ranks(priority)
    matched, mate, left = torch.full_like(nodes, -1), nodes, (first, second, rank)
    for round_number in range(_MATCHING_ROUNDS):
        if round_number:
            is_free = matched < 0
            kept = places_of(is_free[left[0]] & is_free[left[1]])
            left = left[0][kept], left[1][kept], left[2][kept]
        edge, partner = _favorites(nodes, first, second, _best_ranks(nodes, *left))
        is_mutual = (partner[partner] == nodes) & (edge >= 0)
        matched, mate = edge.where(is_mutual, matched), partner.where(is_mutual, mate)
    return matched, mate


def heaviest_neighborhoods(
    num_nodes: int, first: Tensor, second: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor]:
    """Each node's heaviest edge or -1, and a label from 0 for each tree that those edges make.

    Edges of weight 0 do not count.
    """
    nodes = torch.arange(num_nodes, device=first.device)
    best = _best_ranks(nodes, first, second, _ranks(weight.clamp(min=1e-37) * (weight > 0)))
    edge, parent = _favorites(nodes, first, second, best)
    # The only cycles are pairs of nodes that choose each other.
    parent = parent.where((parent[parent] != nodes) | (parent < nodes), nodes)
    return edge, _numbered(_roots(parent))


def heaviest_forest(num_nodes: int, first: Tensor, second: Tensor, weight: Tensor) -> Tensor:
    """Mark its edges, by Borůvka's algorithm."""
    edges = torch.arange(len(first), device=first.device)
    # The last place takes the marks of nodes that have no edge.
    is_chosen = torch.zeros(len(first) + 1, dtype=torch.bool, device=first.device)
    while len(edges):
        best, tree = heaviest_neighborhoods(num_nodes, first, second, weight[edges])
        is_chosen[edges[best].masked_fill_(best < 0, -1)] = True
        first, second = tree[first], tree[second]
        left = places_of(first != second)
        edges, first, second = edges[left], first[left], second[left]
    return is_chosen[:-1]


def _ranks(priority: Tensor) -> Tensor:
    """Integers in the order of positive numbers, as far as float32 tells them apart."""
    # Bit patterns of positive floats sort like the floats. The low half names the edge.
    names = torch.arange(len(priority), device=priority.device).mul_(_SHUFFLE) & _LOW_HALF
    return names.add_(priority.float().view(torch.int32), alpha=2**32)


def _best_ranks(nodes: Tensor, first: Tensor, second: Tensor, rank: Tensor) -> Tensor:
    best = torch.zeros_like(nodes).scatter_reduce_(0, first, rank, "amax")
    return best.scatter_reduce_(0, second, rank, "amax")


def _favorites(nodes: Tensor, first: Tensor, second: Tensor, best: Tensor) -> tuple[Tensor, Tensor]:
    """The edge that each node's `best` rank names and its other end, or -1 and the node itself."""
    has_none, edge = best <= _LOW_HALF, (best * _UNSHUFFLE) & _LOW_HALF
    return edge.masked_fill(has_none, -1), nodes.where(has_none, first[edge] + second[edge] - nodes)


def _roots(parent: Tensor) -> Tensor:
    while True:
        for _ in range(_JUMPS_BETWEEN_CHECKS):
            before, parent = parent, parent[parent]
        if torch.equal(parent, before):
            return parent


def _numbered(root: Tensor) -> Tensor:
    is_root = root == torch.arange(len(root), device=root.device)
    return is_root.cumsum(dim=0).sub_(1)[root]
