import networkx as nx
import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import connected_components

from torch_geometric_sagman.linalg.forests import greedy_matching, heaviest_forest
from torch_geometric_sagman.linalg.multigrid import approximate_inverse

from .. import graphs, reference


def scattered(seed, n=300):
    rng = np.random.default_rng(seed)
    ends = rng.integers(n, size=(2, n * (seed + 1) // 3))
    return graphs.of(n, *ends, rng.integers(1, 9, ends.shape[1]).astype(float))


@pytest.mark.parametrize("graph", [*map(scattered, range(5)), graphs.path(999), graphs.edgeless(4)])
def test_components_and_forests_match_other_libraries(graph):
    adjacency = reference.adjacency(graph)
    assert graph.components.tolist() == connected_components(adjacency)[1].tolist()
    edges = heaviest_forest(graph.num_nodes, graph.first, graph.second, graph.weight)
    assert edges.sum() == graph.num_nodes - graph.num_components
    heaviest = nx.maximum_spanning_tree(nx.from_numpy_array(adjacency))
    assert graph.weight[edges].sum() == heaviest.size("weight")


def test_a_matching_takes_the_heaviest_edge_and_no_node_twice():
    graph = graphs.random_connected(500)
    matched, mate = greedy_matching(500, graph.first, graph.second, graph.weight)
    edges = matched[matched >= 0].unique()
    assert torch.equal(mate[graph.first[edges]], graph.second[edges])
    assert graph.weight.argmax() in edges
    assert len(graph.ends[:, edges].unique()) == 2 * len(edges) > 400


def grid(side):
    return graphs.of(
        side**2, *np.array(nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side)).edges).T
    )


@pytest.mark.parametrize(
    ("graph", "condition"),
    [
        (graphs.path(900), 1.001),
        (graphs.side_by_side(graphs.star(500), *[graphs.clique(3)] * 150), 1.001),
        (grid(35), 10),
        (graphs.random_connected(1200, degree=12), 5),
    ],
    ids=["path", "star and triangles", "grid", "expander"],
)
def test_the_multigrid_cycle_is_near_the_inverse(graph, condition):
    values, vectors = np.linalg.eigh(reference.laplacian(graph))
    root = torch.from_numpy((vectors * np.sqrt(values.clip(0)))[:, graph.num_components :])
    product = root.T @ approximate_inverse(graph, torch.float64)(root)
    torch.testing.assert_close(product, product.T, atol=1e-6, rtol=0)
    spectrum = torch.linalg.eigvalsh(product)
    assert 0.3 < spectrum[-1] < min(condition * spectrum[0], 3)
