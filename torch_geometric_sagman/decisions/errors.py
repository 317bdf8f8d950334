"""Each prediction's probability of being wrong, fitted to a few labels."""

import torch
from torch import Tensor

from ..linalg.graph import Graph
from ..linalg.products import averaged
from ..manifold.build import Manifold
from ..risk.regression import RIDGE, fit_logistic, floored_log, standardized
from ..scoring.result import StabilityResult

# Without labels, each standard deviation of agreement lowers the log-odds by this much.
_PRIOR_WEIGHT = 0.2
# A large constant column makes the ridge penalty on the intercept negligible.
_INTERCEPT_SCALE = 10.0
# The prior precision of each sample's local intercept.
_LOCAL_PRECISION = 0.04
# `_compute_return_probability` is written for this number of steps.
_NUM_HOPS = 3


def estimate_error_probability(result: StabilityResult, index: Tensor, is_error: Tensor) -> Tensor:
    """Return [N] probabilities in float64, given `is_error` [k] of the samples at `index` [k].

    A ridge logistic regression on the confidence and the agreement features is followed by a
    local intercept, because errors cluster on the input manifold. The labelled samples get
    leave-one-out estimates, so that they are ranked as unlabelled samples are.
    """
    features = list(result.opinions.values())
    if len(result.confidence):
        features.append(result.confidence.double().logit(eps=1e-6))
    agreement = torch.stack([standardized(feature.double()) for feature in features])
    covariates = [standardized(floored_log(x)) for x in (result.score, result.degree + 1.0)]
    intercept = torch.full_like(covariates[0], _INTERCEPT_SCALE)
    design = torch.cat([agreement, torch.stack([*covariates, intercept])])

    prior = -_PRIOR_WEIGHT * agreement.sum(dim=0)
    coefficients = fit_logistic(design[:, index], is_error, torch.ones_like(is_error), prior[index])
    log_odds = prior + coefficients @ design
    log_odds[index] = _predict_leave_one_out(design[:, index], log_odds[index], is_error)
    correction = _fit_local_intercepts(result, index, is_error, log_odds[index].sigmoid())
    return (log_odds + correction).sigmoid()


def _predict_leave_one_out(design: Tensor, log_odds: Tensor, target: Tensor) -> Tensor:
    """Remove each sample from the fit by one Newton step (Pregibon's case deletion)."""
    probability = log_odds.sigmoid()
    curvature = probability * (1 - probability)
    hessian = (design * curvature) @ design.T + RIDGE * torch.eye(len(design), dtype=design.dtype)
    leverage = (design * torch.linalg.solve(hessian, design)).sum(dim=0)
    return log_odds - leverage * (target - probability) / (1 - leverage * curvature)


def _fit_local_intercepts(
    result: StabilityResult, index: Tensor, is_error: Tensor, probability: Tensor
) -> Tensor:
    """Return one Newton step [N] on the labels of other nearby samples with the same prediction."""
    graph = Manifold.from_tensors(result.manifold, 0).graph
    if not result.prediction.is_floating_point():
        predictions = result.prediction.view(graph.num_nodes, -1)
        is_equal = (predictions[graph.first] == predictions[graph.second]).all(dim=1)
        graph = graph.select_edges(is_equal)
    terms = torch.zeros(graph.num_nodes, 2, dtype=torch.float32)
    terms[index] = torch.stack([is_error - probability, probability * (1 - probability)], 1).float()
    local_terms = averaged(graph.matrix(1.0, diagonal=1.0), terms, _NUM_HOPS).double()
    local_terms[index] -= _compute_return_probability(graph, index)[:, None] * terms[index]
    gradient, curvature = local_terms.T
    return gradient / (curvature + _LOCAL_PRECISION)


def _compute_return_probability(graph: Graph, index: Tensor) -> Tensor:
    """Return the entries `index` of the diagonal of P^3, for the random walk P with self-loops."""
    adjacency = graph.matrix(1.0, diagonal=1.0)
    walk = adjacency.scaled(1 / adjacency.row_sums).to_scipy()
    rows = index.numpy()
    return torch.from_numpy((walk[rows] @ walk).multiply(walk.T.tocsr()[rows]).sum(axis=1))
