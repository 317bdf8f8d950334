"""The graph filters of which message passing is close to a blend."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from .indexing import scramble, sum_by
from .sparse import Sparse

# Its place among the responses to each adjacency.
MEAN_OF_ONE_HOP = 3

_COLOR_ROUNDS = 2
# What a further hop counts for, beside a nearer one.
_FAINT = 1e-3


class Filters:
    """The identity, and one and two hops of two aggregations over each adjacency of the graph.

    Args:
        adjacencies: By name, with a row for each receiving node and a loop at each.
    """

    def __init__(self, adjacencies: dict[str, Sparse]) -> None:
        self._first_view = next(iter(adjacencies.values()))
        self.device, self.num_nodes = self._first_view.device, len(self._first_view)
        self.num_senders = self._first_view.row_sizes.double() - 1
        self.names = ["self"] + [
            f"{hops} {aggregation}, {view}"
            for view in adjacencies
            for aggregation in ("GCN", "mean")
            for hops in ("1-hop", "2-hop")
        ]
        self._views = [
            (each.multiplier(), each.row_sums.float()[:, None]) for each in adjacencies.values()
        ]

    def canonical_order(self, tie_break: Tensor) -> Tensor:
        """Number the nodes by Weisfeiler-Lehman hashing, so that their own ids do not matter."""
        view = self._first_view
        rows, colors = view.rows, view.row_sizes
        for _ in range(_COLOR_ROUNDS):
            colors = sum_by(rows, scramble(colors)[view.columns], self.num_nodes) + colors
        ties = pad(tie_break.float(), (0, self.num_nodes - len(tie_break))).view(torch.int32)
        order = (scramble(colors) << 32).bitwise_or_(ties).argsort(stable=True)
        return torch.empty_like(order).scatter_(
            0, order, torch.arange(len(order), device=self.device)
        )

    def extend(self, signal: Tensor) -> Tensor:
        """Give nodes past the end of `signal` the mean of the nearest nodes that it covers."""
        known = len(signal)
        if known == self.num_nodes:
            return signal
        aggregate, _ = self._views[0]
        counted = pad(signal, (0, 1), value=1.0)
        near = aggregate(pad(counted, (0, 0, 0, self.num_nodes - known)))
        totals = (near + _FAINT * aggregate(near))[known:] + _FAINT**2 * counted.mean(dim=0)
        return torch.cat([signal, totals[:, :-1] / totals[:, -1:]])

    def apply(self, signal: Tensor, new_edge_share: float = 0.0) -> Iterator[Tensor]:
        """Yield each filter's response to `signal` [N, d], in the order of `names`.

        `new_edge_share` adds that share of the graph's weight, spread evenly over all pairs:
        random new edges, in expectation.
        """
        yield signal
        for aggregate, degree in self._views:
            extra = new_edge_share * degree.mean()
            root = (degree + extra).rsqrt()
            for after, before in [(root, root), (root.square(), None)]:
                response = signal
                for _ in range(2):
                    sent = response if before is None else response * before
                    received = aggregate(sent)
                    if new_edge_share:
                        received += extra * sent.mean(dim=0)
                    response = received.mul_(after)
                    yield response
