"""An ambiguous table raises an error that suggests a command, and that command gives the correct result."""

import json

import numpy as np
import pandas as pd
import pytest

from ctbench import UsageError
from ctbench.tables.options import TableOptions
from ctbench.tables.preprocessing import prepare_study
from support import analyze_table, covers_value

COMMAND = "analyze --data t.csv --treatment arm --outcome y --covariates x -m constant --json"


def simulate_arms(effects, row_count=450):
    rng = np.random.default_rng(0)
    arms = pd.Series(rng.choice(list(effects), row_count))
    return pd.DataFrame(
        {"x": rng.normal(size=row_count), "arm": arms, "y": arms.map(effects) + rng.normal(size=row_count)}
    )


@pytest.fixture
def run_suggested_command(run_cli, get_cli_error):
    """A function that expects `COMMAND` to fail on a table, and returns the result of the command that it suggests."""

    def analyze(table, options=""):
        table.to_csv("t.csv", index=False)
        return json.loads(run_cli(get_cli_error(f"{COMMAND} {options}").splitlines()[-1]).out)

    return analyze


@pytest.mark.slow
def test_blank_arm_can_be_the_control(run_suggested_command):
    table = simulate_arms({"": 0, "coupon": -1, "call": -2})
    result = run_suggested_command(table)
    assert (result["control"], result["best_arm"], result["rows"]) == ("blank", "blank", 450)
    with pytest.raises(UsageError, match="control='blank'"):
        analyze_table(table.replace({"": None}), missing="NA")
    assert analyze_table(table, missing={"arm": "blank"})["rows"] == (table.arm != "").sum()


def test_small_blank_holdout_is_not_dropped():
    table = simulate_arms({"coupon": 1, "call": 2}).assign(arm=lambda rows: rows.arm.mask(rows.index < 20))
    with pytest.raises(UsageError, match="is empty in 20 rows"):
        analyze_table(table)
    assert len(prepare_study(table.replace({"call": "placebo"}), TableOptions("arm", "y", ["x"])).y) == 430


@pytest.mark.slow
def test_na_can_be_an_arm_beside_missing_numbers(run_suggested_command):
    table = simulate_arms({"saline": 0, "adrenaline": 1, "NA": 3})
    table["x"] = table.x.astype(str).mask(table.index == 7, "NA")
    assert run_suggested_command(table, "--control saline")["best_arm"] == "NA"
    with pytest.raises(UsageError, match="arm=none"):
        analyze_table(table)


@pytest.mark.slow
def test_censoring_indicator_is_not_read_as_the_event(run_suggested_command):
    rng = np.random.default_rng(0)
    table = simulate_arms({"control": 0, "drug": 0}, 900)
    times, censoring_times = rng.exponential(np.where(table.arm == "drug", 8, 4)), rng.uniform(1, 15, 900)
    table = table.assign(y=np.minimum(times, censoring_times), CNSR=(times > censoring_times) * rng.integers(1, 3, 900))
    (effect,) = run_suggested_command(table, "--event CNSR --horizon 6")["effects"]
    assert covers_value(effect, 8 * (1 - np.exp(-6 / 8)) - 4 * (1 - np.exp(-6 / 4)))
    with pytest.raises(UsageError, match="event='CNSR=0'"):
        analyze_table(table, event="CNSR", horizon=6)


@pytest.mark.slow
def test_blank_amounts_can_be_zeros(run_suggested_command):
    rng = np.random.default_rng(0)
    table = simulate_arms({"control": 0, "offer": 0}, 1500)
    has_bought = rng.random(1500) < np.where(table.arm == "offer", 0.3, 0.1)
    table["y"] = np.where(has_bought, rng.uniform(10, 30, 1500), np.nan)
    assert covers_value(run_suggested_command(table)["effects"][0], 4)
    with pytest.raises(UsageError, match="missing_outcomes='zero'"):
        analyze_table(table)


@pytest.mark.parametrize(("outcome", "is_ambiguous"), [("revenue", True), ("pressure", False)])
def test_minority_of_blank_outcomes_is_ambiguous_only_for_amounts(outcome, is_ambiguous):
    table = simulate_arms({"control": 100, "drug": 90}).assign(y=lambda rows: rows.y.mask(rows.index < 90))
    arguments = table.rename(columns={"y": outcome}), TableOptions("arm", outcome, ["x"])
    if is_ambiguous:
        with pytest.raises(UsageError, match="blank in 20% of rows, and is never 0"):
            prepare_study(*arguments)
    else:
        assert len(prepare_study(*arguments).y) == 450
