"""Any graph as one plain edge list, in which the scored nodes come first."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils._pytree import tree_map_only

from .._support.precision import has_float64
from ..linalg.graph import Graph
from ..linalg.indexing import is_among, places_of, sum_by
from ..linalg.sparse import Sparse
from .pairs import Pairs
from .relation import Relation

_SAMPLED_EDGES = 256
_TENSORS = ("index", "weight", "sizes", "points")


@dataclass(frozen=True, eq=False)
class Flat:
    """`index` [2, E] is directed as the user gave it, and `weight` [E] is not negative.

    If the scored nodes stand for something else, `sizes` [2, scored] says how much of the user's
    graph each rests on: the lower and higher degree of a link's ends, or a graph's nodes and edges.
    Whole graphs also have `points` [scored, k], their pooled inputs.
    """

    num_nodes: int
    num_scored: int
    index: Tensor
    weight: Tensor | None = None
    sizes: Tensor | None = None
    points: Tensor | None = None

    @classmethod
    def side_by_side(cls, parts: list["Flat"]) -> "Flat":
        """Without weights, as each part may have its own units."""
        next_scored, next_other = 0, sum(part.num_scored for part in parts)
        num_scored, indices = next_other, []
        for part in parts:
            start: Tensor | int = next_scored
            if part.num_scored < part.num_nodes:
                is_scored = part.index < part.num_scored
                start = torch.where(is_scored, next_scored, next_other - part.num_scored)
            indices.append(part.index + start)
            next_scored += part.num_scored
            next_other += part.num_nodes - part.num_scored
        return cls(next_other, num_scored, torch.cat(indices, dim=1))

    @cached_property
    def graph(self) -> Graph:
        """Undirected, without self-loops; a pair that is joined twice keeps the larger weight."""
        flat = self if has_float64(self.index.device) else self.to(torch.device("cpu"))
        return Graph.from_edges(self.num_nodes, flat.index[0], flat.index[1], flat.weight)

    @cached_property
    def degree(self) -> Tensor:
        """Each scored node's number of neighbours, whatever their direction or type."""
        if self.sizes is not None:
            return self.sizes[0]
        return self.graph.num_neighbors[: self.num_scored].long()

    @cached_property
    def adjacencies(self) -> dict[str, Sparse]:
        """The distinct ways in which a model may read the edges, as `Filters` takes them.

        Some models ignore weights, and some add the reverse of each edge for themselves.
        """
        graph, ways = self.graph, {"undirected": self.graph.looped}
        if self.weight is None and self._is_plainly_undirected():
            return ways
        source, target = self.index.to(graph.device)
        weight = torch.ones_like(source) if self.weight is None else self.weight.to(graph.device)
        kept = places_of((source != target) & (weight > 0))
        keys, merged = (target * self.num_nodes + source)[kept].unique(return_inverse=True)
        given = sum_by(merged, weight[kept].double(), len(keys))
        readings = {"as given": torch.ones_like(given)}
        if self.weight is not None:
            readings = {"as given": given, "unweighted": readings["as given"]}
        for name, values in readings.items():
            looped = _with_loops(keys, values, self.num_nodes)
            if not any(map(looped.is_close_to, ways.values())):
                ways[name] = looped
        return ways

    def to(self, device: torch.device) -> "Flat":
        if self.index.to(device) is self.index:
            return self
        tensors = {name: each for name, each in vars(self).items() if name in _TENSORS}
        return replace(self, **tree_map_only(Tensor, lambda each: each.to(device), tensors))

    def sample_edges(self) -> Tensor:
        """[2, k] on the CPU, by which to know this graph again."""
        step = self.graph.num_edges // _SAMPLED_EDGES + 1
        return torch.stack([self.graph.first[::step], self.graph.second[::step]]).cpu()

    def share_joined(self, pairs: Tensor) -> float:
        """Of `pairs` from `sample_edges`; 1 if there are none."""
        keys = self.graph.first * self.num_nodes + self.graph.second
        missing = ~is_among((pairs[0] * self.num_nodes + pairs[1]).to(keys.device), keys)
        return 1 - int(missing.sum()) / max(len(missing), 1)

    def _is_plainly_undirected(self) -> bool:
        return Pairs(self.index, (self.num_nodes, self.num_nodes), True).undirected


def _with_loops(keys: Tensor, values: Tensor, size: int) -> Sparse:
    """As `Graph.looped`, from the places of a matrix's entries."""
    loops = torch.arange(size, device=keys.device) * (size + 1)
    keys, order = torch.cat([keys, loops]).sort()
    values = pad(values / values.mean(), (0, size), value=1.0)[order]
    return Sparse.of_sorted(keys // size, keys % size, values, (size, size))


def strengths_of(relation: Relation) -> Tensor | None:
    if relation.weight is not None and bool((relation.weight < 0).any()):
        raise ValueError(
            f"`{relation.weight_name}` holds negative weights, which have no resistance distance. "
            "Set `data.edge_weight` to non-negative strengths, such as the absolute values."
        )
    return relation.weight
