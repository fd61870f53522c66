"""Small simulated draws with known dose-response curves, on which the conformance checks fit a method."""

from dataclasses import replace
from typing import Literal

import numpy as np
from scipy.special import ndtr

from ctbench.contracts import DoseSample, Floats, Goal, Sample
from ctbench.contracts.model import compute_effects
from ctbench.contracts.sample import OutcomeKind
from ctbench.problems.discrete_arms.simulations import Simulation

type Assignment = Literal["uniform", "confounded", "levels"]

TRAIN_ROWS, VALIDATION_ROWS, TEST_ROWS = 500, 150, 60
MAX_DOSE = 50.0
EVEN_GRID = np.linspace(5, 45, 9)
LEVELS = np.array([0.0, 10.0, 20.0, 35.0, 50.0])


def simulate_draw(
    effect: float,
    outcome_kind: OutcomeKind,
    goal: Goal = "effects",
    *,
    maximize: bool = True,
    interaction: float = 0.0,
    assignment: Assignment = "uniform",
    grid: Floats = EVEN_GRID,
) -> Simulation:
    """Simulate a draw whose response is linear in a dose from 0 to 50, with four unscaled covariates.

    Args:
        effect: What the whole range of doses adds to the outcome, in standard deviations of the noise.
        outcome_kind: The kind of outcome.
        goal: The sample's goal.
        maximize: Whether a higher outcome is better.
        interaction: What each standard deviation of the first covariate adds to `effect`.
        assignment: How doses are drawn: uniformly, by the first covariate, or among `LEVELS`, with half at 0.
        grid: The doses at which responses are predicted.
    """
    rng, n = np.random.default_rng(0), TRAIN_ROWS + VALIDATION_ROWS + TEST_ROWS
    normals, indicator = rng.standard_normal((n, 3)), rng.integers(2, size=n)
    x, dose = np.column_stack([1 + normals * [1.5, 1.0, 0.5], indicator]), rng.uniform(0, MAX_DOSE, n)
    baseline = 0.6 * normals[:, 0] - 0.3 * normals[:, 1] + 0.4 * indicator
    if assignment == "confounded":
        dose = MAX_DOSE * ndtr(0.6 * normals[:, 0] + 0.8 * rng.standard_normal(n))
        baseline += normals[:, 0]
    elif assignment == "levels":
        dose = rng.choice(LEVELS, n, p=[0.5, 0.125, 0.125, 0.125, 0.125])
    slopes = effect + interaction * normals[:, 0]
    means = baseline[:, None] + slopes[:, None] * (grid / MAX_DOSE - 0.5)
    y: Floats = baseline + slopes * (dose / MAX_DOSE - 0.5) + rng.standard_normal(n)
    outcome_unit = 1.0
    if outcome_kind == "binary":
        y, means, outcome_unit = 1.0 * (y > 0), ndtr(means), 0.3
    elif outcome_kind == "zero_inflated":
        y, means = np.maximum(y + 6, 0) * (rng.random(n) < 0.95), 0.95 * means
    sample = DoseSample.from_doses(x, dose, y, grid.copy(), maximize=maximize, goal=goal)
    train, validation, test = map(sample.take, np.split(np.arange(n), [TRAIN_ROWS, n - TEST_ROWS]))
    true_effects = compute_effects(means[-TEST_ROWS:]).mean(axis=0)
    return Simulation(train, validation, test, true_effects=true_effects, outcome_unit=outcome_unit)


def change_dose_units(draw: Simulation, factor: float, offset: float) -> Simulation:
    """Return a copy of `draw` in which every dose a is `factor` × a + `offset`."""

    def convert(rows: Sample) -> Sample:
        assert isinstance(rows, DoseSample)
        return replace(rows, dose=factor * rows.dose + offset, grid=factor * rows.grid + offset)

    return replace(draw, train=convert(draw.train), validation=convert(draw.validation), test=convert(draw.test))
