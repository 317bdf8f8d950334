"""Recognise weights that were normalised by degree, so that an edit can normalise them again."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .adjacency import Size


class Normalization(NamedTuple):
    """`raw` [E] are weights from which `apply(index, raw, size)` makes those on the graph."""

    raw: Tensor
    apply: Callable[[Tensor, Tensor, Size], Tensor]


def find_normalization(
    index: Tensor, weight: Tensor, size: Size, same_nodes: bool
) -> Normalization | None:
    """Symmetric as in `GCNNorm`, or to a sum of one at each target or at each source."""
    if (
        not len(weight)
        or not bool(((weight >= 0) & (weight <= 1)).all())
        or bool((weight == 1).all())
    ):
        return None
    ones = torch.ones_like(weight)
    candidates = [Normalization(ones, _symmetric if same_nodes else _bipartite)]
    for side, apply in [(1, _at_targets), (0, _at_sources)]:
        candidates.append(Normalization(weight * _sums(index, ones, size, side), apply))
    if same_nodes:
        candidates.append(Normalization(_raw_by_self_loops(index, weight, size), _symmetric))
    tolerance = max(4 * torch.finfo(weight.dtype).eps, 1e-4)
    for candidate in candidates:
        if torch.allclose(candidate.apply(index, candidate.raw, size), weight, tolerance, 0):
            return candidate
    return None


def _raw_by_self_loops(index: Tensor, weight: Tensor, size: Size) -> Tensor:
    """A self-loop of raw weight one comes out as one over the degree."""
    is_loop = index[0] == index[1]
    degree = weight.new_ones(size[0]).index_put_((index[0, is_loop],), 1 / weight[is_loop])
    return weight * (degree[index[0]] * degree[index[1]]).sqrt()


def _symmetric(index: Tensor, raw: Tensor, size: Size) -> Tensor:
    degree = raw.new_zeros(size[1]).index_add(0, index[1], raw)
    return raw * _inverse(degree[index[0]] * degree[index[1]]).sqrt()


def _bipartite(index: Tensor, raw: Tensor, size: Size) -> Tensor:
    return raw * _inverse(_sums(index, raw, size, 0) * _sums(index, raw, size, 1)).sqrt()


def _at_targets(index: Tensor, raw: Tensor, size: Size) -> Tensor:
    return raw * _inverse(_sums(index, raw, size, 1))


def _at_sources(index: Tensor, raw: Tensor, size: Size) -> Tensor:
    return raw * _inverse(_sums(index, raw, size, 0))


def _sums(index: Tensor, raw: Tensor, size: Size, side: int) -> Tensor:
    """[E], the total at each edge's source (side 0) or target (side 1)."""
    return raw.new_zeros(size[side]).index_add(0, index[side], raw)[index[side]]


def _inverse(totals: Tensor) -> Tensor:
    return totals.masked_fill(totals == 0, torch.inf).reciprocal()
