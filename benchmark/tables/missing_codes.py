"""Missing-value codes such as −99: apply those in `--missing`, and detect those that the user has not declared."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ctbench.contracts import Booleans, Floats
from ctbench.contracts.errors import MissingOptionsError, format_count
from ctbench.tables.columns import TEXT_DTYPE, Column, is_number
from ctbench.tables.number_parsing import CURRENCIES
from ctbench.tables.raw_table import RawTable, normalize_key

NO_CODE = "none"  # in `--missing`, it declares that no other value is a code
NINES_CODES = [10**digits - offset for digits in range(2, 10) for offset in (1, 2, 3)]  # 99, 98, 97, 999 and so on
POSITIVE_CODES = [*NINES_CODES, 77, 88, 777, 888, 7777, 8888, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99]
MULTI_DIGIT_CODES = np.array([*POSITIVE_CODES, *(-code for code in POSITIVE_CODES)])
CONVENTIONAL_CODES = np.array([*MULTI_DIGIT_CODES, 9, -1, -7, -8, -9])
NEGATIVE_CODE_THRESHOLD = -7  # a code at or below this is an outlier in any non-negative column


def list_missing_codes(option: Any) -> list[str]:
    """Return the `missing` `option` as `--missing` entries. It is a code, several, or a mapping of columns to those."""
    if isinstance(option, Mapping):
        return [f"{name}={code}" for name, codes in option.items() for code in list_missing_codes(codes)]
    if option is None:
        return []
    return [str(option)] if np.isscalar(option) else [str(code) for code in option]


def group_codes_by_column(table: RawTable, entries: Sequence[object], names: Sequence[str]) -> dict[str, list[str]]:
    """Return the normalized missing-value codes of each column.

    Args:
        table: The table that `entries` refer to.
        entries: Values of `--missing`, such as "-99" or "age=999". Commas separate several within one entry.
        names: The columns to which a code without a column name applies.
    """
    codes: dict[str, list[str]] = {name: [] for name in names}
    for entry in map(str, entries):
        name, _, code_list = entry.rpartition("=")
        items = (
            [f"{name}={code}" for code in code_list.split(",")] if name and table.has_column(name) else entry.split(",")
        )
        for item in items:
            name, _, code = item.rpartition("=")
            for column_name in [table.resolve_name(name)] if name else names:
                codes.setdefault(column_name, []).append(normalize_key(code))
    return codes


def mask_codes(table: RawTable, codes: Mapping[str, Sequence[str]]) -> tuple[RawTable, dict[str, int]]:
    """Return `table` with nulls in place of each column's `codes`, and the number of replaced cells by column."""
    masks = {name: _match_codes(table, name, codes[name]) for name in codes if set(codes[name]) - {NO_CODE}}
    masked_columns = {name: table.frame[name].mask(mask) for name, mask in masks.items() if mask.any()}
    return table.assign_columns(masked_columns), {name: int(masks[name].sum()) for name in masked_columns}


def _match_codes(table: RawTable, name: str, codes: Sequence[str]) -> pd.Series:
    values, codes = table.frame[name], [code for code in codes if code != NO_CODE]
    labels = table.value_labels.get(name, {})
    codes += [normalize_key(code) for code, label in labels.items() if normalize_key(label) in codes]
    if values.dtype.kind in "iuf":
        return values.astype("float64").isin(_add_single_precision([float(code) for code in codes if is_number(code)]))
    pattern = "|".join(_build_code_pattern(code, "," if table.separator == ";" else ".") for code in codes)
    return values.astype(TEXT_DTYPE).str.strip().str.lower().str.fullmatch(f"(?:{pattern})", na=False).astype(bool)


def _add_single_precision(codes: list[float]) -> list[float]:
    """Append the fractional codes rounded to single precision, in which Stata stores 99.9."""
    return [*codes, *(float(np.float32(code)) for code in codes if code % 1)]


