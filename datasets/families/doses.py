"""Simulating a draw with a continuous dose."""

from collections.abc import Callable

import numpy as np

from ctbench.contracts import DoseSample, Draw, Floats, Goal

GRID_SIZE = 101

type Response = Callable[[Floats], Floats]  # from doses (n × 1, or 1 × k) to n rows' expected outcomes at them


def simulate_dose_draw(
    x: Floats,
    dose: Floats,
    response: Response,
    rng: np.random.Generator,
    *,
    dose_range: tuple[float, float],
    noise: Floats | float,
    test_rows: int,
    goal: Goal = "effects",
) -> Draw:
    """Add normal errors to the rows' responses at their doses, and split the rows at random.

    Args:
        x: The covariates, n × d.
        dose: The doses received, n × 1.
        response: The rows' dose-response curves.
        rng: Draws the errors and the split.
        dose_range: The ends of the grid, which has `GRID_SIZE` evenly spaced doses.
        noise: The standard deviation of the errors, n × 1 or a constant.
        test_rows: The number of test rows.
        goal: Whether methods are asked for curves ("effects") or for each row's best dose ("policy").

    Returns:
        The draw, whose truth is the curves on the grid.
    """
    grid = np.linspace(*dose_range, GRID_SIZE)
    y = response(dose) + noise * rng.standard_normal(dose.shape)
    sample = DoseSample.from_doses(x, dose[:, 0], y[:, 0], grid, goal=goal)
    return Draw.split(sample, response(grid[None]), rng, test=test_rows / len(x))
