"""The inputs of the two regressions: what a row's own passes say, beside what was expected."""

import torch
from torch import Tensor

from .expectation import Expectation, Traits
from .regression import centered, floored_log, standardized
from .tally import PROBIT, Figures


def flip_evidence(
    traits: Traits, expected: Expectation, figures: Figures, passes: Tensor
) -> tuple[Tensor, Tensor]:
    """Regression inputs [columns, rows], and a positive guess at the KLD."""
    shared, spreads, rough_kld = _shared(traits, expected, figures, passes)
    mean_leads = traits.baseline.leads + figures.lead_change
    margin_in_spreads = figures.margin / _spread(figures.margin, figures.margin_square)
    own = {
        "own margin in own spreads": margin_in_spreads.asinh(),
        "own lead in own spreads": _safety(mean_leads / spreads),
        "own lead in expected spreads": _safety(mean_leads / expected.lead_spread),
        "own flips": ((figures.flips * passes + 0.5) / (passes + 1)).logit(),
        "own near flips": figures.near_flips.logit(eps=0.01),
        "clean margin": centered(floored_log(traits.baseline.margin, 0.02)),
        "the formula's flips": standardized(traits.prior_flips.logit(eps=1e-9).asinh()),
    }
    return torch.stack([*(shared | own).values()]), rough_kld


def kld_evidence(
    traits: Traits, expected: Expectation, figures: Figures, passes: Tensor
) -> tuple[Tensor, Tensor]:
    """Regression inputs [columns, rows], and the positive guess that their fit corrects."""
    shared, spreads, rough_kld = _shared(traits, expected, figures, passes)
    log_kld, spread_ratio = rough_kld.log(), _joint(spreads) / expected.lead_spread
    own = {
        "divergence": standardized(log_kld),
        "softness": standardized(floored_log(traits.softness, 1e-6)),
        "own spread against expected": spread_ratio.log().flatten().clamp(-2, 2),
        "the formula's feature score": _log_ratio(traits.prior.feature_score, log_kld),
        "the formula's structure score": _log_ratio(traits.prior.structure_score, log_kld),
    }
    columns = torch.stack([*(shared | own).values()])
    return columns - columns.mean(dim=1, keepdim=True), rough_kld


def _shared(
    traits: Traits, expected: Expectation, figures: Figures, passes: Tensor
) -> tuple[dict[str, Tensor], Tensor, Tensor]:
    """The columns of both regressions, the spread of each lead, and the guess at the KLD."""
    spreads = _spread(figures.lead_change, figures.lead_change_square)
    # Counting the expectation as more passes covers what a row has been spared so far.
    expected_kld = expected.kld + 1e-6 * expected.kld.mean() + 1e-30
    rough_kld = (passes * figures.kld + 2 * expected_kld) / (passes + 2)
    columns = {
        "divergence against expected": (rough_kld / expected_kld).log().clamp(max=4),
        "shift against expected": (figures.shift_square / expected.shift_square + 0.02).log(),
        "expected lead in expected spreads": _safety(expected.leads / expected.lead_spread),
        "clean lead in own spreads": _safety(traits.baseline.leads / _joint(spreads)),
        "exposure": 3 * traits.exposure,
    }
    return columns, spreads, rough_kld


def _joint(spreads: Tensor) -> Tensor:
    return spreads.square().mean(dim=1, keepdim=True).sqrt()


def _log_ratio(values: Tensor, log_reference: Tensor) -> Tensor:
    return centered(floored_log(values, 1e-6) - log_reference).clamp(-5, 5) / 2


def _spread(mean: Tensor, mean_square: Tensor) -> Tensor:
    spread = (mean_square - mean.square()).clamp(min=0).sqrt()
    return spread + 1e-3 * spread.mean() + 1e-9


def _safety(standard_leads: Tensor) -> Tensor:
    """A soft minimum over rivals of the lead in standard deviations, with its tails tamed."""
    return (-(-PROBIT * standard_leads).logsumexp(dim=1) / PROBIT).asinh()
