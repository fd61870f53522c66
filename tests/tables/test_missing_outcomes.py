"""Missing outcomes are modelled, read as 0 or dropped."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ctbench
from ctbench import UsageError
from ctbench.tables.options import TableOptions
from ctbench.tables.preprocessing import prepare_study
from support import analyze_table, covers_value


def simulate_attrition(row_count=2000, binary=False):
    """Treated rows with high severity drop out, and gain most. The ATE is 1, or 0.2 if `binary`, with a ratio of 2."""
    rng = np.random.default_rng(0)
    severity, arm = rng.uniform(-1, 1, row_count), rng.integers(2, size=row_count)
    if binary:
        y = rng.binomial(1, 0.2 + arm * (0.2 + 0.4 * severity)).astype(float)
    else:
        y = arm * (1 + 3 * severity) + rng.normal(size=row_count)
    y[rng.random(row_count) < arm * expit(2 * severity - 0.5)] = np.nan
    return pd.DataFrame({"severity": severity, "arm": arm, "y": y})


@pytest.mark.slow
def test_attrition_is_adjusted_for_by_default(analyze_csv):
    table = simulate_attrition()
    result = analyze_table(table)
    (effect,) = result["effects"]
    assert (covers_value(effect, 1), result["rows"]) == (True, 2000)
    assert effect["unadjusted"] == pytest.approx(table.groupby("arm").y.mean().diff().iloc[1])
    assert [arm["missing_outcomes"] for arm in result["checks"]["arms"]] == [0, table.y.isna().sum()]
    assert covers_value(analyze_csv(table, "--propensity 0.5")["effects"][0], 1)


@pytest.mark.slow
def test_drop_mode_equals_complete_case_analysis(analyze_csv):
    table = simulate_attrition(200)
    effects = analyze_csv(table.round(6), "--missing-outcomes drop")["effects"]
    assert effects[0]["estimate"] == pytest.approx(analyze_table(table.round(6).dropna())["effects"][0]["estimate"])


@pytest.mark.slow
def test_binary_outcome_keeps_its_risk_ratio():
    (effect,) = analyze_table(simulate_attrition(3000, binary=True))["effects"]
    assert covers_value(effect, 0.2)
    assert covers_value(effect["risk_ratio"], 2)


@pytest.mark.slow
def test_binary_outcome_keeps_its_bounds():
    table = simulate_attrition(300, binary=True)
    table["y"] = table.y.mask(table.arm == 0, table.index == table.index[table.arm == 0][0]).astype(float)
    assert analyze_table(table)["means"][0]["low"] == 0


@pytest.mark.slow
def test_methods_learn_from_outcomes_of_the_original_kind():
    table = simulate_attrition(binary=True)
    train = prepare_study(table, TableOptions("arm", "y", ["all"])).build_fold(4).train
    assert train.outcome_kind == "binary"
    assert train.y[train.t == 1].mean() == pytest.approx(0.4, abs=0.05)


@pytest.mark.slow
def test_fit_and_run_target_all_rows():
    options = {"data": simulate_attrition(), "treatment": "arm", "outcome": "y", "covariates": "all", "trials": 0}
    effects = ctbench.fit("average", **options).predict_effects(np.zeros((1, 1)))
    assert effects[0, 0] == pytest.approx(1, abs=0.2)
    records = ctbench.run("average", jobs=1, progress=False, **options).records
    assert np.mean([record.metrics["value_dr"] for record in records]) == pytest.approx(1, abs=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("binary", [False, True])
def test_training_outcomes_do_not_depend_on_held_out_outcomes(binary):
    table, options = simulate_attrition(300, binary=binary), TableOptions("arm", "y", ["all"])
    study = prepare_study(table, options)
    changed_study = prepare_study(table.assign(y=table.y.where(study.parts < 2, 1 - table.y)), options)
    assert changed_study.build_fold(2).train.y == pytest.approx(study.build_fold(2).train.y)
    assert changed_study.build_fold(2).test.y != pytest.approx(study.build_fold(2).test.y)


@pytest.mark.slow
def test_missing_survival_times_are_adjusted_for():
    rng = np.random.default_rng(0)
    frail, arm = rng.integers(2, size=2000), rng.integers(2, size=2000)
    times = rng.exponential(np.where(frail, 3, 10))
    table = pd.DataFrame({"frail": frail, "arm": arm, "y": np.minimum(times, 8), "event": (times < 8) * 1.0})
    table.loc[rng.random(2000) < 0.6 * frail * arm, ["y", "event"]] = np.nan
    expected_mean = np.mean([scale * (1 - np.exp(-5 / scale)) for scale in (3, 10)])
    assert covers_value(analyze_table(table, event="event", horizon=5)["means"][1], expected_mean)


@pytest.mark.slow
def test_subgroup_without_any_outcome_is_rejected():
    table = simulate_attrition(600).assign(withdrew=lambda rows: rows.y.isna())
    with pytest.raises(UsageError, match=r"(?s)almost never have an outcome.*missing_outcomes='drop'"):
        analyze_table(table, covariates="severity,withdrew")


def test_zero_mode_leaves_missing_codes_missing():
    table = simulate_attrition(200).fillna({"y": 5})
    table["y"] = table.y.mask(table.index < 10).mask(table.index >= 195, -99)
    y = prepare_study(table, TableOptions("arm", "y", ["all"], missing=["-99"], missing_outcomes="zero")).y
    assert ((y[:10] == 0).all(), np.flatnonzero(np.isnan(y)).tolist()) == (True, [195, 196, 197, 198, 199])
