"""The tuning losses. Each maps a prediction for the validation rows, and their nuisance predictions, to n losses.

No curve is predicted at a dose outside the grid, so a row with such a dose has a factual loss of 0.
"""

from typing import TYPE_CHECKING

import numpy as np

from ctbench.contracts import Floats, Prediction
from ctbench.problems.dose.metrics import find_rows_on_grid
from ctbench.problems.interface import Loss

if TYPE_CHECKING:
    from ctbench.estimation.dose_nuisance import DosePredictions


def compute_factual_loss(prediction: Prediction, nuisance: DosePredictions) -> Floats:
    """Return the squared error of each row's predicted outcome at the dose that it received."""
    assert prediction.outcomes is not None
    sample = nuisance.sample
    return np.asarray(find_rows_on_grid(sample) * (sample.interpolate(prediction.outcomes) - sample.y) ** 2)


def compute_weighted_loss(prediction: Prediction, nuisance: DosePredictions) -> Floats:
    """Return the factual loss under the stabilized weights f(a) / f(a | x), as if the dose were randomised."""
    return compute_factual_loss(prediction, nuisance) * nuisance.stabilized_weights


def compute_r_loss(prediction: Prediction, nuisance: DosePredictions) -> Floats:
    """Return each row's R-loss, which judges the shape of its curve and ignores the level."""
    assert prediction.effects is not None
    return nuisance.compute_r_loss(np.pad(prediction.effects, ((0, 0), (1, 0))))


def compute_policy_loss(prediction: Prediction, nuisance: DosePredictions) -> Floats:
    """Return the negated doubly robust reward of each row's recommended dose."""
    return -nuisance.sample.objective.sign * nuisance.compute_policy_scores(prediction.recommended_arms)


LOSSES = {
    "dose-factual": Loss(compute_factual_loss, "outcomes"),
    "dose-weighted": Loss(compute_weighted_loss, "outcomes"),
    "dose-r-loss": Loss(compute_r_loss, "effects"),
    "dose-policy": Loss(compute_policy_loss, "policy"),
}
