from contextlib import nullcontext

import pytest
import torch

import torch_geometric_sagman as sagman
from torch_geometric_sagman import (
    ManifoldTransform,
    SAGMANConfig,
    analyze,
    analyze_outputs,
    spectral_embedding,
)
from torch_geometric_sagman.manifold import search

from . import accelerator, graphs, levels, reference

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(params=["pretend", pytest.param("cuda", marks=needs_gpu)])
def place(request):
    """A device, and the context in which it works."""
    if request.param == "cuda":
        return "cuda", nullcontext()
    return accelerator.DEVICE, accelerator.Accelerator()


@pytest.mark.parametrize("config", [SAGMANConfig(), SAGMANConfig.paper()], ids=["ours", "paper"])
@pytest.mark.parametrize("features", ["narrow", "wide", "sparse"])
@pytest.mark.parametrize("n", [60, 600])
def test_another_device_gives_the_same_scores(place, n, features, config):
    data = graphs.communities(n, features=12 if features == "narrow" else 300)
    logits = (data.x[:, :3] * 3).round()  # Rounding makes copies, and separate pieces.
    data.x = (data.x > 2).float() if features == "sparse" else data.x
    device, context = place
    with context:
        there = analyze_outputs(logits, data, config=config, device=device)
    here = analyze_outputs(logits, data, config=config)
    assert reference.rho(there.score, here.score) > 0.99


def test_the_paths_of_large_graphs_run_on_the_device(place, monkeypatch):
    for name, value in {"_EXACT_POINTS": 99, "_CELL_POINTS": 20, "_EXACT_CENTROIDS": 20}.items():
        monkeypatch.setattr(search, name, value)
    monkeypatch.setattr(search, "_CELL_CENTROIDS", 5)
    data, (device, context) = graphs.communities(1000), place
    del data.y
    with context:
        there = analyze_outputs(data.x, data, device=device)
    here = analyze_outputs(data.x, data)
    assert reference.rho(there.spectral_score, here.spectral_score) > 0.99


def test_work_follows_the_data(data):
    with accelerator.Accelerator() as device:
        stored = ManifoldTransform()(data.clone().to(accelerator.DEVICE)).manifold
        assert stored["edge_index"].device == accelerator.DEVICE
        assert {"addmm", "sort", "_embedding_bag_forward_only"} <= device.ran
    with accelerator.Accelerator() as device:
        spectral_embedding(data, 4)
        assert not device.ran
        assert spectral_embedding(data, 4, device=accelerator.DEVICE).is_cpu
        assert "mm" in device.ran


def test_the_pretend_device_is_strict():
    with accelerator.Accelerator(), pytest.raises(AssertionError, match="mixes"):
        torch.ones(2, device=accelerator.DEVICE) + torch.ones(2)


@pytest.mark.parametrize("device", ["cuda:99", "gpu"])
def test_a_missing_device_is_named(model, data, device):
    with pytest.raises(ValueError, match=f"`device`.*{device}"):
        analyze(model, data, device=device)


class Summing(torch.nn.Module):
    def forward(self, x, edge_index, edge_weight=None):
        messages = x[edge_index[0], :3]
        messages = messages if edge_weight is None else messages * edge_weight[:, None]
        return x[:, 3:6].index_add(0, edge_index[1], messages)


def on_links(model, graph):
    return model(graph.x, graph.edge_index)[graph.edge_label_index].prod(dim=0).sum(dim=1) / 9


def on_graphs(model, graphs):
    nodes = model(graphs.x, graphs.edge_index)
    return (
        nodes.new_zeros(graphs.num_graphs, 3).index_add(0, graphs.batch.to(nodes.device), nodes) / 9
    )


def with_labels(graph):
    graph.train_mask = torch.arange(300, device=graph.x.device) < 99
    return graph


ENTRY_POINTS = {
    "analyze": lambda m, g: sagman.analyze(m, g).score,
    "regression": lambda m, g: sagman.analyze(m, g, return_type="regression").score,
    "labels": lambda m, g: sagman.analyze(m, g, multilabel=True).score,
    "links": lambda m, g: (
        sagman.analyze(
            m, g.update({"edge_label_index": g.edge_index[:, ::9]}), forward_fn=on_links
        ).score
    ),
    "graphs": lambda m, g: (
        sagman.analyze(
            m,
            [each.to(g.x.device) for each in levels.small_graphs()],
            forward_fn=on_graphs,
            task_level="graph",
            passes=0,
        ).score
    ),
    "stored manifold": lambda m, g: sagman.analyze(m, ManifoldTransform()(g), passes=0).score,
    "estimate_risk": lambda m, g: (
        sagman.estimate_risk(m, g, sagman.GaussianFeatureNoise(1.0)).expected_kld
    ),
    "evaluate": lambda m, g: (
        sagman.evaluate(m, g, draws=1, perturbations=sagman.DICE(rate=0.2)).rho["score"].value
    ),
    "plan_review": lambda m, g: (
        sagman.plan_review(
            sagman.analyze(m, g, passes=0), g.y, torch.arange(200), budget=9
        ).error_probability
    ),
    "counterfactuals": lambda m, g: float(sagman.counterfactuals(m, g, 0)[0].features[0].pull),
    "compare": lambda m, g: sagman.compare(m, m, g, passes=2).flip_rate.new,
    "StabilityLoss": lambda m, g: float(sagman.StabilityLoss()(m, g)),
    "nettack": lambda m, g: sagman.nettack(m, g, torch.arange(9), 1).margin_after,
    "fga": lambda m, g: sagman.fga(m, g, torch.arange(9), 1).margin_after,
    "hardening": lambda m, g: sagman.InterClusterEdgeEnhance(m, passes=0)(g).enhanced_mask.cpu(),
    "augmenting": lambda m, g: sagman.InterClusterEdgeEnhance()(with_labels(g)).enhanced_mask.cpu(),
    "study_retraining": lambda m, g: sagman.study_retraining([m, m], g).summary["accuracy"],
    "breakdown": lambda m, g: sagman.breakdown(g.x[:, 0], g, "pagerank").mean,
    "KLDStability": lambda m, g: float(sagman.kld_stability(g.x[:, :3], g.x[:, 3:6])),
}


@pytest.mark.filterwarnings("error:The model cannot be run")
@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_every_entry_point_agrees_with_the_cpu(place, data, name):
    device, context = place
    with context:
        found = ENTRY_POINTS[name](Summing(), data.clone().to(device))
    expected = ENTRY_POINTS[name](Summing(), data)
    if torch.is_tensor(found):
        assert reference.rho(found, expected) > 0.8
    else:
        assert found == pytest.approx(expected, abs=0.2)


def test_the_host_is_asked_little_and_gets_only_the_result(monkeypatch):
    data, device = graphs.communities(9000), accelerator.Accelerator()
    on_cpu, reads = sagman.StabilityResult.on_cpu, []
    monkeypatch.setattr(
        sagman.StabilityResult, "on_cpu", lambda self: reads.extend(device.reads) or on_cpu(self)
    )
    with device:
        analyze(Summing(), data.to(accelerator.DEVICE))
    assert device.calls < 15_000
    assert 0 < len(reads) < 500
    assert max(reads) < data.num_nodes
