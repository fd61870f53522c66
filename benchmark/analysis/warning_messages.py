"""The warnings of an analysis: what a reader must know before acting on it, and why any estimate is withheld."""

from collections.abc import Iterator

from ctbench.analysis.left_out_rows import LeftOutRows
from ctbench.analysis.policy_evaluation import PolicyValue
from ctbench.analysis.result import AnalysisResult
from ctbench.analysis.scores import (
    NO_OVERLAP,
    TOO_FEW_ROWS,
    Estimand,
    IntervalEstimate,
    MaybeEstimate,
    WithheldEstimate,
)
from ctbench.analysis.subgroups import Condition
from ctbench.contracts.errors import format_list
from ctbench.tables.study import TableMetadata

MAX_LISTED_NAMES = 5
MIN_NAMED_VIOLATION_SHARE = 0.05  # of the rows without overlap, for the arm that they lack to be named
ALTERNATIVE_ESTIMANDS: dict[Estimand, str] = {"att": "the treated", "overlap": "the overlap population"}
POPULATION_EXPLANATIONS = {
    "att": "too many of the treated rows are of a kind that hardly ever got one of the two arms.",
    "overlap": "hardly any kind of row got every arm.",
}
EXPLANATIONS = {
    NO_OVERLAP.reason: "there is no overlap: rows like these hardly ever got one of the arms",
    TOO_FEW_ROWS.reason: "one of the arms has too few rows or events there",
}


def collect_warnings(result: AnalysisResult) -> list[str]:
    """Return the warnings of `result` as sentences, those about withheld estimates first."""
    return [
        *_explain_withheld_ates(result),
        *_explain_other_withheld_estimates(result),
        *_describe_competing_effects(result),
        *_describe_failed_checks(result),
        *result.metadata.warnings,
        *result.method_failures,
    ]


def describe_missing_overlap(result: AnalysisResult, arm: int) -> str:
    """Return sentences that say which rows of `result` lack overlap for `arm`, and which arm they lack."""
    rows, names = result.left_out_rows[arm], result.study.arm_names
    shares = result.aipw.sample.compute_mean(result.aipw.positivity_violations)
    lacking_arms = [names[index] for index in (arm, 0) if shares[index] >= MIN_NAMED_VIOLATION_SHARE * rows.share]
    text = f"{rows.share:.0%} of rows are of a kind that hardly ever got {', or hardly ever got '.join(lacking_arms)}."
    return " ".join(filter(None, [text, _describe_conditions(rows, result.metadata)]))


def format_conditions(conditions: list[Condition], metadata: TableMetadata) -> list[str]:
    """Return `conditions` in words, with the labels that `metadata` gives their covariates."""
    return [f"{metadata.get_label(condition.covariate)} {condition.predicate}" for condition in conditions]


def _describe_conditions(rows: LeftOutRows, metadata: TableMetadata) -> str:
    conditions = ", or where ".join(format_conditions(rows.conditions, metadata))
    if rows.is_exact:
        return f"They are those where {conditions}."
    if not conditions:
        return "No short rule in the covariates picks them out." if rows.share < 1 else ""
    return (
        f"They are mostly those where {conditions}: that holds for {rows.sensitivity:.0%} of them, and for "
        f"{1 - rows.specificity:.0%} of the others."
    )


def _explain_withheld_ates(result: AnalysisResult) -> Iterator[str]:
    for effects in result.effects:
        arm, control = result.study.arm_names[effects.arm], result.study.arm_names[0]
        if effects.ate == NO_OVERLAP:
            explanation = (
                describe_missing_overlap(result, effects.arm)
                if result.estimand == "ate"
                else POPULATION_EXPLANATIONS[result.estimand]
            )
            sentences = [explanation, suggest_estimand(result, effects.arm)]
            yield f"The effect of {arm} is withheld, because there is no overlap: {' '.join(filter(None, sentences))}"
        elif isinstance(effects.ate, WithheldEstimate):
            yield f"The effect of {arm} is withheld, because it or {control} has too few independent rows."


