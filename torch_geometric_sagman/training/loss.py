"""A consistency loss, after the Π-model (Laine and Aila, 2017)."""

import copy
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data, HeteroData
from typing_extensions import Unpack

from .._support.checks import check_integer, check_number, check_option
from .._support.random import private_seeds
from ..graphs.forms import batch_view_of
from ..graphs.view import GraphView
from ..running.drawing import Perturb
from ..running.predictor import Model, ModelOptions, Predictor, check_options
from .backoff import compute_backoff
from .distributed import GradientSynchronizer
from .reader import Reader, get_seed_type, get_training_targets, select_seeds
from .strength import Strength

# While the graph stays the same. Making a lesson costs as much as a training step.
_STEPS_PER_LESSON = 3


class _Lesson(NamedTuple):
    """The outputs to aim at on a perturbed copy of a graph."""

    view: GraphView
    target: Tensor
    perturbed: Any


class StabilityLoss(Module):
    """Add `loss(model, data)` to a task's loss to make the predictions steady. It needs no labels.

    It is the divergence between the model's outputs on `data`, detached, and those on a perturbed
    copy, both in evaluation mode. Make one before training, as it counts the steps. To save time on
    mini-batches, its mean is zero at half of the steps, and doubled at the others.

    Args:
        weight: Beside a mean cross-entropy or squared error.
        reference: An earlier model, whose outputs on the perturbed copy are then the target. That
            lowers churn, and leaves the model about as steady as the reference. It is not trained.
        perturbation: As in `estimate_risk`. By default edges are rewired and features get noise,
            each as strongly as the model can bear.
        rewiring: Fixes the share of edges that the default perturbation replaces. At 0.9, a model
            that can do so learns to lean on a node's own features, which resists targeted attacks.
        backoff: Lower `weight` while the model underfits its training labels, or its predictions
            are heterophilous. By default it is on, unless `perturbation`, `rewiring` or `reference`
            is given.
        warmup: The number of calls in training mode over which the weight rises from zero. With
            gradient accumulation, multiply the number of optimizer steps by the accumulation.
        reduction: `"none"` gives a loss for each row, to weight or mask.
        seed: Fixes the draws.
        options: The keywords of `Predictor`, except `loader`. Pass each batch as `data`.
    """

    def __init__(
        self,
        weight: float = 4.0,
        *,
        reference: Model | None = None,
        perturbation: Perturb | None = None,
        rewiring: float | None = None,
        backoff: bool | None = None,
        warmup: int = 50,
        reduction: Literal["mean", "none"] = "mean",
        seed: int = 0,
        **options: Unpack[ModelOptions],
    ) -> None:
        super().__init__()
        check_options(options)
        self.weight = check_number("weight", weight)
        self.warmup = check_integer("warmup", warmup, minimum=0)
        self.reduction = check_option("reduction", reduction, ("mean", "none"))
        self.seed = check_integer("seed", seed, minimum=0)
        if rewiring is not None:
            rewiring = check_number("rewiring", rewiring, maximum=1)
            if perturbation is not None:
                raise ValueError("Give either `perturbation` or `rewiring`, not both.")
        is_default = perturbation is None and rewiring is None and reference is None
        check_option("backoff", backoff, (False, True, None))
        self.backoff = is_default if backoff is None else backoff and reference is None
        self.options, self.steps, self.strength = options, 0, Strength(rewiring)
        # In a list, so that a module among them is not registered and trained.
        self._perturbations = [] if perturbation is None else [perturbation]
        self._reference = None if reference is None else Reader(reference, options)
        self._synchronizer: GradientSynchronizer | None = None
        self._own: Reader | None = None
        self._lesson: _Lesson | None = None

    @torch.compiler.disable
    def forward(self, model: Model, data: Data | HeteroData) -> Tensor:
        """`data` is one graph, a `Batch`, or a batch of a neighbour loader."""
        if not isinstance(data, Data | HeteroData):
            raise TypeError(f"`data` must be a graph or one batch, got {type(data).__name__}.")
        if self._own is None or self._own.model is not model:
            self._bind_model(model, data)
        assert self._own is not None
        own, lesson = self._own, self._lesson
        is_step = self.training and torch.is_grad_enabled()
        is_new = lesson is None or not lesson.view.is_of(data)
        # Lazy regularisation (Karras et al., 2020), since no lesson serves two mini-batches.
        is_lazy = is_step and is_new and lesson is not None and self.reduction == "mean"
        if is_lazy and self.steps.bit_count() % 2:  # Thue-Morse: no batch is always skipped.
            self.steps += 1
            return torch.zeros((), device=own.device, requires_grad=True).clone()
        if lesson is None or is_new or not is_step or self.steps % _STEPS_PER_LESSON == 0:
            lesson = self._new_lesson(own, data, is_step)
        self._lesson = lesson if is_step else None

        values = own.values(lesson.view, lesson.perturbed, gradients=torch.is_grad_enabled())
        if values.shape != lesson.target.shape:
            raise ValueError(
                f"`reference` gives outputs of shape {list(lesson.target.shape)}, but the model "
                f"{list(values.shape)}."
            )
        target = lesson.target.to(values.device)
        if self._reference is None and not self._perturbations:
            values = own.task.aligned(target, values)
        if is_step and self._synchronizer is not None:
            self._synchronizer.register_hooks()
        self.steps += is_step
        ramp = min(max(self.steps, 1) / max(self.warmup, 1), 1) ** 2
        weight = self.weight * ramp * (2 if is_lazy else 1)
        weight *= self.strength.backoff if self.backoff else 1
        losses = weight * own.task.training_loss(target, values)
        return (losses.mean() if self.reduction == "mean" else losses).float().to(own.device)

    def _bind_model(self, model: Model, data: Data | HeteroData) -> None:
        options = self.options.copy()
        if Predictor.of(model, **options).node_type is None:
            options["node_type"] = get_seed_type(data)
        self._own, self._lesson = Reader(model, options), None
        if self._reference is not None:
            self._reference = Reader(self._reference.model, options)
        self._synchronizer = GradientSynchronizer.from_model(self._own.predictor.model)

    def _new_lesson(self, own: Reader, data: Any, is_step: bool) -> _Lesson:
        view = batch_view_of(copy.copy(data), own.predictor.node_type)
        parts = self._perturbations
        with private_seeds(hash((self.seed, self.steps)) % 2**63):
            if self._reference is not None:
                # Function matching (Beyer et al., 2022). Aiming at its clean outputs would make
                # the model steadier than the reference, and so make the two differ.
                changed = self._reference.perturbed(view, parts or self.strength.parts(view))
                return _Lesson(view, self._reference.values(view, changed), changed)
            values = own.compute_all_values(view)
            clean = select_seeds(view, values)
            if self.backoff and (is_step or not self.steps):
                targets = get_training_targets(view, len(values))
                self.strength.update_backoff(compute_backoff(own.task, values, targets, view))
            own.check_responds(view, clean, parts)
            if is_step and not parts:
                self.strength.adjust(self.steps, view, partial(own.effect_of, view, clean))
            return _Lesson(view, clean, own.perturbed(view, parts or self.strength.parts(view)))

    def __getstate__(self) -> dict[str, Any]:
        """A pickled or copied module must not take the last batch with it."""
        return super().__getstate__() | {"_own": None, "_lesson": None, "_synchronizer": None}

    def get_extra_state(self) -> Any:
        return torch.tensor(self.steps)

    def set_extra_state(self, state: Any) -> None:
        self.steps = int(state)
