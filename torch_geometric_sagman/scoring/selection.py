"""Pick rows by a score."""

import math

from torch import Tensor

from .._support.checks import check_integer, check_number, node_mask

_DEFAULT_FRACTION = 0.01


def top_nodes(
    score: Tensor, fraction: float | None = None, k: int | None = None, mask: Tensor | None = None
) -> Tensor:
    """The ids of the highest scores, highest first."""
    candidates = node_mask("mask", mask, len(score)).nonzero().flatten()
    if k is None:
        if isinstance(fraction, int):
            raise ValueError(f"`fraction` must be a float. For a count, pass `k={fraction}`.")
        share = _DEFAULT_FRACTION if fraction is None else check_number("fraction", fraction, 1)
        # Rounding first keeps 0.07 * 100 from becoming 8.
        k = math.ceil(round(share * len(candidates), 6))
    elif fraction is not None:
        raise ValueError("Give either `fraction` or `k`, not both.")
    order = score[candidates].argsort(descending=True, stable=True)
    return candidates[order[: check_integer("k", k, minimum=0)]]
