"""Validate the arguments that metrics share, and reduce their values."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, Literal, TypeAlias, get_args

import torch
from torch import Tensor

from .._support.checks import check_option, check_tensor, node_mask
from .._support.precision import to_float64
from ..tasks.base import Task
from ..tasks.classifier import Classifier
from ..tasks.inference import infer_task, read_clean
from ..tasks.lists import Lists
from ..tasks.reading import Reading
from ..tasks.targets import UNKNOWN, Targets, read_classes, without_unknown_class
from .disagreement import node_disagreement

Reduction = Literal["mean", "sum", "none"]
Runs: TypeAlias = Tensor | Sequence[Tensor]


def read_pair(
    clean: Tensor, perturbed: Tensor, mask: Tensor | None, reading: Reading
) -> tuple[Task, Tensor, Tensor]:
    """Validate a pair of outputs, and return the chosen rows' values, with their gradients."""
    pair = {"clean": clean, "perturbed": perturbed}
    task, (before, after) = _read_alike(list(pair.items()), reading)
    if before.shape != after.shape:
        raise ValueError(
            "`clean` and `perturbed` must cover the same nodes and classes, "
            f"got shapes {list(clean.shape)} and {list(perturbed.shape)}."
        )
    return task, select(before, mask), select(after, mask)


def list_similarities(clean: Tensor, perturbed: Tensor, mask: Tensor | None) -> Tensor:
    """The Jaccard similarity of each chosen user's two lists."""
    task = Lists()
    before = task.read(check_tensor("clean", clean), "clean")
    after = task.read(check_tensor("perturbed", perturbed), "perturbed")
    if len(before) != len(after):
        raise ValueError(
            f"`clean` and `perturbed` must cover the same users, got {len(before)} and "
            f"{len(after)} rows."
        )
    return task.similarity(select(before, mask), select(after, mask))


def read_runs(outputs: Runs, mask: Tensor | None, reading: Reading) -> Tensor:
    """Log-probabilities [runs, chosen rows, outcomes]."""
    runs = _each_run(outputs)
    if not runs[0].is_floating_point() and runs[0].dim() == 1:
        raise ValueError("`outputs` holds classes, but this measure needs their probabilities.")
    task, values = _read_alike([("outputs", run) for run in runs], reading)
    if not isinstance(task, Classifier):
        raise ValueError(f"This measure needs probabilities, but the outputs are {task.kind}.")
    dtype = result_dtype(runs[0])
    return torch.stack([select(task.log_probabilities(each).to(dtype), mask) for each in values])


def row_disagreement(outputs: Runs, mask: Tensor | None, reading: Reading) -> Tensor:
    """For each chosen row, the chance that two runs decide otherwise."""
    runs = [run.detach() for run in _each_run(outputs)]
    is_decided = all(holds_classes(run, reading) for run in runs)
    if is_decided or isinstance(infer_task(runs[0], reading), Classifier):
        predictions, _ = _read_decisions(runs, None, reading)
        return node_disagreement(select(predictions.T, mask).T)
    # Being within a tolerance is not transitive, so every pair has to be visited.
    task, _ = read_clean(runs[0], reading)
    values = [select(task.read(run), mask) for run in runs]
    differing = [task.changed(one, task.decide(other)) for one, other in combinations(values, 2)]
    return to_float64(torch.stack(differing)).mean(dim=0)


def read_judged(
    outputs: Runs, target: Any, mask: Tensor | None, reading: Reading
) -> tuple[Tensor, Tensor]:
    """The decisions [runs, rows] and the right ones [rows], of the chosen rows that have one."""
    predictions, truth = _read_decisions(
        [run.detach() for run in _each_run(outputs)], target, reading
    )
    predictions, truth = select(predictions.T, mask).T, select(truth, mask)
    return predictions[:, truth >= 0], truth[truth >= 0]


def numbered(decisions: Tensor) -> Tensor:
    """[runs, rows]. Each distinct set of labels counts as one class."""
    if decisions.dim() == 2:
        return decisions
    return decisions.flatten(0, 1).unique(dim=0, return_inverse=True)[1].view(decisions.shape[:2])


