"""Guess the classes from the training labels, where there is no model to ask."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from ..linalg.graph import Graph
from ..linalg.products import random_walk
from ..manifold.features import propagated_components, shared_columns
from ..scoring.inputs import Inputs
from ..tasks.targets import UNKNOWN, Targets

_STEPS, _RESTART = 30, 0.1
_COMPONENTS, _HOPS = 64, 2
# An edge on a wrong guess would fix the mistake, so the most doubtful share gets no class.
_DOUBTFUL = 0.2


def likely_classes(inputs: Inputs, manifold: Graph) -> Tensor | None:
    """[N], with -1 for doubtful nodes; `None` without classes in a `train_mask`."""
    mask = inputs.view.stored_mask("train_mask")
    known = None if mask is None else Targets(inputs.view.y, len(mask)).only(mask).classes
    if known is None or len(classes := known[known >= 0].unique()) < 2:
        return None
    known, classes = known.to(inputs.device), classes.to(inputs.device)
    labelled = known >= 0
    seeds = one_hot(torch.searchsorted(classes, known.clamp(min=0))).float() * labelled[:, None]
    votes = _propagated(seeds, manifold) + _regressed(seeds, labelled, inputs)
    certainty, guess = votes.max(dim=1)
    is_doubtful = certainty < certainty.kthvalue(int(_DOUBTFUL * len(known)) + 1).values
    return known.where(labelled, classes[guess].masked_fill(is_doubtful, UNKNOWN)).cpu()


def _propagated(seeds: Tensor, manifold: Graph) -> Tensor:
    """Label propagation on the input manifold, by personalised PageRank."""
    step, spread = random_walk(manifold.matrix(1.0)), seeds
    for _ in range(_STEPS):
        spread = step(spread).lerp_(seeds, _RESTART)
    return normalize(spread, p=1, dim=1)


def _regressed(seeds: Tensor, labelled: Tensor, inputs: Inputs) -> Tensor | float:
    """Ridge regression on the directions of the features, spread over two hops."""
    features, graph = inputs.features, inputs.graph
    if features is None:
        return 0.0
    solver = inputs.config.solver_settings(graph.num_nodes)
    if isinstance(features, dict):
        features = shared_columns(features, graph, _COMPONENTS, **solver)
    components = propagated_components(features, graph, _COMPONENTS, hops=_HOPS, **solver)
    design = pad(normalize(components[: len(seeds)].double(), dim=1), (0, 1), value=1.0)
    normal = design[labelled].T @ design[labelled] + torch.eye(design.size(1), device=design.device)
    return design @ torch.linalg.solve(normal, design[labelled].T @ seeds[labelled].double())
