"""Refuse at once a scoring that could not fit in memory."""

from .._support.limits import MAX_EDGES, check_memory, check_size
from ..config import SAGMANConfig
from ..linalg.eigenpairs import block_size


def embedding_bytes(num_nodes: int, count: int, config: SAGMANConfig) -> int:
    """The filter holds a few blocks in float32, and LOBPCG a dozen in float64."""
    for_each_entry = 20 if config.laplacian == "normalized" else 96
    return for_each_entry * num_nodes * block_size(min(count, num_nodes))


def check_scoring(
    config: SAGMANConfig, *, nodes: int, edges: int, dense_features: int, output_columns: int
) -> None:
    """The estimate is on the low side: what lives throughout, and the hungriest stage."""
    neighbors = [min(k, nodes) for k in (config.input_neighbors, config.output_neighbors)]
    fewer = "Lower `input_neighbors` and `output_neighbors`."
    check_size("pairs of neighbours", nodes * max(neighbors), MAX_EDGES, fewer)
    stages = {
        "lower `embedding_dim`": embedding_bytes(nodes, config.embedding_dim + 1, config),
        "use fewer features": nodes * dense_features * (24 if config.raw_features else 8),
        "use fewer neighbours": nodes * max(neighbors) * 80,
        "lower `num_eigenpairs`": nodes * block_size(min(config.num_eigenpairs, nodes)) * 96,
        "use fewer output columns": nodes * output_columns * 24,
    }
    remedy = max(stages, key=stages.__getitem__)
    lasting = 80 * edges + nodes * (40 * sum(neighbors) + 16 * output_columns)
    check_memory(
        f"Scoring {nodes:,} nodes",
        lasting + stages[remedy],
        f"Score a subgraph, {remedy}, or use a larger machine.",
    )
