"""The continuous-dose families, against figures that were computed separately from their sources' formulas."""

import numpy as np
import pytest

from ctbench.datasets.chen_zeng_kosorok import ChenZengKosorok
from ctbench.datasets.colangelo_lee import ColangeloLee
from ctbench.datasets.vcnet import VCNet
from ctbench.datasets.zhu import Zhu


def pool_draws(dataset, draw_count=1):
    """Return the rows and the true curves of every part of the first `draw_count` draws."""
    draws = [dataset.draw(number) for number in range(1, draw_count + 1)]
    rows, *others = (sample for draw in draws for sample in (draw.train, draw.validation, draw.test))
    for other in others:
        rows = rows.join(other)
    return rows, np.vstack([np.vstack([draw.truth.train, draw.truth.validation, draw.truth.test]) for draw in draws])


def test_vcnet_simulation_matches_check_figures():
    rows, curves = pool_draws(VCNet("simulated"), 15)
    assert (rows.dose.mean(), rows.dose.std()) == pytest.approx((0.487, 0.292), abs=0.008)
    expected = np.cos(2 * np.pi * (rows.grid - 0.5)) * (rows.grid**2 + 0.498)
    assert curves.mean(axis=0) == pytest.approx(expected, abs=0.015)
    assert (rows.y - rows.interpolate(curves)).std() == pytest.approx(0.5, abs=0.01)


def test_vcnet_ihdp_matches_check_figures():
    rows, curves = pool_draws(VCNet("ihdp"), 10)
    assert rows.x[:, [3, *range(6, 15)]].mean() == pytest.approx(0.2923, abs=5e-5)
    assert (rows.dose.mean(), rows.dose.std()) == pytest.approx((0.593, 0.272), abs=0.005)
    assert curves.mean(axis=0) == pytest.approx(1.85 * np.sin(3 * np.pi * rows.grid) / (1.2 - rows.grid), abs=0.003)


@pytest.mark.parametrize(("design", "expected"), [("simulated", (500, 200)), ("ihdp", (471, 276))])
def test_vcnet_has_the_source_sizes(design, expected):
    draw = VCNet(design).draw(1)
    assert (len(draw.train) + len(draw.validation), len(draw.test)) == expected


def test_colangelo_lee_matches_check_figures():
    rows, curves = pool_draws(ColangeloLee(n=15_000))
    assert rows.dose.std() == pytest.approx(0.867, abs=0.012)
    assert curves.mean(axis=0) == pytest.approx(1.2 * rows.grid + rows.grid**2, abs=0.06)
    assert np.corrcoef(rows.x[:, :3].T)[0, 1:] == pytest.approx([0.5, 0], abs=0.025)
    is_covered = np.abs(rows.dose) <= rows.grid[-1]
    assert is_covered.mean() == pytest.approx(0.92, abs=0.01)
    residuals = (rows.y - rows.interpolate(curves))[is_covered & (rows.x[:, 0] > 1.5)]
    assert residuals.std() == pytest.approx(1.47, abs=0.1)


@pytest.mark.parametrize(("design", "best_single_dose"), [(1, 3.83), (2, 2.70), (4, 2.70)])
def test_chen_zeng_kosorok_matches_check_figures(design, best_single_dose):
    _, curves = pool_draws(ChenZengKosorok(design, n=20_000))
    assert curves.max(axis=1).mean() == pytest.approx(8, abs=0.15)
    assert curves.mean(axis=0).max() == pytest.approx(best_single_dose, abs=0.12)


def test_chen_zeng_kosorok_confounds_only_scenario_4():
    correlations = []
    for design in (2, 4):
        rows, curves = pool_draws(ChenZengKosorok(design, n=4000))
        assert rows.grid[0] < rows.dose.min() < rows.dose.max() < rows.grid[-1]
        correlations.append(np.corrcoef(rows.dose, curves.argmax(axis=1))[0, 1])
    assert abs(correlations[0]) < 0.05 < 0.5 < correlations[1]


def test_chen_zeng_kosorok_grid_loses_little_at_the_kink():
    rows, curves = pool_draws(ChenZengKosorok(2))
    x2, x4, x5 = rows.x[:, [1, 3, 4]].T
    grid_loss = 8 + 4 * np.cos(2 * np.pi * x2) - 2 * x4 - 8 * x5**3 - curves.max(axis=1)
    assert 0 < grid_loss.mean() < 0.02 * (8 - 2.70)


@pytest.mark.parametrize("design", Zhu.designs)
def test_zhu_matches_check_figures(design):
    rows, curves = pool_draws(Zhu(design, n=10_000))
    regret = curves.max(axis=1).mean() - curves.mean(axis=0).max()
    assert regret == pytest.approx(0.436 if "steep" in design else 0.139, rel=0.04)
    assert (np.corrcoef(rows.dose, rows.x[:, 0])[0, 1] > 0.3) == ("confounded" in design)
    best_outcomes = 1 + np.cos(2 * np.pi * rows.x[:, 0]) / 2 if "baseline" in design else 0
    assert 0 < np.mean(best_outcomes - curves.max(axis=1)) < 0.0027 / 25  # the grid's loss, against the least published
