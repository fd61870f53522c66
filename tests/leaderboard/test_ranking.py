import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctbench.api.results import add_untuned_records, select_records
from ctbench.contracts import Intervals, Settings
from ctbench.leaderboard.inference import compute_bootstrap_t_interval
from ctbench.leaderboard.labels import get_family_role, list_families
from ctbench.leaderboard.presentation.paper_table import build_paper_tables
from ctbench.leaderboard.presentation.ranking_table import build_ranking_table, select_bold_rows
from ctbench.leaderboard.presentation.reports import compute_accuracy_improvement, compute_kappa_improvement
from ctbench.leaderboard.ranking import build_boards
from ctbench.problems import METRICS
from ctbench.problems.discrete_arms.metrics import compute_interval_metrics
from ctbench.registry import DATASET, METHOD, find_plugin
from ctbench.registry.discovery import list_built_in_files
from ctbench.reporting.tables import format_difference_interval
from support import ROOT, make_record, make_series

RIDGE_ON_IHDP = """
    0.46 0.43 0.44 0.67 0.90 0.42 0.28 0.86 13.79 2.51 1.05 2.02 16.18 0.62 0.82 0.71 1.63 1.39 1.48 0.85 3.38 0.92
    1.32 2.62 1.35 6.42 0.78 23.24 1.10 1.39 1.25 0.46 1.31 15.82 1.79 1.37 2.60 1.10 2.79 1.67 0.65 0.38 0.59 0.63
    1.12 1.13 1.79 0.52 0.91 1.04 0.75 0.81 5.63 2.60 0.77 0.20 0.46 0.94 0.67 3.76 0.55 0.86 1.33 0.91 2.01 0.62
    0.60 8.10 0.54 0.51 3.28 0.37 0.66 0.28 0.46 2.43 0.45 0.32 0.45 0.32 7.70 3.92 1.27 6.92 8.67 5.94 0.94 0.54
    1.45 0.71 0.67 1.33 8.46 0.49 0.62 0.61 0.87 6.56 1.31 0.82
"""
OUTDATED_FIELDS = {"settings": Settings(protocol=1), "provenance": {"outdated": "protocol 1"}}


def get_labels(board):
    return [row.label for row in board.rows]


@pytest.mark.parametrize(("draws", "min_coverage"), [(100, 0.92), (10, 0.84)])
def test_bootstrap_interval_covers_mean_of_heavy_tailed_scores(draws, min_coverage):
    scores, rng = np.array(RIDGE_ON_IHDP.split(), float), np.random.default_rng(0)
    low, high = np.array([compute_bootstrap_t_interval(rng.choice(scores, draws)) for _ in range(500)]).T
    assert min_coverage <= np.mean((low <= scores.mean()) & (scores.mean() <= high)) <= 0.98


@given(st.sampled_from(sorted(METRICS)), st.lists(st.sampled_from([0, 0.01, 0.9, 1]), min_size=2, max_size=8))
def test_interval_stays_within_metric_range(metric, scores):
    (row,) = build_boards(make_series("a", scores, ranked_by=metric))[0].rows
    assert METRICS[metric].minimum <= row.interval[0] <= row.mean <= row.interval[1] <= METRICS[metric].maximum


def test_error_and_accuracy_intervals_are_clipped():
    assert build_boards(make_series("a", [0.1, 9]))[0].rows[0].interval[0] == 0
    assert build_boards(make_series("a", [0.7, 1], ranked_by="accuracy"))[0].rows[0].interval == (0, 1)


def test_interval_score_is_minimized_by_calibrated_interval():
    truth = np.column_stack([np.zeros(20_000), np.random.default_rng(0).normal(size=20_000)])

    def score_interval(half_width):
        bounds = np.full((len(truth), 1), half_width)
        return compute_interval_metrics(Intervals(-bounds, bounds, np.array([1.0]), np.array([1.5])), truth)

    calibrated = score_interval(1.96)
    assert calibrated["interval_score"] == pytest.approx(80 * np.exp(-(1.96**2) / 2) / np.sqrt(2 * np.pi), rel=0.02)
    assert calibrated["interval_score"] < min(
        score_interval(1.6)["interval_score"], score_interval(2.4)["interval_score"]
    )
    assert calibrated["ate_interval_score"] == pytest.approx(0.5 + 40 * (1 - truth[:, 1].mean()))


@given(st.lists(st.integers(-50, 50), min_size=2, max_size=40))
def test_bootstrap_interval_contains_mean_and_is_affine_equivariant(values):
    scores = np.array(values, float)
    low, high = compute_bootstrap_t_interval(scores)
    assert low <= scores.mean() <= high
    assert compute_bootstrap_t_interval(8 * scores + 3) == pytest.approx((8 * low + 3, 8 * high + 3), abs=1e-6)


