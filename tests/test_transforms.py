import warnings

import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric.data import Batch, InMemoryDataset
from torch_geometric.utils import is_undirected, to_torch_csr_tensor

import torch_geometric_sagman as sagman
from torch_geometric_sagman import ManifoldTransform, SAGMANConfig, analyze_outputs

from . import graphs


class TwoGraphs(InMemoryDataset):
    processed_file_names = ("data.pt",)

    def __init__(self, root, **transforms):
        super().__init__(root, log=False, **transforms)
        self.load(self.processed_paths[0])

    def process(self):
        prepare = self.pre_transform or (lambda graph: graph)
        self.save([prepare(graphs.communities(n)) for n in (20, 30)], self.processed_paths[0])


def is_reused(data, **options):
    logits = graphs.points(data.num_nodes, 3)
    return analyze_outputs(logits, data, **options).diagnostics.reused_manifold


def test_the_stored_manifold_is_the_one_that_scoring_builds(data, logits, formula):
    stored = ManifoldTransform()(data)
    assert "manifold" not in data
    assert stored.edge_index is data.edge_index
    for key, value in formula.manifold.items():
        assert torch.equal(stored.manifold[key], value)
    index, cluster = stored.manifold["edge_index"], stored.manifold["cluster"]
    assert is_undirected(index, stored.manifold["edge_weight"])
    assert torch.equal(stored.manifold["inter_cluster"], cluster[index[0]] != cluster[index[1]])

    again = analyze_outputs(logits, stored)
    assert "input neighbours" not in again.diagnostics.stage_seconds
    assert torch.equal(again.score, formula.score)
    assert torch.equal(again.spectral_score, formula.spectral_score)


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.subgraph(torch.arange(200)),
        lambda d: d.subgraph(torch.arange(300).flip(0)),
        lambda d: d.update({"x": d.x.square()}),
        lambda d: d.update({"edge_index": d.edge_index[:, :500]}),
        lambda d: d.update({"edge_weight": torch.rand(d.num_edges)}),
        lambda d: d.update({"manifold": d.manifold | {"cluster": 0 * d.manifold["cluster"]}}),
        lambda d: d.update({"manifold": "something of the user's"}),
        T.VirtualNode(),
    ],
)
def test_a_stale_manifold_is_never_used(data, change):
    assert not is_reused(change(ManifoldTransform()(data)))


def test_only_input_settings_make_it_stale(data):
    stored = ManifoldTransform()(data)
    assert is_reused(stored, config=SAGMANConfig(num_eigenpairs=3))
    assert not is_reused(stored, config=SAGMANConfig(input_neighbors=7))


def test_it_composes(data):
    pipeline = T.Compose(
        [T.NormalizeFeatures(), ManifoldTransform(), T.RandomNodeSplit(num_val=9, num_test=9)]
    )
    assert is_reused(pipeline(data))


@pytest.mark.parametrize("role", ["transform", "pre_transform"])
def test_it_serves_a_dataset(tmp_path, role):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Weights only load failed")
        dataset = TwoGraphs(tmp_path, **{role: ManifoldTransform()})
    assert [is_reused(graph) for graph in dataset] == [True, True]


def test_pyg_notices_changed_settings(tmp_path):
    def open_with(k):
        TwoGraphs(tmp_path, pre_transform=ManifoldTransform(SAGMANConfig(input_neighbors=k)))

    open_with(5)
    with pytest.warns(UserWarning, match="pre_transform"):
        open_with(15)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*pre_transform")
        open_with(5)


def test_a_batch_is_transformed_graph_by_graph():
    members = [graphs.communities(n) for n in (20, 30)]
    batch = ManifoldTransform()(Batch.from_data_list(members))
    source, target = batch.batch[batch.manifold["edge_index"]]
    assert torch.equal(source, target)
    for member, together in zip(members, batch.to_data_list(), strict=True):
        torch.testing.assert_close(together.manifold, ManifoldTransform()(member).manifold)


def test_the_manifold_can_replace_the_graph(data):
    data.edge_attr = torch.rand(data.num_edges, 3)
    replaced = ManifoldTransform(replace_graph=True)(data)
    weight = replaced.manifold["edge_weight"]
    assert torch.equal(replaced.edge_index, replaced.manifold["edge_index"])
    torch.testing.assert_close(replaced.edge_weight, weight / weight.mean())
    assert "edge_attr" not in replaced
    assert "edge_attr" in data

    data.adj_t = to_torch_csr_tensor(data.pop("edge_index"), size=300)
    sparse = ManifoldTransform(replace_graph=True)(data)
    assert set(sparse.keys()) == {"x", "y", "adj_t", "manifold"}
    expected = to_torch_csr_tensor(replaced.edge_index, replaced.edge_weight)
    torch.testing.assert_close(sparse.adj_t, expected)


def test_repr_depends_on_the_code_and_closure_of_a_function(model):
    def build_forward_fn(columns):
        return lambda model, graph: model(graph.x, graph.edge_index)[:, columns]

    def describe(forward_fn):
        return repr(sagman.InterClusterEdgeEnhance(model, forward_fn=forward_fn))

    functions = [
        lambda model, graph: model(graph.x, graph.edge_index),
        lambda model, graph: -model(graph.x, graph.edge_index),
        *map(build_forward_fn, [0, 1, [0, 1], [0, 2], slice(1), slice(2)]),
    ]
    assert len(set(map(describe, functions))) == len(functions)
    assert describe(build_forward_fn([0, 1])) == describe(functions[4])
