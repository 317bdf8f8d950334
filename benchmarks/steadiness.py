"""Training with `StabilityLoss`, judged on nodes that were absent from the training graph."""

import argparse
from collections.abc import Callable
from functools import cache, partial
from itertools import combinations
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot
from torch_geometric.data import Data
from torch_geometric.nn import MLP
from torch_geometric.utils import dropout_edge

import torch_geometric_sagman as sagman
from torch_geometric_sagman import DICE, GaussianFeatureNoise, StabilityLoss
from torch_geometric_sagman._support.records import save_tensors

from . import collection, models
from .cases import DICE_RATE, find_noise_level, simulate
from .tables import print_table, timed

DEVELOPMENT = [
    ("minesweeper", "GraphSAGE"),
    ("chameleon", "GCN"),
    ("pubmed", "GCN"),
    ("cora", "GCN"),
]
HELD_OUT = [
    ("citeseer", "ChebNet"),
    ("actor", "GCN"),
    ("citeseer", "ResSAGE-mean"),
    ("citeseer", "GCN"),
]
SEEDS, EPOCHS, DRAWS = 5, 150, 8
# The reference is a plain model from a seed of its own.
REFERENCE_SEED = 100

MEASURES = ["Accuracy", "Flips, DICE", "Flips, noise", "Disagreement", "Churn"]
PACKAGE = Path(sagman.__file__).parent

Term = Callable[[nn.Module, Data], Tensor]


class FeaturesAlone(nn.Module):
    def __init__(self, data: Data) -> None:
        super().__init__()
        self.mlp = MLP(
            [data.num_features, models.HIDDEN, int(data.y.max()) + 1],
            dropout=models.DROPOUT,
            norm=None,
        )

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.mlp(x)


