"""Kernel ridge regression on the covariates and the dose, with a kernel that is learnt by marginal likelihood.

The kernel is a sum of products of a covariate part and a dose part. So a row's whole curve costs one evaluation of the
covariate parts, however fine the grid is. Every array is in standardised units.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky, lapack, solve_triangular

from ctbench.contracts import DoseSample, Floats, Integers
from ctbench.contracts.types import stored_as

MAX_EXACT_ROWS, LANDMARK_COUNT, CHUNK_ROWS = 1200, 600, 250
BATCH_ROWS, LEARNING_RATE, MOMENTUM_DECAY, VARIANCE_DECAY, ADAM_EPSILON = 250, 0.25, 0.7, 0.9, 0.1
INITIAL_AMPLITUDES = ((0.5, 0.1, 0.3), (0.3, 0.05, 0.5))
INITIAL_DOSE_SCALE, INITIAL_VARIANCE = 1.0, 0.3
JITTER = 1e-6  # times the prior variance


@stored_as("dose_kernel")
@dataclass(frozen=True, eq=False)
class DoseKernel:
    """The kernel k((x, a), (x′, a′)) = k₀(x, x′) + k₁(x, x′) M(s |a − a′|), where M(r) = (1 + r + r² / 3) exp(−r).

    Each covariate part is α M(‖z − z′‖) + β z·z′ + γ, where z is x times the part's inverse length scales.

    Attributes:
        covariate_scales: The inverse length scales of each part (2 × d).
        amplitudes: α, β and γ of each part (2 × 3).
        dose_scale: The dose's inverse length scale, s.
        noise_variance: The residual variance of a row whose relative weight is 1.
        cluster_variance: The variance of a cluster's random effect.
    """

    covariate_scales: Floats
    amplitudes: Floats
    dose_scale: float
    noise_variance: float
    cluster_variance: float

    @classmethod
    def fit(cls, train: DoseSample, step_count: int, rng: np.random.Generator) -> Self:
        """Maximize the marginal likelihood of `train` by `step_count` steps of Adam, on minibatches from `rng`.

        A part's log length scales have a normal prior of standard deviation 1 around their mean.
        """
        scales = np.full(2 * train.x.shape[1], (train.x.var(axis=0).sum() or 1.0) ** -0.5)
        parameters = np.log([*scales, *np.ravel(INITIAL_AMPLITUDES), INITIAL_DOSE_SCALE, *[INITIAL_VARIANCE] * 2])
        momentum, variance = np.zeros((2, len(parameters)))
        for step in range(1, step_count + 1):
            kernel = cls.from_log_parameters(parameters)
            batch = train.take(rng.choice(len(train), min(BATCH_ROWS, len(train)), replace=False))
            gradient, log_scales = kernel.compute_gradient(batch), np.log(kernel.covariate_scales)
            deviations = log_scales - log_scales.mean(axis=1, keepdims=True)
            gradient[: deviations.size] -= deviations.ravel() * len(batch) / len(train)
            momentum += (1 - MOMENTUM_DECAY) * (gradient - momentum)
            variance += (1 - VARIANCE_DECAY) * (gradient**2 - variance)
            denominator = np.sqrt(variance / (1 - VARIANCE_DECAY**step)) + ADAM_EPSILON
            learning_rate = LEARNING_RATE * min(1, 2 * (1 - (step - 1) / step_count))
            parameters += learning_rate * momentum / (1 - MOMENTUM_DECAY**step) / denominator
        return cls.from_log_parameters(parameters)

    @classmethod
    def from_log_parameters(cls, log_parameters: Floats) -> Self:
        """Return the kernel whose attributes, flattened in order, have the logarithms `log_parameters`."""
        values = np.exp(log_parameters)
        return cls(values[:-9].reshape(2, -1), values[-9:-3].reshape(2, 3), *values[-3:].tolist())

    def compute_covariate_parts(self, x: Floats, other_x: Floats) -> list[Floats]:
        """Return k₀ and k₁ between the rows of `x` (n × d) and of `other_x` (m × d), each n × m."""
        parts = []
        for scales, (alpha, beta, gamma) in zip(self.covariate_scales, self.amplitudes, strict=True):
            products, distances = _compute_products_and_distances(x * scales, other_x * scales)
            parts.append(alpha * _compute_matern(distances) + beta * products + gamma)
        return parts

    def compute_dose_part(self, dose: Floats, other_dose: Floats) -> Floats:
        """Return M(s |a − a′|), n × m, between `dose` (n) and `other_dose` (m)."""
        return _compute_matern(self.dose_scale * np.abs(dose[:, None] - other_dose))

    def compute_covariance(self, rows: DoseSample, other_rows: DoseSample) -> Floats:
        """Return the kernel (n × m) between `rows` and `other_rows`, each at the dose that it received."""
        baseline, modifier = self.compute_covariate_parts(rows.x, other_rows.x)
        return baseline + modifier * self.compute_dose_part(rows.dose, other_rows.dose)

    def add_noise(self, covariance: Floats, rows: DoseSample) -> None:
        """Add the noise and the clusters' random effects of `rows` to their kernel matrix `covariance`, in place."""
        covariance.flat[:: len(rows) + 1] += (
            self.noise_variance / rows.relative_weights + JITTER * covariance.diagonal()
        )
        if rows.clusters is not None:
            covariance += self.cluster_variance * (rows.clusters[:, None] == rows.clusters)

    def compute_gradient(self, rows: DoseSample) -> Floats:
        """Return the gradient of the log marginal likelihood of `rows`, in the log parameters."""
        projections = rows.x * self.covariate_scales[:, None]
        geometries = [_compute_products_and_distances(z, z) for z in projections]
        terms = [(_compute_matern(distances), products) for products, distances in geometries]
        baseline, modifier = (
            alpha * matern + beta * products + gamma
            for (matern, products), (alpha, beta, gamma) in zip(terms, self.amplitudes, strict=True)
        )
        dose_distances = self.dose_scale * np.abs(rows.dose[:, None] - rows.dose)
        dose_part = _compute_matern(dose_distances)
        covariance = baseline + modifier * dose_part
        self.add_noise(covariance, rows)
        inverse = lapack.dpotri(cholesky(covariance, check_finite=False), overwrite_c=True)[0]
        inverse = inverse + inverse.T - np.diag(inverse.diagonal())  # LAPACK fills one triangle
        coefficients = inverse @ rows.y
        derivative = (np.outer(coefficients, coefficients) - inverse) / 2  # in the covariance

        scale_gradients, amplitude_gradients = [], []
        for part, part_derivative in enumerate((derivative, derivative * dose_part)):
            z, (alpha, beta, _) = projections[part], self.amplitudes[part]
            slopes = alpha * part_derivative * _compute_matern_slope(geometries[part][1])
            neighbours = (slopes + beta * part_derivative) @ z - slopes.sum(axis=1, keepdims=True) * z
            scale_gradients.append(2 * (z * neighbours).sum(axis=0))
            traces = [*(np.vdot(part_derivative, term) for term in terms[part]), part_derivative.sum()]
            amplitude_gradients.append(self.amplitudes[part] * traces)
        dose_gradient = -np.vdot(derivative * modifier, dose_distances**2 * _compute_matern_slope(dose_distances))
        noise_gradient = self.noise_variance * derivative.diagonal() @ (1 / rows.relative_weights)
        same_cluster_sum = 0 if rows.clusters is None else derivative[rows.clusters[:, None] == rows.clusters].sum()
        scalar_gradients = [dose_gradient, noise_gradient, self.cluster_variance * same_cluster_sum]
        return np.concatenate([*scale_gradients, *amplitude_gradients, scalar_gradients])


