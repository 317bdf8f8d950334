import copy

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.utils import is_undirected, to_torch_csr_tensor

from torch_geometric_sagman import (
    DICE,
    FeatureMasking,
    GaussianFeatureNoise,
    RandomEdgeAddition,
    RandomEdgeRemoval,
)

from . import graphs, reference

EDGE_KINDS = [RandomEdgeAddition, RandomEdgeRemoval, DICE]
MAKERS = [
    lambda **options: GaussianFeatureNoise(0.5, **options),
    lambda **options: FeatureMasking(0.5, **options),
    *(lambda kind=kind, **options: kind(rate=0.5, **options) for kind in EDGE_KINDS),
]


def changes(before, after):
    old, new = reference.edge_set(*before.edge_index), reference.edge_set(*after.edge_index)
    return old - new, new - old


def same(first, second):
    return torch.equal(first.x, second.x) and torch.equal(first.edge_index, second.edge_index)


@pytest.mark.parametrize("make", MAKERS)
def test_a_seed_fixes_a_sequence_of_draws(data, make):
    before, state = copy.deepcopy(data), torch.get_rng_state()
    first, second = make(seed=1), make(seed=1)
    draws = [first(data), first(data)]
    assert not same(*draws)
    assert all(same(draw, second(data)) for draw in draws)
    assert same(data, before)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("make", MAKERS)
def test_unseeded_draws_follow_torch(data, make):
    torch.manual_seed(5)
    draw = make()(data)
    assert not same(draw, make()(data))
    torch.manual_seed(5)
    assert same(draw, make()(data))


@pytest.mark.parametrize("make", MAKERS)
def test_the_repr_tells_settings_apart(make):
    options = [{}, {"seed": 1}, {"nodes": torch.tensor([1])}, {"nodes": torch.tensor([2])}]
    assert len({repr(make(**each)) for each in options * 2}) == len(options)


def test_noise_has_the_asked_spread(data):
    data.x = data.x * torch.logspace(-2, 2, 12)
    assert (GaussianFeatureNoise(0.5, seed=0)(data).x - data.x).std() == pytest.approx(
        0.5, rel=0.05
    )
    noise = GaussianFeatureNoise(0.5, relative=True, seed=0)(data).x - data.x
    torch.testing.assert_close(noise.std(dim=0), 0.5 * data.x.std(dim=0), rtol=0.15, atol=0)


def test_masking_zeroes_the_asked_share_in_any_layout(data):
    masked = FeatureMasking(0.3, seed=0)(data).x
    assert (masked == 0).float().mean() == pytest.approx(0.3, abs=0.03)
    assert torch.equal(masked[masked != 0], data.x[masked != 0])
    sparse = FeatureMasking(0.3, seed=0)(data.update({"x": data.x.to_sparse_csr()})).x
    assert sparse.layout == torch.sparse_csr
    assert torch.equal(sparse.to_dense(), masked)


@pytest.mark.parametrize("make", MAKERS[:2])
def test_only_chosen_rows_change(data, make):
    changed = (make(nodes=torch.tensor([4, 9]), seed=0)(data).x != data.x).any(dim=1)
    assert changed.nonzero().flatten().tolist() == [4, 9]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [(RandomEdgeAddition, (0, 41)), (RandomEdgeRemoval, (41, 0)), (DICE, (20, 21))],
)
def test_budgets_are_met_exactly(data, kind, expected):
    for budget in ({"count": 41}, {"rate": 41 / (data.num_edges / 2)}):
        after = kind(**budget, seed=0)(data)
        assert tuple(map(len, changes(data, after))) == expected
        assert after.num_edges == data.num_edges + 2 * (expected[1] - expected[0])
        assert is_undirected(after.edge_index)
        assert not after.has_self_loops()
    assert same(kind(count=0)(data), data)


def test_dice_cuts_within_classes_and_joins_across_them(data):
    data.y[:100] = -1
    removed, added = changes(data, DICE(count=100, seed=0)(data))
    assert all(data.y[p] == data.y[q] >= 0 for p, q in removed)
    assert all(data.y[p] != data.y[q] and min(p, q) >= 100 for p, q in added)


