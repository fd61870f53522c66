"""Outputs for a paper: row-level predictions, scores against a table's truth, sweeps and the paper table."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from in_process import patch_workers, run_in_process

import ctbench
from ctbench.leaderboard.parameter_sweeps import find_sweeps
from ctbench.leaderboard.presentation.overview import build_sweep_table
from ctbench.leaderboard.presentation.paper_table import build_paper_tables
from ctbench.leaderboard.published import label_as_published
from ctbench.leaderboard.ranking import build_boards
from ctbench.reporting.latex import format_as_latex
from support import get_usage_error, make_record, make_series, write_plugin


def simulate_table(n=200):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n), "arm": rng.choice(["placebo", "drug"], n)})
    table["mu0"], table["mu1"] = table.z, table.z + 1 + table.x
    table["y"] = np.where(table.arm == "drug", table.mu1, table.mu0) + 0.3 * rng.normal(size=n)
    return table


@pytest.mark.slow
@patch_workers()
def test_predictions_reproduce_scores_of_cached_records():
    options = {"methods": ["knn", "hurdle:resamples=20"], "datasets": "costs:n=200", "draws": 2, "trials": 2, "jobs": 1}
    cached_records = ctbench.run(**options)
    ctbench.run(**options, predictions="rows.csv")
    predictions = pd.read_csv("rows.csv").assign(error=lambda rows: rows.effect_1 - rows.true_effect_1)
    for cached in cached_records:
        draw_rows = predictions[(predictions.method == cached.method) & (predictions.draw == cached.draw)]
        test, in_sample = draw_rows[draw_rows.part == "test"], draw_rows[draw_rows.part != "test"]
        assert sorted(draw_rows.row) == list(range(1, 201))
        recomputed = {
            "pehe": np.sqrt(np.mean(test.error**2)),
            "pehe_in": np.sqrt(np.mean(in_sample.error**2)),
            "ate_error_in": abs(in_sample.error.mean()),
            "value": np.where(test.recommended == 1, test.true_outcome_1, test.true_outcome_0).mean(),
        }
        if cached.method != "knn":
            recomputed["coverage"] = test.true_effect_1.between(test.effect_1_low, test.effect_1_high).mean()
        assert recomputed == pytest.approx({name: cached.metrics[name] for name in recomputed})


@pytest.mark.slow
@patch_workers()
def test_table_predictions_use_its_labels_and_row_numbers():
    table = simulate_table().drop(columns=["mu0", "mu1"])
    table.loc[4, "y"] = np.nan
    results = ctbench.run(
        "ridge", data=table, treatment="arm", outcome="y", covariates="all", trials=0, jobs=1, predictions="p.parquet"
    )
    predictions = pd.read_parquet("p.parquet")
    assert Path("p.parquet").stat().st_mode & 0o077 == 0
    assert predictions.arm.tolist() == table.arm[predictions.row - 1].tolist()
    assert np.array_equal(predictions.observed, table.y[predictions.row - 1], equal_nan=True)
    values = (
        predictions.score_drug.where(predictions.recommended == "drug", predictions.score_placebo)
        .groupby(predictions.draw)
        .mean()
    )
    assert values.tolist() == pytest.approx([fold.metrics["value_dr"] for fold in results])


@pytest.mark.slow
def test_table_is_scored_against_truth_hidden_from_methods():
    simulate_table().to_csv("sim.csv", index=False)
    blind = write_plugin("blind", "assert train.x.shape[1] == 2; self.means = np.array([0.0, 1.0])")
    command = "run --data sim.csv --treatment arm --outcome y --covariates all --trials 0 --jobs 1 -m ridge -m"
    result = run_in_process(command, blind, "--truth mu0,mu1 --format json --predictions p.csv")
    rows = {row["method"]: row for row in json.loads(result.stdout)}
    assert (rows["ridge"]["metric"], rows["ridge"]["draws"]) == ("pehe", 10)
    assert rows["ridge"]["mean"] < 0.2
    test_rows = pd.read_csv("p.csv").query("part == 'test' and method == 'blind'")
    x = pd.read_csv("sim.csv").x[test_rows.row - 2].to_numpy()  # a file's rows are named by their lines
    assert rows["blind"]["mean"] == pytest.approx(np.sqrt((x.reshape(10, 60) ** 2).mean(axis=1)).mean())
    assert "is one of the inputs" in get_usage_error(command, blind, "--predictions sim.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"truth": ["mu1", "mu0"]}, "Use --truth mu0,mu1"),
        ({"truth": "mu0"}, "one column for each arm, in this order: placebo, drug"),
        ({"truth": "mu0,shifted"}, "not an effect"),
        ({"truth": "mu0,incomplete"}, "row 8"),
        ({"truth": "mu0,mu1", "covariates": "x,mu1"}, "no method may see"),
    ],
)
def test_invalid_truth_columns_are_rejected(options, message):
    table = simulate_table().assign(
        shifted=lambda rows: rows.mu1 + 1, incomplete=lambda rows: rows.mu1.mask(rows.index == 7)
    )
    with pytest.raises(ctbench.UsageError, match=message):
        ctbench.run("constant", data=table, treatment="arm", outcome="y", **{"covariates": "all"} | options)


@pytest.mark.slow
def test_method_parameter_sweep_is_plotted_as_png_and_pdf():
    run_in_process("run -m ridge:alpha=100,1,10 -m constant -d synthetic:n=100 --draws 3 --jobs 1 -o out")
    (figure,) = Path("out").glob("*.pdf")
    assert figure.read_bytes().startswith(b"%PDF")
    assert figure.with_suffix(".png").name in Path("out/report.md").read_text()
    assert "| alpha | 1 | 10 | 100 |" in Path("out/report.md").read_text()


def test_method_sweep_has_one_line_per_other_setting_including_default():
    records = [
        make_record(spec, 1, score, params={"a": a, "b": b})
        for spec, a, b, score in [("m", 1, 0, 5), ("m:a=2", 2, 0, 6), ("m:b=1", 1, 1, 7), ("m:a=2:b=1", 2, 1, 8)]
    ]
    by_a, by_b = map(build_sweep_table, find_sweeps(build_boards(records)))
    assert (by_a.header, by_a.rows) == (["a", "1", "2"], [["m", "5.00", "6.00"], ["m:b=1", "7.00", "8.00"]])
    assert by_b.rows == [["m", "5.00", "7.00"], ["m:a=2", "6.00", "8.00"]]


def build_records(method, dataset, scores):
    names = ("pehe", "pehe_in", "ate_error", "ate_error_in")
    return [
        make_record(method, draw, 0, dataset, metrics={name: score / (1 + index) for index, name in enumerate(names)})
        for draw, score in enumerate(scores, start=1)
    ]


def simulate_paper_tables(datasets):
    scores = np.array([10.0, 20, 30, 40])
    published, local = [], []
    for dataset in datasets:
        local += build_records("mine", dataset, scores)
        for index in range(27):
            published += build_records(f"a_rival_{index}", dataset, (2 + index) * scores + 1)
    return build_paper_tables(build_boards([*label_as_published(published), *local]))


def test_paper_table_has_in_and_out_of_sample_errors():
    (table,) = simulate_paper_tables(["one", "two"])
    assert table.get_column_titles()[1:5] == ["one: PEHE in", "one: PEHE out", "one: ATE in", "one: ATE out"]
    # The standard error of 10, 20, 30 and 40 is 6.45.
    assert table.rows[-1][:5] == ["mine †", "12.5 ± 3.2", "25.0 ± 6.5", "6.25 ± 1.61", "8.33 ± 2.15"]
    assert table.bold_cells == {(27, column) for column in range(1, 9)}
    (single_row,) = build_paper_tables(build_boards(make_series("mine", [1, 2])))
    assert (single_row.header, single_row.rows) == (["Method", "PEHE out"], [["mine", "1.50 ± 0.50"]])


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH.")
def test_paper_table_compiles_and_fits_the_page():
    tables = format_as_latex(simulate_paper_tables(["one", "two_b:c=0.1", "three"]))
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    Path("paper.tex").write_text(f"{preamble}\n{tables}\n\\end{{document}}")
    log = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True, text=True, check=True).stdout
    assert not re.search("Overfull|too large", log)


@pytest.mark.slow
def test_run_and_leaderboard_give_the_same_comparison():
    run_in_process("run -m constant -d synthetic:n=60 --draws 1 --jobs 1")
    options = "-d ihdp --compare --paper-table --format latex"
    from_run = run_in_process("run -m", write_plugin("mine"), "--draws 3 --jobs 1", options).stdout
    assert re.search(r"mine \\dag\{\} & .*\\pm", from_run)
    assert "deeptreat &" in from_run
    from_store = run_in_process("leaderboard", options)
    assert from_store.stdout == from_run
    assert "Left out synthetic:n=60" in from_store.stderr
