"""Break any per-node value down by a property of the nodes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from .._support.checks import check_finite, check_integer, check_option, check_tensor, node_mask
from .._support.tables import Columns, Table, Tabular, table_of
from ..graphs.forms import GraphLike, view_of
from ..linalg import structure
from ..linalg.arrays import Floats, Integers
from ..tasks.targets import UNKNOWN, Targets, read_classes, without_unknown_class

Property = Literal["pagerank", "degree", "clustering", "core", "class"]

_STRUCTURE = {
    "pagerank": structure.pagerank,
    "degree": structure.degree,
    "clustering": structure.clustering,
    "core": structure.core_number,
}


@dataclass(frozen=True, eq=False, repr=False)
class Breakdown(Tabular):
    """One entry for each group, from the lowest value of the property to the highest.

    Attributes:
        by: The property.
        labels: The range of the property in each group, or its class.
        size: The number of nodes.
        mean: The mean of the values.
        accuracy: The share of right predictions; NaN without labels or predictions.
        group: [N], each node's group, or -1 if it is in none.
    """

    by: str
    labels: list[str]
    size: Tensor
    mean: Tensor
    accuracy: Tensor
    group: Tensor

    def _columns(self) -> Columns:
        return {
            self.by: self.labels,
            "nodes": self.size,
            "mean": self.mean,
            "accuracy": self.accuracy,
        }

    def _sections(self) -> list[str | Table]:
        return [table_of(self._columns())]


def breakdown(
    values: Tensor,
    data: GraphLike,
    by: Property | Tensor = "pagerank",
    *,
    predictions: Tensor | None = None,
    quantiles: int = 7,
    mask: Tensor | None = None,
) -> Breakdown:
    """Average `values` over groups of nodes.

    Args:
        values: [N], such as a study's `disagreement` or a result's `score`.
        data: The graph, read as undirected and unweighted. Its `y` gives the true classes.
        by: `"pagerank"`, `"degree"`, `"clustering"` (the local coefficient), `"core"` (the k-core
            number), `"class"`, or a property [N] of your own.
        predictions: Classes [N] or [runs, N], for each group's accuracy.
        quantiles: The number of groups of about equal size. Nodes with equal properties stay
            together, so there may be fewer. Each class is a group of its own.
        mask: A boolean mask or ids of the nodes to count.
    """
    view = view_of(data).as_plain("`breakdown`")
    num_nodes, quantiles = view.num_rows, check_integer("quantiles", quantiles, minimum=1)
    numbers = _per_node("values", values, num_nodes)
    chosen = node_mask("mask", mask, num_nodes).numpy()
    classes = Targets(view.y, num_nodes).classes
    classes = torch.full((num_nodes,), UNKNOWN) if classes is None else classes.cpu()
    right = np.full(num_nodes, np.nan)
    if predictions is not None:
        listed = torch.atleast_2d(check_tensor("predictions", predictions))
        runs = torch.stack([read_classes("predictions", run, num_nodes) for run in listed.cpu()])
        classes = without_unknown_class(classes, runs)
        right = (runs == classes).double().mean(dim=0).numpy()
    truth = classes.numpy()

    if isinstance(by, Tensor):
        by_name, trait = "value", _per_node("by", by, num_nodes)
    elif (by_name := check_option("by", by, (*_STRUCTURE, "class"))) == "class":
        chosen, trait = chosen & (truth >= 0), truth
    else:
        # Rounding lets nodes in like places tie.
        trait = _STRUCTURE[by](view.flat.graph.matrix(1.0).to_scipy()).astype(np.float32)
    if not chosen.any():
        raise ValueError("No node is left to count. Check `mask`, and `data.y` for classes.")

    group = np.full(num_nodes, -1)
    group[chosen], labels = cut(trait[chosen], None if by_name == "class" else quantiles)

    def mean_of(each: Floats, counted: np.ndarray) -> Tensor:
        totals = torch.from_numpy(np.bincount(group[counted], each[counted], len(labels)))
        sizes = torch.from_numpy(np.bincount(group[counted], minlength=len(labels)))
        return (totals / sizes).float()

    return Breakdown(
        by=by_name,
        labels=labels,
        size=torch.from_numpy(np.bincount(group[chosen])),
        mean=mean_of(numbers, chosen),
        accuracy=mean_of(right, chosen & (truth >= 0)),
        group=torch.from_numpy(group),
    )


def cut(trait: Floats, quantiles: int | None) -> tuple[Integers, list[str]]:
    """Each distinct value goes to the quantile in which the middle of its nodes falls."""
    distinct, position, counts = np.unique(trait, return_inverse=True, return_counts=True)
    middles = (counts.cumsum() - counts / 2) / len(trait)
    bins = distinct if quantiles is None else (middles * quantiles).astype(int)
    _, starts, group = np.unique(bins, return_index=True, return_inverse=True)
    ends = [[_short(each[0]), _short(each[-1])] for each in np.split(distinct, starts[1:])]
    return group[position], [" to ".join(dict.fromkeys(pair)) for pair in ends]


def _short(value: float) -> str:
    return str(int(value)) if value == int(value) else f"{value:.3g}"


def _per_node(name: str, values: Tensor, num_nodes: int) -> Floats:
    values = check_tensor(name, values).cpu().double()
    if values.shape != (num_nodes,):
        raise ValueError(
            f"`{name}` must hold one number for each of the {num_nodes} nodes, "
            f"got shape {list(values.shape)}."
        )
    check_finite(name, values)
    return values.numpy()
