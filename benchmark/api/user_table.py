"""Parsing the table arguments of `analyze`, `run` and `fit` into a table and its `TableOptions`.

Python callers may pass an option's values, such as the arms, instead of a column name. Those values are appended to
the table as new columns, so that all later code refers to columns by name.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ctbench.contracts import UsageError
from ctbench.tables.arms import MIN_ROWS_PER_ARM
from ctbench.tables.costs import parse_costs
from ctbench.tables.missing_codes import list_missing_codes
from ctbench.tables.options import ALL_COLUMNS, OPTION_SPECS, TableKeywords, TableOptions
from ctbench.tables.raw_table import IN_MEMORY_LIMIT, RawTable, normalize_text
from ctbench.tables.reading import NamedMatrix, read_table, to_pandas, to_table

MIN_TABLE_ROWS = 2 * MIN_ROWS_PER_ARM  # a shorter sequence cannot hold one value for each row of a usable table


@dataclass(frozen=True, eq=False)
class UserTable:
    """A user's table with its options.

    Attributes:
        source: A path, a data frame, or cells that have already been read.
        options: The table options, which refer to columns of `source`.
    """

    source: Any
    options: TableOptions


def parse_table(data: Any, keywords: TableKeywords) -> UserTable:
    """Return the table `data`, a path or a data frame, with the options that `keywords` set.

    Raises:
        UsageError: If the treatment or the outcome is omitted, there are several outcomes, or values do not line up
            with the rows of `data`.
    """
    outcomes = list_outcomes(keywords.get("outcome"))
    if len(outcomes) > 1:
        raise UsageError(f"Expected one outcome; found {', '.join(outcomes)}. Only `analyze` takes several.")
    return _attach_values(data, get_index(data), "data", {**keywords, "outcome": outcomes[0]} if outcomes else keywords)


def list_outcomes(outcome: Any) -> list[str]:
    """Return the distinct column names in `outcome`, or an empty list unless it is a sequence of names.

    A value for each row is never mistaken for one: outcomes in words repeat, in at least `MIN_TABLE_ROWS` rows.
    """
    is_text_sequence = isinstance(outcome, list | tuple | pd.Index) and all(isinstance(name, str) for name in outcome)
    if not is_text_sequence or len(outcome) >= max(MIN_TABLE_ROWS, len(set(outcome)) + 1):
        return []
    return list(dict.fromkeys(outcome))


def list_value_options(keywords: Mapping[str, Any]) -> list[str]:
    """Return the options among `keywords` that are given as a value for each row, and not by name."""
    return [option for option in OPTION_SPECS if _has_row_values(option, keywords.get(option))]


def parse_arrays(x: Any, t: Any, y: Any, keywords: TableKeywords) -> tuple[UserTable, list[str]]:
    """Join covariates, arms and outcomes into one table.

    Args:
        x: The n × d covariates: a data frame, an array or a sparse matrix.
        t: The n arms.
        y: The n outcomes.
        keywords: The other table options. By default, every column of an array is a named covariate.

    Returns:
        The table, and the names of the columns of `x`.
    """
    if x is None or t is None or y is None:
        raise UsageError("Pass x, t and y, or data with treatment and outcome.")
    covariates = to_table(x)
    columns = [str(name) for name in covariates.columns]
    IN_MEMORY_LIMIT.check_shape("x", *covariates.shape)
    table = _attach_values(covariates, get_index(x), "x", {**keywords, "treatment": t, "outcome": y})
    names = table.options.covariates or (tuple(columns) if isinstance(covariates, NamedMatrix) else (ALL_COLUMNS,))
    return UserTable(table.source, replace(table.options, covariates=names)), columns


def _build_options(keywords: Mapping[str, Any]) -> TableOptions:
    """Normalize keywords that name columns: None selects the default, and a single entry may stand for a list."""
    values = {name: value for name, value in keywords.items() if value is not None}
    if omitted := [name for name in ("treatment", "outcome") if name not in values]:
        raise UsageError(f"A table needs --{omitted[0]} COLUMN.")
    if not isinstance(values.get("dose", False), bool | np.bool_):
        raise UsageError("dose must be True or False. Pass the doses, or their column, as the treatment.")
    if "missing" in values:
        values["missing"] = list_missing_codes(values["missing"])
    if "cost" in values:
        values["cost"] = parse_costs(values["cost"])
    for name, value in values.items():
        if OPTION_SPECS[name].is_list:
            values[name] = (value,) if np.isscalar(value) else tuple(value)
    return TableOptions(**values)


def _attach_values(source: Any, index: pd.Index | None, source_name: str, keywords: Mapping[str, Any]) -> UserTable:
    """Append a column for each option that is given as values. Rows match by position, so indexes must agree."""
    row_values = {option: keywords[option] for option in list_value_options(keywords)}
    options = _build_options({**keywords, **{option: option for option in row_values}})
    if not row_values:
        return UserTable(source, options)
    cells = read_table(source, options.header_names, options.sheet)
    frames = {
        option: _build_frame(option, values, len(cells.frame), source_name) for option, values in row_values.items()
    }
    indexes = {f"the {option}": get_index(values) for option, values in row_values.items()}
    _check_indexes_agree({source_name: index} | indexes)
    if isinstance(source, str | Path):
        _check_indexes_sorted(indexes)
    column_names: dict[str, Any] = {}
    for option, frame in frames.items():
        names = [_choose_column_name(cells, option, frame, position) for position in range(frame.shape[1])]
        cells = cells.assign_columns({name: frame.iloc[:, position].array for position, name in enumerate(names)})
        column_names[option] = names if OPTION_SPECS[option].is_list else names[0]
    return UserTable(cells, replace(options, **column_names))


def _has_row_values(option: str, value: Any) -> bool:
    """Return whether `value` has an entry for each row, as opposed to column names or constant propensity scores."""
    spec = OPTION_SPECS[option]
    if not spec.accepts_values or value is None or np.isscalar(value):
        return False
    if not spec.is_list or isinstance(to_pandas(value), pd.Series | pd.DataFrame):
        return True
    entries = list(value) if np.ndim(value) == 1 else []
    are_names = all(isinstance(entry, str) for entry in entries) and len(set(entries)) == len(entries)
    return np.ndim(value) > 1 or (len(entries) >= MIN_TABLE_ROWS and not are_names)


def get_index(values: Any) -> pd.Index | None:
    """Return the index of `values` if it is a pandas object."""
    return values.index if isinstance(values, pd.DataFrame | pd.Series) else None


def _check_indexes_agree(indexes: Mapping[str, pd.Index | None]) -> None:
    named_indexes = [(name, index) for name, index in indexes.items() if index is not None]
    for name, index in named_indexes[1:]:
        first_name, first_index = named_indexes[0]
        if index.equals(first_index):
            continue
        if index.isin(first_index).all() and first_index.isin(index).all():
            raise UsageError(f"{first_name} and {name} have the same index in different orders. Sort both by index.")
        raise UsageError(
            f"{first_name} and {name} have different indexes, so their rows may not correspond. Select the same rows "
            "of both or, to match them by position, pass .to_numpy()."
        )


def _check_indexes_sorted(indexes: Mapping[str, pd.Index | None]) -> None:
    for name, index in indexes.items():
        if index is not None and not index.is_monotonic_increasing:
            raise UsageError(
                f"The index of {name} is out of order, so its rows may not correspond to the file's. Sort it or, to "
                "match the rows by position, pass .to_numpy()."
            )


def _build_frame(option: str, raw_values: Any, row_count: int, source_name: str) -> pd.DataFrame:
    """Return an option's values as a data frame with `row_count` rows. Only a list option may have several columns."""
    values = to_pandas(raw_values)
    if not isinstance(values, pd.DataFrame | pd.Series | pd.api.extensions.ExtensionArray):
        values = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    shape = np.shape(values)
    is_one_column = len(shape) == 1 or shape[1:] == (1,)
    if shape[:1] != (row_count,) or not (is_one_column or (OPTION_SPECS[option].is_list and len(shape) == 2)):
        raise UsageError(f"{source_name} has {row_count} rows, but the {option} has shape {shape}.")
    return pd.DataFrame(values)


def _choose_column_name(cells: RawTable, option: str, frame: pd.DataFrame, position: int) -> str:
    """Return an unused column name: the option's name or, for subgroups, the label that the caller gave."""
    label = frame.columns[position]
    name = option if frame.shape[1] == 1 else f"{option} {position}"
    if option == "by" and isinstance(label, str):
        name = normalize_text(label)
    while cells.has_column(name):
        name += "_"
    return name
