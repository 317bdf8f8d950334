"""The result of `compare`."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._support.naming import Names, read_names
from .._support.tables import Columns, Table, Tabular, to_plain_values
from ..tasks.base import Task
from ..tasks.signature import OutputSignature
from .changes import Change
from .noninferiority import Check, Status

_MAX_LISTED_SAMPLES, _MAX_LISTED_REASONS, _MAX_LISTED_CHECKS = 5, 4, 12
_EXPORTED_ATTRIBUTES = (
    *("status", "passed", "verdict", "failures", "num_labels", "num_labels_required", "checks"),
    *("accuracy", "balanced_accuracy", "flip_rate", "churn", "worse_groups", "worse"),
    *("confidence", "passes", "task"),
)


class WorseGroup(NamedTuple):
    """The `size` samples whose property `by` has this `value`, and the change of `measure`."""

    by: str
    value: int | str
    size: int
    measure: str
    change: Change


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Tabular):
    """Tensors are on the CPU, with a column for the old model and one for the new model.

    Attributes:
        checks: The non-inferiority test of each metric, by name.
        num_labels: The number of held-out labelled samples.
        accuracy: On those samples; `None` without any.
        balanced_accuracy: Its mean over the true classes; `None` without classes.
        flip_rate: The fraction of predictions that one sample of the perturbation changes.
        churn: The fraction of clean predictions that differ, as a change from zero.
        worse_groups: The groups whose accuracy or flip rate is significantly worse.
        worse: The indices of the samples that became wrong, then of those whose flip rate rose
            by more than 0.5.
        flips: [N, 2], each sample's flip rate.
        correct: [N, 2], 1 or 0; NaN for a sample without a held-out label.
        changed: [N], whether the clean predictions differ.
        signatures: Identify the old and the new model in `write_report`.
    """

    checks: dict[str, Check]
    num_labels: int
    accuracy: Change | None
    balanced_accuracy: Change | None
    flip_rate: Change
    churn: Change
    worse_groups: list[WorseGroup]
    worse: Tensor
    flips: Tensor
    correct: Tensor
    changed: Tensor
    confidence: float
    passes: int
    task: Task
    signatures: tuple[OutputSignature, OutputSignature]

    @property
    def status(self) -> Status:
        """`"failed"` if any check failed, `"passed"` if all passed, and else `"inconclusive"`."""
        if self._select_checks("failed"):
            return "failed"
        return "inconclusive" if self._select_checks("inconclusive") else "passed"

    @property
    def passed(self) -> bool:
        """Whether `status` is `"passed"`."""
        return self.status == "passed"

    @property
    def failures(self) -> list[str]:
        """A description of each failed check."""
        return [check.describe() for check in self._select_checks("failed")]

    @property
    def num_labels_required(self) -> int | None:
        """An estimate of the total number of held-out labels that would decide the comparison.

        It is `None` if the comparison is decided, or if no open check depends on more labels.
        """
        if self.status != "inconclusive":
            return None
        estimates = [
            check.estimate_required_labels(self.num_labels, self.confidence)
            for check in self._select_checks("inconclusive")
        ]
        return max(filter(None, estimates), default=None)

    @property
    def verdict(self) -> str:
        """`status` and its reasons, as text."""
        if self.passed:
            return "Passed: the evidence shows that the new model is within every tolerance."
        reasons = list(dict.fromkeys(map(Check.describe, self._select_checks(self.status))))
        if (num_omitted := len(reasons) - _MAX_LISTED_REASONS) > 0:
            reasons[_MAX_LISTED_REASONS:] = [f"and {num_omitted} more"]
        verdict = f"{self.status.capitalize()}: {'; '.join(reasons)}."
        if self.num_labels_required is not None:
            verdict += (
                f" About {self.num_labels_required:,} held-out labels would decide, and there "
                f"are {self.num_labels:,}."
            )
        elif self.status == "inconclusive" and not any(
            c.invalid_reason for c in self.checks.values()
        ):
            verdict += " More `passes` or more samples would decide; more labels would not."
        return verdict

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict and its evidence as JSON values. `to_frame` has the samples."""
        return to_plain_values({name: getattr(self, name) for name in _EXPORTED_ATTRIBUTES})

    def sections(self, row_names: Names = None, class_names: Names = None) -> list[str | Table]:
        """Return the printed summary, with names in place of indices."""
        header = ["old", "new", "change", f"{self.confidence * 100:g}% interval"]
        sections = [self.verdict, *self._format_checks(header)]
        if self.worse_groups:
            sections.append(self._format_groups(header, class_names))
        if len(self.worse):
            names = read_names("node_names", row_names, len(self.changed), exact=True)
            indices = self.worse[:_MAX_LISTED_SAMPLES].tolist()
            listed = [names[index] if names else str(index) for index in indices]
            sections.append(
                f"{len(self.worse):,} {self.task.noun}s became wrong or much less stable. "
                f"The worst are {', '.join(listed)}."
            )
        return sections

    def _select_checks(self, status: Status) -> list[Check]:
        return [check for check in self.checks.values() if check.status == status]

    def _format_checks(self, header: list[str]) -> list[str | Table]:
        def get_priority(check: Check) -> tuple[bool, bool]:
            is_per_class = check.name.startswith(("recall of", "predicted frequency"))
            return check.status == "passed", is_per_class

        listed = sorted(self.checks.values(), key=get_priority)[:_MAX_LISTED_CHECKS]
        rows = [
            [check.name, *_format_change(check), check.format_value(check.tolerance), check.status]
            for check in listed
        ]
        summary = f"The models disagree on {self.churn.new:.1%} of the {self.task.noun}s."
        if len(listed) < len(self.checks):
            summary += f" `checks` has {len(self.checks) - len(listed)} more checks."
        return [Table(["", *header, "tolerance", "status"], rows), summary]

    def _format_groups(self, header: list[str], class_names: Names) -> Table:
        num_classes = self.task.width * self.task.has_classes
        names = read_names("class_names", class_names, num_classes, exact=False)
        rows = [
            [
                f"{by} {names[value] if names and isinstance(value, int) else value}",
                f"{size:,}",
                measure,
                *_format_change(Check(measure, change, 0.0)),
            ]
            for by, value, size, measure, change in self.worse_groups
        ]
        return Table(["worse group", f"{self.task.noun}s", "metric", *header], rows)

    def _sections(self) -> list[str | Table]:
        return self.sections()

    def _columns(self) -> Columns:
        return {
            self.task.noun: torch.arange(len(self.changed)),
            "changed": self.changed,
            **dict(zip(("old_correct", "new_correct"), self.correct.T, strict=True)),
            **dict(zip(("old_flip_rate", "new_flip_rate"), self.flips.T, strict=True)),
        }


def _format_change(check: Check) -> list[str]:
    old, new, lower, upper = check.change
    difference, lower_text, upper_text = (
        check.format_value(value, signed=True) for value in (new - old, lower, upper)
    )
    interval = "-" if lower_text == "-" else f"{lower_text} to {upper_text}"
    return [check.format_value(old), check.format_value(new), difference, interval]
