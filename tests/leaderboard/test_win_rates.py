"""Win rates and their uncertainty, on simulated scores."""

import numpy as np
import pytest
from scipy.stats import multivariate_t, norm, rankdata, ttest_rel

from ctbench.leaderboard.overall import build_overall_rankings
from ctbench.leaderboard.ranking import build_boards
from ctbench.leaderboard.win_rates import WinRates, convert_to_rating
from support import make_series


def simulate_scores(skills, family_count, rng, draw_count=30):
    """Return (families, methods, draws) scores, higher is better. Differences have variance 1, 30% of it by family."""
    shape = family_count, len(skills)
    family_effects, noise = rng.normal(size=(*shape, 1)), rng.normal(size=(*shape, draw_count))
    return np.reshape(skills, (-1, 1)) + np.sqrt(0.15) * family_effects + np.sqrt(0.35) * noise


def compute_win_rates(scores):
    shares = (1 + np.sign(scores[:, :, None] - scores[:, None]).mean(axis=3)) / 2
    shares[:, *np.diag_indices(scores.shape[1])] = np.nan
    return WinRates(shares, np.zeros(scores.shape[1], bool))


def test_win_rate_is_rescaled_mean_rank_and_gap_matches_paired_t_test():
    scores = simulate_scores([0.5, 0.4, 0, 0], 9, np.random.default_rng(0))
    by_family, rates = (rankdata(scores, axis=1).mean(axis=2) - 1) / 3, compute_win_rates(scores)
    assert rates.rates == pytest.approx(by_family.mean(axis=0))
    expected = ttest_rel(by_family[:, 0], by_family[:, 2]).confidence_interval()
    assert rates.differences.get_interval(2, 0, limit=1) == pytest.approx(tuple(expected))


def test_jackknife_matches_recomputing_without_each_family():
    scores = simulate_scores([0.5, 0.4, 0, 0], 7, np.random.default_rng(0))
    scores[0, 1] = scores[3, 2] = np.nan
    expected = [compute_win_rates(np.delete(scores, family, axis=0)).rates for family in range(7)]
    assert compute_win_rates(scores).rates_without_each_family == pytest.approx(np.array(expected))


@pytest.mark.parametrize("seed", range(3))
def test_first_probabilities_match_scipy_multivariate_t(seed):
    scores = simulate_scores([0.3, 0.3, 0.2, 0.2, 0, -3], 8, np.random.default_rng(seed))
    by_family, expected = rankdata(scores, axis=1).mean(axis=2), []
    for method in range(6):
        deficits = np.delete(by_family, method, axis=1) - by_family[:, [method]]
        distribution = multivariate_t(shape=np.cov(deficits.T) / 8, df=7, allow_singular=True)
        expected.append(distribution.cdf(-deficits.mean(axis=0), maxpts=20_000, random_state=seed))
    assert compute_win_rates(scores).first_probabilities == pytest.approx(expected, abs=0.003)


def test_identical_methods_share_first_rank_and_its_probability():
    rates = compute_win_rates(simulate_scores([3, 0], 6, np.random.default_rng(0))[:, [0, 0, 1]])
    assert (rates.ranks.tolist(), rates.rank_ranges.tolist()) == ([1, 1, 3], [[1, 2], [1, 2], [3, 3]])
    assert rates.first_probabilities.tolist() == [0.5, 0.5, 0]


def test_skipping_tasks_with_strong_rivals_does_not_inflate_win_rate():
    """Methods 0 and 1 are equal, but only 0 runs on the families that the weak methods skip too."""
    scores = simulate_scores([1, 1, 1.5, 1.5, 0, 0, 0], 1000, np.random.default_rng(0), draw_count=4)
    scores[:400, [1, 4, 5, 6]] = np.nan
    rates = compute_win_rates(scores).rates
    assert rates[0] == pytest.approx(rates[1], abs=0.015)


@pytest.mark.parametrize("family_count", [8, 16])
def test_rank_ranges_cover_and_separate_method_that_wins_80_percent(family_count):
    rng, skills = np.random.default_rng(0), [norm.ppf(0.8), *np.linspace(0, -2, 11)]
    samples = [compute_win_rates(simulate_scores(skills, family_count, rng)) for _ in range(200)]
    best_ranks, worst_ranks = np.array([rates.rank_ranges for rates in samples]).transpose(2, 0, 1)
    true_ranks = np.arange(1, 13)
    assert np.mean((best_ranks <= true_ranks) & (true_ranks <= worst_ranks), axis=0).min() >= 0.9
    assert np.mean((worst_ranks[:, 0] == 1) & (best_ranks[:, 1] > 1)) >= 0.8


def test_ranking_of_records_matches_win_rates_of_their_scores():
    scores = simulate_scores([0.8, 0.6, 0], 8, np.random.default_rng(0))
    records = [
        r for f in range(8) for m in range(3) for r in make_series("abc"[m], np.exp(-scores[f, m]), f"family{f}")
    ]
    (ranking,) = build_overall_rankings(build_boards(records))
    rows = sorted(ranking.to_dicts(), key=lambda row: row["method"])
    expected = compute_win_rates(scores[[int(family[-1]) for family in ranking.tasks_by_family]])
    assert [row["win_rate"] for row in rows] == pytest.approx(expected.rates)
    assert [row["probability_first"] for row in rows] == pytest.approx(expected.first_probabilities)
    assert [[row["rank_low"], row["rank_high"]] for row in rows] == expected.rank_ranges.tolist()
    assert (rows[2]["gap_low"], rows[2]["gap_high"]) == pytest.approx(
        expected.differences.get_interval(2, expected.rates.argmax(), limit=1)
    )


def test_ratings_are_bounded_and_follow_elo_scale():
    assert [round(convert_to_rating(rate)) for rate in (0, 0.5, 1)] == [80, 1000, 1920]
    assert convert_to_rating(2 / 3) == pytest.approx(1000 + 400 * np.log10(2), abs=2)
