"""Adapters that turn scikit-learn regressors and EconML estimators into method classes."""

import sys
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import field, make_dataclass
from inspect import signature
from typing import Any, ClassVar

import numpy as np

from ctbench.contracts import Floats, InstrumentSample, Intervals, Limits, Method, Sample, Scaler, UsageError
from ctbench.contracts.sample import IDENTITY_SCALER
from ctbench.contracts.types import stored_as
from ctbench.methods.preprocessing import fit_covariate_scaler, get_sample_weight, split_by_arm
from ctbench.methods.trees.grf import fit_forest, predict_with_standard_errors

# EconML's parameters for the models whose `predict` it uses as an outcome or an effect.
REGRESSOR_PARAMETERS = ("models", "overall_model", "cate_models", "final_models", "model_final")
# Its parameters for the outcome models that may be classifiers under `discrete_outcome=True`.
OUTCOME_MODEL_PARAMETERS = ("model_y", "model_regression")


def from_sklearn(
    regressor: Any, name: str | None = None, search_space: Mapping[str, Any] | None = None
) -> type[Method]:
    """Return a method that fits a copy of a scikit-learn regressor to each arm's rows: a T-learner.

    Covariates are standardised unless the regressor holds a pipeline or a transformer. Every nested model without a
    `random_state` gets the fit's seed. Sampling weights are passed on if `fit` accepts `sample_weight`.

    Args:
        regressor: An unfitted regressor or pipeline.
        name: The method's name in results. By default it comes from the plugin file or the estimator's class.
        search_space: The regressor's parameters to tune, each with an Optuna distribution.

    Returns:
        A subclass of `Method` that predicts potential outcomes. Its parameters are the keys of `search_space`.

    Raises:
        UsageError: If `regressor` is not a regressor instance, or has no parameter for a key of `search_space`.
    """
    if isinstance(regressor, type) or not hasattr(regressor, "get_params") or _is_classifier(regressor):
        raise UsageError(f"from_sklearn takes a regressor instance, such as Ridge(); found {regressor!r}.")
    method = _build_method_class(SklearnPerArm, regressor, name, search_space or {})
    method.takes_weights = _accepts_sample_weight(_find_final_step(regressor)[1])
    return method


def from_econml(estimator: Any, name: str | None = None, search_space: Mapping[str, Any] | None = None) -> type[Method]:
    """Return a method that fits a copy of an EconML estimator or causal forest.

    Arms are always treated as categories, and known propensity scores are not used. Covariates are standardised unless
    the estimator holds a pipeline or a featurizer. Every nested model without a `random_state` gets the fit's seed.
    Sampling weights are passed on if every model accepts `sample_weight` and the intervals remain valid. An estimator
    whose `fit` requires `Z`, such as `DRIV` or `CausalIVForest`, gives a method for an instrument.

    Args:
        estimator: An unfitted CATE estimator, or a forest of `econml.grf`.
        name: The method's name in results. By default it comes from the plugin file or the estimator's class.
        search_space: The estimator's attributes to tune, each with an Optuna distribution.

    Returns:
        A subclass of `Method` that predicts CATEs, with confidence intervals if EconML has them without a bootstrap.
        Its parameters are the keys of `search_space`.

    Raises:
        UsageError: If `estimator` is not an estimator instance, has no attribute for a key of `search_space`, or would
            use a classifier's predicted classes as outcomes.
    """
    if isinstance(estimator, type) or not (hasattr(estimator, "effect") or hasattr(estimator, "predict_full")):
        raise UsageError(f"from_econml takes an estimator instance, such as LinearDML(); found {estimator!r}.")
    _check_no_classifiers(estimator)
    base = EconMLIntervals if _has_intervals(estimator) else EconMLEffects
    method = _build_method_class(base, estimator, name, search_space or {})
    method.takes_weights = _accepts_sample_weight(estimator) and (
        base is EconMLEffects or _has_weight_robust_intervals(estimator)
    )
    if (instrument := signature(estimator.fit).parameters.get("Z")) and instrument.default is instrument.empty:
        method.sample_type = InstrumentSample
    if getattr(estimator, "discrete_outcome", False):
        method.limits = Limits(outcomes=("binary",))
    return method


