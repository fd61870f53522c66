"""`from_econml` and `from_sklearn`, against direct calls of the estimators that they wrap."""

from functools import partial

import numpy as np
import pytest
from econml.dml import CausalForestDML, LinearDML, NonParamDML
from econml.dr import LinearDRLearner
from econml.grf import CausalForest
from econml.metalearners import SLearner, TLearner, XLearner
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import ctbench
from ctbench.contracts import Model, Sample

RNG = np.random.default_rng(0)
X, T = StandardScaler().fit_transform(RNG.normal(size=(240, 2))), np.arange(240) % 3
Y = StandardScaler().fit_transform((X[:, 0] * T + RNG.normal(size=240))[:, None])[:, 0]
SAMPLE = Sample(X, T, Y, 3)
REGRESSOR, CLASSIFIER = LinearRegression(), LogisticRegression()
DML_SETTINGS = {"model_y": REGRESSOR, "model_t": CLASSIFIER, "discrete_treatment": True, "random_state": 1}


def fit_and_predict(estimator):
    return Model.fit(ctbench.from_econml(estimator)(), SAMPLE).predict(X[:5], intervals=True)


@pytest.mark.parametrize(
    "estimator",
    [
        LinearDML(**DML_SETTINGS),
        CausalForestDML(n_estimators=8, drate=False, n_jobs=1, **DML_SETTINGS),
        LinearDRLearner(model_regression=REGRESSOR, model_propensity=CLASSIFIER, random_state=1),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_intervals_match_econml(estimator):
    intervals = fit_and_predict(estimator).intervals
    estimator.fit(Y, T, X=X)
    assert np.array([intervals.low[:, 1], intervals.high[:, 1]]) == pytest.approx(
        np.array(estimator.effect_interval(X[:5], T1=2))
    )
    assert (intervals.average_low[1], intervals.average_high[1]) == pytest.approx(
        estimator.ate_interval(X[:5], T0=0, T1=2)
    )


def test_forest_intervals_match_econml():
    forest = CausalForest(8, n_jobs=1, random_state=1)
    intervals = fit_and_predict(forest).intervals
    expected = forest.fit(X, np.eye(3)[T, 1:], Y).predict_interval(X[:5])
    assert np.array([intervals.low, intervals.high]) == pytest.approx(np.array(expected), abs=1e-3)


@pytest.mark.parametrize(
    "estimator",
    [TLearner(models=REGRESSOR), NonParamDML(model_final=REGRESSOR, **DML_SETTINGS), CausalForest(inference=False)],
)
def test_estimator_without_inference_provides_no_intervals(estimator):
    assert "intervals" not in ctbench.from_econml(estimator).get_prediction_kinds("effects")


@pytest.mark.parametrize(
    "estimator",
    [
        TLearner(models=CLASSIFIER),
        TLearner(models=[REGRESSOR, make_pipeline(StandardScaler(), CLASSIFIER)]),
        SLearner(overall_model=CLASSIFIER),
        XLearner(models=REGRESSOR, cate_models=CLASSIFIER),
        LinearDML(model_y=CLASSIFIER),
    ],
)
def test_classifier_as_outcome_model_is_rejected(estimator):
    with pytest.raises(ctbench.UsageError, match="−1, 0 and 1"):
        ctbench.from_econml(estimator)


def test_classifier_is_accepted_with_discrete_outcome():
    method = ctbench.from_econml(LinearDML(**DML_SETTINGS | {"model_y": CLASSIFIER, "discrete_outcome": True}))
    assert method.limits.outcomes == ("binary",)
    effects = Model.fit(method(), Sample(X, T, Y > 0, 3)).predict(X).effects
    assert np.corrcoef(effects[:, 1], X[:, 0])[0, 1] > 0.8


@pytest.mark.parametrize("build_estimator", [partial(LinearDML, **DML_SETTINGS), partial(TLearner, models=REGRESSOR)])
def test_category_labels_do_not_change_effects(build_estimator):
    labelled = fit_and_predict(build_estimator(categories=["placebo", "low", "high"]))
    assert labelled.effects == pytest.approx(fit_and_predict(build_estimator()).effects)


def test_pipeline_receives_unscaled_covariates():
    method = ctbench.from_sklearn(make_pipeline(FunctionTransformer(np.log), REGRESSOR))
    outcomes = Model.fit(method(), Sample(np.exp(X), T, X[:, 0] * T, 3)).predict(np.exp(X)).outcomes
    assert outcomes == pytest.approx(np.outer(X[:, 0], range(3)))
