"""The posterior of a Gaussian process for the outcome under every arm."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from ctbench.contracts import Floats, Integers, Sample, Scaler
from ctbench.contracts.types import stored_as
from ctbench.estimation.matern_kernel import JITTER, MaternKernel, standardize_outcomes

MAX_EXACT_ROWS, INDUCING_ROWS, MAX_TRAINING_ROWS = 2000, 1000, 30_000
CHUNK_ROWS = 256  # so that their kernel values stay in the processor's cache


@stored_as("gaussian_process")
@dataclass(frozen=True, eq=False)
class GaussianProcess:
    """A Gaussian process regression of the outcome on the covariates and the arm.

    The posterior is exact up to `MAX_EXACT_ROWS`, and beyond that is Titsias's (2009) approximation on random inducing
    rows. The basis is the m training or inducing rows. With u = `factor`⁻¹ k(basis, ·), the posterior variance is
    k(·, ·) − ‖u‖² + ‖`precision_factor`⁻¹ u‖².

    Attributes:
        kernel: The prior covariance of the standardized outcomes.
        outcome_scaler: Converts standardized outcomes (n × k) back to their own units.
        basis_x: The covariates of the basis (m × d).
        basis_arms: The arm indicators of the basis (m × k).
        coefficients: The weights (m) of k(basis, ·) in the posterior mean.
        factor: The lower Cholesky factor (m × m) of the covariance of the basis.
        precision_factor: The lower Cholesky factor (m × m) of the posterior precision of u's coefficients, or None if
            the posterior is exact.
    """

    kernel: MaternKernel
    outcome_scaler: Scaler
    basis_x: Floats
    basis_arms: Floats
    coefficients: Floats
    factor: Floats
    precision_factor: Floats | None

    @classmethod
    def fit(cls, kernel: MaternKernel, train: Sample, rng: np.random.Generator) -> Self:
        """Condition the prior `kernel` on the outcomes of `train`. `rng` draws any inducing rows."""
        is_exact = len(train) <= MAX_EXACT_ROWS
        if not is_exact:
            train = train.take(rng.permutation(len(train))[:MAX_TRAINING_ROWS])
        y, outcome_scaler = standardize_outcomes(train)
        basis = train if is_exact else train.take(np.arange(INDUCING_ROWS))
        covariance = np.vstack([kernel.compute_covariance(basis.take(rows), basis) for rows in _split_rows(len(basis))])
        if is_exact:
            kernel.add_noise(covariance, basis)
        else:
            covariance.flat[:: len(basis) + 1] *= 1 + JITTER
        factor, precision_factor = cholesky(covariance.astype(float), lower=True, check_finite=False), None
        if is_exact:
            coefficients = cho_solve((factor, True), y, check_finite=False)
        else:
            coefficients, precision_factor = _condition_on_inducing_rows(kernel, train, y, basis, factor)
        basis_arms, factor = np.eye(train.n_arms)[basis.t], factor.astype(np.float32)
        return cls(kernel, outcome_scaler, basis.x, basis_arms, coefficients, factor, precision_factor)

    def __call__(self, x: Floats) -> Floats:
        """Return the posterior mean outcomes (n × k) at the covariates `x` (n × d)."""
        outcomes, arm_coefficients = [], self.basis_arms * self.coefficients[:, None]
        for rows in _split_rows(len(x)):
            shared, per_arm = self.kernel.compute_components(x[rows], self.basis_x)
            outcomes.append((shared @ self.coefficients)[:, None] + per_arm @ arm_coefficients)
        return self.outcome_scaler.undo(np.concatenate(outcomes))

    def predict_variances(self, x: Floats, contrasts: Floats) -> Floats:
        """Return the posterior variance (n) of Σₐ contrasts[i, a] μₐ(xᵢ), for `x` (n × d) and `contrasts` (n × k)."""
        shared_weights, variances = contrasts.sum(axis=1), []
        for rows in _split_rows(len(x)):
            shared, per_arm = self.kernel.compute_components(x[rows], self.basis_x)
            shared_prior, arm_prior = self.kernel.compute_prior_variances(x[rows])
            prior = shared_weights[rows] ** 2 * shared_prior + (contrasts[rows] ** 2).sum(axis=1) * arm_prior
            cross_covariance = shared_weights[rows, None] * shared + (contrasts[rows] @ self.basis_arms.T) * per_arm
            variances.append(self._update_variances(prior, cross_covariance))
        return np.concatenate(variances)

    def predict_average_effect_variances(self, x: Floats) -> Floats:
        """Return the posterior variances of the k − 1 effects against arm 0, averaged over the rows of `x`."""
        x = x[:: -(-len(x) // MAX_EXACT_ROWS)]  # every pair of rows is needed
        prior = 2 * self.kernel.compute_components(x, x)[1].mean(dtype=float)
        per_arm = self.kernel.compute_components(x, self.basis_x)[1].mean(axis=0, dtype=float)
        return self._update_variances(prior, per_arm * (self.basis_arms[:, 1:] - self.basis_arms[:, :1]).T)

    def _update_variances(self, prior: Floats, cross_covariance: Floats) -> Floats:
        """Return posterior variances in the outcome's units, from prior ones and covariances with the basis."""
        whitened = solve_triangular(self.factor, cross_covariance.T.astype(np.float32), lower=True, check_finite=False)
        variances = prior - (whitened**2).sum(axis=0, dtype=float)
        if self.precision_factor is not None:
            variances += (solve_triangular(self.precision_factor, whitened, lower=True) ** 2).sum(axis=0)
        return np.asarray(self.outcome_scaler.scale**2 * variances.clip(min=0))


def _condition_on_inducing_rows(
    kernel: MaternKernel, train: Sample, y: Floats, basis: Sample, factor: Floats
) -> tuple[Floats, Floats]:
    """Return the basis's coefficients, and the Cholesky factor of the whitened features' posterior precision."""
    noise_variance = kernel.noise_variance + (0 if train.clusters is None else kernel.cluster_variance) + JITTER
    root_precisions = np.sqrt(train.relative_weights / noise_variance)
    gram, moments = np.zeros_like(factor), np.zeros(len(factor))
    for rows in _split_rows(len(train), 4 * CHUNK_ROWS):
        features = kernel.compute_covariance(train.take(rows), basis) * root_precisions[rows, None]
        gram += features.T @ features
        moments += (y * root_precisions)[rows] @ features
    whitening = solve_triangular(factor, np.eye(len(factor)), lower=True)
    precision_factor = cholesky(np.eye(len(factor)) + whitening @ gram @ whitening.T, lower=True)
    coefficients = whitening.T @ cho_solve((precision_factor, True), whitening @ moments)
    return coefficients, precision_factor.astype(np.float32)


def _split_rows(row_count: int, chunk_rows: int = CHUNK_ROWS) -> list[Integers]:
    return np.array_split(np.arange(row_count), 1 + row_count // chunk_rows)
