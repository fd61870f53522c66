"""The board of one dataset: its ranks, its paired tests, and which of its tasks vote in the overall rankings."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from ctbench.contracts import Booleans, Floats, Record
from ctbench.estimation.intervals import compute_weighted_scores
from ctbench.leaderboard import labels
from ctbench.leaderboard.goals import GOALS_BY_PREDICTION, find_setting
from ctbench.leaderboard.grouping import RecordGroup, get_design, get_design_sort_key, group_records, replace_design
from ctbench.leaderboard.inference import ALPHA, PairedDifferences, compare_batches, compare_errors, compare_scores
from ctbench.leaderboard.personalization import build_gain_fields, estimate_with_bonferroni, find_personalizing_rows
from ctbench.leaderboard.rows import BoardRow
from ctbench.leaderboard.score_matrix import ScoreMatrix, compute_agreement, compute_nanmean
from ctbench.problems import METRICS
from ctbench.registry.discovery import REFERENCE_METHODS

MIN_AGREEMENT = 0.1  # the Kendall correlation at which two draws order a pair of methods alike 55% of the time


class Abstention(StrEnum):
    """Why a task does not vote in the overall rankings."""

    NO_SEPARATION = "they do not separate the methods"
    NO_GAIN = "no method is shown to beat predicting no effect, or one arm for all"


ZERO_CENTERED_LOSSES = ("q", "complier_loss")  # held-out losses on which predicting no effect scores 0


@dataclass(frozen=True, eq=False)
class Board:
    """Methods that were scored in the same way on the same data. Its matrices have shape (rows, draws).

    Attributes:
        group: The records.
        metric: The key of the metric that it is ranked by.
        draws: The draw numbers, in the order of the matrices' columns.
        rows: The ranked rows, best first, and then the unranked rows.
        is_ranked_by_mean: Whether a board of several designs is ranked by the mean and not by the relative excess.
    """

    group: RecordGroup
    metric: str
    draws: tuple[int, ...]
    rows: tuple[BoardRow, ...]
    is_ranked_by_mean: bool = False

    @property
    def first_record(self) -> Record:
        """A record that represents the fields common to the board, such as the dataset."""
        return self.rows[0].first_record

    @property
    def dataset(self) -> str:
        return self.first_record.dataset

    @property
    def row_records(self) -> list[Record]:
        """The first record of each row."""
        return [row.first_record for row in self.rows]

    @property
    def ranked_rows(self) -> list[BoardRow]:
        return [row for row in self.rows if row.rank is not None]

    @cached_property
    def family(self) -> str:
        return labels.strip_parameters(self.dataset)

    @property
    def setting(self) -> str | None:
        """The goal of its problem setting, such as "doses", or None for discrete arms."""
        return find_setting(self.first_record.ranked_by)

    @property
    def goal(self) -> str | None:
        """The overall ranking that it joins. Under any metric, a board of another setting stays with that setting."""
        return self.setting or GOALS_BY_PREDICTION.get(METRICS[self.metric].required_prediction)

    @cached_property
    def title(self) -> str:
        title = replace_design(self.dataset, self.group.study) if self.group.study else self.dataset
        if self.group.is_pooled:
            title += " (pooled)"
        if self.group.version:
            title += f" (version {self.group.version})"
        if self.group.is_development:
            title += " (development draws)"
        return title

    @cached_property
    def role(self) -> str | None:
        """The role of its family: "development", "test", "prospective", or None for a user's dataset."""
        return None if self.first_record.is_private else labels.get_family_role(self.family, self.row_records)

    def has_role(self, role: str) -> bool:
        """Return whether its family has `role`. A prospective family is also a test family."""
        return self.role == role or (self.role, role) == (labels.PROSPECTIVE, labels.TEST)

    @cached_property
    def is_real_data(self) -> bool:
        """Whether its scores are estimated from held-out rows, for lack of a ground truth."""
        return any(record.rows for row in self.rows for record in row.successes[:1])

    @cached_property
    def has_gains(self) -> bool:
        """Whether policies were scored on real data."""
        return any(row.held_out.has_scores("gain") for row in self.rows)

    @cached_property
    def is_relative(self) -> bool:
        """Whether it is ranked by relative excess, because its designs' scores differ in scale."""
        metric = METRICS[self.metric]
        return (
            len(self.designs) > 1
            and not self.is_ranked_by_mean
            and (metric.perfect_score is not None or not metric.is_proportion)
        )

    @cached_property
    def records_by_draw(self) -> list[list[Record]]:
        records: dict[int, list[Record]] = {draw: [] for draw in self.draws}
        for row in self.rows:
            for record in row.records:
                records[record.draw].append(record)
        return list(records.values())

    @cached_property
    def design_by_draw(self) -> list[str | None]:
        return [next(filter(None, map(get_design, records)), None) for records in self.records_by_draw]

    @cached_property
    def traits_by_draw(self) -> list[dict[str, float]]:
        return [max((record.traits for record in records), key=len, default={}) for records in self.records_by_draw]

    @cached_property
    def columns_by_design(self) -> dict[str | None, list[int]]:
        """The indices in `draws` of each design's draws."""
        columns = defaultdict(list)
        for column, design in enumerate(self.design_by_draw):
            columns[design].append(column)
        return {design: columns[design] for design in sorted(columns, key=get_design_sort_key)}

    @property
    def designs(self) -> list[str | None]:
        return list(self.columns_by_design)

    @cached_property
    def no_effect_designs(self) -> list[str | None]:
        """The designs whose CATE is 0 everywhere, which test whether a method finds spurious effects."""
        return [
            design
            for design, columns in self.columns_by_design.items()
            if all(self.traits_by_draw[column].get("effect_size") == 0 for column in columns)
        ]

    @cached_property
    def score_matrix(self) -> ScoreMatrix:
        """The scores of `metric`. A withheld estimate counts as missing."""
        records = [row.failures if row.withheld_reason else row.records for row in self.rows]
        return ScoreMatrix.from_records(records, self.draws, self.metric, self.first_record.maximize)

    @cached_property
    def seconds(self) -> Floats:
        """The matrix of CPU times, with NaN where the draw did not succeed."""
        seconds_by_row = [{record.draw: record.seconds for record in row.successes} for row in self.rows]
        return np.array([[by_draw.get(draw, np.nan) for draw in self.draws] for by_draw in seconds_by_row])

    @cached_property
    def coverage(self) -> Floats:
        """The matrix of coverage: of the ATE intervals if `metric` concerns the ATE, else of the CATE intervals."""
        metric = "ate_covered" if self.metric.startswith("ate_") else "coverage"
        records = [row.records for row in self.rows]
        return ScoreMatrix.from_records(records, self.draws, metric, self.first_record.maximize).values

    @cached_property
    def is_reference(self) -> Booleans:
        """Of shape (rows,), which rows are references."""
        return np.array([row.is_reference for row in self.rows], bool)

    @cached_property
    def win_indicators(self) -> Floats:
        """Of shape (rows, rows, draws), as `ScoreMatrix.compute_win_indicators` returns them."""
        return self.score_matrix.compute_win_indicators()

    @cached_property
    def excess_pseudovalues(self) -> Floats:
        """The matrix whose row means are the relative excess, with every design given equal weight."""
        values, weights = np.empty((2, len(self.rows), len(self.draws)))
        for columns in self.columns_by_design.values():
            values[:, columns] = self.score_matrix.select_draws(columns).compute_excess_pseudovalues(self.is_reference)
            weights[:, columns] = 1 / np.maximum(np.sum(~np.isnan(values[:, columns]), axis=1, keepdims=True), 1)
        for row_values, row_weights, is_observed in zip(values, weights, ~np.isnan(values), strict=True):
            if is_observed.any() and np.ptp(row_weights[is_observed]):
                row_values[is_observed] = compute_weighted_scores(row_values[is_observed], row_weights[is_observed])
        return np.asarray(values)

    @cached_property
    def differences(self) -> PairedDifferences:
        """The paired tests between all rows, on the statistic that the board is ranked by."""
        if self.is_real_data:
            return self._compare_held_out_rows()
        if self.is_relative:
            return compare_scores(self.excess_pseudovalues)
        errors = self.score_matrix.errors
        return compare_scores(self.score_matrix.signed_losses) if errors is None else compare_errors(errors)

    def _compare_held_out_rows(self) -> PairedDifferences:
        """Compare the methods that have row scores in every fold. Folds share training rows, so they are not units."""
        is_complete = ~np.isnan(self.score_matrix.values).any(axis=1)
        rows = {i: row for i, row in enumerate(self.rows) if is_complete[i] and row.held_out.has_scores(self.metric)}
        scores = np.full((len(self.rows), max((len(row.scores) for row in rows.values()), default=1)), np.nan)
        influences = np.zeros(len(self.rows))
        for index, row in rows.items():
            scores[index], influences[index] = row.scores, row.held_out.compute_max_influence(self.metric)
        return compare_batches(METRICS[self.metric].to_loss(scores, self.first_record.maximize), influences)

    @cached_property
    def abstentions(self) -> dict[str | None, Abstention]:
        """The designs that do not vote in the overall rankings, each with the reason."""
        methods = [i for i, row in enumerate(self.rows) if not (row.is_reference or row.method in REFERENCE_METHODS)]
        reasons = {}
        for design, columns in self.columns_by_design.items():
            if not self._beats_null_prediction(design, methods):
                reasons[design] = Abstention.NO_GAIN
            elif not self._separates_methods(columns, methods):
                reasons[design] = Abstention.NO_SEPARATION
        return reasons

    @property
    def has_voting_task(self) -> bool:
        return len(self.abstentions) < len(self.designs)

    def _beats_null_prediction(self, design: str | None, methods: list[int]) -> bool:
        """Return whether any of `methods` beats predicting no effect, or `design` is a test of no effect.

        On real data the gain must be significant. Otherwise a method's mean must beat that of each reference row.
        """
        if (metric := self.first_record.ranked_by) in ZERO_CENTERED_LOSSES and self.is_real_data:
            estimates = (estimate_with_bonferroni(self, row, metric) for row in self.ranked_rows)
            return any(estimate and estimate.high < 0 for estimate in estimates)
        if self.has_gains:
            return bool(find_personalizing_rows(self))
        if design in self.no_effect_designs:
            return True
        losses = self.score_matrix.select_draws(self.columns_by_design[design]).signed_losses
        references = losses[self.is_reference]
        return not any(np.all(compute_nanmean(losses[methods] - reference, axis=1) >= 0) for reference in references)

    def _separates_methods(self, columns: Sequence[int], methods: list[int]) -> bool:
        """Return whether the draws at `columns` distinguish `methods`.

        Simulated draws must agree on an order of the methods; a task with one draw is judged by all the board's draws.
        Real data has a fixed sample size, so there some pair must differ significantly after a Bonferroni correction.
        """
        if self.is_real_data:
            p_values = self.differences.p_values[np.ix_(methods, methods)]
            return len(methods) > 1 and bool(np.any(p_values * len(methods) * (len(methods) - 1) <= ALPHA))
        draws = columns if len(columns) > 1 else range(len(self.draws))
        return compute_agreement(self.win_indicators[np.ix_(methods, methods, draws)]) >= MIN_AGREEMENT

    @cached_property
    def mean_board(self) -> Board:
        """This board, ranked and starred by the mean score even if its designs differ in scale."""
        return _assign_ranks(replace(self, is_ranked_by_mean=True)) if self.is_relative else self

    @cached_property
    def interval_board(self) -> Board | None:
        """On an effect dataset, the board of the methods that predict intervals, ranked by interval score."""
        if METRICS[self.metric].required_prediction != "effects" or self.first_record.goal != "effects":
            return None
        rows = [row for row in self.rows if any("interval_score" in record.metrics for record in row.successes)]
        rows = [BoardRow(row.label, "interval_score", row.records, row.missing_count) for row in rows]
        return _assign_ranks(replace(self, metric="interval_score", rows=tuple(rows))) if rows else None

    def rank_by_metric(self, metric: str) -> Board | None:
        """Return the board of the same records ranked by `metric`, or None if no record has it."""
        if metric not in self._boards_by_metric:
            board = build_board(self.group, metric)
            self._boards_by_metric[metric] = board if any(row.successes for row in board.rows) else None
        return self._boards_by_metric[metric]

    @cached_property
    def _boards_by_metric(self) -> dict[str, Board | None]:
        return {self.metric: self}

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return the fields of each row for JSON and CSV output."""
        common = {"board": self.title, "access": labels.ACCESS_VALUES.get(self.role or ""), "tasks": len(self.designs)}
        common |= {"development": self.group.is_development, "separates": self.has_voting_task, "use": self.role}
        if self.group.is_pooled:
            common["dataset"] = self.title
        rows = [row.to_dict() | common for row in self.rows]
        if not self.has_gains:
            return rows
        return [row | gain_fields for row, gain_fields in zip(rows, build_gain_fields(self), strict=True)]


def build_boards(records: Iterable[Record], metric: str | None = None) -> list[Board]:
    """Rank records.

    Args:
        records: Records of any methods and datasets.
        metric: The metric to rank by. The default is each dataset's own.

    Returns:
        One board per dataset. Records of different data under one dataset name get separate boards.
    """
    boards = [build_board(group, metric) for group in group_records(records)]
    return [board for board in boards if board.rows]


def build_board(group: RecordGroup, metric: str | None = None) -> Board:
    """Rank `group` by `metric`, or by its dataset's own. A series whose successful draws lack the metric is omitted."""
    row_records = [records[0] for records in group.series]
    metric = metric or row_records[0].ranked_by
    draws = tuple(sorted(group.draws))
    rows = []
    for label, records in zip(_label_rows(row_records), group.series, strict=True):
        row = BoardRow(label, metric, tuple(records), missing_count=len(draws) - len(records))
        if len(row.scores) or not row.successes:
            rows.append(row)
    board = Board(group, metric, draws, tuple(sorted(rows, key=lambda row: row.label)))
    return _assign_ranks(board) if rows else board


