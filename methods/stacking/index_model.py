"""The members `linear` and `log_link` of `ensemble`: a single-index model with empirical Bayes shrinkage.

Each arm's coefficient vector is the sum of a component that all arms share and an arm-specific component. Arrays of
components are (k + 1) × p: the shared component, followed by each arm's.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from ctbench.contracts import Floats, Integers, Method, Sample, Scaler
from ctbench.contracts.types import stored_as

INTERCEPT, GAIN, CURVATURE, INDEX_WEIGHTS = 0, 1, 2, slice(3, None)  # indices of a coefficient vector
MAX_COLUMNS = 150
MIN_NOISE_VARIANCE = 1e-6
MAX_STEP_HALVINGS = 12
DRAW_COUNT, FINITE_DIFFERENCE_STEP = 100, 0.01
POOLED_NOISE_ROWS = 5  # the weight, in rows, of the pooled noise variance in each arm's estimate
EXPONENT_MARGIN = 1.0  # beyond the largest training exponent plus this, the link is extrapolated linearly
POINT_MASS_VARIANCE, DIFFUSE_VARIANCE = 1e-9, 100.0  # of a prior
VARIANCE_GRID = np.append(POINT_MASS_VARIANCE, np.logspace(-4.5, 0.5, 8))  # the components of the shrinkage prior
PSEUDO_COUNTS = np.append(1.0, np.full(8, 0.05))  # of those components


@stored_as("single_index_model")
@dataclass
class IndexModel(Method):
    """The model y = interceptₜ + (1 + gainₜ) (exp(curvatureₜ η) − 1) / curvatureₜ, where η = x · slopesₜ.

    A curvature of 0 is a linear regression, and any other is a log link with a free origin. Each coefficient is
    partially pooled across the arms. The covariates must be scaled.

    Attributes:
        rounds: The number of iterations. Each is a Gauss-Newton step, and then an update of the noise and the priors.
        curved: Whether the curvatures and gains are estimated. Otherwise they are 0.
    """

    rounds: int
    curved: bool = False

    def fit(self, train: Sample, validation: Sample | None, seed: int) -> None:
        self.outcome_scaler, self.columns = Scaler.standard(train.y), _screen_columns(train)
        x = train.x[:, self.columns]
        solver = _EmpiricalBayesSolver(x, train.t, self.outcome_scaler.apply(train.y))
        first_prior_update = self.rounds // 3 if self.curved else 1
        for iteration in range(self.rounds):
            if self.curved and iteration == 1:
                solver.release_link()
            posterior = solver.update_coefficients()
            solver.update_noise(posterior)
            if iteration >= first_prior_update:
                solver.update_priors(posterior, is_curved=self.curved)
        self.coefficients = _sum_components(solver.components)
        exponents = x @ self.coefficients[:, INDEX_WEIGHTS].T * self.coefficients[:, CURVATURE]
        self.max_exponents = exponents.max(axis=0) + EXPONENT_MARGIN
        self.coefficient_draws = self.coefficients + posterior.draw_deviations(DRAW_COUNT, np.random.default_rng(seed))

    def predict_outcomes(self, x: Floats) -> Floats:
        return self._compute_outcomes(x[:, self.columns], self.coefficients)

    def sample_outcomes(self, x: Floats) -> Floats:
        """Return draws at `x` from the Laplace approximation, with the outcomes linearised in the coefficients."""
        x, steps = x[:, self.columns], FINITE_DIFFERENCE_STEP * (self.coefficient_draws - self.coefficients)
        mode = self._compute_outcomes(x, self.coefficients)
        differences = (self._compute_outcomes(x, self.coefficients + step) - mode for step in steps)
        return np.array([mode + difference / FINITE_DIFFERENCE_STEP for difference in differences])

    def _compute_outcomes(self, x: Floats, coefficients: Floats) -> Floats:
        arms = zip(coefficients, self.max_exponents, strict=True)
        outcomes = [_apply_link(x @ theta[INDEX_WEIGHTS], theta, max_exponent)[0] for theta, max_exponent in arms]
        return self.outcome_scaler.undo(np.column_stack(outcomes))


@dataclass(frozen=True, eq=False)
class ComponentPosterior:
    """The normal posterior of the shared and arm-specific components in a Bayesian linear regression.

    Attributes:
        mean: The components' means ((k + 1) × p).
        variance: Their marginal variances ((k + 1) × p).
        shared_covariance: The covariance of the shared component (p × p).
        arm_covariances: The covariance of each arm's component, given the shared one (k × p × p).
        couplings: Minus the derivative of each arm's conditional mean in the shared component (k × p × p).
    """

    mean: Floats
    variance: Floats
    shared_covariance: Floats
    arm_covariances: Floats
    couplings: Floats

    @classmethod
    def from_normal_equations(cls, grams: Floats, moments: Floats, prior: Floats) -> Self:
        """Solve by eliminating each arm's component separately, so that the cost is linear in the number of arms.

        Args:
            grams: Each arm's XᵀX / σ² (k × p × p).
            moments: Each arm's Xᵀy / σ² (k × p).
            prior: The components' prior variances ((k + 1) × p). Their prior means are 0.
        """
        identity = np.eye(grams.shape[1])
        arm_covariances = np.linalg.inv(grams + identity / prior[1:, None])
        couplings = arm_covariances @ grams
        shared_covariance = np.linalg.inv(identity / prior[0] + (couplings / prior[1:, :, None]).sum(axis=0))
        unpooled_means = (arm_covariances @ moments[:, :, None])[:, :, 0]
        shared_mean = shared_covariance @ (unpooled_means / prior[1:]).sum(axis=0)
        arm_variances = arm_covariances.diagonal(0, 1, 2) + ((couplings @ shared_covariance) * couplings).sum(axis=2)
        mean = np.vstack([shared_mean, unpooled_means - couplings @ shared_mean])
        variance = np.vstack([shared_covariance.diagonal(), arm_variances])
        return cls(mean, variance, shared_covariance, arm_covariances, couplings)

    def draw_deviations(self, count: int, rng: np.random.Generator) -> Floats:
        """Return `count` draws by `rng` of each arm's summed coefficients, minus their means (count × k × p)."""

        def draw_normal(covariance: Floats) -> Floats:
            scales = np.sqrt(covariance.diagonal())
            correlation = covariance / np.outer(scales, scales) + 1e-6 * np.eye(len(scales))
            return np.asarray(scales * (rng.standard_normal((count, len(scales))) @ np.linalg.cholesky(correlation).T))

        shared, arms = draw_normal(self.shared_covariance), zip(self.arm_covariances, self.couplings, strict=True)
        return np.stack([shared - shared @ coupling.T + draw_normal(covariance) for covariance, coupling in arms], 1)


