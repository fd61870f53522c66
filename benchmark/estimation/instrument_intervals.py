"""Confidence sets for a ratio of two means that stay valid when the denominator may be 0, as a first stage may."""

from dataclasses import dataclass
from math import inf, sqrt

from ctbench.contracts import Floats, Sample
from ctbench.estimation.intervals import ALPHA, MeanEstimate, compute_unit_scores, compute_weighted_scores


@dataclass(frozen=True)
class RatioEstimate:
    """A ratio with its confidence set: an interval, two rays, or all numbers.

    Attributes:
        value: The point estimate, which is always in the set.
        low: The lower limit of an interval, and otherwise −inf.
        high: The upper limit of an interval, and otherwise inf.
        excluded: The range between two rays, which is not in the set, or None.
        standard_error: The delta method's standard error, or None if the set is unbounded.
    """

    value: float
    low: float = -inf
    high: float = inf
    excluded: tuple[float, float] | None = None
    standard_error: float | None = None


def estimate_ratio(
    numerator: MeanEstimate, denominator: MeanEstimate, covariance: float, alpha: float = ALPHA
) -> RatioEstimate:
    """Invert the t test of N − θ D = 0 (Fieller 1954; Anderson and Rubin 1949).

    The set holds each θ with (N − θ D)² ≤ q² (V_N − 2 θ C + θ² V_D). It excludes 0 exactly if N is significant, and it
    is bounded exactly if D is. The quantile q is Student's, at the smaller of the two degrees of freedom.

    Args:
        numerator: N, whose squared standard error is V_N.
        denominator: D, which must not be exactly 0, and whose squared standard error is V_D.
        covariance: The covariance C of the two estimates.
        alpha: The probability that the set misses the true ratio.
    """
    ratio, denominator_variance = numerator.value / denominator.value, denominator.standard_error**2
    degrees_of_freedom = min(numerator.degrees_of_freedom, denominator.degrees_of_freedom)
    critical_value = MeanEstimate(0.0, 1.0, degrees_of_freedom).compute_margin(alpha) ** 2
    # With θ = ratio + u, the condition is a u² − 2 b u − c ≤ 0, where c ≥ 0.
    variance = max(numerator.standard_error**2 - 2 * ratio * covariance + ratio**2 * denominator_variance, 0.0)
    a = denominator.value**2 - critical_value * denominator_variance
    b, c = critical_value * (ratio * denominator_variance - covariance), critical_value * variance
    discriminant = b**2 + a * c
    if a == 0 or (a < 0 and discriminant <= 0):
        return RatioEstimate(ratio)
    low, high = sorted(ratio + (b + sign * sqrt(discriminant)) / a for sign in (-1, 1))
    if a < 0:
        return RatioEstimate(ratio, excluded=(low, high))
    return RatioEstimate(ratio, low, high, standard_error=sqrt(variance) / abs(denominator.value))


def compute_mean_covariance(first_scores: Floats, second_scores: Floats, sample: Sample) -> float:
    """Return the covariance of the means of two scores (each n), under the weights and clusters of `sample`."""
    first, second = (
        compute_unit_scores(compute_weighted_scores(scores, sample.weights), sample.clusters)
        for scores in (first_scores, second_scores)
    )
    return float((first - first.mean()) @ (second - second.mean()) / (len(first) * (len(first) - 1)))
