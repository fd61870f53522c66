"""The rows of a simulated draw with their potential outcomes, to compare with reference values."""

from dataclasses import dataclass

import numpy as np

import ctbench


@dataclass
class SimulatedRows:
    x: np.ndarray
    t: np.ndarray
    y: np.ndarray
    outcomes: np.ndarray

    @property
    def control(self):
        return self.outcomes[:, 0]

    @property
    def effect(self):
        return self.outcomes[:, 1] - self.outcomes[:, 0]

    @property
    def noise(self):
        return self.y - self.outcomes[np.arange(len(self.t)), self.t]


def load_all_rows(spec, number=1):
    draw = ctbench.load(spec, number)
    sample = draw.train.join(draw.validation).join(draw.test)
    outcomes = np.concatenate([draw.truth.train, draw.truth.validation, draw.truth.test])
    return SimulatedRows(sample.x, sample.t, sample.y, outcomes)


def load_test_rows(spec, row_count=40_000):
    """Return `row_count` test rows, and their true propensity scores."""
    draw = ctbench.load(f"{spec}:n=50:test_rows={row_count}")
    return SimulatedRows(draw.test.x, draw.test.t, draw.test.y, draw.truth.test), draw.truth.logging_policy
