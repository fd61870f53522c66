import numpy as np
import pytest
from scipy.special import logit

import ctbench
from ctbench.datasets.random_networks import DESIGNS, evaluate_process


def compute_r_squared(x, values):
    design = np.column_stack([np.ones(len(x)), x])
    return 1 - (values - design @ np.linalg.lstsq(design, values)[0]).var() / values.var()


@pytest.mark.slow
@pytest.mark.parametrize("name", DESIGNS)
def test_design_has_its_documented_shape_and_nonlinear_confounding(name):
    draw, design = ctbench.load(f"random_networks:design={name}:test_rows=5000", 1), DESIGNS[name]
    assert (len(draw.train) + len(draw.validation), draw.train.x.shape[1], draw.train.n_arms) == design[1:4]
    assert (draw.train.outcome_kind == "binary") == design.is_binary
    assert draw.train.propensity is None

    surfaces = logit(draw.truth.test) / 1.5 if design.is_binary else draw.truth.test
    baseline, effect = surfaces[:, 0], surfaces[:, -1] - surfaces[:, 0]
    assert [baseline.std(), effect.std()] == pytest.approx([1, 0.5], rel=0.1)
    assert compute_r_squared(draw.test.x, baseline) < 0.9
    assert baseline[draw.test.t == design.arm_count - 1].mean() - baseline[draw.test.t == 0].mean() > 0.3
    assert draw.truth.logging_policy.min() >= 0.1 / design.arm_count


def test_process_draws_have_the_matern_correlation():
    rng, points = np.random.default_rng(0), np.array([[0.0, 0], [0.3, 0.4], [0.6, 0.8]])
    draws = [evaluate_process(points, rng, smoothness=1.5, length_scale=1.0) for _ in range(3000)]
    scaled_distances = np.sqrt(3) * np.array([0, 0.5, 1])
    expected = (1 + scaled_distances) * np.exp(-scaled_distances)
    assert np.corrcoef(np.transpose(draws))[0] == pytest.approx(expected, abs=0.04)
