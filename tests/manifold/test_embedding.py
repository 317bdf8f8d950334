import numpy as np
import pytest
import torch

from torch_geometric_sagman import ConvergenceError, SAGMANConfig, spectral_embedding
from torch_geometric_sagman.manifold.embedding import laplacian_eigenpairs

from .. import graphs, reference


def solve(graph, count, normalized, tolerance=1e-4):
    return laplacian_eigenpairs(
        graph, count, normalized=normalized, tolerance=tolerance, max_iterations=500, seed=0
    )


def fragmented(size):
    pieces = [graphs.random_connected(size, seed) for seed in range(2)]
    return graphs.side_by_side(*pieces, *[graphs.path(2)] * 10, graphs.edgeless(5))


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize(
    "graph",
    [graphs.random_connected(60), graphs.random_connected(700), fragmented(40), fragmented(300)],
    ids=["small", "large", "small-fragmented", "large-fragmented"],
)
def test_eigenpairs_match_a_dense_solver(graph, normalized):
    values, vectors, residual = solve(graph, 8, normalized)
    matrix, vectors = reference.laplacian(graph, normalized), vectors.numpy()
    np.testing.assert_allclose(
        values, np.linalg.eigvalsh(matrix)[graph.num_components :][:8], rtol=1e-4
    )
    np.testing.assert_allclose(matrix @ vectors, vectors * values.numpy(), atol=1e-3)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(8), atol=1e-4)
    assert residual <= 1e-4


@pytest.mark.parametrize("normalized", [False, True])
def test_long_path_matches_its_closed_form(normalized):
    n, modes = 3000, np.arange(1, 11)
    exact = 1 - np.cos(np.pi * modes / (n - 1)) if normalized else 2 - 2 * np.cos(np.pi * modes / n)
    np.testing.assert_allclose(solve(graphs.path(n), 10, normalized, 1e-2).values, exact, rtol=1e-3)


@pytest.mark.parametrize("normalized", [False, True])
def test_repeated_eigenvalues_are_all_found(normalized):
    exact = (1 - np.cos(2 * np.pi * np.array([1, 1, 2, 2, 3, 3]) / 400)) * (1 if normalized else 2)
    np.testing.assert_allclose(solve(graphs.ring(400), 6, normalized).values, exact, rtol=1e-4)
    np.testing.assert_allclose(solve(graphs.star(400), 6, normalized).values, 1, rtol=1e-4)


@pytest.mark.parametrize(
    ("half", "bridge"),
    [(graphs.clique(20), 1e-9), (graphs.clique(200), 1e-6), (graphs.random_connected(200), 1e-9)],
)
def test_a_feeble_bridge_is_not_taken_for_a_gap(half, bridge):
    size, apart = half.num_nodes, graphs.side_by_side(half, half)
    first, second = np.append(apart.first, 0), np.append(apart.second, size)
    graph = graphs.of(2 * size, first, second, np.append(apart.weight, bridge))
    within = np.linalg.eigvalsh(reference.laplacian(half))[1]
    values = solve(graph, 3, normalized=False, tolerance=1e-3).values
    np.testing.assert_allclose(values, [2 * bridge / size, within, within], rtol=1e-2)


def test_filtering_by_slabs_of_rows_matches_a_dense_solver(monkeypatch):
    monkeypatch.setattr("torch_geometric_sagman.linalg.slabs._CPU_ENTRIES", 16 * 70)
    # With no solver to fall back on, the answer is the filter's own.
    monkeypatch.delattr("torch_geometric_sagman.manifold.embedding.largest_pencil_eigenpairs")
    graph = graphs.random_connected(500)
    exact = np.linalg.eigvalsh(reference.laplacian(graph, True))[1:9]
    np.testing.assert_allclose(solve(graph, 8, True).values, exact, rtol=1e-4)


def test_full_embedding_gives_effective_resistances():
    graph = graphs.random_connected(50)
    points = spectral_embedding(graphs.to_data(graph), 60)
    assert points.shape == (50, 60)
    assert not points[:, 49:].any()
    expected = reference.resistances(graph)
    np.testing.assert_allclose(reference.squared_distances(points), expected, atol=1e-5)


def test_renumbering_only_permutes_the_embedding():
    data = graphs.to_data(graphs.random_connected(400))
    order = torch.randperm(400, generator=torch.Generator().manual_seed(0))
    expected = spectral_embedding(data, 5)[order]
    torch.testing.assert_close(
        spectral_embedding(data.subgraph(order), 5), expected, atol=2e-3, rtol=0
    )


@pytest.mark.parametrize("laplacian", ["normalized", "combinatorial"])
def test_too_few_iterations_raise(laplacian):
    config = SAGMANConfig(laplacian=laplacian, max_iterations=1)
    with pytest.raises(ConvergenceError, match=r"spectral embedding.*max_iterations"):
        spectral_embedding(graphs.to_data(graphs.path(1000)), 8, config=config)
