from dataclasses import replace

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

from torch_geometric_sagman import DICE, analyze_outputs, evaluate, plot
from torch_geometric_sagman.plot.layout import layout

from . import graphs


@pytest.fixture
def ax():
    return Figure().subplots()


def test_the_histogram_counts_every_node_even_at_zero(result, ax):
    result = replace(result, score=result.score * (torch.arange(300) > 9))
    assert plot.scores(result, ax) is ax
    assert sum(bar.get_height() for bar in ax.containers[0]) == 300


def test_the_layout_keeps_neighbors_close():
    graph = graphs.neighbor_graph(graphs.points(1000, 2))
    points = layout(graph)
    near = np.linalg.norm(points[graph.first] - points[graph.second], axis=1)
    assert near.mean() < 0.15 * np.linalg.norm(points - points[::-1], axis=1).mean()


def test_the_map_is_coloured_by_rank(result, ax):
    colors = plot.manifold(result, ax).collections[0].get_array()
    assert (colors.argmax(), colors.max()) == (result.score.argmax(), 100)


def test_a_large_map_is_binned(result, ax, monkeypatch):
    monkeypatch.setattr(plot.charts, "_SCATTERED_NODES", 10)
    assert len(plot.manifold(result, ax).collections[0].get_offsets()) < 300


def test_the_neighborhood_names_the_furthest_nodes(result, ax):
    labels = [
        int(text.get_text().split()[0]) for text in plot.neighborhood(result, 7, ax, k=3).texts
    ]
    assert labels == [7, *result.explain(7, k=3).neighbors]


def test_the_spectrum_of_a_path(ax):
    result = analyze_outputs(graphs.points(40, 3), graphs.to_data(graphs.path(40)))
    drawn = np.concatenate([line.get_ydata() for line in plot.spectrum(result, ax).lines])
    np.testing.assert_allclose(drawn, 1 - np.cos(np.pi * np.arange(1, 34) / 39), rtol=1e-5)


def test_curves_follow_the_bands(model, data, result, ax):
    levels = {f"$DICE^{{ {rate}$": DICE(rate=rate) for rate in (0.1, 0.3)}
    evaluation = evaluate(model, data, perturbations=levels, draws=1, result=result)
    expected = [trial.bands["least stable 1%"].cosine for trial in evaluation.trials.values()]
    assert list(plot.curves(evaluation, ax, measure="cosine").lines[0].get_ydata()) == expected
    ax.figure.draw_without_rendering()


def test_history_shows_the_median(result, ax):
    with pytest.raises(ValueError, match="every_n_epochs"):
        plot.history(result)
    result = replace(result, history={1: torch.ones(300), 4: torch.arange(300.0)})
    assert plot.history(result, ax).lines[0].get_xydata().tolist() == [[1, 1], [4, 149.5]]
