"""Writing predictions as Parquet or as delimited text, in the format that the file name's suffix selects."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ctbench.contracts import Record, UsageError
from ctbench.contracts.files import FileKind, check_output_path, open_atomic_writer
from ctbench.reporting.formats import escape_spreadsheet_formula

if TYPE_CHECKING:
    from ctbench.problems.interface import PredictionColumns
    from ctbench.tables.study import Study

PARQUET_SUFFIXES = (".parquet", ".pq")
SEPARATORS = {"": ",", ".csv": ",", ".txt": ",", ".tsv": "\t", ".tab": "\t"}
COMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": lambda file: gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0),
    ".bz2": partial(bz2.open, mode="wb"),
    ".xz": partial(lzma.open, mode="wb"),
}
ZIP_SUFFIX = ".zip"
PREDICTION_PREFIXES = ("outcome_", "effect_", "probability_")  # every method adds a column that starts with one
ARM_COLUMNS = ("arm", "recommended")
ARROW_TEXT = pa.large_string()
# Matches every cell that may need quotes, or that a spreadsheet may run as a formula.
SPECIAL_CELL_PATTERN = r'^[\s\pZ]*[=@]|^[\s\pZ]*[+-].*[^0-9.]|["\r\n,\t]'


def check_predictions_path(path: Path, inputs: Iterable[object]) -> None:
    """Raise `UsageError` if `path` has an unsupported suffix, is one of `inputs`, or holds another kind of file."""
    if path.suffix.lower() not in PARQUET_SUFFIXES and _get_text_suffix(path) not in SEPARATORS and not path.is_dir():
        raise UsageError(
            f"Cannot write {path}: that format is not supported. Choose .parquet, or .csv or .tsv, which spreadsheets "
            "and statistics programs open. Those two may be followed by .gz, .bz2, .xz or .zip."
        )
    check_output_path(path, inputs, PREDICTIONS_FILE)


def write_predictions(frames: Iterable[pd.DataFrame], path: Path) -> int:
    """Write `frames`, which have the same columns, to `path` as one table, and return the number of rows."""
    row_counts = []

    def count_rows() -> Iterator[pd.DataFrame]:
        for frame in frames:
            row_counts.append(len(frame))
            yield frame

    with open_atomic_writer(path, PREDICTIONS_FILE, private=True) as file:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            _write_parquet(count_rows(), file)
        else:
            with _open_compressed(file, path) as stream:
                stream.writelines(encode_delimited(count_rows(), SEPARATORS[_get_text_suffix(path)]))
    return sum(row_counts)


def build_predictions_frame(records: Sequence[Record], studies: Mapping[str, Study]) -> pd.DataFrame:
    """Return the predictions of a run, with a row for each method, draw and scored row.

    Args:
        records: Records that hold their predictions.
        studies: The user's table by dataset name, for its arm labels. Other datasets' arms are numbered from 0.
    """
    frames = []
    for record in records:
        study = studies.get(record.dataset)
        arms = range(int(record.traits.get("arms", 0))) if study is None else study.arms
        identifiers = {"dataset": record.dataset, "method": record.method, "draw": record.draw}
        if record.dataset_params.get("design") is not None:
            identifiers["design"] = record.dataset_params["design"]
        for part, columns in (record.predictions or {}).items():
            frame = pd.DataFrame({**identifiers, "part": part, **_flatten_columns(columns, arms)})
            frames.append(frame if study is None else frame.sort_values("row", kind="stable"))
    frame = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=["dataset", "method", "draw"])
    for dataset, study in studies.items():
        frame = _restore_observed_outcomes(frame, dataset, study)
    return frame


def _restore_observed_outcomes(frame: pd.DataFrame, dataset: str, study: Study) -> pd.DataFrame:
    """Return `frame` with the table's outcomes, blank where missing, instead of their pseudo-outcomes."""
    if study.is_observed.all() or study.censoring is not None or "observed" not in frame:
        return frame
    outcomes = pd.Series(study.y, study.ids).groupby(level=0).first()
    return frame.assign(observed=frame.observed.mask(frame.dataset == dataset, frame.row.map(outcomes)))


def _flatten_columns(columns: PredictionColumns, arms: Sequence[object]) -> PredictionColumns:
    """Replace arm indices by labels, and each matrix by one column per arm."""
    flat_columns = {}
    for name, values in columns.items():
        if name in ARM_COLUMNS:
            flat_columns[name] = pd.Series(arms).to_numpy()[values]
        elif values.ndim == 1:
            flat_columns[name] = values
        else:
            pattern = name if "{}" in name else name + "_{}"
            for arm, column in zip(arms[-values.shape[1] :], np.transpose(values), strict=True):
                flat_columns[pattern.format(arm)] = column
    return flat_columns


