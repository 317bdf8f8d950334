"""The entry points from a model, or its outputs, to scores."""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from typing_extensions import Unpack

from .._support.checks import check_integer, check_option, check_tensor
from .._support.distributed import num_ranks, split
from .._support.limits import MAX_PASSES
from .._support.progress import Stages, progress_bar
from ..config import SAGMANConfig, config_or_default
from ..graphs.accepting import Graphs, graphs_of
from ..graphs.collection import Collection, naming_graph
from ..graphs.levels import check_level, rows_at
from ..graphs.rows import Device, Rows
from ..graphs.splits import find_valid_train_masks
from ..graphs.view import GraphView
from ..risk.formula import Scores
from ..running.bound import BoundPredictor
from ..running.predictor import Model, ModelOptions, OutputOptions, Predictor
from ..running.runner import outputs_of_type
from ..tasks.base import SmoothTask, Task
from ..tasks.divergence import covariance_root
from ..tasks.inference import check_rows, read_clean
from ..tasks.reading import Reading
from .inputs import Inputs
from .joining import join_results
from .many import score_together, small_groups
from .measuring import measure_scores
from .result import StabilityResult
from .scores import check_not_constant, score_graph, scoring_stages

DEFAULT_PASSES = 8


def analyze(
    model: Model,
    data: Graphs,
    *,
    passes: int = DEFAULT_PASSES,
    config: SAGMANConfig | None = None,
    device: Device = None,
    progress: bool = True,
    **options: Unpack[ModelOptions],
) -> StabilityResult:
    """Score every prediction of a trained model on `data`, with no labels and no gradients.

    Neither the model, the data nor any global random generator is changed.

    Args:
        model: A model with one output row for each node, link or graph, or a `Predictor`.
        data: A graph. A manifold that `ManifoldTransform` stored on it is reused if it still
            fits. Or a `Batch`, a dataset, its `DataLoader` or a list.
        passes: The most passes under `StandardPerturbation`, beside the clean one. With 0, the
            scores come from the formula alone.
        config: The settings; by default `SAGMANConfig()`.
        device: Where the products and the neighbour search run; by default where the edges are.
        progress: Show a bar if the work takes more than two seconds.
        options: The keywords of `Predictor`.

    Raises:
        ConstantOutputError: The model gives every node the same output.
        ConvergenceError: An eigensolver did not reach `config.tolerance`.
    """
    predictor, config = Predictor.of(model, **options), config_or_default(config)
    passes = check_integer("passes", passes, 0, MAX_PASSES)
    graphs = graphs_of(data, predictor.node_type)
    # What can only be nodes is checked before the model runs.
    is_nodes = isinstance(graphs, GraphView) and not graphs.link_stores
    each = inputs_of(graphs, config, device) if is_nodes or config.outputs_on_manifold else None
    if each and config.outputs_on_manifold:
        if predictor.loader is not None:
            raise ValueError("`loader` needs one graph, and `outputs_on_manifold=False`.")
        on_manifolds = [inputs.on_manifold(Stages()) for inputs in each]
        graphs = graphs_of(on_manifolds if isinstance(graphs, Collection) else on_manifolds[0])
        predictor = replace(predictor, task_level="node")
    bound = BoundPredictor(predictor, graphs)
    return analyze_bound(bound, each or inputs_of(bound.graphs, config, device), passes, progress)


def analyze_bound(
    bound: BoundPredictor, each: list[Inputs], passes: int, progress: bool
) -> StabilityResult:
    result, config = _score(bound.task, bound.clean, bound.graphs, each, progress), each[0].config
    if not passes or config.ranking == "spectral":
        return result.on_cpu()
    start = time.perf_counter()
    prior = Scores(
        *(getattr(result, name).to(bound.device, torch.float64) for name in Scores._fields)
    )
    measured = measure_scores(bound, prior, config, passes, progress)
    result.diagnostics.stage_seconds["perturbed passes"] = time.perf_counter() - start
    found: dict[str, Any] = {
        "passes": measured.passes,
        "reads_edges": measured.reads_edges,
        "unmeasured": sorted(measured.unmeasured),
        "own_flip_rate": bound.own_effect[1],
    }

    def updated(result: StabilityResult, rows: slice) -> StabilityResult:
        rankings = {name: each[rows].float() for name, each in measured.scores._asdict().items()}
        return replace(result, **rankings | found)

    rows = map(bound.graphs.rows_of, bound.graphs.members)
    graphs = list(map(updated, result.graphs, rows))
    return replace(updated(result, slice(None)), graphs=graphs).on_cpu()


