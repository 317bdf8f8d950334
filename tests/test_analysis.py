import copy
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.utils import to_torch_coo_tensor, to_torch_csr_tensor

import torch_geometric_sagman as sagman
from torch_geometric_sagman import (
    ManifoldTransform,
    SAGMANConfig,
    analyze,
    analyze_outputs,
    spectral_embedding,
)

from . import graphs, reference


def assert_same_ranking(first, second, order=slice(None)):
    for name in ("score", "spectral_score"):
        assert reference.rho(getattr(first, name)[order], getattr(second, name)) > 0.99


def random_logits(n, classes=3):
    return graphs.points(n, classes, seed=1)


def test_both_entry_points_agree(formula, logits, data):
    other = analyze_outputs(logits, data)
    assert torch.equal(formula.score, other.score)
    assert torch.equal(formula.prediction, logits.argmax(dim=1))
    assert formula.return_type == "raw"


def test_node_scores_are_means_of_edge_scores(result):
    source = result.manifold["edge_index"][0]
    means = source.bincount(result.edge_score) / source.bincount()
    torch.testing.assert_close(result.spectral_score, means.float())


def test_eigengap_matches_a_dense_solver():
    graph = graphs.side_by_side(graphs.random_connected(50), graphs.path(3))
    config = SAGMANConfig(embedding_dim=4)
    diagnostics = analyze_outputs(
        random_logits(53), graphs.to_data(graph), config=config
    ).diagnostics
    values = np.linalg.eigvalsh(reference.laplacian(graph, normalized=True))[2:]
    assert diagnostics.eigengap == pytest.approx(values[4] / values[3])
    assert diagnostics.num_components == 2


def test_model_score_orders_models_by_their_sensitivity(logits, data):
    def model_score(outputs):
        return analyze_outputs(outputs, data).model_score

    assert model_score(0.1 * logits) < model_score(logits) < model_score(logits.flip(0))
    # Near the uniform prediction, doubling the logits doubles every output distance.
    assert model_score(0.002 * logits) / model_score(0.001 * logits) == pytest.approx(4, rel=0.05)


def test_the_paper_runs_the_model_on_the_manifold(model, data):
    config = SAGMANConfig.paper()
    replaced = ManifoldTransform(config, replace_graph=True)(data)
    outputs = model(data.x, replaced.edge_index, replaced.edge_weight)
    result = analyze(model, data, config=config)
    assert torch.equal(
        result.spectral_score, analyze_outputs(outputs, data, config=config).spectral_score
    )
    assert len(result.eigenvalues) == 2


def test_nothing_of_the_callers_changes(model, data):
    before = copy.deepcopy(data)
    states = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()  # noqa: NPY002
    analyze(model, data)
    assert set(data.keys()) == set(before.keys())
    assert all(torch.equal(data[key], value) for key, value in before)
    assert torch.equal(torch.get_rng_state(), states[0])
    assert np.array_equal(np.random.get_state()[1], states[1])  # noqa: NPY002
    assert random.getstate() == states[2]


def test_renumbering_permutes_the_scores(formula, logits, data):
    order = torch.randperm(data.num_nodes)
    assert_same_ranking(formula, analyze_outputs(logits[order], data.subgraph(order)), order)


@pytest.mark.parametrize(
    ("convert", "kind"), [(torch.softmax, "probs"), (torch.log_softmax, "raw")]
)
def test_output_forms_agree(formula, logits, data, convert, kind):
    other = analyze_outputs(convert(logits, 1), data)
    assert other.return_type == kind
    assert_same_ranking(formula, other)


@pytest.mark.parametrize(("n", "features"), [(100, 12), (9000, 300)])
def test_the_default_dtype_does_not_matter(n, features):
    data = graphs.communities(n, features=features)
    expected = analyze_outputs(data.x[:, :3], data)
    torch.set_default_dtype(torch.float64)
    try:
        assert torch.equal(analyze_outputs(data.x[:, :3], data).score, expected.score)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("rounded", [torch.Tensor.half, lambda p: p.round(decimals=7)])
def test_probabilities_that_were_rounded_to_zero_do_little_harm(formula, logits, data, rounded):
    probabilities = rounded(logits.softmax(dim=1))
    assert (probabilities == 0).any()
    assert reference.rho(analyze_outputs(probabilities, data).score, formula.score) > 0.98


def test_settings_for_training_do_not_reach_the_scores():
    data = graphs.communities(600, features=300)
    expected = analyze_outputs(data.x[:, :3], data)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"):
            found = analyze_outputs(data.x[:, :3], data)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert torch.equal(found.score, expected.score)


