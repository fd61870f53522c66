"""The figures of a dose's report. Each function returns a matplotlib figure in the caller's style."""

from typing import TYPE_CHECKING

import numpy as np

from ctbench.analysis.dose.curve import DoseCurve
from ctbench.analysis.dose.diagnostics import MAX_BALANCED_CORRELATION
from ctbench.analysis.report.dose.formatting import DoseFormatter
from ctbench.analysis.report.figures import MAX_BALANCE_ROWS, draw_love_plot
from ctbench.estimation.overlap import MAX_VIOLATION_SHARE
from ctbench.reporting.figures import COLORS, NEUTRAL_COLOR, create_figure, wrap_label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_TITLE_WIDTH = 42


def draw_curve(curve: DoseCurve, formatter: DoseFormatter) -> Figure:
    """Draw `curve` with both bands and the unadjusted means, in the units of `formatter`. Omitted doses are gaps."""
    doses = np.array([entry.dose for entry in curve.support])
    values = np.full((len(doses), 6), np.nan)
    for point in curve.points:
        values[point.index] = point.mean.estimate, point.mean.low, point.mean.high, *point.band, point.unadjusted
    estimates, lows, highs, band_lows, band_highs, unadjusted = formatter.scale * values.T
    figure, axes = create_figure(3.9)
    is_connected = ~formatter.result.nuisance.scale.is_point_mass(doses)  # the response may jump at a point mass
    has_value = np.pad(is_connected & ~np.isnan(estimates), 1)
    is_isolated = ~np.isnan(estimates) & ~(is_connected & (has_value[:-2] | has_value[2:]))
    axes.plot(doses[is_connected], estimates[is_connected], ".-", color=COLORS[0], label="adjusted")
    axes.plot(doses[is_isolated], estimates[is_isolated], "o", color=COLORS[0])
    axes.plot(doses, unadjusted, "x", ms=4, color=COLORS[1], label="unadjusted")
    for low, high, alpha, label in ((lows, highs, 0.3, "95% for one dose"), (band_lows, band_highs, 0.12, "for all")):
        axes.fill_between(doses, low, high, is_connected, color=COLORS[0], alpha=alpha, lw=0, label=label)
        axes.vlines(doses[is_isolated], low[is_isolated], high[is_isolated], COLORS[0], alpha=alpha, lw=6)
    axes.set_xlabel(wrap_label(formatter.treatment))
    axes.set_title(wrap_label(formatter.mean_label, MAX_TITLE_WIDTH), loc="left", size=10.5)
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def draw_overlap(formatter: DoseFormatter) -> Figure:
    """Draw, by grid dose of `formatter.result`, the shares of the rows that are near it and that lack it."""
    sample, support = formatter.result.nuisance.sample, formatter.result.curve.support
    figure, axes = create_figure(3.2)
    shares = np.bincount(sample.t, sample.relative_weights, sample.n_arms) / len(sample)
    axes.bar(sample.grid, 100 * shares, 0.8 * np.diff(sample.grid).min(), color=COLORS[0], label="nearest to this dose")
    violations = [100 * entry.violation_share for entry in support]
    axes.plot(sample.grid, violations, ".-", color=COLORS[1], label="hardly ever get it")
    axes.axhline(100 * MAX_VIOLATION_SHARE, color=NEUTRAL_COLOR, ls=":")
    axes.set(xlabel=wrap_label(formatter.treatment), ylim=(0, None))
    axes.set_title("share of rows (%)", loc="left", size=10.5)
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def draw_balance(formatter: DoseFormatter) -> Figure:
    """Draw the correlations with the dose of the least balanced covariates of `formatter.result`."""
    rows = formatter.result.balance[:MAX_BALANCE_ROWS]
    labels = [formatter.get_label(row.covariate) for row in rows]
    values = [(row.before, row.after) for row in rows]
    return draw_love_plot(labels, values, "correlation with the dose", MAX_BALANCED_CORRELATION)
