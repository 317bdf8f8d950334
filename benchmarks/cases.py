"""Trained models, and what perturbation really does to each of their nodes."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from torch_geometric_sagman._support.records import save_tensors
from torch_geometric_sagman.perturb import DICE, GaussianFeatureNoise

from . import collection, models

SUITE_GRAPHS = ("cora", "citeseer", "cora_ml", "chameleon", "squirrel", "amazon_photo")
SUITE_BACKBONES = ("GCN", "GAT", "APPNP", "ChebNet", "GPRGNN")
SUITE = [
    *product(SUITE_GRAPHS, SUITE_BACKBONES),
    *product(("cora", "chameleon"), models.RESIDUAL_LAYERS),
]
# Never used to choose a formula or a default.
HELD_OUT = [
    *product(("texas", "minesweeper", "actor"), ("GCN", "GAT", "APPNP", "GraphSAGE")),
    *product(("cora", "citeseer", "cora_ml"), ("GraphSAGE",)),
    *product(("actor", "pubmed"), models.RESIDUAL_LAYERS),
]
PERTURBATIONS = ("noise", "DICE")
DRAWS = 300
NOISE_FLIP_RATE = 0.15
DICE_RATE = 0.25


@dataclass(frozen=True)
class Case:
    """`kld` and `flip_rate` hold each node's mean over the draws, for each perturbation."""

    graph: str
    backbone: str
    data: Data
    model: nn.Module
    logits: Tensor
    noise_std: float
    kld: dict[str, Tensor]
    flip_rate: dict[str, Tensor]


def perturbation(name: str, noise_std: float, seed: int) -> Callable[[Data], Data]:
    if name == "noise":
        return GaussianFeatureNoise(noise_std, seed=seed)
    return DICE(rate=DICE_RATE, seed=seed)


def load_case(graph: str, backbone: str) -> Case:
    """Train and measure a case, or read it from the cache."""
    data, path = (
        collection.load(graph),
        collection.cache_path(f"{graph}-{backbone}", DRAWS, NOISE_FLIP_RATE, DICE_RATE),
    )
    if not path.exists():
        model = models.train(backbone, data)
        save_tensors({"weights": model.state_dict(), **_measure(model, data)}, path)
    stored = torch.load(path)
    model = models.build(backbone, data).eval()
    model.load_state_dict(stored.pop("weights"))
    return Case(graph, backbone, data, model, **stored)


def load_model(graph: str, backbone: str, seed: int) -> nn.Module:
    """Train a model from `seed`, or read it from the cache."""
    data, path = collection.load(graph), collection.cache_path(f"{graph}-{backbone}", "seed", seed)
    if not path.exists():
        save_tensors(models.train(backbone, data, seed).state_dict(), path)
    model = models.build(backbone, data).eval()
    model.load_state_dict(torch.load(path))
    return model


@torch.no_grad()
def simulate(
    model: nn.Module, data: Data, perturb: Callable[[Data], Data], draws: int
) -> tuple[Tensor, Tensor]:
    """Plain Monte Carlo: each node's mean KLD and flip rate."""
    clean = model(data.x, data.edge_index).double().log_softmax(dim=1)
    kld, flips = torch.zeros(2, len(clean), dtype=torch.float64)
    for _ in range(draws):
        draw = perturb(data)
        changed = model(draw.x, draw.edge_index).double().log_softmax(dim=1)
        kld += (clean.exp() * (clean - changed)).sum(dim=1)
        flips += clean.argmax(dim=1) != changed.argmax(dim=1)
    return kld / draws, flips / draws


@torch.no_grad()
def _measure(model: nn.Module, data: Data) -> dict[str, object]:
    noise_std = find_noise_level(model, data)
    kld, flip_rate = {}, {}
    for name in PERTURBATIONS:
        perturb = perturbation(name, noise_std, seed=0)
        kld[name], flip_rate[name] = simulate(model, data, perturb, DRAWS)
    logits = model(data.x, data.edge_index)
    return {"logits": logits, "noise_std": noise_std, "kld": kld, "flip_rate": flip_rate}


def find_noise_level(model: nn.Module, data: Data) -> float:
    low, high = 1e-4, 1e2
    for _ in range(10):
        std = (low * high) ** 0.5
        flips = simulate(model, data, GaussianFeatureNoise(std, seed=0), draws=1)[1].mean()
        low, high = (std, high) if flips < NOISE_FLIP_RATE else (low, std)
    return std