def _build_code_pattern(code: str, decimal_mark: str) -> str:
    """Match a numeric code with any trailing zeros, except three after the other mark, which denote thousands."""
    if not is_number(code):
        return re.escape(code)
    integer_part, _, fraction = np.format_float_positional(float(code), trim="-").partition(".")
    decimals = f"[.,]{fraction}0*" if fraction else f"([{decimal_mark}]0*|[.,]00?)?"
    return integer_part.replace("-", "[-−–]") + decimals


def is_outlying_code(codes: Floats, low: float, high: float) -> Booleans:
    """Return a mask of the `codes` that are too far from a column's range, `low` to `high`, to be real values."""
    is_far = np.maximum(low - codes, codes - high) > np.maximum(max(high - low, 1), np.abs(codes) / 2)
    return np.asarray(is_far | ((codes <= NEGATIVE_CODE_THRESHOLD) & (low >= 0)) | ((codes == -1) & (low > 1)))


def check_undeclared_codes(
    table_name: str, columns: Mapping[str, Floats], declared_codes: Mapping[str, Sequence[str]]
) -> list[str]:
    """Search numeric columns for conventional missing-value codes.

    Args:
        table_name: The table's name in messages.
        columns: The values of each column. Shape (n,).
        declared_codes: Each column's `--missing` codes. A column with `NO_CODE` is not searched.

    Returns:
        A warning for each outlier that may be a code: a single digit, or a positive value in a single row.

    Raises:
        MissingOptionsError: For any other outlying code.
    """
    names_by_code: dict[float, list[str]] = {}
    lines, warnings = [], []
    for name, values in columns.items():
        is_code = pd.Series(values).isin(_add_single_precision(CONVENTIONAL_CODES.tolist())).to_numpy()
        other_values = values[~is_code & ~np.isnan(values)]
        if not is_code.any() or len(other_values) == 0 or np.ptp(other_values) == 0 or NO_CODE in declared_codes[name]:
            continue
        codes, counts = np.unique(values[is_code].round(2), return_counts=True)
        low, high = other_values.min(), other_values.max()
        is_outlier = is_outlying_code(codes, low, high)
        for code, count in zip(codes[is_outlier].tolist(), counts[is_outlier].tolist(), strict=True):
            usage = f"{code:.10g} in {format_count(count, 'row')}, and others from {low:.4g} to {high:.4g}"
            if abs(code) > 9 and (count > 1 or code < 0):
                names_by_code.setdefault(code, []).append(name)
                lines.append(f"  {name}: {usage}")
            elif count > 1 or code != 9:
                warnings.append(f"Check that {name} has no code for missing: it has {usage}. If it has, use --missing.")
    if not names_by_code:
        return warnings
    table_entries, column_entries = [], []
    for code, names in names_by_code.items():
        if any((values == code).any() for name, values in columns.items() if name not in names):
            column_entries += [f"{name}={code:.10g}" for name in names]
        else:
            table_entries.append(f"{code:.10g}")
    summary = f"{table_name}: these values look like missing-value codes, which would be averaged as numbers:"
    advice = f"If they are real values, pass --missing {NO_CODE}. Otherwise use:"
    raise MissingOptionsError([summary, *lines, advice], {"missing": [*table_entries, *column_entries]})


def check_dashes(column: Column) -> None:
    """Raise `UsageError` for a dash in a `column` of monetary amounts that are never 0: it may mean 0 or missing."""
    if column.native_numbers is not None or not (is_dash := column.is_bare_dash).any():
        return
    has_zero = not column.distinct_text.str.contains("[1-9]").all()
    if not has_zero and column.distinct_text.str.contains(rf"[{CURRENCIES}(]|\d[,. ']\d{{3}}[.,]\d").any():
        advice = "If it is 0, write 0. If it is missing, pass --missing=-"
        raise column.build_error(is_dash, f"which means 0 in accounting format and a missing value otherwise. {advice}")