class Adapter(Method):
    """Base class of the methods that wrap another library's estimator.

    Attributes:
        prototypes: The unfitted estimator, as the only item of a tuple.
        scaler: The covariate scaler.
    """

    prototypes: ClassVar[tuple[Any]]
    scaler = IDENTITY_SCALER

    def clone_estimator(self, seed: int) -> Any:
        """Return a copy of the estimator with this instance's parameters, and `seed` in every unseeded model."""
        estimator, params = deepcopy(self.prototypes[0]), {key: getattr(self, key) for key in self.search_space}
        if hasattr(estimator, "set_params"):
            estimator.set_params(**params)
        else:
            vars(estimator).update(params)
        for component in _iterate_components(estimator):
            if getattr(component, "random_state", seed) is None:
                component.random_state = seed
        return estimator

    def scale_covariates(self, train: Sample) -> Floats:
        """Return the covariates of `train` (n × d), standardised unless the estimator has a pipeline or featurizer."""
        components = _iterate_components(self.prototypes[0])
        if not any(hasattr(component, "steps") or hasattr(component, "fit_transform") for component in components):
            self.scaler = fit_covariate_scaler(train)
        return self.scaler.apply(train.x)


@stored_as("sklearn_adapter")
class SklearnPerArm(Adapter):
    """One copy of a scikit-learn regressor per arm."""

    def fit(self, train: Sample, validation: Sample | None, seed: int) -> None:
        self.models = []
        for x, y, weights in split_by_arm(train, self.scale_covariates(train)):
            model = self.clone_estimator(seed)
            self.models.append(model.fit(x, y, **_build_weight_keywords(weights, _find_final_step(model)[0])))

    def predict_outcomes(self, x: Floats) -> Floats:
        x = self.scaler.apply(x)
        return np.column_stack([model.predict(x) for model in self.models])


@stored_as("econml_adapter")
class EconMLEffects(Adapter):
    """An EconML estimator, which predicts CATEs."""

    outcome_scaler = IDENTITY_SCALER

    @property
    def is_forest(self) -> bool:
        """Whether the model is from `econml.grf`, whose `fit` takes (X, T, y) with one column of T per arm."""
        return not hasattr(self.model, "effect")

    def fit(self, train: Sample, validation: Sample | None, seed: int) -> None:
        self.model, self.n_arms = self.clone_estimator(seed), train.n_arms
        x, weights = self.scale_covariates(train), get_sample_weight(train)
        instrument = 1.0 * train.instrument if isinstance(train, InstrumentSample) else None
        if self.is_forest:
            self.outcome_scaler = Scaler.standard(train.y)  # or its splits would depend on the outcome's offset
            treatment = np.eye(train.n_arms)[train.t, 1:]
            fit_forest(self.model, x, treatment, self.outcome_scaler.apply(train.y), weights, instrument)
            return
        if hasattr(self.model, "discrete_treatment"):
            self.model.discrete_treatment = True
        keywords = _build_weight_keywords(weights)
        if instrument is not None:
            self.model.discrete_instrument, keywords["Z"] = True, instrument
        self.model.categories = "auto"  # arms are numbered from 0, whatever labels `categories` listed
        self.model.fit(train.y, train.t, X=x, **keywords)

    def predict_effects(self, x: Floats) -> Floats:
        x = self.scaler.apply(x)
        if self.is_forest:
            return np.asarray(self.outcome_scaler.scale * self.model.predict(x))
        return np.column_stack([self.model.effect(x, T0=0, T1=arm) for arm in range(1, self.n_arms)])


@stored_as("econml_interval_adapter")
class EconMLIntervals(EconMLEffects):
    """An EconML estimator that also has confidence intervals."""

    def predict_intervals(self, x: Floats) -> Intervals:
        """Return EconML's confidence intervals at `x`.

        Unless the final model is linear, the ATE's interval is conservative: as in EconML, it assumes that the errors
        of all rows are perfectly correlated.
        """
        x = self.scaler.apply(x)
        if self.is_forest:
            scale = self.outcome_scaler.scale
            effects, standard_errors = (scale * values for values in predict_with_standard_errors(self.model, x))
            return Intervals.from_standard_errors(
                effects, standard_errors, np.sqrt(np.mean(standard_errors**2, axis=0))
            )
        arms = range(1, self.n_arms)
        low, high = np.stack([np.reshape(self.model.effect_interval(x, T0=0, T1=arm), (2, -1)) for arm in arms], axis=2)
        ate_bounds = np.column_stack([np.ravel(self.model.ate_interval(x, T0=0, T1=arm)) for arm in arms])
        return Intervals(low, high, *ate_bounds)


