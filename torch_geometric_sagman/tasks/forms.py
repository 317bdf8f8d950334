"""Logits, probabilities and log-probabilities: tell them apart, and read each as the last."""

import math
from typing import Literal

import torch
from torch import Tensor

from .._support.precision import to_float64

ReturnType = Literal["raw", "log_probs", "probs"]

# Stands in for the log of a probability of zero: the smallest positive float32.
LOG_OF_ZERO = math.log(2.0**-149)
# Near where float32 probabilities underflow, so that every form of an output reads the same.
LOWEST_LOG_PROB = -80.0
_HIGHEST_FLOOR = -10.0
# Wide enough for a softmax taken in bfloat16.
_SUM_TOLERANCE = 0.02
_RANGE_TOLERANCE = 1e-3


def as_matrix(outputs: Tensor, name: str) -> Tensor:
    """[rows, columns] of floats."""
    if outputs.dim() == 1:
        if not outputs.is_floating_point():
            raise ValueError(
                f"`{name}` looks like predicted classes ({outputs.dtype}). "
                "Pass the logits or probabilities from before the argmax."
            )
        outputs = outputs.unsqueeze(1)
    if outputs.dim() != 2 or outputs.size(1) == 0:
        raise ValueError(
            f"`{name}` must have shape [nodes, classes] or [nodes], got {list(outputs.shape)}."
        )
    return outputs if outputs.is_floating_point() else to_float64(outputs)


def in_unit_range(values: Tensor) -> bool:
    """Whether nothing lies outside [0, 1] by more than rounding. NaN is left to other checks."""
    if not values.numel():
        return True
    lowest, highest = map(float, values.detach().aminmax())
    if math.isnan(lowest):
        return in_unit_range(values.nan_to_num(0))
    return lowest >= -_RANGE_TOLERANCE and highest <= 1 + _RANGE_TOLERANCE


def are_mostly_distributions(values: Tensor) -> bool:
    """Whether at least half of the rows are non-negative and sum to one."""
    sums_to_one = (values.sum(dim=1) - 1).abs() <= _SUM_TOLERANCE
    is_distribution = (values[sums_to_one] >= -_RANGE_TOLERANCE).all(dim=1)
    return 2 * int(is_distribution.sum()) >= len(values)


def has_form(values: Tensor, form: str, *, independent: bool) -> bool:
    """Whether `values` could be in `form`, as rows of classes or as `independent` entries."""
    if form == "raw":
        return True
    probabilities = values if form == "probs" else values.exp()
    return in_unit_range(probabilities) and (independent or are_mostly_distributions(probabilities))


def log_probabilities(outputs: Tensor, form: str, name: str) -> Tensor:
    """Finite float64 [rows, classes]. A single column is the positive one of two classes."""
    values = to_float64(as_matrix(outputs, name))
    is_binary = values.size(1) == 1
    if not has_form(values, form, independent=is_binary):
        raise ValueError(
            f"`{name}` was declared as {form!r}, or first looked so, but its rows are not "
            "distributions over classes. Use `return_type='raw'` for logits, `multilabel=True` "
            "for sigmoids."
        )
    if is_binary and form == "raw":
        values = torch.cat([torch.zeros_like(values), values], dim=1)
    elif is_binary:
        values = _log(_both_classes(values if form == "probs" else values.exp(), outputs.dtype))
    elif form == "probs":
        values = _log(values)

    log_probs = values.log_softmax(dim=1)
    # NaN surfaces in the minimum, which needs no temporary array.
    lowest = float(log_probs.detach().min()) if log_probs.numel() else 0.0
    if math.isnan(lowest):
        raise ValueError(
            f"`{name}` holds NaN or infinite values in {int(log_probs.isnan().any(1).sum())} "
            "rows. Check that training did not diverge and that the features are finite."
        )
    return log_probs.nan_to_num(neginf=LOG_OF_ZERO) if math.isinf(lowest) else log_probs


def rounded_away(probabilities: Tensor) -> float:
    """The share of entries that a coarse format has rounded to zero.

    Zeros come from rounding, and not from a mask, if the smallest other values are multiples of
    one step, as they are in float16 or with few decimals.
    """
    is_zero = probabilities <= 0
    if not is_zero.any():
        return 0.0
    positive = probabilities[~is_zero]
    smallest = positive.topk(min(len(positive), 8), largest=False).values
    if not len(smallest):
        return 1.0
    steps = smallest / smallest[0]
    is_stepped = bool(((steps - steps.round()).abs() < 1e-3).all())
    is_coarse = float(smallest[0]) > math.exp(LOWEST_LOG_PROB)
    return float(is_zero.double().mean()) if is_stepped and is_coarse else 0.0


def sigmoids_rounded_away(probabilities: Tensor) -> float:
    """`rounded_away` for independent probabilities, which can also be rounded to one."""
    return rounded_away(probabilities) + rounded_away(1 - probabilities)


def floor_of(logs: Tensor) -> float:
    """Where probabilities were rounded to zero, they were just below the smallest that was not."""
    if not logs.numel() or logs.min() > LOWEST_LOG_PROB:
        return LOWEST_LOG_PROB
    smallest = float(logs.masked_fill(logs <= LOWEST_LOG_PROB, 0).min())
    return max(min(smallest - 1, _HIGHEST_FLOOR), LOWEST_LOG_PROB)


def _both_classes(positive: Tensor, dtype: torch.dtype) -> Tensor:
    # A sigmoid rounds to one long before the other class's probability would underflow.
    rounding = torch.finfo(dtype).eps / 4 if dtype.is_floating_point else 0
    return torch.cat([(1 - positive).masked_fill(positive >= 1, rounding), positive], dim=1)


def _log(probabilities: Tensor) -> Tensor:
    """With a finite gradient at zero. A row of zeros becomes the uniform distribution."""
    is_zero = probabilities <= 0
    logs = probabilities.masked_fill(is_zero, 1).log()
    return logs.masked_fill(is_zero & ~is_zero.all(dim=1, keepdim=True), -torch.inf)
