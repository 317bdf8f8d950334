"""The metrics as functions of tensors."""

from .retraining import (
    false_disagreement,
    linear_cka,
    normalized_disagreement,
    prediction_disagreement,
    probability_mae,
    symmetric_kld,
    true_disagreement,
)
from .stability import cosine_stability, jaccard_stability, kld_stability

__all__ = [
    "cosine_stability",
    "false_disagreement",
    "jaccard_stability",
    "kld_stability",
    "linear_cka",
    "normalized_disagreement",
    "prediction_disagreement",
    "probability_mae",
    "symmetric_kld",
    "true_disagreement",
]
