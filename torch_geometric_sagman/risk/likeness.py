"""Whole graphs share no edges, so each borrows from those with like inputs and outputs."""

import torch
from torch import Tensor

_LANDMARKS = 256
# The last one is as good as no smoothing.
_PENALTIES = (1, 3, 10, 30, 100, 1e4)


class Likeness:
    """Kernel ridge regression with a Laplacian kernel, by Nyström's approximation."""

    def __init__(self, points: Tensor, signal: Tensor) -> None:
        spans = points.amax(dim=0) - points.amin(dim=0)
        scaled = points / spans.where(spans > 0, 1)
        joined = torch.cat([_unit_radius(scaled), _unit_radius(signal)], dim=1)
        landmarks = joined[torch.linspace(0, len(joined) - 1, min(len(joined), _LANDMARKS)).long()]
        values, vectors = torch.linalg.eigh((-torch.cdist(landmarks, landmarks)).exp())
        whitening = vectors / values.clamp(min=1e-6).sqrt()
        basis = torch.cdist(joined, landmarks).neg_().exp_() @ whitening
        self._variances, axes = torch.linalg.eigh(basis.T @ basis)
        self._basis = basis @ axes

    def from_others(self, target: Tensor) -> Tensor:
        """The leave-one-out fit to `target` [rows, k], with the penalty that makes it best."""
        loadings, fits = self._basis.T @ target.double(), []
        for penalty in _PENALTIES:
            shrinkage = 1 / (self._variances + penalty)[:, None]
            leverage = self._basis.square() @ shrinkage
            fits.append((self._basis @ (shrinkage * loadings) - leverage * target) / (1 - leverage))
        return min(fits, key=lambda fit: float((fit - target).norm())).to(target.dtype)


def _unit_radius(points: Tensor) -> Tensor:
    centered = points.double() - points.double().mean(dim=0)
    return centered / (float(centered.norm()) / len(points) ** 0.5 or 1.0)
