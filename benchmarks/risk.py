"""`estimate_risk` with 16 passes beside plain Monte Carlo, against the true rates."""

import argparse
from collections import defaultdict

import numpy as np
from torch import Tensor

from torch_geometric_sagman import estimate_risk

from .cases import HELD_OUT, PERTURBATIONS, SUITE, load_case, perturbation, simulate
from .tables import print_table, spearman

PLAIN_DRAWS = (16, 32, 64)


def accuracy(estimate: Tensor, truth: Tensor) -> list[float]:
    return [spearman(estimate, truth), float((estimate - truth).square().mean().sqrt())]


def coverage(interval: Tensor, truth: Tensor) -> float:
    return float(((interval[:, 0] <= truth) & (truth <= interval[:, 1])).double().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", action="store_true", help="in place of the held-out cases")
    figures, covered = defaultdict(list), defaultdict(list)
    for case in (load_case(*name) for name in (SUITE if parser.parse_args().suite else HELD_OUT)):
        for name in PERTURBATIONS:
            flips, kld = case.flip_rate[name], case.kld[name]
            # Seed 0 made the truth. Ours and the first plain draws share seed 2.
            ours, plain = (perturbation(name, case.noise_std, seed=2) for _ in range(2))
            risk = estimate_risk(case.model, case.data, ours, passes=16, progress=False)
            figures[name, "**`estimate_risk`, 16**"].append(
                accuracy(risk.flip_probability, flips) + accuracy(risk.expected_kld, kld)
            )
            covered[name].append(
                [coverage(risk.flip_interval, flips), coverage(risk.kld_interval, kld)]
            )
            blocks = [
                simulate(case.model, case.data, plain, 16) for _ in range(PLAIN_DRAWS[-1] // 16)
            ]
            for draws in PLAIN_DRAWS:
                mean_kld, rate = (
                    sum(parts) / len(parts) for parts in zip(*blocks[: draws // 16], strict=True)
                )
                figures[name, f"Plain sampling, {draws}"].append(
                    accuracy(rate, flips) + accuracy(mean_kld, kld)
                )

    rows = []
    for (name, method), values in figures.items():
        rows.append([name, method, *np.mean(values, axis=0)])
    header = ["Flip rho", "Flip RMSE", "KLD rho", "KLD RMSE"]
    print_table(["Perturbation", "Passes", *header], rows)
    print_table(
        [
            "Share inside the 90% interval",
            "Flips: mean",
            "KLD: mean",
            "Flips: worst case",
            "KLD: worst case",
        ],
        ([name, *np.mean(each, axis=0), *np.min(each, axis=0)] for name, each in covered.items()),
    )


if __name__ == "__main__":
    main()
