"""Train with and without `StabilityLoss` under Lightning, and compare the two models."""

import logging
import warnings

import pytorch_lightning as pl
import torch
from quickstart import generated_graph
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GraphSAGE

from torch_geometric_sagman import StabilityLoss, compare


class NodeClassifier(pl.LightningModule):
    def __init__(self, features: int, classes: int, stability: StabilityLoss | None) -> None:
        super().__init__()
        self.gnn = GraphSAGE(features, 32, num_layers=2, out_channels=classes, dropout=0.5)
        self.stability = stability

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.gnn(x, edge_index)

    def training_step(self, data: Data) -> Tensor:
        logits = self(data.x, data.edge_index)
        loss = cross_entropy(logits[data.train_mask], data.y[data.train_mask])
        return loss if self.stability is None else loss + self.stability(self, data)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01, weight_decay=5e-4)


def trained(data: Data, stability: StabilityLoss | None) -> NodeClassifier:
    model = NodeClassifier(data.num_features, int(data.y.max()) + 1, stability)
    trainer = pl.Trainer(max_epochs=150, accelerator="cpu", barebones=True)
    trainer.fit(model, DataLoader([data]))
    return model


logging.disable(logging.INFO)
warnings.filterwarnings("ignore", module=".*lightning")
torch.manual_seed(0)
data = generated_graph()
print(compare(trained(data, None), trained(data, StabilityLoss()), data))
