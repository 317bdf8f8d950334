"""Many small graphs, beside one graph that is all of them together."""

import argparse
from collections.abc import Iterator

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GCN, global_mean_pool

from torch_geometric_sagman import Predictor, analyze

from . import collection
from .tables import print_table, timed


def pooled(model: GCN, graphs: Batch) -> Tensor:
    return global_mean_pool(model(graphs.x, graphs.edge_index), graphs.batch)


def rows(name: str) -> Iterator[list[object]]:
    graphs = [Data(each.x.float(), each.edge_index) for each in collection.load_set(name)]
    batch, width = Batch.from_data_list(graphs), graphs[0].num_features
    torch.manual_seed(0)
    for_nodes = GCN(width, 64, 2, 5)
    for_graphs = Predictor(for_nodes, forward_fn=pooled)
    runs = [(for_nodes, Data(batch.x, batch.edge_index)), (for_nodes, graphs), (for_graphs, graphs)]
    for passes in (8, 0):
        one, nodes, whole = (
            min(timed(analyze, model, data, passes=passes, progress=False)[0] for _ in range(2))
            for model, data in runs
        )
        yield [name, len(graphs), batch.num_nodes, passes, one, nodes / one, whole / one]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["bbbp", "proteins"])
    header = ["Data", "Graphs", "Nodes", "Passes", "As one, s", "Node model", "Graph model"]
    print_table(header, (row for name in parser.parse_args().sets for row in rows(name)), digits=2)
