from html.parser import HTMLParser

import pytest
import torch

import torch_geometric_sagman as sagman

from . import graphs, levels
from .training import fit

SCRIPT = "<script>alert('é')</script>"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def test_the_page_stands_alone_and_names_stay_text(model, data, result, tmp_path):
    noise, fragile = (
        sagman.GaussianFeatureNoise(1.0),
        result.most_unstable(k=2, by="flip_probability"),
    )
    evaluation = sagman.evaluate(model, data, perturbations={SCRIPT: noise}, draws=2, result=result)
    plan = sagman.plan_review(result, data.y, torch.arange(0, 300, 2), budget=30)
    causes = sagman.counterfactuals(model, data, fragile, feature_names=[f"{SCRIPT}x"] * 12)
    sagman.write_report(
        result,
        tmp_path / "report.html",
        plan=plan,
        causes=causes,
        comparison=sagman.compare(model, levels.Plain(), data, passes=2),
        evaluation=evaluation,
        risk=sagman.estimate_risk(model, data, noise, passes=4),
        study=sagman.study_retraining([model, model], data),
        node_names=[f"{SCRIPT}{node}" for node in range(300)],
        class_names=[f"{SCRIPT}$\\nosuch$"] * 3,
        title=SCRIPT,
    )
    page = Page(tmp_path / "report.html")
    assert "script" not in page.tags
    assert [link[:15] for link in page.links] == ["data:image/png;"] * 7
    assert page.tags.count("svg") == 2
    landmarks = [
        f"{int((result.flip_probability >= 0.25).sum())} decisions",
        "Hold the new model back",
        plan.verdict,
        "The most fragile nodes",
        f"Node {fragile[0]} ({SCRIPT}{fragile[0]}) is predicted {SCRIPT}",
        f"Moving {SCRIPT}x",
        "How much to review",
        f"class {SCRIPT}",
        evaluation.verdict.splitlines()[0],
        "Plots",
        "Diagnostics",
    ]
    assert sorted(landmarks, key=" ".join(page.texts).index) == landmarks


@pytest.mark.parametrize("options", [{"multilabel": True}, {"return_type": "embedding"}, {}])
@pytest.mark.parametrize("sizes", [[2], [9, 20]])
def test_other_results_get_a_report(tmp_path, sizes, options):
    members = [graphs.to_data(graphs.path(size)) for size in sizes]
    result = sagman.analyze_outputs(graphs.points(sum(sizes), 3), members, **options)
    sagman.write_report(result, tmp_path / "report.html")
    assert f"Why node {result.score.argmax()}?" in Page(tmp_path / "report.html").texts


def test_findings_on_another_graph_are_refused(result, tmp_path):
    other = graphs.communities(50)
    study = sagman.study_retraining(lambda _: torch.randn(50, 3), other, runs=2)
    with pytest.raises(ValueError, match="300 nodes"):
        sagman.write_report(result, tmp_path / "report.html", study=study)
    assert not list(tmp_path.iterdir())


def test_the_callback_writes_one(tmp_path, data):
    fit(tmp_path, data, [sagman.SAGMANCallback(data, every_n_epochs=1, report=True)])
    assert "The score during training." in Page(tmp_path / "sagman.html").texts


@pytest.mark.parametrize("keyword", ["plan", "causes", "comparison", "risk", "evaluation"])
def test_section_of_another_model_is_refused(model, data, result, keyword, tmp_path):
    other, noise = graphs.trained_gcn(data, epochs=30), sagman.GaussianFeatureNoise(1.0)
    other_result = sagman.analyze(other, data, passes=0)
    section = {
        "plan": lambda: sagman.plan_review(other_result, data.y, torch.arange(99), budget=9),
        "causes": lambda: sagman.counterfactuals(other, data, 0),
        "comparison": lambda: sagman.compare(other, other, data, passes=2),
        "risk": lambda: sagman.estimate_risk(other, data, noise, passes=4),
        "evaluation": lambda: sagman.evaluate(other, data, perturbations=noise, draws=1),
    }[keyword]()
    with pytest.raises(ValueError, match=f"`{keyword}` was computed from other predictions"):
        sagman.write_report(result, tmp_path / "report.html", **{keyword: section})
    assert not list(tmp_path.iterdir())


def test_report_names_the_compared_model_that_it_describes(model, data, result, tmp_path):
    other = graphs.trained_gcn(data, epochs=30)
    for role, models in [("old", (model, other)), ("new", (other, model))]:
        comparison = sagman.compare(*models, data, passes=2)
        sagman.write_report(result, tmp_path / "report.html", comparison=comparison)
        assert f"describes the {role} model" in " ".join(Page(tmp_path / "report.html").texts)
