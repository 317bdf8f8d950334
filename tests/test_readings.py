"""Outputs and labels are read as they were meant."""

from dataclasses import replace

import pytest
import torch
from torch.nn.functional import one_hot

import torch_geometric_sagman as sagman
from torch_geometric_sagman import (
    DICE,
    GaussianFeatureNoise,
    analyze,
    analyze_outputs,
    estimate_risk,
)

from . import graphs, reference
from .test_as_trained import around

NOISE = GaussianFeatureNoise(1.0)


def through(model, function):
    def forward(self, x, edge_index, edge_weight=None):
        return function(self.inner(x, edge_index, edge_weight))

    return around(model, forward)


@torch.no_grad()
def flip_rates(model, data, decide, draws=200):
    noise, clean = GaussianFeatureNoise(1.0, seed=0), decide(model(data.x, data.edge_index))
    changed = [decide(model(noise(data).x, data.edge_index)) != clean for _ in range(draws)]
    return torch.stack(changed).view(draws, 300, -1).any(dim=2).float().mean(dim=0)


def assert_estimates(risk, truth):
    assert risk.flip_probability.mean() == pytest.approx(truth.mean().item(), rel=0.15)
    assert (risk.flip_probability - truth).abs().mean() < 0.06


@pytest.fixture
def fraud(model, data):
    data.y = (data.y == 0).long()
    return through(model, lambda z: z[:, :1] - z[:, 1:].logsumexp(dim=1, keepdim=True))


@pytest.mark.parametrize("with_labels", [False, True])
def test_one_sigmoid_column_is_probabilities(fraud, data, with_labels):
    data.y = data.y if with_labels else None
    sigmoid = through(fraud, lambda z: (z / 2).sigmoid())
    assert "probabilities" in repr(analyze(sigmoid, data))
    assert_estimates(estimate_risk(sigmoid, data, NOISE), flip_rates(fraud, data, lambda z: z > 0))


def test_decisions_are_made_at_the_threshold(fraud, data):
    def flags(z):
        return z.sigmoid() > 0.02

    logits = fraud(data.x, data.edge_index).detach()
    predictor, flagged = sagman.Predictor(fraud, threshold=0.02), flags(logits).flatten()
    assert_estimates(estimate_risk(predictor, data, NOISE), flip_rates(fraud, data, flags))
    result = analyze(predictor, data)
    assert torch.equal(result.prediction.bool(), flagged)
    assert "threshold of 0.02" in repr(result)
    for source in (predictor, result):
        hardened = sagman.InterClusterEdgeEnhance(source, fraction=0.2)(data)
        source, target = hardened.edge_index[:, hardened.enhanced_edge_mask]
        assert torch.equal(flagged[source], flagged[target])
    for attack in (sagman.nettack, sagman.fga):
        outcome = attack(predictor, data, torch.arange(12), 1)
        after = [flags(predictor(each.apply(data)))[at, 0] for at, each in enumerate(outcome.flips)]
        right = flagged[:12] == data.y[:12]
        assert torch.equal(outcome.success, right & (torch.stack(after) != data.y[:12]))
        assert torch.equal(outcome.margin_before > 0, right)
    moved = (flags(logits - 2).flatten() != flagged).float().mean().item()
    assert sagman.churn(logits, logits - 2, threshold=0.02).rate == pytest.approx(moved)
    assert sagman.PredictionDisagreement(threshold=0.02)([logits, logits - 2]) == pytest.approx(
        moved
    )
    assert sagman.study_retraining(
        [fraud, through(fraud, lambda z: z - 2)], data, threshold=0.02
    ).summary["disagreement"] == pytest.approx(moved)


def test_a_threshold_needs_two_classes_or_labels(logits, data):
    with pytest.raises(ValueError, match="multilabel=True"):
        analyze_outputs(logits, data, threshold=0.3)
    thresholds = torch.tensor([0.1, 0.5, 0.9])
    result = analyze_outputs(logits, data, threshold=thresholds)
    assert torch.equal(result.prediction, logits.sigmoid() > thresholds)
    with pytest.raises(ValueError, match="each of the 3 labels"):
        analyze_outputs(logits, data, threshold=[0.1, 0.2])


