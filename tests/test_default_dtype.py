import pytest
import torch

from . import graphs
from .entry_points import use_everything


@pytest.fixture
def default_float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.filterwarnings("ignore:.*configure_optimizers", "error:The model cannot be run")
@pytest.mark.usefixtures("default_float64")
def test_every_entry_point_works_with_default_dtype_float64(tmp_path):
    data = graphs.communities(60)
    data.x = data.x.double()
    use_everything(graphs.trained_gcn(data), data, tmp_path)
