"""How rows like each one move: the formula's drift and noise, refitted to the passes."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..graphs.flat import Flat
from ..linalg.filters import MEAN_OF_ONE_HOP, Filters
from ..tasks.divergence import covariance_root
from .formula import Scores, response_to
from .likeness import Likeness
from .regression import (
    centered,
    fit_gamma,
    fit_log_linear,
    floored_log,
    quadratic_form,
    standardized,
    training_rows,
    weighted_sum_fitted,
    with_products,
)
from .tally import Baseline, Tally

# Only the direction of the drift under new edges matters here; its size is fitted.
_NEW_EDGE_SHARE = 0.15
# The fitted drift may account for no more than this share of a row's mean squared shift.
_MOST_DRIFT = 0.8
# Small inputs make the ridge penalty count, above all on their products.
_TRAIT_SCALE = 0.45


class Expectation(NamedTuple):
    """What a row's traits foretell, with next to no regard for its own passes.

    Attributes:
        shift_square: [rows], the mean squared shift of the signal.
        leads: [rows, rivals], after the mean shift.
        lead_spread: [rows, 1], their standard deviation.
        kld, flips: [rows], the divergence and the chance of a flip that follow.
    """

    shift_square: Tensor
    leads: Tensor
    lead_spread: Tensor
    kld: Tensor
    flips: Tensor


class Traits:
    """What the graph, the clean outputs and the `prior` say about each row before any pass."""

    def __init__(self, baseline: Baseline, flat: Flat, prior: Scores) -> None:
        self.baseline, self.prior = baseline, prior
        self.exposure = 1 / (flat.degree.double() + 1)
        # The formula has none for lists.
        self.prior_flips = (
            prior.flip_probability if len(prior.flip_probability) else 0 * self.exposure
        )
        self.softness = baseline.task.softness(baseline.clean)
        self._likeness = None if flat.points is None else Likeness(flat.points, baseline.signal)
        # A directed graph's own reading comes last.
        name, adjacency = list(flat.adjacencies.items())[-1]
        self._filters = Filters({name: adjacency})

        signal = baseline.signal.float()
        smoothed, diluted = self._filtered(signal), self._filtered(signal, _NEW_EDGE_SHARE)
        drifts = [after - before for before, after in zip(smoothed, diluted, strict=True)]
        self._directions = [*smoothed, *drifts[1:], signal * self.exposure[:, None].float()]

        size = signal.square().sum(dim=1)
        nearby_size = self._filtered(size[:, None])[MEAN_OF_ONE_HOP].flatten()
        overlap = (smoothed[MEAN_OF_ONE_HOP] * signal).sum(dim=1)
        nearby_exposure = [each.flatten() for each in self._filtered(self.exposure[:, None])]
        logs = {
            "exposure": floored_log(self.exposure),
            "the neighbours' exposure": floored_log(nearby_exposure[MEAN_OF_ONE_HOP]),
            "leverage": floored_log(prior.feature_score / (self.softness + 1e-30)),
            "size of the signal": floored_log(size),
            "distance to the neighbours": floored_log(
                (nearby_size - 2 * overlap + size).relu(), 0.05
            ),
            "size of the drift": floored_log(drifts[MEAN_OF_ONE_HOP].square().sum(dim=1)),
            "softness": floored_log(self.softness, 1e-6),
            "margin": floored_log(baseline.margin, 0.05),
            "the formula's structure score": floored_log(prior.structure_score, 1e-6),
        }
        if flat.sizes is not None:
            logs["the other size"] = flat.sizes[1].double().log1p()
        self._columns = _TRAIT_SCALE * torch.stack([standardized(each) for each in logs.values()])
        coarse = self.softness, self.exposure, nearby_exposure[-1]
        self._coarse_columns = torch.stack([centered(floored_log(each)) for each in coarse])

    def usual(self, values: Tensor) -> Tensor:
        """The mean of non-negative `values` over rows that are as soft and as exposed."""
        design = with_products(self._coarse_columns)
        mean = torch.full_like(values, float(values.mean()) + 1e-30)
        return mean * (fit_log_linear(design, values, mean) @ design).exp()

    def expectation(self, total: Tally) -> Expectation:
        baseline, figures = self.baseline, total.figures
        rows = training_rows(self.exposure)
        shift_square = self._fit_shift_square(figures.shift_square, rows)
        drift = self._fit_drift(figures.shift, shift_square, rows)

        drift_square = drift.square().sum(dim=1).double()
        variance = shift_square - drift_square.minimum(_MOST_DRIFT * shift_square)
        residuals = (figures.shift - drift) / variance.sqrt()[:, None]
        root = covariance_root(residuals[rows])
        unit_root = root / (root.norm() + 1e-30)
        response = response_to(
            baseline.task, baseline.clean, drift, variance, unit_root, signal=baseline.signal
        )

        leads = baseline.leads_in(baseline.shifted(drift))
        change = leads - baseline.leads
        squared_errors = figures.lead_change_square - 2 * change * figures.lead_change + change**2
        lead_share = (squared_errors.mean(dim=1) / variance).mean().clamp(min=1e-12)
        return Expectation(
            shift_square=shift_square,
            leads=leads,
            lead_spread=(lead_share * variance).sqrt()[:, None],
            kld=response.by_drift + response.by_noise,
            flips=response.flips,
        )

    def _fit_shift_square(self, observed: Tensor, rows: Tensor) -> Tensor:
        """By gamma regression on the traits."""
        observed = observed + 1e-4 * observed.mean() + 1e-30
        design = with_products(self._columns[:, rows])
        coefficients = fit_gamma(design, observed[rows] / observed.mean())
        fitted = observed.mean() * quadratic_form(coefficients, self._columns).clamp(-30, 30).exp()
        if self._likeness is None:
            return fitted
        surprise = centered(floored_log(observed / fitted, 0.1))
        return fitted * self._likeness.from_others(surprise[:, None]).flatten().exp()

    def _fit_drift(self, shift: Tensor, shift_square: Tensor, rows: Tensor) -> Tensor:
        """By weighted least squares on the directions in which graph filters move the signal."""
        size = shift_square.sqrt().float()[:, None]
        along_signal = normalize(self.baseline.signal.float(), dim=1) * size
        common_bias = (shift / size).mean(dim=0) * size
        directions = [*self._directions, along_signal, common_bias]
        fitted = weighted_sum_fitted(directions, shift, 1 / size, rows)
        if self._likeness is None:
            return fitted
        return fitted + size * self._likeness.from_others((shift - fitted) / size)

    def _filtered(self, columns: Tensor, new_edge_share: float = 0.0) -> list[Tensor]:
        responses = self._filters.apply(self._filters.extend(columns.float()), new_edge_share)
        return [each[: len(columns)] for each in responses]
