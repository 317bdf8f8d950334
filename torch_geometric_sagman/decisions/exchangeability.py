"""A two-sample test of whether the labelled samples resemble the unlabelled samples."""

from collections.abc import Iterator

import scipy
import torch
from torch import Tensor

from ..manifold.build import Manifold
from ..scoring.result import StabilityResult

# The probability that a random sample is rejected, over all statistics together.
_SIGNIFICANCE_LEVEL = 0.01
_MAX_TESTED_CLASSES, _MAX_RANKED_SAMPLES = 50, 20_000
# Below this expected count, the normal approximation of the join count is unreliable.
_MIN_EXPECTED_JOINS = 10


def detect_shift(result: StabilityResult, labelled: Tensor, unlabelled: Tensor) -> str | None:
    """Return a covariate in which the disjoint masks [N] differ, or `None` if there is none.

    It reads no labels. The tests have Bonferroni's correction.
    """
    if not (labelled.any() and unlabelled.any()):
        return None
    p_values = dict(_iter_p_values(result, labelled, unlabelled))
    level = _SIGNIFICANCE_LEVEL / len(p_values)
    return next((covariate for covariate, p_value in p_values.items() if p_value < level), None)


def _iter_p_values(
    result: StabilityResult, labelled: Tensor, unlabelled: Tensor
) -> Iterator[tuple[str, float]]:
    if result.task.has_classes:
        yield "predicted class", _test_classes(result.prediction, labelled, unlabelled)
    covariates = {
        "size" if result.task.level == "graph" else "degree": result.degree,
        "confidence": result.confidence,
        "score": result.score,
    }
    covariates |= {f"agreement with {name}": values for name, values in result.opinions.items()}
    if not result.task.has_classes:
        covariates["prediction"] = result.prediction.view(len(labelled), -1).double().sum(dim=1)
    indices = [mask.nonzero().flatten() for mask in (labelled, unlabelled)]
    indices = [index[:: len(index) // _MAX_RANKED_SAMPLES + 1] for index in indices]
    for name, values in covariates.items():
        if len(values):
            samples = [values[index].numpy() for index in indices]
            # The statistic is undefined for constant values, which show no shift.
            p_value = scipy.stats.mannwhitneyu(*samples, method="asymptotic").pvalue
            yield name, float(p_value) if p_value >= 0 else 1.0
    yield "position on the input manifold", _test_join_count(result, labelled, unlabelled)


def _test_classes(prediction: Tensor, labelled: Tensor, unlabelled: Tensor) -> float:
    """Return the corrected p-value of Fisher's exact test on each of the most frequent classes."""
    totals = prediction[labelled | unlabelled].bincount()
    counts = prediction[labelled].bincount(minlength=len(totals))
    classes = totals.argsort(descending=True, stable=True)[:_MAX_TESTED_CLASSES]
    null = scipy.stats.hypergeom(int(totals.sum()), totals[classes].numpy(), int(labelled.sum()))
    observed = counts[classes].numpy()
    return 2 * len(classes) * float(min(null.cdf(observed).min(), null.sf(observed - 1).min()))


def _test_join_count(result: StabilityResult, labelled: Tensor, unlabelled: Tensor) -> float:
    """Return the p-value of too few manifold edges between the samples (Friedman and Rafsky)."""
    graph, is_pooled = Manifold.from_tensors(result.manifold, 0).graph, labelled | unlabelled
    graph = graph.select_edges(is_pooled[graph.first] & is_pooled[graph.second])
    num_joins = int((labelled[graph.first] != labelled[graph.second]).sum())
    m, n = int(labelled.sum()), int(unlabelled.sum())
    size, num_edges = m + n, graph.num_edges
    join_probability = 2 * m * n / (size * (size - 1))
    mean = join_probability * num_edges
    if size < 4 or mean < _MIN_EXPECTED_JOINS:
        return 1.0
    degree = graph.num_neighbors.to(torch.float64)
    adjacent_pairs = float((degree * (degree - 1)).sum())
    disjoint_pairs = num_edges * (num_edges - 1) - adjacent_pairs
    disjoint_probability = join_probability * 2 * (m - 1) * (n - 1) / ((size - 2) * (size - 3))
    second_moment = mean + adjacent_pairs * join_probability / 2
    variance = second_moment + disjoint_pairs * disjoint_probability - mean**2
    return float(scipy.special.ndtr((num_joins + 0.5 - mean) / max(variance, 1.0) ** 0.5))
