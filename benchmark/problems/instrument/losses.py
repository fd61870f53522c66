"""The tuning losses. They compare only the instrument's levels, so hidden confounding of the treatment biases none."""

from typing import TYPE_CHECKING

import numpy as np

from ctbench.contracts import Floats, Prediction
from ctbench.contracts.model import compute_effects
from ctbench.problems.interface import Loss

if TYPE_CHECKING:
    from ctbench.estimation.instrument import InstrumentNuisance

COMPLIER_LOSS_MARGIN = 1.5  # standard errors by which a trial must beat the defaults


def compute_complier_loss(prediction: Prediction, nuisance: InstrumentNuisance) -> Floats:
    """Return each row's doubly robust estimate of the squared error among compliers, less a constant."""
    assert prediction.effects is not None
    return nuisance.compute_complier_loss(prediction.effects[:, 0])


def compute_offer_loss(prediction: Prediction, nuisance: InstrumentNuisance) -> Floats:
    """Return each row's negated AIPW gain, after costs, from getting the instrument if the treatment is recommended."""
    offer_effects = compute_effects(nuisance.offer_net_of_costs.aipw_scores)[:, 0]
    return np.asarray(-nuisance.sample.objective.sign * prediction.recommended_arms * offer_effects)


LOSSES = {
    "complier-loss": Loss(compute_complier_loss, "effects", margin=COMPLIER_LOSS_MARGIN),
    "offer-policy": Loss(compute_offer_loss, "policy"),
}
