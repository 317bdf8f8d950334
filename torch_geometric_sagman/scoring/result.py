"""Scores, with the settings and diagnostics behind them."""

import os
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, get_args

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .._support.checks import check_integer, check_option
from .._support.files import write_file
from .._support.naming import Names, Naming, TypedNames, read_names
from .._support.records import load_record, save_record
from .._support.tables import Table, Tabular, csv_of, frame_of, table_of
from ..config import SAGMANConfig
from ..graphs.rows import Rows
from ..running.bound import own_randomness_note
from ..running.responses import not_responding
from ..tasks.base import Task
from ..tasks.reading import OutputType
from ..tasks.signature import OutputSignature
from .diagnostics import Diagnostics
from .explanation import Explanation
from .result_format import FORMAT_NAME, FORMAT_VERSION, deserialize_result, serialize_result
from .selection import top_nodes

if TYPE_CHECKING:
    import pandas

RankingName = Literal[
    "score", "feature_score", "structure_score", "flip_probability", "spectral_score"
]

# Of the edges that were scored. A graph may have gained edges since, as by hardening.
_LEAST_STILL_JOINED = 0.95
NOTHING_MEASURED = (
    "Nothing was measured, because no perturbation of `x` or of the edges reached the model. The "
    "scores and flip probabilities come from the formula alone, and may not apply to this model."
)


