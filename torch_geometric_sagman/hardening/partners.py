"""Choose new neighbours for nodes from among those near them on the input manifold."""

import numpy as np
import scipy.sparse as sp

from ..linalg.arrays import Floats, Integers, occur_in, within_budget

_WALK_STEPS = 8
# Dropping rarer visits keeps each walk to a few hundred nodes, however large the graph.
_RAREST_VISIT = 1e-3
_WALKS_AT_ONCE = 1024


def agreeing_pairs(
    manifold: sp.csr_array,
    joined: sp.csr_array,
    nodes: Integers,
    helpers: Integers,
    classes: Integers,
    count: int,
) -> Integers:
    """Give each of `nodes` up to `count` new partners from the `helpers` of its own class.

    Those that a random walk on the manifold visits most come first. A node that is far from
    its class gets the rest from the front of `helpers`. No helper takes more than `count`.

    Returns:
        Pairs [2, k] as (helper, node), none of which is in `joined`.
    """
    helper_class = np.full(len(classes), -1)
    helper_class[helpers] = classes[helpers]
    step = (sp.diags_array(1 / manifold.sum(axis=1)) @ manifold).tocsr()
    budget = np.full(len(classes), count)
    found, strengths = [np.empty((2, 0), dtype=np.int64)], [np.empty(0)]
    for start in range(0, len(nodes), _WALKS_AT_ONCE):
        chunk = nodes[start : start + _WALKS_AT_ONCE]
        visits = _visits(step, chunk)
        visits = (visits - visits.multiply(joined[chunk])).tocoo()
        pairs = np.stack([visits.col, chunk[visits.row]])
        fits = np.flatnonzero((helper_class[pairs[0]] == classes[pairs[1]]) & (visits.data > 0))
        fits = fits[np.argsort(-visits.data[fits], kind="stable")]
        fits = fits[within_budget(pairs[1, fits], budget)]
        found.append(pairs[:, fits])
        strengths.append(visits.data[fits])
    near = strongest_pairs(np.hstack(found), np.concatenate(strengths), len(classes), count)
    return np.hstack([near, from_afar(near, joined, nodes, helpers, classes, count)])


def _visits(step: sp.csr_array, starts: Integers) -> sp.csr_array:
    walk = visits = step[starts]
    for _ in range(_WALK_STEPS - 1):
        walk = walk @ step
        walk.data[walk.data < _RAREST_VISIT] = 0
        walk.eliminate_zeros()
        visits = visits + walk
    return visits


def from_afar(
    near: Integers,
    joined: sp.csr_array,
    nodes: Integers,
    helpers: Integers,
    classes: Integers,
    count: int,
) -> Integers:
    """Deal out each class's helpers in turn, so that none becomes a hub."""
    size = len(classes)
    room = count - np.bincount(near.ravel(), minlength=size)
    dealt = [np.empty((2, 0), dtype=np.int64)]
    for label in np.unique(classes[nodes]):
        pool = helpers[(classes[helpers] == label) & (room[helpers] > 0)]
        members = nodes[classes[nodes] == label]
        askers = members.repeat(np.minimum(room[members], len(pool)))
        dealt.append(np.stack([np.resize(pool, len(askers)), askers]))
    pairs, taken = np.hstack(dealt), np.hstack([near, joined.nonzero()])
    pairs = pairs[:, ~occur_in(pairs[0] * size + pairs[1], taken[0] * size + taken[1])]
    return pairs[:, within_budget(pairs[0], room)]


def strongest_pairs(pairs: Integers, strength: Floats, num_nodes: int, limit: int) -> Integers:
    """Keep the pairs that are among the `limit` strongest at both of their ends."""
    pairs = pairs[:, np.argsort(-strength, kind="stable")]
    allowed = within_budget(pairs.T.ravel(), np.full(num_nodes, limit))
    return pairs[:, allowed.reshape(-1, 2).all(axis=1)]
