"""What hardening the least stable 10% of nodes does, under attack and on the clean graph."""

import argparse
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import torch
from torch import Tensor
from torch_geometric.contrib.nn import PRBCDAttack
from torch_geometric.data import Data

from torch_geometric_sagman import (
    InterClusterEdgeEnhance,
    RandomEdgeAddition,
    analyze,
    fga,
    nettack,
)
from torch_geometric_sagman.graphs.forms import view_of

from .cases import Case, load_case
from .tables import print_table

GRAPHS = ("cora", "citeseer", "cora_ml")
CASES = [*(f"{graph}-GCN" for graph in GRAPHS), "cora-GAT", "chameleon-GCN"]
# The degree test could only hold the attacker back, and flatter the defence.
unrestricted_nettack = partial(nettack, degree_test=False)


@torch.no_grad()
def decisions(case: Case, data: Data) -> Tensor:
    return case.model(data.x, data.edge_index).argmax(dim=1)


def is_wrong(case: Case, data: Data) -> Tensor:
    return decisions(case, data) != case.data.y


def variants(case: Case) -> tuple[Tensor, dict[str, Data]]:
    default = InterClusterEdgeEnhance(case.model, progress=False)(case.data)
    selected = default.enhanced_mask
    result = analyze(case.model, case.data, progress=False)
    return selected, {
        "None": case.data,
        "**Default**": default,
        "Paper's rule": InterClusterEdgeEnhance(result, rule="inter_cluster")(case.data),
        "30 random": RandomEdgeAddition(count=30, nodes=selected, seed=0)(case.data),
    }


def under_attack(case: Case) -> list[list[object]]:
    selected, graphs = variants(case)
    wrong_before = is_wrong(case, case.data)
    targets = (selected & ~wrong_before).nonzero().flatten()
    budget = view_of(case.data).flat.degree[targets].clamp(min=1)
    original = unrestricted_nettack(case.model, case.data, targets, budget, progress=False)

    def error(attack: Callable, data: Data, budget: Tensor | None) -> str:
        result = attack(case.model, data, targets, budget, progress=False)
        return f"{(result.margin_after <= 0).float().mean():.3f}"

    rows = []
    for name, data in graphs.items():
        wrong = is_wrong(case, data)
        replayed = [
            is_wrong(case, flips.apply(data))[target]
            for target, flips in zip(targets, original.flips, strict=True)
        ]
        rows.append(
            [
                case.graph,
                case.backbone,
                name,
                f"{(data.num_edges - case.data.num_edges) / 2 / selected.sum():.1f}",
                f"{100 * (wrong_before.float().mean() - wrong.float().mean()):+.2f}",
                int((decisions(case, data) != decisions(case, case.data)).sum()),
                error(unrestricted_nettack, data, budget),
                error(fga, data, budget),
                float(np.mean(replayed)),
                error(unrestricted_nettack, data, None),
                prbcd_error(case, data, targets, int(budget.sum())),
            ]
        )
    return rows


def prbcd_error(case: Case, data: Data, targets: Tensor, budget: int) -> str:
    """One joint attack on all targets, with the sum of their budgets."""
    if case.backbone != "GCN":
        return ""  # It needs a gradient in the edge weights.
    torch.manual_seed(0)
    attack = PRBCDAttack(case.model, block_size=100_000, epochs=50, epochs_resampling=40, log=False)
    edge_index, _ = attack.attack(data.x, data.edge_index, data.y, budget, targets)
    return f"{is_wrong(case, Data(data.x, edge_index))[targets].float().mean():.3f}"


def attack_table(cases: list[str]) -> None:
    errors = ["Changed", "Nettack", "FGA", "Replayed", "New degree", "PRBCD"]
    header = ["Graph", "Model", "Edges", "Added", "Accuracy", *errors]
    print_table(
        header, (row for name in cases for row in under_attack(load_case(*name.split("-"))))
    )


def in_either_order(case: Case) -> list[list[object]]:
    """Nettack on all targets together, after each defence and before it."""
    enhance = partial(InterClusterEdgeEnhance, case.model, progress=False)
    selected = enhance()(case.data).enhanced_mask
    targets = (selected & ~is_wrong(case, case.data)).nonzero().flatten()
    budget = view_of(case.data).flat.degree[targets].clamp(min=1)

    def attacked(data: Data) -> Data:
        attack = unrestricted_nettack(
            case.model, data, targets, budget, cumulative=True, progress=False
        )
        return reduce(lambda graph, flips: flips.apply(graph), attack.flips, data)

    harden, spoilt = enhance(mask=selected), attacked(case.data)
    # The graphs whose predictions are served.
    served = {
        "None": (spoilt, spoilt),
        "Cached predictions": (case.data, spoilt),
        "**Default**": (attacked(harden(case.data)), harden(spoilt)),
    }
    return [
        [
            case.graph,
            case.backbone,
            name,
            *(float(is_wrong(case, each)[targets].float().mean()) for each in graphs),
        ]
        for name, graphs in served.items()
    ]


def order_table(cases: list[str]) -> None:
    rows = (row for name in cases for row in in_either_order(load_case(*name.split("-"))))
    print_table(["Graph", "Model", "Defence", "Attacked after", "Attacked first"], rows)


def main() -> None:
    tables = {"attacks": attack_table, "order": order_table}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--cases", nargs="+", default=CASES, choices=CASES)
    args = parser.parse_args()
    tables[args.table](args.cases)


if __name__ == "__main__":
    main()
