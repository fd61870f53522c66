"""The section "Baseline characteristics": each covariate by arm, and its balance."""

from collections.abc import Iterator

from ctbench.analysis.baseline import Characteristic, LevelSummary, NumberSummary
from ctbench.analysis.report.formatting import Formatter, ReportSection
from ctbench.analysis.report.populations import name_population
from ctbench.reporting.tables import EMPTY_CELL, Table, format_number, format_percent
from ctbench.tables.dates import format_date
from ctbench.tables.encoding import POOLED_LEVEL

MAX_LISTED_COVARIATES = 30


def build_baseline_section(formatter: Formatter) -> ReportSection | None:
    """Return the section on the baseline characteristics of `formatter.result`, or None if it has none."""
    result = formatter.result
    if not result.baseline:
        return None
    listed_names = {balance.covariate for balance in result.diagnostics.balance[:MAX_LISTED_COVARIATES]}
    listed = [entry for entry in result.baseline if entry.balance.covariate in listed_names]
    rows = [["Rows", *(f"{arm.row_count:,}" for arm in result.diagnostics.arms), "", ""]]
    rows += [row for entry in listed for row in _build_rows(entry, formatter)]
    notes = [
        "Cells hold the mean (standard deviation) or the count (percent) among the rows with a value"
        f"{'' if result.study.weights is None else ', and all but the counts use the sampling weights'}. SMD is the "
        f"largest standardized mean difference from {formatter.control}, before and after each arm is weighted to "
        f"stand for {name_population(formatter)}. For a category or a date, it is the largest over its levels and the "
        "covariates derived from it."
    ]
    if any(POOLED_LEVEL in entry.levels for entry in listed):
        notes.append(f"{POOLED_LEVEL} pools the rarest levels, so that none identifies a person.")
    if len(listed) < len(result.baseline):
        notes.append(f"These are the {len(listed)} least balanced of {len(result.baseline):,}. The JSON has them all.")
    header = ["Covariate", *formatter.arms, "SMD before", "SMD after"]
    return ReportSection("Baseline characteristics", [], [Table("", header, rows, notes)])


def _build_rows(entry: Characteristic, formatter: Formatter) -> Iterator[list[str]]:
    """Yield the rows of one covariate. The first has its SMDs."""
    balance, schema = entry.balance, formatter.result.metadata.schema
    name, smds = formatter.get_label(balance.covariate), [f"{balance.smd_before:.2f}", f"{balance.smd_after:.2f}"]
    if entry.numbers:
        is_date = schema.get_derivation(balance.covariate) == "date"
        magnitude = max(summary.standard_deviation or 0 for summary in entry.numbers) or None
        yield [name, *(_format_numbers(summary, magnitude, is_date=is_date) for summary in entry.numbers), *smds]
    for level, summaries in entry.levels.items():
        yield [f"{name}: {level}", *map(_format_level, summaries), *smds]
        smds = ["", ""]
    if any(entry.missing_counts):
        yield [f"{name}: missing", *(f"{count:,}" for count in entry.missing_counts), "", ""]


def _format_numbers(summary: NumberSummary, magnitude: float | None, *, is_date: bool) -> str:
    if summary.mean is None:
        return EMPTY_CELL
    deviation = format_number(summary.standard_deviation, magnitude=magnitude)
    if is_date:
        return f"{format_date(round(summary.mean))} ({deviation} days)"
    return f"{format_number(summary.mean, magnitude=magnitude)} ({deviation})"


def _format_level(summary: LevelSummary) -> str:
    return f"{summary.count:,} ({format_percent(summary.share)})"
