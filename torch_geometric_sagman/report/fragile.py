"""The most fragile predictions, and what each one hangs on."""

from dataclasses import replace
from html import escape

import torch

from .._support.tables import html_of, table_of
from ..causes.result import Counterfactual
from ..graphs.excerpt import Node
from ..scoring.selection import top_nodes
from .drawing import drawing_of
from .findings import Findings


def fragile_table(findings: Findings, k: int) -> str:
    result, naming = findings.result, findings.naming
    among = None if findings.plan is None else findings.plan.among
    rows = top_nodes(findings.ranking, k=k, mask=among)
    known = result.columns(rows, naming.nodes, naming.classes)
    columns = {
        name: known[name]
        for name in (findings.noun, "source", "target", "name", "prediction")
        if name in known
    }
    shares = {"chance of flipping": result.flip_probability, "confidence": result.confidence}
    for name, values in (shares | findings.columns).items():
        if len(values):
            columns[name] = [f"{each:.0%}" for each in values[rows].tolist()]
    if findings.plan is not None:
        columns["review"] = ["yes" if each else "no" for each in findings.plan.mask[rows]]
    columns["nodes" if result.task.level == "graph" else "neighbours"] = known["degree"]
    is_partial = among is not None and not among.all()
    return html_of(["Among those that the review plan covers:"] * is_partial + [table_of(columns)])


def cause_cards(findings: Findings) -> str:
    causes = sorted(findings.causes, key=lambda each: -float(findings.ranking[each.index]))
    if not causes:
        return ""
    legend = (
        "Each change below was checked on the model. Dashed red edges are those whose removal "
        "changes the decision."
    )
    if findings.result.task.level == "edge":
        legend += " The dotted line is the link in question."
    elif findings.result.task.level == "node" and findings.result.task.has_classes:
        legend += " Blue neighbours have the same prediction, and orange ones another."
    cards = (
        _card(findings, replace(each, naming=findings.naming.over(each.naming))) for each in causes
    )
    return f'<p>{legend}</p><div class="cards">{"".join(cards)}</div>'


def _card(findings: Findings, cause: Counterfactual) -> str:
    result, task = findings.result, findings.result.task

    def agrees(node: Node) -> bool | None:
        if task.level != "node" or not task.has_classes or node[0] != task.node_type:
            return None
        return torch.equal(result.prediction[cause.first_row + node[1]], cause.prediction)

    opening = cause.about_prediction()
    if len(result.flip_probability):
        opening += f" Its chance of flipping is {result.flip_probability[cause.index]:.0%}."
    reasons = "".join(
        f"<li>{escape(each)}</li>" for each in [cause.about_edges(), *cause.about_features()]
    )
    drawing = drawing_of(cause, agrees)
    return f"<article><h3>{escape(opening)}</h3>{drawing}<ul>{reasons}</ul></article>"
