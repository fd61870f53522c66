"""Cross-validation splits, lasso paths, and the first-stage regression of double machine learning."""

import warnings
from contextlib import AbstractContextManager
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lasso_path

from ctbench.contracts import Floats, Integers, Sample
from ctbench.contracts.types import stored_as
from ctbench.estimation.folds import assign_folds
from ctbench.estimation.kernel_ridge import GCV_INFLATION
from ctbench.methods.trees.metalearning import BoosterFactory

MAX_TREES, LEAVES, MIN_LEAF_ROWS = 200, 6, 10


def assign_row_folds(train: Sample, fold_count: int, seed: int) -> Integers:
    """Return the fold (n) of each row of `train`, among `fold_count` folds that are drawn with `seed`.

    Each cluster is in one fold, unless there is only one cluster.
    """
    clusters = None if train.clusters is None or np.ptp(train.clusters) == 0 else train.clusters
    return assign_folds(train.t, fold_count, np.random.default_rng(seed), clusters)


def split_folds(train: Sample, fold_count: int, seed: int) -> list[tuple[Integers, Integers]]:
    """Return the training and held-out row indices of each fold of `assign_row_folds(train, fold_count, seed)`."""
    folds = assign_row_folds(train, fold_count, seed)
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]


def ignore_convergence_warnings() -> AbstractContextManager[object]:
    """Return a context for fitting a lasso path, whose smallest penalties converge slowly and are seldom selected."""
    return warnings.catch_warnings(action="ignore", category=ConvergenceWarning)


@stored_as("boosted_linear_model")
class BoostedLinearModel(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A lasso for each target, with its penalty from generalized cross-validation, and boosted trees on its residuals.

    Args:
        seed: The seed of the trees.
        use_trees: Whether to fit trees. They need a single target.
    """

    def __init__(self, seed: int, use_trees: bool = True) -> None:
        self.seed, self.use_trees = seed, use_trees

    def fit(self, x: Floats, y: Floats, sample_weight: Floats | None = None) -> Self:
        """Regress `y` (n, or n × m) on the standardised covariates `x` (n × d), with `sample_weight` (n)."""
        x_mean, y_mean = (np.average(values, axis=0, weights=sample_weight) for values in (x, y))
        root_weights = np.ones((len(x), 1)) if sample_weight is None else np.sqrt(sample_weight)[:, None]
        design, targets = root_weights * (x - x_mean), root_weights * (y - y_mean).reshape(len(x), -1)
        coefficients = np.column_stack([_fit_lasso(design, target) for target in targets.T])
        self.coefficients_ = coefficients.reshape(x.shape[1], *y.shape[1:])
        self.intercept_, self.trees_ = y_mean - x_mean @ self.coefficients_, None
        if self.use_trees:
            boosters = BoosterFactory(MAX_TREES, LEAVES, MIN_LEAF_ROWS, self.seed, is_trial=True)
            self.trees_ = boosters.build_effect_regressor(MAX_TREES).fit(x, y - self.predict(x), sample_weight)
        return self

    def predict(self, x: Floats) -> Floats:
        """Return the predictions (n, or n × m) at `x` (n × d)."""
        predictions = self.intercept_ + x @ self.coefficients_
        return np.asarray(predictions if self.trees_ is None else predictions + self.trees_.predict(x))


def _fit_lasso(design: Floats, target: Floats) -> Floats:
    """Return the coefficients on the lasso path that minimize the generalized cross-validation error."""
    with ignore_convergence_warnings():
        path = lasso_path(design, target, eps=0.01, alphas=12, tol=1e-3)[1]
    residual_shares = np.maximum(1 - GCV_INFLATION * np.count_nonzero(path, axis=0) / len(target), 1e-6)
    errors = ((target[:, None] - design @ path) ** 2).sum(axis=0) / residual_shares**2
    return np.asarray(path[:, errors.argmin()])
