"""Feature noise that is cheap enough for every training step."""

import torch
from torch import Tensor

from .._support.limits import check_memory
from ..graphs.features import SPARSE_DENSITY
from ..perturb.draws import Draws
from ..perturb.standard import StandardNoise, holds_codes

# Nodes share this many noise vectors, as fresh numbers for all would cost more than a pass.
_VECTORS = 512


class TrainingNoise(StandardNoise):
    """Every column gets the same noise as a share of its range, so that rare words get some too."""

    def _draw(self, x: Tensor, chosen: Tensor | None, draws: Draws) -> Tensor:
        if holds_codes(x):
            return super()._draw(x, chosen, draws)
        check_memory("Noise on every entry of `data.x`", 4 * x.numel(), "Pass a `perturbation`.")
        dense = x.to_dense()
        span = dense.amax(dim=0) - dense.amin(dim=0)
        sample = dense[draws.integers(len(x), _VECTORS)]
        if (sample != 0).float().mean() < SPARSE_DENSITY:
            # It is a bag of words, whose columns all have one unit.
            span = span.mean().expand_as(span)
        shares = (sample - sample.mean(dim=0)) / span.where(span > 0, 1)
        scale = self.std * span * shares.float().square().mean().sqrt()
        vectors = draws.normal(sample).mul_(scale)
        noisy = vectors.index_select(0, draws.integers(_VECTORS, len(x))).add_(dense)
        return noisy if x.layout == torch.strided else noisy.to_sparse(layout=x.layout)