def holds_classes(outputs: Tensor, reading: Reading) -> bool:
    """One column of whole numbers, in any type, is not a classifier's output but its decision."""
    if outputs.shape[1:] not in [(), (1,)]:
        return False
    if not outputs.is_floating_point():
        return not reading.says_values
    is_declared = reading.return_type is not None or reading.says_values
    return not is_declared and bool(((outputs.frac() == 0) & (outputs >= UNKNOWN)).all())


def select(values: Tensor, mask: Tensor | None) -> Tensor:
    """The rows that `mask` names. Ids keep their order."""
    if mask is None:
        return values
    node_mask("mask", mask, len(values))
    return values[(mask if mask.dtype == torch.bool else mask.long()).to(values.device)]


def check_reduction(reduction: Reduction) -> None:
    check_option("reduction", reduction, get_args(Reduction))


def reduce(values: Tensor, reduction: Reduction, like: Tensor) -> Tensor:
    check_reduction(reduction)
    if reduction != "none":
        values = values.mean() if reduction == "mean" else values.sum()
    return in_form_of(values, like)


def in_form_of(values: Tensor, like: Tensor) -> Tensor:
    return values.to(result_dtype(like)).to(like.device)


def result_dtype(like: Tensor) -> torch.dtype:
    return torch.promote_types(like.dtype, torch.float32)


def _read_alike(
    named: list[tuple[str, Tensor]], reading: Reading, y: Any = None
) -> tuple[Task, Iterator[Tensor]]:
    """Each may have its own form. Single columns are logits if any of them lies outside [0, 1]."""
    tasks = [infer_task(each, reading, y, name) for name, each in named]
    is_entrywise = not tasks[0].has_classes or named[0][1][:1].numel() == 1
    if is_entrywise and any(task.return_type == "raw" for task in tasks):
        tasks = [replace(task, return_type="raw") for task in tasks]
    return tasks[0], (
        task.read(each, name) for task, (name, each) in zip(tasks, named, strict=True)
    )


def _read_decisions(runs: list[Tensor], target: Any, reading: Reading) -> tuple[Tensor, Tensor]:
    """As numbers that are equal where the decisions are. The right ones are -1 if unknown."""
    num_rows = len(runs[0])
    if all(holds_classes(run, reading) for run in runs):
        predictions = torch.stack(runs).reshape(len(runs), num_rows).long()
        if target is None:
            return predictions, torch.full_like(predictions[0], UNKNOWN)
        truth = without_unknown_class(
            read_classes("target", target, num_rows).cpu(), predictions.cpu()
        )
        return predictions, truth.to(predictions.device)

    targets = Targets(target, num_rows)
    # The classes of one batch say nothing about how many there are.
    evidence = target if targets.width > 1 else None
    task, values = _read_alike([("outputs", run) for run in runs], reading, evidence)
    first = next(values)
    if not isinstance(task, Classifier) or (
        target is not None and num_rows and not task.can_be_judged_by(targets, first)
    ):
        raise ValueError(
            f"`target` must hold one integer class, or its labels, for each of the {num_rows} "
            "nodes, and the outputs must be a classifier's."
        )
    truth, known = task.truth(targets, first)
    decisions = numbered(torch.stack([truth, task.decide(first), *map(task.decide, values)]))
    return decisions[1:], decisions[0].where(known, UNKNOWN)


def _each_run(outputs: Runs) -> list[Tensor]:
    if isinstance(outputs, Tensor) and outputs.dim() == 2 and outputs.is_floating_point():
        raise ValueError(
            f"`outputs` of shape {list(outputs.shape)} could be one run. Pass [runs, nodes, "
            "classes], with one column for a binary classifier, or a list of runs."
        )
    runs = [check_tensor("outputs", run, detach=False) for run in outputs]
    shapes = [list(run.shape) for run in runs]
    if len(runs) < 2 or not shapes[0] or any(shape != shapes[0] for shape in shapes):
        raise ValueError(
            "`outputs` must hold at least 2 runs over the same nodes and classes, "
            f"got {len(runs)} with shapes {shapes[:5]}."
        )
    return runs
