import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import t as student
from scipy.stats import ttest_rel

from ctbench.leaderboard.inference import compare_batches, compare_errors, compare_scores
from ctbench.leaderboard.score_matrix import ScoreMatrix, compute_nanmean
from ctbench.problems import METRICS


def build_score_matrix(values, metric="pehe"):
    """Build a matrix in which an infinite value means a failure."""
    values = np.array(values, float)
    return ScoreMatrix(METRICS[metric], True, np.where(np.isinf(values), np.nan, values), np.isinf(values))


def find_stars(differences):
    return differences.find_possible_best(list(range(len(differences.means)))).tolist()


@pytest.mark.parametrize("seed", range(4))
def test_error_comparison_matches_naive_jackknife_of_log_ratio(seed):
    a, b = np.random.default_rng(seed).lognormal(size=(2, 12))
    jackknife_values = [np.log(np.delete(a, draw).mean() / np.delete(b, draw).mean()) for draw in range(12)]
    min_standard_error = np.std(2 * (a - b) / (a + b), ddof=1) * np.linalg.norm((a + b) / (a + b).sum())
    standard_error = max(np.sqrt(11 * np.var(jackknife_values)), min_standard_error)
    differences = compare_errors(np.array([a, b]))
    assert differences.means[0, 1] == pytest.approx(a.mean() - b.mean())
    assert differences.p_values[0, 1] == pytest.approx(student.sf(np.log(a.mean() / b.mean()) / standard_error, 11))


def test_score_comparison_matches_paired_t_test():
    scores = np.random.default_rng(1).normal(size=(3, 40))
    expected = ttest_rel(scores[2], scores[1])
    for differences in (compare_scores(scores), compare_batches(scores, np.zeros(3))):
        assert 2 * differences.p_values[[1, 2], [2, 1]].min() == pytest.approx(expected.pvalue)
        assert differences.get_interval(2, 1, np.inf) == pytest.approx(tuple(expected.confidence_interval()))


@given(st.integers(0, 9999), st.integers(1, 12), st.sampled_from([compare_errors, compare_scores]))
@settings(max_examples=60)
def test_interval_is_consistent_with_p_value_and_mean(seed, draw_count, compare):
    rng = np.random.default_rng(seed)
    errors = (rng.lognormal(size=draw_count) * rng.lognormal(np.arange(5)[:, None] - 2, 0.7, (5, draw_count))).round(1)
    errors[rng.random(errors.shape) < 0.1] = np.nan
    differences = compare(errors)
    assert np.array_equal(differences.lower_bounds > 0, differences.p_values <= 0.025)
    assert np.allclose(differences.lower_bounds, -differences.upper_bounds.T, equal_nan=True)
    assert not np.any(
        (differences.means < differences.lower_bounds - 1e-9) | (differences.means > differences.upper_bounds + 1e-9)
    )


def test_interval_covers_difference_of_skewed_errors():
    rng = np.random.default_rng(0)
    samples = rng.lognormal(size=(300, 1, 30)) * rng.gamma(8, [[1 / 8], [1.5 / 8]], (300, 2, 30))
    lower_bounds, upper_bounds = np.array([compare_errors(errors).get_interval(1, 0, np.inf) for errors in samples]).T
    assert np.mean((lower_bounds <= 0.5 * np.exp(0.5)) & (0.5 * np.exp(0.5) <= upper_bounds)) >= 0.92
    assert np.mean(lower_bounds > 0) >= 0.7


def test_deviations_on_both_sides_of_target_cancel():
    matrix = build_score_matrix([np.tile([-3.0, 3], 200), np.tile([-1.1, -0.9], 200)], "ate_bias")
    assert find_stars(compare_scores(matrix.signed_losses)) == [True, False]


def test_outlying_draw_does_not_hide_consistently_worse_method():
    best = np.array([0.3, 0.4, 0.2, 9, 0.3, 0.5, 0.2, 0.3, 0.4, 0.3])
    loser = best * np.linspace(3, 6, 10)
    assert ttest_rel(loser, best, alternative="greater").pvalue > 0.05
    assert find_stars(compare_errors(np.array([best, loser]))) == [True, False]


def test_equal_methods_lose_stars_at_nominal_rate():
    rng = np.random.default_rng(0)
    samples = rng.lognormal(size=(200, 1, 10)) * rng.lognormal(0, 0.3, (200, 12, 10))
    assert 0.005 < 1 - np.mean([find_stars(compare_errors(errors)) for errors in samples]) <= 0.06


@pytest.mark.parametrize(
    ("errors", "expected_stars"),
    [
        ([[1], [9]], [True, True]),
        ([[0, 0, 0], [0, 0, 0]], [True, True]),
        ([[0.3] * 9, [0.1 + 0.2] * 9], [True, True]),
        ([[1, 2], [2, 4]], [True, True]),  # two wins in a row happen a quarter of the time
        ([[0] * 5, [1] * 5], [True, False]),
        ([[0] * 20, [0] * 18 + [1, 1]], [True, True]),
        ([[1] * 5, [np.nan] * 5], [True, True]),
    ],
)
def test_stars_with_zero_variance_or_too_few_draws(errors, expected_stars):
    assert find_stars(compare_errors(np.array(errors, float))) == expected_stars


def test_relative_excess_counts_failures_and_ignores_missing_draws_and_references():
    matrix = build_score_matrix([[1, 3], [2, 6], [np.inf, 3], [2, np.nan], [np.nan, np.nan], [0, 0]])
    relative_excess = compute_nanmean(matrix.compute_excess_pseudovalues(np.arange(6) == 5), axis=1)
    assert relative_excess == pytest.approx([0, 0.5, 0.5, 0.5, np.nan, 0], nan_ok=True)
    regrets = build_score_matrix([[0, 0], [0, 0], [0, 1]], "regret")
    assert regrets.compute_excess_pseudovalues(np.zeros(3, bool)).mean(axis=1).tolist() == [0, 0, 1]
