"""Results depend on the multiset of rows and the seed: not on row order, nor on aggregation into counts."""

import numpy as np
import pandas as pd
import pytest

import ctbench
from ctbench import UsageError
from ctbench.tables.options import TableOptions
from ctbench.tables.preprocessing import prepare_study
from support import analyze_table, make_patient_table


def simulate_users(row_count=3000, seed=0):
    rng = np.random.default_rng(seed)
    arm = rng.integers(2, size=row_count)
    columns = {"country": rng.choice(list("KLMNO"), row_count), "app": rng.choice(["ios", "web"], row_count)}
    return pd.DataFrame({**columns, "arm": arm, "y": rng.binomial(1, 0.3 + 0.1 * arm)})


def aggregate_rows(table, name="n"):
    return table.value_counts().rename(name).reset_index()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("options", [{}, {"cluster": "team"}, {"weights": "w"}])
@pytest.mark.parametrize("has_duplicates", [False, True])
def test_study_is_invariant_to_row_order(seed, options, has_duplicates):
    rng = np.random.default_rng(seed)
    table = simulate_users(200, seed).assign(team=rng.integers(30, size=200), w=rng.choice([0.5, 1.5], 200))
    table = pd.concat([table] * (1 + has_duplicates), ignore_index=True)
    table_options = TableOptions("arm", "y", ["country,app"], **options)
    study = prepare_study(table, table_options, seed=3)
    assert (
        prepare_study(table.sample(frac=1, random_state=seed), table_options, seed=3).compute_digest()
        == study.compute_digest()
    )
    assert study.y.tolist() == table.y[study.metadata.row_indices].tolist()


@pytest.mark.slow
def test_analysis_depends_on_the_seed_and_not_on_row_order(analyze_csv):
    table = (
        make_patient_table()
        .query("arm != 'NA'")[["age", "weight", "smoker", "arm", "cd4"]]
        .rename(columns={"cd4": "y"})
    )
    table["y"] = table.y.mask(table.index % 20 == 0)
    result = analyze_csv(table, "--by smoker")
    assert analyze_csv(table.sample(frac=1, random_state=0), "--by smoker") == result
    assert analyze_csv(table, "--by smoker --seed 1")["effects"][0]["estimate"] != result["effects"][0]["estimate"]


@pytest.mark.slow
def test_fitted_model_is_invariant_to_row_order():
    table, options = make_patient_table(), {"treatment": "arm", "outcome": "cd4", "covariates": "all", "trials": 3}
    model, reversed_model = (ctbench.fit("ridge", data=rows, **options) for rows in (table, table[::-1]))
    assert np.array_equal(model.predict_effects(table), reversed_model.predict_effects(table))


@pytest.mark.slow
def test_run_predictions_hold_the_line_numbers_of_the_file(run_cli):
    table = make_patient_table()
    table.to_csv("t.csv", index=False)
    run_cli("run -m constant -j 1 --data t.csv --treatment arm --outcome cd4 --covariates all --predictions p.csv")
    predictions = pd.read_csv("p.csv", keep_default_na=False)
    assert predictions.arm.tolist() == table.arm[predictions.row - 2].tolist()


@pytest.mark.slow
def test_frequency_weights_equal_the_expanded_table(analyze_csv):
    users = simulate_users(1000)
    expected = analyze_table(users, by="app")
    result = analyze_csv(aggregate_rows(users), "--frequency-weights n --by app")
    for key in ("effects", "groups"):
        estimates = [(entry["estimate"], entry["low"]) for entry in result[key]]
        assert np.allclose(estimates, [(entry["estimate"], entry["low"]) for entry in expected[key]])
    assert result["rows"] == 1000


def test_counts_with_a_common_factor_are_not_duplicates():
    table = aggregate_rows(simulate_users()).assign(n=lambda rows: 2 * rows.n)
    study = prepare_study(table, TableOptions("arm", "y", ["all"], frequency_weights="n"))
    assert (len(study.y), study.clusters) == (6000, None)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["n", "w"])
def test_counts_passed_as_sampling_weights_are_rejected(name, get_cli_error):
    table = aggregate_rows(simulate_users(), name)
    table.to_csv("t.csv", index=False)
    message = get_cli_error(f"analyze --data t.csv --treatment arm --outcome y --covariates all --weights {name}")
    assert f"--frequency-weights {name}" in message
    assert len(prepare_study(table, TableOptions("arm", "y", ["all"], weights=name, frequency_weights="none")).y) == 40


def test_integer_sampling_weights_of_individuals_are_accepted():
    table = simulate_users(300).assign(w=lambda rows: np.where(rows.app == "ios", 1, 20))
    assert prepare_study(table, TableOptions("arm", "y", ["all"], weights="w")).weights.tolist() == table.w.tolist()


@pytest.mark.parametrize(("count", "message"), [(1.5, "whole number"), (-1, "whole number"), (1e12, "5,000,000")])
def test_invalid_frequency_weights_are_rejected(count, message):
    with pytest.raises(UsageError, match=message):
        analyze_table(aggregate_rows(simulate_users()).assign(n=count), frequency_weights="n")
