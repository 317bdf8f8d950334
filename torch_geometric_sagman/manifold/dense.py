"""The three phases for `Stacks`, by dense solvers.

Ties aside, each graph gets the manifolds that it would alone, except that separate pieces are
joined at their closest members.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..config import SAGMANConfig
from ..linalg.forests import heaviest_forest
from ..linalg.graph import Graph
from ..linalg.indexing import count_of, first_places, reciprocal
from ..linalg.pencil import dense_eigenpairs
from .build import EmbeddingReport
from .decomposition import low_resistance_clusters
from .features import NEGLIGIBLE_VARIANCE
from .resistance import local_resistances
from .sparsify import sparsify
from .stacks import Stacks, at_pairs

# As a share of a graph's mean, a squared length below this is rounding.
_SAME_PLACE = 1e-11


class Manifolds(NamedTuple):
    """Those of all the graphs as one `graph`, and [graphs] each one's share of copies."""

    graph: Graph
    cluster: Tensor
    duplicate_shares: Tensor


def input_lengths(
    stacks: Stacks, graph: Graph, features: Tensor, config: SAGMANConfig
) -> tuple[Tensor, list[EmbeddingReport]]:
    """Phase 1, as the squared distance of each of `stacks.pairs`. `graph` is unweighted."""
    lengths, reports = [], []
    nullities = stacks.by_node(component_counts(stacks, graph)[stacks.owner])
    for adjacency, x, nullity in zip(
        stacks.adjacencies(graph), stacks.by_node(features), nullities, strict=True
    ):
        points, spectra = _embedding(adjacency, nullity[:, :1], config)
        reports += [EmbeddingReport.of(each, config.embedding_dim, 0.0) for each in spectra]
        if x.size(2) and config.feature_dim:
            points = torch.cat([points, _components(adjacency, x, config)], dim=2)
        gaps = torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist")
        lengths.append(at_pairs(gaps.square_() * reciprocal(_mean_square(points))))
    return torch.cat(lengths), reports


def manifolds_of(
    stacks: Stacks,
    lengths: Tensor,
    k: int,
    floor: float,
    config: SAGMANConfig,
    also: Graph | None = None,
) -> Manifolds:
    """Phase 2. The pairs of `also` are added after sparsifying."""
    pairs, owner = stacks.pairs, stacks.owner[stacks.pairs.first]
    shares = lengths * reciprocal(stacks.mean(pairs, lengths))[owner]
    is_copy = shares < _SAME_PLACE
    copies = stacks.owner[pairs.second[is_copy].unique()]
    shares, lengths = shares.masked_fill(is_copy, 0), lengths.masked_fill(is_copy, 0)
    is_near = torch.cat([at_pairs(_nearest(each, k)) for each in stacks.matrices(shares)])
    near = pairs.select_edges(is_near)
    if near.num_components > len(stacks.sizes):
        ends = near.components[pairs.first], near.components[pairs.second]
        apart = ends[0] != ends[1]
        nearness = 1 / (1 + shares[apart])
        is_near[apart] = heaviest_forest(
            near.num_components, ends[0][apart], ends[1][apart], nearness
        )
        near = pairs.select_edges(is_near)

    floors = floor * stacks.mean(near, lengths[is_near])
    weight = 1 / (lengths + floors.where(floors > 0, 1)[owner])
    near = near.with_weights(weight[is_near])
    # In units of each graph's own median resistance, one limit serves them all.
    unit = stacks.median(near, local_resistances(near))[stacks.owner[near.first]]
    cluster = low_resistance_clusters(
        near.with_weights(near.weight * unit),
        local_resistances,
        levels=config.cluster_levels,
        diameter=config.cluster_diameter,
    )
    graph = sparsify(near, cluster)
    if also is not None:
        graph = graph.union(also.with_weights(weight[stacks.places_of(also)]))
    return Manifolds(graph, cluster, count_of(copies, len(stacks.sizes)) / stacks.counts.double())


