"""Repeat one of the SAGMAN paper's tables or figures, with 95% intervals over seeds."""

import argparse
from collections import defaultdict
from itertools import product

import numpy as np
from matplotlib import pyplot as plt
from scipy import stats

from ..pages import ROOT
from ..tables import print_table
from . import experiments
from .experiments import LEVELS, MEASURES
from .reported import REPORTED

# The graphs that the paper used, and the titles of the labels of a row.
EXPERIMENTS = {
    "table_1": (["cora"], ["Embedding"]),
    "table_2": (["cora"], ["Ranking", "Nodes"]),
    "table_3": (["cora", "citeseer", "cora_ml", "pubmed"], ["Targets by", "Attack"]),
    "table_4": (["cora"], ["Ranking", "Graph"]),
    "table_8": (["cora"], ["Ranking", "Perturbation", "Nodes"]),
    "table_9": (["pubmed"], ["Ranking", "Nodes"]),
    "figure_3": (["cora"], []),
    "figure_4": (["ogbn-arxiv"], ["Ranking", "Nodes"]),
}
# Lower seeds served to choose the reading of the paper.
FIRST_SEED = 10
COLORS = {"stable": "#31688e", "unstable": "#d1495b"}
IMAGES = ROOT / "docs" / "images"

# For each row and column, each seed's value.
Table = dict[tuple[str, ...], dict[str, list[float]]]


def summarize(row: dict[str, list[float]]) -> tuple[np.ndarray, np.ndarray]:
    """The means, and the half-widths of Student's intervals."""
    values = np.array(list(row.values())).T
    return values.mean(axis=0), stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)


def show(table: Table, titles: list[str], reported: dict[tuple[str, ...], list[float]]) -> None:
    header = [*titles, *next(iter(table.values()))]
    rows = [[*labels, *values] for labels, values in reported.items()]
    for labels, row in table.items():
        pairs = zip(*summarize(row), strict=True)
        rows.append([*labels, *(f"{mean:.2f} ±{error:.2f}" for mean, error in pairs)])
    print_table(header, (row + [""] * (len(header) - len(row)) for row in rows), digits=2)


def draw(table: Table, file: str) -> None:
    rankings = list(dict.fromkeys(name for name, *_ in table))
    panels = list(product(LEVELS, MEASURES))
    figure = plt.figure(figsize=(11, 6.5), layout="constrained")
    axes = figure.subplots(len(rankings), len(panels), sharex="col", sharey="col")
    for ax, (ranking, (kind, measure)) in zip(axes.flat, product(rankings, panels), strict=True):
        for end, color in COLORS.items():
            means, errors = summarize(table[ranking, kind, measure, end])
            ax.errorbar(LEVELS[kind], means, errors, color=color, label=f"{end} 1%", capsize=2)
        ax.set_title(f"{ranking.strip('`')}: {measure}")
    for ax, (kind, _) in zip(axes[-1], panels, strict=True):
        ax.set_xlabel({"DICE": "DICE pairs at each node", "noise": "Feature noise"}[kind])
    axes[0, 0].legend(frameon=False)
    figure.savefig(IMAGES / file, dpi=100)
    print(f"![Cosine and KLD of stable and unstable nodes](../images/{file})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("--graph", help="in place of those that the paper used")
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()

    graphs, titles = EXPERIMENTS[args.experiment]
    graphs = [args.graph] if args.graph else graphs
    table: Table = defaultdict(lambda: defaultdict(list))
    for graph, seed in product(graphs, range(FIRST_SEED, FIRST_SEED + args.seeds)):
        for row, column, value in getattr(experiments, args.experiment)(graph, seed):
            table[row][column].append(value)
    if args.experiment == "figure_3":
        draw(table, f"paper-{graphs[0]}.png")
    else:
        show(table, titles, {} if args.graph else REPORTED.get(args.experiment, {}))


if __name__ == "__main__":
    main()
