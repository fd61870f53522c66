"""The censored survival families, against their sources' figures and against simulated times."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import ctbench
from ctbench.contracts.model import compute_effects
from ctbench.datasets import survhte
from ctbench.datasets.families.event_times import LogNormalTimes, PoissonTimes, WeibullTimes
from ctbench.estimation import survival_draws


def load_rows(spec, draw=1):
    """Return a draw's test rows and their truth. Pseudo-outcomes are skipped, since they are slow and not read."""
    with mock.patch.object(survival_draws, "add_pseudo_outcomes", lambda split: split):
        data = ctbench.load(spec, draw)
    return data.test, data.truth


@pytest.mark.parametrize(
    "build_times",
    [LogNormalTimes, PoissonTimes, lambda value: WeibullTimes(-value, 0.5), lambda value: WeibullTimes(-value, 2)],
)
@pytest.mark.parametrize("horizon", [0.7, 2.0, 2.5])
def test_closed_forms_equal_the_means_of_simulated_times(build_times, horizon):
    parameters = np.array([[0.4, 1.5]])
    times, exact = (
        build_times(parameters.repeat(40_000, axis=0)).sample(np.random.default_rng(0)),
        build_times(parameters),
    )
    assert np.minimum(times, horizon).mean(axis=0) == pytest.approx(exact.compute_rmst(horizon)[0], abs=0.02)
    assert (times > horizon).mean(axis=0) == pytest.approx(exact.compute_survival(horizon)[0], abs=0.01)


@pytest.mark.parametrize(
    ("design", "censored_share", "mean_difference"), [("C", 0.393, 0.733), ("D", 0.911, 0.716), ("E", 0.795, 0.733)]
)
def test_survhte_has_the_published_censoring_and_the_expected_mean_effect(design, censored_share, mean_difference):
    rows, _ = load_rows(f"survhte:design={design}:assignment=balanced:n=50:test_rows=30000")
    assert 1 - rows.event.mean() == pytest.approx(censored_share, abs=0.008)
    event_times, _ = survhte.simulate_times(design, rows.x[:4000], np.random.default_rng(0))
    unrestricted_means = event_times.compute_rmst(1e4 if design == "D" else 30)
    assert compute_effects(unrestricted_means).mean() == pytest.approx(
        mean_difference, abs=0.06 if design == "D" else 0.02
    )


def test_survhte_crosses_each_scenario_with_four_assignments():
    truths = [load_rows("survhte:design=E:n=50:test_rows=500", draw)[1] for draw in range(1, 5)]
    ranges = sorted((truth.logging_policy[:, 1].min(), truth.logging_policy[:, 1].max()) for truth in truths)
    assert np.array(ranges) == pytest.approx(np.array([(0, 1), (0.05, 0.05), (0.25, 0.777), (0.5, 0.5)]), abs=0.005)


@pytest.mark.parametrize(
    ("design", "mean", "standard_deviation"),
    [
        ("linear_1_linear_1", 0.079, 0.217),
        ("linear_25_linear_25", 0.174, 0.252),
        ("steps_1_steps_1", 0.198, 0.103),
        ("steps_25_steps_25", 0.348, 0.186),
    ],
)
def test_xu_has_the_expected_effects(design, mean, standard_deviation):
    effects = compute_effects(load_rows(f"xu:design={design}:n=50:test_rows=20000")[1].test)
    assert (effects.mean(), effects.std()) == pytest.approx((mean, standard_deviation), abs=0.005)


# From grf 2.6.1's generate_causal_survival_data: the treated share, the censored share and the mean time of 400,000
# rows, and the mean and standard deviation of the effect on 5,000.
GRF_FIGURES = {
    1: (0.4991, 0.0566, 0.3188, 0.0846, 0.0832),
    2: (0.5007, 0.1722, 0.3936, 0.0139, 0.1672),
    3: (0.4989, 0.0775, 6.9438, 0.7355, 0.4703),
    4: (0.3837, 0.1970, 0.7674, 0.2109, 0.1979),
}


@pytest.mark.parametrize("design", GRF_FIGURES)
def test_cui_matches_the_generator_of_grf(design):
    rows, truth = load_rows(f"cui:design={design}:d=3:correlation=0:n=50:test_rows=40000")
    effects, is_censored = compute_effects(truth.test), ~rows.event & (rows.time < rows.horizon)
    figures = (
        rows.t.mean(),
        is_censored.mean(),
        np.minimum(rows.time, rows.horizon).mean(),
        effects.mean(),
        effects.std(),
    )
    assert figures == pytest.approx(GRF_FIGURES[design], rel=0.02, abs=0.006)


@pytest.mark.parametrize("target", ["rmst", "survival"])
def test_test_rows_do_not_influence_the_pseudo_outcomes_of_other_rows(target):
    rng = np.random.default_rng(0)
    x, t, time, event = rng.normal(size=(120, 2)), np.arange(120) % 2, rng.exponential(size=120), rng.random(120) < 0.6

    def build_draw(times):
        outcomes, generator = np.zeros((120, 2)), np.random.default_rng(1)
        return ctbench.build_survival_draw(x, t, times, event, outcomes, generator, horizon=1.0, target=target)

    draw = build_draw(time)
    time[draw.test.ids - 1] /= 2
    changed = build_draw(time)
    assert np.array_equal(draw.train.join(draw.validation).y, changed.train.join(changed.validation).y)
    assert not np.allclose(draw.test.y, changed.test.y)
    assert replace(changed, test=draw.test).compute_checksum() == draw.compute_checksum()
