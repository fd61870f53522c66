"""The baseline that adjusts for the covariates and does not personalise."""

from dataclasses import dataclass

import numpy as np

from ctbench.contracts import Floats, Intervals, Method, Sample, parameter
from ctbench.estimation.averages import average_effects, estimate_mean_outcomes
from ctbench.estimation.cross_fitting import cross_fit


@dataclass
class Average(Method):
    """The AIPW (doubly robust) estimate of each arm's ATE, and so one recommendation, for everyone.

    It adjusts for confounding. Every confidence interval is that of the training rows' ATE, so it covers a row's CATE
    only if effects are homogeneous.
    """

    name = "average"
    citation = "Chernozhukov and others (2018). Double/debiased machine learning. The Econometrics Journal 21(1)."
    revision = 3
    takes_weights = True
    cost = 0.2

    quick: bool = parameter(False, "Whether to cross-fit once, with three folds and no Gaussian process; adds bias")

    def fit(self, train: Sample, validation: Sample | None, seed: int) -> None:
        nuisance = cross_fit(train, seed, quick=self.quick)
        self.means = estimate_mean_outcomes(nuisance).estimate
        ate = average_effects(nuisance)
        self.low, self.high = ate.low, ate.high

    def predict_outcomes(self, x: Floats) -> Floats:
        return np.tile(self.means, (len(x), 1))

    def predict_intervals(self, x: Floats) -> Intervals:
        return Intervals(np.tile(self.low, (len(x), 1)), np.tile(self.high, (len(x), 1)), self.low, self.high)
