"""The layout of text files and sheets: find the header, and separate data rows from titles, notes and totals."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import pandas as pd

from ctbench.contracts import UsageError
from ctbench.tables.raw_table import RawTable, compute_chunk_size, normalize_header, normalize_key, normalize_text

HEADER_SEARCH_LINES = 100
MAX_FOOTER_ROWS = 100
UNIT_PATTERN = re.compile(r"[-–—=]+|[(\[]\D+\d?[)\]]")  # such as "(kg)", or a dash for no unit
TOTAL_PATTERN = re.compile(r"(grand |sub)?totals?:?|sum:?|summe|gesamt")

type NumberedRow = tuple[int, list[Any]]  # the line number and the cells


def score_header(cells: Sequence[object], expected_keys: Collection[str]) -> tuple[int, int]:
    """Return how many `expected_keys` are among `cells`, and how many distinct names: a sort key for header lines."""
    keys = set(map(normalize_key, cells)) - {""}
    return len(keys.intersection(expected_keys)), len(keys)


def check_header(file_name: str, header: Sequence[object], expected_keys: Collection[str]) -> None:
    """Raise `UsageError` for `file_name` if `header` is empty, or holds numbers and none of the `expected_keys`."""
    match_count, name_count = score_header(header, expected_keys)
    if not name_count:
        raise UsageError(f"{file_name} is empty.")
    numbers = [cell for cell in header if re.fullmatch(r"[+-]?[\d.,]*\d", normalize_text(cell))]
    if not match_count and 3 * len(numbers) >= name_count:
        values = ", ".join(normalize_text(cell)[:20] for cell in header[:5])
        raise UsageError(f"{file_name} has no header: it starts with values ({values}). Add a line of column names.")


def find_named_columns(header: Sequence[object]) -> list[int]:
    """Return the indices of the cells of `header` that are not blank."""
    return [index for index, name in enumerate(header) if normalize_text(name)]


def build_chunks(
    file_name: str, header: list[Any], frames: Iterable[pd.DataFrame], separator: str | None
) -> Iterator[RawTable]:
    """Yield a raw table for each frame, without the columns that have neither a name nor a value.

    Args:
        file_name: The table's name in messages.
        header: The cells of the header line.
        frames: Consecutive data rows, indexed by line number, with a column for each cell of `header`.
        separator: The field separator of a text file, or None for a sheet.
    """
    unnamed_columns = set(range(len(header))) - set(find_named_columns(header))
    names = normalize_header(header)
    used_columns: list[int] = []
    for frame in frames:
        if used_columns and frame.empty:
            continue
        empty_columns = {index for index in unnamed_columns if _find_blanks(frame.iloc[:, index]).all()}
        used_columns = used_columns or [index for index in range(len(header)) if index not in empty_columns]
        if late_columns := unnamed_columns - empty_columns - set(used_columns):
            location = f"{'line' if separator else 'row'} {frame.index[0]}"
            raise UsageError(f"{file_name}: column {min(late_columns) + 1} has values after {location}, but no name.")
        yield RawTable(file_name, frame.set_axis(names, axis=1).iloc[:, used_columns], separator)


def batch_rows(rows: Iterator[NumberedRow], column_count: int) -> Iterator[tuple[pd.Index, list[list[Any]]]]:
    """Yield the line numbers and the cells of each chunk of `rows` of `column_count` cells. The last chunk is empty."""
    while True:
        chunk = list(islice(rows, compute_chunk_size(column_count)))
        yield pd.Index([line_number for line_number, _ in chunk], dtype=int), [cells for _, cells in chunk]
        if not chunk:
            return


def has_only_data_rows(frame: pd.DataFrame, header: list[Any]) -> bool:
    """Return whether `filter_data_rows` is certain to keep all rows of `frame` under `header`, if more data follows."""
    named_columns = find_named_columns(header)
    first_cells, last_cells = frame.iloc[:, named_columns[0]], frame.iloc[:, named_columns[-1]]
    may_be_skipped = (_find_blanks(first_cells) & _find_blanks(last_cells)) | (first_cells == header[named_columns[0]])
    return not may_be_skipped.any() and not _is_unit_row([cell for cell in frame.iloc[0] if _is_filled(cell)])


def filter_data_rows(
    file_name: str, header: list[Any], rows: Iterable[NumberedRow], separator: str | None, previous_line: int = 0
) -> Iterator[NumberedRow]:
    """Yield the data rows, skipping empty rows, a row of units, repeated headers, comments, and final notes and totals.

    Args:
        file_name: The table's name in messages.
        header: The cells of the header line. Every yielded row has as many cells.
        rows: The rows after the header.
        separator: The field separator of a text file, or None for a sheet.
        previous_line: The line number of the last data row before `rows`, or 0 if there is none.

    Raises:
        UsageError: If a data row has too few or too many cells.
    """
    named_columns = find_named_columns(header)
    first, last, width = named_columns[0], named_columns[-1], len(header)
    footer_rows: list[NumberedRow] = []  # they are data only if more data follows

    def pad_row(line_number: int, cells: list[Any]) -> NumberedRow:
        if len(cells) <= last or any(map(_is_filled, cells[width:])):
            raise UsageError(
                f"{file_name}, line {line_number}: found {len(cells)} cells, but the header has {width}. "
                f"Give every row all its cells, and put quotes around any that holds a {separator!r}."
            )
        return line_number, [*cells, *[""] * width][:width]

    for line_number, cells in rows:
        is_complete = len(cells) == width and _is_filled(cells[first]) and _is_filled(cells[last])
        filled_cells = cells if is_complete else [cell for cell in cells if _is_filled(cell)]
        if not filled_cells or (len(cells) > last and cells[last] == header[last] and cells[first] == header[first]):
            continue
        first_text = str(filled_cells[0]).strip().lower()
        if (len(cells) <= last and first_text.startswith("#")) or (not previous_line and _is_unit_row(filled_cells)):
            continue
        has_single_cell = len(filled_cells) == 1 < len(named_columns)
        is_detached = bool(footer_rows) or 0 < previous_line < line_number - 1 or ": " in first_text
        is_note = has_single_cell and (len(cells) == 1 or (is_detached and " " in first_text))
        if (is_note or TOTAL_PATTERN.fullmatch(first_text)) and len(footer_rows) < MAX_FOOTER_ROWS and previous_line:
            footer_rows.append((line_number, cells))
            continue
        if footer_rows:
            yield from (pad_row(*row) for row in footer_rows)
            footer_rows.clear()
        yield (line_number, cells) if is_complete else pad_row(line_number, cells)
        previous_line = line_number


def _is_unit_row(cells: list[Any]) -> bool:
    return len(cells) > 1 and all(UNIT_PATTERN.fullmatch(normalize_text(cell)) for cell in cells)


def _find_blanks(cells: pd.Series) -> pd.Series:
    return cells.astype("string[pyarrow]").str.strip() == ""


def _is_filled(cell: object) -> bool:
    return bool(str(cell).strip())
