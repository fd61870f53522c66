"""Parse new rows for a fitted model with its training schema, and reject columns that are inconsistent with it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ctbench.contracts import Floats, Integers, UsageError
from ctbench.contracts.errors import format_count
from ctbench.tables.columns import Column, infer_decimal_format, make_level_key
from ctbench.tables.dates import compute_calendar_field, factorize_days, format_date, parse_dates
from ctbench.tables.encoding import MISSING_LEVEL, POOLED_LEVEL, Encoder
from ctbench.tables.missing_codes import MULTI_DIGIT_CODES, NO_CODE, group_codes_by_column, is_outlying_code, mask_codes
from ctbench.tables.number_parsing import PERCENT, DecimalFormat, is_same_unit
from ctbench.tables.raw_table import RawTable
from ctbench.tables.schema import ColumnSchema, TableSchema

EMPTY_COLUMN_ALPHA = 1e-6  # an empty column is rejected if it is less probable than this at the training missing rate
MIN_UNKNOWN_LEVEL_ROWS = 20  # so many rows, none with a known level, indicate that a category is coded differently
EXTRAPOLATE_HINT = "To predict anyway, pass --extrapolate."


@dataclass
class ColumnStatistics:
    """Running counts of one covariate's cells over all chunks.

    Attributes:
        filled_count: Cells that are not missing.
        unseen_count: Cells with an unknown level, or outside the training range.
        extreme_count: Cells far outside the training range.
        example: One such cell, quoted for a message.
        unit: The first unit found in the cells.
    """

    filled_count: int = 0
    unseen_count: int = 0
    extreme_count: int = 0
    example: str = ""
    unit: str = ""


@dataclass
class NewRowParser:
    """Parser for the rows that a model predicts. Call `parse_chunk` for every chunk, and then `check_columns`.

    Attributes:
        encoder: The model's encoder.
        schema: The schema of the model's training table.
        decimal_mark: The value of `--decimal`.
        missing_entries: The values of `--missing`.
        extrapolate: Whether values inconsistent with the training table are accepted.
    """

    encoder: Encoder
    schema: TableSchema
    decimal_mark: str | None = None
    missing_entries: Sequence[object] = ()
    extrapolate: bool = False
    _table_name: str = field(init=False, default="")
    _row_count: int = field(init=False, default=0)
    _observed_marks: frozenset[str] = field(init=False, default=frozenset())
    _statistics: dict[str, ColumnStatistics] = field(init=False, default_factory=lambda: defaultdict(ColumnStatistics))

    def parse_chunk(self, chunk: RawTable) -> pd.DataFrame:
        """Return the covariates of `chunk`, typed for `Encoder.encode`.

        Raises:
            UsageError: If a required column is absent, or a cell is invalid.
        """
        required_names = self.schema.list_required_columns(self.encoder)
        optional_names = sorted(set(map(self.schema.get_source, self.encoder.order)) - set(required_names))
        chunk_names = {
            name: chunk.resolve_name(name) for name in (*required_names, *filter(chunk.has_column, optional_names))
        }
        if chunk.frame.empty:
            raise UsageError(f"{chunk.name} has no rows.")
        self._table_name, self._row_count = chunk.name, self._row_count + len(chunk.frame)
        codes = group_codes_by_column(chunk, self.missing_entries, list(chunk_names.values()))
        for name, chunk_name in chunk_names.items():
            codes[chunk_name] += self.schema.get_column(name).missing
        chunk, _ = mask_codes(chunk, codes)
        columns = {name: self._build_column(chunk, name, chunk_name) for name, chunk_name in chunk_names.items()}
        direct_names = [name for name in self.encoder.order if not self.schema.get_derivation(name)]
        numeric_columns = [columns[name] for name in direct_names if name in self.encoder.medians]
        decimal = self._update_decimal_format(numeric_columns, chunk.separator)
        covariates = self._compute_derived_covariates(columns, len(chunk.frame))
        for name in direct_names:
            column, schema, statistics = columns[name], self.schema.get_column(name), self._statistics[name]
            if name in self.encoder.levels:
                covariates[name] = _parse_levels(column, self.encoder.levels[name], statistics)
                continue
            covariates[name] = _parse_numbers(column, schema, decimal, statistics)
            if schema.bounds and not self.extrapolate and NO_CODE not in codes[column.name]:
                _check_coding(column, covariates[name], schema)
        return pd.DataFrame(covariates, copy=False)

    def check_columns(self) -> list[str]:
        """Compare each column, over all chunks, with the training table, and return warnings for minor differences.

        Raises:
            UsageError: If a column is inconsistent with the training table, unless `extrapolate` is set.
        """
        warnings = []
        for name, statistics in self._statistics.items():
            mismatch = self._describe_mismatch(name, statistics)
            if mismatch and not self.extrapolate:
                raise UsageError(f"{self._table_name}: column {name!r} {mismatch} {EXTRAPOLATE_HINT}")
            if description := mismatch or self._describe_shift(name, statistics):
                warnings.append(f"{self._table_name}: column {name!r} {description}")
        return warnings

    def _compute_derived_covariates(self, columns: Mapping[str, Column], row_count: int) -> dict[str, Any]:
        """Return the covariates that are computed from dates and from levels. An unseen level's scores are missing."""
        days: dict[str, Floats] = {}
        for name, column in columns.items():
            if self.schema.get_derivation(name):
                days[name] = _parse_days(column, self.schema.get_column(name), self._statistics[name])
        levels: dict[str, tuple[Integers, list[str]]] = {}
        covariates = {}
        for name in self.encoder.order:
            schema, source = self.schema.get_column(name), self.schema.get_source(name)
            if schema.derivation == "date":  # a trend is not extrapolated
                covariates[name] = np.clip(days[source], schema.bounds[0], schema.bounds[1])
            elif schema.derivation == "level" and source not in columns:
                covariates[name] = np.full(row_count, np.nan)
            elif schema.derivation == "level":
                if source not in levels:
                    levels[source] = _factorize_levels(columns[source], days.get(source))
                codes, keys = levels[source]
                covariates[name] = np.array([schema.level_scores.get(key, np.nan) for key in (*keys, MISSING_LEVEL)])[
                    codes
                ]
            elif schema.derivation:
                covariates[name] = compute_calendar_field(days[source], schema.derivation)
        return covariates

    def _update_decimal_format(self, columns: list[Column], separator: str | None) -> DecimalFormat:
        """Use the training table's decimal mark, unless `--decimal` or the cells read so far contradict it."""
        self._observed_marks |= infer_decimal_format(columns, self.decimal_mark, separator).observed_marks
        training_mark = self.schema.decimal if self._observed_marks <= {self.schema.decimal} else None
        return DecimalFormat(self.decimal_mark or training_mark, self._observed_marks, separator)

    def _build_column(self, chunk: RawTable, name: str, chunk_name: str) -> Column:
        """Return the column as value labels if the model was fitted on labels, and as codes otherwise."""
        schema = self.schema.get_column(name)
        labels = {make_level_key(code): label for code, label in chunk.value_labels.get(chunk_name, {}).items()}
        if not (labels or schema.labels):
            return Column(chunk, chunk_name)
        has_known_label = any(make_level_key(label) in self.encoder.levels.get(name, []) for label in labels.values())
        if labels and not (schema.labels or schema.is_yes_no or has_known_label):
            return Column(chunk.drop_labels(chunk_name), chunk_name)
        values = chunk.frame[chunk_name].dropna().unique().tolist()
        if not labels and set(map(make_level_key, values)) <= set(map(make_level_key, schema.labels.values())):
            return Column(chunk, chunk_name)
        label_by_value = {value: (labels or schema.labels).get(make_level_key(value), str(value)) for value in values}
        cells = chunk.frame[chunk_name].astype(object).map(label_by_value).astype(object)
        return Column(replace(chunk.assign_columns({chunk_name: cells}), value_labels={}), chunk_name)

    def _describe_mismatch(self, name: str, statistics: ColumnStatistics) -> str | None:
        """Describe a difference that suggests another variable, unit or coding than in the training table."""
        schema, example, filled_count = self.schema.get_column(name), statistics.example, statistics.filled_count
        if not filled_count and schema.missing_share**self._row_count < EMPTY_COLUMN_ALPHA:
            return f"is empty in every row, but was filled in {1 - schema.missing_share:.0%} when fitting. Fill it in."
        if 2 * statistics.extreme_count > filled_count:
            advice = "Check its unit and its decimal mark."
            return f"is far out of range, with values such as {example}: {_describe_range(schema)}. {advice}"
        has_no_known_level = statistics.unseen_count == filled_count >= MIN_UNKNOWN_LEVEL_ROWS
        if name in self.encoder.levels and schema.spellings and has_no_known_level:
            known_levels = ", ".join(list(schema.spellings.values())[:5])
            return f"has values such as {example}, and none that it had when fitting ({known_levels}). Recode it."
        return None

    def _describe_shift(self, name: str, statistics: ColumnStatistics) -> str | None:
        """Describe a minor difference from the training table."""
        schema, example = self.schema.get_column(name), statistics.example
        rows = format_count(statistics.extreme_count or statistics.unseen_count, "row")
        if name in self.encoder.levels and statistics.unseen_count:
            return f"has a value that was unseen or rare when fitting, such as {example}, in {rows}."
        if schema.derivation == "date" and statistics.unseen_count:
            date_range = " to ".join(map(format_date, schema.bounds))
            return f"is outside the fitted dates ({date_range}) in {rows}, which are clipped to that range."
        if statistics.extreme_count or 2 * statistics.unseen_count > statistics.filled_count:
            return f"is out of range in {rows}, with values such as {example}: {_describe_range(schema)}."
        if statistics.unit not in ("", PERCENT) and name in self.schema.columns and not schema.unit:
            return f"is in {statistics.unit}, and named no unit when fitting. Check that the unit is the same."
        return None


