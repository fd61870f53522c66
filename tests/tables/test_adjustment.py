"""Dates, many levels, clusters and repeated identifiers are adjusted for, in every command."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import ctbench
from ctbench import UsageError
from ctbench.estimation.balancing import compute_balancing_scores
from ctbench.leaderboard.ranking import build_boards
from ctbench.tables.columns import Column
from ctbench.tables.dates import compute_calendar_field, parse_dates
from ctbench.tables.options import TableOptions
from ctbench.tables.preprocessing import prepare_study
from ctbench.tables.raw_table import RawTable
from support import analyze_table, covers_value

OPTIONS = {"treatment": "arm", "outcome": "y"}


def simulate_centres(row_count, centre_count, seed=0):
    """The centre's quality raises both the propensity and the outcome. The effect is 1."""
    rng = np.random.default_rng(seed)
    centres = rng.integers(centre_count, size=row_count)
    quality, x = rng.uniform(-1.5, 1.5, centre_count)[centres], rng.normal(size=row_count)
    arm = rng.binomial(1, expit(quality))
    y = 1.5 * quality + arm + x + rng.normal(size=row_count)
    return pd.DataFrame({"ward": [f"W{centre}" for centre in centres], "x": x, "arm": arm, "y": y})


def simulate_rollout(row_count=1200, seed=0):
    """The propensity and the outcome both rise over 60 days. The effect is −1."""
    rng = np.random.default_rng(seed)
    days = rng.integers(60, size=row_count)
    arm = rng.binomial(1, 0.15 + 0.7 * days / 59)
    y = 0.1 * days - arm + rng.normal(size=row_count)
    dates = pd.Timestamp("2024-02-01") + pd.to_timedelta(days, "D")
    return pd.DataFrame({"day": dates, "x": rng.normal(size=row_count), "arm": arm, "y": y})


def simulate_visits(seed=0):
    """80 people have one arm and 8 visits each. There is no effect."""
    rng = np.random.default_rng(seed)
    people = np.repeat(np.arange(80), 8)
    y = rng.normal(size=80)[people] + 0.3 * rng.normal(size=len(people))
    return pd.DataFrame({"subject_id": 500 + people, "x": rng.normal(size=len(people)), "arm": people % 2, "y": y})


def parse_cells(cells, day_first=None):
    return parse_dates(Column(RawTable.from_frame("t", pd.DataFrame({"day": cells})), "day"), day_first)


@pytest.mark.slow
@pytest.mark.parametrize(("centre_count", "options"), [(25, {"cluster": "ward"}), (70, {}), (300, {})])
def test_effect_within_centres_matches_fixed_effects_regression(centre_count, options):
    table = simulate_centres(1500, centre_count)
    reference = smf.ols("y ~ arm + x + C(ward)", table).fit()
    result = analyze_table(table, **options)
    (effect,) = result["effects"]
    assert effect["unadjusted"] > 1.7
    assert effect["estimate"] == pytest.approx(reference.params["arm"], abs=1.5 * reference.bse["arm"])
    assert (sorted(result["covariates"]), result["rows"]) == (["ward", "x"], 1500)
    balance = result["checks"]["balance"][0]
    assert (balance["covariate"], balance["after"] < balance["before"] / 2) == ("ward", True)


def test_cluster_column_is_adjusted_for_without_being_listed():
    table = simulate_centres(1500, 25)
    study, expected = (
        prepare_study(table, TableOptions("arm", "y", [covariates], cluster="ward")) for covariates in ("x", "all")
    )
    assert (study.compute_digest(), sorted(study.metadata.covariates)) == (expected.compute_digest(), ["ward", "x"])


@pytest.mark.slow
@settings(max_examples=15)
@given(st.integers(0, 10_000), st.integers(5, 40))
def test_intercept_score_reproduces_fixed_effects_regression(seed, centre_count):
    table = simulate_centres(400, centre_count, seed)
    codes = pd.factorize(table.ward)[0]
    table["x"] += table.groupby("ward").y.transform("mean") + table.arm
    scores = compute_balancing_scores(codes, table.arm.to_numpy(), table[["x"]].to_numpy(), None)
    estimate = smf.ols("y ~ arm + x + score", table.assign(score=scores["intercept"][codes, 0])).fit().params["arm"]
    assert estimate == pytest.approx(smf.ols("y ~ arm + x + C(ward)", table).fit().params["arm"], abs=0.01)


@pytest.mark.slow
def test_cli_adjusts_for_numbered_sites(analyze_csv):
    table = simulate_centres(1200, 150)
    table = table.assign(site=table.ward.str[1:].astype(int)).drop(columns="ward")
    assert covers_value(analyze_csv(table)["effects"][0], 1)


