"""The untuned baselines, against direct calls of scikit-learn."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor

import ctbench
from ctbench.contracts import Model
from ctbench.methods.lr import LR

DRAW = ctbench.load("ihdp", 3)
TRAIN = DRAW.train.join(DRAW.validation)
SCALE = np.append(TRAIN.x[:, :6].std(axis=0), np.ones(19))
TRAIN_X, TEST_X = ((x - TRAIN.x.mean(axis=0)) / SCALE for x in (TRAIN.x, DRAW.test.x))


def predict_per_arm_effects(estimator):
    control, treated = (
        estimator.fit(TRAIN_X[TRAIN.t == arm], TRAIN.y[TRAIN.t == arm]).predict(TEST_X) for arm in (0, 1)
    )
    return treated - control


REFERENCE_EFFECTS = {
    "constant": lambda: TRAIN.y[TRAIN.t == 1].mean() - TRAIN.y[TRAIN.t == 0].mean(),
    "ridge": lambda: predict_per_arm_effects(Ridge(3)),
    "knn": lambda: predict_per_arm_effects(KNeighborsRegressor(15)),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    store = tmp_path_factory.mktemp("wrappers") / "results.db"
    return ctbench.run([*REFERENCE_EFFECTS, "lr"], "ihdp", draws="3-3", trials=0, jobs=1, store=store)


@pytest.mark.slow
def test_untuned_wrappers_match_direct_calls(results):
    true_effects = DRAW.truth.test[:, 1] - DRAW.truth.test[:, 0]
    expected = {
        name: np.sqrt(np.mean((predict_effects() - true_effects) ** 2))
        for name, predict_effects in REFERENCE_EFFECTS.items()
    }
    assert {record.method: record.metrics["pehe"] for record in results} == pytest.approx(expected, rel=1e-5)


def test_lr_is_a_logistic_regression_on_a_binary_outcome():
    success = TRAIN.y > np.median(TRAIN.y)
    outcomes = Model.fit(LR(), ctbench.Sample(TRAIN.x, TRAIN.t, success, 2)).predict(DRAW.test.x).outcomes[:, 0]
    expected = LogisticRegression().fit(TRAIN_X[TRAIN.t == 0], success[TRAIN.t == 0]).predict_proba(TEST_X)[:, 1]
    assert outcomes == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
def test_lr_equals_ridge_on_continuous_outcome_and_is_skipped_beside_it(results):
    assert sorted(record.method for record in results) == ["constant", "knn", "ridge"]
    lr, ridge = (ctbench.fit(spec, TRAIN.x, TRAIN.t, TRAIN.y, trials=0) for spec in ("lr:penalty=3", "ridge"))
    assert lr.predict_effects(TRAIN.x) == pytest.approx(ridge.predict_effects(TRAIN.x))
