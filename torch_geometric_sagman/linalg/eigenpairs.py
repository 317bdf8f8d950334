"""What the eigensolvers return, and the steps they share."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

# Up to this order a dense solver is both quicker and exact.
_DENSE_ORDER = 256
_NUMPY_ORDER = 24


class Eigenpairs(NamedTuple):
    """`values` [k] on the CPU, `vectors` [N, k], and the largest relative residual among them."""

    values: Tensor
    vectors: Tensor
    residual: float


def block_size(count: int) -> int:
    """Spare vectors keep a cluster of eigenvalues at the cut from stalling convergence."""
    return count + max(count // 4, 2)


def is_small(order: int, count: int) -> bool:
    return order <= max(_DENSE_ORDER, 4 * block_size(count))


def random_block(order: int, width: int, seed: int) -> Tensor:
    """Drawn on the CPU, so that every device starts from the same vectors."""
    generator = torch.Generator().manual_seed(seed)
    return torch.rand(order, width, generator=generator, dtype=torch.float32).sub_(0.5)


def descending_eigh(matrix: Tensor) -> tuple[Tensor, Tensor]:
    values, vectors = torch.linalg.eigh(matrix.double())
    return values.flip(0), vectors.flip(1)


def orthonormalizer(gram: Tensor) -> Tensor:
    """Coefficients that make vectors with this Gram matrix orthonormal, less dependent ones."""
    return _orthonormalizer(gram.double(), torch.finfo(gram.dtype).eps, torch)


def ritz_pairs(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """For `matrices` A and G, solve A c = value * G c where G is not singular, largest first.

    Only their upper triangles are read. The pairs are on the CPU; none if a matrix holds NaN.
    """
    both: Any = matrices.to("cpu", torch.float64)
    # NumPy has less overhead, but past this order it wakes threads that then hold up torch's.
    library: Any = np if matrices.size(1) <= _NUMPY_ORDER else torch
    both = library.asarray(both)
    both = library.nan_to_num(both) * library.isfinite(both).all()
    projected, gram = library.triu(both) + library.triu(both, 1).swapaxes(1, 2)
    basis = _orthonormalizer(gram, torch.finfo(matrices.dtype).eps, library)
    values, rotation = library.linalg.eigh(basis.T @ -projected @ basis)
    return torch.as_tensor(-values), torch.as_tensor(basis @ rotation)


def _orthonormalizer(gram: Any, rounding: float, library: Any) -> Any:
    squares = gram.diagonal()
    scale = (squares > 0) * squares.clip(min=1e-300) ** -0.5
    values, vectors = library.linalg.eigh(scale[:, None] * gram * scale)
    dependent = int((values <= 100 * rounding * values[-1]).sum())
    return scale[:, None] * vectors[:, dependent:] * values[dependent:] ** -0.5


def fix_signs(vectors: Tensor) -> Tensor:
    """Make each column's third moment positive, a rule that ignores the order of the rows."""
    return vectors * torch.where(vectors.pow(3).sum(dim=0) < 0, -1, 1)
