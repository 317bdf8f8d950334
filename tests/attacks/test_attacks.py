import copy
from functools import reduce

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GAT, FAConv, GraphSAGE
from torch_geometric.utils import is_undirected, to_torch_csr_tensor

from torch_geometric_sagman import analyze, fga, nettack, select_targets
from torch_geometric_sagman.attacks.result import Flips

from .. import graphs, reference

both = pytest.mark.parametrize("attack", [nettack, fga])
TARGETS = torch.arange(20)


def margin(model, data, node):
    probabilities = model(data.x, data.edge_index)[node].detach().softmax(dim=0)
    label = data.y[node]
    return probabilities[label] - probabilities[torch.arange(3) != label].max()


def as_lists(result):
    return [flips.edges.tolist() for flips in result.flips]


@both
def test_the_report_is_true_of_the_users_model(attack, model, data):
    data.y[3] = (data.y[3] + 1) % 3
    before, gradients = copy.deepcopy(data), [p.grad.clone() for p in model.parameters()]
    result = attack(model, data, TARGETS)
    assert torch.equal(data.edge_index, before.edge_index)
    torch.testing.assert_close([p.grad for p in model.parameters()], gradients, rtol=0, atol=0)

    degree = data.edge_index[1].bincount(minlength=300)
    for row, (target, flips) in enumerate(zip(TARGETS, result.flips, strict=True)):
        attacked = flips.apply(data)
        changed = reference.edge_set(*attacked.edge_index) ^ reference.edge_set(*data.edge_index)
        assert len(changed) == result.num_flips[row] <= max(degree[target], 1)
        assert all(target in edge for edge in changed)
        assert is_undirected(attacked.edge_index)
        assert result.margin_before[row] == pytest.approx(
            float(margin(model, data, target)), abs=1e-5
        )
        assert result.margin_after[row] == pytest.approx(
            float(margin(model, attacked, target)), abs=1e-5
        )
    assert not result.correct_before[3]
    assert torch.equal(result.success, (result.margin_before > 0) & (result.margin_after < 0))
    assert result.success_rate > 0.85


@both
def test_one_flip_is_close_to_the_best_by_brute_force(attack):
    data = graphs.communities(60)
    model = graphs.trained_gcn(data)
    for target in range(5):
        found = attack(model, data, target, 1).margin_after
        others = set(range(60)) - {target}
        every = [margin(model, Flips.of([(target, v)], []).apply(data), target) for v in others]
        assert (torch.stack(every) < found - 1e-5).sum() <= 6


@both
def test_targets_are_independent_unless_cumulative(attack, model, data):
    targets = torch.cat([data.edge_index[:, 0], torch.tensor([50, 60])])
    forward, backward = (attack(model, data, each, 3) for each in (targets, targets.flip(0)))
    assert as_lists(forward) == as_lists(backward)[::-1]

    together = attack(model, data, targets, 3, cumulative=True)
    final = reduce(Flips.then, together.flips).apply(data)
    changed = reference.edge_set(*final.edge_index) ^ reference.edge_set(*data.edge_index)
    assert len(changed) == together.num_flips.sum()
    expected = torch.stack([margin(model, final, target) for target in targets])
    torch.testing.assert_close(together.margin_after, expected)


@both
def test_other_forms_of_a_graph_are_attacked_alike(attack, model, data):
    expected = as_lists(attack(model, data, TARGETS[:5], 2))
    cached = graphs.trained_gcn(data, cached=True)
    assert as_lists(attack(cached, data, TARGETS[:5], 2)) == expected
    sparse = Data(data.x, y=data.y, adj_t=to_torch_csr_tensor(data.edge_index, size=300))
    assert as_lists(attack(model, sparse, TARGETS[:5], 2)) == expected
    with torch.inference_mode():
        assert as_lists(attack(model, data.clone(), TARGETS[:5], 2)) == expected


def test_fga_says_whose_gradient_it_used(model, data):
    def ignoring_weights(module, graph):
        return module(graph.x, graph.edge_index)

    assert fga(model, data, TARGETS, 1).guided_by == "model"
    result = fga(model, data, TARGETS, forward_fn=ignoring_weights)
    assert result.guided_by == "surrogate"
    assert result.success_rate > 0.8
    for stock in (GAT, GraphSAGE):
        result = fga(graphs.trained_gcn(data, kind=stock), data, TARGETS)
        assert result.guided_by == "surrogate"
        assert (result.margin_after < result.margin_before).float().mean() > 0.8


