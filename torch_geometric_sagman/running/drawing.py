"""Apply any perturbation, ours or a user's, to a part of the graph."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.typing import SparseTensor

from .._support.random import next_seed, seeded_draws
from ..graphs.adjacency import ADJACENCY_KEYS
from ..graphs.view import Input
from ..perturb.base import Perturbation, Scene, drawing_in, scene_alone
from .bound import BoundPredictor
from .parts import Part

Perturb: TypeAlias = Callable[[Any], Any]
Perturbations: TypeAlias = Perturb | Sequence[Perturb] | Mapping[str, Perturb]


def draw(perturbation: Perturb, part: Part, bound: BoundPredictor) -> Any:
    if part.members and not getattr(perturbation, "independent", False):
        # Only our own perturbations are known to keep the graphs of a batch apart.
        return Batch.from_data_list([draw(perturbation, each, bound) for each in part.members])
    view = part.view
    scene = scene_alone(view)._replace(node_ids=part.node_ids)
    if bound.graphs.level == "node":
        scene = Scene(view, part.node_ids, len(bound.clean), bound.classes)
    return apply_in(scene, perturbation, view.data)


def apply_in(scene: Scene, perturbation: Perturb, data: Any) -> Any:
    """Apply a perturbation to the scene's graph, or a copy of it, without letting it touch that."""
    if not callable(perturbation):
        raise TypeError(
            f"A perturbation must be a callable on Data, got {type(perturbation).__name__}."
        )
    with drawing_in(scene):
        if isinstance(perturbation, Perturbation):
            drawn = perturbation(data)
        else:
            with seeded_draws(next_seed(), numpy_and_python=True):
                drawn = perturbation(data.clone())
    if not isinstance(drawn, Data | HeteroData):
        raise TypeError(f"The perturbation must return a Data, got {type(drawn).__name__}.")
    view = scene.view
    before, after = (each.counts.get(view.node_type) for each in (view, type(view)(drawn)))
    if before != after:
        raise ValueError(
            f"The perturbation turned {before} nodes into {after}. "
            "It must keep the nodes and their order, so that predictions can be compared."
        )
    return drawn


def by_name(perturbations: Perturbations) -> dict[str, Perturb]:
    """Name perturbations after their class or function, numbering any repeats."""
    if isinstance(perturbations, Mapping):
        return {str(name): each for name, each in perturbations.items()}
    listed = list(perturbations) if isinstance(perturbations, Sequence) else [perturbations]
    names = [getattr(each, "__name__", type(each).__name__).strip("<>") for each in listed]
    return {
        name if names.count(name) == 1 else f"{name}_{names[: position + 1].count(name)}": each
        for position, (name, each) in enumerate(zip(names, listed, strict=True))
    }


def edited_inputs(clean: Any, drawn: Any, known: set[Input]) -> set[Input]:
    """Those that differ, among the ones that are not `known` to."""
    keys: dict[Input, Sequence[str]] = {"edges": ADJACENCY_KEYS, "features": ["x"]}
    return {
        name
        for name in keys.keys() - known
        for before, after in zip(clean.stores, drawn.stores, strict=False)
        if not all(_is_equal(before.get(key), after.get(key)) for key in keys[name])
    }


def _is_equal(first: Any, second: Any) -> bool:
    """Only for tensors is more than identity known."""
    if first is second:
        return True
    if isinstance(first, SparseTensor):
        return first == second
    if not (isinstance(first, Tensor) and isinstance(second, Tensor)):
        return False
    if (first.layout, first.device) != (second.layout, second.device):
        return False
    if first.layout == torch.strided:
        return torch.equal(first, second)
    first, second = first.to_sparse_coo().coalesce(), second.to_sparse_coo().coalesce()
    has_same_places = torch.equal(first.indices(), second.indices())
    return has_same_places and torch.equal(first.values(), second.values())
