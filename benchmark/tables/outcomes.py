"""Parse the outcome column, and check that the meaning of its blank cells is unambiguous."""

import numpy as np

from ctbench.contracts import Floats, UsageError
from ctbench.contracts.errors import MissingOptionsError, format_count
from ctbench.tables.columns import Column, is_zero_or_one
from ctbench.tables.number_parsing import CURRENCIES, DecimalFormat, format_value
from ctbench.tables.raw_table import has_word
from ctbench.tables.recoding import RecodedTable

MAX_BLANK_SHARE = 0.5  # above this proportion of blanks, any outcome needs an explicit --missing-outcomes
MAX_BLANK_AMOUNT_SHARE = 0.02  # the same threshold for an amount or a count that is never 0
AMOUNT_WORDS = (
    r"spend\w*|spent|revenue|sales?|amount|purchases?|orders?|donat\w+|payments?|paid|costs?|claims?|gmv|profit|"
    r"clicks?|visits|conver(sions?|ted)|bookings?|count|quantity|qty"
)
REMEDY = "An outcome must be numeric or binary: recode it, or count one value as 1 with --outcome {}=VALUE."


def parse_outcomes(column: Column, decimal: DecimalFormat, recoded: RecodedTable, notes: list[str]) -> Floats:
    """Return the outcomes, with NaN for a missing one. Shape (n,).

    Args:
        column: The outcome column.
        decimal: The table's decimal format.
        recoded: The table that holds `column`, with its options.
        notes: The list to which a summary of the outcome is appended.

    Raises:
        UsageError: If a cell is not a number, or the outcome is constant.
    """
    y = column.parse_numbers(decimal, REMEDY.format(column.name))
    is_implicit_zero = recoded.is_blank_outcome & np.isnan(y) & (recoded.options.missing_outcomes == "zero")
    y = np.where(is_implicit_zero, 0.0, y)
    observed_y = y[~np.isnan(y)]
    if np.ptp(observed_y) == 0:
        subject = f"{column.table.name}: the outcome {column.name!r}"
        raise UsageError(f"{subject} is {observed_y[0]:g} in every row. Choose a column that varies.")
    summary = (
        "yes/no" if is_zero_or_one(y) else f"from {format_value(observed_y.min())} to {format_value(observed_y.max())}"
    )
    if recoded.positive_label:
        summary = f"1 for {recoded.positive_label}"
    elif column.value_labels and not column.is_numeric:
        summary += f", that is {column.values.iloc[np.nanargmin(y)]} to {column.values.iloc[np.nanargmax(y)]}"
    elif column.has_zero_dashes:
        summary += ", with a dash for 0"
    direction = "lower" if recoded.options.minimize else "higher"
    notes.append(f"Outcome: {column.name} ({summary}, mean {format_value(observed_y.mean())}); {direction} is better.")
    if is_implicit_zero.any():
        notes.append(f"Blank outcomes: {format_count(int(is_implicit_zero.sum()), 'row')}, read as 0.")
    if missing_count := len(y) - len(observed_y):
        predictors = "dose" if recoded.options.dose else "arm, the instrument" if recoded.options.instrument else "arm"
        notes.append(
            f"Missing outcomes: {format_count(missing_count, 'row')}. They are modelled from the {predictors} and the "
            "covariates, so the answers are for all rows."
        )
    return y


def check_blank_outcomes(column: Column, recoded: RecodedTable) -> None:
    """Require an explicit `--missing-outcomes` where blank outcomes are ambiguous.

    Args:
        column: The outcome column.
        recoded: The table that holds `column`, with its options.

    Raises:
        MissingOptionsError: If most outcomes are blank, or the blanks may be the zeros of an outcome that is never 0.
    """
    has_arm = ~recoded.is_blank_arm
    blank_share = (recoded.is_blank_outcome & has_arm).sum() / max(int(has_arm.sum()), 1)
    if blank_share <= MAX_BLANK_AMOUNT_SHARE:
        return
    y = column.parse_numbers(DecimalFormat(recoded.options.decimal or "."), REMEDY.format(column.name))
    values, counts = np.unique(y[~np.isnan(y)], return_counts=True)
    if len(values) == 0:
        return
    is_count = values[0] == 1 and counts.argmax() == 0 and not (values % 1).any()
    is_amount = has_word(column.name, AMOUNT_WORDS) or column.unit in tuple(CURRENCIES)
    may_be_zero = bool((values != 0).all()) and (values[0] > 0 or is_amount)
    if blank_share <= MAX_BLANK_SHARE and not (may_be_zero and (is_count or is_amount)):
        return
    subject = f"{column.table.name}: the outcome {column.name!r} is blank in {blank_share:.0%} of rows"
    drop_advice = "--missing-outcomes drop for a complete-case analysis"
    if may_be_zero:
        message = (
            f"{subject}, and is never 0. If the blanks were not measured, pass --missing-outcomes adjust to model "
            f"them, or {drop_advice}. If a blank means 0, as for a customer who bought nothing, use:"
        )
    else:
        message = (
            f"{subject}. If a blank means 0, pass --missing-outcomes zero. Pass {drop_advice}. To model the blanks "
            "from the arm and the covariates, use:"
        )
    raise MissingOptionsError([message], {"missing_outcomes": "zero" if may_be_zero else "adjust"})
