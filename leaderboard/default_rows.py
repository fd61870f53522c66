"""Tuned methods against their own default parameters, from the scores that each tuned record holds for both."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ctbench.leaderboard.family_weights import FamilyWeights
from ctbench.leaderboard.overall import OverallRanking
from ctbench.leaderboard.pairs import Contrast, PairwiseComparisons, Verdict
from ctbench.leaderboard.ranking import Board
from ctbench.leaderboard.tasks import Task
from ctbench.leaderboard.win_rates import MIN_FAMILY_COUNT, WinRates


@dataclass(frozen=True)
class TuningComparison:
    """One method, tuned and at its defaults.

    Attributes:
        label: The label of its tuned row.
        scores: The tuned and the default value of the ranking statistic.
        seconds: The tuned and the default CPU time per draw.
        contrast: The tuned statistic minus the default one.
    """

    label: str
    scores: Sequence[float | None]
    seconds: Sequence[float | None]
    contrast: Contrast


def compare_tuning_on_board(board: Board) -> list[TuningComparison]:
    """Return the comparison of each tuned row of `board` with its defaults, as on a board of those two rows alone."""
    comparisons = []
    for row in board.rows:
        if row.default_row:
            pair = row, row.default_row
            if contrast := PairwiseComparisons.from_board(replace(board, rows=pair)).get_contrast(0, 1):
                scores, seconds = [item.mean for item in pair], [item.seconds_per_draw for item in pair]
                comparisons.append(TuningComparison(row.label, scores, seconds, contrast))
    return comparisons


@dataclass(frozen=True, eq=False)
class RankingWithDefaults:
    """An overall `ranking` with a second entrant for each method's defaults, at its index plus `offset`.

    A default entrant meets the same rivals as the tuned one, and is no other's rival. So the win rates of the original
    entrants are those of `ranking`.
    """

    ranking: OverallRanking

    @property
    def offset(self) -> int:
        return len(self.ranking.entrants)

    @cached_property
    def weights(self) -> FamilyWeights:
        boards: dict[Board, tuple[Board, list[int]]] = {}

        def extend_task(task: Task) -> Task:
            if task.board not in boards:
                pairs = zip(task.entrant_indices, task.board.rows, strict=True)
                default_rows = {index + self.offset: row.default_row for index, row in pairs if row.default_row}
                board = replace(task.board, rows=(*task.board.rows, *default_rows.values()))
                boards[task.board] = board, [*task.entrant_indices, *default_rows]
            board, indices = boards[task.board]
            return replace(task, board=board, entrant_indices=indices, entrant_count=2 * self.offset)

        return FamilyWeights(list(map(extend_task, self.ranking.voting_tasks)), 2 * self.offset)

    @cached_property
    def win_rates(self) -> WinRates:
        win_shares, indices = self.weights.compute_win_shares(), np.arange(self.offset)
        win_shares[:, indices + self.offset, indices] = np.nan  # the tuned entrant does not meet itself either
        win_shares[:, : self.offset, : self.offset] = self.ranking.win_rates.win_shares
        win_shares[:, : self.offset, self.offset :] = np.nan
        return WinRates(win_shares, np.append(self.ranking.win_rates.is_reference, np.ones(self.offset, bool)))

    def compare_tuning(self) -> list[TuningComparison]:
        """Return the comparison of each ranked method whose defaults were scored on all of its tasks."""
        weights, win_rates, comparisons = self.weights, self.win_rates, []
        participation = win_rates.participation.astype(int)  # the two share these families, although they never meet
        differences = win_rates.compare_rates(MIN_FAMILY_COUNT, participation.T @ participation)
        pairs = PairwiseComparisons(differences, weights.win_tie_loss_counts, Verdict.TOO_FEW_FAMILIES, -1)
        seconds = weights.average_seconds(win_rates.is_ranked)
        for row in self.ranking.ranked_rows:
            pair = [row.index, row.index + self.offset]
            if weights.task_counts[pair[1]] == row.task_count and (contrast := pairs.get_contrast(*pair)):
                scores, times = win_rates.rates[pair].tolist(), np.nan_to_num(seconds[pair]).tolist()
                comparisons.append(TuningComparison(row.label, scores, times, contrast))
        return comparisons
