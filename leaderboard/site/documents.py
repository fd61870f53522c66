"""Assembly of the HTML site, and of the standalone HTML pages."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ctbench.contracts.method import Limits
from ctbench.leaderboard.families import add_pooled_boards
from ctbench.leaderboard.labels import strip_parameters
from ctbench.leaderboard.overall import OverallRanking, add_family_subsets, list_subsets
from ctbench.leaderboard.presentation.overall_tables import build_overall_tables, describe_goal, describe_subject
from ctbench.leaderboard.ranking import Board
from ctbench.leaderboard.site import board_pages, chooser_page, front_page, guides, overall_pages
from ctbench.leaderboard.site.commands import list_commands
from ctbench.leaderboard.site.comparisons import FormattedComparisons, build_comparison_sections
from ctbench.leaderboard.site.glossary import add_glossary
from ctbench.leaderboard.site.method_pages import build_method_index_page, build_method_page
from ctbench.leaderboard.site.outline import (
    CHOOSER_PATH,
    COMPARE_PATH,
    Outline,
    get_family_path,
    get_method_path,
    get_ranking_path,
)
from ctbench.reporting.documents import DEFAULT_TITLE, Navigation, Page, Section, render_page
from ctbench.reporting.formats import format_as_csv
from ctbench.reporting.tables import PluginCard

MENU = {
    "Choose": CHOOSER_PATH, "Families": "families.html", "Methods": "methods.html", "Compare": COMPARE_PATH,
    "Protocol": "protocol.html", "Install": "install.html",
}  # fmt: skip
MANUAL_PATH = "manual/index.html"  # written by `make manual`


def render_boards_page(
    boards: Sequence[Board],
    preface: Sequence[Section] = (),
    title: str = DEFAULT_TITLE,
    short_names: Mapping[str, str] | None = None,
) -> bytes:
    """Render one HTML page named `title`: `preface`, then the rankings, tables and sweeps of `boards`.

    In headings and captions, `short_names` replace the dataset specs that are their keys.
    """
    outline = Outline(boards)
    sections = [*preface, *map(_build_standalone_ranking_section, outline.rankings)]
    sections += map(_build_standalone_board_section, add_pooled_boards(boards))
    sections += map(board_pages.build_sweep_section, outline.sweeps)
    for spec, name in (short_names or {}).items():
        sections = [_rename_dataset(section, spec, name) for section in sections]
    return render_page(add_glossary(sections), title)


def _rename_dataset(section: Section, spec: str, name: str) -> Section:
    return replace(
        section,
        title=section.title.replace(spec, name),
        tables=[replace(table, title=table.title.replace(spec, name)) for table in section.tables],
        figures={caption.replace(spec, name): svg for caption, svg in section.figures.items()},
    )


def render_overall_page(rankings: Sequence[OverallRanking]) -> bytes:
    """Render one HTML page with every table and figure of `rankings`."""
    return render_page(add_glossary(list(map(_build_standalone_ranking_section, rankings))))


def _build_standalone_ranking_section(ranking: OverallRanking) -> Section:
    figures = overall_pages.draw_rank_figures(ranking) | overall_pages.draw_frontier_figures(ranking)
    title = f"Overall: {describe_subject(ranking)}"
    section = Section(
        title, describe_goal(ranking), tables=build_overall_tables(ranking), figures=figures, anchor=ranking.stem
    )
    return _add_comparison(section, FormattedComparisons.from_ranking(ranking))


def _build_standalone_board_section(board: Board) -> Section:
    section = board_pages.build_board_section(board)
    figures = {**section.figures, **board_pages.draw_detail_figures(board)}
    section = replace(section, figures=figures, commands=list_commands(board))
    return _add_comparison(section, FormattedComparisons.from_board(board))


def _add_comparison(section: Section, comparisons: FormattedComparisons) -> Section:
    for source in build_comparison_sections([comparisons]):
        section = replace(section, paragraphs=[*section.paragraphs, *source.paragraphs], comparison=source.comparison)
    return section


def build_site(
    boards: Sequence[Board],
    method_cards: Mapping[str, PluginCard],
    dataset_cards: Mapping[str, PluginCard],
    method_limits: Mapping[str, Limits] | None = None,
) -> dict[str, bytes]:
    """Build the whole site.

    Args:
        boards: The boards to show.
        method_cards: The descriptions of the installed methods, by plugin name.
        dataset_cards: The same for datasets.
        method_limits: The limits of the installed methods, by plugin name, which the method chooser respects.

    Returns:
        The content of each file, by its path.
    """
    outline, repository_url = Outline(boards), guides.get_repository_url()
    families_section = front_page.build_families_table_section(outline)
    # Without an overall ranking, the front page shows each dataset's leader.
    last_sections = [] if front_page.select_front_rankings(outline) else [families_section]
    pages = {
        "index.html": Page(DEFAULT_TITLE, [*front_page.build_front_sections(outline), *last_sections]),
        CHOOSER_PATH: chooser_page.build_chooser_page(outline, method_limits or {}),
        MENU["Families"]: Page("Families", [replace(families_section, title="")]),
        MENU["Methods"]: build_method_index_page(outline, method_cards),
        MENU["Protocol"]: guides.build_protocol_page(repository_url),
        MENU["Install"]: guides.build_install_page(repository_url),
        **_build_result_pages(outline, dataset_cards),
    }
    for method in outline.methods:
        pages[get_method_path(method)] = build_method_page(method, outline, method_cards.get(strip_parameters(method)))
    downloads = _build_downloads(outline)
    menu = MENU | {"Manual": MANUAL_PATH} if os.environ.get("CTBENCH_WITH_MANUAL") else MENU
    menu = menu | {"Repository": repository_url} if repository_url else menu
    files = {
        path: render_page(add_glossary(page.sections), page.title, Navigation(path, menu, list(downloads)))
        for path, page in pages.items()
    }
    return files | downloads


def _build_result_pages(outline: Outline, dataset_cards: Mapping[str, PluginCard]) -> dict[str, Page]:
    """Build the pages of rankings, families and tasks, and the comparison page, which reuses their comparisons."""
    pages: dict[str, Page] = {}
    all_comparisons, links = [], dict(outline.board_links)
    for full_ranking in outline.rankings:
        by_ranking = {ranking: FormattedComparisons.from_ranking(ranking) for ranking in list_subsets(full_ranking)}
        for ranking, comparisons in by_ranking.items():
            path = links[describe_subject(ranking)] = get_ranking_path(ranking)
            pages[path] = overall_pages.build_ranking_page(ranking, full_ranking, outline, comparisons)
        all_comparisons += [by_ranking[ranking] for ranking in add_family_subsets([full_ranking])]
    for family in outline.families:
        by_board = {board: FormattedComparisons.from_board(board) for board in {*family.boards, *family.task_boards}}
        card = dataset_cards.get(family.name)
        pages[get_family_path(family.name)] = board_pages.build_family_page(family, outline, card, by_board)
        for board in family.task_boards:
            path = outline.board_links[board.title]
            pages[path] = board_pages.build_task_page(board, family, outline, by_board[board])
        all_comparisons += [by_board[board] for board in family.boards]

    text = "Two methods on the same draws, overall and on each board. "
    text += "The page of a task or a slice compares them there."
    sections = build_comparison_sections(all_comparisons, "", links)
    sections = sections or [Section("", ["No two methods here share a draw."])]
    return pages | {COMPARE_PATH: Page("Compare two methods", [Section("", [text]), *sections])}


def _build_downloads(outline: Outline) -> dict[str, bytes]:
    """Return the output of `--format csv`, with every task's board and with `--overall`, by file name."""
    boards = add_pooled_boards(outline.boards)
    boards += [board for family in outline.families for board in family.task_boards if board not in family.boards]
    rankings = [subset for ranking in outline.rankings for subset in list_subsets(ranking)]
    rows_by_path = {
        "results.csv": [row for board in boards for row in board.to_dicts()],
        "overall.csv": [row for ranking in rankings for row in ranking.to_dicts()],
    }
    return {path: format_as_csv(rows).encode() for path, rows in rows_by_path.items() if rows}
