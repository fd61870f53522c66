"""Regression on the generalised propensity score."""

from dataclasses import dataclass

import numpy as np

from ctbench.contracts import DoseMethod, DoseSample, Floats, parameter
from ctbench.estimation.dose_nuisance import MIN_DENSITY_RATIO, cross_fit_doses
from ctbench.estimation.regression import solve_ridge
from ctbench.methods.doses.splines import compute_spline_basis, scale_to_unit_interval
from ctbench.methods.doses.units import Units

PENALTY = 1.0


@dataclass
class DoseGPS(DoseMethod):
    """Hirano and Imbens's regression of the outcome on the dose and the generalised propensity score.

    The score is the conditional density of the dose, from the draw's cross-fitted nuisance models. The regression is a
    spline in the dose, whose coefficients are linear in the log score. Averaging it over the training rows' scores at
    each dose gives the average curve, which is predicted for every row.
    """

    name = "dose_gps"
    citation = "Hirano and Imbens (2004). The propensity score with continuous treatments."
    takes_weights = True
    cost = 0.5

    segments: int = parameter(3, "Equal segments of the quadratic spline in the dose", at_least=1, at_most=50)

    def fit(self, train: DoseSample, validation: DoseSample | None, seed: int) -> None:
        units = Units.from_sample(train)
        scores = np.log(np.maximum(cross_fit_doses(train, seed).density_ratios, MIN_DENSITY_RATIO))
        basis, grid_basis = (
            compute_spline_basis(scale_to_unit_interval(dose, train), 2, self.segments)
            for dose in (train.dose, train.grid)
        )
        design = np.hstack([basis, basis * train.interpolate(scores)[:, None]])
        coefficients = solve_ridge(design, units.outcome_scaler.apply(train.y), PENALTY, train.relative_weights)
        mean_design = np.hstack([grid_basis, grid_basis * train.compute_mean(scores)[:, None]])
        self.curve = units.restore_outcomes(mean_design @ coefficients)

    def predict_outcomes(self, x: Floats) -> Floats:
        return np.tile(self.curve, (len(x), 1))
