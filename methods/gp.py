"""A multi-task Gaussian process."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky, lapack, solve_triangular
from scipy.optimize import minimize

from ctbench.contracts import Floats, Integers, Intervals, Method, Sample, parameter
from ctbench.contracts.model import compute_effects
from ctbench.contracts.types import stored_as
from ctbench.methods.preprocessing import (
    compute_arm_means,
    fit_covariate_scaler,
    fit_standard_scaler,
    scale_to_effective_size,
)

N_COMPONENTS = 2
JITTER = 1e-6
MIN_NOISE_VARIANCE = 1e-4
INTERCEPT_VARIANCE = 1.0  # the prior variance of each arm's mean, in units of the outcome's variance within arms
PRIOR_SCALE = 0.1  # of the Cauchy prior on the inverse length scales, under which few covariates are relevant
CHUNK_ROWS = 2000  # rows that are predicted together
BLOCK_ROWS = 64  # rows of the covariance matrix that are computed together, so that they stay in the processor's cache


@stored_as("gp_kernel")
@dataclass(frozen=True, eq=False)
class Kernel:
    """A linear model of coregionalisation: Σ_q B_q[t, t′] exp(−½ ‖s_q ∘ (x − x′)‖²), plus a constant for each arm.

    The covariance between arms is B_q = a_q a_qᵀ + diag(v_q²).

    Attributes:
        inverse_lengths: The inverse length scales s (components × d).
        shared_loadings: The loadings a (components × k).
        arm_scales: The arm-specific standard deviations v (components × k).
        log_noise: The logarithm of each arm's noise variance above `MIN_NOISE_VARIANCE` (k).
    """

    inverse_lengths: Floats
    shared_loadings: Floats
    arm_scales: Floats
    log_noise: Floats

    @classmethod
    def from_vector(cls, vector: Floats, d: int, k: int) -> Self:
        """Unpack the flat hyperparameter `vector` for `d` covariates and `k` arms."""
        s, a, v, log_noise = np.split(vector, N_COMPONENTS * np.cumsum([d, k, k]))
        return cls(s.reshape(N_COMPONENTS, d), a.reshape(N_COMPONENTS, k), v.reshape(N_COMPONENTS, k), log_noise)

    @property
    def noise(self) -> Floats:
        """Each arm's noise variance (k)."""
        return np.exp(self.log_noise) + MIN_NOISE_VARIANCE

    def compute_arm_covariance(self, q: int) -> Floats:
        """Return the coregionalisation matrix B_q of component `q` (k × k)."""
        return np.asarray(np.outer(self.shared_loadings[q], self.shared_loadings[q]) + np.diag(self.arm_scales[q] ** 2))

    def compute_rbf(self, q: int, x: Floats, other_x: Floats) -> Floats:
        """Return the squared-exponential kernel of component `q` between `x` (n × d) and `other_x` (m × d)."""
        x, other_x = x * self.inverse_lengths[q], other_x * self.inverse_lengths[q]
        left = np.column_stack([x, -0.5 * (x**2).sum(axis=1), np.ones(len(x))])
        right = np.column_stack([other_x, np.ones(len(other_x)), -0.5 * (other_x**2).sum(axis=1)])
        exponent = left @ right.T
        return np.asarray(np.exp(np.maximum(exponent, -200, out=exponent), out=exponent))

    def __call__(self, x: Floats, arms: Floats, other_x: Floats, other_arms: Floats) -> Floats:
        """Return the prior covariance (n × m) between linear combinations of the arms' outcomes.

        Args:
            x: The covariates of the first set of rows (n × d).
            arms: Their weights on the arms (n × k, or 1 × k): indicators for an outcome, a contrast for an effect.
            other_x: The covariates of the second set (m × d).
            other_arms: Their weights on the arms (m × k, or 1 × k).
        """
        covariance = np.zeros((len(x), len(other_x))) + INTERCEPT_VARIANCE * arms @ other_arms.T
        for q in range(N_COMPONENTS):
            covariance += (arms @ self.compute_arm_covariance(q) @ other_arms.T) * self.compute_rbf(q, x, other_x)
        return covariance


