"""Tables as users really save them are parsed correctly, and invalid ones get a specific error."""

import gzip
import unicodedata
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctbench import UsageError
from ctbench.tables import raw_table, reading
from ctbench.tables.columns import Column, infer_decimal_format
from ctbench.tables.options import TableOptions
from ctbench.tables.preprocessing import prepare_study
from support import make_patient_table

TABLE = make_patient_table(120)
CLEAN_CSV = TABLE.to_csv(index=False)
OPTIONS = TableOptions("arm", "cd4", ["all"])
EUROPEAN_CSV = TABLE.to_csv(index=False, sep=";", decimal=",")
FILE_VARIANTS = {
    "semicolons and decimal commas": EUROPEAN_CSV.encode("cp1252"),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=",").encode(),
    "byte-order mark": CLEAN_CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs in UTF-16": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "old line ends": CLEAN_CSV.replace("\n", "\r").encode(),
    "title": f'Trial "7, final;\n\nsep=;\n{EUROPEAN_CSV}'.encode(),
    "footer": f"{CLEAN_CSV}\nSource: the clinic\nExported today\n".encode(),
    "empty rows": CLEAN_CSV.replace("\n", "\n\n,,,,,,\n").encode(),
    "two files joined": (TABLE[:50].to_csv(index=False) + TABLE[50:].to_csv(index=False)).encode(),
    "spaces": CLEAN_CSV.replace(",", " , ").encode(),
    "trailing separator": CLEAN_CSV.replace("\n", ",\n").encode(),
    "upper case": CLEAN_CSV.upper().encode(),
    "mixed case": CLEAN_CSV.replace("Drug é", "DRUG É", 5).replace("Basel", "basel", 5).encode(),
    "decomposed accents": (CLEAN_CSV[:2000] + unicodedata.normalize("NFD", CLEAN_CSV[2000:])).encode(),
    "row numbers": TABLE.to_csv().encode(),
    "dollars": TABLE.assign(income=TABLE.income.map("${:,.2f}".format)).to_csv(index=False, na_rep="n/a").encode(),
    "units": TABLE.assign(age=TABLE.age.map("{} years".format)).to_csv(index=False).encode(),
    "true and false": TABLE.assign(smoker=TABLE.smoker == "yes").to_csv(index=False).encode(),
}


def prepare_csv(content, options=OPTIONS):
    Path("t.csv").write_bytes(content.to_csv(index=False).encode() if isinstance(content, pd.DataFrame) else content)
    return prepare_study("t.csv", options)


@cache
def compute_clean_checksum():
    return prepare_study(TABLE, OPTIONS).build_fold(4).compute_checksum()


def assert_equals_clean_study(study):
    assert study.build_fold(4).compute_checksum() == compute_clean_checksum()
    assert np.array_equal(study.y, TABLE.cd4)
    assert [study.arms[arm].lower() for arm in study.t] == TABLE.arm.str.lower().tolist()


@pytest.mark.slow
@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variant_gives_the_same_study_as_the_clean_table(variant):
    assert_equals_clean_study(prepare_csv(FILE_VARIANTS[variant]))


@pytest.mark.slow
def test_parquet_and_excel_give_the_same_study_as_the_clean_table():
    TABLE.to_parquet("t.parquet")
    assert_equals_clean_study(prepare_study("t.parquet", OPTIONS))
    with pd.ExcelWriter("t.xlsx") as workbook:
        pd.DataFrame({"About": ["A trial"]}).to_excel(workbook, sheet_name="Notes")
        TABLE.to_excel(workbook, sheet_name="Rows", startrow=3, startcol=1, index=False)
    assert_equals_clean_study(prepare_study("t.xlsx", OPTIONS))
    with pd.ExcelWriter("t.xlsx", mode="a") as workbook:
        TABLE[:60].to_excel(workbook, sheet_name="Draft", index=False)
    with pytest.raises(UsageError, match="--sheet"):
        prepare_study("t.xlsx", OPTIONS)
    assert_equals_clean_study(prepare_study("t.xlsx", replace(OPTIONS, sheet="Rows")))