def _has_intervals(estimator: Any) -> bool:
    """Return whether EconML gives `estimator` confidence intervals without a bootstrap."""
    from econml.orf import DMLOrthoForest, DROrthoForest

    if hasattr(estimator, "inference"):
        return bool(estimator.inference)
    if getattr(estimator, "multitask_model_final", False):
        return False
    final_model = getattr(estimator, "model_final", None)
    return hasattr(final_model, "prediction_stderr") or isinstance(estimator, DMLOrthoForest | DROrthoForest)


def _has_weight_robust_intervals(estimator: Any) -> bool:
    """Return whether its intervals hold under sampling weights: a `grf` forest's, or those of a sandwich covariance."""
    from econml.sklearn_extensions.linear_model import StatsModelsLinearRegression

    if hasattr(estimator, "predict_full"):
        return True
    final_model = getattr(estimator, "model_final", None)
    return isinstance(final_model, StatsModelsLinearRegression) and final_model.cov_type != "nonrobust"


def _accepts_sample_weight(estimator: Any) -> bool:
    """Return whether `fit` names `sample_weight`, in `estimator` and in every model nested in it."""
    models = [model for model in _iterate_components(estimator) if model is estimator or hasattr(model, "predict")]
    return bool(models) and all("sample_weight" in signature(model.fit).parameters for model in models)


def _find_final_step(estimator: Any) -> tuple[str, Any]:
    """Return the prefix that routes a `fit` keyword to a pipeline's last step, and that step, or `estimator` itself."""
    from sklearn.pipeline import Pipeline

    prefix = ""
    while isinstance(estimator, Pipeline):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return prefix, estimator


def _build_weight_keywords(weights: Floats | None, prefix: str = "") -> dict[str, Floats]:
    return {} if weights is None else {f"{prefix}sample_weight": weights}


def _check_no_classifiers(estimator: Any) -> None:
    """Raise `UsageError` if EconML would use a classifier's predicted classes as outcomes or effects."""
    is_discrete = getattr(estimator, "discrete_outcome", False)
    for name in REGRESSOR_PARAMETERS + (() if is_discrete else OUTCOME_MODEL_PARAMETERS):
        models = vars(estimator).get(name)
        if any(map(_is_classifier, models if isinstance(models, list | tuple) else [models])):
            remedy = "Pass" if name in REGRESSOR_PARAMETERS else "Set discrete_outcome=True, or pass"
            raise UsageError(
                f"{type(estimator).__name__} has a classifier as {name}, whose predicted classes would give effects "
                f"of only −1, 0 and 1. {remedy} a regressor, which also suits a 0/1 outcome."
            )


def _is_classifier(model: Any) -> bool:
    from sklearn.base import is_classifier

    return hasattr(model, "__sklearn_tags__") and bool(is_classifier(model))


def _build_method_class(
    base: type[Adapter], estimator: Any, name: str | None, search_space: Mapping[str, Any]
) -> type[Method]:
    """Return a dataclass that wraps `estimator`, with a field for each key of `search_space`."""
    prefix, params = ("Sklearn", estimator.get_params()) if base is SklearnPerArm else ("Econml", vars(estimator))
    estimator_name = type(estimator).__name__
    if unknown_keys := [key for key in search_space if key not in params]:
        raise UsageError(
            f"{estimator_name} has no parameter {unknown_keys[0]!r}, which search_space names. "
            f"Its parameters: {', '.join(sorted(params))}."
        )
    docstring = f"{estimator_name}, through an adapter."
    namespace = {"prototypes": (estimator,), "search_space": dict(search_space), "__doc__": docstring}
    if name:
        namespace["name"] = name
    fields = [(key, object, field(default=params[key])) for key in search_space]
    method = make_dataclass(prefix + estimator_name, fields, bases=(base,), namespace=namespace)
    # Like a named tuple, the class belongs to the caller's module, so the registry finds it in a plugin file.
    method.__module__ = sys._getframe(2).f_globals.get("__name__", "__main__")
    return method


def _iterate_components(value: Any) -> Iterator[Any]:
    """Yield an estimator, and every model and cross-validation splitter that is nested in it."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _iterate_components(item)
        return
    is_instance = hasattr(value, "__dict__") and not isinstance(value, type)
    if is_instance and (hasattr(value, "fit") or hasattr(value, "split")):
        yield value
        yield from _iterate_components(list(vars(value).values()))
