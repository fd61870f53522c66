"""The tables of an overall ranking: win rates, slices, other metrics, compute, and head-to-head win shares."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import isnan

from ctbench.contracts.errors import format_count, format_list
from ctbench.leaderboard.goals import INTERVALS, get_goal, list_secondary_metrics, list_setting_goals
from ctbench.leaderboard.grouping import replace_design
from ctbench.leaderboard.labels import DEVELOPMENT, PROSPECTIVE, TEST, get_tags, is_reference
from ctbench.leaderboard.overall import OverallRanking, add_family_subsets
from ctbench.leaderboard.overall_rows import RankingRow
from ctbench.leaderboard.presentation.notes import describe_external, describe_outdated, describe_tuning
from ctbench.leaderboard.presentation.ranking_table import select_bold_rows
from ctbench.leaderboard.tasks import SLICES
from ctbench.leaderboard.win_rates import MIN_FAMILY_COUNT
from ctbench.problems import METRICS
from ctbench.reporting.tables import (
    EMPTY_CELL,
    IntervalBars,
    Table,
    format_difference_interval,
    format_percent,
    format_probability,
    format_seconds,
)

TOO_FEW_FAMILIES, NOT_SIGNIFICANT, SIGNIFICANT = "too few families to judge", "not shown", "significant"
LEAD_PHRASES = {
    TOO_FEW_FAMILIES: "There are too few families to judge that lead.",
    NOT_SIGNIFICANT: "It is not shown to be ahead of every other ranked method.",
    SIGNIFICANT: "It is significantly ahead of every other ranked method.",
}
MAX_METRIC_TITLE_LENGTH = 45
MAX_NAMED_RIVALS = 3
SHORT_COLUMNS = ("Rank", "Method", "Win rate", "Rank range", "P(first)")
GAP_COLUMNS = ("Gap to first", "95% interval")
LEGEND = (
    "Win rate is the share of meetings won, where two methods meet on each draw and every family and rival weighs the "
    "same. A failed draw is a loss. The rank range, the probability of being first and the gap's interval allow for "
    "the choice of families. Behind best is the share of a method's error that each task's best avoids."
)


def build_headline_tables(ranking: OverallRanking, *, brief: bool = False) -> list[Table]:
    """Return the win-rate tables of `ranking` and its family subsets, and the leaders of its slices.

    If `brief`, the only family subset is the headline one, and a setting beyond discrete arms has no slices.
    """
    subsets = [subset for subset in add_family_subsets([ranking]) if not brief or subset in (ranking.headline, ranking)]
    tables = [build_win_rate_table(s, show_legend=s is subsets[0], show_caveats=s is ranking) for s in subsets]
    if not (ranking.subset or (brief and ranking.goal in list_setting_goals())) and ranking.slices:
        tables.append(build_slice_leaders_table(ranking))
    return tables


def build_overall_tables(ranking: OverallRanking) -> list[Table]:
    """Return every table of `ranking`."""
    tables = build_headline_tables(ranking)
    if not ranking.subset and ranking.slices:
        tables.append(build_slice_ranks_table(ranking))
    if table := build_metrics_table(ranking if ranking.subset else ranking.headline):
        tables.append(table)
    if ranking.pareto_frontier:
        tables.append(build_frontier_table(ranking))
    if ranking.ranked_rows:
        tables.append(build_head_to_head_table(ranking))
    return tables


def describe_subject(ranking: OverallRanking) -> str:
    """Return the goal and the subset of `ranking` in words, such as "effects, test families only"."""
    subject = get_goal(ranking.goal).subject
    if ranking.subset is None:
        return subject
    if ranking.subset not in SLICES:
        return f"{subject}, {ranking.subset} families only"
    return f"{subject}, draws with {SLICES[ranking.subset].description}"


def build_win_rate_table(ranking: OverallRanking, *, show_legend: bool = True, show_caveats: bool = True) -> Table:
    """Return the table of all rows of a ranking.

    Args:
        ranking: The ranking.
        show_legend: Whether a note explains the columns.
        show_caveats: Whether notes list the non-voting tasks, the missing results and the outdated rows.
    """
    records = [record for board in ranking.boards for record in board.row_records]
    notes = [f"{_describe_scope(ranking)} {describe_tuning(records)}"]
    if ranking.tasks_by_family and show_legend:
        notes.append(LEGEND + (" Meetings go by the interval score." if ranking.goal == INTERVALS else ""))
    notes += describe_external(records)
    if show_caveats:
        notes += [*_describe_voting(ranking), *_describe_missing_results(ranking.rows), *describe_outdated(records)]
    title = f"Overall, {describe_subject(ranking)}: win rate, higher is better"
    return _build_table(ranking, ranking.rows, title, _format_columns(ranking, ranking.rows), notes)


def build_top_rows_table(full_ranking: OverallRanking, count: int, *, show_gaps: bool = False) -> Table:
    """Return a short table of the first `count` methods and the featured ones in the headline of `full_ranking`.

    It ends with their gaps to the leader if `show_gaps`, and otherwise with their ranks on all families.
    """
    ranking = full_ranking.headline
    rows = ranking.select_top_rows(count)
    titles = SHORT_COLUMNS + GAP_COLUMNS if show_gaps else SHORT_COLUMNS
    columns = {title: cells for title, cells in _format_columns(ranking, rows).items() if title in titles}
    note = f"{describe_size(ranking)}."
    if ranking is not full_ranking and not show_gaps:
        ranks = _format_ranks(full_ranking)
        columns["On all"] = [ranks[row.index] for row in rows]
        note += " On all is the rank on all families, the development ones too."
    return _build_table(ranking, rows, "", columns, [note])


def _format_columns(ranking: OverallRanking, rows: Sequence[RankingRow]) -> dict[str, list[str]]:
    columns = {
        "Rank": [str(row.rank or EMPTY_CELL) for row in rows],
        "Method": [row.label for row in rows],
        "Win rate": [format_percent(row.win_rate) for row in rows],
        "Rank range": [format_rank_range(row) for row in rows],
        "P(first)": [format_probability(ranking.get_first_probability(row)) for row in rows],
        "Gap to first": [format_percent(row.gap_to_leader) for row in rows],
        "95% interval": [format_difference_interval(row.gap_interval, percent=True) for row in rows],
        "Behind best": [format_percent(row.relative_excess) for row in rows],
        "Coverage": [format_percent(row.coverage) for row in rows],
        "Tasks": [str(row.task_count) for row in rows],
        "Failed": [str(row.failure_count) for row in rows],
        "s/draw": [format_seconds(row.seconds) for row in rows],
    }
    if ranking.goal != INTERVALS:
        del columns["Coverage"]
    if not ranking.has_enough_families:
        del columns["Rank range"], columns["P(first)"], columns["95% interval"]
    return columns


def _build_table(
    ranking: OverallRanking, rows: Sequence[RankingRow], title: str, columns: dict[str, list[str]], notes: list[str]
) -> Table:
    ranked_rows = ranking.ranked_rows
    bold_rows = [ranked_rows[index] for index in select_bold_rows([row.could_be_first for row in ranked_rows])]
    gap_columns = [index for index, column_title in enumerate(columns) if column_title in GAP_COLUMNS]
    gaps, intervals = [row.gap_to_leader for row in rows], [row.gap_interval for row in rows]
    return Table(
        title,
        list(columns),
        list(zip(*columns.values(), strict=True)),
        notes,
        text_columns=(0, 1),
        bold_rows=tuple(index for index, row in enumerate(rows) if row in bold_rows),
        bold_columns=(1, 2),
        conclusion=describe_lead(ranking),
        bars=IntervalBars(gap_columns[-1], gaps, intervals) if gap_columns else None,
    )


def describe_lead(ranking: OverallRanking) -> str:
    """Return whether the leader of `ranking` is significantly ahead of all, and stays first without any one family."""
    if len(ranking.ranked_rows) < 2:
        return ""
    leader, rivals = ranking.ranked_rows[0].label, "every other method"
    if any(row.rank is None and not is_reference(row.method) for row in ranking.rows):
        rivals = "every other ranked method"
    if len(tied_labels := [row.label for row in ranking.ranked_rows if row.rank == 1]) > 1:
        return f"{format_list(tied_labels)} tie for first place."
    verdict = {
        TOO_FEW_FAMILIES: f"There are {TOO_FEW_FAMILIES} the lead of {leader}: that needs {MIN_FAMILY_COUNT}.",
        NOT_SIGNIFICANT: _describe_unproven_lead(ranking, rivals),
    }.get(classify_lead(ranking), f"{leader} is significantly ahead of {rivals}, at the 5% level.")
    if len(ranking.independent_families) < 2:
        return verdict
    if not ranking.leader_changes:
        return f"{verdict} The first place is the same with any family left out."
    families = defaultdict(list)
    for family, row in ranking.leader_changes.items():
        families[row.label].append(family)
    changes = "; ".join(
        f"{label} takes or ties it without {format_list(names, 'or')}" for label, names in families.items()
    )
    return f"{verdict} The first place is not the same with every family left out: {changes}."


def _describe_unproven_lead(ranking: OverallRanking, all_rivals: str) -> str:
    """Return which rivals the leader is not shown to beat, by name if they are few. A short table may omit them."""
    leader, *rivals = ranking.ranked_rows
    rows = [row for row in rivals if row.gap_interval is None or row.gap_interval[0] <= 0]
    if not 0 < len(rows) <= MAX_NAMED_RIVALS:
        return f"{leader.label} leads, but is not shown to be ahead of {all_rivals}."
    names = [row.label for row in rows]
    if len(rows) < len(rivals) and not any(row.gap_interval for row in rows):
        exception = f"{format_list(names)}, for which there are {TOO_FEW_FAMILIES}"
        return f"{leader.label} leads, and is shown to be ahead of {all_rivals} but {exception}."
    return f"{leader.label} leads, but is not shown to be ahead of {format_list(names, 'or')}."


def classify_lead(ranking: OverallRanking) -> str:
    """Return whether the leader of `ranking` is ahead of every ranked rival: a key of `LEAD_PHRASES`, or "tied"."""
    if len(ranking.ranked_rows) < 2:
        return EMPTY_CELL
    if ranking.ranked_rows[1].rank == 1:
        return "tied"
    if not ranking.has_enough_families:
        return TOO_FEW_FAMILIES
    return SIGNIFICANT if ranking.ranked_rows[0].rank_range == (1, 1) else NOT_SIGNIFICANT


def describe_headline_families(rankings: Sequence[OverallRanking]) -> list[str]:
    """Return which families the headlines of `rankings` use: in one sentence, or in one per goal if they differ."""
    texts = {ranking.goal: _describe_headline_role(ranking) for ranking in rankings}
    if len(set(texts.values())) == 1:
        return list(set(texts.values()) - {""})
    return [f"For {goal}, {text[0].lower()}{text[1:]}" for goal, text in texts.items() if text]


def _describe_headline_role(ranking: OverallRanking) -> str:
    role = get_evidence_role(ranking.headline)
    if ranking.goal in list_setting_goals() or not any("ours" in get_tags(row.method) for row in ranking.rows):
        return f"The ranks below are on the {role} families." if role else ""
    if role == PROSPECTIVE:
        return "The ranks below are on the prospective families, which were added after our method was frozen."
    prefix = "The prospective families have no results that count yet"
    if role == TEST:
        return f"{prefix}, so the ranks below are on the test families, which existed when our method was built."
    return f"{prefix}, nor have the test families. The development families flatter our method."


def get_evidence_role(ranking: OverallRanking) -> str | None:
    """Return the role that the families of `ranking` have for all its methods.

    Another setting's methods were written together with its families, so for them those are only test families.
    """
    return TEST if ranking.common_role and ranking.goal in list_setting_goals() else ranking.common_role


def describe_goal(ranking: OverallRanking) -> list[str]:
    """Return a paragraph on what the methods of `ranking` predict and how they are scored, if its goal has one."""
    text = get_goal(ranking.goal).description
    if get_evidence_role(ranking) != ranking.common_role:
        text += " These families are prospective for the method marked ours alone, and test families for the others."
    return [text.strip()] if text else []


def describe_size(ranking: OverallRanking) -> str:
    """Return the numbers of voting tasks and families of `ranking` in words."""
    family_count, independent_count = len(ranking.tasks_by_family), len(ranking.independent_families)
    size = f"{format_count(len(ranking.voting_tasks), 'task')} in {format_count(family_count, 'family', 'families')}"
    if independent_count < family_count:
        return f"{size}, which count as {independent_count} since some share covariates"
    return f"{size} of equal weight" if independent_count > 1 else size


def build_slice_leaders_table(ranking: OverallRanking) -> Table:
    """Return the two best methods in each slice of `ranking`, which must have slices."""
    rows = []
    for name, subset in ranking.slices.items():
        sizes = [str(len(subset.voting_tasks)), str(len(subset.independent_families))]
        leaders = [*format_leader(subset, 0), *format_leader(subset, 1)]
        rows.append([SLICES[name].description, *sizes, *leaders, classify_lead(subset)])
    header = ["Draws with", "Tasks", "Families", "First", "Win rate", "Second", "Win rate", "Lead"]
    scope = ", development families included" if any(board.role == DEVELOPMENT for board in ranking.boards) else ""
    notes = [
        f"The overall board on the draws of each kind{scope}. A slice of few families may say more about them than "
        "about the trait.",
        f"`ctbench leaderboard --where {next(iter(ranking.slices))}` gives a slice in full.",
    ]
    if draw_count := sum(not task.board.traits_by_draw[i] for task in ranking.voting_tasks for i in task.columns):
        notes.append(f"In no slice: {format_count(draw_count, 'draw')} whose records have no traits, as in protocol 1.")
    return Table(f"Who wins where, {describe_subject(ranking)}", header, rows, notes, text_columns=(0, 3, 5, 7))


def format_leader(ranking: OverallRanking, position: int) -> list[str]:
    """Return the label and the win rate of the row at `position` among the ranked rows of `ranking`."""
    rows = ranking.ranked_rows
    return [rows[position].label, format_percent(rows[position].win_rate)] if position < len(rows) else [EMPTY_CELL] * 2


def build_slice_ranks_table(ranking: OverallRanking) -> Table:
    """Return each method's rank in `ranking` and in each of its slices."""
    columns = [_format_ranks(subset) for subset in (ranking, *ranking.slices.values())]
    rows = [[row.label, *(ranks.get(row.index, EMPTY_CELL) for ranks in columns)] for row in ranking.rows]
    return Table(f"Rank in each slice, {describe_subject(ranking)}", ["Method", "all", *ranking.slices], rows)


