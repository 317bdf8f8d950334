"""Spearman's rho of each ranking against the nodes' true mean KLD and flip rate."""

import argparse
from collections import defaultdict
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from torch_geometric_sagman import (
    ManifoldTransform,
    SAGMANConfig,
    StabilityResult,
    StandardPerturbation,
    analyze,
    analyze_outputs,
)
from torch_geometric_sagman._support.random import private_seeds
from torch_geometric_sagman.evaluation.baselines import free_baselines
from torch_geometric_sagman.linalg.filters import Filters
from torch_geometric_sagman.linalg.graph import Graph
from torch_geometric_sagman.risk.formula import Scores, fisher_scores
from torch_geometric_sagman.risk.receptive import ReceptiveField, fit_receptive_field
from torch_geometric_sagman.running.bound import bind_model
from torch_geometric_sagman.scoring.measuring import measure_scores

from .cases import HELD_OUT, SUITE, Case, load_case, simulate
from .tables import print_table, spearman

# By name, the rankings to judge against the noise's KLD, DICE's KLD, and the mean flip rate.
Rankings = dict[str, tuple[Tensor, Tensor, Tensor]]
TARGETS = ("Noise", "DICE", "Flips")
OURS = "**`analyze`**"


def of_scores(scores: Scores | StabilityResult) -> tuple[Tensor, Tensor, Tensor]:
    return scores.feature_score, scores.structure_score, scores.flip_probability


def against_baselines(case: Case) -> Rankings:
    data = ManifoldTransform(progress=False)(case.data)
    result, formula = (analyze(case.model, data, passes=each, progress=False) for each in (8, 0))
    standard = StandardPerturbation()
    with private_seeds(0):
        (by_noise, noise_flips), (by_edges, edge_flips) = (
            simulate(case.model, case.data, part, 4) for part in (standard.features, standard.edges)
        )
    single = {
        "`score` alone": result.score,
        "`spectral_score`": result.spectral_score,
    }
    baselines = free_baselines(result.task, result.task.read(case.logits), result.degree, seed=0)
    return {
        OURS: of_scores(result),
        "`analyze(passes=0)`": of_scores(formula),
        **{name: (each, each, each) for name, each in single.items()},
        "Baseline: plain sampling, 8 passes": (by_noise, by_edges, noise_flips + edge_flips),
        **{f"Baseline: {name}": (each, each, each) for name, each in baselines.items()},
    }


def ablation(case: Case) -> Rankings:
    """The scores with one part removed or replaced at a time."""
    config, bound = SAGMANConfig(), bind_model(case.model, case.data, {})
    task, values, graph = bound.task, bound.clean, bound.graphs.flat.graph
    filters = Filters({"undirected": graph.looped})
    edges = analyze_outputs(case.logits, case.data, progress=False).manifold["edge_index"]
    manifold = Graph.from_edges(graph.num_nodes, *edges)
    field, on_graph = (
        fit_receptive_field(
            filters, pairs, task.signal(values), num_probes=config.num_probes, seed=0
        )
        for pairs in (manifold, graph)
    )

    def formula(field: ReceptiveField) -> Scores:
        sizes = {"noise_level": config.noise_level, "new_edge_share": config.new_edge_share}
        return fisher_scores(task, values, filters, field, **sizes)

    def measured(prior: Scores, passes: int) -> Scores:
        return measure_scores(bound, prior, config, passes, progress=False).scores

    prior, constant = formula(field), Scores(*torch.full((4, graph.num_nodes), 0.5).double())
    two_hops = torch.tensor([name == "2-hop GCN, undirected" for name in filters.names]).double()
    variants = {
        **{f"{passes} passes": measured(prior, passes) for passes in (8, 2, 4, 16)},
        "8 passes, no prior": measured(constant, 8),
        "8 passes, prior fitted on the graph's edges": measured(formula(on_graph), 8),
        "No passes": prior,
        "No passes, fitted on the graph's edges": formula(on_graph),
        "No passes, always two GCN hops": formula(field._replace(gains=two_hops)),
        "No passes, no leverage": formula(field._replace(leverage=torch.ones_like(field.leverage))),
    }
    return {name: of_scores(each) for name, each in variants.items()}


