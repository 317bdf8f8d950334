import json

import pytest
import torch
from scipy.stats import binomtest, mannwhitneyu, norm
from torch_geometric.data import HeteroData
from torchmetrics.classification import (
    BinaryAUROC,
    BinaryRecall,
    MulticlassF1Score,
    MultilabelF1Score,
)
from torchmetrics.regression import MeanAbsoluteError, PearsonCorrCoef
from torchmetrics.retrieval import RetrievalMAP

from torch_geometric_sagman import DICE, GaussianFeatureNoise, Predictor, compare

from . import graphs, levels
from .stored_outputs import StoredOutputs, build_path_graph, hide_labels
from .test_as_trained import around

NOISE = {"perturbation": GaussianFeatureNoise(0.3), "return_type": "raw"}
REGRESSION = NOISE | {"return_type": "regression"}
LOGITS = torch.linspace(-3, 3, 1000)


@pytest.fixture
def path_graph():
    return build_path_graph(1000, y=(LOGITS > 0).long())


def compare_outputs(old, new, data, **options):
    return compare(StoredOutputs(old), StoredOutputs(new), data, **NOISE | {"passes": 4} | options)


def test_both_models_get_the_same_perturbation_samples(model, data):
    generator = torch.Generator().manual_seed(0)

    def add_noise(graph):
        return graph.update({"x": graph.x + torch.randn(graph.x.shape, generator=generator)})

    softmax_model = around(model, lambda self, x, edge_index: self.inner(x, edge_index).softmax(1))
    for perturbation in (add_noise, DICE(rate=0.3, seed=1), None):
        result = compare(model, softmax_model, data, perturbation=perturbation, passes=4)
        assert result.status == "passed"
        assert result.flip_rate.old > 0
        assert torch.equal(*result.flips.T)
        assert (result.churn.new, result.worse_groups, result.worse.tolist()) == (0, [], [])


def test_flip_rate_matches_closed_form_and_fails_beyond_tolerance(path_graph):
    models = StoredOutputs(LOGITS), StoredOutputs(LOGITS, gain=1.5)
    result = compare(*models, path_graph, **NOISE)
    # The logits are uniform on [-3, 3], so the flip rate is E|noise| / 6.
    expected = 0.3 * (2 / torch.pi) ** 0.5 / 6
    assert result.flip_rate[:2] == pytest.approx((expected, 1.5 * expected), rel=0.1)
    assert result.flip_rate.lower < expected / 2 < result.flip_rate.upper
    assert result.verdict.startswith("Failed: flip rate rose")
    assert compare(*models, path_graph, max_flip_increase=0.8, **NOISE).passed
    assert compare(*models, path_graph, max_flip_increase=None, **NOISE).passed
    assert compare(*models[::-1], path_graph, **NOISE).passed


def test_accuracy_drop_is_traced_to_its_group_and_samples(path_graph):
    broken = torch.arange(900, 960)
    new_logits, region = LOGITS.index_fill(0, broken, -3), ["north"] * 850 + ["south"] * 150
    result = compare_outputs(LOGITS, new_logits, path_graph, groups={"region": region})
    assert result.status == "failed"
    # Bonett and Price add one pair to each discordant cell.
    lost, gained = 61 / 1002, 1 / 1002
    half_width = norm.ppf(0.975) * ((lost + gained - (lost - gained) ** 2) / 1002) ** 0.5
    expected = (1, 0.94, gained - lost - half_width, gained - lost + half_width)
    assert result.accuracy == pytest.approx(expected)
    assert result.churn[1:] == pytest.approx((0.06, *binomtest(60, 1000).proportion_ci()))
    assert result.worse.tolist() == broken.tolist()
    assert [group[:4] for group in result.worse_groups[:2]] == [
        ("region", "south", 150, "accuracy"),
        ("class", 1, 500, "accuracy"),
    ]
    lenient = {"max_accuracy_drop": 0.15, "max_recall_drop": 0.2}
    assert compare_outputs(LOGITS, new_logits, path_graph, **lenient).passed
    for option in ({"max_churn": 0.05}, {"groups": {"region": region}}):
        assert compare_outputs(LOGITS, new_logits, path_graph, **lenient, **option).failures


