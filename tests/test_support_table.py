"""The manual's table of what works where, cell by cell, for every kind of output and form."""

import re
from pathlib import Path

import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader, LinkNeighborLoader, NeighborLoader

import torch_geometric_sagman as sagman
from torch_geometric_sagman.running.bound import bind_model

from . import levels
from .test_as_trained import around
from .test_every_entry import Lit
from .test_loader import needs_sampler
from .training import trainer

pytestmark = pytest.mark.filterwarnings("ignore:.*(configure_optimizers|NeighborSampler)")


def read_table():
    page = (Path(__file__).parents[1] / "docs" / "graphs.md").read_text(encoding="utf-8")
    lines = re.search(r"^\| Rows \| Form \|.*?\n\n", page, re.DOTALL | re.MULTILINE)[0].split("\n")
    header, _, *rows = (
        [cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines if line
    )
    return {(row[0], row[1]): dict(zip(header[2:], row[2:], strict=True)) for row in rows}


TABLE = read_table()
AS_ADJ_T = T.ToSparseTensor(layout=torch.sparse_csr)


def shops():
    return [levels.shop(4 + seed % 3, 3, seed) for seed in range(12)]


def link_loader(data):
    return LinkNeighborLoader(data, [3], edge_label_index=data.edge_label_index, batch_size=50)


def plain():
    return levels.small_graphs(9)[-1]


# For each row of the table: the model, the graphs, and what turns them into `data` and keywords.
FORMS = {
    ("Nodes", "Data"): (levels.Plain, plain, lambda each: (each, {})),
    ("Nodes", "adj_t"): (levels.Plain, plain, lambda each: (AS_ADJ_T(each), {})),
    ("Nodes", "HeteroData"): (
        lambda c: levels.Typed("node", c),
        levels.shop,
        lambda each: (each, {"node_type": "user"}),
    ),
    ("Nodes", "Batch"): (
        levels.Plain,
        lambda: levels.small_graphs(3),
        lambda each: (Batch.from_data_list(each), {}),
    ),
    ("Nodes", "Dataset"): (levels.Plain, lambda: levels.small_graphs(3), lambda each: (each, {})),
    ("Nodes", "NeighborLoader"): (
        levels.Plain,
        plain,
        lambda each: (each, {"loader": NeighborLoader(each, [3], batch_size=9)}),
    ),
    ("Links", "Data"): (levels.OnLinks, levels.with_links, lambda each: (each, {})),
    ("Links", "adj_t"): (levels.OnLinks, levels.with_links, lambda each: (AS_ADJ_T(each), {})),
    ("Links", "HeteroData"): (
        lambda c: levels.Typed("edge", c),
        lambda: levels.shop(links=40),
        lambda each: (each, {}),
    ),
    ("Links", "Dataset"): (
        levels.OnLinks,
        lambda: [levels.with_links(n, 11) for n in (20, 30)],
        lambda each: (each, {}),
    ),
    ("Links", "LinkNeighborLoader"): (
        levels.OnLinks,
        levels.with_links,
        lambda each: (each, {"loader": link_loader(each)}),
    ),
    ("Graphs", "Dataset"): (levels.OnGraphs, levels.small_graphs, lambda each: (each, {})),
    ("Graphs", "Batch"): (
        levels.OnGraphs,
        levels.small_graphs,
        lambda each: (Batch.from_data_list(each), {}),
    ),
    ("Graphs", "DataLoader"): (
        levels.OnGraphs,
        levels.small_graphs,
        lambda each: (DataLoader(each, 25), {}),
    ),
    ("Graphs", "HeteroData"): (lambda c: levels.Typed("graph", c), shops, lambda each: (each, {})),
}


def label(graph, rows, kind, full_model):
    """Give the graph the labels that make its outputs of that kind."""
    outputs = sagman.Predictor(full_model)(graph)
    y = levels.KINDS[kind][0](outputs)
    if rows == "Links":
        (graph[levels.BUYS] if hasattr(graph, "node_types") else graph).edge_label = y
    else:
        (graph["user"] if hasattr(graph, "node_types") and rows == "Nodes" else graph).y = y
    return len(y)


def set_up(rows, form, kind):
    make_model, make_graphs, present = FORMS[rows, form]
    graphs, full_model = make_graphs(), make_model(slice(None))
    labelled_as = kind if kind in levels.KINDS else "classes"
    count = sum(
        label(each, rows, labelled_as, full_model)
        for each in (graphs if isinstance(graphs, list) else [graphs])
    )
    model, (data, options) = make_model(levels.KINDS[labelled_as][1]), present(graphs)
    if kind == "recommendations":
        inner, ids = model, levels.graphs.points(3, 30).float()
        model = around(inner, lambda self, *a, **k: (self.inner(*a, **k) @ ids).topk(4).indices)
    options |= {"binary": {"threshold": 0.4}, "embedding": {"return_type": "embedding"}}.get(
        kind, {}
    )
    return model, data, options, count


def score(model, data, options, count, folder):
    result = sagman.analyze(model, data, **options)
    assert result.passes == 8
    assert ((result.flip_probability >= 0) & (result.flip_probability <= 1)).all()
    assert result.spectral_score.isfinite().all()
    assert len(result.to_frame()) == count
    assert "ranks 1 of" in repr(result.explain(result.most_unstable(k=1)))
    result.save(folder / "result.pt")
    assert repr(sagman.StabilityResult.load(folder / "result.pt")) == repr(result)
    return result


def risk(model, data, options, count, _):
    found = sagman.estimate_risk(model, data, sagman.RandomEdgeRemoval(rate=0.5), 4, **options)
    assert found.expected_kld.shape == (count,)
    assert found.expected_kld.max() > 0


def evaluate(model, data, options, count, _):
    assert len(sagman.evaluate(model, data, draws=1, **options).trials) >= 4


def review(model, data, options, count, _):
    truth = bind_model(model, data, options).graphs.y
    plan = sagman.plan_review(
        sagman.analyze(model, data, passes=0, **options), truth, torch.arange(8), budget=2
    )
    assert plan.mask.sum() == 2


def causes(model, data, options, count, _):
    (cause,) = sagman.counterfactuals(
        model, data, count - 1, max_edges=2, num_features=1, **options
    )
    assert cause.index == count - 1
    assert cause.nearby or cause.features


def compare(model, data, options, count, _):
    found = sagman.compare(model, model, data, passes=2, **options)
    assert found.passed
    assert found.flips.shape == (count, 2)


def study(model, data, options, count, _):
    found = sagman.study_retraining([model, model], data, **options)
    assert found.disagreement.tolist() == [0] * count


def callback(model, data, options, count, folder):
    module = Lit(model)
    module.training_step, module.configure_optimizers = lambda batch: None, lambda: None
    scoring = sagman.SAGMANCallback(data, every_n_epochs=2, **options)
    trainer(folder, [scoring], max_epochs=1).fit(module, DataLoader([0]))
    assert len(scoring.result.score) == count


def attack(run):
    def check(model, data, options, count, _):
        outcome = run(model, data, [0, 1], 1, **options)
        assert (outcome.margin_after != outcome.margin_before).any()

    return check


def harden(model, data, options, count, _):
    edge_type = "buys" if "node_type" in options else None
    assert sagman.InterClusterEdgeEnhance(model, k=1, edge_type=edge_type, **options)(
        data
    ).enhanced_mask.any()


FEATURES = {
    "analyze": score,
    "estimate_risk": risk,
    "evaluate": evaluate,
    "plan_review": review,
    "counterfactuals": causes,
    "compare": compare,
    "study_retraining": study,
    "SAGMANCallback": callback,
    "fga": attack(sagman.fga),
    "nettack": attack(lambda *a, **k: sagman.nettack(*a, degree_test=False, **k)),
    "InterClusterEdgeEnhance": harden,
}
KINDS = [*levels.KINDS, "embedding", "recommendations"]
ALLOWED = {
    "all": KINDS,
    "numbers": KINDS[:-1],
    "labelled": list(levels.KINDS),
    "classes": ["classes", "binary"],
    "no": [],
}


def test_the_manual_has_every_cell():
    assert TABLE.keys() == FORMS.keys()
    assert all(row.keys() == FEATURES.keys() for row in TABLE.values())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("rows", "form"),
    [pytest.param(*each, marks=[needs_sampler] * ("Neighbor" in each[1])) for each in FORMS],
)
def test_each_cell_works_or_is_refused(rows, form, kind, tmp_path):
    model, data, options, count = set_up(rows, form, kind)
    for name, feature in FEATURES.items():
        if kind not in ALLOWED[TABLE[rows, form][name]]:
            with pytest.raises(
                (TypeError, ValueError),
                match=r"needs|is for nodes|Leave `loader`|must|is a loader|requires",
            ):
                feature(model, data, options, count, tmp_path)
        elif (result := feature(model, data, options, count, tmp_path)) is not None:
            assert result.kind == {"binary": "classes"}.get(kind, kind)
            assert result.task.noun == rows[:-1].lower()


