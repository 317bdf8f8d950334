import csv
import subprocess
import sys
from pathlib import Path

import lightning.pytorch
import pytest
import pytorch_lightning
import torch
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from torch_geometric.data.lightning import LightningNodeData
from torch_geometric.nn import GCN

from torch_geometric_sagman import (
    DICE,
    GaussianFeatureNoise,
    SAGMANCallback,
    ScoringError,
    StabilityResult,
    StandardPerturbation,
    analyze,
    cosine_stability,
    kld_stability,
)

from . import reference
from .training import Module, UnifiedModule, fails_once_trained, fit, trainer

pytestmark = pytest.mark.filterwarnings("ignore:Found 1 module", "ignore:Checkpoint directory")


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize(
    ("package", "module"), [(pytorch_lightning, Module), (lightning.pytorch, UnifiedModule)]
)
def test_it_scores_the_final_weights_under_both_packages(tmp_path, data, package, module, bare):
    callback = SAGMANCallback(data)
    assert callback.result is None
    callbacks = (
        callback if bare else [callback, package.callbacks.EarlyStopping("distance_from_second")]
    )
    trained = fit(tmp_path, data, callbacks, module(), package=package)
    assert torch.equal(callback.result.score, analyze(trained, data).score)
    assert torch.equal(StabilityResult.load(tmp_path / "sagman.pt").score, callback.result.score)


@pytest.mark.filterwarnings("ignore:You passed in a `val_dataloader`")
def test_it_finds_the_graph_in_a_datamodule(tmp_path, data):
    callback, module = SAGMANCallback(), UnifiedModule()
    trainer(tmp_path, [callback], lightning.pytorch).fit(
        module, LightningNodeData(data, loader="full")
    )
    assert torch.equal(callback.result.score, analyze(module, data).score)
    assert "manifold" not in data


def test_training_is_bit_identical(tmp_path, data):
    plain, state = fit(tmp_path, data, []), torch.get_rng_state()
    observed = fit(tmp_path, data, [SAGMANCallback(data, every_n_epochs=1)])
    assert_same_weights(plain, observed)
    assert torch.equal(torch.get_rng_state(), state)
    assert [m.training for m in observed.modules()] == [m.training for m in plain.modules()]


def test_history_and_logs(tmp_path, data):
    callback, logger = SAGMANCallback(data, every_n_epochs=2), CSVLogger(tmp_path)
    fit(tmp_path, data, [callback], max_epochs=5, logger=logger)
    assert list(callback.history) == list(callback.result.history) == [2, 4]
    assert torch.equal(
        callback.history[2], analyze(fit(tmp_path, data, [], max_epochs=2), data).score
    )
    assert callback.result.diagnostics.reused_manifold
    assert Path(callback.result_path) == Path(logger.log_dir, "sagman.pt")

    with open(Path(logger.log_dir, "metrics.csv")) as file:
        logged = [float(row["sagman/mean_score"]) for row in csv.DictReader(file)]
    scores = [*callback.history.values(), callback.result.score]
    assert logged == pytest.approx([float(score.mean()) for score in scores])


def test_perturbations_are_logged_for_both_groups(tmp_path, data):
    noise, logger = GaussianFeatureNoise(0.5, seed=1), CSVLogger(tmp_path)
    callback = SAGMANCallback(
        data, every_n_epochs=2, perturbations=[noise, DICE(rate=0.2)], fraction=0.1, draws=1
    )
    module = fit(tmp_path, data, [callback], logger=logger)
    assert_same_weights(module, fit(tmp_path, data, []))

    outputs = [module.eval()(graph.x, graph.edge_index) for graph in (data, noise(data))]
    with open(Path(logger.log_dir, "metrics.csv")) as file:
        periodic, final = csv.DictReader(file)
    assert float(periodic["sagman/DICE/kld_unstable"]) > 0
    for key, measure, pick in [
        ("kld_unstable", kld_stability, callback.result.most_unstable),
        ("cosine_stable", cosine_stability, callback.result.most_stable),
    ]:
        logged = float(final[f"sagman/GaussianFeatureNoise/{key}"])
        assert logged == pytest.approx(measure(*outputs, pick(0.1)).item())


