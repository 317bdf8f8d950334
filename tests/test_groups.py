import networkx as nx
import numpy as np
import pytest
import torch

from torch_geometric_sagman import breakdown, plot
from torch_geometric_sagman.linalg import structure

from . import graphs


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (structure.pagerank, lambda graph: nx.pagerank(graph, tol=1e-13, max_iter=999)),
        (structure.degree, nx.degree),
        (structure.clustering, nx.clustering),
        (structure.core_number, nx.core_number),
    ],
)
def test_properties_match_networkx(ours, theirs):
    parts = graphs.random_connected(60), graphs.clique(5), graphs.edgeless(2), graphs.star(9)
    graph = graphs.side_by_side(*parts)
    other = nx.empty_graph(graph.num_nodes)
    other.add_edges_from(graph.ends.T.tolist())
    expected = theirs(other)
    np.testing.assert_allclose(
        ours(graph.matrix(1.0).to_scipy()), [expected[node] for node in other], rtol=1e-7
    )


def test_groups_worked_by_hand():
    data = graphs.to_data(graphs.path(5), y=torch.tensor([0, 0, 2, 2, -1]))
    values, runs = torch.tensor([1.0, 2, 3, 7, 5]), torch.tensor([[0, 0, 2, 0, 0], [1, 0, 2, 0, 0]])
    for by in ("degree", "pagerank"):
        groups = breakdown(values, data, by, predictions=runs, quantiles=2)
        assert groups.group.tolist() == [0, 1, 1, 1, 0]
        assert groups.mean.tolist() == [3, 4]
        assert groups.accuracy.tolist() == pytest.approx([1 / 2, 2 / 3])
    groups = breakdown(values, data, "class", mask=torch.tensor([1, 2, 3, 4]))
    assert (groups.labels, groups.size.tolist(), groups.mean.tolist()) == (
        ["0", "2"],
        [1, 2],
        [2, 5],
    )
    assert breakdown(values, data, "core").labels == ["1"]


def test_quantiles_are_of_equal_size_and_are_drawn(data, result):
    groups = breakdown(result.score, data, data.x[:, 0], predictions=result.prediction, quantiles=6)
    assert groups.size.tolist() == [50] * 6
    assert groups.mean[0] == pytest.approx(result.score[data.x[:, 0].argsort()[:50]].mean())
    assert [bar.get_height() for bar in plot.breakdown(groups).patches] == groups.mean.tolist()


@pytest.mark.parametrize(
    "arguments", [{"by": "size"}, {"values": torch.ones(3)}, {"predictions": torch.rand(300, 3)}]
)
def test_bad_arguments_are_named(data, arguments):
    with pytest.raises(ValueError, match=f"`{next(iter(arguments))}`"):
        breakdown(**{"values": torch.ones(300), "data": data} | arguments)
