"""Why one node ranks where it does."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from .._support.tables import Columns, Table, Tabular, table_of


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Tabular):
    """Print it for an account in words.

    Attributes:
        node: Its id.
        noun: `"node"`, `"link"` or `"graph"`.
        own: Its row of `StabilityResult.to_frame`: rank, score, prediction, degree and so on.
        typical: The medians of those figures over all nodes.
        num_nodes: The number of nodes ranked.
        neighbors: Its neighbours on the input manifold, those sent furthest away first.
        distances: The squared distance between its output and each of theirs.
        details: The rows of the neighbours, by column.
    """

    node: int
    noun: str
    own: dict[str, Any]
    typical: dict[str, float]
    num_nodes: int
    neighbors: Tensor
    distances: Tensor
    details: Columns

    def _columns(self) -> Columns:
        shown = (self.noun, "source", "target", "name", "prediction", "rank")
        columns = {name: self.details[name] for name in shown if name in self.details}
        return columns | {"output_distance": self.distances}

    def _sections(self) -> list[str | Table]:
        own, typical = self.own, self.typical
        lines = [
            f"{self.noun.capitalize()} {own.get('name', self.node)} ranks {own['rank']:,} of "
            f"{self.num_nodes:,}, where 1 is the least stable. Its score is {own['score']:.3g}; "
            f"the median is {typical['score']:.3g}."
        ]
        if "prediction" in own:
            lines.append(f"Prediction: {own['prediction']}.")
        if "confidence" in own:
            lines.append(
                f"Confidence: {own['confidence']:.0%}; the median is {typical['confidence']:.0%}."
            )
        lines.append(f"Degree: {own['degree']}; the median is {typical['degree']:g}.")
        lines.append(
            f"These {self.noun}s are near it on the input manifold. Between such neighbours, the "
            f"median output distance is {typical['distance']:.3g}. `counterfactuals` names real "
            "edges and features."
        )
        return ["\n".join(lines), table_of(self._columns())]
