"""Advice needs evidence: the short rule, the plan within a budget, and the names of small groups."""

import html
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import ctbench
from ctbench.analysis.decision_rule import learn_decision_rule
from ctbench.analysis.report.document import render_html
from ctbench.analysis.result import run_analysis
from ctbench.analysis.rule_search import RuleSearch
from ctbench.analysis.scores import AIPWScores
from ctbench.analysis.serialization import serialize_result
from ctbench.estimation.nuisance import NuisancePredictions
from ctbench.registry import METHOD, resolve_specs
from ctbench.tables.encoding import Encoder
from ctbench.tables.groups import pool_small_groups
from ctbench.tables.options import TableOptions
from ctbench.tables.preprocessing import prepare_study
from ctbench.tables.study import Groups
from support import covers_value


def simulate_trial(row_count, effect, seed=0, arm_count=2):
    """Return a trial with even arms, in which arm 1 has the CATE `effect`, and arm 2 its opposite."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame({"a": rng.normal(size=row_count), "b": rng.integers(2, size=row_count)})
    arm = rng.integers(arm_count, size=row_count)
    return x.assign(arm=arm, y=np.take([0, 1, -1], arm) * effect(x) + rng.normal(size=row_count))


def build_trial_scores(sample, *_):
    """Stand in for the cross-fitted nuisance models with a trial's propensity scores and its arms' means."""
    means = [sample.y[sample.t == arm].mean() for arm in range(sample.n_arms)]
    outcomes = np.tile(means, (len(sample), 1))
    nuisance = NuisancePredictions(sample, outcomes, np.full_like(outcomes, 1 / sample.n_arms))
    no_violations, bounds = np.zeros(outcomes.shape, bool), (sample.y.min(), sample.y.max())
    return AIPWScores(nuisance, nuisance.propensity, no_violations, no_violations, bounds, nuisance.residual_sizes)


def prepare_trial(table, **options):
    study = prepare_study(table, TableOptions("arm", "y", covariates="a,b", **options), skip_leakage_checks=True)
    rows = np.arange(len(study.y))
    return study, build_trial_scores(study.build_scoring_sample(rows, Encoder.from_covariates(study.covariates), rows))


def learn_rule(table, **options):
    study, aipw = prepare_trial(table, **options)
    return learn_decision_rule(study, study.metadata, aipw)


def analyze_table(table, **options):
    """Return the JSON of an analysis, with its report under "text"."""
    defaults = {"treatment": "arm", "outcome": "y", "covariates": "a,b", "methods": "ridge", "progress": False}
    analysis = ctbench.analyze(data=table, **defaults | options)
    return analysis.to_dict() | {"text": " ".join(str(analysis).split())}


@pytest.fixture
def trial_scores(monkeypatch):
    monkeypatch.setattr(AIPWScores, "from_sample", lambda sample, *_, **__: build_trial_scores(sample))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("effect", "min_count", "max_count"),
    [(lambda x: 0.3, 0, 1), (lambda x: 1.0 * (x.a > 0), 0, 1), (lambda x: 0.6 * np.sign(x.a), 7, 8)],
    ids=["constant effect", "harmless elsewhere", "half are harmed"],
)
def test_rule_is_shown_only_if_a_subgroup_is_harmed(effect, min_count, max_count):
    shown_count = sum(learn_rule(simulate_trial(400, effect, seed)).is_shown_to_help for seed in range(8))
    assert min_count <= shown_count <= max_count


@pytest.mark.parametrize("seed", range(5))
def test_budget_allocation_matches_a_linear_program(seed):
    rng = np.random.default_rng(seed)
    shares, gains = rng.dirichlet([9] * 4), rng.normal(0.5, size=4)
    _, aipw = prepare_trial(simulate_trial(60, lambda x: 0), budget=0.45)
    totals = np.column_stack([np.zeros(4), gains, shares])
    fractions, gain = RuleSearch(np.zeros((60, 1)), aipw)._solve_knapsack(totals)
    optimum = linprog(-gains, [shares], [0.45], bounds=(0, 1))
    assert fractions @ shares <= 0.45 + 1e-12
    assert gain == pytest.approx(-optimum.fun, abs=0.05 * 0.45 * (gains / shares).max())
    assert (fractions == 1).tolist() == np.isclose(optimum.x, 1).tolist()


def test_group_larger_than_the_budget_is_treated_at_random():
    table = simulate_trial(1000, lambda x: 1 + 2 * x.b)
    treated, *others = learn_rule(table, budget=0.2).leaves
    assert treated.describe() == f"b is 1 ({0.2 / table.b.mean():.0%} of those rows, at random)"
    assert (treated.arm, treated.share, treated.row_count) == (1, pytest.approx(0.2), 200)
    assert [group.arm for group in others] == [0, 0]
    assert sum(group.row_count for group in others) == 800


@pytest.mark.slow
@pytest.mark.usefixtures("trial_scores")
def test_budgeted_rule_and_recommendations_match_the_closed_form():
    table = simulate_trial(3000, lambda x: 1 + x.a / 2)
    result = analyze_table(table.assign(plan=1 * (table.a > table.a.quantile(0.7))), budget=0.3, rule="plan")
    (treated,) = [group for group in result["rule"]["groups"] if group["arm"] == 1]
    assert float(treated["condition"].removeprefix("a is above ")) == pytest.approx(table.a.quantile(0.7), abs=0.05)
    targeting_gain = 0.3477 / 2  # the normal density at its 70th percentile, times the slope
    for value in (result["rule"], *result["recommendations"]):
        assert covers_value(value["over_control"], 0.3 + targeting_gain)
        assert covers_value(value["over_random"], targeting_gain)
        assert value["gain"] == pytest.approx(targeting_gain, abs=0.05)
    assert "over treating as many at random" in result["text"]
    assert result["personalising"]["low"] == result["budget"]["over_random"]["low"]


@pytest.mark.slow
@pytest.mark.usefixtures("trial_scores")
def test_no_effect_gives_no_plan_and_the_curve_ends_at_the_ate():
    result = analyze_table(simulate_trial(600, lambda x: 0), budget=0.3)
    assert [(group["condition"], group["arm"]) for group in result["rule"]["groups"]] == [("everyone", 0)]
    assert ("The plan is" in result["text"], "No short rule was shown to help" in result["text"]) == (False, True)
    (ate,), last_point = result["effects"], result["budget"]["curve"][-1]
    assert [last_point[key] for key in ("gain", "at_random", "low", "high")] == pytest.approx(
        [ate[key] for key in ("estimate", "estimate", "low", "high")]
    )


@pytest.mark.slow
@pytest.mark.usefixtures("trial_scores")
def test_gain_that_is_small_only_against_the_noise_is_not_little_room():
    result = analyze_table(simulate_trial(20_000, lambda x: 0.02 + 0.02 * x.b), budget=0.3)
    assert 0 < result["personalising"]["limit"] < 0.02  # standard deviations of the outcome
    assert result["personalising"]["enough_data"] is False


@pytest.mark.slow
def test_no_gain_is_claimed_over_a_best_arm_that_is_unknown():
    table = simulate_trial(400, lambda x: 0)
    table["b"] = np.arange(400) % 3 > 0
    table["arm"] *= table.b
    result = analyze_table(table.assign(y=table.y + table.arm * 3 * np.sign(table.a)))
    assert (result["best_arm"], result["personalising"]["verdict"]) == (None, "withheld")
    assert len(result["rule"]["groups"]) == 1
    assert "beats" not in result["text"]


def draw_random_study(rng):
    """Return a trial with a random effect, size, direction, budget, cost, weights and clusters."""
    row_count, level, slope = rng.choice([150, 500]), rng.choice([-0.5, 0, 0.5]), rng.choice([0, 0.3, 1.5])
    covariate, arm_count = rng.choice(["a", "b"]), rng.choice([2, 2, 3])
    table = simulate_trial(
        row_count, lambda x: level + slope * np.sign(x[covariate] - 0.5), rng.integers(2**32), arm_count
    ).assign(w=rng.uniform(1, 4, row_count), school=np.arange(row_count) % 50)
    choices = {"budget": rng.choice([0.1, 0.3, 0.6]), "cost": {"1": 0.3}, "weights": "w", "cluster": "school"}
    options = {name: value for name, value in choices.items() if rng.random() < 0.5}
    return prepare_trial(table, minimize=bool(rng.integers(2)), **options)[0]


def check_summary(summary, result, budget):
    """Assert that each claim of `summary` is made exactly if the intervals of the JSON `result` support it."""
    personalization, rule, curve = result["personalising"], result["rule"], result["budget"]
    gains = [personalization, personalization["over_random"], *([curve] if curve else [])]
    helps, has_rule = all(gain["low"] > 0 for gain in gains), len(rule["groups"]) > 1
    assert ("Personalising helps" in summary) == helps == (personalization["verdict"] == "helps")
    assert ("The plan is" in summary) == (helps and curve is not None)
    assert ("A short rule: give" in summary) == has_rule != ("No short rule was shown to help" in summary)
    assert ("little room" in summary) == bool(personalization["enough_data"])
    assert ("too little data" in summary or "little room" in summary) == (not helps and not has_rule)
    assert ("surely better" in summary) == result["surely_best"]
    assert ("varies with" in summary) == bool(result["drivers"])
    share_treated = sum(group["share"] for group in rule["groups"] if group["arm"] != result["control"])
    assert rule["share_treated"] == pytest.approx(share_treated)
    assert max(share_treated, curve["share_treated"] if curve else 0) <= budget + 1e-9
    if has_rule:
        rule_gains = [rule["over_control"], rule["over_random"]] if budget < 1 else [rule]
        assert min(gain["low"] for gain in [rule, *rule_gains]) > 0
        sentences = summary[summary.index("A short rule: give") :].partition(" per row")[0]
        limits = np.array(re.findall(r"\((\S+) to (\S+)\)", sentences), float)
        assert limits == pytest.approx(np.array([[gain["low"], gain["high"]] for gain in rule_gains]), abs=0.051)
        assert any(group["condition"] in sentences for group in rule["groups"])
    return helps, has_rule, budget < 1


@pytest.mark.slow
@pytest.mark.usefixtures("trial_scores")
def test_summary_agrees_with_the_estimates_on_random_tables(monkeypatch):
    monkeypatch.setattr("ctbench.analysis.report.document.render_svg", lambda draw: b"<svg></svg>")
    rng, specs, verdicts = np.random.default_rng(0), resolve_specs("ridge", METHOD), set()
    for _ in range(14):
        study = draw_random_study(rng)
        result = run_analysis(study, specs, {}, 0, progress=False)
        page = render_html(result).decode()
        summary = html.unescape(re.sub(r"<[^>]+>", "", page[: page.index("This ctbench report")]))
        verdicts.add(check_summary(summary, serialize_result(result), study.budget))
    assert verdicts >= {(verdict, verdict, has_budget) for verdict in (False, True) for has_budget in (False, True)}


def test_groups_with_few_rows_or_few_units_are_pooled():
    codes = np.repeat([0, 1, 2, 3], [9, 10, 30, 1])
    groups = Groups(codes, ["nine rows", "ten rows", "one patient", "one row"])
    pooled = pool_small_groups(groups, clusters=np.where(codes == 2, 99, np.arange(50)))
    assert pooled.labels == ["ten rows", "(small groups)"]
    assert pooled.codes.tolist() == (codes != 1).astype(int).tolist()


@pytest.fixture
def table_with_rare_level():
    """A trial in which one row's town is Zzyzx, and the effect differs between the other two."""
    table = simulate_trial(400, lambda x: 4 * x.b - 2)
    return table.assign(town=["Zzyzx", *np.where(table.b[1:], "Basel", "Bern")]).drop(columns="b")


