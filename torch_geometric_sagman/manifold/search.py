"""Nearest-neighbour search: exact for small sets, within k-means cells for large ones."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._support.distributed import from_first_rank, num_ranks, split
from ..linalg.indexing import count_of, order_by, places_of, starts_of
from ..linalg.slabs import by_slab
from .cells import GROUP, Cells

_EXACT_POINTS = 8192
_CELL_POINTS, _CELLS_PER_POINT = 256, 8
# Past this many, centroids are searched through cells of their own, so cost grows as N log N.
_EXACT_CENTROIDS = 1024
_CELL_CENTROIDS, _CELLS_PER_CENTROID = 128, 3
_KMEANS_ROUNDS, _KMEANS_SAMPLES_PER_CELL = 3, 32
# Candidates are sorted by their distance to this many levels, as a share of the furthest.
_LEVELS = 2**13
_ROUNDING = 1e-5
# Every member clears it, and no padding.
_NO_BAR = -1e29


def nearest_neighbors(points: Tensor, k: int, seed: int) -> Tensor:
    """The ids [N, k] of each point's nearest others, nearest first. Needs k < N.

    In a large set, each point searches only the cells whose centroids are nearest to it.
    """
    if len(points) <= _EXACT_POINTS:
        exact = points.double()
        return _without_self(_by_rank(lambda rows: _nearest(exact[rows], exact, k + 1), points))
    rounded = (points - points.mean(dim=0)).float()
    centroids = from_first_rank("k-means", _kmeans(rounded, len(points) // _CELL_POINTS, seed))
    visited = _by_rank(
        lambda rows: _nearest_centroids(rounded[rows], centroids, _CELLS_PER_POINT, seed), points
    )
    cells = Cells(rounded, visited[:, 0], centroids)

    def search(rows: slice) -> Tensor:
        return _search_cells(rounded[rows], visited[rows], rounded, cells, k + 1)

    return _without_self(_by_rank(search, points))


def _by_rank(search: Callable[[slice], Tensor], points: Tensor) -> Tensor:
    if num_ranks() == 1:
        return search(slice(None))
    size = math.ceil(len(points) / num_ranks())
    shares = [slice(start, start + size) for start in range(0, len(points), size)]
    found = split("the neighbour search", lambda rows: search(rows).cpu(), shares)
    return torch.cat(found).to(points.device)


def _nearest_centroids(queries: Tensor, centroids: Tensor, k: int, seed: int) -> Tensor:
    if len(centroids) <= _EXACT_CENTROIDS:
        return _nearest(queries, centroids, k)
    coarse = _kmeans(centroids, len(centroids) // _CELL_CENTROIDS, seed)
    cells = Cells(centroids.float(), _nearest_centroids(centroids, coarse, 1, seed)[:, 0], coarse)
    visited = _nearest_centroids(queries, coarse, _CELLS_PER_CENTROID, seed)
    return _search_cells(queries.float(), visited, centroids, cells, k)


def _search_cells(queries: Tensor, visited: Tensor, points: Tensor, cells: Cells, k: int) -> Tensor:
    askers, cells_again, bar = _first_look(cells, queries, visited, k)
    askers, found, closeness = _clearing(cells, queries, askers, cells_again, bar)
    counts = count_of(askers, len(queries))
    places = starts_of(counts)[:, None] + torch.arange(k, device=queries.device)
    order = _nearest_first(askers, closeness, len(queries))
    nearest = found[order[places.clamp_(max=len(order) - 1)]]
    if len(short := places_of(counts < k)):
        nearest[short] = _nearest(queries[short].double(), points.double(), k)
    return nearest


def _first_look(cells: Cells, queries: Tensor, visited: Tensor, k: int) -> tuple[Tensor, ...]:
    """The query and cell of each visit worth repeating, and a bar that k members clear.

    It takes only maxima, which cost far less than `topk`.
    """
    askers = torch.arange(len(queries), device=queries.device).repeat_interleave(visited.size(1))
    # A cell is seen as the best of each of its parts. Few of the k should share one.
    parts = GROUP if k > GROUP // 2 else GROUP // 2
    best = queries.new_full((len(askers) + 1, parts), -math.inf)
    for block in cells.blocks(queries, askers, visited.flatten()):
        of_parts = block.closeness.unflatten(1, (-1, parts)).amax(dim=1)
        best[block.visits] = of_parts.add_(block.offset).mT
    best = best[:-1].view(len(queries), -1)
    bar = best.topk(min(k, best.size(1)), sorted=False).values.amin(dim=1)
    bar = bar if k <= best.size(1) else bar.fill_(_NO_BAR)
    promising = places_of(best.view(-1, parts).amax(dim=1) >= bar[askers])
    return askers[promising], visited.flatten()[promising], bar


def _nearest_first(askers: Tensor, closeness: Tensor, num_queries: int) -> Tensor:
    """The order by query and then by distance, from one sort. It overwrites its arguments."""
    furthest = closeness.new_full((num_queries,), -1e-30)
    furthest.scatter_reduce_(0, askers, closeness, "amin")
    levels = closeness.div_(furthest[askers]).clamp_(min=0).mul_(_LEVELS - 1).short()
    keys = askers.mul_(_LEVELS).add_(levels)
    return order_by(keys) if num_queries * _LEVELS < 2**31 else keys.argsort(stable=True)


def _clearing(
    cells: Cells, queries: Tensor, askers: Tensor, visited: Tensor, bar: Tensor
) -> tuple[Tensor, ...]:
    """Each query and member of these visits whose closeness clears the bar, and that closeness."""
    bars, hits = pad(bar[askers].clamp(min=_NO_BAR), (0, 1), value=math.inf), []
    for block in cells.blocks(queries, askers, visited):
        # The margin covers a product that rounds otherwise this time.
        needed = bars[block.visits][:, None] - block.offset * (1 - _ROUNDING)
        groups = block.closeness.unflatten(1, (-1, GROUP))
        tile, group, column = (groups.amax(dim=2) >= needed).nonzero(as_tuple=True)
        closeness = groups[tile, group, :, column]
        hit, place = (closeness >= needed[tile, :, column]).nonzero(as_tuple=True)
        tile, column = tile[hit], column[hit]
        members = block.members[tile, place.add(group[hit], alpha=GROUP)]
        closeness = closeness[hit, place] + block.offset[tile, 0, column]
        hits.append((askers[block.visits[tile, column]], members, closeness))
    return tuple(map(torch.cat, zip(*hits, strict=True)))


def _nearest(queries: Tensor, others: Tensor, k: int) -> Tensor:
    """Exactly, by inner products, centred so that those do not cancel."""
    origin = others.mean(dim=0)
    centered = others - origin
    bias = centered.square().sum(dim=1).mul_(-0.5)

    def of_slab(rows: Tensor) -> Tensor:
        return _largest(torch.addmm(bias, rows.to(origin.dtype) - origin, centered.T), k)

    return by_slab(of_slab, queries, width=len(others) // 2)


def _largest(scores: Tensor, k: int) -> Tensor:
    """The columns of each row's k largest scores, in order."""
    if k == 1:
        return scores.max(dim=1, keepdim=True).indices
    rows, columns = scores.shape
    size = int((columns / k) ** 0.5)
    if size < 4:
        return scores.topk(k).indices
    # The top k lie in the k groups with the largest maxima, and maxima are far cheaper than topk.
    groups = columns // size
    best = scores[:, : groups * size].view(rows, size, groups).amax(dim=1).topk(k, sorted=False)
    ids = torch.arange(columns, device=scores.device)
    grouped = (best.indices[:, None, :] + groups * ids[:size, None]).flatten(1)
    shortlist = torch.cat([grouped, ids[groups * size :].expand(rows, -1)], dim=1)
    return shortlist.gather(1, scores.gather(1, shortlist).topk(k).indices)


