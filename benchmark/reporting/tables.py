"""The table model and the formatting of its cells. Cells are plain text, which each output format escapes."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import floor, log10

EMPTY_CELL = "–"
CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]+")


@dataclass(frozen=True)
class IntervalBars:
    """An inline plot of each row's score and interval, which HTML output adds to a table.

    Attributes:
        column: Index of the column after which the bars are drawn.
        scores: The score of each row, or None.
        intervals: The (low, high) bounds of each row, or None.
    """

    column: int
    scores: Sequence[float | None]
    intervals: Sequence[tuple[float, float] | None]


@dataclass(frozen=True)
class Table:
    """A table of plain text, independent of the output format.

    Attributes:
        title: The caption, which may be empty.
        header: The title of each column.
        rows: The cells of each row.
        notes: Paragraphs below the table.
        text_columns: Indices of the left-aligned columns. The others are right-aligned.
        bold_rows: Indices of the emphasised rows.
        wraps_text: Whether cells hold prose that may wrap.
        conclusion: An emphasised sentence below the table.
        bold_columns: The columns of `bold_rows` that LaTeX sets in bold. Empty means all.
        bold_cells: The (row, column) indices of individually emphasised cells.
        column_groups: For each column, a title that it shares with its neighbours.
        bars: The inline plot for HTML output.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    text_columns: tuple[int, ...] = (0,)
    bold_rows: tuple[int, ...] = ()
    wraps_text: bool = False
    conclusion: str = ""
    bold_columns: tuple[int, ...] = ()
    bold_cells: Collection[tuple[int, int]] = ()
    column_groups: Sequence[str] = ()
    bars: IntervalBars | None = None

    def get_column_titles(self, separator: str = ": ") -> list[str]:
        """Return each column's title after its group and `separator`, for formats in which no title spans columns."""
        groups = self.column_groups or [""] * len(self.header)
        pairs = zip(map(to_single_line, groups), map(to_single_line, self.header), strict=True)
        return [group + separator + title if group else title for group, title in pairs]


@dataclass(frozen=True)
class PluginCard:
    """The description of a method or a dataset, for `ctbench show` and the site.

    Attributes:
        name: The plugin's name.
        paragraphs: Its docstring. The first paragraph is the summary.
        facts: Text by label, such as "Citation".
        parameters: The table of its parameters, or None if it has none.
    """

    name: str
    paragraphs: Sequence[str]
    facts: dict[str, str]
    parameters: Table | None


def to_single_line(text: str) -> str:
    """Return `text` with each run of line breaks, terminal controls and direction overrides replaced by a space."""
    return CONTROL_CHARACTERS.sub(" ", text)


def format_number(value: float | None, *, percent: bool = False, magnitude: float | None = None) -> str:
    """Format a number with three significant digits, or as a percentage.

    Args:
        value: The number. None gives `EMPTY_CELL`.
        percent: Whether to format a proportion as a percentage with one decimal.
        magnitude: The number whose three significant digits set the decimals, so that a column is aligned.
            The default is `value`.
    """
    if value is None:
        return EMPTY_CELL
    if percent:
        return f"{value:z.1%}"
    size = abs(value if magnitude is None else magnitude)
    if abs(value) >= 1e12 or 0 < size < 1e-6:
        return f"{value:.2e}"
    decimals = max(0, 2 - floor(log10(size))) if size else 2
    return f"{value:z,.{decimals}f}"


def format_percent(proportion: float | None) -> str:
    """Format `proportion` as a percentage with one decimal."""
    return format_number(proportion, percent=True)


def format_probability(probability: float | None) -> str:
    """Format `probability` as a whole percentage that is never 0% or 100%."""
    if probability is None:
        return EMPTY_CELL
    text = f"{probability:.0%}"
    return {"0%": "<1%", "100%": ">99%"}.get(text, text)


def format_interval(
    interval: tuple[float, float] | None, *, percent: bool = False, magnitude: float | None = None
) -> str:
    """Format `interval` as "low to high". `percent` and `magnitude` are as in `format_number`."""
    bounds = [format_number(bound, percent=percent, magnitude=magnitude) for bound in interval or ()]
    return " to ".join(bounds) or EMPTY_CELL


def format_difference_interval(
    interval: tuple[float, float] | None, *, percent: bool, magnitude: float | None = None
) -> str:
    """Format `interval` as `format_interval` does, but never round a bound to 0 if the interval excludes 0."""
    if interval is None:
        return EMPTY_CELL
    texts = [format_number(bound, percent=percent, magnitude=magnitude) for bound in interval]
    for index, bound in enumerate(interval):
        if interval[0] * interval[1] > 0 and not texts[index].strip("0.%"):
            texts[index] = f"{100 * bound:.1g}%" if percent else f"{bound:.1g}"
    return " to ".join(texts)


def format_seconds(seconds: float | None) -> str:
    """Format `seconds` with two significant digits, down to a millisecond."""
    if seconds is None:
        return EMPTY_CELL
    decimals = max(0, 1 - floor(log10(seconds))) if seconds >= 0.01 else 3
    return f"{seconds:,.{decimals}f}"
