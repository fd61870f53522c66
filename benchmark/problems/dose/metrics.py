"""The metrics of the continuous-dose setting, and those among them that are computed from the truth.

Throughout, `curves` and `true_curves` are the predicted and the expected outcomes of n rows at the k grid doses.
"""

import numpy as np

from ctbench.contracts import Booleans, DoseSample, Floats
from ctbench.problems.discrete_arms.metric_table import METRICS as ARM_METRICS
from ctbench.problems.interface import Metric

SHARED_KEYS = ("value", "value_direct", "value_dr", "gain", "gain_over_practice", "gain_over_random", "r_loss")
METRICS = {
    "rmise": Metric("root mean integrated squared error", "outcomes", "lower", minimum=0.0, setting_ranking="doses"),
    "curve_error": Metric("error of the average curve", "outcomes", "lower", minimum=0.0, setting_ranking="doses"),
    "dose_regret": Metric("regret of the dose", "policy", "lower", minimum=0.0, setting_ranking="doses"),
    **{key: ARM_METRICS[key] for key in SHARED_KEYS},
}


def find_rows_on_grid(sample: DoseSample) -> Booleans:
    """Return the mask (n) of the rows of `sample` whose dose lies between the ends of the grid."""
    return np.asarray((sample.grid[0] <= sample.dose) & (sample.dose <= sample.grid[-1]))


def compute_curve_metrics(curves: Floats, true_curves: Floats, sample: DoseSample) -> dict[str, float]:
    """Return the errors of `curves` against `true_curves`, for the rows of `sample`.

    `rmise` is the root of the squared error, averaged over the rows and uniformly over the grid's range (Schwab et al.
    2020). `curve_error` is the root of the squared error of the rows' average curve, averaged over the doses that they
    received within that range. Its square is the AMSE of Nie et al. (2021).
    """
    errors, grid = curves - true_curves, sample.grid
    integral = np.trapezoid(sample.compute_mean(errors**2), grid) / (grid[-1] - grid[0])
    average_errors = np.interp(sample.dose, grid, sample.compute_mean(errors))
    weights = sample.relative_weights * find_rows_on_grid(sample)
    mean_square = np.average(average_errors**2, weights=weights if weights.any() else None)
    return {"rmise": float(np.sqrt(integral)), "curve_error": float(np.sqrt(mean_square))}


def compute_dose_metrics(outcomes: Floats, true_curves: Floats, sample: DoseSample) -> dict[str, float]:
    """Return the true value of some doses, and their regret against each row's best dose on the grid.

    Args:
        outcomes: Each row's expected outcome at the dose chosen for it (n).
        true_curves: The expected outcomes, n × k.
        sample: The rows, for their weights and the direction of the outcome.
    """
    sign = sample.objective.sign
    regrets = (sign * true_curves).max(axis=1) - sign * outcomes
    return {"value": float(sample.compute_mean(outcomes)), "dose_regret": float(sample.compute_mean(regrets))}
