"""Phase 1: node features as a few coordinates that do not depend on their units."""

from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..errors import ConvergenceError
from ..linalg.eigenpairs import descending_eigh, is_small
from ..linalg.graph import Graph
from ..linalg.indexing import count_of, places_of
from ..linalg.products import gram
from ..linalg.sparse import Operator, Sparse
from ..linalg.subspace import filtered_eigenpairs

Features: TypeAlias = Tensor | Sparse
# Each node type's features, by the number of its first node.
TypedFeatures: TypeAlias = dict[int, Features]

# Components with less of the variance than this are float32 rounding.
NEGLIGIBLE_VARIANCE = 1e-6


def propagated_components(
    features: Features,
    graph: Graph,
    count: int,
    *,
    hops: int,
    tolerance: float,
    max_iterations: int,
    seed: int,
) -> Tensor:
    """The leading principal components [N, at most count] of features spread over `hops`.

    Each column is first scaled to a range of one. Unlike a unit variance, that does not let
    the rarest words of a bag of words drown out the rest.
    """
    device = graph.device
    width, combine, correlate = scaled_products(features.to(device))
    if width == 0:
        return torch.empty(graph.num_nodes, 0, dtype=torch.float32, device=device)
    propagate = graph.looped.normalized().multiplier()

    def spread(values: Tensor) -> Tensor:
        for _ in range(hops):
            values = propagate(values)
        return values

    def project(axes: Tensor) -> Tensor:
        return _centered(spread(_centered(combine(axes))))

    if is_small(width, count):
        spread_out = project(torch.eye(width, dtype=torch.float32, device=device))
        variances, axes = descending_eigh(gram(spread_out, spread_out).cpu())
        return spread_out @ _leading(axes, variances, count).to(device)
    faint = max(1e-3, NEGLIGIBLE_VARIANCE / tolerance)
    variances, axes, residual = filtered_eigenpairs(
        lambda axes: correlate(_centered(spread(project(axes)))),
        width,
        count,
        lowest=0.0,
        # Faint components hardly move a distance, so they need not be as exact.
        residual_scale=lambda values: values.clamp(min=faint * float(values[0])),
        tolerance=tolerance,
        max_rounds=max_iterations,
        seed=seed,
        device=device,
    )
    if residual > tolerance:
        raise ConvergenceError.of("analysis of the features", residual, tolerance)
    return project(_leading(axes, variances, count))


def shared_columns(features: TypedFeatures, graph: Graph, count: int, **solver: Any) -> Tensor:
    """Set each type's leading components side by side. Other types' nodes get their mean, 0."""
    columns = [torch.empty(graph.num_nodes, 0, dtype=torch.float32, device=graph.device)]
    for start, block in features.items():
        alone = Graph.edgeless(len(block), graph.device)
        components = propagated_components(block, alone, count, hops=0, **solver)
        columns.append(pad(components, (0, 0, start, graph.num_nodes - start - len(block))))
    return torch.cat(columns, dim=1)


def _leading(axes: Tensor, variances: Tensor, count: int) -> Tensor:
    floor = NEGLIGIBLE_VARIANCE * max(float(variances[0]), 1.0)
    return axes[:, :count][:, : int((variances[:count] > floor).sum())].float().contiguous()


def scaled_products(features: Features) -> tuple[int, Operator, Operator]:
    """The number of varying columns, and products with them and with their transpose."""
    return _dense_products(features) if isinstance(features, Tensor) else _sparse_products(features)


def _dense_products(features: Tensor) -> tuple[int, Operator, Operator]:
    lowest, highest = features.amin(dim=0), features.amax(dim=0)
    if features.dtype == torch.float32 and (highest - lowest).isinf().any():
        return _dense_products(features.double())
    varies = highest > lowest
    scaled = (features - lowest).div_(highest - lowest).float()
    scaled = _centered(scaled if varies.all() else scaled[:, varies])
    return scaled.size(1), scaled.matmul, partial(gram, scaled)


def _sparse_products(features: Sparse) -> tuple[int, Operator, Operator]:
    # Hashed features leave most columns empty.
    used, columns = features.columns.unique(return_inverse=True)
    # Only a column with no zeros can sit far from the origin, and shifting it stays sparse.
    is_full, values = count_of(columns, len(used)) == len(features), features.values
    start = values.new_zeros(len(used)).scatter_(0, columns, values).mul_(is_full)
    lowest, highest = (start.scatter_reduce(0, columns, values, end) for end in ("amin", "amax"))
    varies = highest > lowest
    kept = places_of(varies[columns])
    values = (values - (lowest * is_full)[columns]) / (highest - lowest)[columns]
    columns, shape = (varies.cumsum(dim=0) - 1)[columns], (len(features), int(varies.sum()))
    scaled = Sparse.of_sorted(features.rows[kept], columns[kept], values[kept], shape)
    return scaled.width, scaled.multiplier(), scaled.transposed().multiplier()


def _centered(values: Tensor) -> Tensor:
    return values.sub_(values.mean(dim=0))