def _kmeans(points: Tensor, count: int, seed: int) -> Tensor:
    order = torch.randperm(len(points), generator=torch.Generator().manual_seed(seed))
    sample = points[order[: count * _KMEANS_SAMPLES_PER_CELL].to(points.device)]
    sample = sample.double() if _are_crowded(sample[:count][:_EXACT_CENTROIDS]) else sample
    centroids = sample[:count]
    for _ in range(_KMEANS_ROUNDS):
        cell = _nearest_centroids(sample, centroids, 1, seed)[:, 0]
        sizes = count_of(cell, count)[:, None]
        totals = torch.zeros_like(centroids).index_add_(0, cell, sample)
        centroids = torch.where(sizes > 0, totals / sizes, centroids)
    return centroids


def _are_crowded(points: Tensor) -> bool:
    """Saturated outputs crowd into corners, where inner products in float32 would tie."""
    gaps = torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist")
    is_tied = gaps < _ROUNDING**0.5 * gaps.max()
    return int(is_tied.sum()) > 1.05 * len(points)


def _without_self(found: Tensor) -> Tensor:
    # Rounding can push a point out of its own list; the furthest entry then goes instead.
    is_self = found == torch.arange(len(found), device=found.device)[:, None]
    return found[:, :-1].where(is_self[:, :-1].cumsum(dim=1) == 0, found[:, 1:])