class NegativeLogPosterior:
    """The negative log marginal likelihood and log prior of a `Kernel`'s hyperparameters, with the gradient.

    It computes only the lower triangle of the covariance matrix, in blocks of rows, and reuses its n × n arrays.

    Args:
        x: The covariates (n × d).
        arms: The arm indicators (n × k).
        y: The standardised outcomes (n).
        row_weights: The power to which each row's likelihood is raised (n). It divides the row's noise variance.
    """

    def __init__(self, x: Floats, arms: Floats, y: Floats, row_weights: Floats | None = None) -> None:
        self.x, self.arms, self.y, n = x, arms, y, len(y)
        self.row_weights = np.ones(n) if row_weights is None else row_weights
        self.excess_weights = (self.row_weights - 1) @ arms  # k; they multiply the log noise variances
        self.blocks = [(rows, slice(rows.stop)) for rows in _split_rows(n, BLOCK_ROWS)]
        self.rbfs, self.covariance = np.zeros((N_COMPONENTS, n, n)), np.zeros((n, n))
        self.pair_weights = np.tri(n) - np.eye(n) / 2

    def __call__(self, vector: Floats) -> tuple[float, Floats]:
        """Return the value and the gradient at the flat hyperparameter `vector`."""
        x, arms, y, d, k = self.x, self.arms, self.y, self.x.shape[1], self.arms.shape[1]
        kernel = Kernel.from_vector(vector, d, k)
        arm_covariances = [arms @ kernel.compute_arm_covariance(q) for q in range(N_COMPONENTS)]
        for rows, columns in self.blocks:
            block = INTERCEPT_VARIANCE * arms[rows] @ arms[columns].T
            for q, arm_covariance in enumerate(arm_covariances):
                self.rbfs[q, rows, columns] = rbf = kernel.compute_rbf(q, x[rows], x[columns])
                block += rbf * (arm_covariance[rows] @ arms[columns].T)
            self.covariance[rows, columns] = block
        self.covariance.flat[:: len(y) + 1] += arms @ kernel.noise / self.row_weights
        factor = cho_factor(self.covariance.T, overwrite_a=True, check_finite=False)
        alpha, log_determinant = cho_solve(factor, y, check_finite=False), 2 * np.log(factor[0].diagonal()).sum()
        inverse = lapack.dpotri(factor[0], overwrite_c=True)[0].T

        squared_distances, b_gradients = np.zeros((N_COMPONENTS, d)), np.zeros((N_COMPONENTS, k, k))
        for rows, columns in self.blocks:
            # The derivative with respect to the covariance K, which is K⁻¹ − ααᵀ with each pair of rows counted once.
            derivative = inverse[rows, columns] - np.outer(alpha[rows], alpha[columns])
            derivative *= self.pair_weights[rows, columns]
            for q, arm_covariance in enumerate(arm_covariances):
                term = derivative * self.rbfs[q, rows, columns]
                b_gradients[q] += arms[rows].T @ term @ arms[columns]
                term *= arm_covariance[rows] @ arms[columns].T
                squared_distances[q] += term.sum(axis=1) @ x[rows] ** 2 + term.sum(axis=0) @ x[columns] ** 2
                squared_distances[q] -= 2 * (x[rows] * (term @ x[columns])).sum(axis=0)
        b_gradients += b_gradients.transpose(0, 2, 1)
        s = kernel.inverse_lengths
        noise_terms = ((inverse.diagonal() - alpha**2) / self.row_weights) @ arms + self.excess_weights / kernel.noise
        gradients = [
            s * (2 / (PRIOR_SCALE**2 + s**2) - squared_distances),
            b_gradients @ kernel.shared_loadings[:, :, None],
            b_gradients.diagonal(axis1=1, axis2=2) * kernel.arm_scales,
            0.5 * noise_terms * np.exp(kernel.log_noise),
        ]
        value = 0.5 * (y @ alpha + log_determinant) + np.log1p((s / PRIOR_SCALE) ** 2).sum()
        value += 0.5 * self.excess_weights @ np.log(kernel.noise)
        return float(value), np.concatenate(gradients, axis=None)


