"""Ridge regression, multinomial logistic regression, and the stabilized sampling weights that regressions use."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ctbench.contracts import Floats, Integers, Sample, Scaler
from ctbench.contracts.types import stored_as

type Predictor = Callable[[Floats], Floats]  # from n × d covariates to n × k values

STABILIZATION_PENALTY = 1.0


def solve_ridge(x: Floats, y: Floats, penalty: float, weights: Floats | None = None) -> Floats:
    """Return the coefficients b that minimize Σᵢ weightsᵢ (yᵢ − xᵢ b)² + penalty ‖b‖², with no intercept.

    Args:
        x: The design matrix (n × d).
        y: The targets (n, or n × m).
        penalty: The multiplier of ‖b‖².
        weights: The rows' weights (n), used unscaled. None means 1.

    Returns:
        The coefficients (d, or d × m).
    """
    if weights is not None:
        x, y = ((values.T * np.sqrt(weights)).T for values in (x, y))
    row_count, column_count = x.shape
    if row_count < column_count:  # the dual form gives the same solution from a smaller system
        return np.asarray(x.T @ np.linalg.solve(x @ x.T + penalty * np.eye(row_count), y))
    return np.asarray(np.linalg.solve(x.T @ x + penalty * np.eye(column_count), x.T @ y))


def stabilize_weights(train: Sample) -> Sample:
    """Return `train` with its sampling weights divided by the part of them that is log-linear in the covariates.

    No function of the covariates changes what a model conditional on them estimates, and without that part the rows
    count more evenly (Pfeffermann and Sverchkov 1999). An oversampled group is then learnt as well as its rows allow.
    """
    if train.weights is None:
        return train
    x, log_weights = Scaler.from_covariates(train).apply(train.x), np.log(train.weights)
    log_weights -= log_weights.mean()
    return replace(train, weights=np.exp(log_weights - x @ solve_ridge(x, log_weights, STABILIZATION_PENALTY)))


def compute_softmax(logits: Floats) -> Floats:
    """Return the probabilities (n × k) that are proportional, in each row, to exp(`logits`)."""
    by_arm = np.ascontiguousarray(logits.T)  # numpy is slow along a short last axis
    odds = np.exp(by_arm - by_arm.max(axis=0))
    return np.ascontiguousarray((odds / odds.sum(axis=0)).T)


@stored_as("logistic_propensity")
@dataclass(frozen=True, eq=False)
class LogisticPropensity:
    """A propensity score model: a multinomial logistic regression of the arm on the scaled covariates.

    Attributes:
        scaler: Scales the covariates.
        arms: The m arms that have training rows. The others get a propensity of 0.
        n_arms: The number of arms, k.
        coefficients: The coefficients of the scaled covariates (d × m).
        intercepts: The intercepts (m).
    """

    scaler: Scaler
    arms: Integers
    n_arms: int
    coefficients: Floats
    intercepts: Floats

    @classmethod
    def fit(cls, sample: Sample, penalty: float = 1.0, scaler: Scaler | None = None) -> Self:
        """Maximize the penalized likelihood.

        Args:
            sample: The training rows. Any weights are scaled to a mean of 1.
            penalty: The multiplier of the squared coefficients, as 1/C in scikit-learn.
            scaler: Scales the covariates. None means the standard scaling of the covariates of `sample`.

        Returns:
            The fitted model.
        """
        scaler = scaler or Scaler.from_covariates(sample)
        arms, t = np.unique(sample.t, return_inverse=True)
        if len(arms) == 2:  # scikit-learn's one coefficient is shared here between two arms, which halves its square
            penalty = 2 * penalty
        coefficients = _maximize_likelihood(scaler.apply(sample.x), t, sample.relative_weights, penalty)
        return cls(scaler, arms, sample.n_arms, coefficients[1:], coefficients[0])

    def __call__(self, x: Floats) -> Floats:
        """Return the propensity scores (n × k) at the covariates `x` (n × d)."""
        propensities = np.zeros((len(x), self.n_arms))
        propensities[:, self.arms] = compute_softmax(self.scaler.apply(x) @ self.coefficients + self.intercepts)
        return propensities


def _maximize_likelihood(x: Floats, t: Integers, weights: Floats, penalty: float) -> Floats:
    """Return the intercepts above the coefficients b, (1 + d) × k, that minimize −Σ w log p(t | x) + penalty ‖b‖² / 2.

    Each coefficient is scaled by its curvature (a diagonal preconditioner), so that a rare arm or column converges
    with the rest.
    """
    from scipy.optimize import minimize  # not needed for a cached run

    design = np.column_stack([np.ones(len(x)), x])
    shares = np.bincount(t, weights) / len(t)
    indicators, logits = np.eye(len(shares))[t], np.zeros((len(t), len(shares)))
    penalties = np.full((design.shape[1], 1), penalty)
    penalties[0] = 0
    weighted_design = design * weights[:, None]
    scales = 1 / np.sqrt(np.outer((weighted_design * design).sum(axis=0), shares) + penalties + 1e-12)

    def compute_loss_and_gradient(scaled_coefficients: Floats) -> tuple[float, Floats]:
        coefficients = scaled_coefficients.reshape(scales.shape) * scales
        # Arm 0's logit can be taken as 0, and its gradient balances the others'. That saves a pass over the rows.
        logits[:, 1:] = design @ (coefficients[:, 1:] - coefficients[:, :1])
        propensities = compute_softmax(logits)
        negative_log_likelihood = -(weights * np.log(propensities[np.arange(len(t)), t] + 1e-300)).sum()
        treated_gradient = weighted_design.T @ (propensities[:, 1:] - indicators[:, 1:])
        gradient = np.column_stack([-treated_gradient.sum(axis=1), treated_gradient]) + penalties * coefficients
        return negative_log_likelihood + (penalties * coefficients**2).sum() / 2, (gradient * scales).ravel()

    start = np.zeros(scales.shape)
    start[0] = np.log(shares)
    options = {"gtol": 1e-3, "maxiter": 1000}  # to a thousandth of a standard error
    result = minimize(compute_loss_and_gradient, (start / scales).ravel(), jac=True, method="L-BFGS-B", options=options)
    return np.asarray(result.x.reshape(scales.shape) * scales)
