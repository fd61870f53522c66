"""Baseline hazards and RMST pseudo-outcomes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.duration.survfunc import SurvfuncRight

from ctbench.contracts import Sample
from ctbench.estimation.survival import compute_rmst_pseudo_outcomes, estimate_baseline_hazard


def compute_pseudo_outcomes(x, t, event_times, censoring_times, horizon):
    times = np.minimum(np.minimum(event_times, censoring_times), horizon)
    is_censored = (censoring_times < event_times) & (censoring_times < horizon)
    return compute_rmst_pseudo_outcomes(Sample(x, t, times, 2), is_censored, horizon).outcomes


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from([0, 2]))
def test_baseline_with_equal_hazard_ratios_matches_kaplan_meier(seed, decimals):
    rng = np.random.default_rng(seed)
    times = np.append(rng.exponential(3, 60).round(decimals), 99)
    has_event = np.append(rng.random(60) < 0.7, False)
    event_times, cumulative_hazard = estimate_baseline_hazard(times, has_event, np.zeros(61, bool), np.ones(61))
    reference = SurvfuncRight(times, has_event)
    assert event_times == pytest.approx(reference.surv_times)
    assert np.exp(-cumulative_hazard[1:]) == pytest.approx(reference.surv_prob)


def test_pseudo_outcome_without_censoring_is_the_truncated_time():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(300, 2)), rng.integers(2, size=300)
    times = rng.exponential(np.exp(x[:, 0]))
    assert compute_pseudo_outcomes(x, t, times, np.full(300, np.inf), 2.0) == pytest.approx(np.minimum(times, 2))


@pytest.mark.parametrize("round_times", [lambda times: times, np.floor], ids=["continuous", "tied"])
def test_pseudo_outcomes_are_unbiased_in_subgroups_under_dependent_censoring(round_times):
    rng = np.random.default_rng(1)
    x, t = rng.normal(size=(12_000, 2)), rng.integers(2, size=12_000)
    event_times = round_times(rng.exponential(4 * np.exp(0.7 * x[:, 0] + 0.4 * t)))
    censoring_times = round_times(rng.exponential(9 * np.exp(-0.6 * x[:, 0] - 0.5 * t)))
    errors = compute_pseudo_outcomes(x, t, event_times, censoring_times, 5.0) - np.minimum(event_times, 5)
    for group in (t == 0, t == 1, x[:, 0] > 0.5, x[:, 0] < -0.5):
        assert abs(errors[group].mean()) < 3.5 * errors[group].std() / np.sqrt(group.sum()) < 0.15
    assert np.mean(np.minimum(event_times, 5) - np.minimum(np.minimum(event_times, censoring_times), 5)) > 0.6


def test_weighted_hazard_equals_that_of_repeated_rows():
    rng = np.random.default_rng(0)
    times, counts = rng.integers(1, 9, 50).astype(float), rng.integers(1, 4, 50)
    hazard_ratios, has_event = rng.uniform(0.5, 2, 50), rng.random(50) < 0.6
    arrays = times, has_event, ~has_event & (times > 4), hazard_ratios
    expected = estimate_baseline_hazard(*(np.repeat(values, counts) for values in arrays))[1]
    assert estimate_baseline_hazard(*arrays, counts.astype(float))[1] == pytest.approx(expected)
