"""Train many times, resumably and across ranks, and compare the runs."""

import inspect
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from torch import Tensor
from torch.nn import Module
from typing_extensions import Unpack

from .._support.checks import check_integer, node_mask
from .._support.describe import compute_code_fingerprint, digest, summarize
from .._support.distributed import gather, num_ranks, split
from .._support.limits import MAX_RUNS, check_memory
from .._support.progress import progress_bar
from .._support.random import borrowed_generators
from ..graphs.accepting import Graphs, graphs_of
from ..graphs.features import content_arrays
from ..running.predictor import Model, ModelOptions, Predictor, check_options
from .folder import Folder
from .result import RetrainingStudy
from .runs import Checkpoint, Job, Run, record_run, restore, rows_of_study, sample_rows

Train = Callable[..., Model | Tensor]


def study_retraining(
    source: Train | Iterable[Checkpoint],
    data: Graphs,
    *,
    runs: int = 10,
    vary: Mapping[str, Iterable[Any]] | None = None,
    folder: str | os.PathLike[str] | None = None,
    model: Model | None = None,
    mask: Tensor | None = None,
    layers: Sequence[str] | None = None,
    progress: bool = True,
    **options: Unpack[ModelOptions],
) -> RetrainingStudy:
    """Measure how much a model's predictions depend on the luck of its training.

    Inside `across_ranks()`, each rank trains its share of the runs.

    Args:
        source: A function `train(seed)` that returns a trained model or its outputs. The global
            generators are seeded for it, and restored afterwards. Or a list of models, state
            dicts, or files that hold a state dict or a Lightning checkpoint.
        data: The graph. Its `y`, if it has one, gives the accuracies.
        runs: The number of seeds, counted from 0.
        vary: For each keyword of `train`, values to try while the others keep their defaults.
        folder: Keeps each finished training, so that the same call resumes or extends the study.
            One kept run of each setting is trained again, to check that they are this study's.
        model: For checkpoints, a model of the right shape. It is not changed.
        mask: A boolean mask or ids of the nodes to summarise, such as the test nodes.
        layers: The names of the submodules to compare; by default every message-passing layer.
        progress, options: As in `analyze`.
    """
    check_options(options)
    graphs = graphs_of(data, options.get("node_type") or getattr(model, "node_type", None))
    if callable(source) and not isinstance(source, Module | Predictor):
        jobs = _training_jobs(source, check_integer("runs", runs, 2, MAX_RUNS), vary or {})
    elif vary or folder:
        raise ValueError("`vary` and `folder` need a function that trains, not checkpoints.")
    else:
        jobs = {None: _checkpoint_jobs(source, model)}

    def obtain(job: Job) -> Any:
        with borrowed_generators(job.seed, idle_devices=True):
            return job.obtain()

    first = jobs[None][0]
    obtain_first = cache(partial(obtain, first))
    rows = rows_of_study(graphs, options, obtain_first)
    chosen = node_mask("mask", mask, rows.num_rows)
    if not chosen.any():
        raise ValueError("`mask` leaves no nodes.")
    sample, tasks = sample_rows(chosen), []

    def run(job: Job) -> Run:
        is_at_hand = job is first and obtain_first.cache_info().currsize
        trained = obtain_first() if is_at_hand else obtain(job)
        obtain_first.cache_clear()
        task, recorded = record_run(trained, graphs, rows, options, layers, sample)
        tasks.append(task)
        if task.threshold != tasks[0].threshold:
            raise ValueError(
                f"The runs have `threshold={tasks[0].threshold}` and `threshold={task.threshold}`, "
                "but a study reads all of them with one. Use `compare` for different thresholds."
            )
        return recorded

    kept_runs = None
    if folder is not None:
        arrays = [
            each for view in rows.members for each in content_arrays(view.flat.graph, view.features)
        ]
        settings = summarize(source), layers, options.get("return_type")
        stamp = digest(settings, [*arrays, sample.numpy()]).hex()
        recipe = compute_code_fingerprint(source, [view.data for view in rows.members])
        kept_runs = Folder(os.fspath(folder), stamp, recipe, run)

    studies = {}
    total = sum(map(len, jobs.values()))
    with progress_bar(total, "Retraining", progress) as bar:
        for setting, queue in jobs.items():
            if kept_runs is not None:
                split("the check of the folder", kept_runs.check, [queue])
            done: list[Run] = []
            # Round by round, so that no rank waits for longer than one training takes.
            while batch := queue[len(done) : len(done) + num_ranks()]:
                done += split("the runs", kept_runs or run, batch)
                bar.update(len(batch))
                kept = done[0].values.nbytes * total + done[0].nbytes * len(queue)
                check_memory(f"Keeping {total} runs", kept, "Use fewer runs or `layers`.")
            # Rank 0 has always run a model by now, if only to check the folder.
            task = gather("the task", tasks[:1])[0][0]
            studies[setting] = RetrainingStudy.of(done, task, rows.y, chosen)
    return replace(studies[None], variants={key: each for key, each in studies.items() if key})


def _training_jobs(
    train: Train, runs: int, vary: Mapping[str, Iterable[Any]]
) -> dict[tuple[str, Any] | None, list[Job]]:
    def jobs(prefix: str, **setting: Any) -> list[Job]:
        inspect.signature(train).bind(0, **setting)
        return [
            Job(f"{prefix}seed={seed}", seed, partial(train, seed, **setting))
            for seed in range(runs)
        ]

    settings: dict[tuple[str, Any] | None, list[Job]] = {None: jobs("")}
    for name, values in vary.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise TypeError(f"`vary[{name!r}]` must be a list of values, got {values!r}.")
        for value in values:
            key = value if isinstance(value, Hashable) else repr(value)
            settings[name, key] = jobs(f"{name}={summarize(value)},", **{name: value})
    names = [queue[0].name for queue in settings.values()]
    if len(set(names)) < len(names):
        raise ValueError("Two values in `vary` have one name. Vary a string that stands for each.")
    return settings


def _checkpoint_jobs(checkpoints: Any, model: Model | None) -> list[Job]:
    alone = isinstance(checkpoints, str | os.PathLike | dict) or not isinstance(
        checkpoints, Iterable
    )
    listed = [checkpoints] if alone else list(checkpoints)
    if len(listed) < 2:
        raise ValueError("`source` must be a function that trains, or at least 2 checkpoints.")
    return [Job("", 0, partial(restore, each, model)) for each in listed]
