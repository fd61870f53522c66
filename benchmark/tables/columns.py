"""Infer a column's type, and parse its cells as numbers or as categories. An ambiguous cell raises an error."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ctbench.contracts import Booleans, Floats, Integers, UsageError
from ctbench.contracts.errors import build_unknown_name_error
from ctbench.tables.number_parsing import AMBIGUOUS_NUMBER, CURRENCIES, DecimalFormat, NumberParser
from ctbench.tables.raw_table import RawTable, has_word, normalize_key, normalize_text

NA_TOKENS = frozenset({"", "na", "n/a", "nan", "null", "<na>", "nat", "#n/a", "#null!", "\\n"})
DASHES = frozenset("-–—")
NUMERIC_NA_TOKENS = NA_TOKENS | DASHES | {"none", "missing", "unknown", "n.a.", "n.a", ".", "..", "--", "?"}
YES_NO = {**dict.fromkeys(("yes", "y", "true", "t"), 1.0), **dict.fromkeys(("no", "n", "false", "f"), 0.0)}
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE_PATTERN = (
    r"(?:([a-z]{3,9},? )?(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/](\d\d|\d{4})|"
    r"\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d|"  # but not a version such as 2.0.11
    rf"\d\d?(st|nd|rd|th)?[-/ ]?{MONTH}[-/ ,]*(\d\d|\d{{4}})|{MONTH} \d\d?(st|nd|rd|th)?,? \d{{4}})(,?[ t:].*)?)"
)
TIME_OF_DAY_PATTERN = r"(?:([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?( ?[ap]m)?)"
SERIAL_DATE_RANGE = (30_000, 60_000)  # the years 1982 to 2064, as a spreadsheet's serial day numbers
NUMERIC_TYPES = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")  # from `infer_dtype`
MAX_MAGNITUDE = 1e100
PREVIEW_ROWS = 1_000  # a test on this many rows decides whether to test the whole column
TEXT_DTYPE = "string[pyarrow]"


@dataclass(frozen=True, eq=False)
class Categories:
    """A column as levels. Cells that differ only in letter case, spacing or number format are one level.

    Attributes:
        codes: Each row's index into `keys` and `labels`, or −1 for a missing cell. Shape (n,).
        keys: Each level's normalized text.
        labels: Each level's most frequent spelling.
    """

    codes: Integers
    keys: list[str]
    labels: list[object]


class Column:
    """One column of a raw table, with its inferred type.

    Text is parsed once for each distinct cell. An *entry* is an index label of `distinct_text`.

    Attributes:
        table: The table that holds the column.
        name: The column's name in `table`.
        value_labels: The label of each code, or an empty mapping unless every code in the column has one.
        values: The labels if the column has `value_labels`, and otherwise the stored cells.
    """

    def __init__(self, table: RawTable, name: str) -> None:
        self.table, self.name = table, name
        cells, labels = table.frame[name], table.value_labels.get(name, {})
        is_labelled = bool(labels) and cells.dropna().isin([*labels, ""]).all()
        self.value_labels = labels if is_labelled else {}
        self.values = cells.map(labels).astype(TEXT_DTYPE) if is_labelled else cells

    def build_error(self, is_invalid: Booleans, problem: str) -> UsageError:
        """Return an error with the location and value of the first cell that `is_invalid`, followed by `problem`."""
        index = int(is_invalid.argmax())
        location = f"{self.table.name}, {'line' if self.table.separator else 'row'} {self.values.index[index]}"
        cell = self.values.iloc[index]
        text = "" if cell is pd.NA else normalize_text(cell)[:60]
        return UsageError(f"{location}: column {self.name!r} holds {text!r}, {problem}")

    def reject_cells(self, is_invalid: Booleans, problem: str) -> None:
        """Raise the error of `build_error` for `problem` if any cell `is_invalid`."""
        if is_invalid.any():
            raise self.build_error(is_invalid, problem)

    def build_entry_error(self, entry: int, problem: str) -> UsageError:
        """Return the error for `problem` in the first cell that holds `entry`."""
        return self.build_error(self._factorization[0] == entry, problem)

    def broadcast(self, entry_values: object, fill_value: object = np.nan) -> Any:
        """Return each cell's value, shape (n,), from the `entry_values`. A missing cell gets `fill_value`."""
        lookup = np.full(self.distinct_count + 1, fill_value)
        lookup[self.distinct_text.index] = entry_values
        return lookup[self._factorization[0]]

    @cached_property
    def native_numbers(self) -> Floats | None:
        """The numbers, if the format stores numbers or the text is plain decimal literals. Otherwise None."""
        values = self.values
        if values.dtype.kind == "m":  # a duration, in days
            return np.asarray((values / pd.Timedelta(days=1)).to_numpy(dtype=float, na_value=np.nan))
        if isinstance(values.dtype, pd.StringDtype):
            return None if self.value_labels else _parse_literals(values)
        if values.dtype == object:
            if pd.api.types.infer_dtype(values) not in NUMERIC_TYPES:
                values = values.where(self.broadcast(True, False))
            if pd.api.types.infer_dtype(values.dropna()) in NUMERIC_TYPES:
                return np.asarray(values.where(values.notna(), np.nan), dtype=float)
        is_real = pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_complex_dtype(values)
        return np.asarray(values.to_numpy(dtype=float, na_value=np.nan)) if is_real else None

    @cached_property
    def _factorization(self) -> tuple[Integers, pd.Series]:
        """Each cell's index among the distinct cells, or −1 for a null, and the distinct cells."""
        try:
            codes, distinct_cells = pd.factorize(self.values)
        except TypeError as error:
            raise UsageError(f"{self.table.name}: column {self.name!r} holds lists or mappings. Exclude it.") from error
        return codes, pd.Series(distinct_cells)

    @property
    def distinct_count(self) -> int:
        """The number of distinct cells, before any normalization."""
        return len(self._factorization[1])

    def _count_distinct_cells(self) -> Integers:
        codes = self._factorization[0]
        return np.bincount(codes[codes >= 0], minlength=self.distinct_count)

    def _compute_share(self, entry_mask: pd.Series) -> float:
        """Return the proportion of the non-missing cells whose entry is in `entry_mask`."""
        counts = self._count_distinct_cells()[self.distinct_text.index]
        return float(counts[entry_mask.to_numpy(bool)].sum() / counts.sum())

    @cached_property
    def _raw_text(self) -> pd.Series:
        cells = self._factorization[1]
        return (cells if isinstance(cells.dtype, pd.StringDtype) else cells.astype(object).map(str)).astype(TEXT_DTYPE)

    @cached_property
    def _trimmed_text(self) -> pd.Series:
        return self._raw_text.str.replace("[\\x00\ufeff\u200b]", "", regex=True).str.strip().str.lower()

    @cached_property
    def _is_zero_dash(self) -> pd.Series:
        """The accounting format shows 0 as a dash, beside a currency or with more padding than any number has."""
        text, is_padded = self._trimmed_text, self._raw_text.str.endswith("  ").astype(bool)
        is_dash = text.isin(DASHES)
        has_currency = text.str.fullmatch(rf"(?:[{CURRENCIES}]\s*[-–—]|[-–—]\s*[{CURRENCIES}])").astype(bool)
        return has_currency if (is_padded & ~is_dash).any() else has_currency | (is_padded & is_dash)

    @property
    def has_zero_dashes(self) -> bool:
        """Whether any cell is the accounting format's dash for 0."""
        return self.native_numbers is None and bool(self._is_zero_dash.any())

    @property
    def is_bare_dash(self) -> Booleans:
        """Mask of the cells that are a dash with no currency or padding to identify it as 0."""
        numbers = self.native_numbers
        if self.values.dtype.kind in "biuf" or (numbers is not None and not np.isnan(numbers).any()):
            return np.zeros(len(self.values), bool)
        is_bare = self._trimmed_text.isin(DASHES) & ~self._is_zero_dash
        return np.isin(self._factorization[0], np.flatnonzero(is_bare))

    @cached_property
    def distinct_text(self) -> pd.Series:
        """The distinct non-missing cells, trimmed and in lower case."""
        text = self._trimmed_text.mask(self._is_zero_dash, "0")
        return text if self.value_labels else text[~text.isin(NUMERIC_NA_TOKENS)]

    @cached_property
    def number_parser(self) -> NumberParser:
        """The parser of `distinct_text`."""
        # A reference to `self` would form a cycle, which would keep each chunk in memory until garbage collection.
        table, name = self.table, self.name
        return NumberParser(self.distinct_text, lambda *details: Column(table, name).build_entry_error(*details))

    @property
    def is_filled(self) -> Booleans:
        """Mask of the cells that are not missing when the column is read as numbers."""
        numbers = self.native_numbers
        return np.asarray(self.broadcast(True, False) if numbers is None else ~np.isnan(numbers))

    @property
    def has_only_yes_no(self) -> bool:
        """Whether every non-missing cell is a word or letter for yes or no."""
        if self.native_numbers is not None:
            return False
        return len(self.distinct_text) > 0 and bool(self.distinct_text.isin(YES_NO.keys()).all())

    @property
    def is_yes_no(self) -> bool:
        """Whether the column is boolean. One that holds only "F" is not: that is more likely to mean female."""
        return self.has_only_yes_no and not self.distinct_text.isin(["f"]).all()

    @cached_property
    def is_numeric(self) -> bool:
        """Whether at least half of the cells are numbers. `parse_numbers` then requires that all are."""
        if self.native_numbers is not None or self.is_yes_no or self.distinct_text.empty:
            return True
        return self._compute_share(self.number_parser.is_number) >= (1 if self.value_labels else 0.5)

    @cached_property
    def is_time_of_day(self) -> bool:
        """Whether every non-missing cell is a time such as 14:30."""
        if self.native_numbers is not None or self.values.dtype.kind == "M":
            return False
        return len(self.distinct_text) > 0 and bool(self.distinct_text.str.fullmatch(TIME_OF_DAY_PATTERN).all())

    @cached_property
    def is_date(self) -> bool:
        """Whether most cells are dates."""
        if self.values.dtype.kind == "M":
            return True
        if self.native_numbers is not None:  # a spreadsheet's date without its format, but not a total "to date"
            has_date_name = has_word(self.name, "date|datum") and not has_word(self.name, "to")
            numbers = pd.Series(self.native_numbers)
            return has_date_name and bool(numbers.dropna().between(*SERIAL_DATE_RANGE).mean() == 1)
        return len(self.distinct_text) > 0 and self._compute_share(self.distinct_text.str.fullmatch(DATE_PATTERN)) > 0.5

    @property
    def has_fractions(self) -> bool:
        """Whether any of the `native_numbers` is not an integer."""
        return self.native_numbers is not None and bool((self.native_numbers > np.floor(self.native_numbers)).any())

    @property
    def is_zero_padded(self) -> bool:
        """Whether the cells are all digits and some have leading zeros, as postal codes do."""
        if self.values.dtype.kind in "biuf" or self.has_fractions:
            return False
        return bool(self.distinct_text.str.match(r"0\d").any() and self.distinct_text.str.isdigit().all())

    @property
    def is_ordered(self) -> bool:
        """Whether the column is an ordered categorical, such as an ordered factor of R."""
        return isinstance(self.values.dtype, pd.CategoricalDtype) and bool(self.values.dtype.ordered)

    @property
    def unit(self) -> str:
        """The unit or currency symbol of the numbers, or an empty string."""
        return self.number_parser.unit if self.native_numbers is None else ""

    @property
    def decimal_mark(self) -> str | None:
        """The decimal mark, if the cells determine it unambiguously."""
        if self.native_numbers is not None:
            return "." if isinstance(self.values.dtype, pd.StringDtype) and self.has_fractions else None
        marks, numerals = self.number_parser.valid_marks, self.number_parser.numerals
        return marks[0] if len(marks) == 1 and numerals.str.contains(marks[0], regex=False).any() else None

    @property
    def label_keys(self) -> dict[str, str]:
        """`value_labels` with both codes and labels as category keys."""
        return {make_level_key(code): make_level_key(label) for code, label in self.value_labels.items()}

    def parse_yes_no(self) -> Floats:
        """Return 1 for yes, 0 for no and NaN for a missing cell. Shape (n,)."""
        return np.asarray(self.broadcast(self.distinct_text.map(YES_NO)))

    def parse_numbers(self, decimal: DecimalFormat, remedy: str) -> Floats:
        """Return the cells as numbers, with NaN for a missing cell. Shape (n,).

        Args:
            decimal: Selects the decimal mark where the cells are ambiguous.
            remedy: The last sentence of the error for a cell that is not a number.

        Raises:
            UsageError: If a cell is not a finite number, or is ambiguous.
        """
        if self.native_numbers is not None:
            numbers = self.native_numbers
        elif self.is_yes_no:
            numbers = self.parse_yes_no()
        elif self.value_labels and not self.is_numeric:
            numbers = Column(self.table.drop_labels(self.name), self.name).parse_numbers(decimal, remedy)
        else:
            numbers = self.broadcast(self.number_parser.parse(decimal, remedy))
        problem = "which is infinite or too large. Correct it, or leave the cell empty."
        self.reject_cells(np.abs(numbers) > MAX_MAGNITUDE, problem)
        return np.where(np.isnan(numbers), np.nan, numbers)  # R's NA is a signalling NaN, which causes warnings

    def parse_categories(self, missing_keys: Collection[str] = NA_TOKENS) -> Categories:
        """Return the cells as levels. A cell whose key is in `missing_keys` is missing.

        An ordered categorical keeps its order. Other levels are sorted numerically if all are numbers, or else by key.
        """
        cell_codes, distinct_cells = self._factorization
        spellings = [normalize_text(cell) if isinstance(cell, str) else cell for cell in distinct_cells.tolist()]
        cell_keys = [make_level_key(spelling) for spelling in spellings]
        labels: dict[str, object] = {}
        for index in np.argsort(-self._count_distinct_cells(), kind="stable"):
            if cell_keys[index] not in missing_keys:
                labels.setdefault(cell_keys[index], spellings[index])
        if self.is_ordered:
            keys = [key for key in dict.fromkeys(map(make_level_key, self.values.cat.categories)) if key in labels]
        else:
            keys = sorted(labels, key=float if all(map(is_number, labels)) else str)
        code_by_key = {key: code for code, key in enumerate(keys)}
        codes = np.array([*(code_by_key.get(key, -1) for key in cell_keys), -1])[cell_codes]
        return Categories(codes, keys, [labels[key] for key in keys])

    def find_level(self, levels: Categories, value: str) -> int:
        """Return the code among the column's `levels` of `value`, a label or a stored code, or raise `UsageError`."""
        key = make_level_key(value)
        key = key if key in levels.keys else self.label_keys.get(key, key)
        if key not in levels.keys:
            error = build_unknown_name_error("value", value, map(str, levels.labels[:50]))
            raise UsageError(f"{self.table.name}, column {self.name!r}: {error}")
        return levels.keys.index(key)


