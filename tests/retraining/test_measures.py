import math
from itertools import combinations, permutations

import pytest
import torch
from torchmetrics import MetricCollection

import torch_geometric_sagman as sagman

# Runs 0 and 1 differ at two nodes, 0 and 2 at two, and 1 and 2 at three.
TARGET = torch.tensor([0, 0, 1, 1, 2])
CLASSES = torch.tensor([[0, 0, 1, 0, 0], [0, 1, 1, 0, 1], [0, 0, 1, 1, 2]])
TWINS = {
    "PredictionDisagreement": sagman.prediction_disagreement,
    "ProbabilityMAE": sagman.probability_mae,
    "SymmetricKLD": sagman.symmetric_kld,
    "NormalizedDisagreement": sagman.normalized_disagreement,
    "TrueDisagreement": sagman.true_disagreement,
    "FalseDisagreement": sagman.false_disagreement,
}
JUDGED = list(TWINS)[3:]


def runs(seed=0):
    generator = torch.Generator().manual_seed(seed)
    logits = torch.randn(40, 4, generator=generator)
    return logits + torch.randn(5, 40, 4, generator=generator), logits.argmax(dim=1)


@pytest.mark.parametrize("outputs", [CLASSES, torch.eye(3)[CLASSES], list(torch.eye(3)[CLASSES])])
def test_values_worked_by_hand(outputs):
    per_node = sagman.prediction_disagreement(outputs, reduction="none")
    assert per_node.tolist() == pytest.approx([0, 2 / 3, 0, 2 / 3, 1])
    assert sagman.prediction_disagreement(outputs) == pytest.approx(7 / 15)
    # Runs 0 and 1 make 2 and 3 errors, so could differ at 1 to 5 nodes. Run 2 leaves no room.
    assert sagman.normalized_disagreement(outputs, TARGET) == pytest.approx((2 - 1) / (5 - 1) / 3)
    assert sagman.true_disagreement(outputs, TARGET) == pytest.approx((1 / 6 + 0 + 5 / 10) / 3)
    assert sagman.false_disagreement(outputs, TARGET) == pytest.approx((3 / 4 + 5 / 6) / 2)


def test_probabilities_worked_by_hand():
    outputs = torch.tensor([[[0.5, 0.5]], [[0.9, 0.1]]])
    assert sagman.probability_mae(outputs) == pytest.approx(0.4)
    assert sagman.symmetric_kld(outputs) == pytest.approx(0.4 * math.log(9))


@pytest.mark.parametrize("seed", range(3))
def test_the_linear_formulas_match_a_loop_over_pairs(seed):
    outputs, target = runs(seed)
    expected = {name: [] for name in TWINS}
    for p, q in permutations(outputs.double().softmax(dim=2), 2):
        differ = (p.argmax(1) != q.argmax(1)).double()
        right, other_right = p.argmax(1) == target, q.argmax(1) == target
        a, b = right.double().mean(), other_right.double().mean()
        values = [
            differ.mean(),
            (p - q).abs().mean(),
            ((p - q) * (p / q).log()).sum(dim=1).mean(),
            (differ.mean() - abs(a - b)) / (min(1, 2 - a - b) - abs(a - b)),
            differ[right].mean(),
            differ[~right].mean(),
        ]
        for name, value in zip(TWINS, values, strict=True):
            expected[name].append(value)
    for name, function in TWINS.items():
        value = function(outputs, target) if name in JUDGED else function(outputs)
        assert value == pytest.approx(float(torch.stack(expected[name]).mean()), rel=1e-5), name


@pytest.mark.parametrize("step", ["update", "forward"])
def test_batches_in_a_collection_add_up_to_the_function(step):
    (outputs, target), mask = runs(), torch.arange(40) % 4 > 0
    target[5] = -1
    metrics = MetricCollection([getattr(sagman, name)() for name in TWINS])
    for part in (slice(0, 1), slice(1, 3), slice(3, 40)):
        getattr(metrics, step)(outputs[:, part], target=target[part], mask=mask[part])
    for name, value in metrics.compute().items():
        if name in JUDGED:
            kept = mask & (target >= 0)
            assert value == pytest.approx(TWINS[name](outputs[:, kept], target[kept]))
        else:
            assert value == pytest.approx(TWINS[name](outputs[:, mask]))


def test_identical_and_saturated_runs():
    same, target = torch.eye(3)[TARGET].expand(4, -1, -1), TARGET
    for name in list(TWINS)[:5]:
        assert TWINS[name](same, *[target] * (name in JUDGED)) == pytest.approx(0, abs=1e-12)
    assert sagman.false_disagreement(same, target).isnan()
    assert 100 < sagman.symmetric_kld(torch.eye(3)[CLASSES[:2, 1:2]]) < math.inf


def test_binary_runs():
    assert sagman.prediction_disagreement([torch.tensor([1.0, -2]), torch.tensor([3.0, 1])]) == 0.5


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (torch.ones(1, 5, 3), "at least 2 runs"),
        (torch.ones(5, 3), "one run"),
        ([torch.ones(5, 3), torch.ones(4, 3)], "same nodes"),
        (torch.full((2, 5, 3), torch.nan), "NaN"),
    ],
)
def test_a_bad_batch_is_refused_and_loses_nothing(outputs, message):
    for metric, rest in [
        (sagman.PredictionDisagreement(), []),
        (sagman.TrueDisagreement(), [TARGET]),
    ]:
        before = metric(CLASSES, *rest)
        with pytest.raises(ValueError, match=message):
            metric(outputs, *rest)
        assert metric.compute() == before


def test_the_number_of_runs_may_not_change():
    metric = sagman.NormalizedDisagreement()
    metric.update(CLASSES, TARGET)
    metric.update(CLASSES[:2], TARGET)
    with pytest.raises(ValueError, match="same runs"):
        metric.compute()


def test_cka_matches_its_definition_by_kernels():
    generator = torch.Generator().manual_seed(0)
    shared = torch.randn(50, 3, generator=generator)
    layers = [
        torch.cat([shared, torch.randn(50, w, generator=generator)], 1) + 9 for w in (1, 4, 7)
    ]
    center = torch.eye(50).double() - 1 / 50
    kernels = [(center @ each.double() @ each.double().T @ center).flatten() for each in layers]
    expected = [torch.cosine_similarity(*pair, dim=0) for pair in combinations(kernels, 2)]
    assert sagman.linear_cka(layers) == pytest.approx(float(sum(expected)) / 3, rel=1e-5)
