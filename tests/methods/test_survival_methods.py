"""The methods that read times and events."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.duration.hazard_regression import PHReg

import ctbench
from ctbench.contracts import Model
from ctbench.methods.boosted_hazards import BoostedHazards
from ctbench.methods.cox_s_learner import CoxSLearner
from ctbench.methods.cox_t_learner import CoxTLearner
from ctbench.methods.hazards.cox import fit_cox
from ctbench.methods.hazards.curves import HazardPeriods


def simulate_sample(row_count, compute_log_hazards, seed=0):
    """Return rows with exponential times at the log hazards `compute_log_hazards(x)` (n × 2), and their RMST."""
    rng = np.random.default_rng(seed)
    x, t = rng.normal(size=(row_count, 3)), rng.integers(2, size=row_count)
    hazards = np.exp(compute_log_hazards(x))
    times, censoring_times = rng.exponential(1 / hazards[np.arange(row_count), t]), rng.exponential(2, row_count)
    fields = {"time": np.minimum(times, censoring_times), "event": times <= censoring_times, "horizon": 1.0}
    return ctbench.SurvivalSample(x, t, np.zeros(row_count), 2, **fields), -np.expm1(-hazards) / hazards


def compute_linear_log_hazards(x):
    return 0.6 * np.column_stack([x[:, 0], x[:, 0] + x[:, 1] - 1])


def compute_error(method, rows, truth):
    return np.sqrt(np.mean((Model.fit(method, rows).predict(rows.x).outcomes - truth) ** 2))


@settings(max_examples=6)
@given(st.integers(0, 1000), st.sampled_from([0, 1, 8]))
def test_cox_coefficients_match_statsmodels_with_and_without_ties(seed, decimals):
    rows = simulate_sample(80, compute_linear_log_hazards, seed)[0]
    time = 1 + rows.time.round(decimals)
    expected = PHReg(time, rows.x, rows.event, ties="efron").fit().params
    assert fit_cox(rows.x, time, rows.event, np.ones(80), [(3, 0.0)]).coefficients == pytest.approx(expected, abs=1e-4)


def test_cox_baseline_without_ties_matches_statsmodels():
    rows = simulate_sample(100, compute_linear_log_hazards)[0]
    fit = fit_cox(rows.x, rows.time, rows.event, np.ones(100), [(3, 0.0)])
    ((times, hazards_before, _),) = PHReg(rows.time, rows.x, rows.event).fit().baseline_cumulative_hazard
    assert fit.event_times == pytest.approx(times)
    assert fit.baseline[:-1] == pytest.approx(hazards_before, rel=1e-3, abs=1e-9)


def test_weighted_cox_model_recovers_the_population_of_an_outcome_dependent_sample():
    rows = simulate_sample(6000, compute_linear_log_hazards)[0]
    rows = rows.take(rows.t == 0)
    probabilities = np.where((rows.time < 0.5) & (rows.x[:, 0] > 0), 0.25, 1)
    is_sampled = np.random.default_rng(1).random(len(rows)) < probabilities
    arrays = rows.x[is_sampled], rows.time[is_sampled], rows.event[is_sampled]
    assert fit_cox(*arrays, 1 / probabilities[is_sampled], [(3, 0.0)]).coefficients[0] == pytest.approx(0.6, abs=0.08)
    assert fit_cox(*arrays, np.ones(is_sampled.sum()), [(3, 0.0)]).coefficients[0] < 0.4


def test_marginal_likelihood_shrinks_only_the_block_without_signal():
    rows = simulate_sample(600, lambda x: x[:, [0, 0]])[0]
    x = np.hstack([rows.x[:, :1], np.random.default_rng(1).normal(size=(600, 20))])
    free, selected = (
        fit_cox(x, rows.time, rows.event, np.ones(600), [(1, value), (20, value)]) for value in (0.0, None)
    )
    assert selected.coefficients[0] == pytest.approx(1, abs=0.12)
    assert np.linalg.norm(selected.coefficients[1:]) < 0.5 * np.linalg.norm(free.coefficients[1:])


@given(st.floats(-3, 3), st.floats(-3, 3))
def test_periods_integrate_a_piecewise_constant_hazard(first, second):
    times = np.arange(1, 3001) / 1000
    periods = HazardPeriods.from_baseline(times, np.append(0, times), np.array([0.5, 2.0]), "rmst")
    rates, log_ratios = np.exp([first, second]), np.array([[first, second]])
    areas = -np.expm1(-rates * [0.5, 1.5]) / rates
    assert periods.predict_target(log_ratios) == pytest.approx(areas[0] + np.exp(-rates[0] / 2) * areas[1], abs=2e-3)
    assert replace(periods, target="survival").predict_target(log_ratios) == pytest.approx(np.exp(-rates @ [0.5, 1.5]))


@pytest.mark.parametrize("method", [CoxSLearner, CoxTLearner])
def test_cox_learners_recover_each_rows_rmst(method):
    assert compute_error(method(), *simulate_sample(3000, compute_linear_log_hazards)) < 0.02


def test_boosting_learns_what_a_cox_model_cannot():
    rows, truth = simulate_sample(2000, lambda x: np.column_stack([np.abs(x[:, 0]) - 1, x[:, 1] ** 2 / 2 - 1]))
    assert compute_error(BoostedHazards(), rows, truth) < 0.6 * compute_error(CoxSLearner(), rows, truth)


@pytest.mark.parametrize("method", [CoxSLearner, CoxTLearner, BoostedHazards])
@pytest.mark.parametrize("eventless_arms", [[1], [0, 1]])
def test_arm_without_events_is_predicted_to_survive(method, eventless_arms):
    rows = simulate_sample(200, compute_linear_log_hazards)[0]
    rows = replace(rows, event=rows.event & ~np.isin(rows.t, eventless_arms))
    assert Model.fit(method(), rows).predict(rows.x).outcomes[:, 1].mean() == pytest.approx(1, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cox_s_learner", "cox_t_learner", "boosted_hazards", "ipcw_r_learner"])
def test_model_of_a_censored_table_is_stored_as_data(name):
    rows = simulate_sample(150, compute_linear_log_hazards)[0]
    table = pd.DataFrame(rows.x).add_prefix("x").assign(arm=rows.t, time=rows.time, died=rows.event)
    options = {"treatment": "arm", "outcome": "time", "event": "died", "horizon": 1, "covariates": "all", "trials": 0}
    model = ctbench.fit(name, data=table, **options)
    model.save("fitted.model")
    pd.testing.assert_frame_equal(ctbench.load_model("fitted.model").predict(table), model.predict(table))
