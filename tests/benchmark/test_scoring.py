from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from ctbench import Intervals, Sample
from ctbench.contracts import Prediction
from ctbench.estimation.nuisance import NuisanceModels, NuisancePredictions, QuickNuisance, StackedNuisance
from ctbench.problems.discrete_arms import held_out, metrics
from ctbench.problems.discrete_arms.losses import LOSSES


def test_metrics_match_a_worked_example():
    truth = np.array([[1.0, 3.0], [2.0, 0.0]])
    assert metrics.compute_effect_metrics(np.array([[5.0], [-6.0]]), truth) == pytest.approx(
        {"pehe": 12.5**0.5, "ate_error": 0.5, "ate_bias": -0.5, "calibration_error": 12.5**0.5, "rate": 1.0}
    )
    policy, logging_policy = np.array([[0.0, 1], [0, 1]]), np.array([[0.8, 0.2], [0.2, 0.8]])
    assert metrics.compute_policy_metrics(policy, logging_policy, truth, True) == pytest.approx(
        {"accuracy": 0.5, "value": 1.5, "regret": 1.0, "kappa_coefficient": 0.3 / 0.8}
    )
    assert metrics.compute_policy_metrics(np.eye(2), logging_policy, truth, False)["regret"] == 0
    intervals = Intervals(np.array([[1.0], [-1]]), np.array([[3.0], [3]]), np.array([-0.1]), np.array([0.4]))
    assert metrics.compute_interval_metrics(intervals, truth) == {
        "coverage": 0.5,
        "width": 3,
        "ate_covered": 1,
        "ate_width": 0.5,
        "interval_score": 3 + 40 * 1 / 2,  # the second effect, −2, lies 1 below its interval
        "ate_interval_score": 0.5,
    }


def test_off_policy_estimates_match_a_worked_example():
    rows = Sample(np.zeros((3, 1)), np.array([0, 1, 1]), np.array([2.0, 4, 1]), 2)
    nuisance = NuisancePredictions(
        rows, np.array([[1.0, 2], [0, 3], [2, 2]]), np.array([[0.5, 0.5], [0.75, 0.25], [0.5, 0.5]])
    )
    # The weights are 2, 4 and 0, and the model predicts 1, 3 and 2.
    assert held_out.estimate_policy_values(np.eye(2)[[0, 1, 0]], nuisance) == pytest.approx(
        {"value_direct": 2, "value_ips": 20 / 3, "value_snips": 20 / 6, "value_dr": 2 + 6 / 3, "ess": 36 / 20}
    )


def simulate_confounded(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 2))
    propensity = softmax(x[:, :1] * [0, 0.5, 1], axis=1)
    t = (rng.random((n, 1)) > propensity.cumsum(axis=1)[:, :-1]).sum(axis=1)
    outcomes = 2 * x[:, :1] + x[:, 1:] * [0, 1, -1]
    return Sample(x, t, outcomes[np.arange(n), t] + rng.normal(size=n), 3), outcomes, propensity


@pytest.mark.parametrize("correct_outcomes", [True, False])
@pytest.mark.parametrize("correct_propensity", [True, False])
def test_doubly_robust_value_needs_only_one_correct_model(correct_outcomes, correct_propensity):
    rows, outcomes, propensity = simulate_confounded(100_000)
    nuisance = NuisancePredictions(
        rows, outcomes * correct_outcomes, propensity if correct_propensity else np.full_like(propensity, 1 / 3)
    )
    policy = np.eye(3)[np.where(rows.x[:, 1] > 0, 1, 2)]
    bias = held_out.estimate_policy_values(policy, nuisance)["value_dr"] - (policy * outcomes).sum(axis=1).mean()
    assert abs(bias) < 0.03 if correct_outcomes or correct_propensity else abs(bias) > 0.15


@pytest.mark.slow
def test_nuisance_models_recover_smooth_functions():
    test, outcomes, propensity = simulate_confounded(500, seed=1)
    nuisance = NuisanceModels(simulate_confounded(5000)[0]).predict(test)
    assert np.abs(nuisance.outcomes - outcomes).mean() < 0.1
    assert np.abs(nuisance.propensity - propensity).mean() < 0.02


@pytest.mark.slow
def test_nuisance_models_remove_confounding_that_kernel_ridge_regression_misses():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(10_000, 30))
    risk = np.abs(x[:, 0]) > 1
    t = (rng.random(len(x)) < np.where(risk, 0.8, 0.2)).astype(int)
    rows = Sample(x, t, 2.0 * risk + rng.normal(size=len(x)), 2)
    train, test = rows.take(np.arange(4000)), rows.take(np.arange(4000, len(x)))
    ridge_only, quick, boosted = (
        np.diff(model_class(train).predict(test).aipw_scores.mean(axis=0))[0]
        for model_class in (NuisanceModels, QuickNuisance, StackedNuisance)
    )
    assert max(abs(boosted), abs(quick)) < 0.1 < 0.5 < ridge_only


@pytest.mark.parametrize("name", LOSSES)
def test_each_loss_is_lowest_at_the_truth(name):
    rows, outcomes, propensity = simulate_confounded(20_000)
    nuisance = NuisancePredictions(rows, 0.8 * outcomes, propensity)

    def compute_loss(predicted):
        prediction = Prediction(softmax(predicted, axis=1), predicted[:, 1:] - predicted[:, :1], predicted)
        return LOSSES[name].compute_row_losses(prediction, nuisance).mean()

    assert compute_loss(outcomes) < min(compute_loss(outcomes[:, ::-1]), compute_loss(outcomes + np.array([0, 1.0, 0])))


