"""One class for each row."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from .._support.naming import Names, read_names
from .._support.precision import to_float64
from ..manifold.spaces import Points, Space
from .classifier import Classifier
from .divergence import expected_kld, kld
from .forms import (
    LOG_OF_ZERO,
    LOWEST_LOG_PROB,
    ReturnType,
    are_mostly_distributions,
    as_matrix,
    floor_of,
    in_unit_range,
    log_probabilities,
    rounded_away,
    sigmoids_rounded_away,
)
from .reading import Reading
from .targets import Targets

# A logit this far behind was masked, as with -1e4 in half precision.
_MASKED_LOGIT = -9e3
# Fewer logits than this can all lie between 0 and 1 by chance.
_TELLING_ENTRIES = 32
# So can any number of an untrained model's, but they lie closer together than this.
_TELLING_RANGE = 0.5

_FEWEST_TO_ALIGN, _ALIGNING_STEPS = 256, 4


@dataclass(frozen=True, kw_only=True, repr=False)
class Classes(Classifier):
    """Log-probabilities under the KLD.

    Attributes:
        masks: A class of no probability was ruled out.
        is_plain: All clean probabilities were well above zero.
    """

    kind = "classes"
    has_classes = True

    masks: bool = False
    is_plain: bool = False

    @classmethod
    def suits(cls, outputs: Tensor, targets: Targets, reading: Reading) -> bool:
        return True

    @classmethod
    def of(cls, outputs: Tensor, targets: Targets, reading: Reading, name: str) -> "Classes":
        matrix = as_matrix(outputs, name)
        if reading.threshold is not None and (
            matrix.size(1) > 2 or isinstance(reading.threshold, tuple)
        ):
            raise ValueError(
                f"`threshold` must be one number, for two classes, but `{name}` has "
                f"{matrix.size(1)} columns. For a threshold on each, say `multilabel=True`."
            )
        form = reading.return_type or _infer_form(matrix, name)
        if form == "raw" and reading.return_type is None and not reading.says_decisions:
            _check_against(targets, matrix, name)
        return cls(return_type=form, threshold=reading.threshold)  # type: ignore[arg-type]

    def fitted(self, outputs: Tensor, values: Tensor) -> "Classes":
        if values.min() > LOWEST_LOG_PROB and values.size(1) == outputs[0].numel():
            return replace(self, is_plain=True)
        lost, may_mask = 0.0, True
        if self.return_type == "probs":
            matrix = to_float64(as_matrix(outputs, "outputs"))
            is_binary = matrix.size(1) == 1
            lost = sigmoids_rounded_away(matrix) if is_binary else rounded_away(matrix)
            underflows = bool(((values < LOWEST_LOG_PROB) & (values != LOG_OF_ZERO)).any())
            may_mask = not (lost or underflows or is_binary)
        masked = _is_masked(values) & may_mask
        floor = floor_of(values.masked_fill(masked | _is_impossible(values), 0))
        return replace(self, rounded_away=lost, masks=bool(masked.any()), floor=floor)

    def read(self, outputs: Tensor, name: str = "outputs") -> Tensor:
        return log_probabilities(outputs, str(self.return_type), name)

    def signal(self, values: Tensor) -> Tensor:
        """Centred logits. Classes that no row can take stay out, at zero."""
        logits = values.clamp(min=self.floor)
        if self.is_plain:
            return logits - logits.mean(dim=1, keepdim=True)
        if self.masks:
            # The model still passes a masked logit to neighbours. Take it to be the row's lowest.
            masked = _is_masked(values)
            logits = logits.where(~masked, logits.masked_fill(masked, 0).amin(1, keepdim=True))
        possible = (~_is_impossible(values)).to(logits.dtype)
        mean = logits @ (possible / possible.sum())
        return torch.addr(logits, mean, possible, alpha=-1).mul_(possible)

    def from_signal(self, signal: Tensor, clean: Tensor) -> Tensor:
        if self.is_plain:
            return signal.log_softmax(dim=-1)
        ruled_out = _is_masked(clean) if self.masks else _is_impossible(clean)
        return signal.masked_fill(ruled_out, _MASKED_LOGIT).log_softmax(dim=-1)

    def space(self, values: Tensor, power: float) -> Space:
        return Points((power * values).exp_())

    def log_probabilities(self, values: Tensor) -> Tensor:
        return values

    def divergence(self, clean: Tensor, values: Tensor) -> Tensor:
        return kld(clean, values)

    def noise_divergence(self, values: Tensor, root: Tensor) -> Tensor:
        return expected_kld(values, root)

    def softness(self, values: Tensor) -> Tensor:
        """Half the Gini impurity."""
        return (values.exp() * -values.expm1()).sum(dim=1) / 2

    def decide(self, values: Tensor) -> Tensor:
        return self._at_threshold(values).argmax(dim=1)

    def changed(self, values: Tensor, decision: Tensor) -> Tensor:
        return self.decide(values) != decision

    def leads(self, values: Tensor, decision: Tensor) -> Tensor:
        logits, own = self._at_threshold(values), decision[:, None]
        return (logits.gather(1, own) - logits).scatter(1, own, torch.inf)

    def shown_margin(self, values: Tensor, decision: Tensor) -> Tensor:
        """The probability of the class minus the highest other, with the threshold moved to 0.5."""
        return self.support(self._at_threshold(values).softmax(dim=1), decision)

    def outcomes(self, values: Tensor) -> Tensor:
        return values.exp()

    def support(self, outcomes: Tensor, decision: Tensor) -> Tensor:
        own = decision[:, None]
        return outcomes.gather(1, own).flatten() - outcomes.scatter(1, own, -torch.inf).amax(dim=1)

    def name_predictions(
        self, prediction: Tensor, rows: Tensor, names: Names
    ) -> Tensor | list[str]:
        listed = read_names("class_names", names, int(prediction.max()) + 1, exact=False)
        return (
            prediction[rows]
            if listed is None
            else [listed[each] for each in prediction[rows].tolist()]
        )

    def confidence(self, values: Tensor) -> Tensor:
        return values.gather(1, self.decide(values)[:, None]).flatten().exp()

    def aligned(self, target: Tensor, values: Tensor) -> Tensor:
        """Give each class its share in `target`, by Sinkhorn's scaling.

        Random neighbours favour the large classes. To offset that, a model would come to favour
        the small ones on the clean graph.
        """
        if len(values) < _FEWEST_TO_ALIGN:
            return values
        for _ in range(_ALIGNING_STEPS):
            shortfall = target.logsumexp(dim=0) - values.detach().logsumexp(dim=0)
            values = (values + shortfall.nan_to_num(0, 0, 0)).log_softmax(dim=1)
        return values

    def groups(self, values: Tensor, bands: int = 4) -> Tensor:
        return self.decide(values)

    def can_be_judged_by(self, targets: Targets, values: Tensor) -> bool:
        return targets.classes is not None

    def truth(self, targets: Targets, values: Tensor) -> tuple[Tensor, Tensor]:
        """A label beyond the model's classes means that the class is unknown."""
        if targets.classes is None:
            return super().truth(targets, values)
        classes = targets.classes.to(values.device)
        known = (classes >= 0) & (classes < values.size(1))
        return classes.where(known, self.decide(values)), known

    def values_deciding(self, prediction: Tensor) -> Tensor:
        return one_hot(prediction, self.width).float().log()

    def _at_threshold(self, values: Tensor) -> Tensor:
        """Logits whose largest is the decision."""
        if self.threshold is None:
            return values
        return values - pad(self._threshold_logit(values)[None], (1, 0))

    def _describe(self) -> str:
        return f"classes from {self._describe_form()}"


