import csv

import pytest
import torch

import torch_geometric_sagman as sagman

NASTY = ["=1+1", "+a", "-b", " @c", "<b>é</b>", 'x,"y"\nz']


def test_an_explanation_holds_the_facts_of_its_node(result, logits, data):
    node = result.most_unstable(k=3)[2]
    found, roots = result.explain(node, k=3), logits.softmax(dim=1).sqrt()
    source, target = result.manifold["edge_index"]
    near = target[source == node]
    distances, order = (roots[near] - roots[node]).square().sum(dim=1).topk(3)
    assert torch.equal(found.neighbors, near[order])
    torch.testing.assert_close(found.distances, distances)
    assert found.own["rank"] == 3
    assert found.own["degree"] == (data.edge_index[0] == node).sum()
    assert found.own["confidence"] == pytest.approx(roots[node].max() ** 2)
    named = result.explain(node, class_names=["zero", "one", "two"])
    assert f"Prediction: {['zero', 'one', 'two'][logits[node].argmax()]}." in repr(named)


@pytest.mark.parametrize("node", [-1, 300, 0.5])
def test_an_unknown_node_is_refused(result, node):
    with pytest.raises(ValueError, match="`node`"):
        result.explain(node)


def test_a_frame_has_a_row_for_each_node(result):
    frame = result.to_frame(class_names=["a", "b", "c"])
    assert frame["score"].tolist() == result.score.tolist()
    assert frame["prediction"].tolist() == ["abc"[each] for each in result.prediction]
    assert frame.sort_values("rank").index[:9].tolist() == result.most_unstable(k=9).tolist()
    for names in [{"node_names": ["one"]}, {"class_names": ["a", "b"]}]:
        with pytest.raises(ValueError, match=next(iter(names))):
            result.to_frame(**names)


def test_editing_a_frame_leaves_the_result(model, data):
    risk = sagman.estimate_risk(model, data, sagman.DICE(rate=0.2), passes=4)
    frame = risk.to_frame()
    frame.loc[:, "expected_kld"] = -1.0
    assert (risk.expected_kld >= 0).all()


def test_labels_are_listed_by_name(logits, data):
    frame = sagman.analyze_outputs(logits, data, multilabel=True).to_frame(class_names=[*"abc"])
    expected = [
        ", ".join(name for name, z in zip("abc", row, strict=True) if z > 0) for row in logits
    ]
    assert frame["prediction"].tolist() == expected


def test_names_in_a_csv_cannot_be_formulas(result, tmp_path):
    result.to_csv(tmp_path / "nodes.csv", NASTY * 50, NASTY)
    with open(tmp_path / "nodes.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [int(row["node"]) for row in rows] == result.most_unstable(1.0).tolist()
    assert {row["name"] for row in rows} == {f"'{each}" for each in NASTY[:4]} | {*NASTY[4:]}
    assert {row["prediction"] for row in rows} == {"'=1+1", "'+a", "'-b"}


def test_every_result_prints_shows_and_converts(model, data, result):
    noise = {"<i>noise": sagman.GaussianFeatureNoise(1.0)}
    rows_of = [
        (result, 300),
        (sagman.analyze(model, data, return_type="embedding").explain(0, k=2), 2),
        (sagman.estimate_risk(model, data, noise["<i>noise"], passes=4), 300),
        (sagman.evaluate(model, data, perturbations=noise, draws=1, result=result), 11),
        (sagman.nettack(model, data, [1, 2], budget=1), 2),
        (sagman.study_retraining(lambda _: torch.randn(300, 3), data, runs=2), 300),
        (sagman.breakdown(result.score, data, "class"), 3),
        (sagman.churn(torch.tensor([0]), torch.tensor([1]), ["<i>"], ["<i>"]), 1),
    ]
    for each, rows in rows_of:
        assert len(each.to_frame()) == rows
        assert 1 < len(repr(each).splitlines()) < 50
        assert "<table>" in each._repr_html_()
        assert "<i>" not in each._repr_html_()