def _describe_range(schema: ColumnSchema) -> str:
    low, high = np.multiply(schema.bounds, 100 if schema.unit == PERCENT else 1)
    return f"it ran from {low:.6g} to {high:.6g} {schema.unit}".strip() + " when fitting"


def _parse_days(column: Column, schema: ColumnSchema, statistics: ColumnStatistics) -> Floats:
    if not (column.is_date if schema.derivation == "date" else column.is_time_of_day):
        type_name = "date" if schema.derivation == "date" else "time of day"
        column.reject_cells(column.is_filled, f"but it was a {type_name} when fitting. Write it as one.")
    days = parse_dates(column, schema.day_first)
    statistics.filled_count += int((~np.isnan(days)).sum())
    if schema.bounds:
        statistics.unseen_count += int(((days < schema.bounds[0]) | (days > schema.bounds[1])).sum())
    return days


def _factorize_levels(column: Column, days: Floats | None) -> tuple[Integers, list[str]]:
    """Return each row's code, with −1 for a missing cell, and each code's key. A date's level is its calendar day."""
    if days is not None:
        return factorize_days(days)
    levels = column.parse_categories()
    return levels.codes, levels.keys


def _parse_levels(column: Column, known_keys: list[str], statistics: ColumnStatistics) -> Any:
    levels = column.parse_categories()
    counts = np.bincount(levels.codes[levels.codes >= 0])
    statistics.filled_count += int(counts.sum())
    if POOLED_LEVEL in known_keys:
        keys = np.array(
            [key if key in known_keys else POOLED_LEVEL for key in (*levels.keys, MISSING_LEVEL)], dtype=object
        )
        return pd.Categorical(keys[levels.codes])
    stored_keys = {make_level_key(key): key for key in known_keys}  # keys in model format 1 have leading zeros
    unknown_codes = [code for code, key in enumerate(levels.keys) if key not in stored_keys]
    statistics.unseen_count += int(counts[unknown_codes].sum())
    if unknown_codes and not statistics.example:
        statistics.example = repr(str(levels.labels[unknown_codes[0]])[:60])
    return pd.Categorical.from_codes(
        levels.codes + 1, [MISSING_LEVEL, *(stored_keys.get(key, key) for key in levels.keys)]
    )


