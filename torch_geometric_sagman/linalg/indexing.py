"""Sorting, grouping and hashing of integers, on any device."""

import torch
from torch import Tensor

# The multipliers of SplitMix64, as signed integers.
_MIXERS = (-0x40A7B892E31B1A47, -0x6B2FB644ECCEEE15)


def scramble(keys: Tensor) -> Tensor:
    """A hash after SplitMix64, with integers that wrap around."""
    for mixer in _MIXERS:
        keys = keys * mixer
        keys = keys.bitwise_xor_(keys >> 31)
    return keys


def places_of(mask: Tensor) -> Tensor:
    return mask.nonzero().flatten()


def order_by(ids: Tensor) -> Tensor:
    """A stable argsort of numbers below 2 ** 31, which a radix sort finishes in half the passes."""
    return ids.int().argsort(stable=True)


def order_within(labels: Tensor, values: Tensor) -> Tensor:
    """The order by `labels`, and then by `values`."""
    order = values.argsort(stable=True)
    return order[order_by(labels[order])]


def count_of(ids: Tensor, count: int) -> Tensor:
    """`bincount`, which on an accelerator would wait to read the largest id."""
    return ids.new_zeros(count).scatter_(0, ids, 1, reduce="add")


def sum_by(ids: Tensor, values: Tensor, count: int) -> Tensor:
    return values.new_zeros(count).scatter_add_(0, ids, values)


def starts_of(sizes: Tensor) -> Tensor:
    """Where each of these consecutive runs begins."""
    return sizes.cumsum(dim=0) - sizes


def first_places(groups: Tensor, num_groups: int) -> Tensor:
    """[groups], where each first occurs."""
    places = torch.arange(len(groups), device=groups.device)
    return groups.new_full((num_groups,), len(groups)).scatter_reduce_(0, groups, places, "amin")


def is_among(keys: Tensor, ordered: Tensor) -> Tensor:
    """`torch.isin` by binary search, for others that are in order."""
    if not len(ordered):
        return torch.zeros_like(keys, dtype=torch.bool)
    return ordered[torch.searchsorted(ordered, keys).clamp_(max=len(ordered) - 1)] == keys


def reciprocal(values: Tensor) -> Tensor:
    """1 / values, and 0 where a value is 0."""
    return values.reciprocal().masked_fill_(values == 0, 0)
