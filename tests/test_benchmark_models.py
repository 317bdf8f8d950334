"""The backbones written for the benchmarks against PyG's layers."""

import torch
from torch_geometric.nn import APPNP, ChebConv

from benchmarks.models import GPRGNN, ChebLayer


def test_the_chebyshev_layer_equals_pygs(data):
    ours, theirs = ChebLayer(12, 4), ChebConv(12, 4, K=3)
    for linear, weight in zip(theirs.lins, ours.projection.weight.chunk(3), strict=True):
        linear.weight.data = weight.data
    torch.testing.assert_close(
        ours(data.x, data.edge_index), theirs(data.x, data.edge_index), atol=1e-4, rtol=0
    )


def test_gprgnn_starts_as_personalised_pagerank(data):
    model = GPRGNN(12, 3).eval()
    expected = APPNP(K=10, alpha=0.1)(model.mlp(data.x), data.edge_index)
    torch.testing.assert_close(model(data.x, data.edge_index), expected)
