"""Dataset families: pooling the boards of separately run designs, and splitting a board into its designs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ctbench.contracts import Record
from ctbench.leaderboard.grouping import RecordGroup, get_design_sort_key, remove_parameter, replace_design
from ctbench.leaderboard.ranking import Board, build_board


@dataclass(frozen=True, eq=False)
class Family:
    """The `boards` of the dataset `name`, under any parameters."""

    name: str
    boards: Sequence[Board]

    @cached_property
    def main_board(self) -> Board | None:
        """The board that represents the family. Separate real studies and the points of a sweep have none."""
        if len(self.boards) == 1:
            return self.boards[0]
        default_boards = [board for board in self.boards if board.title in (self.name, f"{self.name} (pooled)")]
        return max(default_boards, key=lambda board: len(board.draws), default=None)

    @property
    def variant_boards(self) -> list[Board]:
        return [board for board in self.boards if board is not self.main_board]

    @cached_property
    def task_boards(self) -> list[Board]:
        """A board for each design that was run in rotation with others, followed by `variant_boards`."""
        rotating = [board for board in self.boards if len(board.designs) > 1 and not board.group.is_pooled]
        design_boards = [_extract_design(board, design) for board in rotating for design in board.designs if design]
        titles = {board.title for board in self.boards}
        return [*(board for board in design_boards if board.rows and board.title not in titles), *self.variant_boards]


def _extract_design(board: Board, design: str) -> Board:
    """Return the board that `leaderboard -d NAME:design=DESIGN` shows."""
    group = board.group.select_draws({board.draws[column] for column in board.columns_by_design[design]})
    dataset = replace_design(board.dataset, design)
    series = [[replace(record, dataset=dataset) for record in records] for records in group.series]
    return build_board(replace(group, series=series), board.metric)


def pool_designs(boards: Sequence[Board]) -> list[Board]:
    """Return `boards`, with those that differ only in their design merged into one.

    Real studies stay separate, since each is evaluated on its own rows. So do boards of development draws.
    """
    pools: dict[object, list[Board]] = defaultdict(list)
    for board in boards:
        if board.is_real_data or board.group.is_development or board.designs == [None]:
            pools[board].append(board)
        else:
            pools[remove_parameter(board.dataset, "design"), board.group.version, board.metric].append(board)
    return [pool[0] if len(pool) == 1 else _merge_boards(pool) for pool in pools.values()]


def add_pooled_boards(boards: Sequence[Board]) -> list[Board]:
    """Return `boards`, followed by a pooled board for each family whose designs are on several boards."""
    return [*boards, *(board for board in pool_designs(boards) if board.group.is_pooled)]


def _merge_boards(boards: Sequence[Board]) -> Board:
    """Merge `boards` and renumber their draws. A draw on two of them is identified by its checksum, and counts once."""
    draws: dict[tuple[str | None, object], list[Record]] = defaultdict(list)
    for board in boards:
        for draw, design, records in zip(board.draws, board.design_by_draw, board.records_by_draw, strict=True):
            checksum = next((record.data for record in records if record.data), None)
            draws[design, checksum or (board, draw)] += records

    dataset = remove_parameter(boards[0].dataset, "design")
    series: dict[object, dict[int, Record]] = defaultdict(dict)
    for draw, key in enumerate(sorted(draws, key=lambda key: get_design_sort_key(key[0])), start=1):
        for record in draws[key]:
            by_draw = series[record.method, record.settings]
            if draw not in by_draw or by_draw[draw].status != "ok":
                by_draw[draw] = replace(record, dataset=dataset, draw=draw)
    merged_series = [list(by_draw.values()) for by_draw in series.values()]
    sources = [record for board in boards for row in board.rows for record in row.records]
    return build_board(RecordGroup(merged_series, boards[0].group.version, source_records=sources), boards[0].metric)
