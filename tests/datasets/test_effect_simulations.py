"""Nine families for CATE estimation, against reference moments and against their formulas evaluated one row at a time.

The reference moments come from a separate transcription of the same formulas, on 400,000 rows.
"""

from math import cos, exp, pi, sin, sqrt

import numpy as np
import pytest
from drawn import load_all_rows, load_test_rows
from scipy import stats
from scipy.integrate import quad
from scipy.special import expit, logit, ndtr

import ctbench
from ctbench.datasets.families.population import draw_uniform_correlation_factor
from ctbench.datasets.polynomials import NOISE_QUANTILE_FUNCTIONS


def assert_matches_formula(values, x, formula):
    """Compare `values` with `formula` on the first rows of `x`. It takes a row as a list whose index 1 is x1."""
    assert values[:50] == pytest.approx([formula([None, *row]) for row in x[:50].tolist()])


@pytest.mark.parametrize(
    ("spec", "shape"),
    [
        ("caron:design=sparse25", (700, 25)),
        ("caron:design=sparse50", (700, 50)),
        ("caron:design=targeted", (1000, 10)),
        *[(f"caron:design=width:d={d}", (175, d)) for d in (5, 10, 50, 100, 150)],
        ("ep_learner:design=narrow_simple_weak", (500, 3)),
        ("ep_learner:design=wide_simple_weak", (500, 20)),
        ("jacob", (2000, 20)),
        ("tian", (1000, 20)),
        ("prism", (800, 50)),
        ("oprescu", (200, 30)),
        ("belloni", (500, 20)),
        ("kallus_mao_zhou", (1000, 1)),
    ],
)
def test_default_size_matches_source(spec, shape):
    draw = ctbench.load(spec)
    assert draw.train.join(draw.validation).x.shape == shape
    assert draw.train.goal == "effects"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "mean", "standard_deviation"),
    [
        ("caron:design=sparse25", 2.76, 1.89),
        ("caron:design=sparse50", 2.76, 1.89),
        ("caron:design=targeted", 2.90, 1.29),
        ("ep_learner:design=narrow_simple_weak", 1, 0.577),
        ("ep_learner:design=narrow_simple_strong", 1, 1),
        ("ep_learner:design=narrow_complex_weak", 1, 1.42),
        ("ep_learner:design=narrow_complex_strong", 1, 1.42),
        ("ep_learner:design=wide_simple_weak", 1, 0.243),
        ("ep_learner:design=wide_complex_strong", 1.04, 0.262),
        ("tian", 0, 0.428),
        ("prism:design=normal", 0.337, 0.247),
        ("prism:design=binary", 0.138, 0.105),
        ("oprescu:design=1", 4.435, 1.15),
        ("oprescu:design=2", 4.435, 2.37),
        ("belloni", 0, 1),
        ("kallus_mao_zhou", 2, 2.94),
    ],
)
def test_effect_has_reference_moments(spec, mean, standard_deviation):
    rows, _ = load_test_rows(spec)
    assert rows.effect.mean() == pytest.approx(mean, abs=0.025 * standard_deviation)
    assert rows.effect.std() == pytest.approx(standard_deviation, rel=0.015)


@pytest.mark.parametrize(
    ("spec", "normal_count", "modifier_number", "noise"),
    [("sparse25", 10, 21, 1.26), ("sparse50", 20, 21, 1.26), ("width:d=10", 5, 6, 1.26), ("width:d=5", 3, 4, 1.01)],
)
def test_caron_sparse_designs_follow_formulas(spec, normal_count, modifier_number, noise):
    rows, propensities = load_test_rows(f"caron:design={spec}")
    assert rows.x[:, normal_count:].mean(axis=0) == pytest.approx(0.3, abs=0.01)
    assert rows.x[:, :normal_count].std(axis=0) == pytest.approx(1, abs=0.02)
    assert np.corrcoef(rows.x[:, :3].T)[0] == pytest.approx([1, 0.4, 0.19], abs=0.02)
    assert rows.noise.std() == pytest.approx(noise, rel=0.02)
    assert rows.t.mean() == pytest.approx(0.377, abs=0.01)

    def compute_propensity(x):
        return quad(lambda u: ndtr(-0.5 + 0.2 * x[1] + 0.1 * x[2] + 0.4 * x[modifier_number] + u / 10), 0, 1)[0]

    def compute_control(x):
        interaction = 1.5 * x[4] * (x[modifier_number] + 1)
        return 3 + 1.5 * sin(pi * x[1]) + 0.5 * (x[2] - 0.5) ** 2 + 1.5 * (2 - abs(x[3])) + interaction

    assert_matches_formula(propensities[:, 1], rows.x, compute_propensity)
    assert_matches_formula(rows.control, rows.x, compute_control)


