"""Attacks that run on neighbourhoods, against the same on the whole graph."""

import pytest
import torch
from torch_geometric.nn import GCN, GraphSAGE

from torch_geometric_sagman import fga, nettack
from torch_geometric_sagman.attacks import campaign

from .. import graphs


@pytest.fixture
def data():
    """Chains with a few branches, so that neighbourhoods are small."""
    data = graphs.communities(4000)
    nodes = data.y.argsort()
    ends = torch.cat([nodes[:-1], nodes[:-7:5]]), torch.cat([nodes[1:], nodes[7::5]])
    data.edge_index = torch.cat([torch.stack(ends), torch.stack(ends[::-1])], dim=1)
    return data


def true_margins(model, data, outcome):
    margins = []
    for target, flips in zip(outcome.targets, outcome.flips, strict=True):
        attacked = flips.apply(data)
        chances = model(attacked.x, attacked.edge_index)[target].softmax(dim=0)
        label = data.y[target]
        margins.append(chances[label] - chances.index_fill(0, label, 0).max())
    return torch.stack(margins)


@pytest.mark.parametrize("attack", [nettack, fga])
@pytest.mark.parametrize("kind", [GCN, GraphSAGE])
def test_they_do_as_well_with_two_whole_passes(data, attack, kind, monkeypatch):
    model, sizes = graphs.trained_gcn(data, kind=kind), []

    def counted(model, graph):
        sizes.append(len(graph.x))
        return model(graph.x, graph.edge_index, graph.edge_weight)

    targets = torch.arange(8)
    whole = attack(model, data, targets, 2)
    monkeypatch.setattr(campaign, "_LARGE_COST", 0)
    local = attack(model, data, targets, 2, forward_fn=counted)
    assert sizes.count(4000) == 2
    torch.testing.assert_close(local.margin_after, true_margins(model, data, local))
    assert local.margin_after.mean() < whole.margin_after.mean() + 0.05


def test_a_model_that_reaches_further_once_attacked_is_judged_on_the_whole(data, monkeypatch):
    inner = graphs.trained_gcn(data)

    class Counting(torch.nn.Module):
        def forward(self, x, edge_index):
            is_attacked_whole = len(x) == 4000 and edge_index.size(1) != data.num_edges
            return inner(x, edge_index) / (2 if is_attacked_whole else 1)

    monkeypatch.setattr(campaign, "_LARGE_COST", 0)
    outcome = nettack(Counting(), data, torch.arange(8), 1)
    torch.testing.assert_close(outcome.margin_after, true_margins(Counting(), data, outcome))
