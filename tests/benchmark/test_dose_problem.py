"""The continuous-dose setting: its metrics, tuning losses, scorer, conformance checks and templates."""

from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from in_process import patch_workers, run_in_process

import ctbench
from ctbench.contracts import DoseMethod, DoseSample, Draw, Model, Prediction
from ctbench.contracts.model import compute_effects
from ctbench.problems import find_problem
from ctbench.problems.checks import NotApplicable, Violation
from ctbench.problems.dose.losses import LOSSES
from ctbench.problems.dose.metrics import compute_curve_metrics, compute_dose_metrics
from ctbench.problems.dose.scorer import DoseScorer
from ctbench.registry import DATASET, METHOD, resolve_specs

GRID = np.linspace(0, 2, 41)


def compute_truth(x, dose):
    return 2 * x[:, :1] - 2 * (dose - 1 - 0.3 * x[:, 1:2]) ** 2


def simulate_confounded_draw(row_count=1500, seed=0, **fields):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1.5, 1.5, (row_count, 3))
    dose = 1 + 0.25 * x[:, :1] + 0.5 * rng.standard_normal((row_count, 1))
    y = compute_truth(x, dose)[:, 0] + 0.5 * rng.standard_normal(row_count)
    return Draw.split(DoseSample.from_doses(x, dose[:, 0], y, GRID, **fields), compute_truth(x, GRID), rng, test=0.5)


@dataclass
class ShiftedTruth(DoseMethod):
    """Predicts the true curves, moved along the doses by `shift`."""

    shift: float = 0.0

    def fit(self, train, validation, seed):
        pass

    def predict_outcomes(self, x):
        return compute_truth(x, GRID - self.shift)


@pytest.fixture(scope="module")
def scorer():
    return DoseScorer(simulate_confounded_draw(), "rmise")


def make_rows(doses, grid, **fields):
    return DoseSample.from_doses(
        np.zeros((len(doses), 1)), np.array(doses, float), np.zeros(len(doses)), grid, **fields
    )


def test_rmise_integrates_over_the_doses_of_an_uneven_grid():
    grid = np.linspace(0, 1, 200) ** 3
    metrics = compute_curve_metrics(np.array([grid, -grid]), np.zeros((2, 200)), make_rows([0.2, 0.9], grid))
    assert metrics == pytest.approx({"rmise": np.sqrt(1 / 3), "curve_error": 0}, abs=1e-4)


def test_curve_error_is_weighted_by_the_doses_within_the_grid():
    rows = make_rows([0.5, 0.5, 2, 7], GRID, weights=np.array([1.0, 2, 1, 5]))
    metrics = compute_curve_metrics(np.tile(GRID, (4, 1)), np.zeros((4, 41)), rows)
    assert metrics["curve_error"] == pytest.approx(np.sqrt((3 * 0.5**2 + 2**2) / 4))


@given(st.integers(0, 1000), st.booleans())
def test_regret_is_the_distance_of_the_value_from_the_best(seed, maximize):
    rng = np.random.default_rng(seed)
    curves, rows = rng.normal(size=(5, 41)), make_rows(rng.random(5), GRID, maximize=maximize)
    metrics = compute_dose_metrics(curves[range(5), rng.integers(41, size=5)], curves, rows)
    best_value = np.mean([max(curve) if maximize else min(curve) for curve in curves])
    assert metrics["dose_regret"] == pytest.approx(abs(best_value - metrics["value"]))


def test_true_metrics_match_their_closed_forms(scorer):
    metrics = scorer.score(Model.fit(ShiftedTruth(0.3), scorer.draw.train)).metrics
    assert metrics["dose_regret"] == pytest.approx(2 * 0.3**2, rel=0.01)
    # The error is 1.2 (a − the best dose) − 0.18, where a has variance 1 / 3 and the best dose 0.0675.
    assert metrics["rmise"] == pytest.approx(np.sqrt(1.2**2 * (1 / 3 + 0.0675) + 0.18**2), rel=0.02)


