"""The tables that compare each tuned method with its default parameters."""

from collections.abc import Callable, Sequence
from functools import partial

from ctbench.leaderboard.default_rows import RankingWithDefaults, TuningComparison, compare_tuning_on_board
from ctbench.leaderboard.overall import OverallRanking
from ctbench.leaderboard.presentation import pair_tables
from ctbench.leaderboard.presentation.overall_tables import describe_subject
from ctbench.leaderboard.presentation.ranking_table import describe_ranking_score
from ctbench.leaderboard.ranking import Board
from ctbench.problems import METRICS
from ctbench.reporting.tables import Table, format_number, format_percent, format_seconds

VARIANTS = ("tuned", "default")
DEFAULTS_NOTE = "`ctbench leaderboard --defaults` ranks the default rows among the tuned ones."


def build_board_tuning_table(board: Board) -> Table | None:
    """Return the tuned and default scores on `board`, or None if its records hold no default scores."""
    title, direction = describe_ranking_score(board)
    notes = [f"Figures are tuned less default, for {title} ({direction} is better).", pair_tables.BOARD_NOTE]
    format_score = None
    if board.is_relative:
        notes[0] += " On each design, the best is the better of those two rows."
    else:
        format_score = partial(format_number, percent=METRICS[board.metric].is_proportion)
    return _build_table(board.title, compare_tuning_on_board(board), pair_tables.BOARD_HEADER, format_score, notes)


def build_overall_tuning_table(ranking: OverallRanking) -> Table | None:
    """Return the tuned and default win rates in `ranking`, or None if its records hold no default scores."""
    notes = ["Both win rates are against the same rivals, which stay tuned.", pair_tables.OVERALL_NOTE]
    comparisons = RankingWithDefaults(ranking).compare_tuning()
    return _build_table(describe_subject(ranking), comparisons, pair_tables.OVERALL_HEADER, format_percent, notes)


def _build_table(
    subject: str,
    comparisons: Sequence[TuningComparison],
    contrast_header: Sequence[str],
    format_score: Callable[[float | None], str] | None,
    notes: Sequence[str],
) -> Table | None:
    rows = []
    for comparison in comparisons:
        *statistics, verdict = pair_tables.format_contrast(comparison.contrast, *VARIANTS)
        scores = map(format_score, comparison.scores) if format_score else ()
        rows.append([comparison.label, verdict, *scores, *statistics, *map(format_seconds, comparison.seconds)])
    header = ["Method", contrast_header[-1], *(("Tuned", "Default") if format_score else ()), *contrast_header[:-1]]
    header += [f"s/draw {variant}" for variant in VARIANTS]
    title = f"Tuned against default: {subject}"
    return Table(title, header, rows, [" ".join(notes), DEFAULTS_NOTE], text_columns=(0, 1)) if rows else None
