"""The nuisance models and doubly robust scores of a continuous dose."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax
from scipy.stats import norm

from ctbench.contracts import DoseSample
from ctbench.estimation.dose_features import DoseFeatures, Term
from ctbench.estimation.dose_nuisance import DoseNuisanceModels, cross_fit_doses_from_folds
from ctbench.estimation.dose_propensity import TILTING_PENALTY, _fit_tilting
from ctbench.estimation.dose_remainders import add_remainders
from ctbench.estimation.dose_response import DoseScores
from ctbench.estimation.dose_scale import DoseScale

GRID = np.linspace(-1, 1, 5)
DOSE_KINDS = {
    "skewed": lambda x, noise: np.exp(0.4 * x[:, 0] + 0.5 * noise),
    "bounded": lambda x, noise: np.clip(0.5 * x[:, 0] + noise, -1, 1),
    "heteroscedastic": lambda x, noise: 0.4 * x[:, 0] + noise * np.exp(0.3 * x[:, 1]),
    "prices": lambda x, noise: np.clip(np.round(x[:, 0] + 2 * noise), -5, 6),
    "zeros": lambda x, noise: np.maximum(0.5 * x[:, 0] + noise, 0) ** 2,
}


def simulate_sample(row_count, seed, assign=lambda x, noise: 0.6 * x[:, 0] + noise):
    """Return a sample whose mean outcome at the dose a is 2 x0 + a (1 + x1)."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 3))
    dose = assign(x, rng.normal(size=row_count))
    return DoseSample.from_doses(x, dose, 2 * x[:, 0] + dose * (1 + x[:, 1]) + rng.normal(size=row_count), GRID)


@pytest.fixture(scope="module")
def predictions():
    return DoseNuisanceModels(simulate_sample(1500, 0)).predict(simulate_sample(6000, 1))


@pytest.mark.parametrize("kind", DOSE_KINDS)
def test_weights_remove_most_of_the_correlation_of_dose_and_confounder(kind):
    held_out = DoseNuisanceModels(simulate_sample(800, 0, DOSE_KINDS[kind])).predict(
        simulate_sample(4000, 1, DOSE_KINDS[kind])
    )
    values = held_out.sample.x[:, 0], held_out.scale.transform(held_out.sample.dose)
    assert abs(np.cov(values, aweights=held_out.stabilized_weights)[0, 1]) < 0.3 * np.cov(values)[0, 1]
    assert held_out.bin_probabilities.sum(axis=1) == pytest.approx(1)


def test_density_ratios_match_the_normal_closed_form(predictions):
    variance = 1 + 1.36 * predictions.scale.bandwidth**2  # of the noise and the kernel
    conditional = norm.pdf(GRID, 0.6 * predictions.sample.x[:, :1], variance**0.5)
    expected = conditional / norm.pdf(GRID, 0, (variance + 0.36) ** 0.5)
    assert np.abs(predictions.density_ratios - expected).mean() < 0.08


def test_tilting_matches_a_generic_optimizer():
    rng = np.random.default_rng(0)
    terms, statistics, weights = rng.normal(size=(300, 2)), rng.normal(size=(4, 2)), rng.uniform(0.5, 1.5, 300)
    bins = (terms @ statistics.T + rng.gumbel(size=(300, 4))).argmax(axis=1)

    def compute_logs(parameters):
        return log_softmax(parameters[:4] + terms @ parameters[4:].reshape(2, 2) @ statistics.T, axis=1)

    def compute_loss(parameters):
        penalty = TILTING_PENALTY * parameters[4:] @ parameters[4:] / 2
        return penalty - weights @ compute_logs(parameters)[np.arange(300), bins]

    intercepts, coefficients = _fit_tilting(terms, bins, statistics, weights)
    expected = np.exp(compute_logs(minimize(compute_loss, np.zeros(8)).x))
    assert np.exp(log_softmax(intercepts + terms @ coefficients, axis=1)) == pytest.approx(expected, abs=0.01)


def test_scores_stay_right_without_an_outcome_model(predictions):
    zeros = np.zeros(len(predictions.sample))
    scores = replace(predictions, outcomes=0 * predictions.outcomes, received_outcomes=zeros, slopes=zeros)
    assert DoseScores.from_curve(scores).scores.mean(axis=0) == pytest.approx(GRID, abs=0.3)  # unadjusted: 1.88 a
    assert DoseScores.from_slope(scores).estimate().value == pytest.approx(1, abs=0.15)


