import hashlib
import json
import os
import pickle
import sys
import zlib
from collections import OrderedDict, defaultdict
from compression import zstd
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest
from econml import dml, dr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as array_strategies
from lightgbm import LGBMRegressor
from sklearn import ensemble, linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import ctbench
from ctbench import UsageError
from ctbench.registry.discovery import find_stored_class
from ctbench.store.models.graph import Name, Node
from ctbench.store.models.pickles import parse_pickle
from ctbench.store.models.restoring import load_allowlist, restore_objects
from ctbench.store.models.serialization import decode_graph, encode_graph
from stored_models import MODEL_PATHS, STORED, get_load_options
from support import get_usage_error, make_patient_table, run_cli, write_plugin

TABLE = make_patient_table()
COLUMNS = {"treatment": "arm", "outcome": "cd4", "covariates": "age,weight"}
MARKER = Path("code_ran")  # a directory that each test's payload creates


class CreatesMarker:
    def __reduce__(self):
        return os.mkdir, (str(MARKER),)


def write_model(format_version, payload):
    """Write a valid file around any payload, without the product's own writer."""
    header = json.loads((STORED / f"models-{format_version}/ridge.model").read_bytes().partition(b"\n")[0])
    preamble = {key: header.pop(key) for key in ("format", "version", "sha256")}
    payload = zlib.compress(payload) if format_version < 3 else zstd.compress(payload)
    preamble["sha256"] = hashlib.sha256(json.dumps(header).encode() + payload).hexdigest()
    Path("m.model").write_bytes(json.dumps(preamble | header).encode() + b"\n" + payload)


def assert_code_runs_only_with_trust():
    with pytest.raises(UsageError, match=r"None of it has run.*--trust-code"):
        ctbench.load_model("m.model")
    assert not MARKER.exists()
    with pytest.raises(UsageError, match="cannot be opened here"):  # the payload is not a model
        ctbench.load_model("m.model", trust_code=True)
    assert MARKER.exists()


@pytest.mark.parametrize("format_version", [1, 2, 3, 4])
@pytest.mark.parametrize("wrap", [lambda call: call, lambda call: np.array([call], object)], ids=["bare", "in array"])
def test_call_in_a_model_file_runs_only_with_trust(format_version, wrap):
    pickled = pickle.dumps(wrap(CreatesMarker()), protocol=5)
    write_model(format_version, pickled if format_version < 3 else encode_graph(parse_pickle(pickled)))
    assert_code_runs_only_with_trust()


@pytest.mark.parametrize(
    "graph",
    [
        Node(Name("collections:defaultdict"), (Node.from_call("os:mkdir", str(MARKER)),), is_call=True),
        Node.from_attributes("scaler", center=Node.from_call("os:mkdir", str(MARKER))),
        Node(Node.from_call("builtins:getattr", Name("os:"), "mkdir"), (str(MARKER),), is_call=True),
        Node(Name("scaler"), state=str(MARKER), state_setter=Name("marker_module:create_marker")),
        Name("marker_module:create_marker"),
    ],
    ids=["argument", "attribute", "computed factory", "state setter", "import"],
)
def test_no_position_in_a_graph_runs_code_without_trust(graph, monkeypatch):
    Path("marker_module.py").write_text(f"import os\nos.mkdir('{MARKER}')\ncreate_marker = print\n")
    monkeypatch.syspath_prepend(Path.cwd())
    sys.modules.pop("marker_module", None)
    write_model(3, encode_graph(graph))
    assert_code_runs_only_with_trust()


@pytest.mark.parametrize(
    "graph",
    [
        Node(Name("sklearn.preprocessing:FunctionTransformer"), state={"func": Name("numpy:load")}),
        Node(Name("sklearn.preprocessing:FunctionTransformer"), state={"func": Name("scaler")}),
        Node.from_call("sklearn.pipeline:Pipeline"),
        Node.from_call("method/ridge"),
        Node.from_call("numpy:ndarray", (1,), "O", bytes(8)),
        Node(Name("lightgbm:Booster"), state={"_handle": 1}),
        Node.from_attributes("scaler", __array_interface__={}),
    ],
    ids=[
        "function",
        "class as value",
        "constructor",
        "stored constructor",
        "raw pointers",
        "handle",
        "special attribute",
    ],
)
def test_allowed_libraries_give_no_access_beyond_data(graph):
    write_model(3, encode_graph(graph))
    with pytest.raises(UsageError, match="--trust-code"):
        ctbench.load_model("m.model")