def test_one_logit_is_two_classes(logits, data):
    assert_same_ranking(
        analyze_outputs(logits[:, :2], data), analyze_outputs(logits[:, 1] - logits[:, 0], data)
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x * torch.logspace(-4, 4, x.size(1)),
        lambda x: x * 7e37,
        lambda x: x.double() + 1e6,
        lambda x: torch.cat([x, torch.full((len(x), 2), 3.0)], dim=1),
        lambda x: x.to_sparse(),
        lambda x: x.view(len(x), 3, -1),
    ],
    ids=["units", "huge", "offset", "constant-columns", "sparse", "three-dimensional"],
)
def test_feature_forms_agree(formula, logits, data, change):
    data.x = change(data.x)
    assert_same_ranking(formula, analyze_outputs(logits, data))


@pytest.mark.parametrize(
    "change",
    [torch.Tensor.bool, torch.Tensor.long, torch.Tensor.bfloat16, torch.Tensor.to_sparse_csr],
)
def test_bag_of_words_forms_agree(logits, data, change):
    data.x = (data.x > 1.8).float()
    expected = analyze_outputs(logits, data)
    data.x = change(data.x)
    assert torch.equal(analyze_outputs(logits, data).score, expected.score)


@pytest.mark.parametrize(
    "edges",
    [
        lambda index: {"edge_index": index.flip(1).int()},
        lambda index: {"edge_index": EdgeIndex(index)},
        lambda index: {"edge_index": index[:, index[0] < index[1]]},
        lambda index: {"edge_index": torch.cat([index, index[:, :9], index[[0, 0]]], dim=1)},
        lambda index: {"adj_t": to_torch_csr_tensor(index, size=300)},
        lambda index: {"adj_t": to_torch_coo_tensor(index, size=300), "edge_index": index},
    ],
    ids=["int32", "EdgeIndex", "one-way", "repeats-and-loops", "adj_t", "both"],
)
def test_edge_forms_agree(logits, data, edges):
    other = analyze_outputs(logits, Data(x=data.x, **edges(data.edge_index)))
    assert torch.equal(other.spectral_score, analyze_outputs(logits, data).spectral_score)


def test_weights_are_found_under_every_name(result, logits, data):
    x, index = data.x, data.edge_index
    weight = (index.sum(dim=0) % 5 + 1.0) ** 2
    adj_t = to_torch_csr_tensor(index.flip(0), weight, size=300)
    expected = analyze_outputs(logits, Data(x, index, edge_weight=weight))
    assert reference.rho(expected.spectral_score, result.spectral_score) < 0.99
    for other in [
        Data(x, index, edge_attr=weight),
        Data(x, index, edge_weight=1e3 * weight[:, None]),
        Data(x, adj_t=adj_t),
        Data(x, index, adj_t=adj_t),
    ]:
        assert_same_ranking(expected, analyze_outputs(logits, other))


@pytest.mark.parametrize("config", [SAGMANConfig(), SAGMANConfig.paper()], ids=["default", "paper"])
@pytest.mark.parametrize("with_features", [False, True])
@pytest.mark.parametrize(
    "graph",
    [
        graphs.path(2),
        graphs.path(5),
        graphs.ring(300),
        graphs.star(400),
        graphs.clique(300),
        graphs.side_by_side(*[graphs.path(2)] * 400),
        graphs.side_by_side(graphs.random_connected(40), graphs.edgeless(400)),
    ],
    ids=["pair", "five", "ring", "star", "clique", "pairs", "mostly-isolated"],
)
def test_awkward_graphs_get_finite_scores(graph, with_features, config):
    n = graph.num_nodes
    data = graphs.to_data(graph, x=graphs.points(n, 4) if with_features else None)
    result = analyze_outputs(random_logits(n), data, config=config)
    for score in (result.score, result.spectral_score):
        assert score.shape == (n,)
        assert score.isfinite().all()
    assert result.diagnostics.output_neighbors == min(config.output_neighbors, n - 1)
    assert result.diagnostics.distortion_residual <= 1e-3


@pytest.mark.parametrize("n", [150, 1500])
def test_kernel_weights_that_all_but_vanish_are_handled(n):
    points = graphs.points(n, 2)
    points[-15:] += 12
    graph = graphs.neighbor_graph(points, k=6)
    lengths = graph.squared_lengths(points)
    graph = replace(graph, weight=(-10 * lengths / lengths.median()).exp())
    result = analyze_outputs(random_logits(n), graphs.to_data(graph, x=points))
    assert result.score.isfinite().all()
    assert result.diagnostics.embedding_residual <= 1e-3


def test_features_alone_are_enough():
    data = graphs.to_data(graphs.edgeless(10), x=graphs.points(10, 3))
    result = analyze_outputs(random_logits(10), data)
    assert result.score.isfinite().all()
    assert result.diagnostics.embedding_dim == 0


def test_saturated_logits_get_finite_scores(logits, data):
    result = analyze_outputs(logits * 1e3, data)
    assert result.score.isfinite().all()
    assert result.spectral_score.isfinite().all()
    assert result.diagnostics.output_duplicate_share > 0.8


