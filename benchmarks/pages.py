"""The parts of the manual that programs write: tables of figures, and what its code prints."""

import io
import re
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
# The README comes last, as it quotes the others.
PAGES = [*sorted(ROOT.glob("docs/**/*.md")), ROOT / "README.md"]

_FIGURES = re.compile(r"(<!-- figures: (.+?) -->\n)(.*?)(<!-- end -->)", re.DOTALL)
_CODE = re.compile(r"(```python\n(.*?)```\n)(\n```text\n.*?```\n)?", re.DOTALL)


def figures_of(page: Path) -> dict[str, str]:
    """What the page shows of each benchmark, by its module and arguments."""
    return {each[2]: each[3].strip() for each in _FIGURES.finditer(page.read_text("utf-8"))}


def set_figures(page: Path, command: str, figures: str) -> None:
    def replaced(found: re.Match[str]) -> str:
        return f"{found[1]}\n{figures.strip()}\n\n{found[4]}" if found[2] == command else found[0]

    _rewrite(page, lambda text: _FIGURES.sub(replaced, text))


def shows_output(page: Path) -> bool:
    return any(each[3] for each in _CODE.finditer(page.read_text("utf-8")))


def with_output(text: str, names: dict[str, Any]) -> str:
    """Run the Python blocks in order. A text block after one becomes what that printed."""

    def run(found: re.Match[str]) -> str:
        with redirect_stdout(io.StringIO()) as printed:
            exec(found[2], names)
        return f"{found[1]}\n```text\n{printed.getvalue()}```\n" if found[3] else found[1]

    return _CODE.sub(run, text)


def set_output(page: Path) -> None:
    _rewrite(page, lambda text: with_output(text, {}))


def _rewrite(page: Path, change: Callable[[str], str]) -> None:
    page.write_text(change(page.read_text("utf-8")), "utf-8")
