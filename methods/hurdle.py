"""The parametric two-part (hurdle) model of costs."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from ctbench.contracts import Floats, Integers, Method, Sample, parameter
from ctbench.methods.mixture import two_part
from ctbench.methods.preprocessing import fit_covariate_scaler, get_sample_weight

type Parameters = tuple[Floats, Floats, float]  # γ of the zero part; β and the residual variance of the non-zero part


@dataclass
class Hurdle(Method):
    """A two-part model: logistic regression for a zero outcome, and normal or log-normal regression for the rest.

    The arm enters each part as an indicator, with no interactions. Confidence intervals come from a percentile
    bootstrap that is stratified by arm. It resamples rows uniformly, and each keeps its sampling weight.
    """

    name = "hurdle"
    revision = 2
    citation = "Cragg (1971). Some statistical models for limited dependent variables. Econometrica 39(5)."
    takes_weights = True
    cost = 0.2

    positive: two_part.PositiveDistribution = parameter("auto", two_part.POSITIVE_DESCRIPTION)
    resamples: int = parameter(200, "Bootstrap resamples", at_least=20)

    def fit(self, train: Sample, validation: Sample | None, seed: int) -> None:
        self.scaler, self.n_arms = fit_covariate_scaler(train), train.n_arms
        z = two_part.build_design_matrix(self.scaler.apply(train.x), train.t, train.n_arms)
        self.outcome = two_part.TwoPartOutcome.fit(train, z, self.positive)
        is_zero, magnitudes = self.outcome.encode(train.y)
        logistic = LogisticRegression(C=10.0, solver="newton-cholesky", warm_start=True)

        def fit_parameters(rows: Integers) -> Parameters:
            gamma = np.zeros(z.shape[1])
            if np.ptp(is_zero[rows]) > 0:
                logistic.fit(z[rows, 1:], is_zero[rows], get_sample_weight(train, rows))
                gamma = np.append(logistic.intercept_, logistic.coef_)
            else:
                gamma[0] = np.inf if is_zero[rows[0]] else -np.inf
            rows = rows[is_zero[rows] == 0]
            return gamma, *two_part.fit_pooled_regression(z[rows], magnitudes[rows], get_sample_weight(train, rows))

        rng, arm_rows = np.random.default_rng(seed), [np.flatnonzero(train.t == arm) for arm in range(train.n_arms)]
        resamples = (np.concatenate([rng.choice(rows, len(rows)) for rows in arm_rows]) for _ in range(self.resamples))
        self.estimate = fit_parameters(np.arange(len(train)))
        self.bootstrap_estimates = [fit_parameters(rows) for rows in resamples]

    def predict_outcomes(self, x: Floats) -> Floats:
        return np.asarray(self._compute_outcomes(x, [self.estimate])[0])

    def sample_outcomes(self, x: Floats) -> Floats:
        return self._compute_outcomes(x, self.bootstrap_estimates)

    def _compute_outcomes(self, x: Floats, estimates: list[Parameters]) -> Floats:
        """Return the expected outcomes under each of `estimates` (estimates × n × k)."""
        gamma, beta, variance = map(np.array, zip(*estimates, strict=True))
        outcomes = []
        for arm in range(self.n_arms):
            z = two_part.build_design_matrix(self.scaler.apply(x), arm, self.n_arms).T
            nonzero_probabilities = expit(-gamma[:, :1] - gamma[:, 1:] @ z[1:])
            outcomes.append(nonzero_probabilities * self.outcome.compute_nonzero_mean(beta @ z, variance[:, None]))
        return np.stack(outcomes, axis=2)
