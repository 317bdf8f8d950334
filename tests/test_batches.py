from dataclasses import replace

import pytest
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GraphNorm

from torch_geometric_sagman import (
    ConstantOutputError,
    InterClusterEdgeEnhance,
    ManifoldTransform,
    SAGMANCallback,
    StabilityResult,
    analyze,
    analyze_outputs,
    write_report,
)

from . import graphs
from .running import analyze_by_formula
from .test_transforms import TwoGraphs
from .training import fit


@pytest.fixture
def members():
    return [graphs.communities(n, seed=n) for n in (20, 7, 31)]


@pytest.mark.parametrize("form", [list, Batch.from_data_list])
def test_each_graph_scores_as_it_does_alone(model, members, form):
    together, alone = (
        analyze_by_formula(model, form(members)),
        [analyze_by_formula(model, each) for each in members],
    )
    assert torch.equal(together.score, torch.cat([each.score for each in alone]))
    assert together.model_score == max(each.model_score for each in alone)
    outputs = torch.cat([model(each.x, each.edge_index) for each in members])
    assert torch.equal(analyze_outputs(outputs, form(members)).score, together.score)

    owner = Batch.from_data_list(members).batch[together.manifold["edge_index"]]
    assert torch.equal(owner[0], owner[1])
    for number, (start, each) in enumerate(zip([0, 20, 27], alone, strict=True)):
        own = owner[0] == number
        assert torch.equal(
            together.manifold["edge_index"][:, own] - start, each.manifold["edge_index"]
        )
        assert torch.equal(together.edge_score[own], each.edge_score)
        assert torch.equal(together.graphs[number].spectral_score, each.spectral_score)


def test_a_processed_dataset_reuses_its_manifolds_and_saves(tmp_path, model):
    result = analyze(model, TwoGraphs(tmp_path, pre_transform=ManifoldTransform()))
    assert result.diagnostics.reused_manifold
    result.save(tmp_path / "result.pt")
    loaded = StabilityResult.load(tmp_path / "result.pt")
    assert [len(each.score) for each in loaded.graphs] == [20, 30]
    assert torch.equal(loaded.score, result.score)


def test_a_model_may_ask_for_the_batch_vector(members):
    class Normed(torch.nn.Module):
        norm = GraphNorm(12)

        def forward(self, x, edge_index, batch):
            return self.norm(x, batch)

    batch = Batch.from_data_list(members)
    expected = Normed()(batch.x, batch.edge_index, batch.batch).argmax(dim=1)
    assert torch.equal(analyze(Normed(), batch, return_type="raw").prediction, expected)


def test_the_callback_takes_many_graphs(tmp_path, data, members):
    callback = SAGMANCallback(members, every_n_epochs=2)
    module = fit(tmp_path, data, [callback])
    assert callback.result.diagnostics.reused_manifold
    assert torch.equal(callback.result.score, analyze(module, members).score)


def test_a_transformed_batch_still_follows_what_it_followed(members):
    batch = Batch.from_data_list(members, follow_batch=["y"])
    assert torch.equal(ManifoldTransform()(batch).y_batch, batch.y_batch)


def test_the_graph_at_fault_is_named(model, members):
    members[1].x = members[1].x / 0
    with pytest.raises(ValueError, match="In graph 1"):
        analyze(model, members)
    with pytest.raises(ValueError, match="Graph 1 has no nodes"):
        analyze(model, [members[0], members[0].subgraph(torch.arange(0))])


def test_graphs_with_nothing_to_compare_are_scored_with_the_rest(model, members, tmp_path):
    shapes = [graphs.clique(3), graphs.edgeless(1), graphs.edgeless(2), graphs.path(2)]
    for shape in shapes:
        ends = graphs.to_data(shape).edge_index
        x, y = members[0].x[:1].repeat(shape.num_nodes, 1), torch.zeros(shape.num_nodes).long()
        members.append(Data(x=x, y=y, edge_index=ends))
    batch = ManifoldTransform()(Batch.from_data_list(members))
    result = analyze_by_formula(model, batch)
    assert torch.equal(result.score[:20], analyze_by_formula(model, members[0]).score)
    assert torch.equal(*batch.batch[result.manifold["edge_index"]])

    # The lone node: noise of a quarter of the logits' spread, through its Fisher matrix.
    logits = model(batch.x, batch.edge_index).detach().double()
    p = logits[61].softmax(dim=0)
    fisher = p.diag() - p.outer(p)
    assert result.score[61] == pytest.approx(
        float((fisher @ logits.T.cov()).trace()) / 32, rel=1e-4
    )
    assert (result.score[58:] > 0).all()

    assert len(result.explain(61).neighbors) == 0
    write_report(
        replace(result, score=result.score.index_fill(0, torch.tensor(61), 99)), tmp_path / "r.html"
    )
    for source in (model, result, None):
        assert InterClusterEdgeEnhance(source)(batch).num_edges > batch.num_edges
    with pytest.raises(ConstantOutputError):
        analyze_by_formula(model, members[3:])


def test_one_small_graph_does_not_decide_how_outputs_are_read(members):
    outputs = torch.cat([each.x[:, :3] for each in members])
    outputs[20:27] = outputs[20:27].softmax(dim=1)
    assert [each.return_type for each in analyze_outputs(outputs, members).graphs] == ["raw"] * 3


@pytest.mark.parametrize("key", ["edge_weight", "edge_index"])
def test_a_batch_that_was_edited_is_refused(model, members, key):
    batch = Batch.from_data_list(members)
    batch[key] = torch.ones(batch.num_edges) if key == "edge_weight" else batch.edge_index[:, 4:]
    for call in (lambda: analyze(model, batch), lambda: ManifoldTransform()(batch)):
        with pytest.raises(ValueError, match=f"`{key}`.*after batching"):
            call()


def test_a_result_and_a_mask_are_split_among_the_graphs(model, members):
    batch, chosen = Batch.from_data_list(members), torch.tensor([3, 21, 50])
    hardened = InterClusterEdgeEnhance(analyze(model, batch), mask=chosen)(batch)
    assert torch.equal(hardened.enhanced_mask.nonzero().flatten(), chosen)
    alone = InterClusterEdgeEnhance(analyze(model, members[2]), mask=torch.tensor([23]))(members[2])
    assert torch.equal(hardened[2].edge_index, alone.edge_index)
