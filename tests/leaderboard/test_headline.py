import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ctbench import UsageError
from ctbench.leaderboard import labels
from ctbench.leaderboard.headline import (
    END_MARKER,
    FINDINGS_END_MARKER,
    FINDINGS_START_MARKER,
    START_MARKER,
    format_findings,
    format_headline,
    write_headline,
)
from ctbench.leaderboard.overall import build_overall_rankings
from ctbench.leaderboard.presentation import findings
from ctbench.leaderboard.ranking import build_boards
from support import ROOT, make_series

METHOD_ORDER = ["newcomer", "second", "third", "also_ran", "deeptreat"]


def make_ordered_records(methods, dataset, **fields):
    """Return ten draws on which the errors rise along `methods`."""
    scores = np.linspace(1, 1.1, 10)
    return [r for rank, name in enumerate(methods, 1) for r in make_series(name, rank * scores, dataset, **fields)]


def make_boards(prospective=(), **fields):
    families = ("acic2016", "curth", "kunzel", "kennedy", "experiments")
    test = [r for dataset in families for r in make_ordered_records(METHOD_ORDER, dataset, **fields)]
    development = [
        r for dataset in ("ihdp", "grf", "hahn", "costs") for r in make_ordered_records(METHOD_ORDER[::-1], dataset)
    ]
    policies = [
        r for name in ("labelled", "nsabp") for r in make_ordered_records(["lr", "third"], name, ranked_by="regret")
    ]
    return build_boards([*test, *development, *policies, *prospective])


def test_headline_lists_test_family_leaders_and_featured_methods():
    text = format_headline(make_boards())
    assert re.findall(r"\| (\d) \| `(\w+)` \| (\S+)", text) == [
        ("1", "newcomer", "100.0%"), ("2", "second", "75.0%"), ("3", "third", "50.0%"), ("5", "deeptreat", "0.0%"),
        ("1", "lr", "100.0%"), ("2", "third", "0.0%"),
    ]  # fmt: skip
    assert "| Rank of 5 | Method | Win rate | Rank range | P(first) | Gap to first | 95% interval |" in text
    assert text.endswith("There are too few families to judge the lead of lr: that needs 5.")


@pytest.mark.parametrize(("revision", "leader"), [(2, "ensemble"), (3, "ensemble"), (4, "newcomer")])
def test_family_is_prospective_only_for_revisions_frozen_before_it_was_added(revision, leader):
    text = format_headline(
        make_boards(
            make_ordered_records(["ensemble", *METHOD_ORDER], "caron", revisions={"method": revision, "dataset": 1})
        )
    )
    assert re.search(r"\| 1 \| `(\w+)", text)[1] == leader
    assert ("ranks below are on the prospective families" in text) == (revision <= 3)
    assert ("no results that count yet, so the ranks below are on the test" in text) == (revision > 3)


def test_headline_excludes_development_families():
    assert format_headline(
        build_boards(make_ordered_records(METHOD_ORDER, "ihdp") + make_ordered_records(METHOD_ORDER, "grf"))
    ).startswith("Nothing is published")


def test_outdated_rows_are_marked():
    text = format_headline(make_boards(provenance={"outdated": "protocol 1"}))
    assert text.count("`† |") == 4
    assert text.splitlines()[-1].startswith("† ")
    assert "†" not in format_headline(make_boards())


def test_outdated_development_row_does_not_mark_headline():
    outdated_records = make_ordered_records(METHOD_ORDER[:2], "ihdp", provenance={"outdated": "protocol 1"})
    boards = build_boards(
        [*outdated_records, *make_ordered_records(METHOD_ORDER, "curth"), *make_ordered_records(METHOD_ORDER, "kunzel")]
    )
    (ranking,) = build_overall_rankings(boards)
    assert [subset.ranked_rows[0].label for subset in (ranking, ranking.headline)] == [
        "newcomer (outdated)",
        "newcomer",
    ]
    assert "†" not in format_headline(boards)


def test_only_text_between_markers_is_rewritten():
    readme = Path(shutil.copy(ROOT / "README.md", "."))
    original = readme.read_text()
    write_headline(readme, make_boards())
    assert "`newcomer`" in readme.read_text()
    write_headline(readme, [])
    generated = re.compile(f"{START_MARKER}.*{END_MARKER}|{FINDINGS_START_MARKER}.*{FINDINGS_END_MARKER}", re.DOTALL)
    assert generated.sub("", readme.read_text()) == generated.sub("", original)
    assert "`newcomer`" not in readme.read_text()
    assert f"{START_MARKER}\n\nNothing is published on the test families yet.\n\n{END_MARKER}" in readme.read_text()


