"""The callback loses no weights, and other callbacks judge weights by their own figures."""

import os
import signal
import subprocess
import sys
from datetime import timedelta

import pandas
import pytest
import torch
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint, WeightAveraging
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch_geometric.loader import DataLoader

from torch_geometric_sagman import SAGMANCallback, analyze

from .training import Module, fit, trainer

KEY = "sagman/mean_score"

pytestmark = pytest.mark.filterwarnings("ignore:Found 1 module", "ignore:Checkpoint directory")


class Validated(Module):
    def validation_step(self, batch): ...


def mean_score(path, data):
    return float(analyze(Module.load_from_checkpoint(path), data).score.mean())


@pytest.mark.parametrize(
    ("every_n_epochs", "saving", "options"),
    [
        (1, {}, {"check_val_every_n_epoch": 2}),
        (1, {}, {"val_check_interval": 0.5}),
        (1, {"save_on_train_epoch_end": False}, {}),
        (1, {"every_n_train_steps": 3}, {}),
        (2, {}, {}),
        (None, {}, {}),
    ],
)
def test_each_checkpoint_is_ranked_by_its_own_weights(
    tmp_path, data, every_n_epochs, saving, options
):
    checkpoint = ModelCheckpoint(monitor=KEY, save_top_k=-1, **saving)
    callbacks = [checkpoint, SAGMANCallback(data, every_n_epochs=every_n_epochs)]
    loader = DataLoader([data] * 2)
    trainer(tmp_path, callbacks, max_epochs=4, **options).fit(Validated(), loader, loader)
    assert len(checkpoint.best_k_models) >= 2
    for path, figure in checkpoint.best_k_models.items():
        assert float(figure) == pytest.approx(mean_score(path, data), rel=1e-4)


def test_early_stopping_sees_the_current_figure(tmp_path, data):
    stopping = EarlyStopping(KEY, mode="max", check_on_train_epoch_end=False)
    callback, loader = SAGMANCallback(data, every_n_epochs=1), DataLoader([data])
    trainer(tmp_path, [stopping, callback], max_epochs=2).fit(Validated(), loader, loader)
    assert stopping.best_score == max(score.mean() for score in callback.history.values())


def test_weights_that_could_not_be_scored_rank_last(tmp_path, data):
    def bad_once(module, graph):
        return module(graph.x, graph.edge_index) * (module.current_epoch != 1)

    checkpoint = ModelCheckpoint(monitor=KEY, mode="max", save_top_k=-1)
    with pytest.warns(UserWarning, match="Skipped"):
        fit(
            tmp_path,
            data,
            [SAGMANCallback(data, every_n_epochs=1, forward_fn=bad_once), checkpoint],
        )
    assert [float(each) > 0 for each in checkpoint.best_k_models.values()] == [True, False, True]


def test_a_checkpoint_by_the_clock_cannot_monitor_the_score(tmp_path, data):
    checkpoint = ModelCheckpoint(monitor=KEY, train_time_interval=timedelta(hours=1))
    with pytest.raises(ValueError, match="every_n_train_steps"):
        fit(tmp_path, data, [SAGMANCallback(data), checkpoint])


@pytest.mark.parametrize("periodic", [{}, {"monitor": "step", "mode": "max"}])
def test_the_best_weights_are_found_behind_a_periodic_checkpoint(tmp_path, data, periodic):
    callback = SAGMANCallback(data, weights="best")
    best = ModelCheckpoint(tmp_path / "best[1]", monitor="distance_from_second")
    fit(tmp_path, data, [ModelCheckpoint(**periodic), best, callback])
    assert callback.result.metadata["epochs"] == 2


@pytest.mark.parametrize("every_n_epochs", [None, 3])
def test_ctrl_c_during_the_last_scoring_leaves_the_weights(tmp_path, data, every_n_epochs):
    def interrupted(module, graph):
        if module.global_step:
            raise KeyboardInterrupt
        return graph.x[:, :3]

    module, handler = Module(), signal.getsignal(signal.SIGINT)
    callback = SAGMANCallback(data, every_n_epochs=every_n_epochs, forward_fn=interrupted)
    try:
        with pytest.raises(SystemExit), pytest.warns(UserWarning, match="sagman-weights.pt"):
            fit(tmp_path, data, [callback], module)
    finally:
        signal.signal(signal.SIGINT, handler)  # Lightning ignores it from then on.
    torch.testing.assert_close(torch.load(tmp_path / "sagman-weights.pt"), module.state_dict())