@pytest.mark.parametrize(
    ("rows", "kind"), [("Links", "binary"), ("Graphs", "regression"), ("Nodes", "recommendations")]
)
def test_the_report_and_the_measures_take_any_task(rows, kind, tmp_path):
    model, data, options, count = set_up(rows, "HeteroData", kind)
    result, evaluation = (
        sagman.analyze(model, data, **options),
        sagman.evaluate(model, data, draws=1, **options),
    )
    found = sagman.counterfactuals(model, data, [0, 1], **options)
    sagman.write_report(result, tmp_path / "report.html", evaluation=evaluation, causes=found)
    assert f"The most fragile {rows.lower()}" in (tmp_path / "report.html").read_text(
        encoding="utf-8"
    )

    whole = Batch.from_data_list(data) if rows == "Graphs" else data
    clean, changed = (
        sagman.Predictor(model)(each)
        for each in (whole, sagman.StandardPerturbation(seed=0)(whole))
    )
    reading = {"return_type": "regression"} if kind == "regression" else {}
    assert (
        sagman.KLDStability(**reading)(clean, changed)
        > 0
        == sagman.kld_stability(clean, clean, **reading)
    )
    rate = sagman.churn(clean, changed, **reading).rate
    assert (
        0
        < rate
        == pytest.approx(sagman.prediction_disagreement([clean, changed], **reading).item())
    )
    assert sagman.churn(clean, clean, **reading).num_shared == count
