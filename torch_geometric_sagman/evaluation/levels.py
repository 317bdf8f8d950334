"""Choose perturbations, and how strong, for a model that we know nothing about."""

from functools import partial

import numpy as np
from torch import Tensor

from ..perturb import DICE, GaussianFeatureNoise, RandomEdgeRemoval
from ..perturb.edges import RandomRewiring
from ..perturb.features import FeatureResampling
from ..running.bound import BoundPredictor
from ..running.drawing import Perturb, draw
from ..tasks.base import SmoothTask

_NOISE_FLIP_RATES = (0.05, 0.15, 0.3)
# In standard deviations of each feature.
_NOISE_LADDER = 2.0 ** np.arange(-6, 6)
_RESAMPLING_RATES = (0.05, 0.1, 0.2)
_EDGE_RATES = (0.1, 0.25, 0.5)


def default_perturbations(bound: BoundPredictor) -> dict[str, Perturb]:
    return _noise(bound) | _edge_changes(bound)


def _noise(bound: BoundPredictor) -> dict[str, Perturb]:
    """Find the levels that flip set shares of the decisions, or come as near as any."""
    view = bound.graphs.example
    features = [view.nodes(key)["x"] for key in view.feature_types]
    if not features or not all(isinstance(x, Tensor) for x in features):
        return {}
    if not all(x.is_floating_point() for x in features):
        return {f"resampling {rate:.0%}": FeatureResampling(rate) for rate in _RESAMPLING_RATES}
    flip_rates = []
    for std in _NOISE_LADDER:
        noise = GaussianFeatureNoise(std, relative=True)
        values = bound.run(partial(draw, noise, bound=bound))
        flip_rates.append(float(bound.task.changed(values, bound.decision).double().mean()))
        if flip_rates[-1] >= _NOISE_FLIP_RATES[-1]:
            break
    rising = np.maximum.accumulate(flip_rates)
    found = np.interp(_NOISE_FLIP_RATES, rising, np.log(_NOISE_LADDER[: len(rising)]))
    levels = [float(f"{std:.2g}") for std in np.exp(found)]
    return {f"noise {std:g} sd": GaussianFeatureNoise(std, relative=True) for std in levels}


def _edge_changes(bound: BoundPredictor) -> dict[str, Perturb]:
    if bound.graphs.level != "node" or not isinstance(bound.task, SmoothTask):
        return {f"rewiring {rate:.0%}": RandomRewiring(rate=rate) for rate in _EDGE_RATES}
    groups = bound.task.groups(bound.clean)
    dice = {f"DICE {rate:.0%}": DICE(rate=rate, labels=groups) for rate in _EDGE_RATES}
    try:
        bound.rehearse(partial(draw, list(dice.values())[-1], bound=bound))
    except ValueError:  # One class is predicted, or the graph cannot take the edges.
        return {f"edge removal {rate:.0%}": RandomEdgeRemoval(rate=rate) for rate in _EDGE_RATES}
    return dict(dice)
