"""What a perturbation does to each row, by plain Monte Carlo."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .bound import BoundPredictor
from .drawing import Perturb
from .passes import accumulate_passes


class Effect(NamedTuple):
    """Each row's mean over the draws. `correct` is NaN where there is no label."""

    kld: Tensor
    cosine: Tensor
    flipped: Tensor
    correct: Tensor


def measure_effect(bound: BoundPredictor, perturbation: Perturb, draws: int) -> Effect:
    """Plain Monte Carlo, on the CPU, net of the model's own randomness."""
    task, clean = bound.task, bound.clean

    def measure(values: Tensor) -> list[Effect]:
        flipped = task.changed(values, bound.decision).double()
        distances = task.divergence(clean, values), task.similarity(clean, values)
        return [Effect(*distances, flipped, bound.correct(values))]

    def mean_effect(perturbation: Perturb) -> Effect:
        (outcome,) = accumulate_passes(bound, [perturbation], measure, draws)
        return outcome.folds[0].to(torch.device("cpu")).figures

    effect = mean_effect(perturbation)
    if not bound.samples_edges:
        return effect
    own = mean_effect(unchanged)
    return effect._replace(
        kld=excess(effect.kld, own.kld), flipped=excess(effect.flipped, own.flipped)
    )


def excess(total: Tensor, own: Tensor) -> Tensor:
    """What a perturbation adds to the model's own randomness. Cutting at zero keeps the mean."""
    added = (total - own).clamp(min=0)
    return added * ((total - own).mean().clamp(min=0) / added.mean().clamp(min=1e-30))


def unchanged(data: Any) -> Any:
    return data
