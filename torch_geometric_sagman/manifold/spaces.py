"""The two kinds of thing that a manifold can be built on: points, and sets."""

from typing import Protocol

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .._support.distributed import from_first_rank
from ..linalg.graph import Graph
from ..linalg.indexing import count_of, scramble
from ..linalg.slabs import by_slab
from .overlap import jaccard_similarities, most_similar_sets
from .search import nearest_neighbors

# Inner products in float64 cannot tell apart points closer than this share of the extent.
_RESOLUTION = 2.0**-26


class Space(Protocol):
    def __len__(self) -> int: ...

    def take(self, ids: Tensor) -> "Space": ...

    def hashes(self) -> Tensor:
        """Equal for the members that the search cannot tell apart."""

    def nearest(self, k: int, seed: int) -> Tensor:
        """The ids [N, k] of each member's nearest others, nearest first."""

    def squared_lengths(self, graph: Graph) -> Tensor: ...

    def eccentricity(self, labels: Tensor, count: int) -> Tensor:
        """Lower for the members that are more typical of their label, one of `count`."""


class Points:
    """Rows of coordinates, under Euclidean distance. They are searched on their own device."""

    def __init__(self, coordinates: Tensor) -> None:
        self._points = from_first_rank("the points of a manifold", coordinates)

    def __len__(self) -> int:
        return len(self._points)

    def take(self, ids: Tensor) -> "Points":
        return Points(self._points.index_select(0, ids))

    def hashes(self) -> Tensor:
        points, lowest = self._points, self._points.amin(dim=0)
        cell = float((points.amax(dim=0) - lowest).max()) * _RESOLUTION or 1.0
        factors = _hash_factors(points.size(1), points.device)

        def of_slab(rows: Tensor) -> Tensor:
            return (rows - lowest).div_(cell).round_().long().mul_(factors).sum(dim=1)

        return by_slab(of_slab, points, width=points.size(1))

    def nearest(self, k: int, seed: int) -> Tensor:
        return nearest_neighbors(self._points, k, seed)

    def squared_lengths(self, graph: Graph) -> Tensor:
        return graph.squared_lengths(self._points)

    def eccentricity(self, labels: Tensor, count: int) -> Tensor:
        totals = self._points.new_zeros(count, self._points.size(1))
        means = totals.index_add_(0, labels, self._points) / count_of(labels, count)[:, None]
        return torch.linalg.vector_norm(means[labels].sub_(self._points), dim=1)


class Sets:
    """Rows of a 0/1 matrix. Jaccard distance is a squared Euclidean one, and counts as such.

    They are compared on the host, and the answers go to `device`.
    """

    def __init__(self, members: sp.csr_array, device: torch.device) -> None:
        self._members, self._device = members, device

    def __len__(self) -> int:
        return self._members.shape[0]

    def take(self, ids: Tensor) -> "Sets":
        return Sets(self._rows(ids), self._device)

    def hashes(self) -> Tensor:
        factors = _hash_factors(self._members.shape[1], torch.device("cpu")).numpy()
        return self._placed(self._members.astype(np.int64) @ factors)

    def nearest(self, k: int, seed: int) -> Tensor:
        return self._placed(most_similar_sets(self._members, k, seed))

    def squared_lengths(self, graph: Graph) -> Tensor:
        return 1 - self._placed(jaccard_similarities(*map(self._rows, graph.ends)))

    def eccentricity(self, labels: Tensor, count: int) -> Tensor:
        return -self._placed(self._members @ self._members.sum(axis=0))

    def _rows(self, ids: Tensor) -> sp.csr_array:
        return self._members[ids.cpu().numpy()]

    def _placed(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self._device)


def _hash_factors(count: int, device: torch.device) -> Tensor:
    return scramble(torch.arange(1, count + 1, device=device))
