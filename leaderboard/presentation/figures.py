"""The leaderboard's figures. The same records give the same bytes, in the `file_format` "svg", "png" or "pdf"."""

from collections.abc import Mapping, Sequence
from textwrap import fill
from typing import Any

import numpy as np

from ctbench.contracts.files import format_file_stem
from ctbench.contracts.parameters import ParameterValue, format_spec_value
from ctbench.leaderboard.families import add_pooled_boards
from ctbench.leaderboard.labels import is_featured
from ctbench.leaderboard.overall import OverallRanking, add_family_subsets
from ctbench.leaderboard.parameter_sweeps import Curve, Sweep, find_sweeps
from ctbench.leaderboard.personalization import estimate_with_bonferroni, find_personalizing_rows
from ctbench.leaderboard.presentation.notes import get_paper_header, get_treatment_noun
from ctbench.leaderboard.presentation.overall_tables import TOO_FEW_FAMILIES
from ctbench.leaderboard.presentation.ranking_table import get_excess_header, get_ranking_score
from ctbench.leaderboard.ranking import Board
from ctbench.problems import METRICS
from ctbench.reporting.figures import (
    COLORS,
    MAX_LABEL_LENGTH,
    NEUTRAL_COLOR,
    create_figure,
    draw_forest_plot,
    render_figure,
    truncate_label,
    use_figure_style,
)
from ctbench.reporting.scatter import ScatterPoint, draw_scatter, render_scatter
from ctbench.reporting.tables import format_probability, to_single_line

MARKERS = "osD^vPX"  # so that curves differ by more than colour
MAX_BAND_COUNT = 3  # more confidence bands would obscure each other, so error bars are drawn instead
ERROR_BAR_SPACING = 0.015  # as a fraction of the axis's length
TIME_AXIS_LABEL = "CPU seconds per draw, tuning included"


def draw_pdf_figures(boards: Sequence[Board], rankings: Sequence[OverallRanking]) -> dict[str, bytes]:
    """Return the PDF figures of `boards`, of their sweeps and of `rankings`, by file name."""
    figures = {}
    for ranking in add_family_subsets(rankings):
        if ranking.ranked_rows:
            figures[f"{ranking.stem}-ranks"] = draw_rank_figure(ranking, "pdf")
        if ranking.pareto_frontier:
            figures[f"{ranking.stem}-by-compute"] = draw_frontier_figure(ranking, "pdf")
    for board in add_pooled_boards(boards):
        stem = format_file_stem(board.title)
        figures[stem] = draw_score_figure(board, "pdf")
        if board.has_gains:
            figures[f"{stem}-gains"] = draw_gain_figure(board, "pdf")
        if has_time_figure(board):
            figures[f"{stem}-by-compute"] = draw_time_figure(board, "pdf")
    figures |= {sweep.stem: draw_sweep_figure(sweep, "pdf") for sweep in find_sweeps(boards)}
    return {f"{stem}.pdf": content for stem, content in figures.items()}


def draw_score_figure(board: Board, file_format: str = "svg") -> bytes:
    """Draw the scores of `board` with 95% confidence intervals, highlighting the methods that could be the best."""
    estimates = {}
    for row in reversed(board.rows):
        score, interval = get_ranking_score(row, board)
        if score is not None:
            estimates[row.label] = (score, interval or (), bool(row.is_possible_best))
    with use_figure_style(file_format):
        figure, axes = draw_forest_plot(estimates)
        _label_score_axis(axes.xaxis, board, is_relative=board.is_relative)
        return render_figure(figure, file_format)


