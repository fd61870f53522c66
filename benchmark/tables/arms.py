"""Parse the treatment column: select the usable rows, number their arms, and identify the control."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ctbench.contracts import Booleans, Floats, Integers, UsageError
from ctbench.contracts.errors import MissingOptionsError, build_unknown_name_error, format_count
from ctbench.tables.columns import NA_TOKENS, YES_NO, Categories, Column, is_negation, is_number, make_level_key
from ctbench.tables.missing_codes import NO_CODE
from ctbench.tables.raw_table import RawTable

MAX_ARMS, MIN_ROWS_PER_ARM = 50, 10
MAX_NUMERIC_ARMS = 10  # with more, a treatment of numbers may be a dose
MAX_ATTRITION_SHARE = 0.1  # a larger proportion of missing outcomes gets a warning
AMBIGUOUS_NA_TOKENS = ("na", "n/a")  # they may be an arm: noradrenaline, or no treatment
BLANK = "blank"  # in `--control` and `--missing`, it denotes the empty cells of the treatment column
MIN_BLANK_CONTROL_SHARE = 0.02  # of the rows, for empty cells to be a possible control when no label names one
CONTROL_PATTERNS = (  # in decreasing order of certainty
    *("control", "placebo", "none", "untreated", "no treatment", "usual care", "standard care", "no", "false", "0"),
    r"ctrl|ctl|cntl|con|pbo|plc|sham|vehicle|soc|tau|bau|baseline|reference|comparison|comparator|nothing|obs",
    r"(no|not|non|without)[ _-].+|0 ?[^\d\s.,-]+|[$€£]0",
    r"(.*[ _(-])?(placebo|sham|hold[ _-]?out|wait(ing)?[ _-]?list|usual|status quo)([ _)-].*)?",
    r"(.*[ _(-])?(controls?|ctrl|standard|conventional|observation|default|kontrolle|contrôle|témoin)([ _)-].*)?",
)


@dataclass(frozen=True, eq=False)
class ArmAssignment:
    """The parsed treatment column.

    Attributes:
        is_included: Mask of the table's rows that are used.
        t: The arm of each included row, with the control as 0. Shape (n,).
        labels: The user's label of each arm.
        dropped_counts: The number of each arm's rows that were dropped for a missing outcome. Shape (k,).
        notes: Sentences that report what was read.
        warnings: Sentences that ask the user to check an inference.
        dose: The continuous dose of each included row, or None. The arms are then the grid doses. Shape (n,).
    """

    is_included: Booleans
    t: Integers
    labels: list[object]
    dropped_counts: Integers
    notes: list[str]
    warnings: list[str]
    dose: Floats | None = None


def label_blank_control(table: RawTable, treatment: str, control: object) -> RawTable:
    """Return `table` with the empty cells of `treatment` labelled `BLANK`, if `control` denotes them and no arm."""
    if control is None or make_level_key(control) not in (BLANK, ""):
        return table
    levels = Column(table, treatment).parse_categories(missing_keys={""})
    if BLANK in levels.keys:
        return table
    labels = np.array([*levels.labels, BLANK], dtype=object)[levels.codes]
    return table.assign_columns({treatment: labels}).drop_labels(treatment)


def parse_arms(
    column: Column,
    control: object,
    missing_codes: Collection[str],
    has_outcome: Booleans,
    is_blank: Booleans,
    has_weight: Booleans,
    *,
    drop_missing: bool,
) -> ArmAssignment:
    """Return the rows to use and their arms. Rows without an arm are dropped, as is an arm without any outcome.

    Args:
        column: The treatment column.
        control: The value of `--control`, or None to infer the control from the labels.
        missing_codes: The `--missing` codes of `column`.
        has_outcome: Mask of the rows with an outcome.
        is_blank: Mask of the rows whose treatment cell was empty before `missing_codes` were applied.
        has_weight: Mask of the rows whose sampling weight is not 0. The others are dropped.
        drop_missing: Whether to drop the rows without an outcome.

    Raises:
        UsageError: If there are too few or too many arms, an arm is too small, or a label is ambiguous.
    """
    control = BLANK if control is not None and not make_level_key(control) else control
    missing_keys, warnings = ({""}, []) if NO_CODE in missing_codes else _infer_missing_keys(column, control)
    levels = column.parse_categories(missing_keys)
    has_arm = levels.codes >= 0
    is_included = has_arm & has_weight & (has_outcome | (not drop_missing))
    if not (is_included & has_outcome).any():
        raise UsageError(f"{column.table.name}: no row has both an arm in {column.name!r} and an outcome.")
    # A label such as "screen failure" never has an outcome.
    is_included &= np.isin(levels.codes, np.unique(levels.codes[is_included & has_outcome]))
    if BLANK not in missing_codes:
        _check_blank_arms(column, levels, control, int((is_blank & has_outcome).sum()))

    arm_codes, t = np.unique(levels.codes[is_included], return_inverse=True)
    labels, keys = [levels.labels[code] for code in arm_codes], [levels.keys[code] for code in arm_codes]
    observed_counts = np.bincount(t[has_outcome[is_included]], minlength=len(keys))
    may_be_dose = len(keys) > MAX_NUMERIC_ARMS and column.is_numeric
    _check_arm_sizes(f"{column.table.name}: the treatment {column.name!r}", labels, observed_counts, may_be_dose)
    control_index, is_guess = find_control(column, keys, labels, control)
    order = [control_index, *(index for index in range(len(keys)) if index != control_index)]
    t, labels = np.argsort(order)[t], [labels[index] for index in order]
    if is_guess:
        warnings.append(f"Check that {labels[0]} is the control: that is only a guess. Name it with --control.")

    is_dropped = has_arm & ~is_included & has_weight
    notes = [
        format_row_note(is_included, {"no arm": has_weight & ~has_arm, "no outcome": is_dropped}, has_weight),
        f"Arms: {_format_arm_sizes(labels, np.bincount(t))}. The control is {labels[0]}.",
    ]
    if may_be_dose:
        notes.append(f"Each value of {column.name} is a separate arm. If it is a dose or a price, pass --dose.")
    dropped_counts = np.bincount(levels.codes[is_dropped], minlength=len(levels.keys))[arm_codes[order]]
    missing_counts = dropped_counts + np.bincount(t) - observed_counts[order]
    warnings += list_attrition_warnings(labels, observed_counts[order], missing_counts)
    return ArmAssignment(is_included, t, labels, dropped_counts, notes, warnings)


def format_row_note(is_included: Booleans, exclusion_masks: Mapping[str, Booleans], has_weight: Booleans) -> str:
    """Return the note that counts the included rows, and the others by their reason in `exclusion_masks` or weight."""
    masks = {**exclusion_masks, "a weight of 0": ~has_weight}
    exclusions = [
        f"{format_count(int(mask.sum()), 'row')} with {reason}" for reason, mask in masks.items() if mask.any()
    ]
    return f"Read {is_included.sum():,} rows." + (f" Left out {' and '.join(exclusions)}." if exclusions else "")


def compute_chi_square(counts: Floats | Integers) -> float:
    """Return Pearson's χ² statistic of independence for the contingency table `counts`, with no empty row or column."""
    expected_counts = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    return float(((counts - expected_counts) ** 2 / expected_counts).sum())


