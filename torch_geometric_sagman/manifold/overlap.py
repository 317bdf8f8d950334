"""Compare sets, held as the rows of a sparse 0/1 matrix, by Jaccard similarity."""

import numpy as np
import scipy.sparse as sp
import torch

from ..linalg.arrays import Floats, Integers, distinct

# The search is exact while the pairs that share an item number no more than this.
_PAIR_BUDGET = 2**26
_SMALLEST_BUCKET = 48
_PAIRS_AT_ONCE = 2**22
_SHORTLIST = 4


def membership(*lists: Integers) -> list[sp.csr_array]:
    """From arrays of item ids, over one set of columns. Negative ids pad; repeats count once."""
    items = distinct(np.concatenate([each[each >= 0] for each in lists]))

    def matrix(ids: Integers) -> sp.csr_array:
        rows, places = np.nonzero(ids >= 0)
        entries = np.ones(len(rows), np.float32), (rows, items.searchsorted(ids[rows, places]))
        return sp.csr_array(entries, shape=(len(ids), max(len(items), 1))).sign()

    return [matrix(each) for each in lists]


def jaccard_similarities(first: sp.csr_array, second: sp.csr_array) -> Floats:
    """Row by row. Two empty sets are the same set."""
    shared = np.diff((first * second).indptr)
    union = np.diff(first.indptr) + np.diff(second.indptr) - shared
    return np.divide(shared, union, out=np.ones(len(union)), where=union > 0)


def most_similar_sets(members: sp.csr_array, k: int, seed: int) -> Integers:
    """The ids [N, k] of each set's most similar others, in order. Needs k < N.

    Sets that overlap too few others get the rest from a random ring, so none becomes a hub.
    """
    count, stream = members.shape[0], np.random.default_rng(seed)
    ring = stream.permutation(count)
    members = members[ring]
    buckets, sizes = _bucketed(members), np.diff(members.indptr)
    holders = buckets.T.tocsr()
    widest = min((buckets @ np.diff(holders.indptr)).max(), count)
    step, found = max(_PAIRS_AT_ONCE // int(widest + k), 1), []
    for start in range(0, count, step):
        rows = np.arange(start, min(start + step, count))
        shortlist = _best_overlaps(buckets[rows] @ holders, rows, sizes, k)
        pairs = members[rows.repeat(shortlist.shape[1])], members[shortlist.ravel()]
        similarity = jaccard_similarities(*pairs).reshape(shortlist.shape)
        found.append(
            _best_distinct(shortlist, np.where(shortlist == rows[:, None], -1, similarity), k)
        )
    return ring[np.concatenate(found)][ring.argsort()]


def _bucketed(members: sp.csr_array) -> sp.csr_array:
    """Split each popular item into several, each held by sets that are much alike.

    An item on every list would otherwise make the product as large as all pairs.
    """
    holders = np.bincount(members.indices, minlength=members.shape[1])
    if holders @ holders <= _PAIR_BUDGET:
        return members
    size = max(_PAIR_BUDGET // members.nnz, _SMALLEST_BUCKET)
    rows = np.arange(members.shape[0]).repeat(np.diff(members.indptr))
    # Sets that agree on a min-hash sort together. Each item has its own, to find other pairs.
    stream, signature = np.random.default_rng(0), np.zeros(members.nnz, dtype=np.int64)
    hashes = np.full((8, members.shape[0]), 2**15 - 1)
    for each in hashes:
        np.minimum.at(each, rows, stream.integers(2**15, size=len(holders))[members.indices])
    for turn in range(4):
        signature = signature << 15 | hashes[(members.indices + turn) % len(hashes), rows]
    order = np.lexsort((signature, members.indices))
    rank = np.arange(members.nnz) - (holders.cumsum() - holders)[members.indices[order]]
    columns = (rank % size == 0).cumsum() - 1
    return sp.csr_array((members.data, (rows[order], columns)), (members.shape[0], columns[-1] + 1))


def _best_overlaps(shared: sp.csr_array, rows: Integers, sizes: Integers, k: int) -> Integers:
    """Candidates for each of `rows`: the next k on the ring, and those that seem most similar."""
    lengths = np.diff(shared.indptr)
    filled = np.arange(lengths.max(initial=0)) < lengths[:, None]
    ids, similarity = rows[:, None].repeat(filled.shape[1], 1), np.zeros(filled.shape, np.float32)
    ids[filled] = shared.indices
    union = sizes[rows].repeat(lengths) + sizes[shared.indices] - shared.data
    similarity[filled] = shared.data / union
    best = torch.from_numpy(similarity).topk(min(_SHORTLIST * k, filled.shape[1])).indices.numpy()
    following = (rows[:, None] + np.arange(1, k + 1)) % len(sizes)
    return np.hstack([following, np.take_along_axis(ids, best, axis=1)])


def _best_distinct(ids: Integers, similarity: Floats, k: int) -> Integers:
    repeated = (ids[:, k:, None] == ids[:, None, :k]).any(axis=2)
    similarity[:, k:][repeated] = -1
    return np.take_along_axis(ids, np.argsort(-similarity, axis=1, kind="stable")[:, :k], axis=1)
