"""Ridge regression per arm, through scikit-learn."""

from dataclasses import dataclass

import numpy as np
from optuna.distributions import FloatDistribution
from sklearn import linear_model

from ctbench.contracts import Floats, Method, Sample, parameter
from ctbench.methods.preprocessing import fit_covariate_scaler, split_by_arm


@dataclass
class Ridge(Method):
    """Ridge regression, one model per arm."""

    name = "ridge"
    citation = "Hoerl and Kennard (1970). Ridge regression. Technometrics 12(1)."
    search_space = {"alpha": FloatDistribution(1e-1, 1e3, log=True)}
    takes_weights = True
    cost = 0.002

    alpha: float = parameter(3.0, "L2 penalty on the coefficients of the scaled covariates", above=0)

    def fit(self, train: Sample, validation: Sample | None, seed: int) -> None:
        self.scaler = fit_covariate_scaler(train)
        arm_data = split_by_arm(train, self.scaler.apply(train.x))
        self.models = [linear_model.Ridge(self.alpha).fit(x, y, weights) for x, y, weights in arm_data]

    def predict_outcomes(self, x: Floats) -> Floats:
        x = self.scaler.apply(x)
        return np.column_stack([model.predict(x) for model in self.models])