class _EmpiricalBayesSolver:
    """Alternating updates of an `IndexModel`'s posterior mode, noise variances and prior variances."""

    def __init__(self, x: Floats, t: Integers, y: Floats) -> None:
        self.row_counts = np.bincount(t)
        k = len(self.row_counts)
        self.arm_data = [(x[t == arm], y[t == arm]) for arm in range(k)]
        # The arm with the largest sum of squares has a gain of 0, which identifies the scale of η.
        self.components_with_gain = 1 + np.argsort([arm_y.var() * len(arm_y) for _, arm_y in self.arm_data])[:-1]
        self.components = np.zeros((k + 1, 3 + x.shape[1]))
        self.prior = np.full_like(self.components, 0.01)
        self.prior[:, INTERCEPT] = DIFFUSE_VARIANCE
        self.prior[:, [GAIN, CURVATURE]] = POINT_MASS_VARIANCE
        self.noise = np.ones(k)

    def release_link(self) -> None:
        """Widen the priors of the curvatures and gains, and start the arms from a shared index."""
        self.prior[0, CURVATURE] = 0.1
        self.prior[1:, CURVATURE] = 1.0
        self.prior[self.components_with_gain, GAIN] = 1.0
        self.prior[0, INDEX_WEIGHTS] = 0.05
        self.prior[1:, INDEX_WEIGHTS] = 1e-6

    def update_coefficients(self) -> ComponentPosterior:
        """Take a Gauss-Newton step, halved until the objective improves. Return the linearised model's posterior."""
        arms = zip(self.arm_data, _sum_components(self.components), strict=True)
        grams, moments = map(np.array, zip(*(_linearize(x, y, theta) for (x, y), theta in arms), strict=True))
        grams, moments = grams / self.noise[:, None, None], moments / self.noise[:, None]
        posterior = ComponentPosterior.from_normal_equations(grams, moments, self.prior)
        current_objective = self._compute_objective(self.components)
        for halvings in range(MAX_STEP_HALVINGS):
            candidate = self.components + (posterior.mean - self.components) / 2**halvings
            if self._compute_objective(candidate) <= current_objective:
                self.components = candidate
                break
        return posterior

    def update_noise(self, posterior: ComponentPosterior) -> None:
        """Set σₜ² to the residual sum of squares over the residual degrees of freedom, shrunk to the pooled value."""
        model_dof = 1 - posterior.variance / self.prior  # each coefficient's effective degrees of freedom
        shared_dof = model_dof[0].sum() * self.row_counts / self.row_counts.sum()
        residual_dof = np.maximum(self.row_counts - model_dof[1:].sum(axis=1) - shared_dof, 0.1 * self.row_counts)
        squared_errors = self._sum_squared_errors(self.components)
        pooled_errors = POOLED_NOISE_ROWS * squared_errors.sum() / residual_dof.sum()
        self.noise = (squared_errors + pooled_errors) / (residual_dof + POOLED_NOISE_ROWS) + MIN_NOISE_VARIANCE

    def update_priors(self, posterior: ComponentPosterior, *, is_curved: bool) -> None:
        """Re-estimate the prior variances, separately for each group of coefficients."""
        groups: list[Any] = [np.s_[0, INDEX_WEIGHTS], np.s_[1:, INDEX_WEIGHTS]]
        if is_curved:
            groups += [np.s_[:, CURVATURE], np.s_[self.components_with_gain, GAIN]]
        for group in groups:
            self.prior[group] = _adapt_prior(posterior.mean[group], posterior.variance[group], self.prior[group])

    def _sum_squared_errors(self, components: Floats) -> Floats:
        arms = zip(self.arm_data, _sum_components(components), strict=True)
        return np.array([np.sum((y - _apply_link(x @ theta[INDEX_WEIGHTS], theta)[0]) ** 2) for (x, y), theta in arms])

    def _compute_objective(self, components: Floats) -> float:
        """Return twice the negative log posterior, up to a constant."""
        return float((self._sum_squared_errors(components) / self.noise).sum() + (components**2 / self.prior).sum())


