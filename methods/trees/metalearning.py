"""Base classes of the meta-learners, and the LightGBM models that they are built from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import lightgbm
import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from optuna.distributions import BaseDistribution, IntDistribution
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from ctbench.contracts import Floats, Integers, Method, Sample, Scaler, parameter
from ctbench.contracts.types import stored_as
from ctbench.estimation.cross_fitting import cross_fit
from ctbench.estimation.folds import assign_folds, repeat_small_arms
from ctbench.estimation.nuisance import NuisancePredictions
from ctbench.methods.preprocessing import fit_rank_transform, get_sample_weight, sum_weights_by_arm

# With these, LightGBM is silent, single-threaded and deterministic.
LIGHTGBM_SETTINGS = {"max_bin": 63, "n_jobs": 1, "deterministic": True, "force_col_wise": True, "verbose": -1}
FOLD_COUNT = 3
EARLY_STOPPING_ROUNDS = 10
MIN_RELATIVE_PROPENSITY = 0.1  # estimated propensity scores are clipped at this multiple of 1 / k


class KnownPropensity(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier that returns its last k input columns, EconML's `W`, as the propensity scores.

    EconML accepts only a propensity model, and not the scores themselves.
    """

    def fit(self, x: Floats, t: Integers, sample_weight: Floats | None = None) -> Self:
        self.classes_ = np.unique(t)
        return self

    def predict_proba(self, x: Floats) -> Floats:
        return x[:, -len(self.classes_) :]

    def predict(self, x: Floats) -> Integers:
        return np.asarray(self.predict_proba(x).argmax(axis=1))


class FirstColumnWeighting(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A wrapper that passes its first input column to `regressor` as `sample_weight`."""

    def __init__(self, regressor: Any) -> None:
        self.regressor = regressor

    def fit(self, x: Floats, y: Floats) -> Self:
        self.regressor.fit(x[:, 1:], y, sample_weight=x[:, 0])
        return self

    def predict(self, x: Floats) -> Floats:
        return np.asarray(self.regressor.predict(x[:, 1:]))


def wrap_regressor(regressor: Any, train: Sample) -> tuple[Any, Floats]:
    """Return the model and the `X` through which an EconML meta-learner applies the sampling weights of `train`.

    `econml.metalearners` take no `sample_weight`. If `train` is unweighted, `regressor` and its x are returned as is.
    """
    if train.weights is None:
        return regressor, train.x
    return FirstColumnWeighting(regressor), np.column_stack([train.relative_weights, train.x])


def unwrap_regressor(model: Any) -> Any:
    """Return the regressor in a fitted `model` from `wrap_regressor`. It predicts from the covariates alone."""
    return model.regressor if isinstance(model, FirstColumnWeighting) else model


@stored_as("cross_validated_boosting")
class CrossValidatedBoosting(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A LightGBM regressor whose number of boosting rounds is chosen by cross-validation.

    Args:
        regressor: An unfitted `LGBMRegressor`. Its `n_estimators` is the maximum number of rounds.
        single_fold: Whether to keep the first fold's model and not refit, which takes a quarter of the time.
    """

    def __init__(self, regressor: Any, single_fold: bool = False) -> None:
        self.regressor, self.single_fold = regressor, single_fold

    def fit(self, x: Floats, y: Floats, sample_weight: Floats | None = None) -> Self:
        settings = {name: value for name, value in self.regressor.get_params().items() if value is not None}
        max_rounds, settings["objective"] = settings.pop("n_estimators"), "l2"
        dataset = lightgbm.Dataset(x, y, weight=sample_weight, params=settings)
        seed, callbacks = settings["random_state"], [lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)]
        if self.single_fold:
            folds = np.random.default_rng(seed).permutation(len(x)) % FOLD_COUNT
            train, validation = (dataset.subset(np.flatnonzero(mask).tolist()) for mask in (folds > 0, folds == 0))
            self.fitted_ = lightgbm.train(settings, train, max_rounds, [validation], callbacks=callbacks)
            return self
        losses = lightgbm.cv(
            settings, dataset, max_rounds, nfold=FOLD_COUNT, stratified=False, seed=seed, callbacks=callbacks
        )
        self.fitted_ = lightgbm.train(settings, dataset, 1 + int(np.argmin(losses["valid l2-mean"])))
        return self

    def predict(self, x: Floats) -> Floats:
        return np.asarray(self.fitted_.predict(x))


