"""The tuning losses. Each maps a prediction for the validation rows, and their nuisance predictions, to n losses."""

from dataclasses import replace

import numpy as np

from ctbench.contracts import Floats, Prediction
from ctbench.contracts.model import compute_effects
from ctbench.contracts.weights import BanditFeedback
from ctbench.estimation.boosting import compute_stacking_weight
from ctbench.estimation.nuisance import NuisancePredictions
from ctbench.problems.interface import Loss

MIN_PROBABILITY = 1e-12
RESIDUAL_WEIGHT = 0.25  # of the inverse-propensity-weighted residual in the shrunk scores
SHRUNK_MARGIN = 1.5  # standard errors by which a trial must beat the defaults


def compute_policy_loss(prediction: Prediction, nuisance: NuisancePredictions) -> Floats:
    """Return the negated AIPW reward of each row's recommended arm, after its cost."""
    values = nuisance.net_of_costs.aipw_scores[np.arange(len(nuisance.sample)), prediction.recommended_arms]
    return -nuisance.sample.objective.sign * values


def compute_cross_entropy(prediction: Prediction, nuisance: NuisancePredictions) -> Floats:
    """Return each row's term of Deep-Treat's equation 5, in its bounded form."""
    nuisance = nuisance.net_of_costs
    expected_reward = nuisance.sample.objective.sign * nuisance.marginal_outcome
    weights = BanditFeedback.from_sample(
        nuisance.sample, nuisance.propensity, expected_reward
    ).compute_cross_entropy_weights()
    return np.asarray(-(weights * np.log(np.maximum(prediction.policy, MIN_PROBABILITY))).sum(axis=1))


def compute_factual_loss(prediction: Prediction, nuisance: NuisancePredictions) -> Floats:
    """Return the squared error of each row's predicted outcome under the arm that it received."""
    assert prediction.outcomes is not None
    return np.asarray(((prediction.outcomes * nuisance.arm_indicators).sum(axis=1) - nuisance.sample.y) ** 2)


def compute_r_loss(prediction: Prediction, nuisance: NuisancePredictions) -> Floats:
    """Return each row's R-loss (Nie and Wager 2021): the squared outcome residual left after the effects."""
    assert prediction.effects is not None
    return nuisance.compute_r_loss(prediction.effects)


def compute_dr_loss(prediction: Prediction, nuisance: NuisancePredictions) -> Floats:
    """Return the squared distance of each row's effects from their AIPW scores (Kennedy 2023)."""
    assert prediction.effects is not None
    return np.asarray(((prediction.effects - compute_effects(nuisance.aipw_scores)) ** 2).mean(axis=1))


def compute_shrunk_dr_loss(prediction: Prediction, nuisance: NuisancePredictions) -> Floats:
    """Return the DR loss with the scores shrunk towards the outcome model, which trades bias for far less variance."""
    assert prediction.effects is not None
    weighted_residuals = nuisance.residuals / nuisance.received_propensity
    scores = nuisance.outcomes + RESIDUAL_WEIGHT * nuisance.arm_indicators * weighted_residuals[:, None]
    return np.asarray(((prediction.effects - compute_effects(scores)) ** 2).mean(axis=1))


def stack_default_outcomes(nuisance: NuisancePredictions, default_prediction: Prediction | None) -> NuisancePredictions:
    """Return `nuisance` with its outcomes stacked with those of `default_prediction`, if there are any.

    Where the method's defaults predict the outcome better than the nuisance model, that model's bias would otherwise
    lead the search away from them.
    """
    if default_prediction is None or (outcomes := default_prediction.outcomes) is None:
        return nuisance
    default_residuals = replace(nuisance, outcomes=outcomes).residuals
    weight, _ = compute_stacking_weight(nuisance.residuals, default_residuals, nuisance.sample)
    return replace(nuisance, outcomes=nuisance.outcomes + weight * (outcomes - nuisance.outcomes))


LOSSES = {
    "policy": Loss(compute_policy_loss, "policy"),
    "cross-entropy": Loss(compute_cross_entropy, "policy", accepts_derived=False),
    "factual": Loss(compute_factual_loss, "outcomes"),
    "r-loss": Loss(compute_r_loss, "effects"),
    "dr-loss": Loss(compute_dr_loss, "effects"),
    "shrunk-dr-loss": Loss(
        compute_shrunk_dr_loss, "effects", margin=SHRUNK_MARGIN, prepare_nuisance=stack_default_outcomes
    ),
}
