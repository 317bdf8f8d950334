"""Confidence intervals for the change of a metric from an old model to a new model."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from scipy import special
from torch import Tensor

MIN_BOOTSTRAP_SAMPLES = 20
# Larger samples use the m-out-of-n bootstrap, so that the cost is bounded.
_MAX_RESAMPLE_SIZE = 2**13
_NUM_RESAMPLES = 400
# `_NUM_RESAMPLES` resolves these quantiles. Other levels are scaled from them.
_BOOTSTRAP_LEVEL = 0.95


class Change(NamedTuple):
    """A metric of the `old` and the `new` model, and the interval of `new - old`."""

    old: float
    new: float
    lower: float
    upper: float

    @property
    def difference(self) -> float:
        return self.new - self.old


UNKNOWN_CHANGE = Change(math.nan, math.nan, -math.inf, math.inf)


def compute_normal_quantile(confidence: float) -> float:
    """Return the half-width of a two-sided interval at `confidence`, in standard errors."""
    return float(special.ndtri((1 + confidence) / 2))


def compute_mean_change(
    strata: list[Tensor], confidence: float, extra_variance: float = 0.0
) -> Change:
    """Return Student's paired interval for the unweighted mean of the means of `strata`.

    Args:
        strata: Each has shape [samples, 2], with a column for each model.
        confidence: The level of the interval.
        extra_variance: Added to the variance of the difference.
    """
    old, new = torch.stack([stratum.mean(dim=0) for stratum in strata]).mean(dim=0).tolist()
    variances = [_compute_variance_of_mean(stratum[:, 1] - stratum[:, 0]) for stratum in strata]
    variance = sum(variances) / len(strata) ** 2 + extra_variance
    degrees_of_freedom = max(min(map(len, strata)) - 1, 1)
    quantile = float(special.stdtrit(degrees_of_freedom, (1 + confidence) / 2))
    half_width = quantile * math.sqrt(variance)
    return Change(old, new, new - old - half_width, new - old + half_width)


def compute_proportion_change(scores: Tensor, confidence: float) -> Change:
    """Return the Bonett-Price interval for paired `scores` [samples, 2] in [0, 1].

    One pseudo-observation in each direction keeps the interval wide when the models agree on a
    small sample, where Student's interval has zero width.
    """
    if not len(scores):
        return UNKNOWN_CHANGE
    scores = scores.double()
    differences = torch.cat([scores[:, 1] - scores[:, 0], scores.new_tensor([-1, 1])])
    center = float(differences.mean())
    standard_error = float(differences.std(correction=0)) / math.sqrt(len(differences))
    half_width = compute_normal_quantile(confidence) * standard_error
    old, new = scores.mean(dim=0).tolist()
    return Change(old, new, max(center - half_width, -1), min(center + half_width, 1))


def compute_bootstrap_changes(
    statistic: Callable[[Tensor, Tensor], Tensor],
    outputs: Tensor,
    target: Tensor,
    num_labels: int,
    confidence: float,
    seed: int,
) -> list[Change]:
    """Return a paired percentile bootstrap interval for each element of `statistic`.

    Args:
        statistic: Maps one model's outputs and the target to a scalar or a vector.
        outputs: [samples, 2, ...], the outputs of both models.
        target: [samples, ...].
        num_labels: The samples after the first `num_labels` are pseudo-observations. They are
            resampled, but excluded from the point estimates.
        confidence: The level of the intervals.
        seed: Seeds the resampling.
    """

    def evaluate_models(index: Tensor) -> Tensor:
        statistics = [statistic(outputs[index, model], target[index]) for model in (0, 1)]
        return torch.stack(statistics).double().view(2, -1)

    estimates = evaluate_models(torch.arange(num_labels))
    if num_labels < MIN_BOOTSTRAP_SAMPLES:
        return [Change(old, new, -math.inf, math.inf) for old, new in estimates.T.tolist()]

    size = min(len(target), _MAX_RESAMPLE_SIZE)
    generator = torch.Generator().manual_seed(seed)
    resamples = torch.randint(len(target), (_NUM_RESAMPLES, size), generator=generator)
    differences = torch.cat([evaluate_models(index).diff(dim=0) for index in resamples])
    tail = (1 - _BOOTSTRAP_LEVEL) / 2
    # An undefined resample makes the quantiles NaN, and thus the interval unbounded.
    quantiles = differences.quantile(differences.new_tensor([tail, 0.5, 1 - tail]), dim=0)
    scale = compute_normal_quantile(confidence) / compute_normal_quantile(_BOOTSTRAP_LEVEL)
    scale *= math.sqrt(size / len(target))
    bounds = estimates.diff(dim=0) + scale * (quantiles - quantiles[1])
    lower = bounds[0].nan_to_num(-math.inf)
    upper = bounds[2].nan_to_num(math.inf)
    return [Change(*row) for row in torch.stack([*estimates, lower, upper], dim=1).tolist()]


def _compute_variance_of_mean(values: Tensor) -> float:
    return float(values.var()) / len(values) if len(values) > 1 else 1.0
