"""The fast gradient attack (Chen et al., 2018)."""

from functools import lru_cache

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import APPNP
from torch_geometric.typing import EdgeType
from typing_extensions import Unpack

from .._support.limits import is_out_of_memory
from ..graphs.accepting import Graphs
from ..graphs.attributes import with_typical
from ..graphs.forms import batch_view_of
from ..graphs.pairs import Pairs
from ..graphs.relation import Changes, Relation, weight_key
from ..graphs.rows import Rows
from ..graphs.view import GraphView, Key
from ..running.bound import BoundPredictor, bind_model
from ..running.predictor import Model, ModelOptions
from ..running.sites import Site
from .campaign import Campaign, Nodes
from .result import AttackResult, Flips, directions_of, joined_either_way
from .shortlist import Shortlist
from .sites import candidate_pairs, graph_for, relation_to_attack

# A divergence. Edges of zero weight may change the order of a sum, but no more.
_SAME_OUTPUT = 2e-6


def fga(
    model: Model,
    data: Graphs,
    targets: Nodes,
    budget: Nodes | None = None,
    *,
    cumulative: bool = False,
    labels: Tensor | None = None,
    edge_type: EdgeType | str | None = None,
    progress: bool = True,
    **options: Unpack[ModelOptions],
) -> AttackResult:
    """Repeatedly flip the target's edge along which its loss rises fastest.

    The gradient is the model's own if it is differentiable in `edge_weight`, and treats an edge
    of zero weight as absent. Otherwise, as for PyG's GAT and GraphSAGE, it is that of a fitted
    surrogate, and the result's `guided_by` says so. The surrogate needs classes of nodes.

    Args:
        targets: Ids or a mask of nodes, links or graphs. A link's edges are those at either end,
            and a graph's are all its pairs of nodes.
        budget: By default a node's degree, that of a link's lesser end, or a tenth of a graph's
            nodes; at least 1.
        edge_type: In a `HeteroData`, the type to flip, if several touch the targets.
        model, data, cumulative, labels, progress, options: As in `nettack`.
    """
    with torch.inference_mode(False):
        campaign = Campaign(bind_model(model, data, options), targets, budget, labels)
        attacker = _FGA(
            campaign.bound,
            campaign.rows,
            campaign.truth,
            edge_type,
            None if cumulative else campaign,
        )
        if attacker.is_usable(campaign.targets):
            return campaign.run(attacker, "model", "edges", cumulative, progress)
        surrogate = _bound_surrogate(campaign)
        attacker = _FGA(surrogate, surrogate.graphs, campaign.truth, None, None)
        return campaign.run(attacker, "surrogate", "edges", cumulative, progress)


def _bound_surrogate(campaign: Campaign) -> BoundPredictor:
    messages = campaign.surrogate("`fga` on a model with no gradient in `edge_weight`").messages
    ends = campaign.rows.flat.graph.ends
    edge_index = torch.cat([ends, ends.flip(0)], dim=1)
    # APPNP with no teleport is Â Â applied to the messages.
    graph = Data(x=messages, edge_index=edge_index)
    return bind_model(APPNP(K=2, alpha=0), graph, {"return_type": "raw"})


