import csv
import json
import random
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from in_process import run_in_process
from markdown_it import MarkdownIt

from ctbench.contracts.files import format_file_stem
from ctbench.leaderboard.presentation.overview import build_all_tables, build_terminal_tables
from ctbench.leaderboard.presentation.ranking_table import build_ranking_table
from ctbench.leaderboard.published import merge_result_files
from ctbench.leaderboard.ranking import build_boards
from ctbench.leaderboard.site.documents import build_site
from ctbench.leaderboard.site.markdown import build_markdown_files
from ctbench.reporting import formats
from ctbench.reporting.latex import format_as_latex
from ctbench.reporting.tables import Table, to_single_line
from ctbench.store import Store
from support import make_record, make_series

UNSAFE_TEXT = "=1+1 <img src=x onerror=alert(1)> | [a](b) $x_1$ 5% \\input{x} ../\x1b[2J"


def make_records():
    rng, records = np.random.default_rng(0), []
    for kappa in (1, 2):
        fields = {"dataset": f"sim:kappa={kappa}", "dataset_params": {"kappa": kappa}}
        for index, method in enumerate(["zeta", "alpha", UNSAFE_TEXT]):
            records += make_series(method, rng.normal(9 + index, 0.1, 6), **fields)
        records.append(make_record("broken", 1, 0, status="failed", error=UNSAFE_TEXT, **fields))
    return records


@given(st.text("a1_*`[]()<>&|\\!#~$:/.\n ", min_size=1))
def test_markdown_escaping_preserves_text(text):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    tokens = parser.parse(f"| h |\n|--|\n| {formats.escape_markdown(text)} |")
    cell = [token for token in tokens if token.type == "inline"][1]
    assert {child.type for child in cell.children} <= {"text"}
    assert "".join(child.content for child in cell.children) == to_single_line(text).strip()


def test_latex_csv_and_terminal_output_escape_plugin_text():
    boards = build_boards(make_records())
    latex = format_as_latex(build_all_tables(boards))
    assert r"\$x\_1\$ 5\% \textbackslash{}input\{x\}" in latex
    rows = list(csv.DictReader(formats.format_as_csv(boards[0].to_dicts()).splitlines()))
    assert [row["method"] for row in rows] == ["zeta", "alpha", f"'{UNSAFE_TEXT}", "broken"]
    assert "\x1b" not in formats.format_as_text(build_all_tables(boards))


@pytest.mark.skipif(shutil.which("pdflatex") is None, reason="No pdflatex is on the PATH.")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
@pytest.mark.slow
def test_latex_compiles_and_fits_page_with_graphicx(packages):
    wide = Table("Zürich, 東京 and β", list(map(str, range(30))), [["-1.5"] * 30])
    long = Table("Long", ["a"], [[f"[{row}]"] for row in range(90)], ["A note."])
    body = format_as_latex(
        [*build_all_tables(build_boards(make_records())), wide, long, *[Table("Short", ["a"], [["b"]])] * 60]
    )
    Path("page.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}" + "\n" + body + r"\end{document}"
    )
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "-draftmode", "page.tex"], capture_output=True, errors="replace"
    )
    assert process.returncode == 0, process.stdout
    assert "too large" not in process.stdout
    assert ("Overfull" in process.stdout) == (packages == "booktabs")


def test_latex_bolds_only_name_and_score_of_clear_leaders():
    assert re.findall(r"textbf\{(.*?)\}", format_as_latex([build_ranking_table(build_boards(make_records())[0])])) == [
        "zeta",
        "9.01",
    ]
    tied_leaders = make_series("a", [1, 4, 2]) + make_series("b", [3, 2, 3]) + make_series("c", [10, 41, 20])
    assert "textbf" not in format_as_latex([build_ranking_table(build_boards(tied_leaders)[0])])


def test_terminal_summary_has_one_row_per_family():
    designs = [{"dataset": f"powers:design={n}", "dataset_params": {"design": n}} for n in range(1, 13)]
    records = [make_record(name, 1, n + ord(name) - 96, **fields) for n, fields in enumerate(designs) for name in "ab"]
    summary, overall = build_terminal_tables(build_boards(records + make_series("a", [1, 2])))
    assert [row[:6] for row in summary.rows] == [
        ["data", "–", "root PEHE", "1", "2", "a"], ["powers (pooled)", "development", "root PEHE", "12", "12", "a"],
    ]  # fmt: skip
    assert [row[1] for row in overall.rows] == ["a", "b"]


def test_leaderboard_command_supports_versus_and_where():
    with Store(Path("ctbench.db"), write=True) as store:
        store.add_records([replace(r, traits={"rows": 100}) for r in make_records()])
    rows = json.loads(run_in_process("leaderboard --versus alpha zeta --format json").stdout)
    assert [(row["dataset"], row["losses"]) for row in rows] == [
        ("sim:kappa=1", 6), ("sim:kappa=2", 6), ("overall:effects", 12),
    ]  # fmt: skip
    assert "draws with few rows" in run_in_process("leaderboard --where few_rows").stdout


@given(st.text(), st.text())
@pytest.mark.slow
def test_file_stems_are_safe_and_distinct(first, second):
    assert re.fullmatch(r"[a-z0-9_][a-z0-9_.-]*", format_file_stem(first))
    assert (format_file_stem(first) == format_file_stem(second)) == (first == second)


@pytest.mark.slow
def test_figures_option_writes_every_pdf_without_type_3_fonts():
    with Store(Path("ctbench.db"), write=True) as store:
        store.add_records(make_records())
    run_in_process("leaderboard --figures figures")
    assert {path.name for path in Path("figures").iterdir()} == {
        *(f"sim-kappa-{kappa}{suffix}.pdf" for kappa in (1, 2) for suffix in ("", "-by-compute")),
        "sim-by-kappa.pdf", "overall-effects-ranks.pdf", "overall-effects-by-compute.pdf",
    }  # fmt: skip
    for content in map(Path.read_bytes, Path("figures").iterdir()):
        assert content.startswith(b"%PDF")
        assert b"/Type3" not in content


@pytest.mark.slow
def test_output_is_independent_of_record_order():
    records = make_records()
    boards, shuffled = build_boards(records), build_boards(random.Random(0).sample(records, len(records)))
    assert build_markdown_files(boards) == build_markdown_files(shuffled)
    assert build_site(boards[:1], {}, {}) == build_site(shuffled[:1], {}, {})


def test_publishing_from_smaller_store_keeps_existing_records():
    old_records = make_series("a", [1, 2]) + make_series("b", [3, 4]) + make_series("c", [5, 6])
    files = merge_result_files(old_records, make_series("a", [1]) + make_series("b", [7, 8], fingerprint="new"))
    assert [[r.metrics["pehe"] for r in records] for records in files.values()] == [[1, 2], [7, 8], [5, 6]]
