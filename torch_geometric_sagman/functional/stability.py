"""How much predictions move under a perturbation, as functions of tensors."""

from torch import Tensor
from typing_extensions import Unpack

from ..tasks.reading import Reading, ReadingOptions
from .reading import Reduction, list_similarities, read_pair, reduce


def kld_stability(
    clean: Tensor,
    perturbed: Tensor,
    mask: Tensor | None = None,
    *,
    reduction: Reduction = "mean",
    **options: Unpack[ReadingOptions],
) -> Tensor:
    """KL(clean || perturbed) in nats. Lower is more stable. It is differentiable.

    A probability of exactly zero counts as 2 ** -149, so the value is always finite.

    Args:
        clean: Outputs [N, classes], or [N] for a binary classifier.
        perturbed: Outputs for the same nodes after a perturbation.
        mask: A boolean mask or ids of the nodes to count.
        reduction: `"mean"` or `"sum"` over nodes, or `"none"` for each node's value.
            The mean of no nodes is NaN.
        options: `return_type`, `multilabel`, `threshold` and `tolerance`, as in `Predictor`.
            For regression values and embeddings, the divergence is the squared distance.

    Example:
        >>> kld_stability(torch.tensor([[0.5, 0.5]]), torch.tensor([[0.9, 0.1]]))
        tensor(0.5108)
    """
    task, before, after = read_pair(clean, perturbed, mask, Reading(**options))
    return reduce(task.divergence(before, after), reduction, clean)


def cosine_stability(
    clean: Tensor,
    perturbed: Tensor,
    mask: Tensor | None = None,
    *,
    reduction: Reduction = "mean",
    **options: Unpack[ReadingOptions],
) -> Tensor:
    """The cosine of the two probability vectors. Higher is more stable.

    A row of zeros is the uniform distribution. The arguments are
    those of `kld_stability`.

    Example:
        >>> cosine_stability(torch.tensor([[1.0, 0.0]]), torch.tensor([[0.5, 0.5]]))
        tensor(0.7071)
    """
    task, before, after = read_pair(clean, perturbed, mask, Reading(**options))
    return reduce(task.similarity(before, after), reduction, clean)


def jaccard_stability(
    clean: Tensor, perturbed: Tensor, mask: Tensor | None = None, *, reduction: Reduction = "mean"
) -> Tensor:
    """The Jaccard similarity of a user's two lists of items. Higher is more stable.

    Args:
        clean, perturbed: Item ids [users, k], padded with -1. Two empty lists count as 1.
        mask, reduction: As in `kld_stability`.

    Example:
        >>> jaccard_stability(torch.tensor([[1, 2, 3]]), torch.tensor([[3, 4, -1]]))
        tensor(0.2500)
    """
    return reduce(list_similarities(clean, perturbed, mask), reduction, clean)
