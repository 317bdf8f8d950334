"""Run a model in evaluation mode, and leave it exactly as it was."""

import copy
import random
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import Enum
from types import MethodType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.jit import ScriptModule
from torch.nn import DataParallel, Module, Parameter
from torch.nn.parallel import DistributedDataParallel
from torch.nn.parameter import is_lazy
from torch.utils._pytree import tree_leaves
from torch_geometric.typing import SparseTensor

from .state_detection import is_library_type

SHARDED = (
    "The model's weights are sharded among ranks, as by FSDP, so no rank can run it alone. "
    "Load its full state dict into a plain copy of the model, and pass that to `analyze`."
)

_TORCHS_OWN = vars(Module()).keys() - {"_buffers", "_parameters"}
_NUMPY_AND_PYTHON_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_CAN_HOLD_STATE = (
    *(Tensor, SparseTensor, torch.Generator, tuple, list, dict, set, deque),
    *_NUMPY_AND_PYTHON_GENERATORS,
)
# Longer containers are tables, such as a vocabulary, and are not searched for tensors.
_LONGEST_STATE = 1000


class Isolation:
    """For each pass, the model's attributes are swapped for stand-ins, and `cached` layers emptied.

    Tensors are copied too, unless the first pass shows that the model edits none in place.
    """

    def __init__(self, model: Module) -> None:
        self._model = model
        self._edits_in_place: bool | None = None
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._object_copies: dict[int, Any] = {}
        classes = {type(module) for module in model.modules()}
        self._user_packages = {"__main__"} | {
            cls.__module__.partition(".")[0] for cls in classes if not is_library_type(cls)
        }

    @contextmanager
    def __call__(self) -> Iterator[Module]:
        """Yield the module to run, which under `torch.enable_grad()` is a replica of the model."""
        with ExitStack() as stack:
            stack.callback(self._copies.clear)
            stack.callback(self._object_copies.clear)
            # Casts that autocast caches in a pass without gradients would serve training too.
            stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
            torch.set_autocast_cache_enabled(False)
            for module in self._model.modules():
                if isinstance(module, ScriptModule):
                    self._isolate_scripted(module, stack)
                else:
                    self._isolate(module, stack)
            self._model.eval()
            yield _replicate(self._model) if torch.is_grad_enabled() else self._model
            if self._edits_in_place is None:
                self._edits_in_place = not all(_is_same(*pair) for pair in self._copies.values())

    def _isolate(self, module: Module, stack: ExitStack) -> None:
        state = vars(module)
        own: list[Any] = [*module._parameters.values(), *module._buffers.values()]
        if any(map(is_lazy, own)):
            # A first pass finishes building a lazy module, which cannot be undone.
            stack.callback(setattr, module, "training", module.training)
            return
        saved = dict(state)
        stack.callback(state.update, saved)
        stack.callback(state.clear)
        for name in saved.keys() - _TORCHS_OWN:
            if self._can_hold_state(saved[name]) and not name.endswith("_hooks"):
                state[name] = None if _is_cache(module, name) else self._stand_in(saved[name])
        if isinstance(module, DataParallel | DistributedDataParallel):
            # A `forward_fn` calls the wrapper, which would split the graph or wait for other ranks.
            state["forward"] = module.module

    def _can_hold_state(self, value: Any) -> bool:
        return isinstance(value, _CAN_HOLD_STATE) or self._is_state_object(value)

    def _is_state_object(self, value: Any) -> bool:
        """Return whether `value` is a record or an instance of one of the user's own classes."""
        if isinstance(value, Module | Enum | type) or not hasattr(value, "__dict__"):
            return False
        if any(map(is_library_type, type(value).__mro__)):
            return False
        package = type(value).__module__.partition(".")[0]
        return isinstance(value, SimpleNamespace | Namespace) or package in self._user_packages

    def _isolate_scripted(self, module: ScriptModule, stack: ExitStack) -> None:
        """TorchScript keeps the attributes on its C++ side."""
        compiled: Any = module._c
        listing: Any = torch._C._jit_debug_module_iterators(compiled)  # type: ignore[attr-defined]
        for name, value in listing["named_attributes"]:
            if not isinstance(value, torch._C.ScriptModule):
                stack.callback(compiled.setattr, name, value)
                compiled.setattr(name, None if _is_cache(module, name) else self._stand_in(value))

    def _stand_in(self, value: Any) -> Any:
        if isinstance(value, Tensor | torch.Generator):
            return self._copy_of(value)
        if isinstance(value, _NUMPY_AND_PYTHON_GENERATORS):
            return copy.deepcopy(value)
        if self._is_state_object(value) and not isinstance(value, _CAN_HOLD_STATE):
            return self._copy_state_object(value)
        if type(value) is tuple and len(value) <= _LONGEST_STATE:
            return tuple(map(self._stand_in, value))
        if not isinstance(value, list | dict | set | deque):
            return value
        result: Any = copy.copy(value)
        if isinstance(value, list | dict | deque) and len(value) <= _LONGEST_STATE:
            for key in value if isinstance(value, dict) else range(len(value)):
                result[key] = self._stand_in(value[key])
        return result

    def _copy_state_object(self, value: Any) -> Any:
        if id(value) not in self._object_copies:
            # Registered before its attributes are visited, because they may refer back to it.
            duplicate = self._object_copies[id(value)] = copy.copy(value)
            attributes = {name: self._stand_in(item) for name, item in vars(value).items()}
            if duplicate is not value:
                vars(duplicate).update(attributes)
        return self._object_copies[id(value)]

    def _copy_of(self, value: Tensor | torch.Generator) -> Any:
        if isinstance(value, torch.Generator):
            return value.clone_state()
        is_trained = value.requires_grad and value.is_leaf
        # Training may update running statistics in place before the backward pass reads them.
        is_updated = torch.is_grad_enabled() and value.dim() <= 1 and not value.requires_grad
        is_shareable = self._edits_in_place is False and not is_updated
        if is_shareable or is_trained or value.layout != torch.strided:
            return value
        if id(value) not in self._copies:
            copied = value.detach().clone()
            copied = Parameter(copied, False) if isinstance(value, Parameter) else copied
            self._copies[id(value)] = value, copied
        return self._copies[id(value)][1]


