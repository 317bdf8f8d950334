"""Find the attributes that have an entry for each edge, and carry them through an edit."""

import re
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .adjacency import ADJACENCY_KEYS
from .pairs import Pairs

_OF_LINKS = re.compile("edge_label")
_OF_NODES = re.compile(r"node|^(x|y|z|pos|batch|n_id)$|(^|_)(mask|pe|labels?|feats?|features?)$")
_OF_EDGES = re.compile(r"edge|bond|^(e_id|w|etype|rel|relation)$|(^|_)(weights?|norm|rel_type)$")


def edge_attribute_keys(
    store: Any, index: Tensor, pairs: Pairs, num_nodes: int | None
) -> list[str]:
    """By length, and where the `num_nodes` of the same store is as large, by name or symmetry."""
    has_links = any(key.endswith("edge_label_index") for key in store.keys())  # noqa: SIM118
    return [
        key
        for key, value in store.items()
        if key not in (*ADJACENCY_KEYS, "face", "ptr")
        and not (key.endswith("index") and np.ndim(value) == 2)
        and not (has_links and _OF_LINKS.search(key))
        and has_length(value, index.size(1))
        and (num_nodes != index.size(1) or _belongs_to_edges(key, value, index, pairs))
    ]


def take(values: Any, columns: Tensor) -> Any:
    if isinstance(values, Tensor) and values.layout not in (torch.strided, torch.sparse_coo):
        return take(values.to_sparse_coo(), columns).to_sparse(layout=values.layout)
    if isinstance(values, Tensor):
        return values.index_select(0, columns.to(values.device))
    if isinstance(values, np.ndarray):
        return values[columns.cpu().numpy()]
    return type(values)(values[column] for column in columns.tolist())


def with_typical(values: Any) -> Any:
    """Add one entry: the mean of floats, the commonest integer, False, or nothing for others."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return with_typical(torch.from_numpy(values.copy())).numpy()
    if isinstance(values, np.ndarray):
        return np.concatenate([values, np.zeros((1, *values.shape[1:]), values.dtype)])
    if not isinstance(values, Tensor):
        return type(values)([*values, None])
    if values.dtype == torch.bool or not len(values):
        typical = values.new_full(values.shape[1:], values.is_floating_point())
    else:
        typical = values.mean(dim=0) if values.is_floating_point() else values.mode(dim=0).values
    return torch.cat([values, typical[None]])


def has_length(value: Any, length: int) -> bool:
    return _length(value) == length


def _length(value: Any) -> int | None:
    if isinstance(value, Tensor | np.ndarray):
        return value.shape[0] if value.ndim else None
    return len(value) if isinstance(value, list | tuple) else None


def _belongs_to_edges(key: str, value: Any, index: Tensor, pairs: Pairs) -> bool:
    if "edge" in key or _OF_NODES.search(key):
        return "edge" in key
    if _OF_EDGES.search(key):
        return True
    if pairs.undirected and isinstance(value, Tensor):
        is_symmetric = torch.equal(value, take(value, pairs.column_of(index.flip(0))))
        if is_symmetric and not bool((value == value[:1]).all()):
            return True
    raise ValueError(
        f"The graph has as many edges as nodes, so `{key}` could belong to either. "
        f"Name it `edge_{key}` or `node_{key}`."
    )