def _label_rows(records: Sequence[Record]) -> Iterator[str]:
    (row_qualifiers,) = labels.compute_qualifiers([records])
    is_all_outdated = all(record.outdated_reason for record in records)  # then one note replaces the qualifiers
    for record, qualifiers, is_untuned in zip(records, row_qualifiers, labels.find_untuned(records), strict=True):
        if is_untuned and not qualifiers:
            qualifiers.append(labels.UNTUNED)
        if record.outdated_reason and not is_all_outdated:
            qualifiers.append("outdated")
        yield labels.format_record_label(record, qualifiers)


def _assign_ranks(board: Board) -> Board:
    """Rank, star and sort the rows. A rank requires a score on every draw, and a reference row gets none."""
    rows = [BoardRow(r.label, r.metric, r.records, r.missing_count) if r.rank else r for r in board.rows]  # reset ranks
    matrix = board.score_matrix
    if board.is_relative:
        for index, values in enumerate(board.excess_pseudovalues):
            rows[index] = replace(rows[index], excess_pseudovalues=values[~np.isnan(values)])

    def compute_loss(row: BoardRow) -> float:
        if board.is_relative:
            return np.inf if row.relative_excess is None else row.relative_excess
        return np.inf if row.mean is None else float(matrix.metric.to_loss(row.mean, matrix.maximize))

    losses = list(map(compute_loss, rows))
    is_ranked = ~np.isnan(matrix.values).any(axis=1) & ~board.is_reference
    order = sorted(range(len(rows)), key=lambda index: (not is_ranked[index], losses[index]))
    ranked_indices = order[: is_ranked.sum()]
    sorted_losses = [losses[index] for index in ranked_indices]
    ranks = 1 + np.searchsorted(sorted_losses, sorted_losses)
    stars = board.differences.find_possible_best(ranked_indices)
    for index, rank, has_star in zip(ranked_indices, ranks, stars, strict=True):
        rows[index] = replace(rows[index], rank=int(rank), is_possible_best=bool(has_star))
    return replace(board, rows=tuple(rows[index] for index in order))
