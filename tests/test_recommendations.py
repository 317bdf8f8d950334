import numpy as np
import pytest
import torch
from torch_geometric.data import HeteroData
from torch_geometric.transforms import ToUndirected

from torch_geometric_sagman import (
    ConstantOutputError,
    JaccardStability,
    RandomItemLinks,
    analyze_recommendations,
    jaccard_stability,
)
from torch_geometric_sagman.manifold import overlap

from . import reference

LIKES = ("user", "likes", "item")


def jaccard(first, second):
    first, second = ({int(item) for item in each if item >= 0} for each in (first, second))
    return len(first & second) / len(first | second) if first | second else 1.0


def lists_of(users, items=60, seed=0):
    """Lists near a taste, of unequal lengths, with one item that is on all of them."""
    rng = np.random.default_rng(seed)
    lists = (rng.integers(items, size=(users, 1)) + rng.integers(12, size=(users, 8))) % items + 1
    lists[rng.random(lists.shape) < 0.2], lists[:, 0] = -1, 0
    return torch.from_numpy(lists)


@pytest.fixture
def data():
    liked = lists_of(120, seed=1)
    pairs = torch.stack([torch.arange(120).repeat_interleave(8), liked.flatten()])
    data = HeteroData({LIKES: {"edge_index": pairs[:, pairs[1] >= 0].unique(dim=1)}})
    data["user"].num_nodes, data["item"].num_nodes = 120, 61
    return data


@pytest.mark.parametrize(("budget", "least"), [(2**26, 1.0), (0, 0.95)])
def test_the_search_finds_the_most_similar_lists(monkeypatch, budget, least):
    monkeypatch.setattr(overlap, "_PAIR_BUDGET", budget)
    lists = lists_of(500).tolist()
    exact = np.array([[jaccard(one, other) for other in lists] for one in lists]) - 2 * np.eye(500)
    found = overlap.most_similar_sets(*overlap.membership(np.array(lists)), 5, seed=0)
    assert all(len(set(row)) == 5 for row in found)
    as_good = np.take_along_axis(exact, found, axis=1) >= np.sort(exact)[:, -5, None] - 1e-9
    assert as_good.mean() >= least


def test_lists_that_overlap_nobody_make_no_hubs():
    found = overlap.most_similar_sets(*overlap.membership(np.arange(200).reshape(100, 2)), 5, 0)
    assert np.bincount(found.ravel()).tolist() == [5] * 100


def test_the_score_is_the_distance_to_nearby_lists_over_degree(data):
    lists = lists_of(120)
    result = analyze_recommendations(lists, data)
    source, target = result.manifold["edge_index"]
    distances = torch.tensor(
        [1 - jaccard(*pair) for pair in zip(lists[source], lists[target], strict=True)]
    )
    for user in range(0, 120, 17):
        stretch = (distances[source == user].mean() + distances.mean()) / 2
        links = (data[LIKES].edge_index[0] == user).sum()
        assert result.score[user] == pytest.approx(float(stretch / (links + 1)), rel=1e-5)


def test_other_forms_of_the_same_input_agree(data):
    lists = lists_of(120)
    expected = analyze_recommendations(lists, data).score
    bare = HeteroData({LIKES: {"edge_index": data[LIKES].edge_index}})
    renamed = torch.where(lists < 0, lists, 10**12 - lists).flip(1)
    for top_items, graph in [(renamed, data), (lists.int(), ToUndirected()(data)), (lists, bare)]:
        assert reference.rho(analyze_recommendations(top_items, graph).score, expected) > 0.999


def test_identical_lonely_and_empty_lists_get_finite_scores(data):
    lists = lists_of(120)
    lists[:50], lists[50:60], lists[60:63] = lists[0], 100 + torch.arange(80).view(10, 8), -1
    result = analyze_recommendations(lists, data)
    assert torch.cat([result.score, result.spectral_score]).isfinite().all()
    assert result.diagnostics.output_duplicate_share >= 51 / 120
    with pytest.raises(ConstantOutputError):
        analyze_recommendations(torch.rand(120, 8).argsort(dim=1), data)


@pytest.mark.parametrize("top_items", [torch.rand(120, 8), lists_of(119), torch.arange(120)])
def test_bad_lists_are_named(data, top_items):
    with pytest.raises(ValueError, match="`top_items`"):
        analyze_recommendations(top_items, data)


def test_the_metric_matches_sets():
    clean, changed = lists_of(30), lists_of(30, seed=1)[:, :5]
    clean[0] = changed[0] = -1
    expected = list(map(jaccard, clean, changed))
    assert jaccard_stability(clean, changed, reduction="none").tolist() == pytest.approx(expected)
    metric = JaccardStability()
    metric.update(clean[:1], changed[:1])
    metric.update(clean[1:], changed[1:], mask=torch.arange(20))
    assert metric.compute() == pytest.approx(np.mean(expected[:21]))


def test_chosen_users_get_new_items_in_both_directions(data):
    data[LIKES].edge_label = torch.full((data.num_edges,), 5)
    data = ToUndirected()(data)
    data["item", "bores", "user"].edge_index = torch.tensor([[1], [2]])
    linked = RandomItemLinks(3, "likes", nodes=torch.tensor([4, 7]), seed=0)(data)
    before, after = ({*map(tuple, each[LIKES].edge_index.T.tolist())} for each in (data, linked))
    assert before < after
    assert sorted(user for user, _ in after - before) == [4, 4, 4, 7, 7, 7]
    assert torch.equal(linked["rev_likes"].edge_index, linked[LIKES].edge_index.flip(0))
    assert linked[LIKES].edge_label.tolist() == [5] * len(after)
    assert linked["bores"].num_edges == 1
    with pytest.raises(ValueError, match="Cannot add"):
        RandomItemLinks(60, LIKES)(data)
