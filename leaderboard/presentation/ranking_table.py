"""The main table of a board, and the cells and titles that other tables and figures share with it."""

from collections.abc import Sequence
from functools import partial
from itertools import takewhile

from ctbench.contracts.errors import format_count, format_list
from ctbench.leaderboard.inference import MIN_RELIABLE_SCORE_COUNT, Interval
from ctbench.leaderboard.labels import LABEL_DEFINITIONS
from ctbench.leaderboard.presentation.notes import (
    METRIC_DEFINITIONS,
    describe_external,
    describe_outdated,
    describe_paper_scores,
    describe_tuning,
    describe_withheld,
    get_paper_header,
)
from ctbench.leaderboard.ranking import Board
from ctbench.leaderboard.rows import BoardRow
from ctbench.problems import METRICS
from ctbench.reporting.tables import (
    EMPTY_CELL,
    IntervalBars,
    Table,
    format_interval,
    format_number,
    format_percent,
    format_seconds,
)

MAX_ERROR_LENGTH = 300
TEXT_COLUMNS = ("Rank", "Method", "Settings")


def build_ranking_table(board: Board) -> Table:
    """Return the table of `board` that shows each method's rank, score, confidence interval, failures and time."""
    metric, rows = METRICS[board.metric], board.rows
    magnitude = min((abs(row.mean) for row in rows if row.mean), default=1.0)
    format_score = partial(format_number, percent=metric.is_proportion, magnitude=magnitude)
    format_score_interval = partial(format_interval, percent=metric.is_proportion, magnitude=magnitude)

    columns = {"Rank": [format_rank(row, board) for row in rows], "Method": [row.label for row in rows]}
    if board.is_relative:
        columns[get_excess_header(board)] = [format_percent(row.relative_excess) for row in rows]
        columns["95% interval"] = [format_interval(row.excess_interval, percent=True) for row in rows]
        columns["Mean"] = [format_score(row.mean) for row in rows]
    else:
        columns["Mean"] = [format_score(row.mean) for row in rows]
        columns["95% interval"] = [format_score_interval(row.interval) for row in rows]
    if not board.is_real_data:
        columns["Median"] = [format_score(row.median) for row in rows]
    columns["Failed"] = [_format_failure_count(row) for row in rows]
    columns["s/draw"] = [format_seconds(row.seconds_per_draw) for row in rows]
    if any(row.paper_score is not None for row in rows):
        columns[get_paper_header(board.dataset)] = [format_score(row.paper_score) for row in rows]
    row_settings = [record.settings for record in board.row_records]
    tuning_budgets = {(settings.trials, settings.tune_on) for settings in row_settings if settings.trials}
    if len(tuning_budgets) > 1 or len({settings.seed for settings in row_settings}) > 1:
        columns["Settings"] = list(map(str, row_settings))

    return Table(
        f"{board.title}: {metric.title}, {metric.describe_direction(board.first_record.maximize)}",
        list(columns),
        list(zip(*columns.values(), strict=True)),
        _build_notes(board),
        text_columns=tuple(index for index, title in enumerate(columns) if title in TEXT_COLUMNS),
        bold_rows=find_bold_rows(board),
        bold_columns=(1, 2),
        bars=IntervalBars(3, *zip(*(get_ranking_score(row, board) for row in rows), strict=True)),
    )


def get_ranking_score(row: BoardRow, board: Board) -> tuple[float | None, Interval | None]:
    """Return the statistic that `row` is ranked by on `board`, and its confidence interval."""
    return (row.relative_excess, row.excess_interval) if board.is_relative else (row.mean, row.interval)


def describe_ranking_score(board: Board) -> tuple[str, str]:
    """Return the title of the statistic that `board` is ranked by, and its better direction, such as "lower"."""
    metric = METRICS[board.metric]
    if board.is_relative:
        return f"{metric.title}, {get_excess_header(board).lower()}", "lower"
    return metric.title, metric.describe_direction(board.first_record.maximize).removesuffix(" is better")


def get_excess_header(board: Board) -> str:
    """Return the column title for the relative excess on `board`."""
    return "Losses" if METRICS[board.metric].perfect_score is None else "Behind best"


