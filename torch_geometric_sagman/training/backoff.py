"""Lower the weight of consistency regularisation where it would cost accuracy.

It helps a model that fits its training labels, on a graph whose neighbours are alike. A model
that underfits pays for consistency with the recall of its smaller classes. On a heterophilous
graph, the perturbation destroys the signal that the model needs.
"""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ..graphs.view import GraphView
from ..tasks.base import Task
from ..tasks.targets import Targets

# The weight is full up to this training error, and inversely proportional to it beyond.
_TOLERATED_ERROR = 0.01
# Assumed where the training labels are unknown.
_DEFAULT_ERROR = 0.1
# The weight is full from this assortativity, and proportional to its square below.
_FULL_ASSORTATIVITY = 0.8
# Assortativity is estimated on a subset of the edges with at most this many entries.
_MAX_ENTRIES = 2**20


def compute_backoff(task: Task, values: Tensor, targets: Targets, view: GraphView) -> float:
    """Return the factor in [0, 1] on the weight.

    Args:
        task: How the outputs are read.
        values: [samples, columns], the clean outputs, including those of non-seed nodes.
        targets: The training labels, with NaN for every other sample.
        view: The graph or batch.
    """
    error = _compute_training_error(task, values, targets)
    fit_factor = _TOLERATED_ERROR / max(error if error >= 0 else _DEFAULT_ERROR, _TOLERATED_ERROR)
    assortativity = _compute_assortativity(task, values, view)
    return fit_factor * min(max(assortativity, 0) / _FULL_ASSORTATIVITY, 1) ** 2


def _encode_predictions(task: Task, predictions: Tensor, num_columns: int) -> Tensor:
    return (one_hot(predictions, num_columns) if task.has_classes else predictions).double()


def _compute_training_error(task: Task, values: Tensor, targets: Targets) -> float:
    """Return one minus the mean recall, or one minus R² for regression. NaN without labels."""
    truth, is_known = task.truth(targets, values)
    predictions, truth = (
        _encode_predictions(task, tensor[is_known], values.size(1))
        for tensor in (task.decide(values), truth)
    )
    if len(truth) < 2:
        return torch.nan
    squared_error = (predictions - truth).square()
    if task.return_type == "regression":
        return float((squared_error.mean(dim=0) / truth.var(dim=0)).nanmean())
    return float(((squared_error * truth).sum(dim=0) / truth.sum(dim=0)).nanmean())


def _compute_assortativity(task: Task, values: Tensor, view: GraphView) -> float:
    """Return Newman's assortativity of the predictions, or 1 if no edge joins two samples."""
    edges = [
        relation.index
        for key, relation in view.relations.items()
        if view.ends_of(key) == (view.node_type,) * 2
    ]
    if not edges or len(values) != view.counts[view.node_type]:
        return 1.0
    index = torch.cat(edges, dim=1).to(values.device)
    index = index[:, index[0] != index[1]]
    index = index[:, :: index.size(1) * values.size(1) // _MAX_ENTRIES + 1]
    endpoints = _encode_predictions(task, task.decide(values), values.size(1))[index]
    source, target = endpoints - endpoints.mean(dim=(0, 1))
    covariance, variance = (source * target).sum(), (source.square() + target.square()).sum() / 2
    # Constant predictions are no evidence of homophily.
    return float((covariance / variance).nan_to_num(0.0)) if index.size(1) else 1.0
