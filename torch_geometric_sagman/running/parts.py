"""Run a model on a graph whole, on each graph of a collection, or on the batches of a loader."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch_geometric.data import Data

from .._support.checks import check_node_ids
from .._support.distributed import split
from .._support.random import borrowed_generators
from ..graphs.collection import Collection, naming_graph
from ..graphs.graph_set import GraphSet
from ..graphs.links import Links
from ..graphs.rows import Rows
from ..graphs.view import GraphView
from ..tasks.base import Level
from ..tasks.inference import check_rows

Loader: TypeAlias = Iterable[Data]


class Part(NamedTuple):
    """What the model runs on at once, and how many rows it gives.

    Attributes:
        node_ids: The numbers of its scored nodes in the whole, or `None` if there are none such.
        members: The graphs in it, if it is a batch of a collection's.
    """

    view: GraphView
    node_ids: Tensor | slice | None
    num_rows: int
    members: "Sequence[Part]" = ()


Run = Callable[[Part], Tensor]


def run_parts(run: Run, rows: Rows, loader: Loader | None, *, shared: bool = False) -> Tensor:
    """Assemble all rows. With `shared`, ranks split the graphs of a collection among them."""
    if isinstance(rows, Collection):
        return _run_members(run, rows, shared)
    if isinstance(rows, GraphSet):
        parts = (Part(view, None, view.num_graphs) for view in rows.batches())
        return torch.cat([_run_checked(run, part, "graph") for part in parts])
    if loader is not None:
        return run_batches(run, rows, loader)
    return _run_checked(run, Part(rows.example, slice(None), rows.num_rows), rows.level)


def run_batches(run: Run, whole: Rows, loader: Loader) -> Tensor:
    """Each row, from a batch in which it is a seed. Every call samples alike."""
    outputs, seen = None, torch.zeros(whole.num_rows, dtype=torch.bool)
    with borrowed_generators(seed=0):
        for batch in loader:
            seeds, rows = _run_batch(run, whole, batch)
            if outputs is None:
                outputs = rows.new_empty(whole.num_rows, *rows.shape[1:])
            outputs[seeds], seen[seeds] = rows, True
    if outputs is None or not seen.all():
        raise _incomplete(int(seen.sum()), whole)
    return outputs


def run_first_batch(run: Run, whole: Rows, loader: Loader) -> Tensor:
    """Find what mistakes one batch can show, and return its outputs."""
    seeds = getattr(getattr(loader, "input_data", None), "node", None)
    with borrowed_generators(seed=0):
        for batch in loader:
            rows = _run_batch(run, whole, batch)[1]
            if seeds is not None and len(seeds) < whole.num_rows:
                raise _incomplete(len(seeds), whole)
            return rows
    raise _incomplete(0, whole)


def check_rereadable(loader: Loader | None) -> None:
    if isinstance(loader, Iterator):
        raise TypeError("`loader` can be read only once. Pass the loader, not an iterator of it.")


def _member_part(graphs: Collection, member: GraphView) -> Part:
    return Part(member, graphs.rows_of(member), member.num_rows)


def _run_members(run: Run, graphs: Collection, shared: bool) -> Tensor:
    def run_one(number: int) -> Tensor:
        if graphs.runs_in_batches:
            view, members = graphs.batches[number]
            rows = slice(graphs.rows_of(members[0]).start, graphs.rows_of(members[-1]).stop)
            part = Part(view, rows, view.num_rows, [_member_part(graphs, each) for each in members])
            return _run_checked(run, part, "node").cpu()
        with naming_graph(number):
            return _run_checked(run, _member_part(graphs, graphs.members[number]), "node").cpu()

    numbers = range(len(graphs.batches if graphs.runs_in_batches else graphs.members))
    return torch.cat(
        split("the graphs", run_one, numbers) if shared else list(map(run_one, numbers))
    )


def _run_checked(run: Run, part: Part, level: Level) -> Tensor:
    outputs = run(part)
    check_rows(outputs, part.num_rows, level=level)
    return outputs


def _run_batch(run: Run, whole: Rows, batch: Any) -> tuple[Tensor, Tensor]:
    """The seeds and their outputs: the first `batch_size` nodes, or all if there is no count."""
    view = type(whole.example)(batch, whole.node_type)
    if isinstance(whole, Links):
        return _run_link_batch(run, whole, view)
    nodes = view.nodes(view.node_type)
    if not isinstance(nodes.get("n_id"), Tensor):
        raise ValueError(
            "The batches of `loader` have no `n_id` to say which nodes they hold. "
            "Set `data.n_id = torch.arange(data.num_nodes)` before building the loader."
        )
    if "batch_size" in batch and "batch_size" not in nodes:
        raise ValueError(
            f"`loader` has other seeds. Build it with `input_nodes={view.node_type!r}`."
        )
    check_node_ids("batch.n_id", nodes.n_id, whole.num_rows)
    node_ids = nodes.n_id.cpu().long()
    seeds, rows = node_ids[: nodes.get("batch_size")], run(Part(view, node_ids, len(node_ids)))
    if len(rows) not in (len(seeds), len(node_ids)):
        raise ValueError(
            f"The model gave {len(rows)} rows for a batch of {len(node_ids)} nodes, "
            f"{len(seeds)} of them seeds. It must give a row for each node or each seed."
        )
    return seeds, rows[: len(seeds)]


def _run_link_batch(run: Run, whole: Links, view: GraphView) -> tuple[Tensor, Tensor]:
    store = view.link_stores.get(whole.key, {})
    seeds, local = store.get("input_id"), store.get("edge_label_index")
    is_ours = seeds is not None and len(seeds) == local.size(1) and seeds.max() < whole.num_rows
    if is_ours:
        ids = [view.nodes(name)["n_id"] for name in view.ends_of(whole.key)]
        ends = torch.stack([ids[0][local[0]], ids[1][local[1]]])
        is_ours = torch.equal(ends.cpu(), whole.ends.cpu()[:, seeds])
    if not is_ours:
        raise ValueError(
            "`loader` has other links. Build it with the `edge_label_index` of `data`, and with "
            "no negative sampling."
        )
    return seeds.cpu(), _run_checked(run, Part(view, None, len(seeds)), "edge")


def _incomplete(found: int, whole: Rows) -> ValueError:
    return ValueError(
        f"`loader` covers {found} of the {whole.num_rows} {whole.level}s. "
        "Build it with `input_nodes=None` and without `drop_last`."
    )
