"""The data of the interactive comparison: every pair of methods, formatted as `--versus` does, for compare.js."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any, Self

from ctbench.contracts import Record
from ctbench.leaderboard.labels import format_record_label
from ctbench.leaderboard.overall import OverallRanking
from ctbench.leaderboard.pairs import PairwiseComparisons
from ctbench.leaderboard.presentation import pair_tables
from ctbench.leaderboard.presentation.overall_tables import describe_subject
from ctbench.leaderboard.ranking import Board
from ctbench.reporting.documents import Section
from ctbench.reporting.tables import to_single_line

MAX_METHOD_COUNT = 60  # per board, since the number of pairs grows quadratically
# These end a sentence that says which method won most draws.
BOARD_CAVEAT = "the verdict rests on the figure that the board is ranked by, where the size of each win counts."
OVERALL_CAVEAT = "draws of one family are alike, so the verdict rests on how far the families agree."
type CellsByPair = Mapping[tuple[str, str], Sequence[str]]


@dataclass(frozen=True)
class FormattedComparisons:
    """The pairwise comparisons of one board or overall ranking, as table cells.

    Attributes:
        description: The cells that identify the board or ranking.
        cells: The formatted contrast of each ordered pair of method names.
        method_count: The number of methods, including any beyond `MAX_METHOD_COUNT`.
        is_overall: Whether it is of an overall ranking.
    """

    description: Sequence[str]
    cells: CellsByPair
    method_count: int
    is_overall: bool

    @classmethod
    def from_board(cls, board: Board) -> Self:
        """Format the comparisons on `board`."""
        methods = [(index, row.first_record, row.label) for index, row in enumerate(board.rows)]
        cells = _format_pairs(methods, PairwiseComparisons.from_board(board))
        return cls(pair_tables.describe_board(board), cells, len(methods), is_overall=False)

    @classmethod
    def from_ranking(cls, ranking: OverallRanking) -> Self:
        """Format the comparisons in `ranking`."""
        methods = [(row.index, row.records[0], row.label) for row in ranking.rows]
        cells = _format_pairs(methods, PairwiseComparisons.from_ranking(ranking))
        return cls([describe_subject(ranking)], cells, len(methods), is_overall=True)


def _format_pairs(methods: Sequence[tuple[int, Record, str]], comparisons: PairwiseComparisons) -> CellsByPair:
    """Format each pair of `methods`, which are (index, record, label) triples."""
    # A name has qualifiers only where its spec is ambiguous, so that it is the same across boards.
    spec_counts = Counter(record.method for _, record, _ in methods)
    names = [(i, format_record_label(r) if spec_counts[r.method] == 1 else label) for i, r, label in methods]
    return {
        (first, second): pair_tables.format_contrast(contrast, first, second)
        for (i, first), (j, second) in permutations(names[:MAX_METHOD_COUNT], 2)
        if (contrast := comparisons.get_contrast(i, j))
    }


def build_comparison_sections(
    boards: Sequence[FormattedComparisons], title: str = "Compare two methods", links: Mapping[str, str] | None = None
) -> list[Section]:
    """Return the section with the interactive comparison, or no section if no two methods share a draw.

    Args:
        boards: The comparisons to offer. The two best methods of the first are selected initially.
        title: The section's heading.
        links: The path of each board's page, by its title.
    """
    boards = [board for board in boards if board.cells]
    if not boards:
        return []
    names = sorted({first for board in boards for first, _ in board.cells})
    indices = {name: index for index, name in enumerate(names)}

    def serialize_board(board: FormattedComparisons) -> dict[str, Any]:
        pairs = {
            f"{indices[first]},{indices[second]}": [*statistics, to_single_line(verdict)]
            for (first, second), (*statistics, verdict) in board.cells.items()
        }
        path = (links or {}).get(board.description[0])
        return {"about": list(map(to_single_line, board.description)), "path": path, "pairs": pairs}

    tables = []
    for is_overall, description_header, header, note in (
        (True, ("Overall board",), pair_tables.OVERALL_HEADER, pair_tables.OVERALL_NOTE),
        (False, pair_tables.BOARD_DESCRIPTION_HEADER, pair_tables.BOARD_HEADER, pair_tables.BOARD_NOTE),
    ):
        if rows := [serialize_board(board) for board in boards if board.is_overall == is_overall]:
            caveat = OVERALL_CAVEAT if is_overall else BOARD_CAVEAT
            tables.append(
                {"about": description_header, "header": header, "note": note, "caveat": caveat, "boards": rows}
            )
    default_pair = [indices[name] for name in next(iter(boards[0].cells))]
    comparison = {"methods": list(map(to_single_line, names)), "chosen": default_pair, "tables": tables}
    is_truncated = any(board.method_count > MAX_METHOD_COUNT for board in boards)
    note = f"A board's first {MAX_METHOD_COUNT} methods are here. `leaderboard --versus` compares any two."
    return [Section(title, [note] if is_truncated else [], comparison=comparison)]
