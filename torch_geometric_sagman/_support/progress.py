"""Time the stages of a job, and show a bar once it has run for a while."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")

_SILENT_SECONDS = 2.0


def progress_bar(total: int | None, description: str, show: bool) -> "tqdm[Any]":
    return tqdm(
        total=total,
        desc=description,
        # `None` shows it in a terminal or a notebook, and keeps it out of a log.
        disable=None if show else True,
        delay=_SILENT_SECONDS,
        miniters=0,
        leave=False,
    )


class Stages:
    """Records the seconds spent in each named stage, and moves a bar along if it has one."""

    def __init__(self, bar: "tqdm[Any] | None" = None) -> None:
        self.seconds: dict[str, float] = {}
        self._bar = bar

    def refresh(self) -> None:
        """Let the bar appear, and its clock run, in the middle of a long stage."""
        if self._bar is not None:
            self._bar.update(0)

    def refreshing(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            self.refresh()
            yield item

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        if self._bar is not None:
            self._bar.set_postfix_str(name, refresh=False)
            self._bar.update(min(len(self.seconds), 1))
        start = time.perf_counter()
        yield
        self.seconds[name] = time.perf_counter() - start
