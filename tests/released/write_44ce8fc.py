"""Write the fixtures in `44ce8fc/`. Run it only with the package and the manual of that commit.

python -m tests.released.write_44ce8fc tests/released/44ce8fc
"""

import re
import sys
import tempfile
from pathlib import Path

import torch

import torch_geometric_sagman as sagman

from .. import graphs, levels
from ..training import Module, fit
from .recipes import Processed, train, typed


class RegularizedModule(Module):
    def __init__(self):
        super().__init__()
        self.stability = sagman.StabilityLoss()

    def training_step(self, batch):
        return super().training_step(batch) + self.stability(self, batch)


def write_results(output_directory, data):
    results = {
        "threshold": sagman.analyze(levels.Plain(0), data, threshold=0.3, return_type="raw"),
        "multilabel": sagman.analyze(levels.Plain(), data, multilabel=True),
        "regression": sagman.analyze(levels.Plain(0), data, return_type="regression"),
        "embedding": sagman.analyze(levels.Plain(), data, return_type="embedding"),
        "links": sagman.analyze(levels.OnLinks(), levels.with_links(20, 24)),
        "graphs": sagman.analyze(levels.OnGraphs(), levels.small_graphs(12)),
        "batch": sagman.analyze(levels.Plain(), levels.small_graphs(2)),
        "heterogeneous": sagman.analyze(levels.Typed("node"), levels.shop(16, 8), node_type="user"),
        "recommendations": sagman.analyze_recommendations(data.x.topk(3).indices, typed(data)),
    }
    for name, result in results.items():
        result.save(output_directory / f"{name}.pt")


def write_manual_programs(output_directory):
    output_directory.mkdir()
    for page in [Path("README.md"), *Path("docs").glob("*.md")]:
        blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
        if blocks:
            (output_directory / f"{page.stem.lower()}.txt").write_text("\n".join(blocks), "utf-8")


def write_fixtures(output_directory):
    data = graphs.communities(24)
    Processed(output_directory / "dataset", [data])
    Processed(output_directory / "typed", [typed(data)], node_type="user")
    write_results(output_directory, data)
    write_manual_programs(output_directory / "manual")

    with tempfile.TemporaryDirectory() as log_directory:
        result_path = output_directory / "classes.pt"
        callback = sagman.SAGMANCallback(data, every_n_epochs=1, path=result_path)
        module = fit(log_directory, data, [callback], RegularizedModule(), max_epochs=2)
        module.trainer.save_checkpoint(output_directory / "lightning.ckpt")
    torch.save(module.stability.state_dict(), output_directory / "stability_loss.pt")

    study_directory = output_directory / "study"
    sagman.study_retraining(train, data, runs=3, vary={"width": [2]}, folder=study_directory)
    hardened = sagman.InterClusterEdgeEnhance(graphs.trained_gcn(data), k=4)(data)
    torch.save(hardened.to_dict(), output_directory / "hardened.pt")


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]))
