"""What `analyze` asks of a device and of the host, and what two processes save."""

import argparse
import tempfile
import time
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch import Tensor
from torch_geometric.data import Data

import torch_geometric_sagman as sagman
from tests import accelerator
from torch_geometric_sagman.scoring import measuring

from . import models
from .speed import cached_case, load
from .tables import print_table, timed


def calls(graph: str) -> None:
    """On the tests' pretend device, with one hop of a linear model."""
    data, logits = cached_case(graph)
    weight, device = torch.linalg.lstsq(data.x, logits).solution, accelerator.Accelerator()
    on_cpu, reads = sagman.StabilityResult.on_cpu, []

    def one_hop(_: object, data: Data) -> Tensor:
        own = data.x @ weight.to(data.x.device)
        return own.index_add(0, data.edge_index[1], own[data.edge_index[0]], alpha=0.1)

    def noting_reads(result: sagman.StabilityResult) -> sagman.StabilityResult:
        reads.extend(device.reads)
        return on_cpu(result)

    with device, patch.object(sagman.StabilityResult, "on_cpu", noting_reads):
        there = data.to(accelerator.DEVICE)
        sagman.analyze(torch.nn.Identity(), there, forward_fn=one_hop, progress=False)
    header = ["Torch calls", "Reads before the result", "The largest, in entries"]
    print_table(header, [[device.calls, len(reads), max(reads)]])


def passes(graph: str) -> None:
    """The share of the perturbed passes' time that a GCN does not take."""
    data, inside, whole = cached_case(graph)[0], [], []
    accumulate = measuring.accumulate_passes

    def timed_model(model: torch.nn.Module, data: Data) -> Tensor:
        seconds, outputs = timed(model, data.x, data.edge_index)
        inside.append(seconds)
        return outputs

    def timed_passes(*args: object, **kwargs: object) -> object:
        inside.clear()
        seconds, outcomes = timed(accumulate, *args, **kwargs)
        whole.append(seconds)
        return outcomes

    with patch.object(measuring, "accumulate_passes", timed_passes):
        sagman.analyze(models.build("GCN", data), data, forward_fn=timed_model, progress=False)
    print_table(
        ["Passes", "Seconds", "Share outside the model"],
        [[len(inside), whole[0], 1 - sum(inside) / whole[0]]],
    )


def ranks(graph: str) -> None:
    cached_case(graph)
    print_table(["Processes of one thread", "Seconds"], [])
    for count in (1, 2):
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(_as_rank, (count, graph, folder), count)


def _as_rank(rank: int, count: int, graph: str, folder: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", world_size=count, rank=rank)
    data = cached_case(graph)[0]
    model, start = models.build("GCN", data), time.perf_counter()
    with sagman.across_ranks():
        sagman.analyze(model, data, progress=False)
    if rank == 0:
        print(f"| {count} | {time.perf_counter() - start:.1f} |", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    tables = {"calls": calls, "passes": passes, "ranks": ranks}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("graph", nargs="?", default="169343", help=load.__doc__)
    args = parser.parse_args()
    tables[args.table](args.graph)