@pytest.mark.parametrize("num_labels", [0, 1, 100, 1000])
def test_always_negative_model_fails_with_rare_positives(num_labels):
    y = (LOGITS > 2.6).long()
    order = torch.randperm(1000, generator=torch.Generator().manual_seed(0))
    data = build_path_graph(1000, hide_labels(y[order], num_labels))
    result = compare_outputs(LOGITS[order] - 2.7, LOGITS[order] - 99, data)
    assert result.status == "failed"


def test_constant_model_does_not_pass_with_one_label(model, data):
    constant = around(model, lambda self, x, edge_index: 5 * torch.eye(3)[0] + 1e-3 * x[:, :3])
    labels = hide_labels(torch.zeros(300), 1)
    assert compare(model, constant, data, labels=labels, passes=2).status == "failed"


@pytest.mark.parametrize("num_labels", [30, 1000])
def test_regressor_with_outliers_fails(num_labels):
    y = graphs.points(1000, 1).flatten()
    old = (y + 0.26 * graphs.points(1000, 1, seed=1).flatten()).float()
    new = torch.cat([old[:-14], 100 * old[-14:]])
    result = compare_outputs(
        old, new, build_path_graph(1000, hide_labels(y, num_labels)), **REGRESSION
    )
    assert result.status == "failed"
    errors = (torch.stack([old, new]) - y)[:, :num_labels]
    assert result.checks["RMSE"].change[:2] == pytest.approx(
        errors.square().mean(1).sqrt().tolist()
    )
    assert result.checks["MAE"].change[:2] == pytest.approx(errors.abs().mean(1).tolist())
    assert "RMSE" in repr(result)


def test_regression_column_in_small_units_has_its_own_check():
    y = graphs.points(1000, 2) * torch.tensor([1e3, 1e-3])
    y[::2, 1] = torch.nan
    old = (y.nan_to_num() * 1.1).float()
    new = old * torch.tensor([1, 1.3])
    result = compare_outputs(old, new, build_path_graph(1000, y, 2), **REGRESSION)
    assert result.checks["RMSE of column 0"].status == "passed"
    assert result.checks["RMSE of column 1"].status == "failed"


def test_minority_recall_falling_from_19_to_8_percent_fails():
    y = (torch.arange(10_000) < 300).long()
    old, new = (torch.where(torch.arange(10_000) < hits, 1.0, y - 2.0) for hits in (57, 24))
    result = compare_outputs(old, new, build_path_graph(10_000, y))
    assert "recall of class 1 fell from 19.0% to 8.0%" in result.failures


def test_auroc_matches_mann_whitney_and_fails_without_any_churn():
    y = (graphs.points(1000, 1).flatten() + LOGITS > 2).long()
    old, new = LOGITS - 4, (LOGITS - 4).flip(0).round()
    result = compare_outputs(old, new, build_path_graph(1000, y), max_flip_increase=None)
    num_pairs = int(y.sum() * (1 - y).sum())
    expected = [mannwhitneyu(z[y == 1], z[y == 0]).statistic / num_pairs for z in (old, new)]
    assert result.checks["AUROC"].change[:2] == pytest.approx(expected)
    assert (result.churn.new, result.status) == (0, "failed")


@pytest.mark.parametrize(
    ("key", "convert"),
    [
        ("train_mask", lambda mask: mask),
        ("train_mask", lambda mask: mask[:, None]),
        ("train_mask", lambda mask: torch.stack([mask, torch.arange(1000) % 10 == 0], dim=1)),
        ("train_mask", lambda mask: mask.numpy()),
        ("train_idx", lambda mask: mask.nonzero().flatten()),
    ],
)
@pytest.mark.parametrize("mask", [None, torch.arange(900)])
def test_training_labels_are_excluded(path_graph, key, convert, mask):
    is_train = torch.arange(1000) % 2 == 0
    path_graph[key] = convert(is_train)
    old = LOGITS.where(torch.arange(1000) % 4 != 0, -LOGITS)
    memorizing = LOGITS.where(torch.arange(1000) % 10 != 1, -LOGITS)
    result = compare_outputs(old, memorizing, path_graph, mask=mask)
    assert result.accuracy[:2] == pytest.approx((1, 0.8))


def test_mask_selects_its_own_split(path_graph):
    path_graph.train_mask = torch.stack([torch.arange(1000) % 4 == side for side in (0, 1)], dim=1)
    assert (
        compare_outputs(LOGITS, LOGITS, path_graph, mask=torch.arange(1, 1000, 2)).num_labels == 500
    )


