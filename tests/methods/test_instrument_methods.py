"""The methods that use an instrument, against their libraries and on tables with a hidden confounder."""

from dataclasses import replace

import numpy as np
import pytest
from instrument_tables import COLUMNS, generate_sample, generate_table
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeCV
from statsmodels.sandbox.regression.gmm import IV2SLS

import ctbench
from ctbench.contracts import Model
from ctbench.methods.complier_average import ComplierAverage
from ctbench.methods.complier_learner import ComplierLearner
from ctbench.methods.two_stage_least_squares import TwoStageLeastSquares

YOUNG_AND_OLD = np.array([[30.0, 0.0], [60.0, 0.0]])


def fit_and_predict(method, sample, x=YOUNG_AND_OLD):
    return Model.fit(method, sample).predict(x).effects[:, 0]


@pytest.mark.parametrize("term_count", [1, 3])
def test_unpenalised_two_stage_least_squares_equals_statsmodels(term_count):
    sample = generate_sample(300, old_effect=0.0)
    controls = np.column_stack([np.ones(300), sample.x])
    exogenous, instruments = (
        np.hstack([values[:, None] * controls[:, :term_count], controls]) for values in (sample.t, sample.instrument)
    )
    expected = controls[:, :term_count] @ IV2SLS(sample.y, exogenous, instruments).fit().params[:term_count]
    method = TwoStageLeastSquares(penalty=0, interactions=term_count > 1)
    assert fit_and_predict(method, sample, sample.x) == pytest.approx(expected, abs=1e-4)


def test_two_stage_least_squares_treats_a_weight_as_repeated_rows():
    sample, counts, method = generate_sample(200), np.arange(200) % 3 + 1, TwoStageLeastSquares(penalty=0)
    expected = fit_and_predict(method, sample.take(np.repeat(np.arange(200), counts)))
    assert fit_and_predict(method, replace(sample, weights=1.0 * counts)) == pytest.approx(expected, abs=1e-4)


def test_complier_average_removes_the_bias_of_the_hidden_confounder():
    sample = generate_sample(1500)
    assert sample.y[sample.t == 1].mean() - sample.y[sample.t == 0].mean() > 2.8
    assert fit_and_predict(ComplierAverage(), sample) == pytest.approx(2, abs=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("is_reversed", [False, True])
def test_complier_learner_finds_a_step_however_the_instrument_is_coded(is_reversed):
    sample = generate_sample(1500, young_effect=3.0, old_effect=-1.0)
    sample = replace(sample, instrument=sample.instrument ^ is_reversed)
    assert fit_and_predict(ComplierLearner(), sample) == pytest.approx([3, -1], abs=0.5)


@pytest.mark.slow
def test_shared_first_stage_gives_what_econml_gives_with_the_same_final_model():
    from ctbench.methods.dmliv import DMLIV
    from ctbench.methods.trees import instruments

    sample, method, recorded_splits = generate_sample(200, old_effect=0.0), DMLIV(final="linear"), []

    def build_estimator(*arguments):
        recorded_splits.append(arguments[-1])
        return DMLIV.build_estimator(*arguments)

    method.build_estimator = build_estimator
    effects = fit_and_predict(method, sample, sample.x)
    x, y = method.scaler.apply(sample.x).round(6), method.outcome_scaler.apply(sample.y)
    # EconML's weights are not scaled to a mean of 1, so the penalty that ours selected is scaled instead.
    recorder = DMLIV.build_estimator(0, False, instruments.FinalStageRecorder(), recorded_splits[0])
    weights = recorder.fit(y, sample.t, Z=sample.instrument, X=x).model_final_.final_stage_.weights
    estimator = DMLIV.build_estimator(0, False, RidgeCV([method.model.alpha_ * weights.mean()]), recorded_splits[0])
    expected = sample.y.std() * estimator.fit(y, sample.t, Z=sample.instrument, X=x).effect(x)
    assert effects == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("spec", ["complier_learner", "dmliv", "instrumental_forest:trees=8"])
def test_model_file_holds_only_data(spec):
    table = generate_table(80)
    model = ctbench.fit(spec, data=table, **COLUMNS)
    model.save("offer.model")
    assert ctbench.load_model("offer.model").predict_effects(table) == pytest.approx(model.predict_effects(table))


@pytest.mark.slow
def test_from_econml_passes_the_instrument_to_estimators_that_need_it():
    from econml.dml import LinearDML
    from econml.grf import CausalIVForest
    from econml.iv.dml import OrthoIV

    models = {"model_y_xw": LinearRegression(), "model_t_xw": LogisticRegression(), "model_z_xw": LogisticRegression()}
    for estimator in (OrthoIV(**models), CausalIVForest(20, min_samples_leaf=50, n_jobs=1)):
        method = ctbench.from_econml(estimator)
        assert method.sample_type is ctbench.InstrumentSample
        assert fit_and_predict(method(), generate_sample(1500)).mean() == pytest.approx(2, abs=0.4)
    assert ctbench.from_econml(LinearDML()).sample_type is ctbench.Sample
