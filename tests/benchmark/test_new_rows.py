"""Prediction parses new rows like the training rows, and applies a budget across all chunks."""

import csv
import gc
import io
import pickle
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from in_process import patch_workers, run_in_process
from scipy import sparse
from sklearn.linear_model import Ridge

import ctbench
from ctbench import UsageError
from ctbench.api.prediction_files import encode_delimited
from ctbench.reporting.formats import escape_spreadsheet_formula
from ctbench.tables import raw_table
from ctbench.tables.columns import Column
from ctbench.tuning import fitting
from support import SMALL_SPECS, get_usage_error, make_patient_table, run_cli

ROW_COUNT = 200
RNG = np.random.default_rng(0)
X = pd.DataFrame({"age": RNG.integers(20, 70, ROW_COUNT), "size": RNG.integers(20, 90, ROW_COUNT)})
T = pd.Series(RNG.permutation(["control", "drug"] * (ROW_COUNT // 2)))
Y = ((T == "drug") * (X["size"] - 50) / 10 + RNG.normal(0, 0.5, ROW_COUNT)).round(2)
TABLE = X.assign(arm=T, y=Y)
FIT_OPTIONS = {"treatment": "arm", "outcome": "y", "covariates": "all", "trials": 0}


def fit_and_reload(format_size=None, method="ridge", **options):
    """Fit on a file whose sizes are written by `format_size`, then save and load the model."""
    table = TABLE if format_size is None else TABLE.assign(size=X["size"].map(format_size))
    table.to_csv("fit.tsv", sep="\t", index=False)
    ctbench.fit(method, data="fit.tsv", **FIT_OPTIONS, **options).save("m.model")
    return ctbench.load_model("m.model")


def write_new_rows(*sizes):
    Path("new.tsv").write_text("age\tsize\n" + "".join(f"50\t{size}\n" for size in sizes))
    return "new.tsv"


def format_as_boolean(size):
    return "T" if size > 50 else "F"


@pytest.mark.parametrize(
    ("format_size", "options", "sizes", "expected"),
    [
        ("{}.000".format, {"decimal": ","}, ["85.000", "25.000"], [85_000, 25_000]),
        ("{}%".format, {}, ["0.25"], [0.25]),
        ("{} years".format, {}, ["30 year", "40 YEAR"], [30, 40]),
        ("{} kg".format, {}, ["30"], [30]),
        (format_as_boolean, {}, ["F"], [0]),
        (lambda size: f" {size}.00 " if size > 30 else " -   ", {}, ["-", "40"], [0, 40]),
        (lambda size: "00417" if size > 50 else "00032", {}, ["417", "32.0", "00417"], [1, 0, 1]),
        (None, {"missing": -1}, ["-1", "30"], [X["size"].median(), 30]),
    ],
    ids=["decimal mark", "share", "plural", "no unit", "lone F", "dash", "leading zeros", "code"],
)
def test_new_rows_are_parsed_like_training_rows(format_size, options, sizes, expected):
    assert fit_and_reload(format_size, **options).encode(write_new_rows(*sizes))[:, 1].tolist() == expected


@pytest.mark.parametrize(
    ("format_size", "sizes", "message"),
    [
        ("{} kg".format, ["121 lb"], "in lb, but it was in kg"),
        ("${}".format, ["€50"], r"in €, but it was in \$"),
        ("{}%".format, ["25", "65"], "from 20 to 89 % when fitting. Write it with its percent sign"),
        (None, ["25%"], "no percent sign"),
        (None, ["", ""], "'size' is empty in every row"),
        (None, ["50000", "61000", "50"], "'size' is far out of range"),
        (None, ["0.5", "0.6"], "'size' is far out of range"),
        (None, ["50", "60", "-99"], "line 4: column 'size' holds '-99'.*--missing -99"),
        (format_as_boolean, ["1", "2"], "only 0 or 1"),
        (lambda size: int(size > 50), ["F"], "not a number"),
        (lambda size: "big" if size > 50 else "small", ["B", "S"] * 10, "none that it had when fitting"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_incompatible_column_is_rejected_with_the_cause(format_size, sizes, message):
    with pytest.raises(UsageError, match=message):
        fit_and_reload(format_size).recommend(write_new_rows(*sizes))


@pytest.mark.slow
def test_rejection_writes_nothing_and_extrapolate_overrides_it():
    fit_and_reload()
    assert "--extrapolate" in get_usage_error("predict m.model --data", write_new_rows("", ""))
    get_usage_error("predict m.model --data new.tsv -o out.csv")
    assert not Path("out.csv").exists()
    result = run_cli("predict m.model --extrapolate --missing=-99 --data", write_new_rows("", "-99"))
    assert "is empty in every row" in result.stderr
    assert [row["size"] for row in csv.DictReader(io.StringIO(result.stdout))] == ["", "-99"]


def test_column_is_validated_across_chunks_and_one_outlier_only_warns(monkeypatch, caplog):
    monkeypatch.setattr(raw_table, "CHUNK_CELLS", 20)
    assert len(fit_and_reload().recommend(write_new_rows("", "", "", "", 30, 40, 50, 5000))) == 8
    assert "out of range in 1 row, with values such as '5000'" in caplog.text


def test_chunks_are_freed_without_garbage_collection(monkeypatch):
    model, live_columns = fit_and_reload("{} kg".format), weakref.WeakSet()
    monkeypatch.setattr(raw_table, "CHUNK_CELLS", 200)
    original_init = Column.__init__

    def track_column(column, *arguments):
        live_columns.add(column)
        original_init(column, *arguments)

    monkeypatch.setattr(Column, "__init__", track_column)
    gc.disable()
    try:
        model.recommend("fit.tsv")
        assert len(live_columns) == 0
    finally:
        gc.enable()


def test_costs_and_budget_apply_across_chunks(monkeypatch):
    model, rows = fit_and_reload(cost={"drug": 1}, budget=0.2), X.sort_values("size")
    effects = model.predict_effects(rows)[:, 0]
    monkeypatch.setattr(raw_table, "CHUNK_CELLS", 500)
    monkeypatch.setattr(fitting, "MAX_ROWS_PER_CALL", 20)
    is_in_top_quintile = np.isin(np.arange(ROW_COUNT), np.argsort(-effects, kind="stable")[: ROW_COUNT // 5])
    predictions = model.predict(rows)
    assert predictions.priority.to_numpy() == pytest.approx(effects - 1)
    for is_treated in (
        predictions.recommended == "drug",
        model.recommend(rows) == "drug",
        model.predict_policy(rows)[:, 1],
    ):
        assert np.array_equal(is_treated, is_in_top_quintile)
    assert np.array_equal(model.recommend(rows, budget=1) == "drug", effects > 1)
    assert np.array_equal(model.recommend(rows, cost={}, budget=1) == "drug", effects > 0)


@pytest.mark.slow
def test_predict_command_accepts_costs_and_budget():
    assert "priority" not in fit_and_reload(minimize=True).predict(X)
    output = pd.read_csv(
        io.StringIO(run_in_process("predict m.model --data fit.tsv --cost DRUG=0.5 --budget 0.1").stdout)
    )
    assert output.priority.tolist() == pytest.approx((-output.effect_drug - 0.5).tolist())
    assert set(output.index[output.recommended == "drug"]) == set(output.priority.nlargest(20).index)


@pytest.mark.slow
def test_policy_keeps_probabilities_under_budget_and_rejects_new_costs():
    model = fit_and_reload(method="poem", cost={"drug": 0.5})
    unconstrained, budgeted = model.predict(X), model.predict(X, budget=0.1, cost={"drug": 0.5})
    assert budgeted.probability_drug.equals(unconstrained.probability_drug)
    assert set(np.flatnonzero(budgeted.recommended == "drug")) == set(unconstrained.probability_drug.nlargest(20).index)
    with pytest.raises(UsageError, match=r"poem predicts no effects.*drug=0\.5"):
        model.recommend(X, cost={"drug": 2})


def test_batched_intervals_match_unbatched_ones(monkeypatch):
    table = make_patient_table()
    model = ctbench.fit(SMALL_SPECS["hurdle"], table[["age", "income"]], table.arm, table.cd4, trials=0)
    rows = table.sort_values("age")
    unbatched = model.predict_intervals(rows)
    monkeypatch.setattr(fitting, "MAX_ROWS_PER_CALL", 100)
    batched = model.predict_intervals(rows)
    assert np.allclose([batched.low, batched.high], [unbatched.low, unbatched.high])
    margin = 0.15 * (unbatched.average_high - unbatched.average_low)
    assert (np.abs(batched.average_low - unbatched.average_low) < margin).all()
    assert (np.abs(batched.average_high - unbatched.average_high) < margin).all()


@pytest.mark.slow
@given(st.lists(st.text(' \t\r\n",=@+-1.eé\u00a0', max_size=4), min_size=1), st.sampled_from(",\t"))
def test_delimited_text_round_trips_with_formulas_escaped(texts, separator):
    content = b"".join(encode_delimited([pd.DataFrame({"a": texts, "b": 0.1})] * 2, separator)).decode()
    expected = [["a", "b"], *[[escape_spreadsheet_formula(text), "0.1"] for text in texts] * 2]
    assert list(csv.reader(io.StringIO(content, newline=""), delimiter=separator)) == expected


def test_frames_are_read_by_name_and_matrices_by_position():
    expected = ctbench.fit("ridge", X, T, Y, trials=0).predict_effects(X)
    polars_table = pl.from_pandas(TABLE)
    by_name = ctbench.fit("ridge", polars_table["age", "size"], polars_table["arm"], pa.array(Y), trials=0)
    for rows in (polars_table["size", "age"], pa.Table.from_pandas(X[["size", "age"]]), sparse.coo_array(X.to_numpy())):
        assert np.allclose(by_name.predict_effects(rows), expected)
    by_position = ctbench.fit("ridge", sparse.csr_matrix(X.to_numpy()), T, Y, trials=0)
    assert np.allclose(by_position.predict_effects(X.to_numpy().tolist()), expected)


@pytest.mark.parametrize("option", ["cluster", "weights", "propensity", "event", "outcome"])
def test_misaligned_index_is_rejected_for_every_option(option):
    values = pd.Series(np.full(ROW_COUNT, 0.5))
    TABLE.to_csv("t.csv", index=False)
    for data, misaligned in (
        (TABLE, values[::-1]),
        (TABLE, values.set_axis(range(1, ROW_COUNT + 1))),
        ("t.csv", values[::-1]),
    ):
        with pytest.raises(UsageError, match=f"the {option} (have .* index|is out of order)"):
            ctbench.fit("ridge", data=data, **FIT_OPTIONS | {option: misaligned})
    with pytest.raises(UsageError, match="x and the treatment have different indexes"):
        ctbench.fit("ridge", X[:-1], T[1:], Y[1:])


@pytest.mark.slow
@patch_workers()
def test_options_accept_values_instead_of_column_names():
    table = TABLE.assign(w=RNG.uniform(1, 5, ROW_COUNT), school=np.arange(ROW_COUNT) // 5, p=0.5)
    reference_model = ctbench.fit("ridge", data=table, weights="w", cluster="school", propensity="p", **FIT_OPTIONS)
    values = {"weights": table.w, "cluster": table.school.astype(str).tolist(), "propensity": 0.5}
    TABLE.to_csv("t.csv", index=False)
    for data in (TABLE, "t.csv", pl.from_pandas(TABLE)):
        model = ctbench.fit("ridge", data=data, **values, **FIT_OPTIONS)
        assert np.allclose(model.predict_effects(X), reference_model.predict_effects(X))
    with pytest.raises(UsageError, match="does not agree"):
        ctbench.fit("ridge", X, T, Y, propensity=[0.1, 0.9])
    (record,) = ctbench.run("constant", data=TABLE, draws=1, jobs=1, **values, **FIT_OPTIONS)
    assert "cluster=cluster" in record.dataset


def test_adapter_model_can_be_pickled():
    model = ctbench.fit(ctbench.from_sklearn(Ridge()), X, T, Y, trials=0)
    assert pickle.loads(pickle.dumps(model)).predict(X).equals(model.predict(X))
