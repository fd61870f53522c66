"""The document model, and its rendering as one HTML file that embeds its styles, scripts and figures."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from ctbench.reporting.formats import SPREADSHEET_FORMULA
from ctbench.reporting.numeric_cells import split_numeric_cells
from ctbench.reporting.tables import EMPTY_CELL, IntervalBars, Table, to_single_line
from ctbench.reporting.text import isolate_right_to_left, measure_width

TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"
DEFAULT_TITLE = "ctbench leaderboard"
# The layout of fitted tables. Widths are in characters.
WRAPPED_TEXT_WIDTH, MAX_UNBROKEN_BRACKET, MAX_UNBROKEN_TITLE = 18, 18, 11
REM_PER_CHARACTER = 0.46


@dataclass(frozen=True)
class Section:
    """One section of a page, independent of the output format. Paths are relative to the site's root.

    Its parts are shown in the order of the attributes, except that `glossary` follows the first table, if any.

    Attributes:
        title: The heading, which may be empty.
        paragraphs: The opening text.
        facts: Text by label, shown as a definition list.
        tables: The tables.
        figures: SVG files by caption.
        comparison: The JSON data of the two-method comparison that compare.js displays.
        chooser: The JSON data of the method chooser that chooser.js displays.
        glossary: Definitions by term.
        instructions: Shell commands for the reader to run, by description.
        commands: Shell commands that reproduce a table's rows, by row label.
        related_links: Paths by link text, shown at the end.
        cell_links: Paths by the content of the table cells that link to them.
        anchor: An identifier that is safe in a URL and as a file name.
        figures_first: Whether the figures precede the tables.
        half_width: Whether it shares a row with its neighbour on a wide screen.
    """

    title: str
    paragraphs: Sequence[str] = ()
    facts: Mapping[str, str] = field(default_factory=dict)
    tables: Sequence[Table] = ()
    figures: Mapping[str, bytes] = field(default_factory=dict)
    comparison: Mapping[str, Any] | None = None
    chooser: Mapping[str, Any] | None = None
    glossary: Mapping[str, str] = field(default_factory=dict)
    instructions: Mapping[str, str] = field(default_factory=dict)
    commands: Mapping[str, str] = field(default_factory=dict)
    related_links: Mapping[str, str] = field(default_factory=dict)
    cell_links: Mapping[str, str] = field(default_factory=dict)
    anchor: str = ""
    figures_first: bool = False
    half_width: bool = False


class Page(NamedTuple):
    """The title and the sections of one page of a site."""

    title: str
    sections: Sequence[Section]


class Navigation(NamedTuple):
    """The header and footer of a site's page.

    Attributes:
        path: The page's own path.
        menu: Paths or URLs by link text.
        downloads: Paths of the data files that the footer links to.
    """

    path: str
    menu: Mapping[str, str]
    downloads: Sequence[str]


class BarPosition(NamedTuple):
    """The position of one interval bar, in percent of its column's width."""

    low: int
    score: int
    high: int


def render_page(
    sections: Sequence[Section],
    title: str = DEFAULT_TITLE,
    navigation: Navigation | None = None,
    *,
    fit_tables: bool = False,
) -> bytes:
    """Render a page that needs no network.

    Args:
        sections: The content.
        title: The page's title.
        navigation: The site's header and footer, or None for a standalone page.
        fit_tables: Whether tables wrap to the page's width instead of scrolling, and download with a number per cell.

    Returns:
        The HTML file, encoded as UTF-8.
    """
    root = "../" * navigation.path.count("/") if navigation else ""

    def resolve_url(path: str) -> str:
        return path if path.startswith("https://") else root + path

    template = _load_environment().get_template("page.html")
    return template.render(
        page=Page(title, sections), navigation=navigation, resolve_url=resolve_url, fit_tables=fit_tables
    ).encode()


def embed_page(page: bytes, title: str) -> str:
    """Return an iframe called `title` that shows `page` in a notebook, so that neither's styles reach the other."""
    # Without a base, a link to a section would load the notebook itself into the frame.
    source = escape(page.decode().replace("<head>", '<head><base href="about:srcdoc">', 1))
    return (
        f'<iframe title="{escape(title)}" srcdoc="{source}" sandbox="allow-scripts allow-downloads" '
        'style="width:100%;height:40rem;border:0;resize:vertical"></iframe>'
    )


