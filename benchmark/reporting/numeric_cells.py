"""Splitting cells such as "1,234.5 (1,100.2 to 1,368.8)" into one plain number each, for a spreadsheet."""

import re
from collections.abc import Sequence

from ctbench.reporting.tables import EMPTY_CELL, Table, to_single_line

NUMBER = r"[-+]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?%?"
INTERVAL = rf"(?P<low>{NUMBER}) to (?P<high>{NUMBER})"
CELL_PATTERNS = (
    rf"(?P<value>{NUMBER})(?: \({INTERVAL}\))?",
    rf"(?P<value>{NUMBER}) \((?P<bracketed>{NUMBER})\)",
    INTERVAL,
)
TITLE_SUFFIXES = {"value": "", "low": ", low", "high": ", high", "bracketed": ", in brackets"}
MISSING_CELLS = (EMPTY_CELL, "withheld", "")


def split_numeric_cells(table: Table) -> list[list[str]]:
    """Return the header and the rows of `table`, with a column for each number in a cell.

    Numbers lose their thousands separators, and percent signs move to the header. A withheld estimate is empty.
    """
    columns = []
    for index, title in enumerate(table.get_column_titles()):
        cells = [to_single_line(row[index]) for row in table.rows]
        columns += [[title, *cells]] if index in table.text_columns else _split_column(title, cells)
    return [list(row) for row in zip(*columns, strict=True)]


def _split_column(title: str, cells: Sequence[str]) -> list[list[str]]:
    parsed_cells, columns = list(map(_parse_cell, cells)), []
    for part, suffix in TITLE_SUFFIXES.items():
        values = [parts.get(part) or "" for parts in parsed_cells]
        if any(values):
            is_percent = all(value.endswith("%") for value in values if value)
            numbers = [re.sub("[,%]", "", value) if re.fullmatch(NUMBER, value) else value for value in values]
            columns.append([title + suffix + (", %" if is_percent else ""), *numbers])
    return columns or [[title, *[""] * len(cells)]]


def _parse_cell(cell: str) -> dict[str, str]:
    for pattern in CELL_PATTERNS:
        if match := re.fullmatch(pattern, cell):
            return match.groupdict()
    return {} if cell in MISSING_CELLS else {"value": cell}
