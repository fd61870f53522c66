"""Simulated families against their sources' moments, and against their formulas evaluated one row at a time."""

from math import exp, log, pi, sin

import numpy as np
import pytest
from drawn import load_all_rows, load_test_rows
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit
from scipy.stats import beta, norm

import ctbench
from ctbench.datasets.families.population import build_vine_factor


def evaluate_by_row(formula, rows, row_count=200):
    """Return `formula` of x1, x2 and so on for each of the first rows, for approximate comparison."""
    return pytest.approx([formula(*row) for row in rows.x[:row_count].tolist()])


def fit_least_squares(columns, values):
    """Return the coefficients of `columns`, then the intercept."""
    return np.linalg.lstsq(np.column_stack([*columns, np.ones(len(values))]), values)[0]


def compute_extreme_fraction(propensity):
    return np.mean((propensity < 0.05) | (propensity > 0.95))


@pytest.mark.parametrize(
    ("spec", "shape"),
    [
        ("nie_wager", (500, 6)),
        ("nie_wager:n=1000:d=12", (1000, 12)),
        ("grf", (800, 10)),
        ("hahn", (250, 5)),
        ("curth", (1000, 25)),
        ("kennedy:design=piecewise", (2000, 1)),
        ("kennedy:design=wide", (2000, 500)),
        ("kunzel:design=1", (5000, 20)),
        ("kunzel:design=4", (1000, 5)),
        ("policy_designs:design=zhou", (1000, 10)),
        ("policy_designs:design=zhao1", (400, 50)),
        *[(f"powers:design={number}", (200, 400)) for number in (1, 2, 9, 10)],
        *[(f"powers:design={number}", (300, 300)) for number in (3, 4, 12)],
        *[(f"powers:design={number}", (400, 200)) for number in (5, 6, 13, 14)],
        *[(f"powers:design={number}", (1000, 100)) for number in (7, 8, 15, 16)],
    ],
)
def test_sample_size_and_dimension_match_documentation(spec, shape):
    draw = ctbench.load(spec)
    assert draw.train.join(draw.validation).x.shape == shape


NIE_WAGER = {
    "A": (
        (0.50, 0.20),
        lambda x1, x2, *_: min(max(sin(pi * x1 * x2), 0.1), 0.9),
        lambda x1, x2, x3, x4, x5, _: sin(pi * x1 * x2) + 2 * (x3 - 0.5) ** 2 + x4 + x5 / 2,
    ),
    "B": ((0.81, 1.13), lambda *_: 0.5, lambda x1, x2, x3, x4, x5, _: max(0, x1 + x2, x3) + max(0, x4 + x5)),
    "C": ((1, 0), lambda x1, x2, x3, *_: 1 / (1 + exp(x2 + x3)), lambda x1, x2, x3, *_: 2 * log(1 + exp(x1 + x2 + x3))),
    "D": (
        (0.13, 1.31),
        lambda x1, x2, *_: 1 / (1 + exp(-x1) + exp(-x2)),
        lambda x1, x2, x3, x4, x5, _: (max(x1 + x2 + x3, 0) + max(x4 + x5, 0)) / 2,
    ),
}


@pytest.mark.parametrize("setup", NIE_WAGER)
def test_nie_wager_matches_reference_moments_and_formulas(setup):
    moments, propensity, baseline = NIE_WAGER[setup]
    rows, propensities = load_test_rows(f"nie_wager:design={setup}:noise=2")
    assert (rows.effect.mean(), rows.effect.std()) == pytest.approx(moments, abs=0.02)
    assert propensities[:200, 1] == evaluate_by_row(propensity, rows)
    assert rows.outcomes[:200].mean(axis=1) == evaluate_by_row(baseline, rows)
    assert rows.noise.std() == pytest.approx(2, rel=0.02)
    assert np.mean(rows.t * propensities[:, 1]) == pytest.approx(np.mean(propensities[:, 1] ** 2), abs=0.01)


def compute_zeta(value, slope=20):
    return 1 + 1 / (1 + np.exp(-slope * (value - 1 / 3)))


def compute_beta_propensity(x):
    return (1 + beta.pdf(x[0], 2, 4)) / 4