def find_control(column: Column, keys: list[str], labels: list[object], control: object) -> tuple[int, bool]:
    """Return the index of the control in `keys`, and whether it is only a guess."""
    label_keys = column.label_keys
    if control is not None:
        control_key = make_level_key(control)
        if control_key not in keys and label_keys.get(control_key) not in keys:
            problem = build_unknown_name_error("--control arm", str(control), map(str, labels))
            raise UsageError(f"{column.table.name}, column {column.name!r}: {problem}")
        return keys.index(control_key if control_key in keys else label_keys[control_key]), False
    candidates = [[key for key in keys if re.fullmatch(pattern, key)] for pattern in CONTROL_PATTERNS]
    candidates.append([key for key in keys if any(is_negation(key, other_key) for other_key in keys)])
    candidates.append([key for key in keys if key == label_keys.get("0")])
    if matches := next(filter(None, candidates), None):
        return keys.index(matches[0]), len(matches) > 1
    return 0, not column.is_ordered


def _check_blank_arms(column: Column, levels: Categories, control: object, blank_count: int) -> None:
    """Raise an error if the empty cells could be an arm: they are as many as one, or no label names a control."""
    if blank_count < MIN_ROWS_PER_ARM or len(levels.keys) > MAX_ARMS:
        return
    if "0" in levels.keys or any(YES_NO.get(key) == 0 for key in levels.keys):
        return
    is_arm_sized = 2 * blank_count >= np.bincount(levels.codes[levels.codes >= 0]).min()
    has_no_control = find_control(column, levels.keys, levels.labels, control)[1]
    is_common = blank_count >= MIN_BLANK_CONTROL_SHARE * len(levels.codes)
    if is_arm_sized or len(levels.keys) == 1 or (has_no_control and is_common):
        message = (
            f"{column.table.name}: the treatment {column.name!r} is empty in {format_count(blank_count, 'row')} with "
            f"an outcome. To drop them, pass --missing {shlex.quote(f'{column.name}={BLANK}')}. If they are an arm "
            "other than the control, fill in its name. If they are the control, use:"
        )
        raise MissingOptionsError([message], {"control": BLANK})


