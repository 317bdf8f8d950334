import pytest
import torch
from torch_geometric.nn import GCN

from torch_geometric_sagman import ConstantOutputError, InterClusterEdgeEnhance, analyze, evaluate

from . import graphs
from .entry_points import use_everything

pytestmark = pytest.mark.filterwarnings("ignore:.*configure_optimizers")

SHAPES = {
    "pair": graphs.path(2),
    "five": graphs.path(5),
    "path": graphs.path(3000),
    "ring": graphs.ring(300),
    "star": graphs.star(400),
    "clique": graphs.clique(60),
    "tiny components": graphs.side_by_side(*[graphs.path(2), graphs.clique(3)] * 1500),
    "mostly isolated": graphs.side_by_side(graphs.random_connected(40), graphs.edgeless(400)),
}


class WithSkip(torch.nn.Module):
    """The skip keeps the outputs apart where neighbourhoods are all the same."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.gcn = GCN(4, 8, 2, 3, cached=True)

    def forward(self, x, edge_index, edge_weight=None):
        return self.gcn(x, edge_index, edge_weight) + x[:, :3]


@pytest.mark.parametrize("shape", SHAPES)
def test_every_entry_point_copes(shape, tmp_path):
    x = graphs.points(SHAPES[shape].num_nodes, 4).float()
    use_everything(WithSkip(), graphs.to_data(SHAPES[shape], x=x, y=x[:, :3].argmax(1)), tmp_path)


def test_every_entry_point_copes_with_an_untidy_edge_list(tmp_path):
    data = graphs.communities(30, features=4)
    index = data.edge_index[:, (data.edge_index < 27).all(dim=0)][:, 9:]
    data.edge_index = (
        torch.cat([index, index[:, :1], torch.tensor([[3], [3]])], dim=1).flip(1).int()
    )
    data.edge_attr = torch.ones(data.num_edges, 3)
    use_everything(WithSkip(), data, tmp_path)


def test_scores_stay_with_their_nodes_among_many_components():
    data = graphs.to_data(SHAPES["tiny components"], x=graphs.points(7500, 4).float())
    outputs = data.x[:, :3] * 0.1 + torch.tensor([9.0, 0, 0])
    outputs[[17, 4000, 7499], 0] = 0
    result = analyze(WithSkip(), data, forward_fn=lambda *_: outputs)
    assert sorted(result.most_unstable(k=3).tolist()) == [17, 4000, 7499]


@pytest.mark.parametrize("use", [analyze, evaluate, lambda m, d: InterClusterEdgeEnhance(m)(d)])
def test_a_constant_model_is_reported_everywhere(model, data, use):
    torch.nn.init.zeros_(model.convs[1].lin.weight)
    with pytest.raises(ConstantOutputError):
        use(model, data)
