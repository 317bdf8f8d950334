"""What a decision hangs on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.typing import EdgeType

from .._support.naming import Naming
from .._support.tables import Columns, Table, Tabular
from ..graphs.accepting import graphs_of
from ..graphs.collection import Collection
from ..graphs.edits import Edge, Edit
from ..graphs.excerpt import Node
from ..graphs.forms import batch_view_of
from ..graphs.view import GraphView
from ..tasks.base import Task
from ..tasks.signature import OutputSignature


class FeaturePull(NamedTuple):
    """One `column` of the `x` of one `node`, changed alone from `value` to `changed_to`.

    Attributes:
        pull: The share of the decision's lead that the change takes away.
        flips: It changes the decision, and `changed_to` is then about the nearest value that does.
    """

    name: str
    node_type: str | None
    node: int
    column: int
    value: float
    changed_to: float
    pull: float
    flips: bool


@dataclass(frozen=True, eq=False, repr=False)
class Counterfactual(Tabular):
    """Print it for an account in words. Nodes have the numbers of the graph that holds them.

    Attributes:
        index: The row that is explained.
        prediction, prediction_after: As in a result, before and after `edges` are removed.
        features: Those with the most pull at the node, the link's ends or the graph's nodes.
        removed: `edges`, each with its type.
        nearby: Some of the edges nearest to the row, for drawing.
        anchors: The type and number of the node, or of the link's ends.
        graph_index, num_graphs: The position of the graph that holds the sample among those that
            were given, and their number. `graph_index` is `None` if the node indices span them all.
        reads_edges: False if the model does not respond to the edges, so that none were searched.
        signature: Identifies the model in `write_report`.
    """

    index: int
    prediction: Tensor
    prediction_after: Tensor
    features: list[FeaturePull]
    removed: tuple[Edge, ...]
    nearby: tuple[Edge, ...]
    anchors: list[Node]
    task: Task
    naming: Naming = field(repr=False)
    graph_index: int | None
    num_graphs: int
    signature: OutputSignature = field(repr=False)
    reads_edges: bool = True

    @property
    def edges(self) -> Tensor:
        """[2, k], whose removal changes the decision; k is 0 if none were found.

        An undirected edge stands once, and is removed in both directions.
        """
        return torch.tensor([edge[1:] for edge in self.removed], dtype=torch.long).view(-1, 2).T

    @property
    def edge_types(self) -> list[EdgeType | None]:
        return [edge.relation for edge in self.removed]

    @property
    def first_row(self) -> int:
        """For a node of one graph among many, the row of that graph's node 0."""
        return self.index - self.anchors[0][1]

    def apply(self, data: Any) -> Any:
        """Return a copy of `data` without `edges`.

        `data` is the `Batch` that was explained, or the graph that holds the sample. Of a dataset,
        that graph alone is returned.

        Raises:
            ValueError: `data` lacks one of `edges`, or has another number of graphs.
        """
        graphs, removed = graphs_of(data), self.removed
        num_graphs = len(graphs.data) if isinstance(graphs, Collection) else 1
        if num_graphs != self.num_graphs and (num_graphs > 1 or self.graph_index is None):
            raise ValueError(
                f"`data` has {num_graphs} graphs, but {self.num_graphs} were explained. Pass the "
                "`data` that was given to `counterfactuals`."
            )
        view = graphs.example
        if isinstance(graphs, Collection) and num_graphs > 1:
            if self.graph_index is None:
                view = graphs.as_batch()
            elif isinstance(graphs.data, Batch):
                removed = tuple(self._relabel_in_batch(edge, view) for edge in removed)
            else:
                view = batch_view_of(graphs.data[self.graph_index])
        for edge in removed:
            if not _contains_edge(view, edge):
                raise ValueError(
                    f"`data` has no edge {edge.source} - {edge.target}. Pass the graph that was "
                    "given to `counterfactuals`."
                )
        return Edit(removed).on(view)

    def _relabel_in_batch(self, edge: Edge, batch: GraphView) -> Edge:
        nodes = [
            node + int((batch.graph_of(node_type) < (self.graph_index or 0)).sum())
            for node_type, node in edge.ends
        ]
        return Edge(edge.relation, *nodes)

    def title(self) -> str:
        if self.task.level == "edge":
            return f"Link {self.index} ({' - '.join(map(self.name_of, self.anchors))})"
        name = self.naming.nodes.get(self.task.node_type)
        noun = (self.task.node_type or self.task.noun).capitalize()
        return f"{noun} {self.index}" + (f" ({name[self.index]})" if name else "")

    def name_of(self, node: Node) -> str:
        if self.task.level == "graph":
            # The names are those of the graphs.
            return Naming().node(*node)
        is_row = self.task.level == "node" and node[0] == self.task.node_type
        return self.naming.node(*node, first=self.first_row if is_row else 0)

    def about_edges(self) -> str:
        if not self.reads_edges:
            return "No edge was measured, because the model does not respond to those of `data`."
        if not self.removed:
            return "No small set of edges was found whose removal changes it."
        listed = ", ".join(" - ".join(map(self.name_of, edge.ends)) for edge in self.removed)
        edges = "the edge" if len(self.removed) == 1 else f"the {len(self.removed)} edges"
        after = self._name(self.prediction_after)
        return f"Without {edges} {listed}, it {f'becomes {after}' if after else 'changes'}."

    def about_features(self) -> list[str]:
        sentences = []
        for each in self.features:
            name = self.naming.feature(each.node_type, each.column)
            if self.task.level != "node":
                name += f" of node {self.name_of((each.node_type, each.node))}"
            effect = "changes the decision" if each.flips else f"takes {each.pull:.0%} of its lead"
            sentences.append(
                f"Moving {name} from {each.value:.3g} to {each.changed_to:.3g} {effect}."
            )
        return sentences

    def about_prediction(self) -> str:
        name = self._name(self.prediction)
        return f"{self.title()} is predicted {name}." if name else f"{self.title()}."

    def _name(self, prediction: Tensor) -> str:
        return self.task.describe_prediction(prediction, self.naming.classes)

    def _columns(self) -> Columns:
        return {
            name: [getattr(each, name) for each in self.features] for name in FeaturePull._fields
        }

    def _sections(self) -> list[str | Table]:
        return [
            "\n".join([f"{self.about_prediction()} {self.about_edges()}", *self.about_features()])
        ]


class Counterfactuals(Tabular, Sequence[Counterfactual]):
    """One `Counterfactual` for each row that was asked for, in that order."""

    def __init__(self, causes: list[Counterfactual]) -> None:
        self._causes = causes

    def __len__(self) -> int:
        return len(self._causes)

    def __getitem__(self, at: Any) -> Any:
        return Counterfactuals(self._causes[at]) if isinstance(at, slice) else self._causes[at]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON values of each counterfactual, under the key `"counterfactuals"`."""
        return {"counterfactuals": [counterfactual.to_dict() for counterfactual in self]}

    def _columns(self) -> Columns:
        return {
            "index": [each.index for each in self],
            "num_edges": [len(each.removed) for each in self],
            "edges": [each.about_edges() for each in self],
            "features": [" ".join(each.about_features()) for each in self],
        }

    def _sections(self) -> list[str | Table]:
        return [section for each in self for section in each._sections()]


def _contains_edge(view: GraphView, edge: Edge) -> bool:
    if any(node >= view.counts.get(node_type, 0) for node_type, node in edge.ends):
        return False
    index = torch.tensor([[edge.source], [edge.target]]).to(view.device)
    return edge.relation in view.relations and bool(
        view.relations[edge.relation].pairs.contains(index)
    )
