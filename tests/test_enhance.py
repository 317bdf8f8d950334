import copy

import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GCN, GraphSAGE
from torch_geometric.utils import is_undirected, to_torch_csr_tensor, to_undirected

from torch_geometric_sagman import InterClusterEdgeEnhance, ManifoldTransform, analyze, nettack

from . import graphs, levels, reference


def added(data):
    return data.edge_index[:, data.enhanced_edge_mask]


def test_hardened_nodes_keep_their_class_and_withstand_nettack(model, data, result):
    before = copy.deepcopy(data)
    enhanced = InterClusterEdgeEnhance(model)(data)
    torch.testing.assert_close(data.to_dict(), before.to_dict())
    selected = enhanced.enhanced_mask
    assert set(selected.nonzero().flatten().tolist()) == set(result.most_unstable(0.1).tolist())
    assert torch.equal(model(data.x, enhanced.edge_index).argmax(1), result.prediction)

    targets = selected & (result.prediction == data.y)
    budget = data.edge_index[1].bincount(minlength=300)[targets].clamp(min=1)
    assert nettack(model, data, targets, budget).success_rate > 0.9
    assert nettack(model, enhanced, targets, budget).success_rate <= 0.1


@pytest.mark.parametrize("limit", [3, 30, 500])
def test_agreeing_edges_are_tidy_and_limited(data, result, limit):
    enhanced = InterClusterEdgeEnhance(result, max_edges=limit)(data)
    source, target = added(enhanced)
    assert torch.equal(result.prediction[source], result.prediction[target])
    assert (enhanced.enhanced_mask[source] != enhanced.enhanced_mask[target]).all()
    assert target.bincount().max() <= limit
    assert target.bincount(minlength=300)[enhanced.enhanced_mask].float().mean() > 0.9 * min(
        limit, 60
    )
    assert is_undirected(enhanced.edge_index)
    assert 2 * len(reference.edge_set(*enhanced.edge_index)) == enhanced.num_edges


def test_the_papers_rule_adds_every_inter_cluster_edge(data, result):
    enhanced = InterClusterEdgeEnhance(result, k=20, rule="inter_cluster")(data)
    index = result.manifold["edge_index"]
    wanted = result.manifold["inter_cluster"] & torch.isin(index, result.most_unstable(k=20)).any(0)
    expected = reference.edge_set(*index[:, wanted]) - reference.edge_set(*data.edge_index)
    assert reference.edge_set(*added(enhanced)) == expected
    limited = InterClusterEdgeEnhance(result, k=20, rule="inter_cluster", max_edges=2)(data)
    assert added(limited)[0].bincount().max() == 2


def test_edges_that_change_a_prediction_are_withdrawn(data, logits):
    class Contrary(torch.nn.Module):
        """Changes its mind about any node that gets busy."""

        def forward(self, x, edge_index):
            gained = edge_index[1].bincount(minlength=300) - data.edge_index[1].bincount(
                minlength=300
            )
            return torch.where(((gained > 5) & (torch.arange(300) < 150))[:, None], -logits, logits)

    enhanced = InterClusterEdgeEnhance(Contrary())(data)
    assert added(enhanced).numel()
    assert torch.equal(Contrary()(data.x, enhanced.edge_index), logits)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("columns", "options", "decide"),
    [
        (slice(None), {}, lambda logits: logits.argmax(dim=1)),
        (0, {"threshold": 0.4}, lambda logits: logits.sigmoid() > 0.4),
        (slice(None), {"multilabel": True}, lambda logits: logits > 0),
    ],
)
def test_no_decision_changes_anywhere(columns, options, decide, seed):
    """An untrained model has many close decisions, which the neighbours' new edges tip."""
    data, model = graphs.communities(seed=seed), levels.Plain(columns)
    data.y, clean = None, decide(model(data.x, data.edge_index))
    unchecked = InterClusterEdgeEnhance(analyze(model, data, passes=0, **options))(data)
    assert not torch.equal(decide(model(data.x, unchecked.edge_index)), clean)

    enhanced = InterClusterEdgeEnhance(model, passes=0, **options)(data)
    assert torch.equal(decide(model(data.x, enhanced.edge_index)), clean)
    has_edges = added(enhanced)[1].bincount(minlength=300) > 0
    assert has_edges.any()
    assert torch.equal(enhanced.unhelped_mask, enhanced.enhanced_mask & ~has_edges)


def test_a_few_stubborn_nodes_do_not_cost_a_large_graph_all_its_edges():
    """A tree with hubs, and an untrained model whose margins are tiny."""
    torch.manual_seed(0)
    children = torch.arange(1, 8000)
    parents = (children * torch.rand(len(children)) ** 3).long()
    model = GCN(8, 16, 2, 16).eval()
    data = Data(torch.randn(8000, 8), to_undirected(torch.stack([children, parents])))
    hardened = InterClusterEdgeEnhance(model, passes=0)(data)
    before, after = (model(each.x, each.edge_index).argmax(dim=1) for each in (data, hardened))
    assert torch.equal(before, after)
    assert hardened.unhelped_mask.sum() < 0.25 * hardened.enhanced_mask.sum()


def test_a_regressor_moves_by_a_fraction_of_its_tolerance(data):
    torch.manual_seed(0)
    model, data.y = GraphSAGE(12, 16, 2, 1), data.y.float()[:, None] + 0.5
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(50):
        optimizer.zero_grad()
        (model(data.x, data.edge_index) - data.y).square().mean().backward()
        optimizer.step()
    before = model(data.x, data.edge_index)
    unchecked, enhanced = (
        InterClusterEdgeEnhance(each)(data) for each in (analyze(model, data), model)
    )
    default_tolerance = before.std() / 4
    assert (model(data.x, unchecked.edge_index) - before).abs().max() > default_tolerance
    assert (model(data.x, enhanced.edge_index) - before).abs().max() < default_tolerance / 4


