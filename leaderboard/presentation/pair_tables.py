"""The tables of a head-to-head comparison. The site shows the same cells."""

from ctbench.leaderboard.labels import format_label
from ctbench.leaderboard.pairs import Contrast, HeadToHead, Verdict
from ctbench.leaderboard.presentation.notes import describe_external, describe_outdated, describe_tuning
from ctbench.leaderboard.presentation.overall_tables import NOT_SIGNIFICANT, TOO_FEW_FAMILIES, describe_subject
from ctbench.leaderboard.presentation.ranking_table import describe_ranking_score
from ctbench.leaderboard.ranking import Board
from ctbench.leaderboard.win_rates import MIN_FAMILY_COUNT
from ctbench.problems import METRICS
from ctbench.reporting.tables import Table, format_difference_interval, format_number

BOARD_DESCRIPTION_HEADER = ("Dataset", "Ranked by", "Aim")
BOARD_HEADER = ("Difference", "95% interval", "Won-tied-lost", "Better")
OVERALL_HEADER = ("Difference in win rate", *BOARD_HEADER[1:])
BOARD_NOTE = (
    "The difference is in the figure that the board is ranked by. Better names a method if its interval, which is "
    "for this pair alone, excludes 0. Won-tied-lost counts draws, and a failed draw is a loss."
)
OVERALL_NOTE = (
    f"Better names a method if the interval excludes 0, which needs {MIN_FAMILY_COUNT} independent families. Win "
    "rates weigh each family the same, whereas won-tied-lost counts plain draws."
)
VERDICT_TEXTS = {
    Verdict.NOT_SIGNIFICANT: NOT_SIGNIFICANT,
    Verdict.TOO_FEW_FAMILIES: TOO_FEW_FAMILIES,
    Verdict.TOO_FEW_DRAWS: "too few draws to judge",
    Verdict.FAILED_DRAWS: "not judged, as some draws failed",
    Verdict.NO_ROW_SCORES: "not judged, as rows' scores are missing or withheld",
}


def build_pair_tables(comparison: HeadToHead) -> list[Table]:
    """Return the table of `comparison` by board and its table by overall ranking, each if it has rows."""
    names = method, rival = comparison.method, comparison.rival
    title, tables = f"{_add_tags(method)} against {_add_tags(rival)}", []
    if by_board := comparison.by_board:
        rows = [[*describe_board(board), *format_contrast(pair.contrast, *names)] for board, pair in by_board.items()]
        board_rows = [row for board in by_board for row in board.rows]
        records = [row.first_record for row in board_rows if row.method in names or row.label in names]
        summary = f"Differences are {method} less {rival}, on the same draws. {describe_tuning(records)}"
        notes = [summary, BOARD_NOTE, *describe_external(records), *describe_outdated(records)]
        tables.append(Table(title, [*BOARD_DESCRIPTION_HEADER, *BOARD_HEADER], rows, notes, text_columns=(0, 1, 2, 6)))
    if comparison.by_ranking:
        rows = [
            [describe_subject(ranking), *format_contrast(pair.contrast, *names)]
            for ranking, pair in comparison.by_ranking.items()
        ]
        tables.append(Table(f"{title}, overall", ["Board", *OVERALL_HEADER], rows, [OVERALL_NOTE], text_columns=(0, 4)))
    return tables


def describe_board(board: Board) -> list[str]:
    """Return the cells of `BOARD_DESCRIPTION_HEADER` for `board`."""
    title, direction = describe_ranking_score(board)
    if not (board.is_relative or isinstance(METRICS[board.metric].direction, str)):
        title, direction = f"{title}, distance from {direction.removeprefix('nearer ')}", "lower"
    return [board.title, title, direction]


def format_contrast(contrast: Contrast, first: str, second: str) -> list[str]:
    """Return the cells of `BOARD_HEADER` or `OVERALL_HEADER` for the `contrast` of the methods `first` and `second`."""
    interval = contrast.interval
    magnitude = min(interval[1] - interval[0], abs(contrast.difference or 0) * 10) or None if interval else None
    winner = {Verdict.FIRST: first, Verdict.SECOND: second}.get(contrast.verdict)
    return [
        format_number(contrast.difference, percent=contrast.is_proportion, magnitude=magnitude),
        format_difference_interval(interval, percent=contrast.is_proportion, magnitude=magnitude),
        f"{contrast.wins}-{contrast.ties}-{contrast.losses}",
        _add_tags(winner) if winner else VERDICT_TEXTS[contrast.verdict],
    ]


def _add_tags(spec_or_label: str) -> str:
    return spec_or_label if spec_or_label.endswith(")") else format_label(spec_or_label)
