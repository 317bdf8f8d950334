"""Multilevel decomposition into clusters of low resistance diameter (Eq. 15)."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..linalg.forests import greedy_matching
from ..linalg.graph import Graph
from ..linalg.indexing import places_of
from .resistance import local_resistances


def low_resistance_clusters(
    graph: Graph, resistances: Callable[[Graph], Tensor], *, levels: int, diameter: float
) -> Tensor:
    """Label connected clusters of at most 2 ** levels nodes.

    Each level contracts disjoint edges. A merged node carries the resistance spent on it, which
    may reach `diameter` times that of the graph's median edge. Edges with the highest distance
    ratio (Eq. 8) go first: ordering by resistance alone would crowd into the densest region.
    """
    labels = torch.arange(graph.num_nodes, device=graph.device)
    spent = graph.weight.new_zeros(graph.num_nodes)
    for level in range(levels):
        local = local_resistances(graph)
        resistance = local if resistances is local_resistances else resistances(graph)
        if level == 0:
            limit = diameter * resistance.median()
        cost = spent[graph.first] + spent[graph.second] + resistance
        leverage = (graph.weight * local).masked_fill_(cost > limit, 0)
        edge, mate = greedy_matching(graph.num_nodes, graph.first, graph.second, leverage)

        survivors = places_of(mate >= torch.arange(len(mate), device=graph.device))
        numbers = torch.arange(len(survivors), device=graph.device)
        coarse = torch.empty_like(mate).index_copy_(0, survivors, numbers)
        coarse.index_copy_(0, mate[survivors], numbers)
        labels, spent = coarse[labels], cost[edge].where(edge >= 0, spent)[survivors]
        if level == levels - 1 or len(spent) in (1, graph.num_nodes):
            break
        graph = graph.contract(coarse, len(spent))
    return labels
