import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric.data import Batch, HeteroData
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GraphSAGE, HeteroConv, SAGEConv, to_hetero

from torch_geometric_sagman import (
    InterClusterEdgeEnhance,
    ManifoldTransform,
    SAGMANCallback,
    analyze,
    analyze_outputs,
    nettack,
)

from . import graphs, reference
from .running import analyze_by_formula
from .test_loader import needs_sampler
from .training import Module, fit

CITES = ("paper", "cites", "paper")


def library(n=300):
    """Papers that cite each other, and authors who write within one class."""
    papers, data = graphs.communities(n), HeteroData()
    generator = torch.Generator().manual_seed(0)
    data["author"].x = torch.randn(30, 5, generator=generator)
    data["paper"].update({"x": papers.x, "y": papers.y})
    data[CITES].edge_index = papers.edge_index
    writer = 10 * papers.y + torch.randint(10, (n,), generator=generator)
    data["author", "writes", "paper"].edge_index = torch.stack([writer, torch.arange(n)])
    data["paper", "by", "author"].edge_index = torch.stack([torch.arange(n), writer])
    return data


class TakesDicts(torch.nn.Module):
    def __init__(self, data):
        super().__init__()
        torch.manual_seed(0)
        sizes = {
            each: tuple(data[name].num_features for name in each[::2]) for each in data.edge_types
        }
        self.conv = HeteroConv({each: SAGEConv(size, 3) for each, size in sizes.items()})

    def forward(self, x_dict, edge_index_dict):
        return self.conv(x_dict, edge_index_dict)


@pytest.fixture
def data():
    return library()


@pytest.fixture
def model(data):
    return TakesDicts(data)


@pytest.fixture
def outputs(model, data):
    return model(data.x_dict, data.edge_index_dict)


@pytest.mark.parametrize("node_type", ["paper", "author"])
@pytest.mark.parametrize("converted", [False, True])
def test_a_model_over_dicts_is_scored_for_one_type(model, data, node_type, converted):
    model = to_hetero(GraphSAGE(-1, 8, 2, 3), data.metadata()) if converted else model
    outputs = model(data.x_dict, data.edge_index_dict)
    result = analyze_by_formula(model, data, node_type=node_type)
    assert result.score.shape == (data[node_type].num_nodes,)
    assert torch.equal(result.score, analyze_outputs(outputs, data, node_type=node_type).score)
    assert torch.equal(result.prediction, outputs[node_type].argmax(dim=1))


def test_one_type_scores_as_the_homogeneous_graph_does():
    plain = graphs.communities()
    logits = graphs.trained_gcn(plain)(plain.x, plain.edge_index)
    typed = analyze_outputs(logits, plain.to_heterogeneous(), node_type="0")
    assert reference.rho(typed.score, analyze_outputs(logits, plain).score) > 0.99


def test_other_forms_of_the_graph_agree(data, outputs):
    expected = analyze_outputs(outputs, data, node_type="paper").score
    one_way, rescaled = data.clone(), data.clone()
    del one_way["paper", "by", "author"]
    rescaled["author"].x = 1000 * data["author"].x + 7
    for form in (T.ToSparseTensor(layout=torch.sparse_csr)(data), one_way, rescaled):
        assert (
            reference.rho(analyze_outputs(outputs, form, node_type="paper").score, expected) > 0.99
        )


def test_a_type_may_be_known_only_from_its_edges(data, outputs):
    del data["author"]
    inferred = analyze_outputs(outputs, data, node_type="author")
    assert "author" not in data.node_types
    data["author"].num_nodes = 30
    assert torch.equal(inferred.score, analyze_outputs(outputs, data, node_type="author").score)


def test_manifolds_are_stored_by_type_and_survive_batching(model, data):
    transform = T.Compose([ManifoldTransform(node_type=each) for each in ("paper", "author")])
    stored = Batch.from_data_list([transform(data), transform(library(90))])[0]
    assert "manifold" not in data["paper"]
    for node_type in ("paper", "author"):
        result = analyze(model, stored, node_type=node_type)
        assert result.diagnostics.reused_manifold
        assert torch.equal(result.score, analyze(model, data, node_type=node_type).score)
    stored["author"].x = stored["author"].x.square()
    assert not analyze(model, stored, node_type="paper").diagnostics.reused_manifold


def test_the_callback_scores_one_type(tmp_path, data):
    def forward_fn(module, graph):
        return {"paper": module(graph["paper"].x, graph[CITES].edge_index)}

    options = {"node_type": "paper", "forward_fn": forward_fn}
    callback = SAGMANCallback(data, every_n_epochs=2, **options)
    module = fit(tmp_path, graphs.communities(), [callback])
    assert callback.result.diagnostics.reused_manifold
    assert torch.equal(callback.result.score, analyze(module, data, **options).score)
    with pytest.raises(ValueError, match="`node_type`"):
        fit(tmp_path, graphs.communities(), [SAGMANCallback(data)], module := Module())
    assert module.global_step == 0


@needs_sampler
@pytest.mark.filterwarnings("ignore:Using 'NeighborSampler'")
def test_a_loader_over_one_type(model, data):
    loader = NeighborLoader(data, [-1], input_nodes="paper", batch_size=70, shuffle=True)
    result = analyze_by_formula(model, data, node_type="paper", loader=loader)
    assert (
        reference.rho(result.score, analyze_by_formula(model, data, node_type="paper").score)
        > 0.9999
    )
    with pytest.raises(ValueError, match="input_nodes='author'"):
        analyze_by_formula(model, data, node_type="author", loader=loader)


@pytest.mark.parametrize("with_model", [False, True])
def test_enhancement_adds_to_the_named_type_alone(model, data, with_model):
    data[CITES].year = torch.ones(data[CITES].num_edges)
    enhance = InterClusterEdgeEnhance(
        model if with_model else None, node_type="paper", edge_type="cites"
    )
    hardened = enhance(data)
    added = hardened[CITES].edge_index[:, hardened[CITES].enhanced_edge_mask]
    assert (
        len(hardened[CITES].year) == data[CITES].num_edges + added.size(1) > data[CITES].num_edges
    )
    assert hardened["paper"].enhanced_mask[added].any(dim=0).all()
    assert hardened["writes"].edge_index is data["writes"].edge_index
    torch.testing.assert_close(enhance.undo(hardened).to_dict(), data.to_dict())
    assert "enhanced_mask" not in data["paper"]


def test_mistakes_are_named(model, data):
    for message, call in {
        "'author', 'paper'": lambda: analyze(model, data),
        "got 'papr'": lambda: analyze(model, data, node_type="papr"),
        "needs a HeteroData": lambda: analyze(model, graphs.communities(), node_type="paper"),
        "must name one of": lambda: InterClusterEdgeEnhance(node_type="paper")(data),
        "to itself": lambda: InterClusterEdgeEnhance(node_type="paper", edge_type="by")(data),
        "stand in": lambda: ManifoldTransform(node_type="paper", replace_graph=True)(data),
        "homogeneous": lambda: nettack(model, data, [0], node_type="paper"),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    data["writes"].edge_index = data["writes"].edge_index.flip(0)
    with pytest.raises(ValueError, match=r"writes.*30 nodes"):
        analyze(model, data, node_type="paper")
