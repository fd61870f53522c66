"""Model files of format 1, which held stochtree's forests, compared with stochtree's predictions."""

import copyreg
import json
import pickle
import sys
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from stochtree import BARTModel, BCFModel, OutcomeModel

import ctbench
from ctbench.contracts import Scaler
from ctbench.methods.bart import BART
from ctbench.methods.bcf import BCF
from ctbench.registry.discovery import find_stored_class
from ctbench.store.models.migrations import migrate_graph
from ctbench.store.models.pickles import parse_pickle
from ctbench.store.models.restoring import restore_objects
from support import ROOT, make_patient_table

MODEL_DIRECTORY = ROOT / "tests/stored/models-1"
RNG = np.random.default_rng(0)
X = np.column_stack([RNG.normal(size=300), RNG.integers(2, size=300), RNG.integers(5, size=300)])
Y = 50 + 10 * np.sin(3 * X[:, 0]) * X[:, 1] + 3 * X[:, 2] + RNG.normal(size=300)
TEST_X = np.vstack([X, RNG.normal(1, 2, (900, 3))])  # the training values lie exactly on the cut points


@pytest.fixture
def format1_loader(monkeypatch):
    """A function that pickles a method's attributes as format 1 did, and returns the migrated method."""

    def _restore(model_class, text): ...

    module = ModuleType("ctbench.methods.trees.pickling")
    module._restore, _restore.__module__, _restore.__qualname__ = _restore, module.__name__, "_restore"
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for cls in (BARTModel, BCFModel):
        monkeypatch.setitem(copyreg.dispatch_table, cls, lambda model: (_restore, (type(model), model.to_json())))

    def load_method(method_class, **attributes):
        method = object.__new__(method_class)
        vars(method).update(attributes)
        graph = migrate_graph(parse_pickle(pickle.dumps(method)), format_version=1)
        return restore_objects(graph, find_stored_class, trust_code=False)

    return load_method


@pytest.mark.parametrize("is_binary", [False, True])
def test_migrated_bart_matches_stochtree_predictions(format1_loader, is_binary):
    model, small_arm_draws = BARTModel(), np.array([0.1, 0.2, 0.3])
    link = OutcomeModel("binary", "probit") if is_binary else OutcomeModel("continuous", "identity")
    model.sample(
        X,
        1.0 * (Y > 58) if is_binary else Y,
        num_mcmc=3,
        general_params={"random_seed": 0, "outcome_model": link, "sample_sigma2_global": not is_binary},
        mean_forest_params={"num_trees": 4, "beta": 0.5, "min_samples_leaf": 2},
    )
    draws = format1_loader(BART, samples=3, binary=is_binary, arms=[small_arm_draws, model]).sample_outcomes(TEST_X)
    expected = model.predict(TEST_X, terms="y_hat", scale="probability" if is_binary else "linear").T
    assert np.allclose(draws[:, :, 1], expected)
    assert (draws[:, :, 0] == small_arm_draws[:, None]).all()


@pytest.mark.parametrize("n_arms", [2, 3])
def test_migrated_bcf_matches_stochtree_predictions(format1_loader, n_arms):
    t, scaler, model = np.arange(300) % n_arms, Scaler.standard(X), BCFModel()
    assignment = LogisticRegression().fit(scaler.apply(X), t)
    propensity, test_propensity = (assignment.predict_proba(scaler.apply(x))[:, 1:] for x in (X, TEST_X))
    model.sample(
        X,
        np.eye(n_arms)[t, 1:],
        Y + 10 * t * X[:, 0],
        propensity,
        num_mcmc=4,
        general_params={"random_seed": 0},
        prognostic_forest_params={"num_trees": 10},
        treatment_effect_forest_params={"num_trees": 5},
    )
    draws = format1_loader(BCF, samples=4, scaler=scaler, assignment=assignment, fitted=model).sample_outcomes(TEST_X)
    for arm in range(n_arms):
        arm_indicators = np.tile(np.eye(n_arms)[arm, 1:], (len(TEST_X), 1))
        assert np.allclose(draws[:, :, arm], model.predict(TEST_X, arm_indicators, test_propensity, terms="y_hat").T)


@pytest.mark.parametrize("name", ["bart", "bcf"])
def test_stored_models_load_and_round_trip_without_stochtree(name, monkeypatch, tmp_path):
    for module in [module for module in sys.modules if module.startswith("stochtree")]:
        monkeypatch.setitem(sys.modules, module, None)  # importing it now fails
    ctbench.load_model(MODEL_DIRECTORY / f"{name}.model").save(tmp_path / "resaved.model")
    expected = pd.DataFrame(json.loads((MODEL_DIRECTORY / "predictions.json").read_text())[name])
    actual = ctbench.load_model(tmp_path / "resaved.model").predict(make_patient_table().head(3))
    pd.testing.assert_frame_equal(actual[expected.columns], expected, rtol=1e-9)
