"""How a result came about."""

from collections import Counter
from dataclasses import dataclass


@dataclass(frozen=True)
class Diagnostics:
    """Figures that say how far a result can be trusted, and what it cost.

    Attributes:
        num_components: Connected components of the user's graph.
        embedding_dim: Eigenvectors used, after clamping to the graph.
        input_neighbors, output_neighbors: Neighbours used, after clamping to the graph.
        eigengap: The first Laplacian eigenvalue left out over the last one kept. Near 1, the
            cut falls inside a cluster of eigenvalues; infinite if none was left out.
        embedding_residual: The largest relative residual of the Laplacian's eigenpairs.
        distortion_residual: The same for the generalised eigenpairs.
        input_duplicate_share: The share of nodes that repeat another's place in the input.
        output_duplicate_share: The share of nodes that repeat another's output.
        receptive_field: The blend of graph filters that explains the model best, by name.
        reused_manifold: Whether the input manifold was built earlier.
        stage_seconds: The time each stage took.
        spectrum: The Laplacian's smallest non-zero eigenvalues, to the first one left out.
    """

    num_components: int
    embedding_dim: int
    input_neighbors: int
    output_neighbors: int
    eigengap: float
    embedding_residual: float
    distortion_residual: float
    input_duplicate_share: float
    output_duplicate_share: float
    receptive_field: dict[str, float]
    reused_manifold: bool
    stage_seconds: dict[str, float]
    spectrum: list[float]

    @classmethod
    def of_graphs(cls, parts: list["Diagnostics"]) -> "Diagnostics":
        """Totals of components and seconds, and the worst of every other figure."""
        seconds: Counter[str] = Counter()
        for part in parts:
            seconds.update(part.stage_seconds)
        return cls(
            num_components=sum(part.num_components for part in parts),
            embedding_dim=min(part.embedding_dim for part in parts),
            input_neighbors=min(part.input_neighbors for part in parts),
            output_neighbors=min(part.output_neighbors for part in parts),
            eigengap=min(part.eigengap for part in parts),
            embedding_residual=max(part.embedding_residual for part in parts),
            distortion_residual=max(part.distortion_residual for part in parts),
            input_duplicate_share=max(part.input_duplicate_share for part in parts),
            output_duplicate_share=max(part.output_duplicate_share for part in parts),
            receptive_field={},
            reused_manifold=all(part.reused_manifold for part in parts),
            stage_seconds=dict(seconds),
            spectrum=[],
        )
