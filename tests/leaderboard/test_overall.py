from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import kendalltau

from ctbench import UsageError
from ctbench.api.results import Results
from ctbench.contracts import Settings
from ctbench.leaderboard.overall import build_overall_rankings
from ctbench.leaderboard.presentation.overall_tables import build_metrics_table, build_overall_tables, describe_lead
from ctbench.leaderboard.ranking import build_boards
from ctbench.leaderboard.score_matrix import compute_agreement
from ctbench.reporting.formats import format_as_text
from support import make_record, make_series

DRAW_FACTORS = np.linspace(1, 1.01, 6)


def make_ordered_records(dataset, methods, **fields):
    """Return six draws on which each method's error is fields twice the previous method's."""
    return [r for i, name in enumerate(methods) for r in make_series(name, (2 * DRAW_FACTORS) ** i, dataset, **fields)]


def build_ranking(records):
    return build_overall_rankings(build_boards(records))[0]


def get_rows_by_label(records):
    return {row.label: row for row in build_ranking(records).rows}


def test_family_weight_is_independent_of_task_and_draw_counts():
    large_family = [r for size in range(5) for r in make_ordered_records(f"large_family:n={size}", "ba")]
    rows = get_rows_by_label(large_family + make_ordered_records("one", "ab") + make_ordered_records("two", "ab"))
    assert rows["a"].win_rate == pytest.approx(2 / 3)
    assert rows["b"].gap_to_leader == pytest.approx(1 / 3)
    assert (rows["a"].relative_excess, rows["b"].relative_excess) == pytest.approx((1 / 6, 1 / 3), abs=0.005)


@settings(max_examples=8)
@given(st.integers(0, 999))
@pytest.mark.slow
def test_rotated_and_separate_designs_give_same_ranking_at_any_scale(seed):
    rng, rotated, separate = np.random.default_rng(seed), [], []
    for draw in range(1, 25):
        design, replication = 1 + (draw - 1) % 12, 1 + (draw - 1) // 12
        for index, method in enumerate("abc"):
            error, fields = rng.lognormal(index, 0.2), {"data": f"sum {draw}"}
            rotated.append(make_record(method, draw, error, "fam", dataset_params={"design": str(design)}, **fields))
            fields |= {"dataset_params": {"design": design}, "fingerprint": str(design)}
            separate.append(make_record(method, replication, error * 4.0**design, f"fam:design={design}", **fields))
    other_family = make_ordered_records("other", "cab")
    expected = build_ranking(rotated + other_family).to_dicts()
    assert expected[0]["datasets"] == 13
    expected = [pytest.approx(row) for row in expected]
    assert build_ranking(separate + other_family).to_dicts() == expected
    assert (
        build_ranking(rotated + separate[:30] + other_family).to_dicts() == expected
    )  # a draw that was run twice counts once


def test_dataset_that_separates_no_methods_is_listed_and_does_not_vote():
    rng, separating = np.random.default_rng(0), make_ordered_records("one", "abc") + make_ordered_records("two", "bac")
    noise = [r for name in "abc" for r in make_series(name, rng.lognormal(size=30), "noise")]
    assert build_ranking(separating + noise).to_dicts() == build_ranking(separating).to_dicts()
    assert "do not separate the methods: noise." in format_as_text(
        build_overall_tables(build_ranking(separating + noise))
    )


def test_beating_logging_policy_does_not_separate_methods():
    assert not build_boards(make_ordered_records("one", ["a", "logging"]))[0].has_voting_task
    assert build_boards(make_ordered_records("one", ["a", "b"]))[0].has_voting_task


def test_family_votes_when_its_designs_have_opposite_winners():
    first = make_ordered_records("fam:design=1", "ab", dataset_params={"design": 1})
    second = make_ordered_records("fam:design=2", "ba", dataset_params={"design": 2})
    assert get_rows_by_label(first + second + make_ordered_records("other", "ab"))["a"].win_rate == 0.75


def test_no_voting_task_gives_no_win_rates():
    ranking = build_ranking(
        [r for r in make_ordered_records("one", "ab") + make_ordered_records("two", "ab") if r.draw == 1]
    )
    assert [(row["rank"], row["mean"]) for row in ranking.to_dicts()] == [(None, None)] * 2
    assert "no task here votes" in format_as_text(build_overall_tables(ranking))


