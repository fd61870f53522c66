"""The pages of the overall rankings, of their test and prospective families, and of their slices."""

from dataclasses import replace

from ctbench.leaderboard.overall import OverallRanking, add_family_subsets, list_subsets
from ctbench.leaderboard.presentation import overall_tables
from ctbench.leaderboard.presentation.figures import draw_frontier_figure, draw_rank_figure
from ctbench.leaderboard.presentation.overall_tables import describe_subject
from ctbench.leaderboard.presentation.tuning_tables import build_overall_tuning_table
from ctbench.leaderboard.site.comparisons import FormattedComparisons, build_comparison_sections
from ctbench.leaderboard.site.outline import Outline, build_slice_links, get_ranking_path
from ctbench.leaderboard.tasks import SLICES
from ctbench.reporting.documents import Page, Section
from ctbench.reporting.tables import Table


def build_ranking_page(
    ranking: OverallRanking, full_ranking: OverallRanking, outline: Outline, comparisons: FormattedComparisons
) -> Page:
    """Return the page of an overall ranking.

    Args:
        ranking: The ranking to show, which is `full_ranking` or one of its subsets.
        full_ranking: The ranking of the same goal on all tasks.
        outline: The site's structure.
        comparisons: The pairwise comparisons in `ranking`.
    """
    links, is_slice = outline.method_links | build_slice_links(full_ranking), ranking.subset in SLICES

    def build_section(title: str, table: Table) -> Section:
        return Section(title, tables=[replace(table, title="")], cell_links=links)

    paragraphs = overall_tables.describe_goal(ranking)
    table = replace(overall_tables.build_win_rate_table(ranking), title="Win rate, higher is better")
    sections = [
        Section("", paragraphs, related_links=_link_related_rankings(ranking, full_ranking, outline)),
        Section("", tables=[table], figures={} if is_slice else draw_rank_figures(ranking), cell_links=links),
        *build_comparison_sections([comparisons]),
    ]
    if ranking is full_ranking and ranking.slices:
        leaders_table = replace(overall_tables.build_slice_leaders_table(ranking), title="")
        tables = [leaders_table, overall_tables.build_slice_ranks_table(ranking)]
        sections.append(Section("Who wins where", tables=tables, cell_links=links, anchor="slices"))
    if not is_slice and (tuning_table := build_overall_tuning_table(ranking)):
        sections.append(replace(build_section("Tuned against default", tuning_table), anchor="tuning"))
    if metrics_table := overall_tables.build_metrics_table(ranking):
        sections.append(build_section("Rank by metric", metrics_table))
    if ranking.pareto_frontier:
        section = build_section("Score against compute", overall_tables.build_frontier_table(ranking))
        sections.append(section if is_slice else replace(section, figures=draw_frontier_figures(ranking)))
    if ranking.ranked_rows:
        sections.append(build_section("Who beats whom", overall_tables.build_head_to_head_table(ranking)))
    return Page(f"Overall: {describe_subject(ranking)}", sections)


def _link_related_rankings(ranking: OverallRanking, full_ranking: OverallRanking, outline: Outline) -> dict[str, str]:
    """Link to the other family subsets of this goal, and to the same subset of the other goals.

    A link that leaves a slice says so.
    """
    suffix = ", every draw" if ranking.subset in SLICES else ""
    related = {format_families_link(subset) + suffix: subset for subset in add_family_subsets([full_ranking])}
    for other in (other for other in outline.rankings if other is not full_ranking):
        counterpart = next((subset for subset in list_subsets(other) if subset.subset == ranking.subset), other)
        text = f"Overall for {describe_subject(counterpart)}"
        related[text if counterpart.subset else text + suffix] = counterpart
    return {text: get_ranking_path(target) for text, target in related.items() if target is not ranking}


def format_families_link(ranking: OverallRanking) -> str:
    """Return the text of a link to `ranking`, such as "Test families"."""
    return f"{(ranking.subset or 'all').capitalize()} families"


def draw_rank_figures(ranking: OverallRanking) -> dict[str, bytes]:
    """Return the figure of the ranks in `ranking` by its caption, if there are enough families for rank ranges."""
    caption = f"Ranks for {describe_subject(ranking)}, with their ranges. Blue could be first."
    return {caption: draw_rank_figure(ranking)} if ranking.ranked_rows and ranking.has_enough_families else {}


def draw_frontier_figures(ranking: OverallRanking) -> dict[str, bytes]:
    """Return the figure of the Pareto frontier of `ranking` by its caption, if there is a frontier."""
    caption = f"Win rate against compute for {describe_subject(ranking)}. No quicker method outranks a blue one."
    return {caption: draw_frontier_figure(ranking)} if ranking.pareto_frontier else {}
