"""Run a model on the batches of its training."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch_geometric.data import Data, HeteroData

from .._support.random import next_seed
from ..graphs.attributes import has_length
from ..graphs.splits import find_valid_train_masks
from ..graphs.view import GraphView
from ..perturb.base import Perturbation, Scene, scene_alone
from ..running.bound import NO_EFFECT
from ..running.drawing import Perturb, apply_in
from ..running.predictor import Model, ModelOptions, Predictor
from ..running.responses import NO_RESPONSE, build_probe
from ..tasks.base import SmoothTask
from ..tasks.inference import infer_task
from ..tasks.targets import Targets


class Reader:
    """Runs one model on batch after batch, and reads the rows that count."""

    task: SmoothTask

    def __init__(self, model: Model, options: ModelOptions) -> None:
        self.model, self.predictor = model, Predictor.of(model, **options)
        if self.predictor.loader is not None:
            raise ValueError("Leave `loader` out, and pass each of its batches as `data`.")
        self._runner, self._is_settled = self.predictor.runner(), False
        self._has_responded = False

    def values(self, view: GraphView, data: Any = None, *, gradients: bool = False) -> Tensor:
        """On the graph of `view`, or on `data`, a perturbed copy of it."""
        return select_seeds(view, self.compute_all_values(view, data, gradients=gradients))

    def compute_all_values(
        self, view: GraphView, data: Any = None, *, gradients: bool = False
    ) -> Tensor:
        """As `values`, including the nodes of a sampled batch that are not seeds."""
        if data is not None and not self._runner.num_calls:
            self.compute_all_values(view)
        outputs = self._runner(view.data if data is None else data, gradients=gradients)
        return self._read(outputs, view)

    def perturbed(self, view: GraphView, parts: Sequence[Perturb]) -> Any:
        data, scene = view.data, self._scene(view)
        for part in parts:
            data = apply_in(scene, part, data)
        return data

    def effect_of(self, view: GraphView, clean: Tensor, part: Perturbation) -> float:
        """Its divergence, as a share of that between unrelated rows."""
        moved = self.task.divergence(clean, self.values(view, self.perturbed(view, [part])))
        order = torch.randperm(len(clean), generator=torch.Generator().manual_seed(next_seed()))
        return float(moved.mean() / self.task.divergence(clean, clean[order]).mean())

    def _scene(self, view: GraphView) -> Scene:
        """The classes are the model's own, or `DICE` would train on the labels of test nodes."""
        alone, count = scene_alone(view), view.counts.get(view.node_type, 0)

        def classes(labels: Tensor | None) -> Tensor:
            if labels is not None:
                return alone.classes(labels)
            outputs = self._runner(view.data)
            if not has_length(outputs, count):
                return alone.classes(None)
            values = self._read(outputs, view)
            return _ensure_mixed(self.task.groups(values).to(view.device), view)

        return alone._replace(num_nodes=count, classes=classes)

    def _read(self, outputs: Tensor, view: GraphView) -> Tensor:
        outputs, self.device = torch.atleast_1d(outputs), outputs.device
        if not self._is_settled:
            task = infer_task(outputs, self.predictor, _labels_for(view, len(outputs)))
            if not isinstance(task, SmoothTask):
                raise ValueError(
                    "Top-k lists have no gradient. Pass a `forward_fn` that gives their scores."
                )
            # A young model's logits may all lie between 0 and 1 for a while.
            self.task, self._is_settled = task, task.declared or task.return_type != "probs"
        return self.task.read(outputs)

    def check_responds(self, view: GraphView, clean: Tensor, parts: Sequence[Perturb]) -> None:
        """Raise if no perturbation changes the outputs, since the loss would always be zero.

        `parts` is the user's perturbation, or empty for the default one.
        """
        # An untrained model may be constant, and a small graph may escape a perturbation.
        if self._has_responded or self.task.divergence(clean[:1], clean).max() < NO_EFFECT:
            return
        probes = [build_probe(view, "edges"), build_probe(view, "features")]
        for probe in filter(None, [*parts, *probes]):
            values = self.values(view, self.perturbed(view, [probe]))
            if self.task.divergence(clean, values).max() >= NO_EFFECT:
                self._has_responded = True
                return
        raise ValueError(NO_RESPONSE)


def get_seed_type(data: Data | HeteroData) -> str | None:
    """Return the node type of the seeds in a heterogeneous batch of a neighbour loader."""
    stores = data.node_items() if isinstance(data, HeteroData) else []
    return next((node_type for node_type, store in stores if "batch_size" in store), None)


def select_seeds(view: GraphView, values: Tensor) -> Tensor:
    """In a neighbour loader's batch, only the leading seed nodes have their whole neighbourhood."""
    num_seeds = view.nodes(view.node_type).get("batch_size")
    return values[:num_seeds] if isinstance(num_seeds, int) else values


def get_training_targets(view: GraphView, num_samples: int) -> Targets:
    """Return the labels of a batch's links or graphs, or of the seed nodes in `train_mask`."""
    targets = Targets(_labels_for(view, num_samples), num_samples)
    if num_samples != view.counts.get(view.node_type):
        return targets
    # Of several splits, only a node that is in all of them is known to be a training node.
    masks = find_valid_train_masks(view)
    is_train = select_seeds(view, masks.all(dim=1) & masks.any(dim=1))
    return targets.only(pad(is_train, (0, num_samples - len(is_train))))


def _ensure_mixed(classes: Tensor, view: GraphView) -> Tensor:
    """Return `classes`, or two random groups if they leave DICE too few pairs to connect.

    An untrained model predicts one class for nearly every node.
    """
    num_mixed_pairs = (len(classes) ** 2 - int(classes.bincount().square().sum())) // 2
    if num_mixed_pairs > max(relation.index.size(1) for relation in view.relations.values()):
        return classes
    generator = torch.Generator().manual_seed(next_seed())
    return torch.randperm(len(classes), generator=generator).to(classes.device) % 2


def _labels_for(view: GraphView, count: int) -> Any:
    """They only tell which kind of output it is."""
    stores = [*view.link_stores.values()]
    candidates = [
        *(each.get("edge_label") for each in stores),
        view.y,
        view.data.stores[0].get("y"),
    ]
    return next((each for each in candidates if has_length(each, count)), None)