def test_the_weights_are_on_disk_while_they_are_scored_and_no_longer(tmp_path, data):
    def listing(module, graph):
        seen.append(sorted(os.listdir(tmp_path)))
        return graph.x[:, :3]

    seen = []
    (tmp_path / "sagman.html").write_text("mine")
    fit(tmp_path, data, [SAGMANCallback(data, forward_fn=listing, report=True)])
    assert seen[-1] == ["sagman-weights.pt", "sagman.html"]
    assert sorted(os.listdir(tmp_path)) == ["sagman-v1.html", "sagman-v1.pt", "sagman.html"]
    assert (tmp_path / "sagman.html").read_text() == "mine"


def test_sharded_weights_are_refused(tmp_path, model, data):
    from torch.distributed.fsdp import FSDPModule  # noqa: PLC0415

    class FSDPStrategy(SingleDeviceStrategy): ...

    with pytest.raises(ValueError, match="sharded"):
        fit(tmp_path, data, [SAGMANCallback(data)], strategy=FSDPStrategy())
    layer = model.convs[0]
    layer.__class__ = type("FSDPConv", (FSDPModule, type(layer)), {})  # As `fully_shard` does.
    with pytest.raises(ValueError, match="sharded"):
        analyze(model, data)


def test_an_empty_folder_is_not_taken_for_lightning(tmp_path):
    script = """
import importlib.machinery, importlib.util, sys
folder = importlib.machinery.ModuleSpec("lightning", None, is_package=True)
sys.modules["lightning"] = importlib.util.module_from_spec(folder)
from torch_geometric_sagman import SAGMANCallback
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("averager_first", [True, False])
@pytest.mark.parametrize("validates", [True, False])
def test_checkpoint_is_ranked_by_its_averaged_weights(data, tmp_path, averager_first, validates):
    checkpoint = ModelCheckpoint(tmp_path, monitor="sagman/mean_score", mode="max")
    callbacks = [WeightAveraging(), SAGMANCallback(data, passes=0)]
    module = Module()
    module.validation_step = lambda batch: None
    runner = trainer(tmp_path, [*callbacks[:: 1 if averager_first else -1], checkpoint])
    runner.fit(module, DataLoader([data] * 2), DataLoader([data]) if validates else None)
    saved = Module.load_from_checkpoint(checkpoint.best_model_path)
    expected = analyze(saved, data, passes=0).score.mean()
    torch.testing.assert_close(checkpoint.best_model_score, expected)


class Tripwire:
    """Counts how often it is unpickled."""

    num_loads = 0

    def __init__(self):
        self.payload = 1

    def __setstate__(self, state):
        Tripwire.num_loads += 1


class ScaledModule(Module):
    scale = 1.0

    def forward(self, x, edge_index):
        return self.scale * super().forward(x, edge_index)

    def on_save_checkpoint(self, checkpoint):
        checkpoint |= {"scale": 3.0, "extra": Tripwire()}
        checkpoint["state_dict"] = {f"saved.{k}": v for k, v in checkpoint["state_dict"].items()}

    def on_load_checkpoint(self, checkpoint):
        self.scale, state = checkpoint["scale"], checkpoint["state_dict"]
        checkpoint["state_dict"] = {key.removeprefix("saved."): state[key] for key in state}


def test_best_weights_run_the_load_hook_and_unpickle_no_object(data, tmp_path):
    checkpoint = ModelCheckpoint(tmp_path, monitor="distance_from_second")
    callback = SAGMANCallback(data, weights="best", passes=0)
    module = fit(tmp_path, data, [callback, checkpoint], ScaledModule())
    assert (Tripwire.num_loads, module.scale) == (0, 1)
    saved = ScaledModule.load_from_checkpoint(checkpoint.best_model_path, weights_only=False)
    torch.testing.assert_close(callback.result.score, analyze(saved, data, passes=0).score)


@pytest.mark.parametrize(("every_n_epochs", "expected_rows"), [(None, 1), (1, 3), (2, 2)])
def test_each_scoring_is_logged_once(data, tmp_path, every_n_epochs, expected_rows):
    logger, callback = CSVLogger(tmp_path), SAGMANCallback(data, every_n_epochs=every_n_epochs)
    fit(tmp_path, data, [callback], logger=logger)
    frame = pandas.read_csv(f"{logger.log_dir}/metrics.csv")
    assert frame["sagman/mean_score"].count() == expected_rows
