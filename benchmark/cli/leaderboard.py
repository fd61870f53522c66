"""`ctbench leaderboard`: stored or published records as ranked tables, in any format."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ctbench.cli.common import StoreOption, print_messages, reserve_stdout
from ctbench.cli.records import read_current_records
from ctbench.cli.views import FormatOption, OutputFormat, PaperTableOption, View, build_paper_view

if TYPE_CHECKING:
    from ctbench.leaderboard.ranking import Board

WHERE_HELP = (
    "Only this subset of the overall rankings: prospective, test, few_rows, medium_rows, many_rows, very_many_rows, "
    "few_covariates, many_covariates, poor_overlap, small_arm, much_noise, weak_effect or even_effect."
)


def show_leaderboard(
    dataset: Annotated[
        list[str] | None,
        Option(
            "--dataset", "-d", metavar="SPEC", description="Only this dataset; `all` shows every board. Repeatable."
        ),
    ] = None,
    method: Annotated[
        list[str] | None, Option("--method", "-m", metavar="SPEC", description="Only this method. Repeatable.")
    ] = None,
    metric: Annotated[str | None, Option(description="Rank by this metric. [default: each dataset's own]")] = None,
    draws: Annotated[str | None, Option(metavar="N|A-B", description="Only draws 1 to N, or A to B.")] = None,
    output_format: FormatOption = OutputFormat.table,
    output: Annotated[
        Path | None,
        Option("--output", "-o", description="A file or, for a whole HTML site, a directory. [default: stdout]"),
    ] = None,
    overall: Annotated[bool, Option("--overall", description="Only the rankings across datasets.")] = False,
    where: Annotated[str | None, Option(metavar="SLICE", description=WHERE_HELP)] = None,
    versus_methods: Annotated[
        tuple[str, str] | None,
        Option("--versus", metavar="A B", description="Compare two methods, per dataset and overall."),
    ] = None,
    published: Annotated[bool, Option("--published", description="Rank the published results, not a store's.")] = False,
    compare: Annotated[
        bool, Option("--compare", description="Rank a store's results among the published ones.")
    ] = False,
    defaults: Annotated[
        bool,
        Option("--defaults", description="Also rank each tuned method at its default parameters, as an untuned row."),
    ] = False,
    paper_table: PaperTableOption = False,
    figures: Annotated[
        Path | None, Option(metavar="DIRECTORY", description="Also write every figure to this directory as a PDF.")
    ] = None,
    store: StoreOption = None,
) -> None:
    """Rank the stored or the published results, with 95% confidence intervals."""
    from ctbench.api.results import add_untuned_records, select_records
    from ctbench.contracts import UsageError
    from ctbench.leaderboard.published import load_published_records
    from ctbench.leaderboard.ranking import build_boards
    from ctbench.leaderboard.tasks import parse_subset
    from ctbench.problems import check_metric

    check_metric(metric)
    parse_subset(where)
    if published and compare:
        raise UsageError("--compare already includes the published results, so it cannot be used with --published.")
    if paper_table and (overall or where or versus_methods):
        raise UsageError("--paper-table cannot be used with --overall, --where or --versus.")
    with _pause_garbage_collection():
        records = load_published_records() if published else read_current_records(store)
    with reserve_stdout() as stdout:
        if compare:
            from ctbench.api.comparison import compare_stored_records

            records, notes = compare_stored_records(records)
            print_messages(*notes)
        records = select_records(records, method or [], dataset or [], draws)
        boards = build_boards(add_untuned_records(records) if defaults else records, metric)
        if not boards:
            raise UsageError(f"There are no records to rank{f' by {metric}' if metric else ''}.")

        if versus_methods:
            view = _build_versus_view(boards, *versus_methods, where, only_overall=overall)
        elif overall or where:
            view = _build_overall_view(boards, where)
        elif paper_table:
            view = build_paper_view(boards)
        else:
            view = View.from_boards(boards, brief=output_format == OutputFormat.table and not output and not dataset)

        private = any(board.first_record.is_private for board in boards)
        if figures:
            _write_figures(boards, figures, where, only_overall=overall, private=private)
        if output is None:
            view.show(output_format, stdout)
        else:
            view.write(output_format, output, private=private)


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Exempt the objects that are created within from the cycle collector. Records are many, and form no cycles."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _write_figures(
    boards: Sequence[Board], directory: Path, where: str | None, *, only_overall: bool, private: bool
) -> None:
    from ctbench.contracts.errors import format_count
    from ctbench.contracts.files import write_files
    from ctbench.leaderboard.overall import build_overall_rankings, select_overall_rankings
    from ctbench.leaderboard.presentation.figures import draw_pdf_figures

    if only_overall or where:
        files = draw_pdf_figures([], select_overall_rankings(boards, where))
    else:
        files = draw_pdf_figures(boards, build_overall_rankings(boards))
    write_files(directory, files, private=private)
    print_messages(f"Wrote {format_count(len(files), 'figure')} to {directory}.")


def _build_overall_view(boards: Sequence[Board], where: str | None) -> View:
    from ctbench.leaderboard.overall import list_subsets, select_overall_rankings
    from ctbench.leaderboard.presentation.overall_tables import build_overall_tables

    rankings = select_overall_rankings(boards, where)

    def render_page() -> bytes:
        from ctbench.leaderboard.site.documents import render_overall_page

        return render_overall_page(rankings)

    return View(
        build_tables=lambda: [table for ranking in rankings for table in build_overall_tables(ranking)],
        build_rows=lambda: [
            row for ranking in rankings for subset in list_subsets(ranking) for row in subset.to_dicts()
        ],
        render_page=render_page,
    )


def _build_versus_view(
    boards: Sequence[Board], first: str, second: str, where: str | None, *, only_overall: bool
) -> View:
    from ctbench.leaderboard.pairs import compare_methods
    from ctbench.leaderboard.presentation.pair_tables import build_pair_tables

    comparison = compare_methods(boards, first, second, where, only_overall=only_overall)
    return View.from_tables("Head to head", lambda: build_pair_tables(comparison), comparison.to_dicts)
