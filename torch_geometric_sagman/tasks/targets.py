"""Read true values, such as `data.y`, in any of their usual forms."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._support.precision import to_float64

UNKNOWN = -1
_FREQUENT = 20


class Targets:
    """`values` [rows, k] in float64, with NaN where unknown; k is 0 without any."""

    def __init__(self, y: Any, num_rows: int) -> None:
        tensor = _as_tensor(y)
        self.is_float = tensor is not None and tensor.is_floating_point()
        if tensor is None or tensor.shape[:1] != (num_rows,) or not num_rows:
            self.values = torch.empty(num_rows, 0, dtype=torch.float64, device="cpu")
        else:
            values = to_float64(tensor.detach().to_dense()).reshape(num_rows, -1)
            self.values = values.where(values.isfinite(), torch.nan)
        self.width = self.values.size(1)

    def only(self, mask: Tensor) -> "Targets":
        """With all other rows unknown."""
        return Targets(
            self.values.where(mask[:, None].to(self.values.device), torch.nan), len(mask)
        )

    @cached_property
    def are_whole(self) -> bool:
        return not (self.values.frac().abs() > 0).any()

    @cached_property
    def are_zero_or_one(self) -> bool:
        """Negative entries mark missing labels."""
        return self.are_whole and not ((self.values > 1) | (self.values < UNKNOWN)).any()

    @cached_property
    def are_multi_hot(self) -> bool:
        return self.are_zero_or_one and bool(((self.values == 1).sum(dim=1) > 1).any())

    @cached_property
    def classes(self) -> Tensor | None:
        """[rows], from class numbers, one-hot rows or soft labels. `None` for anything else."""
        if self.width == 1 and self.are_whole:
            return self.values.flatten().nan_to_num(UNKNOWN).clamp(min=UNKNOWN).long()
        if self.width < 2 or self.are_multi_hot:
            return None
        known = self.values.nan_to_num(0)
        weights = known.clamp(min=0) if self.are_zero_or_one else known
        totals = weights.sum(dim=1)
        if (weights < 0).any() or (((totals - 1).abs() > 1e-3) & (totals != 0)).any():
            return None
        return weights.argmax(dim=1).masked_fill(totals == 0, UNKNOWN)

    @property
    def are_quantities(self) -> bool:
        """They are neither classes nor labels."""
        return self.width > 0 and self.classes is None and not self.are_zero_or_one

    def are_predicted_by(self, outputs: Tensor) -> bool:
        """Whether `outputs`, taken as they are, are nearer than the mean is: an R² above 0."""
        if outputs.shape != self.values.shape:
            return False
        error = (
            (to_float64(outputs.detach()).to(self.values.device) - self.values).square().nansum()
        )
        return bool(error < (self.values - self.values.nanmean(dim=0)).square().nansum())


def read_classes(name: str, labels: Any, num_rows: int) -> Tensor:
    """One class for each row, with -1 for none."""
    classes = Targets(labels, num_rows).classes if num_rows else torch.empty(0, dtype=torch.long)
    if classes is None:
        raise ValueError(
            f"`{name}` must hold one integer class, or a one-hot row, for each of the {num_rows} "
            f"nodes, got shape {list(getattr(labels, 'shape', []))}."
        )
    return classes


def without_unknown_class(classes: Tensor, predictions: Tensor) -> Tensor:
    """Where only predicted classes are at hand, find the label that means "unknown".

    It is the highest, is never predicted though it is frequent, and either leaves a gap or is
    the commonest.
    """
    labels, counts = classes[classes >= 0].unique(return_counts=True)
    if len(labels) < 2 or counts[-1] < _FREQUENT:
        return classes
    highest, others = int(labels[-1]), max(int(labels[-2]), int(predictions.max()), 1)
    stands_apart = highest > others + 1 or (highest > others and counts[-1] == counts.max())
    return classes.masked_fill(classes == highest, UNKNOWN) if stands_apart else classes


def _as_tensor(y: Any) -> Tensor | None:
    if isinstance(y, Tensor):
        return None if y.is_complex() else y
    array = np.asarray(y)
    return torch.from_numpy(array.copy()) if array.dtype.kind in "biuf" else None
