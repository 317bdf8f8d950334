"""Small Lightning set-ups, importable by spawned processes."""

import lightning.pytorch
import pytorch_lightning
import torch
from torch.nn.functional import cross_entropy
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCN


class Steps:
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.frozen = torch.nn.BatchNorm1d(12).eval()
        self.gnn = GCN(12, 16, 2, 3, dropout=0.5, norm="batch_norm")

    def forward(self, x, edge_index):
        return self.gnn(self.frozen(x.to(self.dtype)), edge_index)

    def training_step(self, batch):
        self.log("distance_from_second", abs(self.current_epoch - 1.0), batch_size=1)
        return cross_entropy(self(batch.x, batch.edge_index), batch.y)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.05)


class Module(Steps, pytorch_lightning.LightningModule):
    pass


class UnifiedModule(Steps, lightning.pytorch.LightningModule):
    pass


def fails_once_trained(module, graph):
    return graph.x[:, :3] / (module.global_step == 0)


def trainer(folder, callbacks, package=pytorch_lightning, **options):
    checkpoints = isinstance(callbacks, list) and any(
        hasattr(c, "best_model_path") for c in callbacks
    )
    defaults = {
        "max_epochs": 3,
        "accelerator": "cpu",
        "logger": False,
        "enable_checkpointing": checkpoints,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return package.Trainer(default_root_dir=folder, callbacks=callbacks, **defaults | options)


def fit(folder, data, callbacks, module=None, ckpt_path=None, **options):
    module = Module() if module is None else module
    trainer(folder, callbacks, **options).fit(module, DataLoader([data] * 2), ckpt_path=ckpt_path)
    return module
