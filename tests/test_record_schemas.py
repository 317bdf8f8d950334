from dataclasses import fields, replace
from pathlib import Path

import pytest
import torch

from torch_geometric_sagman import Diagnostics, ManifoldTransform, SAGMANConfig, StabilityResult
from torch_geometric_sagman.scoring import result_format
from torch_geometric_sagman.tasks.inference import KINDS

from . import graphs

RELEASE = Path(__file__).with_name("released") / "44ce8fc"


def test_schemas_cover_every_field():
    schemas = {
        StabilityResult: result_format.RESULT_SCHEMA,
        SAGMANConfig: result_format.CONFIG_SCHEMA,
        Diagnostics: result_format.DIAGNOSTICS_SCHEMA,
        **{cls: result_format.TASK_SCHEMAS[cls.kind][1] for cls in KINDS},
    }
    for cls, schema in schemas.items():
        assert sorted(schema.attributes.values()) == sorted(field.name for field in fields(cls))


@pytest.mark.parametrize(
    "name", ["classes", "multilabel", "regression", "embedding", "recommendations"]
)
def test_saved_keys_are_those_of_the_released_file(name, tmp_path):
    StabilityResult.load(RELEASE / f"{name}.pt").save(tmp_path / "result.pt")
    released, saved = torch.load(RELEASE / f"{name}.pt"), torch.load(tmp_path / "result.pt")
    assert saved.keys() == released.keys() | {"train_masks"}
    for key in ("task", "config", "diagnostics"):
        assert saved[key] == released[key]


def test_settings_outside_the_manifold_fingerprint_do_not_change_the_manifold():
    config, data = SAGMANConfig(), graphs.communities(60)
    paper_settings = vars(SAGMANConfig.paper(noise_level=1, new_edge_share=1, num_probes=7))
    changes = {
        key: value for key, value in paper_settings.items() if key not in config.input_settings()
    }
    assert all(getattr(config, key) != value for key, value in changes.items())
    expected = ManifoldTransform(config)(data).manifold
    torch.testing.assert_close(
        ManifoldTransform(replace(config, **changes))(data).manifold, expected
    )
