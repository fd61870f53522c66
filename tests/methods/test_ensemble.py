"""The statistical behaviour of `ensemble`."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import ctbench
from ctbench.contracts import Model, Sample
from ctbench.methods.ensemble import Ensemble
from ctbench.methods.stacking import cross_validation
from ctbench.methods.stacking.adjustment import Adjustment
from ctbench.problems.discrete_arms.metrics import compute_interval_metrics, compute_root_pehe


def fit_regression_ensemble(train):
    """Fit an ensemble of only the members `linear` and `log_link`."""
    return Model.fit(Ensemble(2, "terms+trees+gp+mixture+network"), train)


def get_ate_widths(intervals):
    return intervals.average_high - intervals.average_low


@pytest.mark.slow
def test_defaults_recover_and_cover_the_ihdp_effects_without_the_gp_member():
    draw = ctbench.load("ihdp:test=0.1", 101)
    model = Model.fit(Ensemble(), draw.train.join(draw.validation))
    assert model.method.diagnostics()["weight_gp"] == 0
    prediction = model.predict(draw.test.x, intervals=True)
    assert compute_root_pehe(prediction.effects, draw.truth.test) < 0.3
    metrics = compute_interval_metrics(prediction.intervals, draw.truth.test)
    assert metrics["coverage"] > 0.85
    assert metrics["width"] < 1.5


@pytest.mark.slow
def test_weak_ate_on_a_rare_skewed_outcome_is_not_shrunk():
    rng = np.random.default_rng(1)
    x, t = rng.normal(size=(2000, 2)), np.arange(2000) % 2
    y = (rng.random(2000) < 0.02 + 0.015 * t) * rng.lognormal(4, 1, 2000)
    difference, standard_error = y[t == 1].mean() - y[t == 0].mean(), 2 * y.std() / np.sqrt(2000)
    assert 1 < difference / standard_error < 3.5
    prediction = Model.fit(Ensemble(2, "mixture"), Sample(x, t, y, 2)).predict(x, intervals=True)
    assert prediction.effects.mean() == pytest.approx(difference, rel=0.1)
    assert get_ate_widths(prediction.intervals) >= 2 * 1.96 * standard_error * 0.95


def test_ate_interval_follows_the_rule_of_three_when_no_arm_has_an_event():
    x = np.random.default_rng(0).normal(size=(200, 1))
    model = fit_regression_ensemble(Sample(x, np.arange(200) % 2, np.zeros(200), 2))
    assert model.predict(x, intervals=True).intervals.average_high == pytest.approx([0.03], abs=0.01)


def test_duplicated_rows_within_clusters_do_not_narrow_the_intervals():
    rng = np.random.default_rng(0)
    sample = Sample(rng.normal(size=(100, 1)), np.arange(100) % 2, rng.normal(size=100), 2, clusters=np.arange(100))
    original, duplicated = (
        fit_regression_ensemble(train).predict(sample.x, intervals=True).intervals
        for train in (sample, sample.take(np.repeat(np.arange(100), 9)))
    )
    assert get_ate_widths(duplicated) == pytest.approx(get_ate_widths(original), rel=0.25)
    assert np.all(duplicated.high - duplicated.low > 0.75 * get_ate_widths(original))


@pytest.mark.slow
def test_predictions_are_equivariant_to_an_affine_change_of_the_outcome():
    draw = ctbench.load("synthetic:n=200:arms=3", 101)
    original, transformed = (
        Model.fit(Ensemble(2), replace(draw.train, y=y)).predict(draw.test.x).outcomes
        for y in (draw.train.y, 1e6 * draw.train.y - 5e7)
    )
    assert (transformed + 5e7) / 1e6 == pytest.approx(original, abs=1e-3)


def test_intervals_do_not_depend_on_the_chunk_size(monkeypatch):
    draw = ctbench.load("synthetic:n=100:arms=3", 101)
    model = fit_regression_ensemble(draw.train)
    expected = model.predict(draw.test.x, intervals=True).intervals
    monkeypatch.setattr(cross_validation, "CHUNK_ROWS", 7)
    for name, bounds in vars(model.predict(draw.test.x, intervals=True).intervals).items():
        assert bounds == pytest.approx(getattr(expected, name))


@pytest.mark.slow
def test_mixture_is_a_member_only_for_cost_like_outcomes():
    train = ctbench.load("costs:n=200", 101).train
    cost_weights, shifted_weights = (
        Model.fit(Ensemble(2, "terms+trees"), replace(train, y=y)).method.diagnostics() for y in (train.y, train.y - 1)
    )
    assert "weight_mixture" in cost_weights
    assert "weight_mixture" not in shifted_weights
    assert sum(cost_weights.values()) == pytest.approx(1)


@pytest.mark.slow
def test_fifty_arms_are_estimated_and_a_single_row_arm_has_a_wider_interval():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(393, 2)), np.append(np.arange(392) % 49, 49)
    train = Sample(x, t, x[:, 0] + t / 10 + 0.1 * rng.normal(size=393), 50)
    prediction = Model.fit(Ensemble(2, "trees+log_link"), train).predict(x[:20], intervals=True)
    assert prediction.effects.mean(axis=0) == pytest.approx(np.arange(1, 50) / 10, abs=0.3)
    widths = get_ate_widths(prediction.intervals)
    assert widths[-1] > 1.5 * np.median(widths)  # with a known noise variance, the ratio would be 2.1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "d", "intercept", "effect"), [(2, 1, 3, 0), (30, 160, -1, 5), (30, 1, 0, 1)], ids=["tiny", "wide", "binary"]
)
def test_noise_free_data_gives_the_exact_effect(n, d, intercept, effect):
    x, t = np.random.default_rng(0).normal(size=(n, d)), np.arange(n) % 2
    effects = Model.fit(Ensemble(2), Sample(x, t, intercept + effect * t, 2)).predict(x, intervals=True).effects
    assert effects == pytest.approx(effect, abs=0.03)


@pytest.mark.parametrize(
    ("without", "message"),
    [("gp+forest", "unknown member 'forest'"), ("terms+trees+linear+log_link", "must leave at least one of")],
)
def test_invalid_without_parameter_is_rejected(without, message):
    with pytest.raises(ctbench.UsageError, match=message):
        ctbench.run(f"ensemble:without={without}", "ihdp")


@pytest.mark.slow
def test_gp_member_is_selected_for_a_random_function():
    draw = ctbench.load("random_networks:design=rough_process:n=800", 701)
    model = Model.fit(Ensemble(3, "trees"), draw.train.join(draw.validation))
    assert model.method.diagnostics()["weight_gp"] > 0.45
    assert (
        compute_interval_metrics(model.predict(draw.test.x, intervals=True).intervals, draw.truth.test)["coverage"]
        > 0.8
    )


@pytest.mark.slow
def test_extrapolation_reduces_the_ate_bias_from_residual_confounding():
    def compute_ate_error(model, draw):
        return model.predict(draw.test.x).effects.mean() - np.diff(draw.truth.test).mean()

    corrected_errors, uncorrected_errors = [], []
    for number in (701, 702, 703):
        draw = ctbench.load("random_networks:design=rough_network:n=1000", number)
        with mock.patch.object(Adjustment, "fit", wraps=Adjustment.fit) as fit_adjustment:
            model = Model.fit(Ensemble(3, "terms+trees+log_link"), draw.train.join(draw.validation))
        corrected_errors.append(compute_ate_error(model, draw))
        *arguments, extrapolation = fit_adjustment.call_args.args
        model.method.adjustment = Adjustment.fit(*arguments, np.zeros_like(extrapolation))
        uncorrected_errors.append(compute_ate_error(model, draw))
    assert abs(np.mean(corrected_errors)) < np.mean(uncorrected_errors) / 2
