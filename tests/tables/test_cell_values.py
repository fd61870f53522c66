"""The interpretation of missing-value codes, dashes, arm labels, outcomes in words, and free text."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ctbench import UsageError
from ctbench.contracts.errors import MissingOptionsError
from ctbench.tables.options import TableOptions
from ctbench.tables.preprocessing import prepare_study

N = 200
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({
    "age": RNG.integers(20, 70, N),
    "score": RNG.normal(size=N).round(2),
    "arm": RNG.permutation(["control", "drug"] * (N // 2)),
    "y": RNG.normal(size=N).round(2),
})  # fmt: skip
OPTIONS = TableOptions("arm", "y", ["all"])
EVERY_TENTH = np.arange(N) % 10 == 0


def prepare_csv(table, **options):
    table.to_csv("t.csv", index=False)
    return prepare_study("t.csv", replace(OPTIONS, **options))


def join_notes(study):
    return " ".join(study.notes)


def test_undeclared_missing_code_is_rejected_with_a_working_command(run_cli, get_cli_error):
    table = TABLE.assign(y=TABLE.y.mask(EVERY_TENTH, -99), age=TABLE.age.mask(TABLE.score > 1, 999))
    table.to_csv("t.csv", index=False)
    message = get_cli_error("fit -m constant --data t.csv --treatment arm --outcome y --covariates all -o m.model")
    assert "y: -99 in 20 rows" in message
    notes = run_cli(message.splitlines()[-1]).err
    assert f"mean {TABLE.y[~EVERY_TENTH].mean():.4g})" in notes
    assert f"age (number, {(TABLE.score > 1).sum()} missing)" in notes


def test_missing_code_is_suggested_only_for_columns_where_it_is_an_outlier():
    table = TABLE.assign(rating=np.where(EVERY_TENTH, 99, np.arange(N) % 5), weight=np.arange(N) % 50 + 60)
    with pytest.raises(MissingOptionsError) as error_info:
        prepare_csv(table)
    assert error_info.value.options == {"missing": ["rating=99"]}
    assert prepare_csv(table, **error_info.value.options).covariates[["rating", "weight"]].isna().sum().tolist() == [
        20,
        0,
    ]
    assert prepare_csv(table, missing=["none"]).covariates.rating.max() == 99


def test_single_digit_code_is_only_a_warning():
    study = prepare_csv(TABLE.assign(smoker=np.where(EVERY_TENTH, 9, np.arange(N) % 3 % 2)))
    assert ["smoker has no code for missing" in warning for warning in study.metadata.warnings] == [True]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_ordinary_columns_raise_no_missing_code_warning(seed):
    rng = np.random.default_rng(seed)
    columns = {"visits": rng.poisson(3, N), "change": rng.integers(-9, 9, N), "saturation": rng.integers(88, 100, N)}
    columns |= {
        "sign": rng.choice([-1, 0, 1], N),
        "spend": rng.lognormal(3, 1, N).round(),
        "old": rng.integers(60, 100, N),
    }
    assert prepare_csv(TABLE.assign(**columns)).metadata.warnings == []


@pytest.mark.parametrize(
    ("code", "cell"), [("-99", "−99.00"), ("999.9", "999.90"), ("refused", " Refused"), ("99", "99")]
)
def test_declared_code_matches_every_spelling(code, cell):
    income = np.where(EVERY_TENTH, cell, np.where(np.arange(N) % 3, "99,000", "1,250.5"))
    values = prepare_csv(TABLE.assign(income=income), missing=[code]).covariates.income
    assert (values.isna().tolist(), values.max()) == (EVERY_TENTH.tolist(), 99_000)


@pytest.mark.parametrize(
    ("amount_format", "zero_text"), [(" {:,.2f} ", " -   "), (" ${:,.2f} ", " $-   "), ("{:.2f} €", "- €")]
)
def test_accounting_dash_is_zero(amount_format, zero_text):
    cost = np.where(EVERY_TENTH, 0, 2000 + 100 * TABLE.y)
    study = prepare_csv(TABLE.assign(y=[amount_format.format(value) if value else zero_text for value in cost]))
    assert study.y == pytest.approx(cost)


def test_bare_dash_is_missing_except_among_amounts():
    assert (
        len(prepare_csv(TABLE.assign(y=TABLE.y.astype(str).mask(EVERY_TENTH, "-")), missing_outcomes="drop").y) == 180
    )
    amounts = TABLE.assign(y=(2000 + TABLE.y).map("${:,.2f}".format).mask(EVERY_TENTH, "-"))
    with pytest.raises(UsageError, match="line 2: column 'y' holds '-', which means 0 in accounting format"):
        prepare_csv(amounts)
    assert prepare_csv(amounts, missing=["-"], missing_outcomes="adjust").is_observed.sum() == 180


def test_na_is_never_an_arm_without_a_warning():
    rare_na_table = TABLE.assign(arm=TABLE.arm.mask(EVERY_TENTH, "NA"))
    frequent_na_table = TABLE.assign(arm=TABLE.arm.mask(np.arange(N) % 3 == 0, "NA"))
    assert prepare_csv(rare_na_table).arms == ["control", "drug"]
    assert prepare_csv(frequent_na_table.replace({"control": "FALSE", "drug": "TRUE"})).arms == ["FALSE", "TRUE"]
    with pytest.raises(UsageError, match="NA marks missing numbers in other columns"):
        prepare_csv(frequent_na_table.assign(age=frequent_na_table.age.astype(str).mask(EVERY_TENTH, "NA")))
    assert prepare_csv(frequent_na_table).metadata.warnings == [
        "Check that NA in arm is an arm. If it means none, pass --missing NA."
    ]
    assert prepare_csv(frequent_na_table, missing=["NA"]).arms == ["control", "drug"]
    study = prepare_csv(rare_na_table, missing=["none"])
    assert (study.arms, study.metadata.warnings) == (["control", "drug", "NA"], [])


@pytest.mark.parametrize(
    ("control", "treated"),
    [("No leaflet", "Leaflet"), ("Unexposed", "Exposed"), ("Wait-list", "CBT"), ("Treatment as usual", "App"),
     ("Placebo group", "Active"), ("SOC", "New"), ("0 mg", "0.5 mg"), ("Holdout", "Email"),
     ("No programme", "Appetite control")],
)  # fmt: skip
def test_control_is_inferred_from_conventional_labels(control, treated):
    study = prepare_csv(TABLE.replace({"control": control, "drug": treated}))
    assert (study.arms, study.metadata.warnings) == ([control, treated], [])


def test_guessed_control_gets_a_warning():
    table = TABLE.replace({"control": "low", "drug": "high"})
    assert "high is the control: that is only a guess" in prepare_csv(table).metadata.warnings[0]
    assert prepare_csv(table, control="LOW").metadata.warnings == []
    study = prepare_study(table.astype({"arm": pd.CategoricalDtype(["low", "high"], ordered=True)}), OPTIONS)
    assert (study.arms, study.metadata.warnings) == (["low", "high"], [])


@pytest.mark.parametrize(
    ("positive_label", "negative_label", "options"),
    [("Alive", "Dead", {}), ("Dead", "Alive", {"minimize": True}), ("Clicked", "Not clicked", {}),
     ("No relapse", "Relapse", {}), ("Relapse", "No relapse", {"minimize": True}), ("Positive", "Negative", {}),
     ("Red", "Blue", {"outcome": "y=red"})],
)  # fmt: skip
def test_binary_outcome_in_words_is_coded_by_meaning(positive_label, negative_label, options):
    study = prepare_csv(TABLE.assign(y=np.where(TABLE.y > 0, positive_label, negative_label)), **options)
    assert study.y.tolist() == (TABLE.y > 0).tolist()
    assert f"1 for {positive_label}" in join_notes(study)


def test_binary_outcome_in_neutral_words_needs_an_explicit_value():
    table = TABLE.assign(y=np.where(TABLE.y > 0, "Red", "Blue"))
    with pytest.raises(UsageError, match="--outcome y=Blue or --outcome y=Red"):
        prepare_csv(table)
    with pytest.raises(UsageError, match="Unknown value 'green'"):
        prepare_csv(table, outcome="y=green")


def test_zero_padded_digits_are_categories_and_spelling_variants_are_one_level():
    study = prepare_csv(
        TABLE.assign(zip=RNG.choice(["00417", "88105"], N), city=RNG.choice(["Bath", "Ｂａｔｈ", "Bath.", "Hull"], N))
    )
    assert "zip (category, 2 levels), city (category, 2 levels)" in join_notes(study)
    assert prepare_csv(TABLE.assign(age=(TABLE.age - 15).map("{:02}".format))).covariates.age.equals(TABLE.age - 15.0)


def test_measurements_in_two_units_are_rejected():
    with pytest.raises(UsageError, match=r"holds '\d+ lb', whose unit differs"):
        prepare_csv(TABLE.assign(weight=TABLE.age.astype(str) + np.where(EVERY_TENTH, " lb", " kg")))


def test_free_text_is_excluded_and_serial_dates_are_parsed():
    table = pd.concat([TABLE] * 15).assign(y=RNG.normal(size=15 * N), visit_date=RNG.integers(44_000, 44_900, 15 * N))
    table["comment"] = [f"note {row % 2000}" for row in range(len(table))]
    study = prepare_csv(table)
    assert study.metadata.covariates == ["age", "score", "visit_date"]
    dates = pd.to_datetime(study.covariates.visit_date, unit="D")
    assert dates.tolist() == pd.to_datetime(table.visit_date, unit="D", origin="1899-12-30").tolist()
