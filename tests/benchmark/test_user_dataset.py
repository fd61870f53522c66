"""`run --data`: ranking methods on a user's table by their AIPW policy values."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from in_process import patch_workers, run_in_process

import ctbench
from ctbench.api.results import Results
from ctbench.contracts import Model
from ctbench.leaderboard.held_out import HeldOutScores
from ctbench.leaderboard.ranking import build_boards
from ctbench.methods.constant import Constant
from ctbench.methods.ridge import Ridge
from ctbench.problems.discrete_arms.scorer import DiscreteArmsScorer
from ctbench.tables.study import Study
from support import get_usage_error, make_patient_table, make_record


@pytest.mark.slow
def test_table_is_described_ranked_and_reported():
    make_patient_table().rename(columns={"age": "<b>age"}).assign(id=range(300)).to_csv("trial.csv", index=False)
    result = run_in_process(
        "run --data trial.csv --treatment arm --outcome cd4 --covariates all -m ridge -m constant -m logging",
        "--trials 2 --jobs 1 --report r.html",
    )
    for phrase in (
        "Read 300 rows",
        "city (category, 3 levels)",
        "id (an identifier)",
        "Overlap",
        "no hidden confounding",
    ):
        assert phrase in result.stderr
    assert "Personalising beats the best single arm, with ridge." in result.stdout
    page = Path("r.html").read_text()
    assert (page.count("<svg"), "<b>age" in page, "&lt;b&gt;age" in page) == (4, False, True)
    rows = {row["method"]: row for row in json.loads(run_in_process("leaderboard --format json").stdout)}
    # Half of the patients gain 60 on average from the drug.
    assert rows["ridge"]["gain_low"] < 30 < rows["ridge"]["gain_high"]
    assert rows["logging"]["gain_over_practice"] == 0
    assert "your table" in get_usage_error("publish board")


@pytest.mark.slow
@patch_workers()
def test_tables_with_same_file_name_get_separate_records():
    table = make_patient_table(90)
    for shift in (0, 1000):
        table.assign(cd4=table.cd4 + shift).to_csv("trial.csv", index=False)
        data = Path("trial.csv").absolute()
        results = ctbench.run(
            "constant", data=data, treatment="arm", outcome="cd4", covariates="all", jobs=1, progress=False
        )
    rows = json.loads(run_in_process("leaderboard -d trial.csv --format json").stdout)
    means = {row["dataset"]: row["mean"] for row in rows if row["metric"] == "value_dr"}
    assert means.pop(results.records[0].dataset) - means.popitem()[1] == pytest.approx(1000, abs=0.1)
    assert str(Path.cwd()) not in json.dumps(results.records[0].to_dict())


def test_too_few_clusters_per_arm_are_rejected_before_fitting():
    table = make_patient_table().assign(clinic=np.arange(300) // 30, arm=np.arange(300) // 150)
    with pytest.raises(ctbench.UsageError, match="'clinic' has too few clusters"):
        ctbench.run("constant", data=table, treatment="arm", outcome="cd4", covariates="all", cluster="clinic")


def generate_covariates(n, seed=0):
    rng = np.random.default_rng(seed)
    return rng, rng.normal(size=(n, 2))


def score_methods(x, t, y, **fields):
    """Return the results of `constant` and `ridge` on the table's four folds."""
    study, records = Study(pd.DataFrame(x), t.astype(int), y.astype(float), list(range(t.max() + 1)), **fields), []
    for fold in range(1, 5):
        scorer = DiscreteArmsScorer(draw := study.build_fold(fold))
        for method in (Constant(), Ridge()):
            scores = scorer.score(Model.fit(method, draw.train.join(draw.validation)))
            records.append(
                make_record(method.name, fold, 0, ranked_by="value_dr", maximize=study.maximize, **vars(scores))
            )
    return Results(records)


def index_leaderboard(results):
    return results.leaderboard().set_index("method")


def test_insignificant_gain_is_not_reported_as_absent():
    rng, x = generate_covariates(100)
    t = rng.integers(2, size=100)
    results = score_methods(x, t, x[:, 0] + 5 * t + rng.normal(size=100))
    assert set(index_leaderboard(results).personalising) == {"not shown"}
    assert "is not shown. There may still be one" in repr(results)


