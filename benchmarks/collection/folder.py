"""Graphs in `.npz` files, in the layout that benchmarks/README.md describes."""

from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import unbatch, unbatch_edge_index


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.files = path, sorted(path.glob("*.npz"))
        if not self.files:
            raise SystemExit(f"SAGMAN_GRAPHS names {path}, which holds no .npz file.")

    def __contains__(self, name: str) -> bool:
        return self.path / f"{name}.npz" in self.files

    def graph(self, name: str) -> Data:
        return Data(**_with_dense_features(self._read(name)))

    def graph_set(self, name: str) -> list[Data]:
        arrays = self._read(name)
        owner = arrays["node_graph"]
        columns = {
            "x": unbatch(arrays["x"], owner),
            "edge_index": unbatch_edge_index(arrays["edge_index"], owner, len(arrays["y"])),
            "y": arrays["y"].split(1),
        }
        if "edge_attr" in arrays:
            sizes = [each.size(1) for each in columns["edge_index"]]
            columns["edge_attr"] = arrays["edge_attr"].split(sizes)
        members = zip(*columns.values(), strict=True)
        return [Data(**dict(zip(columns, member, strict=True))) for member in members]

    def typed_graph(self, name: str) -> HeteroData:
        stores: dict[str, dict[str, Tensor]] = {}
        for full_key, values in self._read(name).items():
            store, key = full_key.split(".")
            stores.setdefault(store, {})[key] = values
        # HeteroData itself reads `source__relation__target` as an edge type.
        return HeteroData(**{store: _with_dense_features(each) for store, each in stores.items()})

    def interactions(self, name: str) -> dict[str, Tensor]:
        return self._read(name)

    def _read(self, name: str) -> dict[str, Tensor]:
        with np.load(self.path / f"{name}.npz") as file:
            arrays = {key: torch.from_numpy(each) for key, each in file.items()}
        return {
            key: each if each.is_floating_point() else each.long() for key, each in arrays.items()
        }


def _with_dense_features(arrays: dict[str, Tensor]) -> dict[str, Tensor]:
    store = {key: each for key, each in arrays.items() if not key.startswith("x_")}
    if "x_data" in arrays:
        rows = tuple(arrays[f"x_{part}"].numpy() for part in ("data", "indices", "indptr"))
        store["x"] = torch.from_numpy(sp.csr_array(rows, arrays["x_shape"].tolist()).toarray())
    if "x" in store:
        store["x"] = store["x"].float() * arrays.get("x_scale", 1)
    return store
