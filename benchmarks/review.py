"""How well `plan_review` finds errors, and whether its promise holds."""

import argparse
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy.stats import mannwhitneyu
from torch import Tensor

from torch_geometric_sagman import StabilityResult, analyze, plan_review
from torch_geometric_sagman.running.bound import bind_model
from torch_geometric_sagman.tasks.targets import Targets

from . import collection, models
from .cases import HELD_OUT, SUITE, load_model
from .tables import print_table
from .task_cases import TASKS, load_task

LABELS, SPLITS = 400, 50
# The level to promise, as a share of the model's own error.
LEVEL = 0.6
HEADER = [
    "Error",
    "AUROC",
    "AUROC of confidence",
    "AUROC without the manifold",
    "Accepted",
    "Promise broken",
]


def auroc(risk: Tensor, wrong: Tensor) -> float:
    if not len(risk):
        return np.nan
    pairs = int(wrong.sum()) * int((~wrong).sum())
    return mannwhitneyu(risk[wrong], risk[~wrong]).statistic / pairs


def figures(result: StabilityResult, labels: Tensor, unseen: Tensor) -> list[float]:
    """Means over random choices of the labelled rows, judged on the other unseen ones."""
    mistakes = result.task.mistakes(result.prediction, Targets(labels, len(unseen)))
    pool, wrong = (unseen & ~mistakes.isnan()).nonzero().flatten(), mistakes == 1
    error = float(wrong[pool].float().mean())
    no_pairs = {key: each[..., :0] for key, each in result.manifold.items() if key != "cluster"}
    opinions = {name: each for name, each in result.opinions.items() if name != "like inputs"}
    ablated = replace(result, manifold=result.manifold | no_pairs, opinions=opinions)
    found = []
    for seed in range(SPLITS):
        order = pool[torch.randperm(len(pool), generator=torch.Generator().manual_seed(seed))]
        labelled, rest = order.tensor_split([min(LABELS, len(pool) // 2)])
        plan = plan_review(result, labels, labelled, LEVEL * error, among=rest)
        without = plan_review(ablated, labels, labelled, budget=0)
        confidence = result.confidence[rest] if len(result.confidence) else result.confidence
        risks = plan.error_probability[rest], -confidence, without.error_probability[rest]
        accepted = rest[~plan.mask[rest]]
        is_broken = wrong[accepted].sum() > LEVEL * error * len(accepted)
        shares = len(accepted) / len(rest), is_broken
        found.append([*(auroc(each, wrong[rest]) for each in risks), *map(float, shares)])
    return [error, *np.mean(found, axis=0)]


def node_rows(names: list[tuple[str, str]]) -> Iterator[list[object]]:
    found = []
    for graph, backbone in names:
        data, model = collection.load(graph), load_model(graph, backbone, seed=0)
        unseen = torch.ones(data.num_nodes, dtype=torch.bool)
        unseen[models.labelled_nodes(data)] = False
        found.append(figures(analyze(model, data, progress=False), data.y, unseen))
        yield [graph, backbone, *found[-1]]
    yield ["**Mean**", "", *np.mean(found, axis=0)]


def task_rows(held_out: bool) -> Iterator[list[object]]:
    for task, (_, name, *backbones) in TASKS.items():
        if not collection.has(name):
            continue
        predictor, data, _, unseen = load_task(task, held_out)
        if unseen.any():
            result, labels = (
                analyze(predictor, data, progress=False),
                bind_model(predictor, data, {}).graphs.y,
            )
            yield [task, name, backbones[held_out], *figures(result, labels, unseen)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", choices=["nodes", "tasks"])
    parser.add_argument("--development", action="store_true", help="in place of the held-out cases")
    args = parser.parse_args()
    if args.cases == "nodes":
        print_table(["Graph", "Model", *HEADER], node_rows(SUITE if args.development else HELD_OUT))
    else:
        print_table(["Task", "Data", "Model", *HEADER], task_rows(not args.development))


if __name__ == "__main__":
    main()
