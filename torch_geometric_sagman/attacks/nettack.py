"""Nettack (Zügner, Akbarnejad and Günnemann, 2018)."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from torch import Tensor
from typing_extensions import Unpack

from .._support.checks import check_integer, check_option
from ..graphs.forms import GraphLike
from ..graphs.view import Input
from ..linalg.sparse import Sparse
from ..running.bound import bind_model
from ..running.predictor import Model, ModelOptions
from .campaign import Campaign, Nodes
from .linearized import LinearizedGCN, Matrix
from .result import AttackResult, Flips
from .unnoticeable import DegreeTest, plausible_features


def nettack(
    model: Model,
    data: GraphLike,
    targets: Nodes,
    budget: Nodes | None = None,
    *,
    perturb: str = "structure",
    influencers: int = 0,
    degree_test: bool = True,
    cumulative: bool = False,
    labels: Tensor | None = None,
    progress: bool = True,
    **options: Unpack[ModelOptions],
) -> AttackResult:
    """Greedily make the flips that most lower each target's margin on a linearised GCN.

    That surrogate is fitted to the model's outputs; success is judged on the model itself.

    Args:
        model, data, progress, options: As in `analyze`. Nothing is changed.
        targets: Node ids or a boolean mask.
        budget: The most flips, for all targets or for each. By default, a target's degree or 1.
        perturb: `"structure"`, `"features"` (which must be binary) or `"both"`.
        influencers: 0 attacks the target directly. Otherwise the target's own edges and
            features stay, and those of up to this many of its neighbours change.
        degree_test: Allow only flips that keep the power law of the degrees.
        cumulative: Keep each target's flips for the next, and judge all on the final graph.
        labels: Each node's class, by default `data.y`. Without one, its predicted class.
    """
    check_option("perturb", perturb, ("structure", "features", "both"))
    influencers = check_integer("influencers", influencers, minimum=0)
    campaign = Campaign(bind_model(model, data, options), targets, budget, labels)
    attacker = _Nettack(campaign, perturb, influencers, degree_test)
    changing: Input = "edges" if perturb == "structure" else "features"
    return campaign.run(attacker, "surrogate", changing, cumulative, progress)


class _Move(NamedTuple):
    margin: float
    is_edge: bool
    node: int
    other: int


class _Nettack:
    def __init__(
        self, campaign: Campaign, perturb: str, influencers: int, degree_test: bool
    ) -> None:
        weight, messages = campaign.surrogate("`nettack`")
        view, self._labels = campaign.rows, campaign.truth.tolist()
        self._structure, self._influencers = perturb != "features", influencers
        self._x = None if perturb == "structure" else _binary(view.features)
        self._weight = weight.cpu().numpy().T
        self._clean = LinearizedGCN(
            view.flat.graph.matrix(1.0, diagonal=1.0).to_scipy(), messages.cpu().numpy().T
        )
        self._degree_test = DegreeTest(self._clean.degree.astype(int) - 1) if degree_test else None

    def __call__(self, target: int, budget: int, in_force: Flips) -> Flips:
        gcn, label = self._clean.copy(), self._labels[target]
        for first, second in in_force.edges.T.tolist():
            gcn.flip(first, second)
        earlier = [(node, feature) for node, feature in in_force.features.T.tolist()]
        for node, feature in earlier:
            self._flip_feature(gcn, node, feature)

        nodes = self._attacking_nodes(gcn, target, label)
        addable = (
            {} if self._x is None else {node: plausible_features(self._x, node) for node in nodes}
        )
        edges: list[tuple[int, int]] = []
        features: list[tuple[int, int]] = []
        for _ in range(budget):
            moves = [self._best_edge(gcn, target, label, node) for node in nodes if self._structure]
            moves += [
                self._best_feature(gcn, target, label, node, allowed, earlier + features)
                for node, allowed in addable.items()
            ]
            best = min(moves, default=None)
            # The rest of the budget is left if every allowed flip would help the target.
            if best is None or not best.margin < _margin(gcn.logits(target), label):
                break
            if best.is_edge:
                gcn.flip(best.node, best.other)
            else:
                self._flip_feature(gcn, best.node, best.other)
            (edges if best.is_edge else features).append((best.node, best.other))
        return Flips.of(edges, features)

    def _attacking_nodes(self, gcn: LinearizedGCN, target: int, label: int) -> list[int]:
        """The target, or the neighbours whose loss would hurt it most."""
        if not self._influencers:
            return [target]
        neighbors = np.setdiff1d(gcn.neighbors(target), target)
        without = _margin(gcn.logits_after_flips(target, target)[:, neighbors], label)
        return neighbors[without.argsort(kind="stable")[: self._influencers]].tolist()

    def _best_edge(self, gcn: LinearizedGCN, target: int, label: int, node: int) -> _Move:
        sign, degree = gcn.signs(node).astype(int), gcn.degree.astype(int) - 1
        # No node may be left without neighbours.
        allowed = (sign > 0) | ((degree > 1) & (degree[node] > 1))
        allowed[[node, target, *gcn.flipped_at(node)]] = False
        if self._degree_test is not None:
            allowed &= self._degree_test.allows(degree, node, sign)
        margin = np.where(allowed, _margin(gcn.logits_after_flips(target, node), label), np.inf)
        return _Move(float(margin.min()), True, node, int(margin.argmin()))

    def _best_feature(
        self,
        gcn: LinearizedGCN,
        target: int,
        label: int,
        node: int,
        addable: np.ndarray,
        flipped: list[tuple[int, int]],
    ) -> _Move:
        direction = self._directions(node)
        allowed = addable | (direction < 0)
        allowed[[feature for owner, feature in flipped if owner == node]] = False
        logits = gcn.logits(target)[:, None] + gcn.reach(target)[node] * direction * self._weight
        margin = np.where(allowed, _margin(logits, label), np.inf)
        return _Move(float(margin.min()), False, node, int(margin.argmin()))

    def _flip_feature(self, gcn: LinearizedGCN, node: int, feature: int) -> None:
        gcn.add_to_message(node, self._directions(node)[feature] * self._weight[:, feature])

    def _directions(self, node: int) -> Matrix:
        """+1 for the features that the node lacks and -1 for those it has."""
        assert self._x is not None
        return 1 - 2 * self._x[[node]].toarray().ravel()


def _margin(logits: Matrix, label: int) -> Matrix:
    return logits[label] - np.delete(logits, label, axis=0).max(axis=0)


def _binary(features: Any) -> sp.csr_array:
    x = features.to_scipy() if isinstance(features, Sparse) else None
    if isinstance(features, Tensor):
        x = sp.csr_array(features.cpu().numpy())
    if x is None or not np.isin(x.data, (0, 1)).all():
        raise ValueError(
            "Nettack can flip only features that are 0 or 1, and `data.x` is not so. "
            "Use `perturb='structure'`, or normalise the features inside the model."
        )
    return x
