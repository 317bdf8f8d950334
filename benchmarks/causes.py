"""`counterfactuals` beside trying every edge, and beside GNNExplainer."""

import argparse

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.utils import to_undirected

from torch_geometric_sagman import CounterfactualExplainer, counterfactuals
from torch_geometric_sagman.graphs.edits import Edge, Edit
from torch_geometric_sagman.graphs.forms import view_of

from .cases import load_case
from .tables import print_table, timed

DEVELOPMENT = [("cora", "GCN"), ("cora", "GAT"), ("cora", "ResGIN"), ("texas", "GCN")]
HELD_OUT = [
    ("citeseer", "GCN"),
    ("citeseer", "GAT"),
    ("cora_ml", "GraphSAGE"),
    ("cora_ml", "APPNP"),
    ("actor", "GCN"),
    ("pubmed", "ResSAGE-max"),
]
TARGETS, EXPLAINED, SEARCHED_EDGES = 200, 15, 600
MODEL = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}


@torch.no_grad()
def decisions_without(model: nn.Module, data: Data, pairs: Tensor) -> Tensor:
    graph = Edit(tuple(Edge(None, *each) for each in pairs.T.tolist())).on(view_of(data))
    return model(graph.x, graph.edge_index).argmax(dim=1)


def flipped_by_one_edge(model: nn.Module, data: Data, clean: Tensor) -> Tensor:
    """The nodes that some edge of a random sample flips by itself, wherever they are."""
    pairs = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    sample = pairs[:, torch.randperm(pairs.size(1))[:SEARCHED_EDGES]]
    flipped = torch.zeros(len(clean), dtype=torch.bool)
    for pair in sample.split(1, dim=1):
        flipped |= decisions_without(model, data, pair) != clean
    return flipped.nonzero().flatten()


def recall_row(graph: str, backbone: str) -> list[object]:
    torch.manual_seed(0)
    case = load_case(graph, backbone)
    model, data = case.model, case.data
    fragile = flipped_by_one_edge(model, data, case.logits.argmax(dim=1))[:TARGETS]
    causes = counterfactuals(model, data, fragile, max_edges=1, num_features=0, progress=False)
    return [graph, backbone, len(fragile), np.mean([each.edges.size(1) == 1 for each in causes])]


def explainer_row(graph: str, backbone: str) -> list[object]:
    """Both through `Explainer`, one node at a time. GNNExplainer may remove as many edges."""
    torch.manual_seed(0)
    case = load_case(graph, backbone)
    model, data, clean = case.model, case.data, case.logits.argmax(dim=1)
    ours, theirs = (
        Explainer(model, each, "model", MODEL, None, "object")
        for each in (CounterfactualExplainer(), GNNExplainer())
    )
    found = []
    doubtful = case.logits.softmax(dim=1).amax(dim=1).argsort()[: data.num_nodes // 2]
    for node in doubtful[torch.randperm(len(doubtful))[:EXPLAINED]].tolist():
        our_time, explanation = timed(ours, data.x, data.edge_index, index=node)
        their_time, rival = timed(theirs, data.x, data.edge_index, index=node)
        edges = explanation.counterfactuals[0].edges
        pairs, weight = to_undirected(data.edge_index, rival.edge_mask)
        once = pairs[0] < pairs[1]
        top = pairs[:, once][
            :, weight[once].topk(edges.size(1) or ours.algorithm.max_edges).indices
        ]
        flips = [decisions_without(model, data, each)[node] != clean[node] for each in (edges, top)]
        found.append([*map(float, flips), our_time, their_time])
    return [graph, backbone, *np.mean(found, axis=0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["recall", "explainer"])
    parser.add_argument("--development", action="store_true", help="in place of the held-out cases")
    args = parser.parse_args()
    row, header = {
        "recall": (recall_row, ["Nodes flipped", "Share with one edge found"]),
        "explainer": (explainer_row, ["Flipped", "By GNNExplainer", "Seconds", "GNNExplainer's"]),
    }[args.table]
    # GNNExplainer would take minutes for each node of the last case.
    cases = HELD_OUT if args.table == "recall" else HELD_OUT[:-1]
    rows = (row(*each) for each in (DEVELOPMENT if args.development else cases))
    print_table(["Graph", "Model", *header], rows, digits=2)


if __name__ == "__main__":
    main()
