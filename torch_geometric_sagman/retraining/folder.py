"""Keep a study's finished runs, and never take another study's for its own."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from urllib.parse import quote

from torch import Tensor

from .._support.files import check_writable, exists
from .._support.records import RecordSchema, load_record, save_record
from .runs import Job, Run

_FORMAT = "torch_geometric_sagman.study_retraining"
_FORMAT_VERSION = 2
# As a share of the outputs' spread over the nodes.
_ROUNDING = 1e-3
# How much further from a repeat a kept run may be than a second repeat is.
_LEEWAY = 3
RUN_SCHEMA = RecordSchema(
    "layers", log_probs="values", stamp="data_fingerprint", recipe="code_fingerprint"
)


class _CachedRun(NamedTuple):
    """A run with the fingerprints of its study. Format 1 has no `code_fingerprint`."""

    values: Tensor
    layers: dict[str, Tensor]
    data_fingerprint: str
    code_fingerprint: str | None = None

    @property
    def run(self) -> Run:
        return Run(self.values, self.layers)


class Folder:
    """Called with a job, it returns the kept run, or makes and keeps it.

    Args:
        stamp: Covers what can be compared exactly: the graph, and how runs are recorded.
        recipe: Covers the training's code and data, as far as they can be seen.
    """

    def __init__(self, path: str, stamp: str, recipe: str, run: Callable[[Job], Run]) -> None:
        check_writable(f"{path}/run.pt")
        self._path, self._stamp, self._recipe, self._run = path, stamp, recipe, run

    def __call__(self, job: Job) -> Run:
        if exists(self._file(job)):
            return self._load(job).run
        run = self._run(job)
        kept = _CachedRun(*run, self._stamp, self._recipe)
        save_record(RUN_SCHEMA.serialize(kept), self._file(job), _FORMAT, _FORMAT_VERSION)
        return run

    def check(self, jobs: list[Job]) -> None:
        """Train a kept seed again: no description of a function covers all that it depends on."""
        finished = [job for job in jobs if exists(self._file(job))]
        if not finished:
            return
        # The last, since a training that ignores its seed agrees with one that does not on seed 0.
        job = finished[-1]
        kept, repeat = self._load(job), self._run(job)
        gap = _gap(kept.run, repeat)
        if gap <= _ROUNDING:
            return
        # Training on a GPU does not repeat exactly, so the recipe has to vouch for it as well.
        if kept.code_fingerprint in (None, self._recipe) and gap <= _LEEWAY * _gap(
            self._run(job), repeat
        ):
            return
        raise ValueError(
            f"{self._file(job)} is from another study: training seed {job.seed} again gives other "
            "outputs. The function, its data or a library has changed. Pass a new `folder`."
        )

    def _file(self, job: Job) -> str:
        return f"{self._path}/{quote(job.name, safe='=,')}.pt"

    def _load(self, job: Job) -> _CachedRun:
        kept = load_record(
            self._file(job), _FORMAT, _FORMAT_VERSION, partial(RUN_SCHEMA.deserialize, _CachedRun)
        )
        if kept.data_fingerprint != self._stamp:
            raise ValueError(
                f"{self._file(job)} is from a study with another function, graph, `mask`, "
                "`layers` or `return_type`. Pass a new `folder`."
            )
        return kept


def _gap(first: Run, second: Run) -> float:
    """The largest relative difference, over the outputs and the layers."""
    if first.layers.keys() != second.layers.keys():
        return math.inf
    pairs = [(first.values.float(), second.values.float())]
    if first.values.max() <= 0:  # The rounding of a very low log-probability does not matter.
        pairs = [(first.values.exp(), second.values.exp())]
    pairs += [(layer, second.layers[name]) for name, layer in first.layers.items()]
    if any(one.shape != other.shape for one, other in pairs):
        return math.inf
    return max(
        float((one - other).norm()) / (float((other - other.mean(dim=0)).norm()) or 1.0)
        for one, other in pairs
    )