def test_qini_coefficient_matches_its_closed_form():
    rng = np.random.default_rng(0)
    benefit, t = rng.random(200_000), rng.integers(2, size=200_000)
    nuisance = NuisancePredictions(
        Sample(benefit[:, None], t, t * benefit, 2), np.zeros((len(t), 2)), np.full((len(t), 2), 0.5)
    )
    assert held_out.compute_effect_rows(benefit[:, None], nuisance)["qini"].values.mean() == pytest.approx(
        1 / 12, abs=0.002
    )
    assert not held_out.compute_effect_rows(np.ones((len(t), 1)), nuisance)["qini"].values.any()


def compute_autoc_by_definition(predicted, scores):
    """Average the scores within ties, and return the mean over k of the top k rows' mean less the overall mean."""
    tie_means = np.array([scores[predicted == value].mean() for value in np.sort(predicted)[::-1]])
    return np.mean([tie_means[:count].mean() - scores.mean() for count in range(1, len(scores) + 1)])


def simulate_trial(effects, rng, **sample_fields):
    """Return a randomised trial with unit noise, zero outcome models and the true propensities."""
    t = rng.integers(2, size=len(effects))
    sample = Sample(effects[:, None], t, t * effects + rng.normal(size=len(t)), 2, **sample_fields)
    return NuisancePredictions(sample, np.zeros((len(t), 2)), np.full((len(t), 2), 0.5))


@pytest.mark.parametrize("seed", range(5))
def test_rate_matches_its_definition_with_ties_and_several_arms(seed):
    sample, outcomes, propensity = simulate_confounded(60, seed)
    predicted = np.random.default_rng(seed).normal(size=(60, 2)).round(seed % 3)
    nuisance = NuisancePredictions(sample, outcomes, propensity)
    for actual, scores in (
        (metrics.compute_rate(predicted, outcomes), outcomes),
        (held_out.compute_rate_rows(predicted, nuisance).values.mean(), nuisance.aipw_scores),
    ):
        expected = [compute_autoc_by_definition(predicted[:, arm], scores[:, arm + 1] - scores[:, 0]) for arm in (0, 1)]
        assert actual == pytest.approx(np.mean(expected))


def test_rate_weights_treat_an_integer_sampling_weight_as_repeated_rows():
    predicted, counts = np.array([0.3, -1.0, 2.0, 0.3]), np.array([2, 1, 3, 1])
    weighted = metrics.compute_autoc_weights(predicted, counts.astype(float))
    assert weighted.repeat(counts) == pytest.approx(metrics.compute_autoc_weights(predicted.repeat(counts)))


def test_constant_effects_have_zero_rate_and_one_calibration_bin():
    rng = np.random.default_rng(0)
    outcomes = rng.normal(size=(100, 2))
    scores = metrics.compute_effect_metrics(np.full((100, 1), 0.7), outcomes)
    assert scores["rate"] == 0
    assert scores["calibration_error"] == pytest.approx(scores["ate_error"])
    assert metrics.compute_rate(rng.normal(size=(100, 1)), outcomes[:, :1] + [0, 0.1]) == 0


def test_calibration_error_matches_its_closed_form():
    """Predicting 2u for a uniform u, where the effect is u plus noise, has a bias of u at each decile's midpoint."""
    rng = np.random.default_rng(0)
    uniform = rng.random(50_000)
    outcomes = np.column_stack([np.zeros_like(uniform), uniform + rng.normal(size=len(uniform))])
    expected = np.sqrt(np.mean(np.arange(0.05, 1, 0.1) ** 2))
    assert metrics.compute_calibration_error(2 * uniform[:, None], outcomes) == pytest.approx(expected, abs=0.01)
    assert metrics.compute_calibration_error(uniform[:, None], outcomes) < 0.03


@pytest.mark.parametrize("slope", [1, 3])
@pytest.mark.slow
def test_calibration_loss_is_unbiased_and_its_standard_error_is_conservative(slope):
    rng, effects = np.random.default_rng(0), np.linspace(0, 1, 300)
    estimates, standard_errors = [], []
    for _ in range(400):
        nuisance = simulate_trial(effects, rng)
        values = held_out.compute_calibration_rows(slope * effects[:, None], nuisance).values * nuisance.sample.y.var()
        estimates.append(values.mean())
        standard_errors.append(values.std() / np.sqrt(len(values)))
    expected = metrics.compute_calibration_error(slope * effects[:, None], np.outer(effects, [0, 1])) ** 2
    assert np.mean(estimates) == pytest.approx(expected, abs=3 * np.std(estimates) / 20)
    assert 0.9 < np.mean(standard_errors) / np.std(estimates) < 1.6


def test_calibration_loss_does_not_pair_a_row_with_its_own_cluster():
    rng = np.random.default_rng(0)
    nuisance = simulate_trial(rng.random(200), rng)
    rows = np.arange(200).repeat(3)
    copies = replace(nuisance.sample, clusters=np.arange(200)).take(rows)
    repeated = NuisancePredictions(copies, nuisance.outcomes[rows], nuisance.propensity[rows])
    original, clustered = (held_out.compute_calibration_rows(data.sample.x, data) for data in (nuisance, repeated))
    assert clustered.values.mean() == pytest.approx(original.values.mean())


def test_batch_means_preserve_the_mean_and_standard_error():
    scores = np.sort(np.random.default_rng(0).exponential(size=20_003))
    rows = held_out.compute_batch_means({"gain": scores}, Sample(scores[:, None], np.zeros(len(scores)), scores, 2))
    assert (len(rows["gain"]), sum(rows["size"])) == (250, len(scores))
    assert np.average(rows["gain"], weights=rows["size"]) == pytest.approx(scores.mean(), abs=1e-5)
    assert np.std(rows["gain"]) / np.sqrt(250) == pytest.approx(scores.std() / np.sqrt(len(scores)), rel=0.15)
