"""`fit`, `predict` and `run --data` on tables with a dose, an instrument or censored times."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from in_process import patch_workers, run_in_process
from setting_tables import (
    DOSE_OPTIONS,
    INSTRUMENT_OPTIONS,
    SETTINGS,
    SURVIVAL_OPTIONS,
    make_dose_table,
    make_instrument_table,
    make_survival_table,
)

import ctbench
from ctbench import UsageError
from ctbench.api.default_methods import RUN_METHODS
from ctbench.api.prediction_files import check_predictions_path
from ctbench.contracts import DoseMethod, DoseSample, InstrumentSample

DOSES, OFFERS = make_dose_table(), make_instrument_table()
NEW_ROWS = pd.DataFrame({"age": [25, 50, 75], "weight": 75.0, "city": "Basel"})


class MoreIsBetter(DoseMethod):
    """The outcome is the dose."""

    def fit(self, train, validation, seed):
        self.grid = train.grid

    def predict_outcomes(self, x):
        return np.tile(self.grid, (len(x), 1))


class HighestDose(DoseMethod):
    def fit(self, train, validation, seed):
        self.policy = np.eye(train.n_arms)[-1]

    def predict_policy(self, x):
        return np.tile(self.policy, (len(x), 1))


def fit_doses(method=MoreIsBetter, table=DOSES, **options):
    return ctbench.fit(method, data=table, covariates="all", trials=0, **DOSE_OPTIONS | options)


@pytest.fixture(scope="module")
def linear_model():
    return fit_doses()


@pytest.mark.slow
def test_default_dose_model_finds_each_best_dose_from_the_command_line():
    DOSES.to_csv("t.csv", index=False)
    NEW_ROWS.to_csv("new.csv", index=False)
    notes = run_in_process("fit --data t.csv --treatment mg --outcome y --dose --covariates all -o m.model").stderr
    assert "no hidden confounding" in notes
    assert ctbench.load_model("m.model").name == "dose_ridge"
    predicted = pd.read_csv(io.StringIO(run_in_process("predict m.model --data new.csv").stdout))
    assert predicted.recommended.to_numpy() == pytest.approx([15, 20, 25], abs=1.5)

    predicted = pd.read_csv(
        io.StringIO(run_in_process("predict m.model --data new.csv --doses 14,26 --doses 20.5").stdout)
    )
    assert predicted.recommended.tolist() == [14, 20.5, 26]
    assert list(predicted)[-3:] == ["outcome_14", "outcome_20.5", "outcome_26"]
    assert predicted.outcome_14.to_numpy() == pytest.approx(50 - 0.05 * (4 - NEW_ROWS.age / 5) ** 2, abs=1)


def test_named_doses_are_interpolated_in_the_order_given(linear_model):
    assert linear_model.predict_outcomes(NEW_ROWS, doses=[30.25, 9]) == pytest.approx(np.tile([30.25, 9], (3, 1)))
    assert linear_model.recommend(NEW_ROWS, doses=12.5).tolist() == [12.5] * 3


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"doses": [10, 60]}, "dose 60 is outside the doses that the training rows support: 8 to 32"),
        ({"doses": [np.nan]}, "dose nan is outside"),
        ({"doses": "low"}, "one or more numbers"),
        ({"doses": []}, "one or more numbers"),
        ({"budget": 0.5}, "need discrete arms"),
        ({"cost": {10: 1}}, "need discrete arms"),
    ],
)
def test_dose_model_refuses_what_does_not_apply(linear_model, keywords, message):
    with pytest.raises(UsageError, match=message):
        linear_model.predict(NEW_ROWS, **keywords)


def test_dose_in_a_gap_is_refused():
    model = fit_doses(table=DOSES.assign(mg=(DOSES.mg + 30).mask(DOSES.index < 100, 0)))
    assert model.recommend(NEW_ROWS, doses=[0, 50]).tolist() == [50] * 3
    with pytest.raises(UsageError, match="dose 20 is not supported"):
        model.recommend(NEW_ROWS, doses=20)


@pytest.mark.parametrize("method", [MoreIsBetter, HighestDose])
def test_recommended_dose_is_one_that_similar_rows_received(method, caplog):
    """At age a, the doses are uniform within 12 of a − 30, and the method prefers the highest of all."""
    model = fit_doses(method, make_dose_table(confounding=1))
    assert "No overlap at" in caplog.text
    assert model.arms[-1] > 50
    assert model.recommend(NEW_ROWS[:2]) == pytest.approx([7, 32], abs=3)
    assert model.predict_policy(NEW_ROWS) @ model.arms == pytest.approx(model.recommend(NEW_ROWS))


def test_randomised_doses_are_all_supported_and_minimize_picks_the_lowest():
    table = DOSES.assign(mg=np.random.default_rng(1).choice([0, 5, 10, 20, 40], len(DOSES)))
    predicted = fit_doses(table=table, minimize=True).predict(table)
    assert set(predicted.recommended) == set(predicted.lowest_supported_dose) == {0}
    assert set(predicted.highest_supported_dose) == {40}


def test_dose_that_the_covariates_determine_needs_extrapolate():
    table = DOSES.assign(mg=DOSES.age / 5 + DOSES.weight / 3)
    with pytest.raises(UsageError, match=r"covariates all but determine the dose.*--extrapolate"):
        fit_doses(table=table)
    assert fit_doses(table=table, extrapolate=True).dose_support


@pytest.mark.parametrize(
    ("method", "table", "options", "message"),
    [
        ("ridge", DOSES, DOSE_OPTIONS, "not for a continuous dose. Omit the method to use dose_ridge"),
        ("ridge", OFFERS, INSTRUMENT_OPTIONS, "Omit the method to use complier_learner"),
        ("dose_ridge", OFFERS, {"treatment": "offer", "outcome": "y"}, "It needs --dose"),
        ("complier_learner", OFFERS, INSTRUMENT_OPTIONS | {"tune_on": "factual"}, "does not apply to an instrument"),
        ("dose_ridge", DOSES, DOSE_OPTIONS | {"dose": DOSES.mg}, "dose must be True or False"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_method_and_options_must_suit_the_setting(method, table, options, message):
    with pytest.raises(UsageError, match=message):
        ctbench.fit(method, data=table, covariates="age", **options)


def test_doses_are_refused_by_a_model_of_arms():
    model = ctbench.fit("ridge", data=OFFERS, treatment="offer", outcome="y", covariates="age", trials=0)
    with pytest.raises(UsageError, match="fitted with --dose"):
        model.predict(NEW_ROWS, doses=[1])


@pytest.mark.slow
def test_tuned_instrument_model_predicts_the_compliers_effect_despite_hidden_confounding():
    table = make_instrument_table(1500)
    model = ctbench.fit(x=table[["age"]], t=table.joined, y=table.y, instrument=table.offer, trials=2)
    predicted = model.predict(NEW_ROWS)
    assert model.name == "complier_learner"
    assert predicted.effect_yes.to_numpy() == pytest.approx([-2.5, 0, 2.5], abs=0.8)
    assert predicted.recommended[[0, 2]].tolist() == ["no", "yes"]
    assert model.recommend(NEW_ROWS, cost={"yes": 5}).tolist() == ["no"] * 3


def test_weak_instrument_gets_a_warning(caplog):
    options = INSTRUMENT_OPTIONS | {"covariates": "all", "trials": 0}
    ctbench.fit("two_stage_least_squares", data=OFFERS, **options)
    assert "first-stage F" not in caplog.text
    ctbench.fit("two_stage_least_squares", data=make_instrument_table(strength=0), **options)
    assert "first-stage F" in caplog.text


def test_instrument_that_a_covariate_determines_is_refused():
    table = OFFERS.assign(offer=OFFERS.age > 50)
    with pytest.raises(UsageError, match="hardly ever got one of the instrument's values"):
        ctbench.fit(data=table, covariates="age", **INSTRUMENT_OPTIONS)


@pytest.mark.slow
def test_survival_model_recommends_by_restricted_mean_survival_time():
    model = ctbench.fit("cox_t_learner", data=make_survival_table(1000), covariates="all", trials=2, **SURVIVAL_OPTIONS)
    mean_times = 250 * np.exp((NEW_ROWS.age - 50) / 15)
    predicted = model.predict(NEW_ROWS)
    assert predicted.outcome_drug.to_numpy() == pytest.approx(mean_times * -np.expm1(-300 / mean_times), abs=20)
    assert predicted.recommended[[0, 2]].tolist() == ["placebo", "drug"]


@pytest.mark.slow
@pytest.mark.parametrize("sample_type", [DoseSample, InstrumentSample], ids=lambda sample_type: sample_type.SETTING)
def test_run_scores_the_default_methods_of_the_setting(sample_type):
    make_table, options = SETTINGS[sample_type]
    table = make_table()
    with patch_workers():
        results = ctbench.run(data=table, covariates="all", draws=1, trials=0, jobs=1, predictions="p.csv", **options)
    predictions = pd.read_csv("p.csv")
    check_predictions_path(Path("p.csv"), inputs=[])  # a second run may overwrite it
    assert not results.skipped
    assert set(predictions.method) == set(RUN_METHODS[sample_type])
    assert predictions.observed.tolist() == table.y[predictions.row - 1].tolist()


@pytest.mark.slow
def test_report_on_doses_states_overlap_and_assumption():
    DOSES.to_csv("t.csv", index=False)
    options = "--treatment mg --outcome y --dose --covariates all -m dose_unadjusted --draws 1 --jobs 1 --report r.html"
    run_in_process("run --data t.csv", options)
    page = Path("r.html").read_text()
    assert "of the variance in the dose" in page
    assert "no hidden confounding" in page
