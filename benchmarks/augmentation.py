"""Train and run models on a graph that `InterClusterEdgeEnhance` has enhanced with no model."""

import argparse

import numpy as np
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import index_to_mask

from torch_geometric_sagman import InterClusterEdgeEnhance

from . import collection, models
from .cases import PERTURBATIONS, load_case, perturbation, simulate
from .tables import print_table

DEVELOPMENT = [("cora", "GCN"), ("cora_ml", "GCN"), ("chameleon", "GCN")]
HELD_OUT = [
    ("citeseer", "GCN"),
    ("citeseer", "APPNP"),
    ("citeseer", "ResSAGE-mean"),
    ("amazon_photo", "GCN"),
    ("actor", "GCN"),
]
SEEDS, DRAWS = 3, 8


def figures(backbone: str, data: Data, noise_std: float, seed: int) -> list[Tensor]:
    """On the unlabelled nodes: accuracy, and flips under each perturbation."""
    model = models.train(backbone, data, seed)
    right = model(data.x, data.edge_index).argmax(dim=1) == data.y
    flips = [
        simulate(model, data, perturbation(each, noise_std, seed), DRAWS)[1]
        for each in PERTURBATIONS
    ]
    return [each[~data.train_mask].float().mean() for each in (right, *flips)]


def row(graph: str, backbone: str) -> list[object]:
    data, noise_std = collection.load(graph), load_case(graph, backbone).noise_std
    data.train_mask = index_to_mask(models.labelled_nodes(data), data.num_nodes)
    found = [
        [figures(backbone, version, noise_std, seed) for seed in range(SEEDS)]
        for version in (data, InterClusterEdgeEnhance(progress=False)(data))
    ]
    return [graph, backbone, *np.mean(found, axis=1).T.flatten()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--development", action="store_true", help="in place of the held-out cases")
    cases = DEVELOPMENT if parser.parse_args().development else HELD_OUT
    measures = ["Accuracy", "Enhanced", "Flips, noise", "Enhanced", "Flips, DICE", "Enhanced"]
    print_table(["Graph", "Model", *measures], (row(*case) for case in cases))


if __name__ == "__main__":
    main()
