"""Intervals that claim no more than the passes show. Each is [N, 2]."""

import torch
from scipy import special
from torch import Tensor

from .expectation import Traits
from .regression import floored_log, straight_line
from .tally import Baseline, Tally

# As a share of the mean over nodes. Pooling cannot tell smaller values from zero.
_NEGLIGIBLE_KLD = 1e-3


def jeffreys(chance: Tensor, trials: float, confidence: float) -> Tensor:
    """As if `chance` had been counted in so many trials."""
    hits, misses, tail = trials * chance, trials * (1 - chance), (1 - confidence) / 2
    lower = _beta_quantile(hits + 0.5, misses + 0.5, tail) * (hits >= 1)
    upper = 1 - _beta_quantile(misses + 0.5, hits + 0.5, tail) * (misses >= 1)
    return torch.stack([lower.minimum(chance), upper.maximum(chance)], dim=1)


def clopper_pearson(total: Tally, confidence: float) -> Tensor:
    """From each node's own count, so it holds however the nodes depend on each other."""
    return share_interval((total.passes * total.figures.flips).round(), total.passes, confidence)


def share_interval(hits: Tensor, trials: int, confidence: float) -> Tensor:
    """Clopper and Pearson's."""
    misses, tail = trials - hits, (1 - confidence) / 2
    lower = _beta_quantile(hits, misses + 1, tail).where(hits > 0, 0)
    upper = 1 - _beta_quantile(misses, hits + 1, tail).where(misses > 0, 0)
    return torch.stack([lower, upper], dim=1)


def student(kld: Tensor, rough_kld: Tensor, total: Tally, confidence: float) -> Tensor:
    """Around the pooled estimate, on a log scale."""
    own = _variance(total) / rough_kld.square()
    # A few draws from a heavy tail understate their spread, so take at least the usual one.
    usual = straight_line(floored_log(rough_kld), own)
    # The part of the guess that comes from other nodes is as uncertain as it is large.
    borrowed = (1 - total.figures.kld / rough_kld).square()
    quantile = special.stdtrit(total.passes - 1, (1 + confidence) / 2)
    factor = (quantile * (own.maximum(usual) + borrowed).sqrt()).exp()
    lower = (kld / factor - _NEGLIGIBLE_KLD * kld.mean()).clamp(min=0)
    return torch.stack([lower, kld * factor], dim=1)


def fay_feuer(total: Tally, traits: Traits, confidence: float) -> Tensor:
    """The gamma interval for a sum of rare events (Fay and Feuer, 1997), on a node's own passes.

    Its upper end allows for one more event than was seen, as large as those at nodes like it.
    """
    own_size = total.figures.kld_square / total.figures.kld.clamp(min=1e-30)
    # The first is too small where most nodes were spared, and the second is led by a few events.
    mean_size = traits.usual(own_size)
    pooled_size = traits.usual(total.figures.kld_square) / traits.usual(total.figures.kld)
    unseen = own_size.maximum((mean_size * pooled_size).sqrt()) / total.passes
    tail, variance = (1 - confidence) / 2, _variance(total)
    lower = _gamma_quantile(total.figures.kld, variance, tail)
    upper = _gamma_quantile(total.figures.kld + unseen, variance + unseen.square(), 1 - tail)
    return torch.stack([lower, upper], dim=1)


def unvarying(total: Tally, baseline: Baseline, confidence: float) -> Tensor:
    """Where all passes were alike, another outcome is as likely as Clopper and Pearson allow."""
    # The most that a row can move without leaving the range of the clean outputs.
    task, clean = baseline.task, baseline.clean
    extremes = clean[torch.cat([clean.argmin(dim=0), clean.argmax(dim=0)]).unique()[:64]]
    largest_kld = max(float(task.divergence(extremes, each).max()) for each in extremes)
    chance = 1 - ((1 - confidence) / 2) ** (1 / total.passes)
    return torch.stack(
        [total.figures.kld * (1 - chance), total.figures.kld + chance * largest_kld], dim=1
    )


def hull(first: Tensor, second: Tensor) -> Tensor:
    return torch.stack([first[:, 0].minimum(second[:, 0]), first[:, 1].maximum(second[:, 1])], 1)


def _variance(total: Tally) -> Tensor:
    """Of the mean KLD."""
    return (total.figures.kld_square - total.figures.kld.square()).clamp(min=0) / (total.passes - 1)


def _beta_quantile(a: Tensor, b: Tensor, level: float) -> Tensor:
    return torch.from_numpy(special.betaincinv(a.cpu().numpy(), b.cpu().numpy(), level)).to(a)


def _gamma_quantile(mean: Tensor, variance: Tensor, level: float) -> Tensor:
    shape = (mean.square() / variance).nan_to_num(1.0).clamp(1e-3, 1e6)
    return torch.from_numpy(special.gammaincinv(shape.cpu().numpy(), level)).to(mean) * mean / shape