# The propensity, the control outcome and the CATE, as functions of the covariate columns.
GRF = {
    "simple": lambda x: (np.where(x[0] > 0, 0.6, 0.4), x[1] + np.minimum(x[2], 0), np.maximum(x[0], 0)),
    "aw1": lambda x: (compute_beta_propensity(x), 2 * x[0] - 1, 0 * x[0]),
    "aw2": lambda x: (0.5, 0, compute_zeta(x[0]) * compute_zeta(x[1])),
    "aw3": lambda x: (compute_beta_propensity(x), 2 * x[0] - 1, compute_zeta(x[0]) * compute_zeta(x[1])),
    "aw3reverse": lambda x: (
        compute_beta_propensity(x),
        2 * x[0] - 1,
        compute_zeta(x[0], -20) * compute_zeta(x[1], -20),
    ),
    "ai1": lambda x: (0.5, 0.5 * x[0] + x[1], 0.25 * x[0]),
    "ai2": lambda x: (0.5, 0.5 * x[:2].sum(axis=0) + x[2:6].sum(axis=0), 0.5 * (x[:2] * (x[:2] > 0)).sum(axis=0)),
}


@pytest.mark.parametrize("process", GRF)
def test_grf_rescales_the_mean_outcome_and_the_effect(process):
    spec = f"grf:design={process}:effect_sd=0.1"
    rows, draw = load_all_rows(spec), ctbench.load(spec)
    propensity, control, effect = GRF[process](rows.x.T)
    mean = control + propensity * effect
    assert np.allclose(rows.control + propensity * rows.effect, mean / mean.std(ddof=1))
    assert np.allclose(rows.effect, 0 if process == "aw1" else 0.1 * effect / effect.std(ddof=1))
    assert np.allclose(draw.truth.logging_policy[:, 1], GRF[process](draw.test.x.T)[0])
    assert (rows.x.min() >= 0) == process.startswith("aw")
    assert rows.noise.std() == pytest.approx(1, abs=0.06)


def test_grf_steep_cate_has_reference_mean():
    effect = load_test_rows("grf:design=aw2:effect_sd=0.99")[0].effect
    assert effect.mean() == pytest.approx(2.78, abs=0.03)


# The CATE's mean and standard deviation, the mean of m, and the noise's variance.
# With confounding: the mean propensity, and the fraction outside (0.05, 0.95).
POWERS = {
    1: ((0, 0), 3 / 2**0.5, 1, (0.77, 0.38)),
    2: ((-4.2, 1.8), -1.5, 1 / 4, (0.59, 0.20)),
    3: ((-4.0, 2.0), 4.5, 1, None),
    4: ((4.5, 2.3), -2, 1 / 4, (0.07, 0.74)),
    5: ((-1.5, 2.3), -4, 1, (0.10, 0.57)),
    6: ((0.6, 2.1), 0, 1, (0.44, 0.02)),
    7: ((-2.0, 1.7), 5 * norm.sf(1) - 5, 4, (0.12, 0.79)),
    8: ((2.1, 2.3), 4 * norm.sf(1), 4, (0.42, 0.14)),
}


@pytest.mark.slow
@pytest.mark.parametrize("number", [number for number in range(1, 17) if number != 11])
def test_powers_matches_reference_moments_and_overlap(number):
    moments, mean, variance, overlap = POWERS[number if number <= 8 else number - 8]
    rows, propensities = load_test_rows(f"powers:design={number}:d=10")
    assert (rows.effect.mean(), rows.effect.std()) == pytest.approx(moments, abs=0.07)
    assert rows.outcomes.mean() == pytest.approx(mean, abs=0.04)
    assert rows.noise.var() == pytest.approx(variance, rel=0.03)
    assert (rows.t.mean(), compute_extreme_fraction(propensities[:, 1])) == pytest.approx(
        overlap if number > 8 else (0.5, 0), abs=0.012
    )
    assert [len(np.unique(column)) == 2 for column in rows.x[:100].T] == [False, True] * 5


