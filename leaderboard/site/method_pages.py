"""The page of each method, and the index of methods."""

from collections.abc import Mapping, Sequence
from statistics import median
from urllib.parse import quote

from ctbench.contracts.errors import format_count
from ctbench.leaderboard import labels
from ctbench.leaderboard.families import pool_designs
from ctbench.leaderboard.overall import OverallRanking, add_family_subsets
from ctbench.leaderboard.presentation.notes import describe_external, describe_outdated, describe_paper_scores
from ctbench.leaderboard.presentation.overall_tables import describe_subject, format_rank_range
from ctbench.leaderboard.presentation.ranking_table import describe_ranking_score, format_rank, get_ranking_score
from ctbench.leaderboard.ranking import Board
from ctbench.leaderboard.rows import BoardRow
from ctbench.leaderboard.site.board_pages import build_about_sections
from ctbench.leaderboard.site.commands import format_command
from ctbench.leaderboard.site.guides import ENSEMBLE_HISTORY
from ctbench.leaderboard.site.outline import COMPARE_PATH, Outline, build_sweep_links, get_ranking_path
from ctbench.problems import METRICS
from ctbench.reporting.documents import Page, Section
from ctbench.reporting.tables import (
    EMPTY_CELL,
    PluginCard,
    Table,
    format_interval,
    format_number,
    format_percent,
    format_probability,
    format_seconds,
)

type MethodResults = Sequence[tuple[Board, BoardRow]]


def build_method_page(method: str, outline: Outline, card: PluginCard | None) -> Page:
    """Return the page in `outline` of the spec `method`. Its description `card` is None if it is not installed."""
    label, results = outline.method_labels[method], _collect_results(method, pool_designs(outline.boards))
    paragraphs = [*(card.paragraphs[:1] if card else []), *_describe_development(method)]
    links = {"Compare it with another method": f"{COMPARE_PATH}?first={quote(label)}"}
    links |= build_sweep_links(
        sweep
        for family in outline.families
        for sweep in outline.get_sweeps(family)
        if any(row.method == method for curve in sweep.plotted_curves.values() for row in curve.values())
    )
    facts = {"Stars": _describe_stars(results), "Time": _describe_time(results)}
    if versions := labels.get_external_versions([row.first_record for _, row in results]):
        facts["Versions"] = f"External software, run with {versions}."
    sections = [Section("", paragraphs, facts, related_links=links)]

    rankings = add_family_subsets(outline.rankings)
    rankings += [subset for ranking in outline.rankings for subset in ranking.slices.values()]
    if (table := _build_rankings_table(method, rankings)).rows:
        ranking_links = {describe_subject(ranking): get_ranking_path(ranking) for ranking in rankings}
        sections.append(Section("Overall", tables=[table], cell_links=ranking_links))
    unpooled_results = _collect_results(method, outline.boards)
    commands = {f"{b.title}, {row.first_record.settings}": format_command(row, b) for b, row in unpooled_results}
    table = _build_boards_table(results)
    sections.append(Section("On each board", tables=[table], commands=commands, cell_links=outline.board_links))
    return Page(label, [*sections, *build_about_sections(card)])


def build_method_index_page(outline: Outline, cards: Mapping[str, PluginCard]) -> Page:
    """Return the page that lists the methods of `outline`, with their descriptions from `cards`, by plugin name."""
    boards, rankings, rows = pool_designs(outline.boards), [ranking.headline for ranking in outline.rankings], []
    for method in outline.methods:
        ranks = [next((r.rank for r in ranking.ranked_rows if r.method == method), EMPTY_CELL) for ranking in rankings]
        card, seconds = cards.get(labels.strip_parameters(method)), _list_seconds(_collect_results(method, boards))
        median_time = format_seconds(median(seconds) if seconds else None)
        summary = card.paragraphs[0] if card else EMPTY_CELL
        rows.append([outline.method_labels[method], *map(str, ranks), median_time, summary])
    header = ["Method", *(ranking.goal.capitalize() for ranking in rankings), "s/draw", "What it is"]
    subjects = "; ".join(map(describe_subject, rankings))
    note = (f"The ranks are overall, for {subjects}. " if rankings else "") + "The time is the median over its boards."
    notes = [note, *describe_external([record for board in boards for record in board.row_records])]
    table = Table("", header, rows, notes, text_columns=(0, len(header) - 1), wraps_text=True)
    return Page("Methods", [Section("", tables=[table], cell_links=outline.method_links)])


