"""The section "Risk over time": the risks by the horizon, and the adjusted curves of a censored outcome."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ctbench.analysis.report.average_effects import MAX_DESCRIBED_EFFECTS, format_p_value, select_described_effects
from ctbench.analysis.report.formatting import Formatter, ReportSection, format_percentage, format_rate_cell
from ctbench.analysis.report.populations import name_population
from ctbench.analysis.scores import IntervalEstimate, MaybeEstimate
from ctbench.analysis.survival import CumulativeIncidence, SurvivalAnalysis, subtract_from
from ctbench.contracts.errors import format_list
from ctbench.reporting.figures import COLORS, LINE_INCHES, create_figure, truncate_label, wrap_label
from ctbench.reporting.tables import EMPTY_CELL, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Curves = list[list[MaybeEstimate]]

SURVIVAL_CAPTION = "Adjusted survival curves. Each band holds pointwise 95% intervals."
INCIDENCE_CAPTION = "Adjusted cumulative incidence. Each band holds pointwise 95% intervals."
TABLE_TIME_COUNT = 4
MAX_ARMS_WITH_BANDS = 4  # more bands hide each other
PANEL_INCHES = 2.7
LINE_STYLES = ("-", "--", ":", "-.")  # for successive rounds of `COLORS`


def build_survival_section(formatter: Formatter) -> ReportSection | None:
    """Return the section on the curves of `formatter.result`, or None if it has none or all of them are withheld."""
    analysis = formatter.result.survival
    if analysis is None or not any(isinstance(risk, IntervalEstimate) for risk in analysis.event.risks):
        return None
    paragraphs = [describe_risks(formatter, MAX_DESCRIBED_EFFECTS)]
    incidences, free_of = {formatter.event: analysis.event}, formatter.event
    if analysis.competing_event:
        incidences[_name_competing_event(formatter)], free_of = analysis.competing_event, "any event"
        paragraphs.append(
            "A competing event rules the event out, so it is not treated as censoring. A row that has one loses no "
            "time to the event, and counts as being without the event up to the horizon."
        )
    tables = [_build_risk_table(name, incidence, analysis, formatter) for name, incidence in incidences.items()]
    if analysis.competing_event:
        tables.append(_build_time_lost_table(analysis, formatter))
    tables.append(_build_survival_table(free_of, analysis, formatter))
    panels = {f"% with {name}": incidence.curves for name, incidence in incidences.items()}
    figures = {
        SURVIVAL_CAPTION: partial(draw_curves, {f"% without {free_of}": analysis.survival}, 100, analysis, formatter),
        INCIDENCE_CAPTION: partial(draw_curves, panels, 0, analysis, formatter),
    }
    return ReportSection("Risk over time", list(filter(None, paragraphs)), tables, figures)


def describe_risks(formatter: Formatter, max_count: int) -> str:
    """Return sentences on each arm's risk difference or, with more than `max_count`, on the best arm's alone."""
    analysis, sentences = formatter.result.survival, []
    if analysis is None:
        return ""
    population = "" if formatter.result.estimand == "ate" else f" in {name_population(formatter)}"
    for effects in select_described_effects(formatter, max_count):
        if clause := _compare_risks(analysis.event, effects.arm, formatter):
            subject = f"By {analysis.horizon:g} ({formatter.outcome_name}), the risk of {formatter.event}{population}"
            sentences.append(f"{subject} is {clause}.")
        if analysis.competing_event and (clause := _compare_risks(analysis.competing_event, effects.arm, formatter)):
            sentences.append(f"The risk of {_name_competing_event(formatter)} is {clause}.")
    return " ".join(sentences)


def draw_curves(panels: Mapping[str, Curves], start: float, analysis: SurvivalAnalysis, formatter: Formatter) -> Figure:
    """Draw the arms' curves in percent, with their bands.

    Args:
        panels: By title, each arm's curve.
        start: The curves' value at time 0.
        analysis: Holds the times.
        formatter: Names the arms and the time.
    """
    labels, titles = list(map(truncate_label, formatter.arms)), [wrap_label(title, 44) for title in panels]
    column_count = 2 if max(map(len, labels)) <= 16 else 1
    extra_lines = 1 + 1.2 * np.ceil(len(labels) / column_count) + sum(title.count("\n") for title in titles)
    figure, unused_axes = create_figure(PANEL_INCHES * len(panels) + LINE_INCHES * extra_lines)
    unused_axes.remove()
    times, lines = [0, *analysis.times], {}
    step, drawstyle = ("post", "steps-post") if analysis.has_all_event_times else (None, "default")
    all_axes = figure.subplots(len(panels), squeeze=False, sharex=True)[:, 0]
    for axes, title, curves in zip(all_axes, titles, panels.values(), strict=True):
        for arm, curve in enumerate(curves):
            points = [(point.estimate, point.low, point.high) for point in curve if isinstance(point, IntervalEstimate)]
            if len(points) < len(curve):
                continue
            estimates, lows, highs = np.insert(100 * np.array(points), 0, start, axis=0).T
            color, style = COLORS[arm % len(COLORS)], LINE_STYLES[arm // len(COLORS) % len(LINE_STYLES)]
            (lines[arm],) = axes.plot(times, estimates, color=color, ls=style, drawstyle=drawstyle)
            alpha = 0.2 if len(curves) <= MAX_ARMS_WITH_BANDS else 0.07
            axes.fill_between(times, lows, highs, step=step, color=color, alpha=alpha, lw=0)
        axes.set_title(title, loc="left", size=10.5)
    all_axes[-1].set(xlabel=wrap_label(formatter.outcome_name, 44), xlim=(0, 1.02 * analysis.horizon))
    figure.legend(lines.values(), [labels[arm] for arm in lines], loc="outside lower center", ncols=column_count)
    return figure


def _name_competing_event(formatter: Formatter) -> str:
    censoring = formatter.result.study.censoring
    assert censoring is not None
    return f"the competing event {format_list([f'“{label}”' for label in censoring.competing_labels], 'or')}"


def _compare_risks(incidence: CumulativeIncidence, arm: int, formatter: Formatter) -> str:
    """Return a clause on the risks of `arm` and of the control, or "" if either is withheld."""
    risk, control_risk, difference = incidence.risks[arm], incidence.risks[0], incidence.differences[arm - 1]
    if not (
        isinstance(risk, IntervalEstimate)
        and isinstance(control_risk, IntervalEstimate)
        and isinstance(difference, IntervalEstimate)
    ):
        return ""
    size, low, high = (
        format_percentage(abs(value), difference) for value in (difference.estimate, difference.low, difference.high)
    )
    text = (
        f"{format_percentage(risk.estimate, difference)}% with {formatter.arms[arm]} and "
        f"{format_percentage(control_risk.estimate, difference)}% with {formatter.control}: {size} percentage points "
        f"{'higher' if difference.estimate >= 0 else 'lower'}"
    )
    if difference.low <= 0 <= difference.high:
        return f"{text}, but it could be from {low} lower to {high} higher"
    return f"{text} ({low} to {high})" if difference.low > 0 else f"{text} ({high} to {low})"


def _build_risk_table(
    name: str, incidence: CumulativeIncidence, analysis: SurvivalAnalysis, formatter: Formatter
) -> Table:
    rows = [
        [arm, format_rate_cell(risk), EMPTY_CELL, EMPTY_CELL]
        for arm, risk in zip(formatter.arms, incidence.risks, strict=True)
    ]
    for row, difference in zip(rows[1:], incidence.differences, strict=True):
        row[2] = format_rate_cell(difference)
        if isinstance(difference, IntervalEstimate) and difference.p_value is not None:
            row[3] = format_p_value(difference.p_value)
    notes = [
        f"The risk is what it would be if {name_population(formatter)} had that arm. Differences are against "
        f"{formatter.control}, in percentage points."
    ]
    header = ["Arm", "Risk, %", "Risk difference", "p"]
    return Table(f"Risk of {name} by {analysis.horizon:g}", header, rows, notes if incidence is analysis.event else [])


def _build_time_lost_table(analysis: SurvivalAnalysis, formatter: Formatter) -> Table:
    result = formatter.result
    rows = [
        [arm, formatter.format_cell(subtract_from(analysis.horizon, mean)), EMPTY_CELL]
        for arm, mean in zip(formatter.arms, result.means, strict=True)
    ]
    for effects in result.effects:
        rows[effects.arm][2] = formatter.format_cell(subtract_from(0, effects.ate))
    note = f"Time lost is the area under the event's cumulative incidence, up to {analysis.horizon:g}."
    return Table(f"Time lost to {formatter.event}", ["Arm", "Time lost", "Effect"], rows, [note])


def _build_survival_table(free_of: str, analysis: SurvivalAnalysis, formatter: Formatter) -> Table:
    indices = np.unique(
        np.ceil(len(analysis.times) * np.arange(1, TABLE_TIME_COUNT + 1) / TABLE_TIME_COUNT).astype(int) - 1
    )
    header = ["Arm", *(f"At {analysis.times[index]:.4g}" for index in indices)]
    rows = [
        [arm, *(format_rate_cell(curve[index]) for index in indices)]
        for arm, curve in zip(formatter.arms, analysis.survival, strict=True)
    ]
    return Table(f"Survival: % without {free_of}", header, rows)
