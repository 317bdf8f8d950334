"""Choose the view for one graph."""

from typing import TypeAlias

from torch import Tensor
from torch.utils.data import DataLoader
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import SparseTensor
from torch_geometric.utils import is_sparse

from .plain import PlainView
from .typed import TypedView
from .view import GraphView

GraphLike: TypeAlias = Data | SparseTensor | Tensor
AnyGraph: TypeAlias = GraphLike | HeteroData


def view_of(data: AnyGraph, node_type: str | None = None) -> GraphView:
    """One graph. A bare sparse matrix is an `adj_t` with no features."""
    if is_sparse(data):
        data = Data(adj_t=data, num_nodes=data.size(0))
    if isinstance(data, DataLoader):
        raise TypeError(
            "`data` is a loader. Pass the whole graph as `data` and this as `loader`, "
            "or for many small graphs, pass their dataset or its `DataLoader`."
        )
    if not isinstance(data, Data | HeteroData):
        raise TypeError(
            f"`data` must be a PyG Data or a sparse adjacency, got {type(data).__name__}. "
            "Build one with `Data(x=x, edge_index=edge_index)`, or index the dataset."
        )
    if getattr(data, "num_graphs", 1) > 1:
        raise ValueError(
            f"`data` is a Batch of {data.num_graphs} graphs, but this needs one. "
            "Pass each graph of `data.to_data_list()` on its own."
        )
    return batch_view_of(data, node_type)


def batch_view_of(data: Data | HeteroData, node_type: str | None = None) -> GraphView:
    """One graph, or a `Batch` as one."""
    if isinstance(data, HeteroData):
        return TypedView(data, node_type)
    if node_type is not None:
        raise ValueError(f"`node_type={node_type!r}` needs a HeteroData. Leave it out.")
    return PlainView(data)
