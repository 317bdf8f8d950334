"""Run a model on perturbed copies of a graph, and keep running means of what happens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from .._support.distributed import fail_together, gather, is_mine, num_ranks
from .._support.random import next_seed
from ..graphs.view import Input
from ..perturb.base import Perturbation
from .bound import BoundPredictor
from .drawing import Perturb, draw, edited_inputs
from .parts import Part

# A named tuple of tensors.
Tensors = TypeVar("Tensors", bound=tuple[Tensor, ...])


@dataclass
class Means(Generic[Tensors]):
    """The means of some `figures` over a number of `passes`."""

    passes: int
    figures: Tensors

    def to(self, device: torch.device) -> "Means[Tensors]":
        return Means(self.passes, type(self.figures)(*(each.to(device) for each in self.figures)))

    @staticmethod
    def merge(parts: "Sequence[Means[Tensors]]") -> "Means[Tensors]":
        if len(parts) == 1:
            return parts[0]
        passes = sum(part.passes for part in parts)
        means = torch._foreach_mul(parts[0].figures, parts[0].passes / passes)
        for part in parts[1:]:
            torch._foreach_add_(means, part.figures, alpha=part.passes / passes)
        return Means(passes, type(parts[0].figures)(*means))


@dataclass
class Outcome(Generic[Tensors]):
    """The passes in `folds`, and the inputs that they `edited`."""

    folds: list[Means[Tensors]]
    edited: set[Input]


def accumulate_passes(
    bound: BoundPredictor,
    perturbations: Sequence[Perturb],
    measure: Callable[..., Sequence[Tensors]],
    rounds: int,
    *,
    num_folds: int = 1,
    on_round: Callable[[], object] = lambda: None,
    beside: BoundPredictor | None = None,
) -> list[Outcome[Tensors]]:
    """In each round, run every perturbation once and measure their values together.

    Ranks share the rounds, and memory does not grow with them.

    Args:
        beside: A second model to run on every draw, as in `BoundPredictor.run_beside`.

    Returns:
        An outcome for each set of figures that `measure` gives.
    """
    edited: set[Input] = set()
    folds: dict[tuple[int, int], Means[Tensors]] = {}
    # Where one seed cannot hold the model's own draws still, each pass takes another.
    reseeded = bound.samples_edges
    run = bound.run if beside is None else partial(bound.run_beside, beside)

    def edit(perturbation: Perturb, part: Part) -> Any:
        drawn = draw(perturbation, part, bound)
        edited.update(edited_inputs(part.view.data, drawn, known=edited))
        return drawn

    def run_my_rounds() -> None:
        for index in range(rounds):
            if not is_mine(index):
                for perturbation in perturbations:
                    _skip(perturbation, bound, reseeded)
                continue
            values = [
                run(partial(edit, each), seed=next_seed() if reseeded else 0)
                for each in perturbations
            ]
            for number, figures in enumerate(measure(*values)):
                place, means = (number, index % num_folds), Means(1, figures)
                folds[place] = Means.merge([folds[place], means]) if place in folds else means
            on_round()

    fail_together("the perturbed passes", run_my_rounds)
    by_rank = [(folds, edited)]
    if num_ranks() > 1:
        sent = gather(f"{rounds} perturbed passes", (_moved(folds, torch.device("cpu")), edited))
        by_rank = [(_moved(own, bound.device), names) for own, names in sent]
    edited = {each for _, own in by_rank for each in own}

    def merged(place: tuple[int, int]) -> Means[Tensors]:
        return Means.merge([own[place] for own, _ in by_rank if place in own])

    numbers = sorted({number for number, _ in by_rank[0][0]})
    return [
        Outcome([merged((number, fold)) for fold in range(num_folds)], edited) for number in numbers
    ]


def _skip(perturbation: Perturb, bound: BoundPredictor, reseeded: bool) -> None:
    """Step over another rank's pass, to keep the sequence of draws."""
    if reseeded:
        next_seed()
    if isinstance(perturbation, Perturbation):
        bound.rehearse(lambda _: perturbation.next_seed())
    else:
        bound.rehearse(partial(draw, perturbation, bound=bound))


def _moved(folds: dict[Any, Means[Tensors]], device: torch.device) -> dict[Any, Means[Tensors]]:
    return {place: each.to(device) for place, each in folds.items()}
