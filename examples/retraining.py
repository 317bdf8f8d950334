"""Retrain Klabunde and Lemmerich's GCN and GAT, and see where the runs disagree."""

import argparse
import copy
from functools import partial

import torch
from quickstart import generated_graph
from scipy.stats import spearmanr
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GAT, GCN
from torch_geometric.transforms import RandomNodeSplit

from torch_geometric_sagman import (
    RetrainingStudy,
    analyze_outputs,
    breakdown,
    prediction_disagreement,
    study_retraining,
)

MAX_EPOCHS, PATIENCE = 500, 40
VARIATIONS = {
    "width": [16, 256],
    "depth": [4],
    "dropout": [0.3],
    "weight_decay": [5e-4],
    "optimizer": ["RMSprop"],
    "label_share": [0.25],
}


def train(
    data: Data,
    kind: str,
    seed: int,
    width: int = 64,
    depth: int = 2,
    dropout: float | None = None,
    weight_decay: float = 0.0,
    optimizer: str = "Adam",
    label_share: float = 1.0,
) -> torch.nn.Module:
    """Only the initial weights and the dropout depend on the seed."""
    torch.manual_seed(seed)
    shape = data.num_features, width, depth, int(data.y.max()) + 1
    if kind == "GCN":
        model = GCN(*shape, dropout=dropout or 0.0)
    else:
        model = GAT(*shape, dropout=0.6 if dropout is None else dropout, act="elu", heads=8)
    steps = getattr(torch.optim, optimizer)(model.parameters(), lr=0.01, weight_decay=weight_decay)
    labelled = data.train_mask.nonzero().flatten()
    labelled = labelled[: round(label_share * len(labelled))]

    def loss_on(nodes: torch.Tensor) -> torch.Tensor:
        return cross_entropy(model(data.x, data.edge_index)[nodes], data.y[nodes])

    best_loss, best_epoch = float("inf"), 0
    for epoch in range(MAX_EPOCHS):
        model.train().zero_grad()
        loss_on(labelled).backward()
        steps.step()
        model.eval()
        with torch.no_grad():
            loss = loss_on(data.val_mask)
        if loss < best_loss:
            best_loss, best_epoch, best = loss, epoch, copy.deepcopy(model)
        elif epoch - best_epoch >= PATIENCE:
            break
    return best


def foresight(study: RetrainingStudy, data: Data) -> dict[str, float]:
    """Spearman's rho of one run's rankings against the disagreement among the other runs."""
    rho: dict[str, list[float]] = {}
    for run, outputs in enumerate(study.outputs[:5]):
        others = study.predictions[torch.arange(len(study.outputs)) != run]
        truth = prediction_disagreement(others, mask=data.test_mask, reduction="none")
        result = analyze_outputs(outputs, data)
        rankings = {
            "score": result.score,
            "spectral_score": result.spectral_score,
            "margin": outputs.topk(2).values.diff().flatten(),
        }
        for name, ranking in rankings.items():
            rho.setdefault(name, []).append(spearmanr(ranking[data.test_mask], truth).statistic)
    return {name: sum(values) / len(values) for name, values in rho.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", choices=["Cora", "CiteSeer", "PubMed"], help="from Planetoid")
    parser.add_argument("--root", default="data", help="the folder that Planetoid keeps it in")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--vary", action="store_true", help="also vary one setting at a time")
    parser.add_argument("--folder", help="keep the runs here, so that the study can resume")
    args = parser.parse_args()

    torch.manual_seed(0)
    if args.dataset:
        data = Planetoid(args.root, args.dataset)[0]
    else:
        data = RandomNodeSplit(num_val=0.1, num_test=0.8)(generated_graph())
    for kind in ("GCN", "GAT"):
        study = study_retraining(
            partial(train, data, kind),
            data,
            runs=args.runs,
            vary=VARIATIONS if args.vary else None,
            folder=args.folder and f"{args.folder}/{kind}",
            mask=data.test_mask,
        )
        print(f"{kind}\n\n{study}\n")
        for by in ("pagerank", "core"):
            groups = breakdown(
                study.disagreement, data, by, predictions=study.predictions, mask=data.test_mask
            )
            print(f"Disagreement by {groups}\n")
        for name, rho in foresight(study, data).items():
            print(f"One run's {name} predicts disagreement with rho {rho:.2f}")
        print()


if __name__ == "__main__":
    main()
