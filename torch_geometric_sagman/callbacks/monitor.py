"""Score one graph again and again while its model trains."""

import copy
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy
from torch_geometric.transforms import BaseTransform

from .._support.checks import node_mask
from .._support.random import private_seeds
from ..causes.result import Counterfactual
from ..causes.search import counterfactuals
from ..config import SAGMANConfig
from ..graphs.accepting import Graphs, graphs_of
from ..graphs.collection import Collection
from ..graphs.forms import view_of
from ..graphs.rows import Device, Rows
from ..perturb.standard import StandardPerturbation
from ..running.bound import BoundPredictor, bind_model
from ..running.drawing import Perturb, draw
from ..running.effects import measure_effect
from ..running.isolation import copy_model
from ..running.levels import find_rows
from ..running.parts import run_first_batch
from ..running.predictor import ModelOptions, Predictor, check_options
from ..scoring.analysis import inputs_of, result_for
from ..scoring.inputs import Inputs
from ..scoring.result import StabilityResult
from ..scoring.selection import top_nodes
from ..tasks.inference import read_clean

_EXPLAINED = 6


@dataclass(kw_only=True)
class Monitor:
    """The settings of the scoring, the perturbations to measure, and the last input manifolds."""

    options: ModelOptions
    config: SAGMANConfig
    device: Device
    perturbations: Mapping[str, Perturb]
    fraction: float
    draws: int
    passes: int
    val_mask: Tensor | None
    keep_manifolds: bool = False
    scores_nodes: bool = False
    manifolds: dict[int, dict[str, Tensor]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_options(self.options)
        is_whole = self.options.get("node_type") is None and self.options.get("loader") is None
        if self.config.outputs_on_manifold and not is_whole:
            raise ValueError("`outputs_on_manifold` cannot go with `loader` or `node_type`.")

    def check(self, model: Module, data: Graphs, needs_validation: bool) -> None:
        """Raise now for whatever would stop `score` later, as far as one forward pass can tell."""
        # The first pass of a lazy module draws its weights, which is for training to do.
        model = copy_model(model) if any(map(is_lazy, model.parameters())) else model
        predictor = Predictor.of(model, **self.options)
        given, bound = graphs_of(data, predictor.node_type), None
        if predictor.loader is not None and not self.perturbations:
            runner = predictor.runner()
            graphs, _ = find_rows(predictor, given, runner)
            outputs = run_first_batch(lambda part: runner(part.view.data), graphs, predictor.loader)
            _, values = read_clean(outputs, predictor)
        else:
            bound = BoundPredictor(predictor, given)
            graphs, values = bound.graphs, bound.clean
        inputs_of(graphs, self.config, self.device)[0].check_limits(values.size(1))
        self.scores_nodes = graphs.level == "node"
        if self._validation_rows(graphs) is None and needs_validation:
            raise ValueError(
                "`perturbed_val_accuracy` needs `data.y` and a `val_mask` on `data` or here."
            )
        if bound is None:
            return
        with private_seeds(self.config.seed):
            for perturbation in self._fresh_perturbations().values():
                bound.rehearse(partial(draw, perturbation, bound=bound))

    def score(self, model: Module, data: Graphs, progress: bool) -> StabilityResult:
        """The result, with its summary as `metadata`."""
        data = (
            self._with_manifolds(data, progress)
            if self.keep_manifolds and self.scores_nodes
            else data
        )
        bound = bind_model(model, data, self.options)
        result = result_for(bound, self.config, progress, self.device, self.passes)
        summary: dict[str, Any] = {
            "model_score": result.model_score,
            "mean_score": float(result.score.mean()),
            "max_score": float(result.score.max()),
            "mean_flip_probability": float(result.flip_probability.mean()),
        }
        if (validation := self._validation_rows(bound.graphs)) is not None:
            summary |= self._accuracy(result, bound, validation)
        return replace(result, metadata=summary | self._effects(result, bound))

    def causes(self, model: Module, data: Graphs, result: StabilityResult) -> list[Counterfactual]:
        """Of the most fragile decisions, if the model can be run on the whole graph and judged."""
        if self.options.get("loader") is not None or result.own_flip_rate or result.unmeasured:
            return []
        fragile = top_nodes(
            result.flip_probability if len(result.flip_probability) else result.score, k=_EXPLAINED
        )
        try:
            return list(counterfactuals(model, data, fragile, progress=False, **self.options))
        except Exception as error:  # The scores must still be saved.
            warnings.warn(f"The report names no causes: {error!r}", stacklevel=1)
            return []

    def _accuracy(
        self, result: StabilityResult, bound: BoundPredictor, rows: Tensor
    ) -> dict[str, float]:
        """Over the same draws at every scoring. Nothing, if the model cannot be perturbed."""
        standard = StandardPerturbation(self.config)
        ignores_only_edges = result.unmeasured == ["edges"] and not result.reads_edges
        if result.unmeasured and not (result.passes and ignores_only_edges):
            return {}
        with private_seeds(self.config.seed):
            correct = measure_effect(bound, standard, self.draws).correct
        return {"perturbed_val_accuracy": float(correct[rows].nanmean())}

    def _validation_rows(self, graphs: Rows) -> Tensor | None:
        """`val_mask`; or else each graph's, if it holds one split; or all links or graphs."""
        if self.val_mask is not None:
            return node_mask("val_mask", self.val_mask, graphs.num_rows)
        if graphs.y is None:
            return None
        if graphs.level == "node":
            return graphs.stored_mask("val_mask")
        return torch.ones(graphs.num_rows, dtype=torch.bool)

    def _with_manifolds(self, data: Graphs, progress: bool) -> Graphs:
        """Offered as stored manifolds, they are still rebuilt if a graph changes in training."""
        node_type = self.options.get("node_type")
        graphs, stored = graphs_of(data, node_type), []
        for number, view in enumerate(graphs.members):
            if number in self.manifolds:
                view = view_of(
                    view.example.changed({node_type: {"manifold": self.manifolds[number]}}),
                    node_type,
                )
            stored.append(Inputs(view, self.config, self.device).with_manifold(progress))
            self.manifolds[number] = view_of(stored[-1]).nodes(node_type)["manifold"]
        return stored if isinstance(graphs, Collection) else stored[0]

    def _effects(self, result: StabilityResult, bound: BoundPredictor) -> dict[str, float]:
        effects = {}
        for name, perturbation in self._fresh_perturbations().items():
            with private_seeds(self.config.seed):
                effect = measure_effect(bound, perturbation, self.draws)
            for group, pick in [("stable", result.most_stable), ("unstable", result.most_unstable)]:
                nodes = pick(self.fraction)
                effects[f"{name}/kld_{group}"] = float(effect.kld[nodes].mean())
                effects[f"{name}/cosine_{group}"] = float(effect.cosine[nodes].mean())
        return effects

    def _fresh_perturbations(self) -> dict[str, Perturb]:
        # A seeded transform may also augment training, whose draws we must not use up.
        return {
            name: copy.deepcopy(each) if isinstance(each, BaseTransform) else each
            for name, each in self.perturbations.items()
        }
