"""Tell which kind of output a model gives."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from .._support.checks import check_tensor
from .base import Level, Task
from .classes import Classes
from .lists import Lists
from .multilabel import Labels
from .reading import Reading
from .targets import Targets
from .vectors import Embedding, Regression

# The first that suits the outputs takes them.
KINDS: tuple[type[Task], ...] = (Lists, Embedding, Regression, Labels, Classes)


def infer_task(outputs: Tensor, reading: Reading, y: Any = None, name: str = "outputs") -> Task:
    """From what was declared, the clean outputs and the true values together."""
    outputs = check_tensor(name, outputs)
    if not outputs.dim():
        raise ValueError(f"`{name}` must have shape [nodes, classes] or [nodes], got one number.")
    targets = Targets(y, len(outputs))
    kind = next(each for each in KINDS if each.suits(outputs, targets, reading))
    return replace(
        kind.of(outputs, targets, reading, name), declared=reading.return_type is not None
    )


def read_clean(
    outputs: Tensor, reading: Reading, y: Any = None, name: str = "outputs"
) -> tuple[Task, Tensor]:
    """The task, fitted to these outputs, and their values."""
    task = infer_task(outputs, reading, y, name)
    values = task.read(outputs, name)
    task = replace(task, width=values.size(1))
    return task.fitted(outputs, values) if len(values) else task, values


def check_rows(outputs: Tensor, count: int, name: str = "outputs", level: Level = "node") -> None:
    if outputs.shape[:1] != (count,):
        raise ValueError(
            f"`{name}` must have one row for each of the {count} {level}s, got shape "
            f"{list(outputs.shape)}. Give all, and choose among them afterwards with `mask=`."
        )
