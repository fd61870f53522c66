"""The average dose-response curve over the supported doses, and what its simultaneous intervals show of its shape."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Literal

import numpy as np
from scipy.special import ndtr, stdtrit

from ctbench.analysis.scores import NO_OVERLAP, TOO_FEW_ROWS, IntervalEstimate, WithheldEstimate
from ctbench.contracts import Booleans, Floats
from ctbench.estimation.dose_nuisance import DosePredictions
from ctbench.estimation.dose_response import DoseScores
from ctbench.estimation.folds import get_unit_indices
from ctbench.estimation.intervals import ALPHA, MeanEstimate, compute_unit_scores, compute_weighted_scores
from ctbench.estimation.overlap import MAX_VIOLATION_SHARE
from ctbench.tables.weights import compute_effective_sample_size

MIN_EFFECTIVE_UNITS = 10
MIN_KERNEL_ROWS = 7  # the kernel's sum, which unlike an effective size is near 0 in a gap between the doses
SIMULATION_COUNT = 4000
WINDOW_COUNTS = (2, 3, 6)  # besides single doses, the curve's halves, thirds and sixths are compared
MIN_VARIANCE = 1e-200

type CurveShape = Literal["rises", "falls", "rises then falls", "falls then rises", "rises and falls", "not shown"]


@dataclass(frozen=True)
class DoseSupport:
    """How well the rows support the mean outcome at one grid dose.

    Attributes:
        dose: The dose.
        effective_size: Kish's effective number of independent units under the weights of that dose.
        violation_share: The share of the rows that hardly ever get such a dose, given their covariates.
        withheld: Why the curve omits the dose, or None if it is supported.
    """

    dose: float
    effective_size: float
    violation_share: float
    withheld: WithheldEstimate | None


@dataclass(frozen=True)
class CurvePoint:
    """The mean outcome if every row got one dose.

    Attributes:
        index: The dose's index in the grid.
        dose: The dose.
        mean: The estimate, with its pointwise confidence interval.
        band: The limits of the simultaneous 95% band.
        unadjusted: The mean outcome of the rows that received about this dose.
    """

    index: int
    dose: float
    mean: IntervalEstimate
    band: tuple[float, float]
    unadjusted: float


@dataclass(frozen=True)
class DoseCurve:
    """The average dose-response curve, E[Y(a)].

    Attributes:
        support: An entry for each grid dose.
        points: The curve at the supported doses, ascending. It may be empty.
        shape: What the significant differences between the points show.
        best: The contender that is best by the smooth outcome surface, or None if there are no points.
        contenders: The points that nothing is significantly better than. They hold the best dose with 95% confidence.
    """

    support: list[DoseSupport]
    points: list[CurvePoint]
    shape: CurveShape = "not shown"
    best: CurvePoint | None = None
    contenders: tuple[CurvePoint, ...] = ()

    @property
    def best_dose(self) -> float | None:
        """The dose of `best`, or None unless the curve is shown to vary."""
        return self.best.dose if self.best and self.shape != "not shown" else None

    @property
    def supported_mask(self) -> Booleans:
        """The mask (k) of the grid doses that are on the curve."""
        return np.array([entry.withheld is None for entry in self.support])


def estimate_curve(nuisance: DosePredictions, bounds: tuple[float, float]) -> DoseCurve:
    """Estimate the curve for the rows of `nuisance`, with every mean and limit clipped to `bounds`."""
    sample, scores = nuisance.sample, DoseScores.from_curve(nuisance)
    kernel = nuisance.scale.compute_kernel(sample.dose, sample.grid, nuisance.scale.bandwidth)
    support = _assess_support(scores, kernel)
    indices = [index for index, entry in enumerate(support) if entry.withheld is None]
    if not indices:
        return DoseCurve(support, [])

    means = [_limit_freedom(scores.estimate(np.eye(len(support))[index]), support[index]) for index in indices]
    covariance = _estimate_covariance(scores.scores[:, indices], means, nuisance)
    errors = np.random.default_rng(0).multivariate_normal(np.zeros(len(means)), covariance, SIMULATION_COUNT, "ignore")
    band_alpha = _compute_adjusted_alpha(np.abs(errors / np.sqrt(np.diag(covariance))).max(axis=1))
    points = []
    for index, mean in zip(indices, means, strict=True):
        interval = replace(IntervalEstimate.from_mean(mean), p_value=None).clip(*bounds)
        low, high = np.clip(mean.value + mean.compute_margin(band_alpha) * np.array([-1, 1]), *bounds).tolist()
        unadjusted = float(np.average(sample.y, weights=kernel[:, index] * sample.relative_weights))
        points.append(CurvePoint(index, support[index].dose, interval, (low, high), unadjusted))

    windows = _build_windows(np.diag(covariance))
    is_higher = _compare_windows(windows, means, covariance, errors)
    is_beaten = (is_higher if sample.maximize else is_higher.T).any(axis=0)
    is_contender = ~windows[is_beaten & (np.count_nonzero(windows, axis=1) == 1)].any(axis=0)
    rewards = sample.objective.sign * sample.compute_mean(nuisance.outcomes)[indices]
    best = points[int(np.where(is_contender, rewards, -np.inf).argmax())]
    return DoseCurve(support, points, _classify_shape(is_higher), best, tuple(compress(points, is_contender)))


def _assess_support(scores: DoseScores, kernel: Floats) -> list[DoseSupport]:
    sample = scores.nuisance.sample
    units = get_unit_indices(len(sample), sample.clusters)
    violation_shares, entries = sample.compute_mean(scores.nuisance.positivity_violations), []
    for index, dose in enumerate(sample.grid.tolist()):
        weights = np.bincount(units, scores.residual_weights[:, index] * sample.relative_weights)
        size = compute_effective_sample_size(weights) if weights.max() > 1e-6 else 0.0
        withheld = None
        if violation_shares[index] > MAX_VIOLATION_SHARE:
            withheld = NO_OVERLAP
        elif size < MIN_EFFECTIVE_UNITS or kernel[:, index].sum() < MIN_KERNEL_ROWS:
            withheld = TOO_FEW_ROWS
        entries.append(DoseSupport(dose, size, float(violation_shares[index]), withheld))
    return entries


def _limit_freedom(mean: MeanEstimate, support: DoseSupport) -> MeanEstimate:
    """Return `mean` with no more degrees of freedom than the units near its dose provide."""
    return replace(mean, degrees_of_freedom=min(mean.degrees_of_freedom, support.effective_size))


def _estimate_covariance(scores: Floats, means: list[MeanEstimate], nuisance: DosePredictions) -> Floats:
    """Return the covariance (p × p) of the `means` of `scores` (n × p), with their own variances on its diagonal."""
    sample = nuisance.sample
    unit_scores = [
        compute_unit_scores(compute_weighted_scores(column, sample.weights), sample.clusters) for column in scores.T
    ]
    covariance = np.atleast_2d(np.cov(unit_scores)) / len(unit_scores[0])
    np.fill_diagonal(covariance, [max(mean.standard_error**2, MIN_VARIANCE) for mean in means])
    return covariance


def _compute_adjusted_alpha(max_statistics: Floats) -> float:
    """Return the level of single intervals at which all hold together, from simulated maxima of their |z|."""
    return float(min(2 * ndtr(-np.quantile(max_statistics, 1 - ALPHA)), ALPHA))


def _build_windows(variances: Floats) -> Floats:
    """Return the weights (w × p) of each of p points alone, and of runs of them by inverse `variances`, left to right.

    A slow trend is found far sooner by comparing runs than by comparing single points.
    """
    positions = np.arange(len(variances))
    partitions = (np.array_split(positions, min(count, len(positions))) for count in (*WINDOW_COUNTS, len(positions)))
    runs = sorted({(run[0], run[-1]) for partition in partitions for run in partition}, key=lambda run: (sum(run), run))
    weights = (
        np.array([(positions >= first) & (positions <= last) for first, last in runs]) * variances.min() / variances
    )
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _compare_windows(windows: Floats, means: list[MeanEstimate], covariance: Floats, errors: Floats) -> Booleans:
    """Return whether window i is significantly above the disjoint window j (w × w), at `ALPHA` for all pairs together.

    Args:
        windows: The weights of the points in each window (w × p).
        means: The p points' estimates.
        covariance: Their covariance (p × p).
        errors: Draws from the normal distribution of their errors (draws × p).
    """
    values, freedoms = np.array([(mean.value, mean.degrees_of_freedom) for mean in means]).T
    values, freedoms = windows @ values, windows @ freedoms
    covariance, errors = windows @ covariance @ windows.T, errors @ windows.T
    variances = np.maximum(np.add.outer(np.diag(covariance), np.diag(covariance)) - 2 * covariance, MIN_VARIANCE)
    standard_errors = np.where(windows @ windows.T > 0, np.inf, np.sqrt(variances))
    maxima = [((errors - errors[:, [index]]) / row).max(axis=1) for index, row in enumerate(standard_errors)]
    alpha = _compute_adjusted_alpha(np.max(maxima, axis=0))
    margins = stdtrit(np.minimum.outer(freedoms, freedoms), 1 - alpha / 2) * standard_errors
    return np.asarray(values[:, None] - values > np.maximum(margins, 1e-12 * np.abs(values).max()))


def _classify_shape(is_higher: Booleans) -> CurveShape:
    """Name the shape from `is_higher` (w × w), which tells whether window i is significantly above window j."""
    rises_to, falls_from = np.tril(is_higher).any(axis=1), np.triu(is_higher).any(axis=1)
    falls_to, rises_from = np.triu(is_higher).any(axis=0), np.tril(is_higher).any(axis=0)
    if not (rises_to.any() and falls_to.any()):
        return "rises" if rises_to.any() else "falls" if falls_to.any() else "not shown"
    has_peak = rises_to.argmax() <= np.flatnonzero(falls_from)[-1]
    has_trough = falls_to.argmax() <= np.flatnonzero(rises_from)[-1]
    if has_peak == has_trough:
        return "rises and falls"
    return "rises then falls" if has_peak else "falls then rises"