@dataclass(frozen=True)
class BoosterFactory:
    """Builds the unfitted LightGBM models of a meta-learner.

    Attributes:
        trees: Boosting rounds of an outcome model.
        leaves: Leaves per tree.
        min_samples_leaf: Minimum rows per leaf.
        seed: Every model's `random_state`.
        is_trial: Whether the fit is a tuning trial, whose CATE models use a single fold.
    """

    trees: int
    leaves: int
    min_samples_leaf: int
    seed: int
    is_trial: bool = False

    def build_regressor(self, trees: int | None = None) -> Any:
        """Return a regressor with a fixed number of rounds: `trees`, if it is given."""
        return LGBMRegressor(
            n_estimators=trees or self.trees,
            num_leaves=self.leaves,
            min_child_samples=self.min_samples_leaf,
            random_state=self.seed,
            **LIGHTGBM_SETTINGS,
        )

    def build_effect_regressor(self, max_trees: int) -> Any:
        """Return a CATE regressor that chooses up to `max_trees` rounds by cross-validation, as Nie and Wager's does.

        No fixed number of rounds suits both a constant effect and a steep one.
        """
        return CrossValidatedBoosting(self.build_regressor(max_trees), single_fold=self.is_trial)

    def build_propensity_model(self, train: Sample) -> Any:
        """Return a classifier of the arm for `train`. It is small, since overfitted scores give extreme weights."""
        if train.propensity is not None:
            return KnownPropensity()
        return LGBMClassifier(n_estimators=30, num_leaves=4, random_state=self.seed, **LIGHTGBM_SETTINGS)


def build_cv_splits(train: Sample, seed: int) -> Any:
    """Return EconML's `cv` for `train`: splits that keep each cluster in one fold, drawn with `seed`.

    It is only the fold count if there are no clusters, or if some training split would lack an arm.
    """
    if train.clusters is None:
        return FOLD_COUNT
    folds = assign_folds(train.t, FOLD_COUNT, np.random.default_rng(seed), train.clusters)
    splits = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]
    has_every_arm = all(len(np.unique(train.t[train_indices])) == train.n_arms for train_indices, _ in splits)
    return splits if has_every_arm else FOLD_COUNT


def compute_propensity_floor(train: Sample) -> float:
    """Return the lower bound for clipping the propensity scores of `train`. Known scores are not clipped.

    It is at most half the rarest arm's share, since a floor above that share would discount all of the arm's rows.
    """
    if train.propensity is not None:
        return 1e-12
    return min(MIN_RELATIVE_PROPENSITY / train.n_arms, 0.5 * float(sum_weights_by_arm(train).min()) / len(train))


def fit_econml_dr_learner(train: Sample, boosters: BoosterFactory, final_model: Any) -> list[Any]:
    """Regress cross-fitted AIPW scores on the covariates, with EconML's `DRLearner`.

    Args:
        train: The training rows.
        boosters: The source of the outcome and propensity models.
        final_model: An unfitted regressor for the scores.

    Returns:
        A fitted copy of `final_model` for each of the k − 1 effects.
    """
    from econml.dr import DRLearner  # slow to import, and the X-learner does not need it

    learner = DRLearner(
        model_regression=boosters.build_regressor(),
        model_propensity=boosters.build_propensity_model(train),
        model_final=final_model,
        min_propensity=compute_propensity_floor(train),
        cv=build_cv_splits(train, boosters.seed),
        random_state=boosters.seed,
    )
    learner.fit(train.y, train.t, X=train.x, W=train.propensity, sample_weight=get_sample_weight(train), inference=None)
    return list(learner.fitted_models_final)


