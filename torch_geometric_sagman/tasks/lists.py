"""Top-k lists."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .._support.checks import check_number
from .._support.naming import Names, read_names
from .._support.precision import has_float64
from ..manifold.overlap import jaccard_similarities, membership
from ..manifold.spaces import Sets, Space
from .base import SmoothTask, Task
from .reading import Reading
from .targets import Targets
from .vectors import Embedding

# The distance at which a third of the items are others.
_DEFAULT_TOLERANCE = 0.5


@dataclass(frozen=True, kw_only=True, repr=False)
class Lists(Task):
    """Sets of item ids under Jaccard distance, which change when that passes `tolerance`."""

    kind = "recommendations"

    @classmethod
    def suits(cls, outputs: Tensor, targets: Targets, reading: Reading) -> bool:
        """Whole numbers that never repeat within a row are ids, and no classifier's."""
        if reading.return_type is not None or reading.says_decisions:
            return reading.return_type == "top_k"
        if outputs.dtype not in (torch.int32, torch.int64) or outputs.dim() != 2:
            return False
        ordered = outputs.sort(dim=1).values
        repeats = (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)
        return outputs.size(1) > 1 and not repeats.any()

    @classmethod
    def of(cls, outputs: Tensor, targets: Targets, reading: Reading, name: str) -> "Lists":
        tolerance = check_number("tolerance", reading.tolerance or _DEFAULT_TOLERANCE, maximum=1)
        return cls(return_type="top_k", tolerance=tolerance)

    def read(self, outputs: Tensor, name: str = "outputs") -> Tensor:
        if outputs.dim() != 2 or outputs.is_floating_point() or outputs.dtype == torch.bool:
            raise ValueError(
                f"`{name}` must hold integer item ids of shape [users, k], got {outputs.dtype} of "
                f"shape {list(outputs.shape)}. From scores, take `scores.topk(k).indices`."
            )
        return outputs.long()

    def signal(self, values: Tensor) -> Tensor:
        return _sets(values).hashes().double()[:, None] / 2**40

    def space(self, values: Tensor, power: float) -> Space:
        return _sets(values)

    def divergence(self, clean: Tensor, values: Tensor) -> Tensor:
        return 1 - self.similarity(clean, values)

    def similarity(self, clean: Tensor, values: Tensor) -> Tensor:
        members = membership(clean.cpu().numpy(), values.cpu().numpy())
        return torch.from_numpy(jaccard_similarities(*members)).to(
            values.device if has_float64(values.device) else "cpu"
        )

    def decide(self, values: Tensor) -> Tensor:
        return values.clone()

    def leads(self, values: Tensor, decision: Tensor) -> Tensor:
        return self._limit - self.divergence(decision, values)[:, None]

    def name_predictions(self, prediction: Tensor, rows: Tensor, names: Names) -> list[str]:
        listed = read_names("class_names", names, int(prediction.max()) + 1, exact=False)
        name = str if listed is None else listed.__getitem__
        return [
            ", ".join(name(item) for item in row if item >= 0) for row in prediction[rows].tolist()
        ]

    def smoothed(self, clean: Tensor) -> tuple[SmoothTask, Callable[[Tensor], Tensor]]:
        """One number, whose square is the distance from the clean list."""
        task = Embedding(return_type="embedding", tolerance=self._limit**0.5)
        return task, lambda values: self.divergence(clean.to(values.device), values).sqrt()[:, None]

    @property
    def _limit(self) -> float:
        return self.tolerance if isinstance(self.tolerance, float) else _DEFAULT_TOLERANCE

    def _describe(self) -> str:
        return "a list of items"


def _sets(lists: Tensor) -> Sets:
    return Sets(membership(lists.cpu().numpy())[0], lists.device)
