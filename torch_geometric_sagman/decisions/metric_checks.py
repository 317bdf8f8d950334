"""Non-inferiority checks of the torchmetrics metrics that the user passes to `compare`."""

import inspect
import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from .._support.checks import check_number
from ..tasks.classifier import Classifier
from .noninferiority import Check
from .paired_outputs import PairedOutputs
from .task_checks import GateSettings, compute_resampled_changes

if TYPE_CHECKING:
    from torchmetrics import Metric

Metrics: TypeAlias = Mapping[str, tuple["Metric", float]]


def validate_metrics(metrics: Metrics) -> None:
    """Raise unless each value is a metric with a direction, and a non-negative tolerance."""
    from torchmetrics import Metric  # noqa: PLC0415

    if not isinstance(metrics, Mapping):
        raise TypeError("`metrics` must be a dict such as `{'recall': (BinaryRecall(), 0.02)}`.")
    for name, entry in metrics.items():
        if not (isinstance(entry, tuple | list) and len(entry) == 2):
            raise TypeError(f"`metrics[{name!r}]` must be a pair of a metric and a tolerance.")
        metric, tolerance = entry
        if not isinstance(metric, Metric):
            raise TypeError(
                f"`metrics[{name!r}]` must hold a torchmetrics Metric, got {type(metric).__name__}."
            )
        check_number(f"metrics[{name!r}][1]", tolerance)
        if metric.higher_is_better is None:
            raise ValueError(
                f"`metrics[{name!r}]` has `higher_is_better=None`, so its direction is unknown. "
                f"Pass a subclass of {type(metric).__name__} that sets this attribute."
            )


def iter_metric_checks(
    name: str,
    metric: "Metric",
    tolerance: float,
    pair: PairedOutputs,
    query_index: Tensor,
    settings: GateSettings,
) -> Iterator[Check]:
    """Yield a check for each element of the metric's value.

    `query_index` [samples] groups the samples for retrieval metrics.
    """
    if not pair.tasks[0].has_truth:
        raise ValueError(
            f"`metrics` requires a classifier or a regressor, but the outputs are {pair.tasks[0]}."
        )
    metric = metric.clone().cpu()
    # Every rank has all samples, and rank 0 may call `compare` alone.
    metric.sync_on_compute = metric._to_sync = False
    is_retrieval = "indexes" in inspect.signature(metric.update).parameters
    has_classes = pair.tasks[0].has_classes
    is_binary = has_classes and pair.tasks[0].width == 2 and not _get_setting(metric, "num_classes")
    outputs = _get_metric_inputs(pair, metric)

    def compute_metric(rows: Tensor, target: Tensor) -> Tensor:
        preds = rows[:, 1] if is_binary else rows[:, :-1].squeeze(1).contiguous()
        if has_classes:
            target = target.argmax(dim=1)
        elif isinstance(pair.tasks[0], Classifier):
            target = target.long()
        arguments = [preds, target.view(-1) if preds.dim() == 1 else target]
        if is_retrieval:
            arguments.append(rows[:, -1].long())
        metric.reset()
        metric.update(*arguments)
        value = metric.compute()
        if not isinstance(value, Tensor):
            raise TypeError(f"`metrics[{name!r}]` must return a tensor, got {type(value)}.")
        return value

    # The last column carries the query through the resampling.
    rows = torch.cat([outputs, query_index[:, None, None].expand(-1, 2, 1)], dim=2)
    has_label = ~pair.target.isnan().any(dim=1)
    with warnings.catch_warnings():
        # Metrics warn about each resample that lacks a class.
        warnings.simplefilter("ignore", UserWarning)
        try:
            changes = compute_resampled_changes(compute_metric, pair, rows, has_label, settings)
        except (RuntimeError, ValueError) as error:
            raise ValueError(
                f"`metrics[{name!r}]` failed on outputs that are {pair.tasks[0]}: {error}"
            ) from error
    is_unchanged = torch.equal(outputs[:, 0], outputs[:, 1])
    churn = float(pair.disagrees.double().mean())
    for index, change in enumerate(changes):
        yield Check(
            name if len(changes) == 1 else f"{name}[{index}]",
            change,
            tolerance,
            higher_is_better=bool(metric.higher_is_better),
            agreement_bound=0.0 if is_unchanged else torch.inf,
            label_variance=churn if has_classes else 0.0,
            is_fraction=False,
        )


def _get_setting(metric: "Metric", name: str) -> Any:
    """Return an attribute of `metric`, or of a metric that it wraps."""
    values = (getattr(module, name, None) for module in metric.modules())
    return next((value for value in values if value is not None), None)


def _get_metric_inputs(pair: PairedOutputs, metric: "Metric") -> Tensor:
    """Return the probabilities or the regression values [samples, 2, columns].

    A metric of hard predictions gets those of each model's own `threshold`, unless the metric
    has a threshold other than its default.
    """
    from torchmetrics import classification  # noqa: PLC0415

    task = pair.tasks[0]
    if not isinstance(task, Classifier):
        return pair.values
    multiclass_counts = (
        classification.MulticlassStatScores,
        classification.MulticlassConfusionMatrix,
    )
    reads_predictions = _get_setting(metric, "threshold") == 0.5 or (
        isinstance(metric, multiclass_counts) and task.width == 2
    )
    if not reads_predictions:
        return pair.values.exp() if task.has_classes else pair.values.sigmoid()
    predictions = one_hot(pair.predictions, task.width) if task.has_classes else pair.predictions
    return predictions.double()
