"""The results table of a research paper: methods against datasets, as mean ± standard error."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from ctbench.contracts import Series
from ctbench.contracts.errors import format_count
from ctbench.leaderboard.labels import compute_qualifiers, format_record_label
from ctbench.leaderboard.presentation.notes import describe_external, describe_outdated, describe_tuning
from ctbench.leaderboard.presentation.ranking_table import find_bold_rows
from ctbench.leaderboard.ranking import Board
from ctbench.problems import METRICS
from ctbench.reporting.tables import EMPTY_CELL, Table, format_number

EFFECT_COLUMNS = {"pehe_in": "PEHE in", "pehe": "PEHE out", "ate_error_in": "ATE in", "ate_error": "ATE out"}
MAX_SCORE_COLUMNS = 8  # more would not be legible across a page
LOCAL_RUN_MARK = "†"


def build_paper_tables(boards: Sequence[Board]) -> list[Table]:
    """Return the scores of `boards` in as many tables as fit a page's width, all with the same order of methods."""
    records_by_board = [board.mean_board.row_records for board in boards]
    labels = {
        record.series: format_record_label(record, qualifiers)
        for records, row_qualifiers in zip(records_by_board, compute_qualifiers(records_by_board), strict=True)
        for record, qualifiers in zip(records, row_qualifiers, strict=True)
    }
    pages: list[list[Board]] = [[]]
    for columns in map(_build_columns, boards):
        if len(pages[-1]) + len(columns) > MAX_SCORE_COLUMNS:
            pages.append([])
        pages[-1] += columns
    return [_build_table(columns, labels) for columns in pages]


def build_paper_rows(boards: Sequence[Board]) -> list[dict[str, Any]]:
    """Return the paper table of `boards` for JSON and CSV output, with one row per method, dataset and metric."""
    rows = [row for board in boards for column in _build_columns(board) for row in column.rows]
    return [r.to_dict() | {"standard_error": r.standard_error, "published": r.first_record.is_published} for r in rows]


def _build_columns(board: Board) -> list[Board]:
    """Return one board per column, ranked by the mean that it shows. Only a PEHE board has several columns."""
    if board.metric != "pehe":
        return [board.mean_board]
    columns = filter(None, map(board.rank_by_metric, EFFECT_COLUMNS))
    return [column.mean_board for column in columns if column.ranked_rows or column is board]


def _build_table(columns: Sequence[Board], labels: Mapping[Series, str]) -> Table:
    """Build one page. Beside published methods, those that were run locally come last and are marked."""
    records = [record for column in columns for record in column.row_records]
    has_published = any(record.is_published for record in records)
    local_methods = {labels[record.series] for record in records if has_published and not record.is_published}
    page_methods = {labels[record.series] for record in records}
    methods = [label for label in dict.fromkeys(labels.values()) if label in page_methods]
    methods.sort(key=lambda label: label in local_methods)

    names = [f"{label} {LOCAL_RUN_MARK}" if label in local_methods else label for label in methods]
    rows = [[name, *[EMPTY_CELL] * len(columns)] for name in names]
    bold_cells = set()
    for column_index, column in enumerate(columns, start=1):
        min_mean = min((abs(row.mean) for row in column.ranked_rows if row.mean), default=1.0)
        magnitude = 10 * min_mean if min_mean < 1 else min_mean  # 0.26 and 1.08, as papers print them
        references = [row for row in column.rows if row.is_reference and not (row.failures or row.missing_count)]
        for position, row in enumerate([*column.ranked_rows, *references]):
            row_index = methods.index(labels[row.first_record.series])
            values = [value for value in (row.mean, row.standard_error) if value is not None]
            texts = [
                format_number(value, percent=METRICS[row.metric].is_proportion, magnitude=magnitude) for value in values
            ]
            rows[row_index][column_index] = " ± ".join(texts)
            if position in find_bold_rows(column):
                bold_cells.add((row_index, column_index))

    notes = [*_build_notes(columns), *describe_external(records), *describe_outdated(records)]
    if local_methods:
        notes.append(f"{LOCAL_RUN_MARK} Run here. The others are ctbench's published results, on the same draws.")
    header = ["Method", *(EFFECT_COLUMNS.get(column.metric) or METRICS[column.metric].title for column in columns)]
    groups = ["", *(column.title for column in columns)]
    return Table("Mean ± standard error", header, rows, notes, bold_cells=bold_cells, column_groups=groups)


def _build_notes(columns: Sequence[Board]) -> list[str]:
    notes = ["Bold: the best means, down to the first that a rival significantly beats, if they are at most half."]
    if any(column.metric in EFFECT_COLUMNS for column in columns):
        notes.insert(0, "Root PEHE and the absolute error of the average effect (ATE), in and out of sample.")
    for title, dataset_columns in groupby(columns, key=lambda column: column.title):
        board = max(dataset_columns, key=lambda column: len(column.rows))
        size = format_count(len(board.draws), "fold" if board.is_real_data else "draw")
        notes.append(f"{title}: {size}. {describe_tuning(board.row_records)}")
    return notes
