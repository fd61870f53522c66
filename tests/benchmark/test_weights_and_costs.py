"""Sampling weights, censored times, costs and a budget, in `fit` and `run --data`."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from in_process import patch_workers

import ctbench
from ctbench.contracts import Objective, Sample
from ctbench.contracts.weights import resample_by_weight
from support import SMALL_SPECS, list_learning_methods

COLUMNS = {"treatment": "arm", "outcome": "y", "covariates": "x"}


def simulate_survey(n=1500):
    """Simulate an ATE of −0.6: 3 in a latent tenth of the population, which is half of the rows, and −1 elsewhere."""
    rng = np.random.default_rng(0)
    is_rare, arm = rng.random(n) < 0.5, rng.integers(2, size=n)
    y = arm * np.where(is_rare, 3, -1) + rng.normal(0, 0.5, n)
    return pd.DataFrame({"x": rng.normal(size=n), "arm": arm, "y": y, "w": np.where(is_rare, 1, 9)})


def simulate_campaign(n=1500):
    """Simulate a trial whose CATE is 2x, for x from 0 to 1."""
    rng = np.random.default_rng(0)
    x, arm = rng.random(n), rng.integers(2, size=n)
    return pd.DataFrame({"x": x, "arm": np.where(arm, "mail", "none"), "y": 2 * x * arm + rng.normal(0, 0.3, n)})


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.floats(0, 1.5))
def test_resampling_repeats_rows_in_proportion_to_weights(seed, log_weight_sd):
    rng = np.random.default_rng(seed)
    weights, t = np.exp(log_weight_sd * rng.normal(size=200)), np.arange(200) % 2
    copies, _ = resample_by_weight(Sample(np.arange(200)[:, None], t, rng.normal(size=200), 2, weights=weights), seed)
    counts = np.bincount(copies.x[:, 0].astype(int), minlength=200)
    assert (np.abs(counts - weights / weights.mean()) < 1 + 0.02 * counts).all()
    assert copies.weights is None
    assert counts.max() == 1 or (copies.clusters == copies.x[:, 0]).all()


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.floats(0.01, 1))
def test_budget_is_a_share_of_total_weight_given_to_largest_gains(seed, budget):
    rng = np.random.default_rng(seed)
    effects, weights = rng.normal(1, 1, (50, 1)), rng.random(50) + 0.1
    is_treated = Objective(budget=budget).recommend_arms(effects, weights) == 1
    assert weights[is_treated].sum() <= budget * weights.sum() + 1e-9
    assert effects[is_treated].min(initial=np.inf) > max(0, effects[~is_treated].max(initial=0))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["constant", "average", "ridge", "knn:k=100", "t_learner"])
def test_fit_estimates_ate_of_weighted_population(method):
    model = ctbench.fit(method, data=simulate_survey(), weights="w", trials=0, **COLUMNS)
    assert model.predict_effects(simulate_survey()).mean() == pytest.approx(-0.6, abs=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["knn", "gp", "causal_forest", "s_learner", "x_learner", "ponet"])
def test_weighted_model_predicts_the_same_after_saving(name):
    table = simulate_survey(200)
    model = ctbench.fit(SMALL_SPECS.get(name, name), data=table, weights="w", trials=0, **COLUMNS)
    model.save("weighted.ctb")
    assert np.array_equal(ctbench.load_model("weighted.ctb").predict_effects(table), model.predict_effects(table))


@pytest.mark.slow
def test_intervals_account_for_resampled_weights():
    def compute_width(**options):
        intervals = ctbench.fit(
            "bart:trees=20:chains=2:samples=100", data=table, trials=0, **COLUMNS, **options
        ).predict_intervals(table)
        return (intervals.average_high - intervals.average_low).item()

    table = simulate_campaign().assign(w=np.where(np.arange(1500) % 5, 1, 16))
    kish_inflation = np.sqrt(1500 * (table.w**2).sum()) / table.w.sum()
    assert compute_width(weights="w") / compute_width() == pytest.approx(kish_inflation, rel=0.25)


@pytest.mark.slow
@patch_workers()
def test_run_estimates_policy_values_in_weighted_population():
    board = ctbench.run(
        ["average", "logging"], data=simulate_survey(), weights="w", jobs=1, progress=False, **COLUMNS
    ).leaderboard()
    values = board.set_index("method")["mean"]
    assert values.to_dict() == pytest.approx({"average": 0, "logging": -0.3}, abs=0.12)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ridge", "policy_tree:depth=1"])
def test_fit_recommends_arm_only_where_effect_exceeds_cost(method):
    model = ctbench.fit(method, data=simulate_campaign(), cost={"mail": 1.2}, trials=0, **COLUMNS)
    assert model.recommend(pd.DataFrame({"x": [0.1, 0.5, 0.7, 0.9]})).tolist() == ["none", "none", "mail", "mail"]


@pytest.mark.slow
@patch_workers()
def test_run_subtracts_costs_and_respects_budget():
    options = {"cost": {"mail": 0.5}, "budget": 0.3, "trials": 0, "jobs": 1, "progress": False}
    (row,) = ctbench.run("ridge", data=simulate_campaign(), **options, **COLUMNS).leaderboard().to_dict("records")
    # The top 30% gain 1.7 − 0.5 each, and a random 30% gain 1 − 0.5.
    assert (row["mean"], row["gain"]) == pytest.approx((0.36, 0.21), abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("name", list_learning_methods())
def test_every_method_learns_from_weighted_and_censored_rows(name):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=300), "arm": rng.integers(2, size=300), "w": rng.uniform(1, 3, 300)})
    # The treated live longer but are censored sooner, so their observed times are shorter.
    event_times = rng.uniform(0, 4, 300) + 2 + 3 * table.arm
    censoring_times = np.where(table.arm & (rng.random(300) < 0.6), 1, 99)
    table = table.assign(y=np.minimum(event_times, censoring_times), died=event_times <= censoring_times)
    assert table.groupby("arm").y.mean().idxmax() == 0
    model = ctbench.fit(
        SMALL_SPECS.get(name, name), data=table, weights="w", event="died", horizon=8, trials=0, **COLUMNS
    )
    assert model.recommend(table).mean() > 0.7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "bad"}, "row 3: column 'bad' holds '-1"),
        ({"cost": {"male": 1}}, "Did you mean 'mail'"),
        ({"cost": ["mail=$1"]}, "plain number"),
        ({"cost": ["mail"]}, "ARM=AMOUNT"),
        ({"cost": ["mail=1", "Mail=2"]}, "twice"),
        ({"budget": 30}, "such as 0.3 for 30%"),
        ({"budget": 0}, "above 0"),
    ],
)
def test_invalid_weights_costs_and_budgets_are_rejected(options, message):
    table = simulate_campaign(100).assign(bad=np.where(np.arange(100) == 2, -1, 1))
    with pytest.raises(ctbench.UsageError, match=message):
        ctbench.fit("constant", data=table, **COLUMNS, **options)


def test_rows_of_zero_weight_are_dropped():
    table = simulate_campaign(200).assign(w=np.arange(200) % 2)
    full_model, subset_model = (
        ctbench.fit("constant", data=rows, weights="w", **COLUMNS) for rows in (table, table[table.w > 0])
    )
    assert full_model.predict_effects(table) == pytest.approx(subset_model.predict_effects(table))


def test_fit_without_overlap_requires_extrapolate():
    table = simulate_campaign(600).assign(arm=lambda rows: rows.x > 0.5)
    with pytest.raises(ctbench.UsageError, match=r"No overlap.*--extrapolate"):
        ctbench.fit("ridge", data=table, trials=0, **COLUMNS)
    assert ctbench.fit("ridge", data=table, trials=0, extrapolate=True, **COLUMNS).arms == [False, True]
