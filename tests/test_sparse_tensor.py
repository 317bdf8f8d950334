import pytest
import torch
from torch_geometric.transforms import ToSparseTensor

from torch_geometric_sagman import ManifoldTransform, analyze, analyze_outputs, spectral_embedding

from . import reference

SparseTensor = pytest.importorskip("torch_sparse", reason="needs the `sparse` extra").SparseTensor


@pytest.mark.parametrize("weighted", [False, True])
def test_a_sparse_tensor_scores_like_its_edge_list(model, data, weighted):
    data.edge_index = data.edge_index[:, 100:]
    data.edge_weight = torch.rand(data.num_edges) + 0.5 if weighted else None
    sparse = ToSparseTensor()(data)
    assert isinstance(sparse.adj_t, SparseTensor)
    assert reference.rho(analyze(model, sparse).score, analyze(model, data).score) > 0.999


def test_a_bare_sparse_tensor_is_a_graph_without_features(logits, data):
    adj_t = ToSparseTensor()(data).adj_t
    data.x, data.num_nodes = None, 300
    assert torch.equal(spectral_embedding(adj_t, 4), spectral_embedding(data, 4))
    assert torch.equal(analyze_outputs(logits, adj_t).score, analyze_outputs(logits, data).score)


def test_a_sparse_tensor_comes_back_as_one(data):
    transform = ManifoldTransform(replace_graph=True)
    expected = ToSparseTensor()(transform(data)).adj_t
    assert transform(ToSparseTensor()(data)).adj_t == expected
