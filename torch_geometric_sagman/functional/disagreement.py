"""How far runs differ, as means over all pairs of distinct runs, without visiting the pairs.

`predictions` are classes [runs, N], and `log_probs` are [runs, N, classes].
"""

from collections.abc import Callable
from itertools import combinations

import torch
from torch import Tensor

from .._support.precision import full_precision, to_float64

_SLAB_ENTRIES = 2**20


def dissent(predictions: Tensor) -> Tensor:
    """[runs, N]: the number of other runs that predict another class."""
    own = predictions.T.contiguous()
    ordered = own.sort().values
    allies = torch.searchsorted(ordered, own, right=True) - torch.searchsorted(ordered, own)
    return len(predictions) - allies.T


def node_disagreement(predictions: Tensor) -> Tensor:
    runs = len(predictions)
    return to_float64(dissent(predictions).sum(dim=0)) / (runs * (runs - 1))


def node_mae(log_probs: Tensor) -> Tensor:
    """In sorted order, each value is the larger in as many pairs as there are values before it."""
    runs = len(log_probs)
    times_larger = torch.arange(runs, dtype=torch.float64)
    weights = (2 * times_larger - (runs - 1)) / (runs * (runs - 1) / 2)

    def mean_gap(slab: Tensor) -> Tensor:
        return (slab.exp().permute(1, 2, 0).sort().values @ weights.to(slab.device)).mean(dim=1)

    return _by_slab(mean_gap, log_probs).clamp(min=0)


def node_symmetric_kld(log_probs: Tensor) -> Tensor:
    """The mean of (p - q)(log p - log q) over pairs is twice the covariance of p and log p."""

    def twice_covariance(slab: Tensor) -> Tensor:
        probabilities = slab.exp()
        products = (slab - slab.mean(dim=0)) * (probabilities - probabilities.mean(dim=0))
        return 2 * products.sum(dim=(0, 2)) / (len(slab) - 1)

    return _by_slab(twice_covariance, log_probs).clamp(min=0)


def counts_where_right(predictions: Tensor, target: Tensor) -> Tensor:
    return _conditional_counts(predictions, predictions == target)


def counts_where_wrong(predictions: Tensor, target: Tensor) -> Tensor:
    return _conditional_counts(predictions, predictions != target)


def conditional_disagreement(counts: Tensor) -> Tensor:
    """A run with no counted nodes is left out."""
    dissenting, counted = to_float64(counts).T
    return (dissenting / counted).nanmean() / (len(counts) - 1)


def pair_counts(predictions: Tensor, target: Tensor) -> Tensor:
    """[runs, runs + 2]: the nodes at which two runs differ, each run's errors, and all nodes."""
    differing = [(predictions != other).sum(dim=1) for other in (*predictions, target)]
    return torch.stack([*differing, torch.full_like(differing[0], len(target))], dim=1)


def normalized_disagreement_of(counts: Tensor) -> Tensor:
    """The one measure that needs every pair. Where the accuracies leave no room, it is 0."""
    counts = to_float64(counts)
    differing, errors, nodes = counts[:, :-2], counts[:, -2], counts[0, -1]
    least, most = (errors[:, None] - errors).abs(), (errors[:, None] + errors).minimum(nodes)
    total = ((differing - least) / (most - least).clamp(min=1)).sum()
    return (total / (len(counts) * (len(counts) - 1))).where(nodes > 0, torch.nan)


@full_precision()
def mean_cka(activations: list[Tensor]) -> float:
    """Linear CKA, from products of features or of nodes, whichever are fewer.

    It is NaN for a constant layer.
    """
    centered = [each - each.mean(dim=0) for each in map(to_float64, activations)]
    if max(each.size(1) for each in centered) > len(centered[0]):
        grams = (each @ each.T for each in centered)
        units = [(gram / gram.norm()).float().flatten() for gram in grams]
        overlaps = [one @ other for one, other in combinations(units, 2)]
    else:
        scaled = [(each / (each.T @ each).norm().sqrt()).float() for each in centered]
        overlaps = [(one.T @ other).square().sum() for one, other in combinations(scaled, 2)]
    return float(torch.stack(overlaps).mean().clamp(max=1))


def _conditional_counts(predictions: Tensor, counted: Tensor) -> Tensor:
    """[runs, 2]: the dissent that each run meets at its `counted` nodes, and their number."""
    return torch.stack([dissent(predictions) * counted, counted.long()], dim=1).sum(dim=2)


def _by_slab(measure: Callable[[Tensor], Tensor], log_probs: Tensor) -> Tensor:
    nodes = max(_SLAB_ENTRIES // (log_probs.size(0) * log_probs.size(2)), 1)
    return torch.cat([measure(to_float64(slab)) for slab in log_probs.split(nodes, dim=1)])
