"""Correct the formula's scores by a few passes under the standard perturbation."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from .._support.limits import is_out_of_memory
from .._support.precision import full_precision
from .._support.progress import progress_bar
from .._support.random import private_seeds
from ..config import SAGMANConfig
from ..graphs.view import GraphView, Input
from ..perturb.base import Perturbation
from ..perturb.standard import StandardPerturbation
from ..risk.expectation import Traits
from ..risk.formula import Scores
from ..risk.pool import FOLDS, Pool
from ..risk.tally import Baseline, Figures, has_moved
from ..running.bound import BoundPredictor
from ..running.drawing import Perturb, draw
from ..running.effects import excess, unchanged
from ..running.passes import Outcome, accumulate_passes
from ..running.responses import passes_messages

# Sparse features are made dense by noise. Past this many entries, they are left to the formula.
_MOST_SPARSE_ENTRIES = 2**27


class Measured(NamedTuple):
    """The `scores` after so many perturbed `passes`, and what was found out about the model."""

    scores: Scores
    passes: int
    reads_edges: bool
    unmeasured: set[Input]


def measure_scores(
    bound: BoundPredictor, prior: Scores, config: SAGMANConfig, passes: int, progress: bool
) -> Measured:
    """Each part of the perturbation gets an equal share of the passes."""
    view = bound.graphs.example
    parts = StandardPerturbation(config).parts(view)
    unmeasured: set[Input] = {
        name for name in parts if name == "features" and not _can_take_noise(view)
    }
    while rounds := passes // (len(parts.keys() - unmeasured) or passes + 1):
        chosen = {name: each for name, each in parts.items() if name not in unmeasured}
        try:
            with private_seeds(config.seed), progress_bar(rounds, "Perturbing", progress) as bar:
                return _measure(bound, prior, chosen, unmeasured, rounds, bar.update)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            # If it fails on the clean graph too, the perturbation is not to blame.
            bound.run(lambda part: part.view.data)
            name = _part_at_fault(bound, chosen)
            warnings.warn(
                f"The model cannot be run with other {name}, so those scores come from the "
                f"formula alone: {error!r}",
                stacklevel=1,
            )
            unmeasured.add(name)
    return Measured(prior, 0, True, unmeasured)


def _measure(
    bound: BoundPredictor,
    prior: Scores,
    parts: dict[Input, Perturbation],
    unmeasured: set[Input],
    rounds: int,
    on_round: Callable[[], object],
) -> Measured:
    with full_precision():
        baseline = Baseline(bound.task, bound.clean)
        traits = Traits(baseline, bound.graphs.flat.to(bound.device), prior)

    def measure(*values: Tensor) -> list[Figures]:
        each = [baseline.measure(one) for one in values]
        if len(each) == 1:
            return each
        # To first order the two shifts add up, which stands in for a pass with both.
        return [*each, baseline.measure_shift(each[0].shift + each[1].shift)]

    def outcomes_of(perturbations: list[Perturb]) -> list[Outcome[Figures]]:
        num_folds = min(FOLDS, rounds)
        return accumulate_passes(
            bound, perturbations, measure, rounds, num_folds=num_folds, on_round=on_round
        )

    outcomes = outcomes_of(list(parts.values()))
    of_part = dict(zip(parts, outcomes, strict=False))
    reads_edges = "edges" not in outcomes[0].edited or has_moved(of_part["edges"].folds)
    if not any(has_moved(outcome.folds) for outcome in outcomes):
        # The model reads none of what was perturbed, which leaves the formula as the only guide.
        return Measured(prior, 0, reads_edges, unmeasured | parts.keys())
    if not reads_edges and passes_messages(bound):
        # Its graph is a global or is computed in `forward`, so a zero effect is no evidence.
        unmeasured = unmeasured | {"edges"}
    controls = outcomes_of([unchanged] * len(parts)) if bound.samples_edges else None

    @full_precision()
    def estimate(number: int, name: Literal["flips", "kld"]) -> Tensor:
        found = Pool(outcomes[number].folds, traits).steady(name)
        return (
            found
            if controls is None
            else excess(found, Pool(controls[number].folds, traits).steady(name))
        )

    divergence = {"features": prior.feature_score, "edges": prior.structure_score}
    divergence = {name: each * (name in unmeasured) for name, each in divergence.items()}
    for number, name in enumerate(parts):
        if name not in unmeasured:
            divergence[name] = estimate(number, "kld")
    flips = estimate(-1, "flips")
    scores = Scores(
        score=divergence["features"] + divergence["edges"],
        feature_score=divergence["features"],
        structure_score=divergence["edges"],
        flip_probability=flips.maximum(traits.prior_flips) if unmeasured else flips,
    )
    return Measured(scores, rounds * len(parts), reads_edges, unmeasured)


def _part_at_fault(bound: BoundPredictor, parts: dict[Input, Perturbation]) -> Input:
    first, *others = parts
    if not others:
        return first
    try:
        with private_seeds(0):
            bound.run(partial(draw, parts[first], bound=bound))
    except Exception:
        return first
    return others[0]


def _can_take_noise(view: GraphView) -> bool:
    features = [view.nodes(key)["x"] for key in view.feature_types]
    return all(
        isinstance(x, Tensor) and (x.layout == torch.strided or x.numel() <= _MOST_SPARSE_ENTRIES)
        for x in features
    )
