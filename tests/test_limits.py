import subprocess
import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.data import Data

import torch_geometric_sagman as sagman
from torch_geometric_sagman._support import limits

from . import graphs, reference

PAIR = torch.tensor([[0], [1]])


def wide(rows, columns):
    """A matrix that takes no memory."""
    return torch.ones(1, 1).expand(rows, columns)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda *_: sagman.SAGMANConfig(embedding_dim=10**6), "at most 2,048"),
        (lambda *_: sagman.SAGMANConfig(seed=2**64), "`seed`"),
        (lambda m, d: sagman.spectral_embedding(d, 10**9), "`k`"),
        (lambda m, d: sagman.estimate_risk(m, d, sagman.DICE(rate=0.1), 10**9), "`passes`"),
        (lambda m, d: sagman.evaluate(m, d, draws=10**9), "`draws`"),
        (lambda m, d: sagman.study_retraining(lambda seed: m, d, runs=10**9), "`runs`"),
        (lambda m, _: sagman.analyze(m, Data(edge_index=PAIR, num_nodes=10**12)), "nodes.*limit"),
        (lambda m, _: sagman.evaluate(m, Data(edge_index=PAIR, num_nodes=10**12)), "nodes.*limit"),
        (lambda m, d: sagman.analyze(m, Data(d.x, PAIR.expand(2, 10**10))), "edges.*limit"),
    ],
)
def test_stated_limits(model, data, call, message):
    with pytest.raises(ValueError, match=message):
        call(model, data)


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda d: sagman.ManifoldTransform()(Data(edge_index=PAIR, num_nodes=10**7)), "subgraph"),
        (lambda d: sagman.analyze_outputs(wide(300, 10**7), d), "fewer output columns"),
        (lambda d: sagman.ManifoldTransform()(Data(wide(300, 10**8), PAIR)), "sparse"),
        (lambda d: sagman.spectral_embedding(Data(edge_index=PAIR, num_nodes=10**6), 500), "`k`"),
        (lambda d: sagman.RandomEdgeAddition(count=10**9)(Data(wide(10**5, 1), PAIR)), "`count`"),
        (
            lambda d: sagman.study_retraining(
                lambda _: 5 * wide(300, 999),
                Data(edge_index=d.edge_index, num_nodes=300),
                runs=10**4,
            ),
            "fewer runs",
        ),
    ],
)
def test_what_cannot_fit_is_refused_with_an_estimate(data, monkeypatch, call, remedy):
    monkeypatch.setattr(limits, "memory_limit", lambda: 4 * 10**9)
    with pytest.raises(MemoryError, match=rf"at least [\d,.]+ GB.*4\.0 GB.*{remedy}"):
        call(data)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this cap")
def test_a_real_cap_on_memory_is_seen():
    program = """
import psutil, torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.data import Data
from torch_geometric_sagman._support import limits
from torch_geometric_sagman._support import limits
from torch_geometric_sagman import ManifoldTransform
cap = psutil.Process().memory_info().vms + 10**9
psutil.Process().rlimit(psutil.RLIMIT_AS, (cap, cap))
ManifoldTransform()(Data(edge_index=torch.tensor([[0], [1]]), num_nodes=2 * 10**6))
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert b"MemoryError: Scoring 2,000,000 nodes needs at least" in run.stderr


def test_hashed_features_cost_only_their_entries(logits):
    data = graphs.communities(features=40)
    words = (data.x > 2).float().to_sparse()
    spread = words.indices() * torch.tensor([[1], [10**7]])
    hashed = torch.sparse_coo_tensor(spread, words.values(), (300, 10**9))
    scores = (sagman.analyze_outputs(logits, Data(x, data.edge_index)) for x in (words, hashed))
    assert reference.rho(next(scores).spectral_score, next(scores).spectral_score) > 0.999


@pytest.mark.parametrize("use", ["classes", "labels", "embedding", "risk", "CKA"])
def test_wide_outputs_need_no_square_matrix(use):
    class Largest(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            found = func(*args, **kwargs or {})
            assert not isinstance(found, torch.Tensor) or found.numel() < 3000**2
            return found

    data = graphs.communities(50)
    layer = torch.nn.Linear(12, 3000)
    options = {"labels": {"multilabel": True}, "embedding": {"return_type": "embedding"}}
    del data.y
    with Largest():
        if use == "risk":
            sagman.estimate_risk(layer, data, sagman.GaussianFeatureNoise(1), 4)
        elif use == "CKA":
            assert sagman.linear_cka([layer(data.x), 2 * layer(data.x)]) == pytest.approx(1)
        else:
            sagman.analyze(layer, data, **options.get(use, {}))
