"""A model is run as it was trained, and is left as it was."""

import copy
import io
from dataclasses import fields

import pytest
import pytorch_lightning
import torch
import torch_geometric.transforms as T
from torch import nn
from torch.nn.functional import dropout
from torch_geometric.data import Data
from torch_geometric.nn import GAT, GCN, MLP, GCNConv, GraphSAGE, RGCNConv
from torch_geometric.utils import dropout_edge, to_dense_adj

import torch_geometric_sagman as sagman
from torch_geometric_sagman import DICE, Predictor, RandomEdgeRemoval, analyze, estimate_risk
from torch_geometric_sagman.running.predictor import ModelOptions

from . import graphs
from .test_model import module_with
from .training import Module, fit

TARGETS = torch.arange(20)


class Around(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner


def around(inner, forward, name="Wrapper"):
    return type(name, (Around,), {"forward": forward})(inner)


@pytest.fixture
def weighted(data):
    data.edge_weight = 0.1 + (data.edge_index.sum(dim=0) % 5).float() ** 2
    return data


def test_optional_inputs_are_passed_by_name(model, data):
    def forward(self, x, edge_index, pe=None):
        return self.inner(x if pe is None else x + pe, edge_index)

    data.pe, data.edge_type = data.x.flip(1), data.edge_index.sum(dim=0) % 2
    assert torch.equal(
        Predictor(around(model, forward))(data), model(data.x + data.pe, data.edge_index)
    )
    conv = RGCNConv(12, 3, 2)
    assert torch.equal(Predictor(conv)(data), conv(data.x, data.edge_index, data.edge_type))


def test_labels_are_never_passed_on_a_guess(model, data, logits):
    def with_loss(self, x, edge_index, y=None):
        return self.inner(x, edge_index) if y is None else y.float().mean()

    def with_hint(self, x, edge_index, y=None):
        return self.inner(x, edge_index) + (0 if y is None else torch.eye(3)[y])

    assert torch.equal(Predictor(around(model, with_loss))(data), logits)
    with pytest.raises(ValueError, match=r"`y=data.y`.*forward_fn"):
        analyze(around(model, with_hint), data)


class Lit(pytorch_lightning.LightningModule):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.loss = inner, nn.CrossEntropyLoss()

    def forward(self, *args, **kwargs):
        return self.inner(*args, **kwargs)


WRAPPERS = {
    "DataParallel": nn.DataParallel,
    "AveragedModel": torch.optim.swa_utils.AveragedModel,
    "LightningModule": Lit,
    "*args": lambda m: around(m, lambda self, *args: self.inner(*args)),
    "**kwargs": lambda m: around(m, lambda self, x, edges, **rest: self.inner(x, edges, **rest)),
    "x, *args": lambda m: around(m, lambda self, x, *a, **k: self.inner(x, *a, **k)),
    "nested": lambda m: Lit(nn.DataParallel(Lit(m))),
    "compiled": lambda m: torch.compile(Lit(m), backend="eager"),
    "named Module": lambda m: around(m, lambda self, *a, **k: self.inner(*a, **k), "Module"),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_wrapper_hides_nothing(model, weighted, wrap):
    expected = model(weighted.x, weighted.edge_index, weighted.edge_weight)
    assert torch.equal(Predictor(wrap(model))(weighted), expected)


def test_two_plausible_calls_that_differ_are_refused(model, weighted):
    renamed = around(model, lambda self, x, edge_index, w=None: self.inner(x, edge_index, w))
    opaque = module_with(lambda self, *args: model(*args))
    forwarding = module_with(lambda self, x, edge_index, **rest: model(x, edge_index, **rest))
    for each in (renamed, opaque, forwarding):
        with pytest.raises(ValueError, match=r"data.edge_weight.*forward_fn"):
            analyze(each, weighted)
    weighted.edge_attr = weighted.pop("edge_weight")
    with pytest.raises(ValueError, match=r"`edge_weight=data.edge_attr`.*forward_fn"):
        analyze(model, weighted)
    weighted.edge_attr = torch.ones(weighted.num_edges)
    assert torch.equal(Predictor(model)(weighted), model(weighted.x, weighted.edge_index))


@pytest.mark.parametrize("edge_dim", [None, 2])
def test_attention_gets_edge_attributes_only_if_it_was_built_for_them(data, edge_dim):
    model, data.edge_attr = (
        GAT(12, 8, 2, 3, v2=True, edge_dim=edge_dim),
        torch.rand(data.num_edges, 2),
    )
    expected = model.eval()(data.x, data.edge_index, edge_attr=edge_dim and data.edge_attr)
    assert torch.equal(Predictor(model)(data), expected)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.*deprecated")
def test_traced_and_loaded_models_run(model, data, logits):
    traced, file = torch.jit.trace(model, (data.x, data.edge_index)), io.BytesIO()
    torch.jit.save(traced, file)
    for each in (traced, torch.jit.load(io.BytesIO(file.getvalue()))):
        torch.testing.assert_close(Predictor(each)(data), logits)
        assert estimate_risk(each, data, DICE(rate=0.25), 4).flip_probability.mean() > 0.02


@pytest.mark.parametrize("keep_edge_index", [False, True])
def test_a_dense_adjacency_is_passed_and_edited(data, keep_edge_index):
    dense = module_with(lambda self, x, adj: adj.T @ x[:, :3])
    listed = module_with(
        lambda self, x, edge_index: to_dense_adj(edge_index, max_num_nodes=300)[0].T @ x[:, :3]
    )
    expected = estimate_risk(listed, data, DICE(rate=0.25), 4)
    data.adj = to_dense_adj(data.edge_index, max_num_nodes=300)[0]
    data.edge_index = data.edge_index if keep_edge_index else None
    found = estimate_risk(dense, data, DICE(rate=0.25), 4)
    torch.testing.assert_close(found.expected_kld, expected.expected_kld)


def test_a_failed_call_says_what_was_passed(data):
    with pytest.raises(TypeError, match=r"h=data.x, a=data.edge_index.*cannot be mult.*forward_fn"):
        analyze(module_with(lambda self, h, a: a.float() @ h), data)


def test_the_model_gets_its_own_copies_in_their_own_precision(model, data):
    def forward(self, x, edge_index, extras, time):
        extras[0].add_(1)
        return self.inner(x + extras[0], edge_index) + (time - 1e9).float()[:, None] * torch.tensor(
            [1, 0, 0]
        )

    data.extras, data.time = [torch.zeros(300, 12)], 1e9 + torch.arange(300).double() / 100
    wrapped = around(model, forward)
    expected = wrapped(data.x, data.edge_index, [torch.zeros(300, 12)], data.time)
    assert torch.equal(Predictor(wrapped)(data), expected)
    data.x = data.x.double()
    assert torch.equal(Predictor(wrapped)(data), expected)
    assert not data.extras[0].any()


@pytest.mark.parametrize("attack", [sagman.nettack, sagman.fga])
def test_editing_x_in_place_wins_no_attack(model, data, attack):
    def forward(self, x, edge_index, edge_weight=None):
        return self.inner(x.mul_(-1), edge_index, edge_weight)

    data.x = -data.x
    outcome = attack(around(model, forward), data, TARGETS, budget=0)
    assert outcome.success_rate == 0
    torch.testing.assert_close(outcome.margin_after, outcome.margin_before)


class Recurrent(Around):
    def __init__(self, inner):
        super().__init__(inner)
        self.hidden, self.history, self.steps = torch.zeros(300, 3), [], 0
        self.register_buffer("memory", torch.zeros(300, 3))
        self.generator = torch.Generator().manual_seed(0)

    def forward(self, x, edge_index):
        outputs = self.inner(x, edge_index)
        self.hidden = outputs.detach() - self.hidden.roll(1, 1)
        self.history.append(outputs.detach())
        self.memory += outputs.detach()
        self.steps += 1
        jitter = torch.rand(300, 3, generator=self.generator)
        return outputs + self.hidden + sum(self.history) - self.memory * self.steps + jitter


def test_state_in_attributes_is_restored_after_each_pass(model, data):
    recurrent = Recurrent(model)
    recurrent(data.x, data.edge_index)
    twin, memory = copy.deepcopy(recurrent), recurrent.memory
    assert not estimate_risk(recurrent, data, copy.copy, 4).flip_probability.any()
    assert recurrent.memory is memory
    assert torch.equal(recurrent(data.x, data.edge_index), twin(data.x, data.edge_index))


def test_the_callback_does_not_move_a_recurrent_models_weights(tmp_path, data):
    def trained(callbacks):
        module = Module()
        module.gnn = Recurrent(module.gnn)
        return fit(tmp_path, data, callbacks, module).state_dict()

    torch.testing.assert_close(
        trained([sagman.SAGMANCallback(data, every_n_epochs=1)]), trained([]), rtol=0, atol=0
    )


@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
@pytest.mark.parametrize("scripted", [False, True])
def test_a_filled_cache_is_bypassed_and_kept(data, scripted):
    plain, cached = GCNConv(12, 3), GCNConv(12, 3, cached=True if scripted else 1)
    cached.load_state_dict(plain.state_dict())
    cached = torch.jit.script(cached) if scripted else cached
    remembered = cached(data.x, data.edge_index)
    risks = [estimate_risk(each, data, DICE(rate=0.25), 4).expected_kld for each in (cached, plain)]
    torch.testing.assert_close(*risks, rtol=1e-3, atol=1e-6)
    torch.testing.assert_close(cached(data.x, data.edge_index[:, :9]), remembered)


@pytest.mark.parametrize("kind", ["global graph", "MLP"])
def test_a_model_that_never_sees_the_edges_is_found_out(model, data, kind):
    deaf = around(model, lambda self, x, edge_index: self.inner(x, data.edge_index))
    deaf = MLP([12, 8, 3]) if kind == "MLP" else deaf
    result = analyze(deaf, data)
    assert "did not respond" in repr(result)
    assert "did not respond" not in repr(analyze(model, data))
    for call in (
        lambda: estimate_risk(deaf, data, DICE(rate=0.1)),
        lambda: sagman.nettack(deaf, data, TARGETS),
        lambda: sagman.fga(deaf, data, TARGETS),
        lambda: sagman.InterClusterEdgeEnhance(deaf)(data),
        lambda: sagman.InterClusterEdgeEnhance(result)(data),
    ):
        with pytest.raises(ValueError, match="did not respond"):
            call()
    assert estimate_risk(deaf, data, sagman.GaussianFeatureNoise(1.0), 4).flip_probability.any()


def test_features_that_are_never_read_are_found_out_but_a_faint_change_is_not(model, data):
    deaf = around(model, lambda self, x, edge_index: self.inner(data.x, edge_index))
    with pytest.raises(ValueError, match="change of the features"):
        estimate_risk(deaf, data, sagman.GaussianFeatureNoise(1.0), 4)
    faint = estimate_risk(model, data, sagman.GaussianFeatureNoise(1e-7), 4)
    assert faint.flip_probability.mean() < 1e-3


def test_edge_sampling_is_told_apart_from_the_perturbation(model, data):
    sampling = around(model, lambda self, x, edge_index: self.inner(x, dropout_edge(edge_index)[0]))
    with pytest.warns(UserWarning, match="random in evaluation mode"):
        one, many = (
            estimate_risk(sampling, data, each)
            for each in (RandomEdgeRemoval(count=1), DICE(rate=0.9))
        )
    assert one.own_flip_rate > 0.1
    assert "random in evaluation mode" in repr(one)
    assert one.flip_probability.mean() < 0.02
    assert many.flip_probability.mean() > 0.15
    with (
        pytest.warns(UserWarning, match="random"),
        pytest.raises(ValueError, match="samples edges"),
    ):
        sagman.nettack(sampling, data, TARGETS)


def test_a_first_graph_with_no_edges_does_not_hide_that_the_model_samples(model, data):
    sampling = around(model, lambda self, x, edge_index: self.inner(x, dropout_edge(edge_index)[0]))
    lone = Data(x=data.x[:1], y=data.y[:1], edge_index=data.edge_index[:, :0])
    state = torch.get_rng_state()
    with pytest.warns(UserWarning, match="random in evaluation mode"):
        analyze(sampling, [lone, data])
    assert torch.equal(torch.get_rng_state(), state)


def test_dropout_that_was_left_on_is_held_still(model, data):
    noisy = around(model, lambda self, x, edge_index: self.inner(dropout(x), edge_index))
    with pytest.warns(UserWarning, match="random in evaluation mode"):
        risk, result = estimate_risk(noisy, data, RandomEdgeRemoval(count=1)), analyze(noisy, data)
    assert risk.flip_probability.mean() < 0.005
    assert result.own_flip_rate == risk.own_flip_rate > 0.05


@pytest.mark.parametrize("form", ["edge_index", "weighted", "adj_t"])
def test_normalised_weights_are_normalised_again(model, data, form):
    raw = GCN(12, 16, 2, 3, normalize=False).eval()
    raw.load_state_dict(model.state_dict())
    if form == "weighted":
        data.edge_weight = 1.0 + data.edge_index.sum(dim=0) % 3
    normalized = T.GCNNorm()(data)
    if form == "adj_t":
        normalized = T.ToSparseTensor(layout=torch.sparse_csr)(normalized)
    flips = sagman.nettack(model, data, TARGETS, 3).flips[0]
    edits = [lambda graph: DICE(rate=0.3, seed=0)(graph), flips.apply]
    if form != "weighted":  # There the mean weight counts the self-loops too.
        edits.append(sagman.InterClusterEdgeEnhance(analyze(model, data)))
    for edit in edits[: 1 if form == "weighted" else 3]:
        expected = Predictor(model)(edit(data))
        torch.testing.assert_close(Predictor(raw)(edit(normalized)), expected, rtol=1e-4, atol=1e-4)


def test_the_gradient_attack_sees_through_normalised_weights(model, data):
    raw = GCN(12, 16, 2, 3, normalize=False).eval()
    raw.load_state_dict(model.state_dict())
    found, expected = (
        sagman.fga(raw, T.GCNNorm()(data), TARGETS, 2),
        sagman.fga(model, data, TARGETS, 2),
    )
    assert found.guided_by == "model"
    torch.testing.assert_close(found.margin_after, expected.margin_after, rtol=0, atol=1e-3)


def test_a_model_that_needs_sorted_edges_gets_them(data):
    data = data.sort(sort_by_row=False)
    model = GraphSAGE(12, 8, 1, 3, aggr="lstm")
    assert estimate_risk(model, data, DICE(rate=0.25), 4).expected_kld.max() > 0
    assert sagman.nettack(model, data, TARGETS[:2], 2).num_flips.sum() > 0
    assert sagman.InterClusterEdgeEnhance(model, k=3)(data).is_sorted(sort_by_row=False)


def test_a_predictor_holds_what_the_keywords_say(model, data, logits):
    def fraud(module, graph):
        return module(graph.x, graph.edge_index)[:, 0]

    predictor = Predictor(model, forward_fn=fraud, threshold=0.2)
    assert torch.equal(analyze(predictor, data).prediction, (logits[:, 0].sigmoid() > 0.2).long())
    assert analyze(predictor, data, threshold=0.7).task.threshold == 0.7
    with pytest.raises(TypeError, match="treshold"):
        analyze(model, data, treshold=0.2)
    for name, value in [
        ("threshold", 1),
        ("threshold", []),
        ("tolerance", -1),
        ("task_level", "x"),
    ]:
        with pytest.raises(ValueError, match=f"`{name}`"):
            Predictor(model, **{name: value})


def test_the_typed_keywords_are_those_of_the_predictor():
    assert set(ModelOptions.__annotations__) == {each.name for each in fields(Predictor)} - {
        "model"
    }


def test_every_attribute_is_the_very_same_object_afterwards():
    data = graphs.communities(30)
    model = graphs.trained_gcn(data, 1).train()
    before = [dict(vars(each)) for each in model.modules()]
    analyze(model, data)
    for module, state in zip(model.modules(), before, strict=True):
        assert all(value is state[name] for name, value in vars(module).items())
