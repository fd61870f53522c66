"""The causal forest, through EconML."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from econml import grf
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from ctbench.contracts import Floats, Integers, Intervals, Method, Sample, parameter
from ctbench.contracts.types import stored_as
from ctbench.estimation.averages import average_effects
from ctbench.estimation.cross_fitting import cross_fit
from ctbench.methods.preprocessing import RankTransform, compute_effective_size, fit_rank_transform, get_sample_weight
from ctbench.methods.trees.grf import fit_forest, predict_with_standard_errors

TRIAL_TREE_DIVISOR, MIN_TRIAL_TREES = 5, 20  # grf also tunes on small forests
MIN_BINS = 32  # per covariate; the square root of the row count if that is larger


@stored_as("pairwise_causal_forest")
class PairForest:
    """EconML's causal forest for one arm against the control. Every `x` holds binned ranks of the covariates.

    Args:
        forest: An unfitted `econml.grf.CausalForest`.
        train: The rows of all arms.
        pair_indices: The indices (m) in `train` of the rows of the arm and the control.
        treatment: The treatment indicators or residuals (m) of those rows.
        y: Their outcomes or residuals (m).

    Attributes:
        sampling_weights: The sampling weights (m) of those rows, or None.
    """

    sampling_weights: Floats | None = None

    def __init__(self, forest: Any, train: Sample, pair_indices: Integers, treatment: Floats, y: Floats) -> None:
        self.sampling_weights, self.outcome_scale = get_sample_weight(train, pair_indices), float(y.std()) or 1.0
        standardized_y = (y - y.mean()) / self.outcome_scale
        self.forest = fit_forest(forest, train.x[pair_indices], treatment, standardized_y, self.sampling_weights)

    def prepare_intervals(self, train: Sample, pair_indices: Integers) -> None:
        """Store the statistics of `train`, and the leaves of its rows at `pair_indices`, for the ATE's interval."""
        self.leaf_indices = self.forest.apply(train.x[pair_indices]).astype(np.int32)
        self.train_ate = float(train.compute_mean(self.predict_effects(train.x)))
        self.train_effective_size = self.compute_effective_size(train.x, train.weights)

    def predict_effects(self, x: Floats) -> Floats:
        """Return the CATEs (n) at `x` (n × d)."""
        return np.asarray(self.outcome_scale * self.forest.predict(x)[:, 0])

    def predict_standard_errors(self, x: Floats) -> Floats:
        """Return the standard errors (n) of the CATEs at `x` (n × d)."""
        return self.outcome_scale * predict_with_standard_errors(self.forest, x)[1][:, 0]

    def compute_effective_size(self, x: Floats, x_weights: Floats | None = None) -> float:
        """Return (Σα)² / Σα², where α (m) are the forest weights, averaged over `x` (n × d) with `x_weights` (n)."""
        alpha = np.zeros(len(self.leaf_indices))
        for train_leaves, query_leaves in zip(self.leaf_indices.T, self.forest.apply(x).T, strict=True):
            train_totals = np.bincount(train_leaves, self.sampling_weights)
            query_totals = np.bincount(query_leaves, x_weights, minlength=len(train_totals))
            alpha += query_totals[train_leaves] / train_totals[train_leaves]
        return compute_effective_size(alpha if self.sampling_weights is None else alpha * self.sampling_weights)


@stored_as("binned_ranks")
@dataclass(frozen=True, eq=False)
class BinnedRanks:
    """Maps each covariate to bins of `bin_widths` (d) ranks, which leave fewer splits to try."""

    rank_transform: RankTransform
    bin_widths: Floats

    def apply(self, x: Floats) -> Floats:
        return self.bin_ranks(self.rank_transform.apply(x))

    def bin_ranks(self, ranks: Floats) -> Floats:
        return np.floor((ranks - 0.5) / self.bin_widths)


