"""Find out from a model what the rows of its outputs stand for."""

import torch
from torch import Tensor
from torch_geometric.loader import LinkLoader

from .._support.limits import is_out_of_memory
from .._support.precision import are_same_outputs
from ..graphs.collection import Collection
from ..graphs.levels import may_be_links, rows_at
from ..graphs.rows import Rows
from ..graphs.view import GraphView
from ..tasks.base import Level
from .predictor import Predictor
from .runner import Runner

_COMPARED = 4


def find_rows(
    predictor: Predictor, graphs: GraphView | Collection, runner: Runner
) -> tuple[Rows, Tensor | None]:
    """With the clean outputs, if it took a whole pass."""
    level, loader = predictor.task_level, predictor.loader
    if isinstance(graphs, Collection):
        if loader is not None:
            raise ValueError("`loader` needs one graph. Pass a `DataLoader` of graphs as `data`.")
        rows = rows_at(graphs, None, level or _level_on_a_few(predictor, graphs))
        if isinstance(rows, Collection):
            rows.runs_in_batches = rows.is_worth_batching and _ignores_batching(predictor, rows)
        return rows, None
    _ = graphs.relations
    if loader is not None:
        return rows_at(
            graphs, None, level or ("edge" if isinstance(loader, LinkLoader) else "node")
        ), None
    if not may_be_links(graphs, level):
        return rows_at(graphs, None, level or "node"), None
    outputs = runner.settle(graphs.data)
    return rows_at(graphs, len(torch.atleast_1d(outputs)), level), outputs


def _level_on_a_few(predictor: Predictor, graphs: Collection) -> Level:
    """A model that cannot take a batch is one for nodes, which is run graph by graph."""
    few = graphs.first_few()
    try:
        count = len(predictor(few.as_batch().data))
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return "node"
    return rows_at(few, count, None).level


def _ignores_batching(predictor: Predictor, graphs: Collection) -> bool:
    """Whether the first few graphs get the same outputs in a batch as alone."""
    try:
        (batch, members), *_ = graphs.batches
        alone = torch.cat([predictor(each.data) for each in members[:_COMPARED]])
        together = predictor(batch.data)
        return len(together) == batch.num_rows and are_same_outputs(together[: len(alone)], alone)
    except Exception as error:  # They cannot be batched, or the model takes no batch.
        if is_out_of_memory(error):
            raise
        return False
