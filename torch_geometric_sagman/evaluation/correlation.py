"""Spearman's rho, in a form that can be averaged and compared with its uncertainty."""

from typing import NamedTuple

import numpy as np
import scipy  # Loads `scipy.stats`, which is slow to import, on first use.
from torch import Tensor

from ..linalg.arrays import Floats

_Z_95 = 1.96


class Interval(NamedTuple):
    """An estimate with its 95% bounds."""

    value: float
    lower: float
    upper: float


def standard_ranks(values: Tensor) -> Floats:
    """Ranks with zero mean and unit variance; all zero if the values do not differ."""
    ranks = scipy.stats.rankdata(values.numpy())
    return (ranks - ranks.mean()) / (ranks.std() or 1.0)


def rho_by_node(first: Floats, second: Floats) -> Floats:
    """From standard ranks, terms whose mean is rho and whose spread gives its standard error.

    They are rho plus each node's influence on it, so they may be averaged or subtracted.
    """
    rho = (first * second).mean()
    spread = (first**2 - np.mean(first**2) + second**2 - np.mean(second**2)) / 2
    return first * second - rho * spread


def interval_of(terms: Floats, limit: float = 1.0) -> Interval:
    value, error = float(terms.mean()), _Z_95 * float(terms.std()) / len(terms) ** 0.5
    return Interval(value, max(value - error, -limit), min(value + error, limit))