@pytest.mark.slow
def test_board_interval_is_wider_if_small_sites_lack_an_arm():
    table = simulate_centres(600, 240)
    records = list(ctbench.run("constant", data=table, covariates="all", **OPTIONS))
    uncorrected_records = []
    for record in records:
        diagnostics = {key: value for key, value in record.diagnostics.items() if not key.startswith("extrapolated_")}
        uncorrected_records.append(replace(record, diagnostics=diagnostics))
    widths = [np.ptp(build_boards(folds)[0].rows[0].interval) for folds in (records, uncorrected_records)]
    assert 1.05 < widths[0] / widths[1] < 1.5


@pytest.mark.slow
def test_large_centres_without_an_arm_are_a_positivity_violation():
    table = simulate_centres(2000, 20)
    table["arm"] *= table.ward.str[1:].astype(int) >= 8
    (effect,) = analyze_table(table, cluster="ward")["effects"]
    assert effect["withheld"] == "no overlap"


def test_known_propensities_disable_balancing_scores():
    table = simulate_centres(900, 150).assign(arm=np.random.default_rng(1).integers(2, size=900))
    study = prepare_study(table, TableOptions("arm", "y", ["all"], propensity=["0.5"]))
    assert list(study.covariates) == ["ward", "x"]


@pytest.mark.slow
def test_model_predicts_unseen_levels_and_stores_no_small_level(run_cli):
    table = pd.concat([simulate_centres(1200, 240), simulate_centres(300, 1).assign(ward="Central")], ignore_index=True)
    table.loc[0, "ward"] = "Singleton"
    table.to_csv("t.csv", index=False)
    run_cli("fit -m ridge --trials 0 --data t.csv --treatment arm --outcome y --covariates all -o m.model")
    pd.DataFrame({"ward": ["Central", "W3", "New", ""], "x": 0.0}).to_csv("new.csv", index=False)
    run_cli("predict m.model --data new.csv -o out.csv")
    assert pd.read_csv("out.csv").effect_1.tolist() == pytest.approx([1] * 4, abs=0.6)
    model = ctbench.load_model("m.model")
    assert "singleton" not in repr((model.schema, model.encoder, model.probe_rows)).lower()
    assert analyze_table("t.csv", model=model)["recommendations"][0]["gain"] is None


def test_model_does_not_need_the_cluster_column_of_new_rows():
    table = simulate_centres(1000, 20)
    model = ctbench.fit("ridge", data=table, covariates="x", cluster="ward", trials=0, **OPTIONS)
    assert model.predict_effects(np.zeros((1, 1)))[0, 0] == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("file_name", ["t.csv", "t.xlsx", "t.parquet"])
def test_dates_give_the_same_study_in_every_format(file_name):
    table = simulate_rollout(300)
    getattr(table, {"t.csv": "to_csv", "t.xlsx": "to_excel", "t.parquet": "to_parquet"}[file_name])(
        file_name, index=False
    )
    expected_days = [day.toordinal() - pd.Timestamp("1970-01-01").toordinal() for day in table.day]
    for source in (table, file_name):
        covariates = prepare_study(source, TableOptions("arm", "y", ["all"])).covariates
        assert covariates.day.tolist() == expected_days
        assert covariates["day (weekday)"].tolist() == table.day.dt.day_name().str.lower().tolist()


@pytest.mark.slow
def test_rollout_is_adjusted_for_its_date(analyze_csv):
    result = analyze_csv(simulate_rollout(), "--covariates day,x")
    assert result["effects"][0]["unadjusted"] > 0
    assert covers_value(result["effects"][0], -1)
    assert (result["covariates"], result["checks"]["balance"][0]["covariate"]) == (["day", "x"], "day")


@pytest.mark.slow
def test_weekend_confounding_over_years_is_adjusted_for():
    rng = np.random.default_rng(0)
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1400, size=1000), "D")
    arm = rng.binomial(1, np.where(dates.day_of_week >= 5, 0.8, 0.3))
    table = pd.DataFrame({"day": dates, "arm": arm, "y": 3 * (dates.day_of_week >= 5) + rng.normal(size=1000)})
    assert covers_value(analyze_table(table)["effects"][0], 0)


@pytest.mark.slow
def test_model_parses_later_dates_and_formats_its_rule_with_dates():
    table = simulate_rollout()
    table["y"] += 6 * table.arm * (table.day > "2024-03-01")
    table["day"] = table.day.dt.strftime("%d/%m/%Y")
    ctbench.fit("policy_tree:trees=20:depth=1", data=table, covariates="day", trials=0, **OPTIONS).save("m.model")
    model = ctbench.load_model("m.model")
    assert model.rule.startswith(("if day is after 2024-02-2", "if day is after 2024-03-0"))
    assert model.recommend(pd.DataFrame({"day": ["05/02/2024", "01/06/2031"]})).tolist() == [0, 1]


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.lists(st.datetimes(pd.Timestamp("1900-01-01"), pd.Timestamp("2100-01-01")), min_size=1, max_size=5),
    st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%d%b%Y"]),
    st.sampled_from([" %H:%M:%S", " %I:%M:%S %p", " %H:%M:%S+00:00"]),
)
def test_formatted_timestamps_round_trip(timestamps, date_format, time_format):
    timestamps = pd.Series([*timestamps, pd.Timestamp("2024-01-31")]).dt.floor("s")
    days = parse_cells(timestamps.dt.strftime(date_format + time_format))
    assert days * 86_400 == pytest.approx([timestamp.timestamp() for timestamp in timestamps], abs=0.01)
    assert compute_calendar_field(days, "month").tolist() == timestamps.dt.month.tolist()
    assert np.floor(compute_calendar_field(days, "hour")).tolist() == timestamps.dt.hour.tolist()


