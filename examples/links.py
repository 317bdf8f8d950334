"""Find the predicted links that a few other edges would overturn."""

import argparse

import torch
from quickstart import generated_graph
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GCN
from torch_geometric.transforms import RandomLinkSplit

import torch_geometric_sagman as sagman


class LinkPredictor(nn.Module):
    def __init__(self, num_features: int) -> None:
        super().__init__()
        self.gnn, self.bias = GCN(num_features, 32, 2), nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor, edge_index: Tensor, edge_label_index: Tensor) -> Tensor:
        source, target = self.gnn(x, edge_index)[edge_label_index]
        return (source * target).sum(dim=1) + self.bias


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--dataset", choices=["Cora", "CiteSeer", "PubMed"], help="from Planetoid")
name = parser.parse_args().dataset

torch.manual_seed(0)
data = Planetoid("data/Planetoid", name)[0] if name else generated_graph()
split = RandomLinkSplit(num_val=0, num_test=0.2, is_undirected=True, disjoint_train_ratio=0.3)
train, _, test = split(data)

model = LinkPredictor(data.num_features)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=0.02)
for _ in range(50):
    optimizer.zero_grad()
    logits = model(train.x, train.edge_index, train.edge_label_index)
    binary_cross_entropy_with_logits(logits, train.edge_label).backward()
    optimizer.step()

result = sagman.analyze(model, test)  # one row for each column of test.edge_label_index
print(result)

risk = sagman.estimate_risk(model, test, sagman.RandomEdgeRemoval(rate=0.1))
for group, pick in [("most", result.most_stable), ("least", result.most_unstable)]:
    share = risk.flip_probability[pick(0.1, by="flip_probability")].mean()
    print(f"Among the {group} stable tenth, losing a tenth of the edges flips {share:.1%}")
