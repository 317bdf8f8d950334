"""Keep settings that are meant for training away from our own arithmetic."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor


@contextmanager
def full_precision() -> Iterator[None]:
    """Suspend autocast and TF32, under which the eigensolvers could not reach their tolerance."""
    with ExitStack() as stack:
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
        backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
        if any(backend.fp32_precision not in ("ieee", "none") for backend in backends):
            # Callbacks run in reverse, so these undo what restoring the older flag does to both.
            for backend in backends:
                stack.callback(_restore, backend, backend.fp32_precision)
            # torch will not tell the older flag if the backends were set one by one.
            with suppress(RuntimeError):
                older_flag = torch.get_float32_matmul_precision()
                stack.callback(torch.set_float32_matmul_precision, older_flag)
                torch.set_float32_matmul_precision("highest")
            for backend in backends:
                backend.fp32_precision = "ieee"
        yield


def has_float64(device: torch.device) -> bool:
    """Apple's MPS has none."""
    try:
        torch.empty(0, dtype=torch.float64, device=device)
    except TypeError:
        return False
    return True


def to_float64(values: Tensor) -> Tensor:
    """On the same device if it has that type, and else on the CPU."""
    return values.double() if has_float64(values.device) else values.cpu().double()


def are_same_outputs(first: Tensor, second: Tensor) -> bool:
    """Up to the rounding of float32 sums in another order."""
    return torch.allclose(first.double(), second.double(), rtol=2e-5, atol=2e-5)


def _restore(backend: Any, precision: str) -> None:
    """A backend that followed the general setting goes on following it."""
    backend.fp32_precision = "none"
    if backend.fp32_precision != precision:
        backend.fp32_precision = precision
