"""The generated parts of the project's README. `make merge` runs `python -m ctbench.leaderboard.headline README.md`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from ctbench.contracts import UsageError
from ctbench.contracts.errors import format_list
from ctbench.contracts.files import open_atomic_writer
from ctbench.leaderboard import labels
from ctbench.leaderboard.goals import EFFECTS, POLICIES, get_goal, list_setting_goals
from ctbench.leaderboard.overall import OverallRanking, build_overall_rankings
from ctbench.leaderboard.presentation import findings
from ctbench.leaderboard.presentation.overall_tables import (
    build_top_rows_table,
    describe_headline_families,
    describe_size,
)
from ctbench.leaderboard.published import load_published_records
from ctbench.leaderboard.ranking import Board, build_boards
from ctbench.problems import METRICS
from ctbench.reporting.tables import format_number

START_MARKER, END_MARKER = "<!-- headline: written by `make merge` -->", "<!-- end of headline -->"
FINDINGS_START_MARKER, FINDINGS_END_MARKER = "<!-- findings: written by `make merge` -->", "<!-- end of findings -->"
OUTDATED_MARK = "†"
OUTDATED_NOTE = "Made before a change to the protocol, the method or the dataset, and due to be made again."
NO_RESULTS_TEXT = "Nothing is published on the test families yet."
LEADER_COUNT = 3
PAPER_METHOD = "deeptreat"


def format_headline(boards: Sequence[Board]) -> str:
    """Return the leaders and featured methods of `boards` as Markdown, on the prospective or else test families."""
    rankings = [ranking for ranking in _select_rankings(boards) if ranking.goal in (EFFECTS, POLICIES)]
    if not rankings:
        return NO_RESULTS_TEXT
    blocks = [*describe_headline_families(rankings), *map(_format_ranking, rankings)]
    if any(OUTDATED_MARK in block for block in blocks):
        blocks.append(f"{OUTDATED_MARK} {OUTDATED_NOTE}")
    if findings.list_gaps(boards):
        blocks.insert(0, "**The run is incomplete**, as [the findings](#what-the-leaderboard-found) detail.")
    return "\n\n".join(blocks)


def format_findings(boards: Sequence[Board]) -> str:
    """Return a Markdown list of what `boards` found: the leaders, our losses, the baselines' ranks, and any gaps."""
    rankings = [ranking.headline for ranking in _select_rankings(boards)]
    leaders = {ranking.goal: findings.describe_leader(ranking) for ranking in rankings}
    items = {"Who leads": " ".join(leaders[goal] for goal in (EFFECTS, POLICIES) if goal in leaders)}
    for goal in list_setting_goals():
        items[get_goal(goal).title] = leaders.get(goal, "No method is ranked yet.")
    rows = [row for board in boards for row in board.rows]
    for method in sorted({row.method for row in rows if "ours" in labels.get_tags(row.method)}):
        sentences = [_describe_overall_ranks("Overall it", method, rankings), findings.describe_losses(method, boards)]
        items[f"Where `{method}`, which is ours, loses"] = " ".join(filter(None, sentences))
    sentences = [_describe_overall_ranks("Overall it", PAPER_METHOD, rankings), *_compare_with_paper(boards)]
    items["Deep-Treat"] = " ".join(filter(None, sentences))
    items["Outside software"] = _describe_external_methods(boards, rankings)
    items["Real data"] = findings.describe_real_data(boards)
    if gaps := findings.list_gaps(boards):
        items["The run is incomplete"] = f"{format_list(gaps)}."
    else:
        items["The run"] = "Every built-in family has its draws, every row is current, and no draw failed."
    return "\n".join(f"- **{title}.** {text}" for title, text in items.items() if text)


def write_headline(readme: Path, boards: Sequence[Board]) -> None:
    """Replace the text between each pair of markers in the file `readme` with the headline and findings of `boards`.

    Raises:
        UsageError: If a marker is missing. The file is then unchanged.
    """
    text = readme.read_text(encoding="utf-8")
    for start_marker, end_marker, format_part in (
        (START_MARKER, END_MARKER, format_headline),
        (FINDINGS_START_MARKER, FINDINGS_END_MARKER, format_findings),
    ):
        prefix, _, remainder = text.partition(start_marker)
        if end_marker not in remainder:
            raise UsageError(f"{readme} lacks a pair of markers. Add a line {start_marker}, then a line {end_marker}.")
        text = f"{prefix}{start_marker}\n\n{format_part(boards)}\n\n{remainder[remainder.index(end_marker) :]}"
    with open_atomic_writer(readme) as file:
        file.write(text.encode())


def _select_rankings(boards: Sequence[Board]) -> list[OverallRanking]:
    """Return the full rankings whose headline ranks some method without any development family."""
    rankings = build_overall_rankings(boards, include_intervals=False)
    return [ranking for ranking in rankings if ranking.headline.common_role and ranking.headline.ranked_rows]


def _format_ranking(full_ranking: OverallRanking) -> str:
    ranking, table = full_ranking.headline, build_top_rows_table(full_ranking, LEADER_COUNT, show_gaps=True)
    titles = table.header[2:]
    lines = [[f"Rank of {len(ranking.ranked_rows)}", "Method", *titles], ["--:", ":--", *["--:"] * len(titles)]]
    for row, (rank, label, *cells) in zip(ranking.select_top_rows(LEADER_COUNT), table.rows, strict=True):
        lines.append([rank, f"`{label}`{OUTDATED_MARK if row.outdated_reason else ''}", *cells])
    markdown_table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    caption = f"**{get_goal(ranking.goal).title}:** {describe_size(ranking)}."
    return "\n\n".join(filter(None, [caption, markdown_table, table.conclusion]))


def _describe_overall_ranks(subject: str, method: str, rankings: Sequence[OverallRanking]) -> str:
    ranks = findings.describe_ranks(method, rankings)
    return f"{subject} has {ranks}." if ranks else ""


def _compare_with_paper(boards: Sequence[Board]) -> list[str]:
    """Return a sentence for each board on which the paper's method has a score that compares with the paper's."""
    sentences = []
    for board in (board for board in boards if not labels.has_private_data(board.dataset)):
        metric = METRICS[board.metric]
        for row in (row for row in board.ranked_rows if row.method == PAPER_METHOD and row.paper_score is not None):
            score, paper_score = (format_number(s, percent=metric.is_proportion) for s in (row.mean, row.paper_score))
            sentences.append(
                f"On `{board.title}` its {metric.title} is {score}, against its paper's {paper_score}, for rank "
                f"{row.rank} of {len(board.ranked_rows)}."
            )
    return sentences


def _describe_external_methods(boards: Sequence[Board], rankings: Sequence[OverallRanking]) -> str:
    records = [record for board in boards for record in board.row_records if labels.EXTERNAL in record.provenance]
    sentences = []
    for method in sorted({record.method for record in records}):
        method_records = [record for record in records if record.method == method]
        packages = sorted({record.provenance[labels.EXTERNAL].partition(", ")[0] for record in method_records})
        tuning = [] if any(record.settings.trials for record in method_records) else [labels.UNTUNED]
        subject = f"`{method}` ({', '.join([' or '.join(packages), *tuning])})"
        sentences.append(_describe_overall_ranks(subject, method, rankings) or f"{subject} has no overall rank.")
    return " ".join(sentences)


if __name__ == "__main__":
    write_headline(Path(sys.argv[1]), build_boards(load_published_records()))
