"""Read node features as the dense or sparse matrices that the manifold is built from."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from .._support.checks import check_finite, check_tensor
from .._support.limits import MAX_COLUMNS, check_memory, check_size
from .._support.precision import has_float64
from ..linalg.graph import Graph
from ..linalg.sparse import Sparse
from ..manifold.features import Features, TypedFeatures

# Features are kept sparse by their content, not by the form they came in, so forms agree.
SPARSE_DENSITY = 0.1


def read_matrix(name: str, x: Any, num_nodes: int) -> Features | None:
    if x is None:
        return None
    x = check_tensor(name, x.to_torch_sparse_coo_tensor() if isinstance(x, SparseTensor) else x)
    x = x if has_float64(x.device) else x.cpu()
    if x.dim() == 0 or x.size(0) != num_nodes:
        raise ValueError(
            f"`{name}` must have one row for each of the {num_nodes} nodes, "
            f"got shape {list(x.shape)}."
        )
    if x.numel() == 0:
        return None
    check_size(f"columns in `{name}`", x.numel() // num_nodes, MAX_COLUMNS, "Drop the unused ones.")
    if x.layout != torch.strided:
        x = x.to_sparse_coo().coalesce()
        if x.values().count_nonzero() <= SPARSE_DENSITY * x.numel() and x.dim() == 2:
            return _sparse(name, x.values(), x.indices(), x.shape)
        x = x.to_dense()

    needed = x.numel() * (1 if x.dtype == torch.float32 else 9)
    check_memory(f"Reading `{name}`", needed, "Make it sparse, or use fewer features.")
    x = x.reshape(len(x), -1)
    x = x if x.dtype == torch.float32 else x.double()
    present = x.bool()
    if present.count_nonzero() > SPARSE_DENSITY * x.numel():
        check_finite(name, x)
        return x
    places = present.nonzero().T
    return _sparse(name, x[places[0], places[1]], places, x.shape)


def content_arrays(graph: Graph, features: Features | TypedFeatures | None) -> list[np.ndarray]:
    """Everything that a fingerprint of the two must cover."""
    tensors = [graph.first, graph.second, graph.weight]
    for block in features.values() if isinstance(features, dict) else [features]:
        if isinstance(block, Tensor):
            tensors.append(block)
        elif block is not None:
            tensors += [block.starts, block.columns, block.values]
    arrays = [each.cpu().numpy() for each in tensors]
    return arrays + ([np.array([*features])] if isinstance(features, dict) else [])


def _sparse(name: str, values: Tensor, places: Tensor, shape: torch.Size) -> Sparse:
    values = values.double()
    check_finite(name, values)
    return Sparse.of_sorted(places[0], places[1], values, (shape[0], shape[1]))
