"""Draw a connected graph in the plane, with neighbours close together."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import shortest_path

from .._support.precision import full_precision
from ..linalg.arrays import Floats, reciprocal
from ..linalg.graph import Graph
from ..manifold.embedding import laplacian_eigenpairs

_STEPS = 200
_STRANGERS = 3
_EXTENT = 10.0


@full_precision()
def layout(graph: Graph, seed: int = 0) -> Floats:
    """Positions [N, 2]. At each step a node nears one neighbour and backs off a few strangers.

    The forces are those of UMAP (McInnes et al., 2018), from a spectral start.
    """
    stream, count = np.random.default_rng(seed), graph.num_nodes
    start = laplacian_eigenpairs(
        graph, 2, normalized=True, tolerance=0.3, max_iterations=500, seed=seed
    ).vectors.numpy()
    # Ranks spread out eigenvectors that dwell on a few nodes.
    ranks = (start / graph.degree.sqrt().numpy()[:, None]).argsort(axis=0).argsort(axis=0)
    points = ((ranks[:, 0] + 1j * ranks[:, -1]) * _EXTENT / count).astype(np.complex64)
    adjacency = graph.adjacency.to_scipy()
    starts, neighbors = adjacency.indptr, adjacency.indices
    sizes = np.diff(starts).astype(np.float32)
    for rate in np.linspace(1, 0.02, _STEPS, dtype=np.float32):
        chosen = (stream.random(count, np.float32) * sizes).astype(np.int32)
        gap = points[neighbors[np.minimum(starts[:-1] + chosen, starts[1:] - 1)]] - points
        step = 2 * gap / (1 + _squared(gap))
        shuffled = points[stream.integers(count, size=count, dtype=np.int32)]
        for shift in range(_STRANGERS):
            gap = points - np.roll(shuffled, shift)
            step += gap / ((0.05 + _squared(gap)) * (1 + _squared(gap)))
        points += rate * step / 2
    return np.column_stack([points.real, points.imag]).astype(np.float64)


def stress_layout(graph: Graph) -> Floats:
    """Positions [N, 2] in the unit square for a few dozen nodes, by stress majorisation."""
    hops = shortest_path(graph.adjacency.to_scipy(), unweighted=True)
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() + 1
    weights, squared = reciprocal(hops.ravel() ** 2).reshape(hops.shape), hops**2
    # Classical scaling gives the start, and a little noise parts nodes that are alike.
    centered = squared - squared.mean(axis=0) - squared.mean(axis=1)[:, None] + squared.mean()
    axes = np.linalg.eigh(centered)[1]
    noise = np.random.default_rng(0).normal(0, 0.05, (2, len(hops)))
    points = axes[:, 0] + noise[0] + 1j * (axes[:, min(1, len(hops) - 1)] + noise[1])
    for _ in range(_STEPS * (len(hops) > 1)):
        directions = np.exp(1j * np.angle(points[:, None] - points))
        wanted = (weights * (points + hops * directions)).sum(axis=1) / weights.sum(axis=1)
        points = (points + wanted) / 2
    places = np.column_stack([points.real, points.imag])
    places -= (places.max(axis=0) + places.min(axis=0)) / 2
    return 0.5 + places / np.ptp(places, axis=0).clip(min=2)


def _squared(gap: NDArray[np.complex64]) -> NDArray[np.float32]:
    return gap.real**2 + gap.imag**2
