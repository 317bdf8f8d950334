import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from torch_geometric_sagman.manifold import search
from torch_geometric_sagman.manifold.knn import knn_graph
from torch_geometric_sagman.manifold.search import nearest_neighbors
from torch_geometric_sagman.manifold.spaces import Points

from .. import graphs, reference


@pytest.mark.parametrize(
    "points",
    [
        graphs.points(11, 3),
        graphs.points(1003, 8),
        graphs.points(100, 4) + torch.tensor([1e6, 0, 0, 0]),
        graphs.points(100, 3) * 1e-6 + torch.tensor([1.0, 0, 0]),
    ],
    ids=["tiny", "plain", "offset", "corner"],
)
def test_small_searches_are_exact(points):
    np.testing.assert_array_equal(nearest_neighbors(points, 10, 0), reference.nearest(points, 10))


@pytest.mark.parametrize("saturated", [False, True])
def test_large_searches_find_nearly_all_neighbors(saturated):
    points = graphs.points(20_000, 6)
    points = (3 * points).softmax(dim=1).sqrt() if saturated else points
    exact = KDTree(points).query(points, 11)[1][:, 1:]
    found = nearest_neighbors(points, 10, seed=0).numpy()
    assert (found[:, :, None] == exact[:, None, :]).any(axis=2).mean() > 0.98
    assert (found != np.arange(len(points))[:, None]).all()


def test_weights_are_inverse_squared_distances():
    points = graphs.points(200, 5)
    graph, duplicate_share, _ = knn_graph(Points(points), 7, distance_floor=0.25, seed=0)
    expected = reference.edge_set(np.arange(200).repeat(7), reference.nearest(points, 7).ravel())
    assert reference.edge_set(graph.first, graph.second) == expected
    lengths = reference.squared_distances(points)[graph.first, graph.second]
    np.testing.assert_allclose(graph.weight, 1 / (lengths + 0.25 * lengths.mean()))
    assert duplicate_share == 0


def test_copies_make_no_hubs():
    points = graphs.points(200, 4)
    points[:120] = points[0]
    graph, duplicate_share, _ = knn_graph(Points(points), 10, distance_floor=0.1, seed=0)
    degree = (reference.adjacency(graph) > 0).sum(axis=1)
    assert duplicate_share == pytest.approx(119 / 200)
    assert degree.min() >= 10
    assert degree.max() <= 30
    assert graph.weight.isfinite().all()


def test_copies_count_as_neighbors():
    points = graphs.points(60, 3).repeat(3, 1)
    graph = graphs.neighbor_graph(points, k=8)
    expected = reference.edge_set(np.arange(180).repeat(8), reference.nearest(points, 8).ravel())
    assert expected <= reference.edge_set(graph.first, graph.second)


@pytest.mark.parametrize("spread", [0, 1e-3])
@pytest.mark.parametrize("k", [1, 5])
def test_distant_clumps_are_joined(k, spread):
    points = graphs.points(30, 3).repeat(12, 1) + spread * graphs.points(360, 3, seed=1)
    spectrum = np.linalg.eigvalsh(reference.laplacian(graphs.neighbor_graph(points, k)))
    assert spectrum[1] > 1e-9 * spectrum[-1]


def test_very_large_searches_also_find_their_cells_approximately(monkeypatch):
    monkeypatch.setattr(search, "_CELL_POINTS", 16)
    points = graphs.points(20_000, 3)
    exact = KDTree(points).query(points, 4)[1][:, 1:]
    found = nearest_neighbors(points, 3, seed=0).numpy()
    assert (found[:, :, None] == exact[:, None, :]).any(axis=2).mean() > 0.99
