"""The scores and `estimate_risk` on links, whole graphs, typed graphs and other outputs."""

import argparse
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch_geometric.transforms import Compose

from torch_geometric_sagman import (
    FeatureResampling,
    GaussianFeatureNoise,
    RandomEdgeAddition,
    RandomEdgeRemoval,
    analyze,
    estimate_risk,
)
from torch_geometric_sagman._support.random import private_seeds
from torch_geometric_sagman._support.records import save_tensors
from torch_geometric_sagman.evaluation.baselines import free_baselines
from torch_geometric_sagman.running.bound import BoundPredictor, bind_model
from torch_geometric_sagman.running.drawing import Perturb
from torch_geometric_sagman.running.effects import Effect, measure_effect

from . import collection
from .tables import print_table, spearman
from .task_cases import TASKS, cache_for, load_task

DRAWS, NOISE, RESAMPLED, EDGE_RATE = 300, 0.3, 0.06, 0.1
BLOCK, BLOCKS = 8, 8


def perturbations(bound: BoundPredictor) -> dict[str, Perturb]:
    """Weaker than the standard perturbation, and with bonds left alone."""
    edges = {
        "edges": Compose([RandomEdgeRemoval(rate=EDGE_RATE), RandomEdgeAddition(rate=EDGE_RATE)])
    }
    if not bound.graphs.example.feature_types:
        return edges
    if bound.graphs.level == "graph":
        return {"features": FeatureResampling(RESAMPLED)} | edges
    return {"features": GaussianFeatureNoise(NOISE, relative=True)} | edges


def draws_of(task: str, held_out: bool, bound: BoundPredictor) -> dict[str, list[Effect]]:
    """The truth, and then some blocks of further draws."""
    path = cache_for(task, held_out, DRAWS, NOISE, RESAMPLED, EDGE_RATE, BLOCK, BLOCKS)
    if not path.exists():
        with private_seeds(1):
            found = {
                name: [
                    list(measure_effect(bound, each, count)) for count in [DRAWS] + [BLOCK] * BLOCKS
                ]
                for name, each in perturbations(bound).items()
            }
        save_tensors(found, path)
    return {name: [Effect(*each) for each in found] for name, found in torch.load(path).items()}


def rows_for(task: str, held_out: bool) -> tuple[list[object], list[object]]:
    predictor, data, *_ = load_task(task, held_out)
    bound, result = bind_model(predictor, data, {}), analyze(predictor, data, progress=False)
    draws = draws_of(task, held_out, bound)
    baselines = free_baselines(bound.task, bound.clean, result.degree, seed=0)
    targets = [
        (getattr(result, score), draws[name][0].kld if name in draws else None)
        for score, name in [("feature_score", "features"), ("structure_score", "edges")]
    ]
    targets.append((result.flip_probability, sum(each[0].flipped for each in draws.values())))
    ranking: list[object] = [task, TASKS[task][1], TASKS[task][2 + held_out]]
    for ours, truth in targets:
        if truth is None:
            ranking += ["", ""]
        else:
            ranking += [
                spearman(ours, truth),
                max(spearman(each, truth) for each in baselines.values()),
            ]

    risk: list[object] = [task]
    for name in ("features", "edges"):
        if name not in draws:
            risk += ["", "", ""]
            continue
        truth, *blocks = draws[name]
        found = estimate_risk(predictor, data, perturbations(bound)[name], progress=False)
        flips = found.flip_probability, truth.flipped, [each.flipped for each in blocks]
        risk += [worth(spearman, *flips), worth(closeness, *flips)]
        risk.append(worth(spearman, found.expected_kld, truth.kld, [each.kld for each in blocks]))
    return ranking, risk


def closeness(estimate: Tensor, truth: Tensor) -> float:
    return -float((estimate - truth).norm())


def worth(
    quality: Callable[[Tensor, Tensor], float],
    estimate: Tensor,
    truth: Tensor,
    blocks: list[Tensor],
) -> str:
    """The number of plain draws that are as good, by interpolation."""
    counts = np.arange(1, BLOCKS + 1)
    plain = [quality(sum(blocks[:count]) / count, truth) for count in counts]
    draws = np.interp(quality(estimate, truth), np.maximum.accumulate(plain), BLOCK * counts)
    return {BLOCK: f"≤{BLOCK}", BLOCK * BLOCKS: f"≥{BLOCK * BLOCKS}"}.get(draws, f"{draws:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--development", action="store_true", help="in place of the held-out models"
    )
    held_out = not parser.parse_args().development
    tasks = [task for task, (_, name, *_) in TASKS.items() if collection.has(name)]
    rankings, risks = zip(*(rows_for(task, held_out) for task in tasks), strict=True)
    scores = ["Features", "Baseline", "Edges", "Baseline", "Flips", "Baseline"]
    print_table(["Task", "Data", "Model", *scores], rankings, digits=2)
    judged = ["flip rho", "flip error", "divergence rho"]
    print_table(
        [
            "Plain draws to match",
            *(f"{part}: {each}" for part in ("Features", "Edges") for each in judged),
        ],
        risks,
    )


if __name__ == "__main__":
    main()
