import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from torch_geometric_sagman import across_ranks, normalized_disagreement

from . import graphs, shared_work


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [sys.executable, "-m", *launcher, f"--master-port={port}", "-m", "tests.shared_work"]
    subprocess.run([*command, folder], cwd=Path(__file__).parents[1], check=True, timeout=240)
    return [torch.load(folder / f"rank{rank}.pt") for rank in range(2)]


def test_two_ranks_share_the_work_and_agree_with_one_process(ranks):
    data, threads = graphs.communities(), torch.get_num_threads()
    torch.set_num_threads(1)  # As under torchrun; the number of threads affects rounding.
    try:
        with across_ranks():
            alone = shared_work.results(graphs.trained_gcn(data), data)
    finally:
        torch.set_num_threads(threads)
    for name, (values, work) in alone.items():
        for rank in ranks:
            shared_values, shared_work_done = rank["results"][name]
            torch.testing.assert_close(shared_values, values)
            assert shared_work_done < 0.7 * work, name


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("midway", "out of luck"),
        ("at the start", "must be a PyG Data"),
        ("after the work", "division by zero"),
        ("other outputs", "disagree about the outputs"),
        ("other calls", "different steps"),
    ],
)
def test_a_failure_on_one_rank_raises_on_both(ranks, case, cause):
    assert all(cause in rank["failures"][case] for rank in ranks)


def test_outside_the_block_one_rank_can_score_alone(ranks, result):
    torch.testing.assert_close(ranks[1]["alone"], result.score, rtol=1e-2, atol=1e-6)


def test_a_metric_gathers_from_ranks_with_unequal_batches(ranks, data):
    expected = normalized_disagreement(data.x.T[:4] > 0, data.y)
    assert [rank["metric"] for rank in ranks] == [expected, expected]
