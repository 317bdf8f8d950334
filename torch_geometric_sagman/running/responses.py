"""Refuse models on which a change of the graph cannot be measured."""

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from ..graphs.view import GraphView, Input
from ..perturb.base import Perturbation
from ..perturb.edges import RandomRewiring
from ..perturb.features import FeatureMasking, FeatureResampling
from .bound import BoundPredictor
from .drawing import draw

NO_RESPONSE = (
    "Nothing was measured, because the model's outputs respond neither to `data.x` nor to the "
    "edges of `data`. Look for a global graph or another input such as `pos`, and pass a "
    "`forward_fn` that reads the graph it is given."
)


def check_responds(bound: BoundPredictor, *inputs: Input) -> None:
    """Refuse a model on which not even a drastic change of `inputs` has any effect."""
    for each in inputs:
        if not responds(bound, each):
            raise ValueError(not_responding(each))


def not_responding(to: Input) -> str:
    return (
        f"The model's outputs did not respond to a change of the {to}, so it does not read those "
        "of `data`. If it should, look for a global graph, a cache of its own or another "
        "attribute, and pass `forward_fn`."
    )


def responds(bound: BoundPredictor, to: Input) -> bool:
    probe = build_probe(bound.graphs.example, to)
    return probe is not None and bound.moved(bound.run(lambda part: draw(probe, part, bound)))


def build_probe(view: GraphView, input_name: Input) -> Perturbation | None:
    """Return a drastic perturbation of one input, or `None` if `view` lacks that input."""
    if input_name == "edges":
        return RandomRewiring(rate=2.0, seed=0)
    features = [view.nodes(node_type)["x"] for node_type in view.feature_types]
    if not features or not all(isinstance(x, Tensor) for x in features):
        return None
    # Resampling would make sparse features dense.
    is_sparse = all(x.layout != torch.strided and x.is_floating_point() for x in features)
    return FeatureMasking(0.5, seed=0) if is_sparse else FeatureResampling(0.5, seed=0)


def passes_messages(bound: BoundPredictor) -> bool:
    """Return whether the model has a `MessagePassing` layer, and so should depend on edges."""
    return any(isinstance(module, MessagePassing) for module in bound.predictor.model.modules())


def check_judgeable(bound: BoundPredictor) -> None:
    """Refuse a model on which the effect of a few edges is lost in its own randomness."""
    if bound.samples_edges:
        raise ValueError(
            f"The model samples edges at random in evaluation mode, which alone changes "
            f"{bound.own_effect[1]:.1%} of its decisions. Turn that off unless `self.training`."
        )
