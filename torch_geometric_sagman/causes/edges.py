"""Search for the fewest edges whose removal changes a decision."""

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from ..graphs.edits import Edge, Edit
from ..graphs.excerpt import Node, hops_from
from ..graphs.forms import batch_view_of
from ..graphs.view import GraphView, Key
from ..running.sites import Site
from .gradients import Gradients, Slopes

_NEAR = 3
# The first round decides whether one edge is enough, so it tries this many times as many.
_FIRST_ROUND = 4


class EdgeSearch:
    """Greedy: each round tries the likeliest edges on the model, and removes the worst."""

    def __init__(self, site: Site, gradients: Gradients) -> None:
        self._site, self._gradients, view = site, gradients, site.view
        self._ends = {key: view.relations[key].pairs.ends for key in _unmirrored(view)}
        self._keys = [key for key, ends in self._ends.items() for _ in range(ends.size(1))]
        self._pairs = torch.cat(list(self._ends.values()), dim=1).cpu()
        hops = hops_from(view, site.anchors, _NEAR)
        degrees = _sum_at_nodes(
            view,
            {
                key: torch.ones(each.index.size(1), device=view.device)
                for key, each in view.relations.items()
            },
        )
        self._inverse_degree = {name: 1 / each.clamp(min=1) for name, each in degrees.items()}
        # Near edges first, and among those, the ones at nodes with few others.
        self._nearness = (self._at_ends(self._inverse_degree) / 4 - self._at_ends(hops)).cpu()

    def around(self, nodes: list[Node], count: int) -> list[Edge]:
        """The edges from the target to `nodes`, and the nearest others, on `count` nodes in all."""
        view, anchors = self._site.view, self._site.anchors
        seeds = nodes or anchors or [(next(iter(view.counts)), 0)]
        to_nodes = self._at_ends(hops_from(view, seeds, _NEAR if anchors else count)).cpu()
        order = (self._nearness - 0.5 * to_nodes).argsort(descending=True, stable=True)
        shown, edges = {*anchors, *seeds}, []
        for edge in map(self._edge, order[: count**2].tolist()):
            if not shown.isdisjoint(edge.ends) and len(shown.union(edge.ends)) <= count:
                shown.update(edge.ends)
                edges.append(edge)
        return edges

    def run(self, slopes: Slopes, max_edges: int, trials: int) -> tuple[Edit, Tensor] | None:
        """The edges with the values that follow, or `None`. `slopes` are of the clean graph."""
        site, view = self._site, self._site.view
        removed: list[int] = []
        loss, gain = (
            site.loss(site.bound.clean[site.target, None]).cpu(),
            torch.zeros(len(self._keys)),
        )
        for _ in range(min(max_edges, len(self._keys))):
            if removed:
                view = batch_view_of(self._edit(removed).on(site.view))
                slopes = self._gradients.at(site, view, of_features=False)
            count = trials if removed else _FIRST_ROUND * trials
            chosen = _best_by_any(
                [*self._guesses(view, slopes), gain], self._nearness, removed, count
            )
            values = site.run([self._edit([*removed, each]) for each in chosen.tolist()])
            losses, overturns = site.loss(values).cpu(), site.overturns(values).cpu()
            best = int(
                (losses.masked_fill(~overturns, -torch.inf) if overturns.any() else losses).argmax()
            )
            removed.append(int(chosen[best]))
            if overturns[best]:
                return self._pruned(removed, values[best])
            if losses[best] < loss:
                break
            gain[chosen], loss = (losses - loss).to(gain), losses[best]
        return None

    def _pruned(self, removed: list[int], values: Tensor) -> tuple[Edit, Tensor]:
        """Put back edges until each of the rest is needed."""
        while len(removed) > 1:
            subsets = [[each for each in removed if each != spared] for spared in removed]
            found = self._site.run([self._edit(each) for each in subsets])
            enough = self._site.overturns(found).nonzero().flatten().tolist()
            if not enough:
                break
            removed, values = subsets[enough[0]], found[enough[0]]
        return self._edit(removed), values

    def _guesses(self, view: GraphView, slopes: Slopes) -> list[Tensor]:
        """The gain from each removal if the model sums messages, and if it averages them."""
        if not slopes.messages:
            return []
        lost = []
        for key, ends in self._ends.items():
            total = _sum_at_pairs(view, key, ends, slopes)
            if self._site.view.relations[key].pairs.undirected:
                total += _sum_at_pairs(view, key, ends.flip(0), slopes)
            elif key in self._site.view.mirrors:
                total += _sum_at_pairs(view, self._site.view.mirrors[key], ends.flip(0), slopes)
            lost.append(total)
        at_nodes = _sum_at_nodes(view, slopes.messages)
        # With one edge fewer, the others at its ends count for more.
        regained = self._at_ends(
            {name: each * self._inverse_degree[name] for name, each in at_nodes.items()}
        )
        return [-torch.cat(lost).cpu(), (regained - torch.cat(lost)).cpu()]

    def _at_ends(self, by_type: dict[Key, Tensor]) -> Tensor:
        """For each candidate, the sum over its two ends."""
        sums = []
        for key, (sources, targets) in self._ends.items():
            source_type, target_type = self._site.view.ends_of(key)
            sums.append(by_type[source_type][sources] + by_type[target_type][targets])
        return torch.cat(sums)

    def _edge(self, candidate: int) -> Edge:
        return Edge(self._keys[candidate], *self._pairs[:, candidate].tolist())

    def _edit(self, candidates: list[int]) -> Edit:
        return Edit(removed=tuple(map(self._edge, candidates)))


def _unmirrored(view: GraphView) -> list[Key]:
    keys: list[Key] = []
    for key in view.relations:
        if key not in view.mirrors or view.mirrors[key] not in keys:
            keys.append(key)
    return keys


def _best_by_any(gains: list[Tensor], nearness: Tensor, left_out: list[int], count: int) -> Tensor:
    """Take turns among the rankings, of which those by gain name only edges with some."""
    ranks = []
    for values, floor in [*((each, 0.0) for each in gains), (nearness, -torch.inf)]:
        values = values.index_fill(0, torch.tensor(left_out, dtype=torch.long), -torch.inf)
        rank = values.argsort(descending=True, stable=True).argsort()
        ranks.append(rank.masked_fill(values <= floor, len(values)))
    best = torch.stack(ranks).amin(dim=0)
    return best.argsort(stable=True)[: min(count, len(best) - len(left_out))]


def _sum_at_nodes(view: GraphView, at_columns: dict[Key, Tensor]) -> dict[Key, Tensor]:
    totals = {name: torch.zeros(count, device=view.device) for name, count in view.counts.items()}
    for key, values in at_columns.items():
        for name, nodes in zip(view.ends_of(key), view.relations[key].index, strict=True):
            totals[name].index_add_(0, nodes, values.to(totals[name]))
    return totals


def _sum_at_pairs(view: GraphView, key: Key, ends: Tensor, slopes: Slopes) -> Tensor:
    """The slopes of all the columns that join each pair; zero where none is left."""
    relation, totals = view.relations[key], torch.zeros(ends.size(1), device=view.device)
    if key in slopes.messages:
        pairs = relation.pairs
        by_first_column = scatter(
            slopes.messages[key], pairs.column_of(relation.index), dim_size=relation.index.size(1)
        )
        is_joined = pairs.contains(ends)
        totals[is_joined] = by_first_column[pairs.column_of(ends[:, is_joined])]
    return totals
