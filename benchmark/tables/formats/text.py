"""Read delimited text from a plain file, a compressed file or a pipe. The cells are Arrow strings."""

import bz2
import csv
import gzip
import lzma
import re
import zipfile
import zlib
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Collection, Iterable, Iterator
from compression import zstd
from itertools import chain, islice, product
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from ctbench.contracts import UsageError
from ctbench.contracts.files import decode_text
from ctbench.tables.formats import layout
from ctbench.tables.raw_table import IN_MEMORY_LIMIT, RawTable, SizeLimit, compute_chunk_size

SEPARATORS = ",;\t|"
READ_BLOCK_BYTES = 2**23
MAX_BUFFERED_BYTES = 2**26  # more text than this goes to an unnamed temporary file
NON_TABLE_PATTERN = re.compile(  # the start of JSON, XML, HTML, PDF, PNG or other binary data
    r"\s*(\{\s*\"|\[\s*[\[{]|<[?!]|<html|<table|%PDF|.PNG\r\n)|([^\x00-\x08]*[\x00-\x08]){4}", re.IGNORECASE
)
DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": zstd.open}


def read_delimited(path: Path, expected_keys: Collection[str], limit: SizeLimit) -> Iterator[RawTable]:
    """Yield the chunks of a text file.

    Args:
        path: The file or pipe.
        expected_keys: Normalized column names, which locate the header and determine the separator.
        limit: The largest table to accept. The size in bytes is measured after decompression.

    Raises:
        UsageError: If the file is unreadable, is not a table, has malformed rows or exceeds `limit`.
    """
    with SpooledTemporaryFile(MAX_BUFFERED_BYTES, "w+", encoding="utf-8", newline="") as stream:
        line_count = _transcode(path, limit if path.is_file() else IN_MEMORY_LIMIT, stream)
        stream.seek(0)
        yield from _parse_text(path.name, stream, line_count, expected_keys, limit)


def _parse_text(
    file_name: str, stream: IO[str], line_count: int, expected_keys: Collection[str], limit: SizeLimit
) -> Iterator[RawTable]:
    lines = (line.strip("\ufeff\0\x1a") for line in stream)  # left by concatenation, padding and DOS's end-of-file mark
    top_lines = list(islice(lines, layout.HEADER_SEARCH_LINES))
    if NON_TABLE_PATTERN.match("".join(top_lines[:3])[:4096]):
        raise UsageError(
            f"{file_name} is in an unknown format. Save it as CSV or TSV in UTF-8, or as a Parquet, Excel, "
            "OpenDocument, Stata, SPSS, SAS or R file, with the usual extension."
        )
    header_index, separator = _locate_header(top_lines, expected_keys)
    header, first_line = _parse_header(file_name, top_lines, header_index, separator)
    layout.check_header(file_name, header, expected_keys)
    limit.check_shape(file_name, line_count - first_line, len(header))
    frames = _parse_frames(file_name, header, chain(top_lines[first_line - 1 :], lines), first_line, separator)
    return layout.build_chunks(file_name, header, frames, separator)


def _transcode(path: Path, limit: SizeLimit, output: IO[str]) -> int:
    """Write the file's decompressed text to `output`, in blocks of whole lines, and return the number of lines."""
    suffix, byte_count, line_count = path.suffix.lower(), 0, 0
    try:
        with _open_zip_member(path) if suffix == ".zip" else DECOMPRESSORS.get(suffix, open)(path, "rb") as file:
            while block := file.read(READ_BLOCK_BYTES):
                # UTF-16 cannot be split at a newline's byte, so it is one block.
                read_remainder = file.read if block.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else file.readline
                block += read_remainder(int(IN_MEMORY_LIMIT.max_gibibytes * 2**30))
                IN_MEMORY_LIMIT.check_bytes(path.name, len(block))
                limit.check_bytes(path.name, byte_count := byte_count + len(block))
                output.write(text := decode_text(block))
                line_count += text.count("\n") or text.count("\r")
    except (OSError, EOFError, lzma.LZMAError, zlib.error, zstd.ZstdError, zipfile.BadZipFile) as error:
        raise UsageError(f"{path.name} cannot be read: {getattr(error, 'strerror', None) or error}.") from error
    return line_count


def _open_zip_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(names) != 1:
            raise UsageError(f"{path.name} holds {len(names)} files; expected one. Extract the table, and pass that.")
        try:
            return archive.open(names[0])
        except RuntimeError as error:
            advice = "Extract the table, and pass that."
            raise UsageError(f"{path.name} is encrypted or uses an unsupported compression. {advice}") from error


