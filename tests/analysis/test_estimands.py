"""Target populations, tests, baseline characteristics, sensitivity and two-part outcomes, against closed forms."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit, softmax

from ctbench.analysis.average_effects import estimate_arm_effects, find_best_arm
from ctbench.analysis.baseline import summarize_baseline
from ctbench.analysis.diagnostics import Balance
from ctbench.analysis.left_out_rows import describe_left_out_rows
from ctbench.analysis.report.average_effects import describe_effects, format_p_value
from ctbench.analysis.report.baseline import build_baseline_section
from ctbench.analysis.report.document import render_text
from ctbench.analysis.report.formatting import Formatter
from ctbench.analysis.report.two_part import build_two_part_section
from ctbench.analysis.result import run_analysis
from ctbench.analysis.scores import ESTIMANDS, NO_OVERLAP, AIPWScores, IntervalEstimate
from ctbench.analysis.sensitivity import compute_sensitivities
from ctbench.analysis.serialization import serialize_result
from ctbench.analysis.two_part import check_two_part_model, has_zeros_and_long_tail
from ctbench.contracts import Sample
from ctbench.estimation.nuisance import NuisancePredictions
from ctbench.registry import METHOD, resolve_specs
from ctbench.reporting.figures import render_svg
from ctbench.tables.options import TableOptions
from ctbench.tables.preprocessing import prepare_study


def simulate_scores(row_count, seed=0, arm_count=2, slope=1.0, outcome_error=0.0, **fields):
    """Return scores, covariates and expected outcomes. The true nuisance functions stand in for fitted models."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 2))
    propensities = softmax(np.column_stack([0 * x[:, 0], slope * x[:, 0] - 1, x[:, 1]])[:, :arm_count], axis=1)
    means = x[:, :1] + np.column_stack([0 * x[:, 0], 1 + 2 * x[:, 0], -x[:, 1]])[:, :arm_count]
    t = (rng.random((row_count, 1)) > propensities.cumsum(axis=1)[:, :-1]).sum(axis=1)
    y = means[np.arange(row_count), t] + rng.normal(size=row_count)
    sample = Sample(np.empty((row_count, 0)), t, y, arm_count, **fields)
    nuisance = NuisancePredictions(sample, means + outcome_error * x[:, :1] * np.arange(1, arm_count + 1), propensities)
    no_rows = np.zeros(means.shape, bool)
    return AIPWScores(nuisance, propensities, no_rows, no_rows, (y.min(), y.max()), nuisance.residual_sizes), x, means


def compute_tilt(estimand, propensities):
    return {"att": 1 - propensities[:, 0], "overlap": 1 / (1 / propensities).sum(axis=1)}[estimand]


def prepare_table(table, **options):
    return prepare_study(table, TableOptions("arm", "y", ["all"], **options), skip_leakage_checks=True)


def analyze_table(table, estimand="ate", **options):
    """Return the result of a whole analysis, and its JSON."""
    specs = list(resolve_specs("constant", METHOD))
    result = run_analysis(prepare_table(table, **options), specs, {}, 0, progress=False, estimand=estimand)
    return result, json.loads(json.dumps(serialize_result(result), allow_nan=False))


@pytest.mark.parametrize("estimand", ["att", "overlap"])
@pytest.mark.parametrize("arm_count", [2, 3])
def test_weighted_means_match_the_tilted_truth_despite_a_wrong_outcome_model(estimand, arm_count):
    weights = np.random.default_rng(1).uniform(0.5, 2, 40_000)
    aipw, _, means = simulate_scores(40_000, arm_count=arm_count, outcome_error=0.5, weights=weights)
    expected_means = np.average(means, axis=0, weights=weights * compute_tilt(estimand, aipw.propensities))
    estimates = [aipw.with_estimand(estimand).estimate_arm_mean(arm).estimate for arm in range(arm_count)]
    assert estimates == pytest.approx(expected_means, abs=0.06)
    assert abs(expected_means[1] - means[:, 1].mean()) > 0.3


@pytest.mark.slow
@pytest.mark.parametrize("estimand", ["att", "overlap"])
def test_standard_errors_match_the_standard_deviation_over_tables(estimand):
    effects = [simulate_scores(1000, seed, 3)[0].with_estimand(estimand).estimate_ate(1) for seed in range(200)]
    standard_deviation = np.std([effect.estimate for effect in effects])
    assert np.mean([effect.standard_error for effect in effects]) == pytest.approx(standard_deviation, rel=0.15)


def test_overlap_effect_matches_the_partially_linear_regression_with_clusters():
    clusters = np.arange(20_000) // 10
    aipw, _, _ = simulate_scores(20_000, clusters=clusters)
    sample, nuisance = aipw.sample, aipw.nuisance
    regression = sm.OLS(sample.y - nuisance.marginal_outcome, sample.t - aipw.propensities[:, 1])
    fit = regression.fit(cov_type="cluster", cov_kwds={"groups": clusters})
    effect = aipw.with_estimand("overlap").estimate_ate(1)
    assert effect.estimate == pytest.approx(fit.params[0], abs=0.05 * fit.bse[0])
    assert effect.standard_error == pytest.approx(fit.bse[0], rel=0.02)


