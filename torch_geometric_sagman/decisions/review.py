"""Select the predictions to review, and bound the error rate of the rest."""

import math
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._support.checks import check_integer, check_number, node_mask
from .._support.precision import full_precision
from .._support.tables import Columns, Table, Tabular, figure
from ..graphs.splits import select_train_mask
from ..scoring.result import StabilityResult
from ..tasks.signature import OutputSignature
from ..tasks.targets import Targets
from .errors import estimate_error_probability
from .exchangeability import detect_shift
from .guarantee import RiskController, compute_error_curve

_NUM_CURVE_STEPS = 100
_MIN_CURVE_LABELS = 20
# A `mask` with a larger fraction of training samples is a mistake, not a random sample.
_MAX_TRAIN_FRACTION = 0.9


class ReviewCurve(NamedTuple):
    """The `error` rate after reviewing each `share`, and that of reviewing `by_confidence`.

    Both are measured on the labels, and are NaN where too few of them remain.
    """

    share: Tensor
    error: Tensor
    by_confidence: Tensor


@dataclass(frozen=True, eq=False, repr=False)
class ReviewPlan(Tabular):
    """Tensors are on the CPU.

    Attributes:
        error_probability: [N], the probability that each prediction is wrong.
        mask: [N], True for the samples to review.
        among: [N], the samples that the plan covers.
        error_bound: The error rate of the rest is at most this, with probability `confidence`.
            It is 1 if a `budget` has no guarantee.
        min_error_bound: The lowest `max_error` that these labels can guarantee.
        confidence: As given.
        met: False if there is no guarantee. With `max_error`, every sample is then reviewed.
        shifted_covariate: What distinguishes the labelled samples from `among`, if anything.
        verdict: The plan as text.
        curve: See `ReviewCurve`.
        noun: `"node"`, `"link"` or `"graph"`.
        signature: Identifies the model in `write_report`.
    """

    error_probability: Tensor
    mask: Tensor
    among: Tensor
    error_bound: float
    min_error_bound: float
    confidence: float
    met: bool
    shifted_covariate: str | None
    verdict: str
    curve: ReviewCurve
    noun: str
    signature: OutputSignature = field(repr=False)

    @property
    def share_reviewed(self) -> float:
        return int(self.mask.sum()) / int(self.among.sum())

    @property
    def queue(self) -> Tensor:
        """The indices in `mask`, in descending order of `error_probability`."""
        order = self.error_probability.argsort(descending=True, stable=True)
        return order[self.mask[order]]

    def _columns(self) -> Columns:
        return {
            self.noun: torch.arange(len(self.mask)),
            "error_probability": self.error_probability,
            "review": self.mask,
        }

    def _sections(self) -> list[str | Table]:
        points = torch.stack(self.curve, dim=1)[[0, 10, 20, 30, 50]].tolist()
        rows = [
            [f"{share:.0%}", *(figure(each, ".1%") for each in errors)] for share, *errors in points
        ]
        return [self.verdict, Table(["reviewed", "error left", "if chosen by confidence"], rows)]


