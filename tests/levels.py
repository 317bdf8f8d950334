"""Small models and data for each level and kind of output."""

import torch
from torch import nn
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GCN, GraphConv, HeteroConv, global_mean_pool

from . import graphs

# The labels that go with outputs of three columns, and the columns that the model gives.
KINDS = {
    "classes": (lambda z: z.argmax(dim=1), slice(None)),
    "binary": (lambda z: (z[:, 0] > 0).float(), 0),
    "multilabel": (lambda z: (z >= z.median()).float(), slice(None)),
    "regression": (lambda z: z[:, 0] + 0.01, 0),
}


class Plain(nn.Module):
    def __init__(self, columns=slice(None)):
        super().__init__()
        torch.manual_seed(0)
        self.gnn, self.columns = GCN(12, 16, 2, 3), columns

    def forward(self, x, edge_index, edge_weight=None):
        return 3 * self.gnn(x, edge_index, edge_weight)[:, self.columns]


class OnLinks(Plain):
    def forward(self, x, edge_index, edge_label_index, edge_weight=None):
        ends = 3 * self.gnn(x, edge_index, edge_weight)[edge_label_index]
        return (ends[0] * ends[1])[:, self.columns]


class OnGraphs(Plain):
    def forward(self, x, edge_index, batch, edge_weight=None):
        return 9 * global_mean_pool(self.gnn(x, edge_index, edge_weight), batch)[:, self.columns]


class Typed(nn.Module):
    """Reads users, their links to items, or whole shops, as `level` says."""

    def __init__(self, level, columns=slice(None)):
        super().__init__()
        torch.manual_seed(0)
        self.conv = HeteroConv({each: GraphConv(12, 3) for each in (BUYS, SELLS)})
        self.level, self.columns = level, columns

    def forward(self, data):
        weights = data.collect("edge_weight", allow_empty=True)
        hidden = self.conv(data.x_dict, data.edge_index_dict, edge_weight_dict=weights)
        outputs = hidden["user"]
        if self.level == "edge":
            users, items = data[BUYS].edge_label_index
            outputs = hidden["user"][users] * hidden["item"][items] / 3
        elif self.level == "graph":
            outputs = global_mean_pool(outputs, data["user"].get("batch"))
        return outputs[:, self.columns]


BUYS, SELLS = ("user", "buys", "item"), ("item", "sells_to", "user")


def pairs(sources, targets, count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.stack(
        [torch.randint(each, (count,), generator=generator) for each in (sources, targets)]
    )


def with_links(n=60, count=80):
    data = graphs.communities(n)
    return Data(x=data.x, edge_index=data.edge_index, edge_label_index=pairs(n, n, count))


def small_graphs(count=40):
    members = [graphs.communities(6 + number % 9, seed=number) for number in range(count)]
    return [Data(x=each.x, edge_index=each.edge_index) for each in members]


def shop(users=50, items=20, seed=0, links=0):
    data = HeteroData()
    data["user"].x, data["item"].x = (
        graphs.points(n, 12, seed + n).float() for n in (users, items)
    )
    data[BUYS].edge_index = pairs(users, items, 3 * users, seed).unique(dim=1)
    data[SELLS].edge_index = data[BUYS].edge_index.flip(0)
    if links:
        data[BUYS].edge_label_index = pairs(users, items, links, seed + 1)
    return data
