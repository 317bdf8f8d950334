"""Recognise the outputs of one model in the results of different functions."""

from typing import NamedTuple

import torch
from torch import Tensor

from .base import Task

# Wide enough for another device or summation order, and far below the effect of retraining.
_TOLERANCE = 0.01
_MAX_MISMATCH_FRACTION = 0.01


class OutputSignature(NamedTuple):
    """The `task`, `prediction` and `confidence` of a model, as in `StabilityResult`."""

    task: Task
    prediction: Tensor
    confidence: Tensor

    def matches(self, other: "OutputSignature") -> bool:
        """Return whether both describe the same model and threshold on the same samples."""
        task, other_task = self.task, other.task
        if (task.kind, self.prediction.shape) != (other_task.kind, other.prediction.shape):
            return False
        if (task.threshold or 0.5) != (other_task.threshold or 0.5):
            return False
        if task.kind == "embedding":
            # A result stores only the mean and the radius of an embedding.
            moments = [_get_moments(task), _get_moments(other_task)]
            return bool(torch.dist(moments[0], moments[1]) <= _TOLERANCE * moments[0][-1])

        predictions = [signature.prediction.double() for signature in (self, other)]
        tolerance = 0.0
        if self.prediction.is_floating_point():
            tolerance = _TOLERANCE * predictions[0].std(dim=0, correction=0)  # type: ignore[assignment]
        differs = (predictions[0] - predictions[1]).abs() > tolerance
        differs = differs.view(len(differs), -1).any(dim=1)
        if len(self.confidence) == len(other.confidence) > 0:
            differs |= (self.confidence - other.confidence).abs() > _TOLERANCE
        return float(differs.double().mean()) <= _MAX_MISMATCH_FRACTION


def _get_moments(task: Task) -> Tensor:
    center, scale = getattr(task, "center", 0.0), getattr(task, "scale", 1.0)
    return torch.cat([torch.tensor(center).flatten(), torch.tensor([scale])])
