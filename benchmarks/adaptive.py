"""Attacks aimed at a model that was trained with `StabilityLoss`, on nodes that it never saw."""

import argparse
import copy
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.contrib.nn import PRBCDAttack
from torch_geometric.data import Data
from torch_geometric.utils import degree

from torch_geometric_sagman import fga, nettack

from .steadiness import SEEDS, split, trained
from .tables import print_table

HELD_OUT = ["cora_ml", "citeseer"]
MODELS = [
    ("GCN", "Plain"),
    ("GPRGNN", "Plain"),
    ("GPRGNN", "Without back-off"),
    ("GPRGNN", "Rewiring 0.9"),
]
TARGETS_PER_SEED = 20
PRBCD = {"block_size": 40_000, "epochs": 40, "epochs_resampling": 30, "log": False}


@torch.no_grad()
def is_right(model: nn.Module, data: Data) -> Tensor:
    return model(data.x, data.edge_index).argmax(dim=1) == data.y


def withstands_prbcd(model: nn.Module, data: Data, target: Tensor, budget: int) -> bool:
    x = data.x
    if hasattr(model, "mlp"):  # It does not read the edges, so it need run only once.
        x, model = model.mlp(x).detach(), copy.deepcopy(model)
        model.mlp = nn.Identity()
    edge_index, _ = PRBCDAttack(model, **PRBCD).attack(x, data.edge_index, data.y, budget, target)
    return bool(is_right(model, Data(x, edge_index, y=data.y))[target])


def accuracies(graph: str, model: nn.Module, seed: int) -> list[float]:
    """Clean on all absent nodes, then of the targets: clean, under each attack, and under all."""
    data, _, absent = split(graph)
    torch.manual_seed(seed)
    targets = absent.nonzero().flatten()[torch.randperm(int(absent.sum()))[:TARGETS_PER_SEED]]
    budget = degree(data.edge_index[0], data.num_nodes).long()[targets].clamp(min=1)
    right = is_right(model, data)
    attacks = [
        nettack(model, data, targets, budget, degree_test=False, progress=False),
        fga(model, data, targets, budget, progress=False),
    ]
    withstood = [each.correct_before & ~each.success for each in attacks]
    withstood_all = withstood[0] & withstood[1]
    for at in withstood_all.nonzero():
        withstood_all[at] = withstands_prbcd(model, data, targets[at], int(budget[at]))
    columns = [right[absent], right[targets], *withstood, withstood_all]
    return [float(each.float().mean()) for each in columns]


def rows(graphs: list[str], seeds: int) -> Iterator[list[object]]:
    for graph in graphs:
        for backbone, method in MODELS:
            found = [
                accuracies(graph, trained(graph, backbone, method, seed)[0], seed)
                for seed in range(seeds)
            ]
            yield [graph, backbone, method, *np.mean(found, axis=0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=HELD_OUT)
    parser.add_argument("--seeds", type=int, default=SEEDS)
    args = parser.parse_args()
    attacked = ["Targets, clean", "Nettack", "FGA", "All three"]
    print_table(["Graph", "Model", "Training", "Clean", *attacked], rows(args.graphs, args.seeds))


if __name__ == "__main__":
    main()
