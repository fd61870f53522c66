"""An additive spline model with arm interactions, fitted by scikit-learn's lasso."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from optuna.distributions import FloatDistribution, IntDistribution
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lasso_path

from ctbench.contracts import Booleans, Floats, Integers, Method, Sample, parameter
from ctbench.estimation.folds import assign_folds
from ctbench.methods.preprocessing import fit_covariate_scaler, fit_standard_scaler

POLYNOMIAL_DEGREE = 2
MAX_TERMS = 1000  # with many covariates, the number of knots is reduced to stay within it
FOLD_COUNT = 5
PENALTY_RATIOS = np.geomspace(1, 1e-4, 29)  # to the smallest penalty at which every coefficient is 0
EARLY_STOPPING_ROUNDS = 3  # consecutive penalties that do not lower the cross-validated error
TOLERANCE = 1e-3  # of the duality gap, relative to the sum of squares
MIN_TERM_DEVIATION = 1e-6  # a term with less is collinear with its covariate's lower-order terms
MIN_RELATIVE_IMPROVEMENT = 1e-9  # a smaller decrease in the cross-validated error is rounding error


@dataclass
class SplineLasso(Method):
    """An adaptive lasso on a spline basis of each covariate, with main effects and interactions with the arm.

    Cross-validation chooses the penalty. It is additive: covariates interact with the arm, and not with each other.
    """

    name = "spline_lasso"
    citation = "Zou (2006). The adaptive lasso and its oracle properties. JASA 101(476)."
    search_space = {
        "knots": IntDistribution(0, 7),
        "interaction_penalty": FloatDistribution(0.5, 3, log=True),
        "curvature_penalty": FloatDistribution(1, 4, log=True),
        "adaptivity": FloatDistribution(0, 1),
    }
    takes_weights = True
    cost = 0.1

    knots: int = parameter(3, "Knots of each covariate's spline, at its quantiles", at_least=0, at_most=30)
    interaction_penalty: float = parameter(1.0, "Penalty on arm interactions, relative to main effects", above=0)
    curvature_penalty: float = parameter(1.3, "Penalty on nonlinear terms, relative to linear ones", above=0)
    adaptivity: float = parameter(0.5, "Exponent γ of the adaptive weights; 0 gives a plain lasso", at_least=0)

    def fit(self, train: Sample, validation: Sample | None, seed: int) -> None:
        self.scaler, self.is_rate = fit_covariate_scaler(train), train.has_rate_outcome
        self.outcome_scaler = fit_standard_scaler(train.y, train.weights)
        x, y, weights = self.scaler.apply(train.x), self.outcome_scaler.apply(train.y), train.relative_weights
        self.bounds = np.array([x.min(axis=0), x.max(axis=0)])
        knot_count = max(0, min(self.knots, MAX_TERMS // max(1, x.shape[1]) - POLYNOMIAL_DEGREE))
        self.knot_values = np.quantile(x, np.arange(1, knot_count + 1) / (knot_count + 1), axis=0).T

        terms = self._expand_covariates(train.x)
        term_means = np.average(terms, axis=0, weights=weights)
        transforms = _orthogonalize_terms((terms - term_means) * np.sqrt(weights / len(y))[:, None, None])
        transforms[:, :, 1:] /= self.curvature_penalty
        is_used = transforms.any(axis=1)
        features = np.einsum("ndi,dij->ndj", terms - term_means, transforms, optimize=True)[:, is_used]

        folds = assign_folds(train.t, FOLD_COUNT, np.random.default_rng(seed), train.clusters)
        problems = [
            _LassoProblem(features, train.t, y, weights, folds == fold, train.n_arms, self.interaction_penalty)
            for fold in (*np.unique(folds), -1)
        ]
        solutions = _solve_by_cross_validation(problems, [np.ones(problems[0].design.shape[1])] * len(problems))
        if self.adaptivity:
            scales = [np.abs(solution) ** self.adaptivity for solution in solutions]
            solutions = _solve_by_cross_validation(problems, scales)

        coefficients, intercepts = problems[-1].compute_arm_models(solutions[-1])
        all_coefficients = np.zeros((train.n_arms, *is_used.shape))
        all_coefficients[:, is_used] = coefficients
        self.coefficients = np.einsum("dij,kdj->dik", transforms, all_coefficients)
        self.intercepts = intercepts - np.tensordot(term_means, self.coefficients)

    def predict_outcomes(self, x: Floats) -> Floats:
        terms = self._expand_covariates(x)
        outcomes = self.outcome_scaler.undo(self.intercepts + np.tensordot(terms, self.coefficients))
        return np.clip(outcomes, 0, 1) if self.is_rate else outcomes

    def _expand_covariates(self, x: Floats) -> Floats:
        """Return z, z² and each (z − knot)₊ as n × d × m, with z scaled and clipped to its training range."""
        z = np.clip(self.scaler.apply(x), *self.bounds)[:, :, None]
        return np.concatenate([z, z**2, np.maximum(z - self.knot_values, 0)], axis=2)


def _orthogonalize_terms(terms: Floats) -> Floats:
    """Return each covariate's Gram-Schmidt transform (d × m × m) of its centred `terms` (n × d × m).

    It gives each term a norm of 1, and makes it orthogonal to the polynomial terms before it. A redundant term, such as
    a binary covariate's square, becomes 0. The hinges are not made orthogonal to each other, so that a single one can
    represent a change of slope.
    """
    terms, transforms = terms.copy(), np.tile(np.eye(terms.shape[2]), (terms.shape[1], 1, 1))
    for index in range(terms.shape[2]):
        norms = np.linalg.norm(terms[:, :, index], axis=0)
        norms[norms < MIN_TERM_DEVIATION] = np.inf
        terms[:, :, index] /= norms
        transforms[:, :, index] /= norms[:, None]
        if index < POLYNOMIAL_DEGREE:
            projections = np.einsum("nd,ndm->dm", terms[:, :, index], terms[:, :, index + 1 :])
            terms[:, :, index + 1 :] -= terms[:, :, index, None] * projections
            transforms[:, :, index + 1 :] -= transforms[:, :, index, None] * projections[:, None]
    return transforms


class _LassoProblem:
    """The weighted lasso problem of one fold, with each arm's unpenalised intercept projected out.

    Its solution has p shared coefficients, followed by p deviations from them for each arm.
    """

    def __init__(
        self,
        features: Floats,
        t: Integers,
        y: Floats,
        weights: Floats,
        is_held_out: Booleans,
        n_arms: int,
        penalty: float,
    ) -> None:
        table, blocks, self.interaction_penalty = np.column_stack([features, y]), [], penalty
        self.held_out = table[is_held_out], t[is_held_out], weights[is_held_out]
        self.means = np.zeros((n_arms, table.shape[1]))
        for arm in range(n_arms):
            rows = (t == arm) & ~is_held_out
            if rows.any():
                self.means[arm] = np.average(table[rows], axis=0, weights=weights[rows])
            block = (table[rows] - self.means[arm]) * np.sqrt(weights[rows] / weights[~is_held_out].sum())[:, None]
            # R of the QR decomposition has the same sums of squares in at most p + 1 rows.
            blocks.append(np.linalg.qr(block, mode="r") if len(block) > block.shape[1] else block)
        stacked, starts = np.vstack(blocks), np.cumsum([0, *map(len, blocks)])
        columns = [sparse.csc_array(stacked[:, :-1])]
        for start, block in zip(starts, blocks, strict=False):
            interactions = sparse.csc_array(block[:, :-1] / penalty)
            shifted = interactions.data, interactions.indices + int(start), interactions.indptr
            columns.append(sparse.csc_array(shifted, columns[0].shape))
        self.design, self.target = sparse.hstack(columns, format="csc"), stacked[:, -1].copy()

    def iterate_path(self, scale: Floats, penalties: Floats) -> Iterator[Floats]:
        """Yield the minimiser of ‖residuals‖² / 2 + penalty × Σ |coefficient| / scale, for each of `penalties`."""
        is_included = scale > 0
        design = self.design[:, is_included]
        design.data *= np.repeat(scale[is_included], np.diff(design.indptr))
        options = {"precompute": False, "check_input": False, "tol": TOLERANCE}
        coefficients = np.zeros(design.shape[1])
        for penalty in penalties:
            if design.nnz:
                alphas = [penalty / design.shape[0]]
                _, path, _ = lasso_path(design, self.target, alphas=alphas, coef_init=coefficients, **options)
                coefficients = path[:, 0]
            solution = np.zeros(len(scale))
            solution[is_included] = coefficients * scale[is_included]
            yield solution

    def compute_arm_models(self, solution: Floats) -> tuple[Floats, Floats]:
        """Return each arm's coefficients (k × p) and intercept (k) under `solution`."""
        components = solution.reshape(len(self.means) + 1, -1)
        coefficients = components[0] + components[1:] / self.interaction_penalty
        return coefficients, self.means[:, -1] - (coefficients * self.means[:, :-1]).sum(axis=1)

    def compute_held_out_error(self, solution: Floats) -> float:
        """Return the weighted sum of squared errors of `solution` on the held-out rows."""
        (coefficients, intercepts), (table, t, weights) = self.compute_arm_models(solution), self.held_out
        return float(weights @ (table[:, -1] - intercepts[t] - (table[:, :-1] * coefficients[t]).sum(axis=1)) ** 2)


def _solve_by_cross_validation(problems: Sequence[_LassoProblem], scales: Sequence[Floats]) -> list[Floats]:
    """Return each problem's solution at the penalty with the lowest held-out error. The last problem has all rows.

    A coefficient's penalty is divided by its entry in `scales`, and 0 excludes it.
    """
    max_penalty = np.abs(scales[-1] * (problems[-1].design.T @ problems[-1].target)).max(initial=0)
    paths = [
        problem.iterate_path(scale, max_penalty * PENALTY_RATIOS)
        for problem, scale in zip(problems, scales, strict=True)
    ]
    best_solutions: list[Floats] = [np.zeros(len(scale)) for scale in scales]
    best_error, best_index = np.inf, 0
    if max_penalty == 0:
        return best_solutions
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for index, solutions in enumerate(zip(*paths, strict=True)):
            error = sum(map(_LassoProblem.compute_held_out_error, problems, solutions, strict=True))
            if error < best_error * (1 - MIN_RELATIVE_IMPROVEMENT):
                best_solutions, best_error, best_index = list(solutions), error, index
            elif index - best_index >= EARLY_STOPPING_ROUNDS:
                break
    return best_solutions
