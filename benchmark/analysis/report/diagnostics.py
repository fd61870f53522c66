"""The section "Whether to believe it": overlap, covariate balance, and sensitivity to unobserved confounding."""

from functools import partial

from ctbench.analysis.diagnostics import MAX_BALANCED_SMD, Balance, compute_violation_share
from ctbench.analysis.report.figures import draw_balance_plot
from ctbench.analysis.report.formatting import Formatter, ReportSection
from ctbench.analysis.report.populations import name_population
from ctbench.analysis.sensitivity import Sensitivity
from ctbench.estimation.overlap import MAX_VIOLATION_SHARE
from ctbench.reporting.figures import draw_overlap_figure
from ctbench.reporting.tables import Table

MAX_DESCRIBED_SENSITIVITIES = 3
HEADER = ["Arm", "Rows", "Effective", "No outcome", "Chance of it", "With no chance"]
TABLE_NOTE = (
    "Weighting makes each arm stand for {population}, which leaves it as precise as its effective number of rows. "
    "The chances span the middle 90% of all rows, and come from a flexible model unless given."
)
OUTCOME_SHARE_DEFINITION = "The outcome's share is of the variance that the covariates leave."
ARM_SHARE_DEFINITIONS = {
    "ate": (
        "The arm's is a gain in average precision (1 / variance) in predicting who got it, and not a share of "
        "variance: a rare trait that almost decides the arm gains much precision, and explains little variance."
    ),
    "att": "The arm's is a gain in the average odds of getting it, and not a share of variance.",
    "overlap": "So is the arm's.",
}
OVERLAP_CAPTION = "The chance of an arm, among the rows that got it (above) and the rest (below). They should overlap."
BALANCE_CAPTION = "How unlike the arms are in each covariate. Left of the dotted line is good."


def build_diagnostics_section(formatter: Formatter) -> ReportSection:
    """Return the section on the diagnostics of `formatter.result`."""
    diagnostics, aipw = formatter.result.diagnostics, formatter.result.aipw
    rows = [
        [
            label,
            f"{arm.row_count:,}",
            f"{arm.effective_size:,.0f}",
            f"{arm.missing_count:,}",
            "{:.0%} to {:.0%}".format(*arm.propensity_range),
            f"{arm.violation_share:.0%}",
        ]
        for label, arm in zip(formatter.arms, diagnostics.arms, strict=True)
    ]
    note = TABLE_NOTE.format(population=name_population(formatter))
    figures = {
        OVERLAP_CAPTION: partial(draw_overlap_figure, aipw.propensities, aipw.sample.t, formatter.arms),
        BALANCE_CAPTION: partial(draw_balance_plot, diagnostics, formatter),
    }
    paragraphs = [
        f"{_describe_overlap(formatter)} {_describe_balance(diagnostics.balance, formatter)}",
        _describe_confounding(formatter),
    ]
    return ReportSection("Whether to believe it", paragraphs, [Table("", HEADER, rows, [note])], figures)


def _describe_overlap(formatter: Formatter) -> str:
    result = formatter.result
    share = compute_violation_share(result.aipw.with_estimand(result.estimand), list(range(len(formatter.arms))))
    subject = "The arms" if result.estimand == "ate" else f"For {name_population(formatter)}, the arms"
    if share > MAX_VIOLATION_SHARE:
        return f"{subject} do not overlap: {share:.0%} of rows are of a kind that hardly ever got one of them."
    if share < 0.005:
        return (
            f"{subject} overlap: rows {'of every kind' if result.estimand == 'ate' else 'like these'} got each of them."
        )
    return f"{subject} overlap, except for {share:.0%} of rows, of a kind that hardly ever got one of them."


def _describe_balance(balances: list[Balance], formatter: Formatter) -> str:
    worst_before = max(balances, key=lambda balance: balance.smd_before)
    worst_after = max(balances, key=lambda balance: balance.smd_after)
    if worst_after.smd_after <= MAX_BALANCED_SMD:
        verdict = "which is well balanced"
    else:
        verdict = "which is poor" if worst_after.is_poor else "which chance could leave in arms of this size"
    return (
        f"They differ most in {formatter.get_label(worst_before.covariate)}, by {worst_before.smd_before:.2f} standard "
        f"deviations. After weighting the largest gap is {worst_after.smd_after:.2f}, {verdict}."
    )


def _describe_confounding(formatter: Formatter) -> str:
    """Return a paragraph on the unconfoundedness assumption, and on the most robust of the significant effects."""
    if formatter.result.study.propensity is not None:
        return "The chances of the arms were given. If they alone assigned the arms, nothing hidden can bias this."
    assumption = (
        "Unless the arms were randomised, all of this assumes that whatever affects both the arm and the outcome is "
        "among the covariates. No table can show that."
    )
    entries = sorted(formatter.result.diagnostics.sensitivity, key=lambda entry: -entry.interval_robustness_value)
    sentences = [_describe_sensitivity(entry, formatter) for entry in entries if entry.interval_robustness_value]
    scale = [_define_shares(formatter)] if sentences else []
    return " ".join([assumption, *sentences[:MAX_DESCRIBED_SENSITIVITIES], *scale])


def _define_shares(formatter: Formatter) -> str:
    estimand = formatter.result.estimand
    if estimand != "ate" and len(formatter.arms) > 2:
        return f"{OUTCOME_SHARE_DEFINITION} The arm's is of the mean squared weight that balances the arms."
    return f"{OUTCOME_SHARE_DEFINITION} {ARM_SHARE_DEFINITIONS[estimand]}"


def _describe_sensitivity(sensitivity: Sensitivity, formatter: Formatter) -> str:
    benchmark = sensitivity.benchmark
    text = (
        f"To explain away the effect of {formatter.arms[sensitivity.arm]}, something hidden would need a share of "
        f"{sensitivity.robustness_value:.1%} for both the outcome and the arm, or of "
        f"{sensitivity.interval_robustness_value:.1%} to make it unsure. Less for one needs more for the other. The "
        f"strongest covariate, {formatter.get_label(benchmark.covariate)}, has {benchmark.outcome_share:.1%} and "
        f"{benchmark.weight_share:.1%}."
    )
    if sensitivity.e_value is None:
        return text
    return f"{text} In risk ratios, it would need {sensitivity.e_value:.1f} with both (the E-value)."