def test_each_model_keeps_its_own_threshold_and_output_form(path_graph):
    model = StoredOutputs(LOGITS)
    result = compare(Predictor(model, threshold=0.16), Predictor(model), path_graph, **NOISE)
    assert result.churn.new == ((LOGITS.sigmoid() > 0.16) != (LOGITS > 0)).sum().item() / 1000
    shifted = Predictor(StoredOutputs(LOGITS + 1), threshold=torch.tensor(1.0).sigmoid())
    assert compare(model, shifted, path_graph, **NOISE).churn.new == 0
    sigmoid = Predictor(model, forward_fn=lambda m, graph: m(graph.x, None).sigmoid())
    noise = NOISE["perturbation"]
    assert compare(
        Predictor(model, return_type="raw"), sigmoid, path_graph, perturbation=noise
    ).passed


@pytest.mark.parametrize(("num_changed", "status"), [(10, "passed"), (50, "inconclusive")])
def test_agreement_is_evidence_without_labels(num_changed, status):
    old = graphs.points(1000, 3).float()
    new = torch.cat([old[:num_changed].roll(1, dims=1), old[num_changed:]])
    result = compare_outputs(old, new, build_path_graph(1000, num_features=3))
    assert result.status == status
    assert result.checks["accuracy"].max_degradation == num_changed / 1000
    assert result.passed == (result.num_labels_required is None)
    assert result.passed or f"About {result.num_labels_required:,} held-out" in result.verdict


def test_labels_that_miss_the_changed_samples_are_not_trusted():
    order = torch.randperm(1000, generator=torch.Generator().manual_seed(0))
    old = LOGITS[order]
    new = torch.cat([old[:900], -old[900:]])
    result = compare_outputs(old, new, build_path_graph(1000, hide_labels(old > 0, 700)))
    assert result.status == "inconclusive"
    assert "not a random sample" in result.verdict


class Recommender(torch.nn.Module):
    def __init__(self, scores):
        super().__init__()
        self.scores = scores

    def forward(self, data):
        return (self.scores + data["user"].x).topk(5).indices


@pytest.mark.parametrize("source", ["labels", "edge_label_index"])
def test_top_k_lists_are_checked_by_recall(source):
    scores = graphs.points(400, 30)
    relevant = (scores + graphs.points(400, 30, seed=1)).topk(3).indices
    data = HeteroData(user={"x": torch.zeros(400, 30)}, item={"num_nodes": 30})
    data[levels.BUYS].edge_index = levels.pairs(400, 30, 50)
    options = {"node_type": "user", "perturbation": GaussianFeatureNoise(0.3), "passes": 2}
    if source == "labels":
        options["labels"] = relevant
    else:
        users = torch.arange(400).repeat_interleave(3)
        data[levels.BUYS].edge_label_index = torch.stack([users, relevant.flatten()])
    result = compare(Recommender(scores), Recommender(scores.roll(1, dims=1)), data, **options)
    rows = zip(scores.topk(5).indices.tolist(), relevant.tolist(), strict=True)
    expected = sum(len(set(listed) & set(items)) for listed, items in rows) / 1200
    assert result.checks["recall at 5"].change.old == pytest.approx(expected)
    assert result.checks["recall at 5"].status == "failed"
    assert compare(Recommender(scores), Recommender(scores), data, **options).passed


def test_embedding_with_outliers_fails():
    old, data = graphs.points(1000, 4).float(), build_path_graph(1000, num_features=4)
    new = torch.cat([old[:-5], 100 * old[-5:]])
    assert compare_outputs(old, new, data, return_type="embedding").status == "failed"
    assert compare_outputs(old, old + 0.01, data, return_type="embedding").passed


def test_custom_metric_follows_each_models_threshold(path_graph):
    model, metric = StoredOutputs(LOGITS), BinaryRecall()
    metrics = {"recall": (metric, 0.02), "AUROC": (BinaryAUROC(), 0.01)}
    stricter = Predictor(model, threshold=torch.tensor(0.15).sigmoid())
    result = compare(model, stricter, path_graph, metrics=metrics, **NOISE)
    assert result.checks["recall"].change[:2] == pytest.approx((1, 0.95))
    assert [name for name, check in result.checks.items() if check.status == "failed"] == ["recall"]
    assert sum(name.startswith("AUROC") for name in result.checks) == 2
    assert not metric.update_called


