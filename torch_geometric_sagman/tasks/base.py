"""What every kind of output provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from .._support.naming import Names
from ..manifold.spaces import Space
from .reading import OutputType, Reading, ReadingOptions
from .targets import Targets

Level = Literal["node", "edge", "graph"]

_MOST_ROUNDED_AWAY = 0.1


@dataclass(frozen=True, kw_only=True, repr=False)
class Task(ABC):
    """How a model's outputs are read, fitted once on the clean ones. It holds only plain values.

    `read` turns outputs into `values` [rows, columns], which all other methods take. They are
    differentiable, and stay on the device of their arguments.

    Attributes:
        kind: The name of the kind of output.
        return_type: The form of the outputs.
        threshold: The probability above which a class or label is predicted, if one was given.
        tolerance: The move beyond which plain numbers count as changed.
        level: Whether a row is a node, an edge or a graph.
        node_type: The type of the nodes, in a `HeteroData`.
        declared: Whether `return_type` was given, and not inferred.
        rounded_away: The share of probabilities that had been rounded to 0 or 1.
        width: The number of columns of the values.
    """

    kind: ClassVar[str]
    # Whether a decision is one class, which Nettack needs.
    has_classes: ClassVar[bool] = False
    # Whether labels can show a decision to be wrong.
    has_truth: ClassVar[bool] = False

    return_type: OutputType | None = None
    threshold: float | tuple[float, ...] | None = None
    tolerance: float | tuple[float, ...] | None = None
    level: Level = "node"
    node_type: str | None = None
    declared: bool = False
    rounded_away: float = 0.0
    width: int = 0

    @classmethod
    @abstractmethod
    def suits(cls, outputs: Tensor, targets: Targets, reading: Reading) -> bool:
        """Whether the outputs are of this kind, given that no earlier kind took them."""

    @classmethod
    @abstractmethod
    def of(cls, outputs: Tensor, targets: Targets, reading: Reading, name: str) -> "Task":
        """Settle the form, or refuse what is ambiguous. That is enough to `read`."""

    def fitted(self, outputs: Tensor, values: Tensor) -> "Task":
        """With the scales and limits that these clean outputs show."""
        return self

    @abstractmethod
    def read(self, outputs: Tensor, name: str = "outputs") -> Tensor:
        """Check the outputs, and return their values."""

    @abstractmethod
    def signal(self, values: Tensor) -> Tensor:
        """Coordinates that are equal where the outputs are."""

    @abstractmethod
    def space(self, values: Tensor, power: float) -> Space:
        """What the output manifold is built on. Probabilities are raised to `power`."""

    @abstractmethod
    def divergence(self, clean: Tensor, values: Tensor) -> Tensor:
        """[rows], how far `values` are from `clean`."""

    @abstractmethod
    def similarity(self, clean: Tensor, values: Tensor) -> Tensor:
        """[rows], the cosine or its like, which is 1 for equal outputs."""

    @abstractmethod
    def decide(self, values: Tensor) -> Tensor:
        """Each row's decision."""

    @abstractmethod
    def leads(self, values: Tensor, decision: Tensor) -> Tensor:
        """[rows, ways], how far `decision` is ahead of each way to change it; below 0 if behind."""

    @abstractmethod
    def smoothed(self, clean: Tensor) -> "tuple[SmoothTask, Callable[[Tensor], Tensor]]":
        """A task with the same divergences and flips from `clean`, and how to get its values."""

    @abstractmethod
    def _describe(self) -> str: ...

    def changed(self, values: Tensor, decision: Tensor) -> Tensor:
        """[rows], whether `values` overturn `decision`."""
        return self.leads(values, decision).amin(dim=1) < 0

    def disturbed(self, values: Tensor, decision: Tensor) -> Tensor:
        """[rows], whether they are too far from `decision` for an edit that must do no harm."""
        return self.changed(values, decision)

    def margin(self, values: Tensor) -> Tensor:
        """[rows], the distance to the nearest change of decision."""
        return self.leads(values, self.decide(values)).amin(dim=1)

    def loss(self, values: Tensor, decision: Tensor) -> Tensor:
        """[rows], a soft maximum of the ways to overturn `decision`, whose gradient never fades."""
        return (-self.leads(values, decision)).logsumexp(dim=1)

    def shown_margin(self, values: Tensor, decision: Tensor) -> Tensor:
        """The smallest lead on a scale from -1 to 1."""
        return (self.leads(values, decision).amin(dim=1) / 2).tanh()

    def prediction(self, values: Tensor) -> Tensor:
        """What a result keeps of the decisions."""
        return self.decide(values)

    def name_predictions(
        self, prediction: Tensor, rows: Tensor, names: Names
    ) -> Tensor | list[str]:
        """The `rows` of `prediction` as a column of a table."""
        return [", ".join(f"{each:.3g}" for each in row) for row in prediction[rows].tolist()]

    def describe_prediction(self, prediction: Tensor, names: Names) -> str:
        """One row's, in words; empty if there are none for it."""
        (cell,) = self.name_predictions(prediction[None], torch.tensor([0]), names)
        if isinstance(cell, str):
            return cell if self.has_classes or not prediction.numel() else f"[{cell}]"
        return f"class {cell}" if self.has_classes else f"{cell:.4g}"

    def confidence(self, values: Tensor) -> Tensor:
        """The probability of each decision; empty where there is none."""
        return values.new_empty(0)

    def baselines(self, values: Tensor, degree: Tensor) -> dict[str, Tensor]:
        """Rankings that cost nothing, signed so that higher is less stable."""
        return {}

    def groups(self, values: Tensor, bands: int = 4) -> Tensor:
        """[rows], a number that rows with like decisions share. Plain numbers fall into `bands`."""
        return self.decide(values).unique(dim=0, return_inverse=True)[1]

    def can_be_judged_by(self, targets: Targets, values: Tensor) -> bool:
        return False

    def truth(self, targets: Targets, values: Tensor) -> tuple[Tensor, Tensor]:
        """The right decisions, filled in with the model's own, and [rows] where they are known."""
        return self.decide(values), values.new_zeros(len(values), dtype=torch.bool)

    def mistakes(self, prediction: Tensor, targets: Targets) -> Tensor:
        """[rows], 1 where a result's `prediction` is wrong, 0 where right, and NaN if unknown."""
        values = self.values_deciding(prediction)
        truth, known = self.checked_truth(targets, values)
        return self.changed(values, truth).double().where(known, torch.nan)

    def checked_truth(self, targets: Targets, values: Tensor) -> tuple[Tensor, Tensor]:
        """`truth`, for labels that the user passed and that must not be ignored."""
        if not self.can_be_judged_by(targets, values):
            raise ValueError(
                f"`labels` must hold the true outcome for each of the {len(values)} rows, as "
                f"the outputs are {self}."
            )
        return self.truth(targets, values)

    def outcomes(self, values: Tensor) -> Tensor:
        """[rows, columns], in a form whose mean over several rows is their joint opinion."""
        return self.signal(values)

    def support(self, outcomes: Tensor, decision: Tensor) -> Tensor:
        """[rows], how far `outcomes` back `decision`."""
        return -(outcomes - self.outcomes(decision)).norm(dim=1)

    def values_deciding(self, prediction: Tensor) -> Tensor:
        """Some values that give this prediction."""
        return prediction.double().view(len(prediction), -1)

    def as_reading(self, outputs: Tensor) -> Reading:
        """What reads these other `outputs` of the same model in the same way."""
        return Reading(return_type=self.return_type, tolerance=self.tolerance)

    def options_for_values(self) -> ReadingOptions:
        """The keywords under which a metric reads `values` as they are."""
        return {"return_type": self.return_type, "tolerance": self.tolerance}

    def require_classes(self, purpose: str) -> None:
        """The one refusal for features that need each decision to be one class."""
        if not self.has_classes:
            raise ValueError(
                f"{purpose} needs predictions of classes, but the outputs are {self}. Use "
                "`estimate_risk` or `fga`."
            )

    def check_resolution(self) -> None:
        if self.rounded_away > _MOST_ROUNDED_AWAY:
            raise ValueError(
                f"{self.rounded_away:.0%} of the probabilities are rounded to exactly 0 or 1, so "
                "they no longer show how confident the model is. Have it return logits."
            )

    def to_dict(self) -> dict[str, Any]:
        """Return `kind` and the fields."""
        return {"kind": self.kind, **asdict(self)}

    @property
    def noun(self) -> str:
        """What one row is called."""
        return "link" if self.level == "edge" else self.level

    def __repr__(self) -> str:
        return f"{self._describe()}, for each {self.node_type or self.noun}"


@dataclass(frozen=True, kw_only=True, repr=False)
class SmoothTask(Task):
    """Outputs that move smoothly, and whose signal a model mixes between nodes about linearly."""

    def smoothed(self, clean: Tensor) -> "tuple[SmoothTask, Callable[[Tensor], Tensor]]":
        return self, lambda values: values

    def aligned(self, target: Tensor, values: Tensor) -> Tensor:
        """`values`, less any lean that all rows share and that training must not make up for."""
        return values

    def training_loss(self, target: Tensor, values: Tensor) -> Tensor:
        """[rows], the divergence on the scale of the usual loss, which is a mean over columns."""
        return self.divergence(target, values) / (1 if self.has_classes else values.size(1))

    @abstractmethod
    def from_signal(self, signal: Tensor, clean: Tensor) -> Tensor:
        """The values that have this signal, for the rows whose clean values are `clean`."""

    @abstractmethod
    def noise_divergence(self, values: Tensor, root: Tensor) -> Tensor:
        """The mean divergence under small noise on the signal, of covariance root' root."""

    @abstractmethod
    def softness(self, values: Tensor) -> Tensor:
        """`noise_divergence` for independent noise of unit variance."""
