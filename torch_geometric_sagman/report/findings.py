"""Everything that one report shows."""

from dataclasses import dataclass

from torch import Tensor

from .._support.naming import Naming
from ..causes.result import Counterfactual
from ..decisions.comparison import Comparison
from ..decisions.review import ReviewPlan
from ..evaluation import Evaluation
from ..retraining import RetrainingStudy
from ..risk.estimate import Risk
from ..scoring.result import StabilityResult

# The flip probability from which a decision is called fragile.
FRAGILE = 0.25


@dataclass(frozen=True, kw_only=True)
class Findings:
    result: StabilityResult
    naming: Naming
    plan: ReviewPlan | None
    causes: list[Counterfactual]
    comparison: Comparison | None
    evaluation: Evaluation | None
    risk: Risk | None
    study: RetrainingStudy | None

    def __post_init__(self) -> None:
        count = len(self.result.score)
        lengths = [len(each) for each in self.columns.values()]
        lengths += [len(self.comparison.changed)] if self.comparison else []
        if any(each != count for each in lengths) or any(
            each.index >= count for each in self.causes
        ):
            raise ValueError(f"All that is given must cover the result's {count} {self.noun}s.")
        if not self.result.config.outputs_on_manifold:
            self._check_same_model()

    def _check_same_model(self) -> None:
        """Raise if a section would describe another model than `result` does."""
        sections = {"plan": self.plan, "risk": self.risk, "evaluation": self.evaluation}
        signatures = {name: [item.signature] for name, item in sections.items() if item is not None}
        # Counterfactuals of one call share one signature.
        signatures["causes"] = list({id(c.signature): c.signature for c in self.causes}.values())
        expected = self.result.get_signature()
        mismatched = [
            name for name, items in signatures.items() if not all(map(expected.matches, items))
        ]
        if self.comparison is not None and self.compared_model is None:
            mismatched.append("comparison")
        if mismatched:
            raise ValueError(
                f"`{mismatched[0]}` was computed from other predictions than `result`. Compute "
                "both from the same model, graph, `threshold` and `loader`."
            )

    @property
    def compared_model(self) -> str | None:
        """`"new"` or `"old"`: which model of `comparison` the result describes, if either."""
        if self.comparison is None:
            return None
        is_old, is_new = map(self.result.get_signature().matches, self.comparison.signatures)
        return "new" if is_new else "old" if is_old else None

    @property
    def is_measured(self) -> bool:
        """Whether `flip_probability` is there, and is not a substitute for failed passes."""
        result = self.result
        return len(result.flip_probability) > 0 and bool(result.passes or not result.unmeasured)

    @property
    def noun(self) -> str:
        return self.result.task.noun

    @property
    def num_fragile(self) -> int:
        return int((self.result.flip_probability >= FRAGILE).sum())

    @property
    def ranking(self) -> Tensor:
        return (
            self.result.flip_probability if len(self.result.flip_probability) else self.result.score
        )

    @property
    def columns(self) -> dict[str, Tensor]:
        """The shares that the other findings give for each row."""
        columns = {}
        if self.plan is not None:
            columns["chance of error"] = self.plan.error_probability
        if self.risk is not None:
            columns["flips under yours"] = self.risk.flip_probability
        if self.study is not None:
            columns["retraining disagrees"] = self.study.disagreement
        return columns
