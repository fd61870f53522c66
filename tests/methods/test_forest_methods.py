"""The statistical behaviour of `bart` and `bcf`."""

import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, ndtr
from stochtree import BARTModel

from ctbench.contracts import Model, Sample
from ctbench.methods.bart import BART
from ctbench.methods.bcf import BCF
from ctbench.methods.forests import Forest, Posterior, Schedule

SHORT_RUN = {"trees": 30, "chains": 2, "burn_in": 200, "samples": 100, "thin": 3}
METHODS = {form: BART(form=form, **SHORT_RUN) for form in ("joint", "separate", "shared")}
METHODS["bcf"] = BCF(effect_trees=15, **SHORT_RUN)
parametrize_methods = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)


def generate_trial(n, n_arms=2, d=3, seed=0):
    """Return a randomised trial in which arm a has the effect a if the first covariate is positive, and otherwise 0."""
    rng = np.random.default_rng(seed)
    x, t = rng.normal(size=(n, d)), rng.integers(n_arms, size=n)
    return Sample(x, t, np.sin(2 * x[:, 1]) + t * (x[:, 0] > 0) + 0.5 * rng.normal(size=n), n_arms)


def fit_and_predict(method, train, x=None):
    return Model.fit(replace(method), train).predict(train.x if x is None else x, intervals=True)


def compute_rmse(estimates, truth):
    return np.sqrt(np.mean((estimates - truth) ** 2))


@parametrize_methods
def test_heterogeneous_effects_of_three_arms_are_recovered_and_covered(method):
    train = generate_trial(900, n_arms=3)
    prediction, truth = fit_and_predict(method, train), np.outer(train.x[:, 0] > 0, [1, 2])
    assert compute_rmse(prediction.effects, truth) < 0.3
    assert np.mean((prediction.intervals.low <= truth) & (truth <= prediction.intervals.high)) > 0.88


@parametrize_methods
def test_probabilities_of_a_binary_outcome_are_recovered(method):
    trial = generate_trial(2000)
    probabilities = ndtr(-1 + np.outer(trial.x[:, 0] > 0, [0.5, 2]))
    y = np.random.default_rng(1).random(2000) < probabilities[np.arange(2000), trial.t]
    outcomes = fit_and_predict(method, Sample(trial.x, trial.t, y, 2)).outcomes
    assert 0 < outcomes.min() < outcomes.max() < 1
    assert compute_rmse(outcomes, probabilities) < 0.07


@parametrize_methods
def test_confounded_null_effect_is_estimated_near_zero(method):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 4))
    t, y = rng.random(1500) < expit(1.5 * x[:, 0]), x[:, 0] + x[:, 1] + rng.normal(size=1500)
    assert y[t].mean() - y[~t].mean() > 0.9
    assert abs(fit_and_predict(method, Sample(x, t, y, 2)).effects.mean()) < 0.2


@parametrize_methods
def test_effects_are_invariant_to_affine_changes_and_to_a_constant_training_column(method):
    trial = generate_trial(150)
    train = replace(trial, x=trial.x.round(1))
    test_x = generate_trial(50, seed=1).x.round(2)  # some lie midway between training values

    def transform_covariates(x, extra_column):
        return np.column_stack([x * [1e-8, 1, 3] + [0, 1e6, 0], np.broadcast_to(extra_column, len(x))])

    transformed_train = Sample(transform_covariates(train.x, 0.1), train.t, train.y + 1e9, 2)
    expected = fit_and_predict(method, train, test_x)
    actual = fit_and_predict(method, transformed_train, transform_covariates(test_x, 1e6 * test_x[:, 0]))
    assert actual.effects == pytest.approx(expected.effects, abs=1e-5)
    assert actual.intervals.low == pytest.approx(expected.intervals.low, abs=1e-5)


@parametrize_methods
@pytest.mark.parametrize("arm_size", [1, 4, 10])
def test_tiny_arm_has_an_effect_estimate_and_a_wide_interval(method, arm_size):
    rng, t = np.random.default_rng(0), np.arange(200) < arm_size
    train = Sample(rng.normal(size=(200, 3)), t, 2.0 * t + rng.normal(size=200), 2)
    prediction, difference = fit_and_predict(method, train), train.y[t].mean() - train.y[~t].mean()
    assert prediction.effects.mean() == pytest.approx(difference, rel=0.4)
    assert prediction.intervals.average_high - prediction.intervals.average_low > 2.5 / np.sqrt(arm_size)


