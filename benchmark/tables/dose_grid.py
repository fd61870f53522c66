"""Choose the doses at which responses are predicted, and group doses into strata."""

import numpy as np

from ctbench.contracts import Floats, Integers

MAX_GRID_SIZE = 41
TAIL_SHARE, MIN_TAIL_ROWS = 0.025, 5  # of the rows at each end of the doses, which the grid does not span
MIN_MASS_SHARE = 0.1  # of the rows, for one dose such as 0 to be a point mass
MIN_ROWS_PER_GRID_DOSE = 10  # for an observed value in a tail to be on the grid
MAX_SKEWED_MEDIAN = 0.1  # the median's position in the central range, below which the grid is geometric
MAX_STRATA, MIN_ROWS_PER_STRATUM = 4, 100
ROUND_STEPS = (1, 2, 2.5, 5, 10)


def build_dose_grid(doses: Floats) -> Floats:
    """Return the ascending grid for `doses` (n): their values if they are few, and otherwise round doses.

    The grid omits both tails and every gap in which no dose lies. A point mass is always on it.
    """
    values, counts = np.unique(doses, return_counts=True)
    low, high = _find_central_range(doses)
    is_kept = ((values >= low) & (values <= high)) | (counts >= MIN_ROWS_PER_GRID_DOSE)
    if is_kept.sum() <= MAX_GRID_SIZE and 2 * len(values) <= len(doses):
        return np.asarray(values[is_kept])
    masses = values[counts >= MIN_MASS_SHARE * len(doses)]
    grid = _build_round_doses(doses[~np.isin(doses, masses)], MAX_GRID_SIZE - len(masses))
    steps = np.gradient(grid) if len(grid) > 1 else np.zeros(1)
    has_rows = np.searchsorted(values, grid + steps, side="right") > np.searchsorted(values, grid - steps)
    is_near_mass = (np.abs(grid[:, None] - masses) < steps[:, None] / 2).any(axis=1)
    return np.union1d(grid[has_rows & ~is_near_mass], masses) + 0.0  # without a negative zero


def restore_decimals(doses: Floats) -> Floats:
    """Return `doses` (n) as the decimals that were typed, if all were stored in single precision, as Stata does."""
    with np.errstate(over="ignore"):
        single = doses.astype(np.float32)
    if not np.allclose(single, doses, rtol=1e-14, atol=0, equal_nan=True):
        return doses
    values, indices = np.unique(single, return_inverse=True)
    return np.where(doses % 1 == 0, doses, values.astype(str).astype(float)[indices])


def clip_outlying_doses(doses: Floats, grid: Floats) -> Floats:
    """Return `doses` (n) within the width of the `grid` from its ends, so that none dominates a regression."""
    return doses.clip(grid[0] - np.ptp(grid), grid[-1] + np.ptp(grid))


def format_dose(dose: float) -> str:
    """Return `dose` for a message or a report."""
    return f"{dose:,.0f}" if dose % 1 == 0 else f"{dose:,.7g}"  # more digits would show single precision's errors


def format_dose_key(dose: float) -> str:
    """Return `dose` for a column name or a key: with all its digits, and without a separator or an exponent."""
    return np.format_float_positional(dose, trim="-")


def assign_dose_strata(doses: Floats) -> Integers:
    """Return each row's stratum (n), from 0: two to `MAX_STRATA` ranges of `doses` (n) with similar numbers of rows."""
    stratum_count = int(np.clip(len(doses) // MIN_ROWS_PER_STRATUM, 2, MAX_STRATA))
    _, value_indices, counts = np.unique(doses, return_inverse=True, return_counts=True)
    shares_below = np.cumsum(counts)[:-1] / len(doses)  # at each boundary between two values
    targets = np.arange(1, stratum_count) / stratum_count
    if len(shares_below) == 0:
        return value_indices
    boundaries = np.unique(np.abs(shares_below - targets[:, None]).argmin(axis=1))
    return np.searchsorted(boundaries, value_indices)


def _find_central_range(doses: Floats) -> tuple[float, float]:
    sorted_doses = np.sort(doses)
    tail_count = min(max(MIN_TAIL_ROWS, int(TAIL_SHARE * len(doses))), (len(doses) - 1) // 4)
    return float(sorted_doses[tail_count]), float(sorted_doses[-1 - tail_count])


def _build_round_doses(doses: Floats, max_count: int) -> Floats:
    """Return up to `max_count` round doses in the central range of `doses`: geometric if those are very skewed."""
    low, high = _find_central_range(doses)
    if low == high:
        return np.array([low])
    are_integers = not (doses % 1).any()
    if low > 0 and np.median(doses) - low < MAX_SKEWED_MEDIAN * (high - low):
        grid = np.array([float(f"{dose:.2g}") for dose in np.geomspace(low, high, max_count)])
        grid = np.unique(grid.round() if are_integers else grid)
        return grid[(grid >= low) & (grid <= high)]
    step = _round_up((high - low) / (max_count - 1))
    if are_integers and step % 1:
        step = 1 if step < 1 else 5
    multiples = np.arange(np.ceil(low / step - 1e-9), np.floor(high / step + 1e-9) + 1)
    return np.array([float(f"{dose:.15g}") for dose in multiples * step])


def _round_up(value: float) -> float:
    """Return the smallest product of one of `ROUND_STEPS` and a power of ten that is at least `value`."""
    power = 10.0 ** np.floor(np.log10(value))
    return float(next(step * power for step in ROUND_STEPS if step * power >= value * (1 - 1e-9)))
