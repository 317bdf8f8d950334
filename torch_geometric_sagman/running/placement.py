"""Give a model its own copy of a graph, on its device."""

import copy
from collections.abc import Container
from functools import partial
from itertools import chain
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_leaves, tree_map_only
from torch_geometric.typing import SparseTensor

from ..graphs.adjacency import ADJACENCY_KEYS

# Which floats are cast to the precision of the weights. The first that works is kept.
Casting = Literal["none", "features", "all"]

_FEATURES = ("x", "edge_weight", "edge_attr", *ADJACENCY_KEYS)


def reference_weight(model: Module) -> Tensor | None:
    weights = chain(model.parameters(), model.buffers())
    return next((weight for weight in weights if weight.is_floating_point()), None)


def castings_for(data: Any, reference: Tensor | None) -> list[Casting]:
    """An attribute may be wider than the weights on purpose, as time stamps are."""
    if reference is None:
        return ["none"]
    differing = {
        key
        for store in data.stores
        for key, value in store.items()
        if _may_hold_tensors(value)
        and any(_differs(each, reference.dtype) for each in tree_leaves(value))
    }
    castings: list[Casting] = ["none"]
    if differing & set(_FEATURES):
        castings.append("features")
    if differing - set(_FEATURES):
        castings.append("all")
    return castings


def place(
    data: Any, keys: Container[str] | None, reference: Tensor | None, casting: Casting
) -> Any:
    """Copy the attributes `keys`, or all, as the model may edit them in place."""
    device = None if reference is None else reference.device

    def copied(key: str, value: Any) -> Any:
        is_cast = reference is not None and (
            casting == "all" or (casting == "features" and key in _FEATURES)
        )
        dtype = reference.dtype if is_cast and _differs(value, reference.dtype) else None  # type: ignore[union-attr]
        if isinstance(value, SparseTensor):
            moved = value.clone().to(device or value.device())
            return moved if dtype is None else moved.to(dtype)
        return value.to(device, dtype, copy=True)

    result = copy.copy(data)
    for store in result.stores:
        for key, value in list(store.items()):
            if keys is None or key in keys:
                if _may_hold_tensors(value):
                    store[key] = tree_map_only((Tensor, SparseTensor), partial(copied, key), value)
            else:
                del store[key]
    return result


def _may_hold_tensors(value: Any) -> bool:
    """A list of names or numbers can be as long as the graph, and is not searched."""
    return not (isinstance(value, list) and value and isinstance(value[0], str | int | float))


def _differs(value: Any, dtype: torch.dtype) -> bool:
    if isinstance(value, SparseTensor):
        return value.dtype().is_floating_point and value.dtype() != dtype
    return isinstance(value, Tensor) and value.is_floating_point() and value.dtype != dtype
