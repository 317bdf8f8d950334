"""The surrogate's logits at a target under every single flip, in closed form."""

import copy
from collections import defaultdict

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from ..linalg.arrays import Floats, Integers

Matrix = NDArray[np.floating]


class LinearizedGCN:
    """Â Â M on an undirected graph whose edges and messages M can be changed one at a time.

    With d the degree, each node counting as its own neighbour, let m = M / sqrt(d) and let S
    sum m over a node's neighbours. The logits of u are then S / d, summed over its neighbours,
    over sqrt(d_u). A flip changes d and m at its two ends only.

    Args:
        looped: The 0/1 adjacency with self-loops.
        messages: M, with a row for each class, which keeps sums over classes contiguous.
    """

    def __init__(self, looped: sp.csr_array, messages: Matrix) -> None:
        self._looped = looped
        self._flipped: dict[int, set[int]] = defaultdict(set)
        self.degree = np.diff(looped.indptr).astype(messages.dtype)
        self._sent = np.ascontiguousarray(messages / np.sqrt(self.degree))
        self._received = np.ascontiguousarray((looped @ self._sent.T).T, dtype=messages.dtype)

    def copy(self) -> "LinearizedGCN":
        other = copy.copy(self)
        other._flipped = defaultdict(set, {node: set(ends) for node, ends in self._flipped.items()})
        other.degree, other._sent, other._received = (
            each.copy() for each in (self.degree, self._sent, self._received)
        )
        return other

    def neighbors(self, node: int) -> Integers:
        """Including the node itself."""
        row = self._looped.indices[self._looped.indptr[node] : self._looped.indptr[node + 1]]
        return np.setxor1d(row, self.flipped_at(node), True) if self._flipped.get(node) else row

    def flipped_at(self, node: int) -> list[int]:
        return list(self._flipped.get(node, ()))

    def signs(self, node: int) -> Matrix:
        """For each other node, +1 if a flip would add an edge to it and -1 if remove one."""
        sign = np.ones_like(self.degree)
        sign[self.neighbors(node)] = -1
        sign[node] = 0
        return sign

    def logits(self, target: int) -> Matrix:
        near = self.neighbors(target)
        return self._received[:, near] @ (1 / self.degree[near]) / np.sqrt(self.degree[target])

    def reach(self, target: int) -> Floats:
        """Row `target` of Â Â: how much each node's message counts."""
        return self._two_step_weights(target) / np.sqrt(self.degree * self.degree[target])

    def logits_after_flips(self, target: int, node: int) -> Matrix:
        """Column v holds the target's logits once the pair (node, v) is flipped.

        The columns of `node` itself and of the target mean nothing.
        """
        degree, sent, received = self.degree, self._sent, self._received
        sign, paths = self.signs(node), self._two_step_weights(target)
        joined = sign < 0
        share = np.zeros_like(degree)
        share[self.neighbors(target)] = 1 / degree[self.neighbors(target)]

        new_degree, new_own_degree = degree + sign, degree[node] + sign
        rescale, own_rescale = np.sqrt(degree / new_degree), np.sqrt(degree[node] / new_own_degree)
        heard = (share > 0) + sign if node == target else share > 0
        new_share, new_own_share = heard / new_degree, (share[node] > 0) / new_own_degree
        gain, own_gain = new_share - share, new_own_share - share[node]

        # How much more of each end's m and S reaches the target.
        via_sent = (rescale - 1) * (
            paths + gain + joined * own_gain
        ) + sign * rescale * new_own_share
        via_own_sent = (own_rescale - 1) * (paths[node] + own_gain + joined * gain)
        via_own_sent += sign * own_rescale * new_share
        shared = np.stack([received @ share, sent[:, node], received[:, node]], axis=1)
        total = shared @ np.stack([np.ones_like(sign), via_own_sent, own_gain])
        total += via_sent * sent
        total += gain * received
        return total / np.sqrt(new_own_degree if node == target else degree[target])

    def flip(self, first: int, second: int) -> None:
        sign = -1 if second in self.neighbors(first) else 1
        for end, other in [(first, second), (second, first)]:
            self._received[:, end] += sign * self._sent[:, other]
            self._flipped[end] ^= {other}
        for end in (first, second):
            self._send(
                end,
                self._sent[:, end] * (np.sqrt(self.degree[end] / (self.degree[end] + sign)) - 1),
            )
            self.degree[end] += sign

    def add_to_message(self, node: int, change: Matrix) -> None:
        self._send(node, change / np.sqrt(self.degree[node]))

    def _send(self, node: int, change: Matrix) -> None:
        self._sent[:, node] += change
        self._received[:, self.neighbors(node)] += change[:, None]

    def _two_step_weights(self, target: int) -> Matrix:
        weights = np.zeros_like(self.degree)
        for middle in self.neighbors(target):
            weights[self.neighbors(middle)] += 1 / self.degree[middle]
        return weights
