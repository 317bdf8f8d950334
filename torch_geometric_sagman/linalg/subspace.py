"""The largest eigenpairs of a symmetric matrix, from float32 products alone."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .eigenpairs import Eigenpairs, block_size, orthonormalizer, random_block, ritz_pairs
from .products import LINE_WIDTH, gram
from .slabs import by_slab, slab_entries
from .sparse import Operator, Sparse

# A filter that lifts one direction by more than this loses the others to float32 rounding.
_MAX_GAIN = 1e4
_MAX_DEGREE = 32


def filtered_eigenpairs(
    matrix: Sparse | Operator,
    order: int,
    count: int,
    *,
    lowest: float,
    residual_scale: Callable[[Tensor], Tensor],
    tolerance: float,
    max_rounds: int,
    seed: int,
    device: torch.device,
    deflate: Operator = lambda vectors: vectors,
    deflated_value: float = -math.inf,
) -> Eigenpairs:
    """Run Chebyshev-filtered subspace iteration. The caller must check the residual.

    Args:
        matrix: The matrix, or a function that applies it.
        order: Its number of rows.
        count: The number of eigenpairs wanted.
        lowest: A lower bound on the spectrum.
        residual_scale: Maps eigenvalues to the size that their residuals are relative to.
        tolerance: The relative residual at which to stop.
        max_rounds: The most filters to apply.
        seed: Seeds the first block.
        device: Where `matrix` works, and where the vectors are returned. The values are on the CPU.
        deflate: Removes eigenvectors that are known and unwanted.
        deflated_value: Their eigenvalue.
    """
    width = LINE_WIDTH * math.ceil(block_size(count) / LINE_WIDTH)
    block = deflate(random_block(order, width, seed).to(device))
    product = _Product(matrix, block)
    for rounds_left in range(max_rounds, -1, -1):
        values, block, image = _rayleigh_ritz(product.whole, block)
        norms = image.addcmul_(block, values.to(block), value=-1).square_().sum(dim=0).sqrt().cpu()
        residual = float((norms / residual_scale(values))[:count].max())
        if residual <= tolerance or not rounds_left:
            break
        top, last = float(values[0]), float(values[:count][-1])
        chebyshev = _Chebyshev(lowest, max(float(values[-1]), lowest + 1e-4 * (top - lowest)))
        enough = chebyshev.degree_for(2 * residual / tolerance, at=last) + 1
        degree = min(enough, chebyshev.degree_for(_MAX_GAIN, at=top), _MAX_DEGREE)
        # Rounding brings deflated vectors back, and the filter lifts them most of all.
        interval = chebyshev.degree_for(_MAX_GAIN, at=max(top, deflated_value))
        block = chebyshev.apply(product, block, degree, deflate, interval)
    return Eigenpairs(values[:count], block[:, :count], residual)


def _rayleigh_ritz(matrix: Operator, block: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the best eigenvalues and vectors in the block's span, and the vectors' image."""
    # Householder QR would be slower; float64 keeps the Gram matrix of a filtered block accurate.
    overlaps = by_slab(_gram_in_float64, block, width=2 * block.size(1)).sum(dim=0)
    block = block @ orthonormalizer(overlaps.cpu()).to(block)
    image = matrix(block)
    values, rotation = ritz_pairs(torch.stack([gram(block, image), gram(block, block)]))
    rotation = rotation.to(block)
    return values, block @ rotation, image @ rotation


def _gram_in_float64(rows: Tensor) -> Tensor:
    rows = rows.double()
    return gram(rows, rows)[None]


class _Product:
    """With a sparse matrix it is made by slabs of rows, each used while it is in the cache."""

    def __init__(self, matrix: Sparse | Operator, block: Tensor) -> None:
        if isinstance(matrix, Sparse):
            self.whole, self._rows = matrix.multiplier(), slab_entries(block) // block.size(1)
            self._slabs = [each.multiplier() for each in matrix.split(self._rows)]
        else:
            self.whole, self._rows, self._slabs = matrix, len(block), [matrix]

    def add_to(self, total: Tensor, block: Tensor, scale: float, shift: float) -> None:
        """total += scale * (matrix - shift * I) block."""
        parts = [each.split(self._rows) if self._slabs[1:] else [each] for each in (total, block)]
        for slab, its_total, its_block in zip(self._slabs, *parts, strict=True):
            its_total.add_(slab(block), alpha=scale).sub_(its_block, alpha=scale * shift)


class _Chebyshev:
    """The polynomials that stay within 1 on an interval and grow fastest above it."""

    def __init__(self, start: float, end: float) -> None:
        self.center, self.radius = (start + end) / 2, (end - start) / 2

    def degree_for(self, gain: float, at: float) -> int:
        growth = math.acosh(max((at - self.center) / self.radius, 1 + 1e-9))
        return max(int(math.acosh(gain) / growth), 1)

    def apply(
        self, product: _Product, block: Tensor, degree: int, deflate: Operator, interval: int
    ) -> Tensor:
        """Filter `block`, which is overwritten. The result has either sign."""
        previous, current = torch.zeros_like(block), block
        for step in range(degree):
            if step and step % interval == 0:
                previous, current = deflate(previous), deflate(current)
            # With the signs + + - - on successive terms, the recurrence only adds, in place.
            slope = (-1) ** step * (2 if step else 1) / self.radius
            product.add_to(previous, current, slope, self.center)
            previous, current = current, previous
        return deflate(current)
