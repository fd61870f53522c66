"""Parse each candidate covariate as numbers or as categories, or find the reason to exclude it."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ctbench.contracts import Booleans, Floats, Integers, UsageError
from ctbench.tables.clusters import has_code_name
from ctbench.tables.columns import PREVIEW_ROWS, Categories, Column, is_zero_or_one
from ctbench.tables.dates import compute_calendar_field, parse_dates
from ctbench.tables.encoding import MISSING_LEVEL
from ctbench.tables.missing_codes import check_dashes
from ctbench.tables.number_parsing import DecimalFormat
from ctbench.tables.raw_table import normalize_key
from ctbench.tables.treatment import Treatment

EXCLUDED, OTHER_OUTCOME = "excluded", "another outcome"
FREE_TEXT = "an identifier or free text"
TREATMENT_COPY, OUTCOME_COPY = "a copy of the treatment", "a copy of the outcome"
INSTRUMENT_COPY = "a copy of the instrument"
MAX_DISTINCT_SHARE = 0.5  # a text column with more distinct values per row is free text, unless the user lists it
ROW_IDENTIFIER_NAME = re.compile(
    r"(.*[\W_])?([pu]?id|index|key|mrn|no|nr|number|row|rownames|record|subject|patient|usubjid)|unnamed: \d+|column 1"
)


@dataclass(frozen=True, eq=False)
class CovariateParser:
    """Parser for the candidate covariates of one table.

    Attributes:
        explicit_names: The covariates that the user listed by name. They are never excluded as identifiers.
        categorical_names: The columns to parse as categories even if they hold numbers.
        decimal: The table's decimal format.
        treatment: The treatment of each row.
        y: The outcomes. Shape (n,).
        is_original: Mask of the rows that are not duplicates.
    """

    explicit_names: Collection[str]
    categorical_names: Collection[str]
    decimal: DecimalFormat
    treatment: Treatment
    y: Floats
    is_original: Booleans

    def parse(self, columns: list[Column], omissions: Mapping[str, str], notes: list[str]) -> pd.DataFrame:
        """Return the usable `columns` as floats or categoricals. Append their types and the exclusions to `notes`.

        The exclusions end with `omissions`, the reason by column for those that the user's options leave out.

        Raises:
            UsageError: If no covariate is usable, or an explicit one is a copy of the treatment, instrument or outcome.
        """
        if not columns:
            raise UsageError("There are no covariates. Add a column besides the treatment and the outcome.")
        table_name, covariates, descriptions, exclusions = columns[0].table.name, {}, [], []
        for column in columns:
            values, reason = self._parse_column(column)
            if reason in (TREATMENT_COPY, INSTRUMENT_COPY, OUTCOME_COPY) and column.name in self.explicit_names:
                problem = f"cannot adjust for {column.name!r}, which is {reason}"
                raise UsageError(f"{table_name}: {problem}. Remove it from the covariates.")
            if reason:
                exclusions.append(f"{column.name} ({reason})")
            else:
                covariates[column.name] = build_categorical(values) if isinstance(values, Categories) else values
                descriptions.append(f"{column.name} ({_describe_type(column, values)})")
        exclusions += [f"{name} ({reason})" for name, reason in omissions.items()]
        if not covariates:
            raise UsageError(f"{table_name}: no usable covariate is left. Left out: {', '.join(exclusions)}.")
        notes.append(f"Covariates: {', '.join(descriptions)}.")
        if exclusions:
            notes.append(f"Left out: {', '.join(exclusions)}.")
        return pd.DataFrame(covariates, copy=False)

    def _parse_column(self, column: Column) -> tuple[Floats | Categories, str]:
        """Return the covariate's values, and the reason to exclude it or an empty string."""
        is_factor = column.values.dtype == "category" and not column.is_yes_no and not column.is_date
        is_categorical = column.name in self.categorical_names or is_factor
        if (column.is_date or column.is_time_of_day) and not is_categorical:
            days = parse_dates(column)
            values = days if column.is_date else compute_calendar_field(days, "hour")
            return values, self._find_redundancy(values)
        is_implicit = column.name not in self.explicit_names
        has_id_name = ROW_IDENTIFIER_NAME.fullmatch(normalize_key(column.name)) or re.search("[a-z]I[Dd]$", column.name)
        is_numeric = column.is_numeric and not is_categorical and not self._holds_codes(column)
        may_be_text_id = has_id_name and is_implicit and column.native_numbers is None
        if not is_numeric or (may_be_text_id and not column.number_parser.valid_marks):
            if is_implicit and column.distinct_count > max(PREVIEW_ROWS, MAX_DISTINCT_SHARE * len(self.y)):
                return np.empty(0), FREE_TEXT
            levels = column.parse_categories()
            filled_count = (levels.codes[self.is_original] >= 0).sum()
            if is_implicit and len(levels.keys) > max(20, MAX_DISTINCT_SHARE * filled_count):
                return levels, FREE_TEXT
            if not is_numeric:
                return levels, self._find_redundancy(np.where(levels.codes < 0, np.nan, levels.codes))
        values = column.parse_numbers(self.decimal, "Correct it, or name the column in --categorical or --exclude.")
        check_dashes(column)
        originals = values[self.is_original]
        may_be_id = is_implicit and (originals == originals.round()).all()
        is_consecutive = may_be_id and np.ptp(originals) < 1.5 * len(originals)
        if may_be_id and (has_id_name or is_consecutive) and len(np.unique(originals)) == len(originals):
            return values, "an identifier"
        return values, self._find_redundancy(values)

    def _holds_codes(self, column: Column) -> bool:
        """Return whether a column of numbers is categorical.

        It is if it has repeated integers and a name such as "site". It also is if it has leading zeros, unless they
        only pad many small numbers, such as ages, to two digits.
        """
        may_be_site = has_code_name(column.name) and not column.has_fractions
        if may_be_site and 2 < column.distinct_count < self.is_original.sum():
            return True
        return column.is_zero_padded and (column.distinct_text.str.len().max() > 2 or len(column.distinct_text) <= 20)

    def _find_redundancy(self, values: Floats) -> str:
        """Return the reason why `values` add no information, or an empty string."""
        treatment = self.treatment
        if np.isnan(values).all():
            return "empty"
        if len(pd.unique(values[:PREVIEW_ROWS])) == 1 and len(pd.unique(values)) == 1:
            return "a constant"
        if _is_linear_copy(values, treatment.dose) if treatment.dose is not None else _is_recoding(values, treatment.t):
            return TREATMENT_COPY
        if treatment.instrument is not None and _is_recoding(values, treatment.instrument):
            return INSTRUMENT_COPY
        return OUTCOME_COPY if _is_linear_copy(values, self.y) else ""


