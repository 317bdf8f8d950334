"""Cheap lower bounds on the effective resistance across each edge."""

import torch
from torch import Tensor

from ..linalg.eigenpairs import orthonormalizer, random_block
from ..linalg.graph import Graph
from ..linalg.indexing import reciprocal


def krylov_resistances(graph: Graph, order: int, seed: int) -> Tensor:
    """Eq. 14, in a basis where it never overshoots and is exact once the space is complete.

    The space is that of the random walk, as powers of the plain adjacency would dwell on the
    few heaviest edges.
    """
    adjacency, degree = graph.adjacency.multiplier(torch.float64), graph.degree
    basis, images = degree.new_zeros(2, order, graph.num_nodes)
    vector = random_block(graph.num_nodes, 1, seed).to(degree).flatten()
    for step in range(min(order, graph.num_nodes - 1)):
        vector = _orthonormal_to(vector - vector.mean(), basis[:step])
        summed = adjacency(vector)
        basis[step], images[step] = vector, degree * vector - summed
        vector = summed * reciprocal(degree)
    coordinates = basis.T @ orthonormalizer(basis @ images.T)
    return graph.squared_lengths(coordinates)


def local_resistances(graph: Graph) -> Tensor:
    """The resistance across each edge once all other nodes are shorted together.

    This is nearly exact in a neighbour graph, where the resistance lies next to the two ends.
    """
    first_rest = graph.degree[graph.first].sub_(graph.weight).relu_()
    second_rest = graph.degree[graph.second].sub_(graph.weight).relu_()
    detour = first_rest.reciprocal_().add_(second_rest.reciprocal_()).reciprocal_()
    return detour.add_(graph.weight).reciprocal_()


def _orthonormal_to(vector: Tensor, basis: Tensor) -> Tensor:
    """Zero once the space is exhausted, when all that would be left is rounding."""
    length = vector.norm()
    for _ in range(2):
        vector = vector - (basis @ vector) @ basis
    return vector / vector.norm() if vector.norm() > 1e-9 * length else torch.zeros_like(vector)