@parametrize_methods
def test_constant_outcomes_or_covariates_give_constant_effects(method):
    trial = generate_trial(60)
    assert (fit_and_predict(method, replace(trial, y=np.full(60, 0.7))).effects == 0).all()
    assert np.abs(fit_and_predict(method, Sample(trial.x, trial.t, np.zeros(60), 2)).outcomes).max() < 0.05
    assert np.ptp(fit_and_predict(method, replace(trial, x=np.ones((60, 3))), trial.x).effects) == 0


@pytest.mark.slow
def test_bart_posterior_matches_stochtree():
    trial, test_x, reference = generate_trial(120), ndtr(generate_trial(100, seed=1).x), BARTModel()
    x = ndtr(trial.x)  # uniform, since stochtree's cuts are evenly spaced in value and ctbench's in rank
    prior = {"num_trees": 30, "sample_sigma2_leaf": False, "sigma2_leaf_init": 1 / 30}
    options = {"random_seed": 0, "keep_every": 10}
    reference.sample(
        x, trial.y, num_gfr=0, num_burnin=300, num_mcmc=600, general_params=options, mean_forest_params=prior
    )
    expected = reference.predict(test_x, terms="y_hat").T
    train = Sample(x, 0 * trial.t, trial.y, n_arms=1)
    actual = Posterior.sample(train, [Forest(30, scale=1.0)], Schedule(4, 300, 600, 5), 0).draws(test_x)[:, :, 0]
    assert compute_rmse(actual.mean(axis=0), expected.mean(axis=0)) < 0.3 * expected.std(axis=0).mean()
    assert actual.std(axis=0).mean() == pytest.approx(expected.std(axis=0).mean(), rel=0.1)


def test_sparse_prior_reduces_the_error_with_many_irrelevant_covariates():
    train, test_x = generate_trial(300, d=200), generate_trial(300, d=200, seed=1).x
    truth = np.sin(2 * test_x[:, [1]]) + np.outer(test_x[:, 0] > 0, [0, 1])
    sparse, dense = (fit_and_predict(BART(sparse=is_sparse), train, test_x).outcomes for is_sparse in (True, False))
    assert compute_rmse(sparse, truth) < 0.7 * compute_rmse(dense, truth)


def test_bcf_recovers_a_nonlinear_propensity_score():
    trial = generate_trial(800)
    propensity = np.where(np.abs(trial.x[:, 0]) > 0.67, 0.9, 0.1)
    train = replace(trial, t=np.random.default_rng(1).random(800) < propensity)
    method = Model.fit(replace(METHODS["bcf"]), train).method
    assert compute_rmse(method.transform_covariates(trial.x)[:, -1], propensity) < 0.15


def test_r_hat_detects_chains_that_have_not_converged():
    def compute_diagnostics(**parameters):
        return Model.fit(BART(**parameters), generate_trial(500)).method.diagnostics()

    assert compute_diagnostics()["r_hat"] < 1.05
    assert compute_diagnostics(trees=3, burn_in=0, thin=1)["r_hat"] > 1.2
    assert compute_diagnostics(samples=2) == {}


@pytest.mark.parametrize("samples", [2, 7])
def test_number_of_draws_equals_the_samples_parameter(samples):
    for method in (BART(trees=5, beta=1.5, min_samples_leaf=2, samples=samples), BCF(burn_in=0, samples=samples)):
        assert Model.fit(method, generate_trial(50)).method.sample_outcomes(np.zeros((1, 3))).shape == (samples, 1, 2)


@pytest.mark.slow
def test_posterior_is_compact_and_prediction_memory_is_bounded():
    model, test_x = Model.fit(BART(trees=20), generate_trial(200)), generate_trial(20_000).x
    assert len(pickle.dumps(model)) < 200_000
    tracemalloc.start()
    model.predict(test_x, intervals=True)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < (200 * 20_000 * 2 * 8) / 5  # a fifth of the array of all draws
