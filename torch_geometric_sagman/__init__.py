"""Find the predictions of a trained GNN that cannot be relied on."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._support.distributed import across_ranks
from .attacks import AttackResult, fga, nettack, select_targets
from .causes.result import Counterfactual, Counterfactuals
from .causes.search import counterfactuals
from .config import SAGMANConfig
from .decisions.comparison import Comparison
from .decisions.gate import compare
from .decisions.review import ReviewPlan, plan_review
from .errors import ConstantOutputError, ConvergenceError, ScoringError
from .evaluation import Evaluation, evaluate
from .evaluation.groups import Breakdown, breakdown
from .explain import CounterfactualExplainer
from .functional import (
    cosine_stability,
    false_disagreement,
    jaccard_stability,
    kld_stability,
    linear_cka,
    normalized_disagreement,
    prediction_disagreement,
    probability_mae,
    symmetric_kld,
    true_disagreement,
)
from .perturb import (
    DICE,
    FeatureMasking,
    FeatureResampling,
    GaussianFeatureNoise,
    RandomEdgeAddition,
    RandomEdgeRemoval,
    RandomItemLinks,
    StandardPerturbation,
)
from .retraining import Churn, RetrainingStudy, churn, study_retraining
from .risk.estimate import Risk, estimate_risk
from .running.predictor import Predictor
from .scoring.analysis import analyze, analyze_outputs
from .scoring.diagnostics import Diagnostics
from .scoring.embedding import spectral_embedding
from .scoring.explanation import Explanation
from .scoring.recommendations import analyze_recommendations
from .scoring.result import StabilityResult
from .training.loss import StabilityLoss
from .transforms import InterClusterEdgeEnhance, ManifoldTransform

if TYPE_CHECKING:
    from .callbacks import SAGMANCallback
    from .metrics import (
        CosineStability,
        FalseDisagreement,
        JaccardStability,
        KLDStability,
        NormalizedDisagreement,
        PredictionDisagreement,
        ProbabilityMAE,
        SymmetricKLD,
        TrueDisagreement,
    )
    from .report import write_report as write_report

__version__ = "0.1.0"

__all__ = [
    "DICE",
    "AttackResult",
    "Breakdown",
    "Churn",
    "Comparison",
    "ConstantOutputError",
    "ConvergenceError",
    "CosineStability",
    "Counterfactual",
    "CounterfactualExplainer",
    "Counterfactuals",
    "Diagnostics",
    "Evaluation",
    "Explanation",
    "FalseDisagreement",
    "FeatureMasking",
    "FeatureResampling",
    "GaussianFeatureNoise",
    "InterClusterEdgeEnhance",
    "JaccardStability",
    "KLDStability",
    "ManifoldTransform",
    "NormalizedDisagreement",
    "PredictionDisagreement",
    "Predictor",
    "ProbabilityMAE",
    "RandomEdgeAddition",
    "RandomEdgeRemoval",
    "RandomItemLinks",
    "RetrainingStudy",
    "ReviewPlan",
    "Risk",
    "SAGMANCallback",
    "SAGMANConfig",
    "ScoringError",
    "StabilityLoss",
    "StabilityResult",
    "StandardPerturbation",
    "SymmetricKLD",
    "TrueDisagreement",
    "across_ranks",
    "analyze",
    "analyze_outputs",
    "analyze_recommendations",
    "breakdown",
    "churn",
    "compare",
    "cosine_stability",
    "counterfactuals",
    "estimate_risk",
    "evaluate",
    "false_disagreement",
    "fga",
    "jaccard_stability",
    "kld_stability",
    "linear_cka",
    "nettack",
    "normalized_disagreement",
    "plan_review",
    "prediction_disagreement",
    "probability_mae",
    "select_targets",
    "spectral_embedding",
    "study_retraining",
    "symmetric_kld",
    "true_disagreement",
]


def __getattr__(name: str) -> Any:
    """Lightning, torchmetrics and matplotlib are slow to import, so they wait to be asked for."""
    if name == "plot":
        return import_module(".plot", __name__)
    # What needs matplotlib is left out of `__all__`, so that `import *` works without it.
    if name not in (*__all__, "write_report"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = {"SAGMANCallback": ".callbacks", "write_report": ".report"}.get(name, ".metrics")
    return getattr(import_module(module, __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
