"""Equivalent forms of a graph, its features or its outputs must give the same ranking."""

import copy

import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.nn import SimpleConv
from torch_geometric.utils import to_torch_coo_tensor, to_torch_csc_tensor, to_torch_csr_tensor

from torch_geometric_sagman import analyze_outputs

from . import graphs, reference

seeded = settings(
    max_examples=25, derandomize=True, deadline=None, database=None, phases=[Phase.generate]
)


@st.composite
def problems(draw):
    """A graph that may be weighted, directed or in pieces, and outputs that depend on it."""
    seed, n = draw(st.integers(0, 2**16)), draw(st.sampled_from([60, 150, 400]))
    data = graphs.communities(n, features=draw(st.sampled_from([6, 40, 300])), seed=seed)
    generator = torch.Generator().manual_seed(seed)
    if draw(st.booleans()):
        data.edge_index = data.edge_index[:, torch.rand(data.num_edges, generator=generator) < 0.7]
    if draw(st.booleans()):
        data.edge_weight = torch.rand(data.num_edges, generator=generator) + 0.5
    own = data.x[:, : draw(st.integers(2, 6))]
    return data, own + SimpleConv("mean")(own, data.edge_index), generator


def assert_same(data, logits, other_data, other_logits=None, order=slice(None)):
    first = analyze_outputs(logits, data)
    second = analyze_outputs(logits if other_logits is None else other_logits, other_data)
    assert reference.rho(first.score[order], second.score) >= 0.99
    # Among exact copies, the choice of neighbours is arbitrary.
    if first.diagnostics.input_duplicate_share == first.diagnostics.output_duplicate_share == 0:
        assert reference.rho(first.spectral_score[order], second.spectral_score) >= 0.99


def changed(data, **attributes):
    return copy.copy(data).update(attributes)


@seeded
@given(problems())
def test_renumbering(problem):
    data, logits, generator = problem
    order = torch.randperm(data.num_nodes, generator=generator)
    assert_same(data, logits, data.subgraph(order), logits[order], order)


@seeded
@given(problems(), st.sampled_from([torch.Tensor.int, torch.Tensor.long, EdgeIndex]))
def test_edge_order_and_type(problem, convert):
    data, logits, generator = problem
    shuffled = data.edge_subgraph(torch.randperm(data.num_edges, generator=generator))
    assert_same(data, logits, changed(shuffled, edge_index=convert(shuffled.edge_index)))


@seeded
@given(problems(), st.sampled_from([to_torch_coo_tensor, to_torch_csr_tensor, to_torch_csc_tensor]))
def test_adj_t(problem, convert):
    data, logits, _ = problem
    adj_t = convert(data.edge_index.flip(0), data.edge_weight, size=data.num_nodes)
    assert_same(data, logits, Data(x=data.x, adj_t=adj_t))


@seeded
@given(problems(), st.integers(0, 30), st.floats(-100, 100), st.integers(0, 3))
def test_units_and_constant_columns(problem, orders, offset, constants):
    data, logits, generator = problem
    units = 10 ** (orders * torch.empty(data.num_features).uniform_(-1, 1, generator=generator))
    x = torch.cat([(data.x + offset) * units, torch.full((data.num_nodes, constants), offset)], 1)
    weight = None if data.edge_weight is None else data.edge_weight * units[0]
    assert_same(data, logits, changed(data, x=x, edge_weight=weight))


@seeded
@given(
    problems(),
    st.sampled_from(
        [torch.bool, torch.uint8, torch.int32, torch.half, torch.bfloat16, torch.double]
    ),
    st.sampled_from([torch.clone, torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr]),
    st.sampled_from([0, 1.8]),
)
def test_feature_types_and_layouts(problem, dtype, layout, threshold):
    data, logits, _ = problem
    data.x = (data.x > threshold).float()
    assert_same(data, logits, changed(data, x=layout(data.x).to(dtype)))


@seeded
@given(problems(), st.sampled_from([torch.half, torch.bfloat16]))
def test_half_precision(problem, dtype):
    """The values are those that the half type can hold, so that only the type differs."""
    data, logits, _ = problem
    half = changed(data).apply(lambda each: each.to(dtype) if each.is_floating_point() else each)
    full = changed(half).apply(lambda each: each.float() if each.is_floating_point() else each)
    assert_same(full, logits.to(dtype).float(), half, logits.to(dtype))


@seeded
@given(problems(), st.sampled_from(["probs", "log_probs", "shifted", "relabelled"]))
def test_output_forms(problem, form):
    data, logits, generator = problem
    other = {
        "probs": logits.softmax(dim=1),
        "log_probs": logits.log_softmax(dim=1),
        "shifted": logits + 10 * torch.randn(len(logits), 1, generator=generator),
        "relabelled": logits.flip(1),
    }
    assert_same(data, logits, data, other[form])
