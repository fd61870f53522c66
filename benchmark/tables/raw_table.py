"""A user's table as named columns of uninterpreted cells, its size limits, and the matching of column names."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pandas as pd

from ctbench.contracts import UsageError
from ctbench.contracts.errors import build_unknown_name_error

INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\0\ufeff\u200b"))
FULL_WIDTH_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # typed on East Asian keyboards
MAX_COLUMNS = 2_000
CHUNK_CELLS = 1_000_000


@dataclass(frozen=True, eq=False)
class RawTable:
    """A table whose column types have not been inferred yet.

    Attributes:
        name: The table's name in messages, usually the file name.
        frame: The cells. The index holds each row's line number in a text file, or else its row number.
        separator: The field separator of a text file, or None for any other source.
        value_labels: By column, the label that a statistical package stores for each code.
    """

    name: str
    frame: pd.DataFrame
    separator: str | None = None
    value_labels: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)

    @classmethod
    def from_frame(cls, name: str, frame: pd.DataFrame, first_row: int = 1) -> Self:
        """Return `frame` as a table called `name`, with normalized column names and rows numbered from `first_row`."""
        row_numbers = pd.RangeIndex(first_row, first_row + len(frame))
        return cls(name, frame.set_axis(normalize_header(frame.columns), axis=1).set_axis(row_numbers))

    @property
    def unique_names(self) -> list[str]:
        """The column names that occur exactly once."""
        return list(self.frame.columns.drop_duplicates(keep=False))

    def has_column(self, name: object) -> bool:
        """Return whether a column is called `name`, ignoring letter case and spacing."""
        return normalize_key(name) in map(normalize_key, self.frame.columns)

    def resolve_name(self, name: str) -> str:
        """Return the table's spelling of the column `name`, ignoring letter case and spacing.

        Raises:
            UsageError: If no column matches, or several do.
        """
        spelling = normalize_text(name)
        if self.frame.columns.is_unique and spelling in self.frame.columns:
            return spelling
        columns = list(self.frame.columns)
        matches = [column for column in columns if column == spelling]
        matches = matches or [column for column in columns if normalize_key(column) == normalize_key(name)]
        if not matches:
            hint = " Columns must be separated by commas, semicolons, tabs or bars." if len(columns) == 1 else ""
            raise UsageError(f"{self.name}: {build_unknown_name_error('column', str(name), columns[:200])}{hint}")
        if len(matches) > 1:
            raise UsageError(f"{self.name}: {len(matches)} columns are called {name!r}. Rename all but one.")
        return str(matches[0])

    def assign_columns(self, columns: Mapping[str, Any]) -> Self:
        """Return a copy in which `columns` are added, or replace the columns of the same names."""
        frame = self.frame.copy(deep=False)
        for name, values in columns.items():
            frame[name] = values
        return replace(self, frame=frame)

    def drop_labels(self, name: str) -> Self:
        """Return a copy in which the column `name` has no value labels."""
        return replace(self, value_labels={**self.value_labels, name: {}})


@dataclass(frozen=True)
class SizeLimit:
    """The largest table that a command accepts."""

    max_gibibytes: float
    max_rows: int
    max_cells: int

    def check_shape(self, name: str, row_count: int, column_count: int) -> None:
        """Raise `UsageError` if `row_count` × `column_count` exceeds the limits, naming the table `name`."""
        if column_count > MAX_COLUMNS:
            raise UsageError(f"{name} has {column_count:,} columns; the limit is {MAX_COLUMNS:,}. Remove some columns.")
        if row_count > self.max_rows or row_count * column_count > self.max_cells:
            raise UsageError(
                f"{name} has {row_count:,} rows of {column_count:,} columns; the limits are {self.max_rows:,} rows and "
                f"{self.max_cells:,} cells. Remove some rows or columns."
            )

    def check_bytes(self, name: str, byte_count: int) -> None:
        """Raise `UsageError` if `byte_count` exceeds the limit, naming the file `name`."""
        if byte_count > self.max_gibibytes * 2**30:
            raise UsageError(f"{name} is larger than the limit of {self.max_gibibytes:g} GiB. Remove some rows.")


IN_MEMORY_LIMIT = SizeLimit(max_gibibytes=1, max_rows=2_000_000, max_cells=50_000_000)
CHUNKED_LIMIT = SizeLimit(max_gibibytes=32, max_rows=20_000_000, max_cells=2_000_000_000)


def compute_chunk_size(column_count: int) -> int:
    """Return the number of rows in one chunk of a table with `column_count` columns."""
    return CHUNK_CELLS // max(column_count, 10)


def normalize_text(text: object) -> str:
    """Return `text` in Unicode form NFC, with invisible characters removed and whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFC", str(text)).translate(INVISIBLE_CHARACTERS).split())


def normalize_key(text: object) -> str:
    """Return the form in which `text` is compared: normalized, case-folded, and with full-width letters as ASCII."""
    return normalize_text(text).translate(FULL_WIDTH_TO_ASCII).casefold()


def normalize_header(header: Iterable[object]) -> list[str]:
    """Return the column names in `header`, normalized. An empty name becomes "column N", counting from 1."""
    return [normalize_text(name) or f"column {number}" for number, name in enumerate(header, start=1)]


def split_words(name: str) -> list[str]:
    """Return the lower-case words of `name`. For example, "followUp2" has the words "follow", "up" and "2"."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def has_word(name: str, pattern: str) -> bool:
    """Return whether any word of `name` matches the regular expression `pattern`."""
    return any(re.fullmatch(pattern, word) for word in split_words(name))
