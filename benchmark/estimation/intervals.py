"""Confidence intervals for the mean of row scores that keep their coverage with clusters, small arms and rare events.

A sample can lack the rare outcomes that dominate the variance, as when an arm has had no event yet. Standard errors
therefore allow for `UNSEEN_UNIT_COUNT` unseen units. The `influence` of such a unit is the amount by which its outcome
would move a score or a mean.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ctbench.contracts import Floats, Integers, Sample
from ctbench.estimation.folds import get_unit_indices

ALPHA = 0.05
UNSEEN_UNIT_COUNT = 2  # as many as Agresti and Coull add to a count
CORRECTION_UNCERTAINTY = 0.4  # the standard error of a bias correction, as a fraction of that correction
MIN_DEGREES_OF_FREEDOM = 2.0  # however unequal the clusters are
MIN_INFORMATIVE_SHARE = 0.1
LARGE_RESIDUAL_RATIO = 3.0  # to the mean absolute residual


@dataclass(frozen=True)
class MeanEstimate:
    """An estimate of a mean, for a confidence interval from Student's t distribution.

    Attributes:
        value: The point estimate.
        standard_error: Its standard error.
        degrees_of_freedom: The degrees of freedom of the standard error.
    """

    value: float
    standard_error: float
    degrees_of_freedom: float

    @classmethod
    def from_scores(cls, scores: Floats, influence: float = 0.0) -> Self:
        """Estimate the mean of the scores of independent units.

        Scores that depend on a few units have their lowest sample variance just when their mean is furthest off. So
        the variance s² / n is increased by that of two unseen units, or by that of one more of the sample's own
        influential units if that is larger. The increase vanishes as n grows.

        Args:
            scores: One score for each of two or more units.
            influence: How far an unseen unit moves the mean.

        Returns:
            The mean, with n − 1 degrees of freedom.
        """
        n, mean = len(scores), float(scores.mean())
        deviations = (scores - mean) / n
        unseen_variance = max(UNSEEN_UNIT_COUNT * influence**2, compute_influential_size(deviations) ** 2)
        return cls(mean, float(np.sqrt(deviations @ deviations * n / (n - 1) + unseen_variance)), n - 1)

    def widen_for_correction(self, bias_correction: float) -> Self:
        """Return the estimate with a standard error that allows for the uncertainty of its `bias_correction`."""
        correction_error = CORRECTION_UNCERTAINTY * bias_correction
        return replace(self, standard_error=float(np.hypot(self.standard_error, correction_error)))

    def widen_for_extrapolation(self, extrapolated_share: float) -> Self:
        """Return the estimate as if the `extrapolated_share` of rows, whose scores only extrapolate, were absent."""
        informative_share = max(1 - extrapolated_share, MIN_INFORMATIVE_SHARE)
        return replace(self, standard_error=self.standard_error / informative_share**0.5)

    def adjust_for_cluster_sizes(self, sizes: Integers, correlation: float) -> Self:
        """Return the estimate with Satterthwaite's degrees of freedom, which are fewer if a few clusters dominate.

        Args:
            sizes: The number of rows in each cluster.
            correlation: The intracluster correlation of the scores (Imbens and Kolesár 2016).
        """
        variances = sizes * (1 + correlation * (sizes - 1.0))
        effective_count = max(float(variances.sum() ** 2 / (variances @ variances)), MIN_DEGREES_OF_FREEDOM)
        return replace(self, degrees_of_freedom=min(self.degrees_of_freedom, effective_count))

    def compute_margin(self, alpha: float = ALPHA) -> float:
        """Return the half-width of the two-sided 1 − `alpha` confidence interval."""
        from scipy.special import stdtrit  # not needed on simulated data

        return float(stdtrit(self.degrees_of_freedom, 1 - alpha / 2)) * self.standard_error


@dataclass(frozen=True, order=True)
class ResidualSizes:
    """The sizes of an outcome model's residuals, from which the influence of an unseen outcome is judged.

    Attributes:
        influential: The size of the residuals that dominate the variance (see `compute_influential_size`).
        large: The mean size of those above `LARGE_RESIDUAL_RATIO` times the mean size.
        standard_deviation: The standard deviation of all of them.
    """

    influential: float
    large: float
    standard_deviation: float

    @classmethod
    def from_sample(cls, sample: Sample, residuals: Floats) -> Self:
        """Return the sizes of `residuals` (n). A binary outcome's are its rarer value's, even if no row has it."""
        if sample.outcome_kind == "binary":
            size = float(max(sample.y.mean(), 1 - sample.y.mean()))
            return cls(size, size, float(residuals.std()))
        return cls.from_residuals(residuals)

    @classmethod
    def from_residuals(cls, residuals: Floats) -> Self:
        """Summarize `residuals` (n)."""
        sizes = np.abs(residuals)
        large_sizes = sizes[sizes > LARGE_RESIDUAL_RATIO * sizes.mean()]
        influential = compute_influential_size(residuals)
        return cls(influential, float(large_sizes.mean()) if len(large_sizes) else influential, float(residuals.std()))

    def compute_influence(self, weight: float, row_count: int) -> float:
        """Return how far an unseen outcome moves the score of one of `row_count` rows in which it has `weight`.

        In a long tail, one outcome can dominate the variance of a whole table, and a small arm is unlikely to have had
        one as large. The unseen outcomes then add only half of the variance that the table's residuals give the arm.
        """
        plausible_influence = self.standard_deviation * np.sqrt(row_count * weight / (2 * UNSEEN_UNIT_COUNT))
        return float(min(self.influential * weight, max(self.large * weight, plausible_influence)))


def estimate_mean(row_scores: Floats, sample: Sample, influence: float = 0.0) -> MeanEstimate:
    """Estimate the population mean of a score, with a cluster-robust standard error.

    Args:
        row_scores: Each row's score (n).
        sample: The rows, for their sampling weights and clusters.
        influence: How far an unseen outcome moves a row's score.

    Returns:
        The weighted mean. With clusters, its degrees of freedom are Satterthwaite's.
    """
    scores = compute_weighted_scores(row_scores, sample.weights)
    estimate = MeanEstimate.from_scores(compute_unit_scores(scores, sample.clusters), influence / len(sample))
    if sample.clusters is None:
        return estimate
    units, deviations = get_unit_indices(len(scores), sample.clusters), scores - scores.mean()
    sizes = np.bincount(units)
    if sizes.max() == 1 or not deviations.any():
        return estimate
    pair_products = np.bincount(units, deviations) ** 2 - np.bincount(units, deviations**2)
    covariance = np.mean(pair_products[sizes > 1] / (sizes * (sizes - 1.0))[sizes > 1])
    return estimate.adjust_for_cluster_sizes(sizes, float(np.clip(covariance / deviations.var(), 0, 1)))


def compute_weighted_scores(scores: Floats, weights: Floats | None) -> Floats:
    """Linearize the mean of `scores` (n) under the sampling `weights` (n, or None for equal ones).

    Returns:
        Scores (n) whose unweighted mean and its standard error are those of the weighted mean.
    """
    if weights is None:
        return scores
    mean = np.average(scores, weights=weights)
    return np.asarray(mean + weights / weights.mean() * (scores - mean))


def compute_unit_scores(scores: Floats, clusters: Integers | None) -> Floats:
    """Return one score for each independent unit, from the rows' `scores` (n) and `clusters` (n, or None)."""
    if clusters is None:
        return scores
    units = get_unit_indices(len(scores), clusters)
    return linearize_cluster_totals(np.bincount(units, scores).astype(float), np.bincount(units))


def linearize_cluster_totals(totals: Floats, sizes: Integers) -> Floats:
    """Linearize the mean of rows that come in m clusters, from each cluster's score `totals` and `sizes` (both m).

    Returns:
        Scores (m) whose mean is the mean over rows, and whose standard error is the cluster-robust one.
    """
    mean = totals.sum() / sizes.sum()
    return np.asarray(mean + (totals - mean * sizes) / sizes.mean())


def compute_influential_size(deviations: Floats) -> float:
    """Return the size of the `deviations` that dominate the variance: √max(Σd⁴ / Σd² − 2σ², σ²).

    That is σ for normal deviations, and the size of an event for rare events.
    """
    max_size = np.abs(deviations).max()
    if max_size == 0:
        return 0.0
    squares = (deviations / max_size) ** 2
    variance = squares.mean()
    return float(max_size * np.sqrt(max(squares @ squares / squares.sum() - 2 * variance, variance)))
