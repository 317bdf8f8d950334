"""Our attacks beside DeepRobust 0.2.11's, on the same model, targets and budgets."""

import argparse
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.utils import to_scipy_sparse_matrix

from torch_geometric_sagman import fga, nettack, select_targets
from torch_geometric_sagman.graphs.forms import view_of

from . import models
from .cases import Case, load_case
from .tables import print_table, timed

SELECTIONS = ("score", "confidence", "nettack", "random")


def deeprobust_attacks(case: Case) -> dict[str, Callable[[int, int], Tensor]]:
    """Functions from a target and a budget to the attacked edges. They see all the labels."""
    from deeprobust.graph.defense import GCN  # noqa: PLC0415
    from deeprobust.graph.targeted_attack import FGA, Nettack  # noqa: PLC0415

    data, labels = case.data, case.data.y.numpy()
    adjacency = sp.csr_matrix(to_scipy_sparse_matrix(data.edge_index, num_nodes=data.num_nodes))
    features, labelled = sp.csr_matrix(data.x.numpy()), models.labelled_nodes(data).numpy()
    sizes = {"nfeat": data.num_features, "nhid": 16, "nclass": int(labels.max()) + 1}
    # The surrogates of DeepRobust's own examples, trained on the model's training nodes.
    linear = GCN(**sizes, dropout=0, with_relu=False, with_bias=False, device="cpu")
    plain = GCN(**sizes, device="cpu")
    for surrogate in (linear, plain):
        surrogate.fit(features, adjacency, labels, labelled, verbose=False)

    def run_nettack(target: int, budget: int) -> Tensor:
        attack = Nettack(linear, data.num_nodes, attack_structure=True, attack_features=False)
        attack.attack(features, adjacency, labels, target, budget, verbose=False)
        return torch.from_numpy(np.stack(attack.modified_adj.nonzero())).long()

    def run_fga(target: int, budget: int) -> Tensor:
        attack = FGA(plain, data.num_nodes)
        attack.attack(features, adjacency, labels, labelled, target, budget)
        return torch.from_numpy(np.stack(attack.modified_adj.nonzero())).long()

    return {"nettack": run_nettack, "fga": run_fga}


def beside_deeprobust() -> None:
    case = load_case("cora", "GCN")
    model, data, theirs = case.model, case.data, deeprobust_attacks(case)
    degree = view_of(data).flat.degree
    targets = select_targets(model, data, by="random")
    rows = []
    for attack in (nettack, fga):
        peer = theirs[attack.__name__]
        peer(int(targets[0]), 1)  # Compiles its kernels, which is not counted.
        seconds, result = timed(attack, model, data, targets, progress=False)
        runs = [timed(peer, target, int(degree[target])) for target in targets.tolist()]
        fell = [
            model(data.x, edges)[target].argmax() != data.y[target]
            for target, (_, edges) in zip(targets, runs, strict=True)
        ]
        peer_seconds = sum(run[0] for run in runs)
        times = [f"{1e3 * total / len(targets):.1f}" for total in (seconds, peer_seconds)]
        rates = result.success_rate, float(np.mean(fell))
        rows.append([f"`{attack.__name__}`", *rates, *times, f"{peer_seconds / seconds:.0f}"])
    print_table(
        ["Attack", "Success", "DeepRobust's", "ms for a target", "DeepRobust's", "Times as fast"],
        rows,
    )


def by_selection() -> None:
    rows = []
    for graph in ("cora", "citeseer", "cora_ml"):
        case = load_case(graph, "GCN")
        selections = [select_targets(case.model, case.data, by=by) for by in SELECTIONS]
        for attack in (nettack, fga):
            results = (
                attack(case.model, case.data, each, 1, progress=False) for each in selections
            )
            rows.append([graph, f"`{attack.__name__}`", *(each.success_rate for each in results)])
    print_table(["Graph", "Attack", *(f'`by="{by}"`' for by in SELECTIONS)], rows, digits=2)


if __name__ == "__main__":
    tables = {"deeprobust": beside_deeprobust, "selection": by_selection}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    tables[parser.parse_args().table]()
