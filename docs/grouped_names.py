"""A Griffe extension for docstrings that describe several names at once, as in `a, b: ...`."""

import re
from typing import Any

import griffe

_ENTRY = re.compile(r"^    (\w+(?:, \w+)+):(.*(?:\n {8}.*)*)", re.MULTILINE)


class GroupedNames(griffe.Extension):
    """Gives each name its own entry, so that a strict build checks it against the signature."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = _ENTRY.sub(_one_for_each, obj.docstring.value)


def _one_for_each(entry: re.Match[str]) -> str:
    return "\n".join(f"    {name}:{entry[2]}" for name in entry[1].split(", "))