@pytest.mark.parametrize(
    "target", [lambda z: z + 0.1 * z.flip(0), lambda z: (z + 30).round().long(), torch.sigmoid]
)
def test_continuous_labels_make_a_regression(model, data, logits, target):
    regressor = through(model, lambda z: target(z[:, 0]).float() + 1e-3 * z[:, 1])
    data.y = target(logits[:, 0])
    result, clean = analyze(regressor, data), regressor(data.x, data.edge_index).detach()
    assert result.kind == "regression"
    torch.testing.assert_close(result.prediction, clean)
    assert result.task.tolerance == pytest.approx(clean.std(correction=0).item() / 4)


def test_a_regression_changes_beyond_its_tolerance(model, data, logits):
    regressor, data.y = through(model, lambda z: z[:, 0]), logits[:, 0] + 0.1
    truth = flip_rates(regressor, data, lambda z: (z - logits[:, 0]).abs() > 2)
    risk = estimate_risk(regressor, data, NOISE, tolerance=2)
    assert_estimates(risk, truth)
    assert reference.rho(analyze(regressor, data).score, risk.expected_kld) > 0.5
    data.y = None
    assert sagman.fga(regressor, data, torch.arange(20), 2, tolerance=0.5).success_rate > 0.8


def test_multi_hot_labels_make_independent_decisions(model, data, logits):
    data.y = (logits + 1 > 0).float()
    assert_estimates(estimate_risk(model, data, NOISE), flip_rates(model, data, lambda z: z > 0))
    band = (
        sagman.evaluate(model, data, perturbations=NOISE, draws=2)
        .trials["GaussianFeatureNoise"]
        .bands
    )
    assert 0.3 < band["middle 60%"].clean_accuracy < 0.95
    outcome = sagman.fga(model, data, torch.arange(20), 2)
    assert torch.equal(outcome.correct_before, ((logits > 0) == data.y).all(dim=1)[:20])
    assert outcome.success_rate > 0.5
    with pytest.raises(ValueError, match=r"multi-label.*`fga`"):
        sagman.nettack(model, data, [0])


AMBIGUOUS = {
    "wide": lambda z, y: (z @ graphs.points(3, 64).float(), y),
    "sigmoids": lambda z, y: (z.sigmoid(), None),
    "soft labels": lambda z, y: (z[:, 0], z[:, 0].sigmoid()),
    "fitted to zeros and ones": lambda z, y: (1.2 * z[:, 0].sigmoid() - 0.1, z[:, 0] > 0),
    "ratings": lambda z, y: (z[:, 0], torch.arange(300) % 5),
    "mean and variance": lambda z, y: (z[:, :2], z[:, 0] + 0.5),
    "softmax on multi-hot": lambda z, y: (z.softmax(dim=1), z > -1),
    "one row of logits": lambda z, y: (torch.cat([z[:1], z[1:].softmax(dim=1)]), y),
}


@pytest.mark.parametrize("make", AMBIGUOUS.values(), ids=AMBIGUOUS)
def test_two_readings_are_refused_until_one_is_declared(logits, data, make):
    outputs, data.y = make(logits, data.y)
    with pytest.raises(ValueError, match=r"`(return_type|multilabel)="):
        analyze_outputs(outputs, data)
    assert analyze_outputs(outputs, data, return_type="embedding").kind == "embedding"
    assert analyze_outputs(outputs, data, return_type="raw", multilabel=False).kind == "classes"


def test_the_small_logits_of_an_untrained_model_are_not_taken_for_sigmoids(logits, data):
    assert analyze_outputs(0.2 + logits / 100, data).return_type == "raw"


def test_unused_classes_are_not_an_embedding(logits, data):
    assert (
        analyze_outputs(torch.cat([logits, torch.full((300, 20), -9.0)], dim=1), data).kind
        == "classes"
    )


