import json
import re
import runpy
import sys
import zipfile
from importlib.metadata import requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


def run_example(name, tmp_path, monkeypatch, capsys, *arguments, figures=r"([\d.]+)%$"):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return [float(share) for share in re.findall(figures, capsys.readouterr().out, re.MULTILINE)]


@pytest.mark.parametrize(("name", "promised"), [("quickstart.py", 10), ("analyst.py", 5)])
def test_the_review_leaves_no_more_error_than_promised(
    name, promised, tmp_path, monkeypatch, capsys
):
    before, after = run_example(name, tmp_path, monkeypatch, capsys, figures=r": ([\d.]+)%$")
    assert after < min(before, promised)
    (report,) = tmp_path.rglob("*.html")
    assert "<svg" in report.read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["molecules.py", "links.py"])
def test_the_least_stable_graphs_and_links_flip_most(name, tmp_path, monkeypatch, capsys):
    stable, unstable = run_example(name, tmp_path, monkeypatch, capsys)
    assert unstable > 5 * stable + 5


def test_the_steady_model_flips_less(tmp_path, monkeypatch, capsys):
    change = r"^flip rate .*? ([+-][\d.]+)%"
    assert run_example("steady.py", tmp_path, monkeypatch, capsys, figures=change)[0] < -2


def test_scores_find_easier_targets_than_chance(tmp_path, monkeypatch, capsys):
    rates = run_example("guided_attack.py", tmp_path, monkeypatch, capsys)
    assert min(rates[:2]) > max(rates[-2:]) + 20


def test_hardening_stops_the_attack(tmp_path, monkeypatch, capsys):
    accuracy, success, new_accuracy, new_success = run_example(
        "harden.py", tmp_path, monkeypatch, capsys
    )
    assert new_accuracy > accuracy - 2
    assert new_success < success / 4


def test_retraining_finds_the_least_central_nodes_less_accurate(tmp_path, monkeypatch, capsys):
    last_cell = r"^[\d.]+ to .* ([\d.]+)$"
    accuracies = run_example("retraining.py", tmp_path, monkeypatch, capsys, figures=last_cell)
    assert accuracies[0] < accuracies[6]


def test_stable_users_keep_more_of_their_lists(tmp_path, monkeypatch, capsys):
    gap = r"Stable by score .* (-?[\d.]+) \| -?[\d.]+ \|$"
    arguments = "--epochs=30", "--draws=3"
    gaps = run_example("recommender.py", tmp_path, monkeypatch, capsys, *arguments, figures=gap)
    assert len(gaps) == 2
    assert min(gaps) > 0.1


def test_movielens_gets_a_folder_of_its_own(tmp_path, monkeypatch, capsys):
    """PyG's loader empties `raw` after its download, which a tiny archive stands in for."""

    def download(_, folder):
        with zipfile.ZipFile(path := Path(folder, "ml-1m.zip"), "w") as archive:
            archive.writestr("ml-1m/README", "")
        return str(path)

    monkeypatch.setattr("torch_geometric.datasets.movie_lens_1m.download_url", download)
    (tmp_path / "data" / "raw").mkdir(parents=True)
    (mine := tmp_path / "data" / "raw" / "mine.csv").write_text("1,2")
    with pytest.raises(FileNotFoundError, match="movies"):
        run_example("recommender.py", tmp_path, monkeypatch, capsys, "--data=MovieLens1M")
    assert mine.read_text() == "1,2"


def test_the_bounds_are_safe():
    needs = {
        each.name: each.specifier
        for each in map(Requirement, requires("torch_geometric_sagman"))
        if not each.marker
    }
    assert "2.9.1" not in needs["torch"]
    assert "2.3.3" not in needs["pytorch-lightning"]
    assert "rustworkx" not in needs


@pytest.mark.parametrize(("epochs", "status", "exit_code"), [(100, "passed", 0), (1, "failed", 1)])
def test_release_gate_writes_json_and_exits(
    epochs, status, exit_code, tmp_path, monkeypatch, capsys
):
    with pytest.raises(SystemExit) as raised:
        run_example("release_gate.py", tmp_path, monkeypatch, capsys, f"--epochs={epochs}")
    assert raised.value.code == exit_code
    assert json.loads((tmp_path / "gate.json").read_text(encoding="utf-8"))["status"] == status