def test_best_weights_are_scored_and_last_ones_kept(tmp_path, data):
    callback = SAGMANCallback(data, weights="best")
    module = fit(tmp_path, data, [callback, ModelCheckpoint(monitor="distance_from_second")])
    assert torch.equal(
        callback.result.score, analyze(fit(tmp_path, data, [], max_epochs=2), data).score
    )
    assert callback.result.metadata.items() >= {"weights": "best", "epochs": 2}.items()
    assert_same_weights(module, fit(tmp_path, data, []))


def test_history_survives_resuming_but_not_a_new_fit(tmp_path, data):
    first, checkpoint = SAGMANCallback(data, every_n_epochs=1), ModelCheckpoint()
    fit(tmp_path, data, [first, checkpoint], max_epochs=2)
    assert first.state_key in torch.load(checkpoint.best_model_path, weights_only=True)["callbacks"]

    second = SAGMANCallback(data, every_n_epochs=1)
    fit(
        tmp_path,
        data,
        [second, ModelCheckpoint()],
        ckpt_path=checkpoint.best_model_path,
        max_epochs=4,
    )
    assert list(second.history) == [1, 2, 3, 4]
    assert torch.equal(second.history[1], first.history[1])
    assert list(StabilityResult.load(first.result_path).history) == [1, 2]

    fit(tmp_path, data, [second], max_epochs=1)
    assert list(second.history) == [1]


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true", "64-true"])
def test_other_precisions(tmp_path, data, precision):
    callback = SAGMANCallback(data, every_n_epochs=2)
    module = fit(tmp_path, data, [callback], precision=precision)
    assert reference.rho(callback.result.score, analyze(module.float(), data).score) > 0.9


def test_a_trial_run_is_not_scored(tmp_path, data):
    callback = SAGMANCallback(data, every_n_epochs=1)
    fit(tmp_path, data, [callback], fast_dev_run=True)
    assert (callback.result, callback.history) == (None, {})


@pytest.mark.parametrize(("factor", "cause"), [(0, "constant"), (torch.nan, "NaN")])
def test_a_bad_epoch_does_not_stop_training(tmp_path, data, factor, cause):
    def bad_once(module, graph):
        return module(graph.x, graph.edge_index) * (factor if module.current_epoch == 1 else 1)

    callback = SAGMANCallback(data, every_n_epochs=1, forward_fn=bad_once)
    with pytest.warns(UserWarning, match=cause):
        fit(tmp_path, data, [callback])
    assert list(callback.history) == [1, 3]


def test_a_failure_at_the_end_leaves_weights_and_checkpoints(tmp_path, data):
    callback = SAGMANCallback(data, weights="best", forward_fn=fails_once_trained)
    module, checkpoint = Module(), ModelCheckpoint(monitor="distance_from_second")
    with pytest.raises(ScoringError, match=r"NaN.*sagman-weights\.pt"):
        fit(tmp_path, data, [callback, checkpoint], module)
    rescued = Module()
    rescued.load_state_dict(torch.load(tmp_path / "sagman-weights.pt"))
    best = Module.load_from_checkpoint(checkpoint.best_model_path)
    for kept, epochs in [(module, 3), (rescued, 3), (best, 2)]:
        assert_same_weights(kept, fit(tmp_path, data, [], max_epochs=epochs))


def test_a_module_may_finish_setting_itself_up_in_its_hooks(tmp_path, data):
    class Late(Module):
        def on_train_start(self):
            self.scale = 2

        def forward(self, x, edge_index):
            return self.scale * super().forward(x, edge_index)

    module = fit(tmp_path, data, [callback := SAGMANCallback(data)], Late())
    assert torch.equal(callback.result.score, analyze(module, data).score)