def test_stars_use_paired_tests_and_incomplete_methods_are_unranked():
    base, noise = np.array([1, 50, 3, 20, 8, 90.0]), np.array([0.3, -0.3, 0.2, -0.2, 0.1, 0.2])
    failing = [*make_series("failing", [0] * 5), make_record("failing", 6, 0, status="failed")]
    records = (
        make_series("best", base)
        + make_series("close", base * (1 + noise / 10) + 0.01)
        + make_series("worse", base * (1.2 + noise / 10))
    )
    (board,) = build_boards(records + failing + make_series("partial", [0.1, 0.1]))
    assert [(row.label, row.rank, row.is_possible_best) for row in board.rows] == [
        ("best", 1, True), ("close", 2, True), ("worse", 3, False), ("failing", None, None), ("partial", None, None),
    ]  # fmt: skip
    assert (len(board.rows[3].failures), board.rows[4].missing_count) == (1, 4)


def test_different_settings_get_separate_rows_and_different_data_separate_boards():
    tuned = make_series("a", [1, 2], settings=Settings(0, 12, "r-loss"), data="x")
    boards = build_boards(make_series("a", [3, 4], data="x") + tuned + make_series("b", [0, 0], data="y"))
    assert [[row.mean for row in board.rows] for board in boards] == [[1.5, 3.5], [0]]


@pytest.mark.parametrize(("maximize", "leader"), [(True, "high"), (False, "low")])
def test_value_ranking_follows_dataset_direction(maximize, leader):
    fields = {"ranked_by": "value", "maximize": maximize}
    assert (
        build_boards(make_series("low", [1], **fields) + make_series("high", [2], **fields))[0].rows[0].label == leader
    )


def make_rotated_records(method, scores):
    """Return records of a family whose draws rotate through four designs."""
    return [
        make_record(method, draw, score, "powers", dataset_params={"design": str(1 + (draw - 1) % 4)})
        for draw, score in enumerate(scores, start=1)
    ]


def test_family_ranking_is_not_dominated_by_largest_scale_design():
    (board,) = build_boards(
        make_rotated_records("steady", [1, 1, 1, 1000]) + make_rotated_records("lucky", [2, 2, 2, 900])
    )
    assert [(row.label, row.relative_excess) for row in board.rows] == [
        ("steady", pytest.approx(0.025)),
        ("lucky", 0.375),
    ]


def test_single_design_can_be_selected_from_rotated_family():
    (board,) = build_boards(select_records(make_rotated_records("a", range(8)), [], ["powers:design=2"], None))
    assert (board.title, board.draws, board.rows[0].mean) == ("powers:design=2", (2, 6), 3)


def test_outdated_row_shares_board_if_scored_against_ground_truth():
    (board,) = build_boards(
        make_series("old", [1, 2], data="x", **OUTDATED_FIELDS) + make_series("new", [3, 4], data="x")
    )
    assert get_labels(board) == ["old (outdated)", "new"]
    assert [(row["method"], row["outdated"]) for row in board.to_dicts()] == [("old", "protocol 1"), ("new", None)]


def test_estimated_scores_of_different_protocols_get_separate_boards():
    real = {"ranked_by": "value_dr", "rows": {"value_dr": [1.0, 2.0]}, "data": "x"}
    failed = make_record("new", 1, 0, ranked_by="value_dr", status="failed")
    boards = build_boards(
        [make_record("old", 1, 1.5, **real, **OUTDATED_FIELDS), failed, make_record("new", 2, 1.5, **real)]
    )
    assert [get_labels(board) for board in boards] == [["new"], ["old"]]


def test_fully_outdated_board_has_one_note_and_no_row_labels():
    (board,) = build_boards(make_series("a", [1, 2], **OUTDATED_FIELDS) + make_series("b", [3, 4], **OUTDATED_FIELDS))
    assert get_labels(board) == ["a", "b"]
    assert "Every row is outdated (protocol 1), and due to be made again." in build_ranking_table(board).notes


def test_stored_records_of_different_protocols_get_separate_rows():
    (board,) = build_boards(make_series("a", [1, 2], settings=Settings(protocol=1)) + make_series("a", [3, 4]))
    assert get_labels(board) == ["a (protocol 1)", f"a (protocol {Settings().protocol})"]


def test_development_draws_join_board_only_if_every_method_has_them():
    shared_draws = make_series("a", [1, 2]) + make_series("b", [3, 4])
    extra = [make_record(method, draw, 9, development=True) for method, draw in (("a", 101), ("b", 101), ("a", 102))]
    main_board, development_board = build_boards(shared_draws + extra)
    assert (main_board.draws, len(main_board.ranked_rows)) == ((1, 2, 101), 2)
    assert (development_board.title, development_board.draws, get_labels(development_board)) == (
        "data (development draws)",
        (102,),
        ["a"],
    )


