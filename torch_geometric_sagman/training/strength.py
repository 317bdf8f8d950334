"""Keep a training perturbation as strong as the model and its data can bear."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import Module

from ..graphs.view import GraphView
from ..perturb.base import Perturbation
from ..perturb.edges import RandomRewiring
from .noise import TrainingNoise


class _Part(NamedTuple):
    """`effect` is the aim: its divergence as a share of that between two unrelated rows."""

    make: Callable[[float], Perturbation]
    effect: float
    weakest: float
    strongest: float


def _rewiring(share: float) -> Perturbation:
    return RandomRewiring(rate=2 * share)


_EDGES = _Part(_rewiring, effect=0.1, weakest=0.005, strongest=0.5)
_FEATURES = _Part(TrainingNoise, effect=0.06, weakest=0.01, strongest=8.0)
_STEPS_BETWEEN_TRIALS = 6
_MIN_BACKOFF = 1e-3


class Strength(Module):
    """The fraction of edges to replace, the noise level, and the `backoff` factor on the weight."""

    def __init__(self, rewiring: float | None) -> None:
        super().__init__()
        self._levels, self._parts = [0.15, 0.5], [_EDGES, _FEATURES]
        self.backoff = 1.0
        self._has_backoff = False
        if rewiring is not None:
            self._levels[0] = rewiring
            self._parts[0] = _EDGES._replace(weakest=rewiring, strongest=rewiring)

    def parts(self, view: GraphView) -> list[Perturbation]:
        count = 2 if view.feature_types else 1
        return [self._parts[at].make(self._levels[at]) for at in range(count)]

    def adjust(
        self, step: int, view: GraphView, effect_of: Callable[[Perturbation], float]
    ) -> None:
        """Now and then, try one part alone, and move its level towards its aim."""
        trial, since = divmod(step, _STEPS_BETWEEN_TRIALS)
        if since:
            return
        perturbations = self.parts(view)
        at = trial % len(perturbations)
        part, effect = self._parts[at], effect_of(perturbations[at])
        if effect >= 0:  # It is NaN while all rows are alike.
            shortfall = min(max(part.effect / (effect + 1e-30), 1 / 4), 4)
            level = self._levels[at] * shortfall**0.4
            self._levels[at] = min(max(level, part.weakest), part.strongest)

    def update_backoff(self, factor: float) -> None:
        """Keep a moving harmonic mean of `factor`, so that one easy batch cannot raise it much."""
        previous = self.backoff if self._has_backoff else factor
        inverses = (1 / max(value, _MIN_BACKOFF) for value in (previous, factor))
        self.backoff, self._has_backoff = 2 / sum(inverses), True

    def get_extra_state(self) -> Any:
        return torch.tensor(self._levels + [self.backoff] * self._has_backoff, dtype=torch.float64)

    def set_extra_state(self, state: Any) -> None:
        """The back-off factor is an optional third element."""
        self._levels, self._has_backoff = state[:2].tolist(), len(state) > 2
        self.backoff = float(state[2]) if self._has_backoff else 1.0
