import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ctbench
from ctbench import UsageError
from ctbench.store import Store
from ctbench.store.exchange import format_record_line, read_records, write_records
from support import (
    ROOT,
    get_usage_error,
    make_record,
    make_series,
    run_cli,
    strip_timings,
    write_numbered_dataset,
    write_plugin,
)

STORED = ROOT / "tests/stored"


@pytest.fixture
def store():
    with Store(Path("test.db"), write=True) as open_store:
        yield open_store


def test_failed_record_never_replaces_a_successful_one(store: Store):
    store.add_records([make_record("a", 1, 1.0), make_record("a", 2, 0, status="failed")])
    store.add_records([make_record("a", 1, 0, status="timeout"), make_record("a", 2, 2.0)])
    assert [(r.status, r.metrics["pehe"]) for r in store.read_all_records()] == [("ok", 1.0), ("ok", 2.0)]


def test_last_run_version_is_current_and_earlier_versions_are_kept(store: Store):
    old, new = make_record("a", 1, 1.0, fingerprint="z"), make_record("a", 1, 2.0, fingerprint="b")
    store.add_records([old, new])
    assert store.read_current_records() == [new]
    store.mark_current([old.series])
    assert store.read_current_records() == [old]
    with Store(Path("copy.db"), write=True) as copy:
        copy.add_records(store.read_all_records(), replace=False)
        assert (copy.read_current_records(), len(copy.read_all_records())) == ([old], 2)


def test_newer_schema_is_rejected(store: Store):
    with closing(sqlite3.connect("test.db")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(UsageError, match="newer ctbench"):
        Store(Path("test.db"))


@given(st.text(), st.floats(allow_nan=False, allow_infinity=False))
def test_records_round_trip_through_export(error, score):
    original = [make_record("a", 1, score, error=error, rows={"value_dr": [score]})]
    write_records(original, Path("records.jsonl"))
    assert read_records(Path("records.jsonl")) == original


@pytest.mark.parametrize(
    ("old", "new"),
    [('{}}', '{'), ('{}}', '{"metrics": 1}}'),
     ('"draw": 2', '"draw": "2"'), ('"draw": 2', '"draw": 0'), ("2.0", "NaN"),
     ('"ok"', '"fine"'),
     ('"goal": "effects", ', ""), ('"format": 2', '"format": 3'), ('"seed": 0', '"seed": []'), ('{"pehe": 2.0}', "{}")],
)  # fmt: skip
def test_import_error_names_the_invalid_line(old, new):
    first, second = map(format_record_line, make_series("a", [1, 2]))
    Path("records.jsonl").write_text(first + second.replace(old, new))
    with pytest.raises(UsageError, match="line 2"):
        read_records(Path("records.jsonl"))


def test_missing_fields_take_defaults_and_unknown_fields_are_preserved(store: Store):
    line = format_record_line(make_record("a", 1, 1.0))
    Path("older.jsonl").write_text(line.replace('"traits": {}, ', ""))
    assert read_records(Path("older.jsonl")) == [make_record("a", 1, 1.0)]
    newer_line = line.replace("}\n", ', "energy": {"joules": 3}}\n')
    Path("newer.jsonl").write_text(newer_line)
    store.add_records(read_records(Path("newer.jsonl")))
    assert list(map(format_record_line, store.read_all_records())) == [newer_line]


def test_store_becomes_private_before_it_first_holds_user_rows(store: Store):
    Path("test.db").chmod(0o664)
    store.add_records([make_record("a", 1, 1.0)])
    assert Path("test.db").stat().st_mode & 0o777 == 0o664
    store.add_records([make_record("a", 1, 1.0, dataset="mine", provenance={"table": "--data mine.csv"})])
    assert Path("test.db").stat().st_mode & 0o777 == 0o600
    Path("test.db").chmod(0o640)  # the owner shares it deliberately, so it is not made private again
    store.add_records([make_record("a", 2, 1.0, dataset="mine", provenance={"table": "--data mine.csv"})])
    assert Path("test.db").stat().st_mode & 0o777 == 0o640


NO_LOCKS_SOURCE = """
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>
int fcntl64(int file, int command, ...) {
    va_list rest;
    va_start(rest, command);
    if (command == F_SETLK || command == F_SETLKW) { errno = ENOSYS; return -1; }
    return syscall(SYS_fcntl, file, command, va_arg(rest, void *));
}
int fcntl(int file, int command, ...) __attribute__((alias("fcntl64")));
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="It needs Linux and a C compiler.")
def test_file_system_without_locks_is_reported():
    Path("no_locks.c").write_text(NO_LOCKS_SOURCE)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "no_locks.so", "no_locks.c"], check=True)
    environment = os.environ | {"LD_PRELOAD": str(Path("no_locks.so").resolve())}
    message = run_cli("import", STORED / "records-1.jsonl", status=2, env=environment).stderr
    assert "no file locks" in message
    assert "full" not in message


@pytest.mark.slow
def test_merged_shards_equal_the_full_run_and_import_is_idempotent():
    methods = [
        "constant",
        write_plugin("stacked", body="@classmethod\ndef fit_many(cls, fits): super().fit_many(fits)"),
    ]
    run = partial(ctbench.run, methods, write_numbered_dataset(), draws=12, jobs=1)
    full_run = run(store="full.db")
    shards = [run(store=f"{index}.db", shard=f"{index}/3") for index in (1, 2, 3)]
    assert sorted([r.draw for r in shard if r.method == "stacked"] for shard in shards) == [
        [1, 2, 3, 4, 5],
        [6, 7, 8, 9, 10],
        [11, 12],
    ]
    for index in (1, 2, 3):
        run_cli(f"export {index}.jsonl --store {index}.db")
    Path("truncated.jsonl").write_bytes(Path("3.jsonl").read_bytes()[:-20])
    assert "truncated.jsonl, line" in get_usage_error("import 1.jsonl truncated.jsonl")
    assert not Path("ctbench.db").exists()
    run_cli("import 1.jsonl 2.jsonl 3.jsonl")
    content_after_import = Path("ctbench.db").read_bytes()
    assert "Imported 0" in run_cli("import 3.jsonl 2.jsonl").stderr
    assert "would be overwritten" in get_usage_error("export ctbench.db")
    assert Path("ctbench.db").read_bytes() == content_after_import
    with Store(Path("ctbench.db")) as merged:
        assert strip_timings(merged.read_all_records()) == strip_timings(full_run)


@pytest.mark.parametrize("version", [1, 2])
def test_stores_and_exports_of_every_released_format_open_without_loss(version):
    records = STORED / f"records-{version}.jsonl"
    exported = read_records(records)
    with Store(Path(shutil.copy(STORED / f"store-{version}.sqlite", ".")), write=True) as old_store:
        assert old_store.read_all_records() == exported
        old_store.add_records([make_record("zzz", 1, 1.0, dataset="zzz")])
        assert old_store.read_all_records()[:-1] == exported
    for line, loaded_record in zip(records.read_text().splitlines(), exported, strict=True):
        stored_fields = json.loads(line)
        del stored_fields["format"]
        assert stored_fields.items() <= loaded_record.to_dict().items()
    assert {(r.status, bool(r.rows)) for r in exported} == {("ok", False), ("ok", True), ("failed", False)}
