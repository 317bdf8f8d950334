"""A symmetric approximation to the inverse of a Laplacian, by algebraic multigrid.

As in LAMG (Livne and Brandt, 2012), nodes of low degree are eliminated exactly, and the others
are merged with their neighbours.
"""

import torch
from torch import Tensor

from .forests import heaviest_neighborhoods
from .graph import Graph
from .indexing import first_places, order_by, places_of, reciprocal, scramble, sum_by
from .sparse import Operator, Sparse

_DENSE_NODES = 400
# Eliminating is worth a level if it removes this share of the nodes.
_THIN_SHARE = 0.15
# Merging goes on until this share of the edges is left, so that levels get cheaper quickly.
_EDGES_LEFT = 0.4
# Or until a round leaves this share of the nodes.
_STALLED = 0.7
# A cluster is tight if its nodes' degrees add up to this many times its own.
_TIGHT = 3.0
_DAMPING = 0.8
# A correction that is constant on each cluster falls short, as its steps cost energy.
_OVERSHOOT = 1.4


def approximate_inverse(graph: Graph, dtype: torch.dtype) -> Operator:
    """For blocks that sum to zero on each component. Solutions may be off by a constant on each."""
    if graph.num_nodes <= _DENSE_NODES:
        return _dense_inverse(graph, dtype)
    is_eliminated = _thin_and_apart(graph)
    if int(is_eliminated.sum()) >= _THIN_SHARE * graph.num_nodes:
        return _by_elimination(graph, is_eliminated, dtype)
    return _by_merging(graph, dtype)


def _dense_inverse(graph: Graph, dtype: torch.dtype) -> Operator:
    """Grounding one node of each component leaves a definite matrix with the same solutions."""
    grounds = first_places(graph.components, graph.num_components)
    diagonal = graph.degree.clone()
    diagonal[grounds] += diagonal[grounds].where(diagonal[grounds] > 0, 1)
    inverse = torch.linalg.inv_ex(graph.matrix(-graph.weight, diagonal).to_dense()).inverse
    return ((inverse + inverse.T) / 2).to(dtype).matmul


def _thin_and_apart(graph: Graph) -> Tensor:
    """Mark nodes with at most two neighbours, of which no two are joined."""
    is_thin = graph.num_neighbors <= 2
    both = places_of(is_thin[graph.first] & is_thin[graph.second])
    first, second = graph.first[both], graph.second[both]
    salt = graph.num_nodes
    gives_way = first.where(scramble(first + salt) < scramble(second + salt), second)
    return is_thin.index_fill_(0, gives_way, False)


def _by_elimination(graph: Graph, is_eliminated: Tensor, dtype: torch.dtype) -> Operator:
    """By the Schur complement, in which the two edges of a node become one in series."""
    kept, number = places_of(~is_eliminated), (~is_eliminated).cumsum(dim=0) - 1
    own = (reciprocal(graph.degree) * is_eliminated).to(dtype)[:, None]
    if not len(kept):
        return own.mul
    is_cut = is_eliminated[graph.first] | is_eliminated[graph.second]
    cut, rest = graph.select_edges(is_cut), graph.select_edges(~is_cut)
    nodes = cut.first.where(is_eliminated[cut.first], cut.second)
    order = order_by(nodes)
    neighbors = number[cut.first + cut.second - nodes][order]
    nodes, weight = nodes[order], cut.weight[order]
    share = weight / graph.degree[nodes]

    pairs = places_of(nodes[:-1] == nodes[1:])
    coarse = Graph.from_edges(
        len(kept),
        torch.cat([number[rest.first], neighbors[pairs]]),
        torch.cat([number[rest.second], neighbors[pairs + 1]]),
        torch.cat([rest.weight, weight[pairs] * share[pairs + 1]]),
        repeats="sum",
    )
    interpolation = Sparse.of_entries(
        torch.cat([kept, nodes]),
        torch.cat([number[kept], neighbors]),
        torch.cat([share.new_ones(len(kept)), share]),
        (graph.num_nodes, len(kept)),
    )
    interpolate, restrict = (
        each.multiplier(dtype) for each in (interpolation, interpolation.transposed())
    )
    coarse_solve = approximate_inverse(coarse, dtype)
    return lambda block: interpolate(coarse_solve(restrict(block))).addcmul_(own, block)


def _by_merging(graph: Graph, dtype: torch.dtype) -> Operator:
    """Solve between clusters, with a step of damped Jacobi before and after."""
    nodes = torch.arange(graph.num_nodes, device=graph.device)
    clusters, coarse = _coarsened(graph)
    ones, shape = torch.ones_like(graph.degree), (coarse.num_nodes, graph.num_nodes)
    restrict = Sparse.of_entries(clusters, nodes, ones, shape).multiplier(dtype)
    laplacian, coarse_solve = graph.laplacian.multiplier(dtype), approximate_inverse(coarse, dtype)
    jacobi = (_DAMPING * reciprocal(graph.degree)).to(dtype)[:, None]

    def solve(block: Tensor) -> Tensor:
        guess = jacobi * block
        correction = coarse_solve(restrict(laplacian(guess).sub_(block)))
        guess.sub_(correction.index_select(0, clusters), alpha=_OVERSHOOT)
        return guess.addcmul_(jacobi, laplacian(guess).sub_(block), value=-1)

    return solve


def _coarsened(graph: Graph) -> tuple[Tensor, Graph]:
    """Merge each node with its heaviest neighbour, and then the clusters likewise."""
    clusters, coarse, links = torch.arange(graph.num_nodes, device=graph.device), graph, graph
    while True:
        _, merged = heaviest_neighborhoods(links.num_nodes, links.first, links.second, links.weight)
        clusters, coarse = merged[clusters], coarse.contract(merged, int(merged.max()) + 1)
        is_small = (
            coarse.num_edges <= _EDGES_LEFT * graph.num_edges or coarse.num_nodes <= _DENSE_NODES
        )
        if is_small or coarse.num_nodes > _STALLED * links.num_nodes:
            return clusters, coarse
        # Jacobi steps on single nodes cannot move a tight clump, so it must stay a node of its own.
        volume = sum_by(clusters, graph.degree, coarse.num_nodes)
        is_loose = volume < _TIGHT * coarse.degree
        links = coarse.with_weights(
            coarse.weight * (is_loose[coarse.first] & is_loose[coarse.second])
        )
