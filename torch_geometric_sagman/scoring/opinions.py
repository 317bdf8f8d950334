"""Second opinions on each decision, from the outputs of other rows. They foretell errors."""

from torch import Tensor

from ..linalg.graph import Graph
from ..linalg.products import averaged
from ..manifold.features import Features, TypedFeatures, scaled_products
from ..tasks.base import Task

MANIFOLD_HOPS = 3
_GRAPH_HOPS = 2
# Stopping this early regularises the student, so that it cannot copy the model's mistakes.
_STUDENT_STEPS = 3


def second_opinions(
    task: Task,
    values: Tensor,
    graph: Graph,
    features: Features | TypedFeatures | None,
    manifold: Graph,
) -> dict[str, Tensor]:
    """By source, [rows] how far each one backs the model's decision. None if it has no truth."""
    if not task.has_truth:
        return {}
    outcomes, looped = task.outcomes(values).float(), graph.looped
    features = features.get(0) if isinstance(features, dict) else features
    student = _linear_student(features, outcomes)
    opinions = {
        "the average row": outcomes.mean(dim=0).expand_as(outcomes),
        "like inputs": averaged(manifold.matrix(1.0), outcomes, MANIFOLD_HOPS),
        "neighbours": averaged(looped, outcomes, _GRAPH_HOPS),
        "own features": student,
        "the neighbours' features": averaged(looped, student, _GRAPH_HOPS),
    }
    decision = task.decide(values)
    return {name: task.support(each, decision).float() for name, each in opinions.items()}


def _linear_student(features: Features | None, outcomes: Tensor) -> Tensor:
    """The least-squares fit to `outcomes` from each row's own features, by conjugate gradients."""
    residual = outcomes - outcomes.mean(dim=0)
    if features is None:
        return outcomes - residual
    width, combine, correlate = scaled_products(features.to(outcomes.device))
    direction, last_norm = outcomes.new_zeros(()), outcomes.new_ones(())
    for _ in range(_STUDENT_STEPS * (width > 0)):
        gradient = correlate(residual)
        norm = gradient.square().sum(dim=0)
        direction = gradient + direction * norm / last_norm.clamp(min=1e-30)
        change = combine(direction)
        change -= change.mean(dim=0)
        residual -= change * (norm / change.square().sum(dim=0).clamp(min=1e-30))
        last_norm = norm
    return outcomes - residual
