"""The Markdown that is published beside the records: a front page, and a page per family and overall ranking."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ctbench.contracts.files import PUBLISHED_HEADER, format_file_stem
from ctbench.leaderboard.families import Family
from ctbench.leaderboard.overall import OverallRanking, add_family_subsets
from ctbench.leaderboard.presentation.board_tables import build_board_tables
from ctbench.leaderboard.presentation.overall_tables import build_overall_tables, describe_goal, describe_subject
from ctbench.leaderboard.presentation.tuning_tables import build_overall_tuning_table
from ctbench.leaderboard.ranking import Board
from ctbench.leaderboard.site.board_pages import build_board_section, build_sweep_section
from ctbench.leaderboard.site.front_page import build_families_table_section, build_front_sections
from ctbench.leaderboard.site.glossary import add_glossary
from ctbench.leaderboard.site.outline import Outline, get_ranking_path
from ctbench.leaderboard.site.overall_pages import draw_rank_figures
from ctbench.reporting.documents import Section
from ctbench.reporting.formats import escape_markdown, format_as_markdown

FRONT_PAGE_PATH, BOARD_DIRECTORY = "README.md", "boards"
FRONT_PAGE_HEADING = "# Leaderboard"
FRONT_PAGE_MENU = "[Install](../README.md) · [Protocol](../docs/protocol.md) · [Records](results/)"
FRONT_PAGE_FOOTER = (
    "`ctbench publish` writes these pages from the records. `ctbench leaderboard --published --format html -o site` "
    "builds the site, which adds a page for each task and method, "
    "compares any two methods, and says which to use on a problem like yours.\n"
)
MIN_SWEEP_VALUE_COUNT = 3  # two variants are already compared by their own boards
FIGURE_LINK = re.compile(r"\]\((?:\.\./)?(figures/[\w.-]+\.svg)\)")


def build_markdown_files(boards: Sequence[Board]) -> dict[str, bytes]:
    """Return every Markdown page and figure of `boards`, by its path in the published directory."""
    outline = Outline(boards)
    pages = {}
    markdown_paths: dict[str, str] = {}  # by HTML path; methods and slices have no Markdown page
    for family in outline.families:
        path = f"{BOARD_DIRECTORY}/{format_file_stem(family.name)}.md"
        pages[path] = family.name, _build_family_sections(family, outline)
        markdown_paths |= {outline.board_links[board.title]: path for board in family.boards}
    for ranking in outline.rankings:
        path = f"{BOARD_DIRECTORY}/{ranking.stem}.md"
        pages[path] = f"Overall: {describe_subject(ranking)}", _build_ranking_sections(ranking)
        markdown_paths |= {get_ranking_path(subset): path for subset in add_family_subsets([ranking])}

    front_sections = [*build_front_sections(outline), build_families_table_section(outline)]
    header = f"{FRONT_PAGE_HEADING}\n\n{FRONT_PAGE_MENU}\n"
    files = _render_files(FRONT_PAGE_PATH, header, front_sections, markdown_paths, FRONT_PAGE_FOOTER)
    for path, (title, sections) in pages.items():
        header = f"{PUBLISHED_HEADER}\n# {escape_markdown(title)}\n\n[Leaderboard](../{FRONT_PAGE_PATH})\n"
        files |= _render_files(path, header, sections, markdown_paths)
    return files


def find_published_files(directory: Path) -> set[str]:
    """Return the relative paths of the pages that an earlier publication wrote to `directory`, and of their figures."""
    texts = {
        path.relative_to(directory).as_posix(): path.read_text(encoding="utf-8", errors="replace")
        for path in [*directory.glob(FRONT_PAGE_PATH), *directory.glob(f"{BOARD_DIRECTORY}/*.md")]
    }
    pages = [path for path, text in texts.items() if path == FRONT_PAGE_PATH or text.startswith(PUBLISHED_HEADER)]
    return {*pages, *(figure for path in pages for figure in FIGURE_LINK.findall(texts[path]))}


def _build_family_sections(family: Family, outline: Outline) -> list[Section]:
    """Build a section per board and sweep. Of the boards, only the main one has a figure."""
    sections = [replace(build_board_section(family.main_board), title="")] if family.main_board else []
    sections += [Section(board.title, tables=build_board_tables(board)) for board in family.variant_boards]
    sweeps = [sweep for sweep in outline.get_sweeps(family) if len(sweep.values) >= MIN_SWEEP_VALUE_COUNT]
    return [*sections, *map(build_sweep_section, sweeps)]


def _build_ranking_sections(ranking: OverallRanking) -> list[Section]:
    """Put the strongest evidence first, with the figure of the first family subset that has enough families."""
    tables = build_overall_tables(ranking)
    plotted = next((subset for subset in add_family_subsets([ranking]) if subset.has_enough_families), ranking)
    paragraphs, figures = describe_goal(ranking), draw_rank_figures(plotted)
    first_section = Section("", paragraphs, tables=tables[:1], figures=figures, anchor=f"{plotted.stem}-ranks")
    tables += filter(None, [build_overall_tuning_table(ranking.headline)])
    return [first_section, Section("", tables=tables[1:])]


def _render_files(
    path: str, header: str, sections: Sequence[Section], markdown_paths: Mapping[str, str], footer: str = ""
) -> dict[str, bytes]:
    """Return the page at `path` and its figures. A section has at most one figure, which is named after its anchor."""

    def make_relative(target: str) -> str:
        return posixpath.relpath(f"/{target}", f"/{posixpath.dirname(path)}")

    def convert_links(html_links: Mapping[str, str]) -> dict[str, str]:
        pages = {text: target.partition("#")[0] for text, target in html_links.items()}
        return {text: make_relative(markdown_paths[page]) for text, page in pages.items() if page in markdown_paths}

    figures, blocks = {}, [header]
    for section in add_glossary(sections):
        if section.title:
            blocks.append(f"## {escape_markdown(section.title)}\n")
        blocks += [f"{escape_markdown(paragraph)}\n" for paragraph in section.paragraphs]
        blocks.append("".join(f"- **{label}:** {escape_markdown(text)}\n" for label, text in section.facts.items()))
        glossary = "".join(f"- **{term}.** {escape_markdown(text)}\n" for term, text in section.glossary.items())
        tables, cell_links = section.tables, convert_links(section.cell_links)
        blocks += [format_as_markdown(tables[:1], cell_links), glossary, format_as_markdown(tables[1:], cell_links)]
        for caption, svg in section.figures.items():
            figure_path, text = f"figures/{section.anchor}.svg", escape_markdown(caption)
            figures[figure_path] = svg
            blocks.append(f"![{text}]({make_relative(figure_path)})\n\n{text}\n")
        links_by_target: dict[str, str] = {}  # several HTML pages can map to one Markdown page
        for text, target in convert_links(section.related_links).items():
            links_by_target.setdefault(target, f"[{escape_markdown(text)}]({target})")
        if links_by_target:
            blocks.append(" · ".join(links_by_target.values()) + "\n")
    return {path: "\n".join(filter(None, [*blocks, footer])).encode(), **figures}
