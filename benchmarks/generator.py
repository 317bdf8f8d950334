"""Generate graphs of any size with the proportions of ogbn-arxiv."""

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import remove_self_loops, to_undirected

CLASSES, FEATURES = 40, 128
# Repeated pairs merge, which leaves a mean degree of about 14.
STUBS_PER_NODE = 16
COMMUNITY_NODES = 200
# The shares of the edges that are drawn within a community, within a class, and anywhere.
REACH = (0.4, 0.25, 0.35)
# The weight of a class's and of a community's mean in the features, beside unit noise.
CLASS_SIGNAL, COMMUNITY_SIGNAL = 0.15, 0.2
PARETO_SHAPE = 1.6


def citation_like(num_nodes: int, seed: int = 0) -> Data:
    """A nested configuration model: communities in unequal classes, with heavy-tailed degrees."""
    stream = torch.Generator().manual_seed(seed)
    num_communities = max(num_nodes // COMMUNITY_NODES, CLASSES)
    community = torch.randint(num_communities, (num_nodes,), generator=stream)
    # Zipf's law for the sizes of the classes, none of which is left empty.
    class_of = torch.multinomial(
        1 / torch.arange(2.0, CLASSES + 2), num_communities, replacement=True, generator=stream
    )
    class_of[:CLASSES] = torch.arange(CLASSES)
    y = class_of[community]

    # Lomax weights: Pareto's tail, but down to zero, as many papers are hardly cited.
    weight = (1 - torch.rand(num_nodes, generator=stream)) ** (-1 / PARETO_SHAPE) - 1
    extra = torch.poisson(weight * (STUBS_PER_NODE - 1) / weight.mean(), stream)
    stubs = torch.repeat_interleave(1 + extra.long())
    reach = torch.multinomial(torch.tensor(REACH), len(stubs), replacement=True, generator=stream)
    scopes = community, y, torch.zeros_like(y)
    pairs = [_matched(stubs[reach == level], scope, stream) for level, scope in enumerate(scopes)]
    edge_index, _ = remove_self_loops(to_undirected(torch.cat(pairs, dim=1)))

    means = COMMUNITY_SIGNAL * torch.randn(num_communities, FEATURES, generator=stream)
    means += CLASS_SIGNAL * torch.randn(CLASSES, FEATURES, generator=stream)[class_of]
    x = torch.randn(num_nodes, FEATURES, generator=stream).add_(means[community])
    return Data(x=x, y=y, edge_index=edge_index)


def _matched(stubs: Tensor, scope: Tensor, stream: torch.Generator) -> Tensor:
    """Pair the stubs at random with others of the same scope."""
    shuffled = stubs[torch.randperm(len(stubs), generator=stream)]
    in_line = shuffled[scope[shuffled].argsort(stable=True)]
    return in_line[: len(in_line) // 2 * 2].view(-1, 2).T
