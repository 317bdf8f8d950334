"""The report's first section, for a reader who knows the data and not the method."""

from collections.abc import Iterator

from ..perturb.standard import StandardPerturbation
from ..running.bound import own_randomness_note
from ..running.responses import not_responding
from ..scoring.result import NOTHING_MEASURED
from .findings import FRAGILE, Findings

_GATE_ACTIONS = {
    "passed": "Ship the new model.",
    "failed": "Hold the new model back.",
    "inconclusive": "Hold the new model back until there is more evidence.",
}


def what_was_found(findings: Findings) -> Iterator[str]:
    result, noun = findings.result, findings.noun
    yield (
        f"This report covers a model's predictions for {len(result.score):,} {noun}s. "
        f"Its outputs were read as {result.task}."
    )
    if findings.compared_model is not None:
        yield f"Every section but the comparison describes the {findings.compared_model} model."
    if result.config.outputs_on_manifold:
        yield "The scores describe the model run on the input manifold, not on the given graph."
    if findings.is_measured:
        yield _the_test(findings)
        count, share = findings.num_fragile, float(result.flip_probability.mean())
        yield (
            f"One such disturbance changes {share:.1%} of the decisions. {count:,} decisions "
            f"({count / len(result.score):.1%}) are fragile: it changes them at least "
            f"{FRAGILE:.0%} of the time."
        )
    elif result.unmeasured:
        yield NOTHING_MEASURED
    else:
        yield "They are ranked by how far a small change of the graph is expected to move them."
    for name in result.unmeasured:
        yield f"The effect of perturbing the {name} was not measured, and is only estimated."
    if not result.reads_edges:
        yield not_responding("edges")
    if result.own_flip_rate:
        yield own_randomness_note(result.own_flip_rate)
    if findings.risk is not None:
        share = float(findings.risk.flip_probability.mean())
        yield f"The disturbance that you chose changes {share:.1%} of the decisions."
    if findings.study is not None:
        share = float(findings.study.disagreement.mean())
        yield f"Two training runs disagree on {share:.1%} of the decisions."


def what_to_do(findings: Findings) -> Iterator[str]:
    if findings.comparison is not None:
        yield f"{_GATE_ACTIONS[findings.comparison.status]} {findings.comparison.verdict}"
    if findings.plan is not None:
        yield findings.plan.verdict
    elif findings.result.task.has_truth:
        yield (
            "A steady decision can still be wrong. To learn how many to review, label a few "
            "hundred and call plan_review."
        )
    if findings.causes:
        yield "Check the edges and features named below, since those decisions hang on them."
    else:
        yield "Rely least on the predictions below. counterfactuals finds what each one hangs on."


def _the_test(findings: Findings) -> str:
    result = findings.result
    standard = StandardPerturbation(result.config)
    disturbance = f"{standard.edges.rate / 2:.0%} of the edges are replaced by random ones"  # type: ignore[operator]
    if result.feature_score.any():
        disturbance += (
            f", and each feature gets noise of {standard.features.std:g} times its usual spread, "
            "or if it is a code, is sometimes swapped for another"
        )
    source = f"The model was run on {result.passes} disturbed copies."
    if not result.passes:
        source = "The model was not run on it, so these figures are rough estimates."
    return f"The test is a disturbance of the data: {disturbance}. {source}"
