"""On a large graph, narrow a node's new edges to a few, so that its neighbourhood will do."""

from functools import cached_property

import torch
from torch import Tensor

from ..graphs.view import Key
from ..running.sites import Site
from ..tasks.base import SmoothTask
from .campaign import Campaign

_SPARE_PARTNERS = 32


class Shortlist:
    def __init__(self, campaign: Campaign, key: Key) -> None:
        self._campaign, self._key = campaign, key

    def site_and_pairs(self, target: int, budget: int) -> tuple[Site, Tensor] | None:
        """The pairs [2, k] to its neighbours and its likeliest partners, in the site's numbers."""
        campaign, node_type = self._campaign, self._campaign.rows.node_type
        if not campaign.is_large or not isinstance(campaign.bound.task, SmoothTask):
            return None
        partners = self._partners(campaign.bound.task, target, budget + _SPARE_PARTNERS)
        site = campaign.site_for(target, [(node_type, each) for each in partners])
        if site is None:
            return None
        index = site.view.relations[self._key].index.cpu()
        others = {site.local(node_type, each) for each in partners}
        others |= set(index[:, (index == site.row).any(dim=0)].flatten().tolist())
        pairs = [(site.row, other) for other in sorted(others - {site.row})]
        return site, torch.tensor(pairs).T

    def _partners(self, task: SmoothTask, target: int, count: int) -> list[int]:
        """A neighbour passes on about its own signal, which a GCN shares among its edges."""
        clean, truth = self._campaign.bound.clean[target, None], self._campaign.truth[target, None]
        signal, share, is_small = self._traits
        with torch.enable_grad():
            own = signal[target, None].double().requires_grad_()
            (slope,) = torch.autograd.grad(
                task.loss(task.from_signal(own, clean), truth).sum(), own
            )
        pull, count = signal @ slope[0].float(), min(count, len(signal))
        # The first list has no hubs, as each would bring much of the graph with it.
        return torch.cat(
            [each.topk(count).indices for each in (pull * is_small, pull * share)]
        ).tolist()

    @cached_property
    def _traits(self) -> tuple[Tensor, Tensor, Tensor]:
        bound = self._campaign.bound
        degree = self._campaign.rows.flat.degree.to(bound.device)
        return (
            bound.task.signal(bound.clean).float(),
            (degree + 1.0).rsqrt().float(),
            degree <= degree.median(),
        )
