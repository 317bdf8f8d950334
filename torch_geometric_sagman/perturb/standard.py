"""The perturbation that the scores of `analyze` refer to. Its size depends on no model."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from .._support.describe import describe
from ..config import SAGMANConfig, config_or_default
from ..graphs.relation import Relation
from ..graphs.view import GraphView, Input
from .base import Perturbation, scene_of
from .draws import Draws
from .edges import RandomRewiring
from .features import FeaturePerturbation, FeatureResampling, GaussianFeatureNoise, may_be_ids

# Two hops of message passing about halve the noise, and `noise_level` is what is left of it.
_INPUT_NOISE = 2
# Whole numbers in more columns than this are counts, as of words, and not codes.
_MOST_CODE_COLUMNS = 32


class StandardNoise(FeaturePerturbation):
    """Gaussian noise of `std` standard deviations, or for codes, resampling of equal variance."""

    def __init__(self, std: float, *, seed: int | None = None) -> None:
        self.std = std
        self._noise = GaussianFeatureNoise(std, relative=True)
        self._resampling = FeatureResampling(min(std**2 / 2, 1))
        super().__init__(None, None, seed)

    def _perturb(self, data: Data, stream: np.random.Generator) -> Data:
        view, data = scene_of(data).view, super()._perturb(data, stream)
        changes = {
            key: {
                "edge_attr": _resampled_by_pair(
                    relation, self._resampling.rate, Draws(stream, view.device)
                )
            }
            for key, relation in view.relations.items()
            if _has_codes(relation) and key not in view.mirrors
        }
        return type(view)(data).changed(changes)

    def _draw(self, x: Tensor, chosen: Tensor | None, draws: Draws) -> Tensor:
        changed = (self._resampling if holds_codes(x) else self._noise)._draw(x, chosen, draws)
        return changed if changed.layout == x.layout else changed.to_sparse(layout=x.layout)


class StandardPerturbation(Perturbation):
    """Noise on the features and random changes of the edges, both at once.

    By default, every feature gets Gaussian noise of half its standard deviation over the nodes,
    15% of the edges are removed, and as many are added, uniformly at random. Integers, and a few
    columns of whole numbers, are codes: an eighth of them are replaced by those of random nodes.
    So are integer codes in `edge_attr`, such as those of bonds.

    Args:
        config: Its `noise_level` and `new_edge_share` scale the two parts.
        seed: Starts a private sequence of draws. Unset, draws follow torch's global seed.
    """

    independent = True

    def __init__(self, config: SAGMANConfig | None = None, *, seed: int | None = None) -> None:
        config = config_or_default(config)
        self.features = StandardNoise(_INPUT_NOISE * config.noise_level)
        self.edges = RandomRewiring(rate=2 * config.new_edge_share)
        super().__init__(None, seed)

    def parts(self, view: GraphView) -> dict[Input, Perturbation]:
        """Those that have something to change in `view`."""
        parts: dict[Input, Perturbation] = {}
        if self.features.std and view.feature_types:
            parts["features"] = self.features
        if self.edges.rate:
            parts["edges"] = self.edges
        return parts

    def _perturb(self, data: Data, stream: np.random.Generator) -> Data:
        # Edges first, while the graph is still the one that has been validated.
        for part in reversed(self.parts(scene_of(data).view).values()):
            data = part._perturb(data, stream)
        return data

    def __repr__(self) -> str:
        return describe(self, features=self.features.std, edges=self.edges.rate)


def _has_codes(relation: Relation) -> bool:
    codes = relation.store.get("edge_attr")
    return (
        isinstance(codes, Tensor)
        and not codes.is_floating_point()
        and len(codes) == relation.index.size(1)
    )


def _resampled_by_pair(relation: Relation, rate: float, draws: Draws) -> Tensor:
    """A pair takes the codes of a random edge, in both directions."""
    codes, pairs = relation.store["edge_attr"], relation.pairs
    chosen = pairs.ends[:, draws.uniform(pairs.ends.size(1)) < rate]
    donors = draws.integers(len(codes), chosen.size(1)).repeat(2 if pairs.undirected else 1)
    return codes.index_put((pairs.column_of(pairs.in_each_direction(chosen)),), codes[donors])


def holds_codes(x: Tensor) -> bool:
    if not x.is_floating_point():
        return True
    if x.layout != torch.strided or x[:1].numel() > _MOST_CODE_COLUMNS:
        return False
    return bool((x.frac() == 0).all()) and may_be_ids(x.long())
