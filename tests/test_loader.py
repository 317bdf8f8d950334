import pytest
import torch
from torch_geometric.loader import NeighborLoader, RandomNodeLoader
from torch_geometric.nn import MLP, GraphSAGE
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE

from torch_geometric_sagman import SAGMANCallback, analyze, nettack

from . import graphs, reference
from .running import analyze_by_formula
from .training import Module, fit

needs_sampler = pytest.mark.skipif(
    not (WITH_PYG_LIB or WITH_TORCH_SPARSE), reason="needs the `sparse` extra"
)
pytestmark = pytest.mark.filterwarnings("ignore:Using 'NeighborSampler'", "ignore:Found 1 module")


@needs_sampler
@pytest.mark.parametrize("seeds_only", [False, True])
def test_whole_neighborhoods_give_the_scores_of_one_pass(data, seeds_only):
    model = graphs.trained_gcn(data, kind=GraphSAGE)
    loader = NeighborLoader(data, [-1, -1], batch_size=64, shuffle=True)

    def forward_fn(model, batch):
        assert batch.num_edges < data.num_edges
        return model(batch.x, batch.edge_index)[: batch.batch_size if seeds_only else None]

    result = analyze_by_formula(model, data, loader=loader, forward_fn=forward_fn)
    torch.testing.assert_close(
        result.score, analyze_by_formula(model, data).score, rtol=1e-3, atol=1e-7
    )


@needs_sampler
def test_sampling_is_repeatable_and_leaves_the_generator(model, data):
    loader, state = NeighborLoader(data, [3, 3], batch_size=64, shuffle=True), torch.get_rng_state()
    first = analyze(model, data, loader=loader).score
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(5)
    assert torch.equal(analyze(model, data, loader=loader).score, first)


@needs_sampler
def test_the_callback_scores_through_a_loader(tmp_path, data):
    # GCN's weights depend on the degrees of the outermost nodes, which takes one more hop.
    loader = NeighborLoader(data, [-1] * 3, batch_size=100)
    callback = SAGMANCallback(data, loader=loader, every_n_epochs=2, passes=0)
    module = fit(tmp_path, data, [callback])
    assert reference.rho(callback.result.score, analyze_by_formula(module, data).score) > 0.999
    torch.testing.assert_close(module.state_dict(), fit(tmp_path, data, []).state_dict())


@needs_sampler
def test_a_loader_over_some_nodes_is_refused(tmp_path, model, data):
    loader = NeighborLoader(data, [2], input_nodes=torch.arange(50), batch_size=10)
    with pytest.raises(ValueError, match="50 of the 300"):
        analyze(model, data, loader=loader)
    module = Module()
    with pytest.raises(ValueError, match="50 of the 300"):
        fit(tmp_path, data, [SAGMANCallback(data, loader=loader)], module)
    assert module.global_step == 0


def test_partitions_are_assembled_by_node_id(data):
    model = MLP([12, 8, 3])
    with pytest.raises(ValueError, match="n_id"):
        analyze_by_formula(model, data, loader=RandomNodeLoader(data, 4))
    data.n_id = torch.arange(300)
    result = analyze_by_formula(model, data, loader=RandomNodeLoader(data, 4, shuffle=True))
    assert reference.rho(result.score, analyze_by_formula(model, data).score) > 0.9999


def test_misuse_is_explained(model, data):
    with pytest.raises(TypeError, match="`loader`"):
        analyze(model, RandomNodeLoader(data, 4))
    with pytest.raises(ValueError, match="`loader`"):
        nettack(
            model, data, [0], loader=RandomNodeLoader(data.update({"n_id": torch.arange(300)}), 4)
        )
