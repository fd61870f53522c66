"""Output files of every command: what they may replace, their permissions and their formats."""

import os
import shutil
import stat
from pathlib import Path

import pandas as pd
import pytest
from in_process import run_in_process

import ctbench
from ctbench import UsageError
from ctbench.cli.views import OutputFormat
from ctbench.store import Store
from ctbench.store.exchange import write_records
from support import make_patient_table, make_series, write_plugin

TABLE_OPTIONS = "--data trial.csv --treatment arm --outcome cd4 --covariates all --trials 0"
FIT_COMMAND = f"fit -m ./mine.py {TABLE_OPTIONS} -o"
PREDICT_COMMAND = "predict m.model --data new.csv -o"
WRITING_COMMANDS = {
    "fit": FIT_COMMAND,
    "predict": PREDICT_COMMAND,
    "export": "export",
    "leaderboard": "leaderboard --format csv -o",
    "run": "run --suite suite.toml --report",
}
EXISTING_FILES = [
    "trial.csv", "new.csv", "trial.parquet", "mine.py", "helper.py", "suite.toml", "m.model", "ctbench.db",
    "records.jsonl", "page.html", "notes.md", "photo.png",
]  # fmt: skip
REPLACEABLE_TARGETS = {("fit", "m.model"), ("export", "records.jsonl")}


def get_permissions(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("inputs"))
        table = make_patient_table(100)
        table.to_csv("trial.csv", index=False)
        table.to_parquet("trial.parquet")
        table.head(3).drop(columns=["arm", "cd4"]).to_csv("new.csv", index=False)
        Path("helper.py").write_text("SLOPE = 1\n")
        write_plugin("mine", imports="import helper")
        Path("suite.toml").write_text('methods = ["./mine.py"]\ndatasets = ["synthetic"]\n')
        Path("page.html").write_text("<!doctype html>\n<title>My own page</title>\n")
        Path("notes.md").write_text("### My own notes\n\nThey matter.\n")
        Path("photo.png").write_bytes(b"\x89PNG\r\n")
        ctbench.fit("constant", data=table, treatment="arm", outcome="cd4", covariates="all").save("m.model")
        records = [
            record
            for dataset in "xy"
            for method in "ab"
            for record in make_series(method, [1, 2, ord(method)], dataset)
        ]
        write_records(records, Path("records.jsonl"))
        with Store(Path("ctbench.db"), write=True) as store:
            store.add_records(records)
        return Path.cwd()


@pytest.fixture(autouse=True)
def _input_files(template_directory, tmp_path):
    shutil.copytree(template_directory, tmp_path, dirs_exist_ok=True)
    umask = os.umask(0o022)
    yield
    os.umask(umask)


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITING_COMMANDS)
def test_output_never_replaces_an_input_or_a_file_of_another_kind(name):
    original_files = read_all_files()
    for target in EXISTING_FILES:
        if (name, target) not in REPLACEABLE_TARGETS:
            with pytest.raises(UsageError, match=r"would be overwritten|format is not supported"):
                run_in_process(f"{WRITING_COMMANDS[name]} {target}")
    assert read_all_files() == original_files


@pytest.mark.slow
def test_output_directory_never_replaces_files_of_another_kind():
    Path("page.html").rename("index.html")
    Path("notes.md").rename("report.md")
    original_files = read_all_files()
    for line in ("leaderboard --format html -o .", "run --suite suite.toml -o ."):
        with pytest.raises(UsageError, match="would be overwritten"):
            run_in_process(line)
    with pytest.raises(UsageError, match="not a writable directory"):
        run_in_process("run --suite suite.toml -o suite.toml")
    assert read_all_files() == original_files


def test_predictions_do_not_replace_their_own_input():
    run_in_process(f"{PREDICT_COMMAND} out.csv")
    with pytest.raises(UsageError, match="one of the inputs"):
        run_in_process("predict m.model --data out.csv -o ./out.csv")


@pytest.mark.slow
def test_leaderboard_replaces_earlier_leaderboard_of_any_format():
    distinct_outputs = set()
    for options in [*OutputFormat, *(f"{name} --overall" for name in OutputFormat if name != "html"), "table"]:
        run_in_process(f"leaderboard -o board.html --format {options}")
        distinct_outputs.add(Path("board.html").read_bytes())
    assert len(distinct_outputs) == 2 * len(OutputFormat) - 1


@pytest.mark.parametrize(
    ("name", "separator"),
    [("out.csv", ","), ("out.TSV", "\t"), ("out.gz", ","), ("out.tsv.gz", "\t"), ("out.csv.bz2", ","),
     ("out.csv.xz", ","), ("out.csv.zip", ","), ("out.parquet", None)],
)  # fmt: skip
def test_predictions_have_the_suffix_format_and_are_private(name, separator):
    run_in_process(f"{PREDICT_COMMAND} {name}")
    assert get_permissions(name) == 0o600
    Path(name).chmod(0o640)
    run_in_process(f"{PREDICT_COMMAND} {name}")
    assert get_permissions(name) == 0o640
    actual = pd.read_csv(name, sep=separator, keep_default_na=False) if separator else pd.read_parquet(name)
    expected = ctbench.load_model("m.model").predict("new.csv")
    assert actual.recommended.tolist() == expected.recommended.tolist()
    assert actual.effect_NA.tolist() == pytest.approx(expected.effect_NA.tolist())


@pytest.mark.parametrize("name", ["o.dta", "o.sav", "o.xlsx", "o.json", "o.csv.zst", "o.tar.gz", "o.parquet.gz"])
def test_unsupported_predictions_format_is_rejected(name):
    with pytest.raises(UsageError, match=r"not supported\. Choose \.parquet"):
        run_in_process(f"{PREDICT_COMMAND} {name}")
    assert not Path(name).exists()


@pytest.mark.slow
def test_only_outputs_from_users_table_are_private():
    run_in_process("export public.jsonl")
    run_in_process(f"{FIT_COMMAND} private.model")
    run_in_process(f"run -m constant {TABLE_OPTIONS} --draws 1 --jobs 1 --report private.html -o private")
    run_in_process("export private.jsonl")
    assert [
        get_permissions(name) for name in ("private.model", "private.html", "private/report.md", "private.jsonl")
    ] == [0o600] * 4
    assert get_permissions("public.jsonl") == 0o644
