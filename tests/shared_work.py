"""Jobs that tests run in one process, and again under torchrun with two gloo ranks."""

import sys
from unittest.mock import patch

import torch
import torch.distributed as dist

import torch_geometric_sagman as sagman
from torch_geometric_sagman.manifold import search

from . import graphs


def shake(data):
    data.x = data.x + torch.randn_like(data.x)
    return data


def results(model, data):
    """Each job's result, and the work that this process did for it."""
    calls, outcomes = [], {}

    def counted(model, graph):
        calls.append(1)
        return model(graph.x, graph.edge_index, graph.edge_weight)

    def record(name, *values):
        outcomes[name] = values, len(calls)
        calls.clear()

    def counted_search(queries, *rest, search_cells=search._search_cells):
        calls.extend([1] * len(queries))
        return search_cells(queries, *rest)

    large = graphs.communities(9000)
    with patch.object(search, "_search_cells", counted_search):
        result = sagman.analyze_outputs(large.x, large, return_type="raw")
    record("scores", result.score, result.manifold["edge_index"])
    for name, each in [("own", sagman.DICE(rate=0.2, seed=1)), ("any callable", shake)]:
        risk = sagman.estimate_risk(model, data, each, passes=11, forward_fn=counted)
        record(f"risk, {name}", risk.flip_probability, risk.expected_kld)
    evaluation = sagman.evaluate(
        model, data, perturbations=[sagman.DICE(rate=0.2), shake], draws=9, forward_fn=counted
    )
    record("evaluation", *evaluation.rho["score"])
    for attack in (sagman.nettack, sagman.fga):
        outcome = attack(model, data, range(9), 3, forward_fn=counted)
        record(attack.__name__, outcome.margin_after, [each.edges for each in outcome.flips])

    def train(seed):
        calls.append(seed)
        return torch.randn(300, 3)

    record("study", sagman.study_retraining(train, data, runs=5).outputs)
    return outcomes


def failures(model, data, rank):
    def fails_later(graph, calls=[]):  # noqa: B006
        calls.append(1)
        assert rank == 0 or len(calls) < 3, "out of luck"
        return graph

    jobs = {
        "midway": lambda: sagman.estimate_risk(model, data, fails_later),
        "at the start": lambda: sagman.analyze(model, data if rank else None),
        "after the work": lambda: (sagman.analyze(model, data), 1 / rank),
        "other outputs": lambda: sagman.analyze_outputs(data.x[:, :3] * (rank + 1), data),
        "other calls": lambda: rank or sagman.analyze(model, data),
    }
    errors = {}
    for name, job in jobs.items():
        try:
            with sagman.across_ranks():
                job()
        except Exception as error:
            errors[name] = repr(error)
    return errors


if __name__ == "__main__":
    dist.init_process_group("gloo")
    rank, data = dist.get_rank(), graphs.communities()
    model = graphs.trained_gcn(data)
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    seen = {
        "alone": sagman.analyze(wrapped, data).score if rank else None,
        "failures": failures(model, data, rank),
    }
    metric = sagman.NormalizedDisagreement()
    for nodes in torch.arange(300).chunk(2)[: 2 * rank]:  # Rank 0 gets no batch.
        metric.update(data.x.T[:4, nodes] > 0, data.y[nodes])
    seen["metric"] = metric.compute()
    # The last messages must not be collectives, which gloo may still be freeing at exit.
    with patch.object(dist.ProcessGroup, "allgather", None), sagman.across_ranks():
        seen["results"] = results(model, data)
    torch.save(seen, f"{sys.argv[1]}/rank{rank}.pt")
    dist.destroy_process_group()
