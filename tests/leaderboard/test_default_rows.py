from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from ctbench.api.results import Results, add_untuned_records
from ctbench.contracts import Settings
from ctbench.leaderboard.default_rows import RankingWithDefaults, compare_tuning_on_board
from ctbench.leaderboard.overall import build_overall_rankings
from ctbench.leaderboard.pairs import Verdict
from ctbench.leaderboard.ranking import build_boards
from support import make_record


def make_records(family_count):
    """Tuning halves the error of `helped`, and keeps the defaults of `kept`. `fixed` is not tuned."""
    rng, records = np.random.default_rng(0), []
    for family, draw in product(range(family_count), range(1, 9)):
        tuning = {"dataset": f"data{family}", "settings": Settings(trials=12, tune_on="r-loss"), "seconds": 13.0}
        error, kept_error, fixed_error = rng.lognormal([0, 0.3, 0.6], 0.15)
        at_defaults = {"seconds": 1.0, "metrics": {"pehe": error * rng.lognormal(0.7, 0.1)}}
        records.append(make_record("helped", draw, error, at_defaults=at_defaults, **tuning))
        records.append(make_record("kept", draw, kept_error, at_defaults={"seconds": 1.0}, **tuning))
        records.append(make_record("fixed", draw, fixed_error, f"data{family}"))
    return records


def test_board_comparison_matches_versus_on_default_rows():
    records = make_records(1)
    helped, kept = compare_tuning_on_board(build_boards(records)[0])
    pair = Results(add_untuned_records(records)).versus("helped (12 trials on r-loss)", "helped (untuned)").iloc[0]
    assert helped.contrast.interval == pytest.approx((pair.low, pair.high))
    assert (helped.contrast.verdict, helped.seconds) == (Verdict.FIRST, [13, 1])
    assert (kept.contrast.difference, kept.contrast.ties, kept.contrast.verdict) == (0, 8, Verdict.NOT_SIGNIFICANT)


def test_default_win_rate_is_what_the_method_would_get_untuned_against_the_same_rivals():
    records = make_records(6)
    (ranking,) = build_overall_rankings(build_boards(records))
    (untuned,) = build_overall_rankings(build_boards(r.to_untuned() if r.method == "helped" else r for r in records))
    helped, kept = RankingWithDefaults(ranking).compare_tuning()
    expected = [next(row.win_rate for row in item.rows if row.method == "helped") for item in (ranking, untuned)]
    assert (helped.scores, helped.contrast.verdict) == (pytest.approx(expected), Verdict.FIRST)
    assert kept.scores[0] == kept.scores[1] == ranking.rows[1].win_rate


def test_failed_default_fit_is_a_loss_and_partial_defaults_are_not_compared_overall():
    records = make_records(2)
    records[1] = replace(records[1], at_defaults={})
    assert compare_tuning_on_board(build_boards(records)[0])[1].contrast.wins == 1
    records = [replace(r, at_defaults={}) if (r.method, r.dataset) == ("kept", "data0") else r for r in records]
    (ranking,) = build_overall_rankings(build_boards(records))
    assert [comparison.label for comparison in RankingWithDefaults(ranking).compare_tuning()] == ["helped"]