def test_logging_is_scored_at_the_doses_received(scorer):
    test = scorer.draw.test
    expected = np.mean(2 * (test.dose.clip(0, 2) - 1 - 0.3 * test.x[:, 1]) ** 2)
    assert scorer.score_logging_policy().metrics["dose_regret"] == pytest.approx(expected, abs=0.005)


def test_traits_describe_noise_and_overlap_and_count_no_arms(scorer):
    # Normal densities whose means differ by 0.25 x and whose sd is about 0.5 share 86% on average.
    expected = {"rows": 750, "covariates": 3, "noise": 0.5 / scorer.draw.test.y.std(), "overlap": 0.86}
    assert scorer.compute_traits() == pytest.approx(expected, abs=0.04)


def test_every_loss_selects_the_true_curves_in_hindsight(scorer):
    models = {trial: Model.fit(ShiftedTruth(shift), scorer.draw.train) for trial, shift in enumerate([0.6, 0, -0.6])}
    scores = scorer.compute_hindsight(models)
    assert scores.pop("defaults") > 1
    assert scores == dict.fromkeys(["best", *LOSSES], 0)


def test_factual_loss_ignores_doses_outside_the_grid():
    nuisance = SimpleNamespace(sample=make_rows([0.125, 3], GRID))
    curves = np.tile(GRID, (2, 1))
    losses = LOSSES["dose-factual"].compute_row_losses(Prediction(curves, compute_effects(curves), curves), nuisance)
    assert losses == pytest.approx([0.125**2, 0])


@pytest.mark.slow
@pytest.mark.parametrize("sign", [1, -1])
def test_held_out_scores_estimate_the_true_ones(sign):
    draw = simulate_confounded_draw(3000, maximize=sign > 0)
    parts = (replace(rows, y=sign * rows.y) for rows in (draw.train, draw.validation, draw.test))
    held_out = DoseScorer(Draw(*parts))
    for shift in (0, 0.4):
        model = Model.fit(ShiftedTruth(shift), draw.train)
        policy = np.eye(41)[model.method.predict_outcomes(draw.test.x).argmax(axis=1)]
        scores = held_out.score(SimpleNamespace(predict=lambda x, weights, policy=policy: Prediction(policy)))
        true_value = (policy * draw.truth.test).sum(axis=1).mean()
        assert scores.metrics["value_dr"] == pytest.approx(sign * true_value, abs=0.06)
        assert scores.metrics["gain"] == pytest.approx(2 * 0.0675 - 2 * shift**2, abs=0.06)
        assert scores.metrics["gain_over_practice"] == pytest.approx(true_value - draw.test.y.mean(), abs=0.06)
        assert np.average(scores.rows["gain"], weights=scores.rows["size"]) == pytest.approx(
            scores.metrics["gain"], abs=1e-3
        )


@pytest.mark.slow
@patch_workers()
def test_table_is_ranked_by_held_out_value():
    rows = simulate_confounded_draw().test
    table = pd.DataFrame(rows.x, columns=list("abc")).assign(mg=rows.dose, score=rows.y)
    methods = ["dose_unadjusted", "dose_q_learning", "logging"]
    options = {"treatment": "mg", "outcome": "score", "dose": True, "covariates": "all"}
    results = ctbench.run(methods, data=table, trials=0, jobs=1, predictions="rows.csv", progress=False, **options)
    values = pd.Series([record.metrics["value_dr"] for record in results], [record.method for record in results])
    assert values.groupby(level=0).mean().idxmax() == "dose_q_learning"
    assert set(values.index) == set(methods)
    predictions = pd.read_csv("rows.csv")
    assert predictions.dose.to_numpy() == pytest.approx(table.mg[predictions.row - 1])


