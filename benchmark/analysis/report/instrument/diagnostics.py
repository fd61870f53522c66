"""The section "Whether to believe it", on the instrument's four assumptions, and the warnings."""

import shlex
from collections.abc import Iterator
from functools import partial
from typing import cast

from ctbench.analysis.diagnostics import MAX_BALANCED_SMD, compute_violation_share
from ctbench.analysis.instrument.scores import NO_COMPLIERS, ComplierEffect
from ctbench.analysis.report.figures import draw_balance_plot
from ctbench.analysis.report.formatting import Formatter, ReportSection
from ctbench.analysis.report.instrument.formatting import InstrumentFormatter, format_share
from ctbench.analysis.scores import NO_OVERLAP, TOO_FEW_ROWS, IntervalEstimate, WithheldEstimate
from ctbench.analysis.warning_messages import MAX_LISTED_NAMES, format_names
from ctbench.contracts.errors import format_count
from ctbench.reporting.figures import draw_overlap_figure
from ctbench.reporting.tables import Table

MIN_MENTIONED_SHARE = 0.005  # of the rows without overlap
HEADER = ["Instrument", "Rows", "Treated", "Effective", "Chance of it", "With no chance"]
TABLE_NOTE = (
    "Weighting makes each level stand for all rows, which leaves it as precise as its effective number of rows. The "
    "chances span the middle 90% of all rows, and come from a flexible model unless given."
)
OVERLAP_CAPTION = (
    "The chance of the offer, among the rows that got it (above) and the rest (below). They should overlap."
)
BALANCE_CAPTION = "How unlike the instrument's two levels are in each covariate. Left of the dotted line is good."
EXPLANATIONS = {
    NO_OVERLAP.reason: "there is no overlap: rows like these hardly ever got one of the instrument's levels",
    TOO_FEW_ROWS.reason: "one of the instrument's levels has too few independent rows there",
    NO_COMPLIERS.reason: "the offer makes no difference to uptake there",
}


def build_diagnostics_section(formatter: InstrumentFormatter) -> ReportSection:
    """Return the section on the assumptions of `formatter.result`, and on what the table shows about each."""
    result, offer = formatter.result, formatter.result.scores.offer
    rows = [
        [
            label,
            f"{level.row_count:,}",
            f"{result.study.t[offer.sample.t == index].sum():,}",
            f"{level.effective_size:,.0f}",
            "{:.0%} to {:.0%}".format(*level.propensity_range),
            f"{level.violation_share:.0%}",
        ]
        for index, (label, level) in enumerate(zip(formatter.levels, result.diagnostics.arms, strict=True))
    ]
    paragraphs = [
        f"The compliers' effect allows for anything, measured or not, that decides who takes {formatter.treated}. In "
        "return it rests on four assumptions.",
        f"1. The offer changes who takes it (relevance). {_describe_strength(formatter)}",
        f"2. Among rows with the same covariates, the offer is as good as random (independence). "
        f"{_describe_assignment(formatter)} {_describe_balance(formatter)}",
        f"3. The offer affects {formatter.outcome_name} only through {formatter.treatment} (exclusion). No table can "
        "show that. If the offer also informs, reminds or discourages, all of that is credited to the treatment.",
        f"4. The offer puts nobody off who would otherwise take it (monotonicity). {_describe_monotonicity(formatter)}",
    ]
    figures = {
        OVERLAP_CAPTION: partial(draw_overlap_figure, offer.propensities, offer.sample.t, formatter.levels),
        BALANCE_CAPTION: partial(draw_balance_plot, result.diagnostics, cast(Formatter, formatter)),
    }
    return ReportSection("Whether to believe it", paragraphs, [Table("", HEADER, rows, [TABLE_NOTE])], figures)


def collect_warnings(formatter: InstrumentFormatter) -> list[str]:
    """Return the warnings of `formatter.result` as sentences, those about withheld estimates first."""
    return [
        *_explain_withheld_estimates(formatter),
        *_describe_failed_checks(formatter),
        *formatter.result.metadata.warnings,
        *formatter.result.method_failures,
    ]


def _describe_strength(formatter: InstrumentFormatter) -> str:
    result = formatter.result
    if result.f_statistic is None:
        return "The first stage is withheld."
    verdict = "so the instrument is weak" if result.is_weak else "so the instrument is not weak"
    return f"The first stage's F statistic is {result.f_statistic:,.1f}, {verdict}; under 10 counts as weak."


