"""Where the edges that can sway one row are."""

import torch
from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.typing import EdgeType

from ..graphs.forms import batch_view_of
from ..graphs.graph_set import GraphSet
from ..graphs.links import Links
from ..graphs.rows import Rows
from ..graphs.view import GraphView, Key


def relation_to_attack(rows: Rows, edge_type: EdgeType | str | None) -> Key:
    """Unless it is named, the only one that touches the rows, mirrors aside."""
    view = rows.example
    if edge_type is not None:
        return view.find_relation(edge_type)
    if isinstance(rows, Links) and rows.key in view.relations:
        return rows.key
    found: list[Key] = []
    for key in view.relations:
        touches = rows.level != "node" or rows.node_type in view.ends_of(key)
        if touches and (key not in view.mirrors or view.mirrors[key] not in found):
            found.append(key)
    return found[0] if len(found) == 1 else view.find_relation(None)


def graph_for(rows: Rows, target: int) -> tuple[GraphView, int]:
    """The graph that gives the target's outputs, and its row among them."""
    if isinstance(rows, GraphSet):
        # Twice, as a model that squeezes its outputs would garble a lone graph's.
        return batch_view_of(Batch.from_data_list([rows.data[target]] * 2)), 0
    return rows.example, target


def candidate_pairs(rows: Rows, target: int, view: GraphView, key: Key) -> Tensor:
    """[2, k]: at the node, at either end of the link, or anywhere in the graph."""
    types, relation = view.ends_of(key), view.relations[key]
    others = [torch.arange(size) for size in relation.size]
    if isinstance(rows, GraphSet):
        first, second = (each[: len(each) // 2] for each in others)
        pairs = torch.cartesian_prod(first, second).view(-1, 2).T
        return pairs[:, pairs[0] < pairs[1]] if relation.same_nodes else pairs
    anchors = [(rows.node_type, target)]
    if isinstance(rows, Links):
        anchors = list(zip(view.ends_of(rows.key), rows.ends[:, target].tolist(), strict=True))
    found = [torch.empty(2, 0, dtype=torch.long)]
    for name, node in anchors:
        if name == types[0]:
            found.append(torch.stack([torch.full_like(others[1], node), others[1]]))
        elif name == types[1]:
            found.append(torch.stack([others[0], torch.full_like(others[0], node)]))
    pairs = torch.cat(found, dim=1)
    return pairs[:, pairs[0] != pairs[1]] if relation.same_nodes else pairs