def build_metrics_table(ranking: OverallRanking) -> Table | None:
    """Return the ranks and win rates of `ranking` under other metrics. None for a slice, or if `--metric` chose one."""
    is_default = all(board.metric in (board.first_record.ranked_by, "interval_score") for board in ranking.boards)
    if not ranking.ranked_rows or ranking.subset in SLICES or not is_default:
        return None
    primary_metrics = {task.board.metric for task in ranking.voting_tasks}
    metrics = [metric for metric in list_secondary_metrics(ranking.goal) if {metric} != primary_metrics]
    secondary = {METRICS[metric].title: ranking.rank_by_metric(metric) for metric in metrics}
    primary_title = " or ".join(sorted(METRICS[metric].title for metric in primary_metrics))
    if len(primary_title) > MAX_METRIC_TITLE_LENGTH:
        primary_title = "each board's own"
    by_title = {primary_title: ranking} | {title: other for title, other in secondary.items() if other.ranked_rows}
    columns = [
        {other.entrants[row.index]: f"{row.rank} ({row.win_rate:.1%})" for row in other.ranked_rows}
        for other in by_title.values()
    ]
    entrants = [(row.label, ranking.entrants[row.index]) for row in ranking.ranked_rows]
    rows = [[label, *(cells.get(entrant, EMPTY_CELL) for cells in columns)] for label, entrant in entrants]
    task_counts = "; ".join(f"{title}: {len(other.voting_tasks)}" for title, other in by_title.items())
    notes = [f"Each cell is a rank and a win rate, on the tasks that vote under that metric ({task_counts})."]
    missing_titles = [title for title, other in secondary.items() if not other.tasks]
    if missing_titles and ranking.goal not in list_setting_goals():  # a setting also has metrics for real data alone
        notes.append(f"These records have no {format_list(missing_titles, 'or')}.")
    return Table(f"Rank by metric, {describe_subject(ranking)}", ["Method", *by_title], rows, notes)


