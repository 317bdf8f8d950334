"""The Lightning callback."""

import math
import os
import warnings
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any, Literal

from pytorch_lightning import LightningModule, Trainer
from torch import Tensor
from typing_extensions import Unpack

from .._support.checks import check_integer, check_number, check_option
from .._support.files import check_writable
from .._support.limits import MAX_PASSES
from ..causes.result import Counterfactual
from ..config import SAGMANConfig, config_or_default
from ..graphs.accepting import Graphs
from ..graphs.rows import Device
from ..running.drawing import Perturbations, by_name
from ..running.predictor import ModelOptions
from ..scoring.analysis import DEFAULT_PASSES
from ..scoring.result import StabilityResult
from .checkpoints import (
    Moment,
    best_ranker,
    check_foreseeable,
    get_weight_averagers,
    is_about_to_look,
    load_best_checkpoint,
    move_after_weight_averagers,
    show_figures,
    watchers_of,
)
from .monitor import Monitor
from .rescue import Rescue
from .trainers import (
    EitherCallback,
    ParentNote,
    across_trainer_ranks,
    borrowed_state,
    check_strategy,
    data_of,
    is_trial_run,
    on_rank_zero,
    on_training_device,
    output_folder,
    rank_zero_buffers,
    unused_stem,
    use_checkpoint,
)

_STATE_VERSION = 1


