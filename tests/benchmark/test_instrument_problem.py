"""The instrument setting on the board: its scorer, its conformance checks and its templates."""

import runpy
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from string import Template
from types import SimpleNamespace

import numpy as np
import pytest
from in_process import patch_workers
from instrument_tables import COLUMNS, generate_sample, generate_table

import ctbench
from ctbench.contracts import Model
from ctbench.methods.two_stage_least_squares import TwoStageLeastSquares
from ctbench.problems import find_problem
from ctbench.problems.checks import NotApplicable, Violation
from ctbench.problems.instrument.checks import InstrumentDatasetChecks, InstrumentMethodChecks


@dataclass
class FixedEffect(ctbench.InstrumentMethod):
    effect: float = 0.0

    def fit(self, train, validation, seed):
        pass

    def predict_effects(self, x):
        return np.full((len(x), 1), self.effect)


def build_draw(row_count=1000, young_effect=2.0, old_effect=-1.0):
    sample = generate_sample(row_count, young_effect=young_effect, old_effect=old_effect)
    control, effects = 0.05 * sample.x[:, 0], np.where(sample.x[:, 0] < 45, young_effect, old_effect)
    return ctbench.Draw.split(sample, np.column_stack([control, control + effects]), np.random.default_rng(0))


def build_scorer(draw):
    problem = find_problem(type(draw.train))
    return problem.build_scorer(draw, problem.get_default_metric(draw))


def test_metrics_of_a_constant_prediction_have_their_closed_forms():
    draw = build_draw(200)
    young_share = np.mean(draw.test.x[:, 0] < 45)
    assert build_scorer(draw).score(Model.fit(FixedEffect(1.0), draw.train)).metrics == pytest.approx({
        "complier_rmse": np.sqrt(young_share + 4 * (1 - young_share)),
        "complier_average_error": abs(3 * young_share - 2),
        "complier_regret": 1 - young_share,
    })  # fmt: skip


def test_logging_policy_is_scored_by_the_treatments_taken():
    draw = build_draw(200)
    losses = np.where(draw.test.x[:, 0] < 45, 2 * (1 - draw.test.t), draw.test.t)
    assert build_scorer(draw).score_logging_policy().metrics == pytest.approx({"complier_regret": losses.mean()})


def test_losses_select_the_true_effect_and_not_the_confounded_one():
    draw = build_draw(4000, young_effect=-0.6, old_effect=-0.6)
    confounded = draw.train.y[draw.train.t == 1].mean() - draw.train.y[draw.train.t == 0].mean()
    assert confounded > 0.2
    models = {trial: Model.fit(FixedEffect(effect), draw.train) for trial, effect in enumerate([confounded, -0.6])}
    expected = {"best": 0, "defaults": confounded + 0.6, "complier-loss": 0, "offer-policy": 0}
    assert build_scorer(draw).compute_hindsight(models) == pytest.approx(expected)


def test_held_out_scores_estimate_the_gain_of_the_offer_after_the_cost_of_uptake():
    draw = build_draw(6000, old_effect=2.0)
    parts = (replace(rows, costs=(0.0, 0.5)) for rows in (draw.train, draw.validation, draw.test))
    scorer = build_scorer(draw := ctbench.Draw(*parts))
    model = Model.fit(FixedEffect(2.0), draw.train)
    scores, columns = scorer.score(model), scorer.collect_predictions(model)["test"]
    assert scores.metrics["offer_gain"] == pytest.approx(0.683 * 1.5, abs=0.15)
    assert scores.metrics["complier_loss"] * draw.test.y.var() == pytest.approx(-0.683 * 4, abs=0.6)
    assert scorer.score_logging_policy().metrics["offer_gain"] == pytest.approx(0.683 * 1.5 / 2, abs=0.15)
    assert scorer.compute_traits()["compliers"] == pytest.approx(0.683, abs=0.05)
    assert np.average(scores.rows["offer_gain"], weights=scores.rows["size"]) == pytest.approx(
        (columns["offer_score"] - 0.5 * columns["first_stage_score"]).mean(), abs=1e-3
    )


@pytest.mark.slow
@patch_workers()
def test_run_on_a_table_ranks_by_the_held_out_loss_and_skips_other_settings():
    methods = ["two_stage_least_squares", "zero", "ridge"]
    table = generate_table(400, young_effect=3.0, old_effect=-3.0)
    results = ctbench.run(methods, data=table, trials=0, jobs=1, progress=False, **COLUMNS)
    assert results.leaderboard()[["method", "metric"]].to_numpy().tolist() == [
        [method, "complier_loss"] for method in methods[:2]
    ]


def list_failed_checks(checks_class, plugin):
    checks, failures = checks_class(SimpleNamespace(build=plugin)), set()
    for check in checks_class.list_checks():
        try:
            check(checks)
        except Violation:
            failures.add(check.__name__.removeprefix("check_"))
        except NotApplicable:
            pass
    return failures


def load_template(kind):
    template = Template(files("ctbench").joinpath(f"templates/instrument_{kind}.txt").read_text(encoding="utf-8"))
    Path("mine.py").write_text(template.substitute(path="mine.py", class_name="Mine", name="mine"), encoding="utf-8")
    return runpy.run_path("mine.py")["Mine"]


def test_templates_pass_the_checks():
    assert list_failed_checks(InstrumentMethodChecks, load_template("method")) == set()
    assert list_failed_checks(InstrumentDatasetChecks, load_template("dataset")) == set()


def overwrite_instrument(train):
    rows = train.take(np.arange(len(train)))
    train.instrument[:] = 0
    return rows


def require_uptake_at_both_levels(train):
    assert train.t[train.instrument == 0].any()
    return train


def require_first_stage(train):
    assert train.t[train.instrument == 1].mean() > train.t[train.instrument == 0].mean()
    return train


@pytest.mark.parametrize(
    ("damage_rows", "expected_failure"),
    [
        (lambda train: replace(train, instrument=train.t), "hidden_confounding"),
        (lambda train: replace(train, t=train.instrument), "planted_effect"),
        (lambda train: replace(train, x=0 * train.x), "confounded_instrument"),
        (lambda train: replace(train, y=train.reward), "direction"),
        (overwrite_instrument, "inputs_unchanged"),
        (require_uptake_at_both_levels, "one_sided"),
        (require_first_stage, "no_first_stage"),
    ],
)
def test_broken_method_fails_its_check(damage_rows, expected_failure):
    @dataclass
    class Broken(TwoStageLeastSquares):
        def fit(self, train, validation, seed):
            super().fit(damage_rows(train), validation, seed)

    assert expected_failure in list_failed_checks(InstrumentMethodChecks, Broken)


@pytest.mark.parametrize(
    ("damage_rows", "expected_failure"),
    [
        (lambda rows: replace(rows, instrument=1 - rows.instrument), "instrument"),
        (lambda rows: replace(rows, y=rows.y + rows.instrument), "truth"),
        (lambda rows: replace(rows, y=rows.y + rows.t * np.where(rows.x[:, 0] < 45, -1.5, 1.5)), "truth"),
        (lambda rows: replace(rows, instrument_propensity=np.full(len(rows), 0.3)), "propensities"),
    ],
)
def test_broken_dataset_fails_only_its_check(damage_rows, expected_failure):
    class Broken(ctbench.Dataset):
        def draw(self, number):
            draw = build_draw(600)
            return ctbench.Draw(*map(damage_rows, (draw.train, draw.validation, draw.test)), draw.truth)

    assert list_failed_checks(InstrumentDatasetChecks, Broken) == {expected_failure}