@pytest.mark.parametrize("row", [[0.3, 0.3, 0.3], [0.0, 0.0, 0.0], [1.0, 0.0, -1e-9]])
def test_one_odd_row_does_not_turn_probabilities_into_logits(logits, data, row):
    clean = (logits / 2).softmax(dim=1)
    odd = torch.cat([torch.tensor([row]), clean[1:]])
    assert (
        reference.rho(analyze_outputs(odd, data).score, analyze_outputs(clean, data).score) > 0.98
    )
    assert sagman.kld_stability(clean, odd, mask=torch.arange(1, 300)) < 1e-9


@pytest.mark.parametrize("masked", [-torch.inf, -1e9, "probabilities"])
@pytest.mark.parametrize("where", ["a column", "some rows"])
def test_masked_classes_change_nothing(masked, where):
    data = graphs.communities(1000, classes=6)
    logits = graphs.trained_gcn(data)(data.x, data.edge_index).detach()
    expected = analyze_outputs(logits, data)
    if where == "a column":
        ruled_out = torch.arange(7).expand(1000, 7) == 6
        logits = torch.cat([logits, logits[:, :1]], dim=1)
    else:
        ruled_out = one_hot(logits.argmin(dim=1), 6).bool() & (torch.arange(1000) % 3 == 0)[:, None]
    outputs = logits.masked_fill(ruled_out, -torch.inf if masked == "probabilities" else masked)
    result = analyze_outputs(outputs.softmax(dim=1) if masked == "probabilities" else outputs, data)
    assert reference.rho(result.score, expected.score) > 0.99
    assert torch.isin(result.most_unstable(k=30), expected.most_unstable(k=30)).sum() >= 26


@pytest.mark.parametrize(
    "saturate",
    [
        lambda z: (4 * z).softmax(dim=1).half(),
        lambda z: (4 * z).softmax(dim=1).half().float(),
        lambda z: (3 * z[:, 0]).sigmoid().bfloat16(),
        lambda z: torch.eye(3)[z.argmax(dim=1)],
    ],
)
def test_probabilities_that_have_lost_the_information_are_refused(logits, data, saturate):
    with pytest.raises(ValueError, match="return logits"):
        analyze_outputs(saturate(logits), data)


@pytest.mark.parametrize(
    "form", [torch.Tensor.float, lambda c: c[:, None], lambda c: c[:, None].half()]
)
def test_churn_reads_classes_in_any_form(form):
    old, new = torch.tensor([0, 1, 2, 3, 4]), torch.tensor([0, 2, 3, 3, 1])
    assert sagman.churn(form(old), form(new)).nodes.tolist() == [1, 2, 4]
    assert sagman.prediction_disagreement([form(old), form(new)]) == pytest.approx(0.6)


def test_a_result_carries_its_reading(model, data, tmp_path):
    sigmoids, data.y = through(model, lambda z: (z / 2).sigmoid()), None
    options = {"return_type": "probs", "multilabel": True, "threshold": 0.3}
    analyze(sigmoids, data, **options).save(tmp_path / "result.pt")
    result = sagman.StabilityResult.load(tmp_path / "result.pt")
    found, expected = (
        sagman.evaluate(sigmoids, data, perturbations=NOISE, draws=3, **each)
        for each in ({"result": result}, options)
    )
    assert repr(found) == repr(expected)


def test_a_result_from_probabilities_serves_the_model_that_gave_their_logits(model, data, logits):
    result = analyze_outputs((logits / 2).softmax(dim=1), data, return_type="probs")
    assert sagman.evaluate(model, data, result=result, perturbations=NOISE).rho["score"].value > 0.5


@pytest.mark.parametrize("other", ["renumbered", "two swapped", "rewired"])
def test_a_result_of_another_graph_is_refused(model, data, result, other):
    hub, leaf = result.degree.argmax(), result.degree.argmin()
    swapped = torch.arange(300).index_put((torch.stack([hub, leaf]),), torch.stack([leaf, hub]))
    order = swapped if other == "two swapped" else torch.arange(300).roll(1)
    data = DICE(rate=0.5, seed=0)(data) if other == "rewired" else data.subgraph(order)
    for call in (
        lambda: sagman.evaluate(model, data, result=result),
        lambda: sagman.InterClusterEdgeEnhance(result)(data),
    ):
        with pytest.raises(ValueError, match="another graph"):
            call()


