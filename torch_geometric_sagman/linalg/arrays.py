"""NumPy helpers, for the searches that walk a graph on the host."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


def reciprocal(values: Floats) -> Floats:
    """1 / values, and 0 where a value is 0."""
    return np.divide(1.0, values, out=np.zeros(len(values)), where=values != 0)


def distinct(keys: Integers) -> Integers:
    """Sorted distinct non-negative integers, many times faster than `np.unique` hashes them."""
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) > 0]


def occur_in(keys: Integers, others: Integers) -> NDArray[np.bool_]:
    """`np.isin` for non-negative integers, by a search that is likewise much faster."""
    others, order = np.append(-1, np.sort(others)), keys.argsort()
    found = np.empty(len(keys), dtype=bool)
    found[order] = others[others.searchsorted(keys[order], side="right") - 1] == keys[order]
    return found


def within_budget(owners: Integers, budget: Integers) -> NDArray[np.bool_]:
    """Mark the first `budget[node]` occurrences of each node."""
    order = owners.argsort(kind="stable")
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order)) - owners[order].searchsorted(owners[order])
    return rank < budget[owners]