@dataclass(frozen=True, eq=False, repr=False)
class StabilityResult(Tabular):
    """Stability scores of one model on one graph. Higher is less stable. Tensors are on the CPU.

    N counts the rows of the outputs: nodes, links or graphs.

    Attributes:
        score: [N], the divergence expected under the standard perturbation's two parts together.
        feature_score: [N], that under its feature noise.
        structure_score: [N], that under its changes of edges.
        flip_probability: [N], the chance that it changes the decision.
        spectral_score: [N], the mean `edge_score` at the node: the paper's ranking (Eq. 11).
        edge_score: [M], how much the model stretches each edge of `manifold` (Eq. 23).
        eigenvalues: The largest generalised eigenvalues, in descending order.
        prediction: The predicted classes [N], labels [N, labels], regression values or items
            [N, k]; [N, 0] for an embedding.
        manifold: The input manifold's `edge_index`, `edge_weight`, `inter_cluster` and `cluster`.
        task: How the outputs were read. `kind`, `return_type` and `node_type` are its own.
        config: The settings used.
        diagnostics: See `Diagnostics`.
        history: From the callback, `score` after each scored epoch.
        metadata: From the callback, which weights were scored and what it measured.
        sampled_edges: A few edges of the graph, by which other features know it again.
        opinions: By source, [N] how far other rows back each decision. `plan_review` reads them.
        ends, end_types: For links, their `edge_label_index` [2, N] and the types of its two rows.
        passes: The perturbed passes behind the scores; 0 for the formula alone.
        unmeasured: The inputs whose perturbation did not reach the model, or made it fail. Their
            scores are the formula's.
        reads_edges: False if the model was seen not to respond to its edges.
        own_flip_rate: As in `Risk`.
        confidence: [N], the probability of the predicted class, or of the least certain label.
        degree: [N], each node's number of neighbours, whatever their direction or type. For a
            link it is that of its lesser end, and for a graph its number of nodes.
        edge_distance: [M], the squared distance between the outputs at each edge's ends.
        train_masks: [N, splits], the graph's `train_mask`, whose labels `plan_review` ignores.
        graphs: For a `Batch` or a dataset, each graph's own result. This one then joins them, with
            nodes numbered as in the `Batch`.
    """

    score: Tensor
    feature_score: Tensor
    structure_score: Tensor
    flip_probability: Tensor
    spectral_score: Tensor
    edge_score: Tensor
    eigenvalues: Tensor
    prediction: Tensor
    manifold: dict[str, Tensor]
    task: Task
    config: SAGMANConfig
    diagnostics: Diagnostics
    sampled_edges: Tensor
    confidence: Tensor
    degree: Tensor
    edge_distance: Tensor
    history: dict[int, Tensor] = field(default_factory=dict)
    metadata: dict[str, str | int | float] = field(default_factory=dict)
    graphs: list["StabilityResult"] = field(default_factory=list)
    opinions: dict[str, Tensor] = field(default_factory=dict)
    ends: Tensor | None = None
    end_types: tuple[str | None, str | None] = (None, None)
    passes: int = 0
    unmeasured: list[str] = field(default_factory=list)
    reads_edges: bool = True
    own_flip_rate: float = 0.0
    train_masks: Tensor | None = None

    @property
    def kind(self) -> str:
        """`"classes"`, `"multilabel"`, `"regression"`, `"embedding"` or `"recommendations"`."""
        return self.task.kind

    @property
    def return_type(self) -> OutputType | None:
        return self.task.return_type

    @property
    def node_type(self) -> str | None:
        return self.task.node_type

    @property
    def model_score(self) -> float:
        """The bound on the distortion of any pair (Eq. 10); compares models on one graph."""
        return float(self.eigenvalues[0])

    def most_unstable(
        self,
        fraction: float | None = None,
        *,
        k: int | None = None,
        mask: Tensor | None = None,
        by: RankingName = "score",
    ) -> Tensor:
        """Return the ids of the least stable nodes, the worst first.

        Args:
            fraction: The share of nodes to return, rounded up. The default is 1%.
            k: The number to return, or all there are, in place of `fraction`.
            mask: A boolean mask or ids of the nodes to choose from.
            by: The name of any of the scores, or `"flip_probability"`.
        """
        return top_nodes(self._ranking(by), fraction, k, mask)

    def most_stable(
        self,
        fraction: float | None = None,
        *,
        k: int | None = None,
        mask: Tensor | None = None,
        by: RankingName = "score",
    ) -> Tensor:
        """Return the ids of the most stable nodes, the best first. See `most_unstable`."""
        return top_nodes(-self._ranking(by), fraction, k, mask)

    def explain(
        self,
        node: int | Tensor,
        *,
        k: int = 5,
        node_names: TypedNames = None,
        class_names: Names = None,
    ) -> Explanation:
        """Say why a node ranks where it does, with the `k` neighbours that are sent furthest.

        The names are those of `to_frame`.
        """
        node = check_integer(
            "node", node.item() if isinstance(node, Tensor) else node, 0, len(self.score) - 1
        )
        source, target = self.manifold["edge_index"]
        edges = top_nodes(self.edge_distance, k=check_integer("k", k, 1), mask=source == node)
        rows = self.columns(
            torch.cat([torch.tensor([node]), target[edges]]), node_names, class_names
        )
        figures = {
            "score": self.score,
            "degree": self.degree,
            "confidence": self.confidence,
            "distance": self.edge_distance,
        }
        return Explanation(
            node=node,
            noun=self.task.noun,
            own={
                name: each[0].item() if isinstance(each, Tensor) else each[0]
                for name, each in rows.items()
            },
            typical={name: float(each.median()) for name, each in figures.items() if len(each)},
            num_nodes=len(self.score),
            neighbors=target[edges],
            distances=self.edge_distance[edges],
            details={name: each[1:] for name, each in rows.items()},
        )

    def to_frame(
        self, node_names: TypedNames = None, class_names: Names = None
    ) -> "pandas.DataFrame":
        """Return a pandas frame with a row for each node. Needs the `report` extra.

        Args:
            node_names: A name for each node or graph, in order. For the ends of links in a
                `HeteroData`, a dict of such lists by node type.
            class_names: A name for each class, label or item, in order.
        """
        return frame_of(self.columns(torch.arange(len(self.score)), node_names, class_names))

    def to_csv(
        self, path: str | os.PathLike[str], node_names: TypedNames = None, class_names: Names = None
    ) -> None:
        """Write the rows of `to_frame`, least stable first. No name can act as a formula."""
        content = csv_of(self.columns(self.most_unstable(1.0), node_names, class_names))
        write_file(path, content)

    def columns(
        self, nodes: Tensor, node_names: TypedNames = None, class_names: Names = None
    ) -> dict[str, Tensor | list[Any]]:
        """The rows of `to_frame` for some node ids, as tensors and lists."""
        columns: dict[str, Tensor | list[Any]] = {self.task.noun: nodes}
        given = Naming.of(node_names, None, None, self.node_type).nodes
        if self.ends is not None:
            for side, ends, node_type in zip(
                ("source", "target"), self.ends, self.end_types, strict=True
            ):
                names = read_names(
                    "node_names", given.get(node_type), int(ends.max()) + 1, exact=False
                )
                columns[side] = (
                    [names[end] for end in ends[nodes].tolist()] if names else ends[nodes]
                )
        elif names := read_names(
            "node_names", given.get(self.node_type), len(self.score), exact=True
        ):
            columns["name"] = [names[node] for node in nodes.tolist()]
        if self.graphs:
            sizes = torch.tensor([len(graph.score) for graph in self.graphs])
            columns["graph"] = torch.repeat_interleave(sizes)[nodes]
        columns["rank"] = self.most_unstable(1.0).argsort()[nodes] + 1
        columns["score"] = self.score[nodes]
        if self.prediction.numel():
            columns["prediction"] = self.task.name_predictions(self.prediction, nodes, class_names)
        shown = ["flip_probability", "confidence", "degree", "feature_score", "structure_score"]
        others = {name: getattr(self, name) for name in [*shown, "spectral_score"]}
        return columns | {name: each[nodes] for name, each in others.items() if len(each)}

    def notes(self) -> list[str]:
        """How the outputs were read, and what was found out about the model."""
        notes = [f"Outputs read as {self.task}."]
        if self.unmeasured and not self.passes:
            notes.append(NOTHING_MEASURED)
        elif len(self.flip_probability):
            source = (
                f"from {self.passes} perturbed passes" if self.passes else "by the formula alone"
            )
            share = float(self.flip_probability.mean())
            notes.append(
                f"The standard perturbation changes {share:.1%} of the decisions, {source}."
            )
        notes += [
            f"The effect of perturbing the {name} was not measured. Their score is the formula's."
            for name in self.unmeasured
        ]
        if not self.reads_edges:
            notes.append(not_responding("edges"))
        if self.own_flip_rate:
            notes.append(own_randomness_note(self.own_flip_rate))
        return notes

    def get_signature(self) -> OutputSignature:
        """Return what identifies the model's outputs in the results of other functions."""
        return OutputSignature(self.task, self.prediction, self.confidence)

    def on_cpu(self) -> "StabilityResult":
        """As users get it. While it is being made, it is on the working device."""
        if self.score.is_cpu and self.degree.is_cpu:
            return self
        fields = {
            name: each for name, each in vars(self).items() if isinstance(each, Tensor | dict)
        }
        graphs = [each.on_cpu() for each in self.graphs]
        return replace(self, graphs=graphs, **tree_map_only(Tensor, Tensor.cpu, fields))

    def check_is_of(self, graphs: Rows) -> None:
        """Refuse a graph other than the one that was scored, as far as its edges can tell."""
        if len(self.score) != graphs.num_rows:
            raise ValueError(
                f"The result has {len(self.score)} nodes, but `data` has {graphs.num_rows}. "
                "Pass the graph that was scored, or pass the model."
            )
        for result, view in zip(self.graphs or [self], graphs.members, strict=False):
            degree = view.flat.degree.cpu()
            has_same_degrees = torch.equal(degree.sort().values, result.degree.sort().values)
            is_renumbered = has_same_degrees and not torch.equal(degree, result.degree)
            if is_renumbered or view.flat.share_joined(result.sampled_edges) < _LEAST_STILL_JOINED:
                raise ValueError(
                    "The result is of another graph than `data`, or of one that is numbered "
                    "otherwise. Pass the graph that was scored, or score this one."
                )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file of tensors and plain values. A failed write leaves an old file whole."""
        save_record(serialize_result(self), path, FORMAT_NAME, FORMAT_VERSION)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "StabilityResult":
        """Read a file that `save` wrote. No objects are unpickled."""
        return load_record(path, FORMAT_NAME, FORMAT_VERSION, partial(deserialize_result, cls))

    def _ranking(self, by: RankingName) -> Tensor:
        ranking = getattr(self, check_option("by", by, get_args(RankingName)))
        if not len(ranking):
            raise ValueError(f"This result has no `{by}`. Call `analyze` with the model.")
        return ranking

    def _sections(self) -> list[str | Table]:
        heading = (
            f"StabilityResult for {len(self.score):,} {self.task.noun}s: median score "
            f"{self.score.median():.3g}, model score {self.model_score:.3g}."
        )
        lines = [heading, *self.notes(), "The least stable:"]
        return ["\n".join(lines), table_of(self.columns(self.most_unstable(k=5)))]
