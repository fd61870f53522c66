"""The estimates of an analysis, against closed forms, published values and other libraries."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from statsmodels.duration.survfunc import SurvfuncRight
from statsmodels.stats.contingency_tables import Table2x2

import ctbench
from ctbench.datasets.real.packaged import find_packaged_file, load_r_dataset
from support import covers_value

pytestmark = pytest.mark.slow


def analyze_and_render(table, **options):
    """Return the JSON of an analysis, with its report under "text", so that every test also renders both."""
    defaults = {"treatment": "arm", "outcome": "y", "covariates": "all", "methods": "ridge", "progress": False}
    analysis = ctbench.analyze(data=table, **defaults | options)
    return json.loads(json.dumps(analysis.to_dict(), allow_nan=False)) | {"text": " ".join(str(analysis).split())}


def simulate_table(n, effect=lambda x: 0, logit=lambda x: x.a, seed=0):
    """Return a table with the CATE `effect` and the propensity score expit(`logit`), where `a` raises the outcome."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc"))
    arm = (rng.random(n) < expit(logit(x))).astype(int)
    return x.assign(arm=arm, y=x.a + arm * effect(x) + rng.normal(size=n))


def iterate_point_estimates(value):
    """Yield every estimate and gain in a JSON value, at any depth."""
    if isinstance(value, dict):
        yield from (value[key] for key in ("estimate", "gain") if key in value)
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from iterate_point_estimates(item)


def test_nhefs_ate_matches_the_published_estimate():
    """Hernán and Robins give 3.4 kg (2.4 to 4.5), and 2.5 unadjusted, from 1,566 of 1,629 people."""
    covariates = "sex,race,age,education,smokeintensity,smokeyrs,exercise,active,wt71"
    path = find_packaged_file("causallib", "datasets/data/nhefs/NHEFS.csv")
    result = analyze_and_render(
        path, treatment="qsmk", outcome="wt82_71", covariates=covariates, missing_outcomes="drop"
    )
    (effect,) = result["effects"]
    assert [effect[key] for key in ("estimate", "low", "high")] == pytest.approx([3.45, 2.45, 4.45], abs=0.2)
    assert effect["unadjusted"] == pytest.approx(2.54, abs=0.01)
    assert [(arm["rows"], arm["dropped"]) for arm in result["checks"]["arms"]] == [(1163, 38), (403, 25)]


def test_rmst_in_a_trial_matches_the_area_under_the_kaplan_meier_curve():
    trial = load_r_dataset("survival/colon").query("etype == 2")
    result = analyze_and_render(
        trial, treatment="rx", outcome="time", event="status", horizon=2400, covariates="age,sex"
    )
    for mean in result["means"]:
        arm_rows = trial[trial.rx == mean["arm"]]
        curve = SurvfuncRight(arm_rows.time, arm_rows.status)
        is_before_horizon = curve.surv_times < 2400
        area = np.diff([0, *curve.surv_times[is_before_horizon], 2400]) @ [1, *curve.surv_prob[is_before_horizon]]
        assert mean["estimate"] == pytest.approx(area, abs=(mean["high"] - mean["low"]) / 8)


def test_att_and_ate_cover_their_own_estimands():
    table = simulate_table(6000, effect=lambda x: 1 + 2 * x.a)
    (effect,) = analyze_and_render(table)["effects"]
    assert covers_value(effect, 1 + 2 * table.a.mean())
    assert covers_value(effect["on_treated"], 1 + 2 * table.a[table.arm == 1].mean())
    assert effect["on_treated"]["low"] > effect["high"]


def test_risk_ratio_in_a_trial_matches_the_contingency_table():
    table = simulate_table(4000, logit=lambda x: 0 * x.a)
    table["y"] = np.random.default_rng(1).random(4000) < 0.1 + 0.1 * table.arm
    counts = Table2x2(pd.crosstab(table.arm, table.y).to_numpy()[::-1, ::-1])
    result = analyze_and_render(table)
    ratio = result["effects"][0]["risk_ratio"]
    expected = [counts.riskratio, *counts.riskratio_confint()]
    assert [ratio["estimate"], ratio["low"], ratio["high"]] == pytest.approx(expected, rel=0.03)
    assert "percentage points higher" in result["text"]


def test_sampling_weights_recover_the_population_ate():
    population = simulate_table(20_000, effect=lambda x: 1 + x.b)
    inclusion_probabilities = 0.05 + 0.4 * expit(2 * population.b + population.arm * population.y - 3)
    is_sampled = np.random.default_rng(1).random(20_000) < inclusion_probabilities
    sample = population.assign(w=1 / inclusion_probabilities)[is_sampled]
    assert covers_value(analyze_and_render(sample, weights="w")["effects"][0], 1)
    assert analyze_and_render(sample.drop(columns="w"))["effects"][0]["low"] > 1.5


def test_gain_within_a_budget_matches_the_closed_form():
    budget = analyze_and_render(simulate_table(5000, effect=lambda x: 1 + x.b), cost={1: 0.5}, budget=0.3)["budget"]
    targeting_gain = 0.3477  # the normal density at its 70th percentile
    tolerance = 0.06  # three standard errors
    assert budget["share_treated"] == pytest.approx(0.3)
    assert budget["gain"] == pytest.approx(0.3 * 0.5 + targeting_gain, abs=tolerance)
    assert budget["over_random"]["estimate"] == pytest.approx(targeting_gain, abs=tolerance)
    assert budget["curve"][-1]["gain"] == pytest.approx(budget["curve"][-1]["at_random"])


