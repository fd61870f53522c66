"""The shell commands that reproduce the rows of a board."""

import shlex
from collections import defaultdict

from ctbench.leaderboard.grouping import get_design, replace_design
from ctbench.leaderboard.ranking import Board
from ctbench.leaderboard.rows import BoardRow
from ctbench.reporting.tables import to_single_line


def list_commands(board: Board) -> dict[str, str]:
    """Return the command that reproduces each row of `board`, by label."""
    return {row.label: format_command(row, board) for row in board.rows}


def format_command(row: BoardRow, board: Board) -> str:
    """Return the shell command that makes the records of `row` and no others, and ends by printing it as on `board`.

    A fit's seed depends on the draw's number. So the draws of one design of a family are run under their numbers in
    that family, and a pooled board's under their original specs.
    """
    records, draws_by_command = row.records, defaultdict(list)
    if board.group.is_pooled:
        key = row.method, row.first_record.settings
        records = tuple(record for record in board.group.source_records if (record.method, record.settings) == key)
    for record in records:
        default_command = shlex.join(["ctbench", "run", "-m", record.method, "-d", record.dataset])
        draws_by_command[record.provenance.get("command") or default_command].append(record.draw)

    steps = []
    for command, draws in draws_by_command.items():
        if draws[-1] - draws[0] == len(draws) - 1:
            steps.append(f"{command} --draws {draws[0]}-{draws[-1]}")
        else:
            steps.append(f"for draw in {' '.join(map(str, draws))}; do {command} --draws $draw-$draw; done")
    if len(steps) > 1 or steps[0].startswith("for "):
        dataset = board.family if board.group.is_pooled else board.dataset
        if board.group.study and (design := get_design(row.first_record)):
            dataset = replace_design(dataset, design)
        steps.append(shlex.join(["ctbench", "leaderboard", "-m", row.method, "-d", dataset]))
    return to_single_line(" && ".join(steps))
