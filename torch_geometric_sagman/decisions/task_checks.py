"""The default non-inferiority checks of each task."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ..risk.intervals import share_interval
from .changes import (
    UNKNOWN_CHANGE,
    Change,
    compute_bootstrap_changes,
    compute_proportion_change,
)
from .noninferiority import Check
from .paired_outputs import PairedOutputs

# By default a recall may fall by the smaller of this value and this fraction of the old recall.
MAX_RECALL_DROP, _MAX_RELATIVE_RECALL_DROP = 0.15, 1 / 3
# No interval resolves fewer samples than this (the rule of three), so no tolerance is smaller.
_MIN_TOLERATED_SAMPLES = 3
# Class frequencies and the spread of regression outputs may change by a factor of two.
_MAX_DISTRIBUTION_CHANGE = 0.5


class GateSettings(NamedTuple):
    """The arguments of `compare` that the checks read."""

    max_accuracy_drop: float
    max_recall_drop: float | None
    max_relative_degradation: float
    confidence: float
    seed: int


def build_task_checks(pair: PairedOutputs, correct: Tensor, settings: GateSettings) -> list[Check]:
    """Return the checks of the pair's task. `correct` [labelled, 2] is 1 for a right prediction."""
    kind = pair.tasks[0].kind
    if kind in ("classes", "multilabel"):
        return list(_iter_classification_checks(pair, correct, settings))
    builders = {
        "regression": _iter_regression_checks,
        "recommendations": _iter_top_k_checks,
        "embedding": _iter_embedding_checks,
    }
    return list(builders[kind](pair, settings))


def compute_resampled_changes(
    statistic: Callable[[Tensor, Tensor], Tensor],
    pair: PairedOutputs,
    outputs: Tensor,
    has_label: Tensor,
    settings: GateSettings,
) -> list[Change]:
    """Bootstrap `statistic` of `outputs` [samples, 2, ...] and the target, over `has_label`.

    The labelled samples may miss the few on which the models differ. So the unlabelled samples
    with the largest differences join as pseudo-observations, labelled in favour of each model.
    """
    if not has_label.any():
        return [UNKNOWN_CHANGE]
    index, target = has_label.nonzero().flatten(), pair.target[has_label]
    if not has_label.all():
        pseudo_index, pseudo_target = _select_pseudo_observations(pair, ~has_label)
        index, target = torch.cat([index, pseudo_index]), torch.cat([target, pseudo_target])
    return compute_bootstrap_changes(
        statistic, outputs[index], target, int(has_label.sum()), settings.confidence, settings.seed
    )