@cache
def split(graph: str) -> tuple[Data, Data, Tensor]:
    """The whole graph, the training graph, and the fifth of the nodes that it lacks."""
    data = collection.load(graph)
    order = torch.randperm(data.num_nodes, generator=torch.Generator().manual_seed(0))
    none = torch.zeros(data.num_nodes, dtype=torch.bool)
    data.train_mask = none.index_fill(0, order[: data.num_nodes // 10], True)
    absent = none.index_fill(0, order[-data.num_nodes // 5 :], True)
    return data, data.subgraph(~absent), absent


def fit(graph: str, backbone: str, method: str, model: nn.Module) -> None:
    _, data, _ = split(graph)
    term: Term | None = {
        "StabilityLoss": StabilityLoss,
        "Without back-off": partial(StabilityLoss, backoff=False),
        "Rewiring 0.9": partial(StabilityLoss, rewiring=0.9),
        "With a reference": lambda: StabilityLoss(
            reference=trained(graph, backbone, "Plain", REFERENCE_SEED)[0]
        ),
    }.get(method, lambda: None)()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    for _ in range(EPOCHS):
        optimizer.zero_grad()
        edges = data.edge_index
        if method == "Dropping edges":
            edges, _ = dropout_edge(edges, 0.5, force_undirected=True)
        loss = cross_entropy(model(data.x, edges)[data.train_mask], data.y[data.train_mask])
        (loss if term is None else loss + term(model, data)).backward()
        optimizer.step()


def trained(graph: str, backbone: str, method: str, seed: int) -> tuple[nn.Module, float]:
    """The model, from the cache if it is there, and the seconds that its training took."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        data = split(graph)[1]
        model = FeaturesAlone(data) if method == "MLP" else models.build(backbone, data, seed)
        sources = [
            file
            for part in ("training", "perturb")
            for file in sorted(PACKAGE.glob(f"{part}/*.py"))
        ]
        code = (
            []
            if method in ("Plain", "MLP", "Dropping edges")
            else [each.read_bytes() for each in sources]
        )
        path = collection.cache_path(
            f"steady-{graph}", backbone * (method != "MLP"), method, seed, EPOCHS, code
        )
        if not path.exists():
            if method == "With a reference":
                trained(graph, backbone, "Plain", REFERENCE_SEED)
            seconds, _ = timed(fit, graph, backbone, method, model)
            save_tensors({"weights": model.state_dict(), "seconds": seconds}, path)
    stored = torch.load(path)
    model.load_state_dict(stored["weights"])
    return model.eval(), stored["seconds"]


@torch.no_grad()
def figures(
    graph: str, runs: list[tuple[nn.Module, float]], noise_std: float, reference: nn.Module
) -> list[float]:
    """Accuracy, flips under DICE and noise, disagreement of seeds, churn, and seconds."""
    data, _, absent = split(graph)
    classes = [model(data.x, data.edge_index).argmax(dim=1)[absent] for model, _ in runs]
    flips = [
        [
            simulate(model, data, each, DRAWS)[1][absent].mean()
            for each in (DICE(rate=DICE_RATE, seed=0), GaussianFeatureNoise(noise_std, seed=0))
        ]
        for model, _ in runs
    ]
    accuracy = np.mean([(each == data.y[absent]).float().mean() for each in classes])
    disagreement = np.mean(
        [(first != second).float().mean() for first, second in combinations(classes, 2)]
    )
    earlier = reference(data.x, data.edge_index).argmax(dim=1)[absent]
    return [
        float(accuracy),
        *np.mean(flips, axis=0),
        float(disagreement),
        float(np.mean([(each != earlier).float().mean() for each in classes])),
        float(np.mean([each for _, each in runs])),
    ]


def by_method(graph: str, backbone: str, methods: list[str], seeds: int) -> np.ndarray:
    """A row of `figures` for each method, of which the first is plain training."""
    runs = [[trained(graph, backbone, method, seed) for seed in range(seeds)] for method in methods]
    noise_std = find_noise_level(runs[0][0][0], split(graph)[0])
    reference, _ = trained(graph, backbone, "Plain", REFERENCE_SEED)
    return np.array([figures(graph, each, noise_std, reference) for each in runs])


@torch.no_grad()
def compute_recalls(graph: str, backbone: str, method: str, seeds: int) -> Tensor:
    """Return the recall [seeds, classes] on the nodes without a training label."""
    data = split(graph)[0]
    is_member = one_hot(data.y).float() * ~data.train_mask[:, None]
    runs = (trained(graph, backbone, method, seed)[0] for seed in range(seeds))
    is_correct = [model(data.x, data.edge_index).argmax(dim=1) == data.y for model in runs]
    return torch.stack(is_correct).float() @ is_member / is_member.sum(dim=0)


def describe_worst_class(graph: str, backbone: str, method: str, seeds: int) -> str:
    """Return the lowest change of a class's recall in points, and its standard error over seeds."""
    plain, recalls = (compute_recalls(graph, backbone, name, seeds) for name in ("Plain", method))
    change, worst = (recalls - plain).mean(dim=0).min(dim=0)
    standard_error = ((plain[:, worst].var() + recalls[:, worst].var()) / seeds).sqrt()
    return "" if method == "Plain" else f"{100 * change:+.1f} ± {100 * standard_error:.1f}"


def report(cases: list[tuple[str, str]], methods: list[str], seeds: int, with_time: bool) -> None:
    found = np.array([by_method(*case, methods, seeds) for case in cases])
    ratios = found / found[:, :1]
    gains = 100 * (found - found[:, :1])[..., 0].mean(axis=0)
    changes = [
        [method, f"{gain:+.1f}", *(f"{each - 1:+.0%}" for each in ratio[1:-1])]
        + [f"{ratio[-1]:.1f}"] * with_time
        for method, gain, ratio in zip(methods, gains, ratios.mean(axis=0), strict=True)
    ]
    header = ["Mean change from plain training", "Accuracy, points", *MEASURES[1:]]
    print_table(header + ["Times as long"] * with_time, changes[1:])
    print_table(
        ["Graph", "Model", "Training", *MEASURES, "Worst class's recall, points"],
        (
            [*case, method, *row[:-1], describe_worst_class(*case, method, seeds)]
            for case, rows in zip(cases, found, strict=True)
            for method, row in zip(methods, rows, strict=True)
        ),
    )


def main() -> None:
    compared = ["MLP", "Dropping edges", "StabilityLoss", "With a reference"]
    ablated = ["StabilityLoss", "Without back-off"]
    tables = {
        "held-out": partial(report, HELD_OUT, ["Plain", *compared], SEEDS, with_time=False),
        "ablation": partial(report, DEVELOPMENT, ["Plain", *ablated], 3, with_time=True),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    tables[parser.parse_args().table]()


if __name__ == "__main__":
    main()
