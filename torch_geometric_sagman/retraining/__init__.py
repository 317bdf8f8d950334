"""How predictions differ from one training run to the next."""

from .churn import Churn, churn
from .result import RetrainingStudy
from .study import study_retraining

__all__ = ["Churn", "RetrainingStudy", "churn", "study_retraining"]