def _select_pseudo_observations(pair: PairedOutputs, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return the indices [k] and the targets [k, columns] of the extreme samples in `mask`."""
    task, candidates = pair.tasks[0], mask.nonzero().flatten()
    values, predictions = pair.values[candidates], pair.predictions[candidates]
    if task.has_classes:
        support = values.exp() + one_hot(predictions, task.width)
        gain = support[:, 1] - support[:, 0]
        index = torch.cat([gain.argmin(dim=0), gain.argmax(dim=0)])
        return candidates[index], torch.eye(task.width, dtype=torch.float64).repeat(2, 1)
    distance = task.divergence(values[:, 0], values[:, 1]) + pair.disagrees[candidates]
    farthest = distance.argmax()
    return candidates[farthest].repeat(2), predictions[farthest].double()


def _iter_classification_checks(
    pair: PairedOutputs, correct: Tensor, settings: GateSettings
) -> Iterator[Check]:
    churn = float(pair.disagrees.double().mean())
    yield Check(
        "accuracy",
        compute_proportion_change(correct, settings.confidence),
        settings.max_accuracy_drop,
        agreement_bound=churn,
        label_variance=churn,
    )
    if pair.tasks[0].has_classes and pair.tasks[0].width == 2:
        yield _build_auroc_check(pair, settings)
    for name, is_predicted, target in _iter_one_vs_rest(pair):
        recall = _build_recall_check(name, is_predicted, target, settings)
        yield recall
        if recall.degradation_interval[1] > recall.tolerance:
            yield _build_frequency_check(name, is_predicted, settings.confidence)


def _iter_one_vs_rest(pair: PairedOutputs) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Yield each outcome's name, where it is predicted [samples, 2], and its target [samples]."""
    for column, target in enumerate(pair.target.T):
        if pair.tasks[0].has_classes:
            yield f"class {column}", pair.predictions == column, target
        else:
            yield f"label {column}", pair.predictions[..., column], target
            yield f"label {column} absent", ~pair.predictions[..., column], 1 - target


def _estimate_prevalence(target: Tensor, prior: float, confidence: float) -> float:
    """Return `prior`, clamped to the Clopper-Pearson interval of the binary `target`."""
    known = target[~target.isnan()]
    lower, upper = share_interval(known.sum()[None], len(known), confidence)[0].tolist()
    resolution = 1 / (len(target) + 1)
    return min(max(prior, lower, resolution), upper, 1 - resolution)


def _build_recall_check(
    name: str, is_predicted: Tensor, target: Tensor, settings: GateSettings
) -> Check:
    hits = is_predicted[target == 1]
    change = compute_proportion_change(hits, settings.confidence)
    tolerance = settings.max_recall_drop
    if tolerance is None:
        tolerated_hits = _MAX_RELATIVE_RECALL_DROP * int(hits[:, 0].sum())
        tolerated_hits = max(tolerated_hits, _MIN_TOLERATED_SAMPLES)
        tolerance = min(MAX_RECALL_DROP, tolerated_hits / max(len(hits), 1))

    old, new = is_predicted.T
    prevalence = _estimate_prevalence(target, float(old.double().mean()), settings.confidence)
    # At worst, every prediction of this class that the new model drops was a true positive.
    dropped_fraction = float((old & ~new).double().mean()) / prevalence
    discordance = min(float((old != new).double().mean()) / prevalence, 1)
    return Check(
        f"recall of {name}",
        change,
        tolerance,
        agreement_bound=min(dropped_fraction, 1),
        label_variance=discordance / prevalence,
    )


def _build_frequency_check(name: str, is_predicted: Tensor, confidence: float) -> Check:
    change = compute_proportion_change(is_predicted, confidence)
    tolerance = _MAX_DISTRIBUTION_CHANGE * max(change.old, change.new)
    return Check(
        f"predicted frequency of {name}",
        change,
        max(tolerance, _MIN_TOLERATED_SAMPLES / len(is_predicted)),
        higher_is_better=change.difference < 0,
        agreement_bound=abs(change.difference),
    )


def _compute_midranks(scores: Tensor) -> Tensor:
    """Return each score's rank as a fraction in (0, 1). Tied scores share their mean rank."""
    _, inverse, counts = scores.unique(return_inverse=True, return_counts=True)
    return (counts.cumsum(dim=0) - counts.double() / 2)[inverse] / len(scores)


def _compute_auroc(scores: Tensor, target: Tensor) -> Tensor:
    """Return the Mann-Whitney statistic, which is NaN unless `target` has both classes."""
    is_positive = target[:, 1] == 1
    return 0.5 + (_compute_midranks(scores)[is_positive].mean() - 0.5) / target[:, 0].mean()


def _build_auroc_check(pair: PairedOutputs, settings: GateSettings) -> Check:
    logits = pair.values[..., 1] - pair.values[..., 0]
    (change,) = compute_resampled_changes(_compute_auroc, pair, logits, pair.has_label, settings)
    mean_probability = float(pair.values[:, 0, 1].exp().mean())
    prevalence = _estimate_prevalence(pair.target[:, 1], mean_probability, settings.confidence)
    # At worst, the positives are the samples whose rank fell furthest.
    rank_drop = _compute_midranks(logits[:, 0]) - _compute_midranks(logits[:, 1])
    largest_drops = rank_drop.topk(math.ceil(prevalence * len(rank_drop))).values
    return Check(
        "AUROC",
        change,
        settings.max_accuracy_drop,
        agreement_bound=max(float(largest_drops.mean()), 0) / (1 - prevalence),
        label_variance=float(rank_drop.square().mean()) / (prevalence * (1 - prevalence)),
    )


def _compute_errors(outputs: Tensor, target: Tensor) -> Tensor:
    """Return the RMSE and the MAE [2, columns], over the known entries of `target`."""
    errors = (outputs - target).abs()
    return torch.stack([errors.square().nanmean(dim=0).sqrt(), errors.nanmean(dim=0)])


def _iter_regression_checks(pair: PairedOutputs, settings: GateSettings) -> Iterator[Check]:
    task, (old, new) = pair.tasks[0], pair.values.unbind(dim=1)
    # By the triangle inequality, an error changes by at most the distance between the outputs.
    distances = _compute_errors(new, old)
    task_tolerances = old.new_tensor(task.tolerance).expand(task.width)
    for column in range(task.width):
        suffix = f" of column {column}" if task.width > 1 else ""
        single = replace(
            pair,
            tasks=(replace(task, scale=1.0, tolerance=math.inf),) * 2,  # type: ignore[call-arg]
            values=pair.values[..., column, None],
            target=pair.target[:, column, None],
        )
        changes = compute_resampled_changes(
            _compute_errors, single, single.values, single.has_label, settings
        )
        checks = []
        for row, (name, change) in enumerate([("RMSE", changes[0]), ("MAE", changes[-1])]):
            old_error = float(task_tolerances[column]) if math.isnan(change.old) else change.old
            checks.append(
                Check(
                    name + suffix,
                    change,
                    settings.max_relative_degradation * old_error,
                    higher_is_better=False,
                    agreement_bound=float(distances[row, column]),
                    label_variance=float(distances[0, column]) ** 2,
                    is_fraction=False,
                )
            )
        yield from checks
        if checks[0].status == "inconclusive":
            yield _build_spread_check(suffix, pair.values[..., column])


def _build_spread_check(suffix: str, values: Tensor) -> Check:
    old, new = values.std(dim=0, correction=0).tolist()
    return Check(
        f"standard deviation of the outputs{suffix}",
        Change(old, new, new - old, new - old),
        _MAX_DISTRIBUTION_CHANGE * max(old, new),
        higher_is_better=new < old,
        is_fraction=False,
    )


def _contains_items(lists: Tensor, items: Tensor) -> Tensor:
    """Return whether each of `items` [users, m] is in the user's row of `lists` [users, k]."""
    ordered = lists.to(items.dtype).sort(dim=1).values
    index = torch.searchsorted(ordered, items.contiguous()).clamp(max=lists.size(1) - 1)
    return ordered.gather(1, index) == items


def _iter_top_k_checks(pair: PairedOutputs, settings: GateSettings) -> Iterator[Check]:
    target = pair.target[pair.has_label]
    hits = [_contains_items(lists, target) for lists in pair.values[pair.has_label].unbind(dim=1)]
    recall = torch.stack(hits, dim=1).sum(dim=2) / (~target.isnan()).sum(dim=1, keepdim=True)
    change = compute_proportion_change(recall, settings.confidence)
    old, new = pair.values.unbind(dim=1)
    is_dropped = (old >= 0) & ~_contains_items(new, old)
    # Without a labelled hit, the old recall is taken at the resolution of the sample.
    old_recall = change.old if change.old > 0 else 1 / len(old)
    yield Check(
        f"recall at {old.size(1)}",
        change,
        settings.max_relative_degradation * old_recall
        if len(target)
        else settings.max_accuracy_drop,
        agreement_bound=float(is_dropped.any(dim=1).double().mean()),
        label_variance=float(is_dropped.double().mean()) * (old_recall if len(target) else 0.25),
    )


def _iter_embedding_checks(pair: PairedOutputs, settings: GateSettings) -> Iterator[Check]:
    """Embeddings have no labels, so the new ones must stay within `tolerance` on average."""
    distance = float(pair.values.diff(dim=1).square().sum(dim=2).mean().sqrt())
    yield Check(
        "RMS distance from the old embeddings",
        Change(0.0, distance, distance, distance),
        float(pair.values.new_tensor(pair.tasks[0].tolerance)),
        higher_is_better=False,
        is_fraction=False,
    )
