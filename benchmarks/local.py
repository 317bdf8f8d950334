"""What one more target costs on a large graph, in forward passes of the whole."""

import argparse
from functools import partial

import torch

from torch_geometric_sagman import counterfactuals, fga, nettack

from . import models
from .speed import LARGE_REAL, load, title
from .tables import print_table, timed

FEW, MANY, FLIPS = 2, 14, 2
WORK = {
    "Nettack": partial(nettack, budget=FLIPS),
    "FGA": partial(fga, budget=FLIPS),
    "Counterfactual": counterfactuals,
}


def row(graph: str) -> list[object]:
    data = load(graph)
    model = models.train("GCN", data, epochs=10)
    with torch.no_grad():
        whole = min(timed(model, data.x, data.edge_index)[0] for _ in range(3))
    targets, cells = torch.randperm(data.num_nodes)[:MANY], []
    for work in WORK.values():
        few, many = (
            timed(work, model, data, targets[:count], progress=False)[0] for count in (FEW, MANY)
        )
        cells.append((many - few) / (MANY - FEW) / whole)
    return [title(graph), whole, *cells]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=[*LARGE_REAL, "100000"], help=load.__doc__)
    print_table(["Graph", "A pass, s", *WORK], map(row, parser.parse_args().graphs), digits=2)
