"""Folds, the nuisance models and positivity violations."""

from dataclasses import replace

import lightgbm
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from ctbench import Sample
from ctbench.estimation.cross_fitting import cross_fit
from ctbench.estimation.folds import assign_folds
from ctbench.estimation.nuisance import NuisanceModels, StackedNuisance
from ctbench.estimation.overlap import estimate_propensities, find_positivity_violations


def generate_sample(n, propensity, outcome, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 3))
    t = (rng.random(n) < propensity(x)).astype(int)
    return Sample(x, t, outcome(x, t) + rng.normal(size=n), 2)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-5, 9)), min_size=1, max_size=60), st.integers(2, 5))
def test_folds_are_stratified_by_arm_and_keep_clusters_whole(rows, fold_count):
    t, clusters = np.array(rows).T
    row_folds = assign_folds(t, fold_count, np.random.default_rng(0))
    assert all(np.ptp(np.bincount(row_folds[t == arm], minlength=fold_count)) <= 1 for arm in set(t))
    cluster_folds = assign_folds(t, fold_count, np.random.default_rng(0), clusters)
    assert len(set(zip(clusters, cluster_folds, strict=True))) == len(set(clusters))
    assert len(set(cluster_folds)) == min(fold_count, len(set(clusters)))


@pytest.mark.slow
def test_cluster_outcomes_do_not_leak_into_their_own_predictions():
    rows = replace(generate_sample(200, lambda x: 0.5, lambda x, t: x[:, 0]), clusters=np.arange(200) // 4)
    in_cluster = rows.clusters == 7
    before, after = (cross_fit(replace(rows, y=rows.y + shift * in_cluster), 0, folds=3) for shift in (0, 5))
    assert np.array_equal(before.outcomes[in_cluster], after.outcomes[in_cluster])
    assert not np.allclose(before.outcomes[~in_cluster], after.outcomes[~in_cluster])


def test_early_stopping_uses_clusters_disjoint_from_the_training_rows(monkeypatch):
    clusters, splits, original_train = np.arange(200) // 4, [], lightgbm.train
    rows = generate_sample(200, lambda x: 0.5, lambda x, t: x[:, 0])

    def record_split(parameters, train_set, round_count, valid_sets, **options):
        splits.append((set(train_set.data[:, 0]), set(valid_sets[0].data[:, 0])))
        return original_train(parameters, train_set, round_count, valid_sets=valid_sets, **options)

    monkeypatch.setattr(lightgbm, "train", record_split)
    StackedNuisance(replace(rows, x=np.column_stack([clusters, rows.x]), kinds=(), clusters=clusters))
    assert [(len(train | validation), len(train & validation)) for train, validation in splits] == [(50, 0)] * 3


def test_very_small_arm_gets_the_pooled_outcome_model_and_its_own_propensity():
    rows = generate_sample(1500, lambda x: np.arange(1500) < 6, lambda x, t: 3 * x[:, 0] + 5 * t)
    new_rows = generate_sample(200, lambda x: 0.5, lambda x, t: 0, seed=1)
    new_rows = new_rows.take(np.abs(new_rows.x[:, 0]) < 1)
    nuisance = NuisanceModels(rows).predict(new_rows)
    assert np.abs(nuisance.outcomes[:, 1] - (3 * new_rows.x[:, 0] + 5)).mean() < 0.8
    assert np.median(nuisance.propensity[:, 1]) == pytest.approx(6 / 1500, rel=0.3)


def test_aipw_is_no_noisier_than_ipw_for_rare_events_on_many_arms():
    rng = np.random.default_rng(0)
    x = np.eye(8)[rng.integers(8, size=(8000, 4))].reshape(8000, 32)
    rows = Sample(x, rng.integers(30, size=8000), rng.random(8000) < 0.005, 30, propensity=np.full((8000, 30), 1 / 30))
    nuisance = StackedNuisance(rows.take(np.arange(1500))).predict(rows.take(np.arange(1500, 8000)))
    assert nuisance.outcomes.max() < 0.05
    assert nuisance.aipw_scores.std() < 1.01 * (30 * nuisance.arm_indicators * nuisance.sample.y[:, None]).std()


def test_smooth_model_learns_a_nonlinear_propensity():
    def compute_propensity(x):
        return expit(x[:, 0] * x[:, 1])

    rows, new_rows = (generate_sample(1000, compute_propensity, lambda x, t: 0, seed=seed) for seed in (0, 1))
    errors = NuisanceModels(rows).predict_propensities(new_rows)[:, 1] - compute_propensity(new_rows.x)
    assert np.abs(errors).mean() < 0.06  # a linear model has 0.13


@pytest.mark.parametrize(
    ("propensity", "expected_share"),
    [
        (lambda x: expit(x[:, 0]), 0),
        (lambda x: 0.01, 0),
        (lambda x: np.abs(x[:, 0]) > 0.67, 1),
        (lambda x: 0.6 * (x[:, 0] < 0), 0.5),
    ],
    ids=["confounded", "few treated", "never both", "half never treated"],
)
def test_positivity_violations_are_found_only_where_an_arm_is_never_given(propensity, expected_share):
    rows = generate_sample(1500, propensity, lambda x, t: 0)
    violations = find_positivity_violations(rows, rows.x, estimate_propensities(rows))
    assert violations.any(axis=1).mean() == pytest.approx(expected_share, abs=0.08)
