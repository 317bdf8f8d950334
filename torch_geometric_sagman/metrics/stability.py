"""Metrics of how much outputs move under a perturbation."""

from torch import Tensor

from ..functional.reading import list_similarities, read_pair
from .base import NodeMetric


class KLDStability(NodeMetric):
    """The mean over nodes of KL(clean || perturbed), in nats. Lower is more stable.

    Args:
        reduction: `"mean"`, `"sum"`, or `"none"` for every node's value in the order seen,
            rank by rank under DDP.
        kwargs: The `options` of `kld_stability`, and those of `torchmetrics.Metric`.

    Example:
        >>> KLDStability()(torch.tensor([[0.5, 0.5]]), torch.tensor([[0.9, 0.1]]))
        tensor(0.5108)
    """

    higher_is_better = False

    def update(self, clean: Tensor, perturbed: Tensor, mask: Tensor | None = None) -> None:
        """Add a batch of nodes. See `kld_stability` for the arguments."""
        reading = self._resolve_reading([clean, perturbed])
        task, before, after = read_pair(clean, perturbed, mask, reading)
        self._add(task.divergence(before, after))


class CosineStability(NodeMetric):
    """The mean over nodes of the cosine of two probability vectors. Higher is more stable.

    The arguments are those of `KLDStability`.
    """

    higher_is_better = True
    plot_upper_bound = 1.0

    def update(self, clean: Tensor, perturbed: Tensor, mask: Tensor | None = None) -> None:
        """Add a batch of nodes. See `cosine_stability` for the arguments."""
        reading = self._resolve_reading([clean, perturbed])
        task, before, after = read_pair(clean, perturbed, mask, reading)
        self._add(task.similarity(before, after))


class JaccardStability(NodeMetric):
    """The mean over users of the Jaccard similarity of two top-k lists. Higher is more stable.

    It takes `reduction`, as `KLDStability` does, and the options of any `Metric`.
    """

    higher_is_better = True
    plot_upper_bound = 1.0

    def update(self, clean: Tensor, perturbed: Tensor, mask: Tensor | None = None) -> None:
        """Add a batch of users. See `jaccard_stability` for the arguments."""
        self._add(list_similarities(clean, perturbed, mask))
