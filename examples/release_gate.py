"""A CI job that gates a release: it writes the verdict as JSON, and exits with its status."""

import argparse
import json
import sys
from pathlib import Path

import torch
from quickstart import generated_graph
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.nn import GCN
from torchmetrics.classification import MulticlassF1Score

from torch_geometric_sagman import compare

EXIT_CODES = {"passed": 0, "failed": 1, "inconclusive": 2}


def train_model(data: Data, epochs: int) -> GCN:
    """A real job loads the deployed model and the candidate from their checkpoints."""
    model = GCN(data.num_features, 32, num_layers=2, out_channels=int(data.y.max()) + 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-3)
    for _ in range(epochs):
        optimizer.zero_grad()
        logits = model(data.x, data.edge_index)
        cross_entropy(logits[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
    return model


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=100, help="of the candidate's training")
    parser.add_argument("--output", type=Path, default=Path("gate.json"))
    args = parser.parse_args()

    torch.manual_seed(0)
    data = generated_graph()
    deployed, candidate = train_model(data, epochs=100), train_model(data, args.epochs)
    metrics = {"macro F1": (MulticlassF1Score(num_classes=4), 0.03)}
    comparison = compare(deployed, candidate, data, metrics=metrics)
    print(comparison)
    args.output.write_text(json.dumps(comparison.to_dict(), indent=2), encoding="utf-8")
    return EXIT_CODES[comparison.status]


if __name__ == "__main__":
    sys.exit(main())
