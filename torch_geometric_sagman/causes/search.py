"""The entry point from a model to the causes of some of its decisions."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from typing_extensions import Unpack

from .._support.checks import check_integer, node_ids_of
from .._support.naming import Names, Naming, TypedNames
from .._support.progress import progress_bar
from ..graphs.accepting import Graphs
from ..graphs.collection import Collection
from ..graphs.edits import Edit
from ..graphs.graph_set import GraphSet
from ..running.bound import BoundPredictor, bind_model
from ..running.predictor import Model, ModelOptions
from ..running.responses import NO_RESPONSE, check_judgeable, responds
from ..running.sites import Claim, Site, Sites
from .edges import EdgeSearch
from .features import columns_of, strongest_features
from .gradients import Gradients
from .result import Counterfactual, Counterfactuals, FeaturePull

# The entries that one round may run, which sets its number of trials between these limits.
_ROUND_COST, _FEWEST_TRIALS, _MOST_TRIALS = 2**22, 4, 12
_NODES_SHOWN = 16


def counterfactuals(
    model: Model,
    data: Graphs,
    index: int | Sequence[int] | Tensor,
    *,
    max_edges: int = 8,
    num_features: int = 3,
    node_names: TypedNames = None,
    class_names: Names = None,
    feature_names: TypedNames = None,
    progress: bool = True,
    **options: Unpack[ModelOptions],
) -> Counterfactuals:
    """For each prediction, find the real edges and the features on which its decision hangs.

    Every change that is reported has been run through the model on the whole graph.

    Args:
        model, data, progress, options: As in `analyze`, without a `loader`.
        index: Ids or a boolean mask of the nodes, links or graphs to explain.
        max_edges: The most edges to remove for one decision.
        num_features: The most features to report for one decision.
        node_names, class_names: As in `StabilityResult.to_frame`.
        feature_names: A name for each column of `x`, or a dict of such lists by node type.
    """
    max_edges = check_integer("max_edges", max_edges, minimum=0)
    num_features = check_integer("num_features", num_features, minimum=0)
    with torch.inference_mode(False):
        bound = bind_model(model, data, options)
        targets = node_ids_of("index", index, len(bound.clean)).tolist()
        naming = Naming.of(node_names, class_names, feature_names, bound.task.node_type)
        return find_causes(bound, targets, naming, max_edges, num_features, progress)


def find_causes(
    bound: BoundPredictor,
    targets: list[int],
    naming: Naming,
    max_edges: int,
    num_features: int,
    progress: bool,
) -> Counterfactuals:
    sites, search = (
        Sites(bound, "`counterfactuals`"),
        _Search(bound, naming, max_edges, num_features),
    )
    check_judgeable(bound)
    found, claims = {}, []
    with progress_bar(len(set(targets)), "Finding causes", progress) as bar:
        for target in dict.fromkeys(targets):
            found[target], to_check = search(sites.smallest(target))
            claims += to_check
            bar.update()
        if sites.refutes(claims):
            # The model reaches further than it seemed to, so no neighbourhood can be trusted.
            found = {target: search(sites.whole(target))[0] for target in found}
    causes = [found[target] for target in targets]
    # An edge that was found proves a response. Otherwise "none found" must be checked.
    if causes and not any(cause.removed for cause in causes) and not responds(bound, "edges"):
        if not any(cause.features for cause in causes) and not responds(bound, "features"):
            raise ValueError(NO_RESPONSE)
        causes = [replace(cause, reads_edges=False) for cause in causes]
    return Counterfactuals(causes)


class _Search:
    def __init__(
        self, bound: BoundPredictor, naming: Naming, max_edges: int, num_features: int
    ) -> None:
        self._bound, self._naming = bound, naming
        self._max_edges, self._num_features = max_edges, num_features
        self._gradients = Gradients(bound.predictor)
        self._columns = columns_of(bound.graphs.example) if num_features else {}
        self._signature, view = bound.get_signature(), bound.graphs.example
        is_collection = isinstance(bound.graphs, Collection | GraphSet)
        self._num_graphs = len(bound.graphs.data) if is_collection else view.num_graphs
        nodes = {
            "node": view.counts | {view.node_type: len(bound.clean)},
            "edge": view.counts,
            "graph": {None: len(bound.clean)},
        }[bound.graphs.level]
        naming.check(nodes, {name: len(each.lowest) for name, each in self._columns.items()})

    def __call__(self, site: Site) -> tuple[Counterfactual, list[Claim]]:
        """With what is yet to be checked on the whole graph."""
        task, clean = self._bound.task, self._bound.clean[site.target]
        trials = min(max(_ROUND_COST // site.cost, _FEWEST_TRIALS), _MOST_TRIALS)
        slopes = self._gradients.at(site, site.view, of_features=bool(self._columns))
        edges = EdgeSearch(site, self._gradients)
        removal, after = edges.run(slopes, self._max_edges, trials) or (Edit(), clean)
        tried = strongest_features(
            site, slopes, self._columns, self._num_features, trials + self._num_features
        )

        def prediction(values: Tensor) -> Tensor:
            return task.prediction(values[None])[0].cpu()

        features = []
        for entry, old, values in tried:
            pull = 1 - site.lead(values[None]) / site.lead(clean[None]).clamp(min=1e-12)
            features.append(
                FeaturePull(
                    name=self._naming.feature(entry.node_type, entry.column),
                    node_type=entry.node_type,
                    node=site.original(entry.node_type, entry.node),
                    column=entry.column,
                    value=old,
                    changed_to=entry.value,
                    pull=float(pull),
                    flips=bool(site.overturns(values[None])),
                )
            )
        named = [end for edge in removal.removed for end in edge.ends]
        named += [(each.entry.node_type, each.entry.node) for each in tried]
        context = Edit(
            tuple(edges.around(named, _NODES_SHOWN if site.anchors else 2 * _NODES_SHOWN))
        )
        cause = Counterfactual(
            index=site.target,
            prediction=prediction(clean),
            prediction_after=prediction(after),
            features=features,
            removed=site.original_edit(removal).removed,
            nearby=site.original_edit(context).removed,
            anchors=[(name, site.original(name, node)) for name, node in site.anchors],
            task=task,
            naming=self._naming,
            graph_index=site.graph_index,
            num_graphs=self._num_graphs,
            signature=self._signature,
        )
        if site.node_ids is None:
            return cause, []
        edits = [(Edit(entries=(each.entry,)), each.values) for each in tried]
        edits += [(removal, after)] if removal.removed else []
        return cause, [
            Claim(site.target, site.original_edit(edit), values, site.inner)
            for edit, values in edits
        ]
