"""The plots and diagnostics of the method, for a reader who knows it."""

import base64
import io
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .. import plot
from .._support.tables import Table, figure
from ..scoring.result import StabilityResult
from .findings import Findings

_EXPLAINED = 3


def explanations(findings: Findings) -> str:
    result, naming = findings.result, findings.naming
    return "".join(
        f"<details><summary>Why {findings.noun} {row}?</summary>"
        f"{result.explain(row, node_names=naming.nodes, class_names=naming.classes)._repr_html_()}"
        "</details>"
        for row in result.most_unstable(k=_EXPLAINED).tolist()
    )


def plots(findings: Findings) -> Iterator[str]:
    result, evaluation, naming = findings.result, findings.evaluation, findings.naming
    worst = int(result.most_unstable(k=1))
    yield image(partial(plot.scores, result), "The distribution of the score.")
    if len(result.graphs) < 2:
        yield image(partial(plot.manifold, result), "The input manifold: like inputs lie close.")
    yield image(
        partial(plot.neighborhood, result, worst, class_names=naming.classes),
        f"{result.task.noun.capitalize()} {worst}, the least stable, and its manifold neighbours.",
    )
    if result.diagnostics.spectrum:
        yield image(partial(plot.spectrum, result), "The spectrum behind the embedding.")
    if evaluation is not None:
        yield image(partial(plot.curves, evaluation), "How far perturbations move the outputs.")
        yield image(
            partial(plot.curves, evaluation, measure="flip_rate"),
            "How often they change the decision.",
        )
    if result.history:
        yield image(partial(plot.history, result), "The score during training.")


def image(draw: Callable[[Axes], Axes], caption: str) -> str:
    canvas, png = Figure(figsize=(5.6, 3.9), layout="constrained"), io.BytesIO()
    draw(canvas.subplots())
    canvas.savefig(png, format="png", dpi=150)
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    return (
        f'<figure><img src="{source}" alt="{caption}"><figcaption>{caption}</figcaption></figure>'
    )


def diagnostics(result: StabilityResult) -> Iterator[Table]:
    found = asdict(result.diagnostics)
    del found["spectrum"]
    tables = {
        "share of the receptive field": found.pop("receptive_field"),
        "seconds": found.pop("stage_seconds"),
        "value": {"model_score": result.model_score, **result.metadata, **found},
        "setting": asdict(result.config),
    }
    for heading, values in tables.items():
        rows = [
            [name, figure(each) if isinstance(each, float) else str(each)]
            for name, each in values.items()
        ]
        if rows:
            yield Table(["", heading], rows)
