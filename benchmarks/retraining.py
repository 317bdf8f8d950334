"""Disagreement between retrained models on Planetoid's CiteSeer, with the example's training."""

import sys
from functools import partial
from importlib import import_module

from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid

from torch_geometric_sagman import breakdown, study_retraining

from . import collection
from .pages import ROOT
from .tables import print_table

RUNS = 10
VARIATIONS = {"width": [16, 256], "depth": [4], "label_share": [0.25]}
KINDS = ("GCN", "GAT")

sys.path.append(str(ROOT / "examples"))
example = import_module("retraining")


def figures(data: Data, kind: str) -> dict[str, float]:
    train, mask = partial(example.train, data, kind), data.test_mask
    study = study_retraining(train, data, runs=RUNS, vary=VARIATIONS, mask=mask, progress=False)
    found = {
        "Accuracy": study.summary["accuracy"],
        "Disagreement": study.summary["disagreement"],
        "Normalised disagreement": study.summary["normalized"],
        "Disagreement when right": study.summary["when right"],
        "Disagreement when wrong": study.summary["when wrong"],
    }
    for by, name in [("pagerank", "PageRank"), ("core", "core number")]:
        lowest, *_, highest = breakdown(study.disagreement, data, by, mask=mask).mean.tolist()
        found[f"Disagreement at the lowest {name}"] = lowest
        found[f"Disagreement at the highest {name}"] = highest
    for (setting, value), variant in study.variants.items():
        found[f"Disagreement with `{setting}={value}`"] = variant.summary["disagreement"]
    found["CKA of the first layer"], found["CKA of the last layer"] = study.cka.values()
    rho = example.foresight(study, data)
    return found | {f"Rho of one run's `{name}`": each for name, each in rho.items()}


if __name__ == "__main__":
    root = collection.CACHE / "planetoid"
    collection.copy_planetoid(root)
    columns = [figures(Planetoid(str(root), "CiteSeer")[0], kind) for kind in KINDS]
    print_table(
        ["Measure", *KINDS], ([name, *(each[name] for each in columns)] for name in columns[0])
    )