def agreement(case: Case, first: tuple[Tensor, ...]) -> list[float]:
    """With another seed, on the same graph in another numbering."""
    order = torch.randperm(case.data.num_nodes, generator=torch.Generator().manual_seed(0))
    other = analyze(
        case.model, case.data.subgraph(order), config=SAGMANConfig(seed=1), progress=False
    )
    return [spearman(one[order], two) for one, two in zip(first, of_scores(other), strict=True)]


def correlations(cases: list[Case], rankings: list[Rankings]) -> dict[str, np.ndarray]:
    """For each ranking, [cases, targets]."""
    rho = defaultdict(list)
    for case, of_case in zip(cases, rankings, strict=True):
        truths = case.kld["noise"], case.kld["DICE"], sum(case.flip_rate.values())
        for name, each in of_case.items():
            rho[name].append(list(map(spearman, each, truths)))
    return {name: np.array(each) for name, each in rho.items()}


def print_ablation(cases: list[Case]) -> None:
    rho = correlations(cases, list(map(ablation, cases)))
    print_table(["Scores", *TARGETS], ([name, *each.mean(axis=0)] for name, each in rho.items()))


def print_ranking(cases: list[Case]) -> None:
    rankings = list(map(against_baselines, cases))
    rho = correlations(cases, rankings)
    ours = rho[OURS]
    best = np.max([each for name, each in rho.items() if name.startswith("Baseline")], axis=0)
    print_table(["Ranking", *TARGETS], ([name, *each.mean(axis=0)] for name, each in rho.items()))
    agree = [agreement(case, each[OURS]) for case, each in zip(cases, rankings, strict=True)]
    print_table(
        ["`analyze`", *TARGETS],
        [
            ["Worst rho", *ours.min(axis=0)],
            ["On", *(f"{cases[at].graph} with {cases[at].backbone}" for at in ours.argmin(axis=0))],
            [f"Cases, of {len(cases)}, that some baseline wins", *(best > ours).sum(axis=0)],
            ["Rho with another seed and numbering", *np.mean(agree, axis=0)],
            ["The same, at worst", *np.min(agree, axis=0)],
        ],
    )


def print_calibration(cases: list[Case]) -> None:
    """`flip_probability` beside the flip rates in 100 draws of the standard perturbation."""
    stated, found = [], []
    for case in cases:
        stated.append(analyze(case.model, case.data, progress=False).flip_probability)
        found.append(simulate(case.model, case.data, StandardPerturbation(seed=1), 100)[1])
    errors = [
        abs(float(one.mean() / other.mean()) - 1) for one, other in zip(stated, found, strict=True)
    ]
    print(
        f"A case's mean is off by {np.mean(errors):.1%} of itself, and at worst {max(errors):.1%}."
    )
    stated, found = torch.cat(stated), torch.cat(found)
    limits = [0, 0.01, 0.05, 0.2, 0.5, 1]
    bands = [(stated >= low) & (stated < high) for low, high in pairwise(limits)]
    print_table(
        ["Stated from", "Nodes", "Mean stated", "Mean found"],
        (
            [f"{low}", int(band.sum()), float(stated[band].mean()), float(found[band].mean())]
            for low, band in zip(limits, bands, strict=False)
        ),
    )


def main() -> None:
    tables = {
        "suite": (print_ranking, SUITE),
        "held-out": (print_ranking, HELD_OUT),
        "ablation": (print_ablation, HELD_OUT),
        "calibration": (print_calibration, HELD_OUT),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    report, names = tables[parser.parse_args().table]
    report([load_case(*name) for name in names])


if __name__ == "__main__":
    main()
