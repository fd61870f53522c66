"""Small simulated draws with known effects, on which the conformance checks fit a method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, ndtr

from ctbench.contracts import Draw, Floats, Goal, Integers, Sample
from ctbench.contracts.sample import OutcomeKind

TRAIN_ROWS_PER_ARM, VALIDATION_ROWS_PER_ARM, TEST_ROWS = 200, 60, 60


@dataclass(frozen=True, eq=False, kw_only=True)
class Simulation(Draw):
    """A simulated draw.

    Attributes:
        true_effects: The test rows' average treatment effects against arm 0 (k − 1).
        outcome_unit: Roughly what a shift of one standard deviation of the noise adds to the outcome.
    """

    true_effects: Floats
    outcome_unit: float

    def shrink_arm(self, row_count: int) -> Self:
        """Return a copy in which arm 1 has `row_count` training rows, and validation rows in proportion."""

        def truncate_arm(sample: Sample, max_rows: int) -> Sample:
            in_arm = sample.t == 1
            return sample.take(~in_arm | (in_arm.cumsum() <= max_rows))

        validation = truncate_arm(self.validation, row_count * VALIDATION_ROWS_PER_ARM // TRAIN_ROWS_PER_ARM)
        return replace(self, train=truncate_arm(self.train, row_count), validation=validation)

    def add_constant_column(self, value: float) -> Self:
        """Return a copy with a last covariate that always equals `value`."""
        return self._map(lambda rows: replace(rows, x=np.column_stack([rows.x, np.full(len(rows), value)]), kinds=()))

    def change_units(self, y_factor: float, y_offset: float) -> Self:
        """Return a copy with outcomes `y_factor * y + y_offset`, one tiny covariate, and a huge one far from 0."""
        x_factors, x_offsets = np.ones(self.test.x.shape[1]), np.zeros(self.test.x.shape[1])
        x_factors[:2], x_offsets[1] = (1e-9, 1e6), 1e14
        return self._map(lambda rows: replace(rows, x=rows.x * x_factors + x_offsets, y=y_factor * rows.y + y_offset))

    def _map(self, transform: Callable[[Sample], Sample]) -> Self:
        train, validation, test = map(transform, (self.train, self.validation, self.test))
        return replace(self, train=train, validation=validation, test=test)


def simulate_draw(
    shifts: tuple[float, ...],
    outcome_kind: OutcomeKind,
    goal: Goal,
    *,
    maximize: bool = True,
    slope: float = 0.0,
    is_confounded: bool = False,
) -> Simulation:
    """Simulate a draw with four covariates, none of which is centred or scaled.

    Args:
        shifts: What each arm adds to the outcome, in standard deviations of the noise.
        outcome_kind: The kind of outcome.
        goal: The sample's goal.
        maximize: Whether a higher outcome is better.
        slope: What arm 1 adds for each standard deviation of the first covariate.
        is_confounded: Whether the first covariate confounds arms 0 and 1. If not, arms are assigned in rotation.
    """
    rng, k = np.random.default_rng(0), len(shifts)
    n = k * (TRAIN_ROWS_PER_ARM + VALIDATION_ROWS_PER_ARM) + TEST_ROWS
    x, t, means = simulate_means(n, shifts, slope, is_confounded, rng)
    y: Floats = means[np.arange(n), t] + rng.standard_normal(n)
    outcome_unit = 1.0
    if outcome_kind == "binary":
        y, means, outcome_unit = 1.0 * (y > 0), ndtr(means), 0.3
    elif outcome_kind == "zero_inflated":
        y, means = np.maximum(y + 5, 0) * (rng.random(n) < 0.95), 0.95 * means
    sample = Sample(x, t, y, k, maximize, goal=goal)
    train, validation, test = map(sample.take, np.split(np.arange(n), [k * TRAIN_ROWS_PER_ARM, n - TEST_ROWS]))
    true_effects = (means[-TEST_ROWS:, 1:] - means[-TEST_ROWS:, :1]).mean(axis=0)
    return Simulation(train, validation, test, true_effects=true_effects, outcome_unit=outcome_unit)


def simulate_means(
    n: int, shifts: Sequence[float], slope: float, is_confounded: bool, rng: np.random.Generator
) -> tuple[Floats, Integers, Floats]:
    """Return the covariates (n × 4), arms (n) and expected outcomes (n × k) that `simulate_draw` describes."""
    k = len(shifts)
    normals, indicator = rng.standard_normal((n, 3)), rng.integers(2, size=n)
    x, t = np.column_stack([1 + normals * [1.5, 1.0, 0.5], indicator]), np.arange(n) % k
    baseline = 0.6 * normals[:, 0] - 0.3 * normals[:, 1] + 0.4 * indicator
    if is_confounded:
        t = (rng.random(n) < expit(normals[:, 0])).astype(int)
        baseline += normals[:, 0]
    means = baseline[:, None] + shifts - np.mean(shifts)
    means[:, 1] += slope * normals[:, 0]
    return x, t, means
