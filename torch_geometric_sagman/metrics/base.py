"""What our metrics share: safe batches, and the state of a mean over nodes."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from .._support.describe import digest
from ..functional.reading import Reduction, check_reduction, holds_classes
from ..tasks.forms import in_unit_range
from ..tasks.reading import Reading, ReadingOptions

# Sums are kept as integer digits with these place values. That is as exact as float64, which
# Apple's MPS lacks, and casting the module to half precision leaves it alone.
_PLACES = 2.0 ** torch.tensor([96, 64, 32, 0, -32, -64], dtype=torch.float64, device="cpu")
# This many entries in [0, 1] are not logits by coincidence.
_MIN_CONCLUSIVE_ENTRIES = 32


def _fixed_point(total: Tensor) -> Tensor:
    """Return the digits of `total`, each with its sign."""
    return (total / _PLACES.to(total.device)).trunc().fmod(2**32).long()


class SafeMetric(Metric):
    """It takes the keywords of a `Predictor` that say how outputs are read."""

    is_differentiable = False
    full_state_update = False
    plot_lower_bound = 0.0

    def __init__(self, **kwargs: Any) -> None:
        options = {name: kwargs.pop(name, None) for name in ReadingOptions.__annotations__}
        super().__init__(**kwargs)
        self.reading = Reading(**options)
        # What earlier batches showed about outputs of one column, or of independent labels.
        self._has_seen_logits, self._num_unit_range_entries = False, 0
        # A MetricCollection merges metrics whose states have equal names and look alike.
        settings = None if self.reading == Reading() else digest(self.reading, []).hex()[:16]
        prefix = f"{type(self).__name__}_{settings}"
        self._values, self._count = f"{prefix}_values", f"{prefix}_count"

    @property
    def dtype(self) -> torch.dtype:
        """At least float32, also inside a module that was cast to half precision."""
        return torch.promote_types(super().dtype, torch.float32)

    def _resolve_reading(self, outputs: Iterable[Tensor]) -> Reading:
        """Return how to read this batch. A few logits can lie in [0, 1], as sigmoids do."""
        reading = self.reading
        if reading.return_type is not None or reading.says_values:
            return reading
        tensors = [tensor for tensor in outputs if isinstance(tensor, Tensor) and tensor.dim()]
        if not tensors or not (reading.multilabel or tensors[0][:1].numel() == 1):
            return reading
        if all(holds_classes(tensor, reading) for tensor in tensors):
            return reading
        if all(map(in_unit_range, tensors)):
            if self._has_seen_logits and tensors[0].numel() < _MIN_CONCLUSIVE_ENTRIES:
                return replace(reading, return_type="raw")
            self._num_unit_range_entries += tensors[0].numel()
        elif 0 < self._num_unit_range_entries < _MIN_CONCLUSIVE_ENTRIES:
            raise ValueError(
                "This batch holds logits, but earlier ones lay in [0, 1] and were read as "
                "probabilities. Pass `return_type='raw'` to the metric."
            )
        else:
            self._has_seen_logits = True
        return reading

    def _as_result(self, values: Tensor) -> Tensor:
        return values.to(self.dtype).to(self.device)

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        """Add a batch and return its own value. The base class forgets all if that raises."""
        before = vars(self).copy()
        states = {name: copy.copy(value) for name, value in self.metric_state.items()}
        try:
            return super().forward(*args, **kwargs)
        except Exception:
            vars(self).update(before | states)
            raise

    def plot(self, val: Tensor | Sequence[Tensor] | None = None, ax: Any = None) -> Any:
        """Plot one value, a series of them, or a histogram of per-node values.

        Needs matplotlib, and returns its figure and axes.
        """
        val = self.compute() if val is None else val
        if not (isinstance(val, Tensor) and val.dim()):
            return self._plot(val, ax)
        from matplotlib import pyplot as plt  # noqa: PLC0415

        ax = ax or plt.subplots()[1]
        ax.hist(val.cpu().double().flatten().numpy(), bins=50)
        ax.set(xlabel=type(self).__name__, ylabel="Nodes")
        return ax.figure, ax


class NodeMetric(SafeMetric):
    """A metric that gives each node a value."""

    def __init__(self, *, reduction: Reduction = "mean", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_reduction(reduction)
        self.reduction = reduction
        if reduction == "none":
            self.add_state(self._values, [], dist_reduce_fx="cat")
        else:
            self.add_state(self._values, torch.zeros(len(_PLACES), dtype=torch.long), "sum")
            self.add_state(self._count, torch.zeros((), dtype=torch.long), "sum")

    def compute(self) -> Tensor:
        values = getattr(self, self._values)
        if self.reduction == "none":
            return dim_zero_cat(values) if len(values) else torch.empty(0, device=self.device)
        total = values.cpu().double() @ _PLACES
        if self.reduction == "mean":
            total = total / int(getattr(self, self._count))
        return self._as_result(total)

    def _add(self, values: Tensor) -> None:
        values = values.detach()
        if self.reduction == "none":
            getattr(self, self._values).append(self._as_result(values))
        else:
            digits = _fixed_point(values.sum()).to(self.device)
            # Not in place: states that were reset in inference mode forbid it.
            setattr(self, self._values, getattr(self, self._values) + digits)
            setattr(self, self._count, getattr(self, self._count) + len(values))

    def _wrap_compute(self, compute: Callable[[], Tensor]) -> Callable[[], Tensor]:
        # The base class would squeeze the values of a single node to a scalar.
        wrapped = super()._wrap_compute(compute)
        return lambda: wrapped().flatten() if self.reduction == "none" else wrapped()
