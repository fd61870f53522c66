"""Parse numbers written with either decimal mark, thousands separators, a currency or a unit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ctbench.contracts import Floats, UsageError

CURRENCIES = "$€£¥₹"
PERCENT = "%"
UNIT_SYMBOLS = CURRENCIES + PERCENT
NUMBER_WITH_UNIT = rf"^([+−-]?[\d., ']*\d)\s*([^\d\s.,+()'’−–\-{UNIT_SYMBOLS}][^\d\s]*)$"  # such as "62 kg"
AMBIGUOUS_NUMBER = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # its mark may be a decimal mark or a thousands separator
THOUSANDS_SEPARATORS = {".": ",", ",": "."}  # by decimal mark
MAX_LEVELS, MAX_UNITS = 20, 3  # a column with more distinct values, in at most this many units, holds measurements


def _build_number_pattern(mark: str, separator: str) -> str:
    grouped_digits = rf"[1-9]\d{{0,2}}([{separator} ']\d{{3}})+|[1-9]\d?([{separator}]\d\d)+[{separator}]\d{{3}}"
    return rf"(?:[+-]?((\d+|{grouped_digits})([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?)"


NUMBER_PATTERNS = {mark: _build_number_pattern(mark, separator) for mark, separator in THOUSANDS_SEPARATORS.items()}


def is_same_unit(first_unit: str, second_unit: str) -> bool:
    """Return whether `first_unit` equals `second_unit`, ignoring a plural "s" and a full stop."""
    are_words = min(len(first_unit), len(second_unit)) > 1
    return first_unit == second_unit or (are_words and first_unit.rstrip("s.") == second_unit.rstrip("s."))


class NumberParser:
    """Parser for the distinct cells of one text column.

    Args:
        text: The distinct cells, trimmed and in lower case.
        build_error: Returns the error for an index label of `text` and a description of the problem.
    """

    def __init__(self, text: pd.Series, build_error: Callable[[int, str], UsageError]) -> None:
        self.text, self.build_error = text, build_error

    @cached_property
    def _unit_words(self) -> pd.Series | None:
        """Each cell's unit, or None if the column has no units or holds levels such as "1st" and "2nd"."""
        has_unit = self.text.str.fullmatch(NUMBER_WITH_UNIT).astype(bool)
        if 2 * has_unit.sum() <= len(self.text):
            return None
        words = self.text.str.replace(NUMBER_WITH_UNIT, r"\2", regex=True).where(has_unit, "")
        units = words.unique()
        has_single_unit = all(is_same_unit(unit, units[0]) for unit in units)
        return words if has_single_unit or (len(self.text) > MAX_LEVELS and len(units) <= MAX_UNITS) else None

    @cached_property
    def numerals(self) -> pd.Series:
        """`text` without units, and with ASCII minus signs, spaces and apostrophes."""
        text = self.text if self._unit_words is None else self.text.str.replace(NUMBER_WITH_UNIT, r"\1", regex=True)
        if not text.str.contains(f"[{UNIT_SYMBOLS}−–(’\u00a0\u202f]").any():
            return text
        for pattern, replacement in (
            ("[−–]", "-"),
            ("[\u00a0\u202f]", " "),
            ("’", "'"),
            (f" *[{UNIT_SYMBOLS}] *", ""),
            (r"^\((.*)\)$", r"-\1"),  # a negative amount in accounting format
        ):
            text = text.str.replace(pattern, replacement, regex=True)
        return text

    @cached_property
    def _units(self) -> pd.Series:
        words = self._unit_words
        return self.text.str.replace(f"[^{UNIT_SYMBOLS}]+", "", regex=True) if words is None else words

    @cached_property
    def unit(self) -> str:
        """The most frequent unit, or an empty string."""
        if self.numerals is self.text:
            return ""
        units = self._units[self._units != ""]
        return str(units.mode().iloc[0]) if len(units) else ""

    @cached_property
    def _is_number_by_mark(self) -> dict[str, pd.Series]:
        return {mark: self.numerals.str.fullmatch(pattern).astype(bool) for mark, pattern in NUMBER_PATTERNS.items()}

    @property
    def is_number(self) -> pd.Series:
        """Mask of the cells that are numbers under either decimal mark."""
        return self._is_number_by_mark["."] | self._is_number_by_mark[","]

    @cached_property
    def valid_marks(self) -> list[str]:
        """The decimal marks under which every cell is a number."""
        return [mark for mark, is_number in self._is_number_by_mark.items() if is_number.all()]

    def parse(self, decimal: DecimalFormat, remedy: str) -> Floats:
        """Return the number in each cell of `text`. A percentage becomes a proportion.

        Args:
            decimal: Selects the decimal mark where the cells are ambiguous.
            remedy: The last sentence of the error for a cell that is not a number.

        Raises:
            UsageError: If a cell is not a number, or the cells differ in decimal mark or in unit.
        """
        if not self.is_number.all():
            raise self.build_error(self.is_number.idxmin(), f"which is not a number. {remedy}")
        if not self.valid_marks:
            entry = max(self._is_number_by_mark.values(), key=lambda is_number: is_number.sum()).idxmin()
            raise self.build_error(entry, "whose decimal mark differs from other cells'. Use one mark throughout.")
        separator = THOUSANDS_SEPARATORS[decimal.select_mark(self)]
        literals = self.numerals.str.replace(f"[{separator} ']", "", regex=True).str.replace(",", ".", regex=False)
        numbers = np.asarray(literals.astype("float64[pyarrow]"), dtype=float)
        if not self.unit:
            return numbers
        has_unit = self._units.isin([unit for unit in self._units.unique() if is_same_unit(unit, self.unit)])
        may_omit_unit = (numbers == 0) | (self.unit in CURRENCIES)
        is_valid = has_unit.to_numpy(bool) | ((self._units == "").to_numpy(bool) & may_omit_unit)
        if not is_valid.all():
            problem = f"whose unit differs from other cells' ({self.unit}). Use one unit throughout."
            raise self.build_error(self.text.index[is_valid.argmin()], problem)
        return numbers / 100 if self.unit == PERCENT else numbers