@pytest.mark.parametrize("outcome", ["linear", "nonlinear"])
@pytest.mark.parametrize("effect", ["constant", "varying"])
def test_hahn_matches_reference_moments_and_formulas(outcome, effect):
    rows, propensities = load_test_rows(f"hahn:design={outcome}_{effect}")
    g = {1: 2, 2: -1, 3: -4}
    formulas = {
        "linear": lambda x1, x2, x3, x4, x5: 1 + g[x5] + x1 * x3,
        "nonlinear": lambda x1, x2, x3, x4, x5: -6 + g[x5] + 6 * abs(x3 - 1),
    }
    assert rows.control[:200] == evaluate_by_row(formulas[outcome], rows)
    moments = (3, 0) if effect == "constant" else (1, 1.41)
    assert (rows.effect.mean(), rows.effect.std()) == pytest.approx(moments, abs=0.03)
    selection = norm.cdf(3 * rows.control / rows.control.std() - rows.x[:, 0] / 2)
    assert np.allclose(propensities[:, 1], 0.8 * selection + 0.05 + 0.5 / 10, atol=1e-3)
    assert rows.noise.std() == pytest.approx(1, rel=0.02)


@given(st.integers(2, 7), st.integers(0, 1000))
def test_vine_factor_reproduces_partial_correlations(d, seed):
    partial_correlations = np.random.default_rng(seed).uniform(-0.8, 0.8, (d, d))
    factor = build_vine_factor(partial_correlations)
    correlation = factor @ factor.T
    assert np.allclose(np.diag(correlation), 1)
    for i, k in zip(*np.tril_indices(d, -1), strict=True):
        indices = [*range(k), k, i]
        precision = np.linalg.inv(correlation[np.ix_(indices, indices)])
        assert -precision[-1, -2] / np.sqrt(precision[-1, -1] * precision[-2, -2]) == pytest.approx(
            partial_correlations[i, k]
        )


@pytest.mark.parametrize("number", [1, 2, 3, 4, 5])
def test_kunzel_has_correlated_covariates_and_randomized_arms(number):
    rows = load_test_rows(f"kunzel:design={number}", 10_000)[0]
    assert rows.x.std(axis=0) == pytest.approx(1, abs=0.03)
    assert 0.1 < np.corrcoef(rows.x.T)[np.tril_indices(rows.x.shape[1], -1)].std() < 0.3
    assert rows.t.mean() == pytest.approx(0.01 if number == 1 else 0.5, abs=0.003 if number == 1 else 0.015)
    assert rows.noise.std() == pytest.approx(1, rel=0.03)


def assert_linear(x, values, low, high):
    """Assert that `values` is linear in `x`, with coefficients that span much of (`low`, `high`)."""
    coefficients = np.linalg.lstsq(x, values)[0]
    assert np.allclose(x @ coefficients, values)
    assert low < coefficients.min() < coefficients.max() < high
    assert np.ptp(coefficients) > (high - low) / 4


def test_kunzel_surfaces_follow_formulas():
    unbalanced, unrelated, opposite, linear, pieces = (load_all_rows("kunzel", number) for number in range(1, 6))
    assert_linear(unbalanced.x, unbalanced.control - 5 * (unbalanced.x[:, 0] > 0.5), -5, 5)
    assert unbalanced.effect[:200] == evaluate_by_row(lambda x1, x2, *_: 8 if x2 > 0.1 else 0, unbalanced)

    for outcome in unrelated.outcomes.T:
        assert_linear(unrelated.x, outcome, 1, 30)
    assert unrelated.effect.std() > 10

    def compute_step(value):
        return 2 / (1 + exp(-12 * (value - 0.5)))

    assert opposite.effect[:200] == evaluate_by_row(lambda x1, x2, *_: compute_step(x1) * compute_step(x2), opposite)
    assert np.allclose(opposite.outcomes.sum(axis=1), 0)

    assert_linear(linear.x, linear.control, 1, 30)
    for piece in range(3):
        in_piece = np.digitize(pieces.x[:, 19], [-0.4, 0.4]) == piece
        assert_linear(pieces.x[in_piece, 5 * piece : 5 * piece + 5], pieces.control[in_piece], -15, 15)
    assert not linear.effect.any()
    assert not pieces.effect.any()


