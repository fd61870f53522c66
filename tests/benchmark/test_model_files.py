import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from setting_tables import fit_small_model, list_methods
from sklearn.linear_model import Ridge

import ctbench
from ctbench import UsageError
from ctbench.api import saving
from ctbench.contracts import InstrumentSample, Objective
from ctbench.registry import METHOD, find_plugin
from ctbench.store import model_files
from ctbench.tables.encoding import Encoder
from support import ROOT, SMALL_SPECS, make_patient_table, write_plugin

TABLE = make_patient_table()
X = TABLE.drop(columns=["arm", "cd4"])
STORED = ROOT / "tests/stored"
PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


def fit_and_save(method, table=TABLE, **options):
    model = ctbench.fit(method, data=table, treatment="arm", outcome="cd4", covariates="all", trials=0, **options)
    model.save("m.model")
    return model


def needs_instrument(name):
    return find_plugin(name, METHOD).load().sample_type is InstrumentSample


def read_header():
    return json.loads(Path("m.model").read_bytes().partition(b"\n")[0])


def test_every_method_of_another_setting_has_a_stored_example():
    """`python tests/stored/add_models.py` writes those that are missing."""
    stems = {path.stem for path in STORED.glob(f"models-{model_files.FORMAT_VERSION}/*.model")}
    assert set(list_methods(of_arms=False)) <= stems


def test_format_1_model_gains_probes_when_saved_again(monkeypatch):
    ctbench.load_model(STORED / "models-1/ridge.model").save("m.model")
    monkeypatch.setattr(Encoder, "encode", lambda self, rows: np.zeros((len(rows), self.width)))
    with pytest.raises(UsageError, match="no longer predicts"):
        ctbench.load_model("m.model")


def test_format_1_model_warns_if_library_versions_differ(monkeypatch, caplog):
    monkeypatch.setattr(saving, "_get_library_versions", lambda names: dict.fromkeys(names, "99"))
    ctbench.load_model(STORED / "models-1/ridge.model")
    assert "(here 99)" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("name", list_methods(of_arms=True))
def test_every_method_is_saved_as_data_and_opens_on_another_python(name, monkeypatch):
    """If a new method is rejected for holding code, give its helper classes `stored_as` names."""
    model = fit_and_save(SMALL_SPECS.get(name, name), TABLE[TABLE.arm != "NA"].head(80))
    assert {"effects", "probabilities"} & read_header()["probes"]["predictions"].keys()
    monkeypatch.setattr(model_files, "PYTHON_VERSION", "3.99")
    pd.testing.assert_frame_equal(ctbench.load_model("m.model").predict(X.head(3)), model.predict(X.head(3)))


@pytest.mark.slow
@pytest.mark.parametrize("name", list(filter(needs_instrument, list_methods(of_arms=False))))
def test_every_method_for_an_instrument_is_saved_as_data(name):
    """The tests of the methods for a dose and for survival cover those."""
    model = fit_small_model(name)
    model.save("m.model")
    assert {"effects", "probabilities"} & read_header()["probes"]["predictions"].keys()
    pd.testing.assert_frame_equal(ctbench.load_model("m.model").predict(X.head(3)), model.predict(X.head(3)))


@pytest.mark.slow
def test_plugin_saved_by_another_python_needs_its_source(monkeypatch):
    source = write_plugin("mine")
    expected = fit_and_save(source).predict(X.head(3))
    monkeypatch.setattr(model_files, "PYTHON_VERSION", "3.99")
    with pytest.raises(UsageError, match=rf"compiled by Python {PYTHON_VERSION}.*3\.99.*--plugin-source.*Plugin\."):
        ctbench.load_model("m.model", trust_code=True)
    model = ctbench.load_model("m.model", trust_code=True, plugin_source=source)
    pd.testing.assert_frame_equal(model.predict(X.head(3)), expected)

    Path(source).write_text(Path(source).read_text().replace("np.tile(self.means,", "np.tile(2 * self.means,"))
    with pytest.raises(UsageError, match="no longer predicts"):
        ctbench.load_model("m.model", trust_code=True, plugin_source=source)
    with pytest.raises(UsageError, match=r"Cannot compile the plugin source absent\.py"):
        ctbench.load_model("m.model", trust_code=True, plugin_source="absent.py")


