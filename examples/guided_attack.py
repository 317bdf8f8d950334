"""Attack the least stable nodes, and nodes chosen in other ways, with one edge each."""

import torch
from quickstart import generated_graph
from training import trained_gcn

from torch_geometric_sagman import fga, nettack, select_targets

torch.manual_seed(0)
data = generated_graph()
model = trained_gcn(data)

for by in ("score", "confidence", "nettack", "random"):
    targets = select_targets(model, data, k=40, by=by, mask=data.test_mask)
    for attack in (nettack, fga):
        result = attack(model, data, targets, budget=1)
        print(f"{attack.__name__:8} on targets by {by:11} {result.success_rate:4.0%}")