def test_overlap_effect_is_the_ate_in_a_trial():
    aipw, _, _ = simulate_scores(500, slope=0, propensity=np.tile([expit(1), expit(-1)], (500, 1)))
    ate, effect = aipw.estimate_ate(1), aipw.with_estimand("overlap").estimate_ate(1)
    assert effect.estimate == pytest.approx(ate.estimate)
    assert effect.standard_error == pytest.approx(ate.standard_error, rel=0.01)


def test_att_needs_controls_like_the_treated_and_not_the_reverse():
    aipw, x, _ = simulate_scores(2000, slope=3)
    no_rows = np.zeros(len(x), bool)
    lacks_treated = replace(aipw, positivity_violations=np.column_stack([no_rows, x[:, 0] < -0.5]))
    lacks_controls = replace(aipw, positivity_violations=np.column_stack([x[:, 0] > 1, no_rows]))
    assert lacks_treated.estimate_ate(1) == lacks_controls.with_estimand("att").estimate_ate(1) == NO_OVERLAP
    assert lacks_treated.with_estimand("att").estimate_ate(1) == aipw.with_estimand("att").estimate_ate(1)
    disjoint = replace(aipw, positivity_violations=aipw.nuisance.arm_indicators == 0)
    assert disjoint.with_estimand("overlap").estimate_ate(1) == NO_OVERLAP


def test_best_arm_follows_the_target_and_policies_do_not():
    aipw, _, _ = simulate_scores(5000, costs=(0.0, 1.5))  # the ATE is 1, and the ATT is 2.2
    treated = aipw.with_estimand("att")
    assert (find_best_arm(aipw).arm, find_best_arm(treated).arm) == (0, 1)
    assert treated.estimate_gain(*aipw.one_hot) == aipw.estimate_gain(*aipw.one_hot)


@pytest.mark.parametrize("estimand", ESTIMANDS)
def test_p_value_is_below_alpha_exactly_when_the_interval_excludes_zero(estimand):
    verdicts = set()
    for seed in range(25):
        aipw, _, _ = simulate_scores(30, seed, slope=0.3, clusters=np.arange(30) // 3 if seed % 2 else None)
        effect = aipw.with_estimand(estimand).estimate_ate(1)
        if isinstance(effect, IntervalEstimate):
            assert (effect.p_value < 0.05) == (effect.low > 0 or effect.high < 0)
            verdicts.add(effect.p_value < 0.05)
            if aipw.sample.clusters is None:
                statistic = abs(effect.estimate) / effect.standard_error
                assert effect.p_value == pytest.approx(2 * stats.t.sf(statistic, 29))
    assert verdicts == {True, False}


def test_a_significant_p_value_is_not_rounded_up_to_alpha():
    assert list(map(format_p_value, [0.04996, 0.05, 0.0004, 0.1234])) == ["0.049", "0.050", "<0.001", "0.123"]


@pytest.mark.parametrize("estimand", ESTIMANDS)
def test_benchmark_share_is_the_gain_in_precision_odds_or_variance(estimand):
    aipw, x, _ = simulate_scores(20_000)
    propensity, share = aipw.propensities[:, 1], aipw.sample.t.mean()
    variance_ratios = propensity * (1 - propensity) / (share * (1 - share))
    expected_share = {
        "ate": 1 - 1 / np.mean(1 / variance_ratios),
        "att": 1 - share / (1 - share) / np.mean(propensity / (1 - propensity)),
        "overlap": 1 - variance_ratios.mean(),
    }[estimand]
    target, sample = aipw.with_estimand(estimand), replace(aipw.sample, x=x)
    effects = [estimate_arm_effects(1, target)]
    (sensitivity,) = compute_sensitivities(effects, sample, np.array(["a", "b"]), ["a", "b"], target)
    assert sensitivity.benchmark.covariate == "a"
    assert sensitivity.benchmark.weight_share == pytest.approx(expected_share, abs=0.025)


def test_left_out_rows_are_described_by_their_conditions_or_not_at_all():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.integers(20, 90, 1000), "site": rng.choice(["east", "north", "west"], 1000)})
    study = prepare_table(table.assign(arm=rng.integers(2, size=1000), y=rng.normal(size=1000)))
    is_left_out = ((study.covariates.age > 75) | (study.covariates.site == "west")).to_numpy()
    rows = describe_left_out_rows(study, ~is_left_out)
    assert sorted(map(str, rows.conditions)) == ["age is above 75", "site is west"]
    assert rows.is_exact
    assert rows.share == pytest.approx(is_left_out.mean())
    assert describe_left_out_rows(study, rng.random(1000) < 0.5).conditions == []


