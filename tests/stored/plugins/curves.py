"""A plugin file with a helper module, a parameter, a closure and a generated class of each kind."""

from dataclasses import dataclass

import numpy as np
from curve_fitting import Curve, Domain

import ctbench


@dataclass
class Curves(ctbench.Method):
    degree: int = ctbench.parameter(2, "Degree of each arm's polynomial", at_least=0)

    def fit(self, train, validation, seed):
        domain = Domain(train.x[:, 0].min(), train.x[:, 0].max())
        self.transform = lambda x: domain._replace(low=0).normalize(x[:, 0])
        arms = (train.t == arm for arm in range(train.n_arms))
        self.coefficients = [np.polyfit(self.transform(train.x[rows]), train.y[rows], self.degree) for rows in arms]

    def predict_outcomes(self, x):
        return np.column_stack([Curve(coefficients).evaluate(self.transform(x)) for coefficients in self.coefficients])
