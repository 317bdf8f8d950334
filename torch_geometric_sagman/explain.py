"""Counterfactuals as an algorithm for PyG's `Explainer`."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data
from torch_geometric.explain import ExplainerAlgorithm, Explanation
from torch_geometric.explain.config import ExplanationType, MaskType, ModelMode

from ._support.checks import check_integer
from .causes.search import counterfactuals
from .graphs.edits import Edge, Edit
from .graphs.excerpt import induced
from .graphs.forms import batch_view_of
from .graphs.view import GraphView
from .running.predictor import Predictor
from .tasks.reading import Numbers


class CounterfactualExplainer(ExplainerAlgorithm):
    """`edge_mask` is 1 on the edges whose removal changes a decision, and `node_mask` is the pull.

    It needs `explanation_type="model"`. The explanation's `counterfactuals` has the details.

    Args:
        max_edges, num_features: As in `counterfactuals`.
        threshold, tolerance: As in `Predictor`.
    """

    def __init__(
        self,
        max_edges: int = 8,
        num_features: int = 3,
        *,
        threshold: Numbers | None = None,
        tolerance: Numbers | None = None,
    ) -> None:
        super().__init__()
        self.max_edges = check_integer("max_edges", max_edges, minimum=0)
        self.num_features = check_integer("num_features", num_features, minimum=0)
        self.threshold, self.tolerance = threshold, tolerance

    def supports(self) -> bool:
        return self.explainer_config.explanation_type == ExplanationType.model

    def forward(
        self,
        model: Module,
        x: Tensor,
        edge_index: Tensor,
        *,
        target: Tensor,
        index: int | Tensor | None = None,
        **kwargs: Any,
    ) -> Explanation:
        if isinstance(x, dict):
            raise TypeError(
                "For a heterogeneous graph, call `counterfactuals` with its HeteroData."
            )
        tensors = {name: each for name, each in kwargs.items() if isinstance(each, Tensor)}
        view = batch_view_of(Data(x=x, edge_index=edge_index, **tensors))
        predictor = self._predictor(model, kwargs)
        data, starts = (view.data, None) if predictor.task_level != "graph" else _graphs_in(view)
        causes = counterfactuals(
            predictor,
            data,
            torch.arange(len(target)) if index is None else index,
            max_edges=self.max_edges if self.explainer_config.edge_mask_type else 0,
            num_features=self.num_features if self.explainer_config.node_mask_type else 0,
        )

        removed, pull = [], torch.zeros(x.shape, device=x.device).view(len(x), -1)
        for cause in causes:
            start = 0 if starts is None else starts[cause.index]
            removed += [Edge(None, start + source, start + end) for _, source, end in cause.removed]
            for each in cause.features:
                pull[start + each.node, each.column] += each.pull
        explanation = Explanation(
            counterfactuals=causes, node_mask=self._node_mask(pull.clamp(max=1))
        )
        if self.explainer_config.edge_mask_type:
            none = torch.zeros(edge_index.size(1), device=x.device)
            explanation.edge_mask = none + Edit(tuple(removed)).removed_columns(view).get(None, 0)
        return explanation

    def _predictor(self, model: Module, kwargs: dict[str, Any]) -> Predictor:
        def forward_fn(model: Module, graph: Data) -> Tensor:
            own = {name: graph[name] for name, each in kwargs.items() if isinstance(each, Tensor)}
            return model(graph.x, graph.edge_index, **kwargs | own)

        config = self.model_config
        is_regression = config.mode == ModelMode.regression
        return Predictor(
            model,
            forward_fn=forward_fn,
            task_level=config.task_level.value,
            return_type="regression" if is_regression else config.return_type.value,
            threshold=self.threshold,
            tolerance=self.tolerance,
        )

    def _node_mask(self, pull: Tensor) -> Tensor | None:
        masks = {
            MaskType.attributes: pull,
            MaskType.object: pull.amax(dim=1, keepdim=True),
            MaskType.common_attributes: pull.amax(dim=0, keepdim=True),
        }
        return masks.get(self.explainer_config.node_mask_type)


def _graphs_in(view: GraphView) -> tuple[list[Data], list[int]]:
    """Those of the `batch` vector, and the number of each one's first node."""
    batch = view.data.batch
    if batch is None:
        raise ValueError("Pass `batch` to explain a model of whole graphs, with zeros for one.")
    if bool((batch.diff() < 0).any()):
        raise ValueError("`batch` must be sorted, as in a PyG Batch.")
    sizes = batch.bincount()
    without_batch = batch_view_of(view.changed({None: {"batch": None}}))
    graphs = [induced(without_batch, {None: batch == each}) for each in range(len(sizes))]
    return graphs, (sizes.cumsum(0) - sizes).tolist()