def list_attrition_warnings(labels: Sequence[object], observed_counts: Integers, missing_counts: Integers) -> list[str]:
    """Return a warning if many outcomes are missing, or if the proportion differs by arm at the 1% level."""
    if not missing_counts.any():
        return []
    from scipy.special import chdtrc

    counts = np.column_stack([observed_counts, missing_counts])
    is_differential = chdtrc(len(labels) - 1, compute_chi_square(counts)) < 0.01
    if not is_differential and missing_counts.sum() <= MAX_ATTRITION_SHARE * counts.sum():
        return []
    shares = missing_counts / counts.sum(axis=1)
    summary = ", ".join(f"{share:.0%} of {label}" for label, share in zip(labels, shares, strict=True))
    return [f"Check that being missing does not depend on the outcome, which is missing for {summary}."]


def _infer_missing_keys(column: Column, control: object) -> tuple[set[str], list[str]]:
    """Return the keys that denote a missing arm, and a warning for each that is or could be an arm.

    `NA` is an arm only if the other arms are words and it is about as large as they are. If the table also uses `NA`
    for missing numbers, it is ambiguous.
    """
    levels, missing_keys = column.parse_categories(missing_keys={""}), {*NA_TOKENS, "."}
    sizes = dict(zip(levels.keys, np.bincount(levels.codes[levels.codes >= 0]).tolist(), strict=True))
    arm_keys = [key for key in levels.keys if key not in missing_keys]
    control_keys = {make_level_key(control)} - {""} if control is not None else set()
    if len(arm_keys) > 1 and all(is_number(key) or key in YES_NO for key in arm_keys):
        return missing_keys - control_keys, []
    warnings = []
    for key in (key for key in AMBIGUOUS_NA_TOKENS if key in sizes and key not in control_keys and arm_keys):
        label = str(levels.labels[levels.keys.index(key)])
        is_small = 2 * sizes[key] < min(sizes[arm_key] for arm_key in arm_keys)
        if len(arm_keys) > 1 and not is_small and _occurs_in_numeric_column(column.table, label):
            message = (
                f"{column.table.name}: the treatment {column.name!r} is {label} in {format_count(sizes[key], 'row')}, "
                f"and {label} marks missing numbers in other columns. If it means no arm, pass --missing "
                f"{shlex.quote(f'{column.name}={label}')}. If it is an arm, use:"
            )
            raise MissingOptionsError([message], {"missing": [f"{column.name}={NO_CODE}"]})
        if len(arm_keys) > 1 and is_small:
            warnings.append(f"Check that {label} in {column.name} means no arm. If it is an arm, pass --missing none.")
        else:
            missing_keys.remove(key)
            warnings.append(f"Check that {label} in {column.name} is an arm. If it means none, pass --missing {label}.")
    return missing_keys - control_keys, warnings


def _occurs_in_numeric_column(table: RawTable, token: str) -> bool:
    text_names = [name for name in table.unique_names if table.frame[name].dtype.kind in "OU"]
    return any(table.frame[name].isin([token]).any() and Column(table, name).is_numeric for name in text_names)


def _format_arm_sizes(labels: Sequence[object], counts: Integers) -> str:
    return ", ".join(f"{label} ({count:,})" for label, count in zip(labels, counts, strict=True))


def _check_arm_sizes(subject: str, labels: list[object], counts: Integers, may_be_dose: bool) -> None:
    if len(labels) == 1:
        raise UsageError(f"{subject} has one arm, {labels[0]}; at least two are required. Add the other arms' rows.")
    if may_be_dose and (len(labels) > MAX_ARMS or counts.min() < MIN_ROWS_PER_ARM):
        raise UsageError(
            f"{subject} has {len(labels):,} distinct values, so it looks continuous. Group them into at most "
            f"{MAX_ARMS} arms of {MIN_ROWS_PER_ARM} rows or more. If it is a dose or a price, pass --dose instead."
        )
    if len(labels) > MAX_ARMS:
        raise UsageError(
            f"{subject} has {len(labels):,} distinct values. Group them into a few arms, such as low and high; the "
            f"limit is {MAX_ARMS}."
        )
    if counts.min() < MIN_ROWS_PER_ARM:
        raise UsageError(
            f"{subject} has only {format_count(int(counts.min()), 'row')} in arm "
            f"{str(labels[counts.argmin()])!r}; each arm needs at least {MIN_ROWS_PER_ARM} with an outcome. "
            f"Merge it with another or remove its rows. Arms found: {_format_arm_sizes(labels, counts)}."
        )
