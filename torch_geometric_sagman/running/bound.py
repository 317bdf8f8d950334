"""This model, on this graph, read this way."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .._support.distributed import check_same, gather
from ..graphs.accepting import Graphs, graphs_of
from ..graphs.collection import Collection
from ..graphs.view import GraphView
from ..tasks.base import Task
from ..tasks.inference import check_rows, read_clean
from ..tasks.reading import Reading
from ..tasks.signature import OutputSignature
from ..tasks.targets import Targets, read_classes
from .levels import find_rows
from .parts import Part, run_parts
from .predictor import Model, ModelOptions, Predictor
from .state_detection import StateSnapshot

Edit = Callable[[Part], Any]

# A divergence below this is float32 rounding, as when edges are only summed in a new order.
NO_EFFECT = 1e-10
# Allows for half-precision sums whose order varies, as on a GPU.
_MAX_REPEAT_DIVERGENCE = 1e-4


class BoundPredictor:
    """Making one runs the clean pass. Every feature that runs a model is written against it.

    Args:
        earlier: How a result read this model's outputs; used for what the predictor leaves unset.

    Attributes:
        graphs: What the rows of the outputs stand for.
        task: How the outputs are read.
        clean: The values of the clean outputs, on the graph's device if that has float64.
        decision: Their decisions.
    """

    def __init__(
        self, predictor: Predictor, graphs: GraphView | Collection, earlier: Task | None = None
    ) -> None:
        self.predictor, self._runner = predictor, predictor.runner()
        snapshot = StateSnapshot(predictor.model, predictor.forward_fn)
        self.graphs, outputs = find_rows(predictor, graphs, self._runner)
        self.device = self.graphs.working_device(None)
        if outputs is None:
            outputs = self._assemble(lambda part: self._runner.settle(part.view.data), shared=True)
        check_rows(outputs, self.graphs.num_rows, level=self.graphs.level)
        outputs = outputs.to(self.device)
        if outputs.isnan().any():
            self.graphs.check_features()
        self._runner.draws_at_random = any(gather("the clean pass", self._runner.draws_at_random))
        reading: Reading = predictor
        if earlier is not None:
            reading = predictor.completed_by(earlier.as_reading(outputs))
        task, self.clean = read_clean(outputs, reading, self.graphs.y)
        self.task = replace(task, level=self.graphs.level, node_type=self.graphs.node_type)
        check_same("the outputs", self.clean)
        self.decision = self.task.decide(self.clean)
        if snapshot.has_changed():
            self._check_repeatable()

    @property
    def num_calls(self) -> int:
        """Of the model, with those that settled how to call it."""
        return self._runner.num_calls

    def run(self, edit: Edit, *, seed: int = 0) -> Tensor:
        """The values when each part of the graph is replaced by `edit(part)`."""
        outputs = self._assemble(lambda part: self._runner(edit(part), seed=seed))
        return self.task.read(outputs.to(self.device))

    def run_beside(self, other: "BoundPredictor", edit: Edit, *, seed: int = 0) -> Tensor:
        """[rows, 2, columns], the values of both models on the very same edited parts."""

        if isinstance(self.graphs, Collection):
            self.graphs.runs_in_batches &= getattr(other.graphs, "runs_in_batches", False)

        def both(part: Part) -> Tensor:
            edited = edit(part)
            outputs = [each._runner(edited, seed=seed).to(self.device) for each in (self, other)]
            return torch.stack([self.task.read(outputs[0]), other.task.read(outputs[1])], dim=1)

        return self._assemble(both).to(self.device)

    def run_on(
        self, data: Any, rows: Tensor | slice = slice(None), *, gradients: bool = False
    ) -> Tensor:
        """The values of `rows` on an edited copy of the whole graph."""
        return self.task.read(self._runner(data, gradients=gradients)[rows].to(self.device))

    def rehearse(self, edit: Callable[[Part], object]) -> None:
        """Call `edit` on each part, as `run` would, but do not run the model."""

        def no_rows(part: Part) -> Tensor:
            edit(part)
            return torch.empty(part.num_rows, 0)

        self._assemble(no_rows)

    def check_whole(self, purpose: str) -> None:
        """The one refusal for features that edit a graph as a whole."""
        if self.predictor.loader is not None:
            raise ValueError(f"Leave `loader` out, as {purpose} runs on the whole graph.")

    def truth(self, labels: Any = None) -> tuple[Tensor, Tensor]:
        """The right decisions by `labels` or `data.y`, else the model's; and where known."""
        if labels is None:
            return self.task.truth(Targets(self.graphs.y, len(self.clean)), self.clean)
        return self.task.checked_truth(Targets(labels, len(self.clean)), self.clean)

    def correct(self, values: Tensor) -> Tensor:
        """1 where `values` give the right decision by `data.y`, 0 where not, and NaN if unknown."""
        truth, known = self._truth
        return (~self.task.changed(values, truth)).double().where(known, torch.nan)

    def classes(self, labels: Tensor | None = None) -> Tensor:
        """For DICE: `labels`, or the true classes where they are known, and else the model's."""
        if labels is None:
            return self._classes
        given = read_classes("labels", labels, len(self.clean)).to(self.device)
        if not self.task.has_classes:
            return given
        return given.where(given >= 0, self.decision)

    def notes(self) -> list[str]:
        """How the outputs are read, and whether the model is random."""
        own_divergence, own_flip_rate = self.own_effect
        notes = [f"Outputs read as {self.task}."]
        return [*notes, own_randomness_note(own_flip_rate)] if own_divergence else notes

    def get_signature(self) -> OutputSignature:
        """Return the clean predictions and their confidence, on the CPU."""
        prediction = self.task.prediction(self.clean).cpu()
        return OutputSignature(
            self.task, prediction, self.task.confidence(self.clean).float().cpu()
        )

    def moved(self, values: Tensor) -> bool:
        return bool(self.task.divergence(self.clean, values).max() >= NO_EFFECT)

    @cached_property
    def own_effect(self) -> tuple[float, float]:
        """The mean divergence and the flip rate that the model's own randomness causes."""
        if not self._runner.draws_at_random:
            return 0.0, 0.0
        values = self.run(lambda part: part.view.data, seed=1)
        if not self.moved(values):
            return 0.0, 0.0
        flip_rate = float(self.task.changed(values, self.decision).double().mean())
        warnings.warn(own_randomness_note(flip_rate), stacklevel=1)
        return float(self.task.divergence(self.clean, values).mean()), flip_rate

    @cached_property
    def samples_edges(self) -> bool:
        """Any edit of the edges reshuffles the model's own draws, so one seed cannot fix them."""
        if not (own_divergence := self.own_effect[0]):
            return False
        values = self.run(lambda part: _without_first_edge(part.view))
        return float(self.task.divergence(self.clean, values).mean()) > own_divergence / 4

    @cached_property
    def _truth(self) -> tuple[Tensor, Tensor]:
        return self.truth()

    @cached_property
    def _classes(self) -> Tensor:
        if self.task.has_classes:
            return self._truth[0]
        known = Targets(self.graphs.y, len(self.clean)).classes
        is_complete = known is not None and bool((known >= 0).all())
        return known if known is not None and is_complete else self.task.groups(self.clean)

    def _check_repeatable(self) -> None:
        """Raise if a second clean pass differs, which would distort every measurement."""
        values = self.run(lambda part: part.view.data)
        if float(self.task.divergence(self.clean, values).mean()) > _MAX_REPEAT_DIVERGENCE:
            raise ValueError(
                "The model gave different outputs in two passes on the same graph, so it keeps "
                "state that cannot be restored, such as a global variable. Keep that state in an "
                "attribute or a buffer of the module, or reset it in a `forward_fn`."
            )

    def _assemble(self, run: Callable[[Part], Tensor], *, shared: bool = False) -> Tensor:
        return run_parts(run, self.graphs, self.predictor.loader, shared=shared)


def bind_model(
    model: Model, data: Graphs, options: ModelOptions, earlier: Task | None = None
) -> BoundPredictor:
    """What an entry point does first."""
    predictor = Predictor.of(model, **options)
    if earlier is not None:
        node_type, level = (
            predictor.node_type or earlier.node_type,
            predictor.task_level or earlier.level,
        )
        predictor = replace(predictor, node_type=node_type, task_level=level)
    return BoundPredictor(predictor, graphs_of(data, predictor.node_type), earlier)


def own_randomness_note(flip_rate: float) -> str:
    return (
        f"The model is random in evaluation mode: by itself it changes {flip_rate:.1%} of its "
        "decisions from one pass to the next. That is left out of the figures."
    )


def _without_first_edge(view: GraphView) -> Any:
    changes = {}
    for key, relation in view.relations.items():
        is_first = torch.arange(relation.index.size(1), device=view.device) == 0
        changes[key] = relation.edited(is_first, relation.index[:, :0])
    return view.changed(changes)
