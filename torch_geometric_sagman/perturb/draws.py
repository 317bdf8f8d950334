"""Random numbers on a device, from a perturbation's own stream."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


class Draws:
    def __init__(self, stream: np.random.Generator, device: torch.device) -> None:
        # Meta tensors have no generator of their own, and take the CPU's.
        generator = torch.Generator("cpu" if device.type == "meta" else device)
        generator.manual_seed(int(stream.integers(2**62)))
        self._options: dict[str, Any] = {"generator": generator, "device": device}

    def permutation(self, count: int) -> Tensor:
        return torch.randperm(count, **self._options)

    def below(self, limits: Tensor) -> Tensor:
        """An integer from 0 up to each of `limits`."""
        return torch.randint(2**62, limits.shape, **self._options) % limits

    def integers(self, limit: int, count: int) -> Tensor:
        return torch.randint(max(limit, 1), (count,), **self._options)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, dtype=torch.float32, **self._options)

    def normal(self, like: Tensor) -> Tensor:
        """The same numbers in any precision."""
        return torch.randn(like.shape, dtype=torch.float32, **self._options).to(like.dtype)