def _locate_header(lines: list[str], expected_keys: Collection[str]) -> tuple[int, str]:
    """Return the header's index in `lines`, and its separator. A space is tried last, as titles also contain spaces."""

    def score_candidate(candidate: tuple[int, str]) -> tuple[int, int]:
        index, separator = candidate
        try:
            cells = next(csv.reader(lines[index:], delimiter=separator, skipinitialspace=True), [])
        except csv.Error:  # a title with an unmatched quote
            cells = []
        match_count, name_count = layout.score_header(cells, expected_keys)
        return match_count, name_count if match_count else min(name_count, 2)

    def find_best_candidate(separators: str) -> tuple[int, str]:
        return max(product(range(len(lines)), separators), key=score_candidate, default=(0, ","))

    best_candidate = find_best_candidate(SEPARATORS)
    match_count, name_count = score_candidate(best_candidate)
    if match_count or name_count > 1:
        return best_candidate
    return max(best_candidate, find_best_candidate(" "), key=lambda candidate: score_candidate(candidate)[0])


def _parse_header(file_name: str, lines: list[str], header_index: int, separator: str) -> tuple[list[str], int]:
    """Return the header's cells, and the number of the line after it."""
    reader = csv.reader(lines[header_index:], delimiter=separator, skipinitialspace=True)
    try:
        header = next(reader, [])
        first_line = header_index + reader.line_num + 1
        rows = [cells for cells in reader if cells]
    except csv.Error as error:
        raise _build_syntax_error(file_name, header_index + reader.line_num, error) from error
    has_row_names = header and _has_row_names(header, rows, separator, lines[header_index])
    return ["", *header] if has_row_names else header, first_line


def _has_row_names(header: list[str], rows: list[list[str]], separator: str, header_line: str) -> bool:
    """Detect the output of R's `write.table`, which starts each row with a name that has no header cell.

    Unquoted decimal commas also add a cell to each row, so a comma-separated header must have R's quotes too.
    """
    has_extra_cell = all(len(row) == len(header) + 1 for row in rows) and any(row[-1].strip() for row in rows)
    has_unique_names = len({row[0] for row in rows}) == len(rows)
    return has_extra_cell and has_unique_names and (separator != "," or header_line.startswith('"'))


def _parse_frames(
    file_name: str, header: list[str], lines: Iterator[str], first_line: int, separator: str
) -> Iterator[pd.DataFrame]:
    """Parse chunks with Arrow while they hold only regular data rows, and the rest of the file with `csv`."""
    width, footer_size, previous_line = len(header), layout.MAX_FOOTER_ROWS, 0
    buffered_lines = list(islice(lines, compute_chunk_size(width) + footer_size))
    while len(buffered_lines) > footer_size:
        frame = _parse_with_arrow(buffered_lines[:-footer_size], width, separator)
        if frame is None or not layout.has_only_data_rows(frame, header):
            break
        yield frame.set_axis(pd.RangeIndex(first_line, first_line + len(frame)))
        first_line += len(frame)
        previous_line = first_line - 1
        buffered_lines = [*buffered_lines[-footer_size:], *islice(lines, compute_chunk_size(width))]
    rows = _parse_with_csv(file_name, chain(buffered_lines, lines), first_line, separator, width)
    rows = layout.filter_data_rows(file_name, header, rows, separator, previous_line)
    for line_numbers, cells in layout.batch_rows(rows, width):
        flat_cells = pa.array(cells, pa.list_(pa.large_string())).flatten()
        columns = (flat_cells.take(np.arange(index, len(flat_cells), width)) for index in range(width))
        yield _build_frame(columns).set_axis(line_numbers)


def _parse_with_arrow(lines: list[str], width: int, separator: str) -> pd.DataFrame | None:
    """Return None unless each line is one row, and no cell starts with a space, after which Arrow ignores quotes."""
    content, names = "".join(lines).encode(), list(map(str, range(width)))
    if separator == " " or content.count(b'"') % 2:
        return None
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    frame = _build_frame(table.columns)
    is_padded = b" " in content and any(cells.str.startswith(" ").any() for _, cells in frame.items())
    return frame if len(frame) == len(lines) and not is_padded else None


def _parse_with_csv(
    file_name: str, lines: Iterable[str], first_line: int, separator: str, width: int
) -> Iterator[layout.NumberedRow]:
    reader, line_number = csv.reader(lines, delimiter=separator, skipinitialspace=True), first_line
    try:
        for cells in reader:
            next_line_number = first_line + reader.line_num
            if next_line_number > line_number + 1 and any(_contains_rows(cell, separator, width) for cell in cells):
                raise UsageError(f"{file_name}, line {line_number}: a quote is never closed, so one cell spans rows.")
            yield line_number, cells
            line_number = next_line_number
    except csv.Error as error:
        raise _build_syntax_error(file_name, line_number, error) from error


def _contains_rows(cell: str, separator: str, width: int) -> bool:
    return any(line.count(separator) >= max(1, width - 1) for line in cell.splitlines()[1:])


def _build_frame(columns: Iterable[Any]) -> pd.DataFrame:
    return pd.DataFrame(dict(enumerate(map(pd.arrays.ArrowStringArray, columns))), copy=False)


def _build_syntax_error(file_name: str, line_number: int, error: csv.Error) -> UsageError:
    return UsageError(f"{file_name}, line {line_number}: {error}. Look for a quote that is never closed.")
