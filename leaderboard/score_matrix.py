"""The methods × draws matrix of scores, and the scale-free comparisons between its methods."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import isnan
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ctbench.contracts import Booleans, Floats, Integers, Record
from ctbench.problems import METRICS
from ctbench.problems.interface import Metric

TIE_TOLERANCE = 1e-12  # a smaller relative difference between scores is rounding error


@dataclass(frozen=True, eq=False)
class ScoreMatrix:
    """The scores of several methods on the same draws.

    Attributes:
        metric: The metric that the scores measure.
        maximize: Whether a higher outcome is better in the dataset.
        values: Scores of shape (methods, draws). NaN where the method failed, was not run or lacks the metric.
        is_failed: Of the same shape, whether the method failed.
    """

    metric: Metric
    maximize: bool
    values: Floats
    is_failed: Booleans

    @classmethod
    def from_records(
        cls, records_by_method: Sequence[Sequence[Record]], draws: Sequence[int], metric: str, maximize: bool
    ) -> Self:
        """Build the matrix of `metric`, with a row per item of `records_by_method` and a column per item of `draws`."""
        shape = len(records_by_method), len(draws)
        records_by_draw = [{record.draw: record for record in records} for records in records_by_method]
        cells = [records.get(draw) for records in records_by_draw for draw in draws]
        scores = [r.metrics.get(metric, np.nan) if r and r.status == "ok" else np.nan for r in cells]
        is_failed = np.array([r is not None and r.status != "ok" for r in cells], bool).reshape(shape)
        return cls(METRICS[metric], maximize, np.array(scores, float).reshape(shape), is_failed)

    def select_methods(self, rows: Sequence[int]) -> Self:
        """Return the matrix restricted to the indices in `rows`."""
        return replace(self, values=self.values[list(rows)], is_failed=self.is_failed[list(rows)])

    def select_draws(self, columns: Sequence[int]) -> Self:
        """Return the matrix restricted to the indices in `columns`."""
        return replace(self, values=self.values[:, list(columns)], is_failed=self.is_failed[:, list(columns)])

    @cached_property
    def losses(self) -> Floats:
        """The scores on a scale where lower is better. A failure is infinite."""
        return np.where(self.is_failed, np.inf, self.metric.to_loss(self.values, self.maximize))

    @cached_property
    def errors(self) -> Floats | None:
        """The distances from a perfect score, or None if the metric has none."""
        return None if self.metric.perfect_score is None else np.abs(self.values - self.metric.perfect_score)

    @cached_property
    def signed_losses(self) -> Floats:
        """Values whose row mean is the loss of the mean score. Deviations on opposite sides of a target cancel."""
        if isinstance(self.metric.direction, str):
            return np.asarray(self.metric.to_loss(self.values, self.maximize))
        deviations = self.values - self.metric.direction
        return np.asarray(deviations * np.sign(np.nansum(deviations, axis=1, keepdims=True)))

    def compute_win_indicators(self) -> Floats:
        """Return the result of every paired comparison, of shape (methods, methods, draws).

        It is 1 where the first method beats the second, ½ for a tie, 0 for a loss, and NaN where either is missing.
        """
        first, second = self.losses[:, None], self.losses[None, :]
        win_indicators = np.where(np.isclose(first, second, rtol=TIE_TOLERANCE, atol=0), 0.5, first < second)
        return np.where(np.isnan(first) | np.isnan(second), np.nan, win_indicators)

    def compute_excess_pseudovalues(self, is_reference: Booleans) -> Floats:
        """Return pseudovalues of shape (methods, draws) for one task, whose row means are the relative excess, 0 to 1.

        If the metric has errors, a method's relative excess is 1 − (the best mean error / its own) on the draws that
        the two share, and a draw's pseudovalue adds its jackknife influence. The best is chosen among the methods with
        the most scores. Otherwise it is the proportion of paired comparisons lost. A failed draw counts as 1.

        Args:
            is_reference: Of shape (methods,), the methods that no other is compared against.
        """
        is_rival = ~is_reference | is_reference.all()
        if self.errors is None:
            win_indicators = self.compute_win_indicators()
            win_indicators[np.diag_indices(len(win_indicators))] = np.nan
            return 1 - compute_nanmean(win_indicators[:, is_rival], axis=1)
        counts = np.where(is_rival, np.sum(~np.isnan(self.errors), axis=1), -1)
        best = np.where(counts == counts.max(), np.nansum(self.errors, axis=1), np.inf).argmin()
        is_shared = ~np.isnan(self.errors + self.errors[best])
        errors, best_errors = (np.where(is_shared, array, 0) for array in (self.errors, self.errors[best]))
        totals, best_totals = errors.sum(axis=1, keepdims=True), best_errors.sum(axis=1, keepdims=True)
        jackknife = np.where(is_shared, _compute_relative_excess(totals - errors, best_totals - best_errors), np.nan)
        influences = (is_shared.sum(axis=1) - 1)[:, None] * (compute_nanmean(jackknife, axis=1)[:, None] - jackknife)
        return np.where(self.is_failed, 1.0, np.maximum(_compute_relative_excess(totals, best_totals), 0) + influences)


def _compute_relative_excess(errors: Floats, best_errors: Floats) -> Floats:
    """Return the difference divided by the larger of the two, and 0 where both are 0."""
    larger = np.maximum(errors, best_errors)
    return np.asarray((errors - best_errors) / np.where(larger > 0, larger, 1))


def count_wins_ties_losses(win_indicators: Floats) -> Integers:
    """Return counts of shape (3, methods, methods) from `win_indicators` of shape (methods, methods, draws)."""
    return np.array([np.count_nonzero(win_indicators == value, axis=2) for value in (1, 0.5, 0)])


def compute_agreement(win_indicators: Floats) -> float:
    """Return the mean Kendall correlation between the methods' orders on two different draws, or 0 if undefined.

    `win_indicators` has shape (methods, methods, draws). Unlike significance, the correlation does not grow with the
    number of draws.
    """
    signs = np.nan_to_num(2 * win_indicators - 1)
    untied_counts, draw_counts = np.sum(signs**2, axis=2), np.sum(~np.isnan(win_indicators), axis=2)
    pair_count = np.sum((draw_counts - 1) * untied_counts)
    return float(np.sum(signs.sum(axis=2) ** 2 - untied_counts) / pair_count) if pair_count else 0.0


def convert_to_optional(value: float) -> float | None:
    """Return `value`, or None if it is NaN."""
    return None if isnan(value) else float(value)


def divide_or_nan(totals: NDArray[np.generic], counts: NDArray[np.generic]) -> Floats:
    """Return `totals` / `counts`, and NaN where the count is 0."""
    return np.asarray(totals / np.where(counts, counts, np.nan))


def compute_nanmean(values: Floats, axis: int = 0) -> Floats:
    """Return the mean of `values` along `axis`, ignoring NaN. Unlike `np.nanmean`, it does not warn of empty slices."""
    is_observed = ~np.isnan(values)
    return divide_or_nan(np.where(is_observed, values, 0).sum(axis=axis), is_observed.sum(axis=axis))
