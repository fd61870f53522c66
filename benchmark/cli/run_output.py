"""The output of `ctbench run`: the plan, the final tables, and reports."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from ctbench.api.suites import Suite
from ctbench.cli.common import print_messages
from ctbench.cli.views import OutputFormat, View, build_paper_view
from ctbench.contracts import Record, UsageError
from ctbench.contracts.files import REPORT_KIND, check_output_path, write_files
from ctbench.leaderboard.parameter_sweeps import find_sweeps
from ctbench.leaderboard.presentation import reports
from ctbench.leaderboard.presentation.figures import draw_sweep_figure
from ctbench.leaderboard.presentation.overview import build_all_tables
from ctbench.leaderboard.presentation.ranking_table import build_ranking_table
from ctbench.leaderboard.ranking import Board, build_boards
from ctbench.reporting.figures import draw_overlap_figure, render_svg
from ctbench.reporting.formats import format_as_markdown
from ctbench.reporting.tables import EMPTY_CELL, Table
from ctbench.runner.run import Run
from ctbench.store.exchange import format_record_line

if TYPE_CHECKING:
    from ctbench.api.user_dataset import UserDataset


@dataclass(frozen=True)
class RunOutput:
    """Where a run's results go, and in which form.

    Attributes:
        output_format: The format of the tables.
        as_json: Whether to print the records instead of the tables.
        paper_table: Whether to show the paper table instead of the leaderboards.
        output: A directory for a Markdown report or, if it has a suffix and a format is chosen, a file for the tables.
        html_report: A file for an HTML report.
    """

    output_format: OutputFormat
    as_json: bool
    paper_table: bool
    output: Path | None
    html_report: Path | None

    @property
    def output_file(self) -> Path | None:
        """`output`, if it names a file."""
        return self.output if self.output and self.output.suffix and self.output_format != OutputFormat.table else None

    def check_options(self, inputs: Sequence[Path | None]) -> None:
        """Raise `UsageError`, before the run, if options conflict, or an output is unwritable or one of `inputs`."""
        if self.as_json and (self.paper_table or self.output_format != OutputFormat.table):
            raise UsageError("--json prints the records themselves. For the tables as JSON, use --format json instead.")
        check_output_path(self.html_report, inputs, REPORT_KIND)
        if self.output:
            check_output_path(self.output_file or self.output / "report.md", [*inputs, self.html_report], REPORT_KIND)

    def write_results(
        self, records: Sequence[Record], suite: Suite | None, user_dataset: UserDataset | None, stdout: TextIO
    ) -> None:
        """Print the results, and write any reports.

        Args:
            records: The records to rank.
            suite: The suite that was run, if any. Its reports are written even if no directory is given.
            user_dataset: The user's table, if any, which the HTML report describes.
            stdout: The stream for results.
        """
        suite = suite if suite and suite.reports else None
        directory = None if self.output_file else self.output
        if suite and not directory:
            directory = Path(f"{suite.name}-report")
        if self.as_json:
            stdout.writelines(map(format_record_line, records))
        if directory or not self.as_json:
            self._write_tables(records, suite, directory, stdout)
        if self.html_report:
            _write_html_report(self.html_report, records, user_dataset)

    def _write_tables(
        self, records: Sequence[Record], suite: Suite | None, directory: Path | None, stdout: TextIO
    ) -> None:
        boards, private = build_boards(records), any(record.is_private for record in records)
        view = View.from_boards(boards, brief=self.output_format == OutputFormat.table)
        if suite and directory:
            tables, figures = _build_suite_report(suite, records, boards)
            _write_markdown_report(directory, tables, figures, private=private)
            view = replace(view, build_tables=lambda: tables)
        elif directory:
            _write_markdown_report(directory, build_all_tables(boards), _draw_sweep_figures(boards), private=private)
        elif not self.html_report and find_sweeps(boards):
            print_messages("To plot the sweep, add -o DIRECTORY or --report FILE.html.")
        if self.paper_table:
            view = build_paper_view(boards)
        if self.output_file:
            view.write(self.output_format, self.output_file, private=private)
            print_messages(f"Wrote {self.output_file}.")
        elif not self.as_json:
            view.show(self.output_format, stdout)


def _build_suite_report(
    suite: Suite, records: Sequence[Record], boards: Sequence[Board]
) -> tuple[list[Table], dict[str, bytes]]:
    """Return the tables and figures of the suite's reports, and any board that has an unranked row."""
    contents = [reports.build_report(report, records) for report in suite.reports]
    tables = [table for report_tables, _ in contents for table in report_tables]
    tables += [build_ranking_table(board) for board in boards if len(board.ranked_rows) < len(board.rows) or not tables]
    return tables, {name: image for _, figures in contents for name, image in figures.items()}