def test_caron_targeted_design_treats_low_outcomes():
    rows, propensities = load_test_rows("caron:design=targeted")
    assert rows.t.mean() == pytest.approx(0.331, abs=0.01)
    assert rows.noise.std() == pytest.approx(1.29 / 2, rel=0.02)
    assert logit(propensities[:, 1] / 0.9) == pytest.approx(1.2 - rows.control / 5)
    assert_matches_formula(
        rows.control, rows.x, lambda x: 10 + 2.5 * sin(pi * x[1]) - 1.25 * x[2] ** 2 + 3.75 * x[3] * x[9]
    )


@pytest.mark.parametrize(("confounding", "narrow_divisor", "wide_divisor"), [("weak", 3, 5), ("strong", 1, 1.3)])
def test_ep_learner_follows_formulas(confounding, narrow_divisor, wide_divisor):
    rows, propensities = load_test_rows(f"ep_learner:design=narrow_simple_{confounding}", 100)
    assert_matches_formula(propensities[:, 1], rows.x, lambda x: expit(sum(x[1:]) / narrow_divisor))
    assert_matches_formula(rows.control, rows.x, lambda x: sum(v / 2 + sin(5 * v) + 1 / (v + 1.2) for v in x[1:]))

    def compute_wide_control(x):
        low_frequency_terms = cos(4 * x[1]) + cos(4 * x[5]) + sin(4 * x[9]) + 1 / (1.5 + x[15]) + 1 / (1.5 + x[10])
        return low_frequency_terms / 5 + sum(sin(5 * x[j]) for j in (1, 5, 9)) / 2

    rows, propensities = load_test_rows(f"ep_learner:design=wide_simple_{confounding}", 100)
    assert 0.95 < np.abs(rows.x).max() < 1
    assert_matches_formula(
        logit(propensities[:, 1]), rows.x, lambda x: sum(x[j] for j in (1, 5, 9, 11, 19)) / wide_divisor
    )
    assert_matches_formula(rows.control, rows.x, compute_wide_control)


def test_jacob_trial_does_not_reveal_the_arm_and_has_noisier_treated_rows():
    rows, _ = load_test_rows("jacob:design=1")
    assert rows.effect.mean() == pytest.approx(0.15, abs=0.03)
    assert [rows.t[rows.x[:, 4] == level].mean() for level in (-0.2, 0, 0.2, 0.6)] == pytest.approx([0.5] * 4, abs=0.02)
    assert [rows.noise[rows.t == arm].var() for arm in (0, 1)] == pytest.approx([1, 1.25], rel=0.04)
    assert_matches_formula(rows.effect, rows.x, lambda x: 0.6 * sum(x[1:5]) + x[5])


def test_jacob_observational_design_is_confounded_by_interactions():
    rows, propensities = load_test_rows("jacob:design=2")
    assert rows.effect.mean() == pytest.approx(1.060, abs=0.02)
    assert_matches_formula(rows.control, rows.x, lambda x: x[1] * x[2] + x[3] * x[4] + x[5])
    assert_matches_formula(rows.effect, rows.x, lambda x: sin(x[1] + x[2] / 2 + x[3] / 3) + 1.5 * cos(x[4]) + x[5])
    assert propensities[:, 1] == pytest.approx(ndtr(rows.control - rows.x[:, 4]))


def test_uniform_correlation_matrices_have_beta_marginals():
    """Under the uniform distribution, each entry of a d × d matrix is Beta(d / 2, d / 2) on (−1, 1)."""
    rng = np.random.default_rng(0)
    factors = np.array([draw_uniform_correlation_factor(4, rng) for _ in range(4000)])
    correlations = (factors @ factors.mT)[:, *np.tril_indices(4, -1)]
    assert min(stats.kstest(entry, stats.beta(2, 2, -1, 2).cdf).pvalue for entry in correlations.T) > 0.001


def test_tian_follows_probit_formula():
    rows, _ = load_test_rows("tian:correlation=0.5", 5000)
    assert np.corrcoef(rows.x[:, [0, 19]].T)[0, 1] == pytest.approx(0.5, abs=0.04)
    assert set(rows.y) == {0, 1}

    def compute_control(x):
        return ndtr((sum((-1) ** j * x[j] / 4 for j in range(3, 11)) - (x[1] - x[2] + x[3] - x[4]) / 2) / sqrt(2))

    assert_matches_formula(rows.control, rows.x, compute_control)


