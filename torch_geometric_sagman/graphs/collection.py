"""A `Batch`, a dataset or a list, whose graphs are each treated as if they came alone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch

from ..tasks.targets import Targets
from .flat import Flat
from .forms import batch_view_of, view_of
from .rows import Rows
from .view import GraphView

_FEW, _MANY, _SMALL, _BATCH_NODES = 4, 32, 256, 2**14


class Collection(Rows):
    """The nodes of all `members`, one graph after another.

    Args:
        data: A dataset, a list or a `Batch`.
        batch_size: For a model that turns out to read whole graphs.

    Attributes:
        runs_in_batches: The model was seen to give a batch the outputs that it gives each graph.
    """

    def __init__(
        self, data: Any, node_type: str | None = None, batch_size: int | None = None
    ) -> None:
        if not len(data):
            raise ValueError("`data` holds no graphs.")
        self.data, self.node_type, self.batch_size = data, node_type, batch_size
        self.runs_in_batches = False
        with naming_graph(0):
            self.example = (
                batch_view_of(data, node_type)
                if isinstance(data, Batch)
                else view_of(data[0], node_type)
            )

    @cached_property
    def members(self) -> list[GraphView]:
        members = []
        for number, graph in enumerate(
            members_of(self.data) if isinstance(self.data, Batch) else self.data
        ):
            with naming_graph(number):
                members.append(view_of(graph, self.node_type))
        return members

    @property
    def is_worth_batching(self) -> bool:
        return len(self.data) >= _MANY and self.num_rows <= _SMALL * len(self.data)

    @cached_property
    def batches(self) -> list[tuple[GraphView, list[GraphView]]]:
        """Each with its members."""
        count = max(_BATCH_NODES * len(self.data) // self.num_rows, 1)
        groups = [self.members[start : start + count] for start in range(0, len(self.data), count)]
        return [
            (
                batch_view_of(Batch.from_data_list([each.data for each in group]), self.node_type),
                group,
            )
            for group in groups
        ]

    def first_few(self) -> "Collection":
        if isinstance(self.data, Batch):
            return self
        return Collection(
            [self.data[each] for each in range(min(len(self.data), _FEW))], self.node_type
        )

    def as_batch(self) -> GraphView:
        is_batch = isinstance(self.data, Batch)
        return batch_view_of(
            self.data if is_batch else Batch.from_data_list(list(self.data)), self.node_type
        )

    def has_nodes(self, count: int) -> bool:
        """As many nodes as graphs are taken for the graphs, without reading them all."""
        return count != len(self.data) and self.num_rows == count

    @cached_property
    def sizes(self) -> list[int]:
        return self.map(lambda member: member.num_rows)

    @property
    def num_rows(self) -> int:
        return sum(self.sizes)

    @cached_property
    def flat(self) -> Flat:
        return Flat.side_by_side(self.map(lambda member: member.flat))

    @property
    def y(self) -> Tensor | None:
        parts = [Targets(member.y, member.num_rows) for member in self.members]
        if len({part.width for part in parts}) > 1:
            return None
        values = torch.cat([part.values for part in parts])
        return values if parts[0].is_float else values.long()

    def map(self, work: Callable[[GraphView], Any]) -> list[Any]:
        values = []
        for number, member in enumerate(self.members):
            with naming_graph(number):
                values.append(work(member))
        return values

    def check_features(self) -> None:
        self.map(GraphView.check_features)

    def rows_of(self, member: Rows) -> slice:
        return self._rows[member]

    @cached_property
    def _rows(self) -> dict[Rows, slice]:
        bounds = pairwise(accumulate(self.sizes, initial=0))
        return {member: slice(*each) for member, each in zip(self.members, bounds, strict=True)}

    def as_single(self, purpose: str) -> GraphView:
        if len(self.members) > 1:
            raise ValueError(
                f"`data` is a Batch or a dataset of {len(self.members)} graphs, but {purpose} "
                "needs one. Pass each graph of `data.to_data_list()` on its own."
            )
        return self.members[0]


def members_of(batch: Batch) -> list[Any]:
    _check_unedited(batch)
    return batch.to_data_list()


def rebatched(graphs: list[Any], batch: Batch) -> Batch:
    """Batch `graphs` as `batch` was."""
    followed = [key.removesuffix("_ptr") for key in batch.keys() if key.endswith("_ptr")]  # noqa: SIM118
    return Batch.from_data_list(graphs, follow_batch=followed)


@contextmanager
def naming_graph(number: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, RuntimeError) as error:
        error.args = (f"In graph {number}: {error}",)
        raise


def _check_unedited(batch: Batch) -> None:
    """PyG unbatches by its records, and silently drops or misplaces what came later."""
    for store in batch.stores:
        records = batch._slice_dict if store._key is None else batch._slice_dict.get(store._key, {})
        for key in ("x", "edge_index", "edge_weight", "edge_attr", "adj_t"):
            if key not in store:
                continue
            resized = (
                key == "edge_index" and key in records and records[key][-1] != store[key].size(1)
            )
            if key not in records or resized:
                raise ValueError(
                    f"The `{key}` of this Batch was added or resized after batching, so it cannot "
                    "be split by graph. Change each graph first, and then batch them."
                )
