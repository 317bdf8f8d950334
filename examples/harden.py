"""Harden the least stable nodes in a `Compose` pipeline, then attack the hardened graph."""

import torch
from quickstart import generated_graph
from torch_geometric.transforms import Compose, ToUndirected
from torch_geometric.utils import degree
from training import trained_gcn

from torch_geometric_sagman import InterClusterEdgeEnhance, ManifoldTransform, nettack

torch.manual_seed(0)
data = generated_graph()
model = trained_gcn(data)

pipeline = Compose(
    [ToUndirected(), ManifoldTransform(), InterClusterEdgeEnhance(model, fraction=0.1)]
)
hardened = pipeline(data)
print(
    f"Added {hardened.enhanced_edge_mask.sum() // 2} edges at {hardened.enhanced_mask.sum()} nodes."
)

targets = hardened.enhanced_mask
budget = degree(data.edge_index[1], data.num_nodes)[targets].long().clamp(min=1)
for name, graph in [("original", data), ("hardened", hardened)]:
    correct = model(graph.x, graph.edge_index).argmax(dim=1) == graph.y
    print(f"Test accuracy on the {name} graph: {correct[graph.test_mask].float().mean():.1%}")
    print(f"Nettack's success on it: {nettack(model, graph, targets, budget).success_rate:.1%}")
