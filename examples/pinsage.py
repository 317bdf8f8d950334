"""Two recommenders over (user, item) interactions: one in the style of PinSage, and LightGCN."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, normalize, softplus
from torch_geometric.nn import LightGCN
from torch_geometric.utils import degree, to_torch_csr_tensor, to_undirected

WIDTH = 64


class PinSage(nn.Module):
    """Each node pools the items that random walks from it visit most (Ying et al., 2018).

    Visit counts are exact expectations, so only a change of the graph changes a neighbourhood.
    """

    def __init__(self, num_users: int, num_items: int, neighbors: int = 30) -> None:
        super().__init__()
        self.size, self.neighbors = (num_users, num_items), neighbors
        self.items = nn.Parameter(0.1 * torch.randn(num_items, WIDTH))
        self.messages = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))
        self.update_item, self.update_user = nn.Linear(2 * WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def prepare(self, interactions: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The ids and weights of each item's and each user's neighbours."""
        users, items = interactions
        to_item = to_torch_csr_tensor(interactions, 1 / degree(users)[users], self.size)
        to_user = to_torch_csr_tensor(
            interactions.flip(0), 1 / degree(items)[items], self.size[::-1]
        )
        one_step = to_item.to_dense()
        between_items = to_user @ one_step
        from_users = one_step + 0.5 * (to_item @ between_items)
        best = (each.topk(self.neighbors) for each in (between_items.fill_diagonal_(0), from_users))
        return [(ids, normalize(visits, p=1)) for visits, ids in best]

    def forward(self, neighborhoods: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        def pool(layer: int, items: Tensor) -> Tensor:
            (ids, weights), messages = neighborhoods[layer], self.messages[layer](items).relu()
            return embedding_bag(ids, messages, mode="sum", per_sample_weights=weights)

        items = normalize(self.update_item(torch.cat([self.items, pool(0, self.items)], dim=1)))
        return 5 * normalize(self.update_user(pool(1, items))), items


class Light(nn.Module):
    """PyG's `LightGCN` (He et al., 2020) behind the same two methods."""

    def __init__(self, num_users: int, num_items: int) -> None:
        super().__init__()
        self.size, self.gcn = (num_users, num_items), LightGCN(num_users + num_items, WIDTH, 3)

    def prepare(self, interactions: Tensor) -> Tensor:
        return to_undirected(interactions + torch.tensor([[0], [self.size[0]]]))

    def forward(self, edge_index: Tensor) -> tuple[Tensor, ...]:
        return self.gcn.get_embedding(edge_index).split(self.size)


def train(model: PinSage | Light, interactions: Tensor, epochs: int) -> None:
    """Rank each user's own items above random ones."""
    graph, optimizer = model.prepare(interactions), torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(epochs):
        who, liked = interactions[:, torch.randint(interactions.size(1), (16_384,))]
        users, items = model(graph)
        lead = users[who] * (items[liked] - items[torch.randint_like(liked, len(items))])
        optimizer.zero_grad()
        softplus(-lead.sum(dim=1)).mean().backward()
        optimizer.step()


@torch.no_grad()
def recommend(model: PinSage | Light, interactions: Tensor, k: int = 10) -> Tensor:
    """Each user's top k among the items that they do not have."""
    users, items = model(model.prepare(interactions))
    return (
        (users @ items.T).index_put_(tuple(interactions), torch.tensor(-torch.inf)).topk(k).indices
    )
