"""The error rates of the release gate, on generated outputs with known quality."""

import pytest
import torch

from torch_geometric_sagman import GaussianFeatureNoise, compare

from .stored_outputs import StoredOutputs, build_path_graph, hide_labels

NUM_SAMPLES = 4000
OPTIONS = {
    "multiclass": {"return_type": "raw"},
    "binary": {"return_type": "raw"},
    "multilabel": {"return_type": "raw", "multilabel": True},
    "regression": {"return_type": "regression"},
}


def generate_case(task, seed, num_samples=NUM_SAMPLES):
    """Return labels, and the outputs of two equally good models with independent errors."""
    generator = torch.Generator().manual_seed(seed)
    signal, noise, *errors = torch.randn(4, num_samples, 4, generator=generator)
    old, new = (3 * signal + 0.3 * error for error in errors)
    latent = 3 * signal + 1.5 * noise
    if task == "multiclass":
        return latent.argmax(dim=1), old, new
    if task == "multilabel":
        return latent > 3, old - 3, new - 3
    if task == "binary":
        return latent[:, 0] > 4, old[:, 0] - 4, new[:, 0] - 4
    return latent[:, 0], old[:, 0], new[:, 0]


def run_gate(task, y, old, new, num_labels, **options):
    """The flip rate is not checked, so that the verdict rests on the quality checks alone."""
    return compare(
        StoredOutputs(old),
        StoredOutputs(new),
        build_path_graph(len(y), hide_labels(y, num_labels), num_features=4),
        perturbation=GaussianFeatureNoise(0.3),
        passes=2,
        max_flip_increase=None,
        **OPTIONS[task] | options,
    )


DEGRADATIONS = {
    "constant": lambda outputs: outputs.mean(dim=0).expand_as(outputs),
    "class lost": lambda outputs: outputs - 99 * torch.eye(4)[0],
    "threshold raised": lambda outputs: outputs - 2,
    "threshold lowered": lambda outputs: outputs + 3,
    "outliers": lambda outputs: outputs.where(torch.arange(len(outputs)) % 70 != 69, 100 * outputs),
}


@pytest.mark.parametrize(
    ("task", "degradation"),
    [
        *((task, "constant") for task in OPTIONS),
        *((task, "class lost") for task in ("multiclass", "multilabel")),
        *((task, "threshold raised") for task in ("binary", "multilabel", "regression")),
        ("binary", "threshold lowered"),
        ("regression", "outliers"),
    ],
)
def test_clearly_worse_models_do_not_pass(task, degradation):
    for seed, num_labels in enumerate([0, 1, 10, 30, 100, 400, NUM_SAMPLES]):
        y, old, new = generate_case(task, seed)
        result = run_gate(task, y, old, DEGRADATIONS[degradation](new), num_labels)
        assert not result.passed
    assert result.status == "failed"


@pytest.mark.parametrize("task", OPTIONS)
@pytest.mark.parametrize("num_samples", [5, 300])
def test_unchanged_model_always_passes(task, num_samples):
    y, old, _ = generate_case(task, 0, num_samples)
    for num_labels in (0, 1, num_samples):
        assert run_gate(task, y, old, old * (1 + 1e-7), num_labels).passed


@pytest.mark.parametrize("task", OPTIONS)
def test_retrained_model_passes_nine_times_in_ten(task):
    results = [run_gate(task, *generate_case(task, seed), 3000) for seed in range(10)]
    assert sum(result.passed for result in results) >= 9


@pytest.mark.parametrize("num_labels", [40, 400])
def test_accuracy_drop_at_the_tolerance_passes_at_most_five_percent(num_labels):
    num_passed = 0
    for seed in range(60):
        uniform = torch.rand(2, 2000, generator=torch.Generator().manual_seed(seed))
        y = (4 * uniform[0]).long()
        # The new model gains 1% and loses 4.1% of the samples.
        old = torch.eye(4)[(y + (uniform[1] < 0.01)) % 4]
        new = torch.eye(4)[(y + (uniform[1] > 0.959)) % 4]
        result = run_gate("multiclass", y, old, new, num_labels)
        num_passed += result.checks["accuracy"].status == "passed"
    assert num_passed <= 3


def test_rmse_increase_at_the_tolerance_passes_at_most_five_percent():
    num_passed = 0
    for seed in range(40):
        y, error, extra = torch.randn(3, 1000, generator=torch.Generator().manual_seed(seed))
        new = y + error + (1.1**2 - 1) ** 0.5 * extra
        num_passed += (
            run_gate("regression", y, y + error, new, 100).checks["RMSE"].status == "passed"
        )
    assert num_passed <= 2


@pytest.mark.parametrize("task", OPTIONS)
def test_required_number_of_labels_decides(task):
    num_decided = 0
    for seed in range(8):
        case = generate_case(task, seed, 10_000)
        first = run_gate(task, *case, 30)
        assert first.status == "inconclusive" or task == "regression"
        num_labels = min(first.num_labels_required or 30, 10_000)
        num_decided += run_gate(task, *case, num_labels).status != "inconclusive"
    assert num_decided >= 6
