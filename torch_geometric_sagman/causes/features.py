"""Search for the single features that pull a decision furthest."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from ..graphs.edits import Edit, Entry
from ..graphs.view import GraphView, Key
from ..running.sites import Site
from .gradients import Slopes

_BISECTIONS = 5
_SAMPLED_ROWS = 4096


class Columns:
    """The range of each column of one node type's `x`. No change leaves that range."""

    def __init__(self, x: Tensor) -> None:
        self._x = _as_matrix(x)
        if self._x.is_sparse:
            columns, values = self._x.indices()[1], self._x.values().double()
            # A column with an entry that is not stored includes zero.
            is_full = columns.bincount(minlength=x.size(1)) == len(x)
            extremes = [
                values.new_zeros(x.size(1))
                .masked_fill(is_full, initial)
                .scatter_reduce(0, columns, values, reduction)
                for reduction, initial in [("amin", torch.inf), ("amax", -torch.inf)]
            ]
        else:
            extremes = [self._x.amin(dim=0), self._x.amax(dim=0)]
        self.lowest, self.highest = (extreme.cpu().double() for extreme in extremes)

    @cached_property
    def commonest(self) -> Tensor:
        """[columns], the mode of each column. For a sparse `x` it is the value nearest to zero."""
        if self._x.is_sparse:
            return torch.zeros_like(self.lowest).clamp(self.lowest, self.highest)
        sample = self._x[:: len(self._x) // _SAMPLED_ROWS + 1]
        return sample.T.cpu().contiguous().double().mode(dim=1).values

    def is_integer(self, column: int) -> bool:
        """Return whether all values of `column` are whole numbers."""
        if self._x.is_sparse:
            return not self._x.values()[self._x.indices()[1] == column].double().frac().any()
        return not self._x[:, column].double().frac().any()


class Trial(NamedTuple):
    """An `entry` that was `old`, and the `values` that the model gave with it."""

    entry: Entry
    old: float
    values: Tensor


def columns_of(view: GraphView) -> dict[Key, Columns]:
    features = {name: view.nodes(name)["x"] for name in view.feature_types}
    return {name: Columns(x) for name, x in features.items() if isinstance(x, Tensor) and x.numel()}


def strongest_features(
    site: Site, slopes: Slopes, columns: dict[Key, Columns], count: int, trials: int
) -> list[Trial]:
    """Those that take most from the decision's lead, each with the least change that ends it."""
    guesses = [
        each for name in columns for each in _guesses(site, name, slopes, columns[name], trials)
    ]
    guesses = sorted(guesses, key=lambda each: -each[0])[:trials]
    if not guesses or not count:
        return []
    values = site.run([Edit(entries=(entry,)) for _, entry, _ in guesses])
    leads, clean_lead = (
        site.lead(values).tolist(),
        float(site.lead(site.bound.clean[site.target, None])),
    )
    order = sorted(
        (at for at, lead in enumerate(leads) if lead < clean_lead), key=leads.__getitem__
    )
    best = [Trial(*guesses[at][1:], values[at]) for at in order[:count]]
    return _least_changes(site, best, columns)


def _guesses(
    site: Site, name: Key, slopes: Slopes, columns: Columns, count: int
) -> list[tuple[float, Entry, float]]:
    """At the target's own nodes: to the extreme that the gradient favours, or the commonest."""
    own = sorted({node for node_type, node in site.anchors if node_type == name})
    nodes = (
        torch.tensor(own, dtype=torch.long)
        if site.anchors
        else torch.arange(site.view.counts[name])
    )
    x = _get_dense_rows(site.view.nodes(name)["x"], nodes)
    if name in slopes.features:
        slope = _get_dense_rows(slopes.features[name], nodes)
        goal = columns.highest.where(slope > 0, columns.lowest)
        gain = slope * (goal - x)
    else:
        goal = columns.commonest.expand_as(x)
        gain = (goal - x).abs() / (columns.highest - columns.lowest).clamp(min=1e-30)
    guesses = []
    candidates = (gain > 0).nonzero()
    order = gain[gain > 0].argsort(descending=True, stable=True)
    for row, column in candidates[order[:count]].tolist():
        entry = Entry(name, int(nodes[row]), column, float(goal[row, column]))
        guesses.append((float(gain[row, column]), entry, float(x[row, column])))
    return guesses


def _least_changes(site: Site, trials: list[Trial], columns: dict[Key, Columns]) -> list[Trial]:
    """By bisections that share their runs. Codes have no values in between."""
    least = list(trials)
    # For each that overturns the decision, the nearest value at which it is known to hold.
    holds = {
        at: trial.old
        for at, trial in enumerate(trials)
        if site.view.nodes(trial.entry.node_type)["x"].is_floating_point()
        and site.overturns(trial.values[None])
    }
    for _ in range(_BISECTIONS):
        halfway = {at: _halfway(least[at].entry, value, columns) for at, value in holds.items()}
        entries = {at: entry for at, entry in halfway.items() if entry is not None}
        if not entries:
            break
        found = site.run([Edit(entries=(entry,)) for entry in entries.values()])
        for at, values, overturns in zip(entries, found, site.overturns(found), strict=True):
            if overturns:
                least[at] = Trial(entries[at], least[at].old, values)
            else:
                holds[at] = entries[at].value
    return least


def _halfway(entry: Entry, value: float, columns: dict[Key, Columns]) -> Entry | None:
    middle = (value + entry.value) / 2
    middle = float(round(middle)) if columns[entry.node_type].is_integer(entry.column) else middle
    return None if middle in (value, entry.value) else entry._replace(value=middle)


def _as_matrix(x: Tensor) -> Tensor:
    """Return `x` as [nodes, columns], in coalesced COO layout if it is a sparse matrix."""
    x = x.detach()
    if x.layout != torch.strided and x.dim() == 2 and not x.dense_dim():
        return x.to_sparse_coo().coalesce()
    return x.to_dense().reshape(len(x), x.shape[1:].numel())


def _get_dense_rows(x: Tensor, index: Tensor) -> Tensor:
    return _as_matrix(x).index_select(0, index.to(x.device)).to_dense().cpu().double()
