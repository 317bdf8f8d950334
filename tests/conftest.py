import os

import pytest
import torch

from torch_geometric_sagman import analyze

from . import graphs

os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture
def data():
    return graphs.communities()


@pytest.fixture
def model(data):
    return graphs.trained_gcn(data)


@pytest.fixture
def logits(model, data):
    with torch.no_grad():
        return model(data.x, data.edge_index)


@pytest.fixture
def result(model, data):
    return analyze(model, data)


@pytest.fixture
def formula(model, data):
    return analyze(model, data, passes=0)
