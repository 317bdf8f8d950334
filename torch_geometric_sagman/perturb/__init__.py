"""Random perturbations of a graph's features and edges, as PyG transforms."""

from .dice import DICE
from .edges import RandomEdgeAddition, RandomEdgeRemoval
from .features import FeatureMasking, FeatureResampling, GaussianFeatureNoise
from .links import RandomItemLinks
from .standard import StandardPerturbation

__all__ = [
    "DICE",
    "FeatureMasking",
    "FeatureResampling",
    "GaussianFeatureNoise",
    "RandomEdgeAddition",
    "RandomEdgeRemoval",
    "RandomItemLinks",
    "StandardPerturbation",
]
