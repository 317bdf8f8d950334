"""PyG transforms."""

from typing import Any, Literal

from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import BaseTransform
from torch_geometric.typing import EdgeType
from typing_extensions import Unpack

from ._support.checks import check_integer, check_number, check_option
from ._support.describe import describe
from ._support.limits import MAX_PASSES
from ._support.progress import Stages
from .config import SAGMANConfig, config_or_default
from .graphs.accepting import graphs_of
from .graphs.collection import Collection, rebatched
from .graphs.forms import view_of
from .graphs.rows import Device
from .graphs.view import GraphView
from .hardening.enhance import remove_edges
from .hardening.run import Plan, harden
from .running.predictor import Model, ModelOptions, Predictor, check_options
from .scoring.analysis import DEFAULT_PASSES
from .scoring.inputs import Inputs
from .scoring.many import prepare_together, small_groups
from .scoring.result import StabilityResult

_DEFAULT_FRACTION = 0.1


class ManifoldTransform(BaseTransform):
    """Store a graph's input manifold as `data.manifold`, where scoring finds and reuses it.

    `data.manifold` is a dict that holds `edge_index` [2, M] with both directions, `edge_weight`
    [M], `inter_cluster` [M] and `cluster` [N]. As a dataset's `transform` this runs on every
    access, so prefer `pre_transform`. In a `Batch`, each graph gets its own manifold.

    Args:
        config: The settings; pass the same ones when scoring.
        replace_graph: Also make the manifold the graph, with weights scaled to a mean of one.
            The old edges' attributes are dropped.
        node_type: For a `HeteroData`. The dict is then `data[node_type].manifold`, and has
            `edge_pairs` [M, 2] in place of `edge_index`.
        device, progress: As in `analyze`.
    """

    def __init__(
        self,
        config: SAGMANConfig | None = None,
        *,
        replace_graph: bool = False,
        node_type: str | None = None,
        device: Device = None,
        progress: bool = True,
    ) -> None:
        self.config = config_or_default(config)
        self.replace_graph, self.node_type = replace_graph, node_type
        self.device, self.progress = device, progress

    def forward(self, data: Any) -> Data:
        if isinstance(data, Batch):
            each = Collection(data, self.node_type).map(self._inputs_of)
            for group in small_groups(each):
                prepare_together([each[number] for number in group])
            return rebatched(list(map(self._transformed, each)), data)
        return self._transformed(self._inputs_of(view_of(data, self.node_type)))

    def _inputs_of(self, view: GraphView) -> Inputs:
        return Inputs(view, self.config, self.device)

    def _transformed(self, inputs: Inputs) -> Data:
        stored = inputs.with_manifold(self.progress)
        if not self.replace_graph:
            return stored
        inputs.view = view_of(stored, self.node_type)
        return inputs.on_manifold(Stages())

    def __repr__(self) -> str:
        return describe(
            self, **self.config.input_settings(), config=None, device=None, progress=None
        )


class InterClusterEdgeEnhance(BaseTransform):
    """Harden the least stable nodes of a clean graph by adding edges at them.

    Given a model, no decision on the clean graph changes. The result has `enhanced_mask` [N] for
    the selected nodes, `unhelped_mask` [N] for those of them that got no edge, and
    `enhanced_edge_mask` [E] for the added edges.

    These edges take the mean of each float edge attribute and the commonest value of each integer
    one. In a directed graph they point only to the selected node.

    Args:
        model: A trained model, a `Predictor`, or a `StabilityResult` on this graph. With none,
            the nodes that average over the fewest others are selected, by the graph alone.
        fraction, k: The share or number of nodes to select; by default 10%.
        mask: A boolean mask or ids of nodes. Alone, it is the selection. With `fraction` or
            `k`, it holds the nodes to choose from.
        rule: `"agreeing"` joins a node to stable nodes with the same prediction, the nearest on
            the input manifold first. With no model, classes are guessed from the labels of
            `data.train_mask`. `"inter_cluster"` is the paper's rule: every inter-cluster edge of
            the manifold at the node. The default is the first, wherever it is possible.
        max_edges: The most edges added at any node. For `"agreeing"` by default 30, or 10 with no
            model, and no limit for `"inter_cluster"`.
        edge_type: For a `HeteroData`, the one type to add edges to. It must join `node_type` to
            itself, and it takes `enhanced_edge_mask`.
        passes, config, progress, options: As in `analyze`.
    """

    def __init__(
        self,
        model: Model | StabilityResult | None = None,
        *,
        fraction: float | None = None,
        k: int | None = None,
        mask: Tensor | None = None,
        rule: Literal["agreeing", "inter_cluster"] | None = None,
        max_edges: int | None = None,
        edge_type: EdgeType | str | None = None,
        passes: int = DEFAULT_PASSES,
        config: SAGMANConfig | None = None,
        progress: bool = True,
        **options: Unpack[ModelOptions],
    ) -> None:
        if not isinstance(model, Module | Predictor | StabilityResult | None):
            raise TypeError(
                "`model` must be a torch.nn.Module, a Predictor, a StabilityResult or None, "
                f"got {model!r}."
            )
        check_option("rule", rule, ("agreeing", "inter_cluster", None))
        check_options(options)
        if isinstance(model, Module | Predictor):
            model = Predictor.of(model, **options)
        if fraction is not None and k is not None:
            raise ValueError("Give either `fraction` or `k`, not both.")
        if fraction is None and k is None:
            fraction = _DEFAULT_FRACTION if mask is None else 1.0
        self.model, self.mask = model, mask
        self.fraction = None if fraction is None else check_number("fraction", fraction, maximum=1)
        self.k = None if k is None else check_integer("k", k, minimum=0)
        self.rule = rule
        self.max_edges = None if max_edges is None else check_integer("max_edges", max_edges, 1)
        self.passes = None if model is None else check_integer("passes", passes, 0, MAX_PASSES)
        self.config = config_or_default(config)
        self.node_type = options.get("node_type") or getattr(model, "node_type", None)
        self.edge_type, self.progress = edge_type, progress

    def forward(self, data: Any) -> Data:
        is_batch = isinstance(data, Batch)
        graphs = graphs_of(data, self.node_type) if is_batch else view_of(data, self.node_type)
        plan = Plan(self.fraction, self.k, self.mask, self.rule, self.max_edges, self.edge_type)
        hardened = harden(self.model, graphs, plan, self.passes or 0, self.config, self.progress)
        return rebatched(hardened, data) if is_batch else hardened[0]

    @staticmethod
    def undo(data: Data) -> Data:
        """Return a copy of an enhanced graph without the added edges and the masks."""
        return remove_edges(view_of(data))

    def __repr__(self) -> str:
        settings: dict[str, Any] = {"multilabel": False, "progress": None}
        if isinstance(self.model, StabilityResult):
            settings["model"] = self.model.score
        elif self.model is not None:
            settings |= vars(self.model)
        return describe(self, **settings)
