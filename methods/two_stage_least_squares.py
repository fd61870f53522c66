"""Two-stage least squares."""

from dataclasses import dataclass

import numpy as np
from optuna.distributions import FloatDistribution

from ctbench.contracts import Floats, InstrumentMethod, InstrumentSample, parameter
from ctbench.estimation.instrument import require_both_levels
from ctbench.estimation.regression import solve_ridge
from ctbench.methods.preprocessing import fit_covariate_scaler

JITTER = 1e-6  # a penalty that only makes collinear columns solvable


@dataclass
class TwoStageLeastSquares(InstrumentMethod):
    """Linear two-stage least squares (2SLS), with an effect that is linear in the covariates.

    The treatment and its products with the covariates are instrumented by the instrument and its products with them.
    With `penalty=0` that is the textbook estimator, whose errors have long tails where there are many covariates.

    Limits: unless the instrument is randomised or its probability is known, the untreated outcome must be linear.
    """

    name = "two_stage_least_squares"
    citation = "Angrist and Pischke (2009). Mostly Harmless Econometrics, chapter 4. Princeton University Press."
    search_space = {"penalty": FloatDistribution(1e-1, 1e4, log=True)}
    takes_weights = True
    cost = 0.005

    penalty: float = parameter(30.0, "L2 penalty on the effect's coefficients of the scaled covariates", at_least=0)
    interactions: bool = parameter(True, "Whether the effect varies with the covariates; if not, it is a constant")

    def fit(self, train: InstrumentSample, validation: InstrumentSample | None, seed: int) -> None:
        require_both_levels(train)
        self.scaler, root_weights = fit_covariate_scaler(train), np.sqrt(train.relative_weights)[:, None]
        controls = root_weights * np.column_stack([np.ones(len(train)), self.scaler.apply(train.x)])
        terms = controls if self.interactions else controls[:, :1]
        instrument = train.instrument - (0.0 if train.instrument_propensity is None else train.instrument_propensity)

        def residualize(values: Floats) -> Floats:
            return np.asarray(values - controls @ solve_ridge(controls, values, JITTER))

        instruments = residualize(instrument[:, None] * terms)
        fitted = instruments @ solve_ridge(instruments, train.t[:, None] * terms, JITTER)
        y = residualize(root_weights[:, 0] * (train.y - train.y.mean()))
        penalties = JITTER + self.penalty * (np.arange(terms.shape[1]) > 0)
        self.coefficients = np.linalg.solve(fitted.T @ fitted + np.diag(penalties), fitted.T @ y)

    def predict_effects(self, x: Floats) -> Floats:
        terms = np.column_stack([np.ones(len(x)), self.scaler.apply(x)])
        return np.asarray(terms[:, : len(self.coefficients)] @ self.coefficients)[:, None]