def draw_gain_figure(board: Board, file_format: str = "svg") -> bytes:
    """Draw each method's gain over the best single arm on a real-data `board`, with simultaneous intervals."""
    gains = {row: gain for row in reversed(board.ranked_rows) if (gain := estimate_with_bonferroni(board, row, "gain"))}
    personalizing_rows = find_personalizing_rows(board)
    estimates = {row.label: (gain.mean, gain[1:], row in personalizing_rows) for row, gain in gains.items()}
    with use_figure_style(file_format):
        figure, axes = draw_forest_plot(estimates)
        axes.axvline(0, color=NEUTRAL_COLOR, lw=1)
        axes.set_xlabel(f"gain over the best single {get_treatment_noun(board)}")
        return render_figure(figure, file_format)


def draw_rank_figure(ranking: OverallRanking, file_format: str = "svg") -> bytes:
    """Draw the ranks of `ranking` with their ranges and P(first), highlighting the methods that could be first."""
    rows = ranking.ranked_rows[::-1]
    estimates = {row.label: (row.rank or 0, row.rank_range or (), row.could_be_first) for row in rows}
    count = len(estimates)
    with use_figure_style(file_format):
        figure, axes = draw_forest_plot(estimates)
        axes.set_xticks([1, *range(5, count + 1, 5)] if count > 10 else range(1, count + 1))
        axes.set_xlabel("Rank and its range" if ranking.has_enough_families else f"Rank\n({TOO_FEW_FAMILIES})")
        if ranking.has_enough_families:
            probabilities = [format_probability(ranking.get_first_probability(row)) for row in rows]
            axes.secondary_yaxis("right", ylabel="Probability of being first").set_ticks(range(count), probabilities)
        return render_figure(figure, file_format)


def has_time_figure(board: Board) -> bool:
    """Return whether `board` has at least two ranked methods with a CPU time."""
    return sum(bool(row.seconds_per_draw) for row in board.ranked_rows) > 1


def draw_time_figure(board: Board, file_format: str = "svg") -> bytes:
    """Draw the scores of `board` against CPU time, highlighting the methods that could be the best."""
    points = []
    for row in board.ranked_rows:
        seconds, (score, _) = row.seconds_per_draw, get_ranking_score(row, board)
        if seconds and score is not None:
            points.append(ScatterPoint(row.label, seconds, score, bool(row.is_possible_best), is_featured(row.method)))
    with use_figure_style(file_format):
        figure, axes = draw_scatter(points, TIME_AXIS_LABEL)
        _label_score_axis(axes.yaxis, board, is_relative=board.is_relative)
        return render_scatter(figure, points, file_format)


def draw_frontier_figure(ranking: OverallRanking, file_format: str = "svg") -> bytes:
    """Draw the win rates of `ranking` against CPU time, with a step line along the Pareto frontier."""
    frontier = ranking.pareto_frontier
    points = [
        ScatterPoint(row.label, row.seconds, row.win_rate or 0, row in frontier, is_featured(row.method))
        for row in ranking.ranked_rows
        if row.seconds
    ]
    seconds, win_rates = [row.seconds for row in frontier], [row.win_rate for row in frontier]
    with use_figure_style(file_format):
        figure, axes = draw_scatter(points, TIME_AXIS_LABEL)
        (line,) = axes.step(seconds, win_rates, where="post", color=COLORS[0], lw=1, alpha=0.4)
        axes.set_ylabel("Win rate (higher is better)")
        axes.yaxis.set_major_formatter("{x:.0%}")
        return render_scatter(figure, points, file_format, line.get_path().vertices)