@full_precision()
def plan_review(
    result: StabilityResult,
    labels: Any,
    mask: Tensor,
    max_error: float | None = None,
    *,
    budget: int | float | None = None,
    among: Tensor | None = None,
    confidence: float = 0.9,
    seed: int = 0,
) -> ReviewPlan:
    """Select the predictions to review, and bound the error rate of the rest.

    The bound assumes that the labelled samples are exchangeable with those of `among`, as a random
    sample is. If a two-sample test rejects that, the plan states no bound.

    Args:
        result: From `analyze` or `analyze_outputs`.
        labels: The targets, in any form that `data.y` may have. Only `mask` is read.
        mask: A boolean mask or the indices of a few hundred labelled samples that training did
            not use. Samples of the graph's `train_mask` are ignored.
        max_error: The highest error rate to leave unreviewed.
        budget: In place of `max_error`, the number of samples to review, or as a float, their
            fraction of `among`.
        among: A boolean mask or the indices of the samples to plan for; by default all. If it
            contains labelled samples, only those set the bound.
        confidence: The probability, over the choice of the labelled samples, that the bound holds.
        seed: Breaks ties between equal error probabilities.
    """
    if (max_error is None) == (budget is None):
        raise ValueError("Give either `max_error` or `budget`.")
    confidence = check_number("confidence", confidence, maximum=0.999, positive=True)
    generator = torch.Generator().manual_seed(check_integer("seed", seed, minimum=0))
    is_error, is_train = _evaluate_labels(result, labels, mask)
    among = node_mask("among", among, len(is_error))
    if not among.any():
        raise ValueError("`among` is empty. Select at least one sample.")

    has_label = ~is_error.isnan()
    label_index = has_label.nonzero().flatten()
    probability = estimate_error_probability(result, label_index, is_error[label_index])
    is_calibration, covariate = _select_calibration_samples(result, has_label, among, is_train)
    is_error = is_error.where(is_calibration, torch.nan)
    shuffled = torch.randperm(len(among), generator=generator)
    candidates = shuffled[(among | is_calibration)[shuffled]]
    order = candidates[probability[candidates].argsort(stable=True)]
    controller = RiskController(is_error[order], among[order], probability[order], confidence)

    min_bound = 1.0 if covariate else controller.compute_min_bound()
    if budget is None:
        error_bound = check_number("max_error", max_error, maximum=1, positive=True)
        num_accepted = 0 if covariate else controller.count_accepted(error_bound)
        is_met = num_accepted > 0
    else:
        num_reviews = _resolve_budget(budget, int(among.sum()))
        num_accepted = int((among[order].flip(0).cumsum(dim=0) > num_reviews).sum())
        bound = controller.compute_bounds(torch.tensor([num_accepted]))
        error_bound = 1.0 if covariate else float(bound)
        is_met = error_bound < 1
    is_reviewed = among.index_fill(0, order[:num_accepted], False)

    num_labels = int(is_calibration.sum())
    sentences = [_describe_workload(is_reviewed[among], result.task.noun)]
    if covariate:
        sentences.append(
            f"No error bound holds, because the labelled {result.task.noun}s differ from the "
            f"others in {covariate}. Label a random sample of `among`."
        )
    elif budget is None and not is_met:
        sentences.append(_describe_infeasible(error_bound, min_bound, num_labels, confidence))
    elif num_accepted:
        sentences.append(_describe_bound(error_bound, confidence))
    if num_labels:
        sentences.append(f"{is_error.nanmean():.1%} of the {num_labels:,} labelled ones are wrong.")
    return ReviewPlan(
        error_probability=probability.float(),
        mask=is_reviewed,
        among=among.clone(),
        error_bound=error_bound if num_accepted else 0.0,
        min_error_bound=min_bound,
        confidence=confidence,
        met=is_met,
        shifted_covariate=covariate,
        verdict=" ".join(sentences),
        curve=_compute_curve(result, is_error, order, candidates),
        noun=result.task.noun,
        signature=result.get_signature(),
    )