@pytest.mark.slow
@pytest.mark.parametrize("is_treated", [lambda x: x > 0, lambda x: np.abs(x) > 0.67], ids=["plain", "hidden"])
def test_all_estimates_are_withheld_without_overlap(is_treated):
    rng, x = generate_covariates(400)
    results = score_methods(x, is_treated(x[:, 0]).astype(int), 2 * np.abs(x[:, 0]) + rng.normal(size=400))
    withheld_keys = ["rank", "mean", "low", "high", "gain", "gain_low", "qini", "beats_single_arm"]
    for row in build_boards(results)[0].to_dicts():
        assert [row[name] for name in withheld_keys] == [None] * len(withheld_keys)
        assert (row["personalising"], row["withheld"][:10]) == ("withheld", "no overlap")
    assert re.search(r"Withheld for constant.*, ridge \(no overlap", repr(results))
    assert "*" not in repr(results)


def test_only_methods_that_violate_positivity_are_withheld():
    rng, x = generate_covariates(900)
    t = np.where(x[:, 0] > 0, rng.integers(3, size=900), rng.integers(2, size=900))
    y = np.where(t == 2, 3 * x[:, 0], 0) + rng.normal(0, 0.3, 900)
    rows = index_leaderboard(score_methods(x, t, y))
    assert np.isnan(rows["mean"]["constant"])
    assert rows.low["ridge"] < 3 / np.sqrt(2 * np.pi) < rows.high["ridge"]


def test_arm_without_events_has_no_significant_gain_and_no_negative_risk():
    _, x = generate_covariates(1000)
    rows = index_leaderboard(
        score_methods(x, (np.arange(1000) < 100).astype(int), np.arange(1000) >= 982, maximize=False)
    )
    assert (rows.low == 0).all()
    assert (rows["mean"] >= 0).all()
    assert (rows.high > 0.02).all()
    assert (rows.gain_over_practice_low < 0).all()


def test_interval_width_reflects_a_small_treated_arm():
    rng, x = generate_covariates(2000)
    t = (np.arange(2000) < 15).astype(int)
    row = index_leaderboard(score_methods(x, t, x[:, 0] + 5 * t + rng.normal(size=2000))).loc["constant"]
    assert row.low < 5 < row.high
    assert (row.high - row.low) / 2 == pytest.approx(2.2 / np.sqrt(12), rel=0.35)


@pytest.mark.slow
def test_cluster_trial_scores_match_known_propensities():
    rng, x = generate_covariates(400)
    schools = np.arange(400) // 10
    x, t, y = x[schools], schools % 2, rng.normal(0, 0.5, 40)[schools] + rng.normal(size=400)
    estimated, known = (
        index_leaderboard(score_methods(x, t, y, clusters=schools, propensity=propensities)).loc["constant"]
        for propensities in (None, np.full((400, 2), 0.5))
    )
    assert (estimated.low, estimated.high) == pytest.approx((known.low, known.high), abs=0.1)
    assert estimated.low < 0 < estimated.high


def test_held_out_outcomes_do_not_leak_into_nuisance_models_or_tuning():
    rng, x = generate_covariates(100)
    draw = Study(pd.DataFrame(x), np.arange(100) % 2, rng.normal(size=100), [0, 1]).build_fold(2)
    scorer = DiscreteArmsScorer(draw)
    shifted_test = DiscreteArmsScorer(replace(draw, test=replace(draw.test, y=draw.test.y + 9)))
    shifted_later = DiscreteArmsScorer(replace(draw, later_rows=replace(draw.later_rows, y=draw.later_rows.y + 9)))
    assert np.array_equal(scorer.test_nuisance.outcomes, shifted_test.test_nuisance.outcomes)
    assert np.array_equal(scorer.validation_nuisance.outcomes, shifted_later.validation_nuisance.outcomes)
    assert not np.allclose(scorer.test_nuisance.outcomes, shifted_later.test_nuisance.outcomes)


def test_released_row_level_records_get_cluster_robust_intervals():
    values = np.random.default_rng(0).normal(size=200)
    replicated_rows = {"value_dr": np.repeat(values, 3).tolist(), "cluster": np.repeat(range(200), 3).tolist()}
    estimate = HeldOutScores([make_record("a", 1, 0, ranked_by="value_dr", rows=replicated_rows)]).estimate_mean(
        "value_dr"
    )
    assert estimate.high == pytest.approx(values.mean() + 1.972 * values.std(ddof=1) / np.sqrt(200), rel=0.01)


def test_tied_methods_keep_stars_when_one_arm_has_no_events():
    batches = {"size": [10] * 50}
    event_free = make_record(
        "event_free", 1, 0.0, ranked_by="value_dr", maximize=False, rows={"value_dr": [0.0] * 50, **batches}
    )
    events = {"value_dr": [0.2] * 4 + [0.0] * 46, **batches}
    for jump, stars in [(0.0, [True, False]), (2.0, [True, True])]:
        with_events = replace(event_free, method="with_events", rows=events, diagnostics={"jump_value_dr": jump})
        assert [row.is_possible_best for row in build_boards([event_free, with_events])[0].rows] == stars