def build_frontier_table(ranking: OverallRanking) -> Table:
    """Return the Pareto frontier of win rate against CPU time in `ranking`."""
    frontier = ranking.pareto_frontier
    rows = [[format_seconds(row.seconds), row.label, format_percent(row.win_rate), str(row.rank)] for row in frontier]
    note = "No quicker method has a higher win rate. Times include tuning, on the tasks that all ranked methods ran."
    title = f"Score against compute, {describe_subject(ranking)}"
    return Table(title, ["s/draw", "Method", "Win rate", "Rank"], rows, [note], text_columns=(1,))


def build_head_to_head_table(ranking: OverallRanking) -> Table:
    """Return the matrix of each method's win share against each other method of `ranking`."""
    order = [row.index for row in ranking.rows]
    numbers = [str(position) for position in range(1, len(order) + 1)]
    win_shares = ranking.win_rates.head_to_head[order][:, order].tolist()
    rows = [
        [row_number, row.label, *(EMPTY_CELL if isnan(share) else f"{share:.0%}" for share in row_shares)]
        for row_number, row, row_shares in zip(numbers, ranking.rows, win_shares, strict=True)
    ]
    note = (
        "A method's share of its meetings with the one that has the column's number. Each family weighs the same, so "
        "this is not the plain share of draws. A win rate is the mean of a row over the ranked methods."
    )
    title = f"Who beats whom, {describe_subject(ranking)}"
    return Table(title, ["No.", "Method", *numbers], rows, [note], text_columns=(0, 1))


