import copy
import gc
import itertools

import numpy as np
import pytest
import torch
from scipy import special
from torch import nn
from torch_geometric.datasets import KarateClub

from torch_geometric_sagman import (
    DICE,
    GaussianFeatureNoise,
    RandomEdgeRemoval,
    estimate_risk,
    kld_stability,
)
from torch_geometric_sagman.risk.regression import fit_log_linear, fit_logistic

from . import graphs, reference


class Scaled(nn.Module):
    """A binary logit whose noise is normal, with a spread that only its own passes reveal."""

    def __init__(self, scale):
        super().__init__()
        self.scale, self.count = scale, itertools.count()

    def forward(self, x):
        next(self.count)
        return self.scale * x[:, 0]


def solvable(n):
    data = graphs.communities(n, features=1)
    model = Scaled((0.5 * graphs.points(n, 1, seed=1)).exp().flatten().float())
    x, scale = data.x[:, 0].double().numpy(), model.scale.double().numpy()
    flips = special.ndtr(-np.abs(x))
    offsets, weights = np.polynomial.hermite_e.hermegauss(60)
    softplus = np.logaddexp(0, scale[:, None] * (x[:, None] + offsets)) @ weights / weights.sum()
    return model, data, flips, softplus - np.logaddexp(0, scale * x)


def rmse(estimate, truth):
    return np.sqrt(np.mean((np.asarray(estimate) - np.asarray(truth)) ** 2))


def test_sixteen_passes_beat_thirty_two_plain_draws():
    model, data, flips, kld = solvable(2000)
    risk = estimate_risk(model, data, GaussianFeatureNoise(1.0))
    assert next(model.count) == 17
    plain = np.random.default_rng(0).binomial(32, flips) / 32
    assert rmse(risk.flip_probability, flips) < rmse(plain, flips)
    assert reference.rho(risk.flip_probability, flips) > reference.rho(plain, flips)
    assert reference.rho(risk.expected_kld, kld) > 0.9
    assert risk.expected_kld.mean() == pytest.approx(kld.mean(), rel=0.05)


@pytest.mark.parametrize(("n", "passes"), [(40, 16), (1000, 4), (1000, 16), (300, 150)])
@pytest.mark.parametrize("confidence", [0.8, 0.95])
def test_intervals_cover_closed_forms(n, passes, confidence):
    model, data, flips, kld = solvable(n)
    risk = estimate_risk(model, data, GaussianFeatureNoise(1.0), passes, confidence=confidence)
    slack = 2 * (confidence * (1 - confidence) / n) ** 0.5
    for interval, truth in [(risk.flip_interval, flips), (risk.kld_interval, kld)]:
        lower, upper = interval.numpy().T
        assert np.mean((lower <= truth) & (truth <= upper)) >= confidence - slack
    # Never much wider than the interval from plain counting at its widest.
    assert risk.flip_interval.diff().mean() < special.ndtri((1 + confidence) / 2) / passes**0.5


def test_edge_changes_on_a_gnn_are_covered(model, data, logits):
    dice = DICE(rate=0.25, seed=1)
    with torch.no_grad():
        draws = [model(data.x, dice(data).edge_index).argmax(dim=1) for _ in range(500)]
    flips = (torch.stack(draws) != logits.argmax(dim=1)).float().mean(dim=0)
    risk = estimate_risk(model, data, DICE(rate=0.25))
    lower, upper = risk.flip_interval.T
    assert ((lower <= flips) & (flips <= upper)).float().mean() >= 0.9
    assert rmse(risk.flip_probability, flips) < (flips * (1 - flips) / 16).mean().sqrt()


def test_certain_outcomes_are_reported_as_such():
    model, data, _, _ = solvable(300)

    def negate_some(graph):
        graph.x[:100] *= -1
        return graph

    before = data.x.clone()
    risk = estimate_risk(model, data, negate_some)
    assert torch.equal(data.x, before)
    moved, logit = torch.arange(300) < 100, model(data.x)
    torch.testing.assert_close(risk.flip_probability, moved.float())
    torch.testing.assert_close(risk.expected_kld, moved * logit * (logit / 2).tanh())

    unmoved = estimate_risk(model, data, copy.copy)
    assert not unmoved.flip_probability.any()
    assert not unmoved.expected_kld.any()


