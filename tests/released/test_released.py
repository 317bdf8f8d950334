"""What users stored or wrote under a release must open whole, and work, in every later one."""

import shutil
import warnings
from pathlib import Path

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import RandomNodeSplit

import torch_geometric_sagman as sagman

from .. import graphs, reference
from ..training import Module, fit
from .recipes import Processed, train
from .write_44ce8fc import RegularizedModule

FIRST_RELEASE, SECOND_RELEASE = RELEASES = [
    Path(__file__).with_name(name) for name in ("0.1.0", "44ce8fc")
]
RESULT_PATHS = [
    path
    for release in RELEASES
    for path in sorted(release.glob("*.pt"))
    if path.stem not in ("hardened", "stability_loss")
]
PROGRAM_PATHS = [path for release in RELEASES for path in sorted(release.glob("manual/*"))]

pytestmark = pytest.mark.filterwarnings("ignore:Found 1 module")


def get_test_id(path):
    return path.relative_to(Path(__file__).parent).as_posix()


@pytest.fixture(params=RELEASES, ids=get_test_id)
def release(request):
    return request.param


@pytest.fixture
def stored(release, tmp_path):
    return shutil.copytree(release, tmp_path / "stored")


@pytest.fixture
def graph(stored):
    return Processed(stored / "dataset")[0]


def assert_holds(found, record):
    """Every stored value is there, under the name that it was stored by."""
    if isinstance(record, torch.Tensor):
        assert torch.equal(found, record)
    elif isinstance(record, dict):
        for key, value in record.items():
            assert_holds(found[key] if isinstance(found, dict) else getattr(found, key), value)
    elif isinstance(record, list):
        for each, value in zip(found, record, strict=True):
            assert_holds(each, value)
    else:
        assert found == record


@pytest.mark.parametrize("path", RESULT_PATHS, ids=get_test_id)
def test_a_result_opens_whole_and_can_be_saved_again(path, tmp_path):
    record = torch.load(path)
    del record["format"], record["format_version"]
    result = sagman.StabilityResult.load(path)
    result.save(tmp_path / "again.pt")
    for each in (result, sagman.StabilityResult.load(tmp_path / "again.pt")):
        assert_holds(each, record)
        assert "ranks 1 of" in repr(each.explain(each.most_unstable(k=1)))
        assert len(each.to_frame()) == len(record["score"])


@pytest.mark.parametrize("release", [FIRST_RELEASE], ids=get_test_id)
def test_a_result_still_serves_other_features(graph, tmp_path):
    result = sagman.StabilityResult.load(FIRST_RELEASE / "probabilities.pt")
    hardened = sagman.InterClusterEdgeEnhance(result, k=2)(graph)
    assert hardened.enhanced_mask[result.most_unstable(k=2)].all()
    evaluation = sagman.evaluate(
        torch.nn.Softmax(dim=1), graph, result=result, forward_fn=lambda m, d: m(d.x[:, :3])
    )
    sagman.write_report(result, tmp_path / "report.html", evaluation=evaluation)
    assert evaluation.rho["score"].value > 0.3


@pytest.mark.parametrize(("name", "node_type"), [("dataset", None), ("typed", "user")])
def test_the_manifolds_of_a_processed_dataset_are_reused(stored, name, node_type):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*pre_transform")
        dataset = Processed(stored / name, node_type=node_type)
    for member in dataset:
        nodes = member[node_type] if node_type else member
        outputs = torch.arange(3.0 * len(nodes.x)).view(-1, 3).cos()
        result = sagman.analyze_outputs(outputs, member, node_type=node_type)
        assert result.diagnostics.reused_manifold
        assert torch.equal(result.manifold["edge_weight"], nodes.manifold["edge_weight"])


@pytest.mark.parametrize("release", [FIRST_RELEASE], ids=get_test_id)
def test_the_same_outputs_get_the_released_scores(graph):
    released = sagman.StabilityResult.load(FIRST_RELEASE / "probabilities.pt")
    result = sagman.analyze_outputs(graph.x[:, :3].softmax(dim=1), graph)
    assert reference.rho(result.score, released.score) > 0.99


def test_a_checkpoint_resumes_with_its_history(release, graph, tmp_path):
    callback = sagman.SAGMANCallback(graph, every_n_epochs=1)
    module = Module() if release == FIRST_RELEASE else RegularizedModule()
    fit(tmp_path, graph, [callback], module, ckpt_path=release / "lightning.ckpt", max_epochs=3)
    assert list(callback.history) == [1, 2, 3]
    assert_holds(callback.history, torch.load(release / "classes.pt")["history"])


def test_a_study_resumes_and_extends(stored, graph):
    before = {path: path.read_bytes() for path in (stored / "study").iterdir()}
    study = sagman.study_retraining(
        train, graph, runs=4, vary={"width": [2]}, folder=stored / "study"
    )
    assert all(path.read_bytes() == content for path, content in before.items())
    for prefix, each in [("", study), ("width=2,", study.variants["width", 2])]:
        kept = [torch.load(stored / "study" / f"{prefix}seed={seed}.pt") for seed in range(4)]
        assert torch.equal(each.outputs, torch.stack([run["log_probs"] for run in kept]))


def test_stability_loss_resumes_from_released_state():
    state = torch.load(SECOND_RELEASE / "stability_loss.pt")
    loss, data = sagman.StabilityLoss(), graphs.communities(24)
    loss.load_state_dict(state)
    assert_holds(loss.state_dict(), state)
    assert loss(train(seed=0), data) > 0
    assert loss.steps == 5


def test_hardened_graph_can_be_undone():
    hardened = Data(**torch.load(SECOND_RELEASE / "hardened.pt"))
    original = sagman.InterClusterEdgeEnhance.undo(hardened)
    assert hardened.num_edges > original.num_edges
    assert_holds(original.to_dict(), graphs.communities(24).to_dict())


def test_released_result_supports_review_and_report(tmp_path):
    result = sagman.StabilityResult.load(SECOND_RELEASE / "classes.pt")
    plan = sagman.plan_review(result, graphs.communities(24).y, torch.arange(12), budget=3)
    sagman.write_report(result, tmp_path / "report.html", plan=plan)
    assert plan.mask.sum() == 3


@pytest.mark.parametrize("path", PROGRAM_PATHS, ids=get_test_id)
def test_the_programs_of_the_manual_run(path, model, data, logits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    planetoid_stub = RandomNodeSplit(num_val=0.5, num_test=0.3)(graphs.communities())
    monkeypatch.setattr("torch_geometric.datasets.Planetoid", lambda *_: [planetoid_stub])
    data.test_mask = data.y >= 0
    with torch.random.fork_rng():
        exec(path.read_text(encoding="utf-8"), {"model": model, "data": data, "logits": logits})
