"""The baseline that ignores the covariates."""

from dataclasses import dataclass

import numpy as np

from ctbench.contracts import Floats, Method, Sample
from ctbench.methods.preprocessing import compute_arm_means


@dataclass
class Constant(Method):
    """The unadjusted mean outcome of each arm: the same effect, and the same recommendation, for everyone.

    It is biased under confounding. `average` is the adjusted counterpart.
    """

    name = "constant"
    naive = True
    takes_weights = True
    cost = 0.0003

    def fit(self, train: Sample, validation: Sample | None, seed: int) -> None:
        self.means = compute_arm_means(train)

    def predict_outcomes(self, x: Floats) -> Floats:
        return np.tile(self.means, (len(x), 1))