class _FGA:
    def __init__(
        self,
        bound: BoundPredictor,
        rows: Rows,
        truth: Tensor,
        edge_type: EdgeType | str | None,
        campaign: Campaign | None,
    ) -> None:
        """With a `campaign`, a node of a large graph is attacked on its neighbourhood."""
        self._bound, self._rows, self._truth = bound, rows, truth
        self._key = relation_to_attack(rows, edge_type)
        self._shortlist = None
        if campaign and rows.level == "node" and rows.example.relations[self._key].same_nodes:
            self._shortlist = Shortlist(campaign, self._key)
        self._weighted = lru_cache(maxsize=1)(_with_weights)

    def __call__(self, target: int, budget: int, in_force: Flips) -> Flips:
        start, row, candidates, site = self._site(target, budget)
        size = start.relations[self._key].size
        edges: list[tuple[int, int]] = []
        for _ in range(budget):
            flips = in_force.then(Flips.of(edges, [], self._key))
            view = batch_view_of(flips.on(start)) if flips.edges.numel() else start
            flipped = Pairs(directions_of(view, self._key, flips.edges)[self._key], size, False)
            left = candidates[:, ~flipped.contains(candidates)]
            if not left.numel():
                break
            rise, _ = self._rise_in_loss(view, row, target, left)
            if not rise.max() > 0:
                break
            source, other = left[:, rise.argmax()].tolist()
            edges.append((source, other))
        flips = Flips.of(edges, [], self._key)
        return flips if site is None else flips.renumbered(site.original)

    def is_usable(self, targets: Tensor) -> bool:
        """Whether the model gives a gradient for the first few targets without being misled."""
        for target in targets.sort().values[:3].tolist():
            try:
                view, row, candidates, _ = self._site(target, 1)
                rise, values = self._rise_in_loss(view, row, target, candidates)
            except Exception as error:  # It takes no weights, or is not differentiable in them.
                if is_out_of_memory(error):
                    raise
                return False
            if self._bound.task.divergence(self._bound.clean[target, None], values) > _SAME_OUTPUT:
                return False
            if rise.any():
                return True
        return False

    def _site(self, target: int, budget: int) -> tuple[GraphView, int, Tensor, Site | None]:
        """The weighted graph, the target's row in its outputs, and the pairs that may flip.

        The last is the neighbourhood, if that graph is one.
        """
        if self._shortlist and (found := self._shortlist.site_and_pairs(target, budget)):
            site, pairs = found
            return _with_weights(site.view), site.row, pairs, site
        view, row = graph_for(self._rows, target)
        view = self._weighted(view)
        relation = view.relations[self._key]
        pairs = candidate_pairs(self._rows, target, view, self._key)
        pairs = pairs.to(view.device)
        # No flip may add a link that is being predicted.
        is_allowed = joined_either_way(relation, pairs) | ~view.taken(self._key).contains(pairs)
        return view, row, pairs[:, is_allowed].cpu(), None

    def _rise_in_loss(
        self, view: GraphView, row: int, target: int, pairs: Tensor
    ) -> tuple[Tensor, Tensor]:
        """To first order, what flipping each of `pairs` adds to the loss; and the values."""
        pairs = pairs.to(view.device)
        is_absent = ~joined_either_way(view.relations[self._key], pairs)
        probes = {
            key: _Probe(view.relations[key], ends, is_absent)
            for key, ends in directions_of(view, self._key, pairs).items()
        }
        with torch.enable_grad():
            graph = view.changed({key: probe.changes() for key, probe in probes.items()})
            values = self._bound.run_on(graph, slice(row, row + 1), gradients=True)
            loss = self._bound.task.loss(values, self._truth[target, None]).sum()
            weights = [probe.weight for probe in probes.values()]
            gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        rises = [probe.rises(each) for probe, each in zip(probes.values(), gradients, strict=True)]
        return torch.stack(rises).sum(dim=0).cpu(), values.detach()


class _Probe:
    """A relation with edges of zero weight for the absent pairs, in each direction of `ends`."""

    def __init__(self, relation: Relation, ends: Tensor, is_absent: Tensor) -> None:
        self._relation, self._ends, self._num_pairs = relation, ends, len(is_absent)
        self._name = weight_key(relation.store) or "edge_weight"
        self._is_new = is_absent.repeat(2 if relation.same_nodes else 1)
        entries = with_typical(relation.raw_entries[self._name].detach())
        self._old, typical = entries.split([len(entries) - 1, 1])
        self._added = typical.expand(int(self._is_new.sum()), *typical.shape[1:])
        self.weight = torch.cat([self._old, torch.zeros_like(self._added)]).requires_grad_()

    def changes(self) -> Changes:
        none = torch.zeros_like(self._relation.index[0], dtype=torch.bool)
        return self._relation.edited(
            none, self._ends[:, self._is_new], given={self._name: self.weight}
        )

    def rises(self, gradient: Tensor) -> Tensor:
        """[pairs]. A flip takes an edge's weight to zero, or from zero to that of a new edge."""
        by_column = (gradient * torch.cat([-self._old, self._added])).flatten().nan_to_num(0, 0, 0)
        of_old, of_new = by_column.split([len(self._old), len(self._added)])
        pairs = self._relation.pairs
        # The first column of a pair gathers those of its repeats.
        is_old = pairs.contains(self._ends)
        touched = pairs.columns_joining(self._ends[:, is_old])
        firsts = pairs.column_of(self._relation.index[:, touched])
        totals = torch.zeros_like(of_old).index_add_(0, firsts, of_old[touched])
        rises = by_column.new_zeros(len(is_old)).masked_scatter_(self._is_new, of_new)
        rises[is_old] = totals[pairs.column_of(self._ends[:, is_old])]
        return rises.view(-1, self._num_pairs).sum(dim=0)


def _with_weights(view: GraphView) -> GraphView:
    """Every relation as an edge list with weights."""
    changes: dict[Key, Changes] = {}
    for key, relation in view.relations.items():
        changes[key] = {"edge_index": relation.index, "adj_t": None}
        if weight_key(relation.store) != "edge_attr":
            ones = torch.ones_like(relation.index[0])
            changes[key]["edge_weight"] = (
                ones if relation.weight is None else relation.weight
            ).float()
    return batch_view_of(view.changed(changes))
