"""Serve the callbacks that judge weights by a logged figure, and read the best checkpoint."""

from typing import Any, Literal

import torch
from pytorch_lightning import Trainer

from .._support.records import load_checkpoint

Moment = Literal["batch", "validation", "epoch"]

# Lightning's way to keep the latest few checkpoints is to monitor one of these.
_CLOCKS = (None, "step", "epoch", "global_step")


def best_ranker(trainer: Trainer) -> Any:
    """The first `ModelCheckpoint` that monitors something, preferring a figure to a clock."""
    rankers: list[Any] = [
        each for each in trainer.checkpoint_callbacks if getattr(each, "monitor", None)
    ]
    if not rankers:
        raise ValueError(
            "`weights='best'` needs to know what is best. "
            "Add `ModelCheckpoint(monitor=...)` to the trainer's callbacks."
        )
    return min(rankers, key=lambda each: each.monitor in _CLOCKS)


def load_best_checkpoint(trainer: Trainer) -> dict[str, Any]:
    """Return the best checkpoint without its optimizer states. No object is unpickled."""
    path = best_ranker(trainer).best_model_path
    if not path:
        raise ValueError(
            "`weights='best'` found no checkpoint: training ended before one was saved."
        )
    return load_checkpoint(path) | {"optimizer_states": []}


def get_weight_averagers(trainer: Trainer) -> list[Any]:
    """Return the `WeightAveraging` callbacks, of either Lightning package."""
    return [
        callback
        for callback in trainer.callbacks  # type: ignore[attr-defined]
        if any(cls.__name__ == "WeightAveraging" for cls in type(callback).__mro__)
    ]


def move_after_weight_averagers(trainer: Trainer, callback: Any) -> None:
    """Reorder `trainer.callbacks`, so that the average is up to date in the hooks of `callback`."""
    callbacks = list(trainer.callbacks)  # type: ignore[attr-defined]
    last_index = max(map(callbacks.index, [callback, *get_weight_averagers(trainer)]))
    callbacks.insert(last_index, callbacks.pop(callbacks.index(callback)))
    trainer.callbacks = callbacks  # type: ignore[attr-defined]


def watchers_of(trainer: Trainer, name: str) -> list[Any]:
    """The checkpoint and early-stopping callbacks that monitor a key logged under `name`."""
    candidates: list[Any] = [*trainer.checkpoint_callbacks, *trainer.early_stopping_callbacks]
    return [each for each in candidates if str(getattr(each, "monitor", "")).startswith(f"{name}/")]


def check_foreseeable(watchers: list[Any]) -> None:
    for watcher in watchers:
        if getattr(watcher, "_train_time_interval", None):
            raise ValueError(
                f"A checkpoint that is saved by the clock cannot monitor {watcher.monitor!r}, as "
                "its weights would not be scored. Use `every_n_train_steps` or `every_n_epochs`."
            )


def is_about_to_look(trainer: Trainer, watcher: Any, moment: Moment) -> bool:
    """Whether `watcher` reads its figure at the end of this batch, validation or epoch."""
    if watcher in trainer.early_stopping_callbacks:
        return moment == ("epoch" if watcher._check_on_train_epoch_end else "validation")
    if moment == "batch":
        steps = watcher._every_n_train_steps
        return steps > 0 and trainer.global_step % steps == 0
    usual = "epoch" if watcher._should_save_on_train_epoch_end(trainer) else "validation"
    epochs = watcher.every_n_epochs
    return moment == usual and epochs > 0 and (trainer.current_epoch + 1) % epochs == 0


def show_figures(trainer: Trainer, watchers: list[Any], figures: dict[str, Any] | None) -> None:
    """Weights that could not be scored rank last. NaN would make `EarlyStopping` end the fit."""
    if figures is None:
        worst = torch.finfo(torch.float32).max
        figures = {each.monitor: worst if each.mode == "min" else -worst for each in watchers}
    trainer.callback_metrics.update({key: torch.tensor(value) for key, value in figures.items()})