def test_prism_binary_cate_includes_main_effects():
    rows, _ = load_test_rows("prism:design=binary", 100)
    log_odds = logit(rows.outcomes)
    shifts = {(True, True): 1.3, (True, False): 0.9, (False, True): 0.5, (False, False): 0}
    assert_matches_formula(log_odds[:, 1] - log_odds[:, 0], rows.x, lambda x: shifts[x[1] > 0, x[2] > 0])
    assert_matches_formula(
        log_odds[:, 0], rows.x, lambda x: logit(0.3) + 0.5 * (x[1] + x[2]) + 0.3 * (x[3] + x[5] + x[7])
    )


def test_prism_normal_control_follows_formula():
    rows, _ = load_test_rows("prism:design=normal", 100)
    assert_matches_formula(rows.control, rows.x, lambda x: 1.5 + 0.15 * x[1] + 0.2 * x[2] + (x[3] + x[5] + x[7]) / 10)


def test_oprescu_has_five_shared_confounders_and_uniform_noise():
    rows, propensities = load_test_rows("oprescu:design=2", 2000)
    is_unclipped = propensities[:, 1] < 1
    targets = np.column_stack([rows.control, 2 * propensities[:, 1] - 1])
    weights = np.linalg.lstsq(rows.x[is_unclipped], targets[is_unclipped])[0].round(9)
    assert np.count_nonzero(weights.any(axis=1)) == np.count_nonzero(weights.all(axis=1)) == 5
    assert ((weights >= 0) & (weights <= [1, 0.3])).all()
    assert stats.kstest(rows.noise, stats.uniform(-1, 2).cdf).pvalue > 0.001
    assert_matches_formula(rows.effect, rows.x, lambda x: exp(2 * x[1]) + 3 * sin(4 * x[2]))


@pytest.mark.slow
def test_belloni_has_reference_overlap():
    rows, propensities = load_test_rows("belloni")
    assert np.mean(propensities.min(axis=1) < 0.05) == pytest.approx(0.105, abs=0.005)
    assert rows.effect == pytest.approx(rows.x @ np.arange(1.0, 21) ** -2 / sqrt(1.4693), rel=1e-4)
    assert not rows.control.any()


def test_kallus_mao_zhou_latent_sign_is_noise_and_not_a_confounder():
    rows, _ = load_test_rows("kallus_mao_zhou")
    x = rows.x[:, 0]
    assert rows.t.mean() == pytest.approx(0.605, abs=0.01)
    assert [rows.noise[rows.t == arm].mean() for arm in (0, 1)] == pytest.approx([0, 0], abs=0.06)
    assert np.mean(rows.noise**2 / (1 + (2 + x) ** 2)) == pytest.approx(1, abs=0.02)
    assert_matches_formula(rows.control, rows.x, lambda x: -(x[1] + 1) - 2 * sin(-2 * x[1]))


@pytest.mark.parametrize("degree", [2, 3, 4])
def test_polynomials_are_additive_with_the_design_degree(degree):
    rows = load_all_rows(f"polynomials:design={degree}")
    assert len(rows.y) == 2048
    assert [rows.y.mean(), rows.y.std(), *rows.x.std(axis=0)] == pytest.approx([0, *[1] * (1 + rows.x.shape[1])])

    def compute_residual_sd(fitted_degree):
        features = np.hstack([rows.x**power for power in range(fitted_degree + 1)])
        return (rows.outcomes - features @ np.linalg.lstsq(features, rows.outcomes)[0]).std()

    assert compute_residual_sd(degree) < 1e-9 < 0.01 < compute_residual_sd(degree - 1)
    _, propensities = load_test_rows(f"polynomials:design={degree}", 5000)
    assert [logit(propensities[:, 1]).mean(), logit(propensities[:, 1]).std()] == pytest.approx([0, 1], abs=0.03)


@pytest.mark.slow
def test_polynomials_have_five_to_ten_covariates():
    assert {load_all_rows("polynomials:n=50:test_rows=50", number).x.shape[1] for number in range(1, 41)} == {
        *range(5, 11)
    }


def test_polynomial_noise_quantiles_match_scipy():
    probabilities = np.linspace(0.01, 0.99, 21)
    expected = [distribution.ppf(probabilities) for distribution in (stats.norm, stats.uniform(-1, 2), stats.laplace)]
    assert np.allclose([quantile(probabilities) for quantile in NOISE_QUANTILE_FUNCTIONS], expected)
