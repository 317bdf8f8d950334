"""A model trained as in the paper, and its rankings."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch_geometric.data import Data
from torch_geometric.transforms import LargestConnectedComponents

import torch_geometric_sagman as sagman
from torch_geometric_sagman._support.records import save_tensors
from torch_geometric_sagman.graphs.forms import view_of
from torch_geometric_sagman.manifold.distortion import spectral_distortion
from torch_geometric_sagman.manifold.knn import knn_graph
from torch_geometric_sagman.manifold.spaces import Points
from torch_geometric_sagman.scoring.selection import top_nodes

from .. import collection, models

PAPER, DEFAULT = "`paper()`", "Default"
CONFIGS = {PAPER: sagman.SAGMANConfig.paper(), DEFAULT: sagman.SAGMANConfig()}
DRAWS, EPOCHS = 5, 150

SCALINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "raw": lambda x: x,
    "rows sum to 1": lambda x: normalize(x, p=1),
    "rows of length 1": normalize,
}
# From the nodes in a random order and their labels, those to train on.
SPLITS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "10%": lambda nodes, _: nodes[: len(nodes) // 10],
    "20 of each class": lambda nodes, y: torch.cat([nodes[y == each][:20] for each in y.unique()]),
    "60%": lambda nodes, _: nodes[: len(nodes) * 6 // 10],
}


class Setup:
    """On the graph's largest component. The seed sets the split, the weights and the draws."""

    def __init__(
        self, graph: str, seed: int, backbone: str = "GCN", scaling: str = "raw", split: str = "60%"
    ) -> None:
        self.graph, self.seed = graph, seed
        self.data = data = LargestConnectedComponents()(collection.load(graph))
        data.x = SCALINGS[scaling](data.x)
        self.model = models.build(backbone, data, seed)
        path = collection.cache_path(f"paper-{graph}", seed, backbone, scaling, split, EPOCHS)
        if not path.exists():
            nodes = torch.randperm(data.num_nodes)
            models.fit(self.model, data, EPOCHS, SPLITS[split](nodes, data.y[nodes]))
            save_tensors(self.model.state_dict(), path)
        self.model.eval().requires_grad_(False).load_state_dict(torch.load(path))
        self.clean = self.run(data)
        self.correct = self.clean.argmax(dim=1) == data.y

    def run(self, data: Data) -> Tensor:
        return self.model(data.x, data.edge_index)

    def analyze(self, config: sagman.SAGMANConfig, **changes: object) -> sagman.StabilityResult:
        config = replace(config, seed=self.seed, **changes)
        return sagman.analyze(self.model, self.data, config=config, progress=False)

    @cached_property
    def results(self) -> dict[str, sagman.StabilityResult]:
        return {name: self.analyze(config) for name, config in CONFIGS.items()}

    @cached_property
    def rankings(self) -> dict[str, Tensor]:
        """With no manifold, the graph itself is compared with the outputs' neighbour graph."""
        paper, points = CONFIGS[PAPER], Points(self.clean.double().softmax(dim=1))
        outputs, *_ = knn_graph(
            points, paper.output_neighbors, distance_floor=paper.output_floor, seed=self.seed
        )
        settings = paper.solver_settings(len(points))
        plain = spectral_distortion(
            view_of(self.data).flat.graph, outputs, paper.num_eigenpairs, **settings
        )
        scores = {name: result.score for name, result in self.results.items()}
        return {"No manifold": plain.node_score, **scores}

    def perturbed(self, kind: str, level: float, nodes: Tensor | None = None) -> list[Tensor]:
        """Noise at all nodes, or `level` edges of each of `nodes` moved out of its class."""
        if kind == "DICE":
            perturb = sagman.DICE(count=2 * int(level), nodes=nodes, seed=self.seed)
        else:
            perturb = sagman.GaussianFeatureNoise(level, seed=self.seed)
        return [self.run(perturb(self.data)) for _ in range(DRAWS)]

    def mean(self, measure: Callable[..., Tensor], draws: list[Tensor], nodes: Tensor) -> float:
        return float(np.mean([measure(self.clean, each, nodes) for each in draws]))


def ends_of(score: Tensor) -> dict[str, Tensor]:
    """The most and the least stable 1%."""
    return {"stable": top_nodes(-score), "unstable": top_nodes(score)}
