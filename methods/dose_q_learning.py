"""Q-learning on binned doses."""

from dataclasses import dataclass

import numpy as np
from optuna.distributions import IntDistribution
from sklearn.linear_model import LassoCV
from sklearn.model_selection import PredefinedSplit

from ctbench.contracts import DoseMethod, DoseSample, Floats, parameter
from ctbench.methods.doses.compression import compress_rows
from ctbench.methods.doses.knots import Knots
from ctbench.methods.doses.regression import assign_row_folds, ignore_convergence_warnings
from ctbench.methods.doses.units import Units

FOLD_COUNT = 3
SQUARE_SCALE, BIN_SCALE = 0.5, 5.0  # a larger feature has a smaller penalty


@dataclass
class DoseQLearning(DoseMethod):
    """Q-learning on binned doses: a lasso on the covariates, their squares, the bin and the bin's interactions.

    The bins have about equal numbers of rows. A row's recommended dose is the middle of its best bin, and its curve is
    linear between the bins' middles.
    """

    name = "dose_q_learning"
    citation = (
        "Qian and Murphy (2011). Performance guarantees for individualized treatment rules. Annals of Statistics."
    )
    search_space = {"bins": IntDistribution(3, 15)}
    takes_weights = True
    cost = 0.1

    bins: int = parameter(9, "Bins of doses; fewer are used if the doses have few values", at_least=2, at_most=100)

    def fit(self, train: DoseSample, validation: DoseSample | None, seed: int) -> None:
        self.units, self.sign = Units.from_sample(train), train.objective.sign
        rows = self.units.scale_sample(train)
        self.bin_indices = np.unique(np.quantile(train.t, (np.arange(self.bins) + 0.5) / self.bins, method="nearest"))
        bins = np.searchsorted((self.bin_indices[1:] + self.bin_indices[:-1]) / 2, train.t)
        bin_count, folds = len(self.bin_indices), assign_row_folds(train, FOLD_COUNT, seed)
        # The loss depends only on the moments within each fold and bin, so a large table costs little more.
        values = np.column_stack([_expand_covariates(rows.x), rows.y])
        values, weights, groups = compress_rows(values, train.relative_weights, folds * bin_count + bins)
        features, (folds, bins) = values[:, :-1], np.divmod(groups, bin_count)
        interactions = (np.eye(bin_count)[bins, :, None] * features[:, None]).reshape(len(features), -1)
        design = np.hstack([features, interactions])
        # With precompute="auto", the final fit would sweep over the rows however many they are.
        precompute = len(design) > design.shape[1] or "auto"
        lasso = LassoCV(alphas=20, eps=0.005, cv=PredefinedSplit(folds), tol=1e-3, precompute=precompute)
        with ignore_convergence_warnings():
            lasso.fit(design, values[:, -1], sample_weight=weights)
        main_effects, *bin_effects = lasso.coef_.reshape(-1, features.shape[1])
        self.intercept, self.coefficients = float(lasso.intercept_), np.transpose(main_effects + bin_effects)

    def predict_outcomes(self, x: Floats) -> Floats:
        knots = Knots(self.units.grid[self.bin_indices], self.units.grid)
        return self.units.restore_outcomes(knots.interpolate(self._predict_bins(x)))

    def predict_policy(self, x: Floats) -> Floats:
        best_bins = (self.sign * self._predict_bins(x)).argmax(axis=1)
        return np.asarray(np.eye(len(self.units.grid))[self.bin_indices[best_bins]])

    def _predict_bins(self, x: Floats) -> Floats:
        """Return the standardised outcomes in each bin (n × bins) at the covariates `x` (n × d)."""
        return np.asarray(self.intercept + _expand_covariates(self.units.scale_covariates(x)) @ self.coefficients)


def _expand_covariates(x: Floats) -> Floats:
    return np.column_stack([np.full(len(x), BIN_SCALE), x, SQUARE_SCALE * (x**2 - 1)])
