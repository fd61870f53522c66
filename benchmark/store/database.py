"""The results database: one SQLite file."""

import json
import logging
import os
import sqlite3
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Self

import msgspec

from ctbench.contracts import Record, Series, UsageError

APPLICATION_ID = 0x43544221  # "CTB!"
SCHEMA_VERSION = 2  # 1 has the same tables, but its readers fail on a record with a field that they do not know
LOCK_TIMEOUT_SECONDS = 120
SCHEMA = (
    """CREATE TABLE series (
        id INTEGER PRIMARY KEY,
        dataset TEXT NOT NULL,
        method TEXT NOT NULL,
        settings TEXT NOT NULL,
        fingerprint TEXT NOT NULL,
        recency INTEGER NOT NULL,
        UNIQUE (dataset, method, settings, fingerprint)
    )""",
    """CREATE TABLE records (
        series INTEGER NOT NULL REFERENCES series,
        draw INTEGER NOT NULL,
        status TEXT NOT NULL,
        record TEXT NOT NULL,
        PRIMARY KEY (series, draw)
    )""",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {SCHEMA_VERSION}",
)
SERIES_MATCHES = "dataset = ? AND method = ? AND settings = ? AND fingerprint = ?"
NEXT_RECENCY = "(SELECT coalesce(max(recency), 0) + 1 FROM series)"
IS_SUPERSEDED = """EXISTS (
    SELECT 1 FROM series AS later WHERE later.recency > series.recency
    AND (later.dataset, later.method, later.settings) = (series.dataset, series.method, series.settings)
)"""
LOCK_ERRORS = (
    sqlite3.SQLITE_IOERR_LOCK,
    sqlite3.SQLITE_IOERR_RDLOCK,
    sqlite3.SQLITE_IOERR_UNLOCK,
    sqlite3.SQLITE_IOERR_CHECKRESERVEDLOCK,
)
SHARED_PERMISSIONS = stat.S_IRWXG | stat.S_IRWXO

log = logging.getLogger("ctbench")


def resolve_store_path(path: str | Path | None) -> Path:
    """Return the store's path: `path`, or else $CTBENCH_STORE, or else ctbench.db."""
    return Path(path or os.environ.get("CTBENCH_STORE") or "ctbench.db").expanduser()


