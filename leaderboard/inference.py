"""Confidence intervals for a mean score, and the paired tests behind every star, interval and verdict."""

from dataclasses import dataclass, fields
from functools import lru_cache
from math import isnan
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from ctbench.contracts import Booleans, Floats, Integers
from ctbench.estimation.intervals import UNSEEN_UNIT_COUNT
from ctbench.leaderboard.score_matrix import TIE_TOLERANCE, compute_nanmean, divide_or_nan

ALPHA = 0.05
RESAMPLE_COUNT = 2000
MAX_BOOTSTRAP_MATRIX_SIZE = 20_000_000
MIN_BOOTSTRAP_SCORE_COUNT = 10
MIN_RELIABLE_SCORE_COUNT = 30  # an interval from fewer scores is labelled approximate

type Interval = tuple[float, float]


def compute_t_interval(scores: Floats) -> Interval:
    """Return Student's 95% confidence interval for the mean of two or more `scores`."""
    n, mean = len(scores), scores.mean()
    margin = stdtrit(n - 1, 1 - ALPHA / 2) * scores.std(ddof=1) / np.sqrt(n)
    return float(mean - margin), float(mean + margin)


def compute_bootstrap_t_interval(scores: Floats) -> Interval:
    """Return the bootstrap-t 95% confidence interval for the mean of two or more `scores`, which allows for skewness.

    With very few scores, or few distinct ones, too many resamples have zero variance, so Student's interval is used.
    """
    n, mean, standard_deviation = len(scores), float(scores.mean()), float(scores.std())
    if n < MIN_BOOTSTRAP_SCORE_COUNT or np.ptp(scores) == 0:
        return compute_t_interval(scores)
    z_scores, weights = (scores - mean) / standard_deviation, _draw_bootstrap_weights(n)
    means = weights @ z_scores
    variances = weights @ z_scores**2 - means**2
    if np.mean(variances < 1e-12) > ALPHA / 4:
        return compute_t_interval(scores)
    low, high = np.quantile(means / np.sqrt(np.maximum(variances, 1e-12)), [ALPHA / 2, 1 - ALPHA / 2])
    return mean - float(high) * standard_deviation, mean - float(low) * standard_deviation


