"""The format of a training table's covariates, which a model stores in order to parse new rows in the same way.

The field names of both classes are keys in the header of a model file, so they must not change.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ctbench.contracts import Booleans
from ctbench.tables.columns import Column, is_zero_or_one, make_level_key
from ctbench.tables.dates import detect_day_first
from ctbench.tables.encoding import MAX_ENCODED_LEVELS, MISSING_LEVEL, Encoder


@dataclass(frozen=True)
class ColumnSchema:
    """The format of one covariate in the training table.

    Attributes:
        missing_share: The proportion of missing cells.
        missing: The column's `--missing` codes.
        bounds: The minimum and maximum of a number or a date.
        unit: The unit or currency symbol of a number.
        is_zero_one: Whether every value was 0 or 1.
        is_yes_no: Whether the values were words for yes and no.
        dash_is_zero: Whether a dash meant 0, as in accounting format.
        labels: The value label of each code, by the code's key.
        spellings: The table's spelling of each level, or of no and yes, by key.
        source: The column from which the covariate is derived, if that has another name.
        derivation: How the covariate is computed from its column: "date", "hour", "weekday", "month", or "level" for a
            lookup in `level_scores`. Empty if it is not derived.
        day_first: Whether dates had the day before the month, or None if their format has no such ambiguity.
        level_scores: The balancing score of each level of `source`, by key.
        is_optional: Whether new rows may omit the column.
    """

    missing_share: float = 1.0
    missing: Sequence[str] = ()
    bounds: Sequence[float] = ()
    unit: str = ""
    is_zero_one: bool = False
    is_yes_no: bool = False
    dash_is_zero: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    spellings: Mapping[str, str] = field(default_factory=dict)
    source: str = ""
    derivation: str = ""
    day_first: bool | None = None
    level_scores: Mapping[str, float] = field(default_factory=dict)
    is_optional: bool = False

    @classmethod
    def from_column(
        cls, column: Column, values: pd.Series, missing_codes: Sequence[str], display_labels: Mapping[object, object]
    ) -> Self:
        """Return the schema of a covariate.

        Args:
            column: The raw column.
            values: Its parsed values: floats, or a categorical of level keys.
            missing_codes: Its `--missing` codes.
            display_labels: The result of `find_display_labels`.
        """
        labels = {make_level_key(code): label for code, label in column.value_labels.items()}
        spellings = {make_level_key(value): str(label) for value, label in display_labels.items()}
        if values.dtype != float:
            counts = values.value_counts().sort_index(key=lambda levels: levels.astype(str))
            frequent_levels = counts.sort_values(ascending=False, kind="stable").index[:MAX_ENCODED_LEVELS]
            spellings = {level: spellings[level] for level in frequent_levels if level in spellings}
            return cls(float((values == MISSING_LEVEL).mean()), missing_codes, labels=labels, spellings=spellings)
        missing_share, bounds = float(values.isna().mean()), (float(values.min()), float(values.max()))
        if column.is_date:
            return cls(missing_share, missing_codes, bounds, derivation="date", day_first=detect_day_first(column))
        if column.is_time_of_day:
            return cls(missing_share, missing_codes, derivation="hour")
        return cls(
            missing_share,
            missing_codes,
            bounds,
            column.unit,
            is_zero_one=is_zero_or_one(values.to_numpy()),
            is_yes_no=column.is_yes_no,
            dash_is_zero=column.has_zero_dashes,
            labels=labels,
            spellings=spellings if column.is_yes_no else {},
        )


@dataclass(frozen=True)
class TableSchema:
    """The format of a training table. It is empty in a model file from ctbench 0.1.0.

    Attributes:
        decimal: The table's decimal mark, if it had a single one.
        columns: The schema of each covariate, and of each column from which one is derived.
    """

    decimal: str | None = None
    columns: Mapping[str, ColumnSchema] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """Return the schema whose `fields` a model file stores."""
        return cls(
            fields.get("decimal"), {name: ColumnSchema(**entry) for name, entry in fields.get("columns", {}).items()}
        )

    def get_column(self, name: str) -> ColumnSchema:
        """Return the schema of the covariate `name`, or the default schema if none is stored."""
        return self.columns.get(name) or ColumnSchema()

    def get_source(self, name: str) -> str:
        """Return the user's column from which the covariate `name` is read."""
        return self.get_column(name).source or name

    def get_derivation(self, name: str) -> str:
        """Return how the covariate `name` is derived, or an empty string if it is not."""
        return self.get_column(name).derivation

    def list_required_columns(self, encoder: Encoder) -> list[str]:
        """Return the user's columns that new rows must have for `encoder`."""
        sources = dict.fromkeys(map(self.get_source, encoder.order))
        return [name for name in sources if not self.get_column(name).is_optional]

    def drop_unused_levels(self, encoder: Encoder) -> Self:
        """Return the schema without the spellings and value labels of levels that `encoder` and the scores lack."""
        used_keys = {name: set(keys) for name, keys in encoder.levels.items()}
        for column in self.columns.values():
            if column.derivation == "level" and column.source not in encoder.medians:
                used_keys.setdefault(column.source, set()).update(column.level_scores)
        columns = dict(self.columns)
        for name in used_keys.keys() & columns.keys():
            column, keys = columns[name], used_keys[name]
            columns[name] = replace(
                column,
                spellings={key: spelling for key, spelling in column.spellings.items() if key in keys},
                labels={code: label for code, label in column.labels.items() if make_level_key(label) in keys},
            )
        return replace(self, columns=columns)

    def find_score_columns(self, encoder: Encoder) -> Booleans:
        """Return a mask of the columns of `encoder` that hold balancing scores, which describe levels and not rows."""
        return np.array([self.get_derivation(column.covariate) == "level" for column in encoder.columns])


def find_display_labels(column: Column, values: pd.Series) -> dict[object, object]:
    """Return how `column` spells its parsed `values`: each level's key, or 0 and 1. Empty for other numbers."""
    if values.dtype != float:
        levels = column.parse_categories()
        return dict(zip(levels.keys, levels.labels, strict=True))
    if not is_zero_or_one(values.to_numpy()):
        return {}
    first_occurrences = values.reset_index(drop=True).dropna().drop_duplicates()
    return {value: str(column.values.iloc[index]).strip() for index, value in first_occurrences.items()}
