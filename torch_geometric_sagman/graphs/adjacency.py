"""The forms in which a graph keeps its edges: read each as an edge list, and write it back."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import SparseTensor
from torch_geometric.utils import is_sparse

from .._support.checks import check_node_ids, check_tensor
from .._support.limits import MAX_EDGES, check_size

# In the order of preference. `adj_t` has a row for each target, and `adj` for each source.
ADJACENCY_KEYS = ("edge_index", "adj_t", "adj")

Size = tuple[int, int]


class Edges(NamedTuple):
    """A directed edge list in the graph's own order: `index` [2, E] and `weight` [E]."""

    index: Tensor  # type: ignore[assignment]
    weight: Tensor | None


def device_of(adjacency: Any) -> torch.device:
    return adjacency.device() if isinstance(adjacency, SparseTensor) else adjacency.device


def is_matrix(key: str, adjacency: Any) -> bool:
    """An `adj_t` may also be an edge list."""
    return is_sparse(adjacency) or key == "adj"


def read_adjacency(owner: str, key: str, adjacency: Any, size: Size) -> Edges:
    """The validated edges from `size[0]` sources to `size[1]` targets, on their own device."""
    name = f"{owner}.{key}"
    if not is_matrix(key, adjacency):
        return Edges(read_edge_index(name, adjacency, size), None)
    shape = matrix_shape(adjacency)
    if shape != (size if key == "adj" else size[::-1]):
        raise ValueError(
            f"`{name}` has shape {list(shape)}, but there are {size[1]} and {size[0]} nodes. "
            "Take subgraphs before converting to an adjacency matrix."
        )
    if isinstance(adjacency, SparseTensor):
        *ends, values = adjacency.coo()
        index = torch.stack(ends)
    else:
        entries = adjacency.detach().to_sparse_coo().coalesce()
        index, values = entries.indices(), entries.values()
    check_size("edges", index.size(1), MAX_EDGES, "Take a subgraph.")
    return Edges(index if key == "adj" else index.flip(0), values)


def matrix_shape(matrix: Any) -> tuple[int, ...]:
    if isinstance(matrix, SparseTensor):
        return matrix.sparse_sizes()
    return tuple(getattr(matrix, "shape", ()))


def write_adjacency(key: str, old: Any, edges: Edges, size: Size, undirected: bool) -> Any:
    """`edges` in the form of `old`. They must be in its order, if it has one."""
    index, weight = edges
    if not is_matrix(key, old):
        index = index.to(old.dtype)
        if not isinstance(old, EdgeIndex):
            return index
        undirected = undirected and old.is_undirected
        return EdgeIndex(
            index, sparse_size=size, sort_order=old.sort_order, is_undirected=undirected
        )
    if key != "adj":
        index, size = index.flip(0), size[::-1]
    if isinstance(old, SparseTensor):
        return SparseTensor(row=index[0], col=index[1], value=weight, sparse_sizes=size)
    values = torch.ones(index.size(1), device=index.device) if weight is None else weight
    matrix = torch.sparse_coo_tensor(index, values, size, check_invariants=False).coalesce()
    return matrix.to_dense() if old.layout == torch.strided else matrix.to_sparse(layout=old.layout)


def read_edge_index(name: str, edge_index: Any, size: Size) -> Tensor:
    if isinstance(edge_index, EdgeIndex):
        edge_index = edge_index.as_tensor()
    edge_index = check_tensor(name, edge_index)
    if edge_index.dim() != 2 or edge_index.size(0) != 2:
        raise ValueError(
            f"`{name}` must have shape [2, edges], got {list(edge_index.shape)}. "
            "Transpose a list of pairs with `.t()`; convert a matrix with `.to_sparse()`."
        )
    check_size("edges", edge_index.size(1), MAX_EDGES, "Take a subgraph.")
    for ends, num_nodes in zip(edge_index, size, strict=True):
        check_node_ids(name, ends, num_nodes)
    return edge_index.long()