def _evaluate_labels(result: StabilityResult, labels: Any, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return [N] with 1 if wrong, 0 if correct and NaN if unknown, and the training mask [N]."""
    if not isinstance(result, StabilityResult):
        raise TypeError(f"`result` must come from `analyze`, got {type(result).__name__}.")
    if not result.task.has_truth:
        raise ValueError(
            f"`plan_review` requires a classification or regression result, got {result.task}. "
            "Use `result.most_unstable()` to rank predictions without labels."
        )
    if not result.opinions:
        raise ValueError("`result` has format 2, which lacks `opinions`. Call `analyze` again.")
    if mask is None:
        raise ValueError("`mask` must select the labelled samples that training did not use.")
    mask = node_mask("mask", mask, len(result.score))
    is_train = torch.zeros_like(mask)
    if result.train_masks is not None:
        is_train = select_train_mask(result.train_masks, mask)
    num_train = int((mask & is_train).sum())
    if num_train > _MAX_TRAIN_FRACTION * int(mask.sum()):
        raise ValueError(
            f"{num_train:,} of the {int(mask.sum()):,} samples in `mask` are in `data.train_mask`, "
            "so their errors understate those of other samples. Pass held-out labels, such as "
            "`mask=data.val_mask`."
        )
    targets = Targets(labels, len(mask)).only(mask & ~is_train)
    return result.task.mistakes(result.prediction, targets), is_train


def _select_calibration_samples(
    result: StabilityResult, has_label: Tensor, among: Tensor, is_train: Tensor
) -> tuple[Tensor, str | None]:
    """Return the labelled samples [N] that stand for `among`, and any covariate that shifts."""
    is_calibration = has_label & among if (has_label & among).any() else has_label
    # Training samples are unlike all others, and are assumed to have no more errors.
    unlabelled = among & ~has_label & ~is_train
    covariate = detect_shift(result, is_calibration, unlabelled)
    if covariate and result.task.has_classes:
        # `among` may be the alerts, that is the samples of some predicted classes.
        matching = is_calibration & torch.isin(result.prediction, result.prediction[among].unique())
        if not torch.equal(matching, is_calibration) and matching.any():
            return matching, detect_shift(result, matching, unlabelled)
    return is_calibration, covariate


def _resolve_budget(budget: int | float, num_samples: int) -> int:
    if isinstance(budget, Integral):
        return check_integer("budget", budget, minimum=0)
    return math.floor(check_number("budget", budget, maximum=1) * num_samples + 1e-9)


def _compute_curve(
    result: StabilityResult, is_error: Tensor, order: Tensor, candidates: Tensor
) -> ReviewCurve:
    steps = torch.arange(_NUM_CURVE_STEPS + 1)
    counts = len(order) * steps.flip(0) // _NUM_CURVE_STEPS
    error = compute_error_curve(is_error[order], counts, _MIN_CURVE_LABELS)
    by_confidence = torch.full_like(error, torch.nan)
    if len(result.confidence):
        order = candidates[result.confidence[candidates].argsort(descending=True, stable=True)]
        by_confidence = compute_error_curve(is_error[order], counts, _MIN_CURVE_LABELS)
    return ReviewCurve((steps / _NUM_CURVE_STEPS).float(), error.float(), by_confidence.float())


def _describe_workload(is_reviewed: Tensor, noun: str) -> str:
    count, total = int(is_reviewed.sum()), len(is_reviewed)
    return f"Review {count:,} of the {total:,} {noun}s ({count / total:.1%})."


def _describe_bound(error_bound: float, confidence: float) -> str:
    if error_bound == 1:
        return "There are too few labels to bound the error rate of the rest."
    bound = _format_rounded_up(error_bound)
    return f"With {confidence * 100:g}% confidence, at most {bound} of the rest are wrong."


def _describe_infeasible(
    max_error: float, min_bound: float, num_labels: int, confidence: float
) -> str:
    sentence = f"An error rate of at most {max_error * 100:g}% cannot be guaranteed."
    if min_bound < 1:
        sentence += f" The lowest attainable `max_error` is {_format_rounded_up(min_bound)}."
    # The smallest sample in which zero errors would prove `max_error`.
    min_labels = math.ceil(math.log1p(-confidence) / math.log1p(-min(max_error, 0.999)))
    if num_labels < min_labels:
        sentence += f" {max_error * 100:g}% requires at least {min_labels:,} labels."
    return sentence


def _format_rounded_up(fraction: float) -> str:
    return f"{math.ceil(fraction * 1000 - 1e-9) / 1000:.1%}"
