"""Choose the edges that harden a graph, add them, and take them out again."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import EdgeType

from ..graphs.relation import Changes
from ..graphs.view import GraphView, Key
from ..linalg.arrays import Integers, occur_in
from ..linalg.graph import Graph
from ..manifold.build import Manifold
from ..risk.receptive import two_hop_leverage
from ..scoring.inputs import Inputs
from ..scoring.result import StabilityResult
from .labels import likely_classes
from .partners import agreeing_pairs, strongest_pairs

# Guessed classes are trusted with fewer edges than predicted ones.
_EDGES_IF_PREDICTED, _EDGES_IF_GUESSED = 30, 10
# The least stable nodes are no support to others, and new edges could flip them too.
_UNFIT_TO_HELP = 0.1
_VALUE_BANDS = 20


class Ranking(NamedTuple):
    """Nodes agree if they share one of the `groups`, other than -1, and get `num_edges` each.

    With no groups, the paper's rule applies.
    """

    score: Tensor
    groups: Tensor | None
    manifold: Manifold
    num_edges: int

    @staticmethod
    def of_result(result: StabilityResult, rule: str | None) -> "Ranking":
        manifold = Manifold.from_tensors(result.manifold, result.diagnostics.input_duplicate_share)
        task, groups = result.task, None
        if rule == "agreeing" and not task.has_truth:
            raise ValueError(
                f"`rule='agreeing'` needs predictions that can agree, but the outputs are {task}. "
                "Use `rule='inter_cluster'`."
            )
        if rule != "inter_cluster" and task.has_truth:
            groups = result.prediction
            if not task.has_classes:
                groups = task.groups(task.values_deciding(result.prediction), _VALUE_BANDS)
        return Ranking(result.score, groups, manifold, _EDGES_IF_PREDICTED)

    @staticmethod
    def of_graph(inputs: Inputs, rule: str | None, progress: bool) -> "Ranking":
        config, manifold = inputs.config, inputs.prepare_alone(progress).manifold
        score = two_hop_leverage(inputs.graph, num_probes=config.num_probes, seed=config.seed)
        groups = None if rule == "inter_cluster" else likely_classes(inputs, manifold.graph)
        if rule == "agreeing" and groups is None:
            raise ValueError(
                "`rule='agreeing'` needs predictions or labels. Pass a model or its result, or set "
                "`data.y` and `data.train_mask`."
            )
        return Ranking(score[: inputs.num_scored].cpu(), groups, manifold, _EDGES_IF_GUESSED)


class Canvas:
    """The edges that may be added to: those of one relation from the scored nodes to themselves."""

    def __init__(self, view: GraphView, edge_type: EdgeType | str | None) -> None:
        self.view, self.num_nodes = view, view.num_rows
        self._key = view.find_relation(edge_type)
        if view.ends_of(self._key) != (view.node_type, view.node_type):
            raise ValueError(
                f"`edge_type` must join {view.node_type!r} to itself, got {self._key}. "
                "Give a new type an empty `edge_index` first."
            )
        self.relation = view.relations[self._key]

    @cached_property
    def joined(self) -> sp.csr_array:
        """The pairs that have an edge in either direction."""
        return Graph.from_edges(
            self.num_nodes, *self.relation.pairs.ends.cpu()
        ).adjacency.to_scipy()

    def with_edges(self, selected: Tensor, pairs: Tensor) -> Data | HeteroData:
        """Add `pairs` and mark them, keeping the marks of any earlier enhancement."""
        view, relation = self.view, self.relation
        new = relation.pairs.in_each_direction(pairs.to(view.device))
        none = torch.zeros_like(relation.index[0], dtype=torch.bool)
        earlier = relation.store.get("enhanced_edge_mask", none)
        marks = torch.cat([earlier, torch.ones_like(new[0], dtype=torch.bool)])
        changes = {self._key: relation.edited(none, new, given={"enhanced_edge_mask": marks})}
        nodes = view.nodes(view.node_type).get("enhanced_mask", none.new_zeros(self.num_nodes))
        marked = nodes.index_fill(0, selected.to(view.device), True)
        helped = view.nodes(view.node_type).get("unhelped_mask", nodes).logical_not() & nodes
        helped = helped.index_fill(0, new[1], True)
        masks = {"enhanced_mask": marked, "unhelped_mask": marked & ~helped}
        changes.setdefault(view.node_type, {}).update(masks)
        return view.changed(changes)


def choose_pairs(
    canvas: Canvas, ranking: Ranking, selected: Tensor, max_edges: int | None
) -> Tensor:
    """Distinct pairs [2, k], as (partner, selected node), that are not joined either way."""
    nodes = selected.numpy()
    if canvas.num_nodes < 2:
        return torch.empty(2, 0, dtype=torch.long)
    if ranking.groups is None:
        joined = np.stack(canvas.joined.nonzero())
        return torch.from_numpy(_inter_cluster_pairs(ranking.manifold, joined, nodes, max_edges))
    helpers, groups = helpers_for(ranking, selected), ranking.groups.numpy()
    if not len(helpers):
        raise ValueError(
            "The selection leaves no stable node to join the others to. "
            "Lower `fraction` or `k`, or narrow `mask`."
        )
    pairs = agreeing_pairs(
        ranking.manifold.graph.adjacency.to_scipy(),
        canvas.joined,
        nodes[groups[nodes] >= 0],
        helpers,
        classes=groups,
        count=max_edges or ranking.num_edges,
    )
    return torch.from_numpy(pairs)


def helpers_for(ranking: Ranking, selected: Tensor) -> Integers:
    """The most stable first."""
    by_stability = ranking.score.argsort(stable=True)
    fit = by_stability[: round(len(by_stability) * (1 - _UNFIT_TO_HELP))]
    return fit[~torch.isin(fit, selected)].numpy()


def _inter_cluster_pairs(
    manifold: Manifold, joined: Integers, nodes: Integers, limit: int | None
) -> Integers:
    graph, size = manifold.graph, manifold.graph.num_nodes
    pairs, cluster = graph.ends.cpu().numpy(), manifold.cluster.cpu().numpy()
    is_selected = np.isin(pairs, nodes)
    wanted = is_selected.any(axis=0) & (cluster[pairs[0]] != cluster[pairs[1]])
    wanted &= ~occur_in(pairs[0] * size + pairs[1], joined[0].astype(np.int64) * size + joined[1])
    pairs = np.where(is_selected[1], pairs, pairs[::-1])[:, wanted]
    return strongest_pairs(pairs, graph.weight.cpu().numpy()[wanted], size, limit or size)


def remove_edges(view: GraphView) -> Data | HeteroData:
    changes: dict[Key, Changes] = {}
    for key, relation in view.relations.items():
        if (added := relation.store.get("enhanced_edge_mask")) is not None:
            changes[key] = relation.edited(added, relation.index[:, :0]) | {
                "enhanced_edge_mask": None
            }
            changes.setdefault(view.ends_of(key)[0], {}).update(
                enhanced_mask=None, unhelped_mask=None
            )
    if not changes:
        raise ValueError("`data` has no `enhanced_edge_mask`, so it was not enhanced.")
    return view.changed(changes)
