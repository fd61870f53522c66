"""What a page says must agree with its board: Reproduce commands give its rows, and verdicts follow its ranks."""

import json
import subprocess
from pathlib import Path

import pytest
from in_process import run_in_process

from ctbench.leaderboard.overall import add_family_subsets
from ctbench.leaderboard.presentation.overall_tables import SIGNIFICANT, classify_lead
from ctbench.leaderboard.presentation.overview import build_all_tables
from ctbench.leaderboard.published import load_published_records
from ctbench.leaderboard.ranking import build_boards
from ctbench.leaderboard.site.commands import list_commands
from ctbench.leaderboard.site.comparisons import FormattedComparisons
from ctbench.leaderboard.site.outline import Outline
from ctbench.reporting.formats import format_as_text
from ctbench.store import Store
from support import make_record

REAL_STUDIES = """
from dataclasses import dataclass, replace

from ctbench.datasets.nie_wager import NieWager
from ctbench.datasets.families.family import Family


@dataclass
class Studies(Family):
    name = "studies"
    designs = ("A", "B")
    design: str | None = None

    def replicate(self, design, replication):
        return replace(NieWager(n=100, test_rows=100).replicate(design, replication), truth=None)
"""


def read_records(store):
    with Store(Path(store)) as source:
        return source.read_current_records()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "title"),
    [
        pytest.param("-m knn -d synthetic:n=100 --draws 2-3 --trials 2 --seed 4", "synthetic:n=100", id="plain"),
        pytest.param("-m ridge -d oprescu --draws 2 --trials 0", "oprescu", id="family"),
        pytest.param("-m knn -d oprescu --draws 4 --trials 2", "oprescu:design=DESIGN", id="task"),
        pytest.param(
            "-m ridge -d nie_wager:design=A,B:n=100 --draws 1 --trials 0", "nie_wager:n=100 (pooled)", id="pooled"
        ),
        pytest.param("-m ridge -d ./studies.py --draws 4 --trials 0", "studies:design=B", id="real_study"),
        pytest.param("-m constant -d tao:n=100 --draws 2", "tao:n=100", id="policies"),
        pytest.param("-m constant -d cui:design=1:n=200 --draws 1", "cui:design=1:n=200", id="survival"),
        pytest.param("-m dose_unadjusted -d zhu:design=plain --draws 1", "zhu:design=plain", id="doses"),
        pytest.param(
            "-m two_stage_least_squares -d syrgkanis:n=300 --draws 1 --trials 0", "syrgkanis:n=300", id="instruments"
        ),
    ],
)
def test_reproduce_command_makes_exactly_the_records_of_its_row(arguments, title):
    """A shell expands each command, and ctbench then runs in this process. Simulated rows stand in for real studies."""
    Path("studies.py").write_text(REAL_STUDIES)
    run_in_process(f"run {arguments} --jobs 1 --store original.db")
    (family,) = Outline(build_boards(read_records("original.db"))).families
    title = title.replace("DESIGN", str(family.boards[0].designs[-1]))
    (board,) = {board for board in (*family.boards, *family.task_boards) if board.title == title}
    (command,) = list_commands(board).values()

    script = f'ctbench() {{ echo "$@"; }}; {command}'
    for step in subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout.splitlines():
        process = run_in_process(step, "--format json", "--jobs 1" * step.startswith("run"))
    (row,) = board.rows
    assert sorted(str(record.metrics) for record in read_records("ctbench.db")) == sorted(
        str(r.metrics) for r in row.records
    )
    printed_row = json.loads(process.stdout)[-1]
    assert (printed_row["mean"], printed_row["draws"]) == (pytest.approx(row.mean), len(row.records))


def check_verdicts(rows, comparisons):
    """Assert that each displayed verdict follows its displayed interval, and the ranks of `rows`."""
    names = {name for pair in comparisons.cells for name in pair}
    ranks = {name: row.rank for row in rows for name in names if name.partition(" ")[0] == row.method}
    for (first, second), (difference, interval, _, verdict) in comparisons.cells.items():
        case = comparisons.description, first, second
        assert verdict == comparisons.cells[second, first][-1], case
        bounds = [float(text.strip("%").replace(",", "")) for text in interval.split(" to ") if text != "–"]
        if verdict == "not shown":
            assert bounds[0] <= 0 <= bounds[1], case
        elif verdict == first:
            assert bounds[0] * bounds[1] > 0, case
            assert difference.startswith("-") <= (bounds[0] < 0), case
            assert not (ranks[first] and ranks[second]) or ranks[first] < ranks[second], case


@pytest.mark.slow
def test_every_published_verdict_agrees_with_its_board():
    outline = Outline(build_boards(load_published_records()))
    boards = {board for family in outline.families for board in (*family.boards, *family.task_boards)}
    assert len(boards) > 100
    for board in boards:
        check_verdicts(board.rows, FormattedComparisons.from_board(board))
    slices = [subset for ranking in outline.rankings for subset in ranking.slices.values()]
    for ranking in (*add_family_subsets(outline.rankings), *slices):
        comparisons = FormattedComparisons.from_ranking(ranking)
        check_verdicts(ranking.rows, comparisons)
        if len(ranking.ranked_rows) > 1:
            leader, *rivals = (row.method for row in ranking.ranked_rows)
            verdicts = [
                cells[-1] == first
                for (first, second), cells in comparisons.cells.items()
                if first.partition(" ")[0] == leader and second.partition(" ")[0] in rivals
            ]
            assert all(verdicts) == (classify_lead(ranking) == SIGNIFICANT), ranking.name


def test_board_of_a_setting_stays_in_its_overall_ranking_under_any_metric():
    metrics = {"rmise": 1.0, "value": 2.0}
    records = [make_record("a", 1, 0, dataset, ranked_by="rmise", metrics=metrics) for dataset in ("one", "two")]
    assert [ranking.goal for ranking in Outline(build_boards(records, "value")).rankings] == ["doses"]


def test_tables_of_real_data_use_the_words_of_their_setting():
    def format_tables(metric, other_metrics, traits):
        rows = dict.fromkeys([metric, *other_metrics], [1.0, 2.0, 3.0] * 10)
        return format_as_text(
            build_all_tables(build_boards([make_record("a", 1, 2, ranked_by=metric, rows=rows, traits=traits)]))
        )

    dose_text = format_tables("value_dr", ["gain", "gain_over_random"], {"rows": 30})
    assert "Personalising beats the best single dose" in dose_text
    assert "arm" not in dose_text
    assert "Qini" not in dose_text
    instrument_text = format_tables("complier_loss", ["offer_gain"], {"rows": 30, "arms": 2})
    assert "squared error among compliers" in instrument_text
    assert "gain over offering to nobody" in instrument_text
