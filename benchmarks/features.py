"""Time each public feature through the interface that users call."""

import argparse
import logging
import re
import tempfile
from collections.abc import Callable
from functools import partial

import pytorch_lightning as pl
import torch
from torch_geometric.data import HeteroData
from torch_geometric.loader import DataLoader
from torch_geometric.utils import index_to_mask

import torch_geometric_sagman as sagman

from . import models
from .speed import LARGE_REAL, cached_case, title
from .tables import print_table, timed

RUNS, TARGETS, FLIPS = 10, 4, 2


class Trained(pl.LightningModule):
    """A fit of no epochs costs only what the callback adds."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        return self.model(x, edge_index)

    def training_step(self, batch: object) -> None: ...

    def configure_optimizers(self) -> None: ...


def shop(users: int) -> tuple[HeteroData, torch.Tensor]:
    """Ten purchases and ten recommendations each, of items whose popularity falls as 1 / rank."""
    popularity = 1 / torch.arange(1.0, users // 5)
    bought, lists = torch.multinomial(popularity, 20 * users, replacement=True).view(2, users, 10)
    edge_index = torch.stack([torch.arange(users).repeat_interleave(10), bought.flatten()])
    return HeteroData({("user", "buys", "item"): {"edge_index": edge_index}}), lists


def features(graph: str, folder: str) -> dict[str, Callable[[], object]]:
    data, logits = cached_case(graph)
    model = models.train("GCN", data, epochs=10)
    data.train_mask = index_to_mask(models.labelled_nodes(data), data.num_nodes)
    result, dice = sagman.analyze(model, data, progress=False), sagman.DICE(rate=0.1)
    runs, ids = logits + 0.3 * torch.randn(RUNS, *logits.shape), torch.randperm(len(logits))
    targets = result.most_unstable(k=TARGETS)
    purchases, lists = shop(len(logits))
    pieces = [data.subgraph(torch.arange(start, start + 27)) for start in range(0, 2700, 27)]
    on_model = {"model": model, "data": data, "progress": False}
    trainer = pl.Trainer(
        max_epochs=0,
        callbacks=sagman.SAGMANCallback(data, progress=False),
        default_root_dir=folder,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
    )
    return {
        "One forward pass, for scale": torch.no_grad()(lambda: model(data.x, data.edge_index)),
        "`analyze`": partial(sagman.analyze, **on_model),
        "`SAGMANCallback`": lambda: trainer.fit(Trained(model), DataLoader([data])),
        "`analyze`, as an embedding": partial(sagman.analyze, return_type="embedding", **on_model),
        "`analyze`, 100 graphs of 27 nodes": lambda: sagman.analyze(
            model, pieces, return_type="raw", progress=False
        ),
        "`analyze_recommendations`": lambda: sagman.analyze_recommendations(
            lists, purchases, progress=False
        ),
        "`RandomItemLinks`": lambda: sagman.RandomItemLinks(2, "buys")(purchases),
        "`JaccardStability`": lambda: sagman.JaccardStability()(lists, lists.flip(0)),
        "`write_report`": lambda: sagman.write_report(result, f"{folder}/report.html"),
        "`plan_review`, 400 labels": lambda: sagman.plan_review(result, data.y, ids[:400], 0.2),
        f"`counterfactuals`, {TARGETS} nodes": partial(
            sagman.counterfactuals, index=targets, **on_model
        ),
        "`compare`, 2 draws": lambda: sagman.compare(model, model, data, passes=2, progress=False),
        "`StabilityLoss`, a first step": lambda: sagman.StabilityLoss()(model, data).backward(),
        "`InterClusterEdgeEnhance` with no model": lambda: sagman.InterClusterEdgeEnhance(
            progress=False
        )(data),
        "`InterClusterEdgeEnhance` with the model": lambda: sagman.InterClusterEdgeEnhance(
            model, passes=0, progress=False
        )(data),
        "`explain`": lambda: result.explain(0),
        "`to_csv`": lambda: result.to_csv(f"{folder}/nodes.csv"),
        "`ManifoldTransform`": lambda: sagman.ManifoldTransform(progress=False)(data),
        "`spectral_embedding`, 50 columns": lambda: sagman.spectral_embedding(
            data, 50, progress=False
        ),
        "`InterClusterEdgeEnhance` from a result": lambda: sagman.InterClusterEdgeEnhance(result)(
            data
        ),
        "`save` and `load`": lambda: (result.save(f"{folder}/r.pt"), result.load(f"{folder}/r.pt")),
        "`GaussianFeatureNoise`": lambda: sagman.GaussianFeatureNoise(0.1)(data),
        "`FeatureMasking`": lambda: sagman.FeatureMasking(0.1)(data),
        "`DICE`": lambda: dice(data),
        "`estimate_risk`, 4 passes": partial(
            sagman.estimate_risk, perturbation=dice, passes=4, **on_model
        ),
        "`evaluate` from a result, 2 draws": partial(
            sagman.evaluate, draws=2, result=result, **on_model
        ),
        f"`nettack`, {TARGETS} targets, {FLIPS} flips each": partial(
            sagman.nettack, targets=targets, budget=FLIPS, **on_model
        ),
        "`fga`, the same": partial(sagman.fga, targets=targets, budget=FLIPS, **on_model),
        "`KLDStability`": lambda: sagman.KLDStability()(runs[0], runs[1]),
        f"`PredictionDisagreement`, {RUNS} runs": lambda: sagman.PredictionDisagreement()(runs),
        "`NormalizedDisagreement`": lambda: sagman.NormalizedDisagreement()(runs, data.y),
        "`ProbabilityMAE`": lambda: sagman.ProbabilityMAE()(runs),
        "`SymmetricKLD`": lambda: sagman.SymmetricKLD()(runs),
        "`linear_cka`": lambda: sagman.linear_cka(list(runs)),
        f"`study_retraining`, {RUNS} checkpoints": lambda: sagman.study_retraining(
            [model] * RUNS, data, progress=False
        ),
        "`churn`": lambda: sagman.churn(runs[0], runs[1], ids, ids.flip(0)),
        **{
            f"`breakdown` by {by}": partial(sagman.breakdown, result.score, data, by)
            for by in ("pagerank", "clustering", "core")
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=["cora", *(LARGE_REAL or ["100000"])])
    parser.add_argument("--only", default="", help="a pattern for the names of features")
    args = parser.parse_args()
    logging.disable(logging.INFO)
    with tempfile.TemporaryDirectory() as folder:
        jobs = [features(graph, folder) for graph in args.graphs]
        names = [name for name in jobs[0] if re.search(args.only, name)]
        rows = ([name, *(f"{timed(each[name])[0]:.2f}" for each in jobs)] for name in names)
        print_table(["Seconds", *map(title, args.graphs)], rows)


if __name__ == "__main__":
    main()
