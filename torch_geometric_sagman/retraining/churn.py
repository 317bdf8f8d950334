"""The nodes that changed class between two versions of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from typing_extensions import Unpack

from .._support.checks import check_tensor
from .._support.tables import Columns, Table, Tabular, table_of
from ..functional.reading import holds_classes
from ..tasks.base import Task
from ..tasks.classifier import Classifier
from ..tasks.inference import read_clean
from ..tasks.reading import Reading, ReadingOptions

Ids: TypeAlias = Tensor | NDArray[Any] | Sequence[int] | Sequence[str]


@dataclass(frozen=True, eq=False, repr=False)
class Churn(Tabular):
    """Ids are in sorted order: a tensor of integers, or a list of strings.

    Attributes:
        nodes: The ids of the nodes that changed class.
        old_class, new_class: Their classes, or their rows of labels or values.
        num_shared: The number of nodes that both versions cover.
        added, removed: The ids that only the new or only the old version covers.
    """

    nodes: Tensor | list[str]
    old_class: Tensor
    new_class: Tensor
    num_shared: int
    added: Tensor | list[str]
    removed: Tensor | list[str]

    @property
    def rate(self) -> float:
        """The share of the shared nodes that changed class."""
        return len(self.nodes) / self.num_shared

    def _columns(self) -> Columns:
        decisions = {"old_class": self.old_class, "new_class": self.new_class}
        listed = {
            name: each.tolist() if each.dim() > 1 else each for name, each in decisions.items()
        }
        return {"node": self.nodes, **listed}

    def _sections(self) -> list[str | Table]:
        heading = (
            f"{len(self.nodes):,} of {self.num_shared:,} shared nodes changed class "
            f"({self.rate:.1%}); {len(self.added):,} were added and {len(self.removed):,} removed."
        )
        return [heading, table_of({name: each[:5] for name, each in self._columns().items()})]


def churn(
    old: Tensor,
    new: Tensor,
    old_ids: Ids | None = None,
    new_ids: Ids | None = None,
    **options: Unpack[ReadingOptions],
) -> Churn:
    """Compare two versions' predictions, node by node. Both must number the classes alike.

    Args:
        old, new: Outputs [N, columns], or predicted classes [N] or [N, 1] of any type.
        old_ids, new_ids: An integer or a string for each row. Without them, the versions must
            have the same rows.
        options: `return_type`, `multilabel`, `threshold` and `tolerance`, as in `Predictor`.

    Example:
        >>> churn(torch.tensor([0, 1, 2]), torch.tensor([1, 1]), ["a", "b", "c"], ["b", "a"]).nodes
        ['a']
    """
    reading = Reading(**options)
    task, old = _read_version("old", old, reading)
    _, new = _read_version("new", new, reading)
    if (old_ids is None) != (new_ids is None) or (old_ids is None and len(old) != len(new)):
        raise ValueError(
            f"To match {len(old)} old rows with {len(new)} new ones, pass `old_ids` and `new_ids`."
        )
    before, after = _read_ids("old_ids", old_ids, len(old)), _read_ids("new_ids", new_ids, len(new))
    shared, old_rows, new_rows = np.intersect1d(before, after, True, return_indices=True)
    if not len(shared) or before.dtype.kind != after.dtype.kind:
        raise ValueError("`old_ids` and `new_ids` have no id in common. Check their types.")
    old, new = old[old_rows], new[new_rows]
    changed = (
        task.changed(new, old)
        if task and not isinstance(task, Classifier)
        else (old != new).view(len(old), -1).any(dim=1)
    )
    return Churn(
        nodes=_as_ids(shared[changed.numpy()]),
        old_class=old[changed],
        new_class=new[changed],
        num_shared=len(shared),
        added=_as_ids(np.sort(np.delete(after, new_rows))),
        removed=_as_ids(np.sort(np.delete(before, old_rows))),
    )


def _read_version(name: str, outputs: Tensor, reading: Reading) -> tuple[Task | None, Tensor]:
    outputs = check_tensor(name, outputs).cpu()
    if holds_classes(outputs, reading):
        return None, outputs.flatten().long()
    task, values = read_clean(outputs, reading, name=name)
    return task, task.decide(values)


def _read_ids(name: str, ids: Ids | None, count: int) -> NDArray[Any]:
    if ids is None:
        return np.arange(count)
    array = np.array(ids.tolist() if hasattr(ids, "tolist") else ids)
    if array.shape != (count,) or array.dtype.kind not in "iU":
        raise ValueError(
            f"`{name}` must hold one integer or string for each of the {count} rows, "
            f"got {array.dtype} of shape {list(array.shape)}."
        )
    ordered = np.sort(array)
    if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
        raise ValueError(f"`{name}` repeats the id {repeated[0]}.")
    return array


def _as_ids(array: NDArray[Any]) -> Tensor | list[str]:
    return array.tolist() if array.dtype.kind == "U" else torch.from_numpy(array)
