"""Show results as text or HTML, and hand them to pandas or a spreadsheet."""

import csv
import io
import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor

if TYPE_CHECKING:
    import pandas

Columns = Mapping[str, Tensor | list[Any]]

_FORMULA_STARTS = ("=", "+", "-", "@")


class Table(NamedTuple):
    """The first column is aligned left and the others right."""

    header: list[str]
    rows: list[list[str]]

    def text(self) -> str:
        first, *widths = (max(map(len, each)) for each in zip(self.header, *self.rows, strict=True))
        return "\n".join(
            "  ".join([label.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
            for label, *cells in [self.header, *self.rows]
        )

    def html(self) -> str:
        def row(tag: str, cells: list[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

        body = "".join(row("td", cells) for cells in self.rows)
        return f"<table><thead>{row('th', self.header)}</thead><tbody>{body}</tbody></table>"


class Tabular:
    """A result that prints, shows in a notebook and converts to a frame."""

    def _sections(self) -> list[str | Table]:
        raise NotImplementedError

    def _columns(self) -> Columns:
        raise NotImplementedError

    def to_frame(self) -> "pandas.DataFrame":
        """Return a pandas frame, indexed by its first column. Needs the `report` extra."""
        return frame_of(self._columns())

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as values that `json.dumps` accepts. NaN becomes `None`."""
        return _convert_fields(self)

    def __repr__(self) -> str:
        return "\n\n".join(
            each if isinstance(each, str) else each.text() for each in self._sections()
        )

    def _repr_html_(self) -> str:
        return html_of(self._sections())


def to_plain_values(value: Any) -> Any:
    """Convert `value` recursively to dicts, lists, strings, finite numbers, bools and `None`."""
    if hasattr(value, "to_dict"):
        value = value.to_dict()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    elif is_dataclass(value):
        return _convert_fields(value)
    if isinstance(value, Mapping):
        return {str(key): to_plain_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain_values(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _convert_fields(instance: Any) -> dict[str, Any]:
    """Fields with `repr=False` are internal, and are omitted."""
    names = [field.name for field in fields(instance) if field.repr]
    return {name: to_plain_values(getattr(instance, name)) for name in names}


def html_of(sections: list[str | Table]) -> str:
    return "\n".join(
        "<p>" + escape(each).replace("\n", "<br>") + "</p>"
        if isinstance(each, str)
        else each.html()
        for each in sections
    )


def table_of(columns: Columns) -> Table:
    cells = (
        [figure(each) if isinstance(each, float) else str(each) for each in row]
        for row in _rows(columns)
    )
    return Table([name.replace("_", " ") for name in columns], list(cells))


def frame_of(columns: Columns) -> "pandas.DataFrame":
    import pandas  # noqa: PLC0415

    plain = {
        name: each.numpy() if isinstance(each, Tensor) else each for name, each in columns.items()
    }
    return pandas.DataFrame(plain).set_index(next(iter(columns)))


def csv_of(columns: Columns) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
        return f"'{cell}" if is_formula else cell

    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([list(columns), *(map(as_text, row) for row in _rows(columns))])
    return text.getvalue().encode("utf-8-sig")


def figure(value: float, form: str = ".3g") -> str:
    return "-" if math.isnan(value) else format(value, form)


def _rows(columns: Columns) -> list[tuple[Any, ...]]:
    lists = (each.tolist() if isinstance(each, Tensor) else each for each in columns.values())
    return list(zip(*lists, strict=True))
