"""Right-censored outcomes are detected, validated and completed without leakage."""

import numpy as np
import pandas as pd
import pytest

from ctbench import UsageError
from ctbench.tables.options import TableOptions
from ctbench.tables.preprocessing import prepare_study


def simulate_trial(n=400):
    rng = np.random.default_rng(0)
    event_times, censoring_times = rng.exponential(300, n), rng.uniform(100, 700, n)
    table = pd.DataFrame({"age": rng.integers(30, 80, n), "arm": rng.choice(["placebo", "drug"], n)})
    has_event = event_times <= censoring_times
    return table.assign(time=np.minimum(event_times, censoring_times).round(), status=has_event.astype(int))


def prepare_table(table, outcome="time", **options):
    return prepare_study(table, TableOptions("arm", outcome, **{"covariates": ["age"]} | options))


@pytest.mark.parametrize("outcome", ["time", "status"])
def test_undeclared_time_and_event_columns_are_rejected(outcome):
    with pytest.raises(UsageError, match="Pass --outcome time --event status --horizon T"):
        prepare_table(simulate_trial(), outcome)
    assert prepare_table(simulate_trial(), outcome, event="none").censoring is None


def test_event_indicator_is_detected_from_administrative_censoring():
    table = simulate_trial()
    table = table.assign(weeks=np.minimum(table.time // 7, 30), arrest=table.time < 210)
    with pytest.raises(UsageError, match="'weeks' and 'arrest' look like a time and an event"):
        prepare_table(table.drop(columns=["time", "status"]), "weeks")


def test_length_of_stay_beside_an_unrelated_status_is_uncensored():
    table = simulate_trial().rename(columns={"time": "days", "status": "marital_status"})
    assert len(prepare_table(table, "days").y) == 400


def test_yes_no_event_is_parsed_and_is_not_a_covariate():
    table = simulate_trial().assign(status=lambda rows: rows.status.map({0: "no", 1: "Yes"}))
    study = prepare_table(table, event="status", horizon=365, covariates=["all"])
    assert list(study.covariates) == ["age"]
    assert (
        study.censoring.is_censored.tolist()
        == ((simulate_trial().status == 0) & (simulate_trial().time < 365)).tolist()
    )


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"event": "status"}, r"needs --horizon.* --horizon \d+"),
        ({}, {"horizon": 365}, "--horizon needs --event"),
        ({}, {"event": "status", "horizon": 2000}, "Choose an earlier horizon"),
        ({"time": lambda rows: rows.time + 10}, {"event": "status", "horizon": 5}, "No event comes before"),
        ({"status": lambda rows: rows.status + 1}, {"event": "status", "horizon": 365}, "holds '2'"),
        ({"status": lambda rows: rows.status.mask(rows.index == 4)}, {"event": "status", "horizon": 365}, "row 5"),
        ({"time": lambda rows: rows.time - 50}, {"event": "status", "horizon": 365}, "cannot be negative"),
    ],
)
def test_invalid_times_events_and_horizons_are_rejected(changes, options, message):
    with pytest.raises(UsageError, match=message):
        prepare_table(simulate_trial().assign(**changes), **options)


def test_horizon_beyond_the_follow_up_of_a_subgroup_is_rejected():
    table = simulate_trial(1500)
    ends_early = (table.age > 55) & (table.time > 60)
    table = table.assign(
        time=table.time.mask(ends_early, 60), status=table.status.mask(ends_early, 0), old=table.age > 55
    )
    with pytest.raises(UsageError, match="would survive past the follow-up of rows with similar covariates"):
        prepare_table(table, event="status", horizon=365, covariates=["old"])


@pytest.mark.slow
def test_training_pseudo_outcomes_do_not_depend_on_test_rows():
    study = prepare_table(simulate_trial(), event="status", horizon=365)
    changed_table = simulate_trial().assign(time=lambda rows: rows.time.where(study.parts < 2, rows.time // 2))
    changed_study = prepare_table(changed_table, event="status", horizon=365)
    assert changed_study.build_fold(2).train.y == pytest.approx(study.build_fold(2).train.y)
    assert changed_study.build_fold(2).test.y != pytest.approx(study.build_fold(2).test.y)
