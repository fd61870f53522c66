"""Head-to-head comparisons of two methods, on each board that they share and in the overall rankings."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import Enum, auto
from math import isnan
from typing import Any, NamedTuple, Self

import numpy as np

from ctbench.contracts import Floats, Integers, UsageError
from ctbench.contracts.errors import build_unknown_name_error
from ctbench.leaderboard.families import add_pooled_boards
from ctbench.leaderboard.inference import Interval, PairedDifferences, compute_bootstrap_t_interval, compute_t_interval
from ctbench.leaderboard.labels import strip_parameters
from ctbench.leaderboard.overall import OverallRanking, build_overall_rankings, select_overall_rankings
from ctbench.leaderboard.overall_rows import RankingRow
from ctbench.leaderboard.ranking import Board
from ctbench.leaderboard.rows import BoardRow
from ctbench.leaderboard.score_matrix import TIE_TOLERANCE, ScoreMatrix, convert_to_optional, count_wins_ties_losses
from ctbench.leaderboard.win_rates import MIN_APPROXIMATE_FAMILY_COUNT, convert_to_rating


class Verdict(Enum):
    """Which of two methods is significantly better, or why neither is named."""

    FIRST = auto()
    SECOND = auto()
    NOT_SIGNIFICANT = auto()
    TOO_FEW_FAMILIES = auto()
    TOO_FEW_DRAWS = auto()
    FAILED_DRAWS = auto()
    NO_ROW_SCORES = auto()


class Contrast(NamedTuple):
    """The first method minus the second, in the statistic that they are ranked by. `verdict` follows `interval`."""

    difference: float | None
    interval: Interval | None
    is_proportion: bool
    p_value: float | None
    wins: int
    ties: int
    losses: int
    verdict: Verdict


@dataclass(frozen=True, eq=False)
class PairwiseComparisons:
    """The contrasts between all methods of one board or overall ranking.

    Attributes:
        differences: The paired tests.
        win_tie_loss_counts: Of shape (3, methods, methods).
        untested_verdict: The verdict for a pair that has no confidence interval.
        sign: −1 if a higher statistic is better, and otherwise 1.
        max_difference: The largest possible difference, to which intervals are clipped.
        is_proportion: Whether the statistic is shown as a percentage.
        failed_methods: The methods whose statistic omits failed draws. They are never declared better.
    """

    differences: PairedDifferences
    win_tie_loss_counts: Integers
    untested_verdict: Verdict
    sign: int = 1
    max_difference: float = 1
    is_proportion: bool = True
    failed_methods: frozenset[int] = frozenset()

    @classmethod
    def from_board(cls, board: Board) -> Self:
        """Compare the methods of `board`, indexed as its rows."""
        metric, counts = board.score_matrix.metric, count_wins_ties_losses(board.win_indicators)
        if board.is_relative:
            return cls(board.differences, counts, Verdict.TOO_FEW_DRAWS)
        sign = metric.to_loss(1, board.first_record.maximize) if isinstance(metric.direction, str) else 1
        verdict = Verdict.NO_ROW_SCORES if board.is_real_data else Verdict.TOO_FEW_DRAWS
        failed_methods = frozenset(index for index, row in enumerate(board.rows) if row.failures)
        return cls(
            board.differences,
            counts,
            verdict,
            sign,
            metric.maximum - metric.minimum,
            metric.is_proportion,
            failed_methods,
        )

    @classmethod
    def from_ranking(cls, ranking: OverallRanking) -> Self:
        """Compare the methods of `ranking`, indexed as its entrants."""
        counts = ranking.weights.win_tie_loss_counts
        return cls(ranking.win_rates.differences, counts, Verdict.TOO_FEW_FAMILIES, sign=-1)

    def get_contrast(self, first: int, second: int) -> Contrast | None:
        """Return the contrast of the methods at indices `first` and `second`, or None if they share no draw."""
        wins, ties, losses = self.win_tie_loss_counts[:, first, second].tolist()
        if not wins + ties + losses:
            return None
        interval = self.differences.get_interval(first, second, self.max_difference)
        if interval is None:
            verdict = Verdict.FAILED_DRAWS if self.failed_methods & {first, second} else self.untested_verdict
        elif interval[0] <= 0 <= interval[1]:
            verdict = Verdict.NOT_SIGNIFICANT
        elif (first if interval[1] < 0 else second) in self.failed_methods:
            verdict = Verdict.FAILED_DRAWS
        else:
            verdict = Verdict.FIRST if interval[1] < 0 else Verdict.SECOND
        if interval and self.sign < 0:
            interval = 0.0 - interval[1], 0.0 - interval[0]
        one_sided_p = min(self.differences.p_values.item(first, second), self.differences.p_values.item(second, first))
        p_value = None if isnan(one_sided_p) else min(1.0, 2 * one_sided_p)
        difference = convert_to_optional(self.sign * self.differences.means.item(first, second) + 0.0)
        return Contrast(difference, interval, self.is_proportion, p_value, wins, ties, losses, verdict)


@dataclass(frozen=True)
class PairSummary:
    """A contrast, with the further statistics of JSON and CSV output. Its field names are their keys."""

    dataset: str
    method: str
    rival: str
    metric: str
    rank: int | None
    rival_rank: int | None
    contrast: Contrast
    win_rate: float
    difference: float | None
    interval: Interval | None
    relative: float | None = None
    relative_interval: Interval | None = None
    win_rate_interval: Interval | None = None
    outdated: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the fields for JSON and CSV output, with each interval split into `low` and `high`."""
        contrast = self.contrast
        values = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "contrast"}
        values |= {name: getattr(contrast, name) for name in ("wins", "ties", "losses", "p_value")}
        values["better"] = {Verdict.FIRST: self.method, Verdict.SECOND: self.rival}.get(contrast.verdict)
        values |= {"ranked_difference": contrast.difference, "ranked_difference_interval": contrast.interval}
        row: dict[str, Any] = {}
        for name, value in values.items():
            if name.endswith("interval"):
                prefix = name.removesuffix("interval")
                row[f"{prefix}low"], row[f"{prefix}high"] = value or (None, None)
            else:
                row[name] = value
        return row


