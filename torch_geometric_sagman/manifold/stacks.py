"""Many small graphs at once. Those of one size make a stack of dense matrices."""

from collections.abc import Iterator
from itertools import groupby

import torch
from torch import Tensor

from ..linalg.graph import Graph
from ..linalg.indexing import count_of, order_within, starts_of, sum_by


class Stacks:
    """Graphs of these ascending `sizes`, with their nodes numbered one graph after another.

    Attributes:
        owner: [N], each node's graph.
        pairs: Every pair of nodes of the same graph.
    """

    def __init__(self, sizes: list[int], device: torch.device) -> None:
        self.sizes, self._shapes = sizes, [(len([*same]), size) for size, same in groupby(sizes)]
        self.counts = torch.tensor(sizes).to(device)
        self.owner, self.starts = torch.repeat_interleave(self.counts), starts_of(self.counts)
        nodes = torch.arange(len(self.owner), device=device)
        self._later = (self.starts + self.counts - 1)[self.owner] - nodes
        first = torch.repeat_interleave(self._later)
        self._skipped = starts_of(self._later) - nodes - 1
        second = torch.arange(len(first), device=device) - self._skipped[first]
        self.pairs = Graph(len(nodes), first, second, torch.ones_like(first).double())

    def by_node(self, values: Tensor) -> Iterator[Tensor]:
        """From [N, ...], each stack as [graphs, n, ...]."""
        parts = values.split([count * size for count, size in self._shapes])
        return (part.unflatten(0, shape) for part, shape in zip(parts, self._shapes, strict=True))

    def matrices(self, at_pairs: Tensor) -> Iterator[Tensor]:
        """From a value for each of `pairs`, each stack as symmetric [graphs, n, n]."""
        parts = at_pairs.split([count * size * (size - 1) // 2 for count, size in self._shapes])
        for part, (count, size) in zip(parts, self._shapes, strict=True):
            matrices = part.new_zeros(count, size, size)
            first, second = torch.triu_indices(size, size, 1, device=part.device)
            matrices[:, first, second] = matrices[:, second, first] = part.view(count, -1)
            yield matrices

    def adjacencies(self, graph: Graph) -> Iterator[Tensor]:
        at_pairs = torch.zeros_like(self.pairs.weight)
        return self.matrices(at_pairs.index_copy_(0, self.places_of(graph), graph.weight))

    def places_of(self, graph: Graph) -> Tensor:
        """Those of its edges among `pairs`."""
        return self._skipped[graph.first] + graph.second

    def edge_counts(self, graph: Graph) -> Tensor:
        return count_of(self.owner[graph.first], len(self.sizes))

    def mean(self, graph: Graph, at_edges: Tensor) -> Tensor:
        """[graphs]."""
        return sum_by(self.owner[graph.first], at_edges, len(self.sizes)) / self.edge_counts(graph)

    def median(self, graph: Graph, at_edges: Tensor) -> Tensor:
        """[graphs], the lower one."""
        counts, order = self.edge_counts(graph), order_within(self.owner[graph.first], at_edges)
        return at_edges[order[starts_of(counts) + (counts - 1) // 2]]


def at_pairs(matrices: Tensor) -> Tensor:
    """The reverse of `Stacks.matrices`, for one stack."""
    size = matrices.size(1)
    first, second = torch.triu_indices(size, size, 1, device=matrices.device)
    return matrices[:, first, second].flatten()
