"""Perturb a user's graph and compare the rankings with what happens."""

import math

import numpy as np
from torch import Tensor
from typing_extensions import Unpack

from .._support.checks import check_integer, node_mask
from .._support.limits import MAX_PASSES
from .._support.progress import progress_bar
from .._support.random import private_seeds
from ..config import SAGMANConfig
from ..graphs.accepting import Graphs
from ..linalg.arrays import Floats
from ..running.bound import NO_EFFECT, bind_model
from ..running.drawing import Perturbations, by_name
from ..running.effects import Effect, measure_effect
from ..running.predictor import Model, ModelOptions
from ..scoring.analysis import result_for
from ..scoring.result import StabilityResult
from .baselines import free_baselines, monte_carlo
from .correlation import interval_of, rho_by_node, standard_ranks
from .levels import default_perturbations
from .report import Band, Contest, Evaluation, Trial

# The first of each is the one on trial.
_FOR_DIVERGENCE = ("score", "feature_score", "structure_score", "spectral_score")
_FOR_FLIPS = ("flip_probability", "score")
_MIN_NODES = 5


def evaluate(
    model: Model,
    data: Graphs,
    *,
    perturbations: Perturbations | None = None,
    draws: int = 20,
    mask: Tensor | None = None,
    result: StabilityResult | None = None,
    config: SAGMANConfig | None = None,
    seed: int = 0,
    progress: bool = True,
    **options: Unpack[ModelOptions],
) -> Evaluation:
    """Test whether the scores rank this model's nodes better than the baselines do.

    Those are the free ones, and plain Monte Carlo with as many passes as the scores had.
    No labels are needed. If `data.y` holds them, accuracy is reported too.

    Args:
        model, data, config, progress, options: As in `analyze`.
        perturbations: A callable from `Data` to `Data`, a list of them, or a dict by name. By
            default, feature noise at the levels that flip 5%, 15% and 30% of predictions, and
            DICE between the predicted classes on 10%, 25% and 50% of the edges.
        draws: Forward passes for each perturbation.
        mask: A boolean mask or ids of the nodes to judge by, such as the test nodes.
        result: Scores that are already computed, in place of a call to `analyze`. The outputs are
            then read as they were for it.
        seed: Fixes the draws of perturbations that have no seed of their own.
    """
    draws = check_integer("draws", draws, 1, MAX_PASSES)
    seed = check_integer("seed", seed, minimum=0)
    bound = bind_model(model, data, options, None if result is None else result.task)
    chosen = node_mask("mask", mask, len(bound.clean)).nonzero().flatten()
    if len(chosen) < _MIN_NODES:
        raise ValueError(f"`mask` and `data` must leave {_MIN_NODES} nodes, got {len(chosen)}.")
    if result is None:
        result = result_for(bound, config, progress)
    result.check_is_of(bound.graphs)
    if result.kind != bound.task.kind:
        raise ValueError(f"`result` is of {result.task}, but the model gives {bound.task}.")

    effects = {}
    with private_seeds(seed):
        named = default_perturbations(bound) if perturbations is None else by_name(perturbations)
        with progress_bar(len(named), "Perturbing", progress) as bar:
            for name, perturbation in named.items():
                effect = measure_effect(bound, perturbation, draws)
                effects[name] = Effect(*(values[chosen] for values in effect))
                bar.update()
        sampled = monte_carlo(bound, result)

    free = free_baselines(bound.task, bound.clean.cpu(), bound.graphs.flat.degree.cpu(), seed)
    by_kld, by_flips = dict(free), dict(free)
    if sampled is not None:
        name = f"Monte Carlo, {result.passes} passes"
        by_kld[name], by_flips[name] = sampled.kld, sampled.flipped
    judges = (
        _Judge(result, _FOR_DIVERGENCE, by_kld, chosen),
        _Judge(result, _FOR_FLIPS, by_flips, chosen),
    )

    without_effect = [name for name, effect in effects.items() if effect.kld.max() < NO_EFFECT]
    if len(without_effect) == len(effects):
        raise ValueError(
            f"None of {list(effects)} changed any output, so there is nothing to compare with. "
            "Pass `perturbations` that change what the model reads."
        )
    groups, correct = _bands(result.score[chosen]), bound.correct(bound.clean).cpu()[chosen]
    trials = {
        name: Trial(
            divergence=judges[0].judge(effect.kld),
            flips=judges[1].judge(effect.flipped),
            flip_rate=float(effect.flipped.mean()),
            bands={
                group: Band(*(float(values[nodes].nanmean()) for values in (*effect, correct)))
                for group, nodes in groups.items()
            },
            family=type(named[name]).__name__,
        )
        for name, effect in effects.items()
        if name not in without_effect
    }
    return Evaluation(
        judges[0].overall(),
        judges[1].overall(),
        trials,
        without_effect,
        bound.notes(),
        bound.get_signature(),
    )


class _Judge:
    """Compares some rankings of a result, and the `baselines`, with one truth after another."""

    def __init__(
        self,
        result: StabilityResult,
        ours: tuple[str, ...],
        baselines: dict[str, Tensor],
        chosen: Tensor,
    ) -> None:
        rankings = {name: getattr(result, name) for name in ours} | baselines
        self._ranks = {
            name: standard_ranks(each[chosen]) for name, each in rankings.items() if len(each)
        }
        self._baselines = list(baselines)
        self._totals, self._trials = {name: np.zeros(len(chosen)) for name in self._ranks}, 0

    def judge(self, truth: Tensor) -> Contest:
        ranks = standard_ranks(truth)
        terms = {name: rho_by_node(each, ranks) for name, each in self._ranks.items()}
        # A truth that is the same for all nodes, as when nothing flips, tests no ranking.
        if ranks.any():
            self._totals = {name: total + terms[name] for name, total in self._totals.items()}
            self._trials += 1
        return self._contest(terms)

    def overall(self) -> Contest:
        return self._contest(
            {name: total / max(self._trials, 1) for name, total in self._totals.items()}
        )

    def _contest(self, terms: dict[str, Floats]) -> Contest:
        rho = {name: interval_of(each) for name, each in terms.items()}
        best = max(self._baselines, key=lambda name: rho[name].value)
        return Contest(rho, best, interval_of(next(iter(terms.values())) - terms[best], limit=2))


def _bands(score: Tensor) -> dict[str, Tensor]:
    order = score.argsort(stable=True)
    tip, fifth = math.ceil(len(order) / 100), math.ceil(len(order) / 5)
    return {
        "most stable 1%": order[:tip],
        "most stable 20%": order[:fifth],
        "middle 60%": order[fifth:-fifth],
        "least stable 20%": order[-fifth:],
        "least stable 1%": order[-tip:],
    }
