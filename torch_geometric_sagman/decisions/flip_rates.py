"""The flip rates of two models on the same samples of a perturbation."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._support.progress import progress_bar
from ..running.bound import NO_EFFECT, BoundPredictor
from ..running.drawing import Perturb
from ..running.passes import accumulate_passes
from ..running.responses import passes_messages, responds
from .changes import Change, compute_mean_change


class _PassStatistics(NamedTuple):
    """`flips` [N, 2], the squared change of the flip rate, and whether each model responded [2]."""

    flips: Tensor
    squared_change: Tensor
    responded: Tensor


def measure_flip_rates(
    old: BoundPredictor,
    new: BoundPredictor,
    perturbation: Perturb,
    passes: int,
    mask: Tensor,
    confidence: float,
    progress: bool,
) -> tuple[Tensor, Change, str | None]:
    """Return the flip rates [N, 2], their mean over `mask`, and why they are invalid, if so."""
    weights = (mask / mask.sum()).to(old.device, torch.float64)

    def measure_pass(values: Tensor) -> list[_PassStatistics]:
        flips, divergences = [], []
        for predictor, outputs in zip((old, new), values.unbind(dim=1), strict=True):
            flips.append(predictor.task.changed(outputs, predictor.decision).double())
            divergences.append(predictor.task.divergence(predictor.clean, outputs).max())
        change = weights @ (flips[1] - flips[0])
        responded = (torch.stack(divergences) >= NO_EFFECT).double()
        return [_PassStatistics(torch.stack(flips, dim=1), change.square(), responded)]

    with progress_bar(passes, "Perturbing", progress) as bar:
        (outcome,) = accumulate_passes(
            old, [perturbation], measure_pass, passes, on_round=bar.update, beside=new
        )
    flips, squared_change, responded = outcome.folds[0].to(torch.device("cpu")).figures
    change = weights.cpu() @ (flips[:, 1] - flips[:, 0])
    # Samples share each perturbed graph, so the variance between passes adds to theirs.
    pass_variance = float((squared_change - change.square()).clamp(min=0)) / (passes - 1)
    flip_rate = compute_mean_change([flips[mask]], confidence, pass_variance)
    return (
        flips,
        flip_rate,
        _explain_missing_response(old, new, responded, "edges" in outcome.edited),
    )


def _explain_missing_response(
    old: BoundPredictor, new: BoundPredictor, responded: Tensor, perturbed_edges: bool
) -> str | None:
    """Return why the flip rates say nothing about stability, or `None` if they were measured."""
    predictors = {"old": old, "new": new}
    remedy = "Pass a `perturbation` or `forward_fn` that reaches it, or `max_flip_increase=None`"
    for name, has_responded in zip(predictors, responded, strict=True):
        if not has_responded:
            return (
                f"the flip rate was not measured, because the {name} model's outputs did not "
                f"respond to the perturbation. {remedy}"
            )
    if not perturbed_edges:
        return None
    reads_edges = {name: responds(predictor, "edges") for name, predictor in predictors.items()}
    for name, predictor in predictors.items():
        if any(reads_edges.values()) and not reads_edges[name] and passes_messages(predictor):
            return (
                f"the flip rate under edge changes was not measured, because the {name} model "
                f"passes messages over other edges than those of `data`. {remedy}"
            )
    return None
