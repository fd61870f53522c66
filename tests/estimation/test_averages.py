"""AIPW estimates of average effects and mean outcomes, and the coverage of their confidence intervals."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from ctbench import Sample
from ctbench.estimation.averages import average_effects, estimate_mean_outcomes
from ctbench.estimation.cross_fitting import cross_fit
from ctbench.estimation.nuisance import NuisancePredictions


def build_trial(t, y, clusters=None):
    """Return nuisance predictions with the arms' true shares as propensities, and a constant outcome model."""
    n, shares = len(t), np.bincount(t) / len(t)
    rows = Sample(np.zeros((n, 1)), t, y, len(shares), clusters=clusters)
    return NuisancePredictions(rows, np.full((n, len(shares)), np.mean(y)), np.tile(shares, (n, 1)))


def test_ate_in_a_trial_has_the_closed_form_estimate_and_standard_error():
    rng = np.random.default_rng(0)
    t = rng.choice(3, 4000, p=[0.5, 0.3, 0.2])
    y = rng.normal(0.1 * t, 1 + t)
    effects = average_effects(build_trial(t, y))
    variances = np.array([y[t == arm].var() / np.sum(t == arm) for arm in range(3)])
    assert effects.estimate == pytest.approx([y[t == arm].mean() - y[t == 0].mean() for arm in (1, 2)])
    assert effects.standard_error == pytest.approx(np.sqrt(variances[1:] + variances[0]), rel=0.02)
    assert effects.high - effects.estimate == pytest.approx(1.96 * effects.standard_error, rel=0.01)


def test_duplicate_rows_in_one_cluster_leave_the_standard_error_unchanged():
    t, y = np.arange(400) % 2, np.random.default_rng(0).normal(size=400)
    duplicated = build_trial(np.tile(t, 5), np.tile(y, 5), clusters=np.tile(np.arange(400), 5))
    expected = average_effects(build_trial(t, y)).standard_error
    assert average_effects(duplicated).standard_error == pytest.approx(expected, rel=0.01)


def test_interval_covers_an_arms_risk_with_few_events():
    t, counts = (np.arange(1000) < 100).astype(int), np.arange(25)
    outcomes = [(np.arange(1000) < count) | (np.arange(1000) >= 982) for count in counts]
    means = [estimate_mean_outcomes(build_trial(t, y)) for y in outcomes]
    low, high = np.array([(mean.low[1], mean.high[1]) for mean in means]).T
    assert low.min() == 0
    for risk in np.linspace(0.002, 0.1, 50):
        assert binom.pmf(counts, 100, risk) @ ((low <= risk) & (risk <= high)) > 0.92


@pytest.mark.parametrize(("treated_cluster_count", "cluster_size"), [(5, 1), (4, 5), (20, 5)])
def test_intervals_cover_with_few_treated_units(treated_cluster_count, cluster_size):
    rng, clusters, is_covered = np.random.default_rng(0), np.arange(40 * cluster_size) // cluster_size, []
    for _ in range(300):
        y = rng.normal(size=40)[clusters] + rng.normal(size=len(clusters))
        t = (clusters < treated_cluster_count).astype(int)
        # For each cluster, the indicators of the other clusters' rows, by arm.
        other_rows = (clusters[:, None] != clusters)[::cluster_size, :, None] * np.eye(2)[t]
        means = np.einsum("cia,i->ca", other_rows, y) / other_rows.sum(axis=1)
        effects = average_effects(replace(build_trial(t, y, clusters), outcomes=means[clusters]))
        is_covered.append(effects.low[0] <= 0 <= effects.high[0])
    assert 0.9 <= np.mean(is_covered) < 0.99


@pytest.mark.parametrize("treated_count", [1, 2, 10])
def test_cross_fitting_recovers_the_ate_of_a_very_small_arm(treated_count):
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(80, 2)), (np.arange(80) < treated_count).astype(int)
    effects = average_effects(cross_fit(Sample(x, t, x[:, 0] + 5 * t + rng.normal(0, 0.05, 80), 2), 0))
    assert effects.estimate[0] == pytest.approx(5, abs=0.3)
    assert effects.low[0] < 5 < effects.high[0]


@pytest.mark.parametrize("clusters", [np.zeros(12, int), np.arange(12) // 6, np.arange(12) % 3])
@pytest.mark.parametrize("y", [np.ones(12), np.arange(12.0)])
def test_cross_fitting_gives_finite_estimates_on_degenerate_samples(clusters, y):
    rows = Sample(np.ones((12, 1)), np.arange(12) // 6, y, 2, clusters=clusters)
    effects = average_effects(cross_fit(rows, 0))
    assert np.isfinite([effects.estimate, effects.low, effects.high]).all()
