import shlex
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from in_process import run_in_process
from scipy.stats import binomtest, ttest_1samp

from ctbench.contracts.method import Limits
from ctbench.leaderboard.chooser import Chooser, evaluate_choices
from ctbench.leaderboard.default_rows import RankingWithDefaults
from ctbench.leaderboard.overall import build_overall_rankings
from ctbench.leaderboard.ranking import build_boards
from ctbench.leaderboard.site.chooser_page import build_chooser_page
from ctbench.leaderboard.site.outline import Outline
from support import make_patient_table, make_record

TRAITS = {"covariates": 20, "arms": 2, "overlap": 0.7, "binary_outcome": 0, "zero_inflated_outcome": 0}


def make_records(small_family_count, large_family_count=8, noise=0.05):
    """`knn` is best on 100 rows, and `ridge` on 10,000, where `constant` is second."""
    rng, records = np.random.default_rng(0), []
    for family in range(small_family_count + large_family_count):
        is_small = family < small_family_count
        order = ["knn", "ridge", "constant"] if is_small else ["ridge", "constant", "knn"]
        traits = TRAITS | {"rows": 100 if is_small else 10_000}
        for (position, method), draw in product(enumerate(order), range(1, 7)):
            records.append(make_record(method, draw, rng.lognormal(position, noise), f"data{family}", traits=traits))
    return records


def build_chooser(records, limits=None):
    return Chooser(RankingWithDefaults(build_overall_rankings(build_boards(records))[0]), limits or {})


def describe_problem(chooser, rows, arms=2, outcome=0, overlap=1):
    sizes = {"rows": rows, "covariates": 20, "arms": arms}
    options = {name: int(np.searchsorted(chooser.criteria[name].edges, size)) for name, size in sizes.items()}
    return options | {"outcome": outcome, "overlap": overlap}


def get_advice(chooser, options):
    estimates = chooser.estimate_results(chooser.select_draws(options).mask)
    return chooser.choose_method(estimates, chooser.find_inapplicable_methods(options), np.inf)


@pytest.mark.parametrize(("small_family_count", "choice"), [(4, "ridge"), (6, "knn")])
def test_overall_leader_is_replaced_only_if_enough_similar_families_show_a_better_method(small_family_count, choice):
    chooser = build_chooser(make_records(small_family_count))
    advice = get_advice(chooser, describe_problem(chooser, rows=100))
    assert [item.row.method for item in (advice.candidates[0], advice.leader, advice.choice)] == [
        "knn",
        "ridge",
        choice,
    ]


@pytest.mark.parametrize(
    ("problem", "mismatches", "row_count"),
    [
        ({"rows": 100}, (), 100),
        ({"rows": 400}, ("rows",), 100),
        ({"rows": 10**9}, ("rows",), 10_000),
        ({"rows": 8000, "arms": 3}, ("arms",), 10_000),
        ({"rows": 8000, "outcome": 1, "overlap": 2}, ("outcome", "overlap"), 10_000),
    ],
)
def test_selection_is_the_nearest_draws_and_names_the_traits_that_differ(problem, mismatches, row_count):
    chooser = build_chooser(make_records(2, 2))
    selection = chooser.select_draws(describe_problem(chooser, **problem))
    assert (selection.mismatches, set(chooser.criteria["rows"].values[selection.mask])) == (mismatches, {row_count})


@pytest.mark.parametrize(
    ("limits", "allowed", "excluded"),
    [
        (Limits(max_rows=12_345), {"rows": 12_345}, {"rows": 12_346}),
        (Limits(max_arms=3), {"rows": 10_000, "arms": 3}, {"rows": 10_000, "arms": 4}),
        (Limits(outcomes=("binary",)), {"rows": 10_000, "outcome": 1}, {"rows": 10_000}),
    ],
)
def test_method_is_offered_up_to_its_limits_and_no_further(limits, allowed, excluded):
    chooser = build_chooser(make_records(0, 2), {"ridge": limits})
    choices = [get_advice(chooser, describe_problem(chooser, **problem)).choice for problem in (allowed, excluded)]
    assert [choice.row.method for choice in choices] == ["ridge", "constant"]


def test_win_rates_on_all_draws_are_those_of_the_overall_board_with_a_t_interval_over_families():
    chooser = build_chooser(make_records(3, 4, noise=0.8))
    estimates = chooser.estimate_results(np.ones(len(chooser.families), bool))
    for row in chooser.with_defaults.ranking.rows:
        assert estimates.win_rates[row.index] == pytest.approx(row.win_rate)
        expected = ttest_1samp(estimates.family_rates[row.index], 0).confidence_interval()
        assert estimates.compute_interval(row.index) == pytest.approx(np.clip(expected, 0, 1))


def test_unanimous_draws_of_few_families_get_wilson_interval_and_no_significant_lead():
    chooser = build_chooser(make_records(0, 2))
    estimates = chooser.estimate_results(np.ones(12, bool))
    leader, second, _ = (row.index for row in chooser.with_defaults.ranking.rows)
    assert estimates.compute_interval(leader) == pytest.approx(binomtest(12, 12).proportion_ci(method="wilson"))
    assert not estimates.is_ahead(leader, second)


def test_held_out_choice_beats_overall_leader_where_size_matters():
    rates = evaluate_choices(build_chooser(make_records(7, 9)))
    assert rates["leader"].mean() == pytest.approx((7 * 0.5 + 9) / 16)
    assert rates["choice"].mean() == 1


def test_held_out_family_does_not_inform_its_own_advice():
    assert evaluate_choices(build_chooser(make_records(1, 5)))["nearest"].tolist() == [0.5, 1, 1, 1, 1, 1]


@pytest.mark.slow
def test_printed_commands_run_on_a_table():
    pool = build_chooser_page(Outline(build_boards(make_records(0, 2))), {}).sections[0].chooser["pool"]
    answer = next(value for value in pool if isinstance(value, dict) and "commands" in value)
    make_patient_table(120).to_csv("trial.csv", index=False)
    for _, command in pool[answer["commands"]]:
        values = iter(["trial.csv", "arm", "cd4", "age,weight"])
        arguments = [next(values) if word in ("FILE", "COL", "COLS") else word for word in shlex.split(command)[1:]]
        process = run_in_process(shlex.join(arguments), "--control None", "--jobs 1" * (arguments[0] == "run"))
    assert Path("chosen.model").exists()
    assert all(method in process.stdout for method in ("ridge", "constant", "knn"))
