"""A perturbation of a recommender's interactions."""

import numpy as np
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.typing import EdgeType

from .._support.checks import check_integer
from ..graphs.pairs import Pairs
from .base import Perturbation, scene_of
from .draws import Draws
from .edges import add_in_full, rewire
from .sampling import Additions, Budget


class RandomItemLinks(Perturbation):
    """Link users of a `HeteroData` to items that they do not have, drawn uniformly.

    An edge type that holds exactly the reverse edges gets the new ones too. New edges take the
    mean of each float attribute and the commonest value of each integer one.

    Args:
        count: The number of new items for each user.
        edge_type: The interactions, from users to items: a triple, or the relation's name.
        nodes: A mask or ids of the only users to link.
        seed: Starts a private sequence of draws. Unset, draws follow torch's global seed.
    """

    independent = True

    def __init__(
        self,
        count: int,
        edge_type: EdgeType | str,
        *,
        nodes: Tensor | None = None,
        seed: int | None = None,
    ) -> None:
        self.count, self.edge_type = check_integer("count", count, minimum=0), edge_type
        super().__init__(nodes, seed)

    def _perturb(self, data: HeteroData, stream: np.random.Generator) -> HeteroData:
        if not isinstance(data, HeteroData):
            raise TypeError(f"`data` must be one HeteroData, got {type(data).__name__}.")
        scene = scene_of(data)
        view = scene.view
        key = view.find_relation(self.edge_type)
        relation = view.relations[key]
        if relation.same_nodes:
            raise ValueError(f"`edge_type` must join two node types, got {key}.")
        # Budgets belong to targets, so the users are made the targets.
        to_users = Pairs(view.taken(key).ends.flip(0), relation.size[::-1], same_nodes=False)
        budget = Budget(self.count * self._chosen(scene, key[0], view.device), by_node=True)
        joined = add_in_full(Additions(to_users), budget, Draws(stream, view.device)).flip(0)
        return view.changed(rewire(view, key, joined[:, :0], joined, donors=None))
