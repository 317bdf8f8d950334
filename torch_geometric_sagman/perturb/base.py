"""What all perturbations share: a random stream, chosen nodes and a complete `repr`."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import BaseTransform

from .._support.checks import check_integer, check_tensor, node_mask
from .._support.describe import describe
from .._support.random import next_seed
from ..graphs.forms import batch_view_of, view_of
from ..graphs.view import GraphView, Key
from ..tasks.targets import read_classes


class Scene(NamedTuple):
    """What a perturbation can know when a feature of this package draws it for a model.

    Attributes:
        view: The graph that is being perturbed, already validated.
        node_ids: If that is a part of the user's graph, the numbers of its scored nodes there;
            `None` if they have none.
        num_nodes: The number of scored nodes in the whole.
        classes: Gives their classes: the labels that are known, or those passed to it, with the
            model's decisions for the rest.
    """

    view: GraphView
    node_ids: Tensor | slice | None
    num_nodes: int
    classes: Callable[[Tensor | None], Tensor]


_scene: ContextVar[Scene | None] = ContextVar("scene", default=None)


@contextmanager
def drawing_in(scene: Scene) -> Iterator[None]:
    """A context, and not an argument, so that it reaches through `Compose` and users' functions."""
    token = _scene.set(scene)
    try:
        yield
    finally:
        _scene.reset(token)


def scene_of(data: Data) -> Scene:
    """The current scene if `data` has its nodes, or else one of `data` alone."""
    scene = _scene.get()
    if scene is not None and scene.view.is_of(data):
        return scene
    view = _view_of(data)
    if scene is not None and scene.view.counts == view.counts:
        view.node_type = scene.view.node_type
        return scene._replace(view=view)
    return scene_alone(view)


def scene_alone(view: GraphView) -> Scene:
    num_nodes = view.counts.get(None, 0)

    def classes(labels: Tensor | None) -> Tensor:
        if labels is None and view.y is None:
            raise ValueError("DICE needs classes. Set `data.y`, or pass predictions as `labels`.")
        name, given = ("data.y", view.y) if labels is None else ("labels", labels)
        return read_classes(name, given, num_nodes)

    return Scene(view, slice(None), num_nodes, classes)


def _view_of(data: Any) -> GraphView:
    return batch_view_of(data) if isinstance(data, Batch) else view_of(data)


class Perturbation(BaseTransform):
    """A transform that makes a new random draw on every call. Subclasses implement `_perturb`.

    Attributes:
        independent: It draws for each part of the graph on its own, so that nodes share no luck.
    """

    independent = False

    def __init__(self, nodes: Tensor | None, seed: int | None) -> None:
        self.nodes = None if nodes is None else check_tensor("nodes", nodes).cpu().clone()
        self.seed = None if seed is None else check_integer("seed", seed, minimum=0)
        self._stream = None if seed is None else np.random.default_rng(seed)

    def forward(self, data: Data) -> Data:
        data = _view_of(data).data
        return self._perturb(data, np.random.default_rng(self.next_seed()))

    def next_seed(self) -> int:
        """Use up one draw. Each has a seed of its own, so that skipping it costs nothing."""
        return int(self._stream.integers(2**62)) if self._stream else next_seed()

    @abstractmethod
    def _perturb(self, data: Data, stream: np.random.Generator) -> Data:
        """Return `data`, which is a shallow copy, with new tensors for what changes."""

    def _chosen(self, scene: Scene, node_type: Key, device: torch.device) -> Tensor:
        """`nodes` as a mask over the nodes of that type in the scene's graph."""
        if scene.node_ids is None:
            raise ValueError(
                "Batches of links or graphs number their nodes anew. Leave `nodes` out."
            )
        if node_type == scene.view.node_type:
            return node_mask("nodes", self.nodes, scene.num_nodes)[scene.node_ids].to(device)
        if not isinstance(scene.node_ids, slice) or scene.node_ids != slice(None):
            raise ValueError("On parts of a graph, `nodes` must be of the type that is scored.")
        return node_mask("nodes", self.nodes, scene.view.counts[node_type]).to(device)

    def __repr__(self) -> str:
        return describe(self)
