import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from torch_geometric_sagman import SAGMANConfig, analyze_outputs
from torch_geometric_sagman.linalg.filters import Filters
from torch_geometric_sagman.risk.formula import fisher_scores
from torch_geometric_sagman.risk.receptive import fit_gains, fit_receptive_field
from torch_geometric_sagman.tasks.classes import Classes
from torch_geometric_sagman.tasks.divergence import covariance_root, expected_kld, kld

from .. import graphs, reference


def dense_filters(adjacency, new_edge_share=0.0):
    """Self, 1-hop GCN, 2-hop GCN, 1-hop mean and 2-hop mean."""
    looped = adjacency / adjacency[adjacency > 0].mean() + np.eye(len(adjacency))
    looped = looped + new_edge_share * looped.mean()
    degree = looped.sum(axis=1)
    gcn, mean = looped / np.sqrt(np.outer(degree, degree)), looped / degree[:, None]
    return np.stack([np.eye(len(looped)), gcn, gcn @ gcn, mean, mean @ mean])


def fitted(graph, logits, num_probes):
    filters = Filters({"undirected": graph.looped})
    return filters, fit_receptive_field(filters, graph, logits, num_probes=num_probes, seed=0)


def test_expected_kld_matches_sampled_noise():
    log_probs, mixing = graphs.points(5, 4).log_softmax(dim=1), 0.02 * graphs.points(4, 4, seed=1)
    noise = graphs.points(100_000, 4, seed=2) @ mixing
    sampled = kld(log_probs, (log_probs + noise[:, None]).log_softmax(dim=2)).mean(dim=0)
    np.testing.assert_allclose(expected_kld(log_probs, mixing), sampled, rtol=0.02)


def test_probes_estimate_leverage():
    graph = graphs.random_connected(600)
    exact = np.square(dense_filters(reference.adjacency(graph))).sum(axis=2)
    ratio = fitted(graph, graphs.points(600, 3), num_probes=128)[1].leverage.numpy() / exact
    assert ratio.mean() == pytest.approx(1, abs=0.02)
    assert ratio.std() < (2 / 128) ** 0.5


def test_gains_are_recovered_from_noisy_distances():
    rng = np.random.default_rng(0)
    inputs, gains = rng.lognormal(size=(3, 20_000)), np.array([0.7, 0, 0.3])
    outputs = 5 * gains @ inputs * rng.chisquare(3, 20_000)
    found = fit_gains(torch.from_numpy(inputs), torch.from_numpy(outputs))
    np.testing.assert_allclose(found, gains, atol=0.02)


def test_score_matches_the_formula_in_dense_form():
    graph, logits = graphs.random_connected(40), graphs.points(40, 3)
    filters, field = fitted(graph, logits, num_probes=128)
    score, *_ = fisher_scores(
        Classes(), logits.log_softmax(dim=1), filters, field, noise_level=0.3, new_edge_share=0.2
    )

    z, gains, adjacency = logits.numpy(), field.gains.numpy(), reference.adjacency(graph)
    clean, diluted = dense_filters(adjacency), dense_filters(adjacency, 0.2)
    leverage = gains @ np.square(clean).sum(axis=2)
    p, q = (
        np.exp(v) / np.exp(v).sum(1, keepdims=True)
        for v in (z, z + np.tensordot(gains, diluted - clean, 1) @ z)
    )
    traces = np.array([np.trace((np.diag(row) - np.outer(row, row)) @ np.cov(z.T)) for row in q])
    expected = (p * np.log(p / q)).sum(axis=1) + 0.3**2 / 2 * leverage / leverage.mean() * traces
    np.testing.assert_allclose(score, expected, rtol=1e-4)


def linear_problem(directed=False):
    data = graphs.communities(1000, features=200)
    if directed:
        keep = torch.rand(data.num_edges, generator=torch.Generator().manual_seed(0)) < 0.5
        data.edge_index = data.edge_index[:, keep]
    adjacency = np.zeros((1000, 1000))
    adjacency[data.edge_index[1], data.edge_index[0]] = 1
    x = graphs.points(1000, 200, seed=1)
    return (
        Data(x, data.edge_index),
        adjacency,
        x.numpy() @ graphs.points(200, 5, seed=2).numpy() / 14,
    )


@pytest.mark.parametrize("which", range(5))
def test_a_linear_models_filter_and_sensitivity_are_found(which):
    data, adjacency, messages = linear_problem()
    matrix = dense_filters(adjacency)[which]
    logits = torch.from_numpy(matrix @ messages)
    result = analyze_outputs(logits, data, config=SAGMANConfig(new_edge_share=0))
    assert np.argmax(list(result.diagnostics.receptive_field.values())) == which

    spread = torch.from_numpy(np.linalg.norm(matrix, axis=1, keepdims=True))
    noisy = logits + 0.3 * spread * graphs.points(2000, 5, seed=3)[:, None]
    sampled = kld(logits.log_softmax(dim=1), noisy.log_softmax(dim=2)).mean(dim=0)
    assert reference.rho(result.score, sampled) > 0.9


@pytest.mark.parametrize("view", ["as given", "undirected", "unweighted"])
def test_the_way_a_model_reads_the_edges_is_found(view):
    data, adjacency, messages = linear_problem(directed=True)
    weighted = adjacency * np.random.default_rng(0).lognormal(size=adjacency.shape)
    data.edge_weight = torch.from_numpy(weighted[data.edge_index[1], data.edge_index[0]])
    read = {
        "as given": weighted,
        "undirected": np.maximum(weighted, weighted.T),
        "unweighted": adjacency,
    }
    result = analyze_outputs(torch.from_numpy(dense_filters(read[view])[2] @ messages), data)
    shares = result.diagnostics.receptive_field
    assert max(shares, key=shares.get) == f"2-hop GCN, {view}"


def test_a_masked_class_changes_nothing(formula, logits, data):
    masked = torch.cat([logits, torch.full((len(logits), 1), -torch.inf)], dim=1)
    torch.testing.assert_close(analyze_outputs(masked, data).score, formula.score)


def test_two_seeds_agree(formula, logits, data):
    other = analyze_outputs(logits, data, config=SAGMANConfig(seed=1))
    assert not torch.equal(other.score, formula.score)
    assert reference.rho(other.score, formula.score) > 0.98


@pytest.mark.parametrize(
    ("n", "width", "error"), [(40, 9, 1e-9), (40, 600, 1e-9), (3000, 600, 0.2)]
)
def test_the_covariance_root_gives_the_dense_trace(n, width, error):
    logits = graphs.points(n, 5) @ graphs.points(5, width, seed=1)
    p, covariance = logits[:20].softmax(dim=1), logits.T.cov()
    dense = (p @ covariance.diagonal() - ((p @ covariance) * p).sum(dim=1)) / 2
    np.testing.assert_allclose(expected_kld(p.log(), covariance_root(logits)), dense, rtol=error)
