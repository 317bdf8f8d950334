"""Each claim is checked here by hand on the whole graph, and against trying every edge."""

import pytest
import torch
import torch_geometric.transforms as T
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.data import Batch, Data
from torch_geometric.explain import Explainer, fidelity
from torch_geometric.nn import GAT, GCN, GCNConv, GraphSAGE, SimpleConv

from torch_geometric_sagman import CounterfactualExplainer, Predictor, counterfactuals

from . import graphs, levels
from .test_as_trained import around


def sparse_graph(n=400, directed=False):
    edge_index = levels.pairs(n, n, n + n // 4).unique(dim=1)
    data = Data(
        x=graphs.points(n, 12).float(), edge_index=edge_index[:, edge_index[0] != edge_index[1]]
    )
    return data if directed else T.ToUndirected()(data)


def seeded(make, *arguments, **options):
    torch.manual_seed(0)
    return make(*arguments, **options).eval()


def without(data, edges):
    keys = edges[0] * data.num_nodes + edges[1]
    if data.is_undirected():
        keys = torch.cat([keys, edges[1] * data.num_nodes + edges[0]])
    own = data.edge_index[0] * data.num_nodes + data.edge_index[1]
    assert torch.isin(keys, own).all()
    return data.edge_subgraph(~torch.isin(own, keys))


def decisions(model, data):
    return model(data.x, data.edge_index).argmax(dim=1)


def assert_claims_hold(model, data, causes):
    clean = decisions(model, data)
    for cause in causes:
        node, edges = cause.index, cause.edges
        assert (decisions(model, without(data, edges))[node] != clean[node]) == bool(edges.numel())
        for each in cause.features:
            moved = data.clone()
            assert moved.x[node, each.column] == each.value
            moved.x[node, each.column] = each.changed_to
            assert (decisions(model, moved)[node] != clean[node]) == each.flips == (each.pull > 1)


@pytest.mark.parametrize(("backbone", "directed"), [(GCN, False), (GraphSAGE, True), (GAT, False)])
def test_one_edge_is_found_where_one_is_enough_and_none_is_spare(backbone, directed):
    model, data = seeded(backbone, 12, 16, 2, 3), sparse_graph(200, directed)
    clean = decisions(model, data)
    one_is_enough = (
        sum(
            decisions(model, without(data, each)) != clean
            for each in data.edge_index.split(1, dim=1)
        )
        > 0
    )
    causes = counterfactuals(model, data, torch.arange(40))
    assert [each.edges.size(1) == 1 for each in causes] == one_is_enough[:40].tolist()
    assert_claims_hold(model, data, causes)
    several = [each for each in causes if each.edges.size(1) > 1]
    assert several
    for cause in several:
        for kept in ~torch.eye(cause.edges.size(1), dtype=torch.bool):
            assert (
                decisions(model, without(data, cause.edges[:, kept]))[cause.index]
                == clean[cause.index]
            )


class Sum(nn.Module):
    """The logit is x0 + 2 x1, summed over the node and its neighbours."""

    def __init__(self):
        super().__init__()
        self.conv = SimpleConv(combine_root="sum")

    def forward(self, x, edge_index):
        return self.conv(x, edge_index) @ torch.tensor([1.0, 2.0])


def test_a_star_worked_by_hand():
    x = torch.tensor([[0.0, 0.5], [3, 0], [2, 0], [0.5, 0], [-2.5, 0], [0, -3.5]])
    data = T.ToUndirected()(Data(x=x, edge_index=torch.tensor([[0, 0, 0, 0], [1, 2, 3, 4]])))
    names = {
        "node_names": list("abcdef"),
        "class_names": ["fine", "fraud"],
        "feature_names": ["age", "sum"],
    }
    (cause,) = counterfactuals(Sum(), data, 0, **names)
    assert cause.edges.T.tolist() == [[0, 1], [0, 2]]
    assert (
        "Node 0 (a) is predicted fraud. Without the 2 edges a - b, a - c, it becomes fine."
        in repr(cause)
    )
    strongest, other = cause.features
    assert (strongest.name, strongest.flips) == ("sum", True)
    assert -1.5 - 4 / 32 <= strongest.changed_to <= -1.5
    assert (other.name, other.changed_to, other.flips, other.pull) == (
        "age",
        -2.5,
        False,
        pytest.approx(2.5 / 4),
    )
    assert counterfactuals(Sum(), data, 0, threshold=0.9)[0].edges.T.tolist() == [[0, 1]]
    assert counterfactuals(Sum(), data, 0, max_edges=1)[0].edges.shape == (2, 0)
    assert counterfactuals(Sum(), data, 5)[0].edges.shape == (2, 0)


def test_a_large_graph_is_run_whole_only_to_start_and_to_verify():
    model, data, sizes = seeded(GCN, 12, 16, 2, 3), sparse_graph(20_000), []

    def forward_fn(model, graph):
        sizes.append(graph.num_nodes)
        return model(graph.x, graph.edge_index)

    causes = counterfactuals(model, data, range(10), num_features=0, forward_fn=forward_fn)
    assert 2 <= sizes.count(20_000) <= 4
    assert sum(each for each in sizes if each != 20_000) < 200_000
    assert any(each.edges.numel() for each in causes)
    assert_claims_hold(model, data, causes)


def centred(self, x, edge_index):
    logits = self.inner(x, edge_index)
    return logits - 5 * logits.mean(dim=0)


def by_position(self, x, edge_index):
    return self.inner(x + torch.linspace(-1, 1, 400)[:, None], edge_index)


def only_once_edited(self, x, edge_index):
    """It agrees with its neighbourhoods on the clean graph alone."""
    is_edited = len(x) == 400 and edge_index.size(1) < sparse_graph().num_edges
    return self.inner(x, edge_index) + is_edited * torch.tensor([0.5, 0, 0])


@pytest.mark.parametrize("forward", [centred, by_position, only_once_edited])
def test_a_model_that_is_not_local_gets_true_answers(forward):
    model, data = around(seeded(GCN, 12, 16, 2, 3), forward), sparse_graph()
    causes = counterfactuals(model, data, range(12))
    assert any(each.edges.numel() for each in causes)
    assert_claims_hold(model, data, causes)


@pytest.mark.parametrize("form", ["adj_t", "normalised", "sparse x", "inference"])
def test_other_forms_give_the_same_single_edges(form):
    model, data = seeded(GCNConv, 12, 3), sparse_graph()
    expected = [
        each.edges.tolist() for each in counterfactuals(model, data, range(20), max_edges=1)
    ]
    if form == "adj_t":
        data = T.ToSparseTensor(layout=torch.sparse_csr)(data)
    elif form == "normalised":
        data, model.normalize = T.GCNNorm()(data), False
    elif form == "sparse x":
        data.x = data.x.to_sparse()
    with torch.inference_mode(form == "inference"):
        assert [
            each.edges.tolist() for each in counterfactuals(model, data, range(20), max_edges=1)
        ] == expected


@pytest.mark.parametrize("level", ["edge", "graph", "typed", "typed edge", "many"])
def test_links_graphs_and_typed_graphs(level):
    model, data, options = {
        "edge": (
            levels.OnLinks(),
            sparse_graph().update({"edge_label_index": levels.pairs(400, 400, 30, 1)}),
            {},
        ),
        "graph": (levels.OnGraphs(), levels.small_graphs(), {}),
        "typed": (levels.Typed("node"), levels.shop(300, 300), {"node_type": "user"}),
        "typed edge": (levels.Typed("edge"), levels.shop(300, 300, links=30), {}),
        "many": (levels.Plain(), levels.small_graphs(3), {}),
    }[level]
    causes = counterfactuals(model, data, range(6, 13), **options)
    assert any(each.edges.numel() for each in causes)
    for cause in causes:
        graph, row = {"graph": lambda at: (data[at], 0), "many": lambda at: (data[1], at - 6)}.get(
            level, lambda at: (data, at)
        )(cause.index)
        before, after = (
            Predictor(model)(each)[row].argmax() for each in (graph, cause.apply(graph))
        )
        assert (before, after) == (cause.prediction, cause.prediction_after)
        assert cause.apply(graph).num_edges == graph.num_edges - 2 * cause.edges.size(1)
        assert (before != after) == bool(cause.edges.numel())
        assert cause.features


def test_codes_are_replaced_by_the_commonest():
    table = torch.tensor([[1.0, 0], [0, 9]])
    model = around(Sum(), lambda self, x, edge_index: table[x[:, 0]] - 0 * len(edge_index))
    data = graphs.to_data(graphs.path(4)).update({"x": torch.tensor([[0], [0], [0], [1]])})
    (feature,) = counterfactuals(model, data, 3)[0].features
    assert (feature.value, feature.changed_to, feature.flips) == (1, 0, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"index": [400]}, "`index`"),
        ({"index": torch.ones(3, dtype=torch.bool)}, "`index`"),
        ({"index": 0, "feature_names": ["a"]}, "`feature_names` must hold 12"),
        ({"index": 0, "node_names": {"user": ["a"]}}, "`node_names` must be a list"),
        ({"index": 0, "max_edges": -1}, "`max_edges`"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        counterfactuals(levels.Plain(), sparse_graph(), **options)


@pytest.mark.parametrize("level", ["node", "edge", "graph"])
def test_it_is_an_algorithm_for_the_explainer(level, tmp_path):
    model, data, options = seeded(GCN, 12, 16, 2, 3), sparse_graph(), {}
    if level == "edge":
        model, data.edge_label_index = levels.OnLinks(), levels.pairs(400, 400, 30, 1)
        options = {"edge_label_index": data.edge_label_index}
    elif level == "graph":
        model, data = levels.OnGraphs(), Batch.from_data_list(levels.small_graphs(12))
        options = {"batch": data.batch}
    cause = next(each for each in counterfactuals(model, data, range(1, 12)) if each.edges.numel())
    config = {"mode": "multiclass_classification", "task_level": level, "return_type": "raw"}
    explainer = Explainer(model, CounterfactualExplainer(), "model", config, "attributes", "object")
    explanation = explainer(data.x, data.edge_index, index=cause.index, **options)

    assert explanation.edge_mask.sum() == 2 * cause.edges.size(1)
    kept = data.edge_index[:, explanation.edge_mask == 0]
    assert model(data.x, kept, **options)[cause.index].argmax() == cause.prediction_after
    assert (explanation.node_mask > 0).sum() == len(cause.features)
    assert all(0 <= each <= 1 for each in fidelity(explainer, explanation))
    explanation.visualize_feature_importance(tmp_path / "features.png")
    assert (tmp_path / "features.png").exists()
    with pytest.raises(ValueError, match="does not support"):
        Explainer(model, CounterfactualExplainer(), "phenomenon", config, None, "object")


@pytest.mark.parametrize("model", [levels.Plain(), levels.OnGraphs()], ids=["nodes", "graphs"])
def test_apply_edits_the_right_graph_of_a_batch(model):
    members = levels.small_graphs(12)
    batch, predictor = Batch.from_data_list(members), Predictor(model)
    num_samples = len(predictor(batch))
    causes = counterfactuals(model, batch, range(num_samples - 8, num_samples), num_features=0)
    causes = [cause for cause in causes if cause.removed]
    assert causes
    for cause in causes:
        edited = cause.apply(batch)
        assert predictor(edited)[cause.index].argmax() == cause.prediction_after != cause.prediction
        for source in (members, members[cause.graph_index]):
            assert torch.equal(cause.apply(source).edge_index, edited[cause.graph_index].edge_index)
        with pytest.raises(ValueError, match="has no edge"):
            cause.apply(edited)
        with pytest.raises(ValueError, match="12 were explained"):
            cause.apply(Batch.from_data_list(members[:5]))


class AllocationRecorder(TorchDispatchMode):
    max_numel = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        output = func(*args, **kwargs or {})
        if isinstance(output, torch.Tensor) and output.layout == torch.strided:
            self.max_numel = max(self.max_numel, output.numel())
        return output


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_wide_sparse_features_are_never_made_dense(layout):
    data, width = graphs.communities(1000), 200_000
    index = torch.stack([torch.arange(1000).repeat(20), levels.pairs(1, width, 20_000)[1]])
    data.x = torch.sparse_coo_tensor(index, torch.ones(20_000), (1000, width)).coalesce()
    data.x = data.x.to_sparse(layout=layout)
    torch.manual_seed(0)
    model = Predictor(GCN(width, 3, 1))
    with AllocationRecorder() as recorder:
        (cause,) = counterfactuals(model, data, 0)
    assert cause.features
    assert recorder.max_numel <= 2**24
    for feature in cause.features:
        delta = torch.sparse_coo_tensor(
            [[0], [feature.column]], [feature.changed_to - feature.value], data.x.shape
        )
        edited = data.clone().update({"x": data.x.to_sparse_coo() + delta})
        assert (model(edited)[0].argmax() != cause.prediction) == feature.flips


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_sparse_features_give_the_counterfactuals_of_dense_features(model, data, layout):
    data.x = data.x.relu()
    expected = counterfactuals(model, data, range(4))
    data.x = data.x.to_sparse(layout=layout)
    assert repr(counterfactuals(model, data, range(4))) == repr(expected)
