"""The backbones of the quality benchmark, and how they are trained."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout
from torch_geometric.data import Data
from torch_geometric.nn import (
    APPNP,
    GAT,
    GCN,
    MLP,
    GATv2Conv,
    GINConv,
    GraphSAGE,
    SAGEConv,
    SimpleConv,
    TransformerConv,
)
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor

HIDDEN = 64
DROPOUT = 0.5


class APPNPNet(nn.Module):
    """An MLP followed by personalised PageRank (Gasteiger et al., 2019)."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.mlp = MLP([features, HIDDEN, classes], dropout=DROPOUT, norm=None)
        self.propagation = APPNP(K=10, alpha=0.1)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.propagation(self.mlp(x), edge_index)


class GPRGNN(nn.Module):
    """An MLP followed by a learned weight for each number of hops (Chien et al., 2021)."""

    def __init__(self, features: int, classes: int, hops: int = 10, alpha: float = 0.1) -> None:
        super().__init__()
        self.mlp = MLP([features, HIDDEN, classes], dropout=DROPOUT, norm=None)
        self.hop = SimpleConv()
        pagerank = alpha * (1 - alpha) ** torch.arange(hops + 1.0)
        pagerank[-1] = (1 - alpha) ** hops
        self.hop_weights = nn.Parameter(pagerank)

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        edge_index, weight = gcn_norm(edge_index, edge_weight, len(x))
        hidden = self.mlp(x)
        total = self.hop_weights[0] * hidden
        for hop_weight in self.hop_weights[1:]:
            hidden = self.hop(hidden, edge_index, weight)
            total = total + hop_weight * hidden
        return total


class ChebLayer(nn.Module):
    """PyG's `ChebConv(K=3)`, projecting first so that wide features are never propagated."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.projection = nn.Linear(inputs, 3 * outputs, bias=False)
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.hop = SimpleConv()

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        edge_index, weight = gcn_norm(edge_index, num_nodes=len(x), add_self_loops=False)
        zeroth, first, second = self.projection(x).chunk(3, dim=1)
        inner = first + 2 * self.hop(second, edge_index, -weight)
        return zeroth - second + self.hop(inner, edge_index, -weight) + self.bias


class ChebNet(nn.Module):
    """Two layers of Chebyshev filters (Defferrard et al., 2016)."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.first = ChebLayer(features, HIDDEN // 2)
        self.second = ChebLayer(HIDDEN // 2, classes)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        hidden = dropout(self.first(x, edge_index).relu(), DROPOUT, self.training)
        return self.second(hidden, edge_index)


class Residual(nn.Module):
    """Three message-passing layers, each with normalisation and a skip connection."""

    def __init__(self, features: int, classes: int, layer: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.encoder = nn.Linear(features, HIDDEN)
        self.layers = nn.ModuleList(layer() for _ in range(3))
        self.norms = nn.ModuleList(nn.LayerNorm(HIDDEN) for _ in range(3))
        self.decoder = nn.Linear(HIDDEN, classes)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        hidden = self.encoder(x)
        for layer, norm in zip(self.layers, self.norms, strict=True):
            update = norm(layer(hidden, edge_index)).relu()
            hidden = hidden + dropout(update, DROPOUT, self.training)
        return self.decoder(hidden)


RESIDUAL_LAYERS: dict[str, Callable[[], nn.Module]] = {
    "ResSAGE-mean": lambda: SAGEConv(HIDDEN, HIDDEN),
    "ResSAGE-max": lambda: SAGEConv(HIDDEN, HIDDEN, aggr="max"),
    "ResGIN": lambda: GINConv(MLP([HIDDEN, HIDDEN, HIDDEN], norm=None)),
    "ResGATv2": lambda: GATv2Conv(HIDDEN, HIDDEN // 4, heads=4),
    "ResTransformer": lambda: TransformerConv(HIDDEN, HIDDEN // 4, heads=4),
}


def _stock(model: type[nn.Module], **options: object) -> Callable[[int, int], nn.Module]:
    return lambda features, classes: model(features, HIDDEN, 2, classes, DROPOUT, **options)


BACKBONES: dict[str, Callable[[int, int], nn.Module]] = {
    "GCN": _stock(GCN),
    "GAT": _stock(GAT, heads=4),
    "APPNP": APPNPNet,
    "ChebNet": ChebNet,
    "GPRGNN": GPRGNN,
    "GraphSAGE": _stock(GraphSAGE),
    **{name: partial(Residual, layer=layer) for name, layer in RESIDUAL_LAYERS.items()},
}


def build(backbone: str, data: Data, seed: int = 0) -> nn.Module:
    torch.manual_seed(seed)
    return BACKBONES[backbone](data.num_features, int(data.y.max()) + 1)


def labelled_nodes(data: Data) -> Tensor:
    order = torch.randperm(data.num_nodes, generator=torch.Generator().manual_seed(0))
    return order[: data.num_nodes // 10]


def train(backbone: str, data: Data, seed: int = 0, epochs: int = 150) -> nn.Module:
    return fit(build(backbone, data, seed), data, epochs)


def fit(
    model: nn.Module, data: Data, epochs: int, labelled: Tensor | None = None, decay: float = 5e-4
) -> nn.Module:
    """Fit a model to the `labelled` nodes, by default a random 10%."""
    labelled = labelled_nodes(data) if labelled is None else labelled
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=decay)
    for _ in range(epochs):
        optimizer.zero_grad()
        cross_entropy(model(data.x, data.edge_index)[labelled], data.y[labelled]).backward()
        optimizer.step()
    return model.eval()


def gcn_logits(data: Data, epochs: int) -> Tensor:
    """The outputs of a two-layer GCN, trained by sparse products so that millions of nodes fit."""
    torch.manual_seed(0)
    (source, target), weight = gcn_norm(data.edge_index, num_nodes=data.num_nodes)
    hop = to_torch_csr_tensor(torch.stack([target, source]), weight, data.num_nodes)
    labelled, x = labelled_nodes(data), hop @ data.x.to_dense()
    to_labelled = hop.to_sparse_coo().index_select(0, labelled).to_sparse_csr()
    mlp = MLP([data.num_features, HIDDEN, int(data.y.max()) + 1], dropout=DROPOUT, norm=None)
    optimizer = torch.optim.Adam(mlp.parameters(), lr=0.01, weight_decay=5e-4)
    for _ in range(epochs):
        optimizer.zero_grad()
        cross_entropy(to_labelled @ mlp(x), data.y[labelled]).backward()
        optimizer.step()
    return (hop @ mlp.eval()(x)).detach()
