"""Which figure orders models by their true sensitivity."""

from itertools import product

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GCN

from torch_geometric_sagman import (
    ManifoldTransform,
    StandardPerturbation,
    analyze,
)

from . import collection, models
from .cases import simulate
from .tables import print_table, spearman

GRAPHS = ("cora", "chameleon")
FIGURES = ("Mean `score`", "Mean `flip_probability`", "`model_score`")
WIDTHS, DECAYS, DEPTHS, DROPOUTS = (16, 64), (0, 5e-4, 1e-2), (2, 4), (0.0, 0.5)


def trained(data: Data, width: int, decay: float, depth: int, dropout: float) -> GCN:
    torch.manual_seed(0)
    model = GCN(data.num_features, width, depth, int(data.y.max()) + 1, dropout)
    return models.fit(model, data, epochs=100, decay=decay)


def correlations(graph: str) -> np.ndarray:
    """[figures, truths]."""
    data, figures, truths = ManifoldTransform(progress=False)(collection.load(graph)), [], []
    for settings in product(WIDTHS, DECAYS, DEPTHS, DROPOUTS):
        model = trained(data, *settings)
        result = analyze(model, data, progress=False)
        figures.append([result.score.mean(), result.flip_probability.mean(), result.model_score])
        truths.append(
            [each.mean() for each in simulate(model, data, StandardPerturbation(seed=1), 20)]
        )
    return np.array(
        [
            [spearman(figure, truth) for truth in torch.tensor(truths).T]
            for figure in torch.tensor(figures).T
        ]
    )


if __name__ == "__main__":
    means = np.mean([correlations(graph) for graph in GRAPHS], axis=0)
    print_table(
        ["Models ordered by", "Against KLD", "Against flips"],
        ([name, *row] for name, row in zip(FIGURES, means, strict=True)),
    )
