"""Distinguish duplicated rows from rows that are identical by chance, as many are in a table of discrete columns.

A *match* of a row is another row that equals it in every column.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ctbench.contracts import Floats, Integers

RARE_ROW_THRESHOLD = 0.5  # a row is rare if its expected number of chance matches is below this
MAX_MATCH_RATIO = 3  # of observed to expected matches among the rare rows, for chance to explain them
MIN_DISTINCT_ROWS = 20  # with this many, a common factor of all their counts is not due to chance


def find_original_rows(covariates: Sequence[Any], t: Integers, y: Floats) -> Integers:
    """Return for each row the index of the first row that it duplicates, or else its own index. Shape (n,).

    Identical rare rows are duplicates if there are far more of them than chance explains. Other identical rows are
    duplicates only if the whole table is repeated, so that all counts have a common factor.

    Args:
        covariates: Columns of hashable values, each of shape (n,).
        t: The arm of each row. Shape (n,).
        y: The outcomes. Shape (n,).
    """
    rows = np.arange(len(t))
    row_codes = _factorize_rows([y, t, *covariates])
    counts = np.bincount(row_codes)
    if counts.max() == 1:
        return rows
    repeat_count = int(np.gcd.reduce(counts)) if len(counts) >= MIN_DISTINCT_ROWS else 1
    unit_indices = pd.Series(rows).groupby(row_codes).cumcount().to_numpy() // repeat_count  # among identical rows

    match_counts = counts[row_codes] - 1
    chance_matches = np.maximum(
        _estimate_independent_matches([y, t, *covariates], match_counts),
        # The outcome may depend strongly on the arm, as where it is often 0 in one arm.
        _estimate_independent_matches([_factorize_rows([y, t]), *covariates], match_counts),
    )
    is_rare = chance_matches < RARE_ROW_THRESHOLD
    covariate_codes = _factorize_rows(covariates)
    estimates = [
        chance_matches,
        _estimate_matches_from_neighbours([covariate_codes, t], y, match_counts),
        _estimate_matches_from_neighbours([covariate_codes, y], t, match_counts),
    ]
    if match_counts[is_rare].sum() > MAX_MATCH_RATIO * max(estimate[is_rare].sum() for estimate in estimates):
        unit_indices[is_rare] = 0
    return find_first_rows(_factorize_rows([row_codes, unit_indices]))


def find_first_rows(codes: Integers) -> Integers:
    """Return for each of `codes` the index of its first occurrence. Shape (n,)."""
    _, first_rows, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return first_rows[inverse]


def make_hashable(values: pd.Series) -> pd.Series:
    """Return `values` with arbitrary Python objects converted to strings, so that they can be factorized."""
    return values.map(str) if values.dtype == object else values


def _factorize(column: Any) -> Integers:
    return np.asarray(pd.factorize(column, use_na_sentinel=False)[0], dtype=np.int64)


def _factorize_rows(columns: Sequence[Any]) -> Integers:
    """Return a code for each row, which is shared by the rows that are equal in all `columns`."""
    codes = _factorize(columns[0])
    for column in columns[1:]:
        if codes.max() == len(codes) - 1:  # all rows are already distinct
            break
        codes = _factorize(codes * len(codes) + _factorize(column))
    return codes


def _estimate_value_frequencies(column: Any, match_counts: Integers) -> Floats:
    """Return the relative frequency of each row's value among the rows that do not match it.

    The median over values is a lower bound. Otherwise a value that only matching rows have would get probability 0.
    """
    codes = _factorize(column)
    counts = np.bincount(codes)[codes] - 1 - match_counts
    median_count = np.quantile(counts[np.unique(codes, return_index=True)[1]], 0.5, method="lower")
    return np.asarray(np.maximum(counts, median_count) / np.maximum(len(codes) - 1 - match_counts, 1))


def _estimate_independent_matches(columns: Sequence[Any], match_counts: Integers) -> Floats:
    """Return each row's expected number of matches if `columns` are independent."""
    expected_counts = np.full(len(match_counts), len(match_counts) - 1.0)
    for column in columns:
        expected_counts *= _estimate_value_frequencies(column, match_counts)
    return expected_counts


def _estimate_matches_from_neighbours(other_columns: Sequence[Any], column: Any, match_counts: Integers) -> Floats:
    """Return the matches expected from the rows that differ only in `column`, under any dependence of the others."""
    codes, frequencies = _factorize_rows(other_columns), _estimate_value_frequencies(column, match_counts)
    neighbour_counts = np.bincount(codes)[codes] - 1 - match_counts
    return np.asarray(neighbour_counts * frequencies / np.maximum(1 - frequencies, 1 / len(codes)))
