"""The full report on one or more outcomes, as text for a terminal and as a self-contained HTML page."""

import io
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from ctbench.analysis.invocation import Invocation
from ctbench.analysis.multiplicity import Multiplicity
from ctbench.analysis.report.formatting import ReportSection
from ctbench.analysis.report.interface import Report
from ctbench.analysis.report.methods import build_methods_section, build_next_steps_section
from ctbench.analysis.report.outcomes import build_outcomes_section, describe_adjusted_verdict
from ctbench.analysis.report.settings import build_report
from ctbench.analysis.study_result import StudyResult
from ctbench.contracts.errors import format_list
from ctbench.reporting.documents import Section, render_page
from ctbench.reporting.figures import render_svg
from ctbench.reporting.formats import print_tables
from ctbench.reporting.tables import to_single_line

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_LINE_WIDTH = 110  # characters in a line of prose


def print_report(console: Console, *results: StudyResult, invocation: Invocation | None = None) -> None:
    """Print the report to `console`, without figures, and with each outcome's warnings last.

    Args:
        console: The terminal.
        *results: The result of each outcome.
        invocation: The call that gave them. Without it, the report has no methods paragraph and no commands.
    """
    sections = []
    for report in (reports := list(map(build_report, results))):
        own_sections = [*report.build_sections(), *_build_call_sections(report, invocation, True)]
        sections += _qualify_titles([*own_sections, *_build_warnings(report)], report, len(results))
    if len(results) > 1:
        sections.insert(0, build_outcomes_section(reports, Multiplicity.from_results(results)))
    for section in sections:
        _print_section(section, console)


def render_text(*results: StudyResult, invocation: Invocation | None = None) -> str:
    """Return what `print_report` prints for `results` and `invocation`, without colour."""
    buffer = io.StringIO()
    console = Console(file=buffer, width=MAX_LINE_WIDTH, color_system=None, force_jupyter=False)
    print_report(console, *results, invocation=invocation)
    return buffer.getvalue().rstrip()


def render_html(*results: StudyResult, invocation: Invocation | None = None) -> bytes:
    """Return the report as one HTML page, with a summary and figures. The arguments are those of `print_report`."""
    reports = list(map(build_report, results))
    multiplicity = Multiplicity.from_results(results) if len(results) > 1 else None
    sections = [build_outcomes_section(reports, multiplicity)] if multiplicity else []
    for index, report in enumerate(reports):
        adjusted_verdict = describe_adjusted_verdict(report, index, multiplicity) if multiplicity else ""
        own_sections = [
            ReportSection("In short", report.summarize(adjusted_verdict)),
            *_build_warnings(report),
            *report.build_sections(),
            *_build_call_sections(report, invocation, False),
            ReportSection("What was read", report.result.study.notes),
        ]
        sections += _qualify_titles(own_sections, report, len(results))
    outcomes = format_list([report.formatter.outcome_name for report in reports])
    title = f"The effect of {reports[0].formatter.treatment} on {outcomes}"
    return render_page(list(map(_render_section, sections)), title, fit_tables=True)


def collect_figures(result: StudyResult) -> dict[str, Callable[[], Figure]]:
    """Return the function that draws each figure in the report of `result`, by its name."""
    figures, report = {}, build_report(result)
    for section in report.build_sections():
        for caption, draw in section.figures.items():
            names = (name for name, start in report.figure_captions.items() if caption.startswith(start))
            figures[next(names, caption)] = draw
    return figures


def _render_section(section: ReportSection) -> Section:
    figures = {caption: render_svg(draw) for caption, draw in section.figures.items()}
    return Section(
        section.title, section.paragraphs, tables=section.tables, figures=figures, instructions=section.commands
    )


def _print_section(section: ReportSection, console: Console) -> None:
    console.print(Text(to_single_line(section.title).upper(), "bold"))
    for paragraph in section.paragraphs:
        _print_paragraph(paragraph, console)
    for table in section.tables:
        with console.capture() as capture:
            print_tables([replace(table, notes=())], console)
        console.file.write(capture.get().strip("\n") + "\n")
        _print_paragraph(" ".join(table.notes), console, "dim")
    for description, command in section.commands.items():
        console.print(Text(f"{to_single_line(description)}\n  {to_single_line(command)}\n"), soft_wrap=True)


def _print_paragraph(text: str, console: Console, style: str = "") -> None:
    width = min(console.width, MAX_LINE_WIDTH)
    for line in textwrap.wrap(to_single_line(text), width, break_long_words=False, break_on_hyphens=False):
        console.print(Text(line, style), soft_wrap=True)
    console.print()


def _qualify_titles(sections: Sequence[ReportSection], report: Report, outcome_count: int) -> list[ReportSection]:
    """Put the outcome's name before each title, if the report has several outcomes."""
    prefix = f"{report.formatter.outcome_name}: " if outcome_count > 1 else ""
    return [replace(section, title=prefix + section.title) for section in sections]


def _build_call_sections(report: Report, invocation: Invocation | None, with_directories: bool) -> list[ReportSection]:
    if invocation is None:
        return []
    next_steps = build_next_steps_section(report, invocation, with_directories=with_directories)
    return [*filter(None, [next_steps]), build_methods_section(report, invocation)]


def _build_warnings(report: Report) -> list[ReportSection]:
    warnings = report.collect_warnings()
    return [ReportSection("Warnings", warnings)] if warnings else []
