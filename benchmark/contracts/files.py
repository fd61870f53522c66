"""Atomic file output that never overwrites an input or an unrelated file, and the decoding of text files.

A command calls `check_output_path` before it does any work, and writes with `open_atomic_writer` or `write_files`.
"""

import fcntl
import hashlib
import logging
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

from ctbench.contracts.errors import UsageError

SQLITE_HEADER = b"SQLite format 3\0"
HEADER_BYTE_COUNT = 2**16
PARTIAL_FILE_NAME = ".ctbench-{}.partial"
PRIVATE_MODE, DEFAULT_MODE = 0o600, 0o666  # a new file's permissions, before the umask
TEXT_ENCODINGS = ["utf-8", "windows-1252"]  # tried in order, unless a byte-order mark names another

logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # it warns about empty and binary files, which callers report


@dataclass(frozen=True)
class FileKind:
    """A type of output file. An output may replace only an empty file, or one of its own kind.

    Attributes:
        name: The kind as it appears in messages, such as "a ctbench model".
        matches: Returns whether an existing file is of this kind.
    """

    name: str
    matches: Callable[[Path], bool]

    @classmethod
    def from_header_pattern(cls, name: str, pattern: bytes) -> Self:
        """Return the kind called `name`, of the files whose first bytes match the regular expression `pattern`."""
        return cls(name, lambda path: re.match(pattern, _read_header(path)) is not None)


PUBLISHED_HEADER = "<!-- Written by `ctbench publish`. -->"
# One pattern for each format of report. A report may replace one in any other format.
REPORT_HEADER_PATTERNS = (
    r"<!doctype html>[\s\S]*ctbench (leaderboard|report)",
    r"### .*\n[\s\S]*\n\| (:--|--:) \|",  # Markdown
    r"# Leaderboard\n[\s\S]*`ctbench publish`",
    re.escape(PUBLISHED_HEADER),
    r"% Needs \\usepackage\{booktabs\}",
    r"dataset,method,.*\brank\b",  # CSV
    r'\[\s*\{\s*"dataset": .*\s*"method": ',  # JSON
    r"(.*\n){2,9} *(─){9}",  # a table as the terminal shows it
)
REPORT_KIND = FileKind.from_header_pattern("a ctbench report", "|".join(REPORT_HEADER_PATTERNS).encode())
FIGURE_HEADER_PATTERN = rb"\x89PNG|%PDF|<\?xml[\s\S]*<svg"
FIGURE_KIND = FileKind.from_header_pattern("a figure", FIGURE_HEADER_PATTERN)


def check_output_path(path: Path | None, inputs: Iterable[object] = (), kind: FileKind | None = None) -> None:
    """Check that an output file can be written without destroying anything else.

    Args:
        path: The output file, or None if there is none.
        inputs: The command's inputs. Values that are not paths or strings are ignored.
        kind: If given, an existing file must be empty or of this kind.

    Raises:
        UsageError: If `path` is not writable, or is a directory, an input, a database or a file of another kind.
    """
    if path is None:
        return
    if path.is_dir():
        raise UsageError(f"{path} is a directory. Name a file to write.")
    if any(_is_same_file(path, Path(source).expanduser()) for source in inputs if isinstance(source, str | Path)):
        raise UsageError(f"{path} is one of the inputs, and would be overwritten. Choose another name.")
    if _is_stream(path):
        return
    if path.exists():
        _check_replaceable(path, kind)
    directory = next(parent for parent in path.resolve().parents if parent.exists())
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        raise UsageError(f"Cannot write {path}: {directory} is not a writable directory.")


@contextmanager
def open_atomic_writer(path: Path, kind: FileKind | None = None, *, private: bool = False) -> Iterator[BinaryIO]:
    """Open a temporary file that atomically replaces `path`, and keeps its permissions, if the block succeeds.

    Args:
        path: The output file. A pipe or a device is written directly.
        kind: The kind of file that may be replaced. Give it wherever the user chooses the name or the directory.
        private: Whether only the owner may read a new file, from its first byte. Set it for a user's rows.

    Raises:
        UsageError: If `check_output_path` refuses `path`, or writing fails.
    """
    try:
        check_output_path(path, kind=kind)
        if _is_stream(path):
            with path.open("wb") as file:
                yield file
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        remove_stale_partial_files(target.parent)
        mode = PRIVATE_MODE if private or target.exists() else DEFAULT_MODE
        partial_path, descriptor = _create_partial_file(target.parent, mode)
        try:
            # Closing a duplicate reports write errors before the rename, and keeps the lock until after it.
            with open(partial_path, "wb", opener=lambda name, flags: os.dup(descriptor)) as file:
                if target.exists():
                    _copy_permissions(target, partial_path)
                yield file
            partial_path.replace(target)
        finally:
            os.close(descriptor)
            partial_path.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error


