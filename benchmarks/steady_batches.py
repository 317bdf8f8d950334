"""`StabilityLoss` on mini-batches of whole graphs, judged on the half that training left out."""

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

from torch_geometric_sagman import StabilityLoss, compare

from . import collection
from .tables import print_table, timed
from .task_models import Pooled

CASES = [("proteins", "GCN"), ("bbbp", "GCN")]
SEEDS, EPOCHS = 3, 30


def trained(backbone: str, graphs: list[Data], loss: StabilityLoss | None, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    bonds = graphs[0].edge_attr.size(1) if "edge_attr" in graphs[0] else 0
    model = Pooled(backbone, graphs[0].num_features, bonds, 2)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005, weight_decay=1e-4)
    for _ in range(EPOCHS):
        for batch in DataLoader(graphs, 64, shuffle=True):
            optimizer.zero_grad()
            logits = model(batch.x, batch.edge_index, batch.batch, batch.edge_attr)
            total = cross_entropy(logits, batch.y.long().flatten())
            (total if loss is None else total + loss(model, batch)).backward()
            optimizer.step()
    return model


def row(name: str, backbone: str) -> list[object]:
    graphs, found = collection.load_set(name), []
    for seed in range(SEEDS):
        plain_time, plain = timed(trained, backbone, graphs[::2], None, seed)
        steady_time, steady = timed(trained, backbone, graphs[::2], StabilityLoss(), seed)
        change = compare(plain, steady, graphs[1::2], passes=8, progress=False)
        figures = change.accuracy, change.balanced_accuracy, change.flip_rate
        found.append(
            [*(x for each in figures for x in (each.old, each.new)), steady_time / plain_time]
        )
    return [name, backbone, *np.mean(found, axis=0)]


if __name__ == "__main__":
    measures = [
        "Accuracy",
        "With the loss",
        "Balanced accuracy",
        "With the loss",
        "Flips",
        "With the loss",
    ]
    print_table(["Data", "Model", *measures, "Times as long"], (row(*each) for each in CASES))
