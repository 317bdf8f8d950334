"""Choose the view for whatever a user passes as `data`."""

from collections.abc import Sequence
from typing import TypeAlias

from torch.utils.data import Subset
from torch_geometric.data import Batch, Data, Dataset, HeteroData
from torch_geometric.loader import DataLoader

from .collection import Collection
from .forms import AnyGraph, view_of
from .view import GraphView

Graphs: TypeAlias = AnyGraph | Dataset | DataLoader | Sequence[Data | HeteroData]


def graphs_of(data: Graphs, node_type: str | None = None) -> GraphView | Collection:
    """One graph, or several. Of a `DataLoader`, the dataset is taken, in its own order."""
    if isinstance(data, DataLoader) and isinstance(data.dataset, Dataset | list | tuple | Subset):
        return Collection(data.dataset, node_type, data.batch_size)
    is_several = isinstance(data, Batch | Dataset | list | tuple | Subset)
    return Collection(data, node_type) if is_several else view_of(data, node_type)
