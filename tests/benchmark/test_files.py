import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from ctbench import UsageError
from ctbench.contracts.files import FileKind, check_output_path, decode_text, open_atomic_writer, write_files
from ctbench.store import Store
from support import make_series, run_cli

NOTE_KIND = FileKind.from_header_pattern("a note", rb"note:")


@pytest.fixture(autouse=True)
def _default_umask():
    original_umask = os.umask(0o022)
    yield
    os.umask(original_umask)


def get_mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.mark.parametrize(("private", "mode"), [(True, 0o600), (False, 0o644)])
def test_new_file_has_its_permissions_before_the_first_write(private, mode):
    with open_atomic_writer(Path("new"), private=private) as file:
        assert [get_mode(path) for path in Path().iterdir()] == [mode]
        file.write(b"rows")
    assert (get_mode("new"), Path("new").read_bytes()) == (mode, b"rows")


@pytest.mark.parametrize("private", [True, False])
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_replaced_file_keeps_its_permissions_and_symbolic_links(mode, private):
    Path("old").write_text("note: old")
    Path("old").chmod(mode)
    os.utime("old", (0, 0))
    Path("link").symlink_to("old")
    with open_atomic_writer(Path("link"), NOTE_KIND, private=private) as file:
        assert {get_mode(path) for path in Path().iterdir()} == {mode}
        file.write(b"note: new")
    assert (get_mode("old"), Path("old").read_text(), Path("link").is_symlink()) == (mode, "note: new", True)
    assert Path("old").stat().st_mtime > 0


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give a file away.")
def test_replaced_file_keeps_its_owner_and_group():
    Path("other_owner").touch()
    os.chown("other_owner", 1234, 5678)
    write_files(Path(), {"other_owner": b"new"})
    assert (Path("other_owner").stat().st_uid, Path("other_owner").stat().st_gid) == (1234, 5678)


def test_failed_write_leaves_the_old_file_unchanged():
    def interrupt_write():
        with open_atomic_writer(Path("old")) as file:
            file.write(b"half")
            raise KeyboardInterrupt

    Path("old").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        interrupt_write()
    assert [path.read_text() for path in Path().iterdir()] == ["old"]


def test_no_file_is_written_if_one_would_replace_another_kind():
    Path("empty").touch()
    Path("table").write_text("age,arm\n")
    with pytest.raises(UsageError, match="table is not a ctbench report"):
        write_files(Path(), {"empty": b"1", "table": b"2"})
    assert (Path("empty").read_text(), Path("table").read_text()) == ("", "age,arm\n")
    write_files(Path(), {"empty": b"1"})
    assert Path("empty").read_text() == "1"


@pytest.mark.parametrize("name", ["input", "directory/../input", "symbolic_link", "hard_link", "not_yet_created"])
def test_output_that_aliases_an_input_is_rejected(name, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    Path("directory").mkdir()
    Path("input").write_text("note: of the output's own kind")
    Path("symbolic_link").symlink_to("input")
    Path("hard_link").hardlink_to("input")
    with pytest.raises(UsageError, match="one of the inputs"):
        check_output_path(Path(name), [None, Path("~/input"), Path("not_yet_created")], NOTE_KIND)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("", "utf-8"), ("≥10 mg", "utf-8"), ("≥10 mg", "utf-8-sig"), ("≥10 mg", "utf-16"), ("Genève €", "windows-1252")],
)
def test_text_is_decoded_without_its_byte_order_mark(text, encoding):
    assert decode_text(text.encode(encoding)) == text


def kill_during_write(path):
    script = f"""
import os, pathlib
from ctbench.contracts.files import open_atomic_writer
with open_atomic_writer(pathlib.Path({path!r})):
    os.kill(os.getpid(), {signal.SIGKILL})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert len(list(Path(path).parent.glob("*.partial"))) == 1


@pytest.mark.slow
def test_next_write_removes_only_the_partial_files_of_killed_writers():
    kill_during_write("killed")
    Path("users.partial").touch()
    with open_atomic_writer(Path("running")) as file:
        file.write(b"rows")
        write_files(Path(), {"concurrent": b"rows"})
    assert sorted(path.name for path in Path().iterdir()) == ["concurrent", "running", "users.partial"]
    assert Path("running").read_bytes() == b"rows"


@pytest.mark.slow
def test_publish_removes_partial_files_from_directories_that_it_does_not_write():
    kill_during_write("board/results/other/ridge.jsonl")
    with Store(Path("ctbench.db"), write=True) as store:
        store.add_records(make_series("ridge", [1, 2]))
    run_cli("publish board")
    assert list(Path("board").rglob("*.partial")) == []
