"""Six families for policy learning, against reference policy values and against their formulas.

The reference values come from a separate transcription of the same formulas.
"""

import numpy as np
import pytest
from drawn import load_all_rows, load_test_rows
from scipy.special import logit, ndtr
from sklearn.cluster import KMeans

import ctbench
from ctbench.datasets.bennett_kallus import BennettKallus
from ctbench.datasets.mo_liu import MoLiu


def fit_exactly(features, values):
    """Return the coefficients of `values` in `features`, after checking that the residuals are zero."""
    coefficients = np.linalg.lstsq(features, values)[0]
    assert np.allclose(features @ coefficients, values)
    return coefficients


@pytest.mark.parametrize(
    ("name", "shape", "arm_count"),
    [
        ("tao", (500, 5), 3),
        ("mo_liu", (400, 10), 3),
        ("retargeting", (2000, 2), 2),
        ("bennett_kallus", (1000, 2), 2),
        ("latent_classes", (200, 30), 2),
        ("uplift", (4000, 19), 4),
    ],
)
def test_default_size_matches_source_and_goal_is_policy(name, shape, arm_count):
    draw = ctbench.load(name)
    sample = draw.train.join(draw.validation)
    assert (sample.x.shape, sample.n_arms, sample.goal, sample.maximize) == (shape, arm_count, "policy", True)


def test_tao_has_reference_policy_values():
    rows, propensities = load_test_rows("tao", 100_000)
    assert rows.outcomes.max(axis=1).mean() == pytest.approx(4.688, abs=0.02)
    assert rows.outcomes.mean(axis=0) == pytest.approx([2.46, 2.19, 1.71], abs=0.025)
    assert rows.y.mean() == pytest.approx(2.12, abs=0.025)
    x1, _, _, x4, x5 = rows.x.T
    assert np.allclose(np.log(propensities[:, 1:] / propensities[:, :1]).T, [(x4 + x1) / 2, (x5 - x1) / 2])


@pytest.mark.slow
@pytest.mark.parametrize(("arm_count", "best_value"), [(3, 1.02), (5, 1.26)])
def test_mo_liu_has_reference_policy_values(arm_count, best_value):
    dataset = MoLiu(n=50, arms=arm_count, test_rows=400)
    outcomes = np.vstack([dataset.draw(number).truth.test for number in range(1, 241)])
    assert outcomes.max(axis=1).mean() == pytest.approx(best_value, abs=0.05)
    assert outcomes.mean() == pytest.approx(0, abs=0.04)


@pytest.mark.parametrize("design", MoLiu.designs)
def test_mo_liu_design_names_the_misspecified_parts(design):
    rows, propensities = load_test_rows(f"mo_liu:design={design}", 4000)
    parts, x = design.split("_"), rows.x[:, :3]
    baseline = np.exp(2**0.5 * x).mean(axis=1) - np.e if "baseline" in parts else x.sum(axis=1) / 3**0.5
    assert np.allclose(rows.outcomes.mean(axis=1), baseline)
    fit_exactly(np.column_stack([np.ones(len(x)), rows.x[:, :5]]), rows.outcomes - baseline[:, None])
    odds = np.abs(x) ** 0.5 if "propensity" in parts else np.exp(x / 2)
    assert np.allclose(propensities / propensities[:, :1], odds / odds[:, :1])
    noise_sd = np.exp(2**0.5 * x[np.arange(len(x)), rows.t]) if "noise" in parts else 1
    assert (rows.noise / noise_sd).std() == pytest.approx(1, abs=0.04)


def test_retargeting_has_reference_policy_values_and_overlap():
    rows, propensities = load_test_rows("retargeting:design=linear_stationary")
    assert rows.outcomes.max(axis=1).mean() == pytest.approx(0.47, abs=0.015)
    assert rows.outcomes[:, 1].mean() == pytest.approx(0.25, abs=0.02)
    assert np.mean(propensities.min(axis=1) < 0.05) == pytest.approx(0.53, abs=0.01)


