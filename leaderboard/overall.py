"""Rankings across datasets by win rate: for effects, policies, the methods' own intervals, and each other setting."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ctbench.contracts import UsageError
from ctbench.leaderboard import labels
from ctbench.leaderboard.families import pool_designs
from ctbench.leaderboard.family_weights import FamilyWeights
from ctbench.leaderboard.goals import GOALS_BY_PREDICTION, INTERVALS, list_setting_goals
from ctbench.leaderboard.labels import PROSPECTIVE, TEST
from ctbench.leaderboard.overall_rows import RankingRow, build_ranking_rows
from ctbench.leaderboard.ranking import Board
from ctbench.leaderboard.score_matrix import TIE_TOLERANCE
from ctbench.leaderboard.tasks import SLICES, Entrant, Task, build_entrants_and_tasks, parse_subset
from ctbench.leaderboard.win_rates import MIN_FAMILY_COUNT, WinRates, convert_to_rating


@dataclass(frozen=True, eq=False)
class OverallRanking:
    """The ranking of methods across the tasks of one goal.

    Attributes:
        goal: A key of `GOALS`, such as "effects".
        entrants: The methods, in the order of the arrays' axes.
        tasks: The tasks, including those that do not vote.
        subset: "test", "prospective" or a key of `SLICES` if the tasks were restricted; None for the full ranking.
    """

    goal: str
    entrants: Sequence[Entrant]
    tasks: Sequence[Task]
    subset: str | None = None

    def select_subset(self, subset: str) -> Self:
        """Return the ranking on `subset`: the families with that role, or the draws in that slice."""
        if subset not in SLICES:
            return replace(self, subset=subset, tasks=[task for task in self.tasks if task.board.has_role(subset)])
        tasks = []
        for task in self.tasks:
            columns = [column for column in task.columns if SLICES[subset].matches(task.board.traits_by_draw[column])]
            if columns:
                tasks.append(task if columns == task.columns else replace(task, columns=columns))
        return replace(self, subset=subset, tasks=tasks)

    @cached_property
    def family_subsets(self) -> list[Self]:
        """The rankings on the prospective and on the test families, each if it votes and is a proper subset."""
        subsets = map(self.select_subset, (PROSPECTIVE, TEST))
        return [subset for subset in subsets if subset.tasks_by_family and len(subset.tasks) < len(self.tasks)]

    @cached_property
    def slices(self) -> dict[str, Self]:
        """The ranking on each slice in which some task votes, by its key in `SLICES`."""
        return {name: ranking for name in SLICES if (ranking := self.select_subset(name)).tasks_by_family}

    @cached_property
    def headline(self) -> Self:
        """The ranking with the strongest evidence: on the prospective families, else on the test ones, else on all."""
        return self if self.common_role == PROSPECTIVE else next(iter(self.family_subsets), self)

    @cached_property
    def common_role(self) -> str | None:
        """The role that every voting task has: "prospective", "test" or None."""
        boards = {task.board for task in self.voting_tasks}
        roles = (role for role in (PROSPECTIVE, TEST) if all(board.has_role(role) for board in boards))
        return next(roles, None) if boards else None

    def rank_by_metric(self, metric: str) -> OverallRanking:
        """Return the ranking of the same boards by `metric`, without the boards whose records lack it."""
        boards = [reranked for board in self.boards if (reranked := board.rank_by_metric(metric))]
        return OverallRanking(self.goal, *build_entrants_and_tasks(boards), self.subset)

    @property
    def name(self) -> str:
        """Its identifier in JSON and CSV, which uses the released name for the test families."""
        subset = labels.ACCESS_VALUES[TEST] if self.subset == TEST else self.subset
        return ":".join(filter(None, ["overall", self.goal, subset]))

    @property
    def stem(self) -> str:
        """The stem of its file names."""
        return "-".join(filter(None, ["overall", self.goal, self.subset]))

    @property
    def boards(self) -> list[Board]:
        return list(dict.fromkeys(task.board for task in self.tasks))

    @cached_property
    def voting_tasks(self) -> list[Task]:
        return [task for task in self.tasks if task.is_voting]

    @cached_property
    def weights(self) -> FamilyWeights:
        return FamilyWeights(self.voting_tasks, len(self.entrants))

    @property
    def tasks_by_family(self) -> dict[str, list[Task]]:
        """The voting tasks, by family name in sorted order."""
        return self.weights.tasks_by_family

    @property
    def independent_families(self) -> list[list[str]]:
        """The voting families, grouped by shared covariates."""
        return self.weights.independent_families

    @property
    def has_enough_families(self) -> bool:
        """Whether there are enough independent families for intervals, rank ranges and verdicts."""
        return len(self.independent_families) >= MIN_FAMILY_COUNT

    @cached_property
    def win_rates(self) -> WinRates:
        is_reference = np.array([labels.is_reference(entrant.method) for entrant in self.entrants], bool)
        return WinRates(self.weights.compute_win_shares(), is_reference)

    @cached_property
    def rows(self) -> list[RankingRow]:
        """The ranked entrants, best first, and then the others."""
        coverage = self.goal == INTERVALS
        return build_ranking_rows(self.entrants, self.tasks, self.weights, self.win_rates, coverage=coverage)

    @property
    def ranked_rows(self) -> list[RankingRow]:
        return [row for row in self.rows if row.rank is not None]

    def select_top_rows(self, count: int) -> list[RankingRow]:
        """Return the first `count` ranked rows, and those of the featured methods wherever they rank."""
        return [row for index, row in enumerate(self.ranked_rows) if index < count or labels.is_featured(row.method)]

    def get_first_probability(self, row: RankingRow) -> float | None:
        """Return the probability that `row` has the highest win rate, if it is ranked on enough families."""
        return float(self.win_rates.first_probabilities[row.index]) if row.rank_range else None

    @cached_property
    def leader_changes(self) -> dict[str, RankingRow]:
        """The families without which the leader is no longer strictly first, each with the best rival in that case."""
        if len(self.ranked_rows) < 2 or len(self.independent_families) < 2:
            return {}
        (leader, *rivals), changes = self.ranked_rows, {}
        for families, rates in zip(self.independent_families, self.win_rates.rates_without_each_family, strict=True):
            best_rival = rivals[rates[[rival.index for rival in rivals]].argmax()]
            if rates[best_rival.index] >= rates[leader.index] - TIE_TOLERANCE:
                changes[" and ".join(families)] = best_rival
        return changes

    @property
    def pareto_frontier(self) -> list[RankingRow]:
        """The ranked rows that no faster method outranks, fastest first."""
        frontier: list[RankingRow] = []
        for row in sorted((row for row in self.ranked_rows if row.seconds), key=lambda row: row.seconds or 0):
            if not frontier or (row.rank or 0) < (frontier[-1].rank or 0):
                frontier.append(row)
        return frontier

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return the fields of each row for JSON and CSV. `mean`, `low` and `high` are win rates on the Elo scale."""
        return list(map(self._convert_to_dict, self.rows))

    def _convert_to_dict(self, row: RankingRow) -> dict[str, Any]:
        interval = self.win_rates.compute_interval(row.index)
        low, high = map(convert_to_rating, interval) if interval else (None, None)
        rank_low, rank_high = row.rank_range or (None, None)
        gap_low, gap_high = row.gap_interval or (None, None)
        is_tested_leader = row.rank == 1 and len(self.independent_families) > 1
        return {
            "dataset": self.name,
            "method": self.entrants[row.index].name,
            "metric": "elo",
            "rank": row.rank,
            "mean": None if row.win_rate is None else convert_to_rating(row.win_rate),
            "low": low,
            "high": high,
            "approximate": int(self.win_rates.participation[:, row.index].sum()) < MIN_FAMILY_COUNT,
            "win_rate": row.win_rate,
            "distance": row.relative_excess,
            "coverage": row.coverage,
            "seconds_per_draw": row.seconds,
            "ranked_on": row.task_count,
            "datasets": len(self.voting_tasks),
            "families": len(self.tasks_by_family),
            "failed": row.failure_count,
            "label": row.label,
            "ours": "ours" in labels.get_tags(row.method),
            "outdated": row.outdated_reason,
            "independent_families": len(self.independent_families),
            "rank_low": rank_low,
            "rank_high": rank_high,
            "probability_first": self.get_first_probability(row),
            "gap": row.gap_to_leader,
            "gap_low": gap_low,
            "gap_high": gap_high,
            "first_without_any_family": not self.leader_changes if is_tested_leader else None,
            "external": labels.get_external_versions(row.records),
        }


