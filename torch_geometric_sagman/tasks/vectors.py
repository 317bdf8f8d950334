"""Plain numbers: regression values and embeddings."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._support.checks import check_finite
from .._support.naming import Names
from .._support.precision import to_float64
from ..manifold.spaces import Points, Space
from .base import SmoothTask
from .forms import as_matrix, in_unit_range
from .reading import Reading
from .targets import Targets

# As a share of the outputs' standard deviation over the rows.
_DEFAULT_TOLERANCE = 0.25
# Keeps what is only rounding from being blown up into a signal.
_LEAST_SPREAD = 0.01
_ROUNDING = 1e-6
_HARMLESS_SHARE = 0.25
_NUDGE = 1e-3


@dataclass(frozen=True, kw_only=True, repr=False)
class _Vectors(SmoothTask):
    """Squared distance in units of `scale`. A decision is a value, and holds within `tolerance`."""

    center: float | tuple[float, ...] = 0.0
    scale: float | tuple[float, ...] = 1.0

    def read(self, outputs: Tensor, name: str = "outputs") -> Tensor:
        values = _flat(outputs, name)
        check_finite(name, values.detach())
        return values

    def signal(self, values: Tensor) -> Tensor:
        return self._scaled(values - _like(self.center, values))

    def from_signal(self, signal: Tensor, clean: Tensor) -> Tensor:
        return signal * _like(self.scale, signal) + _like(self.center, signal)

    def space(self, values: Tensor, power: float) -> Space:
        return Points(self.signal(values))

    def divergence(self, clean: Tensor, values: Tensor) -> Tensor:
        return self._scaled(values - clean).square().sum(dim=-1)

    def similarity(self, clean: Tensor, values: Tensor) -> Tensor:
        return torch.cosine_similarity(clean, values, dim=-1).clamp(max=1)

    def noise_divergence(self, values: Tensor, root: Tensor) -> Tensor:
        return root.square().sum().expand(len(values))

    def softness(self, values: Tensor) -> Tensor:
        return values.new_full((len(values),), values.size(1))

    def decide(self, values: Tensor) -> Tensor:
        return values

    def baselines(self, values: Tensor, degree: Tensor) -> dict[str, Tensor]:
        distance = self.divergence(values.mean(dim=0), values)
        return {
            "distance from the mean": distance,
            "distance / (degree + 1)": distance / (degree + 1),
        }

    def groups(self, values: Tensor, bands: int = 4) -> Tensor:
        """Quantiles of the column that varies most."""
        signal = self.signal(values)
        ranks = signal[:, signal.var(dim=0, correction=0).argmax()].argsort().argsort()
        return ranks * bands // len(values)

    def _scaled(self, move: Tensor) -> Tensor:
        return move / _like(self.scale, move)


@dataclass(frozen=True, kw_only=True, repr=False)
class Embedding(_Vectors):
    """A point, which changes when it moves further than `tolerance` in any direction."""

    kind = "embedding"

    @classmethod
    def suits(cls, outputs: Tensor, targets: Targets, reading: Reading) -> bool:
        return reading.return_type == "embedding"

    @classmethod
    def of(cls, outputs: Tensor, targets: Targets, reading: Reading, name: str) -> "Embedding":
        if isinstance(reading.tolerance, tuple):
            raise ValueError("An embedding's `tolerance` is one distance, not one for each column.")
        return cls(return_type="embedding", tolerance=reading.tolerance)  # type: ignore[arg-type]

    def fitted(self, outputs: Tensor, values: Tensor) -> "Embedding":
        spread = float((values - values.mean(dim=0)).norm())
        radius = max(spread, _LEAST_SPREAD * float(values.norm())) / len(values) ** 0.5 or 1.0
        tolerance = self.tolerance or _DEFAULT_TOLERANCE * radius
        return replace(self, center=_plain(values.mean(dim=0)), scale=radius, tolerance=tolerance)

    def disturbed(self, values: Tensor, decision: Tensor) -> Tensor:
        """Any new edge moves an embedding, and only what reads it knows whether that matters."""
        return values.new_zeros(len(values), dtype=torch.bool)

    def leads(self, values: Tensor, decision: Tensor) -> Tensor:
        distance = (values - decision).norm(dim=1, keepdim=True)
        return self._scaled(_like(self.tolerance, values) - distance)

    def loss(self, values: Tensor, decision: Tensor) -> Tensor:
        """From just beyond the point, so that at the point itself it rises towards the centre."""
        outwards = decision - _like(self.center, values)
        return super().loss(values, decision + _NUDGE * outwards)

    def prediction(self, values: Tensor) -> Tensor:
        return values.new_empty(len(values), 0, dtype=torch.long)

    def _describe(self) -> str:
        return "an embedding"


@dataclass(frozen=True, kw_only=True, repr=False)
class Regression(_Vectors):
    """Quantities in units of their own, which change when any moves beyond its `tolerance`."""

    kind = "regression"
    has_truth = True

    @classmethod
    def suits(cls, outputs: Tensor, targets: Targets, reading: Reading) -> bool:
        if reading.says_values or reading.says_decisions:
            return reading.says_values
        if outputs.numel() != targets.values.numel() or not outputs.is_floating_point():
            return False
        if targets.are_zero_or_one or (targets.width > 1 and targets.classes is not None):
            return False
        values = _flat(outputs, "outputs")
        if targets.are_predicted_by(values):
            return True
        if reading.return_type == "raw":
            return False
        if targets.classes is not None:
            # Whole numbers are classes unless they are many, and stored as floats.
            return targets.is_float and len(targets.classes.unique()) > 4
        if in_unit_range(targets.values) and targets.are_predicted_by(values.sigmoid()):
            raise ValueError(
                "`data.y` is continuous, but the outputs fit it only after a sigmoid. "
                "Say `return_type='raw'` for logits, or `return_type='regression'`."
            )
        return True

    @classmethod
    def of(cls, outputs: Tensor, targets: Targets, reading: Reading, name: str) -> "Regression":
        width = outputs[:1].numel()
        if isinstance(reading.tolerance, tuple) and len(reading.tolerance) != width:
            raise ValueError(
                f"`tolerance` must be one number, or one for each of the {width} columns, "
                f"got {len(reading.tolerance)}."
            )
        return cls(return_type="regression", tolerance=reading.tolerance)  # type: ignore[arg-type]

    def fitted(self, outputs: Tensor, values: Tensor) -> "Regression":
        size = values.square().mean(dim=0).sqrt()
        spread = values.std(dim=0, correction=0)
        # A spread far below the size is usual here, as in years, unless it is only rounding.
        unit = spread.where(spread > _ROUNDING * size, size)
        unit = unit.where(unit > 0, 1)
        tolerance = self.tolerance or _plain(_DEFAULT_TOLERANCE * unit)
        scale = _plain(unit * len(unit) ** 0.5)
        return replace(self, center=_plain(values.mean(dim=0)), scale=scale, tolerance=tolerance)

    def leads(self, values: Tensor, decision: Tensor) -> Tensor:
        move, tolerance = values - decision, _like(self.tolerance, values)
        return torch.cat([self._scaled(tolerance - move), self._scaled(tolerance + move)], dim=1)

    def disturbed(self, values: Tensor, decision: Tensor) -> Tensor:
        """Any move may add to the error, so far less than the tolerance is allowed."""
        return self.changed(decision + (values - decision) / _HARMLESS_SHARE, decision)

    def loss(self, values: Tensor, decision: Tensor) -> Tensor:
        """Towards one side, as the two would cancel at the value itself."""
        return -self.leads(values, decision).min(dim=1).values

    def prediction(self, values: Tensor) -> Tensor:
        return values.squeeze(1).float()

    def name_predictions(
        self, prediction: Tensor, rows: Tensor, names: Names
    ) -> Tensor | list[str]:
        if prediction.dim() == 1:
            return prediction[rows]
        return super().name_predictions(prediction, rows, names)

    def can_be_judged_by(self, targets: Targets, values: Tensor) -> bool:
        return targets.values.shape == values.shape

    def truth(self, targets: Targets, values: Tensor) -> tuple[Tensor, Tensor]:
        if not self.can_be_judged_by(targets, values):
            return super().truth(targets, values)
        truth = targets.values.to(values.device)
        return truth.where(truth.isfinite(), values), truth.isfinite().any(dim=1)

    def _describe(self) -> str:
        tolerances = ", ".join(f"{each:.3g}" for each in np.ravel(np.array(self.tolerance))[:5])
        return f"regression values, with a tolerance of {tolerances}"


def _flat(outputs: Tensor, name: str) -> Tensor:
    return to_float64(as_matrix(outputs.reshape(len(outputs), math.prod(outputs.shape[1:])), name))


def _like(numbers: Any, values: Tensor) -> Tensor:
    return torch.tensor(numbers, dtype=values.dtype).to(values.device)


def _plain(numbers: Tensor) -> float | tuple[float, ...]:
    return tuple(numbers.tolist()) if len(numbers) > 1 else float(numbers)
