"""A plain training loop for the examples that need no Lightning."""

import torch
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.nn import GCN


def trained_gcn(data: Data, epochs: int = 100) -> GCN:
    model = GCN(
        data.num_features, 32, num_layers=2, out_channels=int(data.y.max()) + 1, dropout=0.5
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    for _ in range(epochs):
        optimizer.zero_grad()
        logits = model(data.x, data.edge_index)
        cross_entropy(logits[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
    return model.eval()
