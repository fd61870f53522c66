"""The section "Zeros and sizes": the two parts of an outcome such as a cost, and the predictive check."""

from functools import partial
from typing import TYPE_CHECKING

from ctbench.analysis.report.formatting import Formatter, ReportSection, format_rate_cell
from ctbench.analysis.report.populations import name_population
from ctbench.analysis.scores import IntervalEstimate
from ctbench.analysis.two_part import CheckedStatistic, TwoPartAnalysis
from ctbench.reporting.figures import COLORS, create_figure, wrap_label
from ctbench.reporting.tables import EMPTY_CELL, Table, format_number, format_percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHECK_CAPTION = "The predictive check. Where the two-part model fits, the observed points lie within its band."


def build_two_part_section(formatter: Formatter) -> ReportSection | None:
    """Return the section on the two parts of the outcome of `formatter.result`, or None if it is of another kind."""
    analysis, name = formatter.result.two_part, formatter.outcome_name
    if analysis is None:
        return None
    introduction = f"The outcome, {name}, is often 0, and otherwise has a long tail."
    tables = [_build_check_table(analysis)]
    if any(isinstance(effects.any_effect, IntervalEstimate) for effects in analysis.effects):
        tables.insert(0, _build_effects_table(analysis, formatter))
        introduction += (
            " Its mean is the chance of having any, times the mean size among those who have any. The table gives "
            f"both for {name_population(formatter)}. The difference in size is not an effect on the same people: an "
            "arm can change who has any, so it compares different groups."
        )
    return ReportSection(
        "Zeros and sizes",
        [introduction, _describe_check(analysis)],
        tables,
        {CHECK_CAPTION: partial(draw_predictive_check, analysis, formatter)},
    )


def draw_predictive_check(analysis: TwoPartAnalysis, formatter: Formatter) -> Figure:
    """Draw the observed and the simulated quantiles of the sizes in `analysis`, in the units of `formatter`."""
    from matplotlib.ticker import LogFormatter

    points = {100 * entry.quantile: entry for entry in analysis.statistics if entry.quantile is not None}
    percentiles, entries = list(points), points.values()
    figure, axes = create_figure(3.4)
    lows, highs = [entry.low for entry in entries], [entry.high for entry in entries]
    axes.fill_between(percentiles, lows, highs, color=COLORS[0], alpha=0.3, lw=0, label="two-part model (99%)")
    axes.plot(percentiles, [entry.observed for entry in entries], "o", color=COLORS[1], label="observed")
    axes.set(xlabel="percentile among the rows with any", xticks=percentiles, yscale="log")
    # The default labels of a logarithmic axis are mathematical text, which the style does not parse.
    axes.yaxis.set(major_formatter="{x:,.12g}", minor_formatter=LogFormatter(minor_thresholds=(1, 0.4)))
    axes.set_title(wrap_label(formatter.outcome_name, 44), loc="left", size=10.5)
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def _build_effects_table(analysis: TwoPartAnalysis, formatter: Formatter) -> Table:
    rows = [
        [label, format_rate_cell(rate), EMPTY_CELL, formatter.format_cell(size), EMPTY_CELL]
        for label, rate, size in zip(formatter.arms, analysis.any_rates, analysis.mean_sizes, strict=True)
    ]
    for effects in analysis.effects:
        rows[effects.arm][2] = format_rate_cell(effects.any_effect)
        rows[effects.arm][4] = formatter.format_cell(effects.size_difference)
    note = f"The effect, in percentage points, and the difference are against {formatter.control}."
    return Table("", ["Arm", "Any, %", "Effect on any", "Mean size", "Difference in size"], rows, [note])


def _describe_check(analysis: TwoPartAnalysis) -> str:
    subject = "A two-part model, logistic for any and log-normal for the size,"
    if analysis.model_fits:
        return f"{subject} reproduces the observed distribution. The estimates do not rest on it."
    miss_count = sum(not entry.is_reproduced for entry in analysis.statistics)
    return (
        f"{subject} does not reproduce the observed distribution: it misses {miss_count} of the "
        f"{len(analysis.statistics)} statistics that were checked. The estimates do not rest on it. To model this "
        "outcome, try the more flexible method dp_mixture before hurdle."
    )


def _build_check_table(analysis: TwoPartAnalysis) -> Table:
    rows = []
    for entry in analysis.statistics:
        format_value = format_percent if entry.name == "zero_share" else format_number
        simulated = "{} ({} to {})".format(*map(format_value, (entry.predicted, entry.low, entry.high)))
        rows.append([_name_statistic(entry), format_value(entry.observed), simulated])
    note = f"Brackets hold 99% of the tables that were simulated for {analysis.checked_row_count:,} unweighted rows."
    return Table("Predictive check", ["Statistic", "Observed", "Two-part model"], rows, [note])


def _name_statistic(entry: CheckedStatistic) -> str:
    if entry.quantile is not None:
        return f"{100 * entry.quantile:g}th percentile of size"
    return "Share of zeros" if entry.name == "zero_share" else "Mean size"
