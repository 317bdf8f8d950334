from dataclasses import replace

import numpy as np
import pytest

from torch_geometric_sagman import ConvergenceError
from torch_geometric_sagman.manifold.distortion import spectral_distortion

from .. import graphs, reference


def distort(inputs, outputs, tolerance=1e-7, max_iterations=500):
    return spectral_distortion(
        inputs, outputs, 4, tolerance=tolerance, max_iterations=max_iterations, seed=0
    )


def manifolds(n, clumped=False):
    points = graphs.points(n, 4)
    mapped = (points[:, :3] * (200 if clumped else 2)).softmax(dim=1)
    return graphs.neighbor_graph(points), graphs.neighbor_graph(mapped + 1e-3 * points[:, 1:])


@pytest.mark.parametrize("clumped", [False, True])
@pytest.mark.parametrize("n", [60, 500])
def test_scores_match_a_dense_solver(n, clumped):
    inputs, outputs = manifolds(n, clumped)
    values, vectors = reference.generalized_eigenpairs(inputs, outputs)
    stretch = reference.squared_distances(vectors[:, :4] * np.sqrt(values[:4]))
    joined = reference.adjacency(inputs) > 0

    found = distort(inputs, outputs)
    np.testing.assert_allclose(found.eigenvalues, values[:4], rtol=1e-8)
    np.testing.assert_allclose(found.edge_score, stretch[inputs.first, inputs.second], rtol=1e-3)
    np.testing.assert_allclose(
        found.node_score, (stretch * joined).sum(1) / joined.sum(1), rtol=1e-3
    )


@pytest.mark.parametrize("n", [60, 500])
@pytest.mark.parametrize("stretch", [1, 9])
def test_a_uniform_stretch_is_every_eigenvalue(n, stretch):
    graph = manifolds(n)[0]
    found = distort(graph, replace(graph, weight=graph.weight / stretch))
    np.testing.assert_allclose(found.eigenvalues, stretch)


@pytest.mark.parametrize("n", [60, 500])
def test_top_eigenvalue_bounds_the_distortion_of_every_pair(n):
    inputs, outputs = manifolds(n)
    pairs = np.triu_indices(n, 1)
    worst = (reference.resistances(outputs)[pairs] / reference.resistances(inputs)[pairs]).max()
    assert worst <= distort(inputs, outputs, tolerance=1e-2).eigenvalues[0] <= 20 * worst


def test_the_bound_is_reached_on_a_tree():
    inputs = graphs.path(400)
    weight = inputs.weight.clone()
    weight[123] = 1 / 50
    found = distort(inputs, replace(inputs, weight=weight))
    assert found.eigenvalues[0] == pytest.approx(50)
    assert found.edge_score.argmax() == 123


def test_too_few_iterations_raise():
    with pytest.raises(ConvergenceError, match=r"manifolds.*max_iterations"):
        distort(*manifolds(500), max_iterations=1)


@pytest.mark.parametrize("gap", [0, 30])
def test_single_precision_finds_the_same_eigenvalues(gap):
    points = graphs.points(900, 12)
    inputs = graphs.neighbor_graph(points[:, :4])
    outputs = graphs.neighbor_graph(points + gap * (points[:, :1] > 1))
    found = distort(inputs, outputs, tolerance=1e-2, max_iterations=50)
    values, _ = reference.generalized_eigenpairs(inputs, outputs)
    np.testing.assert_allclose(found.eigenvalues, values[:4], rtol=2e-3)