def _parse_numbers(
    column: Column, schema: ColumnSchema, decimal: DecimalFormat, statistics: ColumnStatistics
) -> Floats:
    if schema.is_yes_no and column.has_only_yes_no:
        values = column.parse_yes_no()
    else:
        values = column.parse_numbers(decimal, "It was a number when fitting.")
    if schema.dash_is_zero:
        values = np.where(column.is_bare_dash, 0, values)
    statistics.filled_count += int((~np.isnan(values)).sum())
    statistics.unit = statistics.unit or column.unit
    if not schema.bounds or np.isnan(values).all():
        return values
    _check_unit(column, values, schema)
    low, high = schema.bounds
    is_unseen = (values < low) | (values > high)
    is_extreme = (values < 2 * low - high) | (values > 2 * high - low) | ((values > 0) & (values < low / 10))
    if (is_extreme.any() and not statistics.extreme_count) or (is_unseen.any() and not statistics.unseen_count):
        index = (is_extreme if is_extreme.any() else is_unseen).argmax()
        statistics.example = repr(str(column.values.iloc[index]).strip())
    statistics.unseen_count += int(is_unseen.sum())
    statistics.extreme_count += int(is_extreme.sum())
    return values


def _check_unit(column: Column, values: Floats, schema: ColumnSchema) -> None:
    """Reject another unit. A spreadsheet stores 25% as 0.25, so plain numbers match percentages of the same range."""
    is_nonzero = np.nan_to_num(values).astype(bool)
    if is_same_unit(column.unit, schema.unit) or not is_nonzero.any():
        return
    if column.unit and schema.unit:
        raise column.build_error(is_nonzero, f"in {column.unit}, but it was in {schema.unit} when fitting. Convert it.")
    if PERCENT in (column.unit, schema.unit) and not schema.bounds[0] <= np.nanmedian(values) <= schema.bounds[1]:
        advice = "Write it with its percent sign." if schema.unit else "Write it as it was, with no percent sign."
        raise column.build_error(is_nonzero, f"but {_describe_range(schema)}. {advice}")


def _check_coding(column: Column, values: Floats, schema: ColumnSchema) -> None:
    """Reject an undeclared missing-value code, and another coding of a column that was binary."""
    is_code = is_outlying_code(values, *schema.bounds)
    is_code[is_code] = np.isin(values[is_code], MULTI_DIGIT_CODES)
    if is_code.any():
        advice = f"Pass --missing {values[is_code][0]:.10g}, or --missing {NO_CODE} if it is a real value."
        raise column.build_error(is_code, f"which looks like a code for missing: {_describe_range(schema)}. {advice}")
    if schema.is_zero_one:
        problem = f"but it was only 0 or 1, or no or yes, when fitting. Recode it. {EXTRAPOLATE_HINT}"
        column.reject_cells((values < 0) | (values > 1), problem)