@dataclass
class GP(Method):
    """A multi-task Gaussian process with a length scale per covariate, fitted by marginal likelihood.

    It sums two squared-exponential kernels, each with a covariance between arms, and each arm has its own noise
    variance. With more than `exact_rows` rows, that many fit the kernel and serve as inducing points, and all rows
    enter Titsias's sparse posterior in linear time. A binary outcome has no link function.

    Sampling weights temper each row's likelihood. Intervals then use a sandwich variance, in which every row has its
    arm's noise variance whatever its weight.
    """

    name = "gp"
    revision = 3
    citation = "Alaa and van der Schaar (2017). Bayesian inference of individualized treatment effects. NeurIPS."
    takes_weights = True
    cost = 0.6

    iterations: int = parameter(30, "L-BFGS iterations on the marginal likelihood", at_least=1)
    exact_rows: int = parameter(1000, "Maximum rows for exact inference", at_least=50, at_most=10_000)

    def fit(self, train: Sample, validation: Sample | None, seed: int) -> None:
        self.scaler, self.arm_means = fit_covariate_scaler(train), compute_arm_means(train)
        residuals = train.y - self.arm_means[train.t]
        self.scale = float(fit_standard_scaler(residuals, train.weights).scale)
        x, arms, y = self.scaler.apply(train.x), np.eye(train.n_arms)[train.t], residuals / self.scale

        subset, subset_weights = _select_subset(train, self.exact_rows, np.random.default_rng(seed))
        self.x, self.arms = x[subset], arms[subset]
        self.kernel = self._fit_kernel(y[subset], _compute_likelihood_weights(train.t[subset], subset_weights))
        row_weights, noise = _compute_likelihood_weights(train.t, train.weights), arms @ self.kernel.noise
        covariance, is_exact = self.kernel(self.x, self.arms, self.x, self.arms), len(subset) == len(train)
        covariance.flat[:: len(subset) + 1] += noise / row_weights if is_exact else JITTER * covariance.diagonal()
        self.whitening = solve_triangular(cholesky(covariance, lower=True), np.eye(len(subset)), lower=True)
        # The posterior covariance is the prior's minus K Wᵀ (I − S) W Kᵀ, where W is the whitening and S is this.
        self.whitened_covariance: Floats | None = None
        if is_exact:
            self.coefficients = self.whitening.T @ (self.whitening @ y[subset])
            if train.weights is not None:
                self.whitened_covariance = (self.whitening * (noise - noise / row_weights)) @ self.whitening.T
            return
        precision, moments = np.eye(len(subset)), np.zeros(len(subset))
        excess_variance = np.zeros_like(precision)  # of `moments`, over what `precision` implies
        for rows in _split_rows(len(train), CHUNK_ROWS):
            noise_scales = np.sqrt(noise[rows] / row_weights[rows])
            features = self.kernel(x[rows], arms[rows], self.x, self.arms) @ self.whitening.T / noise_scales[:, None]
            precision += features.T @ features
            moments += features.T @ (y[rows] / noise_scales)
            if train.weights is not None:
                excess_variance += (features.T * (row_weights[rows] - 1)) @ features
        self.whitened_covariance = np.linalg.inv(precision)
        self.coefficients = self.whitening.T @ (self.whitened_covariance @ moments)
        if train.weights is not None:
            self.whitened_covariance += self.whitened_covariance @ excess_variance @ self.whitened_covariance

    def _fit_kernel(self, y: Floats, row_weights: Floats) -> Kernel:
        d, k = self.x.shape[1], self.arms.shape[1]
        # The initial kernel is smooth, and its first component is mostly shared between the arms.
        inverse_lengths = np.outer([0.2, 0.4], np.full(d, 1 / np.sqrt(self.x.var(axis=0).sum() or 1.0)))
        initial = np.concatenate([*inverse_lengths, np.repeat([3.0, 0.7, 1.5, 1.5], k), np.full(k, np.log(0.3))])
        # The search is over asinh(value / unit): linear near 0, where a term vanishes, and logarithmic beyond.
        units = np.concatenate([*(0.3 * inverse_lengths), np.full(2 * N_COMPONENTS * k, 0.5), np.full(k, 3.0)])
        negative_log_posterior = NegativeLogPosterior(self.x, self.arms, y, row_weights)

        def compute_loss(point: Floats) -> tuple[float, Floats]:
            value, gradient = negative_log_posterior(units * np.sinh(point))
            return value / len(y), gradient * units * np.cosh(point) / len(y)

        limits = np.arcsinh(np.append(np.full(len(initial) - k, 100.0), np.full(k, 10.0)) / units)
        start, bounds = np.arcsinh(initial / units), np.column_stack([-limits, limits])
        options = {"maxiter": self.iterations, "maxcor": 30}
        result = minimize(compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        return Kernel.from_vector(units * np.sinh(result.x), d, k)

    def predict_outcomes(self, x: Floats) -> Floats:
        x, kernel, arm_coefficients = self.scaler.apply(x), self.kernel, self.arms * self.coefficients[:, None]
        outcomes = np.tile(INTERCEPT_VARIANCE * arm_coefficients.sum(axis=0), (len(x), 1))
        for rows in _split_rows(len(x), CHUNK_ROWS):
            for q in range(N_COMPONENTS):
                rbf = kernel.compute_rbf(q, x[rows], self.x)
                outcomes[rows] += rbf @ arm_coefficients @ kernel.compute_arm_covariance(q)
        return np.asarray(self.arm_means + self.scale * outcomes)

    def predict_intervals(self, x: Floats) -> Intervals:
        effects, x, arms = compute_effects(self.predict_outcomes(x)), self.scaler.apply(x), np.eye(len(self.arm_means))
        cate_variances, ate_variances = np.empty(effects.shape), np.empty(len(arms) - 1)
        subset = x[:: math.ceil(len(x) / CHUNK_ROWS)]  # the average's variance needs every pair of rows
        for index, contrast in enumerate((arms[1:] - arms[0])[:, None]):
            prior_variance = self.kernel(x[:1], contrast, x[:1], contrast).item()
            for rows in _split_rows(len(x), CHUNK_ROWS):
                cross_covariance = self.kernel(x[rows], contrast, self.x, self.arms)
                cate_variances[rows, index] = prior_variance - self._compute_variance_reduction(cross_covariance)
            prior_variance = float(self.kernel(subset, contrast, subset, contrast).mean())
            cross_covariance = self.kernel(subset, contrast, self.x, self.arms).mean(axis=0, keepdims=True)
            ate_variances[index] = prior_variance - self._compute_variance_reduction(cross_covariance)[0]
        cate_errors, ate_errors = (self.scale * np.sqrt(np.maximum(v, 0)) for v in (cate_variances, ate_variances))
        return Intervals.from_standard_errors(effects, cate_errors, ate_errors)

    def _compute_variance_reduction(self, cross_covariance: Floats) -> Floats:
        """Return the prior minus the posterior variance, from the prior covariances with the inducing rows."""
        whitened = cross_covariance @ self.whitening.T
        explained = whitened if self.whitened_covariance is None else whitened - whitened @ self.whitened_covariance
        return np.asarray((whitened * explained).sum(axis=1))


def _compute_likelihood_weights(t: Integers, sampling_weights: Floats | None) -> Floats:
    """Return weights that sum to each arm's effective sample size, so that no row counts as many observations."""
    weights = np.ones(len(t))
    if sampling_weights is not None:
        for arm in np.unique(t):
            weights[t == arm] = scale_to_effective_size(sampling_weights[t == arm])
    return weights


def _split_rows(row_count: int, chunk_rows: int) -> list[slice]:
    return [slice(start, start + chunk_rows) for start in range(0, row_count, chunk_rows)]


def _select_subset(train: Sample, max_rows: int, rng: np.random.Generator) -> tuple[Integers, Floats | None]:
    """Return up to `max_rows` row indices, taken round-robin from the arms so that a small arm keeps all its rows.

    With sampling weights, also return the subset's. It is then a priority sample, which favours rows of large weight
    and so has a larger effective size than a uniform sample.
    """
    t, order = train.t, rng.permutation(len(train))
    if train.weights is not None:
        priorities = train.weights * len(t) / (1 + np.argsort(order))
        order = np.argsort(-priorities, kind="stable")
    ranks_in_arm = np.empty(len(t), int)
    for arm in np.unique(t):
        ranks_in_arm[t[order] == arm] = np.arange((t == arm).sum())
    selected, omitted = np.split(order[np.argsort(ranks_in_arm, kind="stable")], [max_rows])
    rows = np.sort(selected)
    if train.weights is None:
        return rows, None
    thresholds = np.zeros(train.n_arms)
    np.maximum.at(thresholds, t[omitted], priorities[omitted])
    return rows, np.maximum(train.weights[rows], thresholds[t[rows]])