@pytest.mark.parametrize(
    ("metric", "build_target", "columns", "options"),
    [
        (MulticlassF1Score(3), lambda z: z.argmax(dim=1), slice(None), {}),
        (MultilabelF1Score(3), lambda z: (z > 0).long(), slice(None), {"multilabel": True}),
        (MeanAbsoluteError(), lambda z: z[:, 0], 0, REGRESSION),
        (MeanAbsoluteError(), lambda z: z, slice(None), REGRESSION),
    ],
)
def test_custom_metric_equals_direct_call(metric, build_target, columns, options):
    truth = graphs.points(300, 3).float()
    old, new = ((truth + std * graphs.points(300, 3, 1)).float()[:, columns] for std in (0.3, 1))
    y, metrics = build_target(truth), {"custom": (metric, 0.01)}
    result = compare_outputs(old, new, build_path_graph(300, y, 3), metrics=metrics, **options)
    expected = [float(metric(outputs, y)) for outputs in (old, new)]
    assert result.checks["custom"].change[:2] == pytest.approx(expected, rel=1e-5)
    assert result.checks["custom"].status == "failed"


def test_retrieval_metric_groups_links_by_source():
    model, data = levels.OnLinks(0), levels.with_links(10, 60)
    data.edge_label = torch.arange(60) % 2
    result = compare(model, model, data, passes=2, metrics={"MAP": (RetrievalMAP(), 0.01)})
    scores = Predictor(model)(data).double().sigmoid()
    expected = RetrievalMAP()(scores, data.edge_label, data.edge_label_index[0])
    assert result.checks["MAP"].change.old == pytest.approx(float(expected))


@pytest.mark.parametrize("num_labels", [0, 50])
def test_custom_metric_without_evidence_is_inconclusive(num_labels):
    """None of the labelled samples is a positive that the new model loses."""
    logits = LOGITS.roll(10)
    data = build_path_graph(1000, hide_labels(logits > 0, num_labels))
    result = compare_outputs(logits, logits - 0.2, data, metrics={"recall": (BinaryRecall(), 0.02)})
    assert result.checks["recall"].status == "inconclusive"


def test_to_dict_is_strict_json(path_graph):
    del path_graph.y
    result = compare_outputs(LOGITS, LOGITS - 0.3, path_graph)
    record = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (record["status"], record["passed"]) == ("inconclusive", False)
    assert record["checks"]["accuracy"]["old"] is None
    assert record["checks"]["accuracy"]["max_degradation"] == record["churn"]["new"] == 0.05
    assert record["num_labels_required"] == result.num_labels_required > 100


def test_invalid_arguments_are_named(model, data):
    for new, options, message in [
        (levels.Plain(slice(2)), {}, "cannot be compared"),
        (model, {"passes": 1}, "`passes`"),
        (model, {"groups": {"region": [1, 2]}}, "`groups"),
        (model, {"mask": data.y > 9}, "`mask`"),
        (model, {"max_churn": 5}, "`max_churn`"),
        (model, {"max_recall_drop": -1}, "`max_recall_drop`"),
        (model, {"metrics": {"recall": BinaryRecall()}}, "pair of a metric and a tolerance"),
        (model, {"metrics": {"recall": (len, 0.1)}}, "torchmetrics Metric"),
        (model, {"metrics": {"recall": (BinaryRecall(), 0.1)}}, r"`metrics\['recall'\]` failed"),
        (model, {"metrics": {"r": (PearsonCorrCoef(), 0.1)}}, "higher_is_better"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            compare(model, new, data, **options)


@pytest.mark.parametrize(("num_unlabelled", "status"), [(10, "passed"), (100, "inconclusive")])
def test_top_k_check_tolerates_only_a_few_users_without_relevant_items(num_unlabelled, status):
    scores = graphs.points(400, 30)
    relevant = scores.topk(3).indices.index_fill(0, torch.arange(num_unlabelled), -1)
    new_scores = torch.cat([-scores[:num_unlabelled], scores[num_unlabelled:]])
    new_scores = new_scores + 0.1 * graphs.points(400, 30, seed=1)
    data = HeteroData(user={"x": torch.zeros(400, 30)}, item={"num_nodes": 30})
    data[levels.BUYS].edge_index = levels.pairs(400, 30, 50)
    models = Recommender(scores), Recommender(new_scores)
    result = compare(*models, data, labels=relevant, node_type="user", passes=2)
    assert result.checks["recall at 5"].status == status


def test_unchanged_model_passes_on_a_single_sample(model, data):
    assert compare(model, model, data, mask=torch.tensor([0]), passes=2).passed
