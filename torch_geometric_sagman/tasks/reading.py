"""What a user may declare about a model's outputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, TypeAlias, TypedDict, get_args

from torch import Tensor

from .._support.checks import check_number, check_option
from .forms import ReturnType

OutputType = Literal[ReturnType, "regression", "embedding", "top_k"]
Numbers: TypeAlias = float | Sequence[float] | Tensor


class ReadingOptions(TypedDict, total=False):
    """The fields of `Reading`, as keywords. `Predictor` describes them."""

    return_type: OutputType | None
    multilabel: bool | None
    threshold: Numbers | None
    tolerance: Numbers | None


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What is `None` is inferred from the outputs and the labels."""

    return_type: OutputType | None = None
    multilabel: bool | None = None
    threshold: Numbers | None = None
    tolerance: Numbers | None = None

    def __post_init__(self) -> None:
        check_option("return_type", self.return_type, (*get_args(OutputType), None))
        check_option("multilabel", self.multilabel, (False, True, None))
        vars(self)["threshold"] = _plain_numbers("threshold", self.threshold, below=1)
        vars(self)["tolerance"] = _plain_numbers("tolerance", self.tolerance, below=math.inf)
        if self.says_values and self.says_decisions:
            raise ValueError(
                "A regression or an embedding has no labels or probabilities. Give it `tolerance`, "
                "and give a classifier `multilabel` or `threshold`."
            )

    def completed_by(self, other: "Reading") -> "Reading":
        """Fill in what is unset, unless this one names another kind of output."""
        if (self.says_values and not other.says_values) or (
            self.says_decisions and other.says_values
        ):
            return self
        names = [each.name for each in fields(Reading)]
        own = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        return replace(other, **own)

    @property
    def says_values(self) -> bool:
        """The outputs are declared to be plain numbers, or lists."""
        return (
            self.return_type in ("regression", "embedding", "top_k") or self.tolerance is not None
        )

    @property
    def says_decisions(self) -> bool:
        """The outputs are declared to be a classifier's."""
        is_probability = self.return_type in ("probs", "log_probs")
        return is_probability or bool(self.multilabel) or self.threshold is not None


def _plain_numbers(name: str, value: Any, below: float) -> float | tuple[float, ...] | None:
    if value is None:
        return None
    value = value.tolist() if hasattr(value, "tolist") else value
    listed = value if isinstance(value, list | tuple) else [value]
    numbers = tuple(check_number(name, each, below, positive=True) for each in listed)
    if not numbers or below in numbers:
        raise ValueError(f"`{name}` must be above 0 and below {below}, got {value!r}.")
    return numbers if len(numbers) > 1 else numbers[0]
