"""What a retraining study found."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .. import functional
from .._support.tables import Columns, Table, Tabular, figure
from ..functional.disagreement import (
    conditional_disagreement,
    counts_where_right,
    counts_where_wrong,
    normalized_disagreement_of,
    pair_counts,
)
from ..functional.reading import numbered
from ..tasks.base import Task
from ..tasks.classifier import Classifier
from ..tasks.targets import Targets
from .runs import Run

_FORMS = {
    "accuracy": ".1%",
    "accuracy sd": ".1%",
    "disagreement": ".1%",
    "normalized": ".1%",
    "when right": ".1%",
    "when wrong": ".1%",
    "MAE": ".3g",
    "symmetric KLD": ".3g",
}


@dataclass(frozen=True, eq=False, repr=False)
class RetrainingStudy(Tabular):
    """How several runs of one training differ. Print it for the tables.

    Attributes:
        outputs: [runs, N, columns], each run's log-probabilities, logits of labels, or values.
        disagreement: [N], the chance that two runs decide otherwise.
        summary: Means over the study's `mask`, by name. Those that need labels are NaN without.
        cka: For each layer, in the order that they run, the mean linear CKA between two runs.
        task: How the outputs were read.
        variants: A study for each `(setting, value)` that was varied.
    """

    outputs: Tensor
    disagreement: Tensor
    summary: dict[str, float]
    cka: dict[str, float]
    task: Task
    variants: Mapping[tuple[str, Any], "RetrainingStudy"] = field(default_factory=dict)

    @classmethod
    def of(cls, runs: list[Run], task: Task, y: Any, mask: Tensor) -> "RetrainingStudy":
        outputs = torch.stack([run.values for run in runs])
        options: Any = task.options_for_values()
        truth, known = task.truth(Targets(y, len(mask)), outputs[0])
        right = torch.stack([~task.changed(each, truth) for each in outputs])
        accuracy = right[:, mask & known].double().mean(dim=1)
        disagreement = functional.prediction_disagreement(outputs, reduction="none", **options)
        summary = dict.fromkeys(_FORMS, torch.tensor(math.nan))
        summary |= {"accuracy": accuracy.mean(), "accuracy sd": accuracy.std()}
        summary["disagreement"] = disagreement[mask].mean()
        if isinstance(task, Classifier):
            summary["MAE"] = functional.probability_mae(outputs, mask=mask, **options)
            summary["symmetric KLD"] = functional.symmetric_kld(outputs, mask=mask, **options)
            decisions = numbered(torch.stack([truth, *map(task.decide, outputs)]))[:, mask & known]
            counts = pair_counts(decisions[1:], decisions[0])
            summary["normalized"] = normalized_disagreement_of(counts)
            for name, count in [
                ("when right", counts_where_right),
                ("when wrong", counts_where_wrong),
            ]:
                summary[name] = conditional_disagreement(count(decisions[1:], decisions[0]))
        cka = {
            name: float(functional.linear_cka([run.layers[name] for run in runs]))
            for name in runs[0].layers
            if all(name in run.layers for run in runs)
        }
        return cls(
            outputs, disagreement, {name: float(each) for name, each in summary.items()}, cka, task
        )

    @property
    def predictions(self) -> Tensor:
        """[runs, N], each run's classes; with one more dimension for labels or values."""
        return torch.stack([self.task.decide(each) for each in self.outputs])

    def _columns(self) -> Columns:
        rows = torch.arange(len(self.disagreement))
        runs = {
            f"run_{number}": self.task.name_predictions(each, rows, None)
            for number, each in enumerate(self.predictions)
        }
        return {
            self.task.noun: rows,
            "disagreement": self.disagreement,
            **runs,
        }

    def _sections(self) -> list[str | Table]:
        studies = {"as given": self} | {f"{k}={v}": each for (k, v), each in self.variants.items()}
        known = [name for name, value in self.summary.items() if not math.isnan(value)]
        rows = [
            [label, *(figure(study.summary[name], _FORMS[name]) for name in known)]
            for label, study in studies.items()
        ]
        layers = [[name, figure(value, ".3f")] for name, value in self.cka.items()]
        tables = Table([f"{len(self.outputs)} runs", *known], rows), Table(["layer", "CKA"], layers)
        return [table for table in tables if table.rows]
