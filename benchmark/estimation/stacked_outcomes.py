"""The full outcome model: a stack of kernel ridge regression, boosted trees and a Gaussian process.

The stack also gives an extrapolation term, which corrects for the confounding that it has not learnt. The bias of AIPW
is the covariance between the errors of the outcome and propensity score models. The nonlinear part of the fitted
outcome shows how confounded such variation is, and what is still unlearnt is assumed to be as confounded for each unit
of variance. Adding (unlearnt variance / learnt variance) × that nonlinear part to the predictions in the AIPW scores
then cancels the bias. The scores stay unbiased wherever the propensity scores are right.
"""

from dataclasses import dataclass, replace

import numpy as np

from ctbench.contracts import Floats, Sample, Scaler
from ctbench.estimation.boosting import boost_outcome_model, compute_stacking_weight
from ctbench.estimation.folds import ValidationSplit, count_units, split_for_validation
from ctbench.estimation.outcomes import KernelOutcomes
from ctbench.estimation.regression import Predictor, solve_ridge

MIN_PROCESS_UNITS, MAX_PROCESS_COLUMNS = 100, 300  # for the Gaussian process
MIN_CONTINUOUS_COLUMNS = 3  # with fewer, the other models leave a negligible bias
MIN_IMBALANCE, MAX_IMBALANCE_ROWS = 2.5, 10_000  # in standard errors, and the rows on which it is tested
MIN_NONLINEAR_GAIN = 6.0  # the relative gain over a linear model, times the number of units
MAX_TESTED_COLUMNS = 15  # with more, a kernel with one length scale can miss strong nonlinearity
PROCESS_BATCH_SIZE, PROCESS_STEP_COUNT = 400, 30  # for learning the Gaussian process's kernel
MAX_VARIANCE_ROWS = 1000
VARIANCE_SCALE = 0.9  # from the variance of a process on three quarters of the rows to that on all
MAX_EXTRAPOLATION_FACTOR = 3.0
PROJECTION_PENALTY = 1.0


@dataclass(frozen=True, eq=False)
class StackedOutcomes:
    """A convex combination of two outcome models.

    Attributes:
        base: The kernel ridge regression, with any boosted trees.
        process: The Gaussian process, or None if it has no weight.
        process_weight: Its weight, from 0 to 1.
        linear_projection: The combination's best linear approximation, or None if there is no extrapolation term.
        extrapolation_factor: The ratio of unlearnt to learnt variance.
    """

    base: Predictor
    process: Predictor | None = None
    process_weight: float = 0.0
    linear_projection: Predictor | None = None
    extrapolation_factor: float = 0.0

    def __call__(self, x: Floats) -> Floats:
        """Return the expected outcomes (n × k) at the covariates `x` (n × d)."""
        outcomes = self.base(x)
        return outcomes if self.process is None else outcomes + self.process_weight * (self.process(x) - outcomes)

    def predict_extrapolation(self, x: Floats, outcomes: Floats, bounds: tuple[float, float]) -> Floats | None:
        """Return the extrapolation term (n × k) for this model's `outcomes` at `x`, or None if it has none.

        The projection is clipped to `bounds`, as the outcomes are, or one outlying covariate would dominate.
        """
        if self.linear_projection is None:
            return None
        return np.asarray(self.extrapolation_factor * (outcomes - self.linear_projection(x).clip(*bounds)))


def fit_outcome_model(train: Sample, seed: int, *, use_trees: bool, use_process: bool) -> StackedOutcomes:
    """Fit the model of the outcome under every arm.

    Args:
        train: The training rows.
        seed: Seeds the Gaussian process.
        use_trees: Whether to try boosted trees.
        use_process: Whether to try a Gaussian process. It is the slow part, so it is fitted only where it can remove
            bias: the propensity scores are unknown, the arms differ in prognosis, and the outcome may be nonlinear in
            several covariates.

    Returns:
        The stack of those models that help.
    """
    smooth_model = KernelOutcomes(train)
    base = boost_outcome_model(smooth_model, train, smooth_model.optimism) if use_trees else smooth_model
    if not use_process or train.propensity is not None or count_units(train) < MIN_PROCESS_UNITS:
        return StackedOutcomes(base)
    if train.kinds.count("continuous") < MIN_CONTINUOUS_COLUMNS or len(train.kinds) > MAX_PROCESS_COLUMNS:
        return StackedOutcomes(base)
    if not _has_prognostic_imbalance(train, base) or (base is smooth_model and _is_linear(train, smooth_model)):
        return StackedOutcomes(base)
    if (split := split_for_validation(train)) is None:
        return StackedOutcomes(base)
    return _add_gaussian_process(train, split, base, smooth_model.optimism, np.random.default_rng(seed))