@lru_cache(maxsize=4)
def _draw_bootstrap_weights(n: int) -> Floats:
    """Return each unit's weight in each resample, of shape (resamples, n), from a fixed seed."""
    resample_count = min(RESAMPLE_COUNT, max(200, MAX_BOOTSTRAP_MATRIX_SIZE // n))
    indices = np.random.default_rng(0).integers(n, size=(resample_count, n)) + n * np.arange(resample_count)[:, None]
    return np.bincount(indices.ravel(), minlength=indices.size).reshape(resample_count, n) / n


@dataclass(frozen=True, eq=False)
class PairedDifferences:
    """Paired tests between all methods. Each array has shape (methods, methods), with NaN for an untestable pair.

    Attributes:
        means: The mean difference, which is positive where the first method is worse than the second.
        lower_bounds: The lower bound of its 95% confidence interval.
        upper_bounds: The upper bound. The interval excludes 0 exactly where a p-value is at most ALPHA / 2.
        p_values: One-sided p-values, which are small where the first method is worse.
    """

    means: Floats
    lower_bounds: Floats
    upper_bounds: Floats
    p_values: Floats

    def get_interval(self, first: int, second: int, limit: float) -> Interval | None:
        """Return the interval for methods `first` and `second`, clipped to ± `limit`, or None if there is none."""
        low, high = self.lower_bounds.item(first, second), self.upper_bounds.item(first, second)
        return None if isnan(low) else (max(low, -limit), min(high, limit))

    def replace_where(self, mask: Booleans, other: Self) -> Self:
        """Return these differences, with those of `other` where `mask` is set."""
        names = [field.name for field in fields(self)]
        return type(self)(*(np.where(mask, getattr(other, name), getattr(self, name)) for name in names))

    def find_possible_best(self, methods: list[int]) -> Booleans:
        """Flag which of `methods` no other of them beats at the Bonferroni level ALPHA / (len(methods) − 1)."""
        p_values = self.p_values[np.ix_(methods, methods)]
        return np.asarray(~np.any(p_values <= ALPHA / max(1, len(methods) - 1), axis=1))


def run_t_tests(means: Floats, standard_errors: Floats, counts: Integers, tolerance: float) -> PairedDifferences:
    """Test mean differences against 0.

    A standard error of 0 gives no t statistic, so the sign test is used. There is then an interval only if that test
    is significant or the mean is 0.

    Args:
        means: The mean differences, of shape (methods, methods).
        standard_errors: Their standard errors.
        counts: The number of units behind each mean. Fewer than two give no test.
        tolerance: The size up to which a mean or a standard error counts as 0.
    """
    has_variance, degrees_of_freedom = standard_errors > tolerance, np.where(counts > 1, counts - 1, np.nan)
    means = np.where(np.abs(means) <= tolerance, 0.0, means)
    sign_p_values = np.where(counts > 1, np.where(means > 0, 0.5**counts, 1.0), np.nan)
    t_p_values = stdtr(degrees_of_freedom, -means / np.where(has_variance, standard_errors, 1))
    p_values = np.where(has_variance, t_p_values, sign_p_values)
    has_interval = has_variance | (means == 0) | (0.5**counts <= ALPHA / 2)
    margins = np.where(has_interval, _compute_t_quantiles(counts) * standard_errors * has_variance, np.nan)
    return PairedDifferences(means, means - margins, means + margins, p_values)


def compare_scores(losses: Floats) -> PairedDifferences:
    """Return paired t-tests of `losses` (methods, draws; NaN where missing), each on the draws that the pair shares."""
    means, standard_errors, counts = _summarize_units(losses[:, None] - losses)
    return run_t_tests(means, standard_errors, counts, TIE_TOLERANCE * np.nanmax(np.abs(losses), initial=0))


def compare_errors(errors: Floats) -> PairedDifferences:
    """Compare the means of non-negative `errors` (methods, draws) by the jackknife t-test of their log ratio.

    The log ratio has the sign of the difference, but the draws' scales cancel in it, so one outlying draw does not
    hide that a method always loses. A mean with a single non-zero error has no such test, and gets `compare_scores`.
    """
    first = np.where(np.isnan(errors), np.nan, errors[:, None])  # (methods, methods, draws), on the shared draws
    second = first.swapaxes(0, 1)
    has_ratio = (np.sum(first > 0, axis=2) > 1) & (np.sum(second > 0, axis=2) > 1)
    totals, draw_sums = np.nansum(first, axis=2), first + second
    with np.errstate(divide="ignore", invalid="ignore"):
        log_ratios = np.log(totals / totals.T)
        jackknife_logs = np.log(totals[:, :, None] - first)
        _, jackknife_errors, counts = _summarize_units(jackknife_logs - jackknife_logs.swapaxes(0, 1))
        # The jackknife underestimates where few draws dominate, so a lower bound gives each draw the typical variance.
        _, relative_errors, _ = _summarize_units(2 * (first - second) / np.where(draw_sums == 0, 1, draw_sums))
        min_standard_errors = relative_errors * np.sqrt(counts * np.nansum(draw_sums**2, axis=2)) / (totals + totals.T)
    standard_errors = np.where(has_ratio, np.fmax((counts - 1) * jackknife_errors, min_standard_errors), np.nan)
    ratio_tests = run_t_tests(np.where(has_ratio, log_ratios, np.nan), standard_errors, counts, TIE_TOLERANCE)

    # a − b = (a + b) tanh(log(a / b) / 2). Its interval spans the products of both factors' intervals.
    sums, sum_errors, _ = _summarize_units(draw_sums)
    factors = np.exp(_compute_t_quantiles(counts) * sum_errors / np.where(sums > 0, sums, np.nan))
    lower, upper = (sums * np.tanh(bounds / 2) for bounds in (ratio_tests.lower_bounds, ratio_tests.upper_bounds))
    lower, upper = np.minimum(lower / factors, lower * factors), np.maximum(upper / factors, upper * factors)
    t_tests = compare_scores(errors)
    return t_tests.replace_where(has_ratio, PairedDifferences(t_tests.means, lower, upper, ratio_tests.p_values))


def compare_batches(losses: Floats, influences: Floats) -> PairedDifferences:
    """Return paired t-tests on real data.

    Args:
        losses: Of shape (methods, batches of held-out rows). A method without scores has a row of NaN.
        influences: Of shape (methods,), how far one influential outcome moves each mean. The variance allows for a
            few such outcomes that the sample may lack.
    """
    batch_count = losses.shape[1]
    centered = losses - compute_nanmean(losses)  # most of a batch's score is noise that all methods share
    means = centered.mean(axis=1)
    covariance = (centered - means[:, None]) @ (centered - means[:, None]).T / max(1, batch_count * (batch_count - 1))
    variances = np.maximum(covariance.diagonal()[:, None] + covariance.diagonal() - 2 * covariance, 0)
    variances += UNSEEN_UNIT_COUNT * np.maximum(influences[:, None], influences) ** 2
    counts = np.where(np.isnan(variances), 0, batch_count)
    tolerance = TIE_TOLERANCE * np.nanmax(np.abs(losses), initial=0)
    return run_t_tests(means[:, None] - means, np.sqrt(variances), counts, tolerance)


def _summarize_units(values: Floats) -> tuple[Floats, Floats, Integers]:
    """Return the mean, its standard error and the count of the values that are not NaN, along the last axis."""
    is_observed = ~np.isnan(values)
    counts, filled = is_observed.sum(axis=-1), np.where(is_observed, values, 0)
    means = divide_or_nan(filled.sum(axis=-1), counts)
    sums_of_squares = np.sum(np.where(is_observed, filled - means[..., None], 0) ** 2, axis=-1)
    return means, np.sqrt(divide_or_nan(sums_of_squares, counts * (counts - 1))), counts


def _compute_t_quantiles(counts: ArrayLike) -> Floats:
    """Return the two-sided critical value for each count of units, or NaN for a count below two."""
    unique_counts, inverse = np.unique(counts, return_inverse=True)
    return np.asarray(stdtrit(np.where(unique_counts > 1, unique_counts - 1, np.nan), 1 - ALPHA / 2)[inverse])