def _parse_literals(values: pd.Series) -> Floats | None:
    """Parse cells such as 12 and -0.5 with Arrow. Return None for other text, or if dots may separate thousands."""
    cells = pa.array(values)
    try:
        _cast_to_floats(cells[:PREVIEW_ROWS])  # a cast of the whole column is slow to fail
        numbers = _cast_to_floats(cells)
    except pa.ArrowInvalid:
        return None
    for tested_cells in (cells[:PREVIEW_ROWS], cells):
        dotted_cells = tested_cells.filter(pc.match_substring(tested_cells, "."))
        if not pc.all(pc.match_substring_regex(dotted_cells, f"^{AMBIGUOUS_NUMBER}$"), min_count=0).as_py():
            return numbers
    return None if len(dotted_cells) else numbers


def _cast_to_floats(cells: Any) -> Floats:
    is_blank = pc.or_(pc.equal(cells, ""), pc.equal(cells, "NA"))
    if pc.any(is_blank).as_py():
        cells = pc.if_else(is_blank, None, cells)
    return np.asarray(cells.cast(pa.float64()).to_numpy(zero_copy_only=False))


def infer_decimal_format(columns: Iterable[Column], explicit_mark: str | None, separator: str | None) -> DecimalFormat:
    """Return the decimal format of a table's `columns`, given `--decimal` as `explicit_mark` and its `separator`."""
    if explicit_mark not in (None, ".", ","):
        raise UsageError(f"--decimal must be . or , and not {explicit_mark!r}.")
    return DecimalFormat(explicit_mark, frozenset(filter(None, (column.decimal_mark for column in columns))), separator)


