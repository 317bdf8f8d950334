"""What is measured in each perturbed pass."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from ..linalg.slabs import by_slab
from ..running.bound import NO_EFFECT
from ..running.passes import Means
from ..tasks.base import Task

# A decision that changes nearly always does so in one of its few nearest ways.
RIVALS = 4
# Scales the logistic function to the normal distribution function.
PROBIT = 1.7
# Masked classes are further behind than any perturbation could make up.
_LARGEST_LEAD = 1e3


class Figures(NamedTuple):
    """The first dimension of each is the row.

    Attributes:
        flips: Whether the decision changed.
        near_flips: The same, softened by how near it came.
        margin: The smallest lead of the clean decision, which is negative once that has changed.
        lead_change: [rows, rivals], of the leads that were smallest on the clean graph.
        shift: [rows, columns], the change of the signal, in float32.
        kld: The task's divergence.
    """

    flips: Tensor
    near_flips: Tensor
    margin: Tensor
    margin_square: Tensor
    lead_change: Tensor
    lead_change_square: Tensor
    shift: Tensor
    shift_square: Tensor
    kld: Tensor
    kld_square: Tensor


Tally = Means[Figures]


def has_moved(folds: list[Tally]) -> bool:
    return any(fold.figures.kld.max() >= NO_EFFECT for fold in folds)


class Baseline:
    """The clean outputs, against which each pass is measured."""

    def __init__(self, task: Task, clean: Tensor) -> None:
        task, self._smoothed = task.smoothed(clean)
        clean = self._smoothed(clean)
        self.task, self.clean = task, clean
        self.decision, self.signal = task.decide(clean), task.signal(clean)
        leads = task.leads(clean, self.decision)
        num_rivals = min(RIVALS, int(leads[0].isfinite().sum()))
        leads, self._rivals = leads.topk(num_rivals, largest=False)
        self.leads = leads.clamp(max=_LARGEST_LEAD)
        self.margin = self.leads[:, 0]
        self._softness = 0.25 * self.margin + 0.1 * self.margin.mean() + 1e-12

    def shifted(self, shift: Tensor) -> Tensor:
        """The values whose signal differs from the clean one by `shift`."""
        return self.task.from_signal(self.signal + shift, self.clean)

    def leads_in(self, values: Tensor) -> Tensor:
        return _of_rivals(self.task.leads(values, self.decision), self._rivals)

    def measure(self, values: Tensor) -> Figures:
        return self._by_slab(self._measure, self._smoothed(values))

    def measure_shift(self, shift: Tensor) -> Figures:
        def of_slab(shift: Tensor, clean: Tensor, signal: Tensor, *rest: Tensor) -> Figures:
            return self._measure(self.task.from_signal(signal + shift, clean), clean, signal, *rest)

        return self._by_slab(of_slab, shift)

    def _by_slab(self, work: Callable[..., Figures], rows: Tensor) -> Figures:
        own = self.clean, self.signal, self.decision, self.leads, self._rivals, self._softness
        return by_slab(work, rows, *own, width=2 * rows.size(1))

    def _measure(
        self,
        values: Tensor,
        clean: Tensor,
        signal: Tensor,
        decision: Tensor,
        clean_leads: Tensor,
        rivals: Tensor,
        softness: Tensor,
    ) -> Figures:
        task = self.task
        leads = task.leads(values, decision)
        margin = leads.amin(dim=1).clamp(-_LARGEST_LEAD, _LARGEST_LEAD)
        change = _of_rivals(leads, rivals) - clean_leads
        divergence = task.divergence(clean, values)
        shift = (task.signal(values) - signal).float()
        return Figures(
            flips=task.changed(values, decision).double(),
            near_flips=(-margin / softness).sigmoid(),
            margin=margin,
            margin_square=margin.square(),
            lead_change=change,
            lead_change_square=change.square(),
            shift=shift,
            shift_square=shift.square().sum(dim=1).double(),
            kld=divergence,
            kld_square=divergence.square(),
        )


def _of_rivals(leads: Tensor, rivals: Tensor) -> Tensor:
    return leads.gather(1, rivals).clamp(-_LARGEST_LEAD, _LARGEST_LEAD)
