"""Score a recommender's users, link them to random items, and see whose lists change.

The table is Table 5 of the SAGMAN paper, with 95% intervals over the chosen users.
"""

import argparse
import os

import numpy as np
import torch
from pinsage import Light, PinSage, recommend, train
from scipy.stats import spearmanr
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.datasets import MovieLens1M

from torch_geometric_sagman import RandomItemLinks, analyze_recommendations, jaccard_stability

LIKES = ("user", "likes", "item")
LEVELS = range(1, 6)
GROUPS = 10


def load(source: str | None, root: str) -> HeteroData:
    if source == "MovieLens1M":
        # The loader empties `raw` in the folder that it is given, so it gets one of its own.
        interactions = MovieLens1M(os.path.join(root, source))[0][
            "user", "rates", "movie"
        ].edge_index
    elif source:
        interactions = torch.from_numpy(np.load(source)["train"]).long()
    else:
        affinity = torch.randn(400, 4) @ torch.randn(4, 300) + torch.randn(400, 1)
        interactions = torch.bernoulli((affinity - 4).sigmoid()).nonzero().T
    data = HeteroData({LIKES: {"edge_index": interactions}})
    data["user"].num_nodes, data["item"].num_nodes = (interactions.amax(dim=1) + 1).tolist()
    return data


def similarity(
    model: PinSage | Light, data: HeteroData, lists: Tensor, users: Tensor, links: int, draws: int
) -> Tensor:
    """Each of the users' mean Jaccard similarity when they all get `links` new items."""
    perturb = RandomItemLinks(links, LIKES, nodes=users)
    changed = (recommend(model, perturb(data)[LIKES].edge_index) for _ in range(draws))
    return sum(jaccard_stability(lists, each, users, reduction="none") for each in changed) / draws


def with_interval(values: Tensor) -> str:
    return f"{values.mean():.2f} +-{1.96 * values.std() / len(values) ** 0.5:.2f}"


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |")


def study(model: PinSage | Light, data: HeteroData, draws: int) -> None:
    lists = recommend(model, data[LIKES].edge_index)
    result = analyze_recommendations(lists, data, node_type="user")
    rankings = {
        "score": result.score,
        "spectral_score": result.spectral_score,
        "degree": -result.degree,
    }
    truth, shuffled = torch.zeros(len(lists)), torch.randperm(len(lists))
    for links in LEVELS:
        for users in torch.randperm(len(lists)).chunk(GROUPS):
            truth[users] += similarity(model, data, lists, users, links, max(draws // 5, 1))

    header = ["Users", *(f"l = {links}" for links in LEVELS), "Mean gap", "Rho"]
    print_row(*header)
    print_row(*["---"] * len(header))
    for name, ranking in rankings.items():
        order, count = shuffled[ranking[shuffled].argsort(stable=True)], max(len(lists) // 100, 5)
        ends = torch.cat([order[:count], order[-count:]])
        measured = torch.stack(
            [similarity(model, data, lists, ends, links, draws) for links in LEVELS]
        )
        stable, unstable = measured.chunk(2, dim=1)
        gap, rho = stable.mean() - unstable.mean(), spearmanr(ranking, -truth).statistic
        print_row(f"Stable by {name}", *map(with_interval, stable), f"{gap:.2f}", f"{rho:.2f}")
        print_row(f"Unstable by {name}", *map(with_interval, unstable), "", "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="MovieLens1M, or an .npz file whose `train` is [2, pairs]")
    parser.add_argument("--root", default="data", help="MovieLens1M is kept in a subfolder of it")
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    data = load(args.data, args.root)
    for name, kind in [("PinSage", PinSage), ("LightGCN", Light)]:
        model = kind(data["user"].num_nodes, data["item"].num_nodes)
        train(model, data[LIKES].edge_index, args.epochs)
        print(f"\n{name}\n")
        study(model, data, args.draws)


if __name__ == "__main__":
    main()
