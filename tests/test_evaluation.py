import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch_geometric.nn import MLP

from torch_geometric_sagman import (
    GaussianFeatureNoise,
    analyze_outputs,
    cosine_stability,
    evaluate,
    kld_stability,
)
from torch_geometric_sagman.evaluation.baselines import free_baselines
from torch_geometric_sagman.evaluation.correlation import interval_of, rho_by_node, standard_ranks
from torch_geometric_sagman.tasks.classes import Classes

from . import graphs, reference


def test_figures_match_direct_computation(model, data, logits, result):
    noisy, mask = GaussianFeatureNoise(2.0, seed=0)(data), torch.arange(300) >= 100
    data.y[::7] = -1
    evaluation = evaluate(model, data, perturbations={"fixed": lambda _: noisy}, draws=2, mask=mask)
    trial, after = evaluation.trials["fixed"], model(noisy.x, noisy.edge_index).detach()

    kld = kld_stability(logits, after, reduction="none")
    assert trial.rho["score"].value == pytest.approx(reference.rho(result.score[mask], kld[mask]))
    degree = data.edge_index[1].bincount(minlength=300)
    assert trial.rho["degree"].value == pytest.approx(-reference.rho(degree[mask], kld[mask]))

    nodes = result.most_unstable(fraction=0.2, mask=mask)
    known = nodes[data.y[nodes] >= 0]
    expected = [
        kld[nodes].mean(),
        cosine_stability(logits, after, nodes),
        (after.argmax(1) != logits.argmax(1))[nodes].float().mean(),
        *((each.argmax(1) == data.y)[known].float().mean() for each in (after, logits)),
    ]
    np.testing.assert_allclose(trial.bands["least stable 20%"], expected, rtol=1e-5)


def test_it_picks_levels_and_needs_no_labels(model, data):
    labelled, state = evaluate(model, data), torch.get_rng_state()
    data.y = None
    evaluation = evaluate(model, data)
    assert torch.equal(torch.get_rng_state(), state)
    assert evaluation.rho == labelled.rho
    trials = list(evaluation.trials.values())
    assert [trial.flip_rate for trial in trials[:3]] == pytest.approx([0.05, 0.15, 0.3], abs=0.04)
    assert list(evaluation.trials)[3:] == ["DICE 10%", "DICE 25%", "DICE 50%"]
    assert math.isnan(trials[0].bands["middle 60%"].accuracy)
    assert "accuracy" in str(labelled)
    assert "accuracy" not in str(evaluation)
    assert "a baseline wins" not in evaluation.verdict
    assert (
        evaluation.flips.rho["flip_probability"].value
        > evaluation.flips.rho["Monte Carlo, 8 passes"].value
    )


@pytest.mark.parametrize(
    ("ranking", "truth"), [("score", "divergence"), ("flip_probability", "flips")]
)
def test_it_says_when_a_baseline_wins(model, data, result, ranking, truth):
    backwards = replace(result, **{ranking: -getattr(result, ranking)})
    verdict = evaluate(model, data, result=backwards, draws=4).verdict
    assert f"For {truth}, a baseline wins on this model" in verdict
    assert "0 won, 0 level and 6 lost" in verdict
    assert "Under DICE 25%" in verdict


def test_a_good_mean_does_not_hide_that_every_trial_was_lost(data):
    """Each trial moves a model's outputs as one baseline says, and the score is their blend."""
    logits = 0.02 * graphs.points(300, 1).float()
    degree = data.edge_index[0].bincount(minlength=300)
    moves = {"degree": 1 / (degree + 1), "margin": 1e-3 / (logits.flatten().abs() + 1e-3)}
    blend = sum(each.argsort().argsort() for each in moves.values()).float()
    data.x, data.y = logits, None
    shifts = {
        name: lambda graph, by=by: graph.update({"x": graph.x + by[:, None]})
        for name, by in moves.items()
    }
    result = replace(analyze_outputs(logits, data), score=blend)
    evaluation = evaluate(torch.nn.Identity(), data, result=result, perturbations=shifts, draws=1)
    assert evaluation.advantage.lower > 0
    assert evaluation.verdict.startswith("For divergence, a baseline wins")


def test_perturbations_without_effect_are_set_aside(data):
    evaluation = evaluate(MLP([12, 3]), data, draws=2)
    assert evaluation.without_effect == ["DICE 10%", "DICE 25%", "DICE 50%"]
    assert len(evaluation.trials) == 3
    with pytest.raises(ValueError, match=r"None of \['copy_1', 'copy_2'\] changed"):
        evaluate(MLP([12, 3]), data, perturbations=[copy.copy, copy.copy], draws=1)


def test_a_graph_too_dense_for_dice_loses_edges_instead():
    data = graphs.to_data(graphs.clique(30), x=graphs.points(30, 4).float())

    def forward(_, graph):
        return graph.x.index_add(0, graph.edge_index[1], graph.x[graph.edge_index[0]], alpha=0.1)

    assert "edge removal 25%" in evaluate(MLP([4, 3]), data, forward_fn=forward, draws=1).trials


def test_baselines_worked_by_hand():
    baselines = free_baselines(
        Classes(), torch.tensor([[0.25, 0.5, 0.25]]).log(), torch.tensor([3.0]), seed=0
    )
    ln2 = math.log(2)
    expected = [-ln2, 1.5 * ln2, -2 * ln2, 1.5 * ln2 / 4, -3]
    assert [float(value) for value in baselines.values()][:5] == pytest.approx(expected)


@pytest.mark.parametrize("pearson", [0, 0.5, 0.9])
def test_intervals_cover_the_true_rho(pearson):
    true, hits = 6 / math.pi * math.asin(pearson / 2), 0
    for seed in range(400):
        first, other = graphs.points(200, 2, seed).T
        second = pearson * first + math.sqrt(1 - pearson**2) * other
        rho = interval_of(rho_by_node(standard_ranks(first), standard_ranks(second)))
        hits += rho.lower <= true <= rho.upper
    assert 0.91 < hits / 400 < 0.99
