"""The unadjusted dose-response curve."""

from dataclasses import dataclass

import numpy as np

from ctbench.contracts import DoseMethod, DoseSample, Floats
from ctbench.estimation.regression import solve_ridge
from ctbench.methods.doses.splines import compute_spline_basis, scale_to_unit_interval
from ctbench.methods.doses.units import Units

DEGREE, SEGMENTS, PENALTY = 2, 3, 0.1


@dataclass
class DoseUnadjusted(DoseMethod):
    """A spline regression of the outcome on the dose alone. It ignores the covariates, and so shows the confounding."""

    name = "dose_unadjusted"
    naive = True
    takes_weights = True
    cost = 0.002

    def fit(self, train: DoseSample, validation: DoseSample | None, seed: int) -> None:
        units = Units.from_sample(train)
        basis, grid_basis = (
            compute_spline_basis(scale_to_unit_interval(dose, train), DEGREE, SEGMENTS)
            for dose in (train.dose, train.grid)
        )
        coefficients = solve_ridge(basis, units.outcome_scaler.apply(train.y), PENALTY, train.relative_weights)
        self.curve = units.restore_outcomes(grid_basis @ coefficients)

    def predict_outcomes(self, x: Floats) -> Floats:
        return np.tile(self.curve, (len(x), 1))
