"""The parts of `ensemble`, compared with direct or closed-form calculations."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.special import expit, logit, ndtr
from scipy.stats import multivariate_normal

from ctbench.contracts import Model, Sample
from ctbench.estimation.folds import assign_folds, repeat_small_arms
from ctbench.methods.forests import Schedule
from ctbench.methods.stacking import kernels
from ctbench.methods.stacking.adjustment import Adjustment, PlattScaling
from ctbench.methods.stacking.basis_expansion import UNIT, BasisExpansion, Chain, to_columns
from ctbench.methods.stacking.cross_validation import (
    OutOfFoldPredictions,
    build_fold_masks,
    fit_stacking_weights,
    solve_convex_weights,
    subsample_by_arm,
)
from ctbench.methods.stacking.index_model import ComponentPosterior, IndexModel
from ctbench.methods.stacking.members import MEMBERS

SEEDS = st.integers(0, 10_000)
ARM_SIZES = st.lists(st.integers(1, 12), min_size=2, max_size=5)
SHORT_SCHEDULE = Schedule(chains=1, burn_in=150, samples=40, thin=3)


@given(SEEDS, st.integers(2, 4), st.integers(1, 4))
def test_component_posterior_matches_the_joint_regression(seed, k, p):
    rng = np.random.default_rng(seed)
    x, y, prior = rng.normal(size=(k, 6, p)), rng.normal(size=(k, 6)), rng.lognormal(0, 2, (k + 1, p))
    design = np.hstack([np.vstack(x), block_diag(*x)])
    covariance = np.linalg.inv(design.T @ design + np.diag(1 / prior.ravel()))
    posterior = ComponentPosterior.from_normal_equations(x.mT @ x, np.einsum("knp,kn->kp", x, y), prior)
    assert posterior.mean.ravel() == pytest.approx(covariance @ design.T @ y.ravel(), abs=1e-8)
    assert posterior.variance.ravel() == pytest.approx(covariance.diagonal())


def test_coefficient_draws_have_the_covariance_of_the_joint_regression():
    rng = np.random.default_rng(0)
    x, prior = rng.normal(size=(2, 4, 3)), rng.lognormal(0, 1, (3, 3))
    design, sum_matrix = np.hstack([np.vstack(x), block_diag(*x)]), np.hstack([np.tile(np.eye(3), (2, 1)), np.eye(6)])
    covariance = sum_matrix @ np.linalg.inv(design.T @ design + np.diag(1 / prior.ravel())) @ sum_matrix.T
    draws = ComponentPosterior.from_normal_equations(x.mT @ x, np.zeros((2, 3)), prior).draw_deviations(40_000, rng)
    assert np.cov(draws.reshape(-1, 6).T) == pytest.approx(covariance, abs=0.02 * covariance.max())


@pytest.mark.parametrize("sign", [1, -1])
def test_index_model_recovers_a_different_link_for_each_arm_at_any_origin(sign):
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(500, 20)), 1 * (rng.random(500) < 0.2)
    eta = 0.5 * x[:, 0] - 0.3 * x[:, 7]
    outcomes = sign * np.column_stack([3 * np.exp(eta), 2 * eta]) - 100
    train = Sample(x, t, outcomes[np.arange(500), t] + 0.3 * rng.normal(size=500), 2)
    curved, linear = (Model.fit(IndexModel(24, is_curved), train).predict(x).outcomes for is_curved in (True, False))
    assert np.std(curved - outcomes) < 0.08 < 0.5 < np.std(linear - outcomes)


def run_short_chain():
    """Return a chain after 30 sweeps, with its covariates and arms."""
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(120, 4)), np.arange(120) // 40
    y = x[:, 0] * x[:, 1] + (t == 1) * (x[:, 2] > 0) + 0.3 * rng.normal(size=120)
    chain = Chain(Sample(x, t, y, 3), np.ones(120), rng)
    chain.run_sweeps(30)
    return chain, x, t


def test_incremental_posterior_and_bayes_factor_match_a_direct_regression():
    chain, _, _ = run_short_chain()
    state, active, noise_variance = chain.state, slice(chain.term_count), chain.noise_variance
    design, y, prior = state.values[active].T.astype(float), state.target, state.terms["variance"][active]
    covariance = np.linalg.inv(design.T @ design / noise_variance + np.diag(1 / prior))
    assert state.covariance[active, active] == pytest.approx(covariance, rel=1e-5, abs=1e-9)
    assert state.mean[active] == pytest.approx(covariance @ design.T @ y / noise_variance, rel=1e-5)

    def compute_log_likelihood(prior):
        return multivariate_normal(cov=(design * prior) @ design.T + noise_variance * np.eye(len(y))).logpdf(y)

    last = chain.term_count - 1
    expected = compute_log_likelihood(prior) - compute_log_likelihood(np.append(prior[:last], 0))
    actual = kernels.compute_log_bayes_factor(state.mean[last], state.covariance[last, last], prior[last])
    assert actual == pytest.approx(expected, abs=1e-4)


def test_copied_draw_predicts_the_fitted_values_of_its_chain():
    chain, x, t = run_short_chain()
    fitted = chain.coefficients @ chain.state.values[: chain.term_count] / UNIT
    assert chain.copy_draw().predict(to_columns(x))[np.arange(len(t)), t] == pytest.approx(fitted, abs=0.03)


@pytest.mark.slow
def test_moves_sample_the_prior_under_a_flat_likelihood():
    """The tolerances allow for the few terms that are rejected as inadmissible."""
    rng = np.random.default_rng(0)
    chain = Chain(Sample(rng.normal(size=(600, 30)), np.arange(600) % 2, rng.normal(size=600), 2), np.ones(600), rng)
    chain.noise_variance = 1e18
    chain._recompute_posterior()
    draws, rates = [], np.array([6.0, 2, 2, 2])
    for _ in range(3000):
        chain.term_count = kernels.run_moves(chain.state, chain.term_count, 60, chain.noise_variance, rates, rng)
        chain.coefficients = np.zeros(chain.term_count)
        draws.append(chain.copy_draw())
    terms = np.concatenate([draw.terms[2:] for draw in draws])
    factors = np.concatenate([draw.factors[2:, 0] for draw in draws])
    assert np.bincount(terms["pattern"] > 0) / len(draws) == pytest.approx([3, 1], rel=0.12)
    assert np.bincount(terms["degree"])[1:] / len(terms) == pytest.approx(kernels.DEGREE_PRIOR, abs=0.04)
    assert np.bincount(factors["shape"]) / len(terms) == pytest.approx(kernels.SHAPE_PRIOR, abs=0.03)
    assert np.bincount(factors["size"])[1:] / len(terms) == pytest.approx(kernels.SIZE_PRIOR, abs=0.03)
    assert [terms["strength"].std(), factors["softness"].std()] == pytest.approx([1, 1], abs=0.05)


def test_basis_expansion_recovers_a_step_effect_among_many_covariates():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(300, 60)), np.arange(300) % 2
    effect = 2.0 * (x[:, 5] > 0.3)
    y = x[:, 0] + x[:, 0] * x[:, 9] + t * effect + 0.5 * rng.normal(size=300)
    model = Model.fit(BasisExpansion(SHORT_SCHEDULE), Sample(x, t, y, 2))
    assert np.std(model.predict(x).effects[:, 0] - effect) < 0.25


def test_basis_expansion_recovers_the_probabilities_of_a_probit_model():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(1000, 3)), np.arange(1000) % 2
    probabilities = ndtr(np.column_stack([x[:, 0] - 1, 2 * x[:, 0]]))
    train = Sample(x, t, rng.random(1000) < probabilities[np.arange(1000), t], 2)
    assert np.abs(Model.fit(BasisExpansion(SHORT_SCHEDULE), train).predict(x).outcomes - probabilities).mean() < 0.035


def test_basis_expansion_intervals_are_narrower_where_the_noise_is_lower():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(600, 1)), np.arange(600) % 2
    y = (1 + t) * (x[:, 0] > 0) * 3 + np.where(x[:, 0] > 0, 2, 0.1) * rng.normal(size=600)
    model = Model.fit(BasisExpansion(SHORT_SCHEDULE), Sample(x, t, y, 2))
    intervals = model.predict(np.array([[-1.0], [1.0]]), intervals=True).intervals
    low_noise_width, high_noise_width = (intervals.high - intervals.low)[:, 0]
    assert low_noise_width < high_noise_width / 1.7


@given(SEEDS, ARM_SIZES, st.integers(2, 6))
def test_folds_are_stratified_by_arm_after_small_arms_are_repeated(seed, arm_sizes, fold_count):
    rng = np.random.default_rng(seed)
    t = rng.permutation(np.repeat(range(len(arm_sizes)), arm_sizes))
    sample = Sample(np.zeros((len(t), 1)), t, np.arange(len(t)), len(arm_sizes))
    sample = sample.take(repeat_small_arms(sample, fold_count))
    counts = np.zeros((len(arm_sizes), fold_count))
    np.add.at(counts, (sample.t, assign_folds(sample.t, fold_count, rng)), 1)
    assert set(sample.y) == set(range(len(t)))
    assert counts.min() >= 1
    assert np.ptp(counts, axis=1).max() <= 1


@given(SEEDS, ARM_SIZES, st.integers(2, 6), st.integers(2, 30))
def test_fold_masks_split_no_cluster_and_leave_every_arm_in_training(seed, arm_sizes, fold_count, cluster_count):
    rng = np.random.default_rng(seed)
    t = np.repeat(range(len(arm_sizes)), arm_sizes)
    sample = Sample(np.zeros((len(t), 1)), t, t, len(arm_sizes), clusters=rng.integers(0, cluster_count, len(t)))
    masks = build_fold_masks(sample, fold_count, seed)
    assert np.all(sum(masks) <= 1)
    for mask in masks:
        assert set(t[~mask]) == set(t)
        assert not set(sample.clusters[mask]) & set(sample.clusters[~mask])
    unclustered_counts = sum(build_fold_masks(replace(sample, clusters=None), fold_count, seed), np.zeros(len(t)))
    assert np.array_equal(unclustered_counts, np.array(arm_sizes)[t] > 1)


def test_subsample_keeps_every_arm_in_proportion():
    t = np.repeat([0, 1, 2], [900, 99, 1])
    assert np.bincount(subsample_by_arm(Sample(np.zeros((1000, 1)), t, t, 3), 100, 0).t).tolist() == [90, 10, 1]


@pytest.mark.slow
def test_out_of_fold_predictions_of_a_cluster_do_not_depend_on_its_outcomes():
    rng = np.random.default_rng(0)
    x, t, clusters = rng.normal(size=(90, 2)), np.arange(90) % 3, np.arange(90) // 6
    sample = Sample(x, t, rng.random(90) < 0.5, 3, clusters=clusters)
    flipped = replace(sample, y=np.where(clusters == 0, 1 - sample.y, sample.y))
    factories = [MEMBERS[name].build_for_fold for name in ("terms", "trees", "linear", "network")]
    before, after = (OutOfFoldPredictions.cross_fit(factories, train, 2, 0).factual for train in (sample, flipped))
    assert np.array_equal(before[clusters == 0], after[clusters == 0])
    assert (before != after).any(axis=0).all()


@given(SEEDS)
def test_convex_weights_match_a_constrained_optimizer(seed):
    rng = np.random.default_rng(seed)
    errors = rng.normal(size=(40, 4)) * rng.uniform(0.2, 2, 4) + rng.normal(size=(40, 1))
    simplex = {"bounds": [(0, 1)] * 4, "constraints": {"type": "eq", "fun": lambda w: w.sum() - 1}}
    expected = minimize(lambda w: np.mean((errors @ w) ** 2), [0.25] * 4, tol=1e-12, **simplex).x
    assert solve_convex_weights(errors) == pytest.approx(expected, abs=1e-3)


def test_stacking_weights_favor_the_first_member_unless_another_is_clearly_better():
    truth, noise, errors = np.random.default_rng(0).normal(size=(3, 1000))
    with_small_errors, with_large_errors = (
        fit_stacking_weights(np.column_stack([truth + scale * errors, truth]), truth + noise) for scale in (0.01, 1)
    )
    assert with_small_errors[0] > 0.9
    assert 0 < with_large_errors[0] < 0.1


def test_platt_scaling_corrects_underconfidence_and_never_shrinks_the_log_odds():
    rng = np.random.default_rng(0)
    probabilities = expit(2 * rng.normal(size=5000))
    y = rng.random(5000) < probabilities
    underconfident, overconfident = expit(logit(probabilities) / 2), expit(logit(probabilities) * 2)
    assert PlattScaling.fit(underconfident, y)(underconfident) == pytest.approx(probabilities, abs=0.05)
    assert PlattScaling.fit(overconfident, y).slope == 1


def test_adjustment_in_a_randomized_trial_is_each_arms_mean_residual():
    rng = np.random.default_rng(0)
    t, residuals = 1 * (np.arange(2000) < 500), rng.normal(size=2000)
    sample, propensity = Sample(np.zeros((2000, 1)), t, residuals, 2), np.tile([0.75, 0.25], (2000, 1))
    adjustment = Adjustment.fit(sample, propensity, residuals, 2 * residuals, np.zeros((2000, 2)))
    assert adjustment.shifts == pytest.approx([residuals[500:].mean(), residuals[:500].mean()])
    assert adjustment.standard_errors == pytest.approx([2 * np.sqrt(1 / 500 + 1 / 1500)], rel=0.06)


def test_adjustment_removes_confounding_that_is_left_in_the_residuals():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 1))
    propensity = expit(np.hstack([-x, x]))
    sample = Sample(x, rng.random(20_000) < propensity[:, 1], x[:, 0], 2)
    adjustment = Adjustment.fit(sample, propensity, sample.y, sample.y, np.zeros((20_000, 2)))
    assert np.diff(adjustment.shifts) == pytest.approx(0, abs=0.04)
