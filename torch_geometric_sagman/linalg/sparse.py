"""A sparse matrix in compressed rows, and its product with a block of vectors."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from .indexing import count_of, order_by, reciprocal, sum_by

# A linear map applied to each column of a matrix.
Operator = Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Sparse:
    """`starts` [rows + 1] and `columns` are in int32, which the products work on."""

    starts: Tensor
    columns: Tensor
    values: Tensor
    width: int

    @classmethod
    def of_entries(
        cls, rows: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, int]
    ) -> "Sparse":
        """The entries of a row keep their order. Repeats are kept too, and so add up."""
        order = order_by(rows)
        return cls.of_sorted(rows, columns[order], values[order], shape)

    @classmethod
    def of_sorted(
        cls, rows: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, int]
    ) -> "Sparse":
        starts = pad(count_of(rows, shape[0]).cumsum(dim=0), (1, 0))
        return cls(starts.int(), columns.int(), values, shape[1])

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def device(self) -> torch.device:
        return self.values.device

    @property
    def row_sizes(self) -> Tensor:
        return self.starts.diff().long()

    @property
    def rows(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.row_sizes, output_size=len(self.values))

    @cached_property
    def row_sums(self) -> Tensor:
        return sum_by(self.rows, self.values, len(self))

    def with_values(self, values: Tensor) -> "Sparse":
        return replace(self, values=values)

    def scaled(self, by_row: Tensor, by_column: Tensor | None = None) -> "Sparse":
        values = self.values * by_row[self.rows]
        return self.with_values(values if by_column is None else values * by_column[self.columns])

    def normalized(self) -> "Sparse":
        """D^-1/2 A D^-1/2, with empty rows for isolated nodes."""
        scale = reciprocal(self.row_sums.sqrt())
        return self.scaled(scale, scale)

    def transposed(self) -> "Sparse":
        return Sparse.of_entries(self.columns.long(), self.rows, self.values, self.shape[::-1])

    def split(self, rows: int) -> list["Sparse"]:
        """Consecutive slabs of so many rows, which share its entries."""
        if len(self) <= rows:
            return [self]
        slabs = []
        for first in range(0, len(self), rows):
            starts = self.starts[first : first + rows + 1]
            entries = slice(int(starts[0]), int(starts[-1]))
            slabs.append(
                Sparse(starts - starts[0], self.columns[entries], self.values[entries], self.width)
            )
        return slabs

    def is_close_to(self, other: "Sparse") -> bool:
        is_alike = torch.equal(self.starts, other.starts) and torch.equal(
            self.columns, other.columns
        )
        return is_alike and torch.allclose(self.values, other.values, rtol=1e-9, atol=0)

    def to(self, device: torch.device) -> "Sparse":
        return Sparse(
            self.starts.to(device), self.columns.to(device), self.values.to(device), self.width
        )

    def to_dense(self) -> Tensor:
        places = self.rows * self.width + self.columns
        return sum_by(places, self.values, len(self) * self.width).view(self.shape)

    def to_scipy(self) -> sp.csr_array:
        """For the work that is done on the host. It is a copy, without the zeros."""
        arrays = tuple(each.cpu().numpy() for each in (self.values, self.columns, self.starts))
        matrix = sp.csr_array(arrays, self.shape, copy=True)
        matrix.eliminate_zeros()
        return matrix

    def multiplier(self, dtype: torch.dtype = torch.float32) -> Operator:
        """The product with it, as a new array, by the quickest kernel for the precision."""
        starts, columns, values = self.starts, self.columns, self.values.to(dtype)
        if dtype == torch.float64:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
                return torch.sparse_csr_tensor(
                    starts, columns, values, self.shape, device=self.device, check_invariants=False
                ).matmul
        # An embedding bag is this very product, and it prefetches the rows that it will read.
        return lambda block: embedding_bag(
            columns,
            block.contiguous(),
            starts,
            mode="sum",
            per_sample_weights=values,
            include_last_offset=True,
        )
