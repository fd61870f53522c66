"""The rows of an overall ranking: their order, their labels and their summary statistics."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ctbench.contracts import Record
from ctbench.leaderboard import labels
from ctbench.leaderboard.family_weights import FamilyWeights
from ctbench.leaderboard.inference import Interval
from ctbench.leaderboard.score_matrix import convert_to_optional
from ctbench.leaderboard.tasks import Entrant, Task
from ctbench.leaderboard.win_rates import MIN_FAMILY_COUNT, WinRates


@dataclass(frozen=True)
class RankingRow:
    """One entrant's row of an overall ranking.

    Attributes:
        index: The entrant's index in the arrays of `WinRates`.
        label: Its display name.
        method: Its spec.
        rank: Its rank, or None if it is a reference or has results on too few families.
        rank_range: The best and the worst rank that it could have, given enough families.
        win_rate: Its win rate.
        gap_to_leader: The leader's win rate minus its own.
        gap_interval: The 95% confidence interval of `gap_to_leader`, given enough families.
        relative_excess: Its mean relative excess error over each task's best.
        coverage: The mean coverage of its own intervals, in the ranking of intervals.
        seconds: Its mean CPU time per draw.
        task_count: The number of voting tasks in which it participates.
        missing_families: The voting families in which it does not participate.
        failure_count: The number of its failed draws.
        records: One of its records from each of its boards.
    """

    index: int
    label: str
    method: str
    rank: int | None
    rank_range: tuple[int, int] | None
    win_rate: float | None
    gap_to_leader: float | None
    gap_interval: Interval | None
    relative_excess: float | None
    coverage: float | None
    seconds: float | None
    task_count: int
    missing_families: Sequence[str]
    failure_count: int
    records: Sequence[Record] = field(compare=False, repr=False)

    @property
    def outdated_reason(self) -> str | None:
        """Why one of its rows on these tasks is outdated, or None."""
        return next(filter(None, (record.outdated_reason for record in self.records)), None)

    @property
    def could_be_first(self) -> bool:
        return self.rank_range is not None and self.rank_range[0] == 1


def build_ranking_rows(
    entrants: Sequence[Entrant], tasks: Sequence[Task], weights: FamilyWeights, win_rates: WinRates, *, coverage: bool
) -> list[RankingRow]:
    """Return the rows of the ranked entrants, best first, and then those of the others that have any draw.

    Args:
        entrants: The methods, in the order of the arrays' axes.
        tasks: The tasks, including those that do not vote.
        weights: The weighting of the voting tasks.
        win_rates: The win rates under that weighting.
        coverage: Whether to compute the coverage of the methods' own intervals.
    """
    size, has_enough_families = len(entrants), len(weights.independent_families) >= MIN_FAMILY_COUNT
    relative_excess = weights.average_families(lambda task: task.relative_excess)
    seconds, coverages = weights.average_seconds(win_rates.is_ranked), np.full(size, np.nan)
    if coverage:
        coverages = weights.average_families(lambda task: task.average_draws(task.board.coverage))
    failure_counts = sum((task.failure_counts for task in tasks), np.zeros(size))
    draw_counts = sum((task.draw_counts for task in tasks), np.zeros(size))

    records, untuned_flags = defaultdict(list), defaultdict(list)
    for board, indices in {task.board: task.entrant_indices for task in tasks}.items():
        board_records = board.row_records
        for index, record, is_untuned in zip(indices, board_records, labels.find_untuned(board_records), strict=True):
            records[index].append(record)
            untuned_flags[index].append(is_untuned)
    outdated_indices = {index for index in records if any(record.outdated_reason for record in records[index])}

    def format_label(index: int) -> str:
        qualifiers, flags = list(entrants[index].qualifiers), untuned_flags[index]
        if any(flags) and not qualifiers:
            qualifiers.append(labels.UNTUNED if all(flags) else f"partly {labels.UNTUNED}")
        if index in outdated_indices and len(outdated_indices) < len(records):
            qualifiers.append("outdated")
        return labels.format_record_label(records[index][0], qualifiers)

    names = {index: format_label(index) for index in np.flatnonzero(draw_counts).tolist()}
    is_ranked = win_rates.is_ranked & ~np.isnan(win_rates.rates)
    sort_keys = np.nan_to_num(-win_rates.rates, nan=1).round(9)
    order = sorted(names, key=lambda index: (not is_ranked[index], sort_keys[index], names[index]))

    def build_row(index: int) -> RankingRow:
        leader, (best_rank, worst_rank) = order[0], win_rates.rank_ranges[index].tolist()
        trails_leader = is_ranked[index] and index != leader
        return RankingRow(
            index,
            names[index],
            entrants[index].method,
            rank=int(win_rates.ranks[index]) if is_ranked[index] else None,
            rank_range=(best_rank, worst_rank) if is_ranked[index] and has_enough_families else None,
            win_rate=convert_to_optional(win_rates.rates[index]),
            gap_to_leader=float(win_rates.differences.means[index, leader]) if is_ranked[index] else None,
            gap_interval=win_rates.differences.get_interval(index, leader, limit=1) if trails_leader else None,
            relative_excess=convert_to_optional(relative_excess[index]),
            coverage=convert_to_optional(coverages[index]),
            seconds=convert_to_optional(seconds[index]),
            task_count=int(weights.task_counts[index]),
            missing_families=[family for family, mask in weights.participation.items() if not mask[index]],
            failure_count=int(failure_counts[index]),
            records=records[index],
        )

    return list(map(build_row, order))
