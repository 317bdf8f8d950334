import pytest
import torch
from torch import nn
from torch_geometric.nn import MLP, GCNConv, Sequential, SGConv
from torch_geometric.utils import to_torch_csr_tensor

from .running import run_model


def module_with(forward):
    return type("Model", (nn.Module,), {"forward": forward})()


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x, edge_index: x[edge_index[0]],
        lambda self, edge_index, x: x[edge_index[0]],
        lambda self, features, edges: features[edges[0]],
        lambda self, x, adj_t, scale=1: scale * x[adj_t[0]],
        lambda self, x, *, edge_index, edge_weight=None: x[edge_index[0]],
        lambda self, data: data.x[data.edge_index[0]],
        lambda self, batch, verbose=False: batch.x[batch.edge_index[0]],
        lambda self, *args, **kwargs: args[0][args[1][0]],
    ],
)
def test_models_are_called_by_their_signature(data, forward):
    assert torch.equal(run_model(module_with(forward), data), data.x[data.edge_index[0]])


def test_edge_data_reaches_models_that_take_it(data):
    data.edge_weight = torch.rand(data.num_edges)
    data.edge_type = torch.arange(data.num_edges)
    model = module_with(
        lambda self, x, edge_index, edge_type, edge_weight=None: edge_type * edge_weight
    )
    assert torch.equal(run_model(model, data), data.edge_type * data.edge_weight)


def test_stock_and_wrapped_models_run(data):
    mlp, conv = MLP([12, 3]).eval(), GCNConv(12, 3)
    expected = conv(data.x, data.edge_index)
    assert torch.equal(run_model(mlp, data), mlp(data.x))
    assert torch.equal(run_model(nn.Sequential(mlp), data), mlp(data.x))
    stack = Sequential("x, edge_index", [(conv, "x, edge_index -> x")])
    assert torch.equal(run_model(stack, data), expected)
    compiled = torch.compile(module_with(lambda self, data: 2 * data.x), backend="eager")
    assert torch.equal(run_model(compiled, data), 2 * data.x)


def test_a_sparse_adjacency_is_passed_as_it_is(data):
    data.adj_t = to_torch_csr_tensor(data.pop("edge_index"), size=300)
    model = module_with(lambda self, x, edge_index: edge_index @ x)
    assert torch.equal(run_model(model, data), data.adj_t @ data.x)


@pytest.mark.parametrize(
    "model",
    [
        nn.Module(),
        module_with(lambda self, x, edge_index, time: x),
        module_with(lambda self, x, edge_index: (x, x)),
    ],
)
def test_other_models_are_pointed_to_forward_fn(model, data):
    with pytest.raises(TypeError, match="forward_fn"):
        run_model(model, data)
    assert torch.equal(run_model(model, data, lambda _, graph: graph.x), data.x)


@pytest.mark.parametrize("layer", [GCNConv, SGConv])
def test_caches_are_bypassed_and_kept(data, layer):
    cached, plain = layer(12, 3, cached=True), layer(12, 3)
    plain.load_state_dict(cached.state_dict())
    remembered = cached(data.x, data.edge_index)
    data.edge_index = data.edge_index[:, ::2]
    assert torch.equal(run_model(cached, data), plain(data.x, data.edge_index))
    assert torch.equal(cached(data.x, data.edge_index), remembered)


def test_state_is_restored_even_after_an_error(data):
    model = nn.Sequential(nn.BatchNorm1d(12), nn.Dropout(), nn.BatchNorm1d(12))
    model[2].eval()
    x, state = data.x.clone(), torch.get_rng_state()

    def meddle(module, graph):
        assert not module[1].training
        module(graph.x.add_(torch.rand(12)))
        raise KeyError

    with pytest.raises(KeyError):
        run_model(model, data, meddle)
    assert [layer.training for layer in model] == [True, True, False]
    assert model[0].num_batches_tracked == 0
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(data.x, x)


def test_inputs_follow_the_models_precision(model, data, logits):
    outputs = run_model(model.bfloat16(), data)
    torch.testing.assert_close(outputs.float(), logits, atol=0.3, rtol=0)
