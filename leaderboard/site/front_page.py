"""The sections of the front page, which the HTML site and the published Markdown share."""

from dataclasses import replace

from ctbench.contracts.errors import format_count, format_list
from ctbench.leaderboard.goals import EFFECTS, INTERVALS, POLICIES, get_goal, list_setting_goals
from ctbench.leaderboard.grouping import replace_design
from ctbench.leaderboard.overall import OverallRanking
from ctbench.leaderboard.presentation import findings, overall_tables
from ctbench.leaderboard.presentation.notes import describe_outdated
from ctbench.leaderboard.presentation.overview import build_summary_table
from ctbench.leaderboard.site.chooser_page import TITLE as CHOOSER_TITLE
from ctbench.leaderboard.site.outline import CHOOSER_PATH, Outline, get_ranking_path
from ctbench.leaderboard.site.overall_pages import draw_frontier_figures, format_families_link
from ctbench.reporting.documents import Section
from ctbench.reporting.tables import Table

LEADER_COUNT = 5
FAMILIES_TEXT = "Each family has a page with its board, where a star and a “Paper” column may stand beside a score."


def build_front_sections(outline: Outline) -> list[Section]:
    """Return the front page of `outline`, except for the table of families."""
    rankings = select_front_rankings(outline)
    panels = [_build_leaders_section(ranking, outline) for ranking in rankings]
    figures = [_build_frontier_section(ranking.headline) for ranking in rankings if ranking.headline.pareto_frontier]
    panels, figures = ([replace(item, half_width=len(rankings) > 1) for item in items] for items in (panels, figures))
    sections = [_build_introduction(outline), *panels, _build_settings_section(outline)]
    return [*filter(None, sections), _build_limits_section(outline), *figures]


def select_front_rankings(outline: Outline) -> list[OverallRanking]:
    """Return the rankings of `outline` for effects and policies, each if its headline ranks some method."""
    goals = EFFECTS, POLICIES
    return [ranking for ranking in outline.rankings if ranking.goal in goals and ranking.headline.ranked_rows]


def build_families_table_section(outline: Outline) -> Section:
    """Return a section with a table row for each dataset in `outline`."""
    table = replace(build_summary_table(outline.boards), title="")
    return Section("Families", [FAMILIES_TEXT], tables=[table], cell_links=outline.links)


def _collect_tasks(outline: Outline) -> dict[str, bool]:
    """Return whether each task is real data, by its spec."""
    return {
        replace_design(board.dataset, design) if design else board.dataset: board.is_real_data
        for board in outline.boards
        for design in board.designs
    }


def _build_introduction(outline: Outline) -> Section:
    size = f"{format_count(len(outline.methods), 'method')} on {format_count(len(_collect_tasks(outline)), 'task')}"
    text = (
        f"Which method should choose treatments, and how sure can you be? Here ctbench tests {size} in "
        f"{format_count(len(outline.families), 'family', 'families')}, on the same draws."
    )
    text = " ".join([text, *overall_tables.describe_headline_families(select_front_rankings(outline))])
    links = {CHOOSER_TITLE: CHOOSER_PATH} if select_front_rankings(outline) else {}
    return Section("", [text], related_links=links)


def _build_leaders_section(ranking: OverallRanking, outline: Outline) -> Section:
    headline = ranking.headline
    title = f"{get_goal(ranking.goal).title}: {headline.common_role or 'all'} families"
    links = {f"All {format_count(len(headline.ranked_rows), 'ranked method')}": get_ranking_path(headline)}
    other_subsets = [subset for subset in (*ranking.family_subsets, ranking) if subset is not headline]
    links |= {format_families_link(subset): get_ranking_path(subset) for subset in other_subsets}
    if ranking.slices:
        links["Who wins where"] = f"{get_ranking_path(ranking)}#slices"
    interval_ranking = next((other for other in outline.rankings if other.goal == INTERVALS), None)
    if interval_ranking and ranking.goal == EFFECTS:
        links[get_goal(INTERVALS).title] = get_ranking_path(interval_ranking.headline)
    table = overall_tables.build_top_rows_table(ranking, LEADER_COUNT)
    outdated_notes = describe_outdated([record for row in headline.rows for record in row.records])
    table = replace(table, notes=[" ".join([*table.notes, *outdated_notes])])
    return Section(title, tables=[table], related_links=links, cell_links=outline.method_links)


def _build_settings_section(outline: Outline) -> Section | None:
    """Build a table with the leaders of each setting beyond discrete arms, if any has an overall ranking."""
    rows, links = [], dict(outline.method_links)
    for ranking in (ranking.headline for ranking in outline.rankings if ranking.goal in list_setting_goals()):
        title = get_goal(ranking.goal).title
        families = f"{len(ranking.tasks_by_family)} {overall_tables.get_evidence_role(ranking) or ''}"
        links[title] = get_ranking_path(ranking)
        leaders = [*overall_tables.format_leader(ranking, 0), *overall_tables.format_leader(ranking, 1)]
        rows.append([title, *leaders, families.strip(), overall_tables.classify_lead(ranking)])
    header = ["Board", "First", "Win rate", "Second", "Win rate", "Families", "Lead"]
    table = Table("", header, rows, text_columns=(0, 1, 3, 5, 6))
    return Section("Other kinds of problem", tables=[table], cell_links=links) if rows else None


def _build_limits_section(outline: Outline) -> Section:
    """Build the account of which leads are significant, and of what the results do not cover."""
    rankings = [ranking.headline for ranking in outline.rankings if ranking.goal != INTERVALS]
    rankings = [ranking for ranking in rankings if len(ranking.ranked_rows) > 1]
    leads = {ranking: overall_tables.classify_lead(ranking) for ranking in rankings}
    shown = [
        f"{ranking.ranked_rows[0].label} has the best win rate for {findings.describe_scope(ranking)}."
        for ranking in rankings
        if leads[ranking] == overall_tables.SIGNIFICANT
    ]
    not_shown = []
    if goals := [get_goal(r.goal).subject for r in rankings if leads[r] != overall_tables.SIGNIFICANT]:
        not_shown.append(f"That any one method is best for {format_list(goals, 'or')}.")
    is_real = _collect_tasks(outline).values()
    not_shown.append(
        f"Which is best on your own table: {len(is_real) - sum(is_real)} of the {len(is_real)} tasks are simulated."
    )
    facts = {
        "Shown": " ".join(shown) or "No lead over every other method is significant.",
        "Not shown": " ".join([*not_shown, findings.describe_real_data(outline.boards)]).strip(),
    }
    is_published = any(record.is_published for board in outline.boards for record in board.row_records)
    if is_published and (gaps := findings.list_gaps(outline.boards)):
        missing_goals = [goal for goal in list_setting_goals() if all(r.goal != goal for r in outline.rankings)]
        gaps += [f"there is no board yet for {format_list(missing_goals, 'or')}"] if missing_goals else []
        facts["Incomplete"] = f"{format_list(gaps)}."
    return Section("What is and is not shown", facts=facts)


def _build_frontier_section(ranking: OverallRanking) -> Section:
    title = f"Score against compute: {ranking.goal}"
    return Section(title, figures=draw_frontier_figures(ranking), anchor=f"{ranking.stem}-by-compute")
