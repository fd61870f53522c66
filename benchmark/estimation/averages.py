"""Mean potential outcomes and average treatment effects (ATEs), by augmented inverse probability weighting (AIPW)."""

from dataclasses import dataclass

import numpy as np

from ctbench.contracts import Floats
from ctbench.contracts.types import stored_as
from ctbench.estimation.intervals import ALPHA, estimate_mean
from ctbench.estimation.nuisance import NuisancePredictions

OUTCOME_BOUNDS = {"binary": (0.0, 1.0), "zero_inflated": (0.0, np.inf), "continuous": (-np.inf, np.inf)}


@stored_as("average_estimates")
@dataclass(frozen=True, eq=False)
class AverageEstimates:
    """Estimates with cluster-robust standard errors and confidence intervals, one entry for each arm or effect.

    Attributes:
        estimate: The point estimates.
        standard_error: Their standard errors.
        low: The lower confidence limits.
        high: The upper confidence limits.
    """

    estimate: Floats
    standard_error: Floats
    low: Floats
    high: Floats


def average_effects(nuisance: NuisancePredictions, alpha: float = ALPHA) -> AverageEstimates:
    """Estimate each arm's average treatment effect, E[Y(a) − Y(0)], as a difference of mean AIPW scores.

    Args:
        nuisance: Held-out nuisance predictions, as `cross_fit(sample, seed)` returns them.
        alpha: The probability that a confidence interval misses its effect.

    Returns:
        The effects of arms 1 to k − 1 against arm 0, with standard errors and confidence intervals (each k − 1).
    """
    one_hot = np.eye(nuisance.sample.n_arms)
    limit = 1.0 if nuisance.sample.outcome_kind == "binary" else np.inf
    return _estimate_contrasts(nuisance, one_hot[1:] - one_hot[0], alpha, (-limit, limit))


def estimate_mean_outcomes(nuisance: NuisancePredictions, alpha: float = ALPHA) -> AverageEstimates:
    """Estimate each arm's mean potential outcome, E[Y(a)], as the mean of its AIPW scores.

    Args:
        nuisance: Held-out nuisance predictions, as `cross_fit(sample, seed)` returns them.
        alpha: The probability that a confidence interval misses its mean.

    Returns:
        The means of arms 0 to k − 1, with standard errors and confidence intervals (each k).
    """
    one_hot = np.eye(nuisance.sample.n_arms)
    return _estimate_contrasts(nuisance, one_hot, alpha, OUTCOME_BOUNDS[nuisance.sample.outcome_kind])


def _estimate_contrasts(
    nuisance: NuisancePredictions, contrasts: Floats, alpha: float, bounds: tuple[float, float]
) -> AverageEstimates:
    """Estimate Σₐ contrast[a] E[Y(a)] for each row of `contrasts` (m × k), with all values clipped to `bounds`."""
    scores, estimates = nuisance.compute_normalized_scores(), []
    for contrast in contrasts:
        influence = nuisance.compute_influence(np.abs(contrast), len(scores))
        estimate = estimate_mean(scores @ contrast, nuisance.sample, influence)
        estimates.append(estimate.widen_for_correction(nuisance.compute_bias_correction(contrast)))
    values = np.clip([estimate.value for estimate in estimates], *bounds)
    margins = np.array([estimate.compute_margin(alpha) for estimate in estimates])
    standard_errors = np.array([estimate.standard_error for estimate in estimates])
    lows, highs = np.clip(values - margins, *bounds), np.clip(values + margins, *bounds)
    return AverageEstimates(values, standard_errors, lows, highs)
