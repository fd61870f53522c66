import numpy as np
import pytest
from scipy.stats import ttest_1samp, ttest_rel

from ctbench import UsageError
from ctbench.api.results import Results
from ctbench.contracts import Settings
from ctbench.leaderboard.pairs import compare_methods
from ctbench.leaderboard.presentation.pair_tables import build_pair_tables
from ctbench.leaderboard.presentation.reports import ReportSpec, build_report
from ctbench.leaderboard.ranking import build_boards
from support import make_record, make_series

BASE_ERRORS = np.array([1, 50, 3, 20, 8, 90.0])
LARGER_ERRORS = BASE_ERRORS * [1.3, 1.2, 1.4, 1, 1.3, 1.5]


def test_pair_reports_difference_intervals_and_win_counts():
    a, b = np.tile(BASE_ERRORS, 2), np.tile(LARGER_ERRORS, 2)
    results = Results(make_series("a", a) + make_series("b:k=2", b))
    pair, swapped = results.versus("a", "b").iloc[0], results.versus("b", "a").iloc[0]
    t_test = ttest_1samp((a - b) / (a + b), 0)
    assert (pair.wins, pair.ties, pair.losses, pair.better) == (10, 2, 0, "a")
    assert pair.low < pair.difference == pytest.approx(np.mean(BASE_ERRORS - LARGER_ERRORS))
    assert (pair.relative_low, pair.relative_high) == pytest.approx(t_test.confidence_interval())
    assert (pair.p_value <= 0.05, pair.high < 0) == (True, True)
    assert (swapped.losses, swapped.better, swapped.high) == (10, "a", pytest.approx(-pair.low))


def test_verdict_follows_mean_when_most_draws_disagree():
    """As on IHDP, the method with the lower mean loses most draws narrowly and wins the large ones by a wide margin."""
    rng = np.random.default_rng(0)
    scales = np.where(np.arange(100) < 20, 20, 1) * rng.lognormal(0, 0.1, 100)
    results = Results(make_series("a", scales * np.where(scales > 5, 0.5, 1.5)) + make_series("b", scales))
    pair = results.versus("a", "b").iloc[0]
    assert (pair["rank"], pair.wins, pair.better) == (1, 20, "a")
    assert pair.high < 0 < pair.relative_low


def test_family_is_compared_on_its_ranking_statistic():
    records = [
        make_record(method, draw, scale * (1 + draw / 100), dataset_params={"design": str(draw % 4)})
        for method, scales in (("steady", [1, 1, 1, 1000]), ("lucky", [2, 2, 2, 900]))
        for draw, scale in enumerate(scales * 5, start=1)
    ]
    results = Results(records)
    pair, relative_excess = results.versus("steady", "lucky").iloc[0], results.leaderboard().behind
    assert pair.ranked_difference == pytest.approx(relative_excess[0] - relative_excess[1])
    assert (pair.better, pair.ranked_difference_high < 0 < pair.difference) == ("steady", True)


@pytest.mark.parametrize(("metric", "better"), [("pehe", "b"), ("accuracy", "a"), ("value", "a"), ("coverage", "a")])
def test_difference_is_first_minus_second_for_any_metric_direction(metric, better):
    scores = np.random.default_rng(0).normal([[0.9], [0.6]], 0.01, (2, 10))
    results = Results(make_series("a", scores[0], ranked_by=metric) + make_series("b", scores[1], ranked_by=metric))
    pair = results.versus("a", "b").iloc[0]
    assert pair.better == better
    assert 0.25 < pair.low < pair.difference < pair.high < 0.35


def test_method_with_failed_draws_is_not_declared_better():
    records = [
        *make_series("a", BASE_ERRORS),
        make_record("a", 7, 0, status="failed"),
        *make_series("b", [*2 * LARGER_ERRORS, 1]),
    ]
    assert (
        build_pair_tables(compare_methods(build_boards(records), "a", "b"))[0].rows[0][-1]
        == "not judged, as some draws failed"
    )


def test_failure_counts_as_loss_and_missing_draw_is_ignored():
    failing = [*make_series("a", BASE_ERRORS[:3]), make_record("a", 4, 0, status="timeout")]
    pair = Results(failing + make_series("b", LARGER_ERRORS)).versus("a", "b").iloc[0]
    assert (pair.wins, pair.losses, pair.better) == (3, 1, None)
    assert pair.difference == pytest.approx(np.mean((BASE_ERRORS - LARGER_ERRORS)[:3]))


def test_real_data_interval_uses_held_out_rows():
    scores = np.random.default_rng(0).normal([[[0]], [[0.8]]], size=(2, 2, 40))
    records = [
        make_record(method, fold, rows.mean(), ranked_by="value_dr", rows={"value_dr": rows.tolist()})
        for method, folds in zip("ab", scores, strict=True)
        for fold, rows in enumerate(folds, start=1)
    ]
    pair, t_test = Results(records).versus("a", "b").iloc[0], ttest_rel(*scores.reshape(2, -1))
    assert (pair.low, pair.high, pair.p_value) == pytest.approx((*t_test.confidence_interval(), t_test.pvalue))
    assert pair.better == "b"


