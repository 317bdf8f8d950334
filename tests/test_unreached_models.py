"""A model that no perturbation reaches must never look stable."""

import pytest
import torch
from torch import nn
from torch_geometric.nn import MLP

import torch_geometric_sagman as sagman


class GlobalGraphModel(nn.Module):
    """Ignores the edges that it is given, and with `reads_features=False` the features too."""

    def __init__(self, gnn, data, reads_features=False):
        super().__init__()
        self.gnn, self.reads_features = gnn, reads_features
        self.x, self.edge_index = data.x, data.edge_index

    def forward(self, x, edge_index):
        return self.gnn(x if self.reads_features else self.x, self.edge_index)


class GeometricModel(nn.Module):
    def forward(self, z, pos):
        return pos[:, :3] + z[:, None]


@pytest.fixture(params=["global graph", "positions"])
def unreached_model(request, model, data):
    if request.param == "global graph":
        return GlobalGraphModel(model, data)
    data.z, data.pos = data.y, sagman.Predictor(model)(data)
    return GeometricModel()


def test_compare_is_inconclusive(model, unreached_model, data):
    comparison = sagman.compare(model, unreached_model, data, passes=2)
    assert comparison.status == "inconclusive"
    assert "not measured, because the new model" in comparison.verdict
    assert sagman.compare(model, unreached_model, data, passes=2, max_flip_increase=None).passed


def test_stability_loss_raises(unreached_model, data):
    with pytest.raises(ValueError, match="Nothing was measured"):
        sagman.StabilityLoss()(unreached_model, data)


def test_stability_loss_accepts_a_model_that_starts_constant(model, data):
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    assert sagman.StabilityLoss()(model, data) == 0


def test_counterfactuals_raises(unreached_model, data):
    with pytest.raises(ValueError, match="Nothing was measured"):
        sagman.counterfactuals(unreached_model, data, 0)


def test_analyze_and_report_state_no_flip_rate(unreached_model, data, tmp_path):
    result = sagman.analyze(unreached_model, data)
    sagman.write_report(result, tmp_path / "report.html")
    assert result.unmeasured == ["edges", "features"]
    for text in (repr(result), (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert "Nothing was measured" in text
        assert "% of the decisions" not in text


def test_global_edges_are_reported_as_unmeasured(model, data):
    partly_reached = GlobalGraphModel(model, data, reads_features=True)
    result = sagman.analyze(partly_reached, data)
    assert result.unmeasured == ["edges"]
    assert result.structure_score.min() > 0
    comparison = sagman.compare(model, partly_reached, data, passes=2)
    assert "under edge changes was not measured" in comparison.verdict
    assert "No edge was measured" in repr(sagman.counterfactuals(partly_reached, data, 0))


def test_mlp_has_a_measured_structure_score_of_zero(model, data):
    torch.manual_seed(0)
    mlp = sagman.Predictor(MLP([12, 3]), forward_fn=lambda mlp, graph: mlp(graph.x))
    result = sagman.analyze(mlp, data)
    assert (result.unmeasured, float(result.structure_score.max())) == ([], 0)
    assert sagman.compare(model, mlp, data, passes=2).checks["flip rate"].invalid_reason is None
