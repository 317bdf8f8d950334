"""An edit keeps everything about the graph but the edges that it is meant to change."""

import numpy as np
import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

import torch_geometric_sagman as sagman
from torch_geometric_sagman import DICE, FeatureResampling, RandomEdgeAddition, RandomEdgeRemoval

from . import accelerator, graphs
from .test_hetero import CITES, library


@pytest.fixture(params=["DICE", "hardening", "attack"])
def edit(request, model, data, result):
    if request.param == "DICE":
        return DICE(rate=0.3, seed=0)
    if request.param == "hardening":
        return sagman.InterClusterEdgeEnhance(result, k=9)
    return sagman.nettack(model, data, [3], 6).flips[0].apply


def name_of(index):
    return index.amin(dim=0) * 1000 + index.amax(dim=0)


@pytest.mark.parametrize("order", ["row", "col"])
@pytest.mark.parametrize("typed", [False, True])
def test_sorted_edges_stay_sorted(data, edit, order, typed):
    data = data.sort(sort_by_row=order == "row")
    if typed:
        data.edge_index = EdgeIndex(
            data.edge_index, sparse_size=(300, 300), sort_order=order, is_undirected=True
        )
    index = edit(data).edge_index
    major, minor = index.long() if order == "row" else index.flip(0)
    assert ((300 * major + minor).diff() > 0).all()
    if typed:
        assert (index.sort_order, index.is_undirected, index.sparse_size()) == (
            order,
            True,
            (300, 300),
        )
        index.validate()


def test_attributes_of_any_type_stay_with_their_edges(data, edit):
    names = name_of(data.edge_index)
    data.year, data.source = names.numpy(), [f"link {each}" for each in names.tolist()]
    data.edge_attr = -names.float()
    after = edit(data)
    kept = torch.isin(name_of(after.edge_index), names)
    expected = name_of(after.edge_index)[kept]
    assert not kept.all()
    assert np.array_equal(after.year[kept], expected)
    assert torch.equal(after.edge_attr[kept], -expected.float())
    assert [after.source[at] for at in kept.nonzero()] == [
        f"link {each}" for each in expected.tolist()
    ]


def test_a_signed_attribute_that_the_model_ignores_changes_nothing(data):
    model = GraphSAGE(12, 8, 2, 3)
    expected = sagman.analyze(model, data).score
    data.edge_attr = torch.linspace(-1, 1, data.num_edges)
    assert torch.equal(sagman.analyze(model, data).score, expected)


@pytest.mark.parametrize("key", ["edge_time", "weight", "strength"])
def test_as_many_edges_as_nodes(key):
    index = graphs.to_data(graphs.random_connected(20)).edge_index
    count = index.size(1)
    data = Data(
        x=torch.rand(count, 2), pe=torch.rand(count), edge_index=index, **{key: name_of(index)}
    )
    after = RandomEdgeRemoval(rate=0.5, seed=0)(data)
    assert torch.equal(after[key], name_of(after.edge_index))
    assert after.pe is data.pe
    data.age = torch.arange(count)
    with pytest.raises(ValueError, match="`edge_age` or `node_age`"):
        RandomEdgeRemoval(rate=0.5)(data)


def test_weights_that_sum_to_one_still_do(data, edit):
    target = data.edge_index[1]
    data.edge_weight = 1 / target.bincount()[target]
    after = edit(data)
    target = after.edge_index[1]
    torch.testing.assert_close(after.edge_weight, 1 / target.bincount()[target])


@pytest.mark.parametrize(
    "perturbation", [sagman.GaussianFeatureNoise(0.1), sagman.FeatureMasking(0.1)]
)
def test_ids_are_neither_noised_nor_zeroed(data, perturbation):
    data.x = torch.arange(300)
    with pytest.raises(ValueError, match=r"ids.*FeatureResampling"):
        perturbation(data)


def test_resampling_keeps_each_columns_values(data):
    data.x = torch.stack([torch.arange(300), 1000 + torch.arange(300)], dim=1)
    after = FeatureResampling(0.3, nodes=torch.arange(200), seed=0)(data).x
    assert torch.equal(after // 1000, data.x // 1000)
    assert (after != data.x)[:200].float().mean() == pytest.approx(0.3, abs=0.06)
    assert torch.equal(after[200:], data.x[200:])


@pytest.mark.parametrize("kind", [RandomEdgeAddition, RandomEdgeRemoval])
def test_typed_edges_change_with_their_reverses(kind):
    data = library()
    data["writes"].share = name_of(data["writes"].edge_index).float()
    data["by"].share = name_of(data["by"].edge_index).float()
    change = 60 if kind is RandomEdgeAddition else -60
    for after in (kind(rate=0.2, seed=0)(data), kind(rate=0.2, edge_type="by", seed=0)(data)):
        writes = torch.cat([after["writes"].edge_index, after["writes"].share[None]]).T.unique(
            dim=0
        )
        by = torch.cat([after["by"].edge_index.flip(0), after["by"].share[None]]).T.unique(dim=0)
        assert torch.equal(writes, by)
        assert len(by) == 300 + change
    assert after[CITES].edge_index is data[CITES].edge_index


@pytest.mark.parametrize(
    "make",
    [
        lambda: DICE(rate=0.3, seed=0),
        lambda: DICE(count=3, nodes=torch.arange(50), seed=0),
        lambda: RandomEdgeAddition(rate=0.3, seed=0),
        lambda: RandomEdgeRemoval(rate=0.3, seed=0),
        lambda: sagman.GaussianFeatureNoise(0.3, relative=True, nodes=torch.arange(9), seed=0),
        lambda: sagman.FeatureMasking(0.3, seed=0),
        lambda: FeatureResampling(0.3, seed=0),
    ],
)
def test_perturbations_stay_on_the_device(data, make):
    data.edge_weight = 1.0 + name_of(data.edge_index) % 3
    expected = make()(data)
    with accelerator.Accelerator(float64=False) as device:
        after = make()(data.clone().to(accelerator.DEVICE))
        assert {value.device for _, value in after} == {accelerator.DEVICE}
        assert max(device.reads, default=0) <= 300
        after = after.cpu()
    torch.testing.assert_close(after.to_dict(), expected.to_dict())
