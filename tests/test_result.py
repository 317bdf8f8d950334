import json
import os
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import torch_geometric_sagman as sagman
from torch_geometric_sagman import StabilityResult


def test_selection_by_fraction_count_and_mask(result):
    result = replace(result, score=torch.arange(100.0))
    assert result.most_unstable().tolist() == [99]
    assert len(result.most_unstable(fraction=0.07)) == 7
    assert result.most_stable(fraction=0.021).tolist() == [0, 1, 2]
    assert result.most_unstable(k=2, mask=torch.arange(100) < 50).tolist() == [49, 48]
    assert result.most_stable(k=5, mask=torch.tensor([70, 20])).tolist() == [20, 70]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fraction": 0.1, "k": 3}, "not both"),
        ({"fraction": 40}, "k=40"),
        ({"fraction": 1.5}, "`fraction`"),
        ({"k": -1}, "`k`"),
        ({"mask": torch.ones(3, dtype=torch.bool)}, "`mask`"),
        ({"mask": torch.ones(300, dtype=torch.long)}, r"`mask`.*\.bool\(\)"),
    ],
)
def test_bad_selections_are_named(result, options, message):
    with pytest.raises(ValueError, match=message):
        result.most_unstable(**options)


def test_a_saved_result_comes_back_whole(result, tmp_path):
    result.save(tmp_path / "new" / "result.pt")
    loaded = StabilityResult.load(tmp_path / "new" / "result.pt")
    for name, value in vars(result).items():
        if isinstance(value, torch.Tensor) or name in ("manifold", "opinions"):
            torch.testing.assert_close(getattr(loaded, name), value, rtol=0, atol=0)
        else:
            assert getattr(loaded, name) == value


def test_unreadable_files_say_why(result, tmp_path):
    path = tmp_path / "result.pt"
    result.save(path)
    record, content = torch.load(path, weights_only=True), path.read_bytes()
    score = result.score[:4].numpy().tobytes()
    for write, message in [
        (lambda: path.write_bytes(content[:999]), "damaged"),
        (lambda: path.write_bytes(content.replace(score, score[::-1])), "damaged"),
        (lambda: path.write_bytes(b""), "damaged"),
        (lambda: torch.save(record | {"config": None}, path), "damaged"),
        (lambda: torch.save({"score": 1}, path), "not a file saved by"),
        (lambda: torch.save(record | {"metadata": Path()}, path), "not a file saved by"),
        (lambda: torch.save(record | {"format_version": 99}, path), "Upgrade"),
    ]:
        write()
        with pytest.raises(ValueError, match=message):
            StabilityResult.load(path)


def test_loading_runs_no_code(result, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    replace(result, metadata={"note": Trap()}).save(tmp_path / "result.pt")
    with pytest.raises(ValueError, match="not a file saved by"):
        StabilityResult.load(tmp_path / "result.pt")
    assert not (tmp_path / "sprung").exists()


def test_every_result_type_converts_to_strict_json(model, data, result, logits):
    noise = sagman.GaussianFeatureNoise(1.0)
    results = {
        "score": result,
        "neighbors": result.explain(0),
        "flip_interval": sagman.estimate_risk(model, data, noise, passes=4),
        "trials": sagman.evaluate(model, data, perturbations=noise, draws=1, result=result),
        "error_bound": sagman.plan_review(result, data.y, torch.arange(99), budget=9),
        "counterfactuals": sagman.counterfactuals(model, data, [0, 1]),
        "success": sagman.fga(model, data, [0], 1),
        "nodes": sagman.churn(logits, -logits),
        "summary": sagman.study_retraining([model, model], data),
        "mean": sagman.breakdown(result.score, data, "degree"),
    }
    for key, instance in results.items():
        record = instance.to_dict()
        assert json.loads(json.dumps(record, allow_nan=False)) == record
        assert key in record
    assert result.to_dict()["score"] == result.score.tolist()
