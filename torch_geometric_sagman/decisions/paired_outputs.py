"""The clean outputs of two models on the same samples, with the labels that are known."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ..graphs.rows import Rows
from ..running.bound import BoundPredictor
from ..tasks.base import Task
from ..tasks.targets import Targets

# Relative differences below this come from the order of float32 sums, as on a GPU.
_ROUNDING_TOLERANCE = 1e-5


@dataclass(frozen=True)
class PairedOutputs:
    """Tensors are on the CPU. Index 0 of dimension 1 is the old model, and index 1 the new model.

    Attributes:
        tasks: How each model's outputs are read.
        values: [samples, 2, columns], the normalised outputs.
        target: [samples, k] in float64, NaN where unknown. Classes are one-hot, and top-k lists
            have the ids of the relevant items.
    """

    tasks: tuple[Task, Task]
    values: Tensor
    target: Tensor

    @classmethod
    def from_predictors(
        cls, old: BoundPredictor, new: BoundPredictor, labels: Any, mask: Tensor, has_label: Tensor
    ) -> "PairedOutputs":
        """Select the samples in `mask` [N], and the labels in `has_label` [N]."""
        old_values, new_values = old.clean.cpu(), new.clean.cpu()
        if old_values.is_floating_point():
            tolerance = _ROUNDING_TOLERANCE * old_values.std(dim=0, correction=0)
            is_equal = ((new_values - old_values).abs() <= tolerance).all(dim=1, keepdim=True)
            new_values = old_values.where(is_equal, new_values)
        values = torch.stack([old_values, new_values], dim=1)
        target = _read_target(old, labels).where(has_label[:, None], torch.nan)
        return cls((old.task, new.task), values[mask], target[mask])

    @cached_property
    def has_label(self) -> Tensor:
        """[samples], whether any entry of the target is known."""
        return ~self.target.isnan().all(dim=1)

    @cached_property
    def predictions(self) -> Tensor:
        """[samples, 2, ...], each model's predictions at its own threshold."""
        predictions = [task.decide(self.values[:, model]) for model, task in enumerate(self.tasks)]
        return torch.stack(predictions, dim=1)

    @cached_property
    def disagrees(self) -> Tensor:
        """[samples], whether the new model's prediction differs from the old model's."""
        return self.tasks[1].changed(self.values[:, 1], self.predictions[:, 0])


def _read_target(predictor: BoundPredictor, labels: Any) -> Tensor:
    task, values = predictor.task, predictor.clean
    if task.return_type == "top_k":
        return _read_relevant_items(predictor.graphs, labels)
    truth, is_known = (tensor.cpu() for tensor in predictor.truth(labels))
    if not is_known.any():
        return torch.full(values.shape, torch.nan, dtype=torch.float64)
    if task.has_classes:
        return one_hot(truth, task.width).double().where(is_known[:, None], torch.nan)
    target = Targets(predictor.graphs.y if labels is None else labels, len(values)).values.cpu()
    return target if task.return_type == "regression" else target.where(target >= 0, torch.nan)


def _read_relevant_items(graphs: Rows, labels: Any) -> Tensor:
    """Return the item ids [users, m] in `labels`, or else in the users' `edge_label_index`."""
    num_users = graphs.num_rows
    if labels is not None:
        targets = Targets(labels, num_users)
        if (
            not targets.width
            or not targets.are_whole
            or (targets.are_multi_hot and targets.width > 2)
        ):
            raise ValueError(
                f"`labels` must hold the ids of the relevant items, with shape [{num_users}, m] "
                "and -1 as padding, because the outputs are top-k lists."
            )
        return targets.values.where(targets.values >= 0, torch.nan).cpu()

    view = graphs.example
    stores = [
        store for key, store in view.link_stores.items() if view.ends_of(key)[0] == view.node_type
    ]
    if graphs is not view or len(stores) != 1:
        return torch.full((num_users, 1), torch.nan, dtype=torch.float64)
    links = stores[0]["edge_label_index"].cpu()
    if "edge_label" in stores[0]:
        links = links[:, stores[0]["edge_label"].cpu() > 0]
    users, items = links.unique(dim=1)
    columns = torch.arange(len(users)) - torch.searchsorted(users, users)
    width = int(columns.max()) + 1 if len(columns) else 1
    target = torch.full((num_users, width), torch.nan, dtype=torch.float64)
    return target.index_put_((users, columns), items.double())
