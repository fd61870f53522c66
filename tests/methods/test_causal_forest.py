"""`causal_forest`, and `average`, whose confidence interval for the ATE it shares."""

import numpy as np
import pytest
from econml import grf
from scipy.special import expit
from scipy.stats import rankdata

from ctbench.contracts import Model, Sample
from ctbench.estimation.cross_fitting import cross_fit
from ctbench.methods.average import Average
from ctbench.methods.causal_forest import CausalForest
from ctbench.methods.constant import Constant


def simulate_sample(n, compute_propensity, compute_effect, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 3))
    t = rng.random(n) < compute_propensity(x[:, 0])
    return Sample(x, t, 2 * x[:, 0] + t * compute_effect(x[:, 1]) + rng.normal(size=n), 2)


def fit_and_predict(method, sample, x=None):
    return Model.fit(method, sample).predict(sample.x if x is None else x, intervals=True)


def test_effects_match_econml_forest_on_robinson_residuals():
    sample = simulate_sample(300, expit, np.sign)
    nuisance, ranks = cross_fit(sample, 0, max_repetitions=1), rankdata(sample.x, axis=0)
    ranks = (ranks - 0.5) * 32 // len(sample)  # equal-frequency bins
    residuals = sample.y - nuisance.marginal_outcome
    settings = {"min_samples_leaf": 10, "max_samples": 0.5, "min_var_fraction_leaf": 0.1, "min_var_leaf_on_val": True}
    forest = grf.CausalForest(20, n_jobs=1, random_state=0, **settings)
    forest.fit(ranks, sample.t - nuisance.normalized_propensity[:, 1], residuals - residuals.mean())
    assert fit_and_predict(CausalForest(20), sample).effects == pytest.approx(forest.predict(ranks), abs=1e-6)


@pytest.mark.slow
def test_estimates_adjust_for_confounding():
    sample = simulate_sample(1000, expit, lambda x: 0)
    assert fit_and_predict(Constant(), sample).effects.mean() > 1.4
    uncentered, centered = (
        fit_and_predict(CausalForest(40, center=center), sample).effects for center in (False, True)
    )
    assert np.mean(centered**2) < 0.5 * np.mean(uncentered**2)
    for method in (CausalForest(40), Average()):
        prediction = fit_and_predict(method, sample)
        assert abs(prediction.effects.mean()) < 0.15
        assert np.mean((prediction.intervals.low < 0) & (prediction.intervals.high > 0)) > 0.9


def test_ate_interval_has_efficient_width_and_adapts_to_subgroup():
    sample = simulate_sample(1000, lambda x: 0.5, lambda x: 1 + 2 * np.sign(x))
    model = Model.fit(CausalForest(40), sample)
    population, subgroup = (
        model.predict(x, intervals=True).intervals for x in (sample.x, sample.x[sample.x[:, 1] > 1])
    )
    efficient_width = 2 * 1.96 * np.sqrt((2**2 + 1 / 0.25) / 1000)  # Var(τ) + σ² / (e (1 − e))
    width = population.average_high - population.average_low
    assert width == pytest.approx(efficient_width, rel=0.2)
    assert population.average_low < 1 < population.average_high
    assert 2 < subgroup.average_low < 3 < subgroup.average_high
    assert subgroup.average_high - subgroup.average_low > 1.3 * width


def test_effects_are_stable_with_rare_arm():
    effects = fit_and_predict(CausalForest(40), simulate_sample(1500, lambda x: 0.01, lambda x: 5)).effects
    assert effects == pytest.approx(5, abs=1.5)


@pytest.mark.slow
def test_effects_are_recovered_for_many_arms():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(480, 2)), np.arange(480) % 12
    sample = Sample(x, t, x[:, 0] + t % 5 + 0.3 * rng.normal(size=480), 12)
    for method in (CausalForest(8), Average()):
        assert fit_and_predict(method, sample).effects.mean(axis=0) == pytest.approx(np.arange(1, 12) % 5, abs=0.4)