@pytest.mark.parametrize("path", list(filter(get_load_options, MODEL_PATHS)), ids=lambda path: path.stem)
def test_stored_plugin_is_rejected_without_trust(path):
    with pytest.raises(UsageError, match=r"the class \w+.*--trust-code"):
        ctbench.load_model(path, plugin_source=get_load_options(path)["plugin_source"])


@pytest.mark.slow
def test_commands_run_a_plugin_only_with_trust_code():
    TABLE.to_csv("trial.csv", index=False)
    table = "--data trial.csv --treatment arm --outcome cd4 --covariates age"
    source = write_plugin(
        "mine", body=f"def __setstate__(self, state):\n    vars(self).update(state)\n    os.mkdir('{MARKER}')"
    )
    assert "needs --trust-code" in run_cli("fit --trials 0 -o m.model -m", source, table).stderr
    for command in ("predict m.model --data trial.csv", f"analyze -m constant --model m.model {table}"):
        assert "--trust-code" in get_usage_error(command)
        assert not MARKER.exists()
        run_cli(command, "--trust-code")
        MARKER.rmdir()


def test_every_allowlisted_name_exists():
    names = [name for role in ("instances", "calls", "values") for name in load_allowlist(role)]
    assert len(names) > 100
    assert all(callable(resolve_name(name)) for name in names)


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [
        ctbench.from_sklearn(ensemble.GradientBoostingRegressor(n_estimators=3)),
        ctbench.from_sklearn(ensemble.HistGradientBoostingRegressor(max_iter=3)),
        ctbench.from_sklearn(KNeighborsRegressor()),
        ctbench.from_sklearn(LGBMRegressor(n_estimators=3, verbose=-1, n_jobs=1)),
        ctbench.from_sklearn(GridSearchCV(linear_model.Ridge(), {"alpha": [1, 2]})),
        ctbench.from_sklearn(make_pipeline(FunctionTransformer(np.log1p), linear_model.Ridge())),
        ctbench.from_econml(dr.LinearDRLearner(model_regression="linear", model_propensity="linear")),
        ctbench.from_econml(dml.CausalForestDML(model_y="linear", model_t="linear", n_estimators=8, n_jobs=1)),
    ],
    ids=lambda method: method.__name__,
)
def test_adapter_of_a_common_estimator_is_saved_as_data(method):
    model = ctbench.fit(method, data=TABLE, trials=0, **COLUMNS)
    model.save("m.model")
    pd.testing.assert_frame_equal(ctbench.load_model("m.model").predict(TABLE), model.predict(TABLE))


def test_adapter_with_a_users_function_needs_trust():
    method = ctbench.from_sklearn(make_pipeline(FunctionTransformer(lambda x: x**2), linear_model.Ridge()))
    model = ctbench.fit(method, data=TABLE, trials=0, **COLUMNS)
    model.save("m.model")
    with pytest.raises(UsageError, match=r"a Python function.*--trust-code"):
        ctbench.load_model("m.model")
    pd.testing.assert_frame_equal(ctbench.load_model("m.model", trust_code=True).predict(TABLE), model.predict(TABLE))


def restore_through_file_format(value):
    graph = decode_graph(encode_graph(parse_pickle(pickle.dumps(value, protocol=5))))
    return restore_objects(graph, find_stored_class, trust_code=False)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
PLAIN_VALUES = st.recursive(
    SCALARS | st.sets(SCALARS) | st.frozensets(SCALARS),
    lambda children: st.lists(children) | st.lists(children).map(tuple) | st.dictionaries(SCALARS, children),
)
DTYPES = st.one_of(
    array_strategies.boolean_dtypes(),
    array_strategies.integer_dtypes(),
    array_strategies.floating_dtypes(),
    array_strategies.unicode_string_dtypes(),
    array_strategies.array_dtypes(array_strategies.integer_dtypes(), allow_subarrays=True),
)


@pytest.mark.slow
@given(PLAIN_VALUES)
def test_plain_values_round_trip(value):
    assert restore_through_file_format(value) == value


@given(array_strategies.arrays(DTYPES, array_strategies.array_shapes(min_dims=0, min_side=0)), st.randoms())
def test_arrays_round_trip_in_any_memory_order(array, rng):
    array = array.transpose(rng.sample(range(array.ndim), array.ndim))
    expected = pickle.loads(pickle.dumps(array, protocol=5))
    restored = restore_through_file_format(array)
    assert (restored.dtype, restored.shape, restored.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


def test_shared_and_cyclic_references_round_trip():
    cycle = defaultdict(OrderedDict)
    cycle["self"], cycle["pair"] = cycle, ([np.float32(1)],) * 2
    restored = restore_through_file_format(cycle)
    assert restored["self"] is restored
    assert restored["pair"][0] is restored["pair"][1]
    assert restored["absent"] == OrderedDict()