def suggest_estimand(result: AnalysisResult, arm: int) -> str:
    """Return a sentence on a population of `result` for which the effect of `arm` is estimable, or "" if none is."""
    for estimand, population in ALTERNATIVE_ESTIMANDS.items():
        if isinstance(result.aipw.with_estimand(estimand).estimate_ate(arm), IntervalEstimate):
            return f"With --estimand {estimand}, the effects, groups and checks describe {population}."
    return ""


def _explain_other_withheld_estimates(result: AnalysisResult) -> Iterator[str]:
    """Yield one sentence for each reason."""
    subjects_by_reason: dict[str, list[str]] = {}
    for subject, estimate in _iterate_other_estimates(result):
        if isinstance(estimate, WithheldEstimate):
            subjects_by_reason.setdefault(estimate.reason, []).append(subject)
    for reason, subjects in subjects_by_reason.items():
        yield f"Withheld, because {EXPLANATIONS.get(reason, reason)}: {format_names(list(dict.fromkeys(subjects)))}."


def _iterate_other_estimates(result: AnalysisResult) -> Iterator[tuple[str, MaybeEstimate | None]]:
    """Yield the estimates besides the ATEs, each after the phrase that names it."""
    for effects in result.effects:
        if isinstance(effects.ate, IntervalEstimate):
            yield f"the effect on those given {result.study.arm_names[effects.arm]}", effects.att
            yield f"{result.study.arm_names[effects.arm]}'s risk ratio", effects.risk_ratio
    for parts in result.two_part.effects if result.two_part else ():
        yield f"{result.study.arm_names[parts.arm]}'s effect on any outcome", parts.any_effect
        yield f"{result.study.arm_names[parts.arm]}'s difference in size", parts.size_difference
    yield "the gain from personalising", result.personalization.gain
    yield from (
        (f"the effect where {result.metadata.get_label(group.variable)} is {group.level}", group.effect)
        for group in result.groups
    )
    yield from ((f"the effect in the {group.level} fifth", group.effect) for group in result.gates)
    for modifier in result.effect_modifiers:
        yield from ((f"the effect where {group.level}", group.effect) for group in modifier.groups)
    if result.rule and result.rule.is_shown_to_help:
        yield "the short rule's gain", result.rule.value.gain
        yield from (("an effect in the short rule", leaf.effect) for leaf in result.rule.leaves)
    if result.budget_curve:
        yield from (("the gain by the share treated", point.gain) for point in result.budget_curve.points)
    for name, value in result.recommendations.items():
        yield f"the gain from {name}", value.gain if isinstance(value, PolicyValue) else value


def _describe_competing_effects(result: AnalysisResult) -> Iterator[str]:
    incidence, names = result.survival and result.survival.competing_event, result.study.arm_names
    for name, difference in zip(names[1:], incidence.differences, strict=True) if incidence else ():
        if isinstance(difference, IntervalEstimate) and difference.low * difference.high > 0:
            riskier, other = (name, names[0]) if difference.low > 0 else (names[0], name)
            yield (
                f"The competing event is more likely with {riskier} than with {other}, which by itself leaves fewer "
                "rows to have the event. The best arm and any advice count the event alone, so weigh both risks."
            )


def _describe_failed_checks(result: AnalysisResult) -> Iterator[str]:
    unbalanced_covariates = [balance.covariate for balance in result.diagnostics.balance if balance.is_poor]
    if unbalanced_covariates and any(isinstance(effects.ate, IntervalEstimate) for effects in result.effects):
        names = format_names(list(map(result.metadata.get_label, unbalanced_covariates)))
        yield f"Weighting leaves the arms unlike in {names}, so the estimates lean on the model of the outcome."
    for name, value in result.recommendations.items():
        if isinstance(value, PolicyValue) and value.share_treated > result.study.budget + 1e-9:
            yield f"{value.share_treated:.0%} of rows are treated under {name}, which is over the budget."


def format_names(names: list[str]) -> str:
    if len(names) > MAX_LISTED_NAMES:
        names = [*names[: MAX_LISTED_NAMES - 1], f"{len(names) - MAX_LISTED_NAMES + 1} more"]
    return format_list(names)
