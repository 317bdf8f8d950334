"""One function for each plot."""

from itertools import groupby
from typing import Literal

import numpy as np
import torch
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator, PercentFormatter
from torch import Tensor

from .._support.checks import check_option
from .._support.naming import Names
from ..decisions.review import ReviewPlan
from ..evaluation import Evaluation
from ..evaluation.groups import Breakdown
from ..linalg.arrays import Floats
from ..manifold.build import Manifold
from ..scoring.result import StabilityResult
from .layout import layout

_STABLE, _UNSTABLE, _QUIET = "#31688e", "#d1495b", "#9aa5b1"
_PALETTE = "coolwarm"
_SCATTERED_NODES = 5000
# Scores reach down to zero, which a logarithmic axis cannot show.
_DECADES = 8


def scores(result: StabilityResult, ax: Axes | None = None) -> Axes:
    """The distribution of the score, with the least stable 1% set off."""
    ax, values = _axes(ax), _positive(result.score)
    edges = np.geomspace(values.min() / 1.01, values.max() * 1.01, 60)
    cut = values[result.most_unstable()[-1]]
    ax.hist(values, edges.tolist(), color=_STABLE)
    ax.axvspan(cut, edges[-1], color=_UNSTABLE, alpha=0.25, lw=0, label="least stable 1%")
    ax.set(
        xscale="log",
        xlabel="Score (higher is less stable)",
        ylabel=f"{result.task.noun.capitalize()}s",
    )
    ax.legend(frameon=False, loc="upper left")
    return ax


def review(plan: ReviewPlan, ax: Axes | None = None) -> Axes:
    """The error among the rest against the share that is reviewed, beside that by confidence."""
    ax, (share, error, by_confidence) = _axes(ax), plan.curve
    ax.plot(share, error, color=_STABLE, label="by chance of error")
    if not by_confidence.isnan().all():
        ax.plot(share, by_confidence, "--", color=_QUIET, label="by the model's confidence")
    if plan.share_reviewed < 1:
        ax.plot(
            plan.share_reviewed, plan.error_bound, "o", color=_UNSTABLE, label="the plan's promise"
        )
    ax.set(xlabel="Share reviewed", ylabel="Error among the rest", xlim=(0, 1), ylim=(0, None))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False)
    return ax


def manifold(result: StabilityResult, ax: Axes | None = None) -> Axes:
    """A map of the input manifold, coloured by rank. Large graphs show the mean of each cell."""
    if result.graphs[1:]:
        raise ValueError("A map shows one graph. Pass one of `result.graphs`.")
    ax, (x, y) = _axes(ax), layout(Manifold.from_tensors(result.manifold, 0).graph).T
    share, style = _percentiles(result), {"cmap": _PALETTE, "vmin": 0, "vmax": 100, "linewidths": 0}
    if len(x) <= _SCATTERED_NODES:
        drawn: ScalarMappable = ax.scatter(x, y, np.clip(20_000 / len(x), 5, 60), share, **style)  # type: ignore[arg-type]
    else:
        drawn = ax.hexbin(x, y, share, gridsize=90, **style)  # type: ignore[arg-type]
    ax.figure.colorbar(drawn, ax=ax, label="Percentile of score (red is less stable)")
    ax.set_aspect("equal", "datalim")
    ax.set_axis_off()
    return ax


def neighborhood(
    result: StabilityResult,
    node: int,
    ax: Axes | None = None,
    *,
    k: int = 12,
    class_names: Names = None,
) -> Axes:
    """A node and the `k` manifold neighbours that the model sends furthest, at those distances."""
    ax, found = _axes(ax), result.explain(node, k=k)
    nodes = torch.cat([torch.tensor([found.node]), found.neighbors])
    lengths = found.distances.sqrt().numpy()
    reach = float(lengths.max(initial=0)) or 1.0
    angles = np.linspace(0, -2 * np.pi, len(lengths), endpoint=False)
    radii = 0.45 + 0.55 * lengths / reach
    ends = np.column_stack([-radii * np.sin(angles), radii * np.cos(angles)])
    colors = ScalarMappable(Normalize(0, reach), "plasma_r")
    spokes = [[(0, 0), end] for end in ends]
    ax.add_collection(
        LineCollection(spokes, colors=colors.to_rgba(lengths), lw=1 + 4 * lengths / reach)
    )
    for (x, y), each in zip([(0, 0), *ends], nodes.tolist(), strict=True):
        label = str(each)
        if result.kind == "classes":
            label += f"\n{result.task.describe_prediction(result.prediction[each], class_names)}"
        differs = (
            result.kind == "classes" and result.prediction[each] != result.prediction[nodes[0]]
        )
        box = {"boxstyle": "round", "fc": "white", "ec": _UNSTABLE if differs else _QUIET}
        weight = "bold" if each == found.node else "normal"
        ax.text(
            x, y, label, ha="center", va="center", size=8, weight=weight, bbox=box, parse_math=False
        )
    ax.figure.colorbar(colors, ax=ax, label="Distance between outputs")
    ax.set(xlim=(-1.2, 1.2), ylim=(-1.2, 1.2), aspect="equal")
    ax.set_axis_off()
    return ax


