"""The kernel doubly robust estimator of the average dose-response curve."""

from dataclasses import dataclass

import numpy as np

from ctbench.contracts import DoseMethod, DoseSample, Floats, parameter
from ctbench.estimation.dose_nuisance import cross_fit_doses


@dataclass
class DoseDR(DoseMethod):
    """A doubly robust average curve: an outcome model's mean, corrected by kernel-weighted residuals.

    The outcome model and the generalised propensity score are the draw's cross-fitted nuisance models. The average
    curve is predicted for every row.
    """

    name = "dose_dr"
    citation = (
        "Colangelo and Lee (2025). Double debiased machine learning nonparametric inference with continuous treatments."
    )
    takes_weights = True
    cost = 0.5

    bandwidth: float = parameter(2.0, "The kernel's bandwidth, as a multiple of that of `analyze`", above=0)

    def fit(self, train: DoseSample, validation: DoseSample | None, seed: int) -> None:
        nuisance = cross_fit_doses(train, seed)
        weights = nuisance.compute_kernel_weights(self.bandwidth * nuisance.scale.bandwidth)
        weights /= np.maximum(train.compute_mean(weights), 1e-12)
        curve = train.compute_mean(nuisance.outcomes + weights * nuisance.residuals[:, None])
        self.curve = np.clip(curve, 0, 1) if train.outcome_kind == "binary" else curve

    def predict_outcomes(self, x: Floats) -> Floats:
        return np.tile(self.curve, (len(x), 1))