def test_lazy_layers_are_left_for_training_to_fill(tmp_path, data):
    def lazy():
        module = Module()
        module.gnn = GCN(-1, 16, 2, 3)
        return module

    observed = fit(tmp_path, data, [SAGMANCallback(data)], lazy())
    assert_same_weights(observed, fit(tmp_path, data, [], lazy()))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda data: SAGMANCallback(), "no graph"),
        (lambda data: SAGMANCallback(data, weights="best"), "monitor"),
        (lambda data: SAGMANCallback(data, weights="first"), "`weights`"),
        (lambda data: SAGMANCallback(data, every_n_epochs=0), "`every_n_epochs`"),
        (lambda data: SAGMANCallback(data, perturbations=DICE(count=10**9)), "Cannot add"),
        (lambda data: SAGMANCallback(data, path="."), "`path`"),
        (lambda data: SAGMANCallback(data, path=f"{__file__}/sagman.pt"), "test_callbacks"),
        (lambda data: SAGMANCallback(data, forward_fn=lambda _, graph: graph.x[1:]), "one row"),
        (lambda data: SAGMANCallback(data, return_type="probs"), "declared as"),
        (lambda data: SAGMANCallback(data.clone().update({"x": data.x / 0})), "`data.x`"),
    ],
)
def test_mistakes_surface_before_training(tmp_path, data, make, message):
    module = Module()
    with pytest.raises((ValueError, OSError), match=message):
        fit(tmp_path, data, [make(data)], module)
    assert_same_weights(module, Module())


def test_spawned_ranks_return_the_result_to_their_parent(tmp_path, data):
    callback = SAGMANCallback(data, every_n_epochs=1)
    callbacks = [callback, ModelCheckpoint(monitor="sagman/model_score")]
    module = fit(tmp_path, data, callbacks, strategy="ddp_spawn", devices=2)
    assert reference.rho(callback.result.score, analyze(module, data).score) > 0.999
    assert list(callback.history) == [1, 2, 3]
    assert [path.name for path in tmp_path.glob("*.pt")] == ["sagman.pt"]


def test_every_rank_gets_the_result_or_the_error(tmp_path):
    command = [sys.executable, "-m", "tests.two_ranks", tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True, timeout=180)
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in range(2))
    assert torch.equal(first["score"], second["score"])
    assert "NaN" in first["error"]
    assert "NaN" in second["error"]


def test_the_figure_to_monitor_does_not_favour_the_untrained_model(tmp_path, data):
    data.val_mask = torch.arange(300) % 2 == 0
    best = ModelCheckpoint(tmp_path, monitor="sagman/perturbed_val_accuracy", mode="max")
    callback = SAGMANCallback(data, weights="best", draws=30)
    module = fit(tmp_path, data, [best, callback], max_epochs=6).eval()
    figures = callback.result.metadata
    assert figures["epochs"] > 2
    assert figures["sagman/mean_flip_probability"] == pytest.approx(
        callback.result.flip_probability.mean().item()
    )

    module.load_state_dict(torch.load(best.best_model_path)["state_dict"])
    draws = map(StandardPerturbation(seed=1), [data] * 100)
    right = torch.stack([module(each.x, each.edge_index).argmax(1) == data.y for each in draws])
    expected = right[:, data.val_mask].float().mean().item()
    assert figures["sagman/perturbed_val_accuracy"] == pytest.approx(expected, abs=0.02)


def test_monitoring_accuracy_without_validation_nodes_fails_before_training(tmp_path, data):
    best = ModelCheckpoint(tmp_path, monitor="sagman/perturbed_val_accuracy", mode="max")
    with pytest.raises(ValueError, match="`val_mask`"):
        fit(tmp_path, data, [best, SAGMANCallback(data)], module := Module())
    assert module.global_step == 0
