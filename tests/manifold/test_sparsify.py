from functools import partial

import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import connected_components

from torch_geometric_sagman import SAGMANConfig
from torch_geometric_sagman.manifold.decomposition import low_resistance_clusters
from torch_geometric_sagman.manifold.resistance import krylov_resistances, local_resistances
from torch_geometric_sagman.manifold.sparsify import sparsify

from .. import graphs, reference

DEFAULTS = SAGMANConfig()
ESTIMATES = {
    "local": local_resistances,
    "krylov": partial(krylov_resistances, order=DEFAULTS.krylov_order, seed=0),
}


def exact(graph):
    return reference.resistances(graph)[graph.first, graph.second]


def decompose(graph, estimate=local_resistances):
    return low_resistance_clusters(
        graph, estimate, levels=DEFAULTS.cluster_levels, diameter=DEFAULTS.cluster_diameter
    )


def test_krylov_estimates_rise_to_the_exact_resistances():
    graph = graphs.random_connected(25)
    few, more, complete = (krylov_resistances(graph, order, seed=0) for order in (4, 12, 24))
    assert (few > 0).all()
    assert (few <= more + 1e-12).all()
    assert (more <= complete + 1e-12).all()
    np.testing.assert_allclose(complete, exact(graph), rtol=1e-6)


def test_krylov_estimates_single_out_a_bridge():
    apart = graphs.side_by_side(graphs.clique(15), graphs.clique(15))
    graph = graphs.of(30, np.append(apart.first, 0), np.append(apart.second, 15))
    edge = krylov_resistances(graph, 8, seed=0).argmax()
    assert (graph.first[edge], graph.second[edge]) == (0, 15)


def test_local_estimates_are_tight_lower_bounds():
    np.testing.assert_allclose(local_resistances(graphs.clique(9)), 2 / 9)
    graph = graphs.neighbor_graph(graphs.points(400, 6))
    ratio = local_resistances(graph).numpy() / exact(graph)
    assert ratio.max() <= 1 + 1e-9
    assert np.median(ratio) > 0.9


@pytest.mark.parametrize(("diameter", "clusters"), [(0.5, 4), (1, 2), (13.9, 2), (14.1, 1)])
def test_merged_nodes_carry_their_resistance(diameter, clusters):
    # Resistances 1, 12 and 1 in a row: the halves merge only if all 14 fit.
    graph = graphs.of(4, np.arange(3), np.arange(1, 4), np.array([1, 1 / 12, 1]))
    labels = low_resistance_clusters(graph, lambda g: 1 / g.weight, levels=3, diameter=diameter)
    assert len(labels.unique()) == clusters


def test_clusters_have_a_low_resistance_diameter():
    graph = graphs.neighbor_graph(graphs.points(400, 3))
    labels = decompose(graph)
    within = reference.resistances(graph)[(labels[:, None] == labels).numpy()]
    assert within.max() <= DEFAULTS.cluster_diameter * np.median(exact(graph))
    assert 3 < np.bincount(labels).mean() <= np.bincount(labels).max() <= 8


@pytest.mark.parametrize("estimate", ESTIMATES)
@pytest.mark.parametrize("dim", [2, 5, 20])
def test_sparsifier_is_trees_plus_bridges_and_keeps_the_spectrum(dim, estimate):
    graph = graphs.neighbor_graph(graphs.points(400, dim))
    labels = decompose(graph, ESTIMATES[estimate])
    sparse = sparsify(graph, labels)

    full, thin = reference.adjacency(graph), reference.adjacency(sparse)
    inside = (labels[:, None] == labels).numpy()
    np.testing.assert_array_equal(thin[~inside], full[~inside])
    assert connected_components(thin * inside)[0] == len(labels.unique())
    assert np.count_nonzero(thin * inside) == 2 * (400 - len(labels.unique()))
    assert sparse.num_edges < graph.num_edges

    ratios = reference.generalized_eigenpairs(graph, sparse)[0]
    assert ratios.min() >= 1 - 1e-9
    assert ratios.max() < 12
    assert (
        reference.rho(exact(graph), reference.resistances(sparse)[graph.first, graph.second]) > 0.9
    )


def test_each_tree_is_the_heaviest():
    triangle = graphs.of(3, np.array([0, 0, 1]), np.array([1, 2, 2]), np.array([5.0, 1, 3]))
    assert sparsify(triangle, torch.zeros(3, dtype=torch.long)).weight.tolist() == [5, 3]
