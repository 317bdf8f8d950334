"""Nettack's two tests that a change goes unnoticed (Zügner et al., 2018, section 4.1)."""

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from ..linalg.arrays import Floats, reciprocal

_MIN_DEGREE = 2
_CUTOFF = 0.004


class DegreeTest:
    """A likelihood-ratio test that the degrees still follow the original graph's power law."""

    def __init__(self, degree: NDArray[np.integer]) -> None:
        self._original = _tail(degree).sum(axis=1)

    def statistics(
        self, degree: NDArray[np.integer], node: int, sign: NDArray[np.integer]
    ) -> Floats:
        """The test's statistic after `sign[v]` is added to the degrees of `node` and of v."""
        # It depends only on v's degree and the sign, so a small table serves every candidate.
        counts = np.bincount(degree)
        values, steps = np.arange(len(counts)), np.array([[-1], [0], [1]])
        after = (_tail(values) @ counts)[:, None, None]
        for before in (values[None], degree[node, None, None]):
            after = after + _tail(before + steps) - _tail(before)
        original = self._original[:, None, None]
        separate = _log_likelihood(original) + _log_likelihood(after)
        return (2 * (separate - _log_likelihood(original + after)))[sign + 1, degree]

    def allows(
        self, degree: NDArray[np.integer], node: int, sign: NDArray[np.integer]
    ) -> NDArray[np.bool_]:
        return self.statistics(degree, node, sign) < _CUTOFF


def plausible_features(x: sp.csr_array, node: int) -> NDArray[np.bool_]:
    """The features that one random step from the node's own, by co-occurrence, often reaches."""
    own = x.indices[x.indptr[node] : x.indptr[node + 1]]
    together = (x[:, own].T @ x).tocsr()
    together[np.arange(len(own)), own] = 0
    together.eliminate_zeros()
    step = reciprocal(np.diff(together.indptr).astype(np.float64))
    return step @ together.sign() > step.sum() / 2


def _tail(degree: NDArray[np.integer]) -> Floats:
    """Each degree's part in the count of the tail, and in the tail's sum of logarithms."""
    in_tail = degree >= _MIN_DEGREE
    return np.stack([in_tail, np.log(np.where(in_tail, degree, 1))])


def _log_likelihood(tail: Floats) -> Floats:
    count, log_sum = tail
    alpha = 1 + count / np.maximum(log_sum - count * np.log(_MIN_DEGREE - 0.5), 1e-12)
    return count * np.log(alpha) + count * alpha * np.log(_MIN_DEGREE) - (alpha + 1) * log_sum
