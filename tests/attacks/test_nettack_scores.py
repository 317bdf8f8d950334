"""Nettack's closed forms against brute force."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from torch_geometric_sagman.attacks.linearized import LinearizedGCN
from torch_geometric_sagman.attacks.surrogate import fit_surrogate
from torch_geometric_sagman.attacks.unnoticeable import DegreeTest, plausible_features
from torch_geometric_sagman.linalg.sparse import Sparse

from .. import graphs, reference


def two_hops(looped):
    hop = looped / np.sqrt(np.outer(looped.sum(0), looped.sum(0)))
    return hop @ hop


def flipped(looped, first, second):
    looped = looped.copy()
    looped[first, second] = looped[second, first] = 1 - looped[first, second]
    return looped


def looped_graph(n, seed=0):
    return (reference.adjacency(graphs.random_connected(n, seed, degree=2)) > 0) + np.eye(n)


@pytest.mark.parametrize("seed", range(3))
def test_every_flip_is_scored_exactly_also_after_earlier_changes(seed):
    looped, messages = looped_graph(12, seed), graphs.points(12, 3, seed).numpy()
    gcn = LinearizedGCN(sp.csr_array(looped), messages.T.copy()).copy()
    for first, second in [(0, 1), (0, 7), (3, 9), (0, 1)]:
        gcn.flip(first, second)
        looped = flipped(looped, first, second)
    gcn.add_to_message(7, np.array([1.0, -2, 3]))
    messages[7] += [1, -2, 3]

    for target in (0, 5):
        np.testing.assert_allclose(gcn.reach(target), two_hops(looped)[target])
        np.testing.assert_allclose(gcn.logits(target), two_hops(looped)[target] @ messages)
        for node in range(12):
            scores = gcn.logits_after_flips(target, node)
            for other in set(range(12)) - {node, target}:
                expected = two_hops(flipped(looped, node, other))[target] @ messages
                np.testing.assert_allclose(scores[:, other], expected, atol=1e-12)


def test_the_degree_statistic_matches_its_definition():
    def log_likelihood(degree):
        tail = degree[degree >= 2]
        alpha = 1 + len(tail) / np.log(tail / 1.5).sum()
        return np.log(alpha * 2**alpha / tail ** (alpha + 1)).sum()

    looped = looped_graph(30)
    original, looped = looped.sum(0).astype(int) - 1, flipped(looped, 2, 20)
    sign = (1 - 2 * looped[4]).astype(int)
    found = DegreeTest(original).statistics(looped.sum(0).astype(int) - 1, 4, sign)
    for other in set(range(30)) - {4}:
        new = flipped(looped, 4, other).sum(0) - 1
        apart = log_likelihood(original) + log_likelihood(new)
        assert found[other] == pytest.approx(
            2 * (apart - log_likelihood(np.append(original, new))), abs=1e-9
        )


def test_plausible_features_worked_by_hand():
    # From feature 0 a step goes to 1, 2 or 3, and from 1 to 0 or 2: 5/6 in all, half is 5/12.
    x = sp.csr_array(
        np.array([[1, 1, 0, 0, 0], [1, 0, 1, 1, 0], [0, 1, 1, 0, 0], [0, 0, 0, 1, 1.0]])
    )
    assert plausible_features(x, 0).tolist() == [True, False, True, False, False]


@pytest.mark.parametrize("sparse", [False, True])
def test_the_surrogate_recovers_a_linear_gcn_in_any_units(sparse):
    graph, x = graphs.random_connected(200), graphs.points(200, 6)
    messages = x @ graphs.points(6, 3, seed=1)
    messages -= messages.mean(dim=1, keepdim=True)
    logits = torch.from_numpy(two_hops((reference.adjacency(graph) > 0) + np.eye(200))) @ messages
    x = x * torch.logspace(-3, 3, 6)
    as_sparse = Sparse.of_sorted(*x.nonzero().T, x.flatten(), x.shape)
    surrogate = fit_surrogate(graph, as_sparse if sparse else x, logits.log_softmax(dim=1))
    np.testing.assert_allclose(surrogate.messages, messages, atol=0.05 * messages.abs().max())
