"""The scores of an instrument, and the Anderson-Rubin set of their ratio."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from instrument_tables import generate_sample
from scipy import stats

from ctbench.estimation.instrument import InstrumentNuisance, build_offer_sample, cross_fit_instrument, predict_uptake
from ctbench.estimation.instrument_intervals import compute_mean_covariance, estimate_ratio
from ctbench.estimation.intervals import MeanEstimate
from ctbench.estimation.nuisance import NuisancePredictions


def is_in_set(ratio, value):
    return ratio.low <= value <= ratio.high and not (ratio.excluded and ratio.excluded[0] < value < ratio.excluded[1])


def summarize_scores(scores):
    return MeanEstimate(scores.mean(), stats.sem(scores), len(scores) - 1)


@given(st.integers(0, 10_000), st.sampled_from([0.0, 0.2, 1.0, -1.0]), st.sampled_from([0.0, 0.5, -3.0]))
def test_set_holds_exactly_the_values_that_a_t_test_accepts(seed, first_stage, offer_effect):
    noise = np.random.default_rng(seed).standard_normal((2, 40))
    numerator, denominator = offer_effect + noise[0] + noise[1], first_stage + noise[1]
    covariance = np.cov(numerator, denominator)[0, 1] / 40
    ratio = estimate_ratio(summarize_scores(numerator), summarize_scores(denominator), covariance)
    values = np.tan(np.linspace(-1.57, 1.57, 101))
    is_accepted = stats.ttest_1samp(numerator - values[:, None] * denominator, 0, axis=1).pvalue >= 0.05
    assert [is_in_set(ratio, value) for value in values] == is_accepted.tolist()
    assert is_in_set(ratio, ratio.value)


def test_covariance_is_the_cluster_robust_one_of_statsmodels():
    rng = np.random.default_rng(0)
    sample = replace(generate_sample(120), clusters=rng.integers(15, size=120), weights=rng.uniform(1, 4, 120))

    def compute_variance(scores):
        model = sm.WLS(scores, np.ones(120), sample.weights)
        return model.fit(cov_type="cluster", cov_kwds={"groups": sample.clusters}).bse[0] ** 2

    expected = (compute_variance(sample.y + sample.t) - compute_variance(sample.y - sample.t)) / 4
    assert compute_mean_covariance(sample.y, 1.0 * sample.t, sample) == pytest.approx(expected)


def test_complier_loss_is_the_squared_error_among_compliers_even_with_useless_outcome_models():
    sample = generate_sample(200_000, young_effect=2.0, old_effect=0.0)
    offer = NuisancePredictions(build_offer_sample(sample), np.full((200_000, 2), 3.0), np.full((200_000, 2), 0.5))
    nuisance = InstrumentNuisance(sample, offer, np.full((200_000, 2), 0.3))
    truth, complier_share = 2.0 * (sample.x[:, 0] < 45), 2 * stats.norm.cdf(1) - 1
    for error in (-1.0, 0.5):
        excess = nuisance.compute_complier_loss(truth + error) - nuisance.compute_complier_loss(truth)
        assert excess.mean() == pytest.approx(complier_share * error**2, abs=0.04)


def test_uptake_is_exactly_zero_where_nobody_is_treated():
    sample = generate_sample(300, thresholds=(np.inf, 0.0))
    probabilities = predict_uptake(sample, sample.x)
    assert not probabilities[:, 0].any()
    assert probabilities[:, 1].mean() == pytest.approx(sample.t[sample.instrument == 1].mean(), abs=0.01)


def test_own_row_trains_none_of_its_nuisance_models():
    sample = generate_sample(90)
    changed = replace(sample, t=np.r_[1 - sample.t[0], sample.t[1:]], y=np.r_[50.0, sample.y[1:]])
    first, second = (cross_fit_instrument(rows, 0, 3) for rows in (sample, changed))
    assert second.offer.outcomes[0] == pytest.approx(first.offer.outcomes[0])
    assert second.uptake_probabilities[0] == pytest.approx(first.uptake_probabilities[0])
    assert second.uptake_probabilities != pytest.approx(first.uptake_probabilities)


def test_constant_instrument_is_refused():
    with pytest.raises(ValueError, match="The instrument is 1 in all 50 rows"):
        cross_fit_instrument(replace(generate_sample(50), instrument=np.ones(50)), 0)
