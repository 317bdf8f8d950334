"""The rankings that a score has to beat."""

import torch
from torch import Tensor

from ..perturb.standard import StandardPerturbation
from ..running.bound import BoundPredictor
from ..running.effects import Effect, measure_effect
from ..scoring.result import StabilityResult
from ..tasks.base import Task


def free_baselines(task: Task, values: Tensor, degree: Tensor, seed: int) -> dict[str, Tensor]:
    """Each is signed so that higher means less stable."""
    return task.baselines(values, degree.double()) | {
        "degree": -degree,
        "random": torch.rand(len(degree), generator=torch.Generator().manual_seed(seed)),
    }


def monte_carlo(bound: BoundPredictor, result: StabilityResult) -> Effect | None:
    """The plain sums over the parts of the standard perturbation, with as many passes in all."""
    if not result.passes:
        return None
    named = StandardPerturbation(result.config).parts(bound.graphs.example)
    parts = [part for name, part in named.items() if name not in result.unmeasured]
    effects = [measure_effect(bound, part, result.passes // len(parts)) for part in parts]
    return Effect(*(torch.stack(each).sum(dim=0) for each in zip(*effects, strict=True)))
