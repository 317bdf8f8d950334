"""How often `compare` passes retrained models, and how often it passes clearly worse models."""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import permutations
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.utils import index_to_mask, to_dense_batch

from torch_geometric_sagman import Predictor, compare
from torch_geometric_sagman.running.bound import bind_model
from torch_geometric_sagman.tasks.base import Task

from . import collection, models
from .cases import load_model
from .tables import print_table
from .task_cases import TASKS, load_task

NODE_CASES = [
    ("cora_ml", "GCN"),
    ("citeseer", "APPNP"),
    ("pubmed", "GCN"),
    ("actor", "GCN"),
    ("minesweeper", "GraphSAGE"),
]
NUM_SEEDS = 3
LABEL_COUNTS = {"No labels": 0, "30 labels": 30, "300 labels": 300, "All labels": None}
STATUSES = ("passed", "inconclusive", "failed")
FLIP_RATIO, OUTLIER_FRACTION = 1.5, 0.014


class Case(NamedTuple):
    """Models from different seeds, with the labels of the samples in `held_out`."""

    name: str
    predictors: list[Predictor]
    data: Any
    labels: Tensor
    held_out: Tensor


class StoredOutputs(nn.Module):
    def __init__(self, outputs: Tensor) -> None:
        super().__init__()
        self.outputs = outputs

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.outputs


def iter_node_cases() -> Iterator[Case]:
    for graph, backbone in NODE_CASES:
        data = collection.load(graph)
        predictors = [Predictor(load_model(graph, backbone, seed)) for seed in range(NUM_SEEDS)]
        held_out = ~index_to_mask(models.labelled_nodes(data), data.num_nodes)
        yield Case(f"Nodes: {graph} {backbone}", predictors, data, data.y, held_out)


def iter_task_cases() -> Iterator[Case]:
    for task, (_, dataset, _, backbone) in TASKS.items():
        if not collection.has(dataset):
            continue
        recipes = [load_task(task, held_out=True, seed=seed) for seed in range(NUM_SEEDS)]
        predictor, data, _, held_out = recipes[0]
        labels = bind_model(predictor, data, {}).graphs.y
        if task == "Top-k lists":
            users, items = collection.load_interactions(dataset)["test"].unique(dim=1)
            labels, _ = to_dense_batch(items, users, -1, batch_size=len(held_out))
            held_out = ~held_out
        predictors = [recipe.predictor for recipe in recipes]
        yield Case(f"{task}: {dataset} {backbone}", predictors, data, labels, held_out)


def iter_cases() -> Iterator[Case]:
    yield from iter_node_cases()
    yield from iter_task_cases()


def amplify_changes(model: nn.Module, data: Data, gain: float) -> Predictor:
    """Return the same clean outputs, with every change of them multiplied by `gain`."""
    clean = Predictor(model)(data)
    return Predictor(
        model, forward_fn=lambda model, graph: clean.lerp(model(graph.x, graph.edge_index), gain)
    )


def measure_unstable(case: Case) -> list[object]:
    """Tune the gain by damped fixed-point iteration on other samples, and then run the gate."""
    model, gain = case.predictors[0].model, FLIP_RATIO
    run_gate = partial(compare, model, data=case.data, mask=case.held_out, progress=False)
    for _ in range(4):
        flip_rate = run_gate(amplify_changes(model, case.data, gain), passes=3, seed=1).flip_rate
        gain *= (FLIP_RATIO * flip_rate.old / flip_rate.new) ** 0.5
    comparison = run_gate(amplify_changes(model, case.data, gain))
    return [case.name, comparison.flip_rate.new / comparison.flip_rate.old, comparison.status]


def measure_retrained(case: Case) -> list[object]:
    options = {"labels": case.labels, "mask": case.held_out, "progress": False}
    comparisons = [
        compare(*pair, case.data, **options) for pair in permutations(case.predictors, 2)
    ]
    statuses = Counter(comparison.status for comparison in comparisons)
    blockers = Counter(
        check.name
        for comparison in comparisons
        for check in comparison.checks.values()
        if check.status != "passed"
    )
    counts = [statuses[status] for status in STATUSES]
    main_blocker = max(blockers, key=blockers.__getitem__, default="")
    return [case.name, comparisons[0].num_labels, *counts, main_blocker]


def iter_degradations(task: Task, values: Tensor) -> Iterator[tuple[str, Tensor]]:
    """Yield clearly worse versions of the normalised outputs `values` [N, columns]."""
    is_outlier = torch.rand(len(values), 1) < OUTLIER_FRACTION
    if task.kind == "recommendations":
        yield "Constant", values[:1].expand_as(values)
        return
    yield "Constant", values.mean(dim=0).expand_as(values)
    if task.kind == "regression":
        yield "Outliers", values.where(~is_outlier, 100 * values)
        return
    predictions = task.decide(values)
    counts = predictions.bincount() if task.has_classes else predictions.sum(dim=0)
    rarest = int(counts.masked_fill(counts < 0.01 * len(values), len(values)).argmin())
    yield "One class lost", values.index_fill(1, torch.tensor(rarest), -50.0)
    # The threshold moves until half of that class's predictions are gone.
    is_predicted = predictions == rarest if task.has_classes else predictions[:, rarest]
    leads = task.leads(values, predictions)[is_predicted]
    shift = (leads.amin(dim=1) if task.has_classes else leads[:, rarest]).median()
    yield "Moved threshold", values - shift * torch.eye(values.size(1))[rarest]


def iter_degraded_statuses(case: Case) -> Iterator[tuple[str, str, str]]:
    """Yield the degradation, the label count and the status. The flip rate is not checked."""
    sessions = [bind_model(predictor, case.data, {}) for predictor in case.predictors]
    labels = case.labels[case.held_out].double()
    nodes = torch.arange(len(labels))
    graph = Data(x=torch.zeros(len(labels), 1), edge_index=torch.stack([nodes, nodes.roll(1)]))
    for old, new in permutations(sessions, 2):
        options = {**old.task.options_for_values(), "max_flip_increase": None, "progress": False}
        old_model = StoredOutputs(old.clean[case.held_out])
        for degradation, values in iter_degradations(new.task, new.clean[case.held_out]):
            for column, count in LABEL_COUNTS.items():
                hidden = torch.randperm(len(labels))[len(labels) if count is None else count :]
                known = labels.index_fill(0, hidden, torch.nan)
                comparison = compare(
                    old_model, StoredOutputs(values), graph, labels=known, passes=2, **options
                )
                yield degradation, column, comparison.status


def print_degraded() -> None:
    torch.manual_seed(0)
    counts: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for case in iter_cases():
        for degradation, column, status in iter_degraded_statuses(case):
            counts[degradation][column, status] += 1
    rows = (
        [name, *(" / ".join(str(row[c, status]) for status in STATUSES) for c in LABEL_COUNTS)]
        for name, row in counts.items()
    )
    print_table(["Passed / inconclusive / failed", *LABEL_COUNTS], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["retrained", "degraded", "unstable"])
    table = parser.parse_args().table
    if table == "retrained":
        header = ["Case", "Labels", *map(str.capitalize, STATUSES), "Most frequent obstacle"]
        print_table(header, map(measure_retrained, iter_cases()))
    elif table == "unstable":
        header = ["Case", "Ratio of flip rates", "Status"]
        print_table(header, map(measure_unstable, iter_node_cases()), digits=2)
    else:
        print_degraded()


if __name__ == "__main__":
    main()