def test_sas_timestamps_placeholder_dates_and_version_numbers_are_distinguished():
    days = parse_cells(["03JAN1970:12:00:00", "9999-12-31", ""])
    assert days == pytest.approx([2.5, np.nan, np.nan], nan_ok=True)
    table = simulate_rollout(100).assign(day=["2.0.11", "1.14.10"] * 50)
    assert prepare_study(table, TableOptions("arm", "y", ["day"])).covariates.day.dtype == "category"


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "'01/02/2024', which could have the day or the month first"),
        (["13/02/2024", "02/14/2024"], "'02/14/2024', but other cells have the day first"),
        (["2024-02-01", "2024-02-30"], "row 2: column 'day' holds '2024-02-30', which is not a date"),
        (["2024-02-01", "2024-02-02", "today"], "holds 'today', which is not a date"),
    ],
)
def test_ambiguous_or_invalid_dates_are_rejected(cells, message):
    with pytest.raises(UsageError, match=message):
        parse_cells(cells)


@pytest.mark.slow
def test_repeated_identifier_gives_cluster_robust_intervals(analyze_csv):
    table = simulate_visits()
    reference = smf.ols("y ~ arm", table).fit(cov_type="cluster", cov_kwds={"groups": table.subject_id})
    result = analyze_csv(table)
    (effect,) = result["effects"]
    assert (effect["high"] - effect["low"]) / 4 == pytest.approx(reference.bse["arm"], rel=0.3)
    assert result["covariates"] == ["x"]
    assert "Clusters: 80, as subject_id is a repeated identifier" in " ".join(result["notes"])


@pytest.mark.parametrize("options", [{"exclude": ["subject_id"]}, {"covariates": ["x"]}])
def test_repeated_identifier_clusters_the_rows_even_if_it_is_not_a_covariate(options):
    study = prepare_study(simulate_visits(), TableOptions("arm", "y", **options))
    assert (
        study.compute_digest() == prepare_study(simulate_visits(), TableOptions("arm", "y", ["all"])).compute_digest()
    )
    assert (study.metadata.covariates, study.clusters.tolist()) == (["x"], np.repeat(np.arange(80), 8).tolist())


def test_cluster_none_disables_inferred_clusters():
    assert prepare_study(simulate_visits(), TableOptions("arm", "y", ["all"], cluster="none")).clusters is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("subject_id", lambda table: table.subject_id),
        ("note", lambda table: "n" + table.index.astype(str)),
        ("copy", lambda table: table.arm),
    ],
)
def test_explicit_covariate_that_cannot_be_adjusted_for_is_rejected(column, values, get_cli_error):
    simulate_visits().assign(**{column: values}).to_csv("t.csv", index=False)
    message = get_cli_error(f"analyze --data t.csv --treatment arm --outcome y --covariates x,{column}")
    assert f"cannot adjust for {column!r}" in message


@pytest.mark.slow
def test_small_cluster_trial_is_estimated_although_a_covariate_separates_its_arms(analyze_csv):
    rng = np.random.default_rng(0)
    clinics = np.repeat(np.arange(12), 30)
    table = pd.DataFrame({"clinic": clinics, "beds": 10 * clinics, "rural": rng.random(12)[clinics]})
    table = table.assign(arm=(clinics >= 6).astype(int), y=rng.normal(size=360) + 0.3 * rng.normal(size=12)[clinics])
    assert covers_value(analyze_csv(table, "--cluster clinic")["effects"][0], 0)


@pytest.mark.slow
def test_run_scores_a_table_with_dates_and_many_levels(run_cli):
    table = simulate_centres(1200, 150).assign(day=simulate_rollout().day)
    table.to_csv("t.csv", index=False)
    options = "--data t.csv --treatment arm --outcome y --covariates all -m ridge --trials 0 -j 1 --json"
    records = [json.loads(line) for line in run_cli(f"run {options}").out.splitlines()]
    values = [record["metrics"]["value_dr"] for record in records]
    assert np.mean(values) == pytest.approx((table.y + 1 - table.arm).mean(), abs=0.25)