@dataclass(frozen=True)
class HeadToHead:
    """The comparison of `method` with `rival` on each board and each overall ranking that they share."""

    method: str
    rival: str
    by_board: dict[Board, PairSummary]
    by_ranking: dict[OverallRanking, PairSummary]

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return a row of JSON and CSV output for each board and each ranking."""
        return [pair.to_dict() for pair in (*self.by_board.values(), *self.by_ranking.values())]


def compare_methods(
    boards: Sequence[Board], method: str, rival: str, subset: str | None = None, *, only_overall: bool = False
) -> HeadToHead:
    """Compare two methods.

    Args:
        boards: The boards to compare them on.
        method: A spec, a label on the boards, or a plugin name that matches exactly one spec.
        rival: The other method, named in the same way.
        subset: If given, compare only on this subset of the overall rankings, such as a slice.
        only_overall: Whether to omit the individual boards.

    Raises:
        UsageError: If a name is unknown or ambiguous, both name the same method, or the two share no draw.
    """
    method, rival = (_resolve_method(boards, name) for name in (method, rival))
    if method == rival:
        raise UsageError(f"A comparison needs two different methods; found {method} twice.")
    by_board = {}
    if subset or only_overall:
        rankings = select_overall_rankings(boards, subset)
    else:
        rankings = build_overall_rankings(boards)
        boards = add_pooled_boards(boards)
        by_board = {board: pair for board in boards if (pair := _compare_on_board(board, method, rival))}
    if not subset:
        rankings = [item for ranking in rankings for item in (ranking, *reversed(ranking.family_subsets))]
    by_ranking = {ranking: pair for ranking in rankings if (pair := _compare_overall(ranking, method, rival))}
    if not by_board and not by_ranking:
        raise UsageError(f"{method} and {rival} have no draw in common to compare. Run both on the same datasets.")
    return HeadToHead(method, rival, by_board, by_ranking)


def _resolve_method(boards: Sequence[Board], name: str) -> str:
    """Return the spec or label that `name` refers to."""
    rows = [row for board in boards for row in board.rows]
    all_specs = {row.method for row in rows}
    if name in all_specs or any(row.label == name for row in rows):
        return name
    specs = sorted(spec for spec in all_specs if strip_parameters(spec) == name)
    if len(specs) > 1:
        raise UsageError(f"The method name {name} matches {len(specs)} specs. Use one of: {', '.join(specs)}.")
    if not specs:
        raise build_unknown_name_error("method among the records:", name, all_specs)
    return specs[0]


def _find_row(name: str, rows: Sequence[BoardRow | RankingRow], title: str) -> int | None:
    """Return the index of the row whose label, or else whose spec, is `name`."""
    indices = [index for index, row in enumerate(rows) if row.label == name]
    indices = indices or [index for index, row in enumerate(rows) if row.method == name]
    if len(indices) > 1:
        labels = " or ".join(f'"{rows[index].label}"' for index in indices)
        raise UsageError(f"The method {name} has {len(indices)} rows on {title}. Use one of their labels: {labels}.")
    return indices[0] if indices else None


def _compare_on_board(board: Board, method: str, rival: str) -> PairSummary | None:
    i, j = (_find_row(name, board.rows, board.title) for name in (method, rival))
    if i is None or j is None or not (contrast := PairwiseComparisons.from_board(board).get_contrast(i, j)):
        return None

    scores = board.score_matrix.select_methods([i, j])
    difference, interval = contrast.difference, contrast.interval
    if board.is_relative or not isinstance(scores.metric.direction, str) or difference is None:
        differences = _drop_missing(scores.values[0] - scores.values[1])
        difference, interval = float(differences.mean()) if len(differences) else None, None
        if len(differences) > 1 and not board.is_real_data:
            interval = scores.metric.clip_difference_interval(compute_bootstrap_t_interval(differences))
    relative = np.empty(0) if board.is_real_data else _compute_relative_differences(scores)
    return PairSummary(
        board.title,
        method,
        rival,
        board.metric,
        board.rows[i].rank,
        board.rows[j].rank,
        contrast,
        win_rate=(contrast.wins + contrast.ties / 2) / (contrast.wins + contrast.ties + contrast.losses),
        difference=difference,
        interval=interval,
        relative=float(relative.mean()) if len(relative) else None,
        relative_interval=_compute_bounded_interval(relative, lower_bound=-1, min_count=2),
        outdated=board.rows[i].first_record.outdated_reason or board.rows[j].first_record.outdated_reason,
    )


def _compare_overall(ranking: OverallRanking, method: str, rival: str) -> PairSummary | None:
    position, rival_position = (_find_row(name, ranking.rows, ranking.name) for name in (method, rival))
    if position is None or rival_position is None:
        return None
    row, rival_row = ranking.rows[position], ranking.rows[rival_position]
    i, j = row.index, rival_row.index
    contrast = PairwiseComparisons.from_ranking(ranking).get_contrast(i, j)
    if contrast is None or row.win_rate is None or rival_row.win_rate is None:
        return None

    # Ratings are win rates on another scale, so their interval is that of the win rates times the secant slope.
    rival_rating, rate_difference = convert_to_rating(rival_row.win_rate), row.win_rate - rival_row.win_rate
    step = 1e-6 if abs(rate_difference) <= TIE_TOLERANCE else rate_difference
    slope = (convert_to_rating(rival_row.win_rate + step) - rival_rating) / step
    interval = ranking.win_rates.compare_rates(MIN_APPROXIMATE_FAMILY_COUNT).get_interval(j, i, limit=1)
    family_shares = _drop_missing(ranking.win_rates.win_shares[:, i, j])
    return PairSummary(
        ranking.name,
        method,
        rival,
        "elo",
        row.rank,
        rival_row.rank,
        contrast,
        win_rate=float(family_shares.mean()),
        difference=convert_to_rating(row.win_rate) - rival_rating,
        interval=interval and (slope * interval[0], slope * interval[1]),
        win_rate_interval=_compute_bounded_interval(family_shares, 0, MIN_APPROXIMATE_FAMILY_COUNT),
        outdated=row.outdated_reason or rival_row.outdated_reason,
    )


def _compute_relative_differences(scores: ScoreMatrix) -> Floats:
    """Return (a − b) / (a + b) for two methods' errors on each shared draw, which is ±1 if one of them failed."""
    if scores.errors is None:
        return np.empty(0)
    (first, second), (first_failed, second_failed) = scores.errors, scores.is_failed.astype(float)
    relative = (first - second) / np.where(first + second == 0, 1, first + second)
    relative = np.where(scores.is_failed.any(axis=0), first_failed - second_failed, relative)
    return np.asarray(relative[~np.isnan(scores.losses).any(axis=0)])


def _drop_missing(values: Floats) -> Floats:
    return values[~np.isnan(values)]


def _compute_bounded_interval(values: Floats, lower_bound: float, min_count: int) -> Interval | None:
    """Return Student's interval for the mean of `values`, clipped to [lower_bound, 1]; None below `min_count`."""
    if len(values) < min_count:
        return None
    low, high = compute_t_interval(values)
    return max(low, float(lower_bound)), min(high, 1.0)
