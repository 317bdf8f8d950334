"""Perturbations of edges."""

from abc import abstractmethod
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.typing import EdgeType

from .._support.checks import check_integer, check_number
from ..graphs.relation import Changes, Relation
from ..graphs.view import GraphView, Key
from .base import Perturbation, Scene, scene_of
from .draws import Draws
from .sampling import Additions, Budget, sample_removals

# Every pass draws on the same view.
_ADDITIONS: WeakKeyDictionary[GraphView, dict[Key, Additions]] = WeakKeyDictionary()


class EdgePerturbation(Perturbation):
    """Draws the pairs to part and to join for each relation, and keeps its mirror in step."""

    independent = True

    def __init__(
        self,
        *,
        count: int | None = None,
        rate: float | None = None,
        edge_type: EdgeType | str | None = None,
        nodes: Tensor | None = None,
        seed: int | None = None,
    ) -> None:
        if (count is None) == (rate is None):
            raise ValueError("Give exactly one of `count` (edges) and `rate` (a share of edges).")
        self.count = None if count is None else check_integer("count", count, minimum=0)
        self.rate = None if rate is None else check_number("rate", rate)
        self.edge_type = edge_type
        super().__init__(nodes, seed)

    @abstractmethod
    def _draw(self, scene: Scene, key: Key, budget: Budget, draws: Draws) -> tuple[Tensor, Tensor]:
        """Return the pairs to part and those to join, each [2, k]."""

    def _perturb(self, data: Data, stream: np.random.Generator) -> Data:
        scene = scene_of(data)
        view = scene.view
        changes: dict[Key, Changes] = {}
        draws = Draws(stream, view.device)
        for key in self._relations(view):
            if key not in changes:
                parted, joined = self._draw(scene, key, self._budget(scene, key, draws), draws)
                donors = _draw_donors(view.relations[key], joined.size(1), draws)
                changes |= rewire(view, key, parted, joined, donors)
        return view.changed(changes)

    def _relations(self, view: GraphView) -> list[Key]:
        if self.edge_type is not None:
            return [view.find_relation(self.edge_type)]
        if self.nodes is None:
            return list(view.relations)
        into_scored = [key for key in view.relations if view.ends_of(key)[1] == view.node_type]
        return into_scored or [view.find_relation(None)]

    def _budget(self, scene: Scene, key: Key, draws: Draws) -> Budget:
        pairs, device = scene.view.relations[key].pairs, scene.view.device
        count, rate = self.count or 0, self.rate or 0.0
        if self.nodes is not None:
            chosen = self._chosen(scene, scene.view.ends_of(key)[1], device)
            degree = Budget(chosen.long(), by_node=True).spending(pairs, pairs.ends)
            return Budget(chosen * (count + _whole(rate * degree, draws)), by_node=True)
        if scene.view.num_graphs > 1:
            graph_of = scene.view.graph_of(scene.view.ends_of(key)[1])
            edges = graph_of[pairs.ends[1]].bincount(minlength=scene.view.num_graphs)
            return Budget(count + _rounded_at_random(rate * edges, draws), graph_of=graph_of)
        if (
            count
            and not isinstance(scene.node_ids, slice)
            and not isinstance(scene.view.data, Batch)
        ):
            raise ValueError(
                "A loader's batches overlap, so they cannot share a `count`. Give `rate`."
            )
        wanted = min(rate * pairs.ends.size(1), 2.0**62)
        whole = round(wanted) or int(draws.uniform(1) < wanted)
        return Budget(torch.full((1,), count + whole, device=device))


class RandomEdgeAddition(EdgePerturbation):
    """Join pairs of nodes drawn uniformly from those that are not joined.

    An undirected edge counts once and gets both directions. A new edge copies all its
    attributes from one random existing edge. No new edge joins a pair of `edge_label_index`, or
    two graphs of a `Batch`, in which each graph has the budget to itself.

    Args:
        count: The number of edges to change.
        rate: The number to change as a share of the existing edges, in place of `count`.
        edge_type: In a `HeteroData`, the one type to change; by default each has the budget to
            itself. A type that holds exactly the reverse edges changes in step.
        nodes: A mask or ids of nodes. Each then gets the budget for itself, `rate` is a share
            of its degree, and on a directed graph its incoming edges change.
        seed: Starts a private sequence of draws. Unset, draws follow torch's global seed.
    """

    def _draw(self, scene: Scene, key: Key, budget: Budget, draws: Draws) -> tuple[Tensor, Tensor]:
        pairs = scene.view.relations[key].pairs
        return pairs.ends[:, :0], add_in_full(additions_to(scene.view, key), budget, draws)


