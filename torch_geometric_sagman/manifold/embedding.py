"""Phase 1: the weighted spectral embedding of a graph (Definition 3.1)."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..linalg.eigenpairs import Eigenpairs, fix_signs, is_small
from ..linalg.graph import Graph
from ..linalg.pencil import largest_pencil_eigenpairs
from ..linalg.products import null_space_remover
from ..linalg.sparse import Operator
from ..linalg.subspace import filtered_eigenpairs

# A spectrum that needs more, such as a long path's, is quicker to solve with a preconditioner.
_FILTER_ROUNDS = 12


def laplacian_eigenpairs(
    graph: Graph,
    count: int,
    *,
    normalized: bool,
    tolerance: float,
    max_iterations: int,
    seed: int,
    on_iteration: Callable[[], object] = lambda: None,
) -> Eigenpairs:
    """The `count` smallest non-zero eigenpairs of L or of D^-1/2 L D^-1/2, or all there are.

    The values are on the CPU, and the vectors on the graph's device.
    """
    rank = graph.num_nodes - graph.num_components
    count = min(count, rank)
    if count == 0:
        return Eigenpairs(torch.empty(0).double(), graph.weight.new_empty(graph.num_nodes, 0), 0.0)
    if normalized and not is_small(rank, count):
        rounds = min(_FILTER_ROUNDS, max_iterations)
        pairs = _by_filtering(graph, count, tolerance, rounds, seed)
        if pairs.residual <= tolerance and len(pairs.values) == count:
            return pairs

    # Both are the largest pairs of M v = (1 / value) L v, where M is I or D.
    null_vector = graph.degree.sqrt() if normalized else torch.ones_like(graph.degree)

    def mass(dtype: torch.dtype) -> Operator:
        root, project = (
            null_vector.to(dtype)[:, None],
            null_space_remover(graph, null_vector, dtype),
        )
        return (lambda vectors: project(root * vectors).mul_(root)) if normalized else project

    inverses, vectors, residual = largest_pencil_eigenpairs(
        mass,
        graph,
        count,
        tolerance=tolerance,
        max_iterations=max_iterations,
        seed=seed,
        stage="spectral embedding",
        on_iteration=on_iteration,
    )
    vectors = null_space_remover(graph, null_vector, torch.float64)(null_vector[:, None] * vectors)
    return Eigenpairs(1 / inverses, vectors.div_(inverses.sqrt().to(vectors)), residual)


def weighted_embedding(pairs: Eigenpairs, width: int) -> Tensor:
    """The columns u / sqrt(value), padded with zeros to `width`."""
    points = fix_signs(pairs.vectors[:, :width])
    points /= pairs.values[:width].sqrt().to(points)
    return torch.nn.functional.pad(points, (0, width - points.size(1)))


def _by_filtering(graph: Graph, count: int, tolerance: float, rounds: int, seed: int) -> Eigenpairs:
    # An isolated node is a component whose null vector is its own indicator.
    null_vector = graph.degree.where(graph.degree > 0, 1.0).sqrt()
    scaled = graph.weight / null_vector[graph.first] / null_vector[graph.second]
    values, vectors, residual = filtered_eigenpairs(
        graph.matrix(scaled),
        graph.num_nodes,
        count,
        lowest=-1.0,
        residual_scale=lambda values: (1 - values).abs(),
        tolerance=tolerance,
        max_rounds=rounds,
        seed=seed,
        device=graph.device,
        deflate=null_space_remover(graph, null_vector, torch.float32),
        deflated_value=1.0,
    )
    return Eigenpairs(1 - values, vectors, residual)
