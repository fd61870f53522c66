"""Corrections of the stacked prediction: Platt scaling of probabilities, and an AIPW shift of each arm's mean."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from ctbench.contracts import Floats, Sample
from ctbench.contracts.types import stored_as
from ctbench.estimation.averages import average_effects
from ctbench.estimation.intervals import CORRECTION_UNCERTAINTY
from ctbench.estimation.nuisance import NuisancePredictions

MIN_RELATIVE_PROPENSITY = 0.02  # an arm's propensity scores are clipped at this multiple of their mean
PROBABILITY_MARGIN = 1e-4  # probabilities are moved this far from 0 and 1 before their logit is taken


@stored_as("platt_scaling")
@dataclass(frozen=True)
class PlattScaling:
    """An affine map of the log-odds, which corrects the underconfidence of averaged probabilities.

    Attributes:
        slope: The factor of the log-odds, at least 1.
        intercept: The shift of the log-odds.
    """

    slope: float
    intercept: float

    @classmethod
    def fit(cls, probabilities: Floats, y: Floats) -> Self:
        """Minimise the Brier score of held-out `probabilities` (n) for `y` (n), with a penalty toward the identity."""

        def compute_loss(parameters: Floats) -> float:
            slope, intercept = parameters
            squared_error = np.sum((cls(slope, intercept)(probabilities) - y) ** 2)
            return float(squared_error + 2 * (slope - 1) ** 2 + 2 * intercept**2)

        return cls(*minimize(compute_loss, [1.0, 0.0], bounds=[(1, None), (None, None)]).x)

    def __call__(self, probabilities: Floats) -> Floats:
        """Return the calibrated `probabilities`, in the same shape."""
        log_odds = logit(PROBABILITY_MARGIN + (1 - 2 * PROBABILITY_MARGIN) * probabilities)
        return np.asarray(expit(self.slope * log_odds + self.intercept))


@stored_as("ensemble_adjustment")
@dataclass(frozen=True, eq=False)
class Adjustment:
    """The doubly robust (AIPW) correction that removes the members' shrinkage from the average treatment effects.

    In a trial with equal propensities, it makes an average effect the regression-adjusted difference in means.

    Attributes:
        shifts: Each arm's mean residual under overlap weights (Li and Li 2019), plus a bias correction (k).
        standard_errors: Those of the average effects, inflated for their degrees of freedom (k − 1).
        cluster_inflation: The factors, at least 1, by which clustering increases those standard errors (k − 1).
    """

    shifts: Floats
    standard_errors: Floats
    cluster_inflation: Floats

    @classmethod
    def fit(
        cls, sample: Sample, propensity: Floats, residuals: Floats, held_out_residuals: Floats, extrapolation: Floats
    ) -> Self:
        """Estimate the shifts and their standard errors.

        Args:
            sample: The training rows.
            propensity: Their propensity scores (n × k).
            residuals: The in-sample residuals (n), which determine the shifts.
            held_out_residuals: The out-of-fold residuals (n), which determine the standard errors.
            extrapolation: The correction for residual confounding (n × k), as in the nuisance models' AIPW scores.
        """
        propensity = np.maximum(propensity, MIN_RELATIVE_PROPENSITY * propensity.mean(axis=0) + 1e-12)
        tilting = 1 / (1 / propensity).sum(axis=1, keepdims=True)
        overlap_weights, factual = tilting / tilting.mean() / propensity, (np.arange(len(sample)), sample.t)

        def average_by_arm(values: Floats) -> Floats:
            weights = overlap_weights[factual]
            return np.bincount(sample.t, weights * values) / np.bincount(sample.t, weights)

        # With the same prediction for every arm, the AIPW scores of an effect are the weighted residuals.
        predictions = np.tile((sample.y - held_out_residuals)[:, None], sample.n_arms)

        def compute_standard_errors(rows: Sample) -> Floats:
            effects = average_effects(NuisancePredictions(rows, predictions, 1 / overlap_weights))
            return (effects.high - effects.low) / (2 * 1.96)

        clustered, independent = map(compute_standard_errors, (sample, replace(sample, clusters=None)))
        inflation = np.divide(clustered, independent, out=np.ones(len(clustered)), where=clustered > independent)
        corrections = np.average(extrapolation, axis=0, weights=tilting[:, 0]) - average_by_arm(extrapolation[factual])
        standard_errors = np.hypot(clustered, CORRECTION_UNCERTAINTY * (corrections[1:] - corrections[0]))
        return cls(average_by_arm(residuals) + corrections, standard_errors, inflation)

    def inflate(self, standard_errors: Floats) -> Floats:
        """Return the members' `standard_errors` (… × (k − 1)) adjusted for clusters, and at least those of the ATEs."""
        return np.maximum(self.cluster_inflation * standard_errors, self.standard_errors)
