"""Search the choices that the paper leaves open for one under which its nodes separate."""

import argparse
from collections import defaultdict
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import torch_geometric_sagman as sagman

from ..cases import find_noise_level, simulate
from ..tables import print_table
from .trained import SCALINGS, SPLITS, Setup, ends_of

FLOORS, NEIGHBORS = (1e-4, 1e-2, 1.0), (5, 10, 30)
SEARCHED = list(product(["cora"], range(3)))
# The best readings are tried again on other seeds and other graphs.
RETRIED = [*product(["cora", "citeseer", "cora_ml"], range(3, 6)), *product(["pubmed"], (3, 4))]
BEST, NOISE_DRAWS, GROUPS, DICE_DRAWS = 3, 30, 25, 4
# The unstable nodes' KLD over the stable ones', under both perturbations, that counts as apart.
APART = 2.0


class Reading(NamedTuple):
    scaling: str = "raw"
    floor: float = 1e-4
    neighbors: int = 10
    split: str = "10%"
    on_manifold: bool = True

    def __str__(self) -> str:
        outputs = "" if self.on_manifold else ", model run on the graph"
        return (
            f"Features {self.scaling}, floor {self.floor:g}, {self.neighbors} neighbours, "
            f"{self.split} labelled{outputs}"
        )


class Trial:
    """One graph and seed. Readings share what they have in common."""

    def __init__(self, graph: str, seed: int) -> None:
        self.graph, self.seed = graph, seed
        self.trained = cache(self._trained)
        self._manifolds: dict[tuple[object, ...], dict[str, Tensor]] = {}

    def ratios(self, reading: Reading) -> list[float]:
        """Of the least to the most stable 1% in KLD, under noise and under DICE."""
        setup, truths = self.trained(reading.scaling, reading.split)
        stable, unstable = ends_of(self._score(setup, reading)).values()
        return [float(kld[unstable].mean() / kld[stable].mean()) for kld in truths]

    def _score(self, setup: Setup, reading: Reading) -> Tensor:
        config = sagman.SAGMANConfig.paper(
            input_floor=reading.floor,
            output_floor=reading.floor,
            input_neighbors=reading.neighbors,
            output_neighbors=reading.neighbors,
            outputs_on_manifold=reading.on_manifold,
            seed=self.seed,
        )
        data, key = setup.data.clone(), reading[:3]
        if key not in self._manifolds:
            self._manifolds[key] = sagman.ManifoldTransform(config, progress=False)(data).manifold
        data.manifold = self._manifolds[key]
        return sagman.analyze(setup.model, data, config=config, progress=False).score

    def _trained(self, scaling: str, split: str) -> tuple[Setup, list[Tensor]]:
        """With each node's KLD under noise, and when it trades one edge by DICE."""
        setup = Setup(self.graph, self.seed, scaling=scaling, split=split)
        model, data = setup.model, setup.data
        noise = sagman.GaussianFeatureNoise(find_noise_level(model, data), seed=self.seed)
        by_edges = torch.zeros(data.num_nodes, dtype=torch.float64)
        order = torch.randperm(data.num_nodes, generator=torch.Generator().manual_seed(self.seed))
        for nodes in order.chunk(GROUPS):
            dice = sagman.DICE(count=2, nodes=nodes, seed=self.seed)
            by_edges[nodes] = simulate(model, data, dice, DICE_DRAWS)[0][nodes]
        return setup, [simulate(model, data, noise, NOISE_DRAWS)[0], by_edges]


def mean_ratios(readings: list[Reading], cases: list[tuple[str, int]]) -> dict[str, Tensor]:
    """By graph, [readings, perturbations]: geometric means over the seeds."""
    found = defaultdict(list)
    for graph, seed in cases:
        found[graph].append(list(map(Trial(graph, seed).ratios, readings)))
    return {graph: torch.tensor(each).log().mean(dim=0).exp() for graph, each in found.items()}


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    readings = [
        Reading(*each) for each in product(SCALINGS, FLOORS, NEIGHBORS, SPLITS, (True, False))
    ]
    (ratios,) = mean_ratios(readings, SEARCHED).values()
    weaker, summary, best = ratios.amin(dim=1), [], []
    for on_manifold, where in [(True, "The manifold, as printed"), (False, "The graph")]:
        own = torch.tensor([each.on_manifold == on_manifold for each in readings])
        medians = np.median(ratios[own], axis=0)
        apart = int((weaker[own] >= APART).sum())
        summary.append([where, int(own.sum()), *medians, float(weaker[own].max()), apart])
        best += [readings[at] for at in weaker.where(own, 0).topk(BEST if on_manifold else 1)[1]]
    header = ["Median, noise", "Median, DICE", "Best of the lower", f"Both at least {APART:g}"]
    print_table(["The model is run on", "Readings", *header], summary, digits=2)

    retried = list(dict.fromkeys([Reading(), Reading(neighbors=5), *best]))
    by_graph = mean_ratios(retried, RETRIED)
    print_table(
        ["Reading", "Perturbation", *by_graph],
        (
            [reading, name, *(float(each[row, column]) for each in by_graph.values())]
            for row, reading in enumerate(retried)
            for column, name in enumerate(["noise", "DICE"])
        ),
        digits=2,
    )


if __name__ == "__main__":
    main()
