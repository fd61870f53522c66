"""Average effects on tables that simple nuisance models or normal intervals get wrong."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingRegressor

import ctbench
from ctbench import Sample
from ctbench.estimation.averages import average_effects
from ctbench.estimation.boosting import boost_outcome_model
from ctbench.estimation.cross_fitting import cross_fit
from ctbench.estimation.intervals import estimate_mean
from ctbench.estimation.nuisance import NuisancePredictions, QuickNuisance, StackedNuisance


def build_trial(t, y, clusters=None):
    """Return the arms' observed shares and means as nuisance predictions."""
    counts = np.bincount(t)
    rows = Sample(np.zeros((len(t), 1)), t, y, 2, clusters=clusters)
    return NuisancePredictions(
        rows, np.tile(np.bincount(t, y) / counts, (len(t), 1)), np.tile(counts / len(t), (len(t), 1))
    )


@pytest.mark.slow
def test_extrapolation_reduces_the_bias_of_an_underfitted_outcome_model():
    """Many new rows measure the bias of one fit, with little sampling error."""
    errors = []
    for draw_number in (701, 702, 703):
        draw = ctbench.load("random_networks:design=rough_network:n=1200:test_rows=12000", draw_number)
        nuisance = StackedNuisance(draw.train).predict(draw.test)
        estimates = (average_effects(rows).estimate[0] for rows in (nuisance, replace(nuisance, extrapolation=None)))
        errors.append(np.array(list(estimates)) - np.diff(draw.truth.test).mean())
    corrected_bias, uncorrected_bias = np.mean(errors, axis=0)
    assert uncorrected_bias > 0.07
    assert abs(corrected_bias) < uncorrected_bias / 2


@pytest.mark.slow
def test_extrapolation_adds_no_bias_where_the_propensities_are_right():
    draw = ctbench.load("random_networks:design=rough_network:n=600:test_rows=30000", 701)
    nuisance = replace(StackedNuisance(draw.train).predict(draw.test), propensity=draw.truth.logging_policy)
    assert nuisance.extrapolation.std() > 0.1
    assert nuisance.compute_bias_correction(np.array([-1, 1])) == pytest.approx(0, abs=0.015)


@pytest.mark.slow
def test_extrapolation_is_bounded_for_outlying_covariates():
    draw = ctbench.load("random_networks:design=rough_process:n=600", 701)
    nuisance = StackedNuisance(draw.train).predict(replace(draw.test, x=1000 * draw.test.x))
    assert np.abs(nuisance.extrapolation).max() < np.ptp(draw.train.y)


@pytest.mark.slow
def test_held_out_outcome_does_not_leak_into_its_own_predictions():
    rows = ctbench.load("random_networks:design=rough_process:n=800:confounding=1.5", 701).train
    perturbed_rows = replace(rows, y=rows.y + 3 * (np.arange(len(rows)) == 0))
    before, after = (cross_fit(sample, 0, folds=2, max_repetitions=2) for sample in (rows, perturbed_rows))
    for name in ("outcomes", "extrapolation"):
        assert np.array_equal(getattr(before, name)[0], getattr(after, name)[0])
        assert not np.array_equal(getattr(before, name), getattr(after, name))


@pytest.mark.slow
def test_repeated_cross_fitting_depends_less_on_the_seed():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(90, 12))
    t = rng.random(90) < expit(x[:, 0])
    rows = Sample(x, t, x.sum(axis=1) + rng.normal(size=90), 2)
    single_deviation, repeated_deviation = (
        np.std([average_effects(cross_fit(rows, seed, max_repetitions=count)).estimate for seed in range(12)])
        for count in (1, 3)
    )
    assert repeated_deviation < 0.8 * single_deviation


def test_stabilized_weights_use_all_rows_of_an_oversampled_group():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=4000), np.arange(4000) % 2])
    t, expected = rng.random(4000) < expit(x[:, 0] * x[:, 1]), 2 * x[:, 0] * x[:, 1]
    rows = Sample(x, t, expected + rng.normal(size=4000), 2, weights=np.where(x[:, 1], 1.0, 30.0))
    errors = StackedNuisance(rows.take(np.arange(2000))).predict(rows).outcomes - expected[:, None]
    assert np.sqrt(np.mean(errors[x[:, 1] == 1] ** 2)) < 0.17


