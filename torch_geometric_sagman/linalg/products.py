"""Products of tall blocks of vectors, with each other and with a graph's operators."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from .graph import Graph
from .indexing import reciprocal, sum_by
from .sparse import Operator, Sparse

# Sixteen floats fill one cache line.
LINE_WIDTH = 16
_SLAB_ROWS = 512


def random_walk(adjacency: Sparse) -> Operator:
    """The mean over each node's neighbours, in float32."""
    total, share = adjacency.multiplier(), reciprocal(adjacency.row_sums).float()[:, None]
    return lambda values: total(values).mul_(share)


def averaged(adjacency: Sparse, values: Tensor, hops: int) -> Tensor:
    """The mean of `values`, which cover the first nodes, over where a random walk ends."""
    step = random_walk(adjacency)
    # The last column counts the walks that end on a node with a value.
    totals = pad(pad(values, (0, 1), value=1.0), (0, 0, 0, len(adjacency) - len(values)))
    for _ in range(hops):
        totals = step(totals)
    return totals[: len(values), :-1] / totals[: len(values), -1:].clamp(min=1e-30)


def gram(left: Tensor, right: Tensor) -> Tensor:
    """left' right for tall blocks. Summing over slabs of rows is quicker and more accurate."""
    if not left.is_cpu or len(left) < _SLAB_ROWS:
        return left.T @ right
    whole = len(left) - len(left) % _SLAB_ROWS
    left_slabs = left[:whole].reshape(-1, _SLAB_ROWS, left.size(1))
    right_slabs = right[:whole].reshape(-1, _SLAB_ROWS, right.size(1))
    return (left_slabs.mT @ right_slabs).sum(dim=0).addmm_(left[whole:].T, right[whole:])


def null_space_remover(graph: Graph, null_vector: Tensor, dtype: torch.dtype) -> Operator:
    """The orthogonal projection that removes `null_vector` from each component separately."""
    labels, count = graph.components, graph.num_components
    unit = null_vector * reciprocal(sum_by(labels, null_vector.square(), count).sqrt())[labels]
    if count == 1:
        column = unit.to(dtype)[:, None]
        return lambda vectors: torch.addcmul(vectors, column, gram(column, vectors), value=-1)
    nodes = torch.arange(graph.num_nodes, device=graph.device)
    measure = Sparse.of_entries(labels, nodes, unit, (count, len(nodes))).multiplier(dtype)
    expand = Sparse.of_sorted(nodes, labels, -unit, (len(nodes), count)).multiplier(dtype)
    return lambda vectors: expand(measure(vectors)).add_(vectors)
