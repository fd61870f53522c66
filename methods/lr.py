"""Logistic regression per arm, through scikit-learn."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from optuna.distributions import FloatDistribution
from sklearn.linear_model import LogisticRegression, Ridge

from ctbench.contracts import Floats, Method, Sample, parameter
from ctbench.contracts.sample import OutcomeKind
from ctbench.methods.preprocessing import fit_covariate_scaler, split_by_arm


@dataclass
class LR(Method):
    """One logistic regression per arm, or a ridge regression if the outcome is not binary."""

    name = "lr"
    citation = "A baseline of Atan, Jordon and van der Schaar (2018). Deep-Treat. AAAI."
    search_space = {"penalty": FloatDistribution(1e-2, 1e3, log=True)}
    same_as: ClassVar[Mapping[OutcomeKind, str]] = {"continuous": "ridge", "zero_inflated": "ridge"}
    takes_weights = True
    cost = 0.003

    penalty: float = parameter(1.0, "L2 penalty on the coefficients of the scaled covariates", above=0)

    def fit(self, train: Sample, validation: Sample | None, seed: int) -> None:
        self.scaler, self.models = fit_covariate_scaler(train), []
        for x, y, weights in split_by_arm(train, self.scaler.apply(train.x)):
            has_two_classes = train.outcome_kind == "binary" and np.ptp(y) > 0
            model = LogisticRegression(C=1 / self.penalty, max_iter=1000) if has_two_classes else Ridge(self.penalty)
            self.models.append(model.fit(x, y, weights))

    def predict_outcomes(self, x: Floats) -> Floats:
        x = self.scaler.apply(x)
        return np.column_stack(
            [model.predict(x) if isinstance(model, Ridge) else model.predict_proba(x)[:, 1] for model in self.models]
        )
