"""Descriptions that show when stored work has gone stale. PyG compares a transform's `repr`."""

import hashlib
import zlib
from argparse import Namespace
from collections.abc import Iterable, Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data.data import BaseData


def describe(transform: object, **replacements: Any) -> str:
    """List the public settings that are set, without addresses or angle brackets."""
    settings = ", ".join(
        f"{name}={summarize(value, include_code=True)}"
        for name, value in (vars(transform) | replacements).items()
        if value is not None and not name.startswith("_")
    )
    return f"{type(transform).__name__}({settings})"


def summarize(value: Any, *, include_code: bool = False) -> str:
    """Text that is the same in every process, and changes when the value does.

    A function is described by its name, and with `include_code` by a hash of its code too.
    """
    if isinstance(value, partial):
        convert = partial(summarize, include_code=include_code)
        keywords = (f"{name}={convert(argument)}" for name, argument in value.keywords.items())
        return f"{convert(value.func)}({', '.join([*map(convert, value.args), *keywords])})"
    if isinstance(value, torch.nn.Module):
        return f"{type(value).__name__}:{_checksum([*value.parameters(), *value.buffers()])}"
    if isinstance(value, Tensor):
        return _checksum([value])
    if callable(value) and not isinstance(value, BaseData):
        name = getattr(value, "__name__", type(value).__name__).strip("<>")
        if not include_code:
            return name
        return f"{name}:{compute_code_fingerprint(value, include_containers=True)[:8]}"
    return repr(value)


def digest(settings: object, arrays: list[np.ndarray]) -> bytes:
    hashed = hashlib.sha256(repr(settings).encode())
    for array in arrays:
        hashed.update(np.ascontiguousarray(array).data)
    return hashed.digest()


def compute_code_fingerprint(
    function: Any, graphs: Iterable[BaseData] = (), *, include_containers: bool = False
) -> str:
    """Return a hash of `graphs`, the bytecode of `function`, and what it uses from its module.

    Args:
        include_containers: Also hash lists, sets, dict keys, arrays and modules. A training
            function changes those as it runs.
    """
    module = getattr(getattr(function, "func", function), "__module__", None)
    visited: dict[int, Any] = {}

    def iter_leaves(values: list[Any]) -> Iterator[str]:
        for value in values:
            if isinstance(value, bool | int | float | str | bytes | Tensor):
                yield summarize(value)
            elif id(value) not in visited:
                visited[id(value)] = value
                yield from iter_leaves(_get_references(value, module))
                if include_containers:
                    yield from iter_leaves(_get_container_items(value))

    return digest(list(iter_leaves([*graphs, function])), []).hex()


def get_closure_values(function: FunctionType) -> list[Any]:
    """Return the contents of the function's closure cells that are not empty."""
    empty = CellType()
    cells = function.__closure__ or ()
    return [cell.cell_contents for cell in cells if cell != empty]


def _get_references(value: Any, module: str | None) -> list[Any]:
    if isinstance(value, BaseData):
        return [store[key] for store in value.stores for key in sorted(store.keys())]
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, FunctionType | type) and value.__module__ != module:
        return [value.__qualname__]
    if isinstance(value, FunctionType):
        global_values = [value.__globals__.get(name) for name in value.__code__.co_names]
        defaults = value.__defaults__, value.__kwdefaults__
        return [value.__code__, *defaults, *global_values, *get_closure_values(value)]
    if isinstance(value, type):
        return [member for member in vars(value).values() if isinstance(member, FunctionType)]
    if isinstance(value, Namespace) or type(value).__module__ == module:
        return [type(value), getattr(value, "__dict__", None)]
    return []


def _get_container_items(value: Any) -> list[Any]:
    if isinstance(value, list | dict):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, np.ndarray | np.generic):
        return [value.tolist()]
    if isinstance(value, slice | range):
        return [repr(value)]
    return [summarize(value)] if isinstance(value, torch.nn.Module) else []


def _checksum(tensors: Iterable[Tensor]) -> str:
    checksum = 0
    for tensor in tensors:
        content = tensor.detach().cpu().to_dense().flatten().contiguous().view(torch.uint8)
        checksum = zlib.crc32(content.numpy().data, checksum)
    return f"crc32:{checksum:08x}"
