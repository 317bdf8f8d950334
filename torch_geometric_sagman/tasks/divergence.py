"""Distances between predictions. Rows hold log-probabilities."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

_ROOT_ROWS = 512


def kld(clean: Tensor, perturbed: Tensor) -> Tensor:
    return (clean.exp() * (clean - perturbed)).sum(dim=-1).clamp(min=0)


def bernoulli_kld(clean: Tensor, perturbed: Tensor) -> Tensor:
    """Entry by entry, from logits."""
    return (softplus(perturbed) - softplus(clean) - clean.sigmoid() * (perturbed - clean)).clamp(0)


def covariance_root(signal: Tensor) -> Tensor:
    """A matrix R of at most 512 rows for which R'R is the covariance of the rows of `signal`.

    It is exact up to that many rows or columns. Past that it comes from a sample of the rows,
    spread evenly by their norms, so that the cost stays linear in the width.
    """
    centered = signal - signal.mean(dim=0)
    if signal.size(1) <= _ROOT_ROWS:
        variances, axes = torch.linalg.eigh(centered.T @ centered / max(len(signal) - 1, 1))
        return (axes * variances.clamp(min=0).sqrt()).T
    size = min(len(signal), _ROOT_ROWS)
    ranks = ((torch.arange(size) + 0.5) * (len(signal) / size)).long()
    sample = centered[centered.norm(dim=1).argsort()[ranks]]
    return sample * (len(signal) / size / (len(signal) - 1)) ** 0.5


def expected_kld(log_probs: Tensor, root: Tensor) -> Tensor:
    """The mean KLD under small noise on the logits: half the trace of Fisher times covariance.

    The covariance is root' root. Each logit's noise is taken relative to the top class's, so
    that nothing cancels on confident predictions.
    """
    top = log_probs.argmax(dim=1)
    others = log_probs.exp().scatter(1, top[:, None], 0)  # [N, classes]
    rest = others.sum(dim=1)
    own, mixed = root.T[top], others @ root.T  # [N, rows of root]
    variances = root.square().sum(dim=0)
    mean_square = others @ variances - 2 * (mixed * own).sum(dim=1) + rest * variances[top]
    squared_mean = (mixed - rest[:, None] * own).square().sum(dim=1)
    return (mean_square - squared_mean).clamp(min=0) / 2
