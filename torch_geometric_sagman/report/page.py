"""One HTML page that needs no other file, script or network."""

import os
from collections.abc import Iterable
from functools import partial
from html import escape
from importlib.resources import files

from .. import plot
from .._support.files import write_file
from .._support.naming import Names, Naming, TypedNames
from .._support.tables import html_of
from ..causes.result import Counterfactual
from ..decisions.comparison import Comparison
from ..decisions.review import ReviewPlan
from ..evaluation import Evaluation
from ..retraining import RetrainingStudy
from ..risk.estimate import Risk
from ..scoring.result import StabilityResult
from .details import diagnostics, explanations, image, plots
from .findings import Findings
from .fragile import cause_cards, fragile_table
from .summary import what_to_do, what_was_found

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{style}</style>
<main>
<h1>{title}</h1>
{sections}
</main>
</html>
"""


def write_report(
    result: StabilityResult,
    path: str | os.PathLike[str],
    *,
    plan: ReviewPlan | None = None,
    causes: Iterable[Counterfactual] = (),
    comparison: Comparison | None = None,
    evaluation: Evaluation | None = None,
    risk: Risk | None = None,
    study: RetrainingStudy | None = None,
    node_names: TypedNames = None,
    class_names: Names = None,
    title: str = "Stability report",
    k: int = 20,
) -> None:
    """Write what was found, what to do, and the evidence. Needs the `report` extra.

    Args:
        result: The scores.
        path: The HTML file. A failed write leaves an old one whole.
        plan, causes, comparison, evaluation, risk, study: Other findings on the same rows, from
            `plan_review`, `counterfactuals`, `compare`, `evaluate`, `estimate_risk` and
            `study_retraining`.
        node_names, class_names: As in `StabilityResult.to_frame`; by default those of `causes`.
        title: The page's heading.
        k: The number of predictions to list.
    """
    causes = list(causes or ())
    naming = Naming.of(node_names, class_names, None, result.node_type)
    findings = Findings(
        result=result,
        naming=naming.over(causes[0].naming) if causes else naming,
        plan=plan,
        causes=causes,
        comparison=comparison,
        evaluation=evaluation,
        risk=risk,
        study=study,
    )
    sections = {
        "What was found": html_of([*what_was_found(findings)]),
        "What to do": "<ol>"
        + "".join(f"<li>{escape(each)}</li>" for each in what_to_do(findings))
        + "</ol>",
        f"The most fragile {findings.noun}s": fragile_table(findings, k),
        "What they hang on": cause_cards(findings),
        "How much to review": plan and _review(plan),
        "The new model beside the old": _comparison(findings),
        "Does the ranking hold?": evaluation and evaluation._repr_html_(),
        "Retraining": study and study._repr_html_(),
        "Plots": "".join(plots(findings)) + explanations(findings),
        "Diagnostics": html_of([*diagnostics(result)]),
    }
    page = _PAGE.format(
        title=escape(title),
        style=(files(__package__) / "report.css").read_text(encoding="utf-8"),
        sections="\n".join(
            f"<section><h2>{heading}</h2>\n{body}</section>"
            for heading, body in sections.items()
            if body
        ),
    )
    write_file(path, page.encode())


def _review(plan: ReviewPlan) -> str:
    caption = "The error that is left as more is reviewed, on labels that did not set the order."
    return image(partial(plot.review, plan), caption) + html_of(plan._sections()[1:])


def _comparison(findings: Findings) -> str:
    if findings.comparison is None:
        return ""
    naming = findings.naming
    row_names = None if findings.noun == "link" else naming.nodes.get(findings.result.node_type)
    legend = (
        "The flip rate is the share of decisions that a disturbance changes. Churn is the share "
        "on which the two models differ."
    )
    return html_of([*findings.comparison.sections(row_names, naming.classes), legend])