def result_for(
    bound: BoundPredictor,
    config: SAGMANConfig | None,
    progress: bool,
    device: Device = None,
    passes: int = DEFAULT_PASSES,
) -> StabilityResult:
    """`analyze`, for a feature that has made the clean pass already."""
    if config_or_default(config).outputs_on_manifold:
        data = bound.graphs.data
        return analyze(
            bound.predictor, data, passes=passes, config=config, device=device, progress=progress
        )
    return analyze_bound(bound, inputs_of(bound.graphs, config, device), passes, progress)


def analyze_outputs(
    outputs: Tensor | Mapping[str, Tensor],
    data: Graphs,
    *,
    config: SAGMANConfig | None = None,
    device: Device = None,
    progress: bool = True,
    **options: Unpack[OutputOptions],
) -> StabilityResult:
    """Score every node from outputs of shape [N, columns] or [N], or a dict of them by node type.

    The scores come from the formula alone. The outputs are used as given, whatever
    `config.outputs_on_manifold` says. The other arguments are those of `analyze`.
    """
    check_level(level := options.pop("task_level", None))
    node_type = options.pop("node_type", None)
    reading = Reading(**options)  # type: ignore[misc]
    given = graphs_of(data, node_type)
    if isinstance(outputs, Mapping) and node_type is None:
        check_option("node_type", node_type, list(outputs))
    rows = check_tensor("outputs", outputs_of_type(outputs, node_type)).to_dense()
    graphs = rows_at(given, len(torch.atleast_1d(rows)), level)
    each = inputs_of(graphs, config, device)
    check_rows(rows, graphs.num_rows, level=graphs.level)
    each[0].check_limits(rows[:1].numel())
    task, values = read_clean(rows.to(each[0].device), reading, graphs.y)
    return _score(
        replace(task, level=graphs.level, node_type=graphs.node_type),
        values,
        graphs,
        each,
        progress,
    ).on_cpu()


def inputs_of(graphs: Rows, config: SAGMANConfig | None, device: Device) -> list[Inputs]:
    if isinstance(graphs, Collection):
        if 0 in graphs.sizes:
            raise ValueError(f"Graph {graphs.sizes.index(0)} has no nodes. Leave it out.")
        return graphs.map(partial(Inputs, config=config, device=device))
    inputs = Inputs(graphs, config, device)
    inputs.check_comparable()
    return [inputs]


def _score(
    task: Task, values: Tensor, graphs: Rows, each: list[Inputs], progress: bool
) -> StabilityResult:
    values = values.to(each[0].device)
    if isinstance(graphs, Collection):
        result = _score_collection(task, values, graphs, each, progress)
    else:
        with scoring_stages(each[0], progress) as stage:
            result = score_graph(task, values, each[0], stage)
    return replace(result, train_masks=find_valid_train_masks(graphs))


def _score_collection(
    task: Task, values: Tensor, graphs: Collection, each: list[Inputs], progress: bool
) -> StabilityResult:
    signal = task.signal(values)
    check_not_constant(signal)
    root, parts = covariance_root(signal), values.split(graphs.sizes)

    groups = small_groups(each) if isinstance(task, SmoothTask) else []
    grouped = {number for group in groups for number in group}

    def score(numbers: list[int]) -> dict[int, StabilityResult]:
        if numbers[0] in grouped and isinstance(task, SmoothTask):
            task.check_resolution()
            found = score_together(
                task, [parts[at] for at in numbers], [each[at] for at in numbers]
            )
        else:
            with naming_graph(number := numbers[0]):
                found = [score_graph(task, parts[number], each[number], Stages(), root)]
        bar.update(len(numbers) * num_ranks())
        return {number: result.on_cpu() for number, result in zip(numbers, found, strict=True)}

    jobs = groups + [[number] for number in range(len(each)) if number not in grouped]
    with progress_bar(len(each), "Scoring graphs", progress) as bar:
        done = split("the scoring of the graphs", score, jobs)
    results = {number: result for share in done for number, result in share.items()}
    return join_results([results[number] for number in range(len(each))])