@stored_as("dose_kernel_regression")
@dataclass(frozen=True, eq=False)
class KernelRegression:
    """A kernel ridge regression: exact up to `MAX_EXACT_ROWS`, and beyond that Nyström's, on random landmark rows.

    Attributes:
        kernel: The kernel. Its noise variance is the penalty.
        basis_x: The covariates of the m training or landmark rows (m × d).
        basis_dose: Their doses (m).
        coefficients: Their coefficients (m).
    """

    kernel: DoseKernel
    basis_x: Floats
    basis_dose: Floats
    coefficients: Floats

    @classmethod
    def fit(cls, kernel: DoseKernel, train: DoseSample, rng: np.random.Generator) -> Self:
        """Regress the outcomes of `train` under `kernel`. `rng` draws any landmarks."""
        if len(train) <= MAX_EXACT_ROWS:
            covariance = np.vstack([kernel.compute_covariance(train.take(rows), train) for rows in _split(len(train))])
            kernel.add_noise(covariance, train)
            return cls(kernel, train.x, train.dose, cho_solve(cho_factor(covariance, overwrite_a=True), train.y))
        basis = train.take(rng.choice(len(train), LANDMARK_COUNT, replace=False))
        noise_variance = kernel.noise_variance + (0 if train.clusters is None else kernel.cluster_variance) + JITTER
        root_precisions = np.sqrt(train.relative_weights / noise_variance)
        gram, moments = np.zeros((len(basis), len(basis))), np.zeros(len(basis))
        for rows in _split(len(train)):
            features = kernel.compute_covariance(train.take(rows), basis) * root_precisions[rows, None]
            gram += features.T @ features
            moments += (train.y[rows] * root_precisions[rows]) @ features
        covariance, identity = kernel.compute_covariance(basis, basis), np.eye(len(basis))
        whitening = solve_triangular(cholesky(covariance * (1 + JITTER * identity), lower=True), identity, lower=True)
        coefficients = whitening.T @ np.linalg.solve(identity + whitening @ gram @ whitening.T, whitening @ moments)
        return cls(kernel, basis.x, basis.dose, coefficients)

    def predict_curves(self, x: Floats, grid: Floats) -> Floats:
        """Return the expected outcomes (n × k) of the covariates `x` (n × d) at the doses `grid` (k)."""
        dose_coefficients = self.coefficients[:, None] * self.kernel.compute_dose_part(self.basis_dose, grid)
        curves = np.empty((len(x), len(grid)))
        for rows in _split(len(x)):
            baseline, modifier = self.kernel.compute_covariate_parts(x[rows], self.basis_x)
            curves[rows] = (baseline @ self.coefficients)[:, None] + modifier @ dose_coefficients
        return curves


def _split(row_count: int) -> list[Integers]:
    return np.array_split(np.arange(row_count), 1 + row_count // CHUNK_ROWS)


def _compute_products_and_distances(z: Floats, other_z: Floats) -> tuple[Floats, Floats]:
    products = z @ other_z.T
    squares = (z**2).sum(axis=1)[:, None] - 2 * products
    squares += (other_z**2).sum(axis=1)
    return products, np.sqrt(squares.clip(0, 200**2, out=squares), out=squares)  # denormal numbers would be slow


def _compute_matern(distances: Floats) -> Floats:
    """Return Matérn's correlation of smoothness 5/2, M(r)."""
    values = distances / 3
    values += 1
    values *= distances
    values += 1
    values *= np.exp(-distances)
    return values


def _compute_matern_slope(distances: Floats) -> Floats:
    """Return −M′(r) / r."""
    return (1 + distances) / 3 * np.exp(-distances)
