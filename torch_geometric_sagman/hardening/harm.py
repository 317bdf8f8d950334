"""Make sure that the added edges change no decision on the clean graph."""

import itertools

import numpy as np
import torch
from torch import Tensor

from ..linalg.graph import Graph
from ..linalg.products import averaged
from ..running.bound import BoundPredictor
from ..scoring.selection import top_nodes
from .enhance import Canvas
from .partners import from_afar, strongest_pairs

# The edges that a disturbed node gets in each of the first rounds, and later if it is a new one.
_FIRST_GUARDS, _LATER_GUARDS = (2, 4, 8, 8), 4
_WITHDRAWN_FOR_EACH = 3
# After these, a node that stays disturbed has twice as much withdrawn around it each time.
_PATIENT_ROUNDS = 8
# A selected or guarded node loses its edges only if no mere partner is to blame.
_BLAME_IF_SELECTED, _BLAME_IF_GUARDED = 0.1, 0.01


def without_harm(
    canvas: Canvas,
    bound: BoundPredictor,
    selected: Tensor,
    pairs: Tensor,
    groups: Tensor | None,
    limit: int,
) -> Tensor:
    """The pairs that are returned have been run on the model, and disturb no node.

    A disturbed node is first guarded: it becomes a partner of selected nodes of its own group.
    If that fails, the edges most to blame are withdrawn.
    """
    decision = bound.decision[bound.graphs.rows_of(canvas.view)]
    can_guard = canvas.relation.pairs.undirected and bound.task.has_classes
    is_selected = torch.zeros(canvas.num_nodes, dtype=torch.bool).index_fill(0, selected, True)
    is_guarded = torch.zeros_like(is_selected)
    strikes = torch.zeros(canvas.num_nodes, dtype=torch.long)
    for attempt in itertools.count():
        values = bound.run_on(canvas.with_edges(selected, pairs))
        disturbed = bound.task.disturbed(values, decision).cpu()
        if not disturbed.any() or not pairs.size(1):
            break
        if can_guard and groups is not None:
            is_early = attempt < len(_FIRST_GUARDS)
            to_guard = disturbed & ~is_selected & (~is_guarded | is_early)
            guards = _FIRST_GUARDS[attempt] if is_early else _LATER_GUARDS
            pairs = _guarding(canvas, pairs, to_guard, is_selected, groups, guards, limit)
            is_guarded |= to_guard
            disturbed &= ~to_guard
            if is_early or not disturbed.any():
                continue
        if attempt < _PATIENT_ROUNDS:
            blame = _blame(canvas, pairs, disturbed)
            blame[is_selected] *= _BLAME_IF_SELECTED
            blame[is_guarded & ~disturbed] *= _BLAME_IF_GUARDED
            count = min(_WITHDRAWN_FOR_EACH * int(disturbed.sum()), canvas.num_nodes)
            withdrawn = top_nodes(blame, k=count)
        else:
            strikes += disturbed
            urgency = (2.0 ** (strikes - 1)).where(disturbed, 0)
            count = int(urgency.sum().clamp(max=canvas.num_nodes))
            withdrawn = top_nodes(_influence(canvas, pairs, urgency), k=count)
        pairs = pairs[:, ~torch.isin(pairs, withdrawn).any(dim=0)]
    return pairs


def _guarding(
    canvas: Canvas,
    pairs: Tensor,
    to_guard: Tensor,
    is_selected: Tensor,
    groups: Tensor,
    guards: int,
    limit: int,
) -> Tensor:
    """The new pairs come first, and take the place of the last ones at a node that is full."""
    old, nodes = pairs.numpy(), to_guard.nonzero().flatten().numpy()
    taken = Graph.from_edges(canvas.num_nodes, *pairs).adjacency.to_scipy() + canvas.joined
    hardened = pairs[is_selected[pairs]].unique().numpy()
    hosts = np.random.default_rng([guards, *nodes]).permutation(hardened)
    new = from_afar(old[:, :0], taken, nodes, hosts, groups.numpy(), guards)[::-1]
    joined = np.hstack([new, old])
    return torch.from_numpy(
        strongest_pairs(joined, np.zeros(joined.shape[1]), canvas.num_nodes, limit)
    )


def _blame(canvas: Canvas, pairs: Tensor, weights: Tensor) -> Tensor:
    """Each node's nearness to the weighted ones, times the share of its edges that are new."""
    graph = canvas.view.flat.graph
    walk, marks = graph.looped, weights.float()[:, None].to(graph.device)
    nearness = sum(averaged(walk, marks, hops).flatten().cpu() for hops in (1, 2))
    added = pairs.flatten().bincount(minlength=canvas.num_nodes)
    return (nearness + 1e-9) * added / (added + canvas.view.flat.degree.cpu() + 1)


def _influence(canvas: Canvas, pairs: Tensor, weights: Tensor) -> Tensor:
    """Blame by walks that start at the weighted nodes, so that a hub draws no more than a leaf.

    Walks are reversible, so the degrees turn those that end there into these.
    """
    degree = canvas.view.flat.degree.cpu() + 1
    return degree * _blame(canvas, pairs, weights / degree)
