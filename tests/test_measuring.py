"""The four scores of `analyze`, against what perturbation really does."""

import itertools

import pytest
import torch
from torch import nn
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GAT, GCN, GraphSAGE

import torch_geometric_sagman as sagman
from torch_geometric_sagman import SAGMANConfig, StandardPerturbation, analyze

from . import graphs, reference
from .test_as_trained import around
from .test_loader import needs_sampler

RANKINGS = ("score", "feature_score", "structure_score", "flip_probability")


@torch.no_grad()
def simulate(model, data, perturbation, draws=200):
    """Each node's mean KLD and flip rate, with none of the package's own arithmetic."""
    clean, kld, flips = model(data.x, data.edge_index).log_softmax(dim=1), 0, 0
    for _ in range(draws):
        drawn = perturbation(data)
        changed = model(drawn.x, drawn.edge_index).log_softmax(dim=1)
        kld += (clean.exp() * (clean - changed)).sum(dim=1) / draws
        flips += (changed.argmax(dim=1) != clean.argmax(dim=1)) / draws
    return kld, flips


@pytest.fixture(scope="module", params=[GCN, GAT, GraphSAGE])
def case(request):
    data = graphs.communities(1000, classes=5)
    model = graphs.trained_gcn(data, kind=request.param)
    return model, data, analyze(model, data)


def test_each_score_tracks_its_own_kind_at_a_level_it_was_not_told(case):
    model, data, result = case
    for score, perturbation in [
        (result.feature_score, sagman.GaussianFeatureNoise(0.8, seed=1)),
        (result.structure_score, sagman.DICE(rate=0.2, seed=1)),
    ]:
        truth = simulate(model, data, perturbation)[0]
        plain = simulate(model, data, perturbation, draws=4)[0]
        assert reference.rho(score, truth) > max(reference.rho(plain, truth), 0.7)


def test_the_figures_are_calibrated_for_the_standard_perturbation(case):
    model, data, result = case
    standard = StandardPerturbation(seed=1)
    kld, flips = simulate(model, data, standard)
    assert reference.rho(result.flip_probability, flips) > 0.92
    for band in result.flip_probability.argsort().chunk(5):
        assert result.flip_probability[band].mean() == pytest.approx(
            flips[band].mean().item(), abs=0.04
        )
    assert result.score.mean() == pytest.approx(kld.mean().item(), rel=0.2)
    assert torch.allclose(result.score, result.feature_score + result.structure_score)


def test_another_seed_and_numbering_agree(case):
    model, data, result = case
    order = torch.randperm(1000, generator=torch.Generator().manual_seed(0))
    other = analyze(model, data.subgraph(order), config=SAGMANConfig(seed=1))
    for name in RANKINGS:
        assert reference.rho(getattr(result, name)[order], getattr(other, name)) > 0.96


def test_the_standard_perturbation_is_as_stated():
    data = graphs.communities(2000)
    data.x = data.x * torch.logspace(-2, 2, 12)
    after = StandardPerturbation(seed=0)(data)
    torch.testing.assert_close(
        (after.x - data.x).std(dim=0), data.x.std(dim=0) / 2, rtol=0.1, atol=0
    )
    old, new = reference.edge_set(*data.edge_index), reference.edge_set(*after.edge_index)
    assert len(old - new) == len(new - old) == pytest.approx(0.15 * len(old), abs=1)


@pytest.mark.parametrize(
    ("passes", "made"), [(0, 0), (1, 0), (2, 2), (5, 4), (6, 6), (8, 8), (20, 20)]
)
def test_no_more_passes_are_made_than_allowed(model, data, passes, made):
    count = itertools.count()

    def counted(module, graph):
        next(count)
        assert not torch.is_grad_enabled()
        return module(graph.x, graph.edge_index)

    result = analyze(model, data, passes=passes, forward_fn=counted)
    assert next(count) - 1 == result.passes == made
    flips = simulate(model, data, StandardPerturbation(seed=1), 50)[1]
    assert reference.rho(result.flip_probability, flips) > 0.8
    for name in RANKINGS:
        ranking = getattr(result, name)
        assert result.most_unstable(k=1, by=name) == ranking.argmax()
        assert ranking[result.most_stable(k=1, by=name)] == ranking.min()


