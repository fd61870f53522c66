"""The inputs of an overall ranking: its entrants (methods), its tasks, and the slices that select draws by trait."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ctbench.contracts import Floats, Integers
from ctbench.contracts.errors import build_unknown_name_error
from ctbench.leaderboard.labels import ACCESS_VALUES, PROSPECTIVE, TEST, compute_qualifiers
from ctbench.leaderboard.ranking import Board
from ctbench.leaderboard.score_matrix import compute_nanmean, count_wins_ties_losses, divide_or_nan


class Entrant(NamedTuple):
    """A method across boards: its spec, and the qualifiers that distinguish it from other runs of that spec."""

    method: str
    qualifiers: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"{self.method} ({', '.join(self.qualifiers)})" if self.qualifiers else self.method


@dataclass(frozen=True, eq=False)
class Task:
    """Draws of one design of a board. The arrays that it computes are indexed by entrant.

    Attributes:
        board: The board that holds the scores.
        design: The design, or None if the dataset has none.
        columns: The indices of its draws on the board.
        entrant_indices: The entrant of each of the board's rows.
        entrant_count: The number of entrants on all boards.
        is_voting: Whether it counts overall. All the design's draws decide this, even if `columns` holds only some.
    """

    board: Board
    design: str | None
    columns: Sequence[int]
    entrant_indices: Sequence[int]
    entrant_count: int
    is_voting: bool

    @cached_property
    def win_tie_loss_counts(self) -> Integers:
        """Of shape (3, entrants, entrants): the draws that the first entrant wins, ties and loses to the second."""
        counts = np.zeros((3, self.entrant_count, self.entrant_count), int)
        win_indicators = self.board.win_indicators[:, :, self.columns]
        counts[:, *np.ix_(self.entrant_indices, self.entrant_indices)] = count_wins_ties_losses(win_indicators)
        return counts

    @cached_property
    def win_shares(self) -> Floats:
        """Of shape (entrants, entrants), with NaN where the two share no draw. A tie is half a win."""
        wins, ties, losses = self.win_tie_loss_counts
        return divide_or_nan(wins + ties / 2, wins + ties + losses)

    @cached_property
    def draw_counts(self) -> Floats:
        """The number of draws on which each entrant has a score or a failure."""
        has_result = ~np.isnan(self.board.score_matrix.losses[:, self.columns])
        return np.nan_to_num(self.index_by_entrant(has_result.sum(axis=1)))

    @cached_property
    def failure_counts(self) -> Floats:
        return np.nan_to_num(self.index_by_entrant(self.board.score_matrix.is_failed[:, self.columns].sum(axis=1)))

    @cached_property
    def relative_excess(self) -> Floats:
        """Each entrant's relative excess error. It is NaN on real data, where the errors are unknown."""
        if self.board.is_real_data or self.board.score_matrix.errors is None:
            return np.full(self.entrant_count, np.nan)
        scores = self.board.score_matrix.select_draws(self.columns)
        pseudovalues = scores.compute_excess_pseudovalues(self.board.is_reference)
        return self.index_by_entrant(compute_nanmean(pseudovalues, axis=1).clip(0, 1))

    def average_draws(self, values: Floats) -> Floats:
        """Return each entrant's mean on this task of `values`, which has the board's shape (rows, draws)."""
        return self.index_by_entrant(compute_nanmean(values[:, self.columns], axis=1))

    def index_by_entrant(self, row_values: Floats | Integers) -> Floats:
        """Return `row_values`, whose first axis runs over the board's rows, by entrant. Other entrants get NaN."""
        values = np.full((self.entrant_count, *row_values.shape[1:]), np.nan)
        values[list(self.entrant_indices)] = row_values
        return values


def build_entrants_and_tasks(boards: Sequence[Board]) -> tuple[list[Entrant], list[Task]]:
    """Return the sorted entrants of `boards`, and one task per design of each board."""
    records_by_board = [board.row_records for board in boards]
    entrants_by_board = [
        [Entrant(record.method, tuple(qualifiers)) for record, qualifiers in zip(records, row_qualifiers, strict=True)]
        for records, row_qualifiers in zip(records_by_board, compute_qualifiers(records_by_board), strict=True)
    ]
    entrants = sorted(set().union(*entrants_by_board))
    indices = {entrant: index for index, entrant in enumerate(entrants)}
    indices_by_board = [[indices[entrant] for entrant in board_entrants] for board_entrants in entrants_by_board]
    tasks = [
        Task(board, design, columns, board_indices, len(entrants), is_voting=design not in board.abstentions)
        for board, board_indices in zip(boards, indices_by_board, strict=True)
        for design, columns in board.columns_by_design.items()
    ]
    return entrants, tasks


class Slice(NamedTuple):
    """A class of draws, selected by a `predicate` on their traits. `threshold` states the predicate in words."""

    title: str
    threshold: str
    predicate: Callable[[Mapping[str, float]], bool]

    @property
    def description(self) -> str:
        return f"{self.title} ({self.threshold})"

    def matches(self, traits: Mapping[str, float]) -> bool:
        """Return whether a draw with `traits` is in the slice. A draw that lacks the relevant trait is not."""
        return self.predicate(defaultdict(lambda: np.nan, traits))


# The first three slices by rows partition the draws, and so do the two by covariates.
SLICES = {
    "few_rows": Slice("few rows", "at most 500", lambda traits: traits["rows"] <= 500),
    "medium_rows": Slice("medium rows", "501 to 2,999", lambda traits: 500 < traits["rows"] < 3000),
    "many_rows": Slice("many rows", "at least 3,000", lambda traits: traits["rows"] >= 3000),
    "very_many_rows": Slice("very many rows", "at least 20,000", lambda traits: traits["rows"] >= 20_000),
    "few_covariates": Slice("few covariates", "under 50", lambda traits: traits["covariates"] < 50),
    "many_covariates": Slice("many covariates", "at least 50", lambda traits: traits["covariates"] >= 50),
    "poor_overlap": Slice("poor overlap", "under 0.5", lambda traits: traits["overlap"] < 0.5),
    "small_arm": Slice(
        "a small arm", "under 40% of an even share", lambda traits: traits["smallest_arm"] * traits["arms"] < 0.4
    ),
    "much_noise": Slice("much noise", "over 0.7 outcome SD", lambda traits: traits["noise"] > 0.7),
    "weak_effect": Slice("a weak or no effect", "under 0.25 outcome SD", lambda traits: traits["effect_size"] < 0.25),
    "even_effect": Slice(
        "one effect for all", "varies under 0.05 outcome SD", lambda traits: traits["effect_variation"] < 0.05
    ),
}


def parse_subset(name: str | None) -> str | None:
    """Return the subset of an overall ranking that `name` selects: a key of `SLICES`, "test", "prospective" or None.

    "sealed", the released name of the test families, is accepted too.

    Raises:
        UsageError: If `name` is unknown.
    """
    if name == ACCESS_VALUES[TEST]:
        return TEST
    if name is not None and name not in (subsets := [TEST, PROSPECTIVE, *SLICES]):
        raise build_unknown_name_error("slice", name, subsets)
    return name
