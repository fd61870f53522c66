"""The section "Whether to believe it", and the warnings."""

from collections.abc import Iterator
from functools import partial

from ctbench.analysis.dose.diagnostics import MAX_BALANCED_CORRELATION
from ctbench.analysis.report.dose.figures import draw_balance, draw_overlap
from ctbench.analysis.report.dose.formatting import DoseFormatter
from ctbench.analysis.report.formatting import ReportSection
from ctbench.analysis.scores import NO_OVERLAP, TOO_FEW_ROWS, WithheldEstimate
from ctbench.analysis.warning_messages import format_names
from ctbench.estimation.overlap import MAX_VIOLATION_SHARE
from ctbench.tables.dose_grid import format_dose

HIGH_EXPLAINED_SHARE = 0.8
OVERLAP_CAPTION = (
    "The support of each dose. Where more rows than the dotted line hardly ever get such a dose, the curve is withheld."
)
BALANCE_CAPTION = "How closely each covariate goes with the dose. Left of the dotted line is good."
EXPLANATIONS = {NO_OVERLAP: "similar rows got nearly the same dose there", TOO_FEW_ROWS: "the rows there are too few"}


def build_diagnostics_section(formatter: DoseFormatter) -> ReportSection:
    """Return the section on the overlap, balance and sensitivity of `formatter.result`."""
    figures = {OVERLAP_CAPTION: partial(draw_overlap, formatter)}
    if formatter.result.balance:
        figures[BALANCE_CAPTION] = partial(draw_balance, formatter)
    paragraphs = [_describe_overlap(formatter), _describe_balance(formatter), _describe_confounding(formatter)]
    return ReportSection("Whether to believe it", list(filter(None, paragraphs)), figures=figures)


def collect_warnings(formatter: DoseFormatter) -> list[str]:
    """Return the warnings of `formatter.result` as sentences, those about withheld estimates first."""
    result = formatter.result
    return [
        *_explain_withheld_doses(formatter),
        *_explain_withheld_slopes(formatter),
        *_describe_failed_checks(formatter),
        *result.metadata.warnings,
        *result.method_failures,
    ]


def _describe_overlap(formatter: DoseFormatter) -> str:
    result = formatter.result
    text = (
        f"The covariates predict {result.explained_share:.0%} of the variation in {formatter.treatment}, and its "
        f"effect is learnt from the rest. The rows support {len(result.curve.points)} of the "
        f"{len(result.curve.support)} doses that were tried."
    )
    entries = [entry for entry in result.curve.support if entry.withheld is None]
    if not entries:
        return text
    return (
        f"{text} Each of those has at least {min(entry.effective_size for entry in entries):,.0f} effective "
        f"{'rows' if result.study.clusters is None else 'clusters'}, and at most "
        f"{max(entry.violation_share for entry in entries):.0%} of rows are of a kind that hardly ever got it."
    )


def _describe_balance(formatter: DoseFormatter) -> str:
    if not (balance := formatter.result.balance):
        return ""
    worst_before, worst_after = (
        max(balance, key=lambda entry: entry.before),
        max(balance, key=lambda entry: entry.after),
    )
    verdict = "is poor" if worst_after.is_poor else "chance could leave in a table of this size"
    if worst_after.after <= MAX_BALANCED_CORRELATION:
        verdict = "is well balanced"
    return (
        f"The dose goes most closely with {formatter.get_label(worst_before.covariate)}, with a correlation of "
        f"{worst_before.before:.2f}. After weighting, the largest correlation over the supported doses is "
        f"{worst_after.after:.2f}, which {verdict}."
    )


def _describe_confounding(formatter: DoseFormatter) -> str:
    text = (
        "Unless the dose was randomised, all of this assumes that whatever affects both the dose and the outcome is "
        "among the covariates. No table can show that."
    )
    sensitivity = formatter.result.sensitivity
    if sensitivity is None or not sensitivity.for_interval:
        return text
    return (
        f"{text} To explain away the average slope, something hidden would need a share of "
        f"{sensitivity.for_estimate:.1%} of the variation that the covariates leave in both the outcome and the dose, "
        f"or of {sensitivity.for_interval:.1%} to make it unsure. Less for one needs more for the other."
    )


def _explain_withheld_doses(formatter: DoseFormatter) -> Iterator[str]:
    result = formatter.result
    opening = f"The curve{' for all rows' if result.trimmed else ''} is withheld where {formatter.treatment} is"
    if doses := [entry.dose for entry in result.curve.support if entry.withheld == NO_OVERLAP]:
        examples = [
            f"At {format_dose(dose)} they are {rows.share:.0%} of rows{formatter.describe_rows(rows)}."
            for dose, rows in result.unsupported_rows.items()
        ]
        yield (
            f"{opening} {formatter.format_doses(doses, 'or')}, because there is no overlap: over "
            f"{MAX_VIOLATION_SHARE:.0%} of rows are of a kind that hardly ever got such a dose. {' '.join(examples)}"
        )
    if doses := [entry.dose for entry in result.curve.support if entry.withheld == TOO_FEW_ROWS]:
        yield f"{opening} {formatter.format_doses(doses, 'or')}, because too few independent rows got such a dose."


def _explain_withheld_slopes(formatter: DoseFormatter) -> Iterator[str]:
    result = formatter.result
    slopes = {"the average slope": result.slope}
    slopes |= {f"the slope where {formatter.get_label(g.variable)} is {g.level}": g.effect for g in result.groups}
    for reason, explanation in EXPLANATIONS.items():
        if names := [name for name, slope in slopes.items() if slope == reason]:
            yield f"Withheld, because {explanation}: {format_names(names)}."


def _describe_failed_checks(formatter: DoseFormatter) -> Iterator[str]:
    result = formatter.result
    if result.explained_share > HIGH_EXPLAINED_SHARE and not isinstance(result.slope, WithheldEstimate):
        yield (
            f"The covariates predict {result.explained_share:.0%} of the variation in {formatter.treatment}. The slope "
            "rests on the small remainder, so even a weak hidden influence could bias it."
        )
    if result.fixed_rows:
        yield (
            f"The dose hardly varies in {result.fixed_rows.share:.0%} of rows"
            f"{formatter.describe_rows(result.fixed_rows)}. Their slope is extrapolated, which makes the average slope "
            "uncertain. To estimate it for the other rows, separate them with --by."
        )
    names = [formatter.get_label(entry.covariate) for entry in result.balance if entry.is_poor]
    if names and len(result.curve.points) > 1:
        yield (
            f"Weighting leaves the dose correlated with {format_names(names)}, so the curve leans on the model of the "
            "outcome."
        )
