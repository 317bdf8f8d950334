"""Select the nodes of each graph, and give them their edges."""

import warnings
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import EdgeType

from .._support.checks import node_mask
from ..config import SAGMANConfig
from ..graphs.collection import Collection
from ..graphs.view import GraphView
from ..running.bound import BoundPredictor
from ..running.predictor import Predictor
from ..running.responses import check_judgeable, check_responds, not_responding
from ..scoring.analysis import result_for
from ..scoring.inputs import Inputs
from ..scoring.result import StabilityResult
from ..scoring.selection import top_nodes
from .enhance import Canvas, Ranking, choose_pairs, helpers_for
from .harm import without_harm


class Plan(NamedTuple):
    """The settings of `InterClusterEdgeEnhance`."""

    fraction: float | None
    k: int | None
    mask: Tensor | None
    rule: str | None
    max_edges: int | None
    edge_type: EdgeType | str | None


def harden(
    source: Predictor | StabilityResult | None,
    graphs: GraphView | Collection,
    plan: Plan,
    passes: int,
    config: SAGMANConfig,
    progress: bool,
) -> list[Data | HeteroData]:
    """One hardened copy for each of `graphs.members`."""
    canvases = [Canvas(view.example, plan.edge_type) for view in graphs.members]
    masks = node_mask("mask", plan.mask, graphs.num_rows).split(
        [each.num_nodes for each in canvases]
    )
    bound, result = None, source
    if isinstance(source, Predictor):
        bound = BoundPredictor(source, graphs)
        bound.check_whole("hardening with a model")
        if bound.graphs.level != "node":
            bound.graphs.as_single("hardening")
        check_judgeable(bound)
        result = result_for(bound, config, progress, passes=passes)

    if isinstance(result, StabilityResult):
        rankings = [
            Ranking.of_result(each, plan.rule) for each in _results_by_graph(result, graphs)
        ]
        _check_reads_edges(result, bound)
    else:
        rankings = [
            Ranking.of_graph(Inputs(view, config), plan.rule, progress) for view in graphs.members
        ]

    hardened, num_selected, num_unhelped = [], 0, 0
    for canvas, mask, ranking in zip(canvases, masks, rankings, strict=True):
        selected = top_nodes(ranking.score, plan.fraction, plan.k, mask)
        if source is None and plan.rule is None and not len(helpers_for(ranking, selected)):
            ranking = ranking._replace(groups=None)
        pairs = choose_pairs(canvas, ranking, selected, plan.max_edges)
        if bound is not None:
            limit = plan.max_edges or ranking.num_edges
            pairs = without_harm(canvas, bound, selected, pairs, ranking.groups, limit)
            num_selected += len(selected)
            num_unhelped += int((~torch.isin(selected, pairs)).sum())
        hardened.append(canvas.with_edges(selected, pairs))
    if num_unhelped:
        warnings.warn(
            f"{num_unhelped:,} of the {num_selected:,} selected nodes could not be helped without "
            "changing a prediction, or had no partner. `unhelped_mask` marks them.",
            stacklevel=1,
        )
    return hardened


def _results_by_graph(
    result: StabilityResult, graphs: GraphView | Collection
) -> list[StabilityResult]:
    results = result.graphs or [result]
    if len(results) != len(graphs.members):
        raise ValueError(
            f"The result covers {len(results)} graphs, but `data` has {len(graphs.members)}."
        )
    if result.task.level != "node":
        raise ValueError(f"The result is of {result.task}, but hardening is for nodes.")
    result.check_is_of(graphs)
    return results


def _check_reads_edges(result: StabilityResult, bound: BoundPredictor | None) -> None:
    if bound is None and not result.reads_edges:
        raise ValueError(not_responding("edges"))
    if bound is not None and not (result.passes and result.reads_edges):
        check_responds(bound, "edges")
