"""The outcome of an evaluation, and how it reads."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .._support.tables import Columns, Table, Tabular, figure
from ..tasks.signature import OutputSignature
from .correlation import Interval


class Band(NamedTuple):
    """Means over a group of nodes and over the draws. Accuracies are NaN without labels."""

    kld: float
    cosine: float
    flip_rate: float
    accuracy: float
    clean_accuracy: float


class Contest(NamedTuple):
    """Rankings against one kind of truth.

    Attributes:
        rho: For each ranking, Spearman's rho against the truth.
        best_baseline: The baseline with the highest rho, be it free or plain Monte Carlo.
        advantage: The rho of our ranking minus that baseline's.
    """

    rho: dict[str, Interval]
    best_baseline: str
    advantage: Interval

    @property
    def outcome(self) -> Literal["win", "level", "loss"]:
        return (
            "win" if self.advantage.lower > 0 else "loss" if self.advantage.upper < 0 else "level"
        )


@dataclass(frozen=True, repr=False)
class _Judged:
    """`divergence` judges `score` by the mean KLD, and `flips` judges `flip_probability`."""

    divergence: Contest
    flips: Contest

    @property
    def rho(self) -> dict[str, Interval]:
        return self.divergence.rho

    @property
    def best_baseline(self) -> str:
        return self.divergence.best_baseline

    @property
    def advantage(self) -> Interval:
        return self.divergence.advantage


@dataclass(frozen=True)
class Trial(_Judged):
    """One perturbation at one level. `rho`, `best_baseline` and `advantage` are `divergence`'s.

    Attributes:
        divergence, flips: The `Contest` on each node's mean KLD, and on its flip rate.
        flip_rate: The share of predictions that one draw changes.
        bands: The effect on groups of nodes, from the most to the least stable by `score`.
        family: The class of the perturbation, which trials at several levels share.
    """

    flip_rate: float
    bands: dict[str, Band]
    family: str


@dataclass(frozen=True, repr=False)
class Evaluation(Tabular, _Judged):
    """Whether the rankings hold on one model. Print it for the verdict and the tables.

    Attributes:
        divergence, flips, rho, best_baseline, advantage: As in `Trial`, for the mean over trials.
        trials: Each perturbation's outcome, by name.
        without_effect: The perturbations that changed no output, and so test nothing.
        notes: How the outputs were read, and what was found out about the model.
        signature: Identifies the model in `write_report`.
    """

    trials: dict[str, Trial]
    without_effect: list[str]
    notes: list[str]
    signature: OutputSignature = field(repr=False)

    @property
    def verdict(self) -> str:
        """It follows the single trials, in each of which the best baseline may be another."""
        flipping = {name: trial.flips for name, trial in self.trials.items() if trial.flip_rate}
        lines = _verdict_on(
            "score", "divergence", {name: each.divergence for name, each in self.trials.items()}
        )
        if flipping:
            lines += _verdict_on(_ours_in(self.flips), "flips", flipping)
        lines += [f"Under {name}, no output changed." for name in self.without_effect]
        return "\n".join(lines)

    def _sections(self) -> list[str | Table]:
        return [
            "\n".join([self.verdict, *self.notes]),
            _rho_table("KLD", self._by_trial(lambda each: each.divergence)),
            _rho_table("flip rate", self._by_trial(lambda each: each.flips)),
            self._band_table(),
        ]

    def _columns(self) -> Columns:
        trials = self._by_trial(lambda each: each.divergence)
        rho = {name: [each.value for each in trial.values()] for name, trial in trials.items()}
        return {"ranking": list(self.rho), **rho}

    def _by_trial(self, contest_of: Callable[[_Judged], Contest]) -> dict[str, dict[str, Interval]]:
        judged: dict[str, _Judged] = {"mean": self, **self.trials}
        return {name: contest_of(each).rho for name, each in judged.items()}

    def _band_table(self) -> Table:
        rows, labelled = [], False
        for name, trial in self.trials.items():
            rows.append([f"{name} (flips {trial.flip_rate:.1%})", "", "", "", ""])
            for group, band in trial.bands.items():
                labelled |= not math.isnan(band.accuracy)
                accuracy = f"{band.clean_accuracy:.2f} -> {band.accuracy:.2f}"
                figures = (
                    figure(band.kld),
                    figure(band.cosine, ".3f"),
                    figure(band.flip_rate, ".1%"),
                )
                rows.append(
                    [f"  {group}", *figures, "-" if math.isnan(band.accuracy) else accuracy]
                )
        header = ["nodes by score", "KLD", "cosine", "flips", *(["accuracy"] if labelled else [])]
        return Table(header, [row[: len(header)] for row in rows])


def _ours_in(contest: Contest) -> str:
    return next(iter(contest.rho))


def _verdict_on(ranking: str, truth: str, contests: dict[str, Contest]) -> list[str]:
    counts = Counter(contest.outcome for contest in contests.values())
    tally = f"{counts['win']} won, {counts['level']} level and {counts['loss']} lost"
    if counts["win"] == len(contests):
        heading = f"For {truth}, {ranking} beats every baseline in every trial on this model."
    elif counts["loss"] > counts["win"]:
        heading = (
            f"For {truth}, a baseline wins on this model. Of the trials, {ranking} has {tally}."
        )
    elif counts["win"] > counts["loss"]:
        heading = f"For {truth}, {ranking} is ahead on this model, with trials {tally}."
    else:
        heading = f"For {truth}, {ranking} and the baselines are level, with trials {tally}."
    lines = [heading]
    for name, contest in contests.items():
        if contest.outcome == "loss":
            best = max(contest.rho, key=lambda each: contest.rho[each].value)
            margin = -contest.advantage.value
            better = "" if best == contest.best_baseline else f" Use {best} there."
            lines.append(f"Under {name}, {contest.best_baseline} wins by {margin:.2f}.{better}")
    return lines


def _rho_table(truth: str, columns: dict[str, dict[str, Interval]]) -> Table:
    rows = [
        [ranking, *(_with_error(rho[ranking]) for rho in columns.values())]
        for ranking in columns["mean"]
    ]
    return Table([f"rho with {truth}, 95% interval", *columns], rows)


def _with_error(rho: Interval) -> str:
    return f"{rho.value:.2f} +-{max(rho.upper - rho.value, rho.value - rho.lower):.2f}"
