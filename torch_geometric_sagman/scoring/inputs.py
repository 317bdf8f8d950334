"""The input side of an analysis: built once, stored on a `Data`, and reused while it fits."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from .._support.describe import digest
from .._support.distributed import check_same
from .._support.progress import Stages, progress_bar
from ..config import SAGMANConfig, config_or_default
from ..graphs.features import content_arrays
from ..graphs.rows import Device, Rows
from ..linalg.sparse import Sparse
from ..manifold.build import INPUT_STAGES, EmbeddingReport, Manifold, build_input_manifold
from .limits import check_scoring

FORMAT_VERSION = 1
_SEALED_KEYS = ("edge_index", "edge_weight", "cluster", "summary", "spectrum")


class Prepared(NamedTuple):
    manifold: Manifold
    embedding: EmbeddingReport
    reused: bool


class Inputs:
    """A graph, its features and the settings, validated before any long work starts.

    `graph` is the flat graph without direction. The nodes to score are its first `num_scored`.
    """

    def __init__(self, view: Rows, config: SAGMANConfig | None, device: Device = None) -> None:
        self.view, self.config = view, config_or_default(config)
        self.device = view.working_device(device)
        self.flat, self.features = view.flat.to(self.device), view.features
        self.graph, self.num_scored = self.flat.graph, self.flat.num_scored
        self.check_limits(output_columns=1)
        self.prepared = self._stored_manifold()

    def check_limits(self, output_columns: int) -> None:
        features, dense = self.features, 0
        if isinstance(features, Tensor) or (
            isinstance(features, Sparse) and self.config.raw_features
        ):
            dense = features.shape[1] * (self.config.feature_dim > 0)
        check_scoring(
            self.config,
            nodes=self.graph.num_nodes,
            edges=self.graph.num_edges,
            dense_features=dense,
            output_columns=output_columns * self.num_scored // max(self.graph.num_nodes, 1),
        )

    def check_comparable(self) -> None:
        if self.num_scored < 2:
            raise ValueError(
                f"`data` needs at least 2 {self.view.level}s to compare, got {self.num_scored}."
            )

    @property
    def stages_left(self) -> int:
        return 0 if self.prepared else INPUT_STAGES

    def prepare(self, stage: Stages) -> Prepared:
        """Build the input manifold, unless it is at hand."""
        check_same("the graph", self.graph.second)
        if self.prepared is None:
            built = build_input_manifold(
                self.graph, self.features, self.num_scored, self.config, stage
            )
            self.prepared = Prepared(*built, reused=False)
        return self.prepared

    def prepare_alone(self, progress: bool) -> Prepared:
        """`prepare`, with a progress bar of its own."""
        with progress_bar(self.stages_left, "Building the manifold", progress) as bar:
            return self.prepare(Stages(bar))

    def with_manifold(self, progress: bool) -> Data | HeteroData:
        """Copy the data and add the manifold as a dict, which PyG batches but never slices."""
        manifold, embedding, _ = self.prepare_alone(progress)
        stored = manifold.to_tensors()
        summary = [embedding.dim, embedding.eigengap, embedding.residual, manifold.duplicate_share]
        stored["summary"] = torch.tensor([summary], dtype=torch.float32)
        stored["spectrum"] = torch.tensor(embedding.spectrum, dtype=torch.float32)
        stored["fingerprint"] = self._fingerprint(stored)
        stored["format_version"] = torch.tensor([FORMAT_VERSION])
        if self.view.node_type is not None:
            # On a node type, PyG joins everything along the first dimension.
            stored["edge_pairs"] = stored.pop("edge_index").T.contiguous()
        on_device = {key: value.to(self.view.example.device) for key, value in stored.items()}
        return self.view.example.changed({self.view.node_type: {"manifold": on_device}})

    def on_manifold(self, stage: Stages) -> Data:
        """A copy of the data whose edges are the manifold's, with a mean weight of one."""
        view = self.view.as_single("`outputs_on_manifold`")
        if view.node_type is not None:
            raise ValueError(
                "A manifold of one node type cannot stand in for a HeteroData. "
                "Leave `replace_graph` and `outputs_on_manifold` off."
            )
        tensors, x = self.prepare(stage).manifold.to_tensors(), view.data.x
        weight = tensors["edge_weight"] / tensors["edge_weight"].mean()
        if isinstance(x, Tensor) and x.is_floating_point():
            weight = weight.to(x.dtype)
        index = tensors["edge_index"].to(view.device)
        return view.changed({None: view.relations[None].replaced(index, weight.to(view.device))})

    def _stored_manifold(self) -> Prepared | None:
        stored = self.view.stored_manifold
        if isinstance(stored, dict) and torch.is_tensor(stored.get("edge_pairs")):
            stored = stored | {"edge_index": stored["edge_pairs"].T}
        keys = (*_SEALED_KEYS, "fingerprint", "format_version")
        if not (isinstance(stored, dict) and all(torch.is_tensor(stored.get(k)) for k in keys)):
            return None
        stored = {key: stored[key].cpu() for key in keys}
        if stored["format_version"].tolist() != [FORMAT_VERSION]:
            return None
        if not torch.equal(stored["fingerprint"], self._fingerprint(stored)):
            return None
        dim, eigengap, residual, duplicate_share = stored["summary"][0].tolist()
        manifold = Manifold.from_tensors(
            {key: each.to(self.device) for key, each in stored.items()}, duplicate_share
        )
        report = EmbeddingReport(int(dim), eigengap, residual, stored["spectrum"].tolist())
        return Prepared(manifold, report, reused=True)

    def _fingerprint(self, stored: dict[str, Tensor]) -> Tensor:
        """Hash what the manifold was built from, and the manifold, which users can edit too."""
        arrays = content_arrays(self.graph, self.features)
        arrays += [stored[key].cpu().contiguous().view(torch.uint8).numpy() for key in _SEALED_KEYS]

        shapes = [self.graph.num_nodes, self.num_scored, *(array.shape for array in arrays)]
        hashed = digest((self.config.input_settings(), shapes), arrays)
        return torch.tensor([list(hashed)], dtype=torch.uint8)
