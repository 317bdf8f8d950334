"""The non-inferiority test of one metric."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from .._support.tables import figure
from .changes import MIN_BOOTSTRAP_SAMPLES, Change, compute_normal_quantile

Status = Literal["passed", "failed", "inconclusive"]

# The normal quantile of 95% power. A comparison has several checks, and needs them all.
_POWER_QUANTILE = 1.645
# A degradation equal to the tolerance would need infinitely many labels.
_MIN_MARGIN_FRACTION = 1 / 3


@dataclass(frozen=True)
class Check:
    """One metric of both models, and the degradation that is tolerated.

    Attributes:
        name: The name of the metric.
        change: Its two values, which are NaN without labels, and the interval of their difference.
        tolerance: The largest acceptable degradation, in the units of the metric.
        higher_is_better: The direction of the metric.
        agreement_bound: An upper bound on the degradation that follows from the difference
            between the models' outputs, including those of unlabelled samples.
        label_variance: The variance of the difference times the number of labels, as predicted
            from the models' outputs. `None` if labels cannot decide the check.
        invalid_reason: Set if an assumption of the test is violated. The check then cannot pass.
        is_fraction: Whether the metric is printed as a percentage.
    """

    name: str
    change: Change
    tolerance: float
    higher_is_better: bool = True
    agreement_bound: float = math.inf
    label_variance: float | None = None
    invalid_reason: str | None = None
    is_fraction: bool = True

    @property
    def degradation(self) -> float:
        """The estimated change, signed so that positive is worse."""
        return -self.change.difference if self.higher_is_better else self.change.difference

    @property
    def degradation_interval(self) -> tuple[float, float]:
        _, _, lower, upper = self.change
        return (-upper, -lower) if self.higher_is_better else (lower, upper)

    @property
    def max_degradation(self) -> float:
        """The tighter of the interval's upper limit and `agreement_bound`."""
        return min(self.degradation_interval[1], self.agreement_bound)

    @property
    def status(self) -> Status:
        """Failed if significantly worse and beyond `tolerance`; passed if shown to be within it."""
        if self.degradation > self.tolerance and self.degradation_interval[0] > 0:
            return "failed"
        if self.invalid_reason is None and self.max_degradation <= self.tolerance:
            return "passed"
        return "inconclusive"

    def estimate_required_labels(self, num_labels: int, confidence: float) -> int | None:
        """Return the total number of labels that decides the check with 95% power."""
        if self.label_variance is None or self.invalid_reason or not self.tolerance:
            return None
        quantile = compute_normal_quantile(confidence)
        variance, margin = self.label_variance, self.tolerance
        width = self.change.upper - self.change.lower
        if num_labels >= MIN_BOOTSTRAP_SAMPLES and math.isfinite(width):
            variance = max(variance, num_labels * (width / 2 / quantile) ** 2)
            distance = abs(self.tolerance - self.degradation)
            margin = min(max(distance, _MIN_MARGIN_FRACTION * margin), margin)
        required = (quantile + _POWER_QUANTILE) ** 2 * variance / margin**2
        return math.ceil(max(required, 1.5 * num_labels, MIN_BOOTSTRAP_SAMPLES))

    def format_value(self, value: float, *, signed: bool = False) -> str:
        """Return `value` in the units of the metric, or a dash if it is not finite."""
        specification = "+" * signed + (".1%" if self.is_fraction else ".3g")
        return figure(value if math.isfinite(value) else math.nan, specification)

    def describe(self) -> str:
        """Return a clause that says why the check did not pass."""
        if self.status == "failed":
            old, new = map(self.format_value, self.change[:2])
            verb = "fell" if self.change.difference < 0 else "rose"
            return f"{self.name} {verb} from {old} to {new}"
        if self.invalid_reason is not None:
            return self.invalid_reason
        verb = "fallen" if self.higher_is_better else "risen"
        tolerance = self.format_value(self.tolerance)
        return f"{self.name} may have {verb} by more than its tolerance of {tolerance}"

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "status": self.status,
            **self.change._asdict(),
            "tolerance": self.tolerance,
            "higher_is_better": self.higher_is_better,
            "max_degradation": self.max_degradation,
            "invalid_reason": self.invalid_reason,
        }
