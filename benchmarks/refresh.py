"""Measure every published figure again, and write it into the manual. This takes hours."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from . import collection, pages
from .pages import ROOT


def refresh_figures(page: Path, command: str) -> None:
    module, *arguments = command.split()
    program = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
    printed = subprocess.check_output(
        program, cwd=ROOT, env=os.environ | {"PYTHONUTF8": "1"}, encoding="utf-8"
    )
    # The README only quotes tables that have their own commands.
    caption = "" if page.name == "README.md" else f"\nMade by `python -m benchmarks.{command}`."
    pages.set_figures(page, command, printed + caption)


def refresh_output(page: Path) -> None:
    """Its code runs in a folder of its own, from which the pictures are taken."""
    with tempfile.TemporaryDirectory() as folder:
        collection.copy_planetoid(Path(folder, "data"))
        os.chdir(folder)
        try:
            pages.set_output(page)
        finally:
            os.chdir(ROOT)
        for picture in Path(folder).glob("*.png"):
            shutil.copy(picture, ROOT / "docs" / "images")


def jobs() -> Iterator[tuple[str, Callable[[], None]]]:
    for page in pages.PAGES:
        if pages.shows_output(page):
            yield f"{page.stem}: output", partial(refresh_output, page)
        for command in pages.figures_of(page):
            yield f"{page.stem}: {command}", partial(refresh_figures, page, command)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a pattern for the names of the jobs")
    parser.add_argument("--list", action="store_true", help="print those names and stop")
    args = parser.parse_args()
    chosen = {name: job for name, job in jobs() if re.search(args.only, name)}
    if not chosen:
        parser.error(f"no job matches {args.only!r}; --list names them")
    failed = []
    for name, job in chosen.items():
        print(name, flush=True)
        try:
            if not args.list:
                job()
        except subprocess.CalledProcessError:
            failed.append(name)
    if failed:
        raise SystemExit(f"These failed, and keep their old figures: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
