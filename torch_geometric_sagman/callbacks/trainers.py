"""The parts of working with Lightning that have nothing to do with scoring."""

import copy
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor
from torch.nn import Module

from .._support.distributed import across_ranks, split
from .._support.files import exists
from ..graphs.forms import view_of
from ..running.isolation import SHARDED, check_unsharded

T = TypeVar("T")

if TYPE_CHECKING:
    from pytorch_lightning import Callback

    EitherCallback = Callback
else:
    # The two packages have unrelated `Callback` classes, and each Trainer insists on its own.
    _BASES = [import_module("pytorch_lightning").Callback]
    with suppress(ImportError):
        _BASES.append(import_module("lightning.pytorch").Callback)

    class EitherCallback(*_BASES):
        """A callback that `pytorch_lightning` and `lightning.pytorch` both accept."""


def is_trial_run(trainer: Trainer) -> bool:
    return bool(trainer.fast_dev_run)  # type: ignore[attr-defined]


def across_trainer_ranks(trainer: Trainer) -> AbstractContextManager[None]:
    """A process group that is not the trainer's own may be doing something else."""
    return across_ranks() if trainer.world_size > 1 else nullcontext()


def on_rank_zero(trainer: Trainer, work: Callable[[], T]) -> T:
    """Do `work` on one rank and hand all ranks its value, or its error, so that none hangs."""
    with across_trainer_ranks(trainer):
        return split("rank 0's work", lambda job: job(), [work])[0]


def check_strategy(trainer: Trainer) -> None:
    """Under a strategy that shards the weights, even `state_dict()` needs every rank."""
    names = [kind.__name__ for kind in type(trainer.strategy).__mro__]
    shards = any(name.endswith(("FSDPStrategy", "ModelParallelStrategy")) for name in names)
    if shards or getattr(trainer.strategy, "zero_stage_3", False):
        raise ValueError(SHARDED)
    check_unsharded(trainer.lightning_module)


@contextmanager
def on_training_device(trainer: Trainer, module: LightningModule) -> Iterator[None]:
    """Lightning has moved the module back to the CPU by the time a fit ends."""
    device = module.device
    try:
        module.to(trainer.strategy.root_device)
        yield
    finally:
        module.to(device)


def rank_zero_buffers(trainer: Trainer, module: Module) -> dict[str, Tensor]:
    """DDP keeps parameters equal, but each rank's last step leaves buffers of its own."""
    if trainer.world_size == 1:
        return {}
    saved = module.state_dict().keys()
    buffers = {name: each.cpu() for name, each in module.named_buffers() if name in saved}
    return on_rank_zero(trainer, lambda: buffers)


@contextmanager
def borrowed_state(module: LightningModule, state: dict[str, Tensor]) -> Iterator[None]:
    own = {name: copy.deepcopy(each) for name, each in module.state_dict().items() if name in state}
    try:
        unknown = module.load_state_dict(state, strict=False).unexpected_keys
        if unknown and module.strict_loading:
            raise ValueError(f"The checkpoint holds weights that the module lacks: {unknown}.")
        yield
    finally:
        module.load_state_dict(own, strict=False)


@contextmanager
def use_checkpoint(module: LightningModule, checkpoint: dict[str, Any]) -> Iterator[None]:
    """Load `checkpoint` as Lightning does, and restore the weights and attributes on exit."""
    attributes = dict(vars(module))
    registries = {
        name: copy.copy(attributes[name]) for name in ("_modules", "_parameters", "_buffers")
    }
    with borrowed_state(module, module.state_dict()):
        try:
            vars(module).update(registries)
            module.on_load_checkpoint(checkpoint)
            with borrowed_state(module, checkpoint["state_dict"]):
                yield
        finally:
            vars(module).clear()
            vars(module).update(attributes)


def output_folder(trainer: Trainer) -> str:
    """Every rank must ask, as this is a collective call."""
    return trainer.log_dir or trainer.default_root_dir


def unused_stem(folder: str, name: str, *suffixes: str) -> str:
    """Number files as Lightning numbers checkpoints, so that no earlier one is overwritten."""
    stem, version = os.path.join(folder, name), 0
    while any(exists(stem + suffix) for suffix in suffixes):
        version += 1
        stem = os.path.join(folder, f"{name}-v{version}")
    return stem


class ParentNote:
    """A line of text that a training process leaves for the process that launched it.

    Under `ddp_spawn`, `ddp_fork` and `ddp_notebook`, no hook ever runs in the user's process,
    but shared memory reaches it.
    """

    _CAPACITY = 4096

    def __init__(self) -> None:
        self._parent = os.getpid()
        self._bytes = torch.zeros(self._CAPACITY, dtype=torch.uint8, device="cpu").share_memory_()

    def leave(self, text: str) -> None:
        if os.getpid() != self._parent:
            self._bytes.copy_(torch.tensor(list(text.encode().ljust(self._CAPACITY, b"\0"))))

    def take(self) -> str:
        if os.getpid() != self._parent:
            return ""
        text = bytes(self._bytes.tolist()).rstrip(b"\0").decode()
        self._bytes.zero_()
        return text


def data_of(datamodule: Any) -> Any:
    """From PyG's datamodules: the graph, with any validation links, or the validation graphs."""
    if hasattr(datamodule, "train_dataset") and not hasattr(datamodule, "data"):
        return getattr(datamodule, "val_dataset", None) or datamodule.train_dataset
    data = getattr(datamodule, "data", None)
    for stage in ("val", "train"):
        if (links := getattr(datamodule, f"input_{stage}_edges", None)) is not None:
            edge_type, index = links if isinstance(links, tuple) else (None, links)
            labels = getattr(datamodule, f"input_{stage}_labels", None)
            return view_of(data).changed(
                {edge_type: {"edge_label_index": index, "edge_label": labels}}
            )
    return data
