"""The benchmark graphs, from PyG's dataset classes or from the folder `SAGMAN_GRAPHS`."""

import os
import shutil
import zlib
from functools import cache
from pathlib import Path

from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import ToUndirected
from torch_geometric.utils import remove_self_loops, to_undirected

from .downloads import Downloads
from .folder import Folder

_BENCHMARKS = Path(__file__).parents[1]
CACHE = _BENCHMARKS / "cache"
FOLDER = Folder(Path(path)) if (path := os.environ.get("SAGMAN_GRAPHS")) else None
DOWNLOADS = Downloads(CACHE / "datasets")


def has(name: str) -> bool:
    return name in DOWNLOADS or (FOLDER is not None and name in FOLDER)


def load(name: str) -> Data:
    """A whole graph, undirected and without self-loops."""
    data = _source(name).graph(name)
    edge_index, _ = remove_self_loops(to_undirected(data.edge_index))
    return Data(x=data.x, y=data.y, edge_index=edge_index, num_nodes=len(data.y))


def load_set(name: str) -> list[Data]:
    """Small graphs with integer codes for features, and one label each."""
    return _source(name).graph_set(name)


def load_typed(name: str) -> HeteroData:
    """With a reverse type for each edge type."""
    return ToUndirected()(_source(name).typed_graph(name))


def load_interactions(name: str) -> dict[str, Tensor]:
    """`train` and `test`, each [2, interactions] of a user and an item."""
    return _source(name).interactions(name)


def copy_planetoid(root: Path) -> None:
    """If the folder has Planetoid's raw files, `Planetoid(root, ...)` then downloads nothing."""
    for file in FOLDER.path.glob("planetoid/*/raw/*") if FOLDER else []:
        target = root / file.relative_to(FOLDER.path / "planetoid")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)


def cache_path(name: str, *recipe: object) -> Path:
    """A file for what is made from the graphs, the models' code and `recipe`, and from no other."""
    checksum = zlib.crc32(repr(recipe).encode())
    return CACHE / f"{name}-{checksum:08x}-{_checksum_of_sources():08x}.pt"


@cache
def _checksum_of_sources() -> int:
    sources = [_BENCHMARKS / "models.py", *(FOLDER.files if FOLDER else [])]
    return zlib.crc32(b"".join(each.read_bytes() for each in sources))


def _source(name: str) -> Downloads | Folder:
    if not has(name):
        raise SystemExit(f"PyG has no {name}, nor has SAGMAN_GRAPHS. See benchmarks/README.md.")
    return FOLDER if FOLDER is not None and name in FOLDER else DOWNLOADS