def test_baseline_matches_pandas_and_names_no_rare_level():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"arm": np.arange(300) % 2, "y": rng.normal(size=300), "age": rng.normal(50, 9, 300)})
    table = table.assign(age=table.age.mask(table.index < 7), job=["judge"] * 3 + ["cook", "nurse", "nurse"] * 99)
    age, job = summarize_baseline(prepare_table(table), [Balance(name, 0, 0, 0) for name in ("age", "job")])
    assert [summary.mean for summary in age.numbers] == pytest.approx(table.groupby("arm").age.mean())
    assert [summary.standard_deviation for summary in age.numbers] == pytest.approx(table.groupby("arm").age.std())
    assert age.missing_counts == [4, 3]
    assert list(job.levels) == ["cook", "nurse", "(other)"]
    assert [summary.count for summary in job.levels["nurse"]] == list(pd.crosstab(table.job, table.arm).loc["nurse"])


def test_predictive_check_accepts_lognormal_sizes_and_rejects_bimodal_ones():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(600, 1)), rng.integers(2, size=600)
    y = (rng.random(600) < expit(x[:, 0] + 1)) * rng.lognormal(x[:, 0] + t, 0.5)
    assert all(statistic.is_reproduced for statistic in check_two_part_model(Sample(x, t, y, 2)))
    bimodal_y = y * np.where(rng.random(600) < 0.15, 300, 1)
    assert not all(statistic.is_reproduced for statistic in check_two_part_model(Sample(x, t, bimodal_y, 2)))


def test_only_an_outcome_with_zeros_and_a_long_tail_has_two_parts():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=400), "arm": np.arange(400) % 2})
    has_any, sizes = rng.random(400) < 0.7, rng.lognormal(size=400)
    outcomes = [has_any * sizes, sizes, has_any * rng.uniform(size=400), rng.poisson(1, 400), has_any * sizes - 1]
    assert [has_zeros_and_long_tail(prepare_table(table.assign(y=y))) for y in outcomes] == [True, *[False] * 4]


@pytest.mark.slow
def test_two_part_effects_recover_a_change_in_who_has_a_cost():
    """The arm adds 20 points of small costs and changes nobody's existing cost, yet the mean size falls."""
    rng = np.random.default_rng(0)
    a, draws = rng.normal(size=3000), rng.random(3000)
    arm = (rng.random(3000) < expit(a)).astype(int)
    y = np.where(draws < 0.4, 100, np.where(draws < 0.4 + 0.2 * arm, 10, 0)) * rng.lognormal(-0.32, 0.8, 3000)
    result, fields = analyze_table(pd.DataFrame({"a": a, "arm": arm, "y": y}), "overlap")
    (effects,) = fields["two_part"]["effects"]
    assert effects["any"]["low"] < 0.2 < effects["any"]["high"] < 0.3
    assert effects["size"]["low"] < (0.4 * 100 + 0.2 * 10) / 0.6 - 100 < effects["size"]["high"] < 0
    assert not fields["two_part"]["check"]["fits"]
    section = build_two_part_section(Formatter(result))
    assert "not an effect on the same people" in section.paragraphs[0]
    assert b"observed" in render_svg(*section.figures.values())


@pytest.mark.slow
def test_report_names_the_eligible_rows_and_att_gives_their_groups():
    rng = np.random.default_rng(0)
    eligible, group, x = *rng.integers(2, size=(2, 3000)), rng.normal(size=3000)
    arm = (rng.random(3000) < 0.3 * eligible).astype(int)
    y = x + eligible + arm * (1 + group) + rng.normal(size=3000)
    table = pd.DataFrame({"eligible": eligible, "group": group, "x": x, "arm": arm, "y": y})
    result, fields = analyze_table(table, by=["group"])
    headline = describe_effects(Formatter(result), max_count=1)
    assert all(text in headline for text in ("those where eligible is 0", "where eligible is 1", "--estimand att"))
    assert fields["effects"][0]["left_out"]["conditions"] == ["eligible is 0"]
    assert [entry["estimate"] for entry in fields["groups"]] == [None, None]

    result, fields = analyze_table(table, "att", by=["group"])
    assert fields["estimand"] == "att"
    assert fields["effects"][0]["estimate"] == fields["effects"][0]["on_treated"]["estimate"]
    assert fields["means"][1]["estimate"] == pytest.approx(y[arm == 1].mean())
    assert [entry["estimate"] for entry in fields["groups"]] == pytest.approx([1, 2], abs=0.25)
    assert [entry["estimate"] for entry in fields["drivers"][0]["groups"]] == pytest.approx([2, 1], abs=0.4)
    assert max(entry["after"] for entry in fields["checks"]["balance"]) < 0.1
    assert "describe the rows that got arm = 1" in " ".join(render_text(result).split())
    rows = build_baseline_section(Formatter(result)).tables[0].rows
    assert rows[1][::2][:2] == ["eligible: 1", f"{arm.sum()} (100.0%)"]


@pytest.mark.slow
def test_report_leads_with_the_att_where_the_overlap_has_no_exact_description():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 3000))
    arm = (rng.random(3000) < 0.5 * expit(4 * (a + b))).astype(int)
    table = pd.DataFrame({"a": a, "b": b, "arm": arm, "y": a + arm * (a + b) + rng.normal(size=3000)})
    result, fields = analyze_table(table)
    headline = describe_effects(Formatter(result), max_count=1)
    assert fields["effects"][0]["on_overlap"] is not None
    assert "They are mostly those where" in headline
    assert "Among the rows that got arm = 1" in headline
    assert "Among the other" not in headline
