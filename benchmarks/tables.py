"""Figures that the benchmarks share, and their printing as Markdown for the docs."""

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from multiprocessing import get_context
from typing import Any

import numpy as np
from scipy.stats import spearmanr
from torch import Tensor

_TITLES = {
    **{name: name.title() for name in ("cora", "citeseer", "pubmed", "chameleon", "squirrel")},
    **{name: name.title() for name in ("actor", "texas", "minesweeper", "proteins")},
    **{name: name.upper() for name in ("bbbp", "esol", "imdb")},
    "cora_ml": "Cora-ML",
    "amazon_photo": "Amazon Photo",
    "coauthor_physics": "Coauthor Physics",
    "reddit_banned": "Reddit",
    "ppi_humloc": "Humloc",
    "lastfm": "Last.fm",
    "wordnet": "WordNet",
}


def timed(work: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    value = work(*args, **kwargs)
    return time.perf_counter() - start, value


def in_new_process(work: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *args).result()


def spearman(ranking: Tensor, truth: Tensor) -> float:
    """A constant ranking ranks nothing, and counts as 0."""
    return spearmanr(ranking, truth).statistic if ranking.max() > ranking.min() else 0.0


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], digits: int = 3) -> None:
    print()
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(_text(cell, digits) for cell in row) + " |", flush=True)


def _text(cell: object, digits: int) -> str:
    if isinstance(cell, float | np.floating):
        return "" if np.isnan(cell) else f"{cell:.{digits}f}"
    if isinstance(cell, int):
        return f"{cell:,}"
    return " ".join(_TITLES.get(word, word) for word in str(cell).split(" "))