def test_no_passes_is_the_formula(model, data, logits):
    found, expected = analyze(model, data, passes=0), sagman.analyze_outputs(logits, data)
    assert all(torch.equal(getattr(found, name), getattr(expected, name)) for name in RANKINGS)


def test_the_settings_switch_a_part_off(model, data):
    only_noise = analyze(model, data, config=SAGMANConfig(new_edge_share=0))
    only_edges = analyze(model, data, config=SAGMANConfig(noise_level=0))
    assert torch.equal(only_noise.score, only_noise.feature_score)
    assert torch.equal(only_edges.score, only_edges.structure_score)
    assert only_noise.passes == only_edges.passes == 8


class Table(nn.Module):
    def __init__(self, model, rows):
        super().__init__()
        self.model, self.table = model, nn.Embedding.from_pretrained(rows)

    def forward(self, x, edge_index):
        ids = torch.arange(300) if x is None else x.flatten().long()
        return self.model(self.table(ids), edge_index)


@pytest.mark.parametrize("x", [None, torch.arange(300), torch.arange(300.0)[:, None]])
def test_features_may_be_ids_or_absent(model, data, result, x):
    table, data.x, data.num_nodes = Table(model, data.x), x, 300
    found = analyze(table, data)
    assert not found.unmeasured
    assert reference.rho(found.structure_score, result.structure_score) > 0.9
    if x is None:
        assert not found.feature_score.any()
    else:
        truth = simulate(table, data, sagman.FeatureResampling(0.2, seed=1))[0]
        assert reference.rho(found.feature_score, truth) > 0.7


def test_a_model_with_a_weight_for_each_edge_keeps_the_formula_for_them(model, data):
    def forward(self, x, edge_index):
        assert torch.equal(edge_index, data.edge_index)
        return self.inner(x, edge_index)

    with pytest.warns(UserWarning, match="cannot be run with other edges"):
        result = analyze(around(model, forward), data)
    assert torch.equal(result.structure_score, analyze(model, data, passes=0).structure_score)
    assert "perturbing the edges was not measured" in repr(result)
    assert result.passes == 8


def test_a_failure_that_is_not_the_perturbations_is_raised(model, data):
    count = itertools.count()
    with pytest.raises(ZeroDivisionError):
        analyze(model, data, forward_fn=lambda m, d: m(d.x, d.edge_index) * (1 / (next(count) < 3)))


@needs_sampler
@pytest.mark.filterwarnings("ignore:Using 'NeighborSampler'")
def test_a_loaders_batches_are_perturbed(case):
    model, data, result = case

    def on_batches(module, graph):
        assert "batch_size" in graph
        return module(graph.x, graph.edge_index)

    loader = NeighborLoader(data, [-1, -1, -1], batch_size=100)
    found = analyze(model, data, loader=loader, forward_fn=on_batches)
    for name in RANKINGS:
        assert reference.rho(getattr(found, name), getattr(result, name)) > 0.85
    assert found.flip_probability.mean() == pytest.approx(
        result.flip_probability.mean().item(), rel=0.2
    )


def test_a_narrow_cut_among_the_outputs_does_not_set_the_model_score():
    """Two tight groups of outputs, whose members are mixed on the input manifold."""
    data = graphs.communities(600)
    outputs = 0.3 * graphs.points(600, 3) + torch.eye(3)[torch.arange(600) % 2] * 3
    joined, alone = (
        sagman.analyze_outputs(
            outputs, data, config=SAGMANConfig(join_input_pairs=each)
        ).model_score
        for each in (True, False)
    )
    assert joined < alone / 50
