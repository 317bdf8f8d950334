"""Small graphs that are scored and run together, against each one alone."""

import pytest
import torch
from torch_geometric.data import Batch, Data

from torch_geometric_sagman import (
    ManifoldTransform,
    RandomEdgeAddition,
    SAGMANConfig,
    StabilityResult,
    StandardPerturbation,
    analyze,
    analyze_outputs,
    compare,
    estimate_risk,
)

from . import accelerator, graphs, reference


@pytest.fixture
def members():
    sizes = [45 - 7 * number % 38 for number in range(34)]
    return [graphs.communities(n, seed=seed) for seed, n in enumerate(sizes)]


def outputs_of(model, members):
    return torch.cat([model(each.x, each.edge_index) for each in members]).detach()


@pytest.mark.parametrize("settings", [{}, {"laplacian": "combinatorial", "feature_dim": 4}])
def test_each_gets_the_manifolds_that_it_would_alone(model, members, settings):
    """Sparsifying is left out, as it breaks ties by the edges' numbers."""
    options = {"passes": 0, "config": SAGMANConfig(cluster_levels=0, **settings)}
    together, same = analyze(model, members, **options), 0
    for graph, found in zip(members, together.graphs, strict=True):
        alone = analyze(model, graph, **options)
        assert found.diagnostics.num_components == alone.diagnostics.num_components
        assert found.diagnostics.spectrum == pytest.approx(alone.diagnostics.spectrum, rel=1e-4)
        if torch.equal(found.manifold["edge_index"], alone.manifold["edge_index"]):
            close = {"rtol": 1e-3, "atol": 1e-5}
            torch.testing.assert_close(found.manifold, alone.manifold, **close)
            torch.testing.assert_close(found.edge_distance, alone.edge_distance, **close)
            same += torch.allclose(found.spectral_score, alone.spectral_score, **close)
    assert same >= 30


def test_one_fit_of_the_formula_ranks_better_than_one_for_each(model, members):
    together = analyze(model, members, passes=0)
    alone = [analyze(model, each, passes=0) for each in members]
    spectral, score = (
        torch.cat([getattr(each, name) for each in alone]) for name in ("spectral_score", "score")
    )
    assert reference.rho(together.spectral_score, spectral) > 0.95
    truth = estimate_risk(model, members, StandardPerturbation(), passes=32).expected_kld
    assert reference.rho(together.score, truth) > reference.rho(score, truth)


def test_awkward_graphs_are_scored_stored_and_saved_with_the_rest(model, members, tmp_path):
    for shape in [graphs.ring(20), graphs.edgeless(1), graphs.edgeless(9), graphs.path(2)]:
        count = shape.num_nodes
        ends, y = graphs.to_data(shape).edge_index, torch.zeros(count, dtype=torch.long)
        members.append(Data(x=members[0].x[:1].repeat(count, 1), y=y, edge_index=ends))
    clumps = members[-4].clone()
    clumps.x, clumps.edge_index = members[0].x[:2].repeat(10, 1), clumps.edge_index[:, :0]
    batch = Batch.from_data_list([*members, clumps])
    result = analyze(model, batch)
    assert result.score.isfinite().all()
    assert result.graphs[-5].model_score == 0
    assert result.graphs[-1].diagnostics.input_duplicate_share == pytest.approx(0.9)
    for each in result.graphs:
        assert graphs.of(len(each.score), *each.manifold["edge_index"]).num_components == 1

    stored = analyze(model, ManifoldTransform()(batch))
    assert stored.diagnostics.reused_manifold
    assert torch.equal(stored.spectral_score, result.spectral_score)
    result.save(tmp_path / "result.pt")
    assert torch.equal(
        StabilityResult.load(tmp_path / "result.pt").graphs[3].score, result.graphs[3].score
    )


def test_a_model_runs_on_batches_only_if_that_changes_nothing(model, members):
    sizes = []

    def local(model, graph):
        sizes.append(len(graph.x))
        return model(graph.x, graph.edge_index)

    def centred(model, graph):
        return model(graph.x - graph.x.mean(dim=0), graph.edge_index)

    analyze(model, members, forward_fn=local)
    assert len(sizes) < 20
    expected = torch.cat([centred(model, each) for each in members]).argmax(dim=1)
    found = analyze(model, members, passes=0, forward_fn=centred)
    assert torch.equal(found.prediction, expected)


def test_a_users_perturbation_gets_one_graph_at_a_time(model, members):
    sizes = set()

    def perturb(graph):
        sizes.add(graph.num_nodes)
        return RandomEdgeAddition(count=1)(graph)

    estimate_risk(model, members, perturb, passes=4)
    assert sizes == {each.num_nodes for each in members}
    assert compare(model, model, members, passes=2).passed


def test_hashed_features_are_not_made_dense(model, members):
    outputs = outputs_of(model, members)
    for each in members:
        nodes = torch.arange(each.num_nodes)
        places = torch.stack([nodes, nodes % 5 * 10**8])
        each.x = torch.sparse_coo_tensor(places, each.x[:, 0], (each.num_nodes, 10**9))
    assert analyze_outputs(outputs, members).score.isfinite().all()


def test_they_stay_on_their_device(model, members):
    outputs = outputs_of(model, members)
    with accelerator.Accelerator():
        there = analyze_outputs(outputs, members, device=accelerator.DEVICE)
    torch.testing.assert_close(there.score, analyze_outputs(outputs, members).score)