def spectrum(result: StabilityResult, ax: Axes | None = None) -> Axes:
    """The Laplacian's eigenvalues behind the embedding, and the gap to the first one left out."""
    values, kept = result.diagnostics.spectrum, result.diagnostics.embedding_dim
    if not values:
        raise ValueError("This result has no spectrum. For several graphs, pass one of `graphs`.")
    ax = _axes(ax)
    ax.plot(range(1, kept + 1), values[:kept], "o", ms=4, color=_STABLE, label="in the embedding")
    if values[kept:]:
        label = f"first left out: {result.diagnostics.eigengap:.3f} times the last"
        ax.plot(kept + 1, values[kept], "o", ms=5, color=_UNSTABLE, label=label)
    ax.set(xlabel="Rank of the non-zero eigenvalue", ylabel="Eigenvalue of the Laplacian")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    return ax


def curves(
    evaluation: Evaluation,
    ax: Axes | None = None,
    *,
    measure: Literal["kld", "cosine", "flip_rate", "accuracy"] = "kld",
) -> Axes:
    """The effect of each perturbation on stable and unstable nodes, as in the paper's Figure 3.

    Neighbouring trials of one class of perturbation are joined by lines.
    """
    labels = {"kld": "KLD", "cosine": "Cosine", "flip_rate": "Flip rate", "accuracy": "Accuracy"}
    label, ax = labels[check_option("measure", measure, list(labels))], _axes(ax)
    names, trials = list(evaluation.trials), list(evaluation.trials.values())
    families = [list(each) for _, each in groupby(range(len(names)), lambda at: trials[at].family)]
    for end, color in [("least", _UNSTABLE), ("most", _STABLE)]:
        for share, style in [("1%", "o-"), ("20%", ".:")]:
            band = f"{end} stable {share}"
            for places in families:
                values = [getattr(trials[at].bands[band], measure) for at in places]
                ax.plot(places, values, style, color=color, label=band if 0 in places else None)
    ax.set_xticks(range(len(names)), names, rotation=30, ha="right", parse_math=False)
    ax.set_ylabel(label)
    ax.legend(frameon=False)
    return ax


def history(result: StabilityResult, ax: Axes | None = None) -> Axes:
    """The spread of the score over the epochs, and the mean of the nodes that end least stable."""
    if not result.history:
        raise ValueError("This result has no history. Use `SAGMANCallback(every_n_epochs=...)`.")
    ax, epochs, worst = _axes(ax), list(result.history), result.most_unstable()
    values = [_positive(score) for score in result.history.values()]
    low, middle, high = np.transpose([np.percentile(each, [10, 50, 90]) for each in values])
    ax.fill_between(epochs, low, high, color=_STABLE, alpha=0.2, lw=0, label="middle 80%")
    ax.plot(epochs, middle, ".-", color=_STABLE, label="median")
    if all(len(each) == len(result.score) for each in values):
        means = [each[worst].mean() for each in values]
        ax.plot(epochs, means, ".-", color=_UNSTABLE, label="least stable 1% at the end")
    ax.set(yscale="log", xlabel="Epoch", ylabel="Score")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    return ax


def breakdown(groups: Breakdown, ax: Axes | None = None, *, label: str = "Mean") -> Axes:
    """Each group's mean as a bar, and its accuracy, where that is known, as a dot."""
    ax, places = _axes(ax), range(len(groups.labels))
    ax.bar(places, groups.mean.numpy(), color=_STABLE)
    step = len(places) // 20 + 1
    ax.set_xticks(places[::step], groups.labels[::step], rotation=30, ha="right")
    ax.set(xlabel=groups.by, ylabel=label)
    if not groups.accuracy.isnan().all():
        right = ax.twinx()
        right.plot(places, groups.accuracy.numpy(), "o", color=_UNSTABLE, markeredgecolor="white")
        right.set_ylim(0, 1.05)
        right.set_ylabel("Accuracy", color=_UNSTABLE)
        right.yaxis.set_major_formatter(PercentFormatter(1))
    return ax


def _axes(ax: Axes | None) -> Axes:
    return ax or plt.subplots(figsize=(6, 4), layout="constrained")[1]


def _positive(score: Tensor) -> Floats:
    return score.double().clamp(min=(float(score.max()) or 1.0) * 10**-_DECADES).numpy()


def _percentiles(result: StabilityResult) -> Floats:
    return result.score.argsort().argsort().double().numpy() * 100 / (len(result.score) - 1)
