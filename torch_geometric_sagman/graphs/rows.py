"""What the rows of a model's outputs stand for."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import torch
from torch import Tensor

from .._support.checks import check_device, node_mask
from .._support.precision import has_float64
from ..manifold.features import Features, TypedFeatures
from ..tasks.base import Level
from .flat import Flat

if TYPE_CHECKING:
    from .view import GraphView

Device: TypeAlias = torch.device | str | None


class Rows(ABC):
    """Nodes, links or graphs. Features know the user's data through this alone.

    Attributes:
        data: As the user gave it.
        example: A graph that the model runs on.
        node_type: The type of the rows, if they are typed nodes.
    """

    level: ClassVar[Level] = "node"
    data: Any
    example: "GraphView"
    node_type: str | None = None

    @property
    @abstractmethod
    def num_rows(self) -> int: ...

    @property
    @abstractmethod
    def y(self) -> Any:
        """The true values, in any form, or `None`."""

    @property
    @abstractmethod
    def flat(self) -> Flat:
        """A graph whose first nodes are the rows."""

    @property
    def features(self) -> Features | TypedFeatures | None:
        """Those of the nodes of `flat`."""
        return None

    @property
    def members(self) -> "Sequence[Rows]":
        """The groups of rows that each get manifolds of their own."""
        return [self]

    @property
    def stored_manifold(self) -> Any:
        return None

    def stored_mask(self, name: str) -> Tensor | None:
        """Such as `val_mask`, on the CPU, if the rows are nodes and each graph has one split."""
        if self.level != "node":
            return None
        masks = [each.example.nodes(each.node_type).get(name) for each in self.members]
        if not all(isinstance(each, Tensor) and each.dim() == 1 for each in masks):
            return None
        mask = torch.cat(masks).cpu()
        return node_mask(name, mask.bool() if len(mask) == self.num_rows else mask, self.num_rows)

    def check_features(self) -> None:
        _ = self.features

    def rows_of(self, member: "Rows") -> slice:
        return slice(None)

    def working_device(self, device: Device) -> torch.device:
        """The device asked for, or else that of the edges, if it has float64."""
        if device is not None:
            return check_device(device)
        return self.example.device if has_float64(self.example.device) else torch.device("cpu")

    def as_single(self, purpose: str) -> "GraphView":
        """The one refusal for features that work on the nodes of one graph."""
        raise ValueError(
            f"The outputs have a row for each {self.level}, but {purpose} is for nodes. "
            "Use `analyze` or `estimate_risk`."
        )
