import numpy as np
import pytest
import torch

from torch_geometric_sagman import ConvergenceError
from torch_geometric_sagman.linalg.sparse import Sparse
from torch_geometric_sagman.manifold.features import propagated_components

from .. import graphs, reference


def components(x, graph, sparse, max_iterations=100):
    features = torch.from_numpy(x)
    if sparse:
        rows, columns = features.nonzero().T
        features = Sparse.of_sorted(rows, columns, features[rows, columns], x.shape)
    return propagated_components(
        features, graph, 6, hops=2, tolerance=1e-4, max_iterations=max_iterations, seed=0
    )


def untidy_features(width):
    rng = np.random.default_rng(0)
    x = rng.random((200, width)) * (rng.random((200, width)) < 0.2) * rng.lognormal(0, 3, width)
    x[:, 0], x[:, 1] = 7.0, 1e9 + rng.random(200)
    return x


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("width", [20, 400])
def test_components_match_a_dense_svd(width, sparse):
    graph, x = graphs.random_connected(200), untidy_features(width)
    looped = reference.adjacency(graph) + float(graph.weight.mean()) * np.eye(200)
    hop = looped / np.sqrt(np.outer(looped.sum(0), looped.sum(0)))
    spread = hop @ hop @ ((x - x.mean(0))[:, 1:] / np.ptp(x[:, 1:], axis=0))
    left, singular, _ = np.linalg.svd(spread - spread.mean(0), full_matrices=False)
    expected = reference.squared_distances(left[:, :6] * singular[:6])
    actual = reference.squared_distances(components(x, graph, sparse))
    np.testing.assert_allclose(actual, expected, atol=2e-3 * expected.max())


@pytest.mark.parametrize("sparse", [False, True])
def test_only_real_variation_gives_components(sparse):
    graph, x = graphs.random_connected(200), np.ones((200, 400))
    assert components(x, graph, sparse).shape == (200, 0)
    x *= np.arange(200)[:, None]
    assert components(x, graph, sparse).shape == (200, 1)


def test_too_few_iterations_raise():
    with pytest.raises(ConvergenceError, match="features"):
        components(untidy_features(400), graphs.random_connected(200), False, max_iterations=1)
