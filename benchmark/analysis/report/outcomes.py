"""The section that opens a report on several outcomes: all their effects, with adjusted p-values."""

from collections.abc import Sequence

from ctbench.analysis.multiplicity import Multiplicity
from ctbench.analysis.report.average_effects import format_p_value
from ctbench.analysis.report.formatting import ReportSection
from ctbench.analysis.report.interface import Report
from ctbench.analysis.scores import IntervalEstimate
from ctbench.contracts.errors import format_count, format_list
from ctbench.reporting.tables import EMPTY_CELL, Table


def build_outcomes_section(reports: Sequence[Report], multiplicity: Multiplicity) -> ReportSection:
    """Return the section on the effects of all outcomes, each of which has one of `reports`."""
    rows: list[list[str]] = []
    bold_rows = []
    for index, report in enumerate(reports):
        formatter = report.formatter
        outcome = formatter.outcome_name + (", in percentage points" if formatter.is_rate else "")
        for effect_index, effect in enumerate(report.result.tested_effects):
            p_values = [EMPTY_CELL, EMPTY_CELL]
            if isinstance(effect, IntervalEstimate) and effect.p_value is not None:
                adjusted_p_value = multiplicity.adjusted_p_values[index, effect_index]
                p_values = [format_p_value(effect.p_value), format_p_value(adjusted_p_value)]
            if (index, effect_index) in multiplicity.significant_tests:
                bold_rows.append(len(rows))
            rows.append([outcome, report.test_labels[effect_index], formatter.format_cell(effect), *p_values])
    introduction = (
        f"This report tests {format_count(len(multiplicity.adjusted_p_values), 'effect')} on {len(reports)} "
        "outcomes. The more are tested, the likelier it is that one looks real by chance. The adjusted p-values allow "
        "for that. The intervals, and the sections on each outcome, do not."
    )
    verdicts = [describe_adjusted_verdict(report, index, multiplicity) for index, report in enumerate(reports)]
    direction = "higher" if reports[0].result.study.maximize else "lower"
    note = (
        f"{reports[0].describe_tests()}, and {direction} is taken as better for every outcome. "
        "Holm's adjustment keeps the chance of any false finding under 5%."
    )
    table = Table("", ["Outcome", "Treatment", "Effect", "p", "Adjusted p"], rows, [note], (0, 1), tuple(bold_rows))
    return ReportSection("All outcomes", [introduction, " ".join(verdicts)], [table])


def describe_adjusted_verdict(report: Report, index: int, multiplicity: Multiplicity) -> str:
    """Return a sentence on the arms whose effect on outcome `index`, that of `report`, survives the adjustment."""
    arms = [report.test_labels[test] for outcome, test in multiplicity.significant_tests if outcome == index]
    verdict = f"shown for {format_list(arms)}" if arms else "not shown"
    finding = f"an effect on {report.formatter.outcome_name} is {verdict}"
    return f"Allowing for all outcomes, {finding}."
