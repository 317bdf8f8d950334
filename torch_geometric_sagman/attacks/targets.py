"""Choose which nodes to attack."""

from typing import get_args

import torch
from torch import Tensor
from typing_extensions import Unpack

from .._support.checks import check_integer, check_option, node_mask
from ..config import SAGMANConfig
from ..graphs.accepting import Graphs
from ..running.bound import bind_model
from ..running.predictor import Model, ModelOptions
from ..scoring.analysis import result_for
from ..scoring.result import RankingName
from ..scoring.selection import top_nodes


def select_targets(
    model: Model,
    data: Graphs,
    k: int = 40,
    *,
    by: str = "score",
    mask: Tensor | None = None,
    labels: Tensor | None = None,
    seed: int = 0,
    config: SAGMANConfig | None = None,
    progress: bool = True,
    **options: Unpack[ModelOptions],
) -> Tensor:
    """Return the ids of `k` correctly classified nodes, or of all there are.

    Args:
        model, data, config, progress, options: As in `analyze`.
        k: The number of targets.
        by: Any ranking of a result, such as `"score"`, for the least stable, `"confidence"` for the
            lowest margins, `"random"`, or `"nettack"` for that paper's mix: a quarter each with
            the lowest and the highest margins, and the rest at random.
        mask: A boolean mask or ids of the nodes to choose from.
        labels: Each node's class, by default `data.y`. A node without one counts as correct.
        seed: Seeds the random choices.
    """
    check_option("by", by, (*get_args(RankingName), "confidence", "nettack", "random"))
    k, seed = check_integer("k", k, minimum=1), check_integer("seed", seed, minimum=0)
    bound = bind_model(model, data, options)
    truth, _ = bound.truth(labels)
    eligible = node_mask("mask", mask, len(truth)) & ~bound.task.changed(bound.clean, truth).cpu()
    margin = bound.task.shown_margin(bound.clean, truth).cpu()
    priority = torch.rand(len(margin), generator=torch.Generator().manual_seed(seed))
    if by in get_args(RankingName):
        priority = getattr(result_for(bound, config, progress), by)
    elif by == "confidence":
        priority = -margin
    elif by == "nettack":
        for extreme in (-margin, margin):
            priority[top_nodes(extreme, k=k // 4, mask=eligible)] = torch.inf
    return top_nodes(priority, k=k, mask=eligible)
