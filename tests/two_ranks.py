"""Run under Lightning's `ddp` strategy, which starts this module again as rank 1."""

import sys

import torch

from torch_geometric_sagman import SAGMANCallback, across_ranks

from .graphs import communities
from .training import fails_once_trained, fit

if __name__ == "__main__":
    folder, data = sys.argv[1], communities()
    callback = SAGMANCallback(data, every_n_epochs=2)
    module = fit(folder, data, [callback], strategy="ddp", devices=2)
    try:
        failing = SAGMANCallback(data, forward_fn=fails_once_trained)
        fit(folder, data, [failing], strategy="ddp", devices=2)
    except RuntimeError as error:
        seen = {"score": callback.result.score, "error": str(error)}
        torch.save(seen, f"{folder}/rank{module.global_rank}.pt")
    with across_ranks():  # Waits for both ranks.
        pass