def test_failure_counts_as_loss_but_missing_result_does_not():
    records = (
        make_ordered_records("one", "abc") + make_ordered_records("two", "abc") + make_ordered_records("three", "bc")
    )
    absent = get_rows_by_label(records)["a"]
    assert (absent.rank, absent.win_rate, absent.task_count, absent.missing_families) == (1, 1, 2, ["three"])
    assert "a on three" in format_as_text(build_overall_tables(build_ranking(records)))
    failing = get_rows_by_label(records + make_series("a", [0] * 6, "three", status="failed", metrics={}))["a"]
    assert (failing.win_rate, failing.relative_excess, failing.failure_count) == pytest.approx((2 / 3, 1 / 3, 6))


def test_method_on_half_of_families_is_unranked():
    rows = get_rows_by_label(make_ordered_records("one", ["picky", "a", "b"]) + make_ordered_records("two", "ab"))
    assert [(label, row.rank) for label, row in rows.items()] == [("a", 1), ("b", 2), ("picky", None)]


def test_partial_sweep_affects_only_its_methods():
    swept = [r for k in (2, 3, 4) for r in make_ordered_records(f"one:k={k}", "cb")]
    wins = build_ranking(
        make_ordered_records("one", "abc") + make_ordered_records("two", "cba") + swept
    ).win_rates.head_to_head
    assert (wins[0, 1], wins[1, 2]) == pytest.approx((1 / 2, 1 / 8))


def test_gap_interval_reflects_disagreement_between_families():
    def compute_gap_interval(orders):
        ranking = build_ranking([r for i, order in enumerate(orders) for r in make_ordered_records(f"data{i}", order)])
        return ranking.rows[1].gap_interval

    low, high = compute_gap_interval(["ab"] * 4 + ["ba"] * 2)
    assert low < 0 < high
    assert compute_gap_interval(["ab"] * 6)[0] > 0
    assert compute_gap_interval(["ab"] * 4) is None


def test_real_experiments_contribute_wins_but_no_relative_excess():
    rng, records = np.random.default_rng(0), make_ordered_records("ihdp", "ab")
    for draw, design in enumerate(["opt", "star"] * 2, start=1):
        shared_noise = rng.normal(size=50)
        for method, mean_q in (("a", -1), ("b", -3 if design == "opt" else -1)):
            rows = (shared_noise + mean_q + rng.normal(0, 0.1, 50)).tolist()
            fields = {"ranked_by": "q", "rows": {"q": rows}, "dataset_params": {"design": design}}
            records.append(make_record(method, draw, np.mean(rows), "experiments", **fields))
    ranking = build_ranking(records)
    assert [task.board.title for task in ranking.voting_tasks] == ["experiments:design=opt", "ihdp"]
    assert [(row.win_rate, row.relative_excess) for row in ranking.rows if row.label == "a"] == [(0.5, 0)]
    assert [(row.label, row.relative_excess) for row in ranking.headline.rows] == [("b", None), ("a", None)]
    assert "personalising" not in repr(Results(records))


def test_test_families_and_slices_have_separate_rankings():
    small, large = {"traits": {"rows": 200}}, {"traits": {"rows": 900}}
    mixed = make_ordered_records("grf", "ab", **large) + [
        replace(r, draw=r.draw + 6) for r in make_ordered_records("grf", "ba", **small)[::3]
    ]
    mixed = [*mixed, *(replace(r, draw=r.draw + 20) for r in make_ordered_records("grf", "ab", **large))]
    results = Results(
        mixed
        + make_ordered_records("ihdp", "ab")
        + make_ordered_records("kunzel", "ba")
        + make_ordered_records("mine", "ab", **small)
    )
    frame = results.overall()
    assert frame[frame.method == "a"].set_index("dataset").win_rate.to_dict() == pytest.approx(
        {"overall:effects": (12 / 14 + 2) / 4, "overall:effects:sealed": 0, "overall:effects:few_rows": 1 / 2}
        | {"overall:effects:medium_rows": 1}
    )
    assert results.overall(where="sealed").method.tolist() == ["b", "a"]
    assert results.overall(where="sealed").equals(results.overall(where="test"))
    messages = {"few_row": "few_rows", "weak_effect": "selected draws has", "prospective": "selected records is"}
    for where, message in messages.items():
        with pytest.raises(UsageError, match=message):
            results.overall(where=where)


def test_pareto_frontier_has_methods_that_no_faster_one_outranks():
    seconds = {"best": 9, "slow": 20, "middling": 2, "quick": 1, "worst": 1.5}
    records = [
        replace(r, seconds=seconds[r.method])
        for dataset in ("one", "two")
        for r in make_ordered_records(dataset, seconds)
    ]
    assert [row.label for row in build_ranking(records).pareto_frontier] == ["quick", "middling", "best"]


