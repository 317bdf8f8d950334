"""Find the molecules whose predicted property hangs on one atom or bond."""

import argparse

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch_geometric.data import Data
from torch_geometric.datasets import MoleculeNet
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GIN, global_mean_pool
from torch_geometric.utils import to_undirected

import torch_geometric_sagman as sagman


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.atoms, self.gnn = nn.Embedding(119, 32), GIN(32, 32, 2, 1)

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor) -> Tensor:
        return global_mean_pool(self.gnn(self.atoms(x[:, 0]), edge_index), batch)


def generated_molecule() -> Data:
    """A random tree of carbon, nitrogen and oxygen. It is positive if many bonds are to oxygen."""
    size = int(torch.randint(8, 30, ()))
    atoms = 6 + torch.multinomial(torch.tensor([0.6, 0.15, 0.25]), size, replacement=True)
    later = torch.arange(1, size)
    bonds = to_undirected(torch.stack([later, (torch.rand(size - 1) * later).long()]))
    is_positive = (atoms[bonds[0]] == 8).float().mean() > 0.25
    return Data(x=atoms[:, None], edge_index=bonds, y=is_positive.float().view(1, 1))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--dataset", choices=["BBBP", "BACE"], help="from MoleculeNet; needs rdkit")
name = parser.parse_args().dataset

torch.manual_seed(0)
if name:
    molecules = list(MoleculeNet("data/MoleculeNet", name).shuffle())
else:
    molecules = [generated_molecule() for _ in range(1200)]
train, test = molecules[::2], molecules[1::2]

model = Classifier()
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(10):
    for batch in DataLoader(train, batch_size=64, shuffle=True):
        optimizer.zero_grad()
        logits = model(batch.x, batch.edge_index, batch.batch)
        binary_cross_entropy_with_logits(logits, batch.y).backward()
        optimizer.step()

result = sagman.analyze(model, test)
print(result)

risk = sagman.estimate_risk(model, test, sagman.RandomEdgeRemoval(count=1))
for group, pick in [("most", result.most_stable), ("least", result.most_unstable)]:
    share = risk.flip_probability[pick(0.1, by="flip_probability")].mean()
    print(f"Among the {group} stable tenth, losing one bond flips {share:.1%}")
