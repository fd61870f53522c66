"""Doubly robust estimates of the average dose-response curve and of the average slope."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ctbench.contracts import Floats
from ctbench.estimation.dose_nuisance import DosePredictions
from ctbench.estimation.folds import count_units
from ctbench.estimation.intervals import MeanEstimate, estimate_mean

UNITS_PER_SLOPE_TERM = 50
MIN_VARIANCE_RATIO = 0.1  # of a row's dose variance to the mean one
# The remainders remove about 40% of the bias. That is enough beside a curve's standard errors, but not a slope's.
SLOPE_REMAINDER_FACTOR = 2.0


@dataclass(frozen=True, eq=False)
class DoseScores:
    """Row scores whose means estimate p quantities.

    Attributes:
        nuisance: The n rows and their nuisance predictions.
        scores: The scores (n × p).
        residual_weights: The weight of each row's residual in its scores (n × p).
    """

    nuisance: DosePredictions
    scores: Floats
    residual_weights: Floats

    @classmethod
    def from_curve(cls, nuisance: DosePredictions) -> Self:
        """Return the scores of E[Y(g)] at each of the k grid doses, with weights scaled to a mean of 1 (Hájek)."""
        weights = nuisance.compute_kernel_weights(nuisance.scale.bandwidth)
        weights /= np.maximum(nuisance.sample.compute_mean(weights), 1e-12)
        remainders = _get_remainders(nuisance)[:, None]
        residuals = nuisance.residuals[:, None] - remainders
        corrections = nuisance.sample.compute_mean(weights * residuals)
        scores = nuisance.outcomes + remainders + corrections + weights * (residuals - corrections)
        return cls(nuisance, scores, weights)

    @classmethod
    def from_slope(cls, nuisance: DosePredictions) -> Self:
        """Return the scores (n × 1) of the average slope, E[∂μ(X, A) / ∂a], at the doses that the rows received.

        The score is the model's slope plus α (y − μ). The Riesz representer α is estimated by least squares
        (Chernozhukov, Newey and Singh 2022) from (a − E[A | x]) / Var(A | x), which is exact for a normal dose or a
        linear response, and from a cubic in the transformed dose, less its conditional mean.
        """
        sample, scale = nuisance.sample, nuisance.scale

        def expand(dose: Floats) -> Floats:
            transformed = scale.transform(dose)
            powers = [transformed**power for power in (1, 2, 3)]
            return np.column_stack([scale.standardize(dose), scale.is_point_mass(dose), *powers])

        lower, upper = scale.find_slope_intervals(sample.dose)
        terms = expand(sample.dose) - nuisance.compute_expectation(expand)
        term_slopes = (expand(upper) - expand(lower)) / np.where(upper > lower, upper - lower, 1.0)[:, None]
        moments = nuisance.compute_expectation(lambda dose: scale.standardize(dose)[:, None] ** [1, 2])
        variances = moments[:, 1] - moments[:, 0] ** 2
        divisors = np.maximum(variances / (variances.mean() or 1.0), MIN_VARIANCE_RATIO)
        terms[:, 0] /= divisors
        term_slopes[:, 0] /= divisors
        term_count = 2 + count_units(sample) // UNITS_PER_SLOPE_TERM
        terms, term_slopes = terms[:, :term_count], term_slopes[:, :term_count]

        weighted_terms = terms * sample.relative_weights[:, None] / len(sample)
        inverse = np.linalg.pinv(weighted_terms.T @ terms, 1e-8, hermitian=True)
        residuals = nuisance.residuals - SLOPE_REMAINDER_FACTOR * _get_remainders(nuisance)
        coefficients = inverse @ (residuals @ weighted_terms)
        representer = terms @ inverse @ sample.compute_mean(term_slopes)
        scores = nuisance.slopes + term_slopes @ coefficients + representer * (residuals - terms @ coefficients)
        return cls(nuisance, scores[:, None], representer[:, None])

    def estimate(self, contrast: Floats | None = None) -> MeanEstimate:
        """Estimate the sum of the p quantities under the weights `contrast` (p). None means weights of 1."""
        contrast = np.ones(self.scores.shape[1]) if contrast is None else contrast
        influence = self.nuisance.compute_weight_influence(self.residual_weights @ contrast, len(self.scores))
        return estimate_mean(self.scores @ contrast, self.nuisance.sample, influence)


def _get_remainders(nuisance: DosePredictions) -> Floats:
    return np.zeros(len(nuisance.sample)) if nuisance.remainders is None else nuisance.remainders