def test_readme_without_markers_is_unchanged():
    readme = Path("README.md")
    readme.write_text(f"Mine\n{START_MARKER}\nAlso mine\n")
    with pytest.raises(UsageError, match="end of headline"):
        write_headline(readme, make_boards())
    assert readme.read_text() == f"Mine\n{START_MARKER}\nAlso mine\n"


@pytest.mark.parametrize(("rival_count", "has_star"), [(0, False), (30, True)])
def test_significant_loss_says_when_the_board_still_shows_a_star(rival_count, has_star):
    """The pair's t is about 3 on ten draws, which is significant alone, but not after correcting for 31 rivals."""
    records = make_series("leader", [1.0] * 10) + make_series("ensemble", [1.0, 1.2] * 5)
    records += [record for index in range(rival_count) for record in make_series(f"rival{index}", [5.0, 6.0] * 5)]
    boards = build_boards(records)
    text = findings.describe_losses("ensemble", boards)
    assert "significantly behind the leader on 1" in text
    assert boards[0].rows[1].is_possible_best == has_star
    assert ("it keeps its star" in text) == has_star


def test_findings_are_unflattering_when_our_method_loses():
    records = [
        r
        for name in ("caron", "tian", "prism", "jacob", "belloni", "oprescu")
        for r in make_ordered_records(["rival", "deeptreat", "ensemble"], name, revisions={"method": 3, "dataset": 1})
    ]
    records += make_ordered_records(["ensemble", "deeptreat"], "ihdp")
    records += make_series("forest", [9] * 10, "caron", provenance={"external": "r-grf 2.6.1, r-base 4.5.3"})
    text = format_findings(build_boards(records))
    assert (
        "on 6 prospective families, `rival` is first of 3, with a win rate of 100.0% against 50.0% "
        "for `deeptreat`. It is significantly ahead" in text
    )
    assert (
        "Overall it has rank 3 of 3 for effects. It is first on 1 of its 7 boards. "
        "It is significantly behind the leader on 6:" in text
    )
    assert "`caron` (rank 3; root PEHE 3.15 against 1.05 for `rival`)" in text
    assert (
        "rank 2 of 3 for effects. On `ihdp` its root PEHE is 2.10, against its paper's 1.83, for rank 2 of 2." in text
    )
    assert "`forest` (r-grf 2.6.1, untuned) has no rank for effects." in text
    assert "**Continuous doses.** No method is ranked yet." in text


@pytest.mark.parametrize(
    ("second_order", "expected"),
    [
        ("ab", "`a` is first of 2, with a win rate of 100.0% against 0.0% for `b`. There are too few families"),
        ("ba", "`a` and `b` tie for first of 2, with a win rate of 50.0%."),
    ],
)
def test_findings_name_the_leaders_of_a_setting_and_call_its_families_test_families(second_order, expected):
    """Two prospective families of effects stand in for those of survival."""
    records = make_ordered_records("ab", "caron", ranked_by="survival_rmse")
    records += make_ordered_records(second_order, "tian", ranked_by="survival_rmse")
    assert f"**Censored survival.** For survival, on 2 test families, {expected}" in format_findings(
        build_boards(records)
    )


def test_run_is_called_incomplete_exactly_when_it_has_a_gap(monkeypatch):
    monkeypatch.setattr(labels, "list_families", lambda role: ["tian", "belloni"] if role == "prospective" else [])
    complete = [r for name in ("tian", "belloni") for method in "ab" for r in make_series(method, [1] * 30, name)]
    assert "incomplete" not in format_findings(build_boards(complete + make_series("a", [1], "costs")))
    first, *others = complete
    for records, gap in [
        (complete[:60], "1 of the 2 prospective families has no results"),
        ([record for record in complete if record.draw < 30], "2 families have only some draws"),
        (others, "1 of the 4 board rows lacks draws"),
        ([replace(first, status="failed"), *others], "1 of the 4 board rows has a failed draw"),
        ([replace(first, provenance={"outdated": "protocol 1"}), *others], "1 of the 4 board rows is outdated"),
    ]:
        assert findings.list_gaps(build_boards(records)) == [gap]
        assert f"**The run is incomplete.** {gap}." in format_findings(build_boards(records))
