"""An undirected weighted graph and its matrices."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from .forests import connected_components
from .indexing import places_of, sum_by
from .slabs import by_slab
from .sparse import Sparse


@dataclass(frozen=True, eq=False)
class Graph:
    """Each edge once, with `first < second`, in sorted order, with a positive float64 weight."""

    num_nodes: int
    first: Tensor
    second: Tensor
    weight: Tensor

    @classmethod
    def from_edges(
        cls,
        num_nodes: int,
        source: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        repeats: Literal["amax", "sum"] = "amax",
    ) -> "Graph":
        """Drop direction, self-loops and zero weights, and merge repeated edges."""
        keys = source.minimum(target).mul_(num_nodes).add_(source.maximum(target))
        keys *= source != target if weight is None else (source != target) & (weight > 0)
        # Key 0, of a loop at the first node, gathers all that is dropped.
        keys, order = pad(keys.int() if num_nodes**2 < 2**31 else keys, (1, 0)).sort()
        keys, merged = keys.unique_consecutive(return_inverse=True)
        total = torch.full_like(keys, weight is None, dtype=torch.float64)
        if weight is not None:
            total.scatter_reduce_(0, merged, pad(weight.double(), (1, 0))[order], repeats)
        first = keys[1:].long() // num_nodes
        return cls(num_nodes, first, keys[1:] - first * num_nodes, total[1:])

    @classmethod
    def edgeless(cls, num_nodes: int, device: torch.device) -> "Graph":
        return cls.from_edges(num_nodes, *torch.empty(2, 0, dtype=torch.long, device=device))

    @property
    def num_edges(self) -> int:
        return len(self.weight)

    @property
    def device(self) -> torch.device:
        return self.weight.device

    @property
    def ends(self) -> Tensor:
        return torch.stack([self.first, self.second])

    @cached_property
    def degree(self) -> Tensor:
        return self.sum_at_nodes(self.weight)

    @cached_property
    def num_neighbors(self) -> Tensor:
        return self.sum_at_nodes(torch.ones_like(self.weight))

    @cached_property
    def components(self) -> Tensor:
        """A label from 0 for each node's connected component."""
        return connected_components(self.num_nodes, self.first, self.second)

    @cached_property
    def num_components(self) -> int:
        return int(self.components.max()) + 1 if self.num_nodes else 0

    def matrix(self, at_edges: Tensor | float, diagonal: Tensor | float = 0.0) -> Sparse:
        """A symmetric matrix. All share one pattern, which has the whole diagonal."""
        values = self.weight.new_empty(self.num_edges + self.num_nodes)
        values[: self.num_edges], values[self.num_edges :] = at_edges, diagonal
        return self._pattern.with_values(values[self._pattern.values])

    @property
    def adjacency(self) -> Sparse:
        return self.matrix(self.weight)

    @property
    def laplacian(self) -> Sparse:
        return self.matrix(-self.weight, self.degree)

    @property
    def looped(self) -> Sparse:
        """The edges scaled to a mean weight of one, and a loop of that weight at each node."""
        return self.matrix(self.weight / self.weight.mean(), 1.0)

    def sum_at_nodes(self, edge_values: Tensor) -> Tensor:
        total = sum_by(self.first, edge_values, self.num_nodes)
        return total.scatter_add_(0, self.second, edge_values)

    def mean_at_nodes(self, edge_values: Tensor) -> Tensor:
        return self.sum_at_nodes(edge_values) / self.num_neighbors

    def squared_lengths(self, points: Tensor) -> Tensor:
        """The squared distance between the ends of each edge, by direct subtraction."""
        points = points.contiguous()

        def of_slab(first: Tensor, second: Tensor) -> Tensor:
            gaps = points.index_select(0, first).sub_(points.index_select(0, second))
            return torch.linalg.vector_norm(gaps, dim=1)

        return by_slab(of_slab, self.first, self.second, width=points.size(1)).double().square_()

    def to(self, device: torch.device) -> "Graph":
        if self.weight.to(device) is self.weight:
            return self
        return Graph(
            self.num_nodes, self.first.to(device), self.second.to(device), self.weight.to(device)
        )

    def with_weights(self, weight: Tensor) -> "Graph":
        """It keeps what is known of the structure."""
        graph = Graph(self.num_nodes, self.first, self.second, weight)
        vars(graph).update({name: each for name, each in vars(self).items() if name in _STRUCTURE})
        return graph

    def select_edges(self, mask: Tensor) -> "Graph":
        kept = places_of(mask)
        return Graph(self.num_nodes, self.first[kept], self.second[kept], self.weight[kept])

    def union(self, other: "Graph") -> "Graph":
        """A pair that is in both keeps the larger weight."""
        source, target = torch.cat([self.ends, other.ends], dim=1)
        return Graph.from_edges(
            self.num_nodes, source, target, torch.cat([self.weight, other.weight])
        )

    def contract(self, labels: Tensor, count: int) -> "Graph":
        """Merge the nodes that share one of `count` labels. Edges that then coincide add up."""
        ends = labels[self.first], labels[self.second]
        return Graph.from_edges(count, *ends, self.weight, repeats="sum")

    @cached_property
    def _pattern(self) -> Sparse:
        """Each entry holds the number of its edge, or that of its node after all the edges."""
        numbers = torch.arange(self.num_edges + self.num_nodes, device=self.device).int()
        nodes = torch.arange(self.num_nodes, device=self.device)
        return Sparse.of_entries(
            torch.cat([self.second, nodes, self.first]),
            torch.cat([self.first, nodes, self.second]).int(),
            torch.cat([numbers, numbers[: self.num_edges]]),
            (self.num_nodes, self.num_nodes),
        )


_STRUCTURE = ("components", "num_components", "num_neighbors", "_pattern")
