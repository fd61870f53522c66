"""The curves, risk differences and competing events of `analyze --event`."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight

import ctbench
from ctbench import UsageError
from ctbench.tables.options import TableOptions
from ctbench.tables.preprocessing import prepare_study

OPTIONS = {
    "treatment": "arm",
    "outcome": "time",
    "event": "status",
    "horizon": 10,
    "methods": "constant",
    "progress": False,
}


def simulate_trial(row_count=400):
    """Return a trial in whole months, whose arm 1 keeps the event's hazard and quadruples the competing one."""
    rng = np.random.default_rng(0)
    arm = np.arange(row_count) % 2
    latent_times = np.ceil(rng.exponential(np.column_stack([np.full((row_count, 2), [20, 12]), 40 - 30 * arm])))
    order = [1, 2, 0]  # an event that is tied with censoring comes first
    status = np.take(order, latent_times[:, order].argmin(axis=1))
    return pd.DataFrame(
        {"x": rng.normal(size=row_count), "arm": arm, "time": latent_times.min(axis=1), "status": status}
    )


def prepare_table(table, event="status", competing_event=()):
    options = TableOptions("arm", "time", ["x"], event=event, horizon=10, competing_event=competing_event)
    return prepare_study(table, options, skip_leakage_checks=True, seed=0)


@pytest.fixture(scope="module")
def competing_analysis():
    return ctbench.analyze(simulate_trial(), covariates="x", competing_event=2, **OPTIONS)


@pytest.mark.slow
@pytest.mark.parametrize("arm", [0, 1])
def test_curves_in_a_trial_match_aalen_johansen_and_kaplan_meier(competing_analysis, arm):
    rows = simulate_trial().query("arm == @arm")
    rows = rows.assign(status=rows.status.where(rows.time <= 10, 0))
    reference, content = CumIncidenceRight(rows.time, rows.status), competing_analysis.to_dict()
    curves = competing_analysis.to_frame("cumulative_incidence").query("arm == @arm")
    for cause, risks, errors in zip(["event", "competing"], reference.cinc, reference.cinc_se, strict=True):
        curve = curves[curves.cause == cause]
        assert curve.time.tolist() == reference.times[:10].tolist()
        assert curve.estimate.to_numpy() == pytest.approx(risks[:10], abs=0.008)
        assert curve.standard_error.iloc[-1] == pytest.approx(errors[9], rel=0.2)
    survival = competing_analysis.to_frame("survival").query("arm == @arm").estimate
    assert survival.to_numpy() == pytest.approx(SurvfuncRight(rows.time, rows.status > 0).surv_prob[:10], abs=0.008)
    assert content["means"][arm]["time_lost"]["estimate"] == pytest.approx(reference.cinc[0][:9].sum(), abs=0.06)


@pytest.mark.slow
def test_every_output_reports_the_competing_event(competing_analysis):
    content = json.loads(json.dumps(competing_analysis.to_dict(), allow_nan=False))
    (effect,), (control, treated) = content["effects"], content["means"]
    assert effect["risk_difference"]["estimate"] == pytest.approx(
        treated["risk"]["estimate"] - control["risk"]["estimate"]
    )
    assert effect["risk_difference"]["high"] < 0 < effect["competing_risk_difference"]["low"]
    assert (effect["time_lost"]["low"], content["competing_events"]) == (-effect["high"], [2])
    assert competing_analysis.to_frame().risk_difference_estimate[0] == effect["risk_difference"]["estimate"]
    assert any("competing event is more likely with arm = 1" in warning for warning in content["warnings"])
    assert "Time lost to the event" in str(competing_analysis)
    panels = competing_analysis.plot("cumulative_incidence").axes
    assert panels[1].lines[1].get_ydata()[-1] == pytest.approx(100 * treated["competing_risk"]["estimate"])


@pytest.mark.slow
def test_risk_difference_follows_the_estimand_with_weights_and_missing_times():
    rng, n = np.random.default_rng(0), 4000
    x, is_oversampled = rng.integers(2, size=(2, n))
    arm = (rng.random(n) < 0.15 + 0.65 * x).astype(int)
    hazards = 0.04 * np.exp(np.column_stack([x, x - 2.5 * x * (1 - is_oversampled)]))
    times, censoring_times = rng.exponential(1 / hazards[np.arange(n), arm]), rng.exponential(40 - 25 * x)
    time = np.where(rng.random(n) < expit(2 * x - 3), np.nan, np.minimum(times, censoring_times))
    table = pd.DataFrame(
        {"x": x, "arm": arm, "time": time, "status": times <= censoring_times, "w": 3.5 - 2.3 * is_oversampled}
    )
    options = {"covariates": "x", "weights": "w", "missing_outcomes": "adjust", "estimand": "att"}
    content = ctbench.analyze(table, **options, **OPTIONS).to_dict()

    differences, estimate = -np.diff(np.exp(-10 * hazards))[:, 0], content["effects"][0]["risk_difference"]
    assert estimate["low"] < np.average(differences, weights=arm * table.w) < estimate["high"]
    assert estimate["high"] < min(np.average(differences, weights=weights) for weights in (arm, table.w))
    survival = [point["estimate"] for point in content["survival"] if point["arm"] == 1]
    assert survival == sorted(survival, reverse=True)
    assert survival[-1] == pytest.approx(1 - content["means"][1]["risk"]["estimate"])


@pytest.mark.parametrize(
    ("labels", "event", "competing_event"),
    [
        (["censored", "relapse", "death"], "status=relapse", ["Death"]),
        (["alive", "dead", "transplant"], "status", ["transplant"]),
        (["no", "yes", "other"], "status", ["other"]),
        ([1, 3, 0], "status=3", [0]),
    ],
)
def test_codings_of_a_competing_event_are_equivalent_in_any_row_order(labels, event, competing_event):
    table = simulate_trial(60).assign(x=np.arange(60) % 3)
    expected = prepare_table(table, competing_event=["2"])
    study = prepare_table(table.assign(status=np.take(labels, table.status))[::-1], event, competing_event)
    assert np.array_equal(study.censoring.causes, expected.censoring.causes)
    assert np.array_equal(study.pseudo_outcomes.scoring, expected.pseudo_outcomes.scoring)


def test_several_values_can_compete():
    table = simulate_trial(60)
    study = prepare_table(
        table.assign(status=table.status + (table.status == 2) * table.arm), competing_event=["2", "3"]
    )
    assert np.bincount(study.censoring.causes).tolist() == np.bincount(table.status).tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "holds '2'.* --competing-event VALUE"),
        ({"competing_event": 3}, "column 'status'.*3"),
        ({"competing_event": 1}, "holds '2'.* --event status=VALUE"),
        ({"competing_event": 2, "event": "status=2"}, "cannot also be a --competing-event"),
        ({"competing_event": 2, "event": None, "horizon": None}, "--competing-event needs --event"),
        ({"competing_event": 2, "methods": "cox_t_learner"}, "cox_t_learner does not apply"),
    ],
)
def test_invalid_competing_events_are_rejected(options, message):
    with pytest.raises(UsageError, match=message):
        ctbench.analyze(simulate_trial(60), covariates="x", **OPTIONS | options)
