"""Parse a two-valued instrument, and find the level that encourages the treatment."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ctbench.contracts import Booleans, Floats, Integers, UsageError
from ctbench.contracts.errors import format_count
from ctbench.estimation.intervals import compute_unit_scores
from ctbench.estimation.regression import solve_ridge
from ctbench.tables.arms import MIN_ROWS_PER_ARM, ArmAssignment, find_control, list_attrition_warnings
from ctbench.tables.columns import NA_TOKENS, Column
from ctbench.tables.encoding import Encoder

MIN_REVERSAL_Z_SCORE = 3.0  # of a negative first stage, for the rows to overrule labels such as 0 and 1
MAX_FIRST_STAGE_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Instrument:
    """The parsed instrument column.

    Attributes:
        column_name: The column's name.
        values: 1 in the rows with the encouraging level, and otherwise 0. Shape (n,).
        labels: The user's labels of 0 and 1.
        is_named: Whether the user named the encouraging level.
        is_guess: Whether neither the user nor the labels say which level encourages.
    """

    column_name: str
    values: Integers
    labels: list[object]
    is_named: bool
    is_guess: bool

    @property
    def level_names(self) -> list[str]:
        """The names of 0 and 1 in a sentence."""
        return [f"{self.column_name} = {label}" for label in self.labels]


def parse_instrument(column: Column, level: str | None, arms: ArmAssignment, has_outcome: Booleans) -> Instrument:
    """Return the instrument in `column`. Its 1 is `level`, or else the label that does not read as a control's.

    Args:
        column: The instrument column of the n included rows.
        level: The VALUE of `--instrument COL=VALUE`, or None.
        arms: The parsed treatment column.
        has_outcome: Mask of the rows with an outcome. Shape (n,).

    Raises:
        UsageError: If there are more than two arms, a cell is blank, or the column does not have two common values or
            is a copy of the treatment.
    """
    subject = f"{column.table.name}: the instrument {column.name!r}"
    if len(arms.labels) > 2:
        raise UsageError(
            f"{column.table.name}: --instrument needs a treatment with two arms; found {len(arms.labels)}: "
            f"{', '.join(map(str, arms.labels))}. Merge them into a control and a treated arm."
        )
    levels = column.parse_categories(NA_TOKENS | {"."})
    column.reject_cells(levels.codes < 0, "but every row needs an instrument. Fill in the cell, or remove the row.")
    if len(levels.keys) == 1:
        raise UsageError(f"{subject} is constant: it is {levels.labels[0]} in every row. It needs two values.")
    if len(levels.keys) > 2:
        examples = ", ".join(map(str, levels.labels[:5])) + (", ..." if len(levels.keys) > 5 else "")
        raise UsageError(f"{subject} has {len(levels.keys):,} values ({examples}), and needs two. Merge them into two.")
    counts = np.bincount(levels.codes[has_outcome], minlength=2)
    if counts.min() < MIN_ROWS_PER_ARM:
        raise UsageError(
            f"{subject} is {levels.labels[counts.argmin()]} in only {format_count(int(counts.min()), 'row')} with an "
            f"outcome; each of its two values needs at least {MIN_ROWS_PER_ARM}."
        )
    if np.ptp(levels.codes ^ arms.t) == 0:
        raise UsageError(
            f"{subject} is a copy of the treatment. If every row got what it was assigned, the compliers are all the "
            f"rows: replace --instrument by --exclude {shlex.quote(column.name)}."
        )
    control_code, is_guess = find_control(column, levels.keys, levels.labels, None)
    code = 1 - control_code if level is None else column.find_level(levels, level)
    values, labels = (levels.codes == code).astype(np.int64), [levels.labels[1 - code], levels.labels[code]]
    return Instrument(column.name, values, labels, is_named=level is not None, is_guess=is_guess and level is None)


def orient_instrument(
    instrument: Instrument, t: Integers, covariates: pd.DataFrame, rows: Integers, warnings: list[str]
) -> Instrument:
    """Return `instrument`, with 0 and 1 exchanged if its 1 lowers the share of arm 1, given the covariates.

    Labels such as 0 and 1 give way only to clear evidence, so that noise does not decide the sign of a weak
    instrument's effects. A level that the user named never gives way.

    Args:
        instrument: The result of `parse_instrument`.
        t: The arm of each row. Shape (n,).
        covariates: The typed covariates.
        rows: The indices of the rows to test, of which at most `MAX_FIRST_STAGE_ROWS` are sampled.
        warnings: The list to which a warning is appended if the rows contradict the user.
    """
    rows = np.random.default_rng(0).permutation(rows)[:MAX_FIRST_STAGE_ROWS]
    x = Encoder.from_covariates(covariates.iloc[rows]).encode(covariates.iloc[rows])
    z_score = compute_first_stage_z_score(x, instrument.values[rows], t[rows], None)
    if z_score >= (0 if instrument.is_guess else -MIN_REVERSAL_Z_SCORE):
        return instrument
    if instrument.is_named:
        named_level, other_level = reversed(instrument.level_names)
        warnings.append(f"Check that {named_level} encourages the treatment: {other_level} has the higher uptake.")
        return instrument
    return replace(instrument, values=1 - instrument.values, labels=instrument.labels[::-1])


def compute_first_stage_z_score(x: Floats, instrument: Integers, t: Integers, clusters: Integers | None) -> float:
    """Return the robust score statistic of `instrument` (n) in a linear regression of `t` (n) on it and `x` (n × d).

    Its standard error allows for the rows' `clusters` (n), if there are any.
    """
    x = (x - x.mean(axis=0)) / np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1)
    targets = np.column_stack([instrument - instrument.mean(), t - t.mean()])
    scores = compute_unit_scores((targets - x @ solve_ridge(x, targets, 1.0)).prod(axis=1), clusters)
    return float(scores.mean() * np.sqrt(len(scores)) / (scores.std() or 1.0))


def format_instrument_note(instrument: Instrument, t: Integers, arms: Sequence[object]) -> str:
    """Return the note that reports the encouraging level of `instrument`, and each level's share of arm 1 in `t`."""
    counts, (other_label, label) = np.bincount(instrument.values), instrument.labels
    uptake = np.bincount(instrument.values, t) / counts
    return (
        f"Instrument: {instrument.column_name}, where {label} encourages the treatment. The arm is {arms[1]} in "
        f"{uptake[1]:.0%} of the {counts[1]:,} rows with {label}, and in {uptake[0]:.0%} of the {counts[0]:,} with "
        f"{other_label}."
    )


def list_instrument_attrition_warnings(instrument: Instrument, has_outcome: Booleans) -> list[str]:
    """Return a warning if many rows lack an outcome by the mask `has_outcome` (n), or `instrument` predicts which."""
    counts = (np.bincount(instrument.values[mask], minlength=2) for mask in (has_outcome, ~has_outcome))
    return list_attrition_warnings(instrument.level_names, *counts)
