"""A fraud analyst's whole job: score, plan the review, find the causes, write the report."""

import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE
from torch_geometric.transforms import RandomNodeSplit
from torch_geometric.utils import stochastic_blockmodel_graph

import torch_geometric_sagman as sagman

FEATURES = ["turnover", "refunds", "night logins", "new devices", "account age", "disputes"]

# Generated accounts, of which a tenth are fraudulent and deal more with each other.
torch.manual_seed(0)
y = (torch.arange(4000) >= 3600).long()
edge_index = stochastic_blockmodel_graph([3600, 400], [[0.0012, 0.0006], [0.0006, 0.004]])
x = torch.randn(4000, len(FEATURES)) + y[:, None] * torch.tensor([0, 0.8, 0.6, 0.7, -0.8, 0.4])
data = RandomNodeSplit(num_val=800, num_test=2200)(Data(x=x, edge_index=edge_index, y=y))

model = GraphSAGE(len(FEATURES), 32, num_layers=2, out_channels=1)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(100):
    optimizer.zero_grad()
    logits = model(data.x, data.edge_index)[data.train_mask, 0]
    binary_cross_entropy_with_logits(logits, y[data.train_mask].float()).backward()
    optimizer.step()

predictor = sagman.Predictor(model, threshold=0.3)
result = sagman.analyze(predictor, data)

plan = sagman.plan_review(result, y, data.val_mask, max_error=0.05, among=data.test_mask)
print(plan, end="\n\n")

causes = sagman.counterfactuals(
    predictor,
    data,
    result.most_unstable(k=6, mask=data.test_mask, by="flip_probability"),
    node_names=[f"account {number}" for number in range(4000)],
    class_names=["honest", "fraud"],
    feature_names=FEATURES,
)
print(causes[:2], end="\n\n")
sagman.write_report(result, "fraud.html", plan=plan, causes=causes, title="Fraud model")

# Only generated data can show this, as the analyst has no labels for the test accounts.
wrong = (result.prediction != y).float()
print(f"True error on the test accounts: {wrong[data.test_mask].mean():.1%}")
print(f"On those that are not reviewed: {wrong[data.test_mask & ~plan.mask].mean():.1%}")
