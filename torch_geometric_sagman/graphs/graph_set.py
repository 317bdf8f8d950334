"""Whole graphs as rows. They are read a batch at a time, and never all held at once."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot
from torch_geometric.data import Batch
from torch_geometric.utils import scatter

from .._support.checks import check_tensor
from .._support.random import seeded_draws
from ..linalg.indexing import count_of, scramble, sum_by
from ..manifold.features import Features
from .features import read_matrix
from .flat import Flat
from .forms import batch_view_of
from .rows import Rows
from .view import GraphView

_BATCH_SIZE = 256
_CODE_BUCKETS = 64
_DEGREE_BUCKETS = 8


class _Summary(NamedTuple):
    points: Tensor
    sizes: Tensor
    y: Tensor
    train_masks: Tensor


class GraphSet(Rows):
    """`data` is a dataset, a list or a `Batch`."""

    level = "graph"

    def __init__(self, data: Any, batch_size: int | None = None) -> None:
        self.data, self._batch_size = data, batch_size or _BATCH_SIZE
        self.example = next(self.batches())

    @property
    def num_rows(self) -> int:
        return len(self.data)

    @property
    def y(self) -> Tensor | None:
        return self._summary.y if self._summary.y.numel() else None

    @property
    def train_masks(self) -> Tensor:
        """[graphs, 1] from a `train_mask` with one entry for each graph, or else [graphs, 0]."""
        return self._summary.train_masks

    @cached_property
    def flat(self) -> Flat:
        points, sizes, *_ = self._summary
        no_edges = sizes.new_empty(2, 0)
        return Flat(
            self.num_rows, self.num_rows, no_edges, sizes=sizes.T, points=points.nan_to_num(0, 0, 0)
        )

    @cached_property
    def features(self) -> Features | None:
        return read_matrix("data.x", self._summary.points, self.num_rows)

    def batches(self) -> Iterator[GraphView]:
        """Of about equal size, as a model that squeezes its outputs would garble a lone graph's."""
        if isinstance(self.data, Batch):
            yield batch_view_of(self.data)
            return
        count = math.ceil(self.num_rows / self._batch_size)
        for number, ids in enumerate(torch.arange(self.num_rows).tensor_split(count)):
            # A dataset's `transform` may be random.
            with seeded_draws(number):
                batch = Batch.from_data_list([self.data[each] for each in ids.tolist()])
            yield batch_view_of(batch)

    @cached_property
    def _summary(self) -> _Summary:
        return _Summary(*map(torch.cat, zip(*map(_summarize, self.batches()), strict=True)))


def _summarize(view: GraphView) -> _Summary:
    count, device = view.num_graphs, view.working_device(None)
    pooled, num_nodes, num_edges = [], torch.zeros(count).to(device), torch.zeros(count).to(device)
    for name, size in view.counts.items():
        degree = torch.zeros(size, dtype=torch.long, device=device)
        for key, relation in view.relations.items():
            if view.ends_of(key)[1] == name:
                degree += count_of(relation.index[1].to(device), size)
        points = [one_hot(degree.clamp(max=_DEGREE_BUCKETS - 1), _DEGREE_BUCKETS).float()]
        if name in view.feature_types:
            points.append(_coordinates(check_tensor("data.x", view.nodes(name)["x"]).to(device)))
        owner = view.graph_of(name).to(device)
        pooled.append(scatter(torch.cat(points, dim=1), owner, dim_size=count, reduce="mean"))
        num_nodes += count_of(owner, count)
        num_edges += sum_by(owner, degree, count)

    sizes = torch.stack([num_nodes, num_edges], dim=1)
    store = view.data.stores[0]
    y, train_mask = store.get("y"), store.get("train_mask")
    has_split = isinstance(train_mask, Tensor) and train_mask.numel() == count
    train_masks = train_mask.cpu().view(count, 1) if has_split else torch.zeros(count, 0)
    is_per_graph = isinstance(y, Tensor) and y.dim() > 0 and len(y) % count == 0
    y = y.cpu().reshape(count, -1) if is_per_graph else torch.empty(0, 0)
    return _Summary(torch.cat([*pooled, sizes.log1p()], dim=1), sizes.long(), y, train_masks.bool())


def _coordinates(x: Tensor) -> Tensor:
    """Codes are counted by the hashing trick, since their numbers are no distances."""
    x = x.to_dense().reshape(len(x), -1)
    if x.is_floating_point():
        return x.float()
    buckets = (
        scramble(x.long() * x.size(1) + torch.arange(x.size(1), device=x.device)) % _CODE_BUCKETS
    )
    return torch.zeros(len(x), _CODE_BUCKETS, device=x.device).scatter_(1, buckets, 1, reduce="add")
