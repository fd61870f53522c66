"""Tables that span several boards: the summary, the sweeps, and the lists of tables that a command prints."""

from collections.abc import Sequence
from dataclasses import replace

from ctbench.contracts.parameters import format_spec_value
from ctbench.leaderboard.families import add_pooled_boards, pool_designs
from ctbench.leaderboard.overall import build_overall_rankings
from ctbench.leaderboard.parameter_sweeps import Sweep, find_sweeps
from ctbench.leaderboard.presentation.board_tables import build_board_tables
from ctbench.leaderboard.presentation.notes import describe_outdated, describe_paper_scores
from ctbench.leaderboard.presentation.overall_tables import build_headline_tables, build_overall_tables
from ctbench.leaderboard.ranking import Board
from ctbench.leaderboard.rows import BoardRow
from ctbench.problems import METRICS
from ctbench.reporting.tables import EMPTY_CELL, Table, format_interval, format_number

MAX_BOARDS_IN_FULL = 8


def build_all_tables(boards: Sequence[Board]) -> list[Table]:
    """Return every table of `boards`, of their pooled families, of their sweeps and of their overall rankings."""
    tables = [table for board in add_pooled_boards(boards) for table in build_board_tables(board)]
    tables += [build_sweep_table(sweep) for sweep in find_sweeps(boards)]
    return tables + [table for ranking in build_overall_rankings(boards) for table in build_overall_tables(ranking)]


def build_terminal_tables(boards: Sequence[Board]) -> list[Table]:
    """Return the default terminal output: every table if `boards` are few, and else a summary and the headlines."""
    if len(boards) <= MAX_BOARDS_IN_FULL:
        return build_all_tables(boards)
    summary = build_summary_table(boards)
    hint = "`ctbench leaderboard -d NAME` shows a board, `-d all` every board, and `--overall` more of those below."
    tables = [replace(summary, notes=[*summary.notes, hint])]
    for ranking in build_overall_rankings(boards, include_intervals=False):
        tables += build_headline_tables(ranking, brief=True)
    return tables


def build_summary_table(boards: Sequence[Board]) -> Table:
    """Return one row per dataset in `boards`, with its size, its leader, and how many methods could be the best."""
    rows = []
    for board in pool_designs(boards):
        task_count, draw_count = len(board.designs), len(board.draws)
        description = [board.title, board.role or EMPTY_CELL, METRICS[board.metric].title]
        sizes = [str(task_count), f"{draw_count} folds" if board.is_real_data else str(draw_count)]
        failure_count = sum(len(row.failures) for row in board.rows)
        voting_count = 0 if board.group.is_development else task_count - len(board.abstentions)
        votes = {task_count: "yes", 0: "no"}.get(voting_count, f"{voting_count} of {task_count}")
        rows.append([*description, *sizes, *format_leader_cells(board), str(failure_count), votes])
    header = ["Dataset", "Use", "Metric", "Tasks", "Draws", "Leader", "Could be best", "Failed", "Votes"]
    notes = [
        "Our method was built on the development families. A task votes overall if it separates the methods, and "
        "if some method beats predicting nothing or the task is a test of no effect.",
        *describe_outdated([record for board in boards for record in board.row_records]),
    ]
    return Table("At a glance", header, rows, notes, text_columns=(0, 1, 2, 5, 8))


def format_leader_cells(board: Board) -> list[str]:
    """Return two cells: the leader of `board`, and how many of its methods could be the best."""
    rows = board.ranked_rows
    star_count = sum(bool(row.is_possible_best) for row in rows)
    return [rows[0].label, f"{star_count} of {len(rows)}"] if rows else [EMPTY_CELL] * 2


def build_sweep_table(sweep: Sweep) -> Table:
    """Return the table of `sweep`. A method's row includes the paper's scores, so that sorting keeps them together."""
    percent = METRICS[sweep.board.metric].is_proportion

    def format_cell(row: BoardRow | None) -> str:
        if row is None:
            return EMPTY_CELL
        text = format_number(row.mean, percent=percent)
        if row.interval:
            text += f" ({format_interval(row.interval, percent=percent, magnitude=row.mean or None)})"
        return text if row.paper_score is None else f"{text} (paper: {format_number(row.paper_score, percent=percent)})"

    rows = [[label, *map(format_cell, map(curve.get, sweep.values))] for label, curve in sweep.curves.items()]
    points = [row for curve in sweep.curves.values() for row in curve.values()]
    value_titles = list(map(format_spec_value, sweep.values))
    notes = ["Means, with 95% intervals."] if any(row.interval for row in points) else []
    if sweep.is_dataset_parameter and len(sweep.curves) > 1:
        leaders = [board.mean_board.ranked_rows[0].label if board.ranked_rows else EMPTY_CELL for board in sweep.boards]
        listing = "; ".join(f"{leader} at {value}" for leader, value in zip(leaders, value_titles, strict=True))
        notes.append(f"Leaders: {listing}.")
    if any(row.paper_score is not None for row in points):
        notes.append(describe_paper_scores(sweep.board.dataset))
    return Table(sweep.title, [sweep.parameter, *value_titles], rows, notes)
