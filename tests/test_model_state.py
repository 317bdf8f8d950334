"""State outside a module's tensors is restored, or else the model is refused."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import torch_geometric_sagman as sagman


@dataclass
class Memory:
    hidden: torch.Tensor


class SlottedMemory:
    __slots__ = ("hidden",)

    def __init__(self, hidden):
        self.hidden = hidden


class RecurrentModel(nn.Module):
    def __init__(self, gnn, memory, in_place=False):
        super().__init__()
        self.gnn, self.memory, self.in_place = gnn, memory, in_place

    def forward(self, x, edge_index):
        update = self.gnn(x, edge_index).detach()
        if self.in_place:
            self.memory.hidden.add_(update.flip(1))
        else:
            self.memory.hidden = self.memory.hidden + update.flip(1)
        return self.gnn(x, edge_index) + self.memory.hidden / 2


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("memory_type", [SimpleNamespace, Memory])
def test_state_in_an_object_is_restored(model, data, memory_type, in_place):
    recurrent = RecurrentModel(model, memory_type(hidden=torch.zeros(300, 3)), in_place)
    risk = sagman.estimate_risk(recurrent, data, lambda graph: graph, passes=4)
    assert risk.expected_kld.max() == 0
    sagman.StabilityLoss()(recurrent, data).backward()
    assert not recurrent.memory.hidden.any()


def test_numpy_generator_attribute_is_restored(model, data):
    model.generator = np.random.default_rng(0)

    def forward_fn(model, graph):
        return model(graph.x, graph.edge_index) + torch.tensor(model.generator.normal(size=3))

    risk = sagman.estimate_risk(model, data, lambda graph: graph, 4, forward_fn=forward_fn)
    assert risk.expected_kld.max() == 0
    assert model.generator.normal() == np.random.default_rng(0).normal()


def test_state_that_cannot_be_restored_is_refused(model, data):
    history = []

    def forward_with_closure(model, graph):
        history.append(model(graph.x, graph.edge_index))
        return sum(history)

    def forward_with_weight_edit(model, graph):
        model.convs[1].bias[0] += 1
        return model(graph.x, graph.edge_index)

    for predictor in [
        RecurrentModel(model, SlottedMemory(torch.zeros(300, 3))),
        sagman.Predictor(model, forward_fn=forward_with_closure),
        sagman.Predictor(model, forward_fn=forward_with_weight_edit),
    ]:
        with pytest.raises(ValueError, match="different outputs in two passes"):
            sagman.counterfactuals(predictor, data, 0)