def distortion_eigenpairs(
    stacks: Stacks, inputs: Graph, outputs: Graph, count: int
) -> tuple[Tensor, Tensor, float]:
    """Phase 3: values [graphs, count] and vectors [N, count], zero-padded, and the residual."""
    values, vectors, residuals = [], [], []
    for adjacencies in zip(stacks.adjacencies(inputs), stacks.adjacencies(outputs), strict=True):
        # Holding the first node at zero leaves a definite problem.
        above, below = (_laplacian(each)[:, 1:, 1:] for each in adjacencies)
        found, grounded, residual = dense_eigenpairs(above, below, count)
        missing = count - found.size(1)
        values.append(pad(found, (0, missing)))
        vectors.append(pad(grounded, (0, missing, 1, 0)).flatten(0, 1))
        residuals.append(residual)
    return torch.cat(values), torch.cat(vectors), float(torch.stack(residuals).max())


def component_counts(stacks: Stacks, graph: Graph) -> Tensor:
    firsts = first_places(graph.components, graph.num_components)
    return count_of(stacks.owner[firsts], len(stacks.sizes))


def _embedding(
    adjacency: Tensor, nullity: Tensor, config: SAGMANConfig
) -> tuple[Tensor, list[list[float]]]:
    """With each graph's smallest eigenvalues other than zero, to the first that is left out."""
    laplacian = _laplacian(adjacency)
    if config.laplacian == "normalized":
        laplacian = _normalized(laplacian, adjacency.sum(dim=2))
    values, vectors = torch.linalg.eigh(laplacian)
    rank = torch.arange(values.size(1), device=values.device) - nullity
    weights = values.rsqrt().where((rank >= 0) & (rank < config.embedding_dim), 0)
    spectra = [
        each[skipped:][: config.embedding_dim + 1]
        for each, (skipped,) in zip(values.float().tolist(), nullity.tolist(), strict=True)
    ]
    return _unit_radius(vectors * weights[:, None]), spectra


def _components(adjacency: Tensor, x: Tensor, config: SAGMANConfig) -> Tensor:
    looped = adjacency + torch.eye(adjacency.size(1), device=x.device)
    hop = _normalized(looped, looped.sum(dim=2))
    spread = _centered(x.double()) * reciprocal((x.amax(dim=1) - x.amin(dim=1)).double())[:, None]
    spread = _centered(hop.matrix_power(config.feature_hops) @ spread)
    variances, axes = torch.linalg.eigh(spread @ spread.mT)
    counts = variances > NEGLIGIBLE_VARIANCE * variances[:, -1:].clamp(min=1)
    scores = axes * variances.where(counts, 0).sqrt()[:, None]
    return _unit_radius(scores[..., -config.feature_dim :])


def _nearest(shares: Tensor, k: int) -> Tensor:
    """Mark the pairs in which one is among the other's k nearest."""
    nodes = torch.arange(shares.size(1), device=shares.device)
    # Ties go to the next nodes round a ring, so that no copy becomes a hub.
    ahead = (nodes - nodes[:, None]) % len(nodes)
    keys = shares.add(ahead, alpha=_SAME_PLACE).masked_fill_(ahead == 0, math.inf)
    chosen = keys.topk(min(k, len(nodes) - 1), largest=False).indices
    is_near = torch.zeros_like(shares, dtype=torch.bool).scatter_(2, chosen, True)
    return is_near | is_near.mT


def _laplacian(adjacency: Tensor) -> Tensor:
    return adjacency.sum(dim=2).diag_embed() - adjacency


def _normalized(matrices: Tensor, degree: Tensor) -> Tensor:
    scale = reciprocal(degree.sqrt())
    return matrices * scale[:, None] * scale[..., None]


def _centered(points: Tensor) -> Tensor:
    return points - points.mean(dim=1, keepdim=True)


def _mean_square(points: Tensor) -> Tensor:
    return points.square().sum(dim=(1, 2), keepdim=True) / points.size(1)


def _unit_radius(points: Tensor) -> Tensor:
    return _centered(points) * reciprocal(_mean_square(_centered(points)).sqrt())
