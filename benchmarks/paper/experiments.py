"""The paper's experiments on one graph and one seed. Each yields (row, column, value)."""

from collections.abc import Iterator
from itertools import pairwise, product

import numpy as np
import torch
from scipy.sparse.linalg import splu

import torch_geometric_sagman as sagman
from torch_geometric_sagman.graphs.forms import view_of

from ..cases import find_noise_level
from .trained import CONFIGS, PAPER, Setup, ends_of

Cells = Iterator[tuple[tuple[str, ...], str, float]]

LEVELS = {"DICE": (1, 2, 3, 4, 5), "noise": (0.4, 0.8, 1.2, 1.6, 2.0)}
MEASURES = {"cosine": sagman.cosine_stability, "KLD": sagman.kld_stability}
# The paper trains the models that it attacks as Jin et al. (2021) do.
ATTACK_SPLIT = "10%"
BANDS = ("most stable 20%", "middle 60%", "least stable 20%")


def table_1(graph_name: str, seed: int) -> Cells:
    """Correlation of embedded distances with exact resistances, over 100 random pairs."""
    setup = Setup(graph_name, seed)
    graph, stream = view_of(setup.data).flat.graph, np.random.default_rng(seed)
    first, second = stream.choice(graph.num_nodes, (2, 100), replace=False)
    currents = np.zeros((graph.num_nodes, 100))
    currents[first, range(100)], currents[second, range(100)] = 1, -1
    exact = (
        currents[1:] * splu(graph.laplacian.to_scipy()[1:, 1:].tocsc()).solve(currents[1:])
    ).sum(axis=0)
    for name, config in CONFIGS.items():
        points = sagman.spectral_embedding(setup.data, 500, config=config, progress=False)
        lengths = (points[first] - points[second]).square().cumsum(dim=1)
        for k in (20, 30, 50, 100, 200, 400, 500):
            yield (name,), f"k = {k}", np.corrcoef(exact, lengths[:, k - 1])[0, 1]


def table_2(graph: str, seed: int) -> Cells:
    """The cosine after Nettack."""
    setup = Setup(graph, seed)
    for name, score in setup.rankings.items():
        for (end, nodes), flips in product(ends_of(score).items(), (1, 2, 3)):
            attack = sagman.nettack(setup.model, setup.data, nodes, flips, progress=False)
            after = [
                setup.run(each.apply(setup.data))[node]
                for each, node in zip(attack.flips, nodes, strict=True)
            ]
            cosine = sagman.cosine_stability(setup.clean[nodes], torch.stack(after))
            yield (name, end), f"Level {flips}", float(cosine)


def table_3(graph: str, seed: int) -> Cells:
    """The error after attacks on 40 correct nodes, with their degrees as budgets."""
    setup = Setup(graph, seed, split=ATTACK_SPLIT)
    selections = {
        label: sagman.select_targets(setup.model, setup.data, by=by, seed=seed)
        for label, by in [("Nettack's mix", "nettack"), ("Confidence", "confidence")]
    }
    for name, result in setup.results.items():
        selections[name] = result.most_unstable(k=40, mask=setup.correct)
    for name, targets in selections.items():
        for label, attack in [("Nettack", sagman.nettack), ("FGA", sagman.fga)]:
            outcome = attack(setup.model, setup.data, targets, progress=False)
            yield (name, label), graph, outcome.success_rate


def table_4(graph: str, seed: int) -> Cells:
    """The error among the selected nodes that were correct."""
    setup = Setup(graph, seed, split=ATTACK_SPLIT)
    degree = view_of(setup.data).flat.degree
    for name, result in setup.results.items():
        rule = "inter_cluster" if name == PAPER else "agreeing"
        for share in (0.01, 0.05, 0.1, 0.15, 0.2):
            enhanced = sagman.InterClusterEdgeEnhance(result, fraction=share, rule=rule)(setup.data)
            nodes = (enhanced.enhanced_mask & setup.correct).nonzero().flatten()
            original, attack = (
                sagman.nettack(setup.model, data, nodes, degree[nodes], progress=False)
                for data in (setup.data, enhanced)
            )
            wrong = {
                "original, attacked": original.margin_after < 0,
                "enhanced": ~attack.correct_before,
                "enhanced, attacked": attack.margin_after < 0,
            }
            for label, each in wrong.items():
                yield (name, label), f"{share:.0%}", float(each.double().mean())


def table_8(graph: str, seed: int) -> Cells:
    """The KLD at the lowest levels, by which eigenpairs rank the nodes."""
    setup = Setup(graph, seed)
    sums = [setup.analyze(CONFIGS[PAPER], num_eigenpairs=count).score for count in (2, 4, 6)]
    for pairs, (fewer, more) in zip(("1-2", "3-4", "5-6"), pairwise([0, *sums]), strict=True):
        for (kind, levels), (end, nodes) in product(LEVELS.items(), ends_of(more - fewer).items()):
            kld = setup.mean(sagman.kld_stability, setup.perturbed(kind, levels[0], nodes), nodes)
            yield (PAPER, f"{kind} {levels[0]}", end), f"Pairs {pairs}", kld


def table_9(graph: str, seed: int) -> Cells:
    """The KLD of GPRGNN under noise."""
    setup = Setup(graph, seed, "GPRGNN")
    levels = {f"Noise {each}": each for each in LEVELS["noise"][:3]}
    levels["Noise that flips 15%"] = find_noise_level(setup.model, setup.data)
    for column, level in levels.items():
        draws = setup.perturbed("noise", level)
        for name, result in setup.results.items():
            fifth = len(result.score) // 5
            bands = result.score.argsort().tensor_split([fifth, -fifth])
            for band, nodes in zip(BANDS, bands, strict=True):
                yield (name, band), column, setup.mean(sagman.kld_stability, draws, nodes)


def figure_3(graph: str, seed: int) -> Cells:
    """The cosine and the KLD at each level. With no manifold, this is Figure 6."""
    setup = Setup(graph, seed)
    noisy = {level: setup.perturbed("noise", level) for level in LEVELS["noise"]}
    for (name, score), (kind, levels) in product(setup.rankings.items(), LEVELS.items()):
        for level, (end, nodes) in product(levels, ends_of(score).items()):
            draws = noisy[level] if kind == "noise" else setup.perturbed(kind, level, nodes)
            for label, measure in MEASURES.items():
                yield (name, kind, label, end), str(level), setup.mean(measure, draws, nodes)


def figure_4(graph: str, seed: int) -> Cells:
    """Accuracy under noise."""
    setup = Setup(graph, seed)
    for level in (0.0, *LEVELS["noise"]):
        right = torch.stack(setup.perturbed("noise", level)).argmax(dim=2) == setup.data.y
        for name, result in setup.results.items():
            for end, nodes in ends_of(result.score).items():
                yield (name, end), f"Noise {level}", float(right[:, nodes].double().mean())
