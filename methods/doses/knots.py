"""Curves that are computed at a few doses, and interpolated on the grid."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from ctbench.contracts import Floats
from ctbench.contracts.types import stored_as

MAX_KNOTS = 21


@stored_as("dose_knots")
@dataclass(frozen=True, eq=False)
class Knots:
    """The m doses at which a model is evaluated, for a model whose cost grows with their number.

    Attributes:
        doses: The knots, ascending (m).
        grid: The doses at which curves are returned (k).
    """

    doses: Floats
    grid: Floats

    @classmethod
    def from_grid(cls, grid: Floats) -> Self:
        """Return up to `MAX_KNOTS` evenly spaced entries of `grid` (k), with both of its ends."""
        return cls(grid[np.linspace(0, len(grid) - 1, min(MAX_KNOTS, len(grid))).round().astype(int)], grid)

    def interpolate(self, outcomes: Floats) -> Floats:
        """Return the curves (n × k) that are linear between the `outcomes` (n × m), and constant beyond them."""
        weights = [np.interp(self.grid, self.doses, indicator) for indicator in np.eye(len(self.doses))]
        return np.asarray(outcomes @ np.array(weights))

    def predict_curves(self, predict: Callable[[Floats], Floats], x: Floats) -> Floats:
        """Return the curves (n × k) at `x` (n × d) of `predict`, whose last input column is the dose."""
        inputs, outcomes = np.column_stack([x, np.zeros(len(x))]), np.empty((len(x), len(self.doses)))
        for index, dose in enumerate(self.doses):
            inputs[:, -1] = dose
            outcomes[:, index] = predict(inputs)
        return self.interpolate(outcomes)
