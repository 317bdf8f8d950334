"""What every attack shares: targets, budgets, and the verdict of the user's own model."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from .._support.checks import check_integer, node_mask
from .._support.distributed import check_same, split
from .._support.progress import progress_bar
from ..graphs.collection import Collection
from ..graphs.excerpt import Node
from ..graphs.view import Input
from ..running.bound import NO_EFFECT, BoundPredictor
from ..running.responses import check_judgeable, check_responds
from ..running.sites import Claim, Site, Sites
from .result import AttackResult, Flips
from .sites import graph_for
from .surrogate import Surrogate, fit_surrogate

Nodes = int | Sequence[int] | Tensor
# From a target, its budget and the flips already in force, to new flips.
Attacker = Callable[[int, int, Flips], Flips]
# Below this, as with 250,000 edges, cutting out a neighbourhood takes as long as a whole pass.
_LARGE_COST = 2**25


class Campaign:
    """Validated targets and budgets, and the decision that each target is judged by.

    Attributes:
        truth: [N], from the labels, or else the model's own decision.
    """

    def __init__(
        self, bound: BoundPredictor, targets: Nodes, budget: Nodes | None, labels: Tensor | None
    ) -> None:
        bound.check_whole("an attack")
        self.bound, self.rows = bound, bound.graphs
        if isinstance(self.rows, Collection):
            self.rows = self.rows.as_single("an attack")
        self.truth, _ = bound.truth(labels)
        nodes = torch.atleast_1d(torch.as_tensor(targets)).cpu()
        if not nodes.numel() or not node_mask("targets", nodes, self.rows.num_rows).any():
            raise ValueError("`targets` is empty. Name at least one node.")
        self.targets = nodes.nonzero().flatten() if nodes.dtype == torch.bool else nodes.long()
        check_same("the targets", self.targets)
        if budget is None:
            degree = self.rows.flat.degree.cpu()[self.targets]
            budget = (degree // 10 if self.rows.level == "graph" else degree).clamp(min=1)
        budgets = torch.as_tensor(budget)
        if budgets.shape not in [(), self.targets.shape]:
            raise ValueError(
                f"`budget` must be one count, or one for each of the {len(self.targets)} targets, "
                f"got shape {list(budgets.shape)}."
            )
        counts = budgets.expand_as(self.targets).tolist()
        self.budgets = [check_integer("budget", count, minimum=0) for count in counts]
        check_judgeable(bound)

    @property
    def is_large(self) -> bool:
        return self._sites is not None

    def site_for(self, target: int, beside: Iterable[Node]) -> Site | None:
        """The target's neighbourhood once it is joined to `beside`, if that saves any time."""
        site = self._sites and self._sites.smallest(target, list(beside))
        return site if site and site.node_ids is not None else None

    @cached_property
    def _sites(self) -> Sites | None:
        if self.rows.level == "graph":
            return None
        sites = Sites(self.bound, "an attack")
        if sites.whole(0).cost < _LARGE_COST:
            return None
        # A target with few edges would not show how far the model reaches along new ones.
        degree = self.rows.flat.degree
        sites.smallest(int(degree.kthvalue(math.ceil(0.75 * len(degree))).indices))
        return sites

    def surrogate(self, purpose: str) -> Surrogate:
        """The one refusal for what needs classes of the nodes of a homogeneous graph."""
        view = self.rows.as_single(purpose).as_plain(purpose)
        self.bound.task.require_classes(purpose)
        return fit_surrogate(view.flat.graph, view.features, self.bound.clean)  # type: ignore[arg-type]

    def run(
        self,
        attacker: Attacker,
        guided_by: Literal["model", "surrogate"],
        changing: Input,
        cumulative: bool,
        progress: bool,
    ) -> AttackResult:
        bound, task, targets = self.bound, self.bound.task, self.targets
        if cumulative and self.rows.level == "graph":
            raise ValueError("Graphs share no edges. Leave `cumulative` off.")

        def attack(at: int, in_force: Flips) -> Flips:
            bar.update(at - bar.n)
            return attacker(int(targets[at]), self.budgets[at], in_force)

        def attack_alone(at: int) -> tuple[Flips, Tensor, Claim | None]:
            flips, target = attack(at, Flips.of([], [])), int(targets[at])
            site = self.site_for(target, flips.nodes)
            if site is None:
                return flips, on_whole(target, flips), None
            values = site.run([flips.renumbered(site.local)]).cpu()
            return flips, values, Claim(target, flips, values[0], site.inner)

        def on_whole(target: int, flips: Flips) -> Tensor:
            view, row = graph_for(self.rows, target)
            return bound.run_on(flips.on(view), slice(row, row + 1)).cpu()

        with progress_bar(len(targets), "Attacking", progress) as bar:
            if cumulative:
                flips, in_force = [], Flips.of([], [])
                for at in range(len(targets)):
                    flips.append(attack(at, in_force))
                    in_force = in_force.then(flips[-1])
                after = bound.run_on(in_force.on(self.rows.example), targets).cpu()
            else:
                outcomes = split("the attack's targets", attack_alone, range(len(targets)))
                flips = [each for each, _, _ in outcomes]
                after = torch.cat([values for _, values, _ in outcomes])
                claims = [claim for _, _, claim in outcomes if claim is not None]
                # Attacks share their partners, so checking them all would take a pass for each.
                if self._sites and self._sites.refutes(claims, most_passes=1):
                    after = torch.cat(list(map(on_whole, targets.tolist(), flips)))
        before, truth = bound.clean[targets].cpu(), self.truth[targets].cpu()
        if any(self.budgets) and task.divergence(before, after).max() < NO_EFFECT:
            check_responds(bound, changing)
        correct = ~task.changed(before, truth)
        return AttackResult(
            targets=targets.clone(),
            flips=flips,
            margin_before=task.shown_margin(before, truth).float(),
            margin_after=task.shown_margin(after, truth).float(),
            correct_before=correct,
            success=correct & task.changed(after, truth),
            guided_by=guided_by,
        )