@pytest.mark.slow
def test_families_join_one_overall_board_and_write_predictions():
    arguments = "-m dose_unadjusted -m dose_q_learning -d zhu:design=steep -d vcnet:design=simulated"
    run_in_process(f"run {arguments} --draws 3 --trials 0 --jobs 1 --predictions rows.csv")
    assert "doses" in run_in_process("leaderboard --overall").stdout
    rows = pd.read_csv("rows.csv").query("dataset.str.startswith('zhu') and method == 'dose_unadjusted'")
    best_columns = rows.filter(regex="^outcome_").idxmax(axis=1).str.removeprefix("outcome_").astype(float)
    assert rows.recommended_dose.to_numpy() == pytest.approx(best_columns)
    assert rows["true_outcome_0.5"].between(-2.5, 0).all()


def find_first_failure(kind, *replacements):
    """Return the title of the first check that the template fails after the `replacements`, or None."""
    run_in_process(f"new {kind.label} plugin --setting dose")
    source = Path("plugin.py").read_text()
    for old, new in replacements:
        assert old in source
        source = source.replace(old, new)
    Path("plugin.py").write_text(source)
    problem = find_problem(DoseSample)
    checks_class = resolve_name(problem.method_checks if kind == METHOD else problem.dataset_checks)
    checks = checks_class(resolve_specs("./plugin.py", kind)[0])
    for check in checks_class.list_checks():
        try:
            check(checks)
        except NotApplicable:
            pass
        except Violation:
            return check.__doc__
    return None


FIT, FEATURES = "        self.model = Ridge", "(x - self.x_mean) / self.x_scale"
POLICY_HOOK = "def predict_policy(self, x): return np.eye(len(self.grid))[self.predict_outcomes(x).argmax(axis=1)]"
FAULTY_METHODS = {
    "unseeded": ("same seed", (", train.y)", ", train.y + np.random.normal(0, 0.1, len(train)))")),
    "mutates_doses": ("unchanged", (FIT, f"        train.dose[0] += 1\n{FIT}")),
    "mutates_grid": ("unchanged", (FIT, f"        train.grid[0] += 0.1\n{FIT}")),
    "batch_dependent": ("rows beside", ("x - self.x_mean", "x - x.mean(axis=0)")),
    "reversed_grid": ("planted", ("in self.grid)", "in self.grid[::-1])")),
    "always_maximizes": ("less is better", ("    def build_features", f"    {POLICY_HOOK}\n    def build_features")),
    "spurious_slope": ("flat", (", train.y)", ", train.y + (train.y.std() < 1.4) * train.dose / 30)")),
    "unadjusted": ("Confounding", (FEATURES, "0 * x")),
    "assumes_even_grid": ("evenly", ("in self.grid)", "in np.linspace(*self.grid[[0, -1]], len(self.grid)))")),
    "assumes_distinct_doses": ("Five doses", (FIT, f"        assert len(set(train.dose)) > 10\n{FIT}")),
    "predicts_logits": ("0/1", (", train.y)", ", train.y * (4 if train.outcome_kind == 'binary' else 1))")),
    "uses_constant_column": ("constant", ("predict(features)", "predict(features) + 0.01 * x[:, -1]")),
    "unscaled_covariates": ("Units", (FEATURES, "(x - self.x_mean) / np.where(np.isinf(self.x_scale), np.inf, 1)")),
    "unscaled_dose": ("dose's unit", ("train.dose.std()", "15")),
}
FAULTY_DATASETS = {
    "shifted_truth": ("truth agrees", ("in grid])", "in grid + 1])")),
    "narrow_grid": ("one grid", ("linspace(0.5, 9.5,", "linspace(4.5, 5.5,")),
    "wide_grid": ("one grid", ("linspace(0.5, 9.5,", "linspace(0.5, 20,")),
}


@pytest.mark.parametrize("kind", [METHOD, DATASET], ids=["method", "dataset"])
def test_template_passes_the_checks_of_the_setting(kind):
    assert find_first_failure(kind) is None


@pytest.mark.parametrize("name", [*FAULTY_METHODS, *FAULTY_DATASETS])
def test_faulty_plugin_first_fails_the_expected_check(name):
    title, replacement = (FAULTY_METHODS | FAULTY_DATASETS)[name]
    assert title in find_first_failure(METHOD if name in FAULTY_METHODS else DATASET, replacement)
