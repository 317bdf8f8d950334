"""Put every real graph and kind of model through every entry point, and report what breaks."""

import argparse
import logging
import tempfile
import traceback
from itertools import product

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.utils import to_torch_csr_tensor

from tests.entry_points import use_everything

from . import collection, models

GRAPHS = (
    *("texas", "polblogs", "cora", "citeseer", "cora_ml", "chameleon", "actor", "minesweeper"),
    *("amazon_photo", "squirrel", "coauthor_physics"),
)
KINDS = ("GCN", "cached GCN", "GAT", "GraphSAGE", "takes data")


class TakesData(nn.Module):
    """For a graph without features, it supplies the ones that the model was trained on."""

    def __init__(self, model: nn.Module, x: Tensor) -> None:
        super().__init__()
        self.model, self.x = model, x

    def forward(self, data: Data) -> Tensor:
        return self.model(self.x if data.x is None else data.x, data.edge_index)


class BySparseProducts(nn.Module):
    """Given an edge list, GraphSAGE copies the features to every edge: 17 GB on Physics."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.model(x, to_torch_csr_tensor(edge_index.flip(0), size=len(x)))


def check(graph: str, kind: str) -> None:
    data = collection.load(graph)
    featureless = data.x is None
    if featureless:
        data.x = torch.eye(data.num_nodes)
    model = models.build(kind if kind in models.BACKBONES else "GCN", data)
    if kind == "GraphSAGE" and data.num_edges * data.num_features > 10**9:
        model = BySparseProducts(model)
    models.fit(model, data, epochs=10)
    if kind == "cached GCN":
        for layer in model.convs:
            layer.cached = True
        model(data.x, data.edge_index)
    elif kind == "takes data":
        model = TakesData(model, data.pop("x") if featureless else data.x)
    with tempfile.TemporaryDirectory() as folder:
        use_everything(model, data, folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=GRAPHS)
    logging.disable(logging.INFO)
    failures = 0
    for case in product(parser.parse_args().graphs, KINDS):
        try:
            check(*case)
            print(*case, "passed", sep=", ", flush=True)
        except Exception:
            failures += 1
            print(*case, traceback.format_exc(), sep=", ", flush=True)
    raise SystemExit(failures)