class Store:
    """A connection to the results database, for use as a context manager.

    Several processes may share the file. It uses SQLite's rollback journal, which works on any file system with locks.
    A series is the records of one dataset, method, settings and fingerprint. Series that differ only in the fingerprint
    are versions of each other, and the one that ran last is current.
    """

    def __init__(self, path: Path, *, write: bool = False) -> None:
        """Open the database. A missing or empty file is a store with no records.

        Args:
            path: The SQLite file.
            write: Whether to create the file if necessary, and check that it is writable.

        Raises:
            UsageError: If the file cannot be opened, is not a ctbench database, or has a newer schema.
        """
        self.path = path
        uri = f"{path.absolute().as_uri()}?mode={'rwc' if write else 'rw'}"
        with self._translate_errors():
            database = uri if write or path.exists() else ":memory:"
            self._connection = sqlite3.connect(database, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None, uri=True)
        try:
            with self._open_transaction(write=write):
                self._is_empty = self._check_format()
                if write:
                    # In an existing store, rewriting the version and rolling back tests that it is writable.
                    for statement in SCHEMA if self._is_empty else SCHEMA[-1:]:
                        self._connection.execute(statement)
                    if not self._is_empty:
                        self._connection.rollback()
                    self._is_empty = False
        except BaseException:
            self._connection.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def read_series_records(self, series: Series) -> list[Record]:
        """Return the records of `series`, in order of draw."""
        return self._select_records(f"WHERE {SERIES_MATCHES} ORDER BY draw", _build_series_key(series))

    def read_all_records(self) -> list[Record]:
        """Return the records of every version of every series, in export order: the current version comes last."""
        return self._select_records("ORDER BY dataset, method, settings, recency, draw")

    def read_current_records(self) -> list[Record]:
        """Return the records of the current version of every series."""
        return self._select_records(f"WHERE NOT {IS_SUPERSEDED} ORDER BY dataset, method, settings, draw")

    def estimate_seconds_per_draw(self, series: Series) -> float | None:
        """Return the mean time of up to five successful draws of any version of `series`, or None if there are none."""
        where = "WHERE dataset = ? AND method = ? AND settings = ? AND status = 'ok' LIMIT 5"
        records = self._select_records(where, _build_series_key(series)[:3])
        return sum(record.seconds for record in records) / len(records) if records else None

    def add_records(self, records: Iterable[Record], *, replace: bool = True) -> int:
        """Store records in one transaction. A failed record never overwrites a successful one.

        Args:
            records: The records to insert.
            replace: Whether they may overwrite stored records. If false, only a success overwrites, and only a failure.

        Returns:
            The number of records that were inserted or overwritten.
        """
        records = list(records)
        if any(record.is_private for record in records):
            self._make_private()
        overwrite_condition = f"records.status != 'ok' {'OR' if replace else 'AND'} excluded.status = 'ok'"
        changed_count = 0
        with self._open_transaction(write=True):
            for series, group in groupby(records, key=lambda record: record.series):
                key = _build_series_key(series)
                self._connection.execute(f"INSERT OR IGNORE INTO series VALUES (NULL, ?, ?, ?, ?, {NEXT_RECENCY})", key)
                (series_id,) = self._connection.execute(f"SELECT id FROM series WHERE {SERIES_MATCHES}", key).fetchone()
                changed_count += self._connection.executemany(
                    "INSERT INTO records VALUES (?, ?, ?, ?) ON CONFLICT (series, draw) DO UPDATE "
                    f"SET status = excluded.status, record = excluded.record WHERE {overwrite_condition}",
                    ((series_id, r.draw, r.status, json.dumps(r.to_dict(), separators=(",", ":"))) for r in group),
                ).rowcount
            if changed_count:
                self._connection.execute(SCHEMA[-1])
        return changed_count

    def _make_private(self) -> None:
        """Remove other users' permissions before the file first holds a user's rows. The journal inherits them."""
        file_status = self.path.stat()
        holds_user_rows = "WHERE json_extract(record, '$.provenance.table') NOTNULL LIMIT 1"
        if not file_status.st_mode & SHARED_PERMISSIONS or self._select_records(holds_user_rows):
            return
        if os.geteuid() not in (0, file_status.st_uid):
            raise UsageError(f"{self.path} belongs to another user, who could read your table's rows. Use --store.")
        with suppress(PermissionError):  # some file systems have no permissions
            self.path.chmod(stat.S_IMODE(file_status.st_mode) & ~SHARED_PERMISSIONS)
            if self._select_records("LIMIT 1"):
                log.warning("%s now holds rows of your table, so only you can read it.", self.path)

    def mark_current(self, series: Iterable[Series]) -> None:
        """Make each of `series` the current version again, as when it is rerun after an edit is undone."""
        with self._open_transaction(write=True):
            update = f"UPDATE series SET recency = {NEXT_RECENCY} WHERE {SERIES_MATCHES} AND {IS_SUPERSEDED}"
            self._connection.executemany(update, map(_build_series_key, series))

    def _select_records(self, clause: str, parameters: tuple[str, ...] = ()) -> list[Record]:
        if self._is_empty:
            return []
        with self._translate_errors():
            query = f"SELECT record FROM series JOIN records ON records.series = series.id {clause}"
            documents = [text for (text,) in self._connection.execute(query, parameters)]
            # Parsing them as one array shares the keys' strings between records.
            return [Record.from_dict(fields) for fields in json.loads(f"[{','.join(documents)}]")]

    def _check_format(self) -> bool:
        """Raise if the file is not a ctbench database of a known schema, and return whether it is still empty."""
        application_id, version, table_count = (
            self._connection.execute(query).fetchone()[0]
            for query in ("PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master")
        )
        has_one_byte = self.path.exists() and self.path.stat().st_size == 1  # SQLite reads that as an empty database
        if (application_id, version, table_count) == (0, 0, 0) and not has_one_byte:
            return True
        if application_id != APPLICATION_ID:
            raise UsageError(f"{self.path} is not a ctbench database. Choose another file with --store.")
        if version > SCHEMA_VERSION:
            raise UsageError(f"{self.path} was written by a newer ctbench (schema {version}). Upgrade ctbench.")
        return False

    @contextmanager
    def _open_transaction(self, *, write: bool) -> Iterator[None]:
        with self._translate_errors(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, json.JSONDecodeError, msgspec.ValidationError) as error:
            raise UsageError(f"The store {self.path} {_describe_error(error)}") from error


def _describe_error(error: Exception) -> str:
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)
    use_local_disk = "Keep it on a local disk with --store, and move results with `ctbench export` and `import`."
    if code in LOCK_ERRORS:
        return f"cannot be locked: its disk has no file locks, as some network disks do not. {use_local_disk}"
    free_space = "Finished results are kept: free some space and run the same command again."
    descriptions = {
        sqlite3.SQLITE_NOTADB: "is not a ctbench database. Choose another file with --store.",
        sqlite3.SQLITE_CORRUPT: f"is damaged ({error}). Choose another file with --store.",
        sqlite3.SQLITE_FULL: f"cannot be written: the disk is full. {free_space}",
        sqlite3.SQLITE_IOERR: f"cannot be written: the disk is full or failing. {free_space}",
        sqlite3.SQLITE_BUSY: (
            f"could not be locked within {LOCK_TIMEOUT_SECONDS} s. Close the program that holds it. If none does, it "
            f"may be on a network disk that has no file locks. {use_local_disk}"
        ),
    }
    default = f"cannot be opened or written ({error}). Check that its directory exists and is writable."
    return descriptions.get(code & 0xFF, default)  # the low byte is the primary result code


def _build_series_key(series: Series) -> tuple[str, str, str, str]:
    return series.dataset, series.method, json.dumps(series.settings.to_dict(), sort_keys=True), series.fingerprint
