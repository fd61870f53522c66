"""The pages of families and tasks, and the sections that show one board or one sweep."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from ctbench.contracts.errors import format_count
from ctbench.contracts.files import format_file_stem
from ctbench.leaderboard.families import Family
from ctbench.leaderboard.goals import EFFECTS, get_goal
from ctbench.leaderboard.parameter_sweeps import Sweep
from ctbench.leaderboard.presentation.board_tables import build_board_tables
from ctbench.leaderboard.presentation.figures import (
    draw_gain_figure,
    draw_score_figure,
    draw_sweep_figure,
    draw_time_figure,
    has_time_figure,
)
from ctbench.leaderboard.presentation.overview import build_sweep_table, format_leader_cells
from ctbench.leaderboard.presentation.ranking_table import build_ranking_table
from ctbench.leaderboard.presentation.tuning_tables import build_board_tuning_table
from ctbench.leaderboard.ranking import Board
from ctbench.leaderboard.site.commands import list_commands
from ctbench.leaderboard.site.comparisons import FormattedComparisons, build_comparison_sections
from ctbench.leaderboard.site.outline import Outline, build_sweep_links, get_family_path
from ctbench.reporting.documents import Page, Section
from ctbench.reporting.tables import EMPTY_CELL, PluginCard, Table

MIN_RELIABLE_DRAW_COUNT = 10
# By column title, a trait's key and its format specification.
TRAIT_COLUMNS = {"Rows": ("rows", ",.0f"), "Covariates": ("covariates", ",.0f"), "Overlap": ("overlap", ".2f")}


def build_family_page(
    family: Family, outline: Outline, card: PluginCard | None, comparisons: Mapping[Board, FormattedComparisons]
) -> Page:
    """Return the page of a family.

    Args:
        family: The family.
        outline: The site's structure.
        card: The dataset's description, or None if it is not installed.
        comparisons: The comparisons on each of the family's boards.
    """
    board = family.main_board
    paragraphs = [*(card.paragraphs[:1] if card else []), *describe_setting(family.boards[0])]
    sections = [Section("", paragraphs, related_links=_link_sweeps(family.boards, outline))]
    if board:
        sections += _build_ranking_sections(board, outline, comparisons[board])
    if family.task_boards:
        title = "Other tasks" if board and len(board.designs) == 1 else "Tasks"
        tables = [_build_tasks_table(family), _build_task_ranks_table(family)]
        sections.append(Section(title, tables=tables, cell_links=outline.links))
    for sweep in outline.get_sweeps(family):
        sections.append(replace(build_sweep_section(sweep), cell_links=outline.method_links))
    if board:
        sections += _build_detail_sections(board, family, outline)
    return Page(family.name, [*sections, *build_about_sections(card)])


def build_task_page(board: Board, family: Family, outline: Outline, comparisons: FormattedComparisons) -> Page:
    """Return the page in `outline` of `board`, a task of `family`, with its pairwise `comparisons`."""
    paragraphs = describe_setting(board)
    if len(board.draws) < MIN_RELIABLE_DRAW_COUNT and not board.is_real_data:
        paragraphs.append(f"With only {format_count(len(board.draws), 'draw')}, the order here is partly chance.")
    links = {f"The family {family.name}": get_family_path(family.name)} | _link_sweeps([board], outline)
    sections = [Section("", paragraphs, related_links=links), *_build_ranking_sections(board, outline, comparisons)]
    return Page(board.title, [*sections, *_build_detail_sections(board, family, outline)])


def describe_setting(board: Board) -> list[str]:
    """Return a paragraph on what is predicted and scored, for a simulated `board` beyond discrete arms."""
    description = get_goal(board.setting).description if board.setting and not board.is_real_data else ""
    return [description] if description else []


def _link_sweeps(boards: Sequence[Board], outline: Outline) -> dict[str, str]:
    return build_sweep_links(sweep for sweep in outline.sweeps if any(board in sweep.boards for board in boards))


def _build_ranking_sections(board: Board, outline: Outline, comparisons: FormattedComparisons) -> list[Section]:
    ranking_section = Section("", tables=[build_ranking_table(board)], cell_links=outline.method_links)
    return [ranking_section, *build_comparison_sections([comparisons])]


def _build_detail_sections(board: Board, family: Family, outline: Outline) -> list[Section]:
    """Return the supplements. A design extracted from a family's board leaves figures and tuning to that page."""
    tables = build_board_tables(board, include_designs=False)[1:]
    section = Section("In more detail", tables=tables, commands=list_commands(board), cell_links=outline.method_links)
    if board in family.boards:
        tables += filter(None, [build_board_tuning_table(board)])
        section = replace(section, tables=tables, figures=draw_detail_figures(board), figures_first=True)
    return [section]


