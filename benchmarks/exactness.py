"""What the approximations for large graphs cost, against exact search and tight solvers."""

import argparse
from collections.abc import Iterator
from unittest.mock import patch

import torch
from torch import Tensor

from torch_geometric_sagman import SAGMANConfig, StabilityResult, analyze_outputs
from torch_geometric_sagman.manifold import search, spaces

from .speed import cached_case
from .tables import print_table, spearman

SAMPLE = 1000
SMALL_LIMIT = 1024


def recall(points: Tensor, found: Tensor) -> float:
    rows, k = torch.linspace(0, len(points) - 1, SAMPLE).long(), found.size(1)
    exact = [
        torch.cdist(points[part], points).topk(k + 1, largest=False).indices
        for part in rows.split(100)
    ]
    return float((found[rows, :, None] == torch.cat(exact)[:, None]).any(dim=2).float().mean())


def compare(graph: str) -> Iterator[object]:
    """Every shortcut is switched on, also for a graph too small to take them by default."""
    data, logits = cached_case(graph)
    recalls = []

    def measured_search(points: Tensor, k: int, seed: int) -> Tensor:
        found = search.nearest_neighbors(points, k, seed)
        if len(points) > SMALL_LIMIT:
            recalls.append(recall(points, found))
        return found

    def score(limit: float, tolerance: float) -> StabilityResult:
        config = SAGMANConfig(tolerance=tolerance)
        with patch.object(search, "_EXACT_POINTS", limit):
            return analyze_outputs(logits, data, config=config, progress=False)

    exact = score(float("inf"), 1e-4)
    with patch.object(spaces, "nearest_neighbors", measured_search):
        quick = score(SMALL_LIMIT, 1e-2)
    yield from (graph, recalls[0], recalls[-1])
    yield spearman(quick.score, exact.score)
    yield spearman(quick.spectral_score, exact.spectral_score)
    yield quick.model_score / exact.model_score


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    default = ["squirrel", "minesweeper", "coauthor_physics"]
    parser.add_argument("graphs", nargs="*", default=default)
    header = ["Input recall", "Output recall", "`score`", "`spectral_score`", "`model_score`"]
    print_table(["Graph", *header], map(compare, parser.parse_args().graphs))
