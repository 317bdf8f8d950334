"""Compare queries with the members of cells, in padded tiles that make a few batched products."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

from ..linalg.indexing import count_of, order_by, starts_of
from ..linalg.slabs import slab_entries

# The number of members in a tile is a multiple of this.
GROUP = 16
_TILE_VISITS = 256
# A block's product is read only once, so it can be larger than other slabs.
_SLABS_PER_BLOCK = 4
_FAR = -1e30


class Block(NamedTuple):
    """Some tiles, each of one cell and of some of the visits that queries pay to it.

    Attributes:
        visits: [tiles, columns], their numbers. Padding has the number of all visits.
        members: [tiles, rows], their numbers among the points.
        closeness: [tiles, rows, columns]. With `offset`, it is minus half the squared distance.
        offset: [tiles, 1, columns].
    """

    visits: Tensor
    members: Tensor
    closeness: Tensor
    offset: Tensor


class Cells:
    """`points`, each in the cell that `homes` names. Float32 is enough, seen from a centroid."""

    def __init__(self, points: Tensor, homes: Tensor, centroids: Tensor) -> None:
        self._sizes = count_of(homes, len(centroids))
        # One more member stands for the padding.
        self._members, self._starts = pad(order_by(homes), (0, 1)), starts_of(self._sizes)
        # One more column lets the product add each member's squared norm.
        self._centroids = pad(centroids.float(), (0, 1))
        self._local = embedding(self._members, pad(points, (0, 1)))
        self._local -= embedding(homes[self._members], self._centroids)
        self._local[:, -1] = _minus_half_square(self._local)
        self._local[-1, -1] = _FAR
        self._by_size = self._sizes.argsort(descending=True, stable=True)

    def blocks(self, queries: Tensor, askers: Tensor, cells: Tensor) -> Iterator[Block]:
        """Visit number v compares `queries[askers[v]]` with the members of `cells[v]`."""
        visits, cell_of_tile = self._tiled(cells)
        askers, start = pad(askers, (0, 1))[visits], 0
        queries = pad(queries, (0, 1), value=1.0)
        heights = ((self._sizes[cell_of_tile] + GROUP - 1) // GROUP * GROUP).tolist()
        while start < len(heights) and (height := heights[start]):
            count = max(_SLABS_PER_BLOCK * slab_entries(queries) // height // _TILE_VISITS, 1)
            tiles = slice(start, start + count)
            yield self._block(queries, visits[tiles], askers[tiles], cell_of_tile[tiles], height)
            start += count

    def _tiled(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """The largest cells come first, so that those in a block are of about one size."""
        ranks = self._by_size.argsort()[cells]
        order, counts = order_by(ranks), count_of(ranks, len(self._sizes))
        num_tiles = (counts + _TILE_VISITS - 1) // _TILE_VISITS
        cell_of_tile = self._by_size.repeat_interleave(num_tiles)
        skipped = starts_of(num_tiles) * _TILE_VISITS - starts_of(counts)
        places = skipped[ranks[order]] + torch.arange(len(order), device=order.device)
        visits = order.new_full((len(cell_of_tile) * _TILE_VISITS,), len(order))
        return visits.scatter_(0, places, order).view(-1, _TILE_VISITS), cell_of_tile

    def _block(
        self, queries: Tensor, visits: Tensor, askers: Tensor, cells: Tensor, height: int
    ) -> Block:
        steps, cells = torch.arange(height, device=cells.device), cells[:, None]
        places = (self._starts[cells] + steps).masked_fill_(
            steps >= self._sizes[cells], len(self._local) - 1
        )
        local = embedding(askers, queries).sub_(self._centroids[cells])
        closeness = embedding(places, self._local) @ local.mT
        return Block(
            visits, self._members[places], closeness, _minus_half_square(local[:, None, :, :-1])
        )


def _minus_half_square(points: Tensor) -> Tensor:
    return torch.linalg.vector_norm(points, dim=-1).square_().mul_(-0.5)
