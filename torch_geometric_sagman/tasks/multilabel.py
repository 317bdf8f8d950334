"""Several yes-or-no labels for each row."""

from dataclasses import dataclass, replace
from itertools import compress

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from .._support.naming import Names, read_names
from .._support.precision import to_float64
from ..manifold.spaces import Points, Space
from .classifier import Classifier
from .divergence import bernoulli_kld
from .forms import (
    LOWEST_LOG_PROB,
    are_mostly_distributions,
    as_matrix,
    floor_of,
    in_unit_range,
    log_probabilities,
    sigmoids_rounded_away,
)
from .reading import Reading
from .targets import Targets


@dataclass(frozen=True, kw_only=True, repr=False)
class Labels(Classifier):
    """Independent logits, under the sum of their KLDs. `ceiling` mirrors `floor`."""

    kind = "multilabel"

    ceiling: float = -LOWEST_LOG_PROB

    @classmethod
    def suits(cls, outputs: Tensor, targets: Targets, reading: Reading) -> bool:
        if reading.multilabel is not None or outputs.dim() != 2 or outputs.size(1) < 2:
            return bool(reading.multilabel)
        if isinstance(reading.threshold, tuple):
            return True
        if targets.width != outputs.size(1) or not targets.are_zero_or_one:
            return False
        if are_mostly_distributions(outputs):
            if targets.are_multi_hot:
                raise ValueError(
                    "`data.y` gives several labels to a row, but the outputs sum to one. "
                    "Say `multilabel=True` or `multilabel=False`."
                )
            return False
        return targets.are_multi_hot or (in_unit_range(outputs) and reading.return_type != "raw")

    @classmethod
    def of(cls, outputs: Tensor, targets: Targets, reading: Reading, name: str) -> "Labels":
        matrix = as_matrix(outputs, name)
        if isinstance(reading.threshold, tuple) and len(reading.threshold) != matrix.size(1):
            raise ValueError(
                f"`threshold` must be one number, or one for each of the {matrix.size(1)} labels, "
                f"got {len(reading.threshold)}."
            )
        form = reading.return_type or ("probs" if in_unit_range(matrix) else "raw")
        return cls(return_type=form, threshold=reading.threshold)  # type: ignore[arg-type]

    def fitted(self, outputs: Tensor, values: Tensor) -> "Labels":
        lost = sigmoids_rounded_away(to_float64(outputs)) if self.return_type == "probs" else 0.0
        return replace(self, rounded_away=lost, floor=floor_of(values), ceiling=-floor_of(-values))

    def read(self, outputs: Tensor, name: str = "outputs") -> Tensor:
        shape = as_matrix(outputs, name).shape
        # Each entry is the output of a binary classifier.
        no, yes = log_probabilities(outputs.reshape(-1, 1), str(self.return_type), name).T
        return (yes - no).view(shape)

    def signal(self, values: Tensor) -> Tensor:
        return values.clamp(self.floor, self.ceiling)

    def from_signal(self, signal: Tensor, clean: Tensor) -> Tensor:
        return signal

    def space(self, values: Tensor, power: float) -> Space:
        log_probs = self.log_probabilities(self.signal(values))
        return Points((power * log_probs).exp_() / values.size(1) ** 0.5)

    def log_probabilities(self, values: Tensor) -> Tensor:
        return logsigmoid(torch.cat([values, -values], dim=-1))

    def divergence(self, clean: Tensor, values: Tensor) -> Tensor:
        return bernoulli_kld(clean, values).sum(dim=-1)

    def noise_divergence(self, values: Tensor, root: Tensor) -> Tensor:
        return _variance(values) @ root.square().sum(dim=0) / 2

    def softness(self, values: Tensor) -> Tensor:
        return _variance(values).sum(dim=1) / 2

    def decide(self, values: Tensor) -> Tensor:
        return values > self._threshold_logit(values)

    def changed(self, values: Tensor, decision: Tensor) -> Tensor:
        return (self.decide(values) != decision).any(dim=1)

    def leads(self, values: Tensor, decision: Tensor) -> Tensor:
        above = values - self._threshold_logit(values)
        return above.where(decision, -above)

    def name_predictions(self, prediction: Tensor, rows: Tensor, names: Names) -> list[str]:
        count = prediction.size(1)
        listed = read_names("class_names", names, count, exact=False) or list(
            map(str, range(count))
        )
        return [", ".join(compress(listed, row)) for row in prediction[rows].tolist()]

    def confidence(self, values: Tensor) -> Tensor:
        """That of the least certain label."""
        signal = self.signal(values)
        return signal.where(self.decide(values), -signal).amin(dim=1).sigmoid()

    def outcomes(self, values: Tensor) -> Tensor:
        return values.sigmoid()

    def support(self, outcomes: Tensor, decision: Tensor) -> Tensor:
        return outcomes.where(decision, 1 - outcomes).sum(dim=1)

    def can_be_judged_by(self, targets: Targets, values: Tensor) -> bool:
        return targets.values.shape == values.shape and targets.are_zero_or_one

    def truth(self, targets: Targets, values: Tensor) -> tuple[Tensor, Tensor]:
        if not self.can_be_judged_by(targets, values):
            return super().truth(targets, values)
        labels = targets.values.to(values.device)
        known = labels >= 0
        return (labels == 1).where(known, self.decide(values)), known.any(dim=1)

    def values_deciding(self, prediction: Tensor) -> Tensor:
        return prediction.float().logit()

    def _describe(self) -> str:
        return f"multi-label decisions from {self._describe_form()}"


def _variance(logits: Tensor) -> Tensor:
    return logits.sigmoid() * (-logits).sigmoid()
