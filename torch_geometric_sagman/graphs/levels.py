"""Tell from the number of output rows what they stand for."""

from typing import get_args

from .._support.checks import check_option
from ..tasks.base import Level
from .collection import Collection
from .graph_set import GraphSet
from .links import Links
from .rows import Rows
from .view import GraphView


def check_level(level: Level | None) -> None:
    check_option("task_level", level, (*get_args(Level), None))


def may_be_links(graphs: Rows, level: Level | None) -> bool:
    return level in ("edge", None) and bool(graphs.example.link_stores)


def rows_at(graphs: GraphView | Collection, count: int | None, level: Level | None) -> Rows:
    """The nodes, links or graphs that number `count`, at `level` if that is set."""
    candidates: list[Rows] = []
    if (
        level in ("graph", None)
        and isinstance(graphs, Collection)
        and count in (None, len(graphs.data))
    ):
        candidates.append(GraphSet(graphs.data, graphs.batch_size))
    if may_be_links(graphs, level):
        view = graphs if isinstance(graphs, GraphView) else graphs.as_batch()
        links = (Links(view, key) for key in view.link_stores)
        candidates += [each for each in links if count in (None, each.num_rows)]
    if not candidates and level in ("node", None):
        return graphs
    has_nodes = graphs.node_type in graphs.example.counts
    if level is None and has_nodes and count is not None and graphs.has_nodes(count):
        candidates.append(graphs)
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        found = " and ".join(repr(each.level) for each in candidates)
        raise ValueError(
            f"The rows of the outputs fit {found} alike. Say which with `task_level`, and keep "
            "`edge_label_index` on one edge type."
        )
    needed = "several graphs" if level == "graph" else "an `edge_label_index`"
    raise ValueError(
        f"`task_level={level!r}` needs {needed} in `data`, with one row of outputs for each."
    )
