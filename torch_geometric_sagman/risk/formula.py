"""Scores from the clean outputs alone: how far a small step in the input would move each."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..config import SAGMANConfig
from ..graphs.flat import Flat
from ..linalg.filters import Filters
from ..linalg.graph import Graph
from ..linalg.slabs import by_slab
from ..tasks.base import SmoothTask
from ..tasks.divergence import covariance_root
from .receptive import BLOCK_WIDTH, ReceptiveField, fit_receptive_field
from .regression import training_rows
from .tally import PROBIT, RIVALS


class Scores(NamedTuple):
    """The four rankings of a result, each [rows]."""

    score: Tensor
    feature_score: Tensor
    structure_score: Tensor
    flip_probability: Tensor


def formula_scores(
    task: SmoothTask,
    values: Tensor,
    flat: Flat,
    pairs: Graph,
    config: SAGMANConfig,
) -> tuple[Scores, dict[str, float]]:
    """With the receptive field that is fitted on `pairs` of like nodes, whose gains come second."""
    if flat.sizes is not None:
        return _scores_by_size(task, values, flat.degree, config), {}
    filters = Filters(flat.adjacencies)
    field = fit_receptive_field(
        filters, pairs, task.signal(values), num_probes=config.num_probes, seed=config.seed
    )
    scores = fisher_scores(
        task,
        values,
        filters,
        field,
        noise_level=config.noise_level,
        new_edge_share=config.new_edge_share,
    )
    return scores, dict(zip(filters.names, field.gains.tolist(), strict=True))


def fisher_scores(
    task: SmoothTask,
    values: Tensor,
    filters: Filters,
    field: ReceptiveField,
    *,
    noise_level: float,
    new_edge_share: float,
) -> Scores:
    """New edges make the signal drift, and feature noise shakes it by each node's leverage."""
    signal = task.signal(values)
    blocks = signal.split(BLOCK_WIDTH, dim=1)
    drift = torch.cat([_drift(each, filters, field.gains, new_edge_share) for each in blocks], 1)
    leverage = field.gains.to(filters.device) @ field.leverage
    variance = noise_level**2 * leverage / leverage.mean()
    # Which edges change is luck, and luck counts for more at a node with few of them.
    exposure = 1 / (filters.num_senders[: len(values)] + 1)
    luck = new_edge_share / 2 * exposure / exposure.mean()
    root = covariance_root(signal)
    response = response_to(task, values, drift, variance, root, luck, signal)

    def of_slab(signal: Tensor, values: Tensor, drift: Tensor, temperature: Tensor) -> Tensor:
        points = signal + drift, signal / temperature[:, None]
        return torch.stack(
            [task.noise_divergence(task.from_signal(each, values), root) for each in points], dim=1
        )

    at_points = _by_slab(of_slab, signal, values, drift, response.temperature)
    by_noise, by_noise_alone = variance * at_points.T
    return Scores(
        score=response.by_drift + by_noise,
        feature_score=by_noise_alone,
        # New neighbours bring their own noise, which is all that moves a model with no drift.
        structure_score=response.by_drift + new_edge_share * by_noise,
        flip_probability=response.flips,
    )


def _scores_by_size(task: SmoothTask, values: Tensor, size: Tensor, config: SAGMANConfig) -> Scores:
    """A link or a graph averages the noise, and the luck of the edges, over what it rests on."""
    exposure = 1 / (size.double() + 1)
    feature_share, edge_share = config.noise_level**2, config.new_edge_share / 2
    variance = (feature_share + edge_share) * exposure / exposure.mean()
    root = covariance_root(task.signal(values))
    response = response_to(task, values, torch.zeros_like(values), variance, root)
    feature_score = response.by_noise * feature_share / (feature_share + edge_share)
    return Scores(
        response.by_noise, feature_score, response.by_noise - feature_score, response.flips
    )


class Response(NamedTuple):
    """The expected divergence in its two terms, the chance of a flip, and the softening."""

    by_drift: Tensor
    by_noise: Tensor
    flips: Tensor
    temperature: Tensor


def response_to(
    task: SmoothTask,
    values: Tensor,
    drift: Tensor,
    variance: Tensor,
    root: Tensor,
    luck: Tensor | float = 0.0,
    signal: Tensor | None = None,
) -> Response:
    """When each row's signal moves by its `drift`, plus noise of covariance `variance` root' root.

    The noise acts through the Fisher matrix. That is taken at the signal softened by MacKay's
    approximation, since noise makes a confident prediction a doubtful one on average.

    Args:
        luck: More variance, which counts only towards the flips.
        signal: That of `values`, if it is at hand.
    """
    signal = task.signal(values) if signal is None else signal
    lead_variance = _lead_variance(task, values[training_rows(values)], root)
    temperature = (1 + math.pi / 8 * lead_variance * variance).sqrt()
    spread = (lead_variance * (variance + luck)).sqrt() + 1e-30

    def of_slab(
        values: Tensor, signal: Tensor, drift: Tensor, temperature: Tensor, spread: Tensor
    ) -> Tensor:
        clean, moved = task.from_signal(signal, values), task.from_signal(signal + drift, values)
        softened = task.from_signal((signal + drift) / temperature[:, None], values)
        flips = _chance_of_any(task.leads(moved, task.decide(clean)) / spread[:, None])
        return torch.stack(
            [task.divergence(clean, moved), task.noise_divergence(softened, root), flips], dim=1
        )

    by_drift, by_noise, flips = _by_slab(of_slab, values, signal, drift, temperature, spread).T
    return Response(by_drift, variance * by_noise, flips, temperature)


def _by_slab(work: Callable[..., Tensor], *columns: Tensor) -> Tensor:
    return by_slab(work, *columns, width=4 * columns[0].size(1))


def _chance_of_any(standard_leads: Tensor) -> Tensor:
    """That a lead is lost, by the logistic approximation to the normal, over the nearest few."""
    nearest = standard_leads.topk(min(RIVALS, standard_leads.size(1)), largest=False).values
    return (-PROBIT * nearest).logsumexp(dim=1).sigmoid()


def _lead_variance(task: SmoothTask, values: Tensor, root: Tensor) -> Tensor:
    """How much the nearest lead varies, on average, under noise of covariance root' root."""
    signs = torch.randint(2, (len(values), len(root)), generator=torch.Generator().manual_seed(0))
    signal, decision = task.signal(values), task.decide(values)
    leads = task.leads(task.from_signal(signal, values), decision)
    shaken = task.leads(
        task.from_signal(signal + (2 * signs - 1).to(root) @ root, values), decision
    )
    nearest = leads.argmin(dim=1, keepdim=True)
    return (shaken - leads).gather(1, nearest).square().mean()


def _drift(signal: Tensor, filters: Filters, gains: Tensor, new_edge_share: float) -> Tensor:
    extended = filters.extend(signal.float().contiguous())
    drift = torch.zeros_like(extended)
    responses = filters.apply(extended), filters.apply(extended, new_edge_share)
    for gain, before, after in zip(gains.tolist(), *responses, strict=True):
        drift.add_(after - before, alpha=gain)
    return drift[: len(signal)]
