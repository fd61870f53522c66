"""What the boards found, in sentences that are true of any records. The README and the front page share them."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from ctbench.contracts import UsageError
from ctbench.contracts.errors import format_count, format_list
from ctbench.leaderboard import labels
from ctbench.leaderboard.families import pool_designs
from ctbench.leaderboard.goals import get_goal
from ctbench.leaderboard.overall import OverallRanking
from ctbench.leaderboard.pairs import PairwiseComparisons, Verdict
from ctbench.leaderboard.presentation.overall_tables import LEAD_PHRASES, classify_lead, get_evidence_role
from ctbench.leaderboard.presentation.ranking_table import get_excess_header, get_ranking_score
from ctbench.leaderboard.ranking import Board
from ctbench.leaderboard.rows import BoardRow
from ctbench.problems import METRICS
from ctbench.registry import DATASET, resolve_specs
from ctbench.reporting.tables import format_number, format_percent

MAX_LISTED_LOSSES = 8


def describe_scope(ranking: OverallRanking) -> str:
    """Return the goal and the families of `ranking`, such as "effects, on 8 prospective families"."""
    noun = f"{role} famil" if (role := get_evidence_role(ranking)) else "famil"
    families = format_count(len(ranking.tasks_by_family), f"{noun}y", f"{noun}ies")
    return f"{get_goal(ranking.goal).subject}, on {families}"


def describe_leader(ranking: OverallRanking) -> str:
    """Return who is first in `ranking`, which must rank some method, and whether that lead is significant."""
    leaders = [row for row in ranking.ranked_rows if row.rank == 1]
    names = format_list([f"`{row.label}`" for row in leaders])
    size, win_rate = len(ranking.ranked_rows), format_percent(leaders[0].win_rate)
    text = f"For {describe_scope(ranking)}, {names} {'tie for' if len(leaders) > 1 else 'is'} first of {size}"
    if len(leaders) > 1 or size == 1:
        return f"{text}, with a win rate of {win_rate}."
    second = ranking.ranked_rows[1]
    text += f", with a win rate of {win_rate} against {format_percent(second.win_rate)} for `{second.label}`."
    return f"{text} {LEAD_PHRASES[classify_lead(ranking)]}"


def describe_ranks(method: str, rankings: Sequence[OverallRanking]) -> str:
    """Return the ranks of the spec `method` in those `rankings` that have it, as a list in words, or "" if none has."""
    phrases = []
    for ranking in rankings:
        for row in (row for row in ranking.rows if row.method == method):
            rank = f"rank {row.rank} of {len(ranking.ranked_rows)}" if row.rank else "no rank"
            phrases.append(f"{rank} for {get_goal(ranking.goal).subject}")
    return format_list(phrases) if phrases else ""


def describe_losses(method: str, boards: Sequence[Board]) -> str:
    """Return on how many `boards` the spec `method` is first, and where it is significantly behind the leader."""
    results = [(board, row) for board in pool_designs(boards) for row in board.rows if row.method == method]
    results = [(board, row) for board, row in results if len(board.rows) > 1]
    if not results:
        return ""
    losses, close_families = [], []
    for board, row in sorted(results, key=lambda result: -(result[1].rank or 0)):
        if row.rank and row.rank > 1:
            contrast = PairwiseComparisons.from_board(board).get_contrast(0, board.rows.index(row))
            if contrast and contrast.verdict == Verdict.FIRST:
                losses.append(_describe_loss(board, row))
            else:
                close_families.append(f"`{board.family}`")
    first_count = sum(row.rank == 1 for _, row in results)
    sentences = [f"It is first on {first_count} of its {format_count(len(results), 'board')}."]
    if losses:
        omitted_count = len(losses) - MAX_LISTED_LOSSES
        listing = "; ".join(losses[:MAX_LISTED_LOSSES]) + (f"; and {omitted_count} more" if omitted_count > 0 else "")
        sentences.append(f"It is significantly behind the leader on {len(losses)}: {listing}.")
    if close_families:
        listing = format_list(sorted(set(close_families)))
        sentences.append(f"It is behind, but not significantly, on {len(close_families)}, from {listing}.")
    if unranked := [f"`{board.title}`" for board, row in results if row.rank is None]:
        sentences.append(f"A failed, missing or withheld result leaves it unranked on {format_list(unranked)}.")
    return " ".join(sentences)


def _describe_loss(board: Board, row: BoardRow) -> str:
    leader, metric = board.rows[0], METRICS[board.metric]
    score, leader_score = (
        format_number(get_ranking_score(item, board)[0], percent=board.is_relative or metric.is_proportion)
        for item in (row, leader)
    )
    title = get_excess_header(board).lower() if board.is_relative else metric.title
    star_note = "; it keeps its star, whose test corrects for the number of rivals" if row.is_possible_best else ""
    return f"`{board.title}` (rank {row.rank}; {title} {score} against {leader_score} for `{leader.method}`{star_note})"


def describe_real_data(boards: Sequence[Board]) -> str:
    """Return how many real-data `boards` tell methods apart, or "" if there is none."""
    real_boards = [board for board in boards if board.is_real_data]
    voting_count = sum(board.has_voting_task for board in real_boards)
    text = f"Of {format_count(len(real_boards), 'board')} of real data, {voting_count or 'none'} "
    return f"{text}{'counts' if voting_count < 2 else 'count'} overall." if real_boards else ""


def list_gaps(boards: Sequence[Board]) -> list[str]:
    """Return a clause for each way in which `boards` fall short of a complete and current run of the built-ins.

    Outside software runs on fewer draws by design, so the draws that it lacks are no gap.
    """
    rows, families, gaps = [row for board in boards for row in board.rows], {board.family for board in boards}, []
    for role in (labels.PROSPECTIVE, labels.TEST, labels.DEVELOPMENT):
        names = labels.list_families(role)
        if missing_count := len(set(names) - families):
            gaps.append(f"{missing_count} of the {len(names)} {role} families {_conjugate(missing_count)} no results")
    draws_by_dataset = {board.dataset: set[int]() for board in boards}
    for board in boards:
        draws_by_dataset[board.dataset].update(board.draws)
    if short_count := sum(len(draws) < _get_default_draws(name) for name, draws in draws_by_dataset.items()):
        gaps.append(f"{format_count(short_count, 'family', 'families')} {_conjugate(short_count)} only some draws")

    def count_rows(predicate: Callable[[BoardRow], object], verb: tuple[str, str], complement: str) -> Iterable[str]:
        if count := sum(bool(predicate(row)) for row in rows):
            yield f"{count:,} of the {len(rows):,} board rows {verb[count > 1]} {complement}"

    gaps += count_rows(lambda row: row.first_record.outdated_reason, ("is", "are"), "outdated")
    gaps += count_rows(
        lambda row: row.missing_count and not labels.get_external_versions(row.records), ("lacks", "lack"), "draws"
    )
    gaps += count_rows(lambda row: row.failures, ("has", "have"), "a failed draw")
    return gaps


def _conjugate(count: int) -> str:
    return "has" if count == 1 else "have"


def _get_default_draws(dataset: str) -> int:
    """Return the default draws of a test family, and 0 for any other spec, which the published suite runs on fewer."""
    if labels.get_family_role(dataset) in (labels.TEST, labels.PROSPECTIVE):
        with suppress(UsageError):
            return int(resolve_specs(dataset, DATASET)[0].build().default_draws)
    return 0