def test_mean_time_uses_only_tasks_that_all_methods_ran():
    records = (
        make_ordered_records("one", "abc")
        + make_ordered_records("two", "abc")
        + make_ordered_records("two:n=50000", "ab", seconds=100.0)
    )
    assert [(row.task_count, row.seconds) for row in build_ranking(records).ranked_rows] == [(3, 1), (3, 1), (2, 1)]


def test_method_intervals_are_ranked_and_shown_with_coverage():
    def add_interval_metrics(r):
        score, coverage = {"a": (9, 0.5), "b": (2, 0.9)}[r.method]
        return replace(r, metrics=r.metrics | {"interval_score": score + r.draw / 10, "coverage": coverage})

    records = [
        r if r.method == "c" else add_interval_metrics(r)
        for dataset in ("one", "two")
        for r in make_ordered_records(dataset, "cab")
    ]
    frame = Results(records).overall().query("dataset == 'overall:intervals'")
    assert (frame.method.tolist(), frame.coverage.tolist()) == (["b", "a"], pytest.approx([0.9, 0.5]))
    assert ["1*", "b", "2.35", "90.0%"] in [line.split()[:4] for line in repr(Results(records)).splitlines()]


def test_method_has_one_row_unless_a_board_has_two_tuning_budgets():
    small_budget, large_budget = (Settings(0, trials, "r-loss") for trials in (6, 12))
    records = make_series("a", [1, 1], "one", settings=small_budget) + make_series(
        "a", [1, 1], "two", settings=large_budget
    )
    assert list(get_rows_by_label(records)) == ["a"]
    two_budgets = records + make_series("a", [2, 2], "one", settings=large_budget)
    assert sorted(get_rows_by_label(two_budgets)) == ["a (12 trials on r-loss)", "a (6 trials on r-loss)"]


def test_families_with_shared_covariates_share_one_weight():
    ranking = build_ranking(
        make_ordered_records("acic2016", "ab")
        + make_ordered_records("acic2017", "ab")
        + make_ordered_records("curth", "ba")
    )
    assert [(row["win_rate"], row["families"], row["independent_families"]) for row in ranking.to_dicts()] == [
        (0.5, 3, 2)
    ] * 2


def test_single_imported_draw_is_unranked_and_changes_no_other_row():
    records = make_ordered_records("one", "abc") + make_ordered_records("two", "bac")
    imported, *others = reversed(build_ranking([*records, make_record("imported", 1, 1e-9, "one")]).to_dicts())
    assert (imported["method"], imported["rank"], imported["mean"]) == ("imported", None, None)
    assert others[::-1] == build_ranking(records).to_dicts()


def test_agreement_is_mean_kendall_correlation_between_draws():
    scores = np.random.default_rng(0).lognormal(np.arange(6)[:, None] / 3, size=(6, 5))
    (board,) = build_boards(
        r for name, method_scores in zip("abcdef", scores, strict=True) for r in make_series(name, method_scores)
    )
    expected = np.mean([kendalltau(first, second).statistic for first, second in combinations(scores.T, 2)])
    assert compute_agreement(board.win_indicators) == pytest.approx(expected)


@pytest.mark.parametrize(("skill_range", "votes"), [(3, True), (0.3, False)])
def test_voting_is_independent_of_draw_count(skill_range, votes):
    """With 300 draws, a significance test would find the small differences too."""
    scores = np.random.default_rng(0).lognormal(np.linspace(0, skill_range, 20)[:, None], size=(20, 300))
    for draw_count in (4, 30, 300):
        records = [
            r
            for index, method_scores in enumerate(scores)
            for r in make_series(f"method{index}", method_scores[:draw_count])
        ]
        assert build_boards(records)[0].has_voting_task == votes


@pytest.mark.parametrize(("effect_size", "zero_error", "votes"), [(0.5, 9, True), (0.1, 0.5, False), (0, 0, True)])
def test_task_won_by_zero_votes_only_if_true_effect_is_zero(effect_size, zero_error, votes):
    traits = {"effect_size": effect_size}
    records = make_ordered_records("task", "ab", traits=traits) + make_series(
        "zero", zero_error * DRAW_FACTORS, "task", traits=traits
    )
    (board,) = build_boards(records)
    assert [(row.label, row.rank, row.is_possible_best) for row in board.rows] == [
        ("a", 1, True), ("b", 2, False), ("zero (reference)", None, None),
    ]  # fmt: skip
    ranking = build_ranking(records + make_ordered_records("other", "ab"))
    assert (board.has_voting_task, [row.win_rate for row in ranking.ranked_rows]) == (votes, [1, 0])
    assert (
        "tests of no effect, where predicting zero is right: task" in format_as_text(build_overall_tables(ranking))
    ) == (effect_size == 0)


