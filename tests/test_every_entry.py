"""Every entry point, over models in their usual forms and over the forms of their outputs."""

import pytest
import torch
import torch_geometric.transforms as T
from torch import nn
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCN

import torch_geometric_sagman as sagman

from . import graphs
from .test_as_trained import Lit, around
from .test_readings import through
from .training import trainer

pytestmark = pytest.mark.filterwarnings("ignore:.*configure_optimizers")


def cached(model, data):
    twin = GCN(12, 16, 2, 3, cached=True).eval()
    twin.load_state_dict(model.state_dict())
    twin(data.x, data.edge_index)
    return twin, data


def with_encoding(model, data):
    def forward(self, x, edge_index, edge_weight=None, pe=None):
        return self.inner(x - pe, edge_index, edge_weight)

    return around(model, forward), data.clone().update({"pe": torch.zeros_like(data.x)})


def on_data(model, data):
    def forward(self, data):
        data.x *= -1
        return self.inner(-data.x, data.edge_index, data.edge_weight)

    return around(model, forward), data


# Each makes a model and a graph that mean the same as the plain ones.
MODELS = {
    "wrapped": lambda model, data: (nn.DataParallel(Lit(model)), data),
    "cached": cached,
    "optional input": with_encoding,
    "takes data, and edits it": on_data,
    "predictor": lambda model, data: (sagman.Predictor(model), data),
    "float64 graph": lambda model, data: (model, data.clone().update({"x": data.x.double()})),
    "adj_t": lambda model, data: (model, T.ToSparseTensor(layout=torch.sparse_csr)(data)),
}
# The labels, the plain form of the outputs, and another that means the same.
OUTPUTS = {
    "softmax": (lambda z: z.argmax(1), lambda z: z, lambda z: z.softmax(1)),
    "log-softmax": (lambda z: z.argmax(1), lambda z: z, lambda z: z.log_softmax(1)),
    "sigmoid": (lambda z: z[:, 0] > 0, lambda z: z[:, 0], lambda z: z[:, :1].sigmoid()),
    "two logits": (
        lambda z: z[:, 0] > 0,
        lambda z: z[:, 0],
        lambda z: z[:, :2] * torch.tensor([-1, 0]),
    ),
    "sigmoids": (lambda z: (z > -1).float(), lambda z: z, torch.sigmoid),
    "a column of values": (lambda z: z[:, 0] + 0.1, lambda z: z[:, 0], lambda z: z[:, :1]),
}


def scored_by_the_callback(model, data, folder):
    predictor = sagman.Predictor.of(model)
    module = Lit(predictor.model)
    module.training_step, module.configure_optimizers = lambda batch: None, lambda: None
    callback = sagman.SAGMANCallback(data, perturbations=sagman.RandomEdgeRemoval(rate=0.2))
    trainer(folder, [callback], max_epochs=0).fit(module, DataLoader([0]))
    return callback.result.score


def hardened(model, data, _):
    enhanced = sagman.InterClusterEdgeEnhance(model, k=5, max_edges=3)(data)
    return sagman.analyze(model, enhanced).degree


ENTRIES = {
    "analyze": lambda m, d, _: sagman.analyze(m, d).score,
    "analyze_outputs": lambda m, d, _: sagman.analyze_outputs(sagman.Predictor.of(m)(d), d).score,
    "estimate_risk": lambda m, d, _: (
        sagman.estimate_risk(m, d, sagman.DICE(rate=0.3), 4).expected_kld
    ),
    "evaluate": lambda m, d, _: torch.tensor(sagman.evaluate(m, d, draws=1).rho["score"]),
    "select_targets": lambda m, d, _: sagman.select_targets(m, d, 3),
    "nettack": lambda m, d, _: sagman.nettack(m, d, [1, 2], 1).margin_after,
    "fga": lambda m, d, _: sagman.fga(m, d, [1, 2], 1).margin_after,
    "hardening": hardened,
    "study": lambda m, d, _: torch.tensor(sagman.study_retraining([m, m], d).summary["accuracy"]),
    "callback": scored_by_the_callback,
}


@pytest.fixture(scope="module")
def plain():
    data = graphs.communities(60)
    return through(graphs.trained_gcn(data, epochs=10), lambda z: z / 2), data


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("form", MODELS)
def test_every_form_of_model_gives_the_plain_result(plain, entry, form, tmp_path):
    model, data = plain[0].inner, plain[1]
    expected = ENTRIES[entry](model, data, tmp_path)
    found = ENTRIES[entry](*MODELS[form](model, data), tmp_path)
    torch.testing.assert_close(found, expected, rtol=0.02, atol=1e-4)


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("form", OUTPUTS)
def test_every_form_of_output_gives_the_plain_result(plain, entry, form, tmp_path):
    (model, data), (labels, usual, other) = plain, OUTPUTS[form]
    data = data.clone().update({"y": labels(model(data.x, data.edge_index).detach())})
    if entry == "nettack" and data.y.is_floating_point():
        with pytest.raises(ValueError, match="needs predictions of classes"):
            ENTRIES[entry](through(model, other), data, tmp_path)
        return
    expected = ENTRIES[entry](through(model, usual), data, tmp_path)
    found = ENTRIES[entry](through(model, other), data, tmp_path)
    torch.testing.assert_close(found, expected, rtol=0.02, atol=1e-4)