@pytest.mark.parametrize(("observation", "inverse_exponent"), [("linear", 1), ("warped", 2)])
@pytest.mark.parametrize(("shift", "mean_magnitude"), [("stationary", 1 / 2), ("inward", 1 / 3), ("outward", 2 / 3)])
def test_retargeting_shifts_only_test_rows(observation, inverse_exponent, shift, mean_magnitude):
    draw = ctbench.load(f"retargeting:design={observation}_{shift}:n=5000")
    train, validation, test = (
        np.sign(part.x) * np.abs(part.x) ** inverse_exponent for part in (draw.train, draw.validation, draw.test)
    )
    magnitudes = [np.abs(latent).mean() for latent in (train, validation, test)]
    assert magnitudes == pytest.approx([1 / 2, 1 / 2, mean_magnitude], abs=0.025)
    assert np.allclose(draw.truth.test, test @ [[1, 2], [0, 1]] + [0, 0.25])
    assert np.allclose(draw.truth.logging_policy[:, 1], ndtr(3.5 * test[:, 0]))


@pytest.mark.slow
def test_bennett_kallus_has_reference_gain_over_a_single_arm():
    dataset = BennettKallus("linear", n=50, test_rows=100)
    outcomes = np.vstack([dataset.draw(number).truth.test for number in range(1, 601)])
    assert outcomes.max(axis=1).mean() - outcomes.mean() == pytest.approx(0.91, abs=0.05)


def test_bennett_kallus_quadratic_coefficients_are_standard_normal():
    dataset, coefficients = BennettKallus("quadratic", n=50, test_rows=50), []
    for draw in map(dataset.draw, range(1, 201)):
        x1, x2 = draw.test.x.T
        features = np.column_stack([np.ones(len(x1)), x1, x2, x1**2, 2 * x1 * x2, x2**2])
        coefficients.append(fit_exactly(features, draw.truth.test))
    assert np.std(coefficients, axis=(0, 2)) == pytest.approx(1, abs=0.12)


def test_latent_classes_have_reference_values_and_constant_effects_within_clusters():
    rows, _ = load_test_rows("latent_classes", 3000)
    assert rows.outcomes.max(axis=1).mean() == pytest.approx(1.5, abs=0.001)
    assert rows.outcomes.mean(axis=0) == pytest.approx([0, 0], abs=0.1)
    assert rows.noise.std() == pytest.approx(1, abs=0.05)
    assert rows.x[:, 10:].std() == pytest.approx(1, abs=0.02)
    clusters = KMeans(10, n_init=3, random_state=0).fit_predict(rows.x[:, :10])
    cluster_effects = np.bincount(clusters, rows.effect) / np.bincount(clusters)
    assert np.sort(cluster_effects) == pytest.approx([-3] * 5 + [3] * 5, abs=0.02)


def test_uplift_has_reference_success_rates():
    rows = load_all_rows("uplift:n=40000")
    assert rows.outcomes.mean(axis=0) == pytest.approx([0.10, 0.12, 0.15, 0.05])
    assert np.bincount(rows.t, rows.y) / np.bincount(rows.t) == pytest.approx([0.10, 0.12, 0.15, 0.05], abs=0.01)


def test_uplift_arms_depend_on_their_own_columns_and_last_columns_are_mixtures():
    rows = load_all_rows("uplift", 2)
    x, logits = rows.x, logit(rows.outcomes)
    transforms = np.stack([x, x**2, x**3, x.clip(min=0), np.sin(np.pi * x), np.cos(np.pi * x)], axis=2)
    transforms = (transforms - transforms.mean(axis=0)) / transforms.std(axis=0)

    def compute_residual_sd(features, values):
        centered = values - values.mean()
        return (centered - features @ np.linalg.lstsq(features, centered)[0]).std()

    assert compute_residual_sd(transforms[:, range(5), range(5)], logits[:, 0]) < 0.001
    for arm, columns in enumerate([[10, 11], [12, 13], [14, 15, 16]], start=1):
        log_odds_ratio = logits[:, arm] - logits[:, 0]
        assert compute_residual_sd(transforms[:, columns].reshape(len(x), -1), log_odds_ratio) < 0.001
        assert log_odds_ratio.std() == pytest.approx(0.5 * len(columns) ** 0.5, rel=0.05)
    weights = fit_exactly(x[:, :17], x[:, 17:]).round(9)
    assert weights.sum(axis=0) == pytest.approx([1, 1])
    assert [np.count_nonzero(block) for block in np.split(weights, [5, 14])] == [2, 0, 2]
