"""The sections on the average slope and the curve, and on slopes by group."""

from functools import partial

import numpy as np

from ctbench.analysis.dose.curve import CurvePoint, DoseCurve
from ctbench.analysis.report.average_effects import format_p_value
from ctbench.analysis.report.dose.figures import draw_curve
from ctbench.analysis.report.dose.formatting import DoseFormatter
from ctbench.analysis.report.figures import draw_estimates
from ctbench.analysis.report.formatting import ReportSection
from ctbench.analysis.scores import IntervalEstimate, WithheldEstimate
from ctbench.reporting.tables import Table
from ctbench.tables.dose_grid import format_dose

MAX_TABULATED_DOSES = 12
CURVE_CAPTION = (
    "The dose-response curve: the mean outcome if every row got the same dose. The darker band is each dose's 95% "
    "interval, and the lighter band holds for all doses at once."
)
GROUPS_CAPTION = "Slopes within the groups, with 95% intervals."
SHAPE_CLAUSES = {
    "rises": "is shown to rise, and nowhere to fall",
    "falls": "is shown to fall, and nowhere to rise",
    "rises then falls": "is shown to rise and then to fall",
    "falls then rises": "is shown to fall and then to rise",
    "rises and falls": "is shown both to rise and to fall",
}


def describe_slope(formatter: DoseFormatter) -> str:
    """Return sentences on the average slope of `formatter.result`."""
    slope, treatment, outcome = formatter.result.slope, formatter.treatment, formatter.outcome
    if isinstance(slope, WithheldEstimate):
        return f"The average slope of {outcome} in {treatment} is withheld ({slope.reason})."
    if slope.low <= 0 <= slope.high:
        return (
            f"A small change in everyone's {treatment} is not shown to change {outcome} on average: the slope is "
            f"{formatter.format_estimate(slope)} per unit."
        )
    verb = "raises"
    if slope.estimate < 0:
        verb, slope = "lowers", IntervalEstimate(-slope.estimate, -slope.high, -slope.low)
    return (
        f"At the doses that were given, each extra unit of {treatment} {verb} {outcome} by "
        f"{formatter.format_estimate(slope)} on average."
    )


def describe_curve(formatter: DoseFormatter) -> str:
    """Return sentences on the shape and the best dose of the curve that the report of `formatter.result` shows."""
    result = formatter.result
    if result.trimmed is None:
        if result.curve.points:
            return _describe_shape(result.curve, formatter)
        return "The dose-response curve is withheld, because the rows support it at no dose."
    left_out = result.trimmed.left_out
    return (
        f"The rows do not support a curve for the whole table. This curve leaves out the {left_out.share:.0%} of rows "
        f"that hardly ever got the middle doses{formatter.describe_rows(left_out)}. "
        f"{_describe_shape(result.trimmed.curve, formatter)}"
    )


def build_response_section(formatter: DoseFormatter) -> ReportSection:
    """Return the section on the average slope and the curve of `formatter.result`."""
    result, slope_text = formatter.result, describe_slope(formatter)
    if isinstance(result.slope, IntervalEstimate) and result.slope.p_value is not None:
        unadjusted = formatter.format_difference(result.unadjusted_slope, result.slope)
        slope_text += (
            f" The p-value of this average slope is {format_p_value(result.slope.p_value)}. Without adjustment, the "
            f"slope of a straight line is {unadjusted}."
        )
    if (point_mass := result.nuisance.scale.point_mass) is not None:
        slope_text += f" Slopes exclude any jump between {format_dose(point_mass)} and the other doses."
    curve, paragraphs = (
        result.trimmed.curve if result.trimmed else result.curve,
        [slope_text, describe_curve(formatter)],
    )
    if not curve.points:
        return ReportSection("What the dose does", paragraphs)
    figures = {CURVE_CAPTION: partial(draw_curve, curve, formatter)}
    return ReportSection("What the dose does", paragraphs, [_build_curve_table(curve, formatter)], figures)


def build_groups_section(formatter: DoseFormatter) -> ReportSection | None:
    """Return the section on the slopes in the `--by` groups of `formatter.result`, or None if there are none."""
    groups = formatter.result.groups
    if not groups:
        return None
    slopes = {f"{formatter.get_label(group.variable)}: {group.level}": group.effect for group in groups}
    rows = [
        [
            f"{formatter.get_label(group.variable)}: {group.level}",
            f"{group.row_count:,}",
            formatter.format_cell(group.effect),
        ]
        for group in groups
    ]
    text = (
        f"Each slope is the {formatter.slope_label}, at the doses that the group received. So slopes can differ "
        "because the groups respond differently, or because they are at different parts of one curve."
    )
    figures = {}
    if any(isinstance(slope, IntervalEstimate) for slope in slopes.values()):
        figures[GROUPS_CAPTION] = partial(draw_estimates, slopes, formatter.slope_label, formatter.scale)
    return ReportSection("Slopes by group", [text], [Table("", ["Group", "Rows", "Average slope"], rows)], figures)


def _describe_shape(curve: DoseCurve, formatter: DoseFormatter) -> str:
    doses = formatter.format_doses([point.dose for point in curve.points])
    opening = f"Over the values of {formatter.treatment} that the rows support ({doses}),"
    if curve.best_dose is None:
        return f"{opening} no single dose is shown to be better than another."
    text = f"{opening} {formatter.outcome} {SHAPE_CLAUSES[curve.shape]}."
    best, contenders = format_dose(curve.best_dose), [point.dose for point in curve.contenders]
    if len(contenders) == 1:
        text += f" The best of them for everyone is surely {best}."
    else:
        others = formatter.format_doses(contenders, "or")
        text += f" The best of them for everyone looks to be {best}, and could be {others}."
    if curve.best in (curve.points[0], curve.points[-1]):
        text += " That is at an end of the range, and nothing is claimed beyond it."
    return text


def _build_curve_table(curve: DoseCurve, formatter: DoseFormatter) -> Table:
    points = _select_points(curve)
    reference = min((point.mean for point in points), key=lambda mean: mean.margin)

    def format_range(low: float, high: float) -> str:
        return f"{formatter.format_number(low, reference)} to {formatter.format_number(high, reference)}"

    rows = [
        [
            format_dose(point.dose),
            f"{formatter.format_number(point.mean.estimate, reference)} "
            f"({format_range(point.mean.low, point.mean.high)})",
            format_range(*point.band),
            formatter.format_number(point.unadjusted, reference),
        ]
        for point in points
    ]
    note = (
        f"Shown is the {formatter.mean_label} if every row got that dose. "
        f"{'Higher' if formatter.result.study.maximize else 'Lower'} is better. The 95% band holds for all "
        f"{len(curve.points)} doses at once, and claims about the shape and the best dose allow for all "
        "comparisons. The best dose is chosen on a smoother curve than this one."
    )
    bold_rows = (points.index(curve.best),) if curve.best and curve.best_dose is not None else ()
    return Table("", [formatter.treatment, "Mean", "Band", "Unadjusted"], rows, [note], (), bold_rows)


def _select_points(curve: DoseCurve) -> list[CurvePoint]:
    """Return evenly spaced points of `curve` for a table, with both ends and the best."""
    step = int(np.ceil(len(curve.points) / MAX_TABULATED_DOSES))
    return [
        point for index, point in enumerate(curve.points) if not index % step or point in (curve.points[-1], curve.best)
    ]
