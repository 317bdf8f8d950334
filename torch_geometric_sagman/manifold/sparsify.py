"""Thin a graph to a tree in each cluster and the edges between clusters (Figure 2)."""

from torch import Tensor

from ..linalg.forests import heaviest_forest
from ..linalg.graph import Graph
from ..linalg.indexing import places_of


def sparsify(graph: Graph, clusters: Tensor) -> Graph:
    """Keep each cluster's heaviest spanning tree and every inter-cluster edge.

    A dropped edge is the lightest on its cycle, so its stretch is below its cluster's size.
    """
    keep = clusters[graph.first] != clusters[graph.second]
    inside = places_of(~keep)
    edges = graph.first[inside], graph.second[inside], graph.weight[inside]
    keep[inside] = heaviest_forest(graph.num_nodes, *edges)
    return graph.select_edges(keep)
