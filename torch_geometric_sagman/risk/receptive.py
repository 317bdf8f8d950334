"""How a model mixes nodes, read off from how it stretches the input manifold.

Message passing acts much like a blend of a few graph filters H. Two nodes that are neighbours
on the input manifold differ mainly in whom they listen to, so their squared output distance
is close to a sum over filters of gain * |H[p] - H[q]|^2. Fitting the gains tells the blend.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding

from ..linalg.filters import Filters
from ..linalg.graph import Graph
from ..linalg.indexing import scramble

# Wider blocks multiply no faster, and only take memory.
BLOCK_WIDTH = 64
_MAX_PAIRS = 2**15
_SCORING_STEPS, _UPDATES = 8, 25
# Nodes with the same neighbours are still this far apart, as a share of their leverage.
_TWIN_DISTANCE = 1e-3


class ReceptiveField(NamedTuple):
    """`gains` [filters] on the CPU sum to one, and `leverage` [filters, N] is each |H[p]|^2."""

    gains: Tensor
    leverage: Tensor


def fit_receptive_field(
    filters: Filters, pairs: Graph, signal: Tensor, *, num_probes: int, seed: int
) -> ReceptiveField:
    """Fit the gains to the distances in `signal` across `pairs`, which join the first nodes."""
    if pairs.num_edges > _MAX_PAIRS:
        lots = _random_bits(torch.arange(pairs.num_edges, device=pairs.device), seed)
        pairs = pairs.select_edges(lots % pairs.num_edges < _MAX_PAIRS)
    leverage = signal.new_zeros(len(filters.names), pairs.num_nodes, dtype=torch.float32)
    distances = pairs.weight.new_zeros(len(filters.names), pairs.num_edges)
    for probes in _probes(filters.canonical_order(signal.norm(dim=1)), num_probes, seed):
        for own, apart, response in zip(leverage, distances, filters.apply(probes), strict=True):
            scored = response[: pairs.num_nodes]
            own.add_(torch.linalg.vector_norm(scored, dim=1).square_())
            apart.add_(pairs.squared_lengths(scored))
    distances += _TWIN_DISTANCE * (leverage[:, pairs.first] + leverage[:, pairs.second])
    return ReceptiveField(fit_gains(distances, pairs.squared_lengths(signal)), leverage.double())


def two_hop_leverage(graph: Graph, *, num_probes: int, seed: int) -> Tensor:
    """Each node's leverage under two GCN hops, for when there is no model to fit."""
    filters = Filters({"undirected": graph.looped})
    wanted = filters.names.index("2-hop GCN, undirected")
    leverage = torch.zeros(graph.num_nodes, dtype=torch.float32, device=graph.device)
    for probes in _probes(filters.canonical_order(leverage), num_probes, seed):
        leverage += next(islice(filters.apply(probes), wanted, None)).square().sum(dim=1)
    return leverage


def fit_gains(inputs: Tensor, outputs: Tensor) -> Tensor:
    """Positive gains that make `gains @ inputs` the mean of `outputs`, scaled to sum to one.

    The spread of a squared distance grows with its mean, so this maximises a gamma likelihood, by
    Fisher scoring. Multiplicative updates solve each step, and share the gain fairly between
    filters that coincide.
    """
    both = torch.cat([inputs, outputs[None] + (1e-3 * outputs.mean()).clamp(min=1e-100)])
    gains = 1 / inputs.mean(dim=1).cpu().numpy()
    for _ in range(_SCORING_STEPS):
        scaled = both / (torch.from_numpy(gains[None]).to(inputs) @ inputs)
        normal = (scaled @ scaled.T).cpu().numpy()
        for _ in range(_UPDATES):
            gains = gains * normal[:-1, -1] / (normal[:-1, :-1] @ gains)
    return torch.from_numpy(gains / gains.sum())


def _probes(places: Tensor, count: int, seed: int) -> Iterator[Tensor]:
    """Panels of the Rademacher probes R of Hutchinson's estimator.

    R R' is the identity: exactly if there are as many probes as nodes, and else on average.
    """
    if len(places) <= count:
        yield torch.eye(len(places), dtype=torch.float32, device=places.device)
        return
    octets = torch.arange(256, device=places.device)
    signs = ((octets[:, None] >> octets[:8] & 1).float() * 2 - 1) / count**0.5
    for start in range(0, count, BLOCK_WIDTH):
        bits = _random_bits(places + start * len(places), seed).view(torch.uint8)
        yield embedding(bits.int(), signs).view(len(places), -1)[:, : count - start]


def _random_bits(numbers: Tensor, seed: int) -> Tensor:
    """64 for each number, the same on every device."""
    bits = scramble(scramble(numbers + 1) ^ seed)
    # The sign of a scrambled number is always +.
    return bits ^ (scramble(bits) << 32)
