"""The largest eigenpairs of A v = value * L v, where L is a graph's Laplacian."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..errors import ConvergenceError
from .eigenpairs import Eigenpairs, block_size, is_small, random_block, ritz_pairs
from .graph import Graph
from .indexing import first_places, places_of
from .multigrid import approximate_inverse
from .products import gram, null_space_remover
from .slabs import slab_entries
from .sparse import Operator

# Vectors, and their images under A and L.
_Block = tuple[Tensor, ...]

# Past this ratio of eigenvalues, running products and momentum carry too much rounding.
_WIDE_SPREAD = {torch.float32: 1e2, torch.float64: 1e6}
# Float32 is several times quicker. It is tried for tolerances from this one up, for so long.
_ROUGH_TOLERANCE, _ROUGH_ITERATIONS = 1e-3, 80
_FLOAT32_ROUNDING = torch.finfo(torch.float32).eps


def largest_pencil_eigenpairs(
    numerator: Callable[[torch.dtype], Operator],
    graph: Graph,
    count: int,
    *,
    tolerance: float,
    max_iterations: int,
    seed: int,
    stage: str,
    on_iteration: Callable[[], object] = lambda: None,
) -> Eigenpairs:
    """Solve by LOBPCG, preconditioned with a multigrid cycle for L.

    `numerator(dtype)` applies A, which must be symmetric, positive semidefinite, and zero on
    vectors that are constant on each component. Those vectors are excluded exactly, not by
    threshold. The eigenvectors have v' L v = 1 and sum to zero on each component. A residual is
    |A v - value * L v| / value, in the norm of L's inverse as the cycle approximates it.
    """
    if is_small(graph.num_nodes, count):
        pairs = _solved_densely(numerator(torch.float64), graph, count)
    else:
        width = min(block_size(count), graph.num_nodes - graph.num_components)
        start = random_block(graph.num_nodes, width, seed).to(graph.device)
        attempts = {torch.float64: max_iterations}
        if tolerance >= _ROUGH_TOLERANCE:
            attempts = {torch.float32: min(_ROUGH_ITERATIONS, max_iterations)} | attempts
        for dtype, iterations in attempts.items():
            solver = _Solver(numerator(dtype), graph, dtype)
            pairs = solver.run(start.to(dtype), count, tolerance, iterations, on_iteration)
            if pairs.residual <= tolerance:
                break
    if not pairs.residual <= tolerance:
        raise ConvergenceError.of(stage, pairs.residual, tolerance)
    return pairs


class _Solver:
    """Tall blocks stay on the graph's device. The small matrices are solved on the host."""

    def __init__(self, numerator: Operator, graph: Graph, dtype: torch.dtype) -> None:
        self._numerator, self._laplacian = numerator, graph.laplacian.multiplier(dtype)
        self._center = null_space_remover(graph, torch.ones_like(graph.degree), dtype)
        self._solve = approximate_inverse(graph, dtype)
        self._degree = graph.degree.to(dtype)[None]

    def run(
        self,
        start: Tensor,
        count: int,
        tolerance: float,
        max_iterations: int,
        on_iteration: Callable[[], object],
    ) -> Eigenpairs:
        # The best vectors, their momentum and their steps side by side. Under them are their images
        # under A and L, which combine without new sparse products.
        width = start.size(1)
        span = start.new_zeros(3, len(start), 3 * width)
        best, momentum, newest = (each.unbind() for each in span.split(width, dim=2))
        (vectors, *images), slabs = (
            span,
            span.flatten(0, 1).split(slab_entries(span) // span.size(2)),
        )
        self._fill(best, self._center(start))
        residual, is_active = math.inf, torch.ones_like(start[0])
        for iteration in range(max_iterations):
            on_iteration()
            values, coefficients = ritz_pairs(torch.stack([gram(vectors, each) for each in images]))
            if len(values) < width:
                break
            values, coefficients = values[:width], coefficients[:, :width].to(start)
            # The momentum is the part of the new vectors that is not the old ones.
            moves = pad(coefficients[width:] * is_active, (0, 0, width, 0))
            coefficients = torch.cat([coefficients, moves], dim=1)
            for slab in slabs:
                slab[:, : 2 * width] = slab @ coefficients
            largest, *_, smallest = values.tolist()
            if largest > _WIDE_SPREAD[start.dtype] * smallest:
                self._fill(best, best[0].clone())
                torch._foreach_zero_(momentum)
            steps, norms = self._steps(best, values)
            # Reading the norms makes the host wait, which weighs more on quick iterations.
            if iteration % 2 or start.dtype == torch.float64:
                residual = float(norms[:count].max())
            if (iteration == 1 or residual <= tolerance) and self._is_coarse(best[0], tolerance):
                return Eigenpairs(torch.empty(0), start[:, :0], math.inf)
            if residual <= tolerance:
                # Only fresh products count: the running ones gather rounding.
                self._fill(best, self._center(best[0]))
                steps, norms = self._steps(best, values)
                if (residual := float(norms[:count].max())) <= tolerance:
                    return Eigenpairs(values[:count], best[0][:, :count].clone(), residual)
            # Converged vectors rest, as their steps would be mostly rounding.
            is_active = norms > tolerance / 2
            # Near a feeble cut, a step is mostly a vector already found, which would hide the rest.
            steps.addmm_(best[0], gram(best[2], steps), alpha=-1)
            self._fill(newest, steps.mul_(is_active))
        return Eigenpairs(torch.empty(0), start[:, :0], residual)

    def _fill(self, block: _Block, vectors: Tensor) -> None:
        torch._foreach_copy_(block, [vectors, self._numerator(vectors), self._laplacian(vectors)])

    def _steps(self, block: _Block, values: Tensor) -> tuple[Tensor, Tensor]:
        """L's approximate inverse applied to each residual, and the residuals' norms."""
        _, above, below = block
        residuals = torch.addcdiv(below, above, values.to(above), value=-1)
        steps = self._center(self._solve(residuals))
        return steps, residuals.mul_(steps).sum(dim=0).abs_().sqrt_()

    def _is_coarse(self, vectors: Tensor, tolerance: float) -> bool:
        """Whether float32 would not do, since L v is a difference of terms as large as D v."""
        if vectors.dtype == torch.float64:
            return False
        return _FLOAT32_ROUNDING * float(self._degree.mm(vectors.square()).max()) > tolerance


def dense_eigenpairs(above: Tensor, below: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """For a stack of definite problems: the largest values, their vectors, the worst residual."""
    factor, failed = torch.linalg.cholesky_ex(below)
    identity = torch.eye(below.size(-1), dtype=below.dtype, device=below.device)
    whitening = torch.linalg.solve_triangular(factor, identity, upper=False).nan_to_num(0, 0, 0)
    values, rotation = torch.linalg.eigh(whitening @ above @ whitening.mT)
    values, vectors = values.flip(-1)[..., :count], whitening.mT @ rotation.flip(-1)[..., :count]
    residuals = whitening @ (above @ vectors / values.unsqueeze(-2) - below @ vectors)
    return values, vectors, residuals.norm(dim=-2).max().masked_fill(failed.any(), math.inf)


def _solved_densely(numerator: Operator, graph: Graph, count: int) -> Eigenpairs:
    # Holding one node of each component at zero leaves a definite problem with the same spectrum.
    grounds = first_places(graph.components, graph.num_components)
    free = places_of(torch.ones_like(graph.components).index_fill_(0, grounds, 0))
    identity = torch.eye(graph.num_nodes, dtype=torch.float64, device=graph.device)
    above, below = numerator(identity)[free][:, free], graph.laplacian.to_dense()[free][:, free]
    values, grounded, residual = dense_eigenpairs(above, below, count)
    center = null_space_remover(graph, torch.ones_like(graph.degree), torch.float64)
    return Eigenpairs(values.cpu(), center(identity[:, free] @ grounded), float(residual))
