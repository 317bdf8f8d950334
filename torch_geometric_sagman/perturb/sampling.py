"""Draw distinct edges to remove from a graph or to add to it, with no N x N array."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._support.limits import MAX_EDGES, check_memory, check_size
from ..graphs.pairs import Pairs
from ..linalg.indexing import count_of, is_among, places_of, starts_of
from .draws import Draws

_MAX_PROPOSALS = 2**22
_GROUPS = 2**32


class Budget(NamedTuple):
    """How many edges to change: in the whole graph, `by_node`, or in each graph of a `Batch`.

    Attributes:
        graph_of: In the last case, the graph of each target.
    """

    counts: Tensor
    by_node: bool = False
    graph_of: Tensor | None = None

    def owners(self, pairs: Pairs, ends: Tensor) -> Tensor:
        """Rows of the counts that each pair draws on."""
        if self.by_node:
            return _receivers(pairs, ends)
        return torch.zeros_like(ends[1:]) if self.graph_of is None else self.graph_of[ends[1:]]

    def spending(self, pairs: Pairs, ends: Tensor) -> Tensor:
        """Like `counts`: how many of these pairs count against each."""
        return count_of(self.owners(pairs, ends).flatten(), len(self.counts))

    def totals(self, at_targets: Tensor) -> Tensor:
        """Like `counts`: the sums of a number for each target."""
        if self.by_node:
            return at_targets
        if self.graph_of is None:
            return at_targets.sum(0, keepdim=True)
        return torch.zeros_like(self.counts).index_add_(0, self.graph_of, at_targets)

    def within(self, limits: Tensor) -> "Budget":
        return self._replace(counts=self.counts.minimum(limits))


def sample_removals(pairs: Pairs, candidates: Tensor, budget: Budget, draws: Draws) -> Tensor:
    """[2, k], drawn uniformly from `candidates` [2, n] as far as they reach."""
    order = draws.permutation(candidates.size(1))
    if len(budget.counts) == 1:
        return candidates[:, order[: int(budget.counts)]]
    candidates = candidates[:, order]
    candidates = candidates[:, (budget.counts[budget.owners(pairs, candidates)] > 0).any(dim=0)]
    owners = budget.owners(pairs, candidates).T
    taken = _ranks(owners.flatten()).view_as(owners) < budget.counts[owners]
    return candidates[:, taken.any(dim=1)]


class Additions:
    """The pairs that could be joined: from a source to a target of another non-negative group.

    Args:
        groups: The group of each source, and of each target. By default each node is its own.
        graphs: In a `Batch`, the graph of each. No pair joins two.

    Attributes:
        free: [targets], the number of sources that each could still be joined to.
    """

    def __init__(
        self,
        pairs: Pairs,
        groups: tuple[Tensor, Tensor] | None = None,
        graphs: tuple[Tensor, Tensor] | None = None,
    ) -> None:
        self._pairs = pairs
        sources, targets = (torch.arange(size, device=pairs.ends.device) for size in pairs.size)
        of_sources, of_targets = groups or (
            sources,
            targets + (0 if pairs.same_nodes else len(sources)),
        )
        in_sources, in_targets = graphs or (torch.zeros_like(sources), torch.zeros_like(targets))
        # With sources sorted by graph and group, a target's partners are a range with one gap.
        eligible = sources if groups is None else places_of(of_sources >= 0)
        ordered, order = (in_sources * _GROUPS + of_sources)[eligible].sort(stable=True)
        self._sources = eligible[order]
        self._start = torch.searchsorted(ordered, in_targets * _GROUPS)
        end = torch.searchsorted(ordered, (in_targets + 1) * _GROUPS)
        own = in_targets * _GROUPS + of_targets
        self._gap_start = torch.searchsorted(ordered, own)
        self._gap = torch.searchsorted(ordered, own, right=True) - self._gap_start
        self._partners = (end - self._start - self._gap) * (of_targets >= 0)

        taken = pairs.ends
        if groups is not None:
            first, second = of_sources[taken[0]], of_targets[taken[1]]
            taken = taken[:, (first != second) & (first >= 0) & (second >= 0)]
        self.free = self._partners - count_of(_receivers(pairs, taken).flatten(), len(targets))

    def room(self, budget: Budget) -> Tensor:
        """Like `budget.counts`: the most that could be added."""
        is_counted_twice = self._pairs.undirected and not budget.by_node
        return budget.totals(self.free) // (2 if is_counted_twice else 1)

    def sample(self, budget: Budget, draws: Draws) -> Tensor:
        """[2, k] uniformly, by rejection sampling. The budget must be within `room`.

        Each node with a budget draws on its own, so none depends on another's luck.
        """
        total = int(budget.counts.sum())
        check_size("edges to add", total, MAX_EDGES, "Lower `count` or `rate`.")
        check_memory(f"Adding {total:,} edges", 80 * total, "Lower `count` or `rate`.")
        pairs, ends = self._pairs, self._partners.cumsum(0)
        # Each budget owns a range in a numbering of all (target, partner) pairs.
        sizes = budget.totals(self._partners)
        starts = starts_of(sizes)
        shared = pairs.undirected and not budget.by_node
        room, missing, added = self.room(budget), budget.counts.clone(), ends[:0]
        while len(added) < total:
            tries = 1.2 * missing * (sizes / (room * (2 if shared else 1)).clamp(min=1))
            tries = (tries.long() + 2).clamp(max=_MAX_PROPOSALS) * (missing > 0)
            owners = torch.repeat_interleave(tries)
            proposed = self._pair_numbered(starts[owners] + draws.below(sizes[owners]), ends)
            keys = pairs.keys_of(_lower_first(proposed) if shared else proposed)

            # In the order of the keys, repeats are adjacent and the searches stay in the cache.
            ordered, order = keys.sort(stable=True)
            is_fresh = ordered.diff(prepend=ordered[:1] - 1) > 0
            is_fresh &= ~pairs.has_keys(ordered) & ~is_among(ordered, added)
            fresh = torch.empty_like(is_fresh).scatter_(0, order, is_fresh).long()
            earlier = starts_of(fresh)
            rank = earlier - earlier[starts_of(tries)[owners]]
            wanted = places_of(is_fresh & (rank < missing[owners])[order])
            added = (
                torch.cat([added, ordered[wanted]]).sort().values if len(added) else ordered[wanted]
            )
            found = count_of(owners[order[wanted]], len(missing))
            missing, room = missing - found, room - found
        if pairs.undirected and budget.by_node:
            added = pairs.keys_of(_lower_first(pairs.ends_of(added))).unique()
        return pairs.ends_of(added)

    def _pair_numbered(self, numbers: Tensor, ends: Tensor) -> Tensor:
        targets = torch.searchsorted(ends, numbers, right=True)
        place = numbers + (self._start + self._partners - ends)[targets]
        place += self._gap[targets] * (place >= self._gap_start[targets])
        return torch.stack([self._sources[place], targets])


def _receivers(pairs: Pairs, ends: Tensor) -> Tensor:
    """Rows of the nodes that an edge feeds: both ends, or the target of a directed edge."""
    return ends if pairs.undirected else ends[1:]


def _lower_first(ends: Tensor) -> Tensor:
    return torch.stack([ends[0].minimum(ends[1]), ends[0].maximum(ends[1])])


def _ranks(owners: Tensor) -> Tensor:
    """How often each entry's value has occurred before it."""
    ordered, order = owners.sort(stable=True)
    places = torch.arange(len(owners), device=owners.device)
    is_start = ordered.diff(prepend=ordered[:1] - 1) > 0
    return torch.empty_like(order).scatter_(0, order, places - (places * is_start).cummax(0).values)