def _draw_sweep_figures(boards: Sequence[Board]) -> dict[str, bytes]:
    return {
        f"{sweep.stem}.{kind}": draw_sweep_figure(sweep, kind)
        for sweep in find_sweeps(boards)
        for kind in ("png", "pdf")
    }


def _write_markdown_report(directory: Path, tables: list[Table], figures: dict[str, bytes], *, private: bool) -> None:
    text = format_as_markdown(tables) + "".join(
        f"\n![{name}]({name})\n" for name in figures if not name.endswith(".pdf")
    )
    files = {"report.md": text.encode(), **figures}
    write_files(directory, files, private=private)
    print_messages(f"Wrote {', '.join(str(directory / name) for name in files)}.")


def _write_html_report(path: Path, records: Sequence[Record], user_dataset: UserDataset | None) -> None:
    from ctbench.leaderboard.site.documents import render_boards_page
    from ctbench.reporting.documents import Section

    sections, title, short_names = [], "ctbench report", {}
    if user_dataset and (metadata := user_dataset.study.metadata):
        title = f"Methods compared on {metadata.table_name}: the effect of {metadata.treatment} on {metadata.outcome}"
        short_names = {user_dataset.spec.text: metadata.table_name}
        advice = "This page ranks methods. To learn what works in the table, by how much, and for whom, use:"
        sections.append(Section("", instructions={advice: user_dataset.analyze_command}))
        figures = {}
        if propensities := user_dataset.overlap.propensities:
            subject = "value of the instrument" if metadata.instrument else "arm"
            caption = (
                f"The chance of each {subject}, for the rows that received it and for the rest. They should overlap."
            )
            draw_figure = partial(draw_overlap_figure, propensities.scores, propensities.received, propensities.names)
            figures[caption] = render_svg(draw_figure)
        sections.append(Section("What was read", user_dataset.notes, figures=figures))
    page = render_boards_page(build_boards(records), sections, title, short_names)
    write_files(path.parent, {path.name: page}, private=any(record.is_private for record in records))
    print_messages(f"Wrote {path}.")


def build_plan_table(planned_run: Run) -> Table:
    """Return the table of `--dry-run`: for each job of `planned_run`, its device, its draws and its estimated time."""

    def format_duration(seconds: float) -> str:
        return str(timedelta(seconds=round(seconds)))

    plan, placement = planned_run.plan, planned_run.placement
    cached_counts = Counter(record.series for record in plan.cached_records)
    due_counts = Counter(block.job for block in plan.blocks for _ in block.draws)
    gpu_jobs = {block.job for block in placement.gpu_blocks}
    rows = []
    for job in plan.jobs:
        device = "cuda" if job in gpu_jobs else "cpu"
        duration = format_duration(due_counts[job] * job.seconds_per_draw)
        labels = job.series.dataset, job.series.method, str(job.settings), device if due_counts[job] else EMPTY_CELL
        rows.append([*labels, str(cached_counts[job.series]), str(due_counts[job]), duration])
    workers = ", ".join(f"{count} on {device}" for device, count in Counter(placement.worker_devices).items()) or "none"
    total_duration = format_duration(sum(block.estimated_seconds for block in plan.blocks))
    notes = [
        f"{len(plan.cached_records)} cached, {due_counts.total()} to run, in about {total_duration} of one core.",
        f"{'Workers on Ray' if planned_run.options.ray else 'Workers'}: {workers}.",
        *map(str, plan.skips),
    ]
    header = ["Dataset", "Method", "Settings", "Where", "Cached", "To run", "Core time"]
    return Table("Plan", header, rows, notes, text_columns=(0, 1, 2, 3))
