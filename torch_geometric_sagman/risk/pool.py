"""Learn to predict held-out passes from the other passes, across all rows at once: stacking."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from ..running.passes import Means
from .evidence import flip_evidence, kld_evidence
from .expectation import Expectation, Traits
from .intervals import clopper_pearson, fay_feuer, hull, jeffreys, student, unvarying
from .regression import fit_log_linear, fit_logistic, quadratic_form, training_rows, with_products
from .tally import Figures, Tally

FOLDS = 4
_MAX_GAIN_IN_PASSES = 4
_NODES_PER_GAIN = 100
_LOG_CORRECTIONS = (-5, 3)
# A row's spread needs two passes, and one more is held out.
_FEWEST_TO_STACK = 3
_STEADYING_PASSES = 3


class Estimate(NamedTuple):
    """`value` [rows] and `interval` [rows, 2]."""

    value: Tensor
    interval: Tensor


class Pool:
    """The one estimator of flip probabilities and expected divergences, from `folds` of passes."""

    def __init__(self, folds: list[Tally], traits: Traits) -> None:
        self._folds, self._traits, self._total = folds, traits, Means.merge(folds)
        figures = self._total.figures
        # If every pass gave the same outputs, there is nothing to learn from other rows.
        self._is_certain = bool((figures.kld_square <= figures.kld.square() * (1 + 1e-9)).all())
        self._is_certain &= self._total.passes > 1 or not figures.kld.any()
        self._rows = training_rows(figures.kld)

    @cached_property
    def flips(self) -> Tensor:
        if self._is_certain:
            return self._total.figures.flips
        if len(self._folds) < _FEWEST_TO_STACK:
            return self._expected.flips
        # Averaging over the folds uses every pass, on inputs just like those that were fitted.
        return self._held_out_flips.mean(dim=0)

    @cached_property
    def kld(self) -> Tensor:
        if self._is_certain:
            return self._total.figures.kld
        if len(self._folds) < _FEWEST_TO_STACK:
            return self._expected.kld
        columns, rough_kld = self._evidence(kld_evidence)
        observed = torch.stack([fold.figures.kld for fold in self._folds])
        coefficients = fit_log_linear(
            with_products(self._training(columns)),
            self._training(observed),
            self._training(rough_kld),
        )
        corrections = quadratic_form(coefficients, columns.flatten(1)).clamp(*_LOG_CORRECTIONS)
        return (rough_kld * corrections.exp().view_as(rough_kld)).mean(dim=0)

    def steady(self, name: Literal["flips", "kld"]) -> Tensor:
        """Drawn towards the expectation, which counts as a few more passes, keeping the mean.

        With few passes, that costs a little accuracy and removes most of the effect of the seed.
        """
        found = getattr(self, name)
        if self._is_certain:
            return found
        share = _STEADYING_PASSES / (self._total.passes + _STEADYING_PASSES)
        blend = found ** (1 - share) * getattr(self._expected, name) ** share
        blend *= found.mean() / blend.mean().clamp(min=1e-300)
        return blend.clamp(max=1) if name == "flips" else blend

    def flip_estimate(self, confidence: float, independent: bool) -> Estimate:
        """With a Jeffreys interval, as wide as the error on the held-out folds requires.

        Args:
            independent: The perturbation draws for each part of the graph on its own. Otherwise
                all rows may share one pass's luck, and pooling them makes no interval narrower.
        """
        counted = clopper_pearson(self._total, confidence)
        if self._is_certain:
            return Estimate(self.flips, counted)
        interval = jeffreys(self.flips, self._worth_in_passes(), confidence)
        return Estimate(self.flips, interval if independent else hull(interval, counted))

    def kld_estimate(self, confidence: float) -> Estimate:
        if self._is_certain:
            return Estimate(self.kld, unvarying(self._total, self._traits.baseline, confidence))
        total = self._total
        rough_kld = total.figures.kld + self._traits.usual(total.figures.kld) / total.passes
        around_pooled = student(self.kld, rough_kld, total, confidence)
        return Estimate(self.kld, hull(around_pooled, fay_feuer(total, self._traits, confidence)))

    @cached_property
    def _expected(self) -> Expectation:
        return self._traits.expectation(self._total)

    @cached_property
    def _rests(self) -> tuple[Figures, Tensor]:
        """For each fold, the figures of all the others, and the number of their passes."""
        # The shift is by far the largest, and is no evidence.
        folds = [
            Means(each.passes, each.figures._replace(shift=each.figures.kld))
            for each in self._folds
        ]
        rests = [Means.merge([other for other in folds if other is not fold]) for fold in folds]
        figures = Figures(*map(torch.stack, zip(*(rest.figures for rest in rests), strict=True)))
        return figures, torch.tensor([rest.passes for rest in rests]).to(figures.kld)

    def _evidence(self, of_fold: Callable[..., tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        """Regression inputs [columns, folds, rows] from the other folds, and their rough KLD."""
        of_all = torch.vmap(partial(of_fold, self._traits, self._expected), out_dims=(1, 0))
        return of_all(*self._rests)

    @cached_property
    def _held_out_flips(self) -> Tensor:
        """[folds, rows]."""
        columns, _ = self._evidence(flip_evidence)
        coefficients = fit_logistic(with_products(self._training(columns)), *self._flip_counts)
        return quadratic_form(coefficients, columns.flatten(1)).sigmoid().view_as(columns[0])

    @cached_property
    def _flip_counts(self) -> tuple[Tensor, Tensor]:
        """For each fold and training row, the flip rate and the passes behind it."""
        rates = torch.stack([fold.figures.flips for fold in self._folds])
        passes = torch.tensor([[fold.passes] for fold in self._folds]).to(rates)
        return self._training(rates), self._training(passes.expand_as(rates))

    def _training(self, by_fold: Tensor) -> Tensor:
        return by_fold[..., self._rows].flatten(-2)

    def _worth_in_passes(self) -> float:
        """The number of plain passes that would be as accurate as the held-out predictions."""
        (rate, trials), passes = self._flip_counts, self._total.passes
        if trials.min() < 2:
            return passes
        chance = self._training(self._held_out_flips)
        squared_errors = (rate - chance).square() - rate * (1 - rate) / (trials - 1)
        # Two standard errors towards caution, which matters on small graphs.
        error = squared_errors.mean() + 2 * squared_errors.std() / len(rate) ** 0.5
        worth = float((chance * (1 - chance)).mean() / error.clamp(min=1e-12))
        # With few rows, the fit's own error is shared by all of them, and no fold can show it.
        gain = min(_MAX_GAIN_IN_PASSES, len(self.flips) / _NODES_PER_GAIN)
        return max(min(worth, gain * passes), passes)