def _is_recoding(values: Floats, codes: Integers) -> bool:
    """Return whether `values` (n) are a function of `codes` (n), which take every value from 0 to their largest."""
    code_count = codes.max() + 1
    if len(pd.unique(values[:PREVIEW_ROWS])) > code_count:
        return False
    value_codes, distinct_values = pd.factorize(values, use_na_sentinel=False)
    return bool(len(pd.unique(codes * len(distinct_values) + value_codes)) == code_count)


def _is_linear_copy(values: Floats, target: Floats) -> bool:
    is_observed = ~np.isnan(values) & ~np.isnan(target)
    values, target = values[is_observed], target[is_observed]
    can_correlate = len(target) >= 20 and np.ptp(values) > 0 and np.ptp(target) > 0
    return bool(can_correlate and abs(np.corrcoef(values, target)[0, 1]) > 1 - 1e-6)


def build_categorical(levels: Categories) -> Any:
    """Return `levels` as a pandas categorical of level keys, whose first category is `MISSING_LEVEL`."""
    return pd.Categorical.from_codes(levels.codes + 1, [MISSING_LEVEL, *levels.keys])


def _describe_type(column: Column, values: Floats | Categories) -> str:
    if isinstance(values, Categories):
        description, is_missing, suffix = f"category, {len(values.keys):,} levels", values.codes < 0, ""
    else:
        is_missing, suffix = np.isnan(values), ", with a dash for 0" if column.has_zero_dashes else ""
        description = "yes/no" if is_zero_or_one(values) else "number"
        description = "date" if column.is_date else "time of day" if column.is_time_of_day else description
    return description + (f", {is_missing.sum():,} missing" if is_missing.any() else "") + suffix
