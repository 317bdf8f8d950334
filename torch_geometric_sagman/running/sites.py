"""Run a model on no more of the graph than one prediction depends on."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch_geometric.data import Batch

from .._support.limits import is_out_of_memory
from .._support.precision import are_same_outputs
from ..graphs.collection import Collection
from ..graphs.edits import Edge, Edit
from ..graphs.excerpt import Node, hops_from, induced
from ..graphs.forms import batch_view_of
from ..graphs.graph_set import GraphSet
from ..graphs.links import Links
from ..graphs.view import GraphView, Key
from ..linalg.indexing import places_of
from .bound import BoundPredictor

_MOST_HOPS = 8
# Past this share of the cost, cutting out a neighbourhood saves nothing.
_LARGEST_SHARE = 0.6
# An edge costs about as much as this many features, as it carries a hidden vector in each layer.
_EDGE_COST = 128
_BATCH_COST = 2**24


class Change(Protocol):
    """An `Edit`, or an attack's flips."""

    @property
    def nodes(self) -> set[Node]: ...

    def then(self, other: Any) -> Any: ...

    def on(self, view: GraphView) -> Any: ...


class Site:
    """A graph on which the model gives the outputs of row `target`. Edits name the nodes of `view`.

    Attributes:
        row: The target's place among the outputs on `view`.
        anchors: Its node or its link's ends; none for a whole graph.
        node_ids: For a neighbourhood, the numbers that its nodes have in the user's graph.
        inner: Its nodes that have all their edges. No change elsewhere reaches the target.
        graph_index: The position of `view` among the user's graphs, if it is one of several.
    """

    def __init__(
        self,
        bound: BoundPredictor,
        target: int,
        view: GraphView,
        row: int,
        anchors: list[Node],
        node_ids: dict[Key, list[int]] | None = None,
        inner: frozenset[Node] = frozenset(),
        graph_index: int | None = None,
    ) -> None:
        self.graph_index = graph_index
        self.bound, self.target, self.view = bound, target, view
        self.row, self.anchors, self.node_ids, self.inner = row, anchors, node_ids, inner
        self.runs_in_batches = node_ids is not None or bound.graphs.level == "graph"

    @cached_property
    def cost(self) -> int:
        """Of one run, in entries."""
        view = self.view
        features = sum(_count_stored_entries(view.nodes(name)["x"]) for name in view.feature_types)
        edges = sum(each.index.size(1) for each in view.relations.values())
        return features + _EDGE_COST * (edges + sum(view.counts.values()))

    def run(self, edits: Sequence[Change]) -> Tensor:
        """[edits, columns], the target's values after each."""
        step = max(_BATCH_COST // self.cost, 1) if self.runs_in_batches else 1
        stride = self.view.num_rows if self.bound.graphs.level == "node" else 1
        values = []
        for start in range(0, len(edits), step):
            graphs = [edit.on(self.view) for edit in edits[start : start + step]]
            rows = self.row + stride * torch.arange(len(graphs))
            values.append(self.bound.run_on(self.as_input(graphs), rows))
        return torch.cat(values)

    def as_input(self, graphs: list[Any]) -> Any:
        """A lone link or graph goes twice, as a model that squeezes its outputs would garble it."""
        if not self.runs_in_batches:
            return graphs[0]
        is_lone = len(graphs) == 1 and self.bound.graphs.level != "node"
        return Batch.from_data_list(graphs * 2 if is_lone else graphs)

    def overturns(self, values: Tensor) -> Tensor:
        return self.bound.task.changed(values, self._decision_for(values))

    def loss(self, values: Tensor) -> Tensor:
        return self.bound.task.loss(values, self._decision_for(values))

    def lead(self, values: Tensor) -> Tensor:
        return self.bound.task.leads(values, self._decision_for(values)).amin(dim=1)

    def original(self, node_type: Key, node: int) -> int:
        """The number of a node in the user's graph."""
        return node if self.node_ids is None else self.node_ids[node_type][node]

    def local(self, node_type: Key, node: int) -> int:
        """The number here of a node of the user's graph."""
        return node if self.node_ids is None else bisect_left(self.node_ids[node_type], node)

    def original_edit(self, edit: Edit) -> Edit:
        removed = tuple(
            Edge(key, *map(self.original, self.view.ends_of(key), ends))
            for key, *ends in edit.removed
        )
        entries = tuple(
            each._replace(node=self.original(each.node_type, each.node)) for each in edit.entries
        )
        return Edit(removed, entries)

    def _decision_for(self, values: Tensor) -> Tensor:
        return self.bound.decision[torch.full((len(values),), self.target)]


class Claim(NamedTuple):
    """That `edit`, made on the user's graph, gives row `target` the `values` that its site gave."""

    target: int
    edit: Change
    values: Tensor
    inner: frozenset[Node]


class Sites:
    """Finds how many hops the model reaches, as the fewest that reproduce its clean outputs.

    Nothing about arbitrary code follows from that alone. What is found on neighbourhoods
    must also pass `refutes`, which runs the whole graph.
    """

    def __init__(self, bound: BoundPredictor, purpose: str) -> None:
        bound.check_whole(purpose)
        self._bound, self._hops = bound, 1

    def whole(self, target: int) -> Site:
        """The graph that holds the target."""
        bound, rows = self._bound, self._bound.graphs
        if isinstance(rows, GraphSet):
            return Site(bound, target, batch_view_of(rows.data[target]), 0, [], graph_index=target)
        if isinstance(rows, Links):
            anchors = zip(
                rows.example.ends_of(rows.key), rows.ends[:, target].tolist(), strict=True
            )
            return Site(bound, target, rows.example, target, list(anchors))
        index, member = next(
            (index, member)
            for index, member in enumerate(rows.members)
            if target < (rows.rows_of(member).stop or math.inf)
        )
        row = target - (rows.rows_of(member).start or 0)
        graph_index = index if isinstance(rows, Collection) else None
        node = rows.node_type, row
        return Site(bound, target, member.example, row, [node], graph_index=graph_index)

    def smallest(self, target: int, beside: Sequence[Node] = ()) -> Site:
        """With room for new edges at the nodes `beside`."""
        whole = self.whole(target)
        if isinstance(self._bound.graphs, GraphSet | Collection) or whole.view.num_graphs > 1:
            return whole
        while self._hops <= _MOST_HOPS:
            hops = hops_from(whole.view, whole.anchors, self._hops, beside)
            keep = {name: each <= self._hops for name, each in hops.items()}
            inner = {name: each < self._hops for name, each in hops.items()}
            try:
                site = self._cut_out(whole, keep, inner)
                if site.cost > _LARGEST_SHARE * whole.cost:
                    break
                if are_same_outputs(site.run([Edit()])[0], self._bound.clean[target]):
                    return site
            except Exception as error:  # As for a model with a parameter for each node.
                if is_out_of_memory(error):
                    raise
            self._hops += 1
        return whole

    def refutes(self, claims: list[Claim], most_passes: int | None = None) -> bool:
        """Whether the whole graph denies any. Far-apart claims share a pass."""
        view = self._bound.graphs.example
        for group in _far_apart(claims)[:most_passes]:
            edit = reduce(lambda first, second: first.then(second), (claim.edit for claim in group))
            rows = torch.tensor([claim.target for claim in group])
            found = self._bound.run_on(edit.on(view), rows)
            claimed = torch.stack([claim.values for claim in group]).to(found)
            changed = self._bound.task.changed
            differs = changed(found, self._bound.decision[rows]) != changed(
                claimed, self._bound.decision[rows]
            )
            if differs.any() or not are_same_outputs(found, claimed):
                return True
        return False

    def _cut_out(self, whole: Site, keep: dict[Key, Tensor], inner: dict[Key, Tensor]) -> Site:
        rows = self._bound.graphs
        node_ids = {name: places_of(each).tolist() for name, each in keep.items()}
        anchors = [(name, bisect_left(node_ids[name], node)) for name, node in whole.anchors]
        data, row = induced(whole.view, keep, inner), anchors[0][1]
        if isinstance(rows, Links):
            ends = rows.ends.new_tensor([[node] for _, node in anchors])
            data, row = batch_view_of(data).changed({rows.key: {"edge_label_index": ends}}), 0
        view = batch_view_of(data, rows.node_type)
        # Edges that run one way in the whole may happen to have their reverses here.
        view.mirrors = whole.view.mirrors
        for key, relation in view.relations.items():
            relation.pairs.undirected = whole.view.relations[key].pairs.undirected
        inside = frozenset(
            (name, node) for name, each in inner.items() for node in places_of(each).tolist()
        )
        return Site(self._bound, whole.target, view, row, anchors, node_ids, inside)


def _count_stored_entries(x: Any) -> int:
    is_sparse = isinstance(x, Tensor) and x.layout != torch.strided
    return x._nnz() if is_sparse else x.numel()


def _far_apart(claims: list[Claim]) -> list[list[Claim]]:
    """Greedy colouring, so that in a group no edit touches another's neighbourhood, or edit."""
    groups: list[tuple[list[Claim], set[Node], set[Node]]] = []
    for claim in claims:
        nodes = claim.edit.nodes
        fitting = (
            each for each in groups if each[1].isdisjoint(nodes) and claim.inner.isdisjoint(each[2])
        )
        members, watched, touched = next(fitting, ([], set(), set()))
        if not members:
            groups.append((members, watched, touched))
        members.append(claim)
        watched.update(claim.inner, nodes)
        touched.update(nodes)
    return [members for members, _, _ in groups]