def _replicate(model: Module) -> Module:
    """Return a copy of the module tree that shares the parameters and the current attributes.

    Activation checkpointing calls modules again in the backward pass, when the model is back in
    training mode. It then calls the replicas, which keep the state of the forward pass.
    """
    modules = [module for module in model.modules() if not isinstance(module, ScriptModule)]
    replicas = {id(module): object.__new__(type(module)) for module in modules}

    def redirect(value: Any) -> Any:
        if isinstance(value, MethodType) and id(value.__self__) in replicas:
            return MethodType(value.__func__, replicas[id(value.__self__)])
        return replicas.get(id(value), value)

    for module in modules:
        state = {name: redirect(value) for name, value in vars(module).items()}
        state["_modules"] = {name: redirect(child) for name, child in module._modules.items()}
        vars(replicas[id(module)]).update(state)
    return redirect(model)


def copy_model(model: Module) -> Module:
    """`deepcopy`, which by itself fails on a kept CSR matrix or a kept activation."""
    kept = tree_leaves([vars(module) for module in model.modules()])
    awkward = (
        each
        for each in kept
        if isinstance(each, Tensor) and not (each.is_leaf and each.layout == torch.strided)
    )
    return copy.deepcopy(model, {id(each): each.detach().clone() for each in awkward})


def check_unsharded(model: Module) -> None:
    # Importing FSDP is slow, and a model that uses it has done so.
    fsdp = sys.modules.get("torch.distributed.fsdp")
    sharded = (fsdp.FullyShardedDataParallel, fsdp.FSDPModule) if fsdp else ()
    if any(isinstance(module, sharded) for module in model.modules()):
        raise ValueError(SHARDED)


def _is_cache(module: Module, name: str) -> bool:
    return name.startswith("_cached") and bool(getattr(module, "cached", False))


def _is_same(original: Tensor, copied: Tensor) -> bool:
    """A write that happened to change nothing still counts."""
    is_unwritten = copied.is_inference() or copied._version == 0
    return is_unwritten and torch.equal(original, copied)