LABEL_FORMS = {
    "one-hot": lambda y: one_hot(y + 1, 4)[:, 1:].float(),
    "NumPy": torch.Tensor.numpy,
    "list": torch.Tensor.tolist,
    "NaN": lambda y: y.float().masked_fill(y < 0, torch.nan)[:, None],
    "one beyond": lambda y: y.masked_fill(y < 0, 3),
    "far beyond": lambda y: y.masked_fill(y < 0, 255).to(torch.uint8),
}


@pytest.mark.parametrize("form", LABEL_FORMS.values(), ids=LABEL_FORMS)
def test_labels_are_read_in_any_form(model, data, logits, form):
    def figures(y):
        data.y = y
        study = sagman.study_retraining(
            [model, through(model, lambda z: z + torch.tensor([1, 0, 0]))], data
        )
        evaluation = sagman.evaluate(model, data, perturbations=DICE(rate=0.2), draws=2)
        groups = sagman.breakdown(study.disagreement, data, "class", predictions=study.predictions)
        attack = sagman.nettack(model, data, torch.arange(95, 105), 1, labels=y)
        wrong = [sagman.false_disagreement(each, y) for each in (study.outputs, study.predictions)]
        return repr((study, evaluation, groups, attack.correct_before, wrong)), study.summary

    y = data.y.masked_fill(torch.arange(300) >= 100, -1)
    expected, summary = figures(y)
    assert figures(form(y))[0] == expected
    assert summary["accuracy"] == pytest.approx(
        (logits.argmax(dim=1) == y)[:100].float().mean().item(), abs=0.05
    )


@pytest.mark.parametrize("known", [0, 30])
@pytest.mark.parametrize("wrap", [lambda dice: dice, lambda dice: lambda graph: dice(graph)])
def test_predictions_stand_in_for_the_labels_that_dice_lacks(model, data, logits, known, wrap):
    filled = torch.cat([data.y[:known], logits.argmax(dim=1)[known:]])
    expected = estimate_risk(model, data, DICE(rate=0.2, labels=filled, seed=0), 4)
    data.y = data.y.masked_fill(torch.arange(300) >= known, -1) if known else None
    found = estimate_risk(model, data, wrap(DICE(rate=0.2, seed=0)), 4)
    assert torch.equal(found.flip_probability, expected.flip_probability)


def test_degree_has_one_definition(model, data):
    expected = data.edge_index[0].bincount(minlength=300)
    data.edge_index = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    result = analyze(model, data)
    assert torch.equal(result.degree, expected)
    by_degree = replace(result, score=-expected.float())
    rho = sagman.evaluate(model, data, result=by_degree, perturbations=NOISE, draws=2).rho
    assert rho["score"] == rho["degree"]
    assert torch.equal(
        sagman.breakdown(expected, data, "degree", quantiles=300).mean.long(), expected.unique()
    )


@pytest.mark.parametrize(
    "form", [lambda z: z, lambda z: z.softmax(dim=1), lambda z: z[:, 0].sigmoid()]
)
@pytest.mark.parametrize(
    "measure",
    [sagman.kld_stability, sagman.cosine_stability, lambda *runs: sagman.symmetric_kld(runs)],
)
def test_the_measures_are_differentiable(form, measure):
    pair = [graphs.points(4, 3, seed).requires_grad_() for seed in range(2)]
    assert torch.autograd.gradcheck(lambda *both: measure(*map(form, both)), pair)


def test_a_probability_of_zero_has_a_finite_gradient():
    perturbed = torch.tensor([[1.0, 0.0], [0.4, 0.6]], requires_grad=True)
    sagman.kld_stability(torch.full((2, 2), 0.5), perturbed).backward()
    assert perturbed.grad.isfinite().all()
