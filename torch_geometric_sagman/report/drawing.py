"""A cause on its real neighbourhood, as inline SVG in which names are text."""

from collections.abc import Callable
from html import escape
from typing import NamedTuple

import numpy as np
import torch

from ..causes.result import Counterfactual
from ..graphs.excerpt import Node
from ..linalg.graph import Graph
from ..plot.layout import stress_layout

_WIDTH, _HEIGHT = 340, 230
_MARGINS = np.array([46, 24])
_LONGEST_NAME, _LETTER_WIDTH, _LINE_HEIGHT = 14, 7, 13


class _Label(NamedTuple):
    x: float
    y: float
    letters: int

    def overlaps(self, other: "_Label") -> bool:
        reach = _LETTER_WIDTH * (self.letters + other.letters) / 2
        return abs(self.x - other.x) < reach and abs(self.y - other.y) < _LINE_HEIGHT


def drawing_of(cause: Counterfactual, agrees: Callable[[Node], bool | None]) -> str:
    """`agrees` says whether a node has the same prediction as the row, if it has one."""
    edges = list(dict.fromkeys([*cause.nearby, *cause.removed]))
    nodes = list(dict.fromkeys([*cause.anchors, *(end for edge in edges for end in edge.ends)]))
    if not nodes:
        return ""
    is_link = len(cause.anchors) == 2
    pairs = [edge.ends for edge in edges] + [tuple(cause.anchors)] * is_link
    ends = np.array([[nodes.index(end) for end in pair] for pair in pairs], dtype=np.int64).reshape(
        -1, 2
    )
    places = _MARGINS + stress_layout(Graph.from_edges(len(nodes), *torch.from_numpy(ends).T)) * (
        [_WIDTH, _HEIGHT] - 2 * _MARGINS
    )

    styles = ["cut" if edge in cause.removed else "edge" for edge in edges] + ["asked"] * is_link
    shapes = [
        '<line class="{}" x1="{:.0f}" y1="{:.0f}" x2="{:.0f}" y2="{:.0f}"/>'.format(
            style, *places[pair].ravel()
        )
        for style, pair in zip(styles, ends, strict=True)
    ]
    named = {*cause.anchors, *(end for edge in cause.removed for end in edge.ends)}
    named |= {(each.node_type, each.node) for each in cause.features}
    labels = []
    taken: list[_Label] = []
    for node, (x, y) in zip(nodes, places, strict=True):
        style = (
            "own"
            if node in cause.anchors
            else {True: "same", False: "other", None: "plain"}[agrees(node)]
        )
        name, radius = cause.name_of(node), 8 if node in cause.anchors else 5.5
        circle = f'<circle class="{style}" cx="{x:.0f}" cy="{y:.0f}" r="{radius}">'
        shapes.append(f"{circle}<title>{escape(name)}</title></circle>")
        if node in named:
            short = name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
            heights = y - radius - 4, y + radius + 13
            spots = [_Label(x, height, len(short)) for height in heights]
            taken.append(min(spots, key=lambda spot: sum(map(spot.overlaps, taken))))
            labels.append(f'<text x="{x:.0f}" y="{taken[-1].y:.0f}">{escape(short)}</text>')
    content = "".join(shapes + labels)
    label = escape(cause.about_edges())
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{label}">{content}</svg>'
