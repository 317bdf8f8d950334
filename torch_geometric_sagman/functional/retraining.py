"""How much separately trained models differ (Klabunde and Lemmerich, 2022).

Each measure is a mean over all pairs of distinct runs, and lower is more stable.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from typing_extensions import Unpack

from .._support.checks import check_finite, check_tensor
from ..tasks.reading import Reading, ReadingOptions
from . import disagreement
from .reading import Reduction, Runs, in_form_of, read_judged, read_runs, reduce, row_disagreement


def prediction_disagreement(
    outputs: Runs,
    *,
    mask: Tensor | None = None,
    reduction: Reduction = "mean",
    **options: Unpack[ReadingOptions],
) -> Tensor:
    """The chance that two runs decide otherwise for a node.

    Args:
        outputs: [runs, N, classes], a list of the runs' outputs, or classes [runs, N].
        mask, reduction, options: As in `kld_stability`.

    Example:
        >>> prediction_disagreement(torch.tensor([[0, 1], [0, 1], [0, 2]]), reduction="none")
        tensor([0.0000, 0.6667])
    """
    values = row_disagreement(outputs, mask, Reading(**options))
    return reduce(values, reduction, outputs[0])


def probability_mae(
    outputs: Runs,
    *,
    mask: Tensor | None = None,
    reduction: Reduction = "mean",
    **options: Unpack[ReadingOptions],
) -> Tensor:
    """The absolute difference between two runs' probabilities, averaged over the classes.

    The arguments are those of `prediction_disagreement`.
    """
    return reduce(
        disagreement.node_mae(read_runs(outputs, mask, Reading(**options))), reduction, outputs[0]
    )


def symmetric_kld(
    outputs: Runs,
    *,
    mask: Tensor | None = None,
    reduction: Reduction = "mean",
    **options: Unpack[ReadingOptions],
) -> Tensor:
    """KL(p || q) + KL(q || p) between two runs, in nats.

    The arguments are those of `prediction_disagreement`.
    """
    values = disagreement.node_symmetric_kld(read_runs(outputs, mask, Reading(**options)))
    return reduce(values, reduction, outputs[0])


def normalized_disagreement(
    outputs: Runs,
    target: Tensor,
    *,
    mask: Tensor | None = None,
    **options: Unpack[ReadingOptions],
) -> Tensor:
    """Where disagreement lies between |a1 - a2| and min(1, 2 - a1 - a2), from 0 to 1.

    Those are the least and the most that two accuracies allow. They are equal when a run is
    always right, and the pair then counts as 0.

    Args:
        outputs, mask, options: As in `prediction_disagreement`.
        target: Each node's true class. Nodes with a negative one, or one beyond the outputs'
            classes, are left out.
    """
    counts = disagreement.pair_counts(*read_judged(outputs, target, mask, Reading(**options)))
    return in_form_of(disagreement.normalized_disagreement_of(counts), outputs[0])


def true_disagreement(
    outputs: Runs,
    target: Tensor,
    *,
    mask: Tensor | None = None,
    **options: Unpack[ReadingOptions],
) -> Tensor:
    """The chance that a second run disagrees where the first is right; NaN if none ever is.

    The arguments are those of `normalized_disagreement`.
    """
    counts = disagreement.counts_where_right(
        *read_judged(outputs, target, mask, Reading(**options))
    )
    return in_form_of(disagreement.conditional_disagreement(counts), outputs[0])


def false_disagreement(
    outputs: Runs,
    target: Tensor,
    *,
    mask: Tensor | None = None,
    **options: Unpack[ReadingOptions],
) -> Tensor:
    """The chance that a second run disagrees where the first is wrong; NaN if none ever is.

    The arguments are those of `normalized_disagreement`.
    """
    counts = disagreement.counts_where_wrong(
        *read_judged(outputs, target, mask, Reading(**options))
    )
    return in_form_of(disagreement.conditional_disagreement(counts), outputs[0])


def linear_cka(activations: Sequence[Tensor]) -> Tensor:
    """How alike the runs' activations of one layer are, from 0 to 1, up to rotation and scale.

    Args:
        activations: For each of two or more runs, [N, width]. The widths may differ.

    Example:
        >>> layer = torch.tensor([[0.0, 1.0], [2.0, 0.0], [3.0, 3.0]])
        >>> linear_cka([layer, 5 * layer.flip(1)])
        tensor(1.0000)
    """
    runs = [check_tensor("activations", run) for run in activations]
    if len(runs) < 2 or any(run.dim() < 2 or len(run) != len(runs[0]) for run in runs):
        raise ValueError(
            "`activations` must hold at least 2 runs, each of shape [nodes, width] over the same "
            f"nodes, got shapes {[list(run.shape) for run in runs[:5]]}."
        )
    for run in runs:
        check_finite("activations", run)
    return torch.tensor(disagreement.mean_cka([run.flatten(1) for run in runs]))
