"""Every setting that affects a score, and its default."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from ._support.checks import check_integer, check_number, check_option
from ._support.records import RecordSchema

MAX_VECTORS = 2048
_INTEGER_RANGES = {
    "embedding_dim": (1, MAX_VECTORS),
    "feature_dim": (0, MAX_VECTORS),
    "feature_hops": (0, 100),
    "input_neighbors": (1, 1000),
    "output_neighbors": (1, 1000),
    "krylov_order": (1, 256),
    "cluster_levels": (0, 32),
    "num_eigenpairs": (1, MAX_VECTORS),
    "num_probes": (1, 100_000),
    "max_iterations": (1, 100_000),
    "seed": (0, 2**63 - 1),
}
_NUMBER_MAXIMUMS = {
    "input_floor": 1e6,
    "output_floor": 1e6,
    "cluster_diameter": float("inf"),
}
_TOLERANCES = ((5_000, 1e-4), (50_000, 1e-3), (float("inf"), 1e-2))
_OPTIONS = {
    "ranking": ("fisher", "spectral"),
    "laplacian": ("normalized", "combinatorial"),
    "resistance": ("local", "krylov"),
    "output_space": ("root_probs", "probs"),
    "join_input_pairs": (False, True),
    "raw_features": (False, True),
    "outputs_on_manifold": (False, True),
}
# The fingerprint of a stored manifold hashes these keys, in this order.
_INPUT_SCHEMA = RecordSchema(
    *("embedding_dim", "laplacian", "feature_dim", "feature_hops", "raw_features"),
    *("input_neighbors", "input_floor", "resistance", "krylov_order"),
    *("cluster_levels", "cluster_diameter", "tolerance", "max_iterations", "seed"),
)


@dataclass(frozen=True, kw_only=True)
class SAGMANConfig:
    """Settings for scoring. Counts that a small graph cannot supply are clamped.

    Attributes:
        embedding_dim: Eigenvectors in the spectral embedding.
        laplacian: The Laplacian that they belong to.
        feature_dim: Principal components of the propagated features; 0 ignores the features.
        feature_hops: Rounds of propagation before those components are taken.
        raw_features: Join the features as they are, in place of the components.
        input_neighbors: Neighbours of each node in the input manifold, before sparsifying.
        input_floor: Added to its squared edge lengths, as a share of their mean.
        output_neighbors, output_floor: The same for the output manifold.
        resistance: How the sparsifier estimates effective resistance.
        krylov_order: Vectors behind the `"krylov"` estimate.
        cluster_levels: Rounds of pairwise merging; 0 leaves the neighbour graph whole.
        cluster_diameter: The most resistance a cluster may span, in median edges.
        output_space: The coordinates of the output manifold.
        join_input_pairs: Give it the input manifold's pairs too, weighted by their output distance.
            Without them, a few missed neighbours can leave a narrow cut that sets `model_score`.
        outputs_on_manifold: Run the model on the input manifold in place of its graph.
        num_eigenpairs: Generalised eigenpairs behind `spectral_score`.
        ranking: What `score` is: the expected divergence, or a copy of `spectral_score`, for
            which no perturbed pass is made.
        noise_level: Half the standard perturbation's noise, in standard deviations of each
            feature. The formula takes it to shake the logits by that share of theirs.
        new_edge_share: The share of edges that the perturbation removes, and adds.
        num_probes: Random vectors behind the estimate of each node's leverage.
        tolerance: The largest relative residual accepted of any eigenpair. Unset, it is 0.0001
            up to 5,000 nodes, 0.001 up to 50,000, and then 0.01, as the search gets less exact.
        max_iterations: The limit for each eigensolver, past which it raises.
        seed: Seeds the perturbed passes, start vectors and tie-breaking, by private generators.
    """

    embedding_dim: int = 32
    laplacian: Literal["normalized", "combinatorial"] = "normalized"
    feature_dim: int = 32
    feature_hops: int = 2
    raw_features: bool = False
    input_neighbors: int = 5
    input_floor: float = 1.0
    output_neighbors: int = 10
    output_floor: float = 0.01
    resistance: Literal["local", "krylov"] = "local"
    krylov_order: int = 8
    cluster_levels: int = 3
    cluster_diameter: float = 8.0
    output_space: Literal["root_probs", "probs"] = "root_probs"
    join_input_pairs: bool = True
    outputs_on_manifold: bool = False
    num_eigenpairs: int = 6
    ranking: Literal["fisher", "spectral"] = "fisher"
    noise_level: float = 0.25
    new_edge_share: float = 0.15
    num_probes: int = 128
    tolerance: float | None = None
    max_iterations: int = 500
    seed: int = 0

    def __post_init__(self) -> None:
        # Values are stored as built-in types: NumPy's would make a saved result unloadable.
        values = vars(self)
        for name, bounds in _INTEGER_RANGES.items():
            values[name] = check_integer(name, values[name], *bounds)
        for name, maximum in _NUMBER_MAXIMUMS.items():
            values[name] = check_number(name, values[name], maximum, positive=True)
        if self.tolerance is not None:
            values["tolerance"] = check_number("tolerance", self.tolerance, 0.5, positive=True)
        for name in ("noise_level", "new_edge_share"):
            values[name] = check_number(name, values[name], maximum=100)
        if not (self.noise_level or self.new_edge_share):
            raise ValueError("`noise_level` and `new_edge_share` must not both be 0.")
        for name, options in _OPTIONS.items():
            values[name] = check_option(name, values[name], options)

    @classmethod
    def paper(cls, **changes: Any) -> "SAGMANConfig":
        """The paper's Algorithm 1, with any `changes`. It ranks far worse than the default.

        The paper leaves the neighbours and the floors open. These are the ones under which its
        stable and unstable nodes separate best.
        """
        printed = cls(
            embedding_dim=50,
            laplacian="combinatorial",
            raw_features=True,
            input_neighbors=5,
            output_neighbors=5,
            input_floor=1e-4,
            output_floor=1e-4,
            resistance="krylov",
            output_space="probs",
            join_input_pairs=False,
            outputs_on_manifold=True,
            num_eigenpairs=2,
            ranking="spectral",
            tolerance=1e-4,
        )
        return replace(printed, **changes)

    @property
    def output_power(self) -> float:
        """That to which probabilities are raised."""
        return 0.5 if self.output_space == "root_probs" else 1.0

    def solver_settings(self, num_nodes: int) -> dict[str, Any]:
        """The keywords that every eigensolver takes."""
        tolerance = self.tolerance or next(
            each for limit, each in _TOLERANCES if num_nodes <= limit
        )
        return {"tolerance": tolerance, "max_iterations": self.max_iterations, "seed": self.seed}

    def input_settings(self) -> dict[str, Any]:
        """The settings on which the input manifold depends."""
        return _INPUT_SCHEMA.serialize(self)


def config_or_default(config: SAGMANConfig | None) -> SAGMANConfig:
    if config is not None and not isinstance(config, SAGMANConfig):
        raise TypeError(
            f"`config` must be a SAGMANConfig, got {type(config).__name__}. "
            "Build one with `SAGMANConfig(**settings)`."
        )
    return config or SAGMANConfig()