def test_the_nodes_that_cannot_be_helped_are_counted(data, logits):
    class Touchy(torch.nn.Module):
        def forward(self, x, edge_index):
            degree, before = (
                each[1].bincount(minlength=300) for each in (edge_index, data.edge_index)
            )
            return torch.where(
                ((degree != before) & (torch.arange(300) < 2))[:, None], -logits, logits
            )

    with pytest.warns(UserWarning, match="2 of the 5 selected nodes could not be helped"):
        enhanced = InterClusterEdgeEnhance(Touchy(), mask=torch.arange(5))(data)
    assert enhanced.unhelped_mask.nonzero().flatten().tolist() == [0, 1]


def test_without_a_model_it_joins_like_classes_from_the_training_labels_alone(data):
    data.train_mask = torch.arange(300) % 5 == 0
    source, target = edges = added(InterClusterEdgeEnhance()(data))
    assert (data.y[source] == data.y[target]).float().mean() > 0.8
    data.y = data.y.where(data.train_mask, (data.y + 1) % 3)
    assert torch.equal(added(InterClusterEdgeEnhance()(data)), edges)


def test_a_mask_selects_or_restricts(data, result):
    mask = torch.arange(300) < 50
    assert torch.equal(InterClusterEdgeEnhance(result, mask=mask)(data).enhanced_mask, mask)
    chosen = InterClusterEdgeEnhance(result, k=5, mask=mask)(data).enhanced_mask
    assert chosen.nonzero().flatten().tolist() == sorted(
        result.most_unstable(k=5, mask=mask).tolist()
    )
    assert not InterClusterEdgeEnhance(result, k=0)(data).enhanced_edge_mask.any()


def test_without_a_model_it_selects_poorly_connected_nodes(data):
    enhanced = T.Compose([ManifoldTransform(), InterClusterEdgeEnhance()])(data)
    degree = data.edge_index[1].bincount(minlength=300).float()
    assert degree[enhanced.enhanced_mask].mean() < degree.mean() / 3
    assert enhanced.enhanced_mask[added(enhanced)].any(dim=0).all()
    assert added(enhanced).numel()


def test_attributes_are_extended_and_it_can_all_be_undone(data, result):
    data.edge_weight, data.edge_attr = torch.rand(data.num_edges), torch.rand(data.num_edges, 3)
    data.edge_type = (torch.arange(data.num_edges) % 4).clamp(max=2)
    once = InterClusterEdgeEnhance(result, k=5)(data)
    new = once.enhanced_edge_mask
    assert (once.edge_weight[new] == data.edge_weight.mean()).all()
    assert (once.edge_attr[new] == data.edge_attr.mean(dim=0)).all()
    assert (once.edge_type[new] == 2).all()

    twice = InterClusterEdgeEnhance(result, mask=torch.tensor([0, 1]))(once)
    assert twice.enhanced_mask.sum() == len({0, 1, *result.most_unstable(k=5).tolist()})
    torch.testing.assert_close(InterClusterEdgeEnhance.undo(twice).to_dict(), data.to_dict())


def test_adj_t_comes_back_and_direction_is_kept(data, result):
    data.edge_index = data.edge_index[:, 30:]
    enhance = InterClusterEdgeEnhance(result)
    expected = enhance(data)
    assert expected.enhanced_mask[added(expected)[1]].all()

    sparse = Data(data.x, adj_t=to_torch_csr_tensor(data.edge_index.flip(0), size=300))
    enhanced = enhance(sparse)
    assert "edge_index" not in enhanced
    torch.testing.assert_close(
        enhanced.adj_t, to_torch_csr_tensor(expected.edge_index.flip(0), size=300)
    )
    torch.testing.assert_close(enhance.undo(enhanced).adj_t, sparse.adj_t)


def test_a_batch_is_enhanced_graph_by_graph(model):
    members = [graphs.communities(n) for n in (40, 60)]
    enhance = InterClusterEdgeEnhance(model, passes=0)
    together = enhance(Batch.from_data_list(members)).to_data_list()
    torch.testing.assert_close(
        [g.to_dict() for g in together], [enhance(g).to_dict() for g in members]
    )


def test_the_repr_tells_settings_and_weights_apart(model, data, result):
    sources = [None, result, model, graphs.trained_gcn(data, epochs=1)]
    texts = [repr(InterClusterEdgeEnhance(s, k=k)) for s in sources for k in (1, 2, 2)]
    assert len(set(texts)) == 8
    assert "<" not in repr(InterClusterEdgeEnhance(model, forward_fn=lambda m, d: d.x))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda result: InterClusterEdgeEnhance(rule="agreeing"), "needs predictions"),
        (lambda result: InterClusterEdgeEnhance(0.1), "`model` must be"),
        (lambda result: InterClusterEdgeEnhance(k=1, fraction=0.1), "not both"),
        (lambda result: InterClusterEdgeEnhance(max_edges=0), "`max_edges`"),
        (lambda result: InterClusterEdgeEnhance(result), "300 nodes"),
        (lambda result: InterClusterEdgeEnhance(GCN(12, 3, 1), fraction=1), "no stable node"),
        (lambda result: InterClusterEdgeEnhance.undo, "not enhanced"),
    ],
)
def test_bad_requests_are_named(result, make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(result)(graphs.communities(40))
