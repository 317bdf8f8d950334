"""Each node's risk under a perturbation of the user's choice."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor
from typing_extensions import Unpack

from .._support.checks import check_integer, check_number
from .._support.limits import MAX_PASSES
from .._support.precision import full_precision
from .._support.progress import progress_bar
from .._support.random import private_seeds
from .._support.tables import Table, Tabular, table_of
from ..config import SAGMANConfig
from ..graphs.accepting import Graphs
from ..manifold.build import Manifold
from ..running.bound import BoundPredictor, bind_model, own_randomness_note
from ..running.drawing import Perturb
from ..running.effects import excess, unchanged
from ..running.passes import accumulate_passes
from ..running.predictor import Model, ModelOptions
from ..running.responses import check_responds
from ..tasks.base import SmoothTask, Task
from ..tasks.signature import OutputSignature
from .expectation import Traits
from .formula import Scores, formula_scores
from .intervals import hull
from .pool import FOLDS, Estimate, Pool
from .tally import Baseline, has_moved

_MIN_PASSES = 4


@dataclass(frozen=True, eq=False, repr=False)
class Risk(Tabular):
    """Estimates for one draw of a perturbation. Tensors are on the CPU.

    Attributes:
        flip_probability: [N], the chance that a node's decision changes.
        flip_interval: [N, 2], its lower and upper bound.
        expected_kld: [N], the mean of KL(clean || perturbed) in nats, or of the task's divergence.
        kld_interval: [N, 2], its lower and upper bound.
        confidence: The share of nodes whose true value an interval is meant to hold.
        passes: The number of perturbed passes made.
        task: How the outputs were read.
        own_flip_rate: The share of decisions that a model which is random in evaluation mode
            changes by itself. It is left out of the other figures.
        signature: Identifies the model in `write_report`.
    """

    flip_probability: Tensor
    flip_interval: Tensor
    expected_kld: Tensor
    kld_interval: Tensor
    confidence: float
    passes: int
    task: Task
    own_flip_rate: float
    signature: OutputSignature = field(repr=False)

    def _columns(self) -> dict[str, Tensor]:
        return {
            self.task.noun: torch.arange(len(self.expected_kld)),
            "flip_probability": self.flip_probability,
            **dict(zip(("flip_lower", "flip_upper"), self.flip_interval.T, strict=True)),
            "expected_kld": self.expected_kld,
            **dict(zip(("kld_lower", "kld_upper"), self.kld_interval.T, strict=True)),
        }

    def _sections(self) -> list[str | Table]:
        heading = (
            f"Risk for {len(self.expected_kld):,} {self.task.noun}s from {self.passes} passes: "
            f"one draw flips {self.flip_probability.mean():.1%}, "
            f"mean KLD {self.expected_kld.mean():.3g}."
        )
        heading += f"\nOutputs read as {self.task}."
        if self.own_flip_rate:
            heading += f"\n{own_randomness_note(self.own_flip_rate)}"
        worst = self.flip_probability.argsort(descending=True, stable=True)[:5]
        return [heading, table_of({name: each[worst] for name, each in self._columns().items()})]


def estimate_risk(
    model: Model,
    data: Graphs,
    perturbation: Perturb,
    passes: int = 16,
    *,
    confidence: float = 0.9,
    seed: int = 0,
    progress: bool = True,
    **options: Unpack[ModelOptions],
) -> Risk:
    """Estimate each node's chance of a changed decision, and its expected KLD, with no labels.

    The model runs `passes + 1` times. What happens to similar nodes sharpens each node's own
    count, so the estimate is about as good as plain sampling with two to four times the passes.

    Args:
        model, data, progress, options: As in `analyze`.
        perturbation: Any callable from `Data` to `Data` that makes a new draw on each call and
            keeps the nodes. It gets a copy of the graph.
        passes: The number of draws, at least 4. Memory does not depend on it.
        confidence: The level of the intervals.
        seed: Fixes the draws of a perturbation that has no seed of its own.
    """
    passes = check_integer("passes", passes, _MIN_PASSES, MAX_PASSES)
    confidence = check_number("confidence", confidence, maximum=0.999, positive=True)
    seed = check_integer("seed", seed, minimum=0)
    bound = bind_model(model, data, options)
    traits = traits_of(bound)
    with private_seeds(seed), progress_bar(passes, "Perturbing", progress) as bar:
        flips, kld = _estimate(bound, traits, perturbation, passes, confidence, bar.update)
        if bound.samples_edges:
            own_flips, own_kld = _estimate(
                bound, traits, unchanged, passes, confidence, lambda: None
            )
            flips, kld = _beyond(flips, own_flips), _beyond(kld, own_kld)
    return Risk(
        flip_probability=flips.value.float().cpu(),
        flip_interval=flips.interval.float().cpu(),
        expected_kld=kld.value.float().cpu(),
        kld_interval=kld.interval.float().cpu(),
        confidence=confidence,
        passes=passes,
        task=bound.task,
        own_flip_rate=bound.own_effect[1],
        signature=bound.get_signature(),
    )


def traits_of(bound: BoundPredictor) -> Traits:
    """The prior is fitted on the graph's own edges, which saves building a manifold."""
    task, flat, clean = bound.task, bound.graphs.flat.to(bound.device), bound.clean
    if not isinstance(task, SmoothTask):
        exposure = 1 / (flat.degree.double() + 1)
        return Traits(Baseline(task, clean), flat, Scores(exposure, exposure, exposure, exposure))
    among_rows = flat.graph.select_edges(flat.graph.second < flat.num_scored)
    pairs = replace(among_rows, num_nodes=flat.num_scored)
    if not pairs.num_edges:
        pairs = Manifold.of_copies(flat.num_scored, bound.device).graph
    with full_precision():
        prior, _ = formula_scores(task, clean, flat, pairs, SAGMANConfig())
        return Traits(Baseline(task, clean), flat, prior)


def _estimate(
    bound: BoundPredictor,
    traits: Traits,
    perturbation: Perturb,
    passes: int,
    confidence: float,
    on_pass: Callable[[], object],
) -> tuple[Estimate, Estimate]:
    (outcome,) = accumulate_passes(
        bound,
        [perturbation],
        lambda values: [traits.baseline.measure(values)],
        passes,
        num_folds=FOLDS,
        on_round=on_pass,
    )
    if not has_moved(outcome.folds):
        check_responds(bound, *sorted(outcome.edited))
    pool = Pool(outcome.folds, traits)
    with full_precision():
        independent = getattr(perturbation, "independent", False)
        return pool.flip_estimate(confidence, independent), pool.kld_estimate(confidence)


def _beyond(total: Estimate, own: Estimate) -> Estimate:
    value = excess(total.value, own.value)
    interval = (total.interval - own.interval.flip(1)).clamp(min=0)
    return Estimate(value, hull(interval, value[:, None].expand(-1, 2)))
