"""Score the small graphs of a collection together, as each alone would be mostly overhead."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._support.precision import full_precision
from .._support.progress import Stages
from ..graphs.flat import Flat
from ..linalg.graph import Graph
from ..linalg.indexing import sum_by
from ..manifold import dense
from ..manifold.build import Manifold
from ..manifold.distortion import SpectralDistortion
from ..manifold.stacks import Stacks
from ..risk.formula import Scores, formula_scores
from ..tasks.base import SmoothTask
from .inputs import Inputs, Prepared
from .opinions import second_opinions
from .result import StabilityResult
from .scores import Findings, result_of

_FEWEST_GRAPHS, _MOST_NODES = 32, 256
# A group holds every pair within its graphs, and their features as a dense matrix.
_GROUP_ENTRIES = 2**24


def small_groups(each: Sequence[Inputs]) -> list[list[int]]:
    """The numbers of the graphs that can go together, each group in the order of their sizes."""
    config = each[0].config
    numbers = [number for number, inputs in enumerate(each) if _is_plain_and_small(inputs)]
    widths = {_width(each[number]) for number in numbers}
    is_usual = config.resistance == "local" and not config.raw_features and len(widths) == 1
    if len(numbers) < _FEWEST_GRAPHS or not is_usual:
        return []
    entries = sum(each[at].num_scored * (each[at].num_scored + max(widths)) for at in numbers)
    count = min(entries // _GROUP_ENTRIES + 1, len(numbers))
    numbers.sort(key=lambda number: each[number].num_scored)
    return [numbers[start::count] for start in range(count)]


@full_precision()
def prepare_together(each: Sequence[Inputs]) -> None:
    """Build the input manifolds that a group still lacks."""
    if not (each := [inputs for inputs in each if inputs.prepared is None]):
        return
    config, (stacks, flat, features) = each[0].config, _side_by_side(each)
    lengths, reports = dense.input_lengths(stacks, flat.graph, features, config)
    graph, cluster, shares = dense.manifolds_of(
        stacks, lengths, config.input_neighbors, config.input_floor, config
    )
    # Rounded as they will be stored, and numbered within each graph.
    graph, counts = (
        graph.with_weights(graph.weight.float().double()),
        stacks.edge_counts(graph).tolist(),
    )
    ends = graph.ends - stacks.starts[stacks.owner[graph.first]]
    clusters = (cluster - cluster[stacks.starts][stacks.owner]).split(stacks.sizes)
    parts = (
        ends.split(counts, dim=1),
        graph.weight.split(counts),
        clusters,
        shares.tolist(),
        reports,
    )
    for inputs, own_ends, weight, own_clusters, share, report in zip(each, *parts, strict=True):
        manifold = Manifold(
            Graph(len(own_clusters), own_ends[0], own_ends[1], weight), own_clusters, share
        )
        inputs.prepared = Prepared(manifold, report, reused=False)


@full_precision()
def score_together(
    task: SmoothTask, values: Sequence[Tensor], each: Sequence[Inputs]
) -> list[StabilityResult]:
    """Each graph has its own manifolds. The formula is fitted once, to all of them."""
    config, stage, joined = each[0].config, Stages(), torch.cat(list(values))
    with stage("input manifolds"):
        prepare_together(each)
        stacks, flat, features = _side_by_side(each)
        manifold = _joined([inputs.prepare(stage).manifold.graph for inputs in each], stacks)
    with stage("output manifolds"):
        lengths = task.space(joined, config.output_power).squared_lengths(stacks.pairs)
        also = manifold if config.join_input_pairs else None
        outputs = dense.manifolds_of(
            stacks, lengths, config.output_neighbors, config.output_floor, config, also
        )
    with stage("distortion"):
        eigenvalues, vectors, residual = dense.distortion_eigenpairs(
            stacks, manifold, outputs.graph, config.num_eigenpairs
        )
        # A graph whose outputs are all equal is not stretched at all.
        eigenvalues *= sum_by(stacks.owner[stacks.pairs.first], lengths, len(each))[:, None] > 0
        edge_score = manifold.squared_lengths(vectors * eigenvalues.sqrt()[stacks.owner])
    with stage("Fisher score"):
        rankings, field = formula_scores(task, joined, flat, manifold, config)
        opinions = second_opinions(task, joined, flat.graph, features, manifold)

    counts = stacks.edge_counts(manifold).tolist()
    at_edges = (edge_score, lengths[stacks.places_of(manifold)])
    at_nodes = (manifold.mean_at_nodes(edge_score), *rankings, *opinions.values())
    by_graph = zip(
        eigenvalues.cpu(),
        outputs.duplicate_shares.tolist(),
        dense.component_counts(stacks, flat.graph).tolist(),
        zip(*(column.split(counts) for column in at_edges), strict=True),
        zip(*(column.split(stacks.sizes) for column in at_nodes), strict=True),
        strict=True,
    )
    seconds = {name: total / len(each) for name, total in stage.seconds.items()}
    findings = (
        Findings(
            rankings=Scores(*own[: len(rankings)]),
            distortion=SpectralDistortion(
                spectrum[: len(spectral) - 1], stretch, spectral, residual
            ),
            edge_distance=distance,
            output_duplicate_share=share,
            receptive_field=field,
            opinions=dict(zip(opinions, own[len(rankings) :], strict=True)),
            num_components=components,
        )
        for spectrum, share, components, (stretch, distance), (spectral, *own) in by_graph
    )
    return [result_of(task, *own, seconds) for own in zip(values, each, findings, strict=True)]


def _is_plain_and_small(inputs: Inputs) -> bool:
    is_plain = inputs.flat.weight is None and not isinstance(inputs.features, dict)
    is_narrow = inputs.num_scored * _width(inputs) <= _GROUP_ENTRIES
    return is_plain and is_narrow and 2 <= inputs.num_scored == inputs.flat.num_nodes <= _MOST_NODES


def _width(inputs: Inputs) -> int:
    features = inputs.features
    return 0 if features is None or isinstance(features, dict) else features.shape[1]


def _side_by_side(each: Sequence[Inputs]) -> tuple[Stacks, Flat, Tensor]:
    device, blocks = each[0].device, []
    for inputs in each:
        assert not isinstance(inputs.features, dict)
        none = inputs.features is None
        blocks.append(torch.empty(inputs.num_scored, 0) if none else inputs.features.to_dense())  # type: ignore[union-attr]
    stacks = Stacks([inputs.num_scored for inputs in each], device)
    return stacks, Flat.side_by_side([inputs.flat for inputs in each]), torch.cat(blocks).to(device)


def _joined(graphs: list[Graph], stacks: Stacks) -> Graph:
    counts = torch.tensor([graph.num_edges for graph in graphs]).to(stacks.starts.device)
    first, second, weight = (
        torch.cat([getattr(graph, name) for graph in graphs])
        for name in ("first", "second", "weight")
    )
    starts = stacks.starts.repeat_interleave(counts)
    return Graph(len(stacks.owner), first + starts, second + starts, weight)
