"""Parse sampling weights and frequency weights, and detect frequencies that are passed as sampling weights."""

import shlex

import numpy as np
import pandas as pd

from ctbench.contracts import Floats, Integers, UsageError
from ctbench.tables.columns import Column
from ctbench.tables.duplicates import make_hashable
from ctbench.tables.number_parsing import DecimalFormat
from ctbench.tables.options import NO_COLUMN
from ctbench.tables.raw_table import has_word

MAX_EXPANDED_ROWS, MAX_EXPANDED_CELLS = 5_000_000, 100_000_000
COUNT_WORDS = r"n|num|counts?|cnt|freq|frequency|frequencies|fweight|users|visitors|customers|patients|people"
WEIGHT_WORDS = r"weights?|wt|wgt|w"
MIN_EXPECTED_PAIRS = 8  # of identical rows under independence, for their absence to indicate aggregation


def parse_sampling_weights(column: Column, decimal: DecimalFormat) -> Floats:
    """Return the `--weights` `column` in the format `decimal`, shape (n,). A missing or negative weight is an error."""
    weights = column.parse_numbers(decimal, "A weight must be a number.")
    column.reject_cells(~(weights >= 0), "but every row needs a weight of 0 or more. A weight of 0 drops the row.")
    return weights


def compute_effective_sample_size(weights: Floats) -> float:
    """Return Kish's effective sample size of `weights`: the number of unweighted rows whose mean is as precise."""
    relative_weights = weights / weights.max()
    return float(np.sum(relative_weights) ** 2 / (relative_weights @ relative_weights))


def parse_frequency_weights(column: Column, decimal: DecimalFormat) -> Integers:
    """Return how many identical rows each row represents. Shape (n,).

    Args:
        column: The `--frequency-weights` column.
        decimal: The table's decimal format.

    Raises:
        UsageError: If a weight is not a non-negative integer, or the expanded table would be empty or too large.
    """
    counts = column.parse_numbers(decimal, "A frequency weight must be a number.")
    problem = "but --frequency-weights needs a whole number of 0 or more. For sampling weights, use --weights."
    column.reject_cells(~((counts >= 0) & (counts == np.floor(counts))), problem)
    column_count = column.table.frame.shape[1]
    max_rows = min(MAX_EXPANDED_ROWS, MAX_EXPANDED_CELLS // column_count)
    if not 0 < counts.sum() <= max_rows:
        raise UsageError(
            f"{column.table.name}: --frequency-weights {column.name!r} sums to {counts.sum():,.0f} rows; with "
            f"{column_count} columns it must be from 1 to {max_rows:,}. Aggregate a random sample of the rows."
        )
    return counts.astype(np.int64)


def check_sampling_weights(column: Column, decimal: DecimalFormat) -> None:
    """Raise `UsageError` if the `--weights` `column`, in the format `decimal`, looks like aggregated row counts."""
    weights = column.parse_numbers(decimal, "A weight must be a number.")
    weights = weights[weights > 0]
    if len(weights) == 0 or (weights % 1).any() or weights.max() == 1:
        return
    if has_word(column.name, COUNT_WORDS) and not has_word(column.name, WEIGHT_WORDS):
        reason = "is named like a count"
    elif _is_aggregated(column.table.frame.drop(columns=column.name)):
        reason = "no two rows agree in the other columns"
    else:
        return
    raise UsageError(
        f"{column.table.name}: --weights {column.name!r} holds whole numbers and {reason}. As sampling weights, they "
        f"would give the intervals of only {len(weights):,} rows. If each row stands for that many identical rows, "
        f"replace --weights with --frequency-weights {shlex.quote(column.name)}. If they are sampling weights, or the "
        f"outcome is a group's mean, add --frequency-weights {NO_COLUMN}."
    )


def _is_aggregated(frame: pd.DataFrame) -> bool:
    """Return whether all rows differ, although so few combinations of values exist that individuals would coincide."""
    column_codes, expected_pairs = [], len(frame) * (len(frame) - 1) / 2
    for _, values in frame.items():
        codes = pd.factorize(make_hashable(values), use_na_sentinel=False)[0]
        if codes.max() == len(frame) - 1 and values.astype(str).str.isdigit().all():  # a row number
            continue
        column_codes.append(codes)
        expected_pairs *= np.sum((np.bincount(codes) / len(frame)) ** 2)
        if expected_pairs < MIN_EXPECTED_PAIRS:
            return False
    return bool(column_codes) and not pd.DataFrame(np.column_stack(column_codes)).duplicated().any()
