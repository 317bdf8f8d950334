"""Notice when a pass changes tensors that `Isolation` cannot restore."""

import gc
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy

from .._support.describe import get_closure_values

_LIBRARIES = ("torch", "torch_geometric", "torch_geometric_sagman", "torchmetrics")
_LIGHTNING_PACKAGES = ("lightning", "lightning_fabric", "pytorch_lightning")
_MAX_DEPTH, _MAX_REFERENCES = 3, 1000


def is_library_type(cls: type) -> bool:
    """Return whether `cls` is defined in torch, PyG, Lightning or this package."""
    return cls.__module__.partition(".")[0] in _LIBRARIES + _LIGHTNING_PACKAGES


class StateSnapshot:
    """The identity and the version of the weights, and of the arrays that user code refers to."""

    def __init__(self, model: Module, forward_fn: Callable[..., Any] | None) -> None:
        self._model, self._forward_fn = model, forward_fn
        # Holding the arrays prevents the reuse of their ids.
        self._arrays = list(self._iter_arrays())
        self._versions = list(map(_get_version, self._arrays))

    def has_changed(self) -> bool:
        return list(map(_get_version, self._iter_arrays())) != self._versions

    def _iter_arrays(self) -> Iterator[Any]:
        yield from self._model.parameters()
        modules = [module for module in self._model.modules() if not is_library_type(type(module))]
        classes = dict.fromkeys(cls for module in modules for cls in type(module).__mro__[:-1])
        owners = [*modules, *(cls for cls in classes if not is_library_type(cls))]
        for value in [self._forward_fn, *(v for owner in owners for v in vars(owner).values())]:
            yield from _iter_reachable_arrays(value, _MAX_DEPTH)


def _iter_reachable_arrays(value: Any, depth: int) -> Iterator[Any]:
    if isinstance(value, Tensor | np.ndarray):
        yield value
    elif depth and not isinstance(value, Module | ModuleType | type):
        for reference in _get_references(value)[:_MAX_REFERENCES]:
            yield from _iter_reachable_arrays(reference, depth - 1)


def _get_references(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        global_values = [value.__globals__.get(name) for name in value.__code__.co_names]
        return global_values + get_closure_values(value)
    return [] if is_library_type(type(value)) else gc.get_referents(value)


def _get_version(array: Any) -> tuple[int, int]:
    has_counter = isinstance(array, Tensor) and not (is_lazy(array) or array.is_inference())
    return id(array), array._version if has_counter else 0