def _describe_assignment(formatter: InstrumentFormatter) -> str:
    if formatter.result.study.propensity is None:
        assumption = "Unless it was randomised, whatever affects both it and the outcome must be among the covariates."
    else:
        assumption = "Its chances were given, and this holds if they alone decided it."
    share = compute_violation_share(formatter.result.scores.offer, [0, 1])
    if share < MIN_MENTIONED_SHARE:
        return f"{assumption} Rows of every kind got each level."
    return f"{assumption} {share:.0%} of rows are of a kind that hardly ever got one of its levels."


def _describe_balance(formatter: InstrumentFormatter) -> str:
    balances = formatter.result.diagnostics.balance
    worst_before = max(balances, key=lambda balance: balance.smd_before)
    worst_after = max(balances, key=lambda balance: balance.smd_after)
    verdict = "is poor" if worst_after.is_poor else "chance could leave in a table of this size"
    return (
        f"The levels differ most in {formatter.get_label(worst_before.covariate)}, by {worst_before.smd_before:.2f} "
        f"standard deviations. After weighting the largest gap is {worst_after.smd_after:.2f}, which "
        f"{'is well balanced' if worst_after.smd_after <= MAX_BALANCED_SMD else verdict}."
    )


def _describe_monotonicity(formatter: InstrumentFormatter) -> str:
    check = formatter.result.monotonicity
    if formatter.result.compliance.is_one_sided:
        return "That holds here, since all rows at one level of the instrument followed it."
    groups = format_count(check.group_count, "group")
    if check.violations:
        return f"This fails: the offer lowers uptake in {len(check.violations)} of the {groups} that were tested."
    return f"It is not shown to lower uptake in any of the {groups} that were tested, though it may for single rows."


def _explain_withheld_estimates(formatter: InstrumentFormatter) -> Iterator[str]:
    result, subjects_by_reason = formatter.result, dict[str, list[str]]()
    estimates = [
        ("the compliers' effect", result.effects.complier),
        ("the gain from targeting", result.personalization.gain),
        *(
            (f"the effect where {formatter.get_label(group.variable)} is {group.level}", group.effects.complier)
            for group in result.groups
        ),
        *((f"the effect in the {group.level} fifth", group.effects.complier) for group in result.quintiles),
    ]
    for subject, estimate in estimates:
        if isinstance(estimate, WithheldEstimate):
            subjects_by_reason.setdefault(estimate.reason, []).append(subject)
    for reason, subjects in subjects_by_reason.items():
        yield f"Withheld, because {EXPLANATIONS.get(reason, reason)}: {format_names(subjects)}."


def _describe_failed_checks(formatter: InstrumentFormatter) -> Iterator[str]:
    result, first_stage, effect = (
        formatter.result,
        formatter.result.effects.first_stage,
        formatter.result.effects.complier,
    )
    if result.is_weak:
        is_unbounded = isinstance(effect, ComplierEffect) and not effect.is_bounded
        yield (
            f"The instrument is weak: its first stage is {format_share(first_stage)}, with an F statistic of "
            f"{result.f_statistic:.1f}. The interval of the compliers' effect allows for that"
            f"{', and is unbounded' if is_unbounded else ''}. Do not rely on the estimate itself. A small failure of "
            "another assumption would also bias it greatly."
        )
    if isinstance(first_stage, IntervalEstimate) and first_stage.high < 0:
        option = shlex.quote(f"{result.metadata.instrument}={result.metadata.instrument_labels[0]}")
        yield (
            f"Given the covariates, {formatter.offer} lowers uptake. If the other level is the offer, pass "
            f"--instrument {option}."
        )
    elif violations := result.monotonicity.violations:
        groups = [
            f"{formatter.get_label(group.variable)} is {group.level}, with a first stage of "
            f"{format_share(group.first_stage)}"
            for group in violations[:MAX_LISTED_NAMES]
        ]
        yield (
            f"The offer lowers uptake where {'; and where '.join(groups)}. Unless the effect is the same for all, the "
            "compliers' effect is then no group's average effect. Analyze such rows apart."
        )
    if formatter.is_rate and isinstance(effect, ComplierEffect) and (effect.low >= 1 or effect.high <= -1):
        yield "The offer changes more outcomes than treatments, so it cannot act through the treatment alone."
    unbalanced = [formatter.get_label(balance.covariate) for balance in result.diagnostics.balance if balance.is_poor]
    if unbalanced and isinstance(first_stage, IntervalEstimate):
        names = format_names(unbalanced)
        yield f"Weighting leaves the instrument's levels unlike in {names}, so the estimates lean on the other models."
