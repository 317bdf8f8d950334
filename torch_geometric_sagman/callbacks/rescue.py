"""Keep trained weights on disk while work that may fail stands between them and the user."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pytorch_lightning import LightningModule

from .._support.files import remove_file
from .._support.records import save_tensors
from ..errors import ScoringError
from .trainers import unused_stem


class Rescue:
    """A copy of the module's state dict. Rank 0 alone writes it, and waits for no other."""

    def __init__(self, module: LightningModule, folder: str, name: str) -> None:
        self._module, self._folder, self._name = module, folder, name
        self._path: str | None = None

    def save(self) -> str:
        """Write the file unless it is there, and say where the weights are."""
        if not self._module.trainer.is_global_zero:
            return f"Rank 0 saves the trained weights in {self._folder}."
        if self._path is None:
            try:
                path = unused_stem(self._folder, f"{self._name}-weights", ".pt") + ".pt"
                save_tensors(self._module.state_dict(), path)
            except Exception as error:
                return f"The module still has its weights, but saving them failed: {error!r}."
            self._path = path
        return f"The trained weights are intact, and their state dict is saved in {self._path}."

    @contextmanager
    def if_interrupted(self) -> Iterator[None]:
        try:
            yield
        except (KeyboardInterrupt, SystemExit):
            warnings.warn(f"Scoring was interrupted. {self.save()}", stacklevel=1)
            raise

    @contextmanager
    def throughout(self) -> Iterator[None]:
        """Saved beforehand, the weights outlive even a process that is killed for its memory."""
        with self.if_interrupted():
            self.save()
            try:
                yield
            except Exception as error:
                raise ScoringError(
                    f"Scoring failed after training had finished: {error!r}. {self.save()}"
                ) from error
        if self._path is not None:
            with suppress(OSError):
                remove_file(self._path)
