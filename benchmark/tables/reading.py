"""Read a file, a data frame or a matrix as a raw table, either whole or in chunks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ctbench.contracts import UsageError
from ctbench.tables.formats import parquet, statistical_packages, text, workbooks
from ctbench.tables.raw_table import (
    CHUNKED_LIMIT,
    IN_MEMORY_LIMIT,
    RawTable,
    SizeLimit,
    compute_chunk_size,
    normalize_key,
)

IN_MEMORY_TABLE_NAME = "the table"


@dataclass(frozen=True, eq=False)
class NamedMatrix:
    """A NumPy array or a SciPy sparse matrix of shape (n, d), with the names of its d columns."""

    values: Any
    columns: Sequence[str]

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return self.values.shape[0], self.values.shape[1]

    def to_frame(self, rows: slice) -> pd.DataFrame:
        """Return the slice `rows` as a dense data frame."""
        block = self.values[rows]
        return pd.DataFrame(block.toarray() if hasattr(block, "toarray") else block, columns=self.columns)


def read_table(source: Any, expected_names: Sequence[str], sheet: str | None = None) -> RawTable:
    """Return the whole table, within `IN_MEMORY_LIMIT`. The arguments are those of `read_chunks`."""
    chunks = list(read_chunks(source, expected_names, sheet, IN_MEMORY_LIMIT))
    return replace(chunks[0], frame=pd.concat(chunk.frame for chunk in chunks)) if len(chunks) > 1 else chunks[0]


def read_chunks(
    source: Any, expected_names: Sequence[str], sheet: str | None = None, limit: SizeLimit = CHUNKED_LIMIT
) -> Iterator[RawTable]:
    """Return an iterator over consecutive chunks of a table's rows. A table without rows has one empty chunk.

    Args:
        source: A path, whose extension selects the format; a pandas, polars or Arrow frame; a `NamedMatrix`; or a
            `RawTable`.
        expected_names: Column names that locate the header. In a text file or a sheet, the header is the line that
            contains the most of them, and that line also determines the separator.
        sheet: The sheet to read from a workbook. By default it is the one that has `expected_names`.
        limit: The largest table to accept.

    Raises:
        UsageError: If the source does not exist, is not a table, or exceeds `limit`.
    """
    if isinstance(source, RawTable):
        return iter([source])
    if not isinstance(source, str | Path):
        return _slice_chunks(to_pandas(source), limit)
    path, expected_keys = Path(source).expanduser(), set(map(normalize_key, expected_names))
    if not path.exists():
        raise UsageError(f"{source}: no such file.")
    limit.check_bytes(path.name, path.stat().st_size)
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in parquet.SUFFIXES:
        return parquet.read_parquet(path, limit)
    if suffix in workbooks.SUFFIXES:
        return workbooks.read_workbook(path, expected_keys, sheet)
    if suffix in statistical_packages.READSTAT_READERS:
        return statistical_packages.read_with_readstat(path, limit)
    if suffix in statistical_packages.R_SUFFIXES:
        return iter([statistical_packages.read_r_file(path)])
    return text.read_delimited(path, expected_keys, limit)


def _slice_chunks(table: Any, limit: SizeLimit) -> Iterator[RawTable]:
    if not isinstance(table, pd.DataFrame | NamedMatrix):
        raise UsageError(f"Expected a data frame or the path of a table; found {type(table).__name__}.")
    row_count, column_count = table.shape
    limit.check_shape(IN_MEMORY_TABLE_NAME, row_count, column_count)
    chunk_size = limit.max_rows if limit is IN_MEMORY_LIMIT else compute_chunk_size(column_count)
    for start in range(0, max(row_count, 1), chunk_size):
        rows = slice(start, start + chunk_size)
        frame = table.to_frame(rows) if isinstance(table, NamedMatrix) else table.iloc[rows]
        yield RawTable.from_frame(IN_MEMORY_TABLE_NAME, frame, start + 1)


def to_pandas(value: Any) -> Any:
    """Return `value` as a pandas object if it is a frame, a column, a structured array or a mapping, else unchanged."""
    if isinstance(value, pd.DataFrame | pd.Series):
        return value
    if hasattr(value, "collect_schema") and hasattr(value, "collect"):  # a lazy frame
        value = value.collect()
    if hasattr(value, "to_pandas"):
        return value.to_pandas()
    has_fields = isinstance(value, np.ndarray) and value.dtype.names is not None
    return pd.DataFrame(value) if has_fields or isinstance(value, Mapping) else value


def to_table(x: Any, columns: Sequence[str] | None = None) -> pd.DataFrame | NamedMatrix:
    """Return covariates as a pandas data frame or a `NamedMatrix`.

    Args:
        x: A data frame of any library, or an array, a nested list or a sparse matrix of shape (n, d).
        columns: The names for the columns of an array. The default is x0, x1 and so on.

    Raises:
        UsageError: If an array is not two-dimensional, or its width differs from the number of `columns`.
    """
    x = to_pandas(x)
    if isinstance(x, pd.DataFrame):
        return x
    dtype = object if isinstance(x, list | tuple) else None  # otherwise numbers beside text would become text
    x = x.tocsr() if hasattr(x, "tocsr") else np.asarray(x, dtype=dtype)
    if x.ndim != 2:
        raise UsageError(f"x must have rows and columns; found shape {x.shape}.")
    if columns is not None and x.shape[1] != len(columns):
        raise UsageError(f"Expected {len(columns)} columns, as when fitting; found {x.shape[1]}.")
    return NamedMatrix(x, columns or [f"x{index}" for index in range(x.shape[1])])
