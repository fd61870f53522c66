"""Read Stata, SPSS, SAS and R files, with their value labels and their declared missing values."""

import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ctbench.contracts import UsageError
from ctbench.contracts.errors import describe_exception
from ctbench.tables.raw_table import (
    IN_MEMORY_LIMIT,
    RawTable,
    SizeLimit,
    compute_chunk_size,
    normalize_key,
    normalize_text,
)

READSTAT_READERS = {
    ".dta": ("Stata", "read_dta"),
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".por": ("SPSS", "read_por"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
}
R_SUFFIXES = (".rds", ".rdata", ".rda")
CHUNKS_PER_READ = 5  # each read of a compressed file scans all the preceding rows
NON_RESPONSE = r"missing|refused|refusal|unknown|no answer|(don.?t|do not) know|not (applicable|asked|answered|stated)"


def read_with_readstat(path: Path, limit: SizeLimit) -> Iterator[RawTable]:
    """Yield the chunks of the Stata, SPSS or SAS file at `path`.

    Raises:
        UsageError: If the file is unreadable or exceeds `limit`.
    """
    _, metadata = _call_readstat(path, metadataonly=True)
    width, labels = len(metadata.column_names), metadata.variable_value_labels or _read_sas_catalog(path, metadata)
    limit.check_shape(path.name, metadata.number_rows or 0, width)
    chunk_size, start = CHUNKS_PER_READ * compute_chunk_size(width), 0
    while True:
        frame, _ = _call_readstat(path, row_offset=start, row_limit=chunk_size)
        limit.check_shape(path.name, start + len(frame), width)
        if len(frame) or not start:
            yield _build_table(
                path.name, _restore_integers(frame) if limit is IN_MEMORY_LIMIT else frame, labels, start + 1
            )
        if len(frame) < chunk_size:
            return
        start += chunk_size


def read_r_file(path: Path) -> RawTable:
    """Return the data frame in the R file at `path`, with its factors, its dates and haven's value labels.

    Raises:
        UsageError: If the file is unreadable, exceeds `IN_MEMORY_LIMIT`, or does not hold exactly one data frame.
    """
    import rdata

    constructors: Any = {
        **rdata.conversion.DEFAULT_CLASS_MAP,
        "Date": partial(_convert_timestamps, "D"),
        "POSIXct": partial(_convert_timestamps, "s"),
        "integer64": _convert_integer64,
        "nanotime": _convert_nanotime,
        "nanoduration": _convert_integer64,
        "haven_labelled": _convert_labelled,
        "data.frame": _convert_data_frame,
    }
    try:
        # rdata warns about classes such as a tibble's, which do not affect the values.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            content = rdata.conversion.convert(rdata.parser.parse_file(path), constructors)
    except Exception as error:  # the parser has no exception class of its own
        raise UsageError(f"{path.name} cannot be read in R format: {describe_exception(error)}.") from error
    r_objects = content.values() if isinstance(content, dict) else [content]
    frames = [r_object for r_object in r_objects if isinstance(r_object, pd.DataFrame)]
    if len(frames) != 1:
        raise UsageError(f"{path.name} holds {len(frames)} data frames. Save the one to use with saveRDS().")
    IN_MEMORY_LIMIT.check_shape(path.name, *frames[0].shape)
    labels = frames[0].attrs.pop("labels")
    return _build_table(path.name, _restore_integers(frames[0]), labels, 1)


def _build_table(
    file_name: str, frame: pd.DataFrame, labels: Mapping[str, Mapping[Any, str]], first_row: int
) -> RawTable:
    """Attach the value labels. A code whose label denotes non-response is missing, even if it is not declared so."""
    value_labels = {}
    for name, code_labels in labels.items():
        missing_codes = [code for code in code_labels if re.fullmatch(NON_RESPONSE, normalize_key(code_labels[code]))]
        if missing_codes:
            frame[name] = frame[name].mask(frame[name].isin(missing_codes))
        value_labels[normalize_text(name)] = {
            code: normalize_text(code_labels[code]) for code in code_labels if code not in missing_codes
        }
    return replace(RawTable.from_frame(file_name, frame, first_row), value_labels=value_labels)


def _restore_integers(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert integral float columns to integers, so that an arm stored as 1.0 is labelled 1."""
    with np.errstate(invalid="ignore"):
        floats = frame.select_dtypes(float).fillna(0)
        is_integral = ((floats == floats.round()) & (floats.abs() < 2**53)).all()
        return frame.astype(dict.fromkeys(floats.columns[is_integral], "Int64"))


def _call_readstat(path: Path, **options: Any) -> tuple[pd.DataFrame, Any]:
    import pyreadstat

    format_name, function_name = READSTAT_READERS[path.suffix.lower()]
    try:
        frame, metadata = getattr(pyreadstat, function_name)(str(path), **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as error:
        raise UsageError(f"{path.name} cannot be read in {format_name} format: {error}.") from error
    return frame, metadata


def _read_sas_catalog(path: Path, metadata: Any) -> dict[str, Any]:
    """Return the value labels of a SAS table, which are stored in a catalog file in the same directory."""
    import pyreadstat

    for catalog_path in (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")):
        if READSTAT_READERS[path.suffix.lower()][0] == "SAS" and catalog_path.is_file():
            try:
                formats = pyreadstat.read_sas7bcat(str(catalog_path))[1].value_labels
            except (pyreadstat.ReadstatError, ValueError) as error:
                raise UsageError(f"{catalog_path.name} cannot be read as a SAS format catalog: {error}.") from error
            return {column: formats[name] for column, name in metadata.variable_to_label.items() if name in formats}
    return {}


def _convert_vector(values: Any) -> pd.Series:
    """Convert an R vector, whose missing integers rdata represents with a masked array."""
    return pd.Series(values).infer_objects()


def _convert_timestamps(unit: str, values: Any, _: Mapping[str, Any]) -> Any:
    return pd.to_datetime(_convert_vector(values), unit=unit, errors="coerce").array


def _convert_integer64(values: Any, _: Mapping[str, Any]) -> Any:
    """Reinterpret the doubles in which bit64 stores the bits of 64-bit integers. The smallest integer is NA."""
    integers = np.asarray(values, dtype=np.float64).view(np.int64)
    return pd.arrays.IntegerArray(integers, integers == np.iinfo(np.int64).min)


def _convert_nanotime(values: Any, attributes: Mapping[str, Any]) -> Any:
    """Convert an `integer64` of nanoseconds since 1970 to timestamps."""
    return pd.to_datetime(_convert_integer64(values, attributes), unit="ns").array


def _convert_labelled(values: Any, attributes: Mapping[str, Any]) -> pd.Series:
    column = _convert_vector(values)
    is_missing = column.isin(np.asarray(attributes.get("na_values", [])))
    if "na_range" in attributes:
        is_missing |= column.between(*attributes["na_range"])
    column = column.mask(is_missing)
    codes: Any = attributes.get("labels")
    if hasattr(codes, "dims"):  # a named vector; rdata keeps the names only for numbers
        column.attrs["labels"] = dict(zip(codes.to_numpy().tolist(), map(str, codes[codes.dims[0]].data), strict=True))
    return column


def _convert_data_frame(columns: Mapping[str, Any], attributes: Mapping[str, Any]) -> pd.DataFrame:
    from rdata.conversion import DEFAULT_CLASS_MAP

    labelled_columns = {name: column for name, column in columns.items() if isinstance(column, pd.Series)}
    arrays = {name: column.array for name, column in labelled_columns.items()}
    frame = DEFAULT_CLASS_MAP["data.frame"]({**columns, **arrays}, attributes)
    frame.attrs["labels"] = {name: column.attrs.get("labels", {}) for name, column in labelled_columns.items()}
    return frame
