"""The S-learner on Cox's model."""

from dataclasses import dataclass

import numpy as np
from optuna.distributions import FloatDistribution

from ctbench.contracts import Floats, SurvivalMethod, SurvivalSample, parameter
from ctbench.methods.hazards.cox import ARM_PENALTY, fit_cox
from ctbench.methods.hazards.curves import HazardPeriods
from ctbench.methods.preprocessing import fit_covariate_scaler


@dataclass
class CoxSLearner(SurvivalMethod):
    """One Cox proportional hazards regression on the covariates, the arm and their interactions, with ridge penalties.

    The arms share the baseline hazard. Their indicators are centred, so the covariates' own coefficients describe the
    average arm, and the interactions are shrunk towards it. By default both penalties maximise the marginal
    likelihood. Tied times get Efron's correction.
    """

    name = "cox_s_learner"
    citation = "Cox (1972). Regression models and life-tables. Journal of the Royal Statistical Society B 34(2)."
    search_space = {
        "penalty": FloatDistribution(1e-1, 3e2, log=True),
        "interaction_penalty": FloatDistribution(1e-1, 1e4, log=True),
    }
    takes_weights = True
    cost = 0.015

    penalty: float | None = parameter(
        None, "L2 penalty on the scaled covariates' log hazard ratios; none lets the data choose", above=0
    )
    interaction_penalty: float | None = parameter(None, "The same for their interactions with the arm", above=0)

    def fit(self, train: SurvivalSample, validation: SurvivalSample | None, seed: int) -> None:
        self.scaler, k = fit_covariate_scaler(train), train.n_arms
        x, d = self.scaler.apply(train.x), train.x.shape[1]
        # Orthonormal contrasts, so that no arm is the reference of the penalty. Two arms are 1 apart.
        contrasts = np.linalg.svd(np.eye(k) - 1 / k)[0][:, : k - 1] / np.sqrt(2)
        contrasts -= train.compute_mean(contrasts[train.t])
        design = np.hstack([x, contrasts[train.t], (x[:, :, None] * contrasts[train.t, None]).reshape(len(x), -1)])
        blocks = [(d, self.penalty), (k - 1, ARM_PENALTY), (d * (k - 1), self.interaction_penalty)]
        fit = fit_cox(design, train.time, train.event, train.relative_weights, blocks)

        main_effects, arm_effects, interactions = np.split(fit.coefficients, [d, d + k - 1])
        self.coefficients = main_effects[:, None] + interactions.reshape(d, k - 1) @ contrasts.T
        self.intercepts = contrasts @ arm_effects
        self.baseline = HazardPeriods.from_baseline(
            fit.event_times, fit.baseline, np.array([train.horizon]), train.target
        )

    def predict_outcomes(self, x: Floats) -> Floats:
        log_ratios = self.scaler.apply(x) @ self.coefficients + self.intercepts
        return self.baseline.predict_target(log_ratios.reshape(-1, 1)).reshape(log_ratios.shape)
