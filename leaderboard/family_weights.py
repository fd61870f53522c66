"""The weighting of an overall ranking: averages over each family's tasks, and then over independent families."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median_low

import numpy as np

from ctbench.contracts import Booleans, Floats, Integers
from ctbench.leaderboard.labels import get_covariate_group
from ctbench.leaderboard.score_matrix import compute_nanmean
from ctbench.leaderboard.tasks import Task

MIN_DRAW_COUNT = 3  # for a method to participate in a family, unless the median method has fewer


@dataclass(frozen=True, eq=False)
class FamilyWeights:
    """Averages over the voting `tasks`, in arrays whose last axes are indexed by entrant, up to `entrant_count`."""

    tasks: Sequence[Task]
    entrant_count: int

    @cached_property
    def tasks_by_family(self) -> dict[str, list[Task]]:
        """The tasks, by family name in sorted order."""
        tasks = defaultdict(list)
        for task in self.tasks:
            tasks[task.board.family].append(task)
        return dict(sorted(tasks.items()))

    @cached_property
    def independent_families(self) -> list[list[str]]:
        """The families, grouped by shared covariates. Each group has the same weight."""
        groups = defaultdict(list)
        for family in self.tasks_by_family:
            groups[get_covariate_group(family)].append(family)
        return list(groups.values())

    @cached_property
    def participation(self) -> dict[str, Booleans]:
        """For each family, which entrants have enough draws in it to receive its weight."""
        participation = {}
        for family, tasks in self.tasks_by_family.items():
            draw_counts = np.sum([task.draw_counts for task in tasks], axis=0)
            participation[family] = draw_counts >= min(MIN_DRAW_COUNT, median_low(draw_counts[draw_counts > 0]))
        return participation

    @cached_property
    def task_counts(self) -> Integers:
        """The number of tasks in which each entrant participates."""
        is_in_task = (self.participation[task.board.family] & (task.draw_counts > 0) for task in self.tasks)
        return sum((mask.astype(int) for mask in is_in_task), np.zeros(self.entrant_count, int))

    @cached_property
    def win_tie_loss_counts(self) -> Integers:
        """Of shape (3, entrants, entrants): the draws that the first wins, ties and loses to the second."""
        counts = np.zeros((3, self.entrant_count, self.entrant_count), int)
        for task in self.tasks:
            is_participant = self.participation[task.board.family]
            counts += task.win_tie_loss_counts * np.outer(is_participant, is_participant)
        return counts

    def compute_win_shares(self) -> Floats:
        """Return the `win_shares` of `WinRates`, of shape (independent families, entrants, entrants)."""
        win_shares = self._average_tasks(lambda task: task.win_shares, (self.entrant_count,) * 2)
        win_shares[:, *np.diag_indices(self.entrant_count)] = np.nan
        return win_shares

    def average_families(self, get_values: Callable[[Task], Floats]) -> Floats:
        """Return each entrant's weighted mean of `get_values`, which gives one value per entrant for a task."""
        return compute_nanmean(self._average_tasks(get_values, (self.entrant_count,)))

    def average_seconds(self, is_ranked: Booleans) -> Floats:
        """Return the mean time on the tasks that all entrants in `is_ranked` ran, or else on an entrant's own tasks.

        Otherwise a method would look slow for having run the largest tasks.
        """
        seconds = {task: task.average_draws(task.board.seconds) for task in self.tasks}
        shared = {task: np.where(np.isnan(times[is_ranked]).any(), np.nan, times) for task, times in seconds.items()}
        shared_means = self.average_families(shared.__getitem__)
        return np.where(np.isnan(shared_means), self.average_families(seconds.__getitem__), shared_means)

    def _average_tasks(self, get_values: Callable[[Task], Floats], shape: tuple[int, ...]) -> Floats:
        """Return an array of shape (independent families, *`shape`), with NaN where an entrant does not participate."""

        def average_family(family: str) -> Floats:
            mask = self.participation[family]
            means = compute_nanmean(np.array([get_values(task) for task in self.tasks_by_family[family]]))
            return np.where(mask if len(shape) == 1 else np.outer(mask, mask), means, np.nan)

        means = [compute_nanmean(np.array(list(map(average_family, group)))) for group in self.independent_families]
        return np.reshape(means, (len(means), *shape))