class RandomEdgeRemoval(EdgePerturbation):
    """Remove edges drawn uniformly, self-loops aside. Arguments as in `RandomEdgeAddition`."""

    def _draw(self, scene: Scene, key: Key, budget: Budget, draws: Draws) -> tuple[Tensor, Tensor]:
        pairs = scene.view.relations[key].pairs
        shortfall = budget.counts - budget.spending(pairs, pairs.ends)
        if budget.graph_of is None and bool((shortfall > 0).any()):
            owner = f"node {int(shortfall.argmax())}" if budget.by_node else "the graph"
            raise ValueError(
                f"Cannot remove that many edges: {owner} has {int(shortfall.max())} too few. "
                "Lower `count` or `rate`."
            )
        return sample_removals(pairs, pairs.ends, budget, draws), pairs.ends[:, :0]


class RandomRewiring(EdgePerturbation):
    """Remove random edges with half of the budget, and add some with the rest, as far as it can."""

    def _draw(self, scene: Scene, key: Key, budget: Budget, draws: Draws) -> tuple[Tensor, Tensor]:
        pairs = scene.view.relations[key].pairs
        half = budget._replace(counts=(budget.counts + 1) // 2)
        if budget.graph_of is not None:
            half = budget._replace(counts=_rounded_at_random(budget.counts / 2, draws))
        additions = additions_to(scene.view, key)
        wanted = (half.counts * _thinning(scene.view, key)).round().long()
        joined = additions.sample(half._replace(counts=wanted.minimum(additions.room(half))), draws)
        return sample_removals(pairs, pairs.ends, half, draws), joined


def additions_to(
    view: GraphView, key: Key, groups: tuple[Tensor, Tensor] | None = None
) -> Additions:
    if groups is None and key in (known := _ADDITIONS.setdefault(view, {})):
        return known[key]
    source, target = view.ends_of(key)
    graphs = (view.graph_of(source), view.graph_of(target)) if view.num_graphs > 1 else None
    additions = Additions(view.taken(key), groups, graphs)
    return known.setdefault(key, additions) if groups is None else additions


def add_in_full(additions: Additions, budget: Budget, draws: Draws) -> Tensor:
    """In a `Batch`, a graph that is too small for its budget takes what it can."""
    room = additions.room(budget)
    budget = budget if budget.graph_of is None else budget.within(room)
    if bool((budget.counts > room).any()):
        at = int((budget.counts - room).argmax())
        wanted, free = int(budget.counts[at]), int(room[at])
        raise ValueError(
            f"Cannot add {wanted} edges at node {at}: it has {free} possible new neighbours. "
            "Lower `count` or `rate`, or leave it out of `nodes`."
            if budget.by_node
            else f"Cannot add {wanted} edges: only {free} pairs of nodes can be joined. "
            "Lower `count` or `rate`."
        )
    return additions.sample(budget, draws)


def rewire(
    view: GraphView, key: Key, parted: Tensor, joined: Tensor, donors: Tensor | None
) -> dict[Key, Changes]:
    """Part and join pairs in a relation, and the other way round in its mirror."""
    relation, changes = view.relations[key], {}
    if (mirror_key := view.mirrors.get(key)) is not None:
        mirror = view.relations[mirror_key]
        twins = (
            None if donors is None else mirror.pairs.column_of(relation.index[:, donors].flip(0))
        )
        removed = mirror.pairs.columns_joining(parted.flip(0))
        changes[mirror_key] = mirror.edited(removed, joined.flip(0), twins)
    pairs = relation.pairs
    if pairs.undirected and donors is not None:
        donors = donors.repeat(2)
    removed = pairs.columns_joining(pairs.in_each_direction(parted))
    return changes | {key: relation.edited(removed, pairs.in_each_direction(joined), donors)}


def _thinning(view: GraphView, key: Key) -> float:
    """The seeds' mean degree over that of all nodes, as a batch's outermost have no edges."""
    targets, num_nodes = view.relations[key].index[1], view.relations[key].size[1]
    num_seeds = view.nodes(view.ends_of(key)[1]).get("batch_size")
    if not isinstance(num_seeds, int) or not len(targets):
        return 1.0
    return int((targets < num_seeds).sum()) / num_seeds / (len(targets) / num_nodes)


def _rounded_at_random(budget: Tensor, draws: Draws) -> Tensor:
    """Right on average, which matters for graphs of a few edges."""
    return (budget.clamp(max=2.0**62) + draws.uniform(len(budget))).long()


def _whole(budget: Tensor, draws: Draws) -> Tensor:
    """A budget that would round to nothing is the chance of one edge."""
    rounded = budget.clamp(max=2.0**62).round().long()
    return rounded.where(rounded > 0, draws.uniform(len(budget)) < budget)


def _draw_donors(relation: Relation, count: int, draws: Draws) -> Tensor | None:
    """Pick the existing edges whose attributes the new ones copy. Self-loops are no model."""
    ends = relation.pairs.ends
    if not ends.size(1):
        if count and not relation.index.size(1) and relation.attribute_keys:
            raise ValueError(
                f"`data` has no edges to copy {relation.attribute_keys} from. Delete those."
            )
        return None
    return relation.pairs.column_of(ends[:, draws.integers(ends.size(1), count)])