def test_fga_refuses_a_model_with_a_zero_gradient_and_no_response(data):
    class Flat(torch.nn.Module):
        def forward(self, x, edge_index, edge_weight=None):
            return torch.zeros(len(x), 3) + (0 if edge_weight is None else 0 * edge_weight.sum())

    with pytest.raises(ValueError, match="did not respond"):
        fga(Flat(), data, TARGETS)


def test_influencers_leave_the_target_alone(model, data):
    result = nettack(model, data, TARGETS, 4, influencers=3)
    edges = reference.edge_set(*data.edge_index)
    for target, flips in zip(TARGETS.tolist(), result.flips, strict=True):
        assert target not in flips.edges
        assert len(flips.edges[0].unique()) <= 3
        assert reference.edge_set(flips.edges[0], torch.full_like(flips.edges[0], target)) <= edges
    assert result.margin_after.mean() < result.margin_before.mean() - 0.1


def test_binary_features_are_flipped(data):
    data.x = (data.x > 0.5).float()
    model = graphs.trained_gcn(data)
    result = nettack(model, data, TARGETS, 3, perturb="features")
    for row, flips in enumerate(result.flips):
        attacked = flips.apply(data)
        assert flips.edges.size(1) == 0
        assert (attacked.x - data.x).abs().sum(dim=1)[row] == result.num_flips[row]
    assert result.margin_after.mean() < result.margin_before.mean() - 0.05
    mixed = nettack(model, data, TARGETS, 3, perturb="both")
    assert mixed.margin_after.mean() < result.margin_after.mean()


def test_the_degree_test_binds_on_a_tiny_graph():
    data = graphs.communities(20)
    model = graphs.trained_gcn(data)
    free, tested = (nettack(model, data, TARGETS, 8, degree_test=on) for on in (False, True))
    assert tested.margin_after.mean() > free.margin_after.mean()


@both
@pytest.mark.parametrize(
    ("targets", "budget", "message"),
    [
        ([0], 1.0, "`budget` must be an integer"),
        ([0], -1, "`budget`"),
        ([0, 1], [1, 2, 3], "`budget` must be one count"),
        ([300], 1, "`targets`"),
        ([], 1, "`targets` is empty"),
    ],
)
def test_bad_requests_are_named(attack, model, data, targets, budget, message):
    with pytest.raises(ValueError, match=message):
        attack(model, data, targets, budget)


def test_real_valued_features_are_refused(model, data):
    with pytest.raises(ValueError, match="0 or 1"):
        nettack(model, data, 0, perturb="both")


@both
def test_budgets_of_nothing_and_of_too_much_end(attack):
    data = graphs.communities(100)
    result = attack(graphs.trained_gcn(data), data, [0, 1], [0, 10**9])
    assert result.num_flips[0] == 0
    assert 0 < result.num_flips[1] < 100


def test_targets_are_selected_among_correct_nodes(model, data, logits):
    mask = torch.arange(300) >= 100
    eligible = (mask & (logits.argmax(dim=1) == data.y)).nonzero().flatten()
    first, second = logits[eligible].softmax(dim=1).topk(2).values.T
    by_margin = eligible[(first - second).argsort()]
    chosen = {
        by: select_targets(model, data, 8, by=by, mask=mask).tolist()
        for by in ("score", "confidence", "nettack", "random")
    }
    assert chosen["score"] == analyze(model, data).most_unstable(k=8, mask=eligible).tolist()
    assert chosen["confidence"] == by_margin[:8].tolist()
    assert {*by_margin[:2].tolist(), *by_margin[-2:].tolist()} < set(chosen["nettack"])
    assert all(len(set(nodes) & set(eligible.tolist())) == 8 for nodes in chosen.values())


def test_fga_copes_with_a_layer_that_asserts_on_weights(data):
    class Adaptive(torch.nn.Module):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.conv = FAConv(3)

        def forward(self, x, edge_index, edge_weight=None):
            return self.conv(x[:, :3], x[:, :3], edge_index, edge_weight)

    result = fga(Adaptive(), data, TARGETS, 2)
    assert result.guided_by == "surrogate"
    assert result.num_flips.sum() > 20


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA"), None])
def test_fga_does_not_hide_a_lack_of_memory(model, data, error):
    def hungry(model, graph):
        if torch.is_grad_enabled():
            raise error or torch.empty(2**55)
        return model(graph.x, graph.edge_index)

    with pytest.raises(RuntimeError, match=r"CUDA|memory"):
        fga(model, data, TARGETS, 1, forward_fn=hungry)