def _is_masked(log_probs: Tensor) -> Tensor:
    return (log_probs == LOG_OF_ZERO) | (log_probs <= _MASKED_LOGIT)


def _is_impossible(log_probs: Tensor) -> Tensor:
    """[classes]."""
    return log_probs.amax(dim=0) <= LOWEST_LOG_PROB


def _infer_form(matrix: Tensor, name: str) -> ReturnType:
    in_range = in_unit_range(matrix)
    if matrix.size(1) == 1:
        return "probs" if in_range else "raw"
    if are_mostly_distributions(matrix):
        if in_range:
            return "probs"
        if matrix.numel() >= _TELLING_ENTRIES:
            raise ValueError(
                f"Most rows of `{name}` are probabilities, but some lie outside [0, 1]. Mend "
                "those, or say `return_type='raw'` if all are logits."
            )
    elif in_range and matrix.numel() >= _TELLING_ENTRIES and _range_of(matrix) > _TELLING_RANGE:
        raise ValueError(
            f"`{name}` lies between 0 and 1, but its rows do not sum to one. Say `multilabel=True` "
            "for sigmoids, `return_type='raw'` for logits, or `return_type='regression'`."
        )
    return "raw"


def _range_of(matrix: Tensor) -> float:
    return float(matrix.max() - matrix.min())


def _check_against(targets: Targets, logits: Tensor, name: str) -> None:
    """Refuse to take outputs for logits where the labels speak against it."""
    width = logits.size(1)
    if not targets.width or (width > 1 and are_mostly_distributions(logits.exp())):
        return
    if targets.classes is None:
        doubt = "numbers" if targets.are_quantities else "several labels"
        doubt += f" in {targets.width} columns"
    else:
        labels = targets.classes[targets.classes >= 0].unique()
        count = max(int(labels.max()) + 1, targets.width) if len(labels) else width
        never_labelled = int((logits.argmax(dim=1) >= count).sum()) / max(len(logits), 1)
        is_too_wide = width > min(2 * count + 1, count + 20) and never_labelled > 0.1
        # A binary model's labels may hold one more value, for "unknown".
        is_too_narrow = width == 1 and int((labels > 1).sum()) > 1
        if is_too_wide or is_too_narrow:
            doubt = f"{len(labels)} classes"
        elif width == 1 and targets.are_predicted_by(logits):
            doubt = "values that they match as they are"
        else:
            return
    raise ValueError(
        f"`{name}` has {width} columns, but `data.y` holds {doubt}, so they may not be logits. "
        "Say `return_type='embedding'` or `'regression'`, `return_type='raw'` for logits of "
        "classes, or `multilabel=True`."
    )
