"""Risk control: how many of the lowest-risk samples can go unreviewed."""

import scipy  # Loads `scipy.stats`, which is slow to import, on first use.
import torch
from torch import Tensor

_NUM_CANDIDATES = 40


class RiskController:
    """Bounds the error rate of the first samples of a ranking, which has the lowest risk first.

    Args:
        is_error: [n], 1 or 0 at the labelled samples, and NaN elsewhere.
        is_target: [n], the samples whose error rate is bounded. Every other one is labelled.
        error_probability: [n], the fitted probability of an error.
        confidence: The probability that a bound holds.
    """

    def __init__(
        self, is_error: Tensor, is_target: Tensor, error_probability: Tensor, confidence: float
    ) -> None:
        has_label = ~is_error.isnan()
        self._num_errors = _compute_prefix_sums(is_error == 1)
        self._num_labelled = _compute_prefix_sums(has_label)
        self._num_unlabelled = _compute_prefix_sums(~has_label)
        self._num_targets = _compute_prefix_sums(is_target)
        self._num_target_errors = _compute_prefix_sums(is_target & (is_error == 1))
        self._confidence = confidence
        self._test_sequence = self._build_test_sequence(error_probability)

    def compute_bounds(self, counts: Tensor) -> Tensor:
        """Bound the error rate of the targets in each prefix, and of their unlabelled subset."""
        num_unlabelled = self._num_unlabelled[counts]
        max_errors = compute_max_errors(
            self._num_errors[counts], self._num_labelled[counts], num_unlabelled, self._confidence
        )
        total_errors = max_errors + self._num_target_errors[counts]
        overall_bound = total_errors / self._num_targets[counts].clamp(min=1)
        return overall_bound.maximum(max_errors / num_unlabelled.clamp(min=1))

    def compute_min_bound(self) -> float:
        """Return the lowest `max_error` for which `count_accepted` accepts any sample."""
        return float(self.compute_bounds(self._test_sequence[:1]))

    def count_accepted(self, max_error: float) -> int:
        """Test growing prefixes until a bound exceeds `max_error`.

        This is fixed-sequence testing, as in Learn then Test (Angelopoulos et al., 2021).
        """
        is_accepted = (self.compute_bounds(self._test_sequence) <= max_error).cumprod(dim=0)
        return int((self._test_sequence * is_accepted).max())

    def _build_test_sequence(self, error_probability: Tensor) -> Tensor:
        """Start at the prefix whose bound is expected to be lowest, whatever `max_error` is."""
        size = len(error_probability)
        counts = (size * torch.arange(1, _NUM_CANDIDATES + 1) // _NUM_CANDIDATES).unique()
        counts = counts[self._num_targets[counts] > 0]
        labelled_fraction = self._num_labelled[-1] / size
        num_labelled = (labelled_fraction * counts.double()).round()
        num_errors = (labelled_fraction * _compute_prefix_sums(error_probability)[counts]).round()
        num_unlabelled = counts - num_labelled
        max_errors = compute_max_errors(num_errors, num_labelled, num_unlabelled, self._confidence)
        overall_bounds = (num_errors + max_errors) / counts
        expected_bounds = overall_bounds.maximum(max_errors / num_unlabelled.clamp(min=1))
        return counts[int(expected_bounds.argmin()) :]


def compute_max_errors(
    num_errors: Tensor, num_labelled: Tensor, num_unlabelled: Tensor, confidence: float
) -> Tensor:
    """Return the hypergeometric upper confidence limits on the errors of the unlabelled samples.

    The counts are float64 vectors, and are bisected together.
    """
    plausible, rejected = torch.zeros_like(num_unlabelled), num_unlabelled + 1
    while (rejected - plausible > 1).any():
        middle = (plausible + rejected) // 2
        arguments = num_errors, num_labelled + num_unlabelled, num_errors + middle, num_labelled
        p_value = scipy.stats.hypergeom.cdf(*(counts.numpy() for counts in arguments))
        is_rejected = torch.from_numpy(p_value <= 1 - confidence)
        plausible, rejected = (
            plausible.where(is_rejected, middle),
            middle.where(is_rejected, rejected),
        )
    return plausible


def compute_error_curve(is_error: Tensor, counts: Tensor, min_labels: int) -> Tensor:
    """Return the error rate of the labels in each prefix, or NaN with fewer than `min_labels`."""
    num_labelled = _compute_prefix_sums(~is_error.isnan())[counts]
    error_rate = _compute_prefix_sums(is_error == 1)[counts] / num_labelled
    return error_rate.masked_fill(num_labelled < min_labels, torch.nan)


def _compute_prefix_sums(values: Tensor) -> Tensor:
    """Entry k is the sum of the first k values."""
    return torch.nn.functional.pad(values.double().cumsum(dim=0), (1, 0))
