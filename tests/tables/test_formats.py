"""A table gives the same result in every format and encoding, and each format's metadata is used."""

import gzip
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
import rdata
from hypothesis import given
from hypothesis import strategies as st

import ctbench
from ctbench import UsageError
from ctbench.api.prediction_files import write_predictions
from ctbench.tables import raw_table
from ctbench.tables.options import TableOptions
from ctbench.tables.preprocessing import prepare_study
from ctbench.tables.reading import read_table
from support import make_patient_table

SAMPLES = Path(__file__).parent / "samples"
OPTIONS = TableOptions("arm", "y", ["all"])


def simulate_trial(n=90):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({
        "id": rng.permutation(n) + 1000,
        "income": np.sort(rng.choice(90_000, n, replace=False)) + 10_000,
        "weight": rng.normal(75, 12, n).round(1),
        "city": rng.choice(["Zürich", "Genève", "€ zone"], n),
        "smoker": rng.choice(["yes", "no"], n),
        "arm": rng.permutation(["placebo", "drug"] * (n // 2)),
        "y": rng.normal(size=n).round(2),
    })  # fmt: skip
    for name in ("weight", "city", "smoker"):
        table.loc[rng.choice(n, 3), name] = np.nan
    return table


def make_text_writer(**options):
    return lambda table, name: table.to_csv(name, index=False, **options)


def make_labelled_writer(write):
    def write_with_labels(table, name):
        labels = {"arm": {1: "placebo", 2: "drug"}, "smoker": {1: "yes", 2: "no"}}
        table = table.assign(arm=table.arm.map({"placebo": 1, "drug": 2}), smoker=table.smoker.map({"yes": 1, "no": 2}))
        write(table, name, variable_value_labels=labels)

    return write_with_labels


def write_zstandard(table, name):
    with pa.output_stream(name, compression="zstd") as stream:
        stream.write(table.to_csv(index=False).encode())


def write_parquet_directory(table, name):
    Path(name).mkdir(exist_ok=True)
    table[:40].to_parquet(f"{name}/part-0.parquet")
    table[40:].to_parquet(f"{name}/part-1.parquet")
    Path(name, "_SUCCESS").touch()


def write_rds(table, name):
    texts = {column: table[column].astype(object).where(table[column].notna(), None) for column in ("city", "smoker")}
    rdata.write_rds(name, table.assign(**texts, arm=table.arm.astype("category")))


WRITERS = {
    "utf8.csv": make_text_writer(),
    "bom.csv": make_text_writer(encoding="utf-8-sig"),
    "windows.csv": make_text_writer(encoding="cp1252", sep=";", decimal=",", lineterminator="\r\n"),
    "utf16.txt": make_text_writer(encoding="utf-16", sep="\t"),
    "r.txt": lambda table, name: table.to_csv(name, sep=" ", na_rep="NA", index_label=False, quoting=2),
    **{f"t.csv.{suffix}": make_text_writer() for suffix in ("gz", "bz2", "xz", "zip")},
    "t.csv.zst": write_zstandard,
    "t.xlsx": lambda table, name: table.to_excel(name, index=False),
    "t.parquet": lambda table, name: table.to_parquet(name),
    "directory": write_parquet_directory,
    "t.dta": make_labelled_writer(pyreadstat.write_dta),
    "t.sav": make_labelled_writer(pyreadstat.write_sav),
    "t.xpt": pyreadstat.write_xport,
    "t.rds": write_rds,
}


def fit_ridge(data, **options):
    return ctbench.fit("ridge", data=data, treatment="arm", outcome="y", covariates="all", trials=0, **options)


@pytest.mark.slow
def test_table_gives_the_same_model_in_every_format_and_encoding():
    table = simulate_trial()
    expected, model = prepare_study(table, OPTIONS), fit_ridge(table)
    expected_effects = model.predict_effects(table)
    for name, write in WRITERS.items():
        write(table, name)
    for source in [*WRITERS, pl.from_pandas(table), pl.from_pandas(table).lazy(), pa.Table.from_pandas(table)]:
        study = prepare_study(source, OPTIONS)
        assert (study.compute_digest(), study.arms) == (expected.compute_digest(), ["placebo", "drug"]), source
        assert np.array_equal(model.predict_effects(source), expected_effects), source
    assert np.array_equal(fit_ridge("t.sav").predict_effects("windows.csv"), expected_effects)


@pytest.mark.slow
def test_column_types_are_invariant_to_row_order():
    table = simulate_trial().assign(seen=["2020-01-05"] * 60 + ["unknown"] * 30)
    expected = dict.fromkeys(("income", "weight", "smoker", "seen"), "float64") | {"city": "category"}
    for rows in (table, table[::-1], table.sample(frac=1, random_state=0), *map(table.sort_values, table.columns)):
        assert prepare_study(rows, OPTIONS).covariates.dtypes.map(str).to_dict() == expected


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("≥10 mg", "utf-8"), ("≥65", "utf-8"), ("€5", "cp1252"), ("Ærø – µg", "cp1252"), ("東京", "utf-16")],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("block_bytes", [101, 2**23])
def test_text_is_decoded_when_its_first_non_ascii_character_is_late(word, encoding, newline, block_bytes, monkeypatch):
    monkeypatch.setattr("ctbench.tables.formats.text.READ_BLOCK_BYTES", block_bytes)
    monkeypatch.setattr("ctbench.tables.formats.text.MAX_BUFFERED_BYTES", block_bytes)
    expected = ["x"] * 500 + [word] * 100
    Path("t.csv").write_text("a,b\n" + "".join(f"1,{cell}\n" for cell in expected), encoding, newline=newline)
    assert read_table("t.csv", ["a"]).frame.b.tolist() == expected


@pytest.mark.slow
@given(
    st.dictionaries(
        st.integers(0, 399), st.sampled_from(["", ",,", "a,b,c", "# note", '7,"x\ny",9', '7, "x,y",9']), max_size=3
    )
)
def test_chunked_parsing_preserves_cells_and_line_numbers(irregular_lines):
    lines, expected, line_number = ["a,b,c"], {}, 2
    for row in range(400):
        lines.append(irregular_lines.get(row, f'{row},"q ""{row}"", r",'))
        if row not in irregular_lines:
            expected[line_number] = [str(row), f'q "{row}", r', ""]
        elif lines[-1].startswith("7,"):
            expected[line_number] = ["7", "x\ny" if "\n" in lines[-1] else "x,y", "9"]
        line_number += 1 + lines[-1].count("\n")
    Path("t.csv").write_text("\n".join([*lines, "Total,1,2", "", "Source: the clinic,,"]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(raw_table, "CHUNK_CELLS", 700)
        frame = read_table("t.csv", ["a"]).frame
    assert list(zip(frame.index, frame.to_numpy().tolist(), strict=True)) == list(expected.items())


def test_row_of_units_is_skipped():
    Path("t.csv").write_text("id,age,weight\n,(years),[kg]\n1,40,70\n")
    assert read_table("t.csv", ["age"]).frame.to_numpy().tolist() == [["1", "40", "70"]]


def test_unquoted_decimal_commas_are_not_read_as_row_names():
    Path("t.csv").write_text("id,arm,y\n1,a,0,5\n2,b,1,5\n")
    with pytest.raises(UsageError, match="line 2: found 4 cells"):
        prepare_study("t.csv", OPTIONS)


def test_r_factors_dates_and_haven_labels_are_preserved():
    study = prepare_study(SAMPLES / "trial.rds", replace(OPTIONS, by=["stage"]))
    assert (study.arms, study.t[:2].tolist()) == (["Placebo", "Drug"], [0, 1])
    assert study.covariates.smoker.fillna(-1).tolist() == [1] * 6 + [0] * 6 + [-1] * 12
    assert study.covariates[["age", "urban", "visits"]].isna().sum().tolist() == [1, 1, 1]
    assert study.metadata.subgroups["stage"].labels == ["late", "early", "(missing)"]
    assert "seen (date, 1 missing)" in " ".join(study.notes)


def test_sas_value_labels_are_read_from_the_catalog():
    study = prepare_study(SAMPLES / "trial.sas7bdat", OPTIONS)
    assert (study.arms, study.y.tolist()) == (["Placebo", "Drug"], [row * 7 % 11 + 0.5 for row in range(1, 25)])
    assert list(study.covariates) == ["age", "sex", "seen"]
    Path("alone.sas7bdat").write_bytes((SAMPLES / "trial.sas7bdat").read_bytes())
    assert list(map(str, prepare_study("alone.sas7bdat", OPTIONS).arms)) == ["1", "2"]


def write_spss_survey(n=200):
    rng = np.random.default_rng(0)
    columns = {"arm": [1, 2], "region": [1, 2, 3], "smoker": [1, 2], "status": [1, 2], "y": [1, 2, 3]}
    table = pd.DataFrame({name: rng.choice(codes, n) for name, codes in columns.items()})
    table = table.assign(age=rng.integers(20, 60, n), w=rng.integers(1, 4, n), months=rng.uniform(1, 30, n))
    table.loc[:4, "age"], table.loc[5:9, "age"], table.loc[10:14, "smoker"] = 97, 98, 8
    labels = {
        "arm": {1: "Letter", 2: "No letter"},
        "region": {1: "North", 2: "East", 3: "South"},
        "smoker": {1: "Yes", 2: "No", 8: "Unsure"},
        "status": {1: "Dead", 2: "Alive"},
        "y": {1: "None", 2: "Some", 3: "Much"},
        "age": {98: "Refused"},
        "w": {1: "Once"},
    }
    pyreadstat.write_sav(table, "t.sav", variable_value_labels=labels, missing_ranges={"age": [97], "smoker": [8]})
    return table


def test_value_labels_and_declared_missing_values_apply_to_every_role():
    table = write_spss_survey()
    options = TableOptions("arm", "y", ["age", "smoker"], weights="w", by=["region"], cost={"letter": 1})
    study = prepare_study("t.sav", options)
    assert (study.arms, study.costs) == (["No letter", "Letter"], (0, 1))
    assert (study.y.tolist(), study.weights.tolist()) == (table.y.tolist(), table.w.tolist())
    assert study.covariates.age.equals(table.age.mask(table.age > 90))
    assert study.covariates.smoker.equals(table.smoker.map({1: 1, 2: 0}))
    assert study.metadata.subgroups["region"].labels == ["East", "North", "South"]
    assert study.metadata.display_labels["smoker"] == {1: "Yes", 0: "No"}
    survival_study = prepare_study(
        "t.sav", TableOptions("arm", "months", ["age"], event="status", horizon=15, control=1, missing=["south"])
    )
    assert survival_study.arms[0] == "Letter"
    assert survival_study.censoring.is_censored.tolist() == ((table.status == 2) & (table.months < 15)).tolist()


@pytest.mark.slow
def test_labels_and_codes_are_interchangeable_between_fit_and_predict():
    coded_rows = write_spss_survey()[15:]
    labelled_rows = coded_rows.assign(region=coded_rows.region.map({1: "north", 2: "east", 3: "south"}))
    labelled_rows = labelled_rows.assign(smoker=coded_rows.smoker.map({1: "y", 2: "n"}))
    options = {"treatment": "arm", "outcome": "y", "covariates": ["region", "smoker", "age"], "trials": 0}
    labelled_model, coded_model = (ctbench.fit("ridge", data=data, **options) for data in ("t.sav", coded_rows))
    for rows in (coded_rows, labelled_rows):
        assert np.array_equal(labelled_model.encode(rows), labelled_model.encode("t.sav")[15:])
    assert np.array_equal(coded_model.encode("t.sav")[15:], coded_rows[["region", "smoker", "age"]])


def test_hive_partitions_become_a_column():
    table = simulate_trial()
    table.to_parquet("parts", partition_cols=["arm"])
    study = prepare_study("parts", OPTIONS)
    assert sorted(study.y[study.t == 1]) == sorted(table.y[table.arm == "drug"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["utf8.csv", "t.xlsx", "t.parquet", "directory", "t.dta", "t.sav", "t.xpt"])
def test_chunked_predictions_equal_unchunked_predictions(name, monkeypatch):
    table = simulate_trial(n=110)
    WRITERS[name](table, name)
    model = fit_ridge(table)
    expected = model.predict(name)
    monkeypatch.setattr(raw_table, "CHUNK_CELLS", 100)
    chunks = list(model.predict_chunks(name))
    assert len(chunks) > 2
    for output, read in (("o.parquet", pd.read_parquet), ("o.csv.gz", pd.read_csv)):
        write_predictions(chunks, Path(output))
        assert read(output).effect_drug.tolist() == pytest.approx(expected.effect_drug.tolist())
        assert read(output).id.astype(float).tolist() == table.id.tolist()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", simulate_trial().to_csv(index=False, header=False).encode(), "has no header"),
        ("t.json", simulate_trial().to_json(orient="records").encode(), "unknown format"),
        ("t.feather", pl.from_pandas(simulate_trial()).write_ipc(None).getvalue(), "unknown format"),
        ("t.csv", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x06\0\0\0", "unknown format"),
        ("t.csv", gzip.compress(b"arm,y\n", mtime=0), "unknown format"),
        ("t.csv", b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n", "unknown format"),
        ("t.csv", "arm,y\n".encode("utf-16-le"), "unknown format"),
        ("t.csv.gz", b"arm,y\n", "cannot be read"),
        ("t.csv.xz", b"arm,y\n", "cannot be read"),
        ("t.zip", b"arm,y\n", "cannot be read"),
        ("t.dta", b"arm,y\n", "in Stata format"),
        ("t.sav", b"", "in SPSS format"),
        ("t.rds", b"arm,y\n", "in R format"),
        ("t.parquet", b"arm,y\n", "as Parquet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_is_rejected_with_a_specific_message(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(UsageError, match=message):
        prepare_study(name, OPTIONS)


def test_archive_or_directory_must_hold_exactly_one_table():
    with zipfile.ZipFile("t.zip", "w") as archive:
        for name in ("a.csv", "b.csv"):
            archive.writestr(name, make_patient_table().to_csv())
    Path("empty").mkdir()
    for source, message in (("t.zip", "holds 2 files"), ("empty", "no Parquet file"), (".", "directory")):
        with pytest.raises(UsageError, match=message):
            prepare_study(source, OPTIONS)
