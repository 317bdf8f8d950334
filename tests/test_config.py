import numpy as np
import pytest

from torch_geometric_sagman import SAGMANConfig


@pytest.mark.parametrize(
    "setting",
    [
        {"input_neighbors": 0},
        {"embedding_dim": 2.5},
        {"seed": True},
        {"tolerance": 0},
        {"output_floor": float("nan")},
        {"laplacian": "symmetric"},
        {"raw_features": "yes"},
    ],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=f"`{next(iter(setting))}` must be"):
        SAGMANConfig(**setting)


def test_numpy_values_become_plain():
    config = SAGMANConfig(seed=np.int64(3), tolerance=np.float32(0.25), raw_features=np.True_)
    assert [type(v) for v in (config.seed, config.tolerance, config.raw_features)] == [
        int,
        float,
        bool,
    ]
