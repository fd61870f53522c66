"""Parse the columns that describe how the data were generated: known propensity scores and potential outcomes."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from ctbench.contracts import Floats, Integers, UsageError
from ctbench.tables.columns import Column
from ctbench.tables.number_parsing import DecimalFormat

MAX_MISCALIBRATION = 25.0  # on the scale of a χ² statistic with two degrees of freedom
ALTERNATIVE_PENALTY = 4.0  # by which another interpretation of a propensity column must beat the first
MAX_TRUTH_Z_SCORE = 4.0  # standard errors by which an arm's mean outcome may differ from its mean potential outcome


def parse_propensities(
    columns: Sequence[Column], decimal: DecimalFormat, t: Integers, arms: Sequence[object]
) -> tuple[Floats, str]:
    """Parse the `--propensity` columns.

    With two arms, a single column is commonly the probability either of arm 1 or of the arm received. The
    interpretation that is best calibrated to `t` is used.

    Args:
        columns: One column, or one for each arm.
        decimal: The table's decimal format.
        t: The arm of each row. Shape (n,).
        arms: The label of each arm.

    Returns:
        The propensity scores, shape (n, k), with NaN where they are unknown, and a description of the interpretation.

    Raises:
        UsageError: If the values are not probabilities, or no interpretation is consistent with `t`.
    """
    values = np.column_stack([column.parse_numbers(decimal, "A propensity must be a number.") for column in columns])
    for column, is_valid in zip(columns, ((values > 0) & (values < 1)).T, strict=True):
        column.reject_cells(~is_valid, "but a propensity must lie strictly between 0 and 1 in every row.")
    subject = f"{columns[0].table.name}: the propensity {', '.join(repr(column.name) for column in columns)}"
    k, arm_list = len(arms), ", ".join(map(str, arms))
    if len(columns) == k:
        if np.abs(values.sum(axis=1) - 1).max() > 0.02:
            raise UsageError(f"{subject} must sum to 1 over the arms in every row.")
        candidates = {f"the probabilities of {arm_list}": values / values.sum(axis=1, keepdims=True)}
    elif len(columns) > 1:
        raise UsageError(f"{subject} must be one column, or one for each arm in this order: {arm_list}.")
    else:
        propensities = np.where(np.eye(k, dtype=bool)[t], values, 1 - values if k == 2 else np.nan)
        candidates = {"the probability of the arm received": propensities}
        if k == 2:
            candidates = {f"the probability of {arms[1]}": np.hstack([1 - values, values]), **candidates}
            candidates[f"the probability of {arms[0]}"] = np.hstack([values, 1 - values])
    statistics = {
        description: _compute_miscalibration(propensities, t) + ALTERNATIVE_PENALTY * (rank > 0)
        for rank, (description, propensities) in enumerate(candidates.items())
    }
    best_description = min(statistics, key=statistics.__getitem__)
    if statistics[best_description] > MAX_MISCALIBRATION:
        raise UsageError(
            f"{subject} does not agree with the arms that rows received, when read as {' or as '.join(candidates)}. "
            "Correct it, or omit --propensity to have it estimated."
        )
    return candidates[best_description], best_description


def _compute_miscalibration(propensities: Floats, t: Integers) -> float:
    """Return the largest score statistic over the arms for miscalibration in intercept and slope."""
    statistic = 0.0
    for arm, p in enumerate(propensities.T):
        if np.isnan(p).any():  # the only possible test is that the inverse probability weights have mean 1
            weights = np.where(t == arm, 1 / p, 0)
            statistic = max(statistic, len(t) * np.log(weights.mean()) ** 2 * weights.mean() ** 2 / weights.var() / 4)
            continue
        basis = np.column_stack([np.ones(len(t)), p - p.mean()])
        score, information = basis.T @ ((t == arm) - p), (basis.T * p * (1 - p)) @ basis
        statistic = max(statistic, score @ np.linalg.pinv(information, hermitian=True, rtol=1e-10) @ score)
    return float(statistic)


def parse_potential_outcomes(
    columns: Sequence[Column], decimal: DecimalFormat, t: Integers, y: Floats, arms: Sequence[object]
) -> Floats:
    """Return the `--truth` columns as a matrix of shape (n, k).

    Args:
        columns: The potential outcome under each arm, or its expectation, in the order of `arms`.
        decimal: The table's decimal format.
        t: The arm of each row. Shape (n,).
        y: The observed outcomes, with NaN for a missing one. Shape (n,).
        arms: The label of each arm.

    Raises:
        UsageError: If a cell is missing, or `y` shows that the columns are in another order or hold something else.
    """
    subject, arm_list = f"{columns[0].table.name}: --truth", ", ".join(map(str, arms))
    if len(columns) != len(arms):
        raise UsageError(f"{subject} needs one column for each arm, in this order: {arm_list}.")
    truth = np.column_stack([column.parse_numbers(decimal, "A true outcome must be a number.") for column in columns])
    for column, values in zip(columns, truth.T, strict=True):
        column.reject_cells(np.isnan(values), "but a true outcome is needed in every row.")

    is_observed = ~np.isnan(y)
    t, y = t[is_observed], y[is_observed]
    residuals = y[:, None] - truth[is_observed]
    squared_errors, rows = residuals**2, np.arange(len(y))
    best_order = linear_sum_assignment(np.eye(len(arms))[t].T @ squared_errors)[1]
    improvements = squared_errors[rows, t] - squared_errors[rows, best_order[t]]
    if improvements.mean() > 2 * improvements.std() / np.sqrt(len(y)):
        raise UsageError(
            f"{subject} is read in the order of the arms, {arm_list}, but the outcomes agree better with another "
            f"order. Use --truth {','.join(columns[index].name for index in best_order)}"
        )
    for arm, column in enumerate(columns):
        errors = residuals[t == arm, arm]
        if abs(errors.mean()) > MAX_TRUTH_Z_SCORE * errors.std() / np.sqrt(len(errors)) + 0.1 * y.std():
            raise UsageError(
                f"{subject}: in arm {arms[arm]} the outcomes exceed {column.name!r} by {errors.mean():.3g} on average. "
                "Each column must hold the potential outcome under that arm, or its expectation, and not an effect."
            )
    return truth
