"""Metrics of how much separately trained models differ. Each update takes all the runs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torchmetrics.utilities import dim_zero_cat

from ..functional import disagreement
from ..functional.reading import Runs, read_judged, read_runs, row_disagreement
from .base import NodeMetric, SafeMetric


class _RunsMetric(NodeMetric):
    higher_is_better = False
    _measure: Callable[[Tensor], Tensor]

    def update(self, outputs: Runs, *, mask: Tensor | None = None) -> None:
        """Add a batch of nodes. See `prediction_disagreement` for the arguments."""
        self._add(self._measure(read_runs(outputs, mask, self._resolve_reading(outputs))))


class PredictionDisagreement(NodeMetric):
    """The chance that two runs decide otherwise for a node.

    The arguments are those of `KLDStability`.

    Example:
        >>> PredictionDisagreement()(torch.tensor([[0, 1], [0, 1], [0, 2]]))
        tensor(0.3333)
    """

    higher_is_better = False
    plot_upper_bound = 1.0

    def update(self, outputs: Runs, *, mask: Tensor | None = None) -> None:
        """Add a batch of nodes. See `prediction_disagreement` for the arguments."""
        self._add(row_disagreement(outputs, mask, self._resolve_reading(outputs)))


class ProbabilityMAE(_RunsMetric):
    """See `probability_mae`. The arguments are those of `KLDStability`."""

    _measure = staticmethod(disagreement.node_mae)


class SymmetricKLD(_RunsMetric):
    """See `symmetric_kld`. The arguments are those of `KLDStability`."""

    _measure = staticmethod(disagreement.node_symmetric_kld)


class _JudgedMetric(SafeMetric):
    """A function of counts that each run adds to, so runs must keep their order."""

    higher_is_better = False
    plot_upper_bound = 1.0
    _tally: Callable[[Tensor, Tensor], Tensor]
    _measure: Callable[[Tensor], Tensor]

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # Flat lists, since the number of runs is not known yet and a rank may get no batch.
        self.add_state(self._values, [], dist_reduce_fx="cat")
        self.add_state(self._count, [], dist_reduce_fx="cat")
        self.reset()

    def reset(self) -> None:
        """Start each list with an empty entry, so that a rank with no batch syncs integers."""
        super().reset()
        for name in (self._values, self._count):
            getattr(self, name).append(torch.empty(0, dtype=torch.long, device=self.device))

    def update(self, outputs: Runs, target: Tensor, *, mask: Tensor | None = None) -> None:
        """Add a batch of nodes. See `normalized_disagreement` for the arguments."""
        counts = self._tally(
            *read_judged(outputs, target, mask, self._resolve_reading(outputs))
        ).to(self.device)
        getattr(self, self._values).append(counts.flatten())
        getattr(self, self._count).append(torch.tensor(counts.shape).to(self.device))

    def compute(self) -> Tensor:
        shapes = dim_zero_cat(getattr(self, self._count)).cpu().view(-1, 2).unique(dim=0)
        if not len(shapes):
            return torch.tensor(torch.nan, device=self.device)
        if len(shapes) > 1:
            raise ValueError(f"Every batch must hold the same runs, got {shapes[:, 0].tolist()}.")
        counts = dim_zero_cat(getattr(self, self._values)).view(-1, *shapes[0].tolist())
        return self._as_result(self._measure(counts.sum(dim=0)))


class NormalizedDisagreement(_JudgedMetric):
    """See `normalized_disagreement`. It takes its `options`, and those of any `Metric`."""

    _tally = staticmethod(disagreement.pair_counts)
    _measure = staticmethod(disagreement.normalized_disagreement_of)


class TrueDisagreement(_JudgedMetric):
    """See `true_disagreement`. It takes its `options`, and those of any `Metric`."""

    _tally = staticmethod(disagreement.counts_where_right)
    _measure = staticmethod(disagreement.conditional_disagreement)


class FalseDisagreement(_JudgedMetric):
    """See `false_disagreement`. It takes its `options`, and those of any `Metric`."""

    _tally = staticmethod(disagreement.counts_where_wrong)
    _measure = staticmethod(disagreement.conditional_disagreement)