def build_overall_rankings(boards: Sequence[Board], *, include_intervals: bool = True) -> list[OverallRanking]:
    """Return one full ranking for each goal that has two or more datasets.

    Args:
        boards: The boards to combine. Those of unshared development draws are ignored.
        include_intervals: Whether to rank the methods' own intervals as well as their effects.
    """
    pooled = [board for board in pool_designs(boards) if not board.group.is_development]
    if include_intervals:
        interval_boards = [board.interval_board for board in pooled if not board.setting]
        pooled += [board for board in interval_boards if board and len(board.rows) > 1]
    rankings = []
    for goal in [*GOALS_BY_PREDICTION.values(), *list_setting_goals()]:
        goal_boards = [board for board in pooled if board.goal == goal]
        if len(goal_boards) > 1:
            rankings.append(OverallRanking(goal, *build_entrants_and_tasks(goal_boards)))
    return rankings


def select_overall_rankings(boards: Sequence[Board], subset: str | None = None) -> list[OverallRanking]:
    """Return the overall rankings of `boards` that a user requests: in full, or on `subset` (see `parse_subset`).

    Raises:
        UsageError: If `subset` is unknown, or there is no such ranking.
    """
    subset = parse_subset(subset)
    rankings = build_overall_rankings(boards)
    if not rankings:
        raise UsageError(
            "An overall board needs results on two or more datasets with the same goal. Run more datasets."
        )
    if subset is None:
        return rankings
    if selected := [restricted for ranking in rankings if (restricted := ranking.select_subset(subset)).tasks]:
        return selected
    if subset in SLICES:
        raise UsageError(
            f"--where {subset}: none of the selected draws has {SLICES[subset].description}. "
            "Records of protocol 1 have no traits, so they are in no slice."
        )
    raise UsageError(f"--where {subset}: none of the selected records is of a {subset} family.")


def add_family_subsets(rankings: Iterable[OverallRanking]) -> list[OverallRanking]:
    """Return `rankings`, each full one preceded by its `family_subsets`, so that the strongest evidence is first."""
    return [item for ranking in rankings for item in (*([] if ranking.subset else ranking.family_subsets), ranking)]


def list_subsets(ranking: OverallRanking) -> list[OverallRanking]:
    """Return `ranking`, followed, if it is a full one, by its test families, its prospective ones and its slices."""
    return [ranking] if ranking.subset else [ranking, *reversed(ranking.family_subsets), *ranking.slices.values()]
