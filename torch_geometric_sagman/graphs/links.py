"""The columns of `edge_label_index` as rows."""

from functools import cached_property
from typing import Any

import torch

from ..manifold.features import TypedFeatures
from .adjacency import read_edge_index
from .flat import Flat
from .rows import Rows
from .view import GraphView, Key

# Beside the graph's mean weight. The pairs must not reshape the graph that they are embedded in.
_TIE_WEIGHT = 0.01


class Links(Rows):
    """Each pair joins the flat graph as one more node, tied lightly to its two ends."""

    level = "edge"

    def __init__(self, view: GraphView, key: Key) -> None:
        self.example, self.data, self.key = view, view.data, key
        source, target = self.types = view.ends_of(key)
        size = view.counts[source], view.counts[target]
        self._store = view.link_stores[key]
        self.ends = read_edge_index("edge_label_index", self._store["edge_label_index"], size)
        self._nodes = type(view)(view.data, source)

    @property
    def num_rows(self) -> int:
        return self.ends.size(1)

    @property
    def y(self) -> Any:
        return self._store.get("edge_label")

    @cached_property
    def flat(self) -> Flat:
        nodes, count = self._nodes.flat, self.num_rows
        device = nodes.graph.device
        nodes, starts = nodes.to(device), [[self._nodes.starts[name]] for name in self.types]
        ends = self.ends.to(device) + torch.tensor(starts).to(device)
        ties = torch.stack([ends.flatten() + count, torch.arange(count, device=device).repeat(2)])
        weight = (
            torch.ones_like(nodes.index[0]) if nodes.weight is None else nodes.weight
        ).double()
        weight = weight / (float(weight.mean()) or 1.0)
        return Flat(
            num_nodes=count + nodes.num_nodes,
            num_scored=count,
            index=torch.cat([nodes.index + count, ties, ties.flip(0)], dim=1),
            weight=torch.cat([weight, weight.new_full((4 * count,), _TIE_WEIGHT)]),
            sizes=nodes.graph.num_neighbors[ends].sort(dim=0).values.long(),
        )

    @cached_property
    def features(self) -> TypedFeatures:
        features = self._nodes.features
        blocks = features if isinstance(features, dict) else {0: features}
        return {start + self.num_rows: each for start, each in blocks.items() if each is not None}
