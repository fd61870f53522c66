import numpy as np
import pytest
from drawn import load_all_rows
from scipy.special import logit
from scipy.stats import norm

import ctbench
from ctbench.datasets.acic2017 import SETTINGS, simulate_setting
from ctbench.datasets.real.covariates import load_acic_table

# Of draws 1 to 10, which the published records were computed on.
CHECKSUMS = [
    "90165de67548", "4310d86b16a7", "6700984c53a4", "d25dd126c911", "820e874624b1",
    "8afdc4165952", "017e8dc45800", "fb636c6071be", "c11ad08de4be", "efc782e0daa1",
]  # fmt: skip
EFFECT_SDS = [3.98, 0, 0, 5.02, 4.53, 2.08, 5.00, 3.22, 2.25, 6.74]


@pytest.mark.slow
def test_acic2016_competition_draws_match_published_checksums():
    assert [ctbench.load("acic2016", number).compute_checksum() for number in range(1, 11)] == CHECKSUMS


def test_acic2016_has_all_rows_and_encodes_categorical_covariates():
    draw = ctbench.load("acic2016", 10)
    assert len(draw.train) + len(draw.validation) + len(draw.test) == 4802
    assert draw.train.x.shape[1] > 58


@pytest.mark.slow
@pytest.mark.parametrize("instance", range(1, 11))
def test_acic2016_later_draws_keep_surfaces_and_arms_and_redraw_noise(instance):
    first, later = load_all_rows("acic2016", instance), load_all_rows("acic2016", 10 + instance)
    assert later.effect.std() == pytest.approx(EFFECT_SDS[instance - 1], abs=0.006)
    assert not np.array_equal(first.x, later.x)
    first_order, later_order = (np.lexsort([*rows.x.T, *rows.outcomes.T, rows.t]) for rows in (first, later))
    assert np.array_equal(first.outcomes[first_order], later.outcomes[later_order])
    assert np.array_equal(first.t[first_order], later.t[later_order])
    assert np.cov(first.noise[first_order], later.noise[later_order]) == pytest.approx(np.eye(2), abs=0.07)


@pytest.mark.parametrize("number", [1, 7, 8, 17])
def test_acic2016_literature_split_has_published_test_rows_and_no_outliers(number):
    draw = ctbench.load("acic2016:split=literature", number)
    instance = int(draw.design)
    test_rows = np.random.default_rng(41 + instance).permutation(4802)[4321:]
    assert np.array_equal(draw.truth.test, load_acic_table(f"zymu_{instance}")[["mu0", "mu1"]].to_numpy()[test_rows])
    assert np.abs(np.diff(draw.truth.test)).max() < 50
    assert len(np.unique(draw.train.join(draw.validation).join(draw.test).y)) == 4802


def simulate_errors(setting, seed=0):
    population, t, y = simulate_setting(SETTINGS[setting - 1], np.random.default_rng(seed))
    return population, y - population.get_means(t)


# By strength of confounding: the mean propensity, the fraction outside (0.05, 0.95), and the mean control outcome.
CONFOUNDING = [(0.4697, 0.0002, 0.0753), (0.5204, 0.4931, -0.0294)]
# By effect size: the mean and standard deviation of the CATE.
EFFECTS = [(0.1256, 0.2333), (0.7539, 1.3996)]
# By index in a block of eight. The middle four follow from the others, since high noise is five times low noise.
SIGMAS = [0.3262, 0.3411, 5 * 0.3262, 5 * 0.3411, 1.8122 / 5, 1.8904 / 5, 1.8122, 1.8904]


@pytest.mark.parametrize("index", range(8))
def test_acic2017_independent_error_settings_match_reference_values(index):
    population, errors = simulate_errors(17 + index)
    propensity = population.propensities[:, 1]
    control, treated = population.outcomes.T
    effect = treated - control
    extreme_fraction = np.mean((propensity < 0.05) | (propensity > 0.95))
    assert (propensity.mean(), extreme_fraction, control.mean()) == pytest.approx(CONFOUNDING[index % 2], abs=1e-4)
    assert (effect.mean(), effect.std()) == pytest.approx(EFFECTS[index // 4], abs=1e-4)
    assert np.unique(effect.round(6), return_counts=True)[1].tolist() == [351, 2551, 1639, 261]

    rng = np.random.default_rng(0)
    rng.random(4802)  # these assign the arms
    assert errors / rng.standard_normal(4802) == pytest.approx(np.full(4802, SIGMAS[index]), rel=2e-4)


def test_acic2017_covariate_transforms_match_reference_values():
    population, _ = simulate_errors(17)
    propensity = population.propensities[:2, 1]
    v = population.outcomes[:2, 0] + np.sin(norm.ppf(propensity))
    u = -2 * logit(propensity) - v - 0.3 * (load_acic_table("x").x_10[:2] == 0)
    assert [*u, *v] == pytest.approx([0.759699, 0.467304, -0.667965, 0.031187], abs=2e-6)


@pytest.mark.parametrize("index", range(8))
def test_acic2017_other_error_types_transform_the_independent_errors(index):
    independent, errors = simulate_errors(17 + index)
    sigma = SIGMAS[index]
    group = np.unique(load_acic_table("x").x_21, return_inverse=True)[1]

    grouped, row_errors = simulate_errors(1 + index)
    group_errors = grouped.outcomes - independent.outcomes
    group_means = np.bincount(group, group_errors[:, 0]) / np.bincount(group)
    assert np.allclose(group_errors, group_means[group, None])
    assert group_means.std() == pytest.approx(0.1 * sigma, rel=0.4)
    assert np.allclose(row_errors, 0.9 * errors)

    heteroskedastic, scaled_errors = simulate_errors(9 + index)
    assert np.array_equal(heteroskedastic.outcomes, independent.outcomes)
    assert np.allclose(scaled_errors, (0.4 + group / 15) * errors)

    nonadditive, t, y = simulate_setting(SETTINGS[24 + index], np.random.default_rng(0))
    mean = (independent.outcomes * independent.propensities).sum(axis=1)
    transform = norm(mean.mean(), 1.25 * np.sqrt(sigma**2 + mean.var(ddof=1))).cdf
    assert np.std(y - (13 * transform(independent.get_means(t) + errors) - 6)) == pytest.approx(0.01, rel=0.05)
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    integrated = (13 * transform(independent.outcomes[:100, :, None] + sigma * nodes) - 6) @ weights / weights.sum()
    assert np.allclose(nonadditive.outcomes[:100], integrated, atol=1e-3)


@pytest.mark.parametrize(("spec", "sizes"), [("acic2017", (4302, 500)), ("acic2017:n=1000", (1000, 500))])
def test_acic2017_sample_size_defaults_to_the_competitions(spec, sizes):
    draw = ctbench.load(spec, 23)
    assert (len(draw.train) + len(draw.validation), len(draw.test)) == sizes
    rows = load_all_rows(spec, 23)
    assert len(np.unique(rows.y)) == sum(sizes)
    assert (rows.effect.std(), rows.noise.std()) == pytest.approx((1.3996, 1.8122), rel=0.06)
