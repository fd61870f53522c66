"""Features of R's, Parquet's and spreadsheets' files that a plain read gets wrong without an error."""

from pathlib import Path
from zipfile import ZipFile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ctbench import UsageError
from ctbench.tables import raw_table
from ctbench.tables.formats import parquet, statistical_packages, workbooks

SAMPLES = Path(__file__).parent / "samples"


def collect_columns(chunks):
    frame = pd.concat(chunk.frame for chunk in chunks)
    return {name: [None if pd.isna(value) else value for value in frame[name]] for name in frame}


def test_integer64_columns_keep_their_exact_values():
    columns = collect_columns([statistical_packages.read_r_file(SAMPLES / "integer64.rds")])
    # The bits of -5 and -1 are NaNs as doubles, and those of the second to last value are R's NA_real_.
    expected = [100, 250, None, -5, 0, -1, 2**53 + 1, 0x7FF00000000007A2, 1 - 2**63]
    assert columns["amount"] == columns["as_is"] == expected
    assert columns["seen"] == [None, *pd.date_range("1970-01-02", periods=8)]


def write_parquet(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


@pytest.fixture(params=["whole", "chunked"])
def read_parquet(request, monkeypatch):
    monkeypatch.setattr(parquet, "compute_chunk_size", lambda column_count: 1)
    limit = raw_table.IN_MEMORY_LIMIT if request.param == "whole" else raw_table.CHUNKED_LIMIT
    return lambda path: collect_columns(parquet.read_parquet(Path(path), limit))


def test_parquet_directory_has_the_columns_of_every_file(read_parquet):
    write_parquet("table/site=A/0.parquet", y=[1, 2], removed=[5, 6])
    write_parquet("table/site=B/0.parquet", added=["new"], y=[3])
    assert read_parquet("table") == {
        "y": [1, 2, 3],
        "removed": [5, 6, None],
        "site": ["A", "A", "B"],
        "added": [None, None, "new"],
    }


@pytest.mark.parametrize(
    ("first_values", "second_values", "expected"),
    [
        ([1], [2.5], [1, 2.5]),
        (pa.array([1], pa.int8()), [2**40], [1, 2**40]),
        ([None], ["a"], [None, "a"]),
        ([1], ["a"], ["1", "a"]),
        (pa.array(["a"]).dictionary_encode(), ["b"], ["a", "b"]),
    ],
)
def test_parquet_column_with_different_types_keeps_every_value(first_values, second_values, expected, read_parquet):
    write_parquet("table/0.parquet", x=first_values)
    write_parquet("table/1.parquet", x=second_values)
    assert read_parquet("table") == {"x": expected}


@pytest.mark.parametrize("directory", ["lake", "lake/table", "lake/table/data", "lake/table/data/site=A"])
@pytest.mark.parametrize(
    ("log", "format_name"),
    [
        ("_delta_log/00000000000000000000.json", "Delta Lake"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("_spark_metadata/0", "Streaming"),
    ],
)
def test_parquet_directory_with_a_transaction_log_is_rejected(directory, log, format_name):
    write_parquet("lake/table/data/site=A/0.parquet", y=[1])
    Path("lake/table", log).parent.mkdir()
    Path("lake/table", log).write_text("{}")
    with pytest.raises(UsageError, match=f"{format_name}.*Export"):
        list(parquet.read_parquet(Path(directory), raw_table.IN_MEMORY_LIMIT))


def test_parquet_directory_with_marker_files_is_read(read_parquet):
    write_parquet("table/0.parquet", y=[1])
    Path("table/_SUCCESS").touch()
    assert read_parquet("table") == {"y": [1]}


def write_xlsx(rows, ranges):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for cell_range in ranges:
        workbook.active.merge_cells(cell_range)
    workbook.save("table.xlsx")
    return "table.xlsx"


def read_sheet(path):
    return collect_columns(workbooks.read_workbook(Path(path), {"arm", "y"}, None))


def test_merged_range_has_its_value_in_every_cell():
    rows = [["site", "arm", "y", "z"], ["A", "drug", 1, 2], [None, None, 3], [None, "none", 5, 6], [None, "drug", 7, 8]]
    assert read_sheet(write_xlsx(rows, ["A2:A4", "B2:B3", "C3:D3"])) == {
        "site": ["A", "A", "A", ""],
        "arm": ["drug", "drug", "none", "drug"],
        "y": [1, 3, 5, 7],
        "z": [2, 3, 6, 8],
    }


@pytest.mark.parametrize(
    ("rows", "ranges"),
    [
        pytest.param([["Our trial"], [], ["arm", "y"], ["a", 1], ["b", 2]], ["A1:B2"], id="title"),
        pytest.param([["arm", "y"], ["a", 1], ["b", 2], [], ["Source: our trial"], []], ["A5:B6"], id="note"),
        pytest.param([["arm", "y"], ["a", 1], [], ["b", 2]], ["A2:A3", "B2:B3"], id="tall row"),
        pytest.param([["arm", None, "y"], ["a", None, 1], ["b", None, 2]], ["A1:B1", "A2:B2", "A3:B3"], id="wide"),
        pytest.param([["arm", "y"], [], ["a", 1], ["b", 2]], ["A1:A2", "B1:B2"], id="tall header"),
        pytest.param([["arm", "Result"], [None, "y"], ["a", 1], ["b", 2]], ["A1:A2"], id="two header rows"),
    ],
)
def test_ranges_merged_for_layout_add_no_rows_or_columns(rows, ranges):
    assert read_sheet(write_xlsx(rows, ranges)) == {"arm": ["a", "b"], "y": [1, 2]}


def test_merged_range_of_an_opendocument_sheet_has_its_value_in_every_cell():
    def format_cell(text, attributes=""):
        return f'<table:table-cell office:value-type="string" {attributes}><text:p>{text}</text:p></table:table-cell>'

    def format_row(*row_cells):
        return f"<table:table-row>{''.join(row_cells)}</table:table-row>"

    other_sheet = format_row(format_cell("Notes", 'table:number-rows-spanned="9"'))
    data_sheet = (
        '<table:table-row table:number-rows-repeated="2"><table:table-cell/></table:table-row>'
        + format_row(*map(format_cell, ["x", "y", "arm"]))
        + format_row(
            format_cell(1, 'table:number-columns-repeated="2"'), format_cell("a", 'table:number-rows-spanned="2"')
        )
        + format_row(format_cell(2), format_cell(3), "<table:covered-table-cell/>")
        + format_row(format_cell(4), format_cell(5), "<table:table-cell/>")
    )
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    with ZipFile("table.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Notes">{other_sheet}</table:table>'
            f'<table:table table:name="Data">{data_sheet}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert read_sheet("table.ods") == {"x": ["1", "2", "4"], "y": ["1", "3", "5"], "arm": ["a", "a", ""]}