def parse_cells(cells, separator=";", decimal_mark=None):
    column = Column(raw_table.RawTable("t", pd.DataFrame({"v": cells}, dtype="string"), separator), "v")
    return column.parse_numbers(infer_decimal_format([column], decimal_mark, separator), "").tolist()


@pytest.mark.slow
@given(st.lists(st.integers(-(10**11), 10**11), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]), st.booleans())
def test_numbers_round_trip_in_every_decimal_convention(cents, marks, is_grouped):
    cells = [f"{value / 100:{',' * is_grouped}.2f}".translate(str.maketrans(",.", marks)) for value in cents]
    assert parse_cells(cells) == [value / 100 for value in cents]


def test_ambiguous_decimal_mark_needs_the_decimal_option():
    for cells in (["75.806", "1.250"], ["75.806", "1,5"], ["1,250", "2"]):
        with pytest.raises(UsageError, match="--decimal"):
            parse_cells(cells)
    assert [parse_cells(["75.806"], decimal_mark=mark) for mark in ".,"] == [[75.806], [75806]]
    assert parse_cells(["75.806"], separator=",") == [75.806]
    assert parse_cells(["12%", "−5 %"]) == [0.12, -0.05]


def replace_cell(column, value, row=7):
    table = TABLE.astype(object)
    table.loc[row, column] = value
    return table


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABLE.rename(columns={"cd4": "cd_4"}), "column 'cd4'. Did you mean 'cd_4'"),
        (TABLE.assign(arm="a"), "'arm' has one arm"),
        (replace_cell("arm", "Drgu"), "only 1 row in arm 'Drgu'.*Merge"),
        (TABLE.assign(arm=TABLE.income), "'arm'.*continuous.*Group"),
        (TABLE.assign(cd4=1), "'cd4' is 1 in every row"),
        (TABLE.assign(cd4=TABLE.city), "line 2: column 'cd4'.*recode"),
        (replace_cell("weight", "<50"), "line 9: column 'weight' holds '<50'.*--categorical"),
        (replace_cell("weight", "70,5"), "line 9: column 'weight'.*decimal mark"),
        (replace_cell("weight", "50%"), "column 'weight'.*unit"),
        (replace_cell("weight", "1e999"), "line 9: column 'weight'.*too large"),
        (TABLE.rename(columns={"age": "weight"}), "2 columns are called 'weight'"),
        (TABLE[["arm", "cd4"]], "no covariates"),
        (CLEAN_CSV.replace("Basel", "Basel, CH", 1).encode(), "found 8 cells"),
        (CLEAN_CSV.replace("Basel", '"Basel', 1).encode(), "quote is never closed"),
        (CLEAN_CSV.encode()[:-20], "line 121: found"),
        (b"", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_message_names_the_column_and_a_remedy(content, message):
    with pytest.raises(UsageError, match=message):
        prepare_csv(content)


def test_excluded_rows_and_columns_are_reported():
    table = replace_cell("cd4", "").assign(id=range(120), site="A", dose=TABLE.arm.map(len), twice=2 * TABLE.cd4)
    table = table.assign(name=[f"Patient {index}" for index in range(120)], seen="2026-03-01")
    table.loc[[1, 2], "arm"] = ""
    study = prepare_csv(table, replace(OPTIONS, missing_outcomes="drop"))
    assert list(study.covariates) == ["age", "weight", "income", "city", "smoker"]
    for expected_text in (
        "2 rows with no arm and 1 row with no outcome",
        "id (an identifier)",
        "site (a constant)",
        "name (an identifier or free text)",
        "dose (a copy of the treatment)",
        "twice (a copy of the outcome)",
        "seen (a constant)",
    ):
        assert expected_text in " ".join(study.notes)


def test_options_select_covariates_and_their_types():
    study = prepare_csv(
        TABLE.assign(cd4=TABLE.smoker),
        replace(OPTIONS, covariates=["AGE,city", "weight"], exclude=["weight"], categorical=["age"]),
    )
    assert study.metadata.covariates == ["age", "city"]
    assert study.covariates.dtypes.map(str).tolist()[:2] == ["category", "category"]
    assert np.array_equal(study.y, TABLE.smoker == "yes")


@pytest.mark.parametrize("interpretation", ["treated", "control", "received"])
def test_propensity_column_interpretation_is_inferred(interpretation):
    rng = np.random.default_rng(0)
    p = rng.uniform(0.1, 0.6, 1000)
    t = (rng.random(1000) < p).astype(int)
    column = {"treated": p, "control": 1 - p, "received": np.where(t, p, 1 - p)}[interpretation]
    table = pd.DataFrame({"x": p, "arm": t, "cd4": rng.random(1000), "p": column})
    assert prepare_study(table, replace(OPTIONS, propensity=["p"])).propensity[:, 1] == pytest.approx(p)
    with pytest.raises(UsageError, match="does not agree"):
        prepare_study(table.assign(p=0.97), replace(OPTIONS, propensity=["p"]))


def test_folds_are_sequential_and_do_not_split_clusters():
    table = make_patient_table(400).assign(row=np.arange(400.0) + 0.5, clinic=np.arange(400) // 10)
    study, earlier_clusters = prepare_study(table, replace(OPTIONS, covariates=["row"], cluster="clinic")), None
    for number in range(1, 5):
        draw = study.build_fold(number)
        train, validation, test = (
            {int(row) // 10 for row in sample.x[:, 0]} for sample in (draw.train, draw.validation, draw.test)
        )
        assert len(train | validation | test) == len(train) + len(validation) + len(test) == 8 * (number + 1)
        assert earlier_clusters in (None, train | validation)
        earlier_clusters = train | validation | test


def test_encoding_does_not_depend_on_test_rows():
    study = prepare_study(TABLE, OPTIONS)
    draw = study.build_fold(2)
    covariates = study.covariates.assign(weight=study.covariates.weight.mask(np.isin(study.y, draw.test.y), 1e6))
    assert np.array_equal(replace(study, covariates=covariates).build_fold(2).train.x, draw.train.x)


@pytest.mark.parametrize(
    ("limit", "message"),
    [({"max_rows": 5}, "limits are"), ({"max_cells": 5}, "limits are"), ({"max_gibibytes": 1e-6}, "limit of")],
)
def test_table_above_a_size_limit_is_rejected(limit, message):
    TABLE.to_csv("t.csv", index=False)
    with pytest.raises(UsageError, match=message):
        list(reading.read_chunks("t.csv", ["arm"], limit=replace(raw_table.IN_MEMORY_LIMIT, **limit)))


def test_size_limit_applies_after_decompression():
    Path("t.csv.gz").write_bytes(gzip.compress(b"arm,y\n" * 10_000))
    limit = replace(raw_table.IN_MEMORY_LIMIT, max_gibibytes=1e-6)
    assert Path("t.csv.gz").stat().st_size < 1_000
    with pytest.raises(UsageError, match="larger than the limit"):
        list(reading.read_chunks("t.csv.gz", ["arm"], limit=limit))


def test_too_many_columns_are_rejected():
    with pytest.raises(UsageError, match="the limit is 2,000"):
        prepare_csv(b"arm,cd4" + b",x" * 2000)


def test_only_an_arm_whose_label_is_a_code_is_named_with_its_column():
    study = prepare_study(TABLE.replace({"arm": {"NA": "B"}}), TableOptions("arm", "cd4", ["age"]))
    assert study.arm_names == ["arm = None", "arm = B", "Drug é"]
