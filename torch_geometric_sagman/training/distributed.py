"""Keep gradients equal across ranks when the loss has a `backward()` of its own."""

from typing import Any

import torch
import torch.distributed as dist
from torch.autograd import Variable
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel


class GradientSynchronizer:
    """Averages the gradients after any backward pass that left them unequal across ranks.

    `DistributedDataParallel` reduces only the first backward pass after its own forward pass. The
    loss runs the wrapped module, so a separate backward pass would escape that reduction.
    """

    def __init__(self, model: DistributedDataParallel) -> None:
        self._model, self._is_queued = model, False
        self._parameters = [
            parameter for parameter in model.parameters() if parameter.requires_grad
        ]
        self._handles: list[Any] = []
        self._version = 0

    @classmethod
    def from_model(cls, model: Module) -> "GradientSynchronizer | None":
        wrappers = (m for m in model.modules() if isinstance(m, DistributedDataParallel))
        return next(map(cls, wrappers), None)

    def register_hooks(self) -> None:
        """Watch the backward passes until the next optimizer step."""
        self._remove_hooks()
        self._version, self._is_queued = self._get_version(), False
        self._handles = [
            parameter.register_post_accumulate_grad_hook(self._queue_synchronization)
            for parameter in self._parameters
        ]

    def _get_version(self) -> int:
        return sum(parameter._version for parameter in self._parameters)

    def _remove_hooks(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    def _queue_synchronization(self, _: Any) -> None:
        if self._is_queued or not self._model.require_backward_grad_sync:
            return
        self._is_queued = True
        # Queued from a callback, it runs after the reducer's own callback.
        queue_callback = Variable._execution_engine.queue_callback
        queue_callback(lambda: queue_callback(self._synchronize))

    @torch.no_grad()
    def _synchronize(self) -> None:
        self._is_queued = False
        if self._get_version() != self._version:
            self._remove_hooks()
            return
        group = self._model.process_group
        gradients = [p.grad for p in self._parameters if p.grad is not None]
        checksum = torch.stack([gradient.sum(dtype=torch.float64) for gradient in gradients])
        extremes = torch.stack([checksum.abs().sum(), -checksum.abs().sum()])
        dist.all_reduce(extremes, dist.ReduceOp.MAX, group)
        if extremes[0] != -extremes[1]:
            for gradient in gradients:
                dist.all_reduce(gradient.div_(dist.get_world_size(group)), group=group)
