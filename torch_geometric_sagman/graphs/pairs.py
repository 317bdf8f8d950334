"""The distinct pairs of nodes that an edge list joins."""

from functools import cached_property

import torch
from torch import Tensor

from ..linalg.indexing import first_places, is_among, scramble
from .adjacency import Size


class Pairs:
    """Repeats count once, and self-loops not at all.

    Attributes:
        undirected: Every edge has its reverse.
    """

    def __init__(self, index: Tensor, size: Size, same_nodes: bool) -> None:
        self.size, self.same_nodes = size, same_nodes
        self._keys, self._place = self.keys_of(index), None
        # Most edge lists are coalesced already, which saves the sort.
        if not bool((self._keys[1:] > self._keys[:-1]).all()):
            self._keys, self._place = self._keys.unique(return_inverse=True)
            index = self.ends_of(self._keys)
        self._distinct = index
        self.undirected = same_nodes and self.is_reverse_of(self)

    @cached_property
    def ends(self) -> Tensor:
        """[2, pairs]. An undirected pair stands once, with its lower node first."""
        source, target = self._distinct
        counted = source < target if self.undirected else (source != target) | (not self.same_nodes)
        return self._distinct[:, counted]

    def keys_of(self, ends: Tensor) -> Tensor:
        return ends[0] * self.size[1] + ends[1]

    def ends_of(self, keys: Tensor) -> Tensor:
        return torch.stack([keys // self.size[1], keys % self.size[1]])

    def in_each_direction(self, ends: Tensor) -> Tensor:
        """The columns that stand for these pairs in the edge list."""
        return torch.cat([ends, ends.flip(0)], dim=1) if self.undirected else ends

    def contains(self, ends: Tensor) -> Tensor:
        return self.has_keys(self.keys_of(ends))

    def has_keys(self, keys: Tensor) -> Tensor:
        return is_among(keys, self._keys)

    def columns_joining(self, ends: Tensor) -> Tensor:
        """Mark the columns of the edge list that lead from `ends[0]` to `ends[1]`."""
        if not len(self._keys):
            return torch.zeros_like(self._keys, dtype=torch.bool)
        # Sorted keys are found several times faster. The last place takes those that are absent.
        keys = self.keys_of(ends).sort().values
        places = torch.searchsorted(self._keys, keys).clamp_(max=len(self._keys) - 1)
        places.masked_fill_(self._keys[places] != keys, len(self._keys))
        marked = torch.zeros(len(self._keys) + 1, dtype=torch.bool, device=keys.device)
        marked = marked.index_fill_(0, places, True)[:-1]
        return marked if self._place is None else marked[self._place]

    def column_of(self, ends: Tensor) -> Tensor:
        """For pairs that are joined, the number of the first column that joins each."""
        places = torch.searchsorted(self._keys, self.keys_of(ends))
        return places if self._place is None else self._first_columns[places]

    def is_reverse_of(self, other: "Pairs") -> bool:
        """By a sum of 64-bit hashes, which needs no sort."""
        if self.size != other.size[::-1] or len(self._keys) != len(other._keys):
            return False
        source, target = other._distinct
        return bool(scramble(self._keys).sum() == scramble(target * self.size[1] + source).sum())

    @cached_property
    def _first_columns(self) -> Tensor:
        assert self._place is not None
        return first_places(self._place, len(self._keys))
