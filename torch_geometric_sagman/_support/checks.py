"""Argument checks whose messages name the argument, the rule and the value received."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor


def check_integer(name: str, value: Any, minimum: int, maximum: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"`{name}` must be an integer of at least {minimum}, got {value!r}.")
    if int(value) > maximum:
        raise ValueError(f"`{name}` must be at most {maximum:,}, got {int(value):,}.")
    return int(value)


def check_number(
    name: str, value: Any, maximum: float = math.inf, *, positive: bool = False
) -> float:
    """Accept a finite number from zero, or above zero if `positive`, up to `maximum`."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (math.isfinite(number) and 0 <= number <= maximum) or (positive and number == 0):
        lower = "above 0" if positive else "of at least 0"
        upper = f" and at most {maximum:g}" if maximum < math.inf else ""
        raise ValueError(f"`{name}` must be a number {lower}{upper}, got {value!r}.")
    return number


def check_option(name: str, value: Any, options: Sequence[Any]) -> Any:
    if value not in options:
        listed = ", ".join(map(repr, options))
        raise ValueError(f"`{name}` must be one of {listed}, got {value!r}.")
    return options[options.index(value)]


def check_device(device: Any) -> torch.device:
    try:
        return torch.zeros((), dtype=torch.float64, device=device).device
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"`device` must be an available device that has float64, got {device!r}."
        ) from error


def check_tensor(name: str, value: Any, *, detach: bool = True) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(
            f"`{name}` must be a tensor, got {type(value).__name__}. "
            "Convert it with `torch.as_tensor`."
        )
    if value.is_complex():
        raise TypeError(f"`{name}` must be real. Split it with `torch.view_as_real`.")
    return value.detach() if detach else value


def check_finite(name: str, values: Tensor) -> None:
    # NaN and infinity both surface in the extremes, which need no temporary array.
    if values.numel() and not torch.stack(values.aminmax()).isfinite().all():
        raise ValueError(f"`{name}` holds NaN or infinite values. Impute or remove them.")


def check_node_ids(name: str, ids: Tensor, num_nodes: int) -> None:
    if ids.is_floating_point() or ids.dtype == torch.bool:
        raise ValueError(f"`{name}` must hold integer node ids, got {ids.dtype}. Use `.long()`.")
    if ids.numel() and not 0 <= int(ids.min()) <= int(ids.max()) < num_nodes:
        raise ValueError(
            f"`{name}` holds node ids from {int(ids.min())} to {int(ids.max())}, but there are "
            f"{num_nodes} nodes. Number them from 0 to {num_nodes - 1}."
        )


def node_ids_of(name: str, nodes: Any, num_nodes: int) -> Tensor:
    """Read one id, several in their order, or a boolean mask, as ids on the CPU."""
    nodes = torch.atleast_1d(torch.as_tensor(nodes)).cpu()
    if nodes.dtype == torch.bool or nodes.dim() != 1:
        return node_mask(name, nodes, num_nodes).nonzero().flatten()
    if len(nodes):
        check_node_ids(name, nodes, num_nodes)
    return nodes.long()


def node_mask(name: str, nodes: Tensor | None, num_nodes: int) -> Tensor:
    """Read a boolean mask or a vector of node ids as a CPU mask. `None` is every node."""
    if nodes is None:
        return torch.ones(num_nodes, dtype=torch.bool)
    nodes = check_tensor(name, nodes).cpu()
    if nodes.dim() != 1 or (nodes.dtype == torch.bool and len(nodes) != num_nodes):
        raise ValueError(
            f"`{name}` must be a boolean mask of shape [{num_nodes}] or a vector of node ids, "
            f"got shape {list(nodes.shape)}."
        )
    if nodes.dtype == torch.bool:
        return nodes
    check_node_ids(name, nodes, num_nodes)
    if len(nodes.unique()) < len(nodes):
        raise ValueError(
            f"`{name}` repeats node ids. If it is a mask of zeros and ones, use `.bool()`."
        )
    return torch.zeros(num_nodes, dtype=torch.bool).index_fill_(0, nodes.long(), True)
