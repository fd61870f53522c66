"""The report's figures. Each function returns a matplotlib figure in the caller's style."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ctbench.analysis.diagnostics import MAX_BALANCED_SMD, Diagnostics
from ctbench.analysis.policy_evaluation import BudgetCurve
from ctbench.analysis.report.formatting import Formatter
from ctbench.analysis.scores import IntervalEstimate, MaybeEstimate
from ctbench.reporting.figures import COLORS, NEUTRAL_COLOR, create_figure, create_row_figure, wrap_label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_BALANCE_ROWS = 12
LEGEND_INCHES = 0.4


def draw_estimates(estimates: Mapping[str, MaybeEstimate], axis_label: str, scale: float) -> Figure:
    """Draw the labelled `estimates` times `scale`, from the top down, over `axis_label`. Significant ones are blue."""
    rows = {label: estimate for label, estimate in estimates.items() if isinstance(estimate, IntervalEstimate)}
    figure, axes, positions = create_row_figure(list(rows), axis_label)
    for row, position in zip(rows.values(), positions, strict=True):
        color = COLORS[0] if row.low * row.high > 0 else NEUTRAL_COLOR
        axes.plot([scale * row.low, scale * row.high], [position, position], color=color, lw=2)
        axes.plot(scale * row.estimate, position, "o", color=color)
    axes.axvline(0, color=NEUTRAL_COLOR, lw=1, alpha=0.6)
    return figure


def draw_budget_curve(curve: BudgetCurve, formatter: Formatter) -> Figure:
    """Draw the gain of `curve` by share treated, with its pointwise confidence band, in the units of `formatter`."""
    gains = {0.0: IntervalEstimate(0, 0, 0)}
    gains |= {100 * point.share: point.gain for point in curve.points if isinstance(point.gain, IntervalEstimate)}
    scale, budget, treat_all_gain = formatter.scale, formatter.result.study.budget, curve.points[-1].at_random
    figure, axes = create_figure(3.4)
    shares = list(gains)
    axes.plot(shares, [scale * gain.estimate for gain in gains.values()], color=COLORS[0], label="by priority")
    lows, highs = [scale * gain.low for gain in gains.values()], [scale * gain.high for gain in gains.values()]
    axes.fill_between(shares, lows, highs, color=COLORS[0], alpha=0.2, lw=0)
    if treat_all_gain is not None:
        axes.plot([0, 100], [0, scale * treat_all_gain], "--", color=COLORS[1], label="at random")
    if budget < 1:
        axes.axvline(100 * budget, color=NEUTRAL_COLOR, ls=":", label="the budget")
    axes.set(xlabel="share treated (%)", xlim=(0, 100))
    axes.set_title(wrap_label(formatter.gain_axis_label, 44), loc="left", size=10.5)
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def draw_balance_plot(diagnostics: Diagnostics, formatter: Formatter | None = None) -> Figure:
    """Draw the SMDs of the least balanced covariates in `diagnostics`, before and after weighting (a Love plot).

    The covariates are named by `formatter`, if it is given.
    """
    rows = diagnostics.balance[:MAX_BALANCE_ROWS]
    labels = [formatter.get_label(row.covariate) if formatter else row.covariate for row in rows]
    values = [(row.smd_before, row.smd_after) for row in rows]
    return draw_love_plot(labels, values, "gap between arms, in standard deviations", MAX_BALANCED_SMD)


def draw_love_plot(labels: list[str], values: list[tuple[float, float]], axis_label: str, threshold: float) -> Figure:
    """Draw the imbalance before and after weighting (`values`) of each of `labels`, with a line at `threshold`."""
    figure, axes, y = create_row_figure(labels, axis_label, LEGEND_INCHES)
    axes.plot([before for before, _ in values], y, "o", color=COLORS[1], mfc="none", label="before weighting")
    axes.plot([after for _, after in values], y, "o", color=COLORS[0], label="after")
    axes.axvline(threshold, color=NEUTRAL_COLOR, ls=":")
    axes.set_xlim(0, None)
    figure.legend(loc="outside lower center", ncols=2)
    return figure
