"""Parse the columns that an analysis evaluates: the subgroups of `--by`, and the treatment rule of `--rule`."""

from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np

from ctbench.contracts import Booleans, Floats, Integers, UsageError
from ctbench.estimation.folds import get_unit_indices
from ctbench.tables.columns import Column, make_level_key
from ctbench.tables.dates import format_date, parse_dates
from ctbench.tables.number_parsing import DecimalFormat
from ctbench.tables.study import Groups

MAX_DISCRETE_VALUES = 8  # a numeric column with more distinct values is grouped by quartile
MAX_GROUPS = 60
QUARTILES = (0.25, 0.5, 0.75)
MISSING_GROUP_LABEL, POOLED_GROUP_LABEL = "(missing)", "(small groups)"
MIN_NAMED_ROWS, MIN_NAMED_UNITS = 10, 5  # the label of a smaller group could identify a person


def parse_subgroups(column: Column, decimal: DecimalFormat, *, is_categorical: bool) -> Groups:
    """Return a subgroup for each value of a `--by` column, or for each quartile if it has many numbers or dates.

    Args:
        column: The `--by` column.
        decimal: The table's decimal format.
        is_categorical: Whether `--categorical` names the column, in which case it is never grouped by quartile.

    Raises:
        UsageError: If there would be more than `MAX_GROUPS` subgroups.
    """
    if column.is_date and not is_categorical and column.distinct_count > MAX_GROUPS:
        return group_by_quartile(parse_dates(column), format_date)
    levels = column.parse_categories()
    if column.is_numeric and not is_categorical and len(levels.keys) > MAX_DISCRETE_VALUES:
        return group_by_quartile(column.parse_numbers(decimal, "Correct it, or name the column in --categorical."))
    if len(levels.keys) > MAX_GROUPS:
        raise UsageError(
            f"{column.table.name}: --by {column.name!r} has {len(levels.keys):,} distinct values; the limit is "
            f"{MAX_GROUPS}. Merge them into fewer groups."
        )
    return _build_groups(levels.codes, levels.labels)


def group_by_quartile(values: Floats, format_value: Callable[[float], str] = "{:.6g}".format) -> Groups:
    """Return the groups between the quartiles of `values`, and one for NaN. Ties can leave fewer than four.

    Args:
        values: Each row's value. Shape (n,).
        format_value: Formats the minimum and the maximum of a group for its label.
    """
    cut_points = np.unique(np.quantile(values[~np.isnan(values)], QUARTILES, method="lower"))
    codes = np.where(np.isnan(values), -1, np.searchsorted(cut_points, values))
    labels: list[object] = []
    for code in range(codes.max() + 1):
        low, high = values[codes == code].min(), values[codes == code].max()
        labels.append(format_value(low) if low == high else f"{format_value(low)} to {format_value(high)}")
    return _build_groups(codes, labels)


def find_small_groups(codes: Integers, group_count: int, clusters: Integers | None) -> Booleans:
    """Return the mask of the groups that have too few rows or independent units to be named in a report.

    Args:
        codes: Each row's group, from 0 to `group_count` − 1. Shape (n,).
        group_count: The length of the mask.
        clusters: Each row's cluster, or None if the rows are independent. Shape (n,).
    """
    unit_codes = np.unique(get_unit_indices(len(codes), clusters) * group_count + codes) % group_count
    row_counts, unit_counts = (np.bincount(values, minlength=group_count) for values in (codes, unit_codes))
    return np.asarray((row_counts < MIN_NAMED_ROWS) | (unit_counts < MIN_NAMED_UNITS))


def pool_small_groups(groups: Groups, clusters: Integers | None) -> Groups:
    """Return `groups` with the small ones merged into a last, unnamed group. `clusters` has shape (n,), or is None."""
    is_small = find_small_groups(groups.codes, len(groups.labels), clusters)
    codes = np.where(is_small, -1, (~is_small).cumsum() - 1)[groups.codes]
    return _build_groups(codes, list(compress(groups.labels, ~is_small)), POOLED_GROUP_LABEL)


def _build_groups(codes: Integers, labels: list[object], last_label: str = MISSING_GROUP_LABEL) -> Groups:
    """Put the rows with a negative code, if there are any, in a last group."""
    if (codes >= 0).all():
        return Groups(codes, labels)
    return Groups(np.where(codes < 0, len(labels), codes), [*labels, last_label])


def parse_rule(column: Column, arms: Sequence[object]) -> Integers:
    """Return the index in `arms` of the arm that the `--rule` `column` recommends for each row. Shape (n,)."""
    levels, arm_keys = column.parse_categories(missing_keys={""}), [make_level_key(arm) for arm in arms]
    rule = np.array([*(arm_keys.index(key) if key in arm_keys else -1 for key in levels.keys), -1])[levels.codes]
    column.reject_cells(rule < 0, f"but --rule needs one of the arms in every row: {', '.join(map(str, arms))}.")
    return np.asarray(rule)
