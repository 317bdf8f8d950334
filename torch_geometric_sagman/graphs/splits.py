"""Read the training split that is stored on a graph."""

from typing import Any

import torch
from torch import Tensor

from .._support.checks import node_ids_of
from .graph_set import GraphSet
from .links import Links
from .rows import Rows

_TRAIN_KEYS = ("train_mask", "train_idx", "train_index", "train_id")


def get_train_masks(graphs: Rows) -> Tensor:
    """Return the training samples as a CPU mask [N, splits]. Without a split, it has no column."""
    if isinstance(graphs, GraphSet):
        return graphs.train_masks
    if isinstance(graphs, Links):
        # A `Data` has one store, whose masks may be those of the nodes.
        mask = graphs.example.link_stores[graphs.key].get("train_mask")
        is_link_mask = mask is not None and len(mask) == graphs.num_rows
        return _read_store({"train_mask": mask if is_link_mask else None}, graphs.num_rows)
    masks = [
        _read_store(member.example.nodes(member.node_type), member.num_rows)
        for member in graphs.members
    ]
    widths = {mask.size(1) for mask in masks}
    return torch.cat(masks if len(widths) == 1 else [mask.any(1, keepdim=True) for mask in masks])


def find_valid_train_masks(graphs: Rows) -> Tensor:
    """As `get_train_masks`, but with no column if the split does not fit, as after `subgraph`."""
    try:
        return get_train_masks(graphs)
    except (RuntimeError, TypeError, ValueError):
        return torch.zeros(graphs.num_rows, 0, dtype=torch.bool)


def select_train_mask(train_masks: Tensor, mask: Tensor) -> Tensor:
    """Return the samples [N] that training may have used, given the user's held-out `mask` [N].

    Of several splits, these are the ones that are disjoint from `mask`. They are all splits if
    none is, or if `mask` is itself a training split.
    """
    is_train_split = (train_masks == mask[:, None]).all(dim=0).any()
    is_disjoint = ~train_masks[mask].any(dim=0) & ~is_train_split
    return (train_masks[:, is_disjoint] if is_disjoint.any() else train_masks).any(dim=1)


def _read_store(store: Any, num_samples: int) -> Tensor:
    key = next((key for key in _TRAIN_KEYS if store.get(key) is not None), None)
    if key is None:
        return torch.zeros(num_samples, 0, dtype=torch.bool)
    if key != "train_mask" and "batch_size" in store:
        # A sampled batch inherits the indices of the whole graph, whose nodes it has relabelled.
        return torch.zeros(num_samples, 0, dtype=torch.bool)
    split = torch.as_tensor(store[key]).cpu()
    if key == "train_mask" and split.shape[:1] == (num_samples,):
        return split.reshape(num_samples, -1).bool()
    if split.dim() == 2 and split.size(1) == num_samples and split.dtype == torch.bool:
        return split.T
    index = node_ids_of(f"data.{key}", split, num_samples)
    return torch.zeros(num_samples, 1, dtype=torch.bool).index_fill_(0, index, True)
