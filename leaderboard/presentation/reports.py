"""The tables and figures that a suite's `[[report]]` entries request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ctbench.contracts import Record
from ctbench.leaderboard.labels import format_label, get_paper_score, has_private_data
from ctbench.leaderboard.pairs import PairwiseComparisons
from ctbench.leaderboard.parameter_sweeps import find_sweeps
from ctbench.leaderboard.presentation.figures import draw_sweep_figure
from ctbench.leaderboard.presentation.notes import describe_paper_scores
from ctbench.leaderboard.presentation.overview import build_sweep_table
from ctbench.leaderboard.presentation.pair_tables import describe_board
from ctbench.leaderboard.presentation.ranking_table import build_ranking_table
from ctbench.leaderboard.ranking import Board, build_boards
from ctbench.reporting.tables import (
    EMPTY_CELL,
    Table,
    format_difference_interval,
    format_interval,
    format_number,
    format_percent,
)


@dataclass(frozen=True)
class ReportSpec:
    """One `[[report]]` entry of a suite. The attributes are its TOML keys.

    Attributes:
        title: The title of its table.
        kind: A board's ranking, one method's improvement over the others, paired tests, or a parameter sweep.
        dataset: The dataset's spec. A sweep includes every spec that extends it.
        metric: The metric to show. The default is the dataset's own.
        methods: The specs to include. The default is all.
        pairs: For "paired", the pairs of specs to compare.
        reference: For "improvement", the spec whose improvement is shown. The default is the leader.
        figure: For "sweep", the name of a PNG, SVG or PDF file to draw.
    """

    title: str
    kind: Literal["ranking", "improvement", "paired", "sweep"]
    dataset: str
    metric: str | None = None
    methods: Sequence[str] = ()
    pairs: Sequence[Sequence[str]] = ()
    reference: str | None = None
    figure: str | None = None


def build_report(report: ReportSpec, records: Sequence[Record]) -> tuple[list[Table], dict[str, bytes]]:
    """Return the tables of `report`, and its figure by file name. Both are empty if `records` lack its dataset."""
    records = [record for record in records if not report.methods or record.method in report.methods]
    figures = {}
    if report.kind == "sweep":
        records = [record for record in records if f"{record.dataset}:".startswith(f"{report.dataset}:")]
        sweeps = find_sweeps(build_boards(records, report.metric))[:1]
        tables = [build_sweep_table(sweep) for sweep in sweeps]
        if sweeps and report.figure:
            figures[report.figure] = draw_sweep_figure(sweeps[0], report.figure[-3:])
    else:
        metric = "accuracy" if report.kind == "improvement" else report.metric
        boards = build_boards((record for record in records if record.dataset == report.dataset), metric)
        tables = [_build_table(board, report) for board in boards]
    return [replace(table, title=f"{report.title} ({table.title})") for table in tables if table.rows], figures


def _build_table(board: Board, report: ReportSpec) -> Table:
    if report.kind == "improvement":
        return _build_improvement_table(board.mean_board, report.reference)
    if report.kind == "paired":
        return _build_paired_table(board, report.pairs)
    return build_ranking_table(board)


def compute_accuracy_improvement(accuracy: float | None, baseline: float | None) -> float | None:
    """Return (`accuracy` − `baseline`) / (1 − `baseline`), the proportion of the baseline's errors that is avoided."""
    return None if accuracy is None or baseline is None or baseline == 1 else (accuracy - baseline) / (1 - baseline)


def compute_kappa_improvement(kappa: float | None, baseline: float | None) -> float | None:
    """Return `kappa` / `baseline` − 1, or None unless `baseline` is positive."""
    return None if kappa is None or baseline is None or baseline <= 0 else kappa / baseline - 1


def _build_improvement_table(board: Board, reference: str | None) -> Table:
    """Reproduce the paper's Table 2: how much the `reference` method improves on each of the others."""
    dataset, reference = board.dataset, reference or board.rows[0].method
    measured = {row.method: (row.mean, row.compute_mean("kappa_coefficient")) for row in board.ranked_rows}
    reported = {
        method: [get_paper_score(dataset, metric, method) for metric in ("accuracy", "kappa_coefficient")]
        for method in (*measured, reference)
    }

    def compute_columns(scores: Mapping[str, Sequence[float | None]], method: str) -> list[float | None]:
        accuracy, kappa = scores[method]
        best_accuracy, best_kappa = scores[reference] if reference in scores and reference != method else (None, None)
        accuracy_improvement = compute_accuracy_improvement(best_accuracy, accuracy)
        return [accuracy, accuracy_improvement, kappa, compute_kappa_improvement(best_kappa, kappa)]

    rows = []
    for row in board.ranked_rows:
        values, paper_values = (compute_columns(scores, row.method) for scores in (measured, reported))
        accuracy_cell, *other_cells = map(_format_with_paper_value, values, paper_values, strict=True)
        rows.append([row.label, accuracy_cell, format_interval(row.interval, percent=True), *other_cells])
    notes = [f"The paper's figures are in brackets. An improvement is {reference}'s over the row's method."]
    if has_private_data(dataset):
        notes.append(describe_paper_scores(dataset))
    header = ["Method", "Accuracy", "95% interval", "Improvement", "Kappa", "Improvement"]
    return Table(board.title, header, rows, notes)


def _format_with_paper_value(value: float | None, paper_value: float | None) -> str:
    return format_percent(value) + ("" if paper_value is None else f" ({format_percent(paper_value)})")


def _build_paired_table(board: Board, pairs: Sequence[Sequence[str]]) -> Table:
    notes = ["Each p-value is from a paired test of that pair alone."]
    if board.is_relative:
        notes.append("The tests are of the mean score, whereas this family's board is ranked by behind best.")
    board = board.mean_board
    comparisons, rows = PairwiseComparisons.from_board(board), []
    indices = {row.method: index for index, row in enumerate(board.rows) if row.rank}
    for first, second in (pair for pair in pairs if set(pair) <= indices.keys()):
        if contrast := comparisons.get_contrast(indices[first], indices[second]):
            rows.append(
                [
                    f"{format_label(first)} − {format_label(second)}",
                    format_number(contrast.difference, percent=contrast.is_proportion),
                    format_difference_interval(contrast.interval, percent=contrast.is_proportion),
                    EMPTY_CELL if contrast.p_value is None else f"{contrast.p_value:.2g}",
                ]
            )
    board_title, score_title, _ = describe_board(board)
    header = ["Pair", "Difference", "95% interval", "p"]
    return Table(f"{board_title}: {score_title}", header, rows, notes)