def _describe_scope(ranking: OverallRanking) -> str:
    if not ranking.tasks_by_family:
        return "There are no win rates: no task here votes."
    families_by_role = defaultdict(list)
    for family, tasks in ranking.tasks_by_family.items():
        families_by_role[tasks[0].board.role or "other"].append(family)
    listing = "; ".join(f"{role}: {', '.join(families)}" for role, families in sorted(families_by_role.items()))
    return f"{describe_size(ranking)} ({listing})."


def _describe_voting(ranking: OverallRanking) -> list[str]:
    abstaining, no_effect = defaultdict(list), []
    for task in ranking.tasks:
        is_one_of_several = task.design and len(task.board.designs) > 1
        title = replace_design(task.board.dataset, str(task.design)) if is_one_of_several else task.board.title
        if not task.is_voting:
            abstaining[task.board.abstentions[task.design]].append(title)
        elif task.design in task.board.no_effect_designs:
            no_effect.append(title)
    notes = [f"These do not vote, as {reason}: {', '.join(titles)}." for reason, titles in sorted(abstaining.items())]
    if no_effect:
        notes.append(f"These vote as tests of no effect, where predicting zero is right: {', '.join(no_effect)}.")
    return notes


def _describe_missing_results(rows: Iterable[RankingRow]) -> list[str]:
    labels_by_families = defaultdict(list)
    for row in rows:
        if row.missing_families:
            labels_by_families[", ".join(row.missing_families)].append(row.label)
    listing = "; ".join(f"{', '.join(labels)} on {families}" for families, labels in labels_by_families.items())
    note = f"Not applicable, or run on too few draws, which is neither a win nor a loss: {listing}."
    return [note, "A rank needs results on more than half of the families."] if listing else []


def _format_ranks(ranking: OverallRanking) -> dict[int, str]:
    return {row.index: str(row.rank or EMPTY_CELL) for row in ranking.rows}


def format_rank_range(row: RankingRow) -> str:
    """Format the rank range of `row` as "2 to 5", or as one rank if its bounds are equal."""
    return " to ".join(map(str, dict.fromkeys(row.rank_range))) if row.rank_range else EMPTY_CELL
