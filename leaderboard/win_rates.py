"""Win rates across families, and their uncertainty by the leave-one-family-out jackknife. Nothing here is random."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import count, islice
from math import isqrt

import numpy as np
from scipy.special import chdtri, ndtri, stdtr, stdtrit

from ctbench.contracts import Booleans, Floats, Integers
from ctbench.leaderboard.inference import ALPHA, Interval, PairedDifferences, run_t_tests
from ctbench.leaderboard.score_matrix import TIE_TOLERANCE, compute_nanmean, divide_or_nan

MIN_FAMILY_COUNT = 5  # for a verdict: with fewer, one method wins them all by chance in over 5% of cases
MIN_APPROXIMATE_FAMILY_COUNT = 3  # for the intervals that only JSON and CSV hold
INTEGRATION_POINT_COUNT = 2**16
SCALE_QUANTILE_COUNT = 1024
NEGLIGIBLE_PROBABILITY = 1e-4
AVERAGE_RATING = 1000
RATING_TIE_SHARE = 0.01  # counted as ties, so that a win rate of 0 or 1 has a finite rating


@dataclass(frozen=True, eq=False)
class WinRates:
    """Each method's proportion of paired comparisons won against a ranked rival, averaged over those rivals.

    Every rival counts equally however many tasks it ran, so a task with weaker entrants inflates no win rate.

    Attributes:
        win_shares: Of shape (families, methods, methods), the proportion of comparisons that the first method wins
            against the second. NaN where they share no draw.
        is_reference: Of shape (methods,). A reference gets a win rate but no rank, and is no other method's rival.
    """

    win_shares: Floats
    is_reference: Booleans

    @cached_property
    def participation(self) -> Booleans:
        """Of shape (families, methods): whether the method is compared with any other in the family."""
        return np.asarray(~np.isnan(self.win_shares).all(axis=2))

    @cached_property
    def is_ranked(self) -> Booleans:
        """Whether each method has results on more than half of the families, which prevents cherry-picking them."""
        return np.asarray((self.participation.sum(axis=0) > len(self.win_shares) / 2) & ~self.is_reference)

    @cached_property
    def head_to_head(self) -> Floats:
        """Of shape (methods, methods): the mean of `win_shares` over the families."""
        return compute_nanmean(self.win_shares)

    @cached_property
    def shared_family_counts(self) -> Integers:
        """Of shape (methods, methods): the number of families in which the two are compared."""
        return np.asarray(np.sum(~np.isnan(self.win_shares), axis=0))

    @cached_property
    def rates(self) -> Floats:
        """Each method's win rate, or NaN if it is compared with no rival."""
        return self._average_over_rivals(self.head_to_head)

    @cached_property
    def rates_without_each_family(self) -> Floats:
        """Of shape (families, methods): `rates` with that family left out, against the same rivals."""
        totals = np.nansum(self.win_shares, axis=0) - np.nan_to_num(self.win_shares)
        counts = self.shared_family_counts - ~np.isnan(self.win_shares)
        rates = self._average_over_rivals(divide_or_nan(totals, counts))
        return np.where(np.isnan(rates), self.rates, rates)

    @cached_property
    def ranks(self) -> Integers:
        """For each method, 1 plus the number of ranked methods with a higher win rate."""
        return np.asarray(1 + np.sum(self.rates[self.is_ranked] > self.rates[:, None] + TIE_TOLERANCE, axis=1))

    @cached_property
    def differences(self) -> PairedDifferences:
        """The second method's win rate minus the first's. A pair with too few families in common is not tested."""
        return self.compare_rates(MIN_FAMILY_COUNT)

    def compare_rates(self, min_family_count: int, family_counts: Integers | None = None) -> PairedDifferences:
        """Return paired t-tests of the win rates, for the pairs that share at least `min_family_count` families.

        `family_counts`, of shape (methods, methods), replaces `shared_family_counts`.
        """
        family_counts = self.shared_family_counts if family_counts is None else family_counts
        standard_errors = np.linalg.norm(self._deviations[:, :, None] - self._deviations[:, None, :], axis=0)
        counts = np.where(family_counts >= min_family_count, family_counts, 0)
        return run_t_tests(self.rates - self.rates[:, None], standard_errors, counts, TIE_TOLERANCE)

    def compute_interval(self, method: int) -> Interval | None:
        """Return a 95% confidence interval for the win rate at index `method`, or None if it has too few families."""
        family_count = self.participation[:, method].sum()
        if family_count < MIN_APPROXIMATE_FAMILY_COUNT or np.isnan(self.rates[method]):
            return None
        margin = stdtrit(family_count - 1, 1 - ALPHA / 2) * np.linalg.norm(self._deviations[:, method])
        return max(0.0, float(self.rates[method] - margin)), min(1.0, float(self.rates[method] + margin))

    @cached_property
    def rank_ranges(self) -> Integers:
        """Of shape (methods, 2): the best and the worst rank that a ranked method could have.

        The range excludes the ranks of the rivals whose paired 95% interval puts them above or below the method.
        """
        is_worse = (self.differences.lower_bounds > 0) & np.outer(self.is_ranked, self.is_ranked)
        return np.column_stack([1 + is_worse.sum(axis=1), self.is_ranked.sum() - is_worse.sum(axis=0)])

    @cached_property
    def first_probabilities(self) -> Floats:
        """Each ranked method's probability of the highest win rate, under the rates' multivariate t distribution.

        It is integrated on a fixed lattice, to about a tenth of a percentage point. Tied methods share it equally.
        """
        leader, degrees_of_freedom = np.where(self.is_ranked, self.rates, -np.inf).argmax(), len(self.win_shares) - 1
        deviations, differences = self._deviations - self._deviations[:, [leader]], self.rates - self.rates[leader]
        t_statistics = differences / np.maximum(np.linalg.norm(deviations, axis=0), TIE_TOLERANCE)
        is_contender = self.is_ranked & (stdtr(degrees_of_freedom, t_statistics) > NEGLIGIBLE_PROBABILITY)
        _, singular_values, axes = np.linalg.svd(deviations[:, is_contender], full_matrices=False)
        normals = np.column_stack([_compute_normal_coordinate(axis) for axis in range(len(singular_values))])
        quantile_levels = (np.arange(SCALE_QUANTILE_COUNT) + 0.5) / SCALE_QUANTILE_COUNT
        chi_quantiles = np.sqrt(chdtri(degrees_of_freedom, quantile_levels) / degrees_of_freedom)
        divisors = chi_quantiles.repeat(INTEGRATION_POINT_COUNT // SCALE_QUANTILE_COUNT)[:, None]
        samples = differences[is_contender] + normals @ (singular_values[:, None] * axes) / divisors
        is_first = samples >= samples.max(axis=1, keepdims=True) - TIE_TOLERANCE
        probabilities = np.zeros(len(self.rates))
        probabilities[is_contender] = (is_first / is_first.sum(axis=1, keepdims=True)).mean(axis=0)
        return probabilities

    @cached_property
    def _deviations(self) -> Floats:
        """A (families, methods) matrix whose Gram matrix is the jackknife covariance of the win rates."""
        rates, family_count = self.rates_without_each_family, max(1, len(self.win_shares))
        return np.asarray((rates - compute_nanmean(rates)) * np.sqrt((family_count - 1) / family_count))

    def _average_over_rivals(self, head_to_head: Floats) -> Floats:
        is_rival = self.is_ranked if self.is_ranked.sum() > 1 else ~self.is_reference
        return compute_nanmean(head_to_head[..., is_rival], axis=-1)


def convert_to_rating(win_rate: float) -> float:
    """Return `win_rate` on the Elo scale, as a performance rating against rivals of 1,000: from 80 to 1,920."""
    expected_score = (1 - RATING_TIE_SHARE) * win_rate + RATING_TIE_SHARE / 2
    return float(AVERAGE_RATING + 400 * np.log10(expected_score / (1 - expected_score)))


@cache
def _compute_normal_coordinate(axis: int) -> Floats:
    """Return one coordinate of Richtmyer's lattice, the multiples of a prime's square root modulo 1, as normals."""
    primes = (n for n in count(2) if all(n % divisor for divisor in range(2, isqrt(n) + 1)))
    step = np.sqrt(next(islice(primes, axis, None)))
    return np.asarray(ndtri(np.arange(1, INTEGRATION_POINT_COUNT + 1) * step % 1))