def test_outcome_dependent_sampling_weights_recover_the_population_models():
    rng = np.random.default_rng(0)
    x, t, y = rng.normal(size=(30_000, 2)), rng.random(30_000) < 0.5, rng.random(30_000) < 0.1
    weights = np.where(y, 1.0, 9.0) * np.where(t, 1, 3)
    rows = Sample(x, t, y, 2, weights=weights).take(rng.random(30_000) < 1 / weights)
    nuisance = StackedNuisance(rows).predict(rows)
    assert nuisance.outcomes.mean(axis=0) == pytest.approx([0.1, 0.1], abs=0.015)
    assert nuisance.propensity.mean(axis=0) == pytest.approx([0.5, 0.5], abs=0.04)


@pytest.mark.slow
def test_outcome_model_is_close_to_boosted_trees_on_a_sparse_step_function():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(3000, 60)), rng.integers(2, size=3000)
    expected = 3.0 * (x[:, 0] > 0.5) * (x[:, 1] > 0) + 2 * (np.abs(x[:, 2]) > 1)
    rows = Sample(x, t, expected + rng.normal(0, 0.5, 3000), 2)
    train, test = rows.take(np.arange(1000)), rows.take(np.arange(1000, 3000))
    reference = HistGradientBoostingRegressor(max_leaf_nodes=8, early_stopping=False).fit(train.x, train.y)
    predictions = QuickNuisance(train).predict(test).outcomes[:, 0], reference.predict(test.x)
    error, reference_error = (np.sqrt(np.mean((values - expected[1000:]) ** 2)) for values in predictions)
    assert error < 1.3 * reference_error


@pytest.mark.parametrize("seed", range(6))
def test_trees_can_split_on_a_rare_indicator(seed):
    rng = np.random.default_rng(seed)
    indicator = rng.permutation(30_000) < 30
    x = np.column_stack([indicator, rng.normal(size=30_000)])
    rows = Sample(x, np.arange(30_000) % 2, 20 * indicator + rng.normal(size=30_000), 2)
    model = boost_outcome_model(lambda x: np.zeros((len(x), 2)), rows, optimism=1.0)
    assert model(x[indicator]).mean() > 15


@pytest.mark.parametrize("multiplier", [1, 1.5])
def test_interval_for_a_heavy_tailed_outcome_covers_and_is_not_too_wide(multiplier):
    rng, errors, half_widths = np.random.default_rng(0), [], []
    for _ in range(200):
        t = (rng.random(4000) < 0.9).astype(int)
        y = (rng.random(4000) < 0.1) * rng.lognormal(2, 2, 4000) * np.where(t, multiplier, 1)
        effect = average_effects(build_trial(t, y))
        errors.append(abs(effect.estimate[0] - 0.1 * np.exp(4) * (multiplier - 1)))
        half_widths.append(effect.high[0] - effect.estimate[0])
    assert np.mean(np.less(errors, half_widths)) > 0.92
    assert np.mean(half_widths) < 1.5 * np.quantile(errors, 0.95)


@pytest.mark.parametrize(("cluster_effect", "low", "high"), [(0.0, 10, 50), (5.0, 3, 5)])
def test_dominant_clusters_reduce_the_degrees_of_freedom_only_if_their_rows_are_correlated(cluster_effect, low, high):
    rng = np.random.default_rng(0)
    clusters = np.repeat(np.arange(203), [100] * 3 + [5] * 200)
    scores = cluster_effect * rng.normal(size=203)[clusters] + rng.normal(size=len(clusters))
    rows = Sample(np.zeros((len(scores), 1)), np.zeros(len(scores)), scores, 2, clusters=clusters)
    assert (
        low < estimate_mean(scores, rows).degrees_of_freedom < high
    )  # 48 for independent rows, and 4 for identical ones
