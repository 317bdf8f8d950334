"""Properties of a node's place in a graph, from its symmetric 0/1 adjacency."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import cg

from .arrays import Floats, distinct, reciprocal

_DAMPING = 0.85


def degree(adjacency: sp.csr_array) -> Floats:
    return adjacency.sum(axis=1)


def pagerank(adjacency: sp.csr_array) -> Floats:
    """On an undirected graph it solves a symmetric system, which takes few products."""
    root = np.sqrt(degree(adjacency).clip(min=1))
    scale = sp.diags_array(1 / root)
    system = sp.eye_array(adjacency.shape[0]) - _DAMPING * (scale @ adjacency @ scale)
    rank = root * cg(system, 1 / root, rtol=1e-12)[0]
    return rank / rank.sum()


def clustering(adjacency: sp.csr_array) -> Floats:
    """The share of a node's pairs of neighbours that are joined."""
    counts = degree(adjacency)
    first, second = sp.triu(adjacency).nonzero()
    # Pointing each edge at its busier end keeps hubs from making the products dense.
    uphill = counts[first] <= counts[second]
    ends = np.where(uphill, [first, second], [second, first])
    up = sp.csr_array((np.ones(len(first)), tuple(ends)), adjacency.shape)
    lowest_to_highest, middle_to_highest = (up @ up) * up, (up.T @ up) * up
    triangles = lowest_to_highest.sum(axis=1) + lowest_to_highest.sum(axis=0)
    triangles += middle_to_highest.sum(axis=1)
    return 2 * triangles * reciprocal(counts * (counts - 1))


def core_number(adjacency: sp.csr_array) -> Floats:
    """The largest k for which the node is in a subgraph whose degrees are all k or more."""
    # Peeling (Batagelj and Zaversnik, 2003), a whole shell's frontier at a time.
    starts, neighbors = adjacency.indptr, adjacency.indices
    remaining = np.diff(starts)
    core = np.full(adjacency.shape[0], -1.0)
    alive = np.arange(adjacency.shape[0])
    while len(alive):
        k = remaining[alive].min()
        frontier = alive[remaining[alive] == k]
        while len(frontier):
            core[frontier] = k
            sizes = starts[frontier + 1] - starts[frontier]
            offsets = (starts[frontier] - sizes.cumsum() + sizes).repeat(sizes)
            touched = neighbors[offsets + np.arange(len(offsets))]
            np.subtract.at(remaining, touched, 1)
            frontier = distinct(touched[(core[touched] < 0) & (remaining[touched] <= k)])
        alive = alive[core[alive] < 0]
    return core