def test_each_chosen_node_gets_the_budget():
    data = graphs.to_data(graphs.ring(30), y=torch.arange(30) // 10)
    removed, added = changes(data, DICE(count=6, nodes=torch.tensor([3, 7]), seed=0)(data))
    assert removed == {(2, 3), (3, 4), (6, 7), (7, 8)}
    assert sorted(p for p, _ in added) == [3] * 4 + [7] * 4
    removed, _ = changes(data, RandomEdgeRemoval(rate=0.5, nodes=torch.tensor([3, 7]))(data))
    assert [sum(node in edge for edge in removed) for node in (3, 7)] == [1, 1]


def test_additions_are_uniform_and_can_fill_the_graph():
    data = graphs.to_data(graphs.star(5), y=torch.tensor([0, 0, 0, 0, 1]))
    add = RandomEdgeAddition(count=1, seed=0)
    drawn = [changes(data, add(data))[1].pop() for _ in range(600)]
    assert all(70 < drawn.count(pair) < 130 for pair in set(drawn))
    assert RandomEdgeAddition(count=6)(data).num_edges == 20
    assert RandomEdgeAddition(count=3, nodes=torch.arange(1, 5))(data).num_edges == 20


def test_a_directed_graph_changes_one_direction_at_a_time(data):
    data.edge_index = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    after = RandomEdgeAddition(count=5, nodes=torch.tensor([7]))(data)
    added = set(map(tuple, after.edge_index.T.tolist())) - set(
        map(tuple, data.edge_index.T.tolist())
    )
    assert [target for _, target in added] == [7] * 5


@pytest.mark.parametrize("kind", EDGE_KINDS)
def test_attributes_stay_with_their_edges(data, kind):
    def signature(index):
        return (index.amin(dim=0) * 300 + index.amax(dim=0)).float()

    data.edge_weight = signature(data.edge_index)
    data.edge_attr = data.edge_weight[:, None] * torch.tensor([1.0, 2, 3])
    after = kind(rate=0.2, seed=0)(data)
    kept = torch.isin(signature(after.edge_index), data.edge_weight)
    assert torch.equal(after.edge_weight[kept], signature(after.edge_index)[kept])
    assert torch.equal(after.edge_attr[:, 1], 2 * after.edge_weight)
    assert is_undirected(after.edge_index, after.edge_weight)


@pytest.mark.parametrize("kind", EDGE_KINDS)
def test_adj_t_comes_back_as_adj_t(data, kind):
    index = data.edge_index[:, 50:]
    adj_t = to_torch_csr_tensor(index.flip(0), torch.full((index.size(1),), 2.0), size=300)
    after = kind(count=9, seed=0)(Data(x=data.x, y=data.y, adj_t=adj_t))
    expected = kind(count=9, seed=0)(Data(x=data.x, y=data.y, edge_index=index)).edge_index
    assert "edge_index" not in after
    assert torch.equal(
        after.adj_t.to_dense(), 2 * to_torch_csr_tensor(expected.flip(0), size=300).to_dense()
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RandomEdgeAddition(), "exactly one"),
        (lambda: RandomEdgeAddition(count=1, rate=0.1), "exactly one"),
        (lambda: RandomEdgeAddition(count=1.0), "`count` must be an integer"),
        (lambda: RandomEdgeAddition(count=10**12), "Cannot add"),
        (lambda: RandomEdgeAddition(count=300, nodes=torch.tensor([3])), "at node 3"),
        (lambda: RandomEdgeRemoval(rate=1.5), "Cannot remove"),
        (lambda: RandomEdgeRemoval(count=99, nodes=torch.tensor([3])), "node 3 has"),
        (lambda: DICE(count=1, labels=torch.arange(300) % 2 - 1), "two classes"),
        (lambda: DICE(count=1, labels=torch.rand(300)), "`labels`"),
        (lambda: FeatureMasking(2), "`rate`"),
        (lambda: GaussianFeatureNoise(-1), "`std`"),
        (lambda: GaussianFeatureNoise(1, nodes=torch.tensor([300])), "`nodes`"),
    ],
)
def test_impossible_requests_are_named(data, make, message):
    with pytest.raises(ValueError, match=message):
        make()(data)


@pytest.mark.parametrize("kind", EDGE_KINDS)
@pytest.mark.parametrize(("nodes", "mean"), [(torch.arange(1, 4), 0.3), (None, 0.4)])
def test_a_budget_that_rounds_to_nothing_is_drawn_at_random(kind, nodes, mean):
    data = graphs.to_data(graphs.star(5), y=torch.arange(5))
    perturb = kind(rate=0.1, nodes=nodes, seed=0)
    changed = [sum(map(len, changes(data, perturb(data)))) for _ in range(400)]
    assert sum(changed) / 400 == pytest.approx(mean, abs=0.08)
