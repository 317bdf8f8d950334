"""The loss has the gradient of the plain model under every way of training."""

import copy

import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from torch_geometric.nn import GCN, DeepGCNLayer

import torch_geometric_sagman as sagman
from torch_geometric_sagman import GaussianFeatureNoise, StabilityLoss

from . import graphs
from .training import Module, fit


class CheckpointedModel(nn.Module):
    def __init__(self, method):
        super().__init__()
        torch.manual_seed(0)
        self.method = method
        self.encoder, self.decoder = nn.Linear(12, 16), nn.Linear(16, 3)
        block = GCN(16, 16, 2, dropout=0.5, norm="batch_norm")
        self.layer = DeepGCNLayer(block, block="res", ckpt_grad=method == "DeepGCNLayer")

    def run_layer(self, hidden, edge_index):
        return self.layer(hidden, edge_index)

    def forward(self, x, edge_index):
        inputs = self.encoder(x), edge_index
        if self.method in ("reentrant", "non-reentrant"):
            is_reentrant = self.method == "reentrant"
            return self.decoder(checkpoint(self.run_layer, *inputs, use_reentrant=is_reentrant))
        return self.decoder(self.run_layer(*inputs))


def build_loss():
    return StabilityLoss(perturbation=GaussianFeatureNoise(1.0), warmup=0)


def get_gradients(model):
    return {name: parameter.grad for name, parameter in model.named_parameters()}


def compute_task_loss(model, data):
    return cross_entropy(model(data.x, data.edge_index), data.y)


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("method", ["DeepGCNLayer", "reentrant", "non-reentrant"])
def test_activation_checkpointing_changes_no_gradient(data, method):
    plain, checkpointed = models = CheckpointedModel(None), CheckpointedModel(method)
    for model in models:
        build_loss()(model, data).backward()
    torch.testing.assert_close(get_gradients(checkpointed), get_gradients(plain))
    torch.testing.assert_close(checkpointed.state_dict(), plain.state_dict())
    expected, actual = (sagman.counterfactuals(model, data, range(4)) for model in models)
    assert repr(actual) == repr(expected)


def test_later_task_forward_does_not_change_the_gradient(data):
    first, second = CheckpointedModel(None), CheckpointedModel(None)
    build_loss()(first, data).backward()
    loss = build_loss()(second, data)
    second(3 * data.x, data.edge_index)
    loss.backward()
    torch.testing.assert_close(get_gradients(second), get_gradients(first))


def test_passes_leave_no_cast_in_the_autocast_cache(model, data):
    """torch 2.10 caches casts that were made without gradients, and reuses them with gradients."""
    model.zero_grad()
    cache_flags, expected = [], copy.deepcopy(model)
    model.register_forward_hook(lambda *_: cache_flags.append(torch.is_autocast_cache_enabled()))
    with torch.autocast("cpu"):
        (build_loss()(model, data) + compute_task_loss(model, data)).backward()
    with torch.autocast("cpu"):
        (compute_task_loss(expected, data) + build_loss()(expected, data)).backward()
    assert cache_flags == [False] * (len(cache_flags) - 1) + [True]
    torch.testing.assert_close(get_gradients(model), get_gradients(expected))


class RegularizedModule(Module):
    def __init__(self):
        super().__init__()
        self.gnn.dropout.p, self.stability = 0.0, StabilityLoss(warmup=0)

    def training_step(self, batch):
        return compute_task_loss(self, batch) + self.stability(self, batch)


@pytest.mark.filterwarnings("ignore")
def test_compiled_lightning_module_trains_like_the_plain_module(data, tmp_path):
    plain, compiled = RegularizedModule(), RegularizedModule()
    fit(tmp_path, data, [], plain, max_epochs=2)
    fit(tmp_path, data, [], torch.compile(compiled, backend="eager"), max_epochs=2)
    assert compiled.stability.steps == 4
    torch.testing.assert_close(compiled.state_dict(), plain.state_dict())


def check_ddp_rank(rank, store_path):
    dist.init_process_group("gloo", f"file://{store_path}", rank=rank, world_size=2)
    data, plain = graphs.communities(60, seed=rank), CheckpointedModel(None)
    plain.layer.conv.dropout.p = 0.0
    for order in ("joint", "task first", "loss first", "both forward passes first"):
        model, expected = DistributedDataParallel(copy.deepcopy(plain)), copy.deepcopy(plain)
        for module in (model, expected):
            if order == "loss first":
                build_loss()(module, data).backward()
            task_loss = compute_task_loss(module, data)
            if order == "joint":
                task_loss = task_loss + build_loss()(module, data)
            if order == "both forward passes first":
                build_loss()(module, data).backward()
            task_loss.backward()
            if order == "task first":
                build_loss()(module, data).backward()
        for parameter in expected.parameters():
            dist.all_reduce(parameter.grad.div_(2))
        torch.testing.assert_close(get_gradients(model.module), get_gradients(expected), msg=order)

    # Rank 1 takes no part, so any collective call would fail.
    if rank == 0:
        options = {"forward_fn": lambda model, graph: model(graph.x, graph.edge_index)}
        scores = [sagman.analyze(m, data, **options).score for m in (model, model.module)]
        assert torch.equal(*scores)
        assert len(sagman.counterfactuals(model, data, 0, **options)) == 1


def test_ddp_reduces_every_backward_order_and_scores_on_one_rank(tmp_path):
    mp.spawn(check_ddp_rank, (tmp_path / "store",), nprocs=2)