def test_kennedy_piecewise_design_matches_reference_values():
    rows = load_test_rows("kennedy:design=piecewise")[0]
    x = rows.x[:, 0]
    order = np.argsort(x)
    interpolated = np.interp([-0.9, -0.6, -0.4, -0.1, 0.2, 0.4, 0.6, 0.9], x[order], rows.control[order])
    assert interpolated == pytest.approx([0.605, 0.98, 0.675, 0.825, 1.075, 0.875, 0.725, 1.025], abs=1e-5)
    assert (rows.t[x < 0].mean(), rows.t[x > 0].mean()) == pytest.approx((0.1, 0.9), abs=0.01)
    noise_sds = [rows.noise[np.abs(x - point) < 0.03].std() for point in (0, 0.25, 0.5)]
    assert noise_sds == pytest.approx([0.1, 0.2, 0.3], rel=0.08)
    assert not rows.effect.any()


def test_kennedy_wide_outcome_is_binary_and_logistic():
    rows, propensities = load_test_rows("kennedy:design=wide", 3000)
    log_odds = rows.x[:, :50].sum(axis=1) / 50**0.5
    assert np.allclose(logit(rows.outcomes), log_odds[:, None])
    assert np.allclose(logit(propensities[:, 1]), log_odds / 2)
    assert set(rows.y) == {0, 1}
    assert fit_least_squares([rows.control], rows.y) == pytest.approx([1, 0], abs=0.1)


@pytest.mark.parametrize(("setting", "moments"), [("i", (0, 0)), ("ii", (5, 3.16)), ("iii", (0, 6.32))])
def test_curth_matches_reference_moments_and_formulas(setting, moments):
    rows, propensities = load_test_rows(f"curth:design={setting}")
    assert (rows.effect.mean(), rows.effect.std()) == pytest.approx(moments, abs=0.08)
    assert fit_least_squares(rows.x.T**2, rows.control) == pytest.approx([1] * 10 + [0] * 16, abs=1e-9)
    confounding = fit_least_squares(rows.x[:2000].T ** 2, logit(propensities[:2000, 1]))[:-1]
    assert confounding == pytest.approx([0 if setting == "iii" else 3 / 5] * 5 + [0] * 20, abs=1e-6)
    assert np.median(propensities[:, 1]) == pytest.approx(0.5, abs=0.01)
    assert rows.noise.std() == pytest.approx(1, rel=0.02)


def test_zhou_matches_reference_policy_values():
    rows, propensities = load_test_rows("policy_designs:design=zhou", 100_000)
    assert np.bincount(rows.outcomes.argmax(axis=1)) / 100_000 == pytest.approx([0.390, 0.335, 0.275], abs=0.005)
    assert rows.outcomes.max(axis=1).mean() == pytest.approx(2.25, abs=0.012)
    assert rows.outcomes.mean(axis=0) == pytest.approx([1.26, 1.45, 1.30], abs=0.02)
    assert (propensities * rows.outcomes).sum(axis=1).mean() == pytest.approx(1.38, abs=0.012)
    assert (rows.y.mean(), rows.noise.std()) == pytest.approx((1.38, 2), abs=0.02)


@pytest.mark.parametrize(
    ("scenario", "positive_fraction", "mean_h"),
    # E x² = 1/3 and E x⁴ = 1/5. E exp(x²) = 1.46265 and E exp(x) = sinh 1.
    [(1, 0.87, 0.442), (3, 0.16, 0.8 * 2 / 3 - 0.15 - 2 / 5 - 2 / 9), (4, 0.93, 1 + 1.46265 * np.sinh(1) - 2 / 3)],
)
def test_zhao_matches_reference_cates_and_baseline(scenario, positive_fraction, mean_h):
    rows = load_test_rows(f"policy_designs:design=zhao{scenario}", 20_000)[0]
    assert np.mean(rows.effect > 0) == pytest.approx(positive_fraction, abs=0.012)
    assert rows.effect.mean() == pytest.approx(2 * mean_h, rel=0.03)
    assert rows.outcomes[:200].mean(axis=1) == evaluate_by_row(lambda x1, x2, x3, *_: 1 + 2 * x1 + x2 + x3 / 2, rows)
    assert (rows.t.mean(), rows.noise.std()) == pytest.approx((0.5, 1), abs=0.02)
