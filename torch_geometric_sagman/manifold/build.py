"""Phases 1 and 2 in order: from a graph or a model's outputs to a manifold."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from .._support.precision import full_precision
from .._support.progress import Stages
from ..config import SAGMANConfig
from ..linalg.eigenpairs import Eigenpairs
from ..linalg.graph import Graph
from .decomposition import low_resistance_clusters
from .embedding import laplacian_eigenpairs, weighted_embedding
from .features import Features, TypedFeatures, propagated_components, shared_columns
from .knn import knn_graph
from .resistance import krylov_resistances, local_resistances
from .spaces import Points, Space
from .sparsify import sparsify

INPUT_STAGES = 4
OUTPUT_STAGES = 2

# As a share of the mean weight.
_LIGHTEST_EDGE = 1e-4


@dataclass(frozen=True)
class Manifold:
    """A connected sparse graph on the nodes, and the cluster of each node."""

    graph: Graph
    cluster: Tensor
    duplicate_share: float

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], duplicate_share: float) -> "Manifold":
        first, second = tensors["edge_index"].chunk(2, dim=1)[0].clone()
        weight, cluster = tensors["edge_weight"][: len(first)].double(), tensors["cluster"]
        return cls(Graph(len(cluster), first, second, weight), cluster, duplicate_share)

    @classmethod
    def of_copies(cls, num_nodes: int, device: torch.device) -> "Manifold":
        """A path, for nodes that cannot be told apart. No other has a `duplicate_share` of 1."""
        nodes = torch.arange(num_nodes, device=device)
        return cls(Graph.from_edges(num_nodes, nodes[:-1], nodes[1:]), torch.zeros_like(nodes), 1.0)

    def to_tensors(self) -> dict[str, Tensor]:
        """In PyG's form: every edge once, then all of them again in reverse."""
        graph, cluster = self.graph, self.cluster
        return {
            "edge_index": torch.cat([graph.ends, graph.ends.flip(0)], dim=1),
            "edge_weight": graph.weight.float().repeat(2),
            "inter_cluster": (cluster[graph.first] != cluster[graph.second]).repeat(2),
            "cluster": cluster.clone(),
        }


class EmbeddingReport(NamedTuple):
    dim: int
    eigengap: float
    residual: float
    spectrum: list[float]

    @classmethod
    def of(cls, spectrum: list[float], wanted: int, residual: float) -> "EmbeddingReport":
        """`spectrum` goes on to the first eigenvalue that is left out, if there is one."""
        eigengap = spectrum[wanted] / spectrum[wanted - 1] if spectrum[wanted:] else math.inf
        return cls(min(wanted, len(spectrum)), eigengap, residual, spectrum)


@full_precision()
def embed(
    graph: Graph,
    count: int,
    config: SAGMANConfig,
    on_iteration: Callable[[], object],
) -> Eigenpairs:
    return laplacian_eigenpairs(
        graph,
        count,
        normalized=config.laplacian == "normalized",
        on_iteration=on_iteration,
        **config.solver_settings(graph.num_nodes),
    )


@full_precision()
def build_input_manifold(
    graph: Graph,
    features: Features | TypedFeatures | None,
    num_scored: int,
    config: SAGMANConfig,
    stage: Stages,
) -> tuple[Manifold, EmbeddingReport]:
    """On the first `num_scored` nodes, with a root-mean-square radius of one in any units."""
    if num_scored < 2:
        return Manifold.of_copies(num_scored, graph.device), EmbeddingReport(0, math.inf, 0.0, [])
    with stage("spectral embedding"):
        pairs = embed(_without_feeble_cuts(graph), config.embedding_dim + 1, config, stage.refresh)
        spectrum = pairs.values.float().tolist()
        report = EmbeddingReport.of(spectrum, config.embedding_dim, pairs.residual)
    with stage("features"):
        points = _join(weighted_embedding(pairs, report.dim)[:num_scored], features, graph, config)
    if points.any():
        space, k, floor = Points(points), config.input_neighbors, config.input_floor
        manifold = _manifold_of(space, "input", k, floor, config, stage)
    else:
        manifold = Manifold.of_copies(num_scored, graph.device)
    # Rounded as it will be stored, so that a stored manifold gives the very same scores.
    weight = manifold.graph.weight.float().double()
    rounded = replace(manifold, graph=manifold.graph.with_weights(weight))
    return rounded, report


def build_output_manifold(
    space: Space, inputs: Graph, config: SAGMANConfig, stage: Stages
) -> Manifold:
    """Outputs come on a scale that does not depend on the model, so models are comparable."""
    also = inputs if config.join_input_pairs else None
    return _manifold_of(
        space, "output", config.output_neighbors, config.output_floor, config, stage, also
    )


def _without_feeble_cuts(graph: Graph) -> Graph:
    """Kernel weights can fall so low that the spectrum is lost in rounding. Raise those."""
    floor = _LIGHTEST_EDGE * graph.weight.mean()
    return (
        graph.with_weights(graph.weight.maximum(floor)) if (graph.weight < floor).any() else graph
    )


def _join(
    spectral: Tensor,
    features: Features | TypedFeatures | None,
    graph: Graph,
    config: SAGMANConfig,
) -> Tensor:
    if features is None or config.feature_dim == 0:
        return _unit_radius(spectral)
    solver = config.solver_settings(graph.num_nodes)
    if isinstance(features, dict):
        features = shared_columns(features, graph, config.feature_dim, **solver)
    if config.raw_features:
        dense = features.to(graph.device).to_dense()[: len(spectral)]
        return _unit_radius(torch.cat([spectral.double(), dense], dim=1))
    components = propagated_components(
        features, graph, config.feature_dim, hops=config.feature_hops, **solver
    )[: len(spectral)]
    return _unit_radius(torch.cat([_unit_radius(spectral), _unit_radius(components)], dim=1))


def _unit_radius(points: Tensor) -> Tensor:
    points -= points.mean(dim=0)
    return points.div_(float(points.norm(dim=1).square().mean().sqrt()) or 1.0)


def _manifold_of(
    space: Space,
    side: str,
    k: int,
    floor: float,
    config: SAGMANConfig,
    stage: Stages,
    also: Graph | None = None,
) -> Manifold:
    """The pairs of `also` are added to the sparsified graph, weighted like its own."""
    with stage(f"{side} neighbours"):
        graph, duplicate_share, floor = knn_graph(space, k, distance_floor=floor, seed=config.seed)
    with stage(f"{side} sparsifier"):
        krylov = partial(krylov_resistances, order=config.krylov_order, seed=config.seed)
        cluster = low_resistance_clusters(
            graph,
            krylov if config.resistance == "krylov" else local_resistances,
            levels=config.cluster_levels,
            diameter=config.cluster_diameter,
        )
        graph = sparsify(graph, cluster)
        if also is not None:
            graph = graph.union(also.with_weights(1 / (space.squared_lengths(also) + floor)))
        return Manifold(graph, cluster, duplicate_share)
