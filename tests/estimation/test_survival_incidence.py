"""Pseudo-outcomes for the cumulative incidence and for time lost, with competing events."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctbench.contracts import Sample
from ctbench.estimation.survival_incidence import cross_fit_incidence

QUERY_TIMES = np.array([1.0, 2.5, 4.0])


def fit_incidence(x, t, times, causes, censoring_times):
    sample, observed_causes = Sample(x, t, np.zeros(len(x)), 2), causes * (times <= censoring_times)
    return cross_fit_incidence(sample, np.minimum(times, censoring_times), observed_causes, QUERY_TIMES)


def compute_indicators(times, causes):
    """Return whether each row has had each cause by each query time (n × 2 × 3)."""
    return (causes[:, None] == [1, 2])[:, :, None] & (times[:, None, None] <= QUERY_TIMES)


@settings(max_examples=4)
@given(st.integers(0, 1000), st.sampled_from([0, 1, 6]))
def test_pseudo_outcomes_without_censoring_are_the_observed_values(seed, decimals):
    rng = np.random.default_rng(seed)
    x, t, causes = rng.normal(size=(80, 2)), np.arange(80) % 2, rng.integers(1, 3, 80)
    times = rng.exponential(2 * np.exp(x[:, 0])).round(decimals)
    fit = fit_incidence(x, t, times, causes, np.inf)
    assert fit.incidences == pytest.approx(1.0 * compute_indicators(times, causes), abs=1e-5)
    assert fit.time_lost == pytest.approx((causes == 1) * (4 - times).clip(min=0), abs=1e-6)
    assert (fit.censoring_weights == 1).all()


@pytest.mark.slow
@pytest.mark.parametrize("round_times", [lambda times: times, np.floor], ids=["continuous", "tied"])
def test_pseudo_outcomes_are_unbiased_in_subgroups_with_a_wrong_event_model(round_times):
    rng, n = np.random.default_rng(1), 8000
    x, t = rng.normal(size=(n, 2)), rng.integers(2, size=n)
    latent_times = 4 * np.exp(0.7 * x + 0.3 * t[:, None] + rng.normal(size=(n, 2)) * np.where(x[:, 1:] > 0, 0.3, 1.5))
    times, causes = round_times(latent_times.min(axis=1)), 1 + latent_times.argmin(axis=1)
    fit = fit_incidence(x, t, times, causes, round_times(rng.exponential(7 * np.exp(-0.5 * x[:, 0] - 0.5 * t))))
    indicators = compute_indicators(times, causes)
    errors = np.column_stack([
        (fit.incidences - indicators).reshape(n, -1),
        fit.time_lost - (causes == 1) * (4 - times).clip(min=0),
        (fit.censoring_weights - 1) * indicators[:, 0, -1],
    ])  # fmt: skip
    for group in (t == 0, t == 1, x[:, 0] > 0.5, x[:, 0] < -0.5):
        assert (np.abs(errors[group].mean(axis=0)) < 3.5 * errors[group].std(axis=0) / np.sqrt(group.sum())).all()
    assert np.abs(errors.mean(axis=0)).max() < 0.015
