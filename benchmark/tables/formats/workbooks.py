"""Read Excel and OpenDocument workbooks, including their merged cells."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse
from zipfile import ZipFile

import pandas as pd

from ctbench.contracts import UsageError
from ctbench.contracts.errors import build_unknown_name_error
from ctbench.tables.formats import layout
from ctbench.tables.raw_table import IN_MEMORY_LIMIT, RawTable

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
ODS_NAMESPACE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

type CellRange = tuple[tuple[int, int], tuple[int, int]]  # zero-based (row, column) of its first and last cells


def read_workbook(path: Path, expected_keys: Collection[str], sheet_name: str | None) -> Iterator[RawTable]:
    """Return the chunks of one sheet. A sheet is loaded whole, so `IN_MEMORY_LIMIT` applies.

    Args:
        path: The workbook.
        expected_keys: Normalized column names, which locate the header.
        sheet_name: The sheet to read, or None for the one whose header has the most `expected_keys`.

    Raises:
        UsageError: If the file is unreadable or too large, or several sheets match equally well.
    """
    IN_MEMORY_LIMIT.check_bytes(path.name, path.stat().st_size)
    is_ods = path.suffix.lower() == ".ods"
    sheets = _load_sheets(path, sheet_name, load_merged_cells=not is_ods)
    name = _select_sheet(path.name, sheets, expected_keys)
    rows = [list(map(_restore_integer, row)) for row in sheets[name].to_python(skip_empty_area=False)] or [[]]
    ranges = list(_read_ods_merged_ranges(path, name)) if is_ods else sheets[name].merged_cell_ranges
    header_index, header = _locate_header(rows, ranges, expected_keys)
    layout.check_header(path.name, header, expected_keys)
    data_ranges = [(first_cell, last_cell) for first_cell, last_cell in ranges if first_cell[0] > header_index]
    _fill_merged_cells(rows, data_ranges, layout.find_named_columns(header))
    data_rows = layout.filter_data_rows(path.name, header, enumerate(rows[header_index + 1 :], header_index + 2), None)
    batches = layout.batch_rows(data_rows, len(header))
    frames = (pd.DataFrame(cells, row_numbers, range(len(header)), object) for row_numbers, cells in batches)
    return layout.build_chunks(path.name, header, frames, None)


def _load_sheets(path: Path, sheet_name: str | None, *, load_merged_cells: bool) -> dict[str, Any]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_path(path)
        if sheet_name is not None and sheet_name not in workbook.sheet_names:
            raise UsageError(f"{path.name}: {build_unknown_name_error('sheet', sheet_name, workbook.sheet_names)}")
        names = [sheet_name] if sheet_name else workbook.sheet_names
        sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=load_merged_cells) for name in names}
    except CalamineError as error:
        raise UsageError(f"{path.name} cannot be read as a workbook: {error}") from error
    for sheet in sheets.values():
        IN_MEMORY_LIMIT.check_shape(path.name, sheet.total_height, sheet.total_width)
    return sheets


def _select_sheet(file_name: str, sheets: dict[str, Any], expected_keys: Collection[str]) -> str:
    scores = {}
    for name, sheet in sheets.items():
        top_rows = sheet.to_python(skip_empty_area=False, nrows=layout.HEADER_SEARCH_LINES)
        scores[name] = max((layout.score_header(row, expected_keys) for row in top_rows), default=(0, 0))
    best_name = max(scores, key=scores.__getitem__)
    tied_names = [name for name in scores if scores[name][0] == scores[best_name][0] > 0]
    if len(tied_names) > 1:
        raise UsageError(f"{file_name}: the sheets {', '.join(tied_names)} all have these columns. Specify --sheet.")
    return best_name


def _restore_integer(cell: object) -> object:
    """Return an integral float as an int, which is how a spreadsheet displays it."""
    return int(cell) if isinstance(cell, float) and abs(cell) < 1e15 and cell.is_integer() else cell


def _locate_header(rows: list[list[Any]], ranges: list[CellRange], keys: Collection[str]) -> tuple[int, list[Any]]:
    """Return the header's row index and cells. In a header of several rows, a name may be merged down from above."""
    candidates = [row.copy() for row in rows[: layout.HEADER_SEARCH_LINES]]
    vertical_ranges = [((top, left), (bottom, left)) for (top, left), (bottom, _) in ranges]
    _fill_merged_cells(candidates, vertical_ranges, range(len(rows[0])))
    return max(enumerate(candidates), key=lambda candidate: layout.score_header(candidate[1], keys))


def _fill_merged_cells(rows: list[list[Any]], ranges: Iterable[CellRange], columns: Collection[int]) -> None:
    """Copy each range's value, which only its top left cell stores, to its other cells in `columns`, in place.

    A row with no value outside the range is left unchanged: it is a note, a spacer, or the lower part of a tall row.
    """
    for (top, left), (bottom, right) in sorted(ranges):
        if top >= len(rows) or left >= len(rows[top]):
            continue
        range_columns = [column for column in columns if left <= column <= right]
        for row in rows[top : bottom + 1]:
            if any(cell != "" for cell in row[:left] + row[right + 1 :]):
                for column in range_columns:
                    row[column] = rows[top][left]


def _read_ods_merged_ranges(path: Path, sheet_name: str) -> Iterator[CellRange]:
    """Yield the merged ranges of an OpenDocument sheet, which calamine does not read."""
    current_sheet, row_index = None, 0
    with ZipFile(path) as archive, archive.open("content.xml") as content:
        for event, element in iterparse(content, ("start", "end")):
            if event == "start" and element.tag == f"{ODS_NAMESPACE}table":
                current_sheet, row_index = element.get(f"{ODS_NAMESPACE}name"), 0
            elif event == "end" and element.tag == f"{ODS_NAMESPACE}table-row":
                column_index = 0
                for cell in element:
                    height, width = _get_count(cell, "rows-spanned"), _get_count(cell, "columns-spanned")
                    if current_sheet == sheet_name and height * width > 1:
                        yield (row_index, column_index), (row_index + height - 1, column_index + width - 1)
                    column_index += _get_count(cell, "columns-repeated")
                row_index += _get_count(element, "rows-repeated")
                element.clear()


def _get_count(element: Any, attribute: str) -> int:
    return int(element.get(f"{ODS_NAMESPACE}number-{attribute}", 1))