def encode_delimited(frames: Iterable[pd.DataFrame], separator: str = ",") -> Iterator[bytes]:
    """Yield the header and then the rows of `frames` as UTF-8 text, with `separator` between cells.

    Text that a spreadsheet would run as a formula is escaped. The lines are assembled in Arrow, for speed.
    """
    for index, frame in enumerate(frames):
        if index == 0:
            yield (separator.join(_escape_cell(str(name), separator) for name in frame.columns) + "\n").encode()
        columns = [_format_column(values, separator).fill_null("") for _, values in frame.items()]
        lines = pc.binary_join_element_wise(*columns, pa.scalar(separator, ARROW_TEXT))
        yield b"\n".join([*lines.cast(pa.large_binary()).to_pylist(), b""])


def _format_column(values: pd.Series, separator: str) -> Any:
    """Return the escaped cells as an Arrow array of text."""
    if values.dtype.kind in "iuf" and not isinstance(values.dtype, pd.SparseDtype):
        return pa.array(values).cast(ARROW_TEXT)
    if not isinstance(values.dtype, pd.StringDtype):
        values = values.astype(object).map(str, na_action="ignore").astype("string[pyarrow]")
    cells = pa.array(values, ARROW_TEXT)
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    if not _has_special_bytes(cells):
        return cells
    special_cells = pc.unique(cells.filter(pc.match_substring_regex(cells, SPECIAL_CELL_PATTERN)))
    escaped_cells = pa.array([_escape_cell(cell, separator) for cell in special_cells.to_pylist()], ARROW_TEXT)
    return pc.coalesce(escaped_cells.take(pc.index_in(cells, special_cells)), cells)


def _has_special_bytes(cells: Any) -> bool:
    """Search the array's whole buffer, which is far quicker than a search of each cell."""
    content = bytes(cells.buffers()[2] or b"")
    return any(byte in content for byte in b'=@+-"\r\n,\t')


def _escape_cell(text: str, separator: str) -> str:
    text = str(escape_spreadsheet_formula(text))
    needs_quotes = separator in text or '"' in text or "\n" in text
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text


def _write_parquet(frames: Iterator[pd.DataFrame], file: BinaryIO) -> None:
    from pyarrow.parquet import ParquetWriter

    tables = map(_convert_to_arrow, frames)
    first_table = next(tables)
    with ParquetWriter(file, first_table.schema) as writer:
        for table in chain([first_table], tables):
            writer.write_table(table.cast(first_table.schema))


def _convert_to_arrow(frame: pd.DataFrame) -> Any:
    """Return an Arrow table whose types do not depend on the values in this chunk."""
    if duplicates := list(frame.columns[frame.columns.duplicated()]):
        raise UsageError(f"Parquet cannot hold two columns called {duplicates[0]!r}. Rename one, or write a .csv file.")
    object_columns = frame.columns[frame.dtypes == "object"]
    table = pa.Table.from_pandas(frame.astype(dict.fromkeys(object_columns, "string")), preserve_index=False)
    fields = [
        field.with_type(pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered))
        if pa.types.is_dictionary(field.type)
        else field
        for field in table.schema
    ]
    return table.cast(pa.schema(fields))


@contextmanager
def _open_compressed(file: BinaryIO, path: Path) -> Iterator[Any]:
    """Wrap `file` in the compressor, if any, that the suffix of `path` selects."""
    suffix = path.suffix.lower()
    if suffix == ZIP_SUFFIX:
        member_name = path.stem if _get_text_suffix(path) else f"{path.stem}.csv"
        with (
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive,
            archive.open(member_name, "w", force_zip64=True) as member,
        ):
            yield member
    elif suffix in COMPRESSORS:
        with COMPRESSORS[suffix](file) as stream:
            yield stream
    else:
        yield file


def _get_text_suffix(path: Path) -> str:
    """Return the suffix of `path`, ignoring a final one that selects compression."""
    if path.suffix.lower() in (*COMPRESSORS, ZIP_SUFFIX):
        return Path(path.stem).suffix.lower()
    return path.suffix.lower()


def _is_predictions_file(path: Path) -> bool:
    """Return whether the file has the columns that `predict` adds, or is a placeholder without rows."""
    try:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            frame = pd.read_parquet(path)
        else:
            frame = pd.read_csv(path, sep=SEPARATORS[_get_text_suffix(path)], nrows=1)
    except Exception:  # ctbench did not write a file that cannot be parsed
        return False
    if frame.shape == (0, 1):
        return True
    has_recommendation = not {"recommended", "recommended_dose"}.isdisjoint(frame.columns)
    return has_recommendation and any(str(name).startswith(PREDICTION_PREFIXES) for name in frame.columns)


PREDICTIONS_FILE = FileKind("a file of predictions", _is_predictions_file)