@dataclass
class MetaLearner(Method):
    """Base class of the learners that are built from gradient-boosted trees. A subclass implements `fit_models`."""

    search_space: ClassVar[Mapping[str, BaseDistribution]] = {
        "trees": IntDistribution(30, 300, log=True),
        "leaves": IntDistribution(2, 24, log=True),
        "min_samples_leaf": IntDistribution(3, 40, log=True),
    }
    takes_weights = True

    trees: int = parameter(100, "Boosting rounds of an outcome model, at a learning rate of 0.1", at_least=1)
    leaves: int = parameter(6, "Leaves per tree", at_least=2, at_most=4096)
    min_samples_leaf: int = parameter(10, "Minimum rows per leaf", at_least=1)

    def fit(self, train: Sample, validation: Sample | None, seed: int) -> None:
        train = self._fit_transforms(train)
        boosters = BoosterFactory(self.trees, self.leaves, self.min_samples_leaf, seed, self.is_trial)
        self.fit_models(train.take(repeat_small_arms(train, FOLD_COUNT)), boosters)

    def _fit_transforms(self, train: Sample) -> Sample:
        """Fit the rank transform and the outcome scaler, and return the transformed rows."""
        self.rank_transform, ranks = fit_rank_transform(train)
        self.outcome_scaler, self.n_arms = Scaler.standard(train.y), train.n_arms
        return replace(train, x=ranks, y=self.outcome_scaler.apply(train.y))

    def fit_models(self, train: Sample, boosters: BoosterFactory) -> None:
        """Fit models from `boosters` to `train`, whose covariates are ranks and whose outcome is standardised."""
        raise NotImplementedError


@dataclass
class TwoStageLearner(MetaLearner):
    """Base class of the learners whose second stage regresses pseudo-outcomes for the effect on the covariates.

    The tuner varies only the second stage, so that its trials share the first.

    Attributes:
        models: A CATE model for each of the k − 1 effects, set by `fit_models`.
    """

    search_space = {name: MetaLearner.search_space[name] for name in ("leaves", "min_samples_leaf")}
    cost = 0.1

    effect_trees: int = parameter(200, "Maximum boosting rounds of a CATE model; cross-validation chooses", at_least=1)

    def fit_models(self, train: Sample, boosters: BoosterFactory) -> None:
        self.models = self.fit_both_stages(train, boosters)

    def fit_both_stages(self, train: Sample, boosters: BoosterFactory) -> list[Any]:
        """Return the k − 1 CATE models of `train`, with both stages built by `boosters`."""
        raise NotImplementedError

    def predict_effects(self, x: Floats) -> Floats:
        x = self.rank_transform.apply(x)
        return np.asarray(self.outcome_scaler.scale * np.column_stack([model.predict(x) for model in self.models]))


@dataclass
class OrthogonalLearner(TwoStageLearner):
    """Base class of the DR- and R-learner.

    The first stage is the draw's shared nuisance models or, if `trees` is set, boosted trees that EconML cross-fits.
    """

    trees: int | None = parameter(  # type: ignore[assignment]
        None, "Boosting rounds of a separate outcome model; none uses the shared nuisance models", at_least=1
    )

    def fit(self, train: Sample, validation: Sample | None, seed: int) -> None:
        if self.trees is not None:
            super().fit(train, validation, seed)
            return
        nuisance, train = cross_fit(train, seed, max_repetitions=1, quick=self.is_trial), self._fit_transforms(train)
        nuisance = NuisancePredictions(train, self.outcome_scaler.apply(nuisance.outcomes), nuisance.propensity)
        boosters = BoosterFactory(self.effect_trees, self.leaves, self.min_samples_leaf, seed, self.is_trial)
        self.models = self.fit_second_stage(nuisance.take(repeat_small_arms(train, FOLD_COUNT)), boosters)

    def fit_second_stage(self, nuisance: NuisancePredictions, boosters: BoosterFactory) -> list[Any]:
        """Return the k − 1 CATE models, built by `boosters`, from the cross-fitted predictions in `nuisance`."""
        raise NotImplementedError