@pytest.mark.parametrize(("won_count", "lost_count", "better"), [(6, 0, "a"), (4, 2, None), (3, 0, None)])
def test_overall_winner_needs_enough_agreeing_families(won_count, lost_count, better):
    records = []
    for family in range(won_count + lost_count):
        winner, loser = "ab" if family < won_count else "ba"
        records += make_series(winner, BASE_ERRORS, f"data{family}") + make_series(
            loser, 2 * LARGER_ERRORS, f"data{family}"
        )
    pair = Results(records).versus("a", "b").to_dict("records")[-1]
    assert (pair["dataset"], pair["wins"], pair["losses"]) == ("overall:effects", 6 * won_count, 6 * lost_count)
    assert pair["win_rate"] == pytest.approx(won_count / (won_count + lost_count))
    assert pair["better"] == better if better else not isinstance(pair["better"], str)
    assert pair["low"] <= pair["difference"] <= pair["high"] or won_count + lost_count < 5
    verdict = build_pair_tables(compare_methods(build_boards(records), "a", "b"))[-1].rows[0][-1]
    assert verdict == (better or ("too few families to judge" if won_count + lost_count < 5 else "not shown"))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (("a", "a"), "two different"),
        (("a", "knm"), "knm"),
        (("a", "knn"), "knn:k=1, knn:k=2"),
        (("a", "far"), "no draw in common"),
        (("a", "twice"), r"twice \(untuned, seed 1\)"),
    ],
)
def test_invalid_method_pairs_are_rejected(names, message):
    records = [r for name in ("a", "knn:k=1", "knn:k=2", "twice") for r in make_series(name, BASE_ERRORS)]
    results = Results(
        records + make_series("far", BASE_ERRORS, "other") + make_series("twice", LARGER_ERRORS, settings=Settings(1))
    )
    with pytest.raises(UsageError, match=message):
        results.versus(*names)
    assert results.versus("a", "twice (untuned, seed 1)").wins[0] == 5


def build_paired_report_row(records):
    """Return the difference, the interval's bounds and the p-value of "a" against "b" in a suite's paired report."""
    (table,), _ = build_report(ReportSpec("Pairs", "paired", "data", pairs=[["a", "b"]]), records)
    ((_, difference, interval, p_value),) = table.rows
    return [float(text) for text in (difference, *interval.split(" to "), p_value)]


def test_paired_report_agrees_with_its_board_where_one_draw_hides_the_gap_from_a_t_test():
    errors = np.array([1, 2, 3, 2, 1, 3, 2, 1, 2, 200.0])
    larger_errors = errors * np.tile([1.4, 1.6], 5)
    records = make_series("a", errors) + make_series("b", larger_errors)
    pair = Results(records).versus("a", "b").iloc[0]
    assert (ttest_rel(errors, larger_errors).pvalue > 0.05, pair.better) == (True, "a")
    assert build_paired_report_row(records) == pytest.approx([pair.difference, pair.low, pair.high, pair.p_value], 0.05)


def test_paired_report_matches_t_test_where_higher_is_better():
    records = make_series("a", BASE_ERRORS, ranked_by="value") + make_series("b", LARGER_ERRORS, ranked_by="value")
    t_test = ttest_rel(BASE_ERRORS, LARGER_ERRORS)
    expected = [np.mean(BASE_ERRORS - LARGER_ERRORS), *t_test.confidence_interval(), t_test.pvalue]
    assert build_paired_report_row(records) == pytest.approx(expected, 0.02)


@pytest.mark.parametrize(
    ("metric", "expected"), [("pehe", "root PEHE"), ("ate_bias", "bias of the average effect, distance from 0")]
)
def test_paired_report_title_names_the_tested_statistic(metric, expected):
    records = make_series("a", BASE_ERRORS, ranked_by=metric) + make_series("b", LARGER_ERRORS, ranked_by=metric)
    (table,), _ = build_report(ReportSpec("Pairs", "paired", "data", pairs=[["a", "b"]]), records)
    assert table.title == f"Pairs (data: {expected})"


@pytest.mark.parametrize(("design_count", "has_note"), [(1, False), (2, True)])
def test_paired_report_says_when_it_tests_another_statistic_than_its_board(design_count, has_note):
    records = [
        make_record(method, draw, error, dataset_params={"design": str(draw % design_count)})
        for method, errors in (("a", BASE_ERRORS), ("b", LARGER_ERRORS))
        for draw, error in enumerate(errors, start=1)
    ]
    (table,), _ = build_report(ReportSpec("Pairs", "paired", "data", pairs=[["a", "b"]]), records)
    assert float(table.rows[0][1]) == pytest.approx(np.mean(BASE_ERRORS - LARGER_ERRORS), 0.02)
    assert any("ranked by behind best" in note for note in table.notes) == has_note
