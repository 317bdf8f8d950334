"""First-order guesses at what matters. They only choose what is tried on the model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.explain.algorithm.utils import set_hetero_masks, set_masks

from .._support.limits import is_out_of_memory
from ..graphs.relation import Changes
from ..graphs.view import GraphView, Key
from ..running.isolation import copy_model
from ..running.predictor import Predictor
from ..running.runner import Runner
from ..running.sites import Site

# A sparse `x` is made dense for its gradient. Beyond this size, its stored entries are tried.
_MAX_SPARSE_GRADIENT_SIZE = 2**24


class Slopes(NamedTuple):
    """Of the loss, in each relation's `messages` [E] and each type's `features`, where known."""

    messages: dict[Key, Tensor]
    features: dict[Key, Tensor]


class Gradients:
    """Through PyG's masks on messages, which are set on a copy of the model."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._runner: Runner | None = None
        self._has_failed = False

    def at(self, site: Site, view: GraphView, *, of_features: bool) -> Slopes:
        """`view` is an edited copy of the site's."""
        if not self._has_failed:
            try:
                return self._slopes(site, view, of_features)
            except Exception as error:  # It cannot be copied, masked or differentiated.
                if is_out_of_memory(error):
                    raise
                self._has_failed = True
        return Slopes({}, {})

    def _slopes(self, site: Site, view: GraphView, of_features: bool) -> Slopes:
        features = {name: view.nodes(name)["x"] for name in view.feature_types if of_features}
        features = {
            name: x.detach().to_dense().clone().requires_grad_()
            for name, x in features.items()
            if x.is_floating_point()
            and (x.layout == torch.strided or x.numel() <= _MAX_SPARSE_GRADIENT_SIZE)
        }
        with torch.enable_grad():
            data = site.as_input([_as_edge_lists(view, features)])
            self._runner = self._runner or self._settled_on(data)
            masks = self._set_masks(view, copies=data.num_graphs if site.runs_in_batches else 1)
            outputs = self._runner(data, gradients=True)[site.row, None]
            loss = site.loss(site.bound.task.read(outputs.to(site.bound.device))).sum()
            inputs = [*masks.values(), *features.values()]
            found = _compute_gradients(loss, inputs)
        slopes = [each.to_dense().nan_to_num(0, 0, 0).to(view.device) for each in found]
        of_masks, of_x = slopes[: len(masks)], slopes[len(masks) :]
        return Slopes(
            {
                key: each[: view.relations[key].index.size(1)]
                for key, each in zip(masks, of_masks, strict=True)
            },
            dict(zip(features, of_x, strict=True)),
        )

    def _settled_on(self, data: Any) -> Runner:
        self._model = copy_model(self._predictor.model)
        runner = replace(self._predictor, model=self._model).runner()
        self._device = runner.settle(data).device
        return runner

    def _set_masks(self, view: GraphView, copies: int) -> dict[Key, Tensor]:
        edges = {
            key: each.index.repeat(1, copies).to(self._device)
            for key, each in view.relations.items()
        }
        masks = {
            key: torch.ones(each.size(1), device=self._device, requires_grad=True)
            for key, each in edges.items()
        }
        if None in masks:
            set_masks(self._model, masks[None], edges[None], apply_sigmoid=False)
        else:
            set_hetero_masks(self._model, masks, edges, apply_sigmoid=False)
        return masks


def _compute_gradients(loss: Tensor, inputs: list[Tensor]) -> Sequence[Tensor]:
    if not _has_reentrant_checkpoint(loss):
        return torch.autograd.grad(loss, inputs, materialize_grads=True)
    # It supports only `backward`, which is harmless to the copy of the model.
    loss.backward()
    return [torch.zeros_like(tensor) if tensor.grad is None else tensor.grad for tensor in inputs]


def _has_reentrant_checkpoint(loss: Tensor) -> bool:
    pending: list[Any] = [loss.grad_fn]
    visited = {None}
    while pending:
        if (node := pending.pop()) not in visited:
            visited.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return any(type(node).__name__ == "CheckpointFunctionBackward" for node in visited)


def _as_edge_lists(view: GraphView, features: dict[Key, Tensor]) -> Any:
    """A layer that gets a matrix sorts self-loops in among the edges, which shifts the masks."""
    changes: dict[Key, Changes] = defaultdict(
        dict, {name: {"x": x} for name, x in features.items()}
    )
    for key, relation in view.relations.items():
        if "adj_t" in relation.store:
            changes[key] |= {"adj_t": None, "edge_index": relation.index}
    return view.changed(changes)
