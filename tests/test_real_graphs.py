import pytest
import torch

from benchmarks import cases, collection, models
from torch_geometric_sagman import analyze
from torch_geometric_sagman.perturb import GaussianFeatureNoise

from . import reference

pytestmark = pytest.mark.skipif(
    collection.FOLDER is None,
    reason="needs the folder SAGMAN_GRAPHS; see benchmarks/README.md",
)


@pytest.mark.parametrize("name", ["cora", "citeseer"])
def test_scores_track_the_effect_of_noise(name):
    data = collection.load(name)
    model = models.train("GCN", data)
    kld, _ = cases.simulate(model, data, GaussianFeatureNoise(0.25, seed=0), draws=100)
    result = analyze(model, data)
    assert result.diagnostics.num_components > 1
    assert reference.rho(result.spectral_score, kld) >= 0.5
    entropy = torch.special.entr(model(data.x, data.edge_index).detach().softmax(dim=1)).sum(dim=1)
    degree = data.edge_index[1].bincount(minlength=data.num_nodes)
    assert reference.rho(result.score, kld) > reference.rho(entropy / (degree + 1), kld)
