"""A Matérn kernel over covariates and arms, whose parameters are learnt from minibatches of the rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import lapack

from ctbench.contracts import Floats, Sample, Scaler
from ctbench.contracts.types import stored_as

SHARED, PER_ARM = 0, 1  # the kernel's two components
MATERN, LINEAR = 0, 1  # the two terms of each
INITIAL_AMPLITUDES = ((1.0, 0.1), (0.3, 0.03))
INITIAL_VARIANCE = 0.4  # of the noise, and of the clusters' random effects
MAX_Z_SCORE = 8.0  # a covariate is clipped at this many standard deviations
JITTER = 1e-4  # times the prior variance, which keeps a single-precision factorization stable
LEARNING_RATE, MOMENTUM_DECAY, VARIANCE_DECAY, ADAM_EPSILON = 0.25, 0.7, 0.9, 0.1


@stored_as("matern_kernel")
@dataclass(frozen=True, eq=False)
class MaternKernel:
    """The kernel k((x, t), (x′, t′)) = k₀(x, x′) + 1{t = t′} (k₁(x, x′) + 1), for standardized outcomes.

    Each component is a (1 + r) exp(−r) + b z·z′, where z is x times its inverse length scales and r = ‖z − z′‖.

    Attributes:
        scaler: Standardizes the covariates.
        inverse_length_scales: One for each component and covariate (2 × d).
        amplitudes: a and b for each component (2 × 2).
        noise_variance: The residual variance of a row whose relative weight is 1.
        cluster_variance: The variance of a cluster's random effect.
    """

    scaler: Scaler
    inverse_length_scales: Floats
    amplitudes: Floats
    noise_variance: float
    cluster_variance: float

    @classmethod
    def fit(cls, train: Sample, rng: np.random.Generator, batch_size: int, step_count: int) -> Self:
        """Maximize the marginal likelihood with Adam, on a new minibatch at each step (Chen and others 2020).

        A component's log length scales have a normal prior of standard deviation 1 around their mean.

        Args:
            train: The training rows.
            rng: Draws the minibatches.
            batch_size: The number of rows in a minibatch.
            step_count: The number of Adam steps.

        Returns:
            The kernel after the last step.
        """
        scaler, row_count = Scaler.from_covariates(train, constant_scale=np.inf), len(train)
        y, batch_size = standardize_outcomes(train)[0], min(batch_size, row_count)
        total_variance = scaler.apply(train.x).var(axis=0).sum() or 1.0
        initial_scales = np.full(2 * train.x.shape[1], total_variance**-0.5)
        parameters = np.log([*initial_scales, *np.ravel(INITIAL_AMPLITUDES), INITIAL_VARIANCE, INITIAL_VARIANCE])
        momentum, variance = np.zeros((2, len(parameters)))
        for step in range(1, step_count + 1):
            rows = rng.choice(row_count, batch_size, replace=False)
            kernel = cls._from_log_parameters(scaler, parameters)
            gradient = kernel.compute_gradient(train.take(rows), y[rows])
            log_scales = np.log(kernel.inverse_length_scales)
            deviations = log_scales - log_scales.mean(axis=1, keepdims=True)
            gradient[: deviations.size] -= deviations.ravel() * batch_size / row_count

            momentum += (1 - MOMENTUM_DECAY) * (gradient - momentum)
            variance += (1 - VARIANCE_DECAY) * (gradient**2 - variance)
            denominator = np.sqrt(variance / (1 - VARIANCE_DECAY**step)) + ADAM_EPSILON
            learning_rate = LEARNING_RATE * min(1, 2 * (1 - (step - 1) / step_count))
            parameters += learning_rate * momentum / (1 - MOMENTUM_DECAY**step) / denominator
        return cls._from_log_parameters(scaler, parameters)

    @classmethod
    def _from_log_parameters(cls, scaler: Scaler, log_parameters: Floats) -> Self:
        values = np.exp(log_parameters).astype(np.float32)
        return cls(scaler, values[:-6].reshape(2, -1), values[-6:-2].reshape(2, 2), *values[-2:].tolist())

    def compute_components(self, x: Floats, other_x: Floats) -> tuple[Floats, Floats]:
        """Return k₀ and k₁ + 1 between the rows of `x` (n × d) and of `other_x` (m × d), each n × m."""
        shared, per_arm = (
            self._combine_terms(component, z, other_z, _compute_matern(z, other_z)[0])
            for component, (z, other_z) in enumerate(zip(self._project(x), self._project(other_x), strict=True))
        )
        return shared, per_arm

    def compute_covariance(self, rows: Sample, other_rows: Sample) -> Floats:
        """Return the kernel (n × m) between `rows` and `other_rows`, each row under the arm that it received."""
        shared, per_arm = self.compute_components(rows.x, other_rows.x)
        shared += per_arm * (rows.t[:, None] == other_rows.t)
        return shared

    def compute_prior_variances(self, x: Floats) -> Floats:
        """Return k₀(x, x) and k₁(x, x) + 1 (2 × n) for the rows of `x`."""
        squared_norms = (self._project(x) ** 2).sum(axis=2)
        return np.asarray(self.amplitudes[:, [MATERN]] + self.amplitudes[:, [LINEAR]] * squared_norms + [[0], [1]])

    def add_noise(self, covariance: Floats, rows: Sample) -> None:
        """Add the noise and the clusters' random effects of `rows` to their kernel matrix `covariance`, in place."""
        jitter = JITTER * covariance.diagonal()
        covariance.flat[:: len(rows) + 1] += self.noise_variance / rows.relative_weights + jitter
        if rows.clusters is not None:
            covariance += np.float32(self.cluster_variance) * (rows.clusters[:, None] == rows.clusters)

    def compute_gradient(self, rows: Sample, y: Floats) -> Floats:
        """Return the gradient of the log marginal likelihood of `y` at `rows`, in the log parameters in field order."""
        projections, same_arm = self._project(rows.x), (rows.t[:, None] == rows.t).astype(np.float32)
        materns = [_compute_matern(z, z) for z in projections]
        shared, per_arm = (self._combine_terms(index, z, z, materns[index][0]) for index, z in enumerate(projections))
        covariance = shared + same_arm * per_arm
        self.add_noise(covariance, rows)
        inverse = lapack.spotri(lapack.spotrf(covariance.T, overwrite_a=True)[0], overwrite_c=True)[0].T
        inverse = inverse + inverse.T - np.diag(inverse.diagonal())  # LAPACK fills one triangle
        coefficients = inverse @ y.astype(np.float32)
        sensitivity = np.outer(coefficients, coefficients) - inverse  # twice the derivative in the covariance

        noise_gradient = self.noise_variance * sensitivity.diagonal() @ (1 / rows.relative_weights) / 2
        cluster_gradient = 0.0
        if rows.clusters is not None:
            cluster_gradient = self.cluster_variance * sensitivity[rows.clusters[:, None] == rows.clusters].sum() / 2
        scale_gradients, amplitude_gradients = [], []
        for component, (z, (matern, decay)) in enumerate(zip(projections, materns, strict=True)):
            if component == PER_ARM:
                sensitivity *= same_arm
            weighted, linear_part = sensitivity * decay, sensitivity @ z
            matern_part = weighted @ z - weighted.sum(axis=1, keepdims=True) * z
            matern_amplitude, linear_amplitude = self.amplitudes[component]
            scale_gradients.append(((matern_amplitude * matern_part + linear_amplitude * linear_part) * z).sum(axis=0))
            traces = np.vdot(sensitivity, matern), np.vdot(linear_part, z)
            amplitude_gradients.append(self.amplitudes[component] * traces / 2)
        return np.concatenate([*scale_gradients, *amplitude_gradients, [noise_gradient, cluster_gradient]])

    def _project(self, x: Floats) -> Floats:
        """Return z for each component: 2 × n × d, in single precision."""
        scaled = self.scaler.apply(x).clip(-MAX_Z_SCORE, MAX_Z_SCORE).astype(np.float32)
        return np.asarray(scaled * self.inverse_length_scales[:, None])

    def _combine_terms(self, component: int, z: Floats, other_z: Floats, matern: Floats) -> Floats:
        matern_amplitude, linear_amplitude = self.amplitudes[component]
        values: Floats = (linear_amplitude * z) @ other_z.T
        values += matern_amplitude * matern
        values += component == PER_ARM  # the variance of an arm's level
        return values


def standardize_outcomes(train: Sample) -> tuple[Floats, Scaler]:
    """Return the outcomes of `train`, centred by arm and scaled to variance 1, and the scaler (n × k) that did so."""
    counts, totals = (np.bincount(train.t, values, train.n_arms) for values in (None, train.y))
    means = np.where(counts > 0, totals / np.maximum(counts, 1), train.y.mean())
    residuals = train.y - means[train.t]
    scale = residuals.std() or 1.0
    return residuals / scale, Scaler(means, np.asarray(scale))


def _compute_matern(z: Floats, other_z: Floats) -> tuple[Floats, Floats]:
    """Return (1 + r) exp(−r), and exp(−r), which is −2 times its derivative in r²."""
    left = np.column_stack([z, (z * z).sum(axis=1), np.ones(len(z), np.float32)])
    right = np.column_stack([-2 * other_z, np.ones(len(other_z), np.float32), (other_z * other_z).sum(axis=1)])
    distances = left @ right.T
    np.sqrt(distances.clip(0, 60**2, out=distances), out=distances)  # beyond 60, slow denormal numbers would appear
    decay = np.exp(-distances)
    distances += 1
    distances *= decay
    return distances, decay
