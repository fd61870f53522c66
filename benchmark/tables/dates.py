"""Parse dates and times of day as numbers of days, and derive calendar fields from them."""

from typing import Any

import numpy as np
import pandas as pd

from ctbench.contracts import Floats, Integers
from ctbench.tables.columns import Column
from ctbench.tables.encoding import MISSING_LEVEL

EPOCH = pd.Timestamp("1970-01-01", tz="UTC")
SERIAL_EPOCH = 25_569  # 1970-01-01 as a spreadsheet's serial day number
DAY_AND_MONTH = r"^(\d\d?)([-/.])(\d\d?)[-/.]\d"  # in either order
FIRST_PLACEHOLDER_DAY = 2_932_532  # 9999-01-01: databases use dates in that year for "no date"
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MIN_DAYS_FOR_WEEKDAY, MIN_DAYS_FOR_MONTH = 14, 730  # two cycles, which are needed to separate a cycle from a trend


def parse_dates(column: Column, day_first: bool | None = None) -> Floats:
    """Return days since 1970-01-01 in UTC, with NaN for a missing cell. Shape (n,).

    Args:
        column: A column of dates, timestamps or times of day.
        day_first: Whether the day precedes the month, for a column in which no cell determines that.

    Raises:
        UsageError: If a cell is not a date, or the order of day and month is ambiguous.
    """
    if column.values.dtype.kind == "M":
        days = _count_days(pd.to_datetime(column.values, utc=True))
    elif column.native_numbers is not None:
        days = column.native_numbers - SERIAL_EPOCH
    else:
        days = _parse_date_text(column, bool(detect_day_first(column, day_first)))
    return np.where(days >= FIRST_PLACEHOLDER_DAY, np.nan, days)


def _parse_date_text(column: Column, day_first: bool) -> Floats:
    text = column.distinct_text.str.upper()
    text = text.str.replace(r"^(\d\d[A-Z]{3}\d+):", r"\1 ", regex=True)  # SAS's 01MAR2025:10:30
    days = np.empty(len(text))
    # With dayfirst, pandas would also swap the fields of 2025-03-01.
    has_year_last = text.str.match(DAY_AND_MONTH).to_numpy(bool)
    for mask, is_day_first in ((has_year_last, day_first), (~has_year_last, False)):
        days[mask] = _count_days(pd.to_datetime(text[mask], "coerce", is_day_first, utc=True, format="mixed"))
    if (is_invalid := np.isnan(days)).any():
        problem = "which is not a date. Write it as YYYY-MM-DD, or name it in --missing or the column in --exclude."
        raise column.build_entry_error(text.index[is_invalid.argmax()], problem)
    return np.asarray(column.broadcast(days))


def detect_day_first(column: Column, default: bool | None = None) -> bool | None:
    """Return whether dates such as 01/02/2024 in `column` have the day first, or None if it has no such dates.

    Raises:
        UsageError: If the cells contradict each other, or if none determines the order and `default` is None.
    """
    if column.values.dtype.kind == "M" or column.native_numbers is not None:
        return None
    fields = column.distinct_text[column.distinct_text.str.match(DAY_AND_MONTH)].str.extract(DAY_AND_MONTH)
    if fields.empty:
        return None
    first_fields, second_fields = fields[0].astype(int), fields[2].astype(int)
    if first_fields.max() > 12 and second_fields.max() > 12:
        problem = "but other cells have the day first. Write all dates as YYYY-MM-DD."
        raise column.build_entry_error(second_fields.idxmax(), problem)
    if max(first_fields.max(), second_fields.max()) > 12:
        return bool(first_fields.max() > 12)
    if (fields[1] == ".").all():
        return True
    if default is None and (is_ambiguous := first_fields != second_fields).any():
        problem = "which could have the day or the month first. Write dates as YYYY-MM-DD, or --exclude the column."
        raise column.build_entry_error(is_ambiguous.idxmax(), problem)
    return default


def _count_days(timestamps: pd.Series) -> Floats:
    return np.asarray(((timestamps - EPOCH) / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan))


def select_calendar_fields(days: Floats) -> list[str]:
    """Return the calendar fields that vary among `days`, and whose cycles the range of `days` covers."""
    span, hours = np.nanmax(days) - np.nanmin(days), compute_calendar_field(days, "hour")
    is_selected = {
        "weekday": span >= MIN_DAYS_FOR_WEEKDAY and np.nanstd(np.floor(days) % 7) > 0,
        "hour": span >= 1 and np.nanstd(hours) > 0,
        "month": span >= MIN_DAYS_FOR_MONTH,
    }
    return [field for field in is_selected if is_selected[field]]


def compute_calendar_field(days: Floats, field: str) -> Any:
    """Return one `field` of `days`: "weekday" as a categorical, or "hour" or "month" as floats. Shape (n,)."""
    if field == "hour":
        return np.round(days * 86_400) % 86_400 / 3_600
    if field == "month":
        return pd.to_datetime(np.floor(days), unit="D").month.to_numpy(float)
    codes = np.nan_to_num((np.floor(days) + 3) % 7 + 1).astype(int)  # 1970-01-01 was a Thursday
    return pd.Categorical.from_codes(codes, [MISSING_LEVEL, *map(str.lower, WEEKDAYS)])


def factorize_days(days: Floats) -> tuple[Integers, list[str]]:
    """Return a code for the calendar day of each of `days`, with −1 for a missing one, and each code's key."""
    codes, distinct_days = pd.factorize(np.floor(days), sort=True)
    return codes, [format_date(day) for day in distinct_days]


def format_date(days: float) -> str:
    """Return `days` since 1970-01-01 as an ISO date, followed by the time unless that is midnight."""
    timestamp = np.datetime64(round(days * 86_400), "s")
    return str(timestamp).removesuffix("T00:00:00").replace("T", " ")
