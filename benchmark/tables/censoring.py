"""Right-censored outcomes: parse times and event indicators, check the horizon, and detect undeclared censoring."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Self

import numpy as np

from ctbench.contracts import Booleans, Floats, Integers, Sample, SurvivalSample, UsageError
from ctbench.contracts.errors import MissingOptionsError, format_list
from ctbench.estimation.survival import RMSTPseudoOutcomes, compute_rmst_pseudo_outcomes, estimate_baseline_hazard
from ctbench.estimation.survival_incidence import CENSORED, COMPETING_EVENT, EVENT, cross_fit_incidence
from ctbench.tables.columns import NUMERIC_NA_TOKENS, PREVIEW_ROWS, Column
from ctbench.tables.number_parsing import DecimalFormat
from ctbench.tables.raw_table import RawTable, has_word

NO_EVENT = "none"  # as `--event`, it declares that the outcome is not censored
EVENT_NA_TOKENS = NUMERIC_NA_TOKENS - {"none"}
COMPETING_EVENT_ADVICE = (
    "If a value marks another event that rules this one out, as death from another cause does, pass it to ctbench "
    "analyze as --competing-event VALUE."
)
FOLLOW_UP_WORDS = r"time|futime|stime|tte|follow|followup|fu|surv|survival|survtime|os|pfs|dfs|rfs"
TIME_WORDS = rf"{FOLLOW_UP_WORDS}|\w*time|t|days?|weeks?|months?|years?|duration|tenure"
EVENT_WORDS = r"events?|\w*status|fustat|cens\w*|cnsr|death|dead|died|alive|deceased|fail\w*|relapsed?|churn(ed)?|delta"
CENSORING_WORDS = r"cens(?!us)\w*|cnsr|alive|surviv(ed|or|ing)"
MIN_UNCENSORED_SHARE, SUGGESTED_UNCENSORED_SHARE = 0.05, 0.25  # an arm's probability of follow-up to the horizon
MAX_EXTRAPOLATED_SHARE = 0.02  # the RMST that may accrue after an arm's follow-up, relative to its length
MIN_ROWS_AT_STUDY_END = 20  # rows that must share the longest time, for that to indicate administrative censoring


@dataclass(frozen=True, eq=False)
class Censoring:
    """The follow-up of a time-to-event outcome.

    Attributes:
        times: Each row's time to an event or to censoring, with NaN for a missing one. Shape (n,).
        causes: What happened at that time: `CENSORED`, `EVENT` or `COMPETING_EVENT`. Shape (n,).
        horizon: The time up to which the restricted mean survival time (RMST) is estimated.
        competing_labels: The values of the event column that mark a competing event.
    """

    times: Floats
    causes: Integers
    horizon: float
    competing_labels: Sequence[object] = ()

    @cached_property
    def is_censored(self) -> Booleans:
        """Mask of the rows whose follow-up ended before `horizon` without any event."""
        return np.asarray((self.causes == CENSORED) & (self.times < self.horizon))

    @property
    def restricted_times(self) -> Floats:
        """The times without the event, up to `horizon`. A row with a competing event never has the event."""
        return np.where(self.causes == COMPETING_EVENT, self.horizon, np.minimum(self.times, self.horizon))

    def take(self, rows: Integers) -> Self:
        """Return the censoring of the rows at the indices `rows`."""
        return replace(self, times=self.times[rows], causes=self.causes[rows])

    def compute_pseudo_outcomes(self, sample: Sample) -> RMSTPseudoOutcomes:
        """Return pseudo-outcomes for `restricted_times`, which are the outcomes of `sample` and are not missing."""
        if not self.competing_labels:
            return compute_rmst_pseudo_outcomes(sample, self.is_censored, self.horizon)
        fit = cross_fit_incidence(sample, self.times, self.causes, np.array([self.horizon]))
        return RMSTPseudoOutcomes(self.horizon - fit.time_lost, fit.late_survival)

    def add_times(self, sample: Sample) -> Sample:
        """Return `sample` as a `SurvivalSample` whose follow-up ends at the horizon. A missing time is censored at 0.

        With competing events it is returned unchanged, since a `SurvivalMethod` would read them as censoring.
        """
        if self.competing_labels:
            return sample
        time, event = np.nan_to_num(self.restricted_times), (self.causes == EVENT) & (self.times < self.horizon)
        return SurvivalSample(**vars(sample), time=time, event=event, horizon=self.horizon)


def parse_censoring(
    outcome: Column,
    event: Column,
    decimal: DecimalFormat,
    horizon: object,
    t: Integers,
    arms: Sequence[object],
    raw_event: Column,
    competing_events: Sequence[str],
) -> tuple[Censoring, str]:
    """Return the censoring of a time-to-event outcome, and a note that summarizes it.

    Args:
        outcome: The times to the event or to censoring.
        event: 1 where the event was observed, and 0 where the time is censored. A row without a time, or with
            a competing event, needs no value.
        decimal: The table's decimal format.
        horizon: The value of `--horizon`.
        t: The arm of each row. Shape (n,).
        arms: The label of each arm.
        raw_event: The event column as the user's table has it, before `--event COL=VALUE` or labels recoded it.
        competing_events: The values of `--competing-event`.

    Raises:
        UsageError: If a cell is invalid, or `horizon` is missing, precedes every event or exceeds an arm's follow-up.
    """
    times = outcome.parse_numbers(decimal, "A time must be a number.")
    is_observed = ~np.isnan(times)
    outcome.reject_cells(times < 0, "but a time to an event cannot be negative.")
    advice = "--event needs 1 or yes where the event was observed, and 0 or no where the time is censored. Recode it."
    is_competing, competing_labels = find_competing_events(raw_event, competing_events)
    other_value_count = len(raw_event.parse_categories(EVENT_NA_TOKENS).keys) - len(competing_labels)
    has_third_value = other_value_count > 2 and not raw_event.is_yes_no
    if has_third_value or competing_labels:
        advice += f" Or name the event's value, as in --event {shlex.quote(f'{event.name}=VALUE')}."
    if has_third_value:
        advice += f" {COMPETING_EVENT_ADVICE}"
    indicators = event.parse_numbers(decimal, advice)
    event.reject_cells((indicators != 0) & (indicators != 1) & is_observed & ~is_competing, f"but {advice}")
    causes = np.select([~is_observed, is_competing, indicators == 1], [CENSORED, COMPETING_EVENT, EVENT], CENSORED)
    if not (causes == EVENT).any():
        raise UsageError(f"{event.table.name}: column {event.name!r} has no event in any row. {advice}")
    observed_times, has_event, t = times[is_observed], causes[is_observed] != CENSORED, t[is_observed]

    arm_samples = [(observed_times[t == arm], has_event[t == arm]) for arm in range(len(arms))]
    suggestion = min(_compute_follow_up(*sample, SUGGESTED_UNCENSORED_SHARE) for sample in arm_samples)
    if not isinstance(horizon, Real) or not 0 < float(horizon) < np.inf:
        raise UsageError(
            f"--event needs --horizon, a time above 0 in the units of {outcome.name!r}: effects are on the restricted "
            f"mean survival time (RMST) up to it. A quarter of every arm was followed up to --horizon {suggestion:.4g}"
        )
    tau = float(horizon)
    for arm, sample in zip(arms, arm_samples, strict=True):
        follow_up = _compute_follow_up(*sample, MIN_UNCENSORED_SHARE)
        if _requires_extrapolation(*sample, follow_up, tau):
            raise UsageError(
                f"Almost no row of arm {arm} was followed beyond {follow_up:g}, so the RMST up to {tau:g} cannot be "
                f"estimated. Choose an earlier horizon, such as --horizon {suggestion:.4g}"
            )
    censored_count, event_count, competing_count = np.bincount(causes[times < tau], minlength=3)
    if not event_count:
        raise UsageError(f"No event comes before the horizon of {tau:g}. Try a later one: --horizon {suggestion:.4g}")
    competing = ""
    if competing_labels:
        competing = f"{competing_count:,} had a competing event ({format_list(competing_labels, 'or')}), "
    note = (
        f"Follow-up: {event_count:,} rows had the event before {tau:g}, {competing}{censored_count:,} were censored "
        f"before it, and {(times >= tau).sum():,} reached it."
    )
    if has_third_value:
        note += f" Several values of {event.name} count as censored. {COMPETING_EVENT_ADVICE}"
    return Censoring(times, causes, tau, competing_labels), note


def blank_competing_events(table: RawTable, name: str, event_value: str | None, values: Sequence[str]) -> RawTable:
    """Return `table` with the competing events blank in its event column, which leaves two values to recode.

    Args:
        table: The user's table.
        name: The event column.
        event_value: The VALUE of `--event COL=VALUE`, or None.
        values: The values of `--competing-event`.

    Raises:
        UsageError: If no cell holds one of `values`, or one of them is `event_value`.
    """
    if not values:
        return table
    column = Column(table, name)
    is_competing = find_competing_events(column, values)[0]
    if event_value is not None and (is_competing & find_competing_events(column, [event_value])[0]).any():
        raise UsageError(f"{event_value!r} is the value of --event, so it cannot also be a --competing-event.")
    cells = table.frame[name]
    return table.assign_columns(
        {name: (cells.astype("Int64") if cells.dtype.kind == "i" else cells).mask(is_competing)}
    )


def find_competing_events(raw_event: Column, values: Sequence[str]) -> tuple[Booleans, list[object]]:
    """Return the mask (n) of the cells of `raw_event` that hold one of `values`, and the table's labels for those.

    Raises:
        UsageError: If no cell holds one of `values`.
    """
    levels = raw_event.parse_categories(EVENT_NA_TOKENS)
    codes = sorted({raw_event.find_level(levels, str(value)) for value in values})
    return np.isin(levels.codes, codes), [levels.labels[code] for code in codes]


def _compute_follow_up(times: Floats, has_event: Booleans, min_share: float) -> float:
    """Return the time at which the probability of being uncensored falls below `min_share`, or the longest time."""
    censoring_times, cumulative_hazard = estimate_baseline_hazard(times, ~has_event, has_event, np.ones(len(times)))
    return float(censoring_times[np.exp(-cumulative_hazard[1:]) < min_share].min(initial=times.max()))


def _requires_extrapolation(times: Floats, has_event: Booleans, follow_up: float, horizon: float) -> bool:
    """Return whether the rows that survive past `follow_up` could add materially to the RMST up to `horizon`."""
    if has_event[times == times.max()].all() and follow_up == times.max():
        return False
    event_times, cumulative_hazard = estimate_baseline_hazard(
        times, has_event, np.zeros_like(has_event), np.ones(len(times))
    )
    survival = np.exp(-cumulative_hazard[np.searchsorted(event_times, follow_up, side="right")])
    return bool(survival * (horizon - follow_up) > MAX_EXTRAPOLATED_SHARE * follow_up)


def check_event_coding(event: Column) -> None:
    """Raise `MissingOptionsError` if the name of a 0/1 or yes/no `event` column suggests that 1 means censored."""
    if not has_word(event.name, CENSORING_WORDS) or not event.is_numeric:
        return
    levels = event.parse_categories()
    labels = dict(zip(levels.keys, levels.labels, strict=True))
    no_label = next((labels[key] for key in ("0", "no", "n", "false", "f") if key in labels), 0)
    yes_label = next((labels[key] for key in ("1", "yes", "y", "true", "t") if key in labels), 1)
    message = (
        f"{event.table.name}: the name of {event.name!r} suggests that {yes_label} marks a censored row, but --event "
        f"reads {yes_label} as an event. If {yes_label} does mark the event, pass --event "
        f"{shlex.quote(f'{event.name}={yes_label}')}. If {no_label} marks it, as in CDISC's CNSR, use:"
    )
    raise MissingOptionsError([message], {"event": f"{event.name}={no_label}"})


def check_uncensored(outcome: Column, y: Floats, other_columns: Iterable[Column], decimal: DecimalFormat) -> None:
    """Raise `UsageError` if the outcome and another column look like a time and an event indicator, in either order.

    Args:
        outcome: The outcome column.
        y: Its parsed values. Shape (n,).
        other_columns: The columns that the user has given no role.
        decimal: The table's decimal format.
    """
    if len(np.unique(y[~np.isnan(y)])) == 2:
        if not has_word(outcome.name, EVENT_WORDS):
            return
        pairs = [(column, outcome) for column in other_columns if _is_follow_up_time(column, y, decimal)]
        consequence = "Rows that were followed only briefly would count as free of the event."
    else:
        if np.nanmin(y) < 0 or not has_word(outcome.name, TIME_WORDS):
            return
        pairs = [(outcome, column) for column in other_columns if _is_event_indicator(column, y)]
        consequence = "Without --event, a row that was lost to follow-up would count as having had the event then."
    if pairs:
        time_name, event_name = (column.name for column in pairs[0])
        raise UsageError(
            f"{outcome.table.name}: {time_name!r} and {event_name!r} look like a time and an event. {consequence} "
            f"Pass --outcome {time_name} --event {event_name} --horizon T, for effects on the restricted mean survival "
            f"time (RMST) up to T. If nothing is censored, pass --event {NO_EVENT}."
        )


def _is_event_indicator(column: Column, times: Floats) -> bool:
    """Recognize an indicator by its name, or by one level that almost coincides with reaching the end of the study."""
    if column.values.iloc[:PREVIEW_ROWS].astype(str).nunique() > 8:
        return False
    levels = column.parse_categories()
    if has_word(column.name, EVENT_WORDS) and not has_word(column.name, r"marital|smok\w*|employ\w*|perf\w*|ecog"):
        return 2 <= len(levels.keys) <= 3
    is_at_end = times == np.nanmax(times)
    if len(levels.keys) != 2 or is_at_end.sum() < MIN_ROWS_AT_STUDY_END:
        return False
    return any(np.mean((levels.codes == code) == is_at_end) > 0.97 for code in (0, 1))


def _is_follow_up_time(column: Column, indicators: Floats, decimal: DecimalFormat) -> bool:
    """Recognize a time by its name, if it varies both among the rows with the event and among those without."""
    if not has_word(column.name, FOLLOW_UP_WORDS) or not column.is_numeric:
        return False
    try:
        times = column.parse_numbers(decimal, "")
    except UsageError:
        return False
    distinct_values = np.unique(indicators[~np.isnan(indicators)])
    return all(len(np.unique(times[(indicators == value) & (times >= 0)])) > 5 for value in distinct_values)
