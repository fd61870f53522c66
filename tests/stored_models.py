"""The stored example models. Run as a script, it checks those that it is given, or all, with the importable ctbench."""

import json
import sys
from pathlib import Path

import pandas as pd

import ctbench
from support import make_patient_table

STORED = Path(__file__).parent / "stored"
MODEL_PATHS = sorted(STORED.glob("*/*.model"))
PATIENT_ROWS = make_patient_table().drop(columns=["arm", "cd4"]).head(3)
PLUGIN_SOURCES = {
    "keeps_its_sample": STORED / "add_plugin_models.py",
    "curves": STORED / "plugins/curves.py",
    "two_heads": STORED / "plugins/two_heads.py",
}


def get_load_options(path):
    """Return the options of `load_model` for `path`. Only plugins get any: other models must open as data."""
    source = PLUGIN_SOURCES.get(path.stem.partition("-")[0])
    return {"trust_code": True, "plugin_source": source} if source else {}


def assert_recorded_predictions(model, path):
    """Compare the predictions of `model` with those recorded by the ctbench that wrote `path`."""
    is_plugin_example = path.parent.name.startswith("plugin")
    rows = pd.DataFrame({"age": [25, 75]}) if is_plugin_example else PATIENT_ROWS
    expected = pd.DataFrame(json.loads(path.with_name("predictions.json").read_text())[path.stem])
    predicted = model.predict(rows)
    assert set(predicted) - set(rows) <= set(expected), path
    pd.testing.assert_frame_equal(predicted[list(expected)], expected, rtol=1e-4, atol=1e-4, obj=str(path))


if __name__ == "__main__":
    model_paths = list(map(Path, sys.argv[1:])) or MODEL_PATHS
    for model_path in model_paths:
        assert_recorded_predictions(ctbench.load_model(model_path, **get_load_options(model_path)), model_path)
    print(f"{len(model_paths)} models opened with {ctbench.__file__}")
