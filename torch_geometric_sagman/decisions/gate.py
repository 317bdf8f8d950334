"""The release gate: a non-inferiority test of a new model against an old model."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import scipy
import torch
from torch import Tensor
from typing_extensions import Unpack

from .._support.checks import check_integer, check_number, node_mask
from .._support.limits import MAX_PASSES
from .._support.random import private_seeds
from ..graphs.accepting import Graphs
from ..graphs.splits import get_train_masks, select_train_mask
from ..perturb.standard import StandardPerturbation
from ..risk.intervals import share_interval
from ..running.bound import BoundPredictor, bind_model
from ..running.drawing import Perturb
from ..running.predictor import Model, ModelOptions
from ..running.responses import check_judgeable
from .changes import Change, compute_proportion_change
from .comparison import Comparison, WorseGroup
from .flip_rates import measure_flip_rates
from .groups import compute_balanced_accuracy, find_worse_groups, iter_groups
from .metric_checks import Metrics, iter_metric_checks, validate_metrics
from .noninferiority import Check
from .paired_outputs import PairedOutputs
from .task_checks import MAX_RECALL_DROP, GateSettings, build_task_checks

_MAX_CHURN_WITHOUT_LABELS = 0.25
# A sample is listed in `worse` if its flip rate rises by more than this.
_MAX_SAMPLE_FLIP_INCREASE = 0.5
# The labels are unrepresentative if the unlabelled samples have this many times their churn.
_MAX_CHURN_RATIO, _CHURN_TEST_LEVEL = 1.25, 0.001


def compare(
    old_model: Model,
    new_model: Model,
    data: Graphs,
    *,
    perturbation: Perturb | None = None,
    passes: int = 16,
    mask: Tensor | None = None,
    labels: Any = None,
    groups: Mapping[str, Any] | None = None,
    metrics: Metrics | None = None,
    max_accuracy_drop: float = 0.03,
    max_recall_drop: float | None = None,
    max_relative_degradation: float = 0.1,
    max_flip_increase: float | None = 0.25,
    max_churn: float | None = None,
    confidence: float = 0.95,
    seed: int = 0,
    progress: bool = True,
    **options: Unpack[ModelOptions],
) -> Comparison:
    """Test whether `new_model` is not worse than `old_model`, within tolerances.

    The comparison passes only if the labels, or the agreement between the models, show that
    every metric is within its tolerance. It fails if a metric is significantly worse and beyond
    its tolerance. Otherwise it is inconclusive.

    Args:
        old_model, new_model, data, progress, options: As in `analyze`. Pass a `Predictor` for
            a setting of only one model, such as its `threshold`.
        perturbation: As in `estimate_risk`; by default `StandardPerturbation()`.
        passes: The number of perturbed passes of each model, at least 2.
        mask: A boolean mask or the indices of the samples to compare; by default all. The labels
            of a `train_mask` are never used.
        labels: The targets, by default `data.y` or `edge_label`. For top-k lists, the ids
            [users, m] of the relevant items, padded with -1; by default from `edge_label_index`.
        groups: Properties by name, each with a value for every sample, such as a region.
        metrics: Additional checks by name, each a torchmetrics metric and the degradation to
            tolerate in its units.
        max_accuracy_drop: The tolerance of accuracy, balanced accuracy and AUROC.
        max_recall_drop: The tolerance of the recall of each class or label, and of the accuracy
            of each group. By default 0.15, or a third of the old recall if that is smaller.
        max_relative_degradation: The tolerance of RMSE, MAE and recall at k, as a fraction of
            the old value.
        max_flip_increase: The tolerance of the flip rate, as a fraction of the old value. `None`
            omits this check.
        max_churn: The fraction of clean predictions that may differ. By default 1 with labels,
            and 0.25 without.
        confidence: The level of the two-sided intervals.
        seed: Seeds the perturbation and the bootstrap.
    """
    passes = check_integer("passes", passes, 2, MAX_PASSES)
    settings = GateSettings(
        check_number("max_accuracy_drop", max_accuracy_drop, maximum=1),
        max_recall_drop,
        check_number("max_relative_degradation", max_relative_degradation),
        check_number("confidence", confidence, maximum=0.999, positive=True),
        check_integer("seed", seed, minimum=0),
    )
    check_number("max_recall_drop", max_recall_drop or 0, maximum=1)
    check_number("max_flip_increase", max_flip_increase or 0)
    check_number("max_churn", max_churn or 0, maximum=1)
    if metrics is not None:
        validate_metrics(metrics)

    old, new = _bind_models(old_model, new_model, data, options)
    selected = node_mask("mask", mask, len(old.clean))
    if not selected.any():
        raise ValueError("`mask` is empty. Select at least one sample.")
    held_out = selected & ~select_train_mask(get_train_masks(old.graphs), selected)
    population = held_out if held_out.any() else selected
    pair = PairedOutputs.from_predictors(old, new, labels, population, held_out)
    truth, correct = _evaluate_predictions(old, new, labels, held_out)
    labelled_correct = correct[~correct[:, 0].isnan()]
    all_groups = list(iter_groups(old, truth, groups or {}))

    checks = build_task_checks(pair, labelled_correct, settings)
    query_index = _get_query_index(old)[population]
    for name, (metric, tolerance) in (metrics or {}).items():
        checks += iter_metric_checks(str(name), metric, tolerance, pair, query_index, settings)
    checks = _invalidate_if_unrepresentative(checks, pair, settings)

    with private_seeds(seed):
        flips, flip_rate, invalid_reason = measure_flip_rates(
            old, new, perturbation or StandardPerturbation(), passes, selected, confidence, progress
        )
    if max_flip_increase is not None:
        flip_check = Check(
            "flip rate",
            flip_rate,
            max_flip_increase * flip_rate.old,
            higher_is_better=False,
            agreement_bound=0.0 if not flips[selected].diff(dim=1).any() else torch.inf,
            invalid_reason=invalid_reason,
        )
        checks.append(flip_check)

    changed = new.task.changed(new.clean, old.decision).cpu()
    churn = _compute_churn(changed[selected], confidence)
    if max_churn is None and not pair.has_label.any():
        max_churn = _MAX_CHURN_WITHOUT_LABELS
    if max_churn is not None:
        checks.append(
            Check("churn", churn, max_churn, higher_is_better=False, agreement_bound=churn.new)
        )

    balanced_accuracy = compute_balanced_accuracy(all_groups, correct, confidence)
    selected_flips = flips.where(selected[:, None], torch.nan)
    worse_groups = find_worse_groups(all_groups, correct, selected_flips, confidence)
    checks += _iter_subgroup_checks(balanced_accuracy, worse_groups, settings)
    accuracy = compute_proportion_change(labelled_correct, confidence)
    return Comparison(
        checks=_index_by_name(checks),
        num_labels=int(pair.has_label.sum()),
        accuracy=accuracy if len(labelled_correct) else None,
        balanced_accuracy=balanced_accuracy,
        flip_rate=flip_rate,
        churn=churn,
        worse_groups=worse_groups,
        worse=_rank_regressed_samples(correct, flips, selected),
        flips=flips.float(),
        correct=correct.float(),
        changed=changed,
        confidence=confidence,
        passes=passes,
        task=old.task,
        signatures=(old.get_signature(), new.get_signature()),
    )


def _bind_models(
    old_model: Model, new_model: Model, data: Graphs, options: ModelOptions
) -> tuple[BoundPredictor, BoundPredictor]:
    old = bind_model(old_model, data, options)
    # The models share the task and its `tolerance`. The threshold and the form are each one's own.
    shared_task = replace(old.task, threshold=None, declared=False)
    new = bind_model(new_model, data, options, earlier=shared_task)
    if (old.task.kind, old.clean.shape) != (new.task.kind, new.clean.shape):
        raise ValueError(
            f"The old model gives {old.task.width} columns of {old.task}, but the new one "
            f"{new.task.width} of {new.task}. Their predictions cannot be compared."
        )
    if old.predictor.loader is not new.predictor.loader:
        raise ValueError("Both models must see the same batches. Pass one `loader` to `compare`.")
    check_judgeable(old)
    check_judgeable(new)
    return old, new


def _evaluate_predictions(
    old: BoundPredictor, new: BoundPredictor, labels: Any, held_out: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the labels [N, ...], and [N, 2] with 1 if correct, 0 if wrong and NaN if unknown."""
    labels = None if old.task.return_type == "top_k" else labels
    columns = []
    for predictor in (old, new):
        # A missing entry of a label is filled with the model's own prediction.
        truth, is_known = predictor.truth(labels)
        columns.append(~predictor.task.changed(predictor.clean, truth).cpu())
    correct = torch.stack(columns, dim=1).double()
    return old.truth(labels)[0].cpu(), correct.where(
        (is_known.cpu() & held_out)[:, None], torch.nan
    )