@pytest.mark.slow
@pytest.mark.usefixtures("trial_scores")
def test_rare_level_is_named_in_neither_the_report_nor_the_json(table_with_rare_level):
    result = analyze_table(table_with_rare_level, covariates="a,town", by="town")
    assert {group["level"]: group["rows"] for group in result["groups"]}["(small groups)"] == 1
    assert len(result["drivers"][0]["groups"]) == 2
    assert "zzyzx" not in json.dumps(result).lower()


@pytest.mark.slow
def test_rare_level_is_not_stored_and_other_rows_keep_their_predictions(table_with_rare_level, monkeypatch):
    options = {"data": table_with_rare_level, "treatment": "arm", "outcome": "y", "covariates": "all", "trials": 0}
    ctbench.fit("ridge", **options).save("anonymous.model")
    monkeypatch.setattr("ctbench.tables.stored_levels.MIN_PEOPLE_PER_STORED_LEVEL", 1)
    ctbench.fit("ridge", **options).save("named.model")
    paths = Path("anonymous.model"), Path("named.model")
    assert [b"zzyzx" in path.read_bytes().lower() for path in paths] == [False, True]
    anonymous, named = (ctbench.load_model(path).predict_effects(table_with_rare_level) for path in paths)
    assert np.array_equal(np.asarray(anonymous)[1:], np.asarray(named)[1:])
    assert np.isfinite(np.asarray(anonymous)).all()