@pytest.mark.parametrize("format_version", [2, 3, 4])
def test_model_above_size_limit_is_rejected(format_version, monkeypatch):
    monkeypatch.setattr(model_files, "MAX_MODEL_BYTES", 100)
    with pytest.raises(UsageError, match="more than the limit of 100 bytes"):
        ctbench.load_model(STORED / f"models-{format_version}/ridge.model")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda content: content[:-5], "damaged"),
        (lambda content: content.replace(b'"None"', b'"Nine"'), "damaged"),
        (lambda content: content.replace(b'"version": ', b'"version": 9', 1), "newer ctbench"),
        (lambda content: b"age,arm\n", "not a ctbench model"),
    ],
)
def test_invalid_model_file_is_rejected(transform, message):
    fit_and_save("constant")
    Path("m.model").write_bytes(transform(Path("m.model").read_bytes()))
    with pytest.raises(UsageError, match=message):
        ctbench.load_model("m.model")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "name", "transform", "message"),
    [
        (Ridge, "predict", lambda y: y + 1, "outcomes differ by up to 1"),
        (Ridge, "predict", lambda y: y[:-1], "it fails with ValueError"),
        (Encoder, "encode", np.fliplr, "outcomes differ"),
        (Objective, "compute_benefits", np.negative, "benefits differ"),
    ],
    ids=["a library", "a library that breaks", "the encoder", "the direction"],
)
def test_model_is_rejected_if_a_dependency_changes_its_predictions(owner, name, transform, message, monkeypatch):
    fit_and_save(ctbench.from_sklearn(Ridge()))
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: transform(original(*arguments)))
    with pytest.raises(UsageError, match=f"{message}.*No version differs.*fit the model again"):
        ctbench.load_model("m.model")


@pytest.mark.slow
def test_prediction_check_tolerates_rounding_and_names_changed_libraries(monkeypatch):
    fit_and_save(ctbench.from_sklearn(Ridge()))
    get_versions, predict = saving._get_library_versions, Ridge.predict
    monkeypatch.setattr(saving, "_get_library_versions", lambda names: get_versions(names) | {"sklearn": "99"})
    monkeypatch.setattr(Ridge, "predict", lambda self, x: predict(self, x).astype(np.float32))
    ctbench.load_model("m.model")
    monkeypatch.setattr(Ridge, "predict", lambda self, x: predict(self, x) * 1.001)
    with pytest.raises(UsageError, match=r"fitted with sklearn [\d.]+ \(here 99\)\. Install the versions"):
        ctbench.load_model("m.model")


def test_probe_rows_resemble_training_rows_without_copying_values():
    fit_and_save("ridge")
    rows = pd.DataFrame(read_header()["probes"]["rows"])
    for name in ("weight", "income"):
        assert not rows[name].dropna().isin(TABLE[name]).any()
        assert rows[name].dropna().between(TABLE[name].min(), TABLE[name].max()).all()
        assert rows[name].std() > TABLE[name].std() / 2
    assert (rows.age % 1 == 0).all()
    assert (rows.weight.isna().any(), rows.income.isna().any(), rows.city.nunique()) == (True, False, 3)


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "warning"), [("noise", "other effects"), ("error", "fails on made-up rows")])
def test_method_that_probes_cannot_check_is_saved_with_a_warning_and_opens(fault, warning, caplog):
    @dataclass
    class UncheckableMethod(ctbench.Method):
        def fit(self, train, validation, seed):
            self.incomes = train.x[:, 3]

        def predict_effects(self, x):
            assert fault == "noise" or np.isin(x[:, 3], self.incomes).all()
            return np.random.default_rng().normal(size=(len(x), 2))

    fit_and_save(UncheckableMethod)
    assert warning in caplog.text
    assert ctbench.load_model("m.model", trust_code=True).predict_effects(X.head(3)).shape == (3, 2)
