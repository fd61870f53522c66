"""The command line, `ctbench.run` and suites."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from in_process import patch_workers, run_in_process

import ctbench
from support import get_usage_error, parse_records, run_cli, strip_timings, write_numbered_dataset, write_plugin

SWEEP_VALUES = ",".join(map(str, range(100, 200)))


def list_imported_modules(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "ctbench", *arguments.split()]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "needs_numpy"),
    [("--help", False), ("run --help", False), ("list", True), ("run -m constant -d ihdp --dry-run", True)],
)
def test_commands_import_only_what_they_use(arguments, needs_numpy):
    modules = list_imported_modules(arguments)
    assert "ctbench.cli" in modules
    assert not modules & {"torch", "econml", "stochtree", "pandas"}
    assert needs_numpy or "numpy" not in modules


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run -m constnat -d ihdp", "Did you mean 'constant'"),
        ("run -m constant -d ihdp:tset=0.1", "Did you mean 'test'"),
        ("run -m constant -d ihdp:test=1.5", "at most 0.9"),
        ("run -m constant -d ihdp --draws 0", "--draws"),
        ("run -m constant -d ihdp --draws 1001", "1 to 1,000"),
        ("run -m constant -d ihdp --store missing/store.db", "cannot be opened or written"),
        (f"run -m constant -d synthetic:n={SWEEP_VALUES}:d={SWEEP_VALUES}", "10,000 datasets"),
        (f"run -m constant -d synthetic:n={SWEEP_VALUES} --draws 100000", "10,000,000 records"),
        ("run --suite papre", "Did you mean 'paper'"),
        ("show deeptret", "Did you mean 'deeptreat'"),
        ("leaderboard", "no store"),
    ],
    ids=lambda text: text[:40],
)
def test_bad_usage_prints_one_message_and_writes_nothing(arguments, message):
    assert message in get_usage_error(arguments).splitlines()[-1]
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "options",
    [{"draws": "5-2"}, {"trials": -1}, {"seed": -1}, {"jobs": 0}, {"timeout": 0}, {"shard": "0/2"}, {"shard": "3/2"},
     {"device": "tpu"}, {"tune_on": "rloss"}, {"drawz": 3}, {"treatment": "arm"}, {"store": "."}],
)  # fmt: skip
def test_invalid_run_keywords_raise_usage_error(options):
    with pytest.raises(ctbench.UsageError):
        ctbench.run("constant", "ihdp", **options)
    assert not list(Path().iterdir())


def test_foreign_file_is_rejected_as_store():
    Path("notes.txt").write_text("Some notes.\n" * 100)
    Path("byte").write_text("x")
    with closing(sqlite3.connect("other.db")) as connection:
        connection.execute("CREATE TABLE things (name)")
    for name in ("notes.txt", "byte", "other.db"):
        original_content = Path(name).read_bytes()
        with pytest.raises(ctbench.UsageError, match="not a ctbench database"):
            ctbench.run("constant", "ihdp", store=name)
        assert Path(name).read_bytes() == original_content


@pytest.mark.slow
def test_records_do_not_depend_on_jobs_or_resuming():
    command = "run -m deeptreat:width=16 -d ihdp --trials 2 --json --draws"
    serial_records = parse_records(run_in_process(command, "5-7 --jobs 1 --store one.db"))
    run_in_process(command, "6-6 --jobs 1 --store two.db")
    resumed = run_cli(command, "5-7 --jobs 2 --store two.db")
    assert "1 cached, 2 to run" in resumed.stderr
    assert strip_timings(parse_records(resumed)) == strip_timings(serial_records)


@pytest.mark.slow
def test_cached_run_is_refitted_only_when_code_or_settings_change():
    counting_method = write_plugin("counted", 'print(1, file=open("fits", "a"))')
    command = f"run -m {counting_method} -d {write_numbered_dataset()} --draws 2 --jobs 1"

    def count_fits(run, *options):
        run(command, *options)
        return len(Path("fits").read_text().split())

    assert [count_fits(run_in_process), count_fits(run_cli)] == [2, 2]
    assert [count_fits(run_in_process, "--force"), count_fits(run_in_process, "--seed 1")] == [4, 6]
    write_plugin("counted", 'print(2, file=open("fits", "a"))')
    assert count_fits(run_cli) == 8
    rows = json.loads(run_in_process("leaderboard --format json").stdout)
    assert sorted((row["seed"], row["draws"]) for row in rows) == [(0, 2), (1, 2)]


@pytest.mark.slow
def test_dataset_is_rerun_when_its_input_file_changes():
    source = (
        Path(write_numbered_dataset()).read_text().replace("x[:, 1] + 1]", "x[:, 1] + float(open('effect').read())]")
    )
    Path("numbered.py").write_text(source)
    values = []
    for effect in ("1", "100"):
        Path("effect").write_text(effect)
        values.append(ctbench.run("constant", "./numbered.py", draws=1).records[0].metrics["value"])
    assert values[1] - values[0] == pytest.approx(99)


@pytest.mark.slow
@patch_workers()
def test_dry_run_shows_cached_due_and_skipped_draws():
    ctbench.run("constant", "ihdp", draws=2, jobs=1)
    original_content = Path("ctbench.db").read_bytes()
    plan = run_in_process(
        "run -m constant -m logging -m knn -d ihdp --draws 5 --tune-on cross-entropy --dry-run"
    ).stdout
    assert "2 cached, 3 to run" in plan
    assert "Skipped logging on ihdp: it predicts no effects" in plan
    assert "Skipped knn on ihdp: it predicts no probabilities" in plan
    assert Path("ctbench.db").read_bytes() == original_content


@pytest.mark.slow
@patch_workers()
def test_python_results_match_leaderboard_command():
    results = ctbench.run(["knn:k=3", "constant"], "ihdp", draws=6, trials=0, jobs=1)
    frame, board = results.to_frame(), results.leaderboard().set_index("method")
    assert len(frame) == 12
    assert board["mean"].to_dict() == pytest.approx(frame.groupby("method").pehe.mean().to_dict())
    markdown = run_in_process("leaderboard -d ihdp:test=0.3 -m constant --format markdown").stdout
    assert f"{board['mean']['constant']:.2f}" in markdown


@pytest.mark.slow
@patch_workers()
def test_suite_resolves_relative_plugin_paths_and_accepts_overrides():
    Path("study").mkdir()
    Path(write_plugin("mine")).rename("study/mine.py")
    text = 'draws = 3\n[[run]]\nmethods = ["mine.py", "constant"]\ndatasets = ["ihdp"]\n'
    Path("study/suite.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    records = ctbench.run(suite="study/suite.toml", draws=1, jobs=1)
    assert [(record.method, record.draw) for record in records] == [("mine", 1), ("constant", 1)]
    assert len(ctbench.run("constant", suite="study/suite.toml", jobs=1)) == 3


@pytest.mark.slow
@patch_workers()
def test_excluded_method_runs_only_where_suite_names_it():
    tuned_run = '[[run]]\nmethods = ["all"]\nexclude = ["knn"]\n'
    untuned_run = '[[run]]\nmethods = ["knn"]\ntrials = 0\n'
    Path("suite.toml").write_text(f'datasets = ["hahn"]\ndraws = 1\ntrials = 2\n{tuned_run}{untuned_run}')
    records = ctbench.run(["knn", "ridge"], suite="suite.toml", jobs=1)
    assert [(record.method, record.settings.trials) for record in records] == [("ridge", 2), ("knn", 0)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("methods = [", "bad.toml"),
        ("method = []", "Did you mean 'methods'"),
        ('methods = "knn"', "Expected `array.*methods"),
        ('methods = ["knn"]\ndatasets = ["ihdp"]\ntrials = true', "Expected `int.*trials"),
        ('methods = ["knn"]\ndatasets = ["ihdp"]\n[[report]]\ntitle = "A"', "missing required field `kind`"),
        ('methods = ["all"]\ndatasets = ["ihdp"]\nexclude = ["kn"]', "Did you mean 'knn'"),
        ("", "needs methods"),
    ],
)
def test_invalid_suite_reports_the_cause(text, message):
    Path("bad.toml").write_text(text)
    with pytest.raises(ctbench.UsageError, match=message):
        ctbench.run(suite="bad.toml")
