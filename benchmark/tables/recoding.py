"""Apply the options that change cells: missing-value codes, binary outcomes in words, and constant propensities."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ctbench.contracts import Booleans, Integers, UsageError
from ctbench.tables.arms import label_blank_control
from ctbench.tables.censoring import NO_EVENT, blank_competing_events, check_event_coding
from ctbench.tables.columns import NUMERIC_NA_TOKENS, Column, is_negation, is_number
from ctbench.tables.missing_codes import group_codes_by_column, mask_codes
from ctbench.tables.options import TableOptions
from ctbench.tables.raw_table import RawTable, normalize_key

FAVOURABLE_WORDS = (
    r"alive|living|surviv\w+|lived|success\w*|pass(ed)?|cured?|recover\w+|improved|better|good|healthy|remission|"
    r"retained|stayed|won|win|censored"
)
ADVERSE_WORDS = r"dead|died|death|deceased|fail\w*|relapsed?|worse\w*|bad|poor|sick|ill|churn(ed)?|left|lost|loss|event"
NO_YES_PAIRS = {("negative", "positive"), ("neg", "pos"), ("absent", "present"), ("nein", "ja"), ("non", "oui")}


@dataclass(frozen=True, eq=False)
class RecodedTable:
    """A table after recoding, and before any column is parsed for its role.

    Attributes:
        table: The recoded cells.
        options: The user's options, in which the outcome, event, instrument and propensity are column names of `table`.
        missing_codes: The `--missing` codes of each column.
        positive_label: The outcome's label that was recoded as 1, if the outcome was in words.
        event_label: The same for the event column.
        notes: Sentences that report the recoding.
        is_blank_outcome: Mask of the outcomes that were missing before `missing_codes` were applied.
        is_blank_arm: The same mask for the treatment.
        instrument_level: The VALUE of `--instrument COL=VALUE`, or None.
        raw_events: The table of the event column alone, before it was recoded as 0 and 1, or None.
    """

    table: RawTable
    options: TableOptions
    missing_codes: Mapping[str, list[str]]
    positive_label: str | None
    event_label: str | None
    notes: list[str]
    is_blank_outcome: Booleans
    is_blank_arm: Booleans
    instrument_level: str | None = None
    raw_events: RawTable | None = None

    def take(self, rows: Integers) -> Self:
        """Return the rows at the indices `rows`."""
        table = replace(self.table, frame=self.table.frame.iloc[rows])
        is_blank_outcome, is_blank_arm = self.is_blank_outcome[rows], self.is_blank_arm[rows]
        raw_events = self.raw_events and replace(self.raw_events, frame=self.raw_events.frame.iloc[rows])
        return replace(
            self, table=table, is_blank_outcome=is_blank_outcome, is_blank_arm=is_blank_arm, raw_events=raw_events
        )


def recode_table(table: RawTable, options: TableOptions) -> RecodedTable:
    """Return `table` with the recodings that `options` request or imply."""
    treatment = table.resolve_name(options.treatment)  # first, so that a misspelt treatment is the first error
    is_blank_outcome = ~Column(table, split_column_option(table, options.outcome)[0]).is_filled
    table = label_blank_control(table, treatment, options.control)
    arms = Column(table, treatment)
    is_blank_arm = ~arms.is_filled if options.dose else arms.parse_categories(missing_keys={""}).codes < 0
    codes = group_codes_by_column(table, options.missing, table.unique_names)
    table, counts = mask_codes(table, codes)
    notes = []
    if counts:
        notes.append(f"Coded as missing: {', '.join(f'{count:,} in {name}' for name, count in counts.items())}.")

    table, outcome, positive_label = _recode_binary(table, options.outcome, "--outcome", is_adverse=options.minimize)
    options, event_label, raw_events, instrument_level = replace(options, outcome=outcome), None, None, None
    if options.instrument is not None:
        instrument, instrument_level = split_column_option(table, options.instrument)
        options = replace(options, instrument=instrument)
    if options.event is not None and normalize_key(options.event) != NO_EVENT:
        event, event_value = split_column_option(table, options.event)
        raw_events = replace(table, frame=table.frame[[event]])
        table = blank_competing_events(table, event, event_value, options.competing_event)
        table, event, event_label = _recode_binary(table, options.event, "--event", is_adverse=True)
        options = replace(options, event=event)
        if event_label:
            notes.append(f"Event: {event} is {event_label}.")
        else:
            check_event_coding(Column(table, event))
    table, options = _add_constant_propensities(table, options)
    return RecodedTable(
        table,
        options,
        codes,
        positive_label,
        event_label,
        notes,
        is_blank_outcome,
        is_blank_arm,
        instrument_level,
        raw_events,
    )


def split_column_option(table: RawTable, argument: str) -> tuple[str, str | None]:
    """Return the column and the value of an `argument` of the form COL or COL=VALUE."""
    name, equals_sign, value = str(argument).partition("=")
    has_value = equals_sign and not table.has_column(argument)
    return (table.resolve_name(name), value) if has_value else (table.resolve_name(argument), None)


def _recode_binary(
    table: RawTable, argument: str, option: str, *, is_adverse: bool
) -> tuple[RawTable, str, str | None]:
    """Recode a column of words as 0 and 1. Return the table, the column's name, and the label that became 1, if any.

    Of a favourable and an adverse label, the adverse one becomes 1 if `is_adverse`. So "alive" is the preferred outcome
    both with and without `--minimize`.
    """
    name, value = split_column_option(table, argument)
    column = Column(table, name)
    if value is None and (column.is_numeric or len(column.distinct_text) > 100):
        return table, name, None
    levels = column.parse_categories(NUMERIC_NA_TOKENS - {"none"})
    if value is not None:
        positive_code = column.find_level(levels, value)
    elif len(levels.keys) != 2:
        return table, name, None
    elif (inferred_code := _infer_positive_code(levels.keys, is_adverse)) is not None:
        positive_code = inferred_code
    elif column.is_ordered:
        positive_code = 1
    elif column.value_labels:
        return table, name, None  # the stored codes serve as numbers
    else:
        choices = " or ".join(f"{option} {shlex.quote(f'{name}={label}')}" for label in levels.labels)
        raise UsageError(f"{table.name}: column {name!r} has two text values. Specify which counts as 1: {choices}")
    indicators = np.where(levels.codes < 0, np.nan, levels.codes == positive_code)
    return table.assign_columns({name: indicators}).drop_labels(name), name, str(levels.labels[positive_code])


def _infer_positive_code(keys: list[str], is_adverse: bool) -> int | None:
    """Return the index of the one of two `keys` that becomes 1, or None if their meanings do not determine it."""
    for code, other_code in ((0, 1), (1, 0)):
        key, other_key = keys[code], keys[other_code]
        if is_negation(other_key, key) or other_key == "none" or (other_key, key) in NO_YES_PAIRS:
            return other_code if re.fullmatch(FAVOURABLE_WORDS if is_adverse else ADVERSE_WORDS, key) else code
        if re.fullmatch(FAVOURABLE_WORDS, key) and re.fullmatch(ADVERSE_WORDS, other_key):
            return other_code if is_adverse else code
    return None


def _add_constant_propensities(table: RawTable, options: TableOptions) -> tuple[RawTable, TableOptions]:
    """If `--propensity` holds numbers and not column names, add a constant column for each."""
    entries = [entry.strip() for argument in options.propensity for entry in str(argument).split(",")]
    if not entries or not all(is_number(entry) and not table.has_column(entry) for entry in entries):
        return table, options
    names = entries if len(entries) == 1 else [f"{entry} (arm {arm})" for arm, entry in enumerate(entries, start=1)]
    columns = {name: np.full(len(table.frame), float(entry)) for name, entry in zip(names, entries, strict=True)}
    return table.assign_columns(columns), replace(options, propensity=names)
