"""Find the groups of samples on which a new model is significantly worse."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..evaluation.groups import cut
from ..running.bound import BoundPredictor
from .changes import Change, compute_mean_change
from .comparison import WorseGroup

# A property's name, its value, and the mask of the samples that have it. Only classes are integers.
Group = tuple[str, int | str, Tensor]

_MIN_GROUP_SIZE, _MAX_GROUPS = 10, 1000
_NUM_DEGREE_QUANTILES = 4


def iter_groups(
    predictor: BoundPredictor, target: Tensor, properties: Mapping[str, Any]
) -> Iterator[Group]:
    """Yield the groups by class, by degree or graph size, and by each of `properties`."""
    if predictor.task.has_classes:
        yield from (("class", label, target == label) for label in target.unique().tolist())
    quantile, ranges = cut(predictor.graphs.flat.degree.cpu().numpy(), _NUM_DEGREE_QUANTILES)
    by = "size" if predictor.graphs.level == "graph" else "degree"
    for index, label in enumerate(ranges):
        yield by, label, torch.from_numpy(quantile == index)
    for name, values in properties.items():
        values = np.asarray(values.cpu() if isinstance(values, Tensor) else values)
        distinct, inverse = np.unique(values.astype(str), return_inverse=True)
        if values.shape != (len(target),) or len(distinct) > _MAX_GROUPS:
            raise ValueError(
                f"`groups[{name!r}]` must give each of the {len(target)} samples one of at most "
                f"{_MAX_GROUPS:,} values, got {len(distinct):,} in shape {list(values.shape)}."
            )
        for index, value in enumerate(distinct):
            yield str(name), str(value), torch.from_numpy(inverse == index)


def compute_balanced_accuracy(
    groups: list[Group], correct: Tensor, confidence: float
) -> Change | None:
    """Return the mean recall of the classes that have enough labels, if there are at least two."""
    has_label = ~correct[:, 0].isnan()
    strata = [correct[has_label & mask] for _, value, mask in groups if isinstance(value, int)]
    strata = [stratum for stratum in strata if len(stratum) >= _MIN_GROUP_SIZE]
    return compute_mean_change(strata, confidence) if len(strata) > 1 else None


def find_worse_groups(
    groups: list[Group], correct: Tensor, flips: Tensor, confidence: float
) -> list[WorseGroup]:
    """Test each group with Bonferroni's correction, ignoring NaN. The largest change is first."""
    measures = {"accuracy": (correct, -1), "flip rate": (flips, 1)}
    level = 1 - (1 - confidence) / (len(groups) * len(measures))
    worse_groups = []
    for by, value, mask in groups:
        for measure, (values, worse_sign) in measures.items():
            samples = values[mask & ~values[:, 0].isnan()]
            if len(samples) >= _MIN_GROUP_SIZE:
                change = compute_mean_change([samples], level)
                if min(worse_sign * change.lower, worse_sign * change.upper) > 0:
                    worse_groups.append(WorseGroup(by, value, len(samples), measure, change))
    return sorted(worse_groups, key=lambda group: -abs(group.change.difference))