@dataclass
class CausalForest(Method):
    """A generalised random forest whose splits maximise the heterogeneity of the treatment effect.

    As in grf, it is grown on cross-fitted outcome and treatment residuals, and its confidence interval for the ATE
    comes from AIPW scores. Each arm has a separate forest, on its rows and the control's.
    """

    name = "causal_forest"
    revision = 4
    citation = "Athey, Tibshirani and Wager (2019). Generalized random forests. The Annals of Statistics 47(2)."
    search_space = {
        "min_samples_leaf": IntDistribution(2, 40, log=True),
        "honest": CategoricalDistribution([True, False]),
        "max_features": FloatDistribution(0.5, 1.0),
        "center": CategoricalDistribution([True, False]),
    }
    takes_weights = True
    cost = 0.5

    trees: int = parameter(100, "Trees per forest, a multiple of 4", at_least=8)
    min_samples_leaf: int = parameter(10, "Minimum rows per leaf", at_least=1)
    honest: bool = parameter(True, "Whether a tree's splits and leaf estimates use separate rows")
    max_samples: float = parameter(0.5, "Fraction of the rows sampled for each tree", at_least=0.05, at_most=0.5)
    max_features: float = parameter(1.0, "Fraction of the covariates tried at each split", above=0, at_most=1)
    center: bool = parameter(True, "Whether to residualise the outcome and the treatment (local centring)")

    def __post_init__(self) -> None:
        if self.trees % 4:
            raise ValueError(f"trees must be a multiple of 4; found {self.trees}.")

    def fit(self, train: Sample, validation: Sample | None, seed: int) -> None:
        nuisance = cross_fit(train, seed, max_repetitions=1, quick=self.is_trial)
        self.ate = average_effects(nuisance)
        rank_transform, ranks = fit_rank_transform(train)
        bin_count = max(MIN_BINS, np.sqrt(len(train)))
        self.rank_transform = BinnedRanks(rank_transform, np.maximum(1, ranks.max(axis=0) / bin_count))
        binned_train, self.pair_forests = replace(train, x=self.rank_transform.bin_ranks(ranks)), []
        for arm in range(1, train.n_arms):
            pair_indices = np.flatnonzero((train.t == 0) | (train.t == arm))
            treatment, y = 1.0 * (train.t[pair_indices] == arm), train.y[pair_indices]
            if self.center:
                propensity, mean_outcome = nuisance.compute_pair_expectations(arm)
                treatment, y = treatment - propensity[pair_indices], y - mean_outcome[pair_indices]
            self.pair_forests.append(PairForest(self._build_forest(seed), binned_train, pair_indices, treatment, y))
            if not self.is_trial:
                self.pair_forests[-1].prepare_intervals(binned_train, pair_indices)

    def _build_forest(self, seed: int) -> Any:
        trial_trees = min(self.trees, max(MIN_TRIAL_TREES, self.trees // TRIAL_TREE_DIVISOR // 4 * 4))
        return grf.CausalForest(
            trial_trees if self.is_trial else self.trees,
            min_samples_leaf=self.min_samples_leaf,
            honest=self.honest,
            max_samples=self.max_samples,
            max_features=self.max_features,
            # As in grf, a leaf needs both arms. With a rare arm, effects would otherwise be divided by almost 0.
            min_var_fraction_leaf=0.1,
            min_var_leaf_on_val=True,
            n_jobs=1,
            random_state=seed,
        )

    def predict_effects(self, x: Floats) -> Floats:
        x = self.rank_transform.apply(x)
        return np.column_stack([pair.predict_effects(x) for pair in self.pair_forests])

    def predict_intervals(self, x: Floats) -> Intervals:
        """Return the forests' confidence intervals for the CATEs at `x`, and an AIPW interval for their average.

        The AIPW interval is for the training rows, and `x` may be a subgroup. So it is shifted by the difference of
        the forest's two averages, and widened as the effective number of training rows near `x` falls.
        """
        effects, x = self.predict_effects(x), self.rank_transform.apply(x)
        margins = 1.96 * np.column_stack([pair.predict_standard_errors(x) for pair in self.pair_forests])
        ate = self.ate
        subgroup_ate = ate.estimate + effects.mean(axis=0) - [pair.train_ate for pair in self.pair_forests]
        inflation = np.sqrt(
            [max(1, pair.train_effective_size / pair.compute_effective_size(x)) for pair in self.pair_forests]
        )
        average_low = subgroup_ate - inflation * (ate.estimate - ate.low)
        average_high = subgroup_ate + inflation * (ate.high - ate.estimate)
        return Intervals(effects - margins, effects + margins, average_low, average_high)
