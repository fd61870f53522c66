"""Small simulated draws of censored times with known effects, on which the conformance checks fit a method."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr

from ctbench.contracts import Sample, SurvivalSample
from ctbench.contracts.model import compute_effects
from ctbench.contracts.settings import SurvivalTarget
from ctbench.estimation.survival_draws import add_pseudo_outcomes
from ctbench.problems.discrete_arms.simulations import (
    TEST_ROWS,
    TRAIN_ROWS_PER_ARM,
    VALIDATION_ROWS_PER_ARM,
    Simulation,
    simulate_means,
)

MEDIAN_TIME, LOG_TIME_SD, HORIZON = 10.0, 0.5, 14
MEAN_CENSORING_TIME = 60.0
DROPOUT_SHARE = 0.6
QUADRATURE_STEP = 0.02
OUTCOME_UNITS = {"rmst": 3.0, "survival": 0.3}


@dataclass(frozen=True, eq=False, kw_only=True)
class SurvivalSimulation(Simulation):
    """A simulated draw whose parts are `SurvivalSample`s."""

    def change_units(self, y_factor: float, y_offset: float) -> Self:
        """Return a copy as `Simulation` does, with the times and the horizon multiplied by `y_factor` too."""

        def scale_times(rows: Sample) -> Sample:
            assert isinstance(rows, SurvivalSample)
            return replace(rows, time=y_factor * rows.time, horizon=y_factor * rows.horizon)

        return super().change_units(y_factor, y_offset)._map(scale_times)


def simulate_draw(
    shifts: tuple[float, ...],
    *,
    target: SurvivalTarget = "rmst",
    maximize: bool = True,
    slope: float = 0.0,
    is_confounded: bool = False,
    dropout_time: float | None = None,
    has_ties: bool = False,
) -> SurvivalSimulation:
    """Simulate log-normal event times with four covariates, none of which is centred or scaled.

    Args:
        shifts: What each arm adds to the log time, in standard deviations of the noise.
        target: The sample's target.
        maximize: Whether a longer time is better.
        slope: What arm 1 adds for each standard deviation of the first covariate.
        is_confounded: Whether the first covariate confounds arms 0 and 1. If not, arms are assigned in rotation.
        dropout_time: A time at which `DROPOUT_SHARE` of arm 1 is censored, if it has not had the event.
        has_ties: Whether all times are rounded up to even numbers.
    """
    rng, k = np.random.default_rng(0), len(shifts)
    n = k * (TRAIN_ROWS_PER_ARM + VALIDATION_ROWS_PER_ARM) + TEST_ROWS
    x, t, means = simulate_means(n, shifts, slope, is_confounded, rng)
    event_times = MEDIAN_TIME * np.exp(LOG_TIME_SD * (means[np.arange(n), t] + rng.standard_normal(n)))
    censoring_times = rng.exponential(MEAN_CENSORING_TIME, n)
    if dropout_time is not None:
        censoring_times[(t == 1) & (rng.random(n) < DROPOUT_SHARE)] = dropout_time
    if has_ties:
        event_times, censoring_times = 2 * np.ceil(event_times / 2), 2 * np.ceil(censoring_times / 2)

    times = np.arange(QUADRATURE_STEP / 2, HORIZON, QUADRATURE_STEP) if target == "rmst" else np.array([HORIZON])
    if has_ties:  # survival is then constant between even times
        times = np.maximum(2 * (times // 2), QUADRATURE_STEP)
    survival = ndtr(means[-TEST_ROWS:, :, None] - np.log(times / MEDIAN_TIME) / LOG_TIME_SD).mean(axis=(0, 2))
    true_effects = compute_effects(HORIZON * survival if target == "rmst" else survival)

    time, event = np.minimum(event_times, censoring_times), event_times <= censoring_times
    sample = SurvivalSample(
        x,
        t,
        np.zeros(n),
        k,
        maximize,
        outcome_kind="continuous",
        time=time,
        event=event,
        horizon=HORIZON,
        target=target,
    )
    train, validation, test = map(sample.take, np.split(np.arange(n), [k * TRAIN_ROWS_PER_ARM, n - TEST_ROWS]))
    return add_pseudo_outcomes(
        SurvivalSimulation(train, validation, test, true_effects=true_effects, outcome_unit=OUTCOME_UNITS[target])
    )