def is_zero_or_one(values: Floats) -> bool:
    """Return whether all `values` are 0, 1 or NaN."""
    return bool(((values == 0) | (values == 1) | np.isnan(values)).all())


def is_number(text: str) -> bool:
    """Return whether `text` is a decimal literal in lower case, such as "-1.5e3"."""
    return re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", text, re.ASCII) is not None


def is_negation(key: str, other_key: str) -> bool:
    """Return whether `key` negates `other_key`, as "not cured" does "cured" and "unexposed" does "exposed"."""
    pattern = rf"(no|not|non|un|without|never|did not)[ _-]?{re.escape(other_key)}"
    return (key, other_key) in (("n", "y"), ("f", "t")) or re.fullmatch(pattern, key) is not None


def make_level_key(value: object) -> str:
    """Return the key of the level `value`. It is equal for 2, "2.0", "2,0" and "002", and for "Bath" and "bath."."""
    text = re.sub(r"(?<=[^\W\d])\.$", "", normalize_key(value))
    if match := re.fullmatch(r"([+-]?\d+)[.,](\d{1,2}|\d{4,})", text, re.ASCII):
        return f"{match[1]}.{match[2]}".rstrip("0").rstrip(".")
    return (text.lstrip("0") or "0") if text.isascii() and text.isdigit() else text
