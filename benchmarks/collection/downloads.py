"""The graphs that PyG's dataset classes download."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch_geometric import datasets
from torch_geometric.data import Data, Dataset, HeteroData
from torch_geometric.data.data import DataEdgeAttr, DataTensorAttr
from torch_geometric.data.storage import GlobalStorage


def _arxiv(root: str) -> list[Data]:
    from ogb.nodeproppred import PygNodePropPredDataset  # noqa: PLC0415

    # ogb reads its own file back with `torch.load`, which refuses PyG's classes by default.
    with torch.serialization.safe_globals([Data, DataEdgeAttr, DataTensorAttr, GlobalStorage]):
        data = PygNodePropPredDataset("ogbn-arxiv", root)[0]
    return [data.update({"y": data.y.flatten()})]


DATASETS: dict[str, Callable[[str], Dataset | list[Data]]] = {
    "cora": partial(datasets.Planetoid, name="Cora"),
    "citeseer": partial(datasets.Planetoid, name="CiteSeer"),
    "pubmed": partial(datasets.Planetoid, name="PubMed"),
    "cora_ml": partial(datasets.CitationFull, name="Cora_ML"),
    "chameleon": partial(datasets.WikipediaNetwork, name="chameleon"),
    "squirrel": partial(datasets.WikipediaNetwork, name="squirrel"),
    "actor": datasets.Actor,
    "texas": partial(datasets.WebKB, name="Texas"),
    "amazon_photo": partial(datasets.Amazon, name="Photo"),
    "coauthor_physics": partial(datasets.Coauthor, name="Physics"),
    "minesweeper": partial(datasets.HeterophilousGraphDataset, name="Minesweeper"),
    "polblogs": datasets.PolBlogs,
    "proteins": partial(datasets.TUDataset, name="PROTEINS"),
    "bbbp": partial(datasets.MoleculeNet, name="BBBP"),
    "esol": partial(datasets.MoleculeNet, name="ESOL"),
    "imdb": datasets.IMDB,
    "lastfm": datasets.LastFM,
    "ogbn-arxiv": _arxiv,
}


class Downloads:
    def __init__(self, root: Path) -> None:
        self._root = root

    def __contains__(self, name: str) -> bool:
        return name in DATASETS

    def graph(self, name: str) -> Data:
        return self._dataset(name)[0]

    def graph_set(self, name: str) -> list[Data]:
        return [
            Data(each.x.long(), each.edge_index, each.edge_attr, each.y.flatten())
            for each in self._dataset(name)
        ]

    def typed_graph(self, name: str) -> HeteroData:
        """With the edge types that leave the labelled nodes, and not their reverses."""
        data = self.graph(name)
        return data.edge_type_subgraph([each for each in data.edge_types if "y" in data[each[0]]])

    def interactions(self, name: str) -> dict[str, Tensor]:
        links = self.graph(name)["user", "artist"]
        return {"train": links.edge_index, "test": links.test_pos_edge_index}

    def _dataset(self, name: str) -> Dataset | list[Data]:
        return DATASETS[name](str(self._root / name))
