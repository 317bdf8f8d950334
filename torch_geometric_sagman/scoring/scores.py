"""From one graph's inputs and outputs to its scores."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from .._support.distributed import check_same
from .._support.precision import full_precision
from .._support.progress import Stages, progress_bar
from ..errors import ConstantOutputError
from ..graphs.links import Links
from ..linalg.graph import Graph
from ..manifold.build import OUTPUT_STAGES, build_output_manifold
from ..manifold.distortion import SpectralDistortion, spectral_distortion, stretch_score
from ..risk.formula import Scores, formula_scores, response_to
from ..tasks.base import SmoothTask, Task
from .diagnostics import Diagnostics
from .inputs import Inputs
from .opinions import second_opinions
from .result import StabilityResult

# Signals that differ by less than this differ only by float32 rounding.
_ROUNDING = 1e-5


@contextmanager
def scoring_stages(inputs: Inputs, progress: bool) -> Iterator[Stages]:
    with progress_bar(inputs.stages_left + OUTPUT_STAGES + 2, "Scoring", progress) as bar:
        yield Stages(bar)


class Findings(NamedTuple):
    rankings: Scores
    distortion: SpectralDistortion
    edge_distance: Tensor
    output_duplicate_share: float
    receptive_field: dict[str, float]
    opinions: dict[str, Tensor] = {}  # noqa: RUF012
    num_components: int = 0


@full_precision()
def score_graph(
    task: Task, values: Tensor, inputs: Inputs, stage: Stages, shared_root: Tensor | None = None
) -> StabilityResult:
    """The result is still on the working device.

    For a graph of a collection, `shared_root` is the `covariance_root` of the whole signal.
    """
    signal = task.signal(values)
    inputs.check_limits(values.size(1))
    check_same("the outputs", signal)
    task.check_resolution()
    if shared_root is None:
        check_not_constant(signal)
    manifold = inputs.prepare(stage).manifold
    if shared_root is None and manifold.duplicate_share == 1:
        raise ValueError(
            "`data` has no edges and no features that vary, so its nodes cannot be told apart. "
            "Set `data.edge_index` or `data.x`."
        )
    if shared_root is not None and _is_constant(signal):
        scores = _scores_without_distortion(task, values, shared_root, inputs, manifold.graph)
    else:
        scores = _scores(task, values, inputs, manifold.graph, stage)
    opinions = second_opinions(task, values, inputs.graph, inputs.features, manifold.graph)
    scores = scores._replace(opinions=opinions, num_components=inputs.graph.num_components)
    return result_of(task, values, inputs, scores, stage.seconds)


def result_of(
    task: Task, values: Tensor, inputs: Inputs, scores: Findings, seconds: dict[str, float]
) -> StabilityResult:
    config, num_nodes, rankings = inputs.config, inputs.num_scored, scores.rankings
    manifold, embedding, reused = inputs.prepare(Stages())
    if config.ranking == "spectral":
        rankings = rankings._replace(score=scores.distortion.node_score)
    diagnostics = Diagnostics(
        num_components=scores.num_components,
        embedding_dim=embedding.dim,
        input_neighbors=min(config.input_neighbors, num_nodes - 1),
        output_neighbors=min(config.output_neighbors, num_nodes - 1),
        eigengap=embedding.eigengap,
        embedding_residual=embedding.residual,
        distortion_residual=scores.distortion.residual,
        input_duplicate_share=manifold.duplicate_share,
        output_duplicate_share=scores.output_duplicate_share,
        receptive_field=scores.receptive_field,
        reused_manifold=reused,
        stage_seconds=dict(seconds),
        spectrum=embedding.spectrum,
    )
    return StabilityResult(
        **{name: each.float() for name, each in rankings._asdict().items()},
        spectral_score=scores.distortion.node_score.float(),
        edge_score=_in_both_directions(scores.distortion.edge_score),
        eigenvalues=scores.distortion.eigenvalues.clone(),
        prediction=task.prediction(values),
        manifold=manifold.to_tensors(),
        task=task,
        config=config,
        diagnostics=diagnostics,
        confidence=task.confidence(values).float(),
        opinions=scores.opinions,
        ends=inputs.view.ends.cpu() if isinstance(inputs.view, Links) else None,
        end_types=inputs.view.types if isinstance(inputs.view, Links) else (None, None),
        sampled_edges=inputs.flat.sample_edges(),
        degree=inputs.flat.degree,
        edge_distance=_in_both_directions(scores.edge_distance),
    )


def _scores(task: Task, values: Tensor, inputs: Inputs, manifold: Graph, stage: Stages) -> Findings:
    config, num_nodes = inputs.config, inputs.num_scored
    space = task.space(values, config.output_power)
    output_manifold = build_output_manifold(space, manifold, config, stage)
    edge_distance = space.squared_lengths(manifold)
    del space
    with stage("distortion"):
        distortion = spectral_distortion(
            manifold,
            output_manifold.graph,
            config.num_eigenpairs,
            **config.solver_settings(num_nodes),
        )
    receptive_field: dict[str, float] = {}
    if isinstance(task, SmoothTask):
        with stage("Fisher score"):
            rankings, receptive_field = formula_scores(task, values, inputs.flat, manifold, config)
    else:
        stretch = stretch_score(manifold, edge_distance, inputs.flat.degree)
        rankings = Scores(stretch, torch.zeros_like(stretch), stretch, torch.empty(0))
    duplicate_share = output_manifold.duplicate_share
    return Findings(rankings, distortion, edge_distance, duplicate_share, receptive_field)


def _scores_without_distortion(
    task: Task, values: Tensor, root: Tensor, inputs: Inputs, manifold: Graph
) -> Findings:
    """Where all of a graph's outputs are equal, only noise, on the collection's scale, is left."""
    assert isinstance(task, SmoothTask)
    config, no_drift = inputs.config, torch.zeros_like(values)
    noise = config.noise_level * root
    score = task.noise_divergence(values, noise)
    response = response_to(task, values, no_drift, values.new_ones(len(values)), noise)
    rankings = Scores(score, response.by_noise, config.new_edge_share * score, response.flips)
    at_edges, at_nodes = torch.zeros_like(manifold.weight), torch.zeros_like(score)
    distortion = SpectralDistortion(torch.zeros(1).double(), at_edges, at_nodes, 0.0)
    return Findings(rankings, distortion, at_edges, 1.0, {})


def _in_both_directions(values: Tensor) -> Tensor:
    return values.float().repeat(2)


def _is_constant(signal: Tensor) -> bool:
    return bool((signal.amax(dim=0) - signal.amin(dim=0)).max() <= _ROUNDING)


def check_not_constant(signal: Tensor) -> None:
    if _is_constant(signal):
        raise ConstantOutputError(
            "The model's outputs are constant across nodes, so no node is less stable than "
            "another. Check that the model is trained and that its weights were loaded."
        )
