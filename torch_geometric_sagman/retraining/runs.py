"""Obtain one run's model, and record its outputs and layers."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import MessagePassing

from .._support.records import load_checkpoint
from ..graphs.collection import Collection
from ..graphs.levels import may_be_links, rows_at
from ..graphs.rows import Rows
from ..graphs.view import GraphView
from ..running.bound import BoundPredictor
from ..running.isolation import copy_model
from ..running.levels import find_rows
from ..running.predictor import Model, ModelOptions, Predictor, reading_of
from ..tasks.base import Task
from ..tasks.inference import check_rows, read_clean

Checkpoint: TypeAlias = str | os.PathLike[str] | dict[str, Any] | Model

# CKA on a sample of this many nodes keeps each run's record small.
_CKA_NODES = 20_000


class Run(NamedTuple):
    """The values of a model's outputs, and the activations of its layers."""

    values: Tensor
    layers: dict[str, Tensor]

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in (self.values, *self.layers.values()))


class Job(NamedTuple):
    name: str
    seed: int
    obtain: Callable[[], Model | Tensor]


def sample_rows(mask: Tensor) -> Tensor:
    """The rows on which layers are compared."""
    rows = mask.nonzero().flatten()
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:_CKA_NODES]]


def rows_of_study(
    graphs: GraphView | Collection, options: ModelOptions, example: Callable[[], Any]
) -> Rows:
    """Where rows could be other than nodes, one trained `example` shows what they are."""
    level = options.get("task_level")
    if level is not None or not (isinstance(graphs, Collection) or may_be_links(graphs, level)):
        return rows_at(graphs, None, level or "node")
    trained = example()
    if isinstance(trained, Tensor):
        return rows_at(graphs, len(trained), None)
    predictor = Predictor.of(trained, **options)
    return find_rows(predictor, graphs, predictor.runner())[0]


def record_run(
    trained: Any,
    graphs: GraphView | Collection,
    rows: Rows,
    options: ModelOptions,
    layers: Sequence[str] | None,
    sample: Tensor,
) -> tuple[Task, Run]:
    """Read a trained model, or its outputs."""
    if isinstance(trained, Tensor):
        check_rows(trained, rows.num_rows, level=rows.level)
        task, values = read_clean(trained.detach().cpu(), reading_of(options), rows.y)
        return replace(task, level=rows.level), Run(_compact(values), {})
    if not isinstance(trained, Module | Predictor):
        raise TypeError(
            f"Training must return the model or its outputs, got {type(trained).__name__}."
        )
    predictor = Predictor.of(trained, **options)
    with _watching(predictor.model, layers, rows.num_rows, sample) as found:
        bound = BoundPredictor(replace(predictor, task_level=rows.level), graphs)
        if found and bound.num_calls > 1:
            found.clear()
            bound.run(lambda part: part.view.data)
    return bound.task, Run(_compact(bound.clean), found)


def _compact(values: Tensor) -> Tensor:
    return values.float().cpu() if values.is_floating_point() else values.cpu()


@contextmanager
def _watching(
    model: Module, names: Sequence[str] | None, num_rows: int, sample: Tensor
) -> Iterator[dict[str, Tensor]]:
    found: dict[str, Tensor] = {}

    def keep(name: str, _layer: Module, _inputs: Any, output: Any) -> None:
        output = output[0] if isinstance(output, tuple) else output
        if isinstance(output, Tensor) and output.shape[:1] == (num_rows,):
            while name in found:  # A layer that runs twice counts twice.
                name += "'"
            found[name] = output[sample].reshape(len(sample), -1).float().cpu()

    modules = dict(model.named_modules())
    if names is None:
        names = [name for name, each in modules.items() if isinstance(each, MessagePassing)]
    if unknown := [name for name in names if name not in modules]:
        raise ValueError(f"`layers` names {unknown}, but the model has {list(modules)[1:]}.")
    with ExitStack() as hooks:
        for name in names:
            hooks.enter_context(modules[name].register_forward_hook(partial(keep, name)))
        yield found


def restore(checkpoint: Checkpoint, template: Model | None) -> Model:
    """Load a state dict, or a file that holds one or a Lightning checkpoint, into a copy."""
    if isinstance(checkpoint, Module | Predictor):
        return checkpoint
    if template is None:
        raise ValueError("Checkpoints hold only weights. Pass a `model` to load them into.")
    state = checkpoint if isinstance(checkpoint, dict) else load_checkpoint(checkpoint)
    predictor = Predictor.of(template)
    model = copy_model(predictor.model)
    model.load_state_dict(state.get("state_dict", state))
    return replace(predictor, model=model)
