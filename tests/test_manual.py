import inspect
import re

import pytest
import torch
from torch_geometric.transforms import RandomNodeSplit

import torch_geometric_sagman as sagman
from benchmarks import headlines, pages
from benchmarks.pages import PAGES, ROOT

from . import graphs


def text_of(page):
    return page.read_text(encoding="utf-8")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [p for p in PAGES if "```python" in text_of(p)], ids=name_of)
def test_every_block_of_code_runs(page, model, data, logits, tmp_path, monkeypatch):
    """A page that shows its output starts from nothing. A small graph stands in for a download."""
    monkeypatch.chdir(tmp_path)
    stand_in = RandomNodeSplit(num_val=0.5, num_test=0.3)(graphs.communities())
    monkeypatch.setattr("torch_geometric.datasets.Planetoid", lambda *_: [stand_in])
    data.test_mask = data.y >= 0
    names = {} if pages.shows_output(page) else {"model": model, "data": data, "logits": logits}
    with torch.random.fork_rng():
        shown = pages.with_output(text_of(page), names)
    assert "```text\n```" not in shown
    for picture in re.findall(r"\]\(images/(.*?)\)", shown):
        assert (tmp_path / picture).exists()


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "benchmarks" / "README.md"], ids=name_of
)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", text_of(target).lower(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
            assert anchor in anchors or f"::: {anchor}\n" in text_of(target)
    for example in re.findall(r"`(examples/\w+\.py)", text_of(page)):
        assert (ROOT / example).exists()


def test_the_reference_has_every_public_name():
    text = "".join(map(text_of, ROOT.glob("docs/reference/*.md")))
    listed = set(re.findall(r"^::: torch_geometric_sagman\.(.*)", text, re.MULTILINE))
    assert {*sagman.__all__, *(f"plot.{name}" for name in sagman.plot.__all__)} <= listed


@pytest.mark.parametrize("holder", [sagman.SAGMANConfig, sagman.Predictor])
def test_every_setting_is_described(holder):
    entries = re.findall(r"^    ([\w, ]+):", inspect.getdoc(holder), re.MULTILINE)
    assert set(", ".join(entries).split(", ")) == set(inspect.signature(holder).parameters)


def test_the_readme_quotes_the_present_figures(capsys):
    headlines.main()
    assert pages.figures_of(ROOT / "README.md")["headlines"] == capsys.readouterr().out.strip()


def test_each_benchmark_has_one_place_and_fills_it():
    shown = [each for page in PAGES for each in pages.figures_of(page).items()]
    assert len(shown) == len(dict(shown))
    assert all(figures for _, figures in shown)


def test_refreshing_changes_only_what_a_program_wrote(tmp_path):
    page = tmp_path / "page.md"
    template = (
        "Before\n<!-- figures: a b -->\n{}<!-- end -->\n<!-- figures: a -->\nKept\n<!-- end -->\n"
        "```python\nx = 2\n```\nBetween\n```python\nprint(x * 3)\n```\n\n```text\n{}```\nAfter\n"
    )
    page.write_text(template.format("Old\n", "Old\n"))
    pages.set_figures(page, "a b", "\n| \\1 |\n")
    pages.set_output(page)
    assert page.read_text() == template.format("\n| \\1 |\n\n", "6\n")