def draw_sweep_figure(sweep: Sweep, file_format: str = "svg") -> bytes:
    """Draw the means of `sweep` with 95% confidence intervals. A ring marks a leader, and a star the paper's score."""
    numbers = [float(value) for value in sweep.values if type(value) in (int, float) and value is not None]
    is_numeric = len(numbers) == len(sweep.values)
    is_logarithmic = is_numeric and min(numbers) > 0 and max(numbers) >= 8 * min(numbers)
    ticks = dict(zip(sweep.values, numbers if is_numeric else range(len(sweep.values)), strict=True))
    curves = sweep.plotted_curves
    use_bands = len(curves) <= MAX_BAND_COUNT
    offsets = (np.arange(len(curves)) - (len(curves) - 1) / 2) * (0 if use_bands else ERROR_BAR_SPACING)
    with use_figure_style(file_format):
        figure, axes = create_figure(3.6 + 0.15 * len(curves))
        handles, labels = [], list(map(truncate_label, curves))
        for curve, color, marker, offset in zip(curves.values(), COLORS, MARKERS, offsets, strict=False):
            positions = _shift_ticks(ticks, offset, is_logarithmic=is_logarithmic)
            handles.append(_draw_curve(axes, curve, positions, color, marker, use_band=use_bands))
        if any(row.paper_score is not None for curve in curves.values() for row in curve.values()):
            handles += axes.plot([], [], "*", color=NEUTRAL_COLOR, mfc="none", ms=11)
            labels.append(get_paper_header(sweep.board.dataset))
        if is_logarithmic:
            axes.set_xscale("log")
            axes.minorticks_off()
        axes.set_xticks(list(ticks.values()), [to_single_line(format_spec_value(value)) for value in ticks])
        axes.set_xlabel(sweep.parameter)
        _label_score_axis(axes.yaxis, sweep.board, is_relative=False)
        title = f"{len(curves)} of the {len(sweep.curves)} methods" if len(curves) < len(sweep.curves) else None
        column_count = max(1, 62 // (6 + max(map(len, labels), default=1)))
        spacing = {"columnspacing": 1, "handletextpad": 0.3, "fontsize": 10}
        figure.legend(handles, labels, title=title, loc="outside lower center", ncols=column_count, **spacing)
        return render_figure(figure, file_format)


def _draw_curve(
    axes: Any, curve: Curve, positions: Mapping[ParameterValue, float], color: str, marker: str, *, use_band: bool
) -> Any:
    """Draw one method of a sweep, and return its legend handle."""
    rows = {positions[value]: row for value, row in curve.items()}
    (handle,) = axes.plot(list(rows), [row.mean for row in rows.values()], color=color, marker=marker, ms=5)
    if intervals := {x: row.interval for x, row in rows.items() if row.interval}:
        bounds = zip(*intervals.values(), strict=True)
        if use_band:
            axes.fill_between(list(intervals), *bounds, color=color, alpha=0.15, lw=0)
        else:
            axes.vlines(list(intervals), *bounds, color=color, alpha=0.7, lw=1)
    leading_means = {x: row.mean for x, row in rows.items() if row.rank == 1}
    paper_scores = {x: row.paper_score for x, row in rows.items() if row.paper_score is not None}
    for points, symbol in ((leading_means, "o"), (paper_scores, "*")):
        axes.plot(list(points), list(points.values()), symbol, color=color, mfc="none", ms=11)
    return handle


def _shift_ticks(
    ticks: Mapping[ParameterValue, float], offset: float, *, is_logarithmic: bool
) -> dict[ParameterValue, float]:
    """Return `ticks` moved by `offset` times the axis's length, so that the methods' error bars do not overlap."""
    low, high = min(ticks.values()), max(ticks.values())
    return {
        value: tick * (high / low) ** offset if is_logarithmic else tick + offset * (high - low)
        for value, tick in ticks.items()
    }


def _label_score_axis(axis: Any, board: Board, *, is_relative: bool) -> None:
    """Label `axis` with the metric of `board`, or with its relative excess."""
    metric = METRICS[board.metric]
    title = f"{metric.title}: {get_excess_header(board).lower()}" if is_relative else metric.title
    direction = "lower is better" if is_relative else metric.describe_direction(board.first_record.maximize)
    text = f"{title} ({direction})"
    axis.set_label_text(text if len(text) <= MAX_LABEL_LENGTH else f"{fill(title, MAX_LABEL_LENGTH)}\n({direction})")
    if is_relative or metric.is_proportion:
        axis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
