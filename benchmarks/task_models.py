"""Models of links, whole graphs and typed graphs, for the benchmark of other tasks."""

import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData
from torch_geometric.nn import MLP, GCNConv, GINEConv, LGConv, global_add_pool, global_mean_pool

HIDDEN = 48
_CODES = 128


class Codes(nn.Module):
    """The sum of an embedding of each column, as in OGB's encoders of atoms and bonds."""

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.table = nn.EmbeddingBag(columns * _CODES, HIDDEN, mode="sum")
        nn.init.normal_(self.table.weight, std=0.2)

    def forward(self, codes: Tensor) -> Tensor:
        return self.table(codes + _CODES * torch.arange(codes.size(1)))


class Pooled(nn.Module):
    """Three layers of GIN with bonds and a sum, or of GCN and a mean."""

    def __init__(self, backbone: str, atoms: int, bonds: int, outputs: int) -> None:
        super().__init__()
        self.is_gin = backbone == "GIN"
        self.atoms, self.bonds = Codes(atoms), Codes(bonds) if bonds else None
        self.layers = nn.ModuleList(
            GINEConv(MLP([HIDDEN] * 3)) if self.is_gin else GCNConv(HIDDEN, HIDDEN)
            for _ in range(3)
        )
        self.head = MLP([HIDDEN, HIDDEN, outputs], norm=None)

    def forward(
        self, x: Tensor, edge_index: Tensor, batch: Tensor, edge_attr: Tensor | None = None
    ) -> Tensor:
        hidden = self.atoms(x)
        bonds = (
            self.bonds(edge_attr) if self.bonds else hidden.new_zeros(edge_index.size(1), HIDDEN)
        )
        for layer in self.layers:
            hidden = layer(hidden, edge_index, *[bonds] * self.is_gin).relu()
        return self.head(
            global_add_pool(hidden, batch) / 10 if self.is_gin else global_mean_pool(hidden, batch)
        )


class LinkPredictor(nn.Module):
    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, x: Tensor, edge_index: Tensor, edge_label_index: Tensor) -> Tensor:
        source, target = self.encoder(x, edge_index)[edge_label_index]
        return (source * target).sum(dim=1)


class LightGCN(nn.Module):
    """Scores `edge_label_index` if there is one, and else lists each user's 20 best items."""

    def __init__(self, users: int, items: int, hops: int) -> None:
        super().__init__()
        self.embedding = nn.Parameter(0.1 * torch.randn(users + items, HIDDEN))
        self.hop, self.hops, self.users = LGConv(), hops, users

    def forward(self, data: HeteroData) -> Tensor:
        store = data["user", "plays", "item"]
        edges = store.edge_index + torch.tensor([[0], [self.users]])
        edges = torch.cat([edges, edges.flip(0)], dim=1)
        layers = [self.embedding]
        for _ in range(self.hops):
            layers.append(self.hop(layers[-1], edges))
        users, items = torch.stack(layers).mean(dim=0).tensor_split([self.users])
        if "edge_label_index" not in store:
            return (users @ items.T).topk(20).indices
        return (users[store.edge_label_index[0]] * items[store.edge_label_index[1]]).sum(dim=1)
