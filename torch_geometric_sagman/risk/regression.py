"""Ridge regressions with a few dozen columns."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

RIDGE = 10.0
_NEWTON_STEPS = 25
# Twice the loss still to gain, in nats. The last step is taken on trust.
_SETTLED = 1.0
_CONSTANT = 10
# Small products are penalised more, so that they need more evidence.
_PRODUCT_SCALE = 0.2
# More rows than this no longer improve a fit of a few dozen coefficients.
_TRAINING_ROWS = 2**14


def straight_line(column: Tensor, target: Tensor) -> Tensor:
    """The least-squares fit to `target` from a constant and `column`."""
    design = torch.stack([torch.ones_like(column), column])
    return _solve_normal(design, target) @ design


def with_products(columns: Tensor) -> Tensor:
    """Add a barely penalised constant, and the product of every two columns."""
    first, second = torch.triu_indices(len(columns), len(columns), device=columns.device)
    constant = torch.full_like(columns[:1], _CONSTANT)
    return torch.cat([constant, columns, columns[first].mul_(columns[second]).mul_(_PRODUCT_SCALE)])


def quadratic_form(coefficients: Tensor, columns: Tensor) -> Tensor:
    """`coefficients @ with_products(columns)`, without forming the products."""
    count = len(columns)
    constant, linear, pairwise = coefficients.split([1, count, len(coefficients) - count - 1])
    matrix = columns.new_zeros(count, count).index_put_(
        tuple(torch.triu_indices(count, count, device=columns.device)), pairwise * _PRODUCT_SCALE
    )
    return _CONSTANT * constant + ((matrix @ columns + linear[:, None]) * columns).sum(dim=0)


def weighted_sum_fitted(terms: list[Tensor], target: Tensor, scale: Tensor, rows: Tensor) -> Tensor:
    """The sum of `terms` [N, d] nearest to `target` on `rows`, with errors times `scale` [N, 1]."""
    rows = rows[:: len(rows) * target.size(1) // (8 * _TRAINING_ROWS) + 1]
    sampled = torch.stack([each[rows] for each in (*terms, target)]).mul_(scale[rows])
    design = sampled.flatten(1).double()
    coefficients = _solve_normal(design[:-1], design[-1])
    total = torch.zeros_like(target)
    for coefficient, term in zip(coefficients.tolist(), terms, strict=True):
        total.add_(term, alpha=coefficient)
    return total


def fit_logistic(
    design: Tensor, rate: Tensor, trials: Tensor, offset: Tensor | float = 0.0
) -> Tensor:
    """Coefficients for which sigmoid(offset + coefficients @ design) predicts `rate`."""

    def terms(fitted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logit = offset + fitted
        chance = logit.sigmoid()
        loss = torch.nn.functional.softplus(logit).addcmul_(rate, logit, value=-1)
        return trials * loss, trials * (chance - rate), trials * chance * (1 - chance)

    return _newton(design, terms)


def fit_log_linear(design: Tensor, value: Tensor, offset: Tensor) -> Tensor:
    """Coefficients for which offset * exp(coefficients @ design) is the mean of `value`.

    The variance is taken to grow with the power 1.5 of the mean (a Tweedie model), so that
    neither the few large values nor the many small ones settle the fit alone.
    """
    value, root_offset = value / offset.mean(), (offset / offset.mean()).sqrt()

    def terms(log_ratio: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        root = root_offset * (log_ratio / 2).exp()
        both = torch.addcdiv(root, value, root)
        return 2 * both, torch.addcdiv(root, value, root, value=-1), both / 2

    return _newton(design, terms)


def fit_gamma(design: Tensor, value: Tensor) -> Tensor:
    """Coefficients for which exp(coefficients @ design) is the mean of a gamma `value`."""

    def terms(log_mean: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        ratio = value * (-log_mean).exp()
        return log_mean + ratio, 1 - ratio, (1 + ratio) / 2

    return _newton(design, terms)


def training_rows(values: Tensor) -> Tensor:
    count = min(len(values), _TRAINING_ROWS)
    places = torch.linspace(0, len(values) - 1, count, dtype=torch.float64, device=values.device)
    return places.round().long()


def floored_log(values: Tensor, share: float = 1e-4) -> Tensor:
    """The floor is that `share` of the mean."""
    values = values.double()
    return (values + (share * values.mean()).clamp(min=1e-30)).log()


def centered(values: Tensor) -> Tensor:
    return values - values.mean()


def standardized(values: Tensor) -> Tensor:
    return centered(values) / (values.std(correction=0) + 1e-3)


def _solve_normal(design: Tensor, target: Tensor) -> Tensor:
    normal = design @ design.T
    normal.diagonal().mul_(1 + 1e-6).add_(1e-12)
    return torch.linalg.solve_ex(normal, design @ target).result


def _newton(design: Tensor, terms: Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]) -> Tensor:
    """Minimise a convex loss, given as each case's value, slope and curvature."""
    coefficients, step = design.new_zeros(2, len(design))
    lowest, ridge = math.inf, torch.full_like(step, RIDGE).diag()
    cases = design.T
    for _ in range(_NEWTON_STEPS):
        trial = coefficients - step
        losses, slopes, curvatures = terms(cases @ trial)
        gradient = torch.addmv(trial, design, slopes, beta=RIDGE)
        hessian = torch.addmm(ridge, design * curvatures, cases)
        next_step = torch.linalg.solve_ex(hessian, gradient).result
        total, size, gain = torch.stack(
            [losses.sum(), trial @ trial, gradient @ next_step]
        ).tolist()
        if not total + RIDGE / 2 * size <= lowest:
            step = step / 4
            continue
        coefficients, lowest, step = trial, total + RIDGE / 2 * size, next_step
        if gain < _SETTLED:
            return coefficients - step
    return coefficients
