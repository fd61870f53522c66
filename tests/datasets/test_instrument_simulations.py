"""The instrument families against closed forms, and figures that were computed from their sources' formulas."""

import numpy as np
import pytest

from ctbench.datasets.athey_tibshirani_wager import AtheyTibshiraniWager
from ctbench.datasets.athey_wager import AtheyWager
from ctbench.datasets.syrgkanis import Syrgkanis

LARGE = {"n": 50, "test_rows": 40_000}
POSITIVE_PART_MEAN = 1 / np.sqrt(2 * np.pi)  # of a standard normal


def draw_test_rows(dataset):
    """Return the test rows of draw 1, their true effects, and their outcome errors."""
    draw = dataset.draw(1)
    rows, outcomes = draw.test, draw.truth.test
    return rows, outcomes[:, 1] - outcomes[:, 0], rows.y - outcomes[np.arange(len(rows)), rows.t]


@pytest.mark.parametrize(
    ("design", "effect_factor", "main_factor"),
    [("additive2", 2, 0), ("additive4_main", 4, 6), ("joint2_main", 2**0.5, 3 * 2**0.5), ("joint4", 2, 0)],
)
def test_athey_tibshirani_wager_has_the_closed_form_means(design, effect_factor, main_factor):
    rows, effects, errors = draw_test_rows(AtheyTibshiraniWager(design, **LARGE))
    assert effects.mean() == pytest.approx(effect_factor * POSITIVE_PART_MEAN, abs=0.02)
    main_effects = rows.y - errors - (rows.t - 0.5) * effects
    assert main_effects.mean() == pytest.approx(main_factor * POSITIVE_PART_MEAN, abs=0.04)
    assert abs(np.cov(main_effects, effects)[0, 1]) < 0.05
    assert [rows.instrument.mean(), rows.t.mean(), errors.std()] == pytest.approx([2 / 3, 1 / 3, 1], abs=0.01)
    assert not rows.t[rows.instrument == 0].any()


@pytest.mark.parametrize(("confounding", "expected_error"), [(0, 0), (1, 0.413)])  # E[u expit(u)] / E[expit(u)]
def test_athey_tibshirani_wager_confounds_the_treatment_and_not_the_instrument(confounding, expected_error):
    rows, _, errors = draw_test_rows(AtheyTibshiraniWager("additive2", confounding=confounding, **LARGE))
    assert errors[rows.t == 1].mean() == pytest.approx(expected_error, abs=0.025)
    assert errors[rows.instrument == 1].mean() == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize(("design", "best_score"), [("additive", 0.358), ("product", 0.5)])
def test_athey_wager_has_the_check_figures(design, best_score):
    rows, effects, errors = draw_test_rows(AtheyWager(design, **LARGE))
    assert [np.abs(effects).mean(), rows.t.mean()] == pytest.approx([best_score, 0.25], abs=0.006)
    assert np.corrcoef(rows.instrument, rows.x[:, 2])[0, 1] == pytest.approx(0.413, abs=0.015)
    assert errors[rows.t == 1].mean() > 0.3


def test_syrgkanis_has_the_check_figures():
    rows, effects, errors = draw_test_rows(Syrgkanis(**LARGE))
    assert [effects.mean(), effects.std()] == pytest.approx([4.21, 4.19], abs=0.05)
    assert rows.t[rows.instrument == 1].mean() == pytest.approx(0.696, abs=0.008)
    assert rows.t[rows.instrument == 0].mean() == pytest.approx(0.006, abs=0.002)
    assert errors.std() == pytest.approx(20 / 12**0.5, abs=0.05)
    assert rows.instrument_propensity == pytest.approx(0.5)
