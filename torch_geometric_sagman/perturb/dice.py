"""The perturbation that works against the classes."""

import torch
from torch import Tensor
from torch_geometric.typing import EdgeType

from ..graphs.view import Key
from .base import Scene
from .draws import Draws
from .edges import EdgePerturbation, add_in_full, additions_to
from .sampling import Budget, sample_removals


class DICE(EdgePerturbation):
    """Disconnect internally, connect externally (Waniek et al., 2018).

    Half of the budget, rounded down, removes edges within a class. The rest, and any removals
    for which there are too few such edges, adds edges between classes.

    Args:
        labels: A class for each node, by default `data.y`. Where it is drawn for a model, as in
            `estimate_risk`, predictions stand in for labels that are missing or negative.
            Otherwise such nodes have no class, and their edges do not change.
        count, rate, edge_type, nodes, seed: As in `RandomEdgeAddition`.
    """

    def __init__(
        self,
        *,
        count: int | None = None,
        rate: float | None = None,
        labels: Tensor | None = None,
        edge_type: EdgeType | str | None = None,
        nodes: Tensor | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(count=count, rate=rate, edge_type=edge_type, nodes=nodes, seed=seed)
        self.labels = None if labels is None else torch.as_tensor(labels).detach().cpu().clone()

    def _draw(self, scene: Scene, key: Key, budget: Budget, draws: Draws) -> tuple[Tensor, Tensor]:
        view, pairs = scene.view, scene.view.relations[key].pairs
        source_type, target_type = view.ends_of(key)
        classes = _classes_by_type(scene, self.labels)
        groups = classes[source_type], classes[target_type]
        source, target = groups[0][pairs.ends[0]], groups[1][pairs.ends[1]]
        internal = pairs.ends[:, (source == target) & (source >= 0)]
        removals = (budget.counts // 2).minimum(budget.spending(pairs, internal))
        parted = sample_removals(pairs, internal, budget._replace(counts=removals), draws)
        rest = budget._replace(counts=budget.counts - removals)
        return parted, add_in_full(additions_to(view, key, groups), rest, draws)


def _classes_by_type(scene: Scene, labels: Tensor | None) -> dict[Key, Tensor]:
    """Nodes of the other types take the commonest class among their neighbours that have one."""
    view, ids = scene.view, slice(None) if scene.node_ids is None else scene.node_ids
    if view.node_type not in view.counts:
        raise ValueError(
            "DICE needs the classes of one type of node. Use it with a model and its `node_type`, "
            "or use `RandomEdgeAddition` and `RandomEdgeRemoval`."
        )
    own = scene.classes(labels)[ids].to(view.device)
    known = own[own >= 0]
    if not bool((known != known[:1]).any()):
        raise ValueError("DICE needs two classes, but there are fewer. Use `RandomEdgeRemoval`.")
    classes = {view.node_type: own}
    for key, relation in [*view.relations.items()] * len(view.counts):
        for side in (0, 1):
            giver, taker = view.ends_of(key)[side], view.ends_of(key)[1 - side]
            if giver in classes and taker not in classes:
                given = classes[giver][relation.index[side]]
                classes[taker] = _commonest(relation.index[1 - side], given, view.counts[taker])
    return {
        name: classes.get(name, own.new_full((count,), -1)) for name, count in view.counts.items()
    }


def _commonest(nodes: Tensor, classes: Tensor, num_nodes: int) -> Tensor:
    """For each node the commonest of its non-negative `classes`, or -1."""
    width = int(classes.max()) + 2 if len(classes) else 1
    pairs, votes = (nodes * width + classes)[classes >= 0].unique(return_counts=True)
    best = nodes.new_full((num_nodes,), -1)
    best.scatter_reduce_(0, pairs // width, votes * width + pairs % width, "amax")
    return best.where(best < 0, best % width)
