"""Perturbations of node features."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from .._support.checks import check_finite, check_number, check_option, check_tensor
from .._support.limits import check_memory
from .._support.precision import has_float64
from ..graphs.view import GraphView, Key
from ..linalg.slabs import by_slab
from .base import Perturbation, scene_of
from .draws import Draws


class FeaturePerturbation(Perturbation):
    """Changes `x`, for one type of node or for each that has it."""

    independent = True

    def __init__(self, node_type: str | None, nodes: Tensor | None, seed: int | None) -> None:
        self.node_type = node_type
        super().__init__(nodes, seed)

    @abstractmethod
    def _draw(self, x: Tensor, chosen: Tensor | None, draws: Draws) -> Tensor:
        """The new `x`, in which only the `chosen` rows differ; all may if that is `None`."""

    def _perturb(self, data: Data, stream: np.random.Generator) -> Data:
        scene, changes = scene_of(data), {}
        for key in self._node_types(scene.view):
            x = check_tensor("data.x", scene.view.nodes(key)["x"])
            check_finite("data.x", x if x.layout == torch.strided else _entries(x).values())
            chosen = None if self.nodes is None else self._chosen(scene, key, x.device)
            changes[key] = {"x": self._draw(x, chosen, Draws(stream, x.device))}
        return scene.view.changed(changes)

    def _node_types(self, view: GraphView) -> list[Key]:
        keys = list(view.counts)
        if self.node_type is not None or self.nodes is not None:
            keys = [check_option("node_type", self.node_type or view.node_type, keys)]
        if not (keys := [key for key in keys if key in view.feature_types]):
            raise ValueError(
                "`data.x` is not set, so there are no features to perturb. Perturb edges."
            )
        return keys


class GaussianFeatureNoise(FeaturePerturbation):
    """Add independent Gaussian noise to every entry of `data.x`.

    Sparse features come back dense, and zeros and ones as floats. Other integers may be ids, and
    are refused.

    Args:
        std: The standard deviation of the noise.
        relative: Measure `std` in standard deviations of each column, not in its units.
        node_type: In a `HeteroData`, the one type to change; by default all that have features.
        nodes: A mask or ids of the only nodes to perturb.
        seed: Starts a private sequence of draws. Unset, draws follow torch's global seed.
    """

    def __init__(
        self,
        std: float,
        *,
        relative: bool = False,
        node_type: str | None = None,
        nodes: Tensor | None = None,
        seed: int | None = None,
    ) -> None:
        self.std = check_number("std", std)
        self.relative = relative
        super().__init__(node_type, nodes, seed)

    def _draw(self, x: Tensor, chosen: Tensor | None, draws: Draws) -> Tensor:
        check_memory("Noise on every entry of `data.x`", 4 * x.numel(), "Use `FeatureMasking`.")
        _check_not_ids(x)
        x = x.to_dense()
        x = x if x.is_floating_point() else x.float()
        noise = draws.normal(x).mul_(self.std * _deviations(x) if self.relative else self.std)
        if chosen is not None:
            noise[~chosen] = 0
        return noise.add_(x)


class _EntryPerturbation(FeaturePerturbation):
    def __init__(
        self,
        rate: float,
        *,
        node_type: str | None = None,
        nodes: Tensor | None = None,
        seed: int | None = None,
    ) -> None:
        self.rate = check_number("rate", rate, maximum=1)
        super().__init__(node_type, nodes, seed)


class FeatureMasking(_EntryPerturbation):
    """Set each entry of `data.x` to zero with probability `rate`, independently.

    The other arguments, and the refusal of ids, are those of `GaussianFeatureNoise`.
    """

    def _draw(self, x: Tensor, chosen: Tensor | None, draws: Draws) -> Tensor:
        _check_not_ids(x)
        # Drawing only for non-zero entries gives dense and sparse features the same draw.
        if x.layout == torch.strided:
            present = x != 0
            zeroed = present.masked_scatter(
                present, draws.uniform(int(present.count_nonzero())) < self.rate
            )
            return x.masked_fill(_in_rows(zeroed, chosen), 0)
        entries = _entries(x)
        index = entries.indices()
        zeroed = draws.uniform(index.size(1)) < self.rate
        values = entries.values().masked_fill(
            zeroed if chosen is None else zeroed & chosen[index[0]], 0
        )
        masked = torch.sparse_coo_tensor(index, values, x.shape, check_invariants=False)
        return masked.coalesce().to_sparse(layout=x.layout)


class FeatureResampling(_EntryPerturbation):
    """With probability `rate`, replace each entry of `data.x` by that of a random node.

    It keeps every column's values and type, so it suits ids and codes for categories. The other
    arguments are those of `GaussianFeatureNoise`.
    """

    def _draw(self, x: Tensor, chosen: Tensor | None, draws: Draws) -> Tensor:
        check_memory("Resampling every entry of `data.x`", 8 * x.numel(), "Use `FeatureMasking`.")
        dense = x.to_dense().clone()
        rows, *columns = _in_rows(draws.uniform(*x.shape) < self.rate, chosen).nonzero().T
        dense[(rows, *columns)] = dense[(draws.integers(len(x), len(rows)), *columns)]
        return dense if x.layout == torch.strided else dense.to_sparse(layout=x.layout)


def _deviations(x: Tensor) -> Tensor:
    """Of each column. Two passes by slabs are several times quicker than `std`."""
    mean, wide = x.mean(dim=0), torch.float64 if has_float64(x.device) else torch.float32

    def squares(rows: Tensor) -> Tensor:
        return (rows - mean).to(wide).square_().sum(dim=0, keepdim=True)

    return by_slab(squares, x, width=2 * mean.numel()).sum(dim=0).div_(len(x)).sqrt_().to(x.dtype)


def may_be_ids(x: Tensor) -> bool:
    """Integers other than 0 and 1."""
    values = x if x.layout == torch.strided else _entries(x).values()
    return not x.is_floating_point() and bool(((values != 0) & (values != 1)).any())


def _check_not_ids(x: Tensor) -> None:
    if may_be_ids(x):
        raise ValueError(
            f"`data.x` holds integers ({x.dtype}), which may be ids that noise or zeros would turn "
            "into other ids. Use `FeatureResampling`, or if they are counts, `data.x.float()`."
        )


def _entries(x: Tensor) -> Tensor:
    return x.to_sparse_coo().coalesce()


def _in_rows(marked: Tensor, chosen: Tensor | None) -> Tensor:
    return marked if chosen is None else marked & chosen.view(-1, *[1] * (marked.dim() - 1))
