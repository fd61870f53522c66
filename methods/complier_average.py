"""The baseline that uses the instrument and does not personalise."""

from dataclasses import dataclass

import numpy as np

from ctbench.contracts import Floats, InstrumentMethod, InstrumentSample, parameter
from ctbench.estimation.instrument import cross_fit_instrument
from ctbench.estimation.intervals import estimate_mean


@dataclass
class ComplierAverage(InstrumentMethod):
    """The doubly robust local average treatment effect (LATE), and so one recommendation, for everyone.

    It is the ratio of the mean AIPW scores of the offer and of the first stage, as in `analyze`, but from fewer folds
    and without a Gaussian process.

    Limits: a first stage within one standard error of 0 is taken as that standard error. It gives no interval.
    """

    name = "complier_average"
    citation = "Chernozhukov and others (2018). Double/debiased machine learning. The Econometrics Journal 21(1)."
    takes_weights = True
    cost = 0.2

    folds: int = parameter(3, "Folds for cross-fitting", at_least=2, at_most=20)

    def fit(self, train: InstrumentSample, validation: InstrumentSample | None, seed: int) -> None:
        nuisance = cross_fit_instrument(train, seed, self.folds)
        first_stage = estimate_mean(nuisance.first_stage_scores, nuisance.offer.sample, influence=1.0)
        divisor = np.copysign(max(abs(first_stage.value), first_stage.standard_error), first_stage.value)
        self.effect = float(train.compute_mean(nuisance.offer_scores) / divisor)

    def predict_effects(self, x: Floats) -> Floats:
        return np.full((len(x), 1), self.effect)
