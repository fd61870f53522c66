"""The T-learner on Cox's model."""

from dataclasses import dataclass

import numpy as np
from optuna.distributions import FloatDistribution

from ctbench.contracts import Floats, SurvivalMethod, SurvivalSample, parameter
from ctbench.methods.hazards.cox import fit_cox
from ctbench.methods.hazards.curves import HazardPeriods
from ctbench.methods.preprocessing import fit_covariate_scaler


@dataclass
class CoxTLearner(SurvivalMethod):
    """One Cox proportional hazards regression per arm, with a ridge penalty.

    Each arm has its own baseline hazard and coefficients. By default its penalty maximises the marginal likelihood.
    Tied times get Efron's correction.
    """

    name = "cox_t_learner"
    citation = "Cox (1972). Regression models and life-tables. Journal of the Royal Statistical Society B 34(2)."
    search_space = {"penalty": FloatDistribution(1e-1, 1e3, log=True)}
    takes_weights = True
    cost = 0.01

    penalty: float | None = parameter(
        None, "L2 penalty on the scaled covariates' log hazard ratios; none lets the data choose", above=0
    )

    def fit(self, train: SurvivalSample, validation: SurvivalSample | None, seed: int) -> None:
        self.scaler = fit_covariate_scaler(train)
        x, weights, ends = self.scaler.apply(train.x), train.relative_weights, np.array([train.horizon])
        arm_masks = (train.t == arm for arm in range(train.n_arms))
        fits = [
            fit_cox(x[mask], train.time[mask], train.event[mask], weights[mask], [(x.shape[1], self.penalty)])
            for mask in arm_masks
        ]
        self.coefficients = np.column_stack([fit.coefficients for fit in fits])
        self.baselines = [
            HazardPeriods.from_baseline(fit.event_times, fit.baseline, ends, train.target) for fit in fits
        ]

    def predict_outcomes(self, x: Floats) -> Floats:
        log_ratios = self.scaler.apply(x) @ self.coefficients
        return np.column_stack(
            [periods.predict_target(log_ratios[:, [arm]]) for arm, periods in enumerate(self.baselines)]
        )