def compute_bar_positions(bars: IntervalBars) -> list[BarPosition | None]:
    """Return the position of each row's bar in `bars`, or an empty list if the scores do not differ.

    The axis extends beyond the scores by about a median interval, so one very wide interval does not compress the rest.
    """
    scores = [score for score in bars.scores if score is not None]
    if len(set(scores)) < 2:
        return []
    values = [*scores, *(bound for interval in bars.intervals for bound in interval or ())]
    widths = [high - low for low, high in filter(None, bars.intervals)]
    margin = max((max(scores) - min(scores)) / 2, median(widths or [0]))
    axis_min, axis_max = max(min(values), min(scores) - margin), min(max(values), max(scores) + margin)

    def scale_to_axis(value: float) -> int:
        return round(100 * (min(max(value, axis_min), axis_max) - axis_min) / (axis_max - axis_min))

    def locate_bar(score: float | None, interval: tuple[float, float] | None) -> BarPosition | None:
        if score is None:
            return None
        low, high = interval or (score, score)
        return BarPosition(*map(scale_to_axis, (low, score, high)))

    return list(map(locate_bar, bars.scores, bars.intervals, strict=True))


def _embed_svg(svg: bytes, label: str) -> Markup:
    """Strip the prologue, namespaces and group ids, which HTML does not need. matplotlib has escaped the text."""
    text = re.sub(r"<metadata>.*?</metadata>", "", svg.decode(), count=1, flags=re.DOTALL)
    start_tag, content = re.sub(r'<g id="[^"]*"', "<g", text[text.index("<svg") :]).split(">", 1)
    start_tag = re.sub(r' (xmlns(:\w+)?|width|height)="[^"]*"', "", start_tag)
    return Markup(
        f'{start_tag} role="img" aria-label="{escape(to_single_line(label))}">{isolate_right_to_left(content)}'
    )


def _format_text(text: str) -> Markup:
    return _format_lines(to_single_line(text))


def _format_lines(text: str) -> Markup:
    """Escape `text`, and keep each right-to-left name from reordering the numbers and names around it."""
    return Markup(isolate_right_to_left(str(escape(text)), "<bdi>", "</bdi>"))


def _format_command(command: str) -> Markup:
    """Escape `command`, and wrap each option in a span, since a browser would break a line after its hyphens."""
    return Markup(re.sub(r"(?<!\S)-[-a-z]{1,24}(?!\S)", r"<span>\g<0></span>", _format_lines(command)))


def _split_unbreakable(cell: str) -> list[str]:
    """Return the parts of a numeric `cell` that stay on one line each: its numbers, or a short bracket as a whole."""
    return re.findall(rf"\([^()]{{1,{MAX_UNBROKEN_BRACKET}}}\)|\S+", to_single_line(cell))


def _format_numbers(cell: str) -> Markup:
    return Markup(" ").join(Markup("<span>{}</span>").format(part) for part in _split_unbreakable(cell))


def _estimate_min_width(table: Table) -> float:
    """Return the width in rem that `table` needs, if its text wraps at `WRAPPED_TEXT_WIDTH` characters."""
    character_count = 0
    for index, title in enumerate(table.get_column_titles()):
        cells = [row[index] for row in table.rows]
        if index in table.text_columns:
            widths = [min(measure_width(cell), WRAPPED_TEXT_WIDTH) for cell in cells]
        else:
            widths = [len(part) for cell in cells for part in _split_unbreakable(cell)]
        character_count += max([0, *widths, *(min(len(word), MAX_UNBROKEN_TITLE) for word in title.split())]) + 2
    return round(REM_PER_CHARACTER * character_count, 1)


def _add_break_points(spec: str) -> Markup:
    """Let a long `spec` wrap after each colon on a narrow screen."""
    return Markup(":<wbr>").join(map(_format_text, spec.split(":")))


def _format_inline_code(text: str) -> Markup:
    """Escape `text`, and mark up the words between backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(to_single_line(text)))))


@cache
def _load_environment() -> Environment:
    loader = FileSystemLoader(TEMPLATE_DIRECTORY)
    jinja = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    jinja.globals |= {"formula_pattern": SPREADSHEET_FORMULA.pattern, "compute_bar_positions": compute_bar_positions}
    jinja.globals |= {"empty_cell": EMPTY_CELL, "estimate_min_width": _estimate_min_width}
    jinja.tests["breakable"] = lambda title: any(len(word) > MAX_UNBROKEN_TITLE for word in title.split())
    jinja.filters |= {"command": _format_command, "single_line": to_single_line, "inline_code": _format_inline_code}
    jinja.filters |= {"text": _format_text, "numbers": _format_numbers, "split_numeric_cells": split_numeric_cells}
    jinja.filters |= {"embed_svg": _embed_svg, "add_break_points": _add_break_points}
    return jinja
