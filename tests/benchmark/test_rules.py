"""The decision rules that fitted models print."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from in_process import run_in_process

import ctbench
from ctbench.contracts.rules import Split
from support import make_patient_table


def apply_rule(lines, row):
    """Return the arm that the printed rule, as `lines`, gives to `row`."""
    if lines[0].startswith("give "):
        return lines[0].removeprefix("give ")
    name, condition = re.fullmatch(r"if (\w+) is (.*):", lines[0]).groups()
    if pd.isna(row[name]):
        is_true = condition.endswith("missing")
    elif condition.startswith("above"):
        is_true = row[name] > float(condition.split()[1])
    else:
        is_true = condition == f'"{row[name]}"'
    else_index = lines.index("else:")
    return apply_rule([line[4:] for line in (lines[1:else_index] if is_true else lines[else_index + 1 :])], row)


@pytest.mark.slow
def test_printed_rule_reproduces_recommendations():
    rng = np.random.default_rng(1)  # with the seed of the table, `hand` would be a function of `age`
    table = make_patient_table(900).assign(hand=rng.choice(["left", "right"], 900))
    table.loc[::4, "weight"] = np.nan
    benefits = (table.city == "Basel") | table.weight.isna() | ((table.hand == "left") & (table.age > 40))
    table["cd4"] = (
        (table.arm == "Drug é") * np.where(benefits, 50, -50) - 99 * (table.arm == "NA") + rng.normal(size=900)
    )
    model = ctbench.fit("policy_tree:depth=6", data=table, treatment="arm", outcome="cd4", covariates="all", trials=0)
    assert all(phrase in model.rule for phrase in ("weight is", 'city is "Basel"', "hand is", "age is above"))
    rule_arms = [apply_rule(model.rule.splitlines(), row) for _, row in table.iterrows()]
    assert rule_arms == model.recommend(table).tolist()
    assert np.mean((np.array(rule_arms) == "Drug é") == benefits) > 0.95


@pytest.mark.slow
def test_fit_command_prints_only_the_rule():
    make_patient_table().to_csv("trial.csv", index=False)
    stdout = run_in_process(
        "fit -m policy_tree:depth=1 --data trial.csv --treatment arm --outcome cd4 --covariates all",
        "--trials 0 -o m.model",
    ).stdout
    assert re.fullmatch(r"if age is above (4[6-9]|5[0-3])\.5:\n    give Drug é\nelse:\n    give None\n", stdout)
    assert stdout.strip() in repr(ctbench.load_model("m.model"))
    assert (
        ctbench.fit("constant", data=make_patient_table(), treatment="arm", outcome="cd4", covariates="all").rule
        is None
    )


@given(st.lists(st.floats(-1e12, 1e12), min_size=2, max_size=2, unique=True).map(sorted))
def test_rounded_threshold_splits_rows_identically(values):
    middle = (values[0] + values[1]) / 2
    split = Split.from_threshold(0, np.array(values), middle if middle < values[1] else values[0], 0, 1)
    assert values[0] <= split.threshold < values[1]


@pytest.mark.slow
def test_rule_uses_users_boolean_labels():
    table = make_patient_table().assign(smoker=lambda rows: rows.smoker.str.upper(), arm=["drug", "control"] * 150)
    table["cd4"] += 200 * (table.arm == "drug") * np.where(table.smoker == "YES", 1, -1)
    model = ctbench.fit("policy_tree:depth=1", table[["smoker", "income"]], table.arm, table.cd4, trials=0)
    assert model.rule == 'if smoker is "YES":\n    give drug\nelse:\n    give control'
