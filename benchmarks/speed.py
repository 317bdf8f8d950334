"""Time `analyze_outputs` beside three stages of the SAGMAN authors' stack, in one run."""

import argparse
import inspect
import resource
import statistics
from pathlib import Path
from typing import Any

import hnswlib
import numpy as np
import torch
from scipy.sparse.linalg import svds
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import one_hot, to_scipy_sparse_matrix, to_undirected

from torch_geometric_sagman import ManifoldTransform, analyze_outputs
from torch_geometric_sagman._support.records import save_tensors

from . import collection, generator, models
from .tables import in_new_process, print_table, timed

LARGE_REAL = list(filter(collection.has, ["wordnet"]))
PATH_NODES = 100_000
EPOCHS = 30
OURS, PEERS, PEAK = "**Ours, whole**", "**Peers, together**", "Our peak memory, GB"


def load(graph: str) -> Data:
    """A number generates a graph of that size, and `NAME:sparse` has sparse features."""
    name, _, form = graph.partition(":")
    if name == "path":
        y, nodes = torch.arange(PATH_NODES) // 1000 % 4, torch.arange(PATH_NODES)
        noise = torch.randn(PATH_NODES, 16, generator=torch.Generator().manual_seed(0))
        edge_index = to_undirected(torch.stack([nodes[:-1], nodes[1:]]))
        return Data(x=noise + one_hot(y, 16), y=y, edge_index=edge_index)
    data = generator.citation_like(int(name)) if name.isdigit() else collection.load(name)
    return data.update({"x": data.x.to_sparse_csr()}) if form == "sparse" else data


def cached_case(graph: str) -> tuple[Data, Tensor]:
    """The graph and a GCN's logits, made apart so as not to count towards the peak memory."""
    recipe = EPOCHS, PATH_NODES, inspect.getsource(generator)
    path = collection.cache_path(f"speed-{graph.replace(':', '-')}", *recipe)
    if not path.exists():
        in_new_process(_prepare, graph, path)
    stored = torch.load(path)
    return Data(x=stored["x"], y=stored["y"], edge_index=stored["edge_index"]), stored["logits"]


def _prepare(graph: str, path: Path) -> None:
    data = load(graph)
    save_tensors({**data.to_dict(), "logits": models.gcn_logits(data, EPOCHS)}, path)


def time_ours(data: Data, logits: Tensor, device: str) -> dict[str, float]:
    seconds, result = timed(analyze_outputs, logits, data, device=device, progress=False)
    stages = result.diagnostics.stage_seconds
    return {**{f"Ours: {name}": each for name, each in stages.items()}, OURS: seconds}


def time_stored(data: Data, logits: Tensor, device: str) -> dict[str, float]:
    stored = ManifoldTransform(device=device, progress=False)(data)
    return {"Ours, with a stored manifold": time_ours(stored, logits, device)[OURS]}


def time_peers(data: Data, logits: Tensor) -> dict[str, float]:
    normalized = gcn_norm(data.edge_index, num_nodes=data.num_nodes, add_self_loops=False)
    adjacency = to_scipy_sparse_matrix(*normalized, data.num_nodes).tocsr()
    seconds = {}
    seconds["Peers: `svds`"], (vectors, _, _) = timed(lambda: svds(adjacency, k=50, random_state=0))
    seconds["Peers: input neighbours"], _ = timed(hnsw_neighbors, vectors)
    outputs = logits.softmax(dim=1).numpy()
    seconds["Peers: output neighbours"], _ = timed(hnsw_neighbors, outputs)
    return {**seconds, PEERS: sum(seconds.values())}


def hnsw_neighbors(points: np.ndarray) -> Any:
    index = hnswlib.Index(space="l2", dim=points.shape[1])
    index.init_index(len(points), M=48, ef_construction=200)
    index.set_num_threads(torch.get_num_threads())
    index.add_items(points)
    index.set_ef(200)
    return index.knn_query(points, k=10)


def measure(graph: str, repeats: int, peers: bool, device: str) -> dict[str, float]:
    data, logits = cached_case(graph)
    runs = [time_ours(data, logits, device) for _ in range(repeats)]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    if peers:
        runs = [run | time_stored(data, logits, device) | time_peers(data, logits) for run in runs]
    median = {name: statistics.median(run[name] for run in runs) for name in runs[0]}
    ratio = {"**Times as fast**": median[PEERS] / median[OURS]} if peers else {}
    return {"Nodes": data.num_nodes, **median, **ratio, PEAK: peak}


def title(graph: str) -> str:
    return "Generated" if graph.isdigit() else graph


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=["169343", *LARGE_REAL], help=load.__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--no-peers", action="store_true")
    args = parser.parse_args()

    runs = [
        in_new_process(measure, graph, args.repeats, not args.no_peers, args.device)
        for graph in args.graphs
    ]
    if args.no_peers:
        header = ["Graph", "Nodes", "Seconds", "Microseconds for a node", "Peak memory, GB"]
        rows = [
            [
                title(graph),
                run["Nodes"],
                run[OURS],
                round(1e6 * run[OURS] / run["Nodes"]),
                run[PEAK],
            ]
            for graph, run in zip(args.graphs, runs, strict=True)
        ]
    else:
        header = ["Seconds", *map(title, args.graphs)]
        rows = [[name, *(run[name] for run in runs)] for name in runs[0]]
    print_table(header, rows, digits=2)


if __name__ == "__main__":
    main()
