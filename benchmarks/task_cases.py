"""Real tasks other than the classes of a homogeneous graph's nodes."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, mse_loss
from torch_geometric import seed_everything
from torch_geometric.data import Batch, HeteroData
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GAT, GCN, GraphSAGE, to_hetero
from torch_geometric.transforms import RandomLinkSplit

from torch_geometric_sagman import Predictor
from torch_geometric_sagman._support.records import save_tensors

from . import collection
from .task_models import HIDDEN, LightGCN, LinkPredictor, Pooled

STOCK = {"GCN": GCN, "GraphSAGE": GraphSAGE, "GAT": GAT}
PLAYS = ("user", "plays", "item")


class Recipe(NamedTuple):
    """`losses` yields the loss of each training step. `unseen` marks the rows that none uses."""

    predictor: Predictor
    data: Any
    losses: Callable[[], Iterable[Tensor]]
    unseen: Tensor


def graphs(name: str, backbone: str) -> Recipe:
    members = collection.load_set(name)
    unseen, first = _half(len(members)), members[0]
    bonds = first.edge_attr.size(1) if "edge_attr" in first else 0
    model = Pooled(backbone, first.num_features, bonds, 2 if name == "proteins" else 1)
    loss = {
        "proteins": cross_entropy,
        "bbbp": lambda out, y: binary_cross_entropy_with_logits(out.flatten(), y.float()),
        "esol": lambda out, y: mse_loss(out.flatten(), y.float()),
    }[name]

    def losses() -> Iterable[Tensor]:
        loader = DataLoader([members[each] for each in (~unseen).nonzero()], 64, shuffle=True)
        for _ in range(30):
            for each in loader:
                yield loss(model(each.x, each.edge_index, each.batch, each.edge_attr), each.y)

    return Recipe(Predictor(model), Batch.from_data_list(members), losses, unseen)


def nodes(name: str, backbone: str) -> Recipe:
    """Labels, or a rare class with the threshold at its share."""
    data = collection.load(name)
    data.x = (data.x - data.x.mean(dim=0)) / (data.x.std(dim=0) + 1e-9)
    y, unseen = data.y.view(data.num_nodes, -1).float(), _half(data.num_nodes)
    model = STOCK[backbone](data.num_features, HIDDEN, 2, y.size(1), 0.3)

    def losses() -> Iterable[Tensor]:
        for _ in range(150):
            logits = model(data.x, data.edge_index)
            yield binary_cross_entropy_with_logits(logits[~unseen], y[~unseen])

    threshold = float(y.mean()) if y.size(1) == 1 else None
    return Recipe(Predictor(model, threshold=threshold), data, losses, unseen)


def typed(name: str, backbone: str) -> Recipe:
    data = collection.load_typed(name)
    y, unseen = data["movie"].y, _half(data["movie"].num_nodes)
    loops = {"add_self_loops": False} if backbone == "GAT" else {}
    model = STOCK[backbone](data["movie"].num_features, 16, 2, 3, **loops)
    model = to_hetero(model, data.metadata())

    def losses() -> Iterable[Tensor]:
        for _ in range(30):
            logits = model(data.x_dict, data.edge_index_dict)["movie"]
            yield cross_entropy(logits[~unseen], y[~unseen])

    return Recipe(Predictor(model, node_type="movie"), data, losses, unseen)


def links(name: str, backbone: str) -> Recipe:
    split = RandomLinkSplit(0, 0.2, is_undirected=True, add_negative_train_samples=False)
    train, _, test = split(collection.load(name))
    model = LinkPredictor(STOCK[backbone](train.num_features, HIDDEN, 2, 32))

    def losses() -> Iterable[Tensor]:
        for _ in range(60):
            pairs, labels = _with_negatives(train.edge_label_index, train.num_nodes)
            yield binary_cross_entropy_with_logits(model(train.x, train.edge_index, pairs), labels)

    return Recipe(
        Predictor(model), test, losses, torch.ones(len(test.edge_label), dtype=torch.bool)
    )


def item_links(name: str, backbone: str) -> Recipe:
    interactions = collection.load_interactions(name)
    users, items = (torch.cat([*interactions.values()], dim=1).amax(dim=1) + 1).tolist()
    model = LightGCN(users, items, hops=int(backbone[-1]))

    def graph_asking(positives: Tensor) -> HeteroData:
        data = HeteroData(user={"num_nodes": users}, item={"num_nodes": items})
        data[PLAYS].edge_index = interactions["train"]
        data[PLAYS].edge_label_index, data[PLAYS].edge_label = _with_negatives(positives, items)
        return data

    def losses() -> Iterable[Tensor]:
        for _ in range(100):
            data = graph_asking(
                interactions["train"][:, torch.rand(interactions["train"].size(1)) < 0.3]
            )
            yield binary_cross_entropy_with_logits(model(data), data[PLAYS].edge_label)

    data = graph_asking(interactions["test"][:, ::4])
    return Recipe(Predictor(model), data, losses, data[PLAYS].edge_label >= 0)


def lists(name: str, backbone: str) -> Recipe:
    predictor, data, losses, _ = item_links(name, backbone)
    del data[PLAYS].edge_label_index, data[PLAYS].edge_label
    nobody = torch.zeros(data["user"].num_nodes, dtype=torch.bool)
    return Recipe(Predictor(predictor.model, node_type="user"), data, losses, nobody)


# The first backbone of each is for development, and the second is held out.
TASKS = {
    "Graph classes": (graphs, "proteins", "GIN", "GCN"),
    "Graphs, binary": (graphs, "bbbp", "GIN", "GCN"),
    "Graph regression": (graphs, "esol", "GIN", "GCN"),
    "Typed nodes": (typed, "imdb", "GraphSAGE", "GAT"),
    "Multi-label nodes": (nodes, "ppi_humloc", "GCN", "GraphSAGE"),
    "Nodes with a threshold": (nodes, "reddit_banned", "GCN", "GraphSAGE"),
    "Links": (links, "cora", "GCN", "GraphSAGE"),
    "Links, another graph": (links, "citeseer", "GraphSAGE", "GAT"),
    "Typed links": (item_links, "lastfm", "LightGCN-2", "LightGCN-3"),
    "Top-k lists": (lists, "lastfm", "LightGCN-2", "LightGCN-3"),
}


def cache_for(task: str, held_out: bool, *recipe: object) -> Path:
    sources = [
        Path(__file__).with_name(f"task_{each}.py").read_text() for each in ("cases", "models")
    ]
    return collection.cache_path("task", task, held_out, sources, *recipe)


def load_task(task: str, held_out: bool, seed: int = 0) -> Recipe:
    """Train its model, or read the weights from the cache. `seed` leaves the split unchanged."""
    make, name, *backbones = TASKS[task]
    seed_everything(0)
    recipe, path = make(name, backbones[held_out]), cache_for(task, held_out, "seed", seed)
    model = recipe.predictor.model
    if not path.exists():
        if seed:
            seed_everything(seed)
            _reset_parameters(model)
        decay = 0 if isinstance(model, LightGCN) else 1e-4
        optimizer = torch.optim.Adam(
            model.parameters(), lr=0.02 if decay == 0 else 0.005, weight_decay=decay
        )
        for loss in recipe.losses():
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        save_tensors(model.state_dict(), path)
    model.load_state_dict(torch.load(path))
    return recipe


def _reset_parameters(model: torch.nn.Module) -> None:
    """Shuffle each weight tensor, which is another sample of its i.i.d. initialisation."""
    for parameter in model.parameters():
        values = parameter.detach().view(-1)
        values.copy_(values[torch.randperm(len(values))])


def _half(count: int) -> Tensor:
    return torch.rand(count) < 0.5


def _with_negatives(positives: Tensor, num_targets: int) -> tuple[Tensor, Tensor]:
    negatives = torch.stack([positives[0], torch.randint_like(positives[1], num_targets)])
    labels = torch.tensor([1.0, 0.0]).repeat_interleave(positives.size(1))
    return torch.cat([positives, negatives], dim=1), labels
