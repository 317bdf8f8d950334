"""Phase 3: how far the output manifold stretches the input manifold (Eq. 10, 11 and 23)."""

from typing import NamedTuple

from torch import Tensor

from ..linalg.graph import Graph
from ..linalg.pencil import largest_pencil_eigenpairs


class SpectralDistortion(NamedTuple):
    eigenvalues: Tensor
    edge_score: Tensor
    node_score: Tensor
    residual: float


def spectral_distortion(
    inputs: Graph,
    outputs: Graph,
    count: int,
    *,
    tolerance: float,
    max_iterations: int,
    seed: int,
) -> SpectralDistortion:
    """Score by the `count` largest eigenpairs of L_Y^+ L_X. Both graphs must be connected."""
    values, vectors, residual = largest_pencil_eigenpairs(
        inputs.laplacian.multiplier,
        outputs,
        min(count, inputs.num_nodes - 1),
        tolerance=tolerance,
        max_iterations=max_iterations,
        seed=seed,
        stage="comparison of the manifolds",
    )
    edge_score = inputs.squared_lengths(vectors * values.sqrt().to(vectors))
    return SpectralDistortion(values, edge_score, inputs.mean_at_nodes(edge_score), residual)


def stretch_score(inputs: Graph, output_distances: Tensor, degree: Tensor) -> Tensor:
    """How much outputs differ between neighbours, times the share of the input that one link is.

    Half of the first factor is the overall mean. Users with almost no links get one and the same
    list, which would otherwise pass for stability.
    """
    stretch = (inputs.mean_at_nodes(output_distances) + output_distances.mean()) / 2
    return stretch / (degree + 1)
