"""Slow dense answers, written without the package's linear algebra."""

import numpy as np
import scipy.linalg
from scipy.stats import spearmanr


def adjacency(graph):
    matrix = np.zeros((graph.num_nodes, graph.num_nodes))
    matrix[graph.first, graph.second] = graph.weight
    return matrix + matrix.T


def laplacian(graph, normalized=False):
    matrix = adjacency(graph)
    degree = matrix.sum(axis=1)
    scale = np.where(degree > 0, degree, 1) ** -0.5 if normalized else np.ones(len(degree))
    return scale[:, None] * (np.diag(degree) - matrix) * scale


def resistances(graph):
    inverse = np.linalg.pinv(laplacian(graph), hermitian=True, rcond=1e-12)
    return np.diag(inverse)[:, None] + np.diag(inverse) - 2 * inverse


def generalized_eigenpairs(numerator, denominator):
    """Descending eigenpairs of two connected graphs' Laplacians, without the constant."""
    basis = scipy.linalg.null_space(np.ones((1, numerator.num_nodes)))
    values, vectors = scipy.linalg.eigh(
        *(basis.T @ laplacian(graph) @ basis for graph in (numerator, denominator))
    )
    return values[::-1], basis @ vectors[:, ::-1]


def squared_distances(points):
    points = np.asarray(points, dtype=np.float64)
    return np.stack([np.square(points - row).sum(axis=1) for row in points])


def nearest(points, k):
    distances = squared_distances(points)
    np.fill_diagonal(distances, np.inf)
    return distances.argsort(axis=1)[:, :k]


def edge_set(first, second):
    return {(min(p, q), max(p, q)) for p, q in zip(first.tolist(), second.tolist(), strict=True)}


def rho(first, second):
    return spearmanr(first, second).statistic
