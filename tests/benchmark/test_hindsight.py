from functools import partial
from pathlib import Path

import numpy as np
import pytest

import ctbench
from ctbench.leaderboard.presentation.board_tables import build_hindsight_tables
from ctbench.leaderboard.ranking import build_boards
from ctbench.runner.compute import compute_block
from ctbench.runner.plan import make_plan
from ctbench.runner.requests import Request
from ctbench.store import Store
from support import make_record, write_plugin

DATASET = "synthetic:n=400"
SLOPE_BODY = """
early_stopping = True
search_space = {"slope": FloatDistribution(-1, 1)}
slope: float = 2.0
def predict_outcomes(self, x): return self.means + self.slope * x[:, :2]
"""


def compute_records(method, **settings):
    blocks = make_plan([Request([method], [DATASET], draws=3, **settings)], timeout=60).blocks
    return [result for block in blocks for result in compute_block(block, "cpu", lambda fit_count, grace_seconds: None)]


@pytest.mark.slow
def test_hindsight_changes_no_score_and_agrees_with_real_tuning():
    """The method keeps its trial's model, and the first six trials are the same under every loss."""
    method = write_plugin("sloped", body=SLOPE_BODY, imports="from optuna.distributions import FloatDistribution")
    default_loss = compute_records(method, trials=6)
    factual, defaults = compute_records(method, trials=6, tune_on="factual"), compute_records(method, trials=0)
    with Store(Path("ctbench.db"), write=True) as store:
        store.add_records(default_loss)  # they lack the diagnostics, so the run must not reuse them
    run_with_hindsight = partial(ctbench.run, method, DATASET, draws=3, trials=6, jobs=1, hindsight=True)
    with_hindsight = run_with_hindsight().records
    assert [result.metrics for result in with_hindsight] == [result.metrics for result in default_loss]
    assert [result.hindsight_scores for result in default_loss] == [{}] * 3
    assert with_hindsight[0].provenance["command"].endswith("--hindsight")
    for name, records in {"shrunk-dr-loss": default_loss, "factual": factual, "defaults": defaults}.items():
        assert [result.hindsight_scores[name] for result in with_hindsight] == pytest.approx(
            [result.metrics["pehe"] for result in records]
        )
    assert all(result.hindsight_scores["best"] == min(result.hindsight_scores.values()) for result in with_hindsight)
    assert any(result.hindsight_scores["best"] < result.hindsight_scores["defaults"] for result in with_hindsight)
    assert run_with_hindsight().records == with_hindsight


def test_hindsight_tables_average_each_loss_over_the_methods_that_it_scores():
    def build_records(method, **scores):
        diagnostics = [{f"hindsight_{name}": pair[draw] for name, pair in scores.items()} for draw in (0, 1)]
        return [
            make_record(method, draw + 1, 0.5, ranked_by="accuracy", diagnostics=diagnostics[draw]) for draw in (0, 1)
        ]

    records = build_records("a", best=[0.9, 0.8], defaults=[0.7, 0.7], policy=[0.9, 0.7], factual=[0.8, 0.8])
    records += build_records("b", best=[0.6, 0.6], defaults=[0.5, 0.6], policy=[0.3, 0.6]) + build_records("untuned")
    by_loss, by_method = build_hindsight_tables(build_boards(records)[0])
    assert np.array(by_loss.rows)[:, [0, 1, 2, 4]].tolist() == [
        ["policy", "2", "10.0%", "10.0%"],
        ["factual", "1", "5.0%", "15.0%"],
    ]
    assert by_method.rows == [["a", "15.0%", "5.0%", "5.0%"], ["b", "5.0%", "15.0%", "–"]]
