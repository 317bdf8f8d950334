"""Graphs with known answers, and small learning problems."""

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.nn import GCN
from torch_geometric.utils import to_undirected

from torch_geometric_sagman.linalg.graph import Graph
from torch_geometric_sagman.manifold.knn import knn_graph
from torch_geometric_sagman.manifold.spaces import Points


def of(num_nodes, *arrays):
    """From the sources, targets and any weights, as arrays or lists."""
    return Graph.from_edges(num_nodes, *(torch.as_tensor(np.asarray(each)) for each in arrays))


def path(n):
    return of(n, np.arange(n - 1), np.arange(1, n))


def ring(n):
    return of(n, np.arange(n), (np.arange(n) + 1) % n)


def star(n):
    return of(n, np.zeros(n - 1, dtype=np.int64), np.arange(1, n))


def clique(n):
    return of(n, *np.triu_indices(n, 1))


def edgeless(n):
    return of(n, *np.empty((2, 0), dtype=np.int64))


def random_connected(n, seed=0, degree=6):
    rng = np.random.default_rng(seed)
    extra = rng.integers(n, size=(2, n * degree // 2))
    ends = np.hstack([extra, [np.arange(n - 1), np.arange(1, n)]])
    return of(n, *ends, rng.lognormal(size=ends.shape[1]))


def side_by_side(*graphs):
    offsets = np.cumsum([0] + [graph.num_nodes for graph in graphs])
    ends = np.hstack([g.ends + o for g, o in zip(graphs, offsets, strict=False)])
    return of(int(offsets[-1]), *ends, np.concatenate([g.weight for g in graphs]))


def points(n, dim, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=(n, dim)))


def neighbor_graph(coordinates, k=10):
    return knn_graph(Points(coordinates), k, distance_floor=0.1, seed=0)[0]


def to_data(graph, **attributes):
    ends = graph.ends
    return Data(
        edge_index=torch.cat([ends, ends.flip(0)], dim=1),
        edge_weight=graph.weight.repeat(2),
        num_nodes=graph.num_nodes,
        **attributes,
    )


def communities(n=300, classes=3, features=12, seed=0):
    """A homophilous graph with uneven degrees and informative, noisy features."""
    rng = np.random.default_rng(seed)
    y, activity = rng.integers(classes, size=n), rng.lognormal(0, 0.7, n)
    source, target = rng.choice(n, (2, 6 * n), p=activity / activity.sum())
    keep = (source != target) & ((y[source] == y[target]) | (rng.random(6 * n) < 0.15))
    x = 0.5 * rng.normal(size=(classes, features))[y] + rng.normal(size=(n, features))
    edge_index = to_undirected(torch.from_numpy(np.stack([source[keep], target[keep]])))
    return Data(x=torch.from_numpy(x).float(), y=torch.from_numpy(y), edge_index=edge_index)


def trained_gcn(data, epochs=40, kind=GCN, **options):
    torch.manual_seed(0)
    model = kind(data.num_features, 16, 2, int(data.y.max()) + 1, dropout=0.3, **options)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02, weight_decay=5e-4)
    for _ in range(epochs):
        optimizer.zero_grad()
        cross_entropy(model(data.x, data.edge_index)[::5], data.y[::5]).backward()
        optimizer.step()
    return model.eval()
