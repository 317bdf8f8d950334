"""Nettack's linearised GCN, Â Â X W, fitted to imitate the user's model."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from .._support.precision import full_precision
from ..linalg.graph import Graph
from ..linalg.indexing import sum_by
from ..linalg.products import gram
from ..linalg.sparse import Operator, Sparse
from ..manifold.features import Features

_STEPS = 25
_RIDGE = 1e-3


class Surrogate(NamedTuple):
    """`weight` [F, classes], and each node's `messages` [N, classes]: its row of X W."""

    weight: Tensor
    messages: Tensor


@full_precision()
def fit_surrogate(graph: Graph, features: Features | None, log_probs: Tensor) -> Surrogate:
    """Ridge regression on the model's logits by conjugate gradients. It needs no labels.

    Without features, each node has a feature of its own.
    """
    if features is None:
        nodes = torch.arange(graph.num_nodes, device=graph.device)
        features = Sparse.of_sorted(
            nodes, nodes, torch.ones_like(graph.degree), (len(nodes), len(nodes))
        )
    combine, correlate, sums, squares = _products(features.to(graph.device))
    # The ridge and the steps treat columns alike whatever their units, but not their frequency.
    scale = (sums / squares).nan_to_num(0, 0, 0)[:, None]
    hop = graph.matrix(1.0, diagonal=1.0).normalized().multiplier()

    def forward(weight: Tensor) -> Tensor:
        return hop(hop(combine(scale * weight)))

    def backward(logits: Tensor) -> Tensor:
        return scale * correlate(hop(hop(logits)))

    logits = log_probs.clamp(min=-30).float()
    residual = backward(logits - logits.mean(dim=1, keepdim=True))
    ridge = _RIDGE * float((squares * scale.flatten().square()).mean())
    weight, direction, size = torch.zeros_like(residual), residual, residual.square().sum(dim=0)
    for _ in range(_STEPS):
        image = backward(forward(direction)) + ridge * direction
        step = (size / (direction * image).sum(dim=0)).nan_to_num(0, 0, 0)
        weight, residual = weight + step * direction, residual - step * image
        previous, size = size, residual.square().sum(dim=0)
        direction = residual + (size / previous).nan_to_num(0, 0, 0) * direction
    return Surrogate(scale * weight, combine(scale * weight))


def _products(features: Features) -> tuple[Operator, Operator, Tensor, Tensor]:
    """With the features and their transpose; and each column's sum of sizes, and of squares."""
    if isinstance(features, Tensor):
        x = features.float()
        return x.matmul, partial(gram, x), x.abs().sum(dim=0), x.square().sum(dim=0)
    columns, sizes = features.columns.long(), features.values.abs().float()
    sums, squares = (sum_by(columns, each, features.width) for each in (sizes, sizes.square()))
    return features.multiplier(), features.transposed().multiplier(), sums, squares