def test_nodes_out_of_reach_are_found_safe():
    model, data, flips, _ = solvable(1000)
    risk = estimate_risk(model, data, GaussianFeatureNoise(1.0, nodes=torch.arange(200)))
    assert rmse(risk.flip_probability[:200], flips[:200]) < 0.1
    assert risk.flip_probability[200:].max() < 0.03
    assert risk.expected_kld[200:].max() < 0.02 * risk.expected_kld[:200].mean()


def test_a_node_spared_so_far_is_not_called_safe():
    model, data, _, _ = solvable(1000)

    def negate_rarely(graph):
        graph.x[torch.rand(1000) < 0.02] *= -1
        return graph

    risk, logit = estimate_risk(model, data, negate_rarely), model(data.x)
    kld = 0.02 * logit * (logit / 2).tanh()
    np.testing.assert_allclose(
        risk.flip_probability.quantile(torch.tensor([0.1, 0.9])), 0.02, atol=0.01
    )
    assert reference.rho(risk.expected_kld, kld) > 0.9
    lower, upper = risk.kld_interval.T
    assert ((lower <= kld) & (kld <= upper)).float().mean() >= 0.9


def test_memory_does_not_grow_with_passes():
    model, data, _, _ = solvable(123)
    noise, alive, draws = GaussianFeatureNoise(1.0), [], itertools.count()

    def count_tensors(graph):
        if next(draws) in (10, 60):
            alive.append(sum(type(each) is torch.Tensor for each in gc.get_objects()))
        return noise(graph)

    estimate_risk(model, data, count_tensors, passes=64)
    assert alive[1] <= alive[0]


def test_the_seed_fixes_the_draws_and_leaves_no_trace(model, data):
    state = torch.get_rng_state()
    first, again, other = (
        estimate_risk(model, data, GaussianFeatureNoise(1.0), 4, seed=seed).expected_kld
        for seed in (1, 1, 2)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"passes": 3}, "`passes`"),
        ({"confidence": 95}, "`confidence`"),
        ({"perturbation": "noise"}, "callable"),
        ({"perturbation": lambda graph: graph.x}, "return a Data"),
        ({"perturbation": lambda graph: graph.subgraph(torch.arange(9))}, "keep the nodes"),
    ],
)
def test_bad_arguments_are_named(model, data, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        estimate_risk(model, data, **{"perturbation": copy.copy} | options)


def test_regressions_recover_known_coefficients():
    design, true = graphs.points(20_000, 3).T, torch.tensor([1.0, -0.5, 0]).double()
    rng, ones = np.random.default_rng(0), torch.ones(20_000).double()
    rate = torch.from_numpy(rng.binomial(4, (true @ design).sigmoid()) / 4)
    np.testing.assert_allclose(fit_logistic(design, rate, 4 * ones), true, atol=0.03)
    value = 7 * (true @ design).exp() * torch.from_numpy(rng.exponential(size=20_000))
    np.testing.assert_allclose(fit_log_linear(design, value, 7 * ones), true, atol=0.03)


def test_a_perturbation_that_seldom_fires_is_covered():
    model, data, flips, kld = solvable(200)
    noise = GaussianFeatureNoise(1.0)

    def seldom(graph):
        return noise(graph) if torch.rand(()) < 0.1 else graph

    risks = [estimate_risk(model, data, seldom, seed=seed) for seed in range(30)]
    assert any(not risk.expected_kld.any() for risk in risks)
    for name, truth in [("flip_interval", flips / 10), ("kld_interval", kld / 10)]:
        lower, upper = torch.stack([getattr(risk, name) for risk in risks]).numpy().T
        assert (upper > 0).all()
        assert np.mean((truth >= lower.T) & (truth <= upper.T)) >= 0.9


@pytest.mark.parametrize("rate", [0.02, 0.1])
def test_the_kld_under_edge_removal_is_covered(rate):
    data = KarateClub()[0]
    model, removal = graphs.trained_gcn(data, epochs=100), RandomEdgeRemoval(rate=rate)
    torch.manual_seed(0)
    with torch.no_grad():
        clean = model(data.x, data.edge_index)
        draws = (model(data.x, removal(data).edge_index) for _ in range(1000))
        truth = sum(kld_stability(clean, each, reduction="none") for each in draws) / 1000
    intervals = [estimate_risk(model, data, removal, seed=seed).kld_interval for seed in range(10)]
    lower, upper = torch.stack(intervals).unbind(dim=2)
    assert ((lower <= truth) & (truth <= upper)).float().mean() >= 0.9
    assert (upper / truth).median() < 15