@pytest.mark.parametrize(
    ("effect", "expected_modifier", "expected_group", "expected_conditions"),
    [
        (lambda x: np.where(x.city == "Genève", 2, -0.5), "city", "city is Genève", ["city is Genève"]),
        (lambda x: 1 + 2.0 * (x.age > 64), "age", "age is above 64", ["everyone"]),
        (
            lambda x: np.where((x.age > 49) & (x.smoker == "Yes"), 3, -1),
            "smoker",
            "smoker is Yes",
            ["smoker is Yes", "age is above 49"],
        ),
    ],
    ids=["harm elsewhere", "smaller effect elsewhere", "two conditions"],
)
def test_effect_modifier_and_rule_find_a_simulated_subgroup(
    effect, expected_modifier, expected_group, expected_conditions
):
    rng = np.random.default_rng(2)
    columns = {"age": np.arange(20, 80), "city": ["Basel", "Genève", "Zürich"], "smoker": ["Yes", "No"]}
    table = simulate_table(3000).assign(**{name: rng.choice(values, 3000) for name, values in columns.items()})
    table[["b", "c"]] = table[["b", "c"]] > 0  # with two continuous covariates, no slow Gaussian process is fitted
    result = analyze_and_render(table.assign(y=table.y + table.arm * effect(table)))
    modifier = result["drivers"][0]
    assert modifier["covariate"] == expected_modifier
    assert max(modifier["groups"], key=lambda group: group["estimate"])["level"] == expected_group
    (treated_condition,) = [leaf["condition"] for leaf in result["rule"]["groups"] if leaf["arm"] == 1]
    assert sorted(treated_condition.split(" and ")) == sorted(expected_conditions)
    assert f"where {expected_group}" in result["text"]


@pytest.mark.parametrize(
    ("n", "effect", "has_enough_data", "phrase"), [(5000, 1, True, "is under"), (200, 0.2, False, "too little data")]
)
def test_constant_effect_gives_no_subgroup_and_a_bound_on_the_gain(n, effect, has_enough_data, phrase):
    result = analyze_and_render(simulate_table(n, effect=lambda x: effect))
    personalization = result["personalising"]
    assert (result["drivers"], len(result["rule"]["groups"])) == ([], 1)
    assert (personalization["verdict"], personalization["enough_data"]) == ("not shown", has_enough_data)
    assert (0 < personalization["limit"] < 0.1) == has_enough_data
    assert phrase in result["text"]
    assert result["surely_best"] == has_enough_data


def test_partial_overlap_withholds_the_ate_and_gives_the_trimmed_effect():
    table = simulate_table(3000, effect=lambda x: 1 + x.b, logit=lambda x: np.where(x.b > 0.5, -99, 0))
    result = analyze_and_render(table)
    (effect,) = result["effects"]
    assert (effect["estimate"], result["best_arm"]) == (None, None)
    assert "no overlap" in result["warnings"][0]
    assert effect["on_overlap"]["share"] == pytest.approx((table.b <= 0.5).mean(), abs=0.03)
    assert covers_value(effect["on_overlap"], 1 + table.b[table.b <= 0.5].mean())
    assert covers_value(effect["on_treated"], 1 + table.b[table.arm == 1].mean())


def test_no_overlap_withholds_every_estimate():
    table = simulate_table(1000, logit=lambda x: 999 * (x.a.abs() - 0.7))
    result = analyze_and_render(table, by="b", budget=0.5, report="r.html")
    assert set(iterate_point_estimates(result)) == {None}
    assert result["personalising"]["verdict"] == "withheld"


def test_robustness_value_matches_the_partial_r2_of_an_omitted_confounder():
    """The confounder has a partial R² of 0.1 with both the outcome and the arm, and there is no effect."""
    rng = np.random.default_rng(0)
    table, confounder = simulate_table(8000, logit=lambda x: 0 * x.a), rng.choice([-1, 1], 8000)
    table = table.assign(arm=rng.random(8000) < 0.5 + confounder * np.sqrt(0.1) / 2, y=table.y + confounder / 3)
    (sensitivity,) = analyze_and_render(table)["checks"]["hidden_confounding"]
    assert sensitivity["for_estimate"] == pytest.approx(0.1, abs=0.02)


def test_standardized_mean_differences_and_dropped_rows_are_reported():
    table = simulate_table(3000)
    table.loc[table.index[table.arm == 1][:400], "y"] = np.nan
    result, complete_rows = analyze_and_render(table, missing_outcomes="drop"), table.dropna()
    balance = result["checks"]["balance"][0]
    expected_smd = complete_rows.groupby("arm").a.mean().diff().iloc[1] / complete_rows.a.std(ddof=0)
    assert (balance["covariate"], balance["before"]) == ("a", pytest.approx(expected_smd))
    assert balance["after"] < 0.1
    assert "missing for 0% of 0, 27% of 1" in result["warnings"][0]


def test_zero_events_in_a_small_arm_are_not_significant():
    """Fisher's exact test gives 0.24 for 0 in 100 against 18 in 900."""
    table = simulate_table(1000).assign(arm=np.arange(1000) < 100, y=np.arange(1000) >= 982)
    result = analyze_and_render(table, minimize=True)
    assert covers_value(result["effects"][0], 0)
    assert result["surely_best"] is False


def test_small_subgroup_with_zero_events_is_not_an_effect_modifier():
    rng = np.random.default_rng(0)
    table = simulate_table(8000, logit=lambda x: 0 * x.a).assign(town=np.where(np.arange(8000) < 60, "small", "large"))
    table["y"] = (rng.random(8000) < 0.01 + 0.02 * table.arm) * rng.gamma(4, 25, 8000) * (table.town == "large")
    result = analyze_and_render(table, covariates="a,b,town", by="town")
    assert result["effects"][0]["low"] > 0
    assert result["drivers"] == []
    assert covers_value(result["groups"][1], 2)