@pytest.mark.parametrize(("best_q", "votes"), [(-0.5, True), (0.01, False)])
def test_real_study_votes_only_if_some_method_beats_predicting_zero(best_q, votes):
    rng, records = np.random.default_rng(0), []
    for method, q in (("a", best_q), ("b", 2)):
        for fold, rows in enumerate(rng.normal(q, 0.5, (4, 50)), start=1):
            records.append(make_record(method, fold, rows.mean(), ranked_by="q", rows={"q": rows.tolist()}))
    (board,) = build_boards(records)
    assert ([row.is_possible_best for row in board.rows], board.has_voting_task) == ([True, False], votes)


@pytest.mark.parametrize(
    ("orders", "expected"),
    [
        (["ab"] * 6, "a is significantly ahead of every other method, at the 5% level. The first place is the same"),
        (["ab"] * 4 + ["ba"] * 2, "a leads, but is not shown to be ahead of b. The first place is the"),
        (["abcd"] * 4 + ["cabd"] * 2, "a leads, but is not shown to be ahead of c. The first place is the"),
        (["abcde", "aedcb"] * 2 + ["bcdea", "edcba"], "a leads, but is not shown to be ahead of every other method."),
        (["abc"] * 4 + ["ab"] * 3, "ahead of every other method but c, for which there are too few families to judge."),
        (["ab"] * 3, "There are too few families to judge the lead of a"),
        (["ab", "ba", "ab"], "is not the same with every family left out: b takes or ties it without data0 or data2."),
    ],
)
def test_conclusion_states_lead_and_its_leave_one_family_out_stability(orders, expected):
    ranking = build_ranking(
        [r for index, order in enumerate(orders) for r in make_ordered_records(f"data{index}", order)]
    )
    assert expected in describe_lead(ranking)
    assert ranking.to_dicts()[0]["first_without_any_family"] == ("not the same" not in expected)


@given(st.integers(1, 100_000), st.integers(1, 1000))
@settings(max_examples=20)
def test_every_dataset_size_is_in_one_row_slice_and_one_covariate_slice(row_count, covariate_count):
    traits = {"rows": row_count, "covariates": covariate_count}
    slices = build_ranking(
        make_ordered_records("one", "ab", traits=traits) + make_ordered_records("two", "ab")
    ).slices.keys()
    assert len(slices & {"few_rows", "medium_rows", "many_rows"}) == 1
    assert len(slices & {"few_covariates", "many_covariates"}) == 1


def test_metrics_table_ranks_by_each_available_metric():
    records = make_ordered_records("one", "abc") + make_ordered_records("two", "abc")
    table = build_metrics_table(
        build_ranking([replace(r, metrics=r.metrics | {"rate": r.metrics["pehe"]}) for r in records])
    )
    assert table.header == ["Method", "root PEHE", "RATE"]
    assert table.rows == [
        ["a", "1 (100.0%)", "3 (0.0%)"], ["b", "2 (50.0%)", "2 (50.0%)"], ["c", "3 (0.0%)", "1 (100.0%)"],
    ]  # fmt: skip
    assert "calibration error, RATE or regret." in build_metrics_table(build_ranking(records)).notes[-1]


def test_untuned_method_is_ranked_and_labelled_among_tuned_rivals():
    tuned = Settings(0, 12, "r-loss")
    records = [r for dataset in ("one", "two") for r in make_ordered_records(dataset, ["bart", "knn", "gp", "ridge"])]
    records = [
        replace(r, settings=tuned) if r.method == "ridge" or (r.method, r.dataset) == ("knn", "one") else r
        for r in records
    ]
    assert [row.label for row in build_boards(records)[1].ranked_rows] == [
        "bart (untuned)",
        "knn (untuned)",
        "gp",
        "ridge",
    ]
    assert [(row["method"], row["label"]) for row in build_ranking(records).to_dicts()] == [
        ("bart", "bart (untuned)"), ("knn", "knn (partly untuned)"), ("gp", "gp"), ("ridge", "ridge"),
    ]  # fmt: skip


def test_unshared_development_draws_do_not_vote():
    records = make_ordered_records("one", "abc") + make_ordered_records("two", "abc")
    unshared = [replace(r, draw=r.draw + 100, development=True) for r in make_ordered_records("one", "ba")]
    assert build_ranking(records + unshared).to_dicts() == build_ranking(records).to_dicts()
