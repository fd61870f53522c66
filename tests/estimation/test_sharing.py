"""The cache of computations that fits on equal rows share."""

import time
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

import ctbench
from ctbench.contracts import Model, Sample
from ctbench.estimation import cross_fitting, nuisance
from ctbench.estimation.sharing import get_reused_seconds, share_between_fits, start_timing_period
from ctbench.registry import METHOD, resolve_specs

ROWS = Sample(np.arange(12.0).reshape(6, 2), np.arange(6) % 2, np.arange(6.0), 2)
CHANGED_FIELDS = {
    "x": ROWS.x[::-1],
    "t": 1 - ROWS.t,
    "y": ROWS.y + 1e-12,
    "n_arms": 3,
    "maximize": False,
    "propensity": np.full((6, 2), 0.5),
    "clusters": np.arange(6),
    "weights": np.ones(6),
}


def create_counted_function():
    calls = []

    @share_between_fits()
    def get_outcomes(sample, seed):
        calls.append(seed)
        return sample.y

    return get_outcomes, calls


@pytest.mark.parametrize("field", CHANGED_FIELDS)
def test_result_is_reused_only_for_equal_rows_and_settings(field):
    get_outcomes, calls = create_counted_function()
    get_outcomes(ROWS, 0)
    get_outcomes(ROWS.take(np.arange(6)), 0)
    assert calls == [0]
    get_outcomes(replace(ROWS, **{field: CHANGED_FIELDS[field]}), 0)
    get_outcomes(ROWS, 1)
    assert calls == [0, 0, 1]


def test_mutating_a_result_does_not_change_the_cache():
    get_outcomes, rows = create_counted_function()[0], ROWS.take(np.arange(6))
    get_outcomes(rows, 0)[:] = -1
    rows.y[:] = -2
    assert get_outcomes(ROWS, 0).tolist() == [0, 1, 2, 3, 4, 5]


def test_reused_work_counts_once_in_each_timing_period(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "process_time", lambda: clock[0])

    @share_between_fits()
    def take_seven_seconds(sample):
        clock[0] += 7

    reused_seconds = []
    for _ in range(3):
        start_timing_period()
        start = get_reused_seconds()
        take_seven_seconds(ROWS)
        take_seven_seconds(ROWS)
        reused_seconds.append(get_reused_seconds() - start)
    assert reused_seconds == pytest.approx([0, 7, 7])


@pytest.mark.slow
def test_methods_share_nuisance_fits_without_changing_their_predictions(monkeypatch):
    rows, fit_spy = ctbench.load("synthetic:n=203:d=2", 77).train, Mock(wraps=nuisance.fit_outcome_model)
    monkeypatch.setattr(nuisance, "fit_outcome_model", fit_spy)

    def predict_effects(spec):
        return Model.fit(resolve_specs(spec, METHOD)[0].build(), rows, seed=3).predict(rows.x).effects

    expected = predict_effects("r_learner")
    for spec in ("dr_learner", "causal_forest:trees=8"):
        predict_effects(spec)
    assert np.array_equal(predict_effects("r_learner"), expected)
    assert fit_spy.call_count == cross_fitting.FOLD_COUNT