def _collect_results(method: str, boards: Sequence[Board]) -> MethodResults:
    return [(board, row) for board in boards for row in board.rows if row.method == method]


def _describe_development(method: str) -> list[str]:
    if "ours" not in labels.get_tags(method):
        return []
    if labels.strip_parameters(method) != "ensemble":
        return [
            "This method is ctbench's own. Its defaults were chosen on simulations of ours, but it was written "
            "together with its setting's test families, so none of them is prospective for it."
        ]
    families = ", ".join(labels.list_families(labels.DEVELOPMENT))
    return [
        "This method is ctbench's own. It was developed on simulations of ours, and on unpublished draws of the "
        f"development families: {families}. Those flatter it, so judge it by the prospective families.",
        ENSEMBLE_HISTORY,
    ]


def _describe_stars(results: MethodResults) -> str:
    """Count the stars on boards with a voting task only, since on the others nearly every method has one."""
    stars = [(board, bool(row.is_possible_best)) for board, row in results if row.rank and board.has_voting_task]
    if not stars:
        return "None of its boards tells any two methods apart."
    star_count = sum(has_star for _, has_star in stars)
    text = f"On {star_count} of the {format_count(len(stars), 'board')} that rank it and tell methods apart"
    if test_stars := [has_star for board, has_star in stars if board.has_role(labels.TEST)]:
        text += f", and on {sum(test_stars)} of the {len(test_stars)} of test families"
    return f"{text}."


def _list_seconds(results: MethodResults) -> list[float]:
    return [row.seconds_per_draw for _, row in results if row.seconds_per_draw is not None]


def _describe_time(results: MethodResults) -> str:
    if not (seconds := _list_seconds(results)):
        return "No draw has succeeded."
    median_time, min_time, max_time = map(format_seconds, (median(seconds), min(seconds), max(seconds)))
    text = f"{median_time} CPU seconds a draw, tuning included"
    return f"{text}, on its median board. They range from {min_time} to {max_time}." if len(seconds) > 1 else f"{text}."


def _build_rankings_table(method: str, rankings: Sequence[OverallRanking]) -> Table:
    rows = []
    for ranking in rankings:
        for row in (row for row in ranking.rows if row.method == method and row.win_rate is not None):
            rank = EMPTY_CELL if row.rank is None else f"{row.rank} of {len(ranking.ranked_rows)}"
            cells = [describe_subject(ranking), rank, format_percent(row.win_rate), format_rank_range(row)]
            probability = format_probability(ranking.get_first_probability(row))
            rows.append([*cells, probability, str(row.task_count), format_seconds(row.seconds)])
    return Table("", ["Board", "Rank", "Win rate", "Rank range", "P(first)", "Tasks", "s/draw"], rows)


def _build_boards_table(results: MethodResults) -> Table:
    rows = [_format_result(board, row) for board, row in results]
    paper_families = {board.family for board, row in results if row.paper_score is not None}
    header = [title for title in rows[0] if title != "Paper" or paper_families]
    notes = ["The score is what each board is ranked by: on a family of several tasks, how far a method is behind."]
    if paper_families:
        notes.append(describe_paper_scores(max(sorted(paper_families), key=labels.has_private_data)))
    notes += describe_outdated([row.first_record for _, row in results])
    text_columns = tuple(map(header.index, ("Board", "Use", "Ranked by", "Better", "Settings")))
    return Table("", header, [[cells[title] for title in header] for cells in rows], notes, text_columns)


def _format_result(board: Board, row: BoardRow) -> dict[str, str]:
    metric = METRICS[board.metric]
    paper_score = format_number(row.paper_score, percent=metric.is_proportion)
    if row.paper_score is not None and labels.has_private_data(board.dataset):
        paper_score += " (private data)"
    (title, direction), (score, interval) = describe_ranking_score(board), get_ranking_score(row, board)
    percent = metric.is_proportion or board.is_relative
    return {
        "Board": board.title,
        "Use": board.role or EMPTY_CELL,
        "Rank": EMPTY_CELL if row.rank is None else f"{format_rank(row, board)} of {len(board.ranked_rows)}",
        "Ranked by": title,
        "Better": direction,
        "Score": format_number(score, percent=percent),
        "95% interval": format_interval(interval, percent=percent, magnitude=score or None),
        "Paper": paper_score,
        "s/draw": format_seconds(row.seconds_per_draw),
        "Failed": str(len(row.failures)),
        "Settings": str(row.first_record.settings),
    }
