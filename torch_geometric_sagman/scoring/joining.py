"""Join the results of several graphs, with nodes numbered as in their `Batch`."""

from dataclasses import replace
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from ..risk.formula import Scores
from .diagnostics import Diagnostics
from .result import StabilityResult


def join_results(graphs: list[StabilityResult]) -> StabilityResult:
    def nodes(name: str) -> Tensor:
        return torch.cat([getattr(graph, name) for graph in graphs])

    def edges(parts: list[Tensor]) -> Tensor:
        """All first directions, then all the reverse ones, as in a single manifold."""
        return torch.cat(
            [part.unflatten(-1, (2, part.size(-1) // 2)) for part in parts], dim=-1
        ).flatten(-2)

    manifolds = {key: [each.manifold[key] for each in graphs] for key in graphs[0].manifold}
    num_nodes = [len(each) for each in manifolds["cluster"]]
    num_clusters = [len(each.unique()) for each in manifolds["cluster"]]
    manifold = {
        "edge_index": edges(_numbered_on(manifolds["edge_index"], num_nodes)),
        "edge_weight": edges(manifolds["edge_weight"]),
        "inter_cluster": edges(manifolds["inter_cluster"]),
        "cluster": torch.cat(_numbered_on(manifolds["cluster"], num_clusters)),
    }
    joined: dict[str, Any] = {
        **{
            name: nodes(name)
            for name in (*Scores._fields, "spectral_score", "prediction", "confidence", "degree")
        },
        **{
            name: edges([getattr(graph, name) for graph in graphs])
            for name in ("edge_score", "edge_distance")
        },
    }
    return replace(
        graphs[0],
        eigenvalues=nodes("eigenvalues")
        .sort(descending=True)
        .values[: graphs[0].config.num_eigenpairs],
        manifold=manifold,
        opinions={
            name: torch.cat([each.opinions[name] for each in graphs]) for name in graphs[0].opinions
        },
        diagnostics=Diagnostics.of_graphs([graph.diagnostics for graph in graphs]),
        graphs=graphs,
        **joined,
    )


def _numbered_on(parts: list[Tensor], counts: list[int]) -> list[Tensor]:
    """Let each part's numbers go on from those of the part before."""
    starts = accumulate(counts, initial=0)
    return [part + start for part, start in zip(parts, starts, strict=False)]