def _sum_components(components: Floats) -> Floats:
    """Return each arm's coefficients (k × p)."""
    return np.asarray(components[0] + components[1:])


def _screen_columns(sample: Sample) -> Integers:
    """Return the indices of the `MAX_COLUMNS` covariates that are most correlated with the outcome within arms."""
    scores = np.zeros(sample.x.shape[1])
    for rows in (sample.t == arm for arm in range(sample.n_arms)):
        x, y = (Scaler.standard(values).apply(values) for values in (sample.x[rows], sample.y[rows]))
        scores += (y @ x) ** 2 / len(y)
    return np.sort(np.argsort(-scores, kind="stable")[:MAX_COLUMNS])


def _apply_link(eta: Floats, theta: Floats, max_exponent: float = 20.0) -> tuple[Floats, Floats, Floats]:
    """Return the outcomes under one arm's coefficients, the curve before intercept and gain, and its slope in η."""
    curvature = theta[CURVATURE] if abs(theta[CURVATURE]) > 1e-5 else 1e-5
    exponent = np.minimum(curvature * eta, max_exponent)
    expm1 = np.expm1(exponent)
    curve = (expm1 + (expm1 + 1) * (curvature * eta - exponent)) / curvature
    return theta[INTERCEPT] + (1 + theta[GAIN]) * curve, curve, expm1 + 1


def _linearize(x: Floats, y: Floats, theta: Floats) -> tuple[Floats, Floats]:
    """Return the normal equations of a Gauss-Newton step from one arm's coefficients `theta`."""
    eta, scale = x @ theta[INDEX_WEIGHTS], 1 + theta[GAIN]
    fitted, curve, slope = _apply_link(eta, theta)
    curvature_derivative = (eta * slope - curve) / theta[CURVATURE] if abs(theta[CURVATURE]) > 1e-5 else eta**2 / 2
    jacobian = np.column_stack([np.ones(len(x)), curve, scale * curvature_derivative, x * (scale * slope)[:, None]])
    gram = jacobian.T @ jacobian
    return gram, jacobian.T @ (y - fitted) + gram @ theta


def _adapt_prior(mean: Floats, variance: Floats, prior: Floats) -> Floats:
    """Return new prior variances for a group of coefficients, from their posterior under the current ones.

    This is adaptive shrinkage (Stephens 2017): a mixture of normals over `VARIANCE_GRID`, with weights fitted by EM.
    Each coefficient gets the variance that shrinks it as that mixture would: like ridge regression if the group is
    dense, like variable selection if it is sparse, and to 0 if it is null.
    """
    precision = np.maximum(1 / variance - 1 / prior, 1e-6)[..., None]  # of the likelihood, without the prior
    signal_to_noise = VARIANCE_GRID * precision
    shrinkage_factors = signal_to_noise / (1 + signal_to_noise)
    squared_z_scores = (mean / variance)[..., None] ** 2 / precision
    log_likelihoods = 0.5 * (squared_z_scores * shrinkage_factors - np.log1p(signal_to_noise))
    likelihoods, weights = softmax(log_likelihoods, axis=-1).reshape(-1, len(VARIANCE_GRID)), PSEUDO_COUNTS
    for _ in range(10):
        weights = PSEUDO_COUNTS + weights * (likelihoods.T @ (1 / (likelihoods @ weights)))
    responsibilities = (likelihoods * weights / (likelihoods @ weights)[:, None]).reshape(shrinkage_factors.shape)
    odds = (responsibilities * shrinkage_factors).sum(axis=-1) / (responsibilities / (1 + signal_to_noise)).sum(axis=-1)
    # The geometric mean damps the update, since correlated coefficients would oscillate.
    return np.asarray(np.sqrt(prior * (odds / precision[..., 0])))
