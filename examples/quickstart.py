"""Train a GCN with Lightning, score its nodes, and decide which ones to review."""

import argparse
import logging
import warnings
from importlib.metadata import distributions

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.data.lightning import LightningNodeData
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GCN
from torch_geometric.transforms import RandomNodeSplit
from torch_geometric.utils import stochastic_blockmodel_graph

from torch_geometric_sagman import SAGMANCallback, counterfactuals, plan_review

# LightningNodeData belongs to whichever of the two packages imports first in this order.
try:
    import lightning.pytorch as pl
except ImportError:
    import pytorch_lightning as pl


class NodeClassifier(pl.LightningModule):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.gnn = GCN(features, 32, num_layers=2, out_channels=classes, dropout=0.5)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.gnn(x, edge_index)

    def training_step(self, data: Data) -> Tensor:
        logits = self(data.x, data.edge_index)
        return cross_entropy(logits[data.train_mask], data.y[data.train_mask])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01, weight_decay=5e-4)


def generated_graph(classes: int = 4, class_size: int = 250, features: int = 32) -> Data:
    """Communities whose members have similar, noisy features."""
    y = torch.arange(classes).repeat_interleave(class_size)
    edge_probabilities = 0.002 + 0.014 * torch.eye(classes)
    edge_index = stochastic_blockmodel_graph([class_size] * classes, edge_probabilities)
    x = 0.3 * torch.randn(classes, features)[y] + torch.randn(len(y), features)
    return RandomNodeSplit(num_val=0.4, num_test=0.4)(Data(x=x, edge_index=edge_index, y=y))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", choices=["Cora", "CiteSeer", "PubMed"], help="from Planetoid")
    parser.add_argument("--root", default="data", help="the folder that Planetoid keeps it in")
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--max-error", type=float, default=0.1, help="among unreviewed nodes")
    args = parser.parse_args()
    logging.disable(logging.INFO)
    warnings.filterwarnings("ignore", module=".*lightning")

    torch.manual_seed(0)
    data = Planetoid(args.root, args.dataset)[0] if args.dataset else generated_graph()
    model = NodeClassifier(data.num_features, int(data.y.max()) + 1)
    callback = SAGMANCallback(report=any(distributions(name="matplotlib")))
    trainer = pl.Trainer(
        max_epochs=args.epochs,
        callbacks=[callback],
        accelerator="cpu",
        logger=pl.loggers.CSVLogger("."),
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )
    trainer.fit(model, LightningNodeData(data, loader="full"))

    result = callback.result
    print(result, end="\n\n")
    print(counterfactuals(model, data, result.most_unstable(k=1, by="flip_probability")))
    print(
        f"\nSaved to {callback.result_path}, beside its HTML report if matplotlib is installed.\n"
    )

    plan = plan_review(result, data.y, data.val_mask, args.max_error, among=data.test_mask)
    wrong = (result.prediction != data.y).float()
    print(f"True error on all test nodes: {wrong[data.test_mask].mean():.1%}")
    if plan.met:
        print(f"On those left unreviewed: {wrong[data.test_mask & ~plan.mask].mean():.1%}")
    print(f"\nDecision: {plan.verdict}\nStart with nodes {plan.queue[:5].tolist()}.")


if __name__ == "__main__":
    main()
