"""The figures of a report with an instrument. Each function returns a matplotlib figure in the caller's style."""

from collections.abc import Mapping, Sequence
from math import isfinite
from typing import TYPE_CHECKING

from ctbench.analysis.instrument.compliers import ComplierTrait
from ctbench.analysis.instrument.scores import ComplierEffect
from ctbench.analysis.scores import IntervalEstimate, MaybeEstimate
from ctbench.reporting.figures import COLORS, NEUTRAL_COLOR, create_row_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

AXIS_PADDING = 0.15  # of the range of the finite values, on each side


def draw_confidence_sets(estimates: Mapping[str, MaybeEstimate | float], axis_label: str, scale: float) -> Figure:
    """Draw labelled estimates from the top down. An unbounded set has no point, and ends in arrows at the axis limits.

    Args:
        estimates: By label, an estimate or a bare number. Withheld ones are left out.
        axis_label: The label of the horizontal axis.
        scale: The factor from an estimate to the number that is shown.
    """
    rows = {label: row for label, row in estimates.items() if isinstance(row, IntervalEstimate | float)}
    values = [0.0, *(scale * value for row in rows.values() for value in _list_finite_values(row))]
    padding = AXIS_PADDING * (max(values) - min(values)) or 1.0
    left, right = min(values) - padding, max(values) + padding
    figure, axes, positions = create_row_figure(list(rows), axis_label)
    for row, position in zip(rows.values(), positions, strict=True):
        if not isinstance(row, IntervalEstimate):
            axes.plot(scale * row, position, "o", color=COLORS[1], mfc="none")
        elif isinstance(row, ComplierEffect) and not row.is_bounded:
            limits = [left, *(scale * limit for limit in row.excluded or ()), right]
            for ray in zip(limits[::2], limits[1::2], strict=True):
                axes.plot(ray, [position, position], color=NEUTRAL_COLOR, lw=2)
            for end, marker in ((left, "<"), (right, ">")):
                axes.plot(end, position, marker, color=NEUTRAL_COLOR, clip_on=False)
        else:
            color = COLORS[0] if row.low * row.high > 0 else NEUTRAL_COLOR
            axes.plot([scale * row.low, scale * row.high], [position, position], color=color, lw=2)
            axes.plot(scale * row.estimate, position, "o", color=color)
    axes.axvline(0, color=NEUTRAL_COLOR, lw=1, alpha=0.6)
    axes.set_xlim(left - padding / 5, right + padding / 5)
    return figure


def draw_complier_traits(labels: Sequence[str], traits: Sequence[ComplierTrait]) -> Figure:
    """Draw how far the compliers' mean of each of `traits` is from everyone's, in rows with these `labels`."""
    differences: dict[str, MaybeEstimate | float] = {}
    for label, trait in zip(labels, traits, strict=True):
        if isinstance(mean := trait.compliers, IntervalEstimate):
            limits = [(value - trait.everyone) / (trait.standard_deviation or 1.0) for value in (mean.low, mean.high)]
            differences[label] = IntervalEstimate(trait.standardized_difference, limits[0], limits[1])
    return draw_confidence_sets(differences, "compliers less everyone, in standard deviations", 1.0)


def _list_finite_values(row: IntervalEstimate | float) -> list[float]:
    if not isinstance(row, IntervalEstimate):
        return [row]
    excluded = row.excluded if isinstance(row, ComplierEffect) else None
    return [value for value in (row.low, row.high, *(excluded or ())) if isfinite(value)]