def test_board_shows_method_tags_tuning_and_family_role():
    tuned = make_series("knn", [1, 2], "kunzel", settings=Settings(0, 12, "r-loss"), seconds=26.0, fits=13)
    (board,) = build_boards(
        tuned + make_series("ensemble:folds=2", [3, 4], "kunzel") + make_series("constant", [5, 6], "kunzel")
    )
    assert get_labels(board) == ["knn", "ensemble:folds=2 (ours)", "constant (unadjusted)"]
    table = build_ranking_table(board)
    assert table.notes[0].endswith("a test family. Tuned with 12 trials on r-loss: knn. The others are untuned.")
    assert table.rows[0][table.header.index("s/draw")] == "26"


def test_tuning_note_uses_the_singular_for_one_trial():
    (board,) = build_boards(make_series("knn", [1, 2], "kunzel", settings=Settings(0, 1, "r-loss")))
    assert build_ranking_table(board).notes[0].endswith("Every method was tuned, with 1 trial on r-loss.")


def test_every_built_in_dataset_has_one_role_and_user_dataset_has_none():
    assert [name for name in list_built_in_files(DATASET) if not get_family_role(name)] == []
    families_by_role = [list_families(role) for role in ("development", "test", "prospective")]
    assert sum(map(len, families_by_role)) == len(set().union(*families_by_role))
    assert build_boards([make_record("a", 1, 1, "star", provenance={"table": "star.csv"})])[0].role is None


def test_json_keeps_released_access_values():
    boards = build_boards(make_record("a", 1, 1, dataset) for dataset in ("caron", "curth", "ihdp:test=0.1", "mine"))
    assert [(row["access"], row["use"]) for board in boards for row in board.to_dicts()] == [
        ("sealed", "prospective"), ("sealed", "test"), ("open", "development"), (None, None),
    ]  # fmt: skip


@pytest.mark.slow
def test_methods_listed_as_nothing_to_tune_have_no_search_space():
    names = tomllib.loads((ROOT / "leaderboard/labels.toml").read_text())["nothing_to_tune"]
    assert [
        name for name in list_built_in_files(METHOD) if name in names and find_plugin(name, METHOD).load().search_space
    ] == []


def test_paper_table_bolds_by_displayed_mean():
    noise = np.random.default_rng(0).lognormal(0, 0.02, (4, 20))
    scales = {"steady": [1, 1, 1, 1000], "lucky": [2, 2, 2, 100], "poor": [9, 9, 9, 2000], "worst": [9, 9, 9, 9000]}
    boards = build_boards(
        r
        for method_errors, name in zip(noise, scales, strict=True)
        for r in make_rotated_records(name, scales[name] * 5 * method_errors)
    )
    (table,) = build_paper_tables(boards)
    assert get_labels(boards[0])[0] == "steady"
    assert [table.rows[row_index][0] for row_index, _ in table.bold_cells] == ["lucky"]


def test_interval_that_excludes_zero_is_not_rounded_to_zero():
    assert format_difference_interval((-0.119, -0.0002), percent=True) == "-11.9% to -0.02%"
    assert format_difference_interval((-0.119, 0.0002), percent=True) == "-11.9% to 0.0%"


def test_bold_rows_are_leading_run_of_at_most_half():
    assert select_bold_rows([True, True, False, True, False, False]) == (0, 1)
    assert select_bold_rows([True, True, False]) == ()


@pytest.mark.slow
def test_equal_methods_lose_stars_at_nominal_rate_on_family_board():
    rng, stars = np.random.default_rng(0), []
    for errors in rng.lognormal(size=(150, 1, 12)) * rng.lognormal(0, 0.3, (150, 5, 12)):
        (board,) = build_boards(
            r
            for name, method_errors in zip("abcde", errors, strict=True)
            for r in make_rotated_records(name, method_errors)
        )
        stars += [row.is_possible_best for row in board.rows]
    assert 0.005 < 1 - np.mean(stars) < 0.08


def test_interval_of_five_close_accuracies_is_narrow():
    (row,) = build_boards(make_series("a", [0.693, 0.731, 0.735, 0.737, 0.738], ranked_by="accuracy"))[0].rows
    assert 0.69 < row.interval[0] < row.interval[1] < 0.76


def test_improvement_scores_reproduce_paper_table_2():
    assert compute_accuracy_improvement(0.7905, 0.7287) == pytest.approx(0.2277, abs=1e-4)
    assert compute_kappa_improvement(0.7096, 0.6240) == pytest.approx(0.1372, abs=1e-4)


def test_defaults_add_untuned_row_unless_store_has_one():
    tuned = make_series("knn", [1, 2, 3], settings=Settings(0, 12, "r-loss"), at_defaults={"metrics": {"pehe": 5.0}})
    stored_untuned = make_series("knn", [7])
    (board,) = build_boards(add_untuned_records([*tuned, *stored_untuned]))
    means = {row["label"]: row["mean"] for row in board.to_dicts()}
    assert means == pytest.approx({"knn (12 trials on r-loss)": 2, "knn (untuned)": (7 + 5 + 5) / 3})
