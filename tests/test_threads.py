"""Our draws are private: threads neither disturb them nor are disturbed."""

import copy
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from torch_geometric_sagman import DICE, GaussianFeatureNoise, analyze, estimate_risk, evaluate


def by_torch(graph):
    graph.x = torch.nn.functional.dropout(graph.x) + torch.randn_like(graph.x)
    graph.edge_index = graph.edge_index[:, torch.randperm(graph.num_edges)[:900]]
    return graph


def by_numpy(graph):
    noise = random.random() * np.random.normal(size=graph.x.shape)  # noqa: NPY002
    graph.x = graph.x + torch.from_numpy(noise).float()
    return graph


def wrapping_ours(graph):
    return DICE(rate=0.2)(graph)


@pytest.mark.parametrize(
    "perturbation", [GaussianFeatureNoise(1.0), by_torch, by_numpy, wrapping_ours]
)
def test_four_threads_get_the_answer_of_one(model, data, perturbation):
    def risk(own):
        return estimate_risk(own, data, perturbation, 6).expected_kld

    alone, state = risk(model), torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(risk, [copy.deepcopy(model) for _ in range(4)]):
            torch.testing.assert_close(found, alone, rtol=1e-3, atol=1e-6)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    "use",
    [
        analyze,
        lambda *given, **options: estimate_risk(*given, by_torch, 4, **options),
        lambda *given, **options: evaluate(*given, draws=1, **options),
    ],
)
def test_another_threads_stream_goes_on_as_if_we_were_not_there(model, data, use):
    def draw():
        return int(torch.randint(2**40, ())), random.random()

    with ThreadPoolExecutor(1) as other:
        other.submit(threading.get_ident).result()
        drawn = []

        def forward_fn(model, graph):
            drawn.append(other.submit(draw).result())
            return model(graph.x, graph.edge_index)

        torch.manual_seed(5), random.seed(5)
        use(model, data, forward_fn=forward_fn)
        drawn.append(draw())
    torch.manual_seed(5), random.seed(5)
    assert drawn == [draw() for _ in drawn]


@pytest.mark.parametrize("operator", ["native_dropout", "attention", "numpy"])
def test_model_randomness_is_seeded_while_another_thread_runs(model, data, operator):
    def forward_fn(model, graph):
        if operator == "native_dropout":
            return model(torch.native_dropout(graph.x, 0.5, True)[0], graph.edge_index)
        if operator == "numpy":
            return model(by_numpy(graph).x, graph.edge_index)
        x = graph.x[None, None]
        x = torch.nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
        return model(x[0, 0], graph.edge_index)

    with ThreadPoolExecutor(1) as other:
        other.submit(threading.get_ident).result()
        with pytest.warns(UserWarning, match="random in evaluation mode"):
            risk = estimate_risk(model, data, lambda graph: graph, 4, forward_fn=forward_fn)
    assert risk.expected_kld.max() == 0
    assert risk.own_flip_rate > 0
