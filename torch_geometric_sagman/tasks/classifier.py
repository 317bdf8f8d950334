"""What the two kinds of classifier share."""

from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from .base import SmoothTask
from .forms import LOWEST_LOG_PROB, as_matrix, has_form
from .reading import Reading, ReadingOptions

_FORM_NAMES = {"raw": "logits", "probs": "probabilities", "log_probs": "log-probabilities"}


@dataclass(frozen=True, kw_only=True, repr=False)
class Classifier(SmoothTask):
    """`floor` is the lowest log-probability that the outputs can tell from zero."""

    has_truth = True

    floor: float = LOWEST_LOG_PROB

    @abstractmethod
    def log_probabilities(self, values: Tensor) -> Tensor:
        """[rows, outcomes], with a column for every outcome."""

    def similarity(self, clean: Tensor, values: Tensor) -> Tensor:
        first, second = self.log_probabilities(clean).exp(), self.log_probabilities(values).exp()
        return torch.cosine_similarity(first, second, dim=-1).clamp(max=1)

    def baselines(self, values: Tensor, degree: Tensor) -> dict[str, Tensor]:
        margin = self.margin(values)
        log_probs = self.log_probabilities(values)
        entropy = -(log_probs.exp() * log_probs).sum(dim=1)
        return {
            "margin": -margin,
            "entropy": entropy,
            "margin x sqrt(degree + 1)": -margin * (degree + 1).sqrt(),
            "entropy / (degree + 1)": entropy / (degree + 1),
        }

    def as_reading(self, outputs: Tensor) -> Reading:
        """A form that was inferred is inferred again, as it may have come from other outputs."""
        values, multilabel = as_matrix(outputs, "outputs"), not self.has_classes
        independent = multilabel or values.size(1) == 1
        holds = self.declared and has_form(values, str(self.return_type), independent=independent)
        return_type = self.return_type if holds else None
        return Reading(return_type=return_type, multilabel=multilabel, threshold=self.threshold)

    def options_for_values(self) -> ReadingOptions:
        return {
            "return_type": "raw",
            "multilabel": not self.has_classes,
            "threshold": self.threshold,
        }

    def _threshold_logit(self, like: Tensor) -> Tensor:
        return torch.tensor(self.threshold or 0.5, dtype=like.dtype).logit().to(like.device)

    def _describe_form(self) -> str:
        form = _FORM_NAMES[str(self.return_type)]
        return form if self.threshold is None else f"{form}, with a threshold of {self.threshold}"
