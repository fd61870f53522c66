"""Rendering leaderboards in the requested format, to stdout or to a file, for `run` and `leaderboard`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self, TextIO

from typer import Option

from ctbench.cli.common import print_messages

if TYPE_CHECKING:
    from ctbench.leaderboard.ranking import Board
    from ctbench.reporting.tables import Table

type TableBuilder = Callable[[], Sequence[Table]]
type RowBuilder = Callable[[], Sequence[dict[str, Any]]]


class OutputFormat(StrEnum):
    table = "table"
    markdown = "markdown"
    html = "html"
    latex = "latex"
    csv = "csv"
    json = "json"


FormatOption = Annotated[OutputFormat, Option("--format", description="The output format.")]
PaperTableOption = Annotated[
    bool,
    Option(
        "--paper-table", description="One table of all datasets: in- and out-of-sample PEHE and ATE error, mean ± SE."
    ),
]


@dataclass(frozen=True)
class View:
    """Results in the three forms that the output formats need. Only the form that is used is computed.

    Attributes:
        build_tables: Returns the tables, for text, Markdown and LaTeX.
        build_rows: Returns the rows, for CSV and JSON.
        render_page: Returns a self-contained HTML page.
        site_boards: The boards of a whole site, or none if the view is only one page.
    """

    build_tables: TableBuilder
    build_rows: RowBuilder
    render_page: Callable[[], bytes]
    site_boards: Sequence[Board] = ()

    @classmethod
    def from_boards(cls, boards: Sequence[Board], *, brief: bool) -> Self:
        """Return the view of `boards` and their overall rankings. With `brief`, many boards get a line each."""
        from ctbench.leaderboard.families import add_pooled_boards
        from ctbench.leaderboard.presentation.overview import build_all_tables, build_terminal_tables

        def render_boards_page() -> bytes:
            from ctbench.leaderboard.site.documents import render_boards_page

            return render_boards_page(boards)

        return cls(
            build_tables=lambda: build_terminal_tables(boards) if brief else build_all_tables(boards),
            build_rows=lambda: [row for board in add_pooled_boards(boards) for row in board.to_dicts()],
            render_page=render_boards_page,
            site_boards=boards,
        )

    @classmethod
    def from_tables(cls, title: str, build_tables: TableBuilder, build_rows: RowBuilder) -> Self:
        """Return the view of `build_tables` and `build_rows`, whose page has only the tables, under `title`."""

        def render_tables_page() -> bytes:
            from ctbench.reporting.documents import Section, render_page

            return render_page([Section(title, tables=build_tables())])

        return cls(build_tables, build_rows, render_tables_page)

    def render(self, output_format: OutputFormat) -> str:
        """Return the view as text in `output_format`."""
        from ctbench.reporting import formats, latex

        match output_format:
            case OutputFormat.table:
                return formats.format_as_text(self.build_tables())
            case OutputFormat.markdown:
                return formats.format_as_markdown(self.build_tables())
            case OutputFormat.latex:
                return latex.format_as_latex(self.build_tables())
            case OutputFormat.csv:
                return formats.format_as_csv(self.build_rows())
            case OutputFormat.json:
                return formats.format_as_json(self.build_rows())
            case OutputFormat.html:
                return self.render_page().decode()

    def show(self, output_format: OutputFormat, stream: TextIO) -> None:
        """Print the view to `stream` in `output_format`."""
        from rich.console import Console

        from ctbench.reporting.formats import print_tables

        if output_format == OutputFormat.table:
            print_tables(self.build_tables(), Console(file=stream))
        else:
            stream.write(self.render(output_format))

    def write(self, output_format: OutputFormat, path: Path, *, private: bool) -> None:
        """Write the view in `output_format`. If `private`, new files are readable only by their owner.

        In HTML, a `path` without that suffix is a directory, which gets the whole site or else the view's page.
        """
        from ctbench.contracts.files import write_files

        if output_format != OutputFormat.html or path.suffix.lower() in (".html", ".htm"):
            write_files(path.parent, {path.name: self.render(output_format).encode()}, private=private)
            return
        pages = _render_site(self.site_boards) if self.site_boards else {"index.html": self.render_page()}
        write_files(path, pages, private=private)
        print_messages(f"Wrote the site to {path / 'index.html'}.")


def build_paper_view(boards: Sequence[Board]) -> View:
    """Return the view of `boards` for `--paper-table`."""
    from ctbench.leaderboard.presentation.paper_table import build_paper_rows, build_paper_tables

    return View.from_tables("Results", lambda: build_paper_tables(boards), lambda: build_paper_rows(boards))


def _render_site(boards: Sequence[Board]) -> dict[str, bytes]:
    from ctbench.cli.cards import build_installed_cards
    from ctbench.leaderboard.site.documents import build_site
    from ctbench.registry import DATASET, METHOD, find_plugin

    method_cards = build_installed_cards((row.first_record.method for board in boards for row in board.rows), METHOD)
    dataset_cards = build_installed_cards((board.first_record.dataset for board in boards), DATASET)
    method_limits = {name: find_plugin(name, METHOD).load().limits for name in method_cards}
    return build_site(boards, method_cards, dataset_cards, method_limits)
