"""Writers of tables for a terminal and Markdown, and of rows as JSON and CSV. Each escapes untrusted text."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Table as RichTable
from rich.text import Text

from ctbench.reporting.tables import Table, to_single_line

# An underscore between letters is plain text in Markdown, and common in names.
MARKDOWN_SPECIAL_CHARACTERS = re.compile(r"[\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
SPREADSHEET_FORMULA = re.compile(r"\s*([=@]|[+-](?![\d.,\s]*([eE][+-]?\d+)?%?\s*$))")


def print_tables(tables: Iterable[Table], console: Console) -> None:
    """Print `tables` to `console`. No cell is truncated: a table that is too wide overflows, unless its text wraps."""
    for table in tables:
        grid = _build_rich_table(table)
        min_width = sum(column.width + 2 for column in grid.columns if column.width is not None) - 2
        console.print(Text(to_single_line(table.title), "bold"), soft_wrap=True)
        original_width, console.width = console.width, max(console.width, min_width)
        console.print(grid)
        console.width = original_width
        for note in table.notes:
            console.print(Text(to_single_line(note), "dim"), soft_wrap=True)
        if table.conclusion:
            console.print(Text(to_single_line(table.conclusion), "bold"), soft_wrap=True)
        console.print()


def _build_rich_table(table: Table) -> RichTable:
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column, title in enumerate(table.get_column_titles("\n")):
        is_text = column in table.text_columns
        justify: JustifyMethod = "left" if is_text else "right"
        # With a given width, rich skips its own measurement of every cell, which takes longer than the rendering.
        lines = [*title.split("\n"), *(to_single_line(row[column]) for row in table.rows)]
        width = None if table.wraps_text else max(map(cell_len, lines))
        grid.add_column(Text(title), justify=justify, no_wrap=column == 0, overflow="fold", width=width)
    for index, row in enumerate(table.rows):
        styles = ["bold" if (index, column) in table.bold_cells else "" for column in range(len(row))]
        cells = map(Text, map(to_single_line, row), styles, strict=True)
        grid.add_row(*cells, style="bold" if index in table.bold_rows else None)
    return grid


def format_as_text(tables: Iterable[Table]) -> str:
    """Return `tables` as a terminal of 120 columns shows them, without colour."""
    buffer = io.StringIO()
    print_tables(tables, Console(file=buffer, width=120, color_system=None, force_jupyter=False))
    return buffer.getvalue()


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with Markdown and HTML syntax escaped."""
    escaped = MARKDOWN_SPECIAL_CHARACTERS.sub(r"\\\g<0>", to_single_line(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def format_as_markdown(tables: Iterable[Table], links: Mapping[str, str] | None = None) -> str:
    """Return `tables` as Markdown. `links` maps the content of a cell in a text column to the URL that it links to."""

    def format_cell(text: str, is_text_column: bool) -> str:
        escaped = escape_markdown(text)
        return f"[{escaped}]({links[text]})" if is_text_column and links and text in links else escaped

    lines = []
    for table in tables:
        header = [escape_markdown(title) for title in table.get_column_titles()]
        is_text = [column in table.text_columns for column in range(len(header))]
        alignments = [":--" if is_text_column else "--:" for is_text_column in is_text]
        body = [list(map(format_cell, row, is_text, strict=True)) for row in table.rows]
        for index, column in table.bold_cells:
            body[index][column] = f"**{body[index][column]}**"
        if table.title:
            lines += [f"### {escape_markdown(table.title)}", ""]
        lines += [*(f"| {' | '.join(row)} |" for row in (header, alignments, *body)), ""]
        for note in filter(None, [*table.notes, table.conclusion]):
            lines += [escape_markdown(note), ""]
    return "\n".join(lines)


def format_as_json(rows: Sequence[dict[str, Any]]) -> str:
    """Return `rows` as an indented JSON array."""
    return json.dumps(rows, indent=2) + "\n"


def escape_spreadsheet_formula(value: object) -> object:
    """Return `value` with an apostrophe before text that a spreadsheet would run as a formula.

    Signed numbers need no apostrophe. Line endings are normalised, and a value that is not a string is unchanged.
    """
    if not isinstance(value, str):
        return value
    text = value.replace("\r\n", "\n").replace("\r", "\n")
    return f"'{text}" if SPREADSHEET_FORMULA.match(value) else text


def format_as_csv(rows: Sequence[dict[str, Any]]) -> str:
    """Return `rows` as CSV, with a column for each key that any row has."""
    buffer = io.StringIO()
    header = list(dict.fromkeys(name for row in rows for name in row))
    body = ([escape_spreadsheet_formula(row.get(name)) for name in header] for row in rows)
    csv.writer(buffer, lineterminator="\n").writerows([header, *body])
    return buffer.getvalue()