@dataclass(frozen=True)
class DecimalFormat:
    """What is known about a table's decimal mark, for ambiguous cells such as 1,234 and 75.806.

    Attributes:
        explicit_mark: The value of `--decimal`, if any.
        observed_marks: The marks that the table's unambiguous columns use.
        field_separator: The field separator of a text file. A semicolon suggests decimal commas.
    """

    explicit_mark: str | None
    observed_marks: frozenset[str] = frozenset()
    field_separator: str | None = None

    @property
    def table_mark(self) -> str | None:
        """The decimal mark of the whole table, if it has a single one."""
        return self.explicit_mark or (next(iter(self.observed_marks)) if len(self.observed_marks) == 1 else None)

    def select_mark(self, parser: NumberParser) -> str:
        """Return the decimal mark for the cells of `parser`, or raise `UsageError` if nothing determines it."""
        numerals, marks, observed_marks = parser.numerals, parser.valid_marks, self.observed_marks
        is_ambiguous = numerals.str.fullmatch(AMBIGUOUS_NUMBER).astype(bool)
        if not is_ambiguous.any():
            return marks[0]
        if self.explicit_mark in marks:
            return str(self.explicit_mark)
        has_dots, has_commas = (numerals[is_ambiguous].str.contains(mark, regex=False).any() for mark in ".,")
        is_comma_separated = self.field_separator == ","
        if len(marks) == 1:
            has_separator = numerals.str.contains(THOUSANDS_SEPARATORS[marks[0]], regex=False)
            is_grouping_evident = has_separator[~is_ambiguous].any()
            is_ambiguous &= has_separator
            if is_grouping_evident or not is_ambiguous.any() or (marks[0] == "." and is_comma_separated):
                return marks[0]
        elif not has_commas and "," not in observed_marks and (observed_marks or self.field_separator != ";"):
            return "."
        elif not has_dots and (observed_marks == {","} or (observed_marks == {"."} and is_comma_separated)):
            return next(iter(observed_marks))
        problem = "which could have a decimal mark or a thousands separator. Specify --decimal . or --decimal ,"
        raise parser.build_error(is_ambiguous.idxmax(), problem)


def format_value(value: float | np.floating) -> str:
    """Return `value` as a note shows it: to four significant digits, or with thousands separators if it is large."""
    return f"{value:,.0f}" if 9999 < abs(float(value)) < 1e12 else f"{value:.4g}"