def compute_extrapolation(x: Floats, outcomes: Floats, unlearnt_variance: float) -> tuple[float, Floats]:
    """Compute the two factors of the extrapolation term.

    Args:
        x: The covariates (n × d).
        outcomes: An outcome model's held-out predictions at `x` (n × k).
        unlearnt_variance: The model's mean squared error against the expected outcome.

    Returns:
        The ratio of unlearnt to learnt variance, at most `MAX_EXTRAPOLATION_FACTOR`, and the nonlinear part of
        `outcomes` (n × k).
    """
    nonlinear_part = outcomes - _fit_linear_projection(x, outcomes)(x)
    degrees_of_freedom = max(len(x) - x.shape[1], len(x) / 2)
    learnt_variance = (nonlinear_part**2).sum(axis=0).mean() / degrees_of_freedom
    return float(np.clip(unlearnt_variance / (learnt_variance or np.inf), 0, MAX_EXTRAPOLATION_FACTOR)), nonlinear_part


def _fit_linear_projection(x: Floats, values: Floats) -> Predictor:
    """Return the least-squares approximation of `values` (n × k) by linear functions of the covariates."""
    scaler, means = Scaler.standard(x), values.mean(axis=0)
    coefficients = solve_ridge(scaler.apply(x), values - means, PROJECTION_PENALTY)
    return lambda new_x: means + scaler.apply(new_x) @ coefficients


def _is_linear(train: Sample, smooth_model: KernelOutcomes) -> bool:
    """Return whether the kernel adds nothing to a linear model. With many covariates that is no evidence."""
    if train.kinds.count("continuous") > MAX_TESTED_COLUMNS:
        return False
    linear_error = KernelOutcomes(train, landmark_count=0).expected_error
    return smooth_model.expected_error >= linear_error * (1 - MIN_NONLINEAR_GAIN / count_units(train))


def _has_prognostic_imbalance(train: Sample, model: Predictor) -> bool:
    """Return whether some arm is correlated with the predicted outcomes, or with their nonlinear part."""
    rows = train.take(np.arange(0, len(train), -(-len(train) // MAX_IMBALANCE_ROWS)))
    outcomes = model(rows.x)
    scores = np.hstack([outcomes, outcomes - _fit_linear_projection(rows.x, outcomes)(rows.x)])
    scores, indicators = (Scaler.standard(values).apply(values) for values in (scores, np.eye(rows.n_arms)[rows.t]))
    return bool(np.abs(indicators.T @ scores).max() > MIN_IMBALANCE * np.sqrt(len(rows)))


def _add_gaussian_process(
    train: Sample, split: ValidationSplit, base: Predictor, base_optimism: float, rng: np.random.Generator
) -> StackedOutcomes:
    """Stack a Gaussian process on `base`, whose squared error on new rows is `base_optimism` times that on `train`."""
    from ctbench.estimation.gaussian_process import GaussianProcess  # scipy.linalg is slow to import
    from ctbench.estimation.matern_kernel import MaternKernel

    kernel = MaternKernel.fit(train, rng, PROCESS_BATCH_SIZE, PROCESS_STEP_COUNT)
    partial_process, validation = GaussianProcess.fit(kernel, split[0], rng), split[1]
    indicators = np.eye(train.n_arms)[validation.t]
    base_outcomes, process_outcomes = base(validation.x), partial_process(validation.x)
    base_residuals = np.sqrt(base_optimism) * (validation.y - (indicators * base_outcomes).sum(axis=1))
    process_residuals = validation.y - (indicators * process_outcomes).sum(axis=1)
    weight, residuals = compute_stacking_weight(base_residuals, process_residuals, validation)
    stacking_gain = validation.compute_mean(process_residuals**2 - residuals**2)
    rows = rng.permutation(len(validation))[:MAX_VARIANCE_ROWS]
    process_variance = partial_process.predict_variances(validation.x[rows], indicators[rows]).mean()
    unlearnt_variance = VARIANCE_SCALE * process_variance - stacking_gain

    stack = StackedOutcomes(base, GaussianProcess.fit(kernel, train, rng) if weight else None, weight)
    x = train.x[rng.permutation(len(train))[:MAX_VARIANCE_ROWS]]
    outcomes = base_outcomes + weight * (process_outcomes - base_outcomes)  # on its own rows, a process also fits noise
    factor, _ = compute_extrapolation(validation.x, outcomes, float(unlearnt_variance))
    return replace(stack, linear_projection=_fit_linear_projection(x, stack(x)), extrapolation_factor=factor)
