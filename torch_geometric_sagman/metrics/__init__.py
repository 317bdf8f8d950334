"""torchmetrics classes over the formulas of `functional`."""

from .retraining import (
    FalseDisagreement,
    NormalizedDisagreement,
    PredictionDisagreement,
    ProbabilityMAE,
    SymmetricKLD,
    TrueDisagreement,
)
from .stability import CosineStability, JaccardStability, KLDStability

__all__ = [
    "CosineStability",
    "FalseDisagreement",
    "JaccardStability",
    "KLDStability",
    "NormalizedDisagreement",
    "PredictionDisagreement",
    "ProbabilityMAE",
    "SymmetricKLD",
    "TrueDisagreement",
]
