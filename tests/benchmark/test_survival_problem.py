"""The censored survival setting on the board: its scores, its conformance checks and its templates."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from in_process import run_in_process

import ctbench
from ctbench.contracts import Model
from ctbench.datasets.xu import Xu
from ctbench.methods.adapters.commands import DRIVER_DIRECTORY
from ctbench.methods.boosted_hazards import BoostedHazards
from ctbench.methods.constant import Constant
from ctbench.methods.cox_s_learner import CoxSLearner
from ctbench.methods.cox_t_learner import CoxTLearner
from ctbench.problems import METRICS, find_problem
from ctbench.problems.checks import NotApplicable, Violation
from ctbench.problems.discrete_arms import DiscreteArms
from ctbench.problems.survival.checks import DatasetChecks, MethodChecks

PROBLEM = find_problem(ctbench.SurvivalSample)


@pytest.fixture(scope="module")
def draw():
    return Xu(design="linear_1_linear_1", n=400, test_rows=100, treated_share=0.5).draw(1)


def list_failures(checks_class, build, names=None):
    checks, failures = checks_class(SimpleNamespace(build=build)), []
    for check in checks_class.list_checks():
        try:
            if names is None or check.__name__ in names:
                check(checks)
        except Violation:
            failures.append(check.__name__)
        except NotApplicable:
            pass
    return failures


def test_scores_against_the_truth_have_their_own_keys_and_board(draw):
    model = Model.fit(Constant(), draw.train)
    scorer = PROBLEM.build_scorer(draw, PROBLEM.get_default_metric(draw))
    scores, prediction = scorer.score(model).metrics, model.predict(draw.test.x)
    errors = prediction.effects[:, 0] - np.diff(draw.truth.test)[:, 0]
    regret = draw.truth.test.max(axis=1) - draw.truth.test[np.arange(100), prediction.recommended_arms]
    assert PROBLEM.get_default_metric(draw) == "survival_rmse"
    assert scores["survival_rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert scores["survival_ate_error"] == pytest.approx(abs(errors.mean()))
    assert scores["survival_regret"] == pytest.approx(regret.mean())
    assert {METRICS[key].setting_ranking for key in scores} == {"survival"}
    assert scorer.compute_hindsight({0: model})["best"] == scores["survival_rmse"]
    rows = draw.train.join(draw.validation)
    assert scorer.compute_traits()["censored"] == pytest.approx(np.mean(~rows.event & (rows.time < 0.2)))


def test_real_data_is_scored_exactly_as_discrete_arms(draw):
    real, model = replace(draw, truth=None), Model.fit(Constant(), draw.train)
    scorer, expected = (problem.build_scorer(real, "value_dr") for problem in (PROBLEM, DiscreteArms()))
    assert scorer.score(model) == expected.score(model)
    assert scorer.compute_traits() == expected.compute_traits()


def break_method(change_rows):
    """Return Cox's T-learner, fitted on `change_rows(train)`."""

    @dataclass
    class Broken(CoxTLearner):
        def fit(self, train, validation, seed):
            super().fit(change_rows(train), validation, seed)

    return Broken


def truncate_in_place(rows):
    np.minimum(rows.time, 20, out=rows.time)
    return rows


BROKEN_METHODS = {
    "censoring as events": ("check_censoring", lambda rows: replace(rows, event=np.ones(len(rows)))),
    "censored rows dropped": ("check_censoring", lambda rows: rows.take(rows.event)),
    "censored rows survive": ("check_censoring", lambda rows: replace(rows, time=np.where(rows.event, rows.time, 99))),
    "target ignored": ("check_survival_target", lambda rows: replace(rows, target="rmst")),
    "horizon ignored": ("check_planted_effect", lambda rows: replace(rows, horizon=rows.time.max())),
    "covariates ignored": ("check_confounding", lambda rows: replace(rows, x=0 * rows.x)),
    "times changed": ("check_times_unchanged", truncate_in_place),
    "fixed time unit": ("check_units", lambda rows: replace(rows, time=np.minimum(rows.time, 100))),
}


@pytest.mark.parametrize(("check_name", "change_rows"), BROKEN_METHODS.values(), ids=BROKEN_METHODS)
def test_broken_method_fails_its_check(check_name, change_rows):
    assert list_failures(MethodChecks, break_method(change_rows), [check_name]) == [check_name]


@pytest.mark.slow
@pytest.mark.parametrize("method", [CoxSLearner, CoxTLearner, BoostedHazards])
def test_built_in_method_conforms(method):
    assert list_failures(MethodChecks, method) == []


def change_parts(draw, change_rows):
    return replace(draw, **{part: change_rows(getattr(draw, part)) for part in ("train", "validation", "test")})


BROKEN_DRAWS = {
    "check_target": lambda draw: replace(draw, test=replace(draw.test, horizon=0.1)),
    "check_follow_up": lambda draw: change_parts(draw, lambda rows: replace(rows, horizon=5.0)),
    "check_pseudo_outcomes": lambda draw: change_parts(draw, lambda rows: replace(rows, y=1.0 * (rows.time > 0.2))),
    "check_truth": lambda draw: replace(draw, truth=replace(draw.truth, train=0.2 * draw.truth.train)),
}


@pytest.mark.parametrize("check_name", BROKEN_DRAWS)
def test_broken_dataset_fails_its_check(check_name, draw):
    for data, expected in ((draw, []), (BROKEN_DRAWS[check_name](draw), [check_name])):
        dataset = SimpleNamespace(draw=lambda number, data=data: data)
        assert list_failures(DatasetChecks, lambda dataset=dataset: dataset, [check_name]) == expected


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["method", "dataset"])
def test_template_conforms(kind):
    run_in_process(f"new {kind} my_{kind} --setting survival")
    assert "All checks passed" in run_in_process(f"check my_{kind}.py").stdout


SCRIPT = """
import numpy as np

def fit(train, validation, parameters, seed):
    return {expression}

def predict_outcomes(model, x):
    return np.tile(np.array(model, float), (len(x), 1))
"""
X, T, VALUES = np.zeros((4, 1)), np.arange(4) % 2, np.array([1.0, 2.0, 4.0, 8.0])
SETTING_CASES = {
    "survival": (
        ctbench.SurvivalSample(X, T, VALUES, 2, time=VALUES, event=T, horizon=3.5, target="survival"),
        "train.time[train.event].sum(), train.horizon * (train.target == 'survival')",
        [10, 3.5],
    ),
    "dose": (ctbench.DoseSample.from_doses(X, VALUES, VALUES, [2, 7]), "train.dose.sum() + train.grid", [17, 22]),
    "instrument": (
        ctbench.InstrumentSample(X, T, VALUES, 2, instrument=1 - T),
        "train.y[train.instrument].sum(), train.instrument_propensity is None",
        [6, 1],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("setting", SETTING_CASES)
def test_script_receives_the_fields_of_its_setting(setting):
    """The script runs under ctbench's Python driver, in this interpreter's environment."""
    sample, expression, expected = SETTING_CASES[setting]
    Path("script.py").write_text(SCRIPT.format(expression=expression))
    command = [sys.executable, str(DRIVER_DIRECTORY / "driver.py")]
    method = ctbench.from_command(Path("script.py").absolute(), predicts="outcomes", command=command, setting=setting)
    assert method.sample_type is type(sample)
    assert Model.fit(method(), sample).predict(X).outcomes[0].tolist() == expected
