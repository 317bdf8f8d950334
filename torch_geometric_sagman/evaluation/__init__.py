"""Check a ranking against what perturbation really does to a model."""

from .report import Band, Contest, Evaluation, Trial
from .run import evaluate

__all__ = ["Band", "Contest", "Evaluation", "Trial", "evaluate"]
