"""Parse a treatment column that holds a continuous dose: select the usable rows, and place them on a grid."""

import numpy as np

from ctbench.contracts import Booleans, Floats, UsageError
from ctbench.contracts.errors import format_count
from ctbench.contracts.settings import find_nearest_doses
from ctbench.tables.arms import ArmAssignment, format_row_note, list_attrition_warnings
from ctbench.tables.columns import Column
from ctbench.tables.dose_grid import (
    assign_dose_strata,
    build_dose_grid,
    format_dose,
    restore_decimals,
)
from ctbench.tables.missing_codes import check_dashes
from ctbench.tables.number_parsing import DecimalFormat, format_value

MIN_DOSE_VALUES, MIN_DOSE_ROWS = 5, 50
MAX_BLANK_SHARE = 0.02  # of a dose that is never 0, above which blanks may mean 0
OUTLIER_WIDTHS = 10  # the distance from the grid, in multiples of its width, at which a dose is an outlier
ARMS_ADVICE = "Omit --dose to compare its values as arms."


def parse_doses(
    column: Column,
    decimal: DecimalFormat,
    has_outcome: Booleans,
    is_blank: Booleans,
    has_weight: Booleans,
    *,
    drop_missing: bool,
) -> ArmAssignment:
    """Return the rows to use and their doses. The arms are the grid doses. Rows without a dose are dropped.

    Args:
        column: The treatment column.
        decimal: The table's decimal format.
        has_outcome: Mask of the rows with an outcome.
        is_blank: Mask of the rows whose dose was missing before the `--missing` codes were applied.
        has_weight: Mask of the rows whose sampling weight is not 0. The others are dropped.
        drop_missing: Whether to drop the rows without an outcome.

    Raises:
        UsageError: If a cell is not a number, or there are too few rows or distinct doses.
    """
    subject = f"{column.table.name}: the dose {column.name!r}"
    if not column.is_numeric:
        raise UsageError(f"{subject} holds text, and --dose needs numbers. {ARMS_ADVICE}")
    check_dashes(column)
    all_doses = column.parse_numbers(decimal, "A dose must be a number. Correct it, or name it in --missing.")
    all_doses = restore_decimals(all_doses)
    has_dose = ~np.isnan(all_doses)
    is_included = has_dose & has_weight & (has_outcome | (not drop_missing))
    doses, observed_doses = all_doses[is_included], all_doses[is_included & has_outcome]
    grid = _build_checked_grid(subject, observed_doses)
    is_dropped = has_dose & ~is_included & has_weight
    notes = [
        format_row_note(is_included, {"no dose": has_weight & ~has_dose, "no outcome": is_dropped}, has_weight),
        f"Dose: {column.name} (from {format_value(doses.min())} to {format_value(doses.max())}, median "
        f"{format_value(np.median(doses))}). Responses are estimated at {len(grid)} doses from "
        f"{format_dose(grid[0])} to {format_dose(grid[-1])}.",
    ]
    is_counted = is_included | is_dropped
    warnings = _list_dose_attrition_warnings(all_doses[is_counted], has_outcome[is_counted])
    warnings += _list_outlier_warnings(column.name, doses, grid)
    if (blank_count := int((is_blank & has_outcome).sum())) > MAX_BLANK_SHARE * len(doses) and doses.min() > 0:
        warnings.append(
            f"Check that a blank {column.name} does not mean 0: it is never 0, and is blank in "
            f"{format_count(blank_count, 'row')} with an outcome. If it does, fill in 0."
        )
    dropped_counts = np.bincount(find_nearest_doses(grid, all_doses[is_dropped]), minlength=len(grid))
    t = find_nearest_doses(grid, doses)
    return ArmAssignment(is_included, t, grid.tolist(), dropped_counts, notes, warnings, doses)


def _build_checked_grid(subject: str, doses: Floats) -> Floats:
    values = np.unique(doses)
    if len(values) == 1:
        raise UsageError(f"{subject} is {values[0]:g} in every row. Choose a column that varies.")
    if 0 < len(values) < MIN_DOSE_VALUES:
        value_list = ", ".join(f"{value:g}" for value in values)
        problem = f"has only {len(values)} values ({value_list}), and --dose needs at least {MIN_DOSE_VALUES}"
        raise UsageError(f"{subject} {problem}. {ARMS_ADVICE}")
    if len(doses) < MIN_DOSE_ROWS:
        counted_rows = format_count(len(doses), "row")
        raise UsageError(f"{subject} has {counted_rows} with a dose and an outcome; it needs at least {MIN_DOSE_ROWS}.")
    grid = build_dose_grid(doses)
    if len(grid) < MIN_DOSE_VALUES:
        raise UsageError(
            f"{subject} is {' or '.join(f'{dose:g}' for dose in grid)} in almost every row, and --dose needs at least "
            f"{MIN_DOSE_VALUES} common values. Remove the other rows. {ARMS_ADVICE}"
        )
    return grid


def _list_dose_attrition_warnings(doses: Floats, has_outcome: Booleans) -> list[str]:
    strata = assign_dose_strata(doses)
    observed_counts = np.bincount(strata[has_outcome], minlength=strata.max() + 1)
    labels = [_format_dose_range(doses[strata == stratum]) for stratum in range(strata.max() + 1)]
    return list_attrition_warnings(labels, observed_counts, np.bincount(strata) - observed_counts)


def _format_dose_range(doses: Floats) -> str:
    return f"doses of {format_value(doses.min())}" + (f" to {format_value(doses.max())}" if np.ptp(doses) else "")


def _list_outlier_warnings(name: str, doses: Floats, grid: Floats) -> list[str]:
    distances = np.maximum(grid[0] - doses, doses - grid[-1])
    if not (outlier_count := int((distances > OUTLIER_WIDTHS * np.ptp(grid)).sum())):
        return []
    return [
        f"Check that {name} has no mistyped value: it is far from all others in {format_count(outlier_count, 'row')}, "
        f"as at {format_value(doses[distances.argmax()])}. To leave out a value, name it in --missing."
    ]
