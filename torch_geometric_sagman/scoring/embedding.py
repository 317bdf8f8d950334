"""The paper's spectral embedding, on its own."""

from torch import Tensor

from .._support.checks import check_integer
from .._support.limits import check_memory
from .._support.progress import progress_bar
from ..config import MAX_VECTORS, SAGMANConfig, config_or_default
from ..graphs.forms import GraphLike, view_of
from ..graphs.rows import Device
from ..manifold.build import embed
from ..manifold.embedding import weighted_embedding
from .limits import embedding_bytes


def spectral_embedding(
    data: GraphLike,
    k: int,
    *,
    config: SAGMANConfig | None = None,
    device: Device = None,
    progress: bool = True,
) -> Tensor:
    """The Laplacian's k lowest eigenvectors, each over the root of its value (Definition 3.1).

    It is [N, k], in float32. Squared distances between rows approach effective resistances as `k`
    grows. Each component's zero eigenvalue is skipped, and columns past the rank are zero.

    Args:
        data: One homogeneous graph. Its features are not used.
        k: The number of columns.
        config: Sets the Laplacian and the solver; by default the paper's combinatorial one. On
            large graphs the normalised Laplacian of `SAGMANConfig()` is many times quicker.
        device: As in `analyze`. The embedding is returned on the CPU.
        progress: Count the solver's iterations if the work takes more than two seconds.
    """
    k = check_integer("k", k, 1, MAX_VECTORS)
    config = config_or_default(SAGMANConfig.paper(tolerance=None) if config is None else config)
    view = view_of(data).as_plain("`spectral_embedding`")
    graph = view.flat.to(view.working_device(device)).graph
    needed = embedding_bytes(graph.num_nodes, k, config)
    check_memory(f"Embedding {graph.num_nodes:,} nodes", needed, "Lower `k`.")
    with progress_bar(None, "Embedding", progress) as bar:
        return weighted_embedding(embed(graph, k, config, bar.update), k).float().cpu()
