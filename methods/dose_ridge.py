"""A smooth S-learner for a continuous dose."""

from dataclasses import dataclass

import numpy as np

from ctbench.contracts import DoseMethod, DoseSample, Floats, parameter
from ctbench.methods.doses.kernel import DoseKernel, KernelRegression
from ctbench.methods.doses.units import Units


@dataclass
class DoseRidge(DoseMethod):
    """Kernel ridge regression on the covariates and the dose: a smooth S-learner.

    One Matérn kernel describes the baseline, and another how the curve varies with the covariates. The marginal
    likelihood chooses the penalty and a length scale for each covariate, so nothing is tuned. Beyond 1,200 rows it uses
    600 landmarks, and its time is linear in the rows. A binary outcome has no link function.
    """

    name = "dose_ridge"
    citation = "Rasmussen and Williams (2006). Gaussian Processes for Machine Learning, chapters 5, 6 and 8."
    takes_weights = True
    cost = 0.4

    steps: int = parameter(40, "Adam steps on the marginal likelihood, each on 250 rows", at_least=0)

    def fit(self, train: DoseSample, validation: DoseSample | None, seed: int) -> None:
        self.units = Units.from_sample(train)
        rows, rng = self.units.scale_sample(train), np.random.default_rng(seed)
        self.regression = KernelRegression.fit(DoseKernel.fit(rows, self.steps, rng), rows, rng)

    def predict_outcomes(self, x: Floats) -> Floats:
        curves = self.regression.predict_curves(self.units.scale_covariates(x), self.units.grid)
        return self.units.restore_outcomes(curves)
