"""Covariates that were measured after treatment are detected, and confounders are not mistaken for them."""

import shlex

import numpy as np
import pandas as pd
import pytest

import ctbench
from ctbench.tables.options import TableOptions
from ctbench.tables.preprocessing import prepare_study


def simulate_campaign(n=3000, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"age": rng.integers(20, 80, n), "income": rng.normal(50, 9, n), "arm": rng.integers(2, size=n)}
    )
    return table.assign(y=(rng.random(n) < 0.1 + 0.1 * table.arm) * rng.gamma(2, 20, n))


def generate_noise(table):
    return np.random.default_rng(1).normal(size=len(table))


POST_TREATMENT_COLUMNS = {
    "indicator of a purchase": lambda table: table.y > 0,
    "mediator": lambda table: (table.y > 0) | (generate_noise(table) > 1),
    "observed only after a purchase": lambda table: pd.Series(generate_noise(table)).where(table.y > 0),
    "final value of a change score": lambda table: table.income + table.y,
    "dose": lambda table: table.arm * np.exp(generate_noise(table)),
    "category missing in the control arm": lambda table: np.where(
        table.arm, np.where(generate_noise(table) > 0, "a", "b"), ""
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", POST_TREATMENT_COLUMNS)
def test_leaking_covariate_is_rejected_unless_listed_explicitly(kind):
    table = simulate_campaign().assign(z=POST_TREATMENT_COLUMNS[kind])
    for options in ({"covariates": ["all"]}, {"exclude": ["age"]}, {"covariates": ["age", "income"], "by": ["z"]}):
        with pytest.raises(ctbench.UsageError, match=r"exclude=\['z'\]$"):
            prepare_study(table, TableOptions("arm", "y", **options))
    assert list(prepare_study(table, TableOptions("arm", "y", exclude=["z"])).covariates) == ["age", "income"]
    study = prepare_study(table, TableOptions("arm", "y", ["all,z"]))
    assert (list(study.covariates), len(study.metadata.warnings)) == (["age", "income", "z"], 1)


def test_monotone_function_of_the_outcome_is_rejected():
    table = simulate_campaign().assign(y=generate_noise, z=lambda table: np.exp(3 * table.y))
    with pytest.raises(ctbench.UsageError, match="z: it all but determines y"):
        prepare_study(table, TableOptions("arm", "y", ["all"]))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_strong_confounders_and_baseline_outcomes_are_accepted(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.choice([200, 5000]))
    table = pd.DataFrame(
        {"before": rng.normal(size=n), "flag": rng.random(n) < 0.2, "city": rng.choice(list("abc"), n)}
    )
    table["arm"] = rng.logistic(size=n) < 2 * table.before + 2 * table.flag
    table["y"] = 3 * table.before + table.arm + rng.normal(size=n)
    if seed % 2:
        table["y"] = table.y > 4
    assert prepare_study(table, TableOptions("arm", "y", ["all"])).metadata.warnings == []


@pytest.mark.slow
@pytest.mark.parametrize("command", ["fit -m constant -o m.model", "run -m constant --jobs 1", "analyze -m constant"])
def test_missing_covariate_options_list_the_columns_and_a_working_command(command, run_cli, get_cli_error):
    table = simulate_campaign(600).assign(
        **{"bought it": POST_TREATMENT_COLUMNS["indicator of a purchase"], "post_score": generate_noise}
    )
    table.to_csv("t.csv", index=False)
    lines = get_cli_error(f"{command} --data t.csv --treatment arm --outcome y").splitlines()
    assert [line.split()[0] for line in lines[1:5]] == ["age", "income", "!", "!"]
    program, *arguments = shlex.split(lines[-1])
    assert (program, arguments[-2:]) == ("ctbench", ["--exclude", "bought it,post_score"])
    assert "Covariates: age (number), income (number)." in run_cli(lines[-1]).err


def test_covariates_passed_as_x_count_as_explicit():
    table = simulate_campaign(600).assign(z=POST_TREATMENT_COLUMNS["indicator of a purchase"])
    assert ctbench.fit("constant", table[["age", "z"]], table.arm, table.y).encoder.order == ("age", "z")