def build_board_section(board: Board) -> Section:
    """Return a section with every table of `board` and the figure of its scores."""
    figures = {f"{board.title}: scores with 95% intervals. Blue could be the best.": draw_score_figure(board)}
    tables, anchor = build_board_tables(board), format_file_stem(board.title)
    return Section(board.title, describe_setting(board), tables=tables, figures=figures, anchor=anchor)


def draw_detail_figures(board: Board) -> dict[str, bytes]:
    """Return the figures of gains and of CPU time that apply to `board`, by caption."""
    figures = {}
    if board.has_gains:
        caption = "Gains, with intervals for all methods at once. Blue surely gains by personalising."
        figures[caption] = draw_gain_figure(board)
    if has_time_figure(board):
        figures[f"{board.title}: score against compute. Blue could be the best."] = draw_time_figure(board)
    return figures


def build_sweep_section(sweep: Sweep) -> Section:
    """Return a section with the figure and the table of `sweep`."""
    figures = {f"{sweep.title}, with 95% intervals. A ring marks a leader.": draw_sweep_figure(sweep)}
    title = f"{sweep.dataset} by {sweep.parameter}"
    return Section(title, tables=[build_sweep_table(sweep)], figures=figures, figures_first=True, anchor=sweep.stem)


def build_about_sections(card: PluginCard | None) -> list[Section]:
    """Return a section with all of `card` except its first paragraph, which opens the page; none without a card."""
    if card is None:
        return []
    return [Section("About", card.paragraphs[1:], card.facts, [card.parameters] if card.parameters else [])]


def _build_tasks_table(family: Family) -> Table:
    rows = []
    for board in family.task_boards:
        traits = [_format_mean_trait(board, key, format_spec) for key, format_spec in TRAIT_COLUMNS.values()]
        rows.append([board.title, str(len(board.draws)), *traits, *format_leader_cells(board)])
    variable = get_goal(family.boards[0].setting or EFFECTS).assigned_variable
    note = "Rows are those that a method learns from. "
    note += f"Overlap is 1 in a plain trial, and 0 if covariates fix the {variable}."
    return Table("", ["Task", "Draws", *TRAIT_COLUMNS, "Leader", "Could be best"], rows, [note], text_columns=(0, 5))


def _format_mean_trait(board: Board, key: str, format_spec: str) -> str:
    values = [traits[key] for traits in board.traits_by_draw if key in traits]
    return format(fmean(values), format_spec) if values else EMPTY_CELL


def _build_task_ranks_table(family: Family) -> Table:
    columns = [{row.label: row.rank or 0 for row in board.ranked_rows} for board in family.task_boards]
    mean_ranks = {label: fmean(ranks[label] for ranks in columns if label in ranks) for label in set().union(*columns)}
    labels = sorted(mean_ranks, key=lambda label: (mean_ranks[label], label))
    rows = [[label, *(str(ranks.get(label, EMPTY_CELL)) for ranks in columns)] for label in labels]
    leader_cells = {(i, j) for i, row in enumerate(rows) for j in range(1, len(row)) if row[j] == "1"}
    header = [board.title.removeprefix(f"{family.name}:").removeprefix("design=") for board in family.task_boards]
    return Table("Rank on each task", ["Method", *header], rows, bold_cells=leader_cells)