def _get_query_index(predictor: BoundPredictor) -> Tensor:
    """Return [N] ids for retrieval metrics: the source of each link, or one query for all."""
    links = getattr(predictor.graphs, "ends", None)
    return torch.zeros(len(predictor.clean), dtype=torch.long) if links is None else links[0].cpu()


def _invalidate_if_unrepresentative(
    checks: list[Check], pair: PairedOutputs, settings: GateSettings
) -> list[Check]:
    """Distrust the labels if the models disagree more on the unlabelled samples (Fisher's test)."""
    labelled, unlabelled = pair.disagrees[pair.has_label], pair.disagrees[~pair.has_label]
    labelled_churn, unlabelled_churn = labelled.double().mean(), unlabelled.double().mean()
    if not unlabelled_churn > _MAX_CHURN_RATIO * labelled_churn:
        return checks
    # A few users always lack relevant items. Their lists are unstable, and have no recall.
    excess_churn = (unlabelled_churn - labelled_churn) * len(unlabelled) / len(pair.disagrees)
    if pair.tasks[0].return_type == "top_k" and excess_churn <= settings.max_accuracy_drop:
        return checks
    counts = int(labelled.sum()), len(pair.disagrees), int(pair.disagrees.sum()), len(labelled)
    if scipy.stats.hypergeom.cdf(*counts) > _CHURN_TEST_LEVEL:
        return checks
    reason = (
        f"the labels are not a random sample, because the models disagree on {labelled_churn:.1%} "
        f"of the labelled and {unlabelled_churn:.1%} of the unlabelled samples. Label some of "
        "those, or exclude them with `mask`"
    )
    return [
        check if check.agreement_bound <= check.tolerance else replace(check, invalid_reason=reason)
        for check in checks
    ]