def write_files(directory: Path, contents: Mapping[str, bytes], *, private: bool = False) -> None:
    """Write reports and their figures. If any path is refused, no file is written.

    Args:
        directory: The output directory.
        contents: Each file's content, by its path relative to `directory`.
        private: Whether only the owner may read the new files.
    """
    kinds = {
        name: FIGURE_KIND if re.match(FIGURE_HEADER_PATTERN, data) else REPORT_KIND for name, data in contents.items()
    }
    for name, kind in kinds.items():
        check_output_path(directory / name, kind=kind)
    for name, kind in kinds.items():
        with open_atomic_writer(directory / name, kind, private=private) as file:
            file.write(contents[name])


def remove_stale_partial_files(directory: Path, *, recursive: bool = False) -> None:
    """Remove the temporary files that killed writers left in `directory` and, if `recursive`, below it.

    A running writer holds a lock on its file, which is therefore left alone.
    """
    pattern = PARTIAL_FILE_NAME.format("[0-9a-f]" * 16)
    for path in directory.rglob(pattern) if recursive else directory.glob(pattern):
        with suppress(OSError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            path.unlink()


def decode_text(content: bytes) -> str:
    """Return `content` as text, by its byte-order mark or else the first of `TEXT_ENCODINGS` that fits."""
    from bs4 import UnicodeDammit

    return UnicodeDammit(content, user_encodings=TEXT_ENCODINGS).unicode_markup or ""


def format_file_stem(text: str) -> str:
    """Return a file name without suffix for the spec `text`, with a hash appended if two specs could share the name."""
    stem = re.sub(r"[^a-z0-9_.]+", "-", text.lower()).strip("-.")[:80]
    is_unambiguous = re.fullmatch(r"[a-z0-9_]+(:[a-z0-9_]+=[a-z0-9_.]+)*", text) and len(text) <= 80
    return stem if is_unambiguous else f"{stem}-{hashlib.sha256(text.encode()).hexdigest()[:8]}".lstrip("-")


def _create_partial_file(directory: Path, mode: int) -> tuple[Path, int]:
    """Return the path of a new temporary file, and a descriptor that holds an exclusive lock on it."""
    while True:
        path = directory / PARTIAL_FILE_NAME.format(secrets.token_hex(8))
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        with suppress(OSError):  # on a file system without locks, no file is ever removed as stale
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        if path.exists():  # another process may have removed it before it was locked
            return path, descriptor
        os.close(descriptor)


def _check_replaceable(path: Path, kind: FileKind | None) -> None:
    header = _read_header(path)
    if header.startswith(SQLITE_HEADER):
        raise UsageError(f"{path} is a database, and would be overwritten. Choose another name.")
    if header and kind and not kind.matches(path):
        raise UsageError(f"{path} is not {kind.name}, and would be overwritten. Choose another name, or remove it.")
    if not os.access(path, os.W_OK):
        raise UsageError(f"Cannot write {path}: it is read-only.")


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the group, mode and owner. If the group cannot be set, the mode would admit others, so it stays private."""
    status = source.stat()
    with suppress(PermissionError):
        os.chown(destination, -1, status.st_gid)
        shutil.copystat(source, destination)  # with any access control list
        os.utime(destination)
        os.chown(destination, status.st_uid, -1)


def _read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEADER_BYTE_COUNT)


def _is_same_file(first: Path, second: Path) -> bool:
    return first.samefile(second) if first.exists() and second.exists() else first.resolve() == second.resolve()


def _is_stream(path: Path) -> bool:
    """Return whether `path` is a pipe or a device."""
    return path.exists() and not path.is_file()
