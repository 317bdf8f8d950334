import numpy as np
import pytest
import torch

from torch_geometric_sagman.linalg.graph import Graph
from torch_geometric_sagman.linalg.products import null_space_remover

from .. import graphs


@pytest.mark.parametrize(("repeats", "merged"), [("amax", 3.0), ("sum", 5.0)])
def test_untidy_edges_become_one_sorted_list(repeats, merged):
    source, target = torch.tensor([[2, 1, 0, 3, 0], [1, 2, 1, 3, 3]])
    graph = Graph.from_edges(5, source, target, torch.tensor([2.0, 3.0, 1.0, 9.0, 0.0]), repeats)
    assert (graph.first.tolist(), graph.second.tolist()) == ([0, 1], [1, 2])
    assert graph.weight.tolist() == [1.0, merged]
    assert graph.num_components == 3


def test_laplacian_of_a_path():
    assert graphs.path(3).laplacian.to_dense().tolist() == [[1, -1, 0], [-1, 2, -1], [0, -1, 1]]


def test_propagation_on_a_path():
    side = 6**-0.5
    expected = [[1 / 2, side, 0], [side, 1 / 3, side], [0, side, 1 / 2]]
    np.testing.assert_allclose(
        graphs.of(3, [0, 1], [1, 2], [7.0, 7.0]).looped.normalized().to_dense(), expected
    )


def test_null_space_is_removed_from_each_component():
    graph = graphs.side_by_side(graphs.path(2), graphs.path(3), graphs.edgeless(1))
    remove = null_space_remover(graph, torch.ones(6).double(), torch.float64)
    centered = remove(torch.tensor([[1.0, 3, 0, 0, 6, 7]]).double().T)
    np.testing.assert_allclose(centered.flatten(), [-1, 1, -2, -2, 4, 0], atol=1e-12)
