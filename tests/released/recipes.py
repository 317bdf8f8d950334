"""How the files beside this one were made. Run it only at the commit that a release names.

python -m tests.released.recipes tests/released/0.1.0
"""

import sys
import tempfile
from pathlib import Path

import torch
from torch_geometric.data import HeteroData, InMemoryDataset
from torch_geometric.nn import GCN

import torch_geometric_sagman as sagman

from .. import graphs
from ..training import fit


class Processed(InMemoryDataset):
    processed_file_names = ("data.pt",)

    def __init__(self, root, members=(), node_type=None):
        self.members = members
        transform = sagman.ManifoldTransform(node_type=node_type)
        super().__init__(str(root), pre_transform=transform, log=False)
        self.load(self.processed_paths[0])

    def process(self):
        self.save([self.pre_transform(graph) for graph in self.members], self.processed_paths[0])


def train(seed, width=4):
    return GCN(12, width, 2, 3)


def typed(data):
    graph = HeteroData(user={"x": data.x}, item={"num_nodes": data.num_nodes})
    graph["user", "buys", "item"].edge_index = data.edge_index
    return graph


def write(folder):
    data, weighted = graphs.communities(24), graphs.communities(16)
    data.edge_weight = torch.ones(data.num_edges)
    weighted.edge_weight = 1.0 + weighted.edge_index.sum(dim=0) % 3
    weighted.x = (weighted.x > 1.8).float()
    Processed(folder / "dataset", [data, weighted])
    Processed(folder / "typed", [typed(data)], node_type="user")

    outputs = data.x[:, :3]
    results = {
        "multilabel": sagman.analyze_outputs(outputs, data, multilabel=True),
        "embedding": sagman.analyze_outputs(outputs, data, return_type="embedding"),
        "probabilities": sagman.analyze_outputs(outputs.softmax(dim=1), data),
        "recommendations": sagman.analyze_recommendations(data.x.topk(3).indices, typed(data)),
        "batch": sagman.analyze_outputs(torch.cat([outputs, outputs[:16]]), [data, weighted]),
    }
    for name, result in results.items():
        result.save(folder / f"{name}.pt")

    with tempfile.TemporaryDirectory() as scratch:
        callback = sagman.SAGMANCallback(data, every_n_epochs=1, path=folder / "classes.pt")
        module = fit(scratch, data, [callback], max_epochs=2)
        module.trainer.save_checkpoint(folder / "lightning.ckpt")
    sagman.study_retraining(train, data, runs=3, vary={"width": [2]}, folder=folder / "study")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