def _compute_churn(changed: Tensor, confidence: float) -> Change:
    count = changed.sum().double()
    lower, upper = share_interval(count[None], len(changed), confidence)[0].tolist()
    return Change(0.0, float(count) / len(changed), lower, upper)


def _iter_subgroup_checks(
    balanced_accuracy: Change | None, worse_groups: list[WorseGroup], settings: GateSettings
) -> Iterator[Check]:
    """Yield the checks that apply only when their estimate is beyond the tolerance."""
    if balanced_accuracy and -balanced_accuracy.difference > settings.max_accuracy_drop:
        yield Check(
            "balanced accuracy", balanced_accuracy, settings.max_accuracy_drop, label_variance=0.0
        )
    tolerance = MAX_RECALL_DROP if settings.max_recall_drop is None else settings.max_recall_drop
    for by, value, _, measure, change in worse_groups:
        is_class = isinstance(value, int)
        if measure == "accuracy" and not is_class and -change.difference > tolerance:
            yield Check(f"accuracy of {by} {value}", change, tolerance)


def _index_by_name(checks: list[Check]) -> dict[str, Check]:
    """Number repeated names, so that a user's metric cannot replace a default check."""
    by_name: dict[str, Check] = {}
    for check in checks:
        name = f"{check.name} ({len(by_name)})" if check.name in by_name else check.name
        by_name[name] = replace(check, name=name)
    return by_name


def _rank_regressed_samples(correct: Tensor, flips: Tensor, selected: Tensor) -> Tensor:
    # A prediction that became wrong outranks any increase in the flip rate.
    severity = 2 * (correct[:, 0] > correct[:, 1]) + (flips[:, 1] - flips[:, 0])
    order = severity.argsort(descending=True, stable=True)
    return order[(selected & (severity > _MAX_SAMPLE_FLIP_INCREASE))[order]]