def test_scores_stay_right_without_a_propensity_model(predictions):
    marginal = np.tile(predictions.bin_probabilities.mean(axis=0), (len(predictions.sample), 1))
    scores = replace(predictions, bin_probabilities=marginal)
    assert DoseScores.from_curve(scores).scores.mean(axis=0) == pytest.approx(GRID, abs=0.15)
    assert DoseScores.from_slope(scores).estimate().value == pytest.approx(1, abs=0.08)


def test_policy_scores_estimate_the_true_value(predictions):
    x = predictions.sample.x
    policy = np.where(x[:, 1] > -1, 4, 0)
    scores = predictions.compute_policy_scores(policy)
    assert scores.mean() == pytest.approx(np.mean(2 * x[:, 0] + np.abs(1 + x[:, 1])), abs=0.08)
    assert predictions.compute_policy_scores(np.eye(5)[policy]) == pytest.approx(scores)


def test_r_loss_ignores_main_effects_and_prefers_the_true_slopes(predictions):
    x = predictions.sample.x
    loss = predictions.compute_r_loss(GRID * (1 + x[:, 1:2]))
    assert predictions.compute_r_loss(GRID * (1 + x[:, 1:2]) + 5 * x[:, :1]) == pytest.approx(loss)
    assert loss.mean() < predictions.compute_r_loss(GRID * np.ones((len(x), 1))).mean() - 0.3


def test_a_fold_is_predicted_without_its_outcomes():
    sample, folds = simulate_sample(120, 0), np.arange(120) % 2
    first, second = (
        cross_fit_doses_from_folds(replace(sample, y=sample.y + shift * (folds == 0)), folds) for shift in (0, 9)
    )
    assert np.array_equal(first.outcomes[folds == 0], second.outcomes[folds == 0])
    assert (second.outcomes - first.outcomes)[folds == 1] == pytest.approx(9)


@pytest.mark.parametrize("seed", range(3))
def test_slope_is_equivariant_to_the_units_of_dose_and_outcome(seed):
    sample, folds = simulate_sample(90, seed, DOSE_KINDS["skewed"]), np.arange(90) % 2
    dose_factor, outcome_factor = 10 ** np.random.default_rng(seed).uniform(-4, 4, 2)
    scaled = replace(sample, dose=dose_factor * sample.dose, grid=dose_factor * GRID, y=outcome_factor * sample.y)
    first, second = (DoseScores.from_slope(cross_fit_doses_from_folds(rows, folds)) for rows in (sample, scaled))
    assert second.estimate().value == pytest.approx(first.estimate().value * outcome_factor / dose_factor, rel=1e-4)


def test_slopes_and_kernels_never_span_a_point_mass():
    dose = np.concatenate([np.zeros(100), np.linspace(0.01, 4, 100)])
    scale = DoseScale(dose)
    lower, upper = scale.find_slope_intervals(dose)
    assert lower.min() > 0
    assert (lower[0], upper[0]) == pytest.approx((0.3, 3), abs=0.05)
    assert scale.compute_kernel(dose[99:101], np.array([0, 0.01]), 1.0).tolist() == [[1, 0], [0, 1]]


def test_slope_of_a_discrete_dose_is_between_its_neighbours():
    lower, upper = DoseScale(np.repeat([1.0, 2, 3, 5, 6], 20)).find_slope_intervals(np.array([1.0, 3, 6]))
    assert (lower.tolist(), upper.tolist()) == ([1, 2, 5], [2, 5, 6])


def test_selection_finds_a_threshold_and_a_product():
    sample = simulate_sample(1000, 0, lambda x, noise: 2 * (x[:, 0] > 0.5) + x[:, 1] * x[:, 2] + noise)
    terms = DoseFeatures(sample, DoseScale(sample.dose)).terms
    assert Term((1, 2)) in terms
    step = next(term for term in terms if term.kind == "step")
    assert (step.columns, step.parameter) == ((0,), pytest.approx(0.5, abs=0.12))


def test_remainders_recover_a_confounder_that_the_outcome_model_misses():
    sample = simulate_sample(1000, 0, lambda x, noise: np.abs(x[:, 0] + x[:, 2]) + noise)
    confounder = np.abs(sample.x[:, 0] + sample.x[:, 2])
    held_out = DoseNuisanceModels(sample.take(np.arange(100))).predict(replace(sample, y=sample.y + 2 * confounder))
    without_confounder = 2 * sample.x[:, 0] + sample.dose * (1 + sample.x[:, 1])
    remainders = add_remainders(replace(held_out, received_outcomes=without_confounder)).remainders
    assert np.polyfit(confounder, remainders, 1)[0] == pytest.approx(2, abs=0.2)


def test_linear_confounding_gets_no_remainders():
    sample = simulate_sample(300, 0)
    assert add_remainders(cross_fit_doses_from_folds(sample, np.arange(300) % 2)).remainders is None