class SAGMANCallback(EitherCallback):
    """Score the nodes when a fit ends, and optionally along the way, without affecting it.

    It works with the trainers of both `pytorch_lightning` and `lightning.pytorch`. Under DDP,
    the ranks share the work and each receives the result.

    Args:
        data: The whole graph, or graphs; by default the datamodule's `data`, or its validation
            dataset or links.
        weights: Score the `"last"` weights, or the `"best"` ones of a `ModelCheckpoint` that
            has a `monitor`. The module keeps its last weights either way.
        every_n_epochs: Also score after every so many epochs, and keep those scores.
        perturbations: A callable from `Data` to `Data`, a list of them, or a dict by name.
            Each scoring logs their KLD and cosine on the most and least stable nodes.
        fraction: The share of nodes in each of those two groups.
        draws: Forward passes for each perturbation. Every scoring uses the same draws.
        val_mask: The rows on which to log the accuracy under the standard perturbation; by
            default `data.val_mask`.
        path: The file to write. By default a new `sagman.pt` in `trainer.log_dir`, numbered
            if that name is taken.
        report: Also write an HTML report, named like the file. Needs the `report` extra.
        name: Prefixes the logged keys and names the file; tells two callbacks apart.
        passes, config, device, progress, options: As in `analyze`. `forward_fn` receives the
            `LightningModule`.

    Attributes:
        result: The `StabilityResult` of the last fit, or `None` before one has ended.
        result_path: Where it was written.
        history: `score` by the number of epochs completed. Checkpoints carry it.
    """

    def __init__(
        self,
        data: Graphs | None = None,
        *,
        weights: Literal["last", "best"] = "last",
        every_n_epochs: int | None = None,
        perturbations: Perturbations = (),
        fraction: float = 0.01,
        draws: int = 4,
        val_mask: Tensor | None = None,
        passes: int = DEFAULT_PASSES,
        path: str | os.PathLike[str] | None = None,
        report: bool = False,
        name: str = "sagman",
        config: SAGMANConfig | None = None,
        device: Device = None,
        progress: bool = True,
        **options: Unpack[ModelOptions],
    ) -> None:
        if every_n_epochs is not None:
            every_n_epochs = check_integer("every_n_epochs", every_n_epochs, minimum=1)
        self.data = data
        self.weights = check_option("weights", weights, ("last", "best"))
        self.every_n_epochs = every_n_epochs
        self.path = None if path is None else os.fspath(path)
        self.name = name
        # Imported now, so that a missing matplotlib shows before training.
        self._write_report = import_module("..report", __package__).write_report if report else None
        self.progress = progress
        self._monitor = Monitor(
            config=config_or_default(config),
            options=options,
            device=device,
            perturbations=by_name(perturbations),
            fraction=check_number("fraction", fraction, maximum=1, positive=True),
            draws=check_integer("draws", draws, 1, MAX_PASSES),
            passes=check_integer("passes", passes, 0, MAX_PASSES),
            val_mask=val_mask,
        )
        self._result: StabilityResult | None = None
        self._result_path: str | None = None
        self._history: dict[int, Tensor] = {}
        self._checked = False
        self._last_logged: dict[str, Any] = {}
        self._folder = ""
        # The scoring of the weights as they are now; `None` in the list if it failed.
        self._current: list[StabilityResult | None] = []
        self._note = ParentNote()

    @property
    def result(self) -> StabilityResult | None:
        self._collect_from_workers()
        return self._result

    @property
    def result_path(self) -> str | None:
        self._collect_from_workers()
        return self._result_path

    @property
    def history(self) -> dict[int, Tensor]:
        self._collect_from_workers()
        return self._history

    @property
    def state_key(self) -> str:
        return self._generate_state_key(name=self.name, weights=self.weights)

    def state_dict(self) -> dict[str, Any]:
        if self.every_n_epochs is None:
            return {}
        return {"format_version": _STATE_VERSION, "history": dict(self.history)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._history = {epoch: score.cpu() for epoch, score in state_dict["history"].items()}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":
            check_strategy(trainer)
            move_after_weight_averagers(trainer, self)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Surface mistakes now, not after hours of training."""
        self._collect_from_workers()
        self._result = self._result_path = None
        self._last_logged = {}
        self._checked = False
        if is_trial_run(trainer):
            return
        if self.weights == "best":
            best_ranker(trainer)
        watchers = watchers_of(trainer, self.name)
        check_foreseeable(watchers)
        self._monitor.keep_manifolds = bool(self.every_n_epochs or watchers)
        self._folder = output_folder(trainer)
        path = self.path or os.path.join(self._folder, f"{self.name}.pt")
        on_rank_zero(trainer, partial(check_writable, path))

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        done = trainer.current_epoch
        self._history = {epoch: score for epoch, score in self._history.items() if epoch <= done}

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """The trial pass waits until now, as the module's own hooks may have to prepare it."""
        if not self._checked:
            watched = {each.monitor for each in watchers_of(trainer, self.name)}
            needs_validation = f"{self.name}/perturbed_val_accuracy" in watched
            with across_trainer_ranks(trainer):
                self._monitor.check(pl_module, self._find_data(trainer), needs_validation)
            self._checked = True

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self._current.clear()
        self._last_logged = {}
        self._observe(trainer, pl_module, "batch")

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Checkpoints and early stopping come after this hook, in whatever order they are listed.
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._observe(trainer, pl_module, "validation")

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if get_weight_averagers(trainer):
            # The average may have been updated since the validation.
            self._current.clear()
        self._observe(trainer, pl_module, "epoch")
        self._current.clear()

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Not `on_train_end`: weight averaging may still change the weights after that.
        if is_trial_run(trainer):
            return
        try:
            with Rescue(pl_module, self._folder, self.name).throughout():
                self._result, causes = self._score_fit(trainer, pl_module)
                self._result_path = on_rank_zero(
                    trainer, partial(self._publish, self._result, causes)
                )
        finally:
            self._monitor.manifolds.clear()
            self._current.clear()

    def _observe(self, trainer: Trainer, module: LightningModule, moment: Moment) -> None:
        """Score if the history is due, or if another callback is about to judge these weights."""
        epochs, watchers = trainer.current_epoch + 1, watchers_of(trainer, self.name)
        is_watched = any(is_about_to_look(trainer, each, moment) for each in watchers)
        # A checkpoint that is saved after the epoch's last batch should carry its history.
        ends_epoch = moment == "epoch" or (is_watched and trainer.is_last_batch)
        is_due = ends_epoch and bool(self.every_n_epochs and epochs % self.every_n_epochs == 0)
        if is_trial_run(trainer) or not (is_due or is_watched):
            return
        if not self._current:
            self._current.append(self._score_in_training(trainer, module))
        (result,) = self._current
        show_figures(trainer, watchers, None if result is None else result.metadata)
        if result is not None and is_due:
            self._history[epochs] = result.score
            if moment == "epoch":
                module.log_dict(result.metadata, sync_dist=True, batch_size=1)  # type: ignore[arg-type]
                self._last_logged = result.metadata

    def _find_data(self, trainer: Trainer) -> Graphs:
        data = data_of(getattr(trainer, "datamodule", None)) if self.data is None else self.data
        if data is None:
            raise ValueError(
                "SAGMANCallback has no graph to score. Pass it as `SAGMANCallback(data)`, "
                "or fit with a datamodule that has a `data` attribute."
            )
        return data

    def _score(self, trainer: Trainer, module: LightningModule) -> StabilityResult:
        with across_trainer_ranks(trainer):
            progress = self.progress and trainer.is_global_zero
            result = self._monitor.score(module, self._find_data(trainer), progress)
        logged = {f"{self.name}/{key}": value for key, value in result.metadata.items()}
        return replace(result, metadata=logged)

    def _score_in_training(
        self, trainer: Trainer, module: LightningModule
    ) -> StabilityResult | None:
        try:
            with Rescue(module, self._folder, self.name).if_interrupted():
                state = rank_zero_buffers(trainer, module)
                for averager in get_weight_averagers(trainer):
                    # Checkpoints store the averaged weights.
                    average = averager._average_model.module
                    state = average.state_dict() | rank_zero_buffers(trainer, average)
                with borrowed_state(module, state):
                    return self._score(trainer, module)
        except Exception as error:
            # A young model can be constant, and memory can run short. Neither should end training.
            warnings.warn(
                f"Skipped scoring at epoch {trainer.current_epoch}: {error!r}", stacklevel=1
            )
            return None

    def _score_fit(
        self, trainer: Trainer, module: LightningModule
    ) -> tuple[StabilityResult, list[Counterfactual]]:
        if self.weights == "best":
            checkpoint = on_rank_zero(trainer, partial(load_best_checkpoint, trainer))
            epochs = int(checkpoint["epoch"]) + 1
            weights = use_checkpoint(module, checkpoint)
        else:
            epochs = trainer.current_epoch
            weights = borrowed_state(module, rank_zero_buffers(trainer, module))
        with on_training_device(trainer, module), weights:
            result, causes = self._score(trainer, module), []
            if self._write_report and trainer.is_global_zero:
                causes = self._monitor.causes(module, self._find_data(trainer), result)
        # The last epoch may have logged the scores of these very weights.
        is_logged = self._last_logged.keys() == result.metadata.keys() and all(
            math.isclose(value, result.metadata[key], rel_tol=1e-3)  # type: ignore[arg-type]
            for key, value in self._last_logged.items()
        )
        for logger in trainer.loggers:
            if not is_logged:
                logger.log_metrics(result.metadata, step=trainer.global_step)  # type: ignore[arg-type]
            logger.save()
        metadata = result.metadata | {"weights": self.weights, "epochs": epochs}
        return replace(result, history=dict(self._history), metadata=metadata), causes

    def _publish(self, result: StabilityResult, causes: list[Counterfactual]) -> str:
        path = self.path or unused_stem(self._folder, self.name, ".pt", ".html") + ".pt"
        result.save(path)
        self._note.leave(path)
        if self._write_report:
            self._write_report(result, f"{path.removesuffix('.pt')}.html", causes=causes)
        return path

    def _collect_from_workers(self) -> None:
        if path := self._note.take():
            self._result, self._result_path = StabilityResult.load(path), path
            self._history = dict(self._result.history)