def test_a_constant_model_is_not_ranked(data):
    with pytest.raises(sagman.ConstantOutputError, match="constant"):
        analyze_outputs(torch.tensor([1.0, 2, 3]) + torch.rand(300, 1), data)


def spoil(tensor, value):
    tensor = tensor.clone()
    tensor.view(-1)[5] = value
    return tensor


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (lambda d: {"x": spoil(d.x, torch.nan)}, r"`data.x` holds NaN"),
        (lambda d: {"x": spoil(0 * d.x, torch.inf)}, r"`data.x` holds NaN or infinite"),
        (lambda d: {"x": d.x[:5], "num_nodes": 300}, r"`data.x` must have one row"),
        (lambda d: {"x": d.x.numpy()}, r"`data.x` must be a tensor"),
        (lambda d: {"edge_index": spoil(d.edge_index, 300)}, r"`data.edge_index`.*0 to 299"),
        (lambda d: {"edge_index": spoil(d.edge_index, -1)}, r"`data.edge_index`.*from -1"),
        (lambda d: {"edge_index": d.edge_index.T}, r"`data.edge_index` must have shape"),
        (lambda d: {"edge_index": d.edge_index.float()}, r"`data.edge_index`.*integer"),
        (lambda d: {"edge_index": None}, r"Set `data.edge_index`"),
        (lambda d: {"edge_weight": -torch.ones(d.num_edges)}, r"`data.edge_weight`.*negative"),
        (lambda d: {"edge_weight": torch.ones(3)}, r"`data.edge_weight`.*one weight"),
        (lambda d: {"edge_attr": torch.ones(d.num_edges) / 0}, r"`data.edge_attr` holds NaN"),
        (lambda d: {"edge_index": None, "adj_t": torch.eye(9).to_sparse()}, r"`data.adj_t` has"),
        (lambda d: {"adj_t": torch.eye(300).to_sparse()}, "different edges"),
        (lambda d: {"x": 0 * d.x, "edge_index": d.edge_index[:, :0]}, "cannot be told apart"),
    ],
)
def test_bad_graphs_are_named(logits, data, changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        analyze_outputs(logits, data.update(changes(data)))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda z: spoil(z, torch.nan), {}, "`outputs` holds NaN"),
        (lambda z: spoil(z, torch.inf), {}, "`outputs` holds NaN or infinite"),
        (lambda z: z[:100], {}, "`outputs` must have one row"),
        (lambda z: z[:, None], {}, "`outputs` must have shape"),
        (lambda z: z.argmax(1), {}, "before the argmax"),
        (lambda z: z, {"return_type": "probs"}, "declared as 'probs'"),
        (lambda z: z, {"return_type": "log_probs"}, "declared as 'log_probs'"),
        (lambda z: z, {"return_type": "logits"}, "`return_type` must be one of 'raw'"),
        (lambda z: z, {"config": {"seed": 1}}, "`config` must be a SAGMANConfig"),
    ],
)
def test_bad_outputs_are_named(logits, data, change, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        analyze_outputs(change(logits), data, **options)


def test_unsupported_containers_say_what_to_do(logits, data):
    with pytest.raises(TypeError, match=r"\['user'\].*to_homogeneous"):
        spectral_embedding(HeteroData(user={"x": data.x}), 2)
    with pytest.raises(ValueError, match="to_data_list"):
        spectral_embedding(Batch.from_data_list([data, data]), 2)
    for n in (0, 1):
        with pytest.raises(ValueError, match="at least 2 nodes"):
            analyze_outputs(logits[:n], graphs.to_data(graphs.edgeless(n)))


def test_only_long_work_shows_progress(logits, data, capsys, monkeypatch):
    analyze_outputs(logits, data)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("torch_geometric_sagman._support.progress._SILENT_SECONDS", 0)
    analyze_outputs(logits, data)
    assert capsys.readouterr().err == "", "A log is no terminal."
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    analyze_outputs(logits, data, progress=False)
    assert capsys.readouterr().err == ""
    analyze_outputs(logits, data)
    assert "Scoring" in capsys.readouterr().err
    sagman.spectral_embedding(data, 4)
    assert "Embedding" in capsys.readouterr().err


def test_another_process_gets_the_same_scores_without_lightning(formula, logits, data, tmp_path):
    torch.save((logits, data.to_dict()), tmp_path / "in.pt")
    script = """
import sys, torch, torch_geometric, torch_geometric_sagman as sagman
logits, data = torch.load(sys.argv[1])
sagman.analyze_outputs(logits, torch_geometric.data.Data(**data)).save(sys.argv[2])
assert not {"pytorch_lightning", "torchmetrics", "faiss"} & set(sys.modules)
"""
    subprocess.run(
        [sys.executable, "-c", script, tmp_path / "in.pt", tmp_path / "out.pt"], check=True
    )
    assert torch.equal(sagman.StabilityResult.load(tmp_path / "out.pt").score, formula.score)
