"""The base class of EconML's two-stage learners for an instrument, whose trials share the first stage."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from optuna.distributions import CategoricalDistribution, IntDistribution
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LogisticRegression, RidgeCV

from ctbench.contracts import Floats, InstrumentMethod, InstrumentSample, Scaler, parameter
from ctbench.estimation.folds import assign_folds, count_units, repeat_small_arms
from ctbench.estimation.instrument import require_both_levels
from ctbench.estimation.sharing import share_between_fits
from ctbench.methods.preprocessing import fit_covariate_scaler, fit_rank_transform, get_sample_weight
from ctbench.methods.trees.metalearning import FOLD_COUNT, LIGHTGBM_SETTINGS, BoosterFactory

RIDGE_PENALTIES = np.logspace(-1, 7, 17)
MAX_EFFECT_TREES = 200
COVARIATE_DECIMALS = 6  # of the scaled covariates, so that rounding errors of their units move no split


class FinalStage(NamedTuple):
    """The `targets` (n) and `weights` (n) that EconML's first stage gives to the regression of the effect."""

    targets: Floats
    weights: Floats


class FinalStageRecorder(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A `model_final` that keeps its training data, so that each tuning trial can fit its own model to them."""

    def fit(self, x: Floats, y: Floats, sample_weight: Floats) -> Self:
        self.final_stage_ = FinalStage(np.ravel(y), np.ravel(sample_weight))
        return self

    def predict(self, x: Floats) -> Floats:
        return np.zeros(len(x))


def list_regressors(seed: int) -> list[Any]:
    """Return a linear and a boosted regressor, between which EconML selects by cross-validation."""
    return [RidgeCV(RIDGE_PENALTIES), LGBMRegressor(num_leaves=6, random_state=seed, **LIGHTGBM_SETTINGS)]


def list_classifiers(seed: int) -> list[Any]:
    """Return a linear and a boosted classifier, between which EconML selects by cross-validation."""
    trees = LGBMClassifier(n_estimators=40, num_leaves=4, random_state=seed, **LIGHTGBM_SETTINGS)
    return [LogisticRegression(C=0.1, max_iter=500), trees]


@share_between_fits(4)
def fit_first_stage(train: InstrumentSample, seed: int, build_estimator: Callable[..., Any]) -> FinalStage:
    """Cross-fit the EconML estimator of `build_estimator` on `train` with `seed`, and return its final stage's data."""
    clusters = train.clusters if count_units(train) >= 10 * FOLD_COUNT else None
    folds = assign_folds(2 * train.t + train.instrument, FOLD_COUNT, np.random.default_rng(seed), clusters)
    splits = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(FOLD_COUNT)]
    known = train.instrument_propensity
    controls = None if known is None else np.column_stack([1 - known, known])
    estimator = build_estimator(seed, known is not None, FinalStageRecorder(), splits)
    weights = get_sample_weight(train)
    estimator.fit(train.y, train.t, Z=train.instrument, X=train.x, W=controls, sample_weight=weights, inference=None)
    final_stage: FinalStage = estimator.model_final_.final_stage_
    return final_stage


@dataclass
class EconMLInstrumentLearner(InstrumentMethod):
    """Base class of DRIV and DMLIV. A subclass implements `build_estimator`."""

    search_space = {
        "final": CategoricalDistribution(["trees", "linear"]),
        "leaves": IntDistribution(2, 16, log=True),
        "min_samples_leaf": IntDistribution(10, 200, log=True),
    }
    takes_weights = True

    final: Literal["trees", "linear"] = parameter("trees", "The effect's model: boosted trees, or ridge regression")
    leaves: int = parameter(3, "Leaves per tree of the effect's model", at_least=2, at_most=4096)
    min_samples_leaf: int = parameter(50, "Minimum rows per leaf of the effect's model", at_least=1)

    @staticmethod
    def build_estimator(seed: int, is_propensity_known: bool, model_final: Any, cv: Any) -> Any:
        """Return the unfitted EconML estimator.

        Args:
            seed: Every model's `random_state`.
            is_propensity_known: Whether EconML's `W` will hold the instrument's probabilities of 0 and 1.
            model_final: The regressor of the effect.
            cv: The splits for cross-fitting.
        """
        raise NotImplementedError

    def fit(self, train: InstrumentSample, validation: InstrumentSample | None, seed: int) -> None:
        require_both_levels(train)
        self.scaler, self.outcome_scaler = fit_covariate_scaler(train), Scaler.standard(train.y)
        train = replace(train, x=self._scale_covariates(train.x), y=self.outcome_scaler.apply(train.y))
        train = train.take(repeat_small_arms(train, 2 * FOLD_COUNT))
        targets, weights = fit_first_stage(train, seed, self.build_estimator)
        self.rank_transform, ranks = fit_rank_transform(train)
        weights = weights / weights.mean()
        if self.final == "linear":
            self.model = RidgeCV(RIDGE_PENALTIES).fit(train.x, targets, weights)
            return
        boosters = BoosterFactory(MAX_EFFECT_TREES, self.leaves, self.min_samples_leaf, seed, self.is_trial)
        self.model = boosters.build_effect_regressor(MAX_EFFECT_TREES).fit(ranks, targets, weights)

    def predict_effects(self, x: Floats) -> Floats:
        x = self._scale_covariates(x)
        effects = self.model.predict(x if self.final == "linear" else self.rank_transform.apply(x))
        return np.asarray(self.outcome_scaler.scale * effects)[:, None]

    def _scale_covariates(self, x: Floats) -> Floats:
        return self.scaler.apply(x).round(COVARIATE_DECIMALS)