def format_rank(row: BoardRow, board: Board) -> str:
    """Format the rank of `row`, with a star if it could be the best of several on `board`."""
    if row.rank is None:
        return EMPTY_CELL
    return f"{row.rank}*" if row.is_possible_best and len(board.ranked_rows) > 1 else str(row.rank)


def find_bold_rows(board: Board) -> tuple[int, ...]:
    """Return the indices of the rows of `board` to set in bold."""
    return select_bold_rows([bool(row.is_possible_best) for row in board.ranked_rows])


def select_bold_rows(could_be_best: Sequence[bool]) -> tuple[int, ...]:
    """Return the indices of the leading run of flags in `could_be_best`, which has one flag per ranked row.

    So no row is bold unless every better one is. No row is bold if the run covers more than half of the rows.
    """
    count = len(list(takewhile(bool, could_be_best)))
    return tuple(range(count)) if 2 * count <= len(could_be_best) else ()


def _format_failure_count(row: BoardRow) -> str:
    return f"{len(row.failures)} (+{row.missing_count} missing)" if row.missing_count else str(len(row.failures))


def _build_notes(board: Board) -> list[str]:
    notes = [f"{_describe_scope(board)} {describe_tuning(board.row_records)}"]
    notes += filter(None, [METRIC_DEFINITIONS.get(board.metric)])
    if board.is_relative:
        has_errors = METRICS[board.metric].perfect_score is not None
        quantity = "a method's error that each design's best avoids" if has_errors else "meetings lost"
        notes.append(f"Designs differ in scale, so ranks go by the share of {quantity}, averaged over them.")
    if any(1 < len(row.scores) < MIN_RELIABLE_SCORE_COUNT for row in board.rows):
        units = "clusters" if board.is_real_data else "draws"
        notes.append(f"Intervals are approximate below {MIN_RELIABLE_SCORE_COUNT} {units}.")
    if len(board.ranked_rows) > 1:
        notes.append("* Could be the best: no rival is shown to beat it (paired tests, at 5% over all its rivals).")
    if any(row.paper_score is not None for row in board.rows):
        notes.append(describe_paper_scores(board.dataset))
    if board.group.is_development:
        notes.append("Only some methods have these draws, so they stand apart and do not vote overall.")
    if any(row.rank is None and not (row.withheld_reason or row.is_reference) for row in board.rows):
        notes.append("A method with a failed or missing draw is not ranked.")
    references = [row.method for row in board.rows if row.is_reference]
    notes += [f"{method} is a reference: {LABEL_DEFINITIONS['reference']}." for method in references]
    if designs := board.no_effect_designs:
        subject = f"{'Each of the designs' if len(designs) > 1 else 'Design'} {format_list(designs)}"
        subject = subject if len(board.designs) > 1 else "This task"
        notes.append(f"{subject} is a test of no effect: the true effect is 0, so predicting zero is exactly right.")
    notes += [*describe_external(board.row_records), *describe_outdated(board.row_records)]
    notes += describe_withheld({row.label: row.withheld_reason for row in board.rows})
    for row in board.rows:
        for failure in row.failures[:1]:
            notes.append(f"{row.label}, draw {failure.draw}: {(failure.error or failure.status)[:MAX_ERROR_LENGTH]}")
    return notes


def _describe_scope(board: Board) -> str:
    if board.is_real_data:
        row_count = max(row.held_out.row_count for row in board.rows)
        scope = f"Real data: {row_count:,} rows scored in {format_count(len(board.draws), 'sequential fold')}"
    else:
        scope = format_count(len(board.draws), "draw")
        if board.first_record.is_private:
            scope += ", each a random split of your table, so that intervals speak for its rows alone"
        elif any(row.successes for row in board.rows):
            scope += " of simulated data"
        if len(board.designs) > 1:
            scope += f" in {len(board.designs)} designs"
        elif board.designs[0] and ":design=" not in board.title:
            scope += f" in the design {board.designs[0]}"
    return f"{scope}; a {board.role} family." if board.role else f"{scope}."
