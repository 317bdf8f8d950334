"""Work on long arrays in pieces that suit the device."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

T = TypeVar("T")

# Entries held at once: what stays in a CPU's cache, and what keeps an accelerator busy.
_CPU_ENTRIES, _ACCELERATOR_ENTRIES = 2**19, 2**26


def slab_entries(like: Tensor) -> int:
    return _CPU_ENTRIES if like.is_cpu else _ACCELERATOR_ENTRIES


def by_slab(work: Callable[..., T], *columns: Tensor, width: int) -> T:
    """`work(*columns)`, which treats each row by itself and holds `width` entries for it.

    It returns a tensor, or a tuple of them.
    """
    rows = max(slab_entries(columns[0]) // max(width, 1), 16)
    if len(columns[0]) <= rows:
        return work(*columns)
    parts = map(work, *(each.split(rows) for each in columns))
    return tree_map(lambda *each: torch.cat(each), *parts)
