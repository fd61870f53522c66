"""The exchange format: JSON Lines, one record per line, each with the format's version."""

import codecs
import json
from collections.abc import Sequence
from pathlib import Path

import msgspec

from ctbench.contracts import Record, UsageError
from ctbench.contracts.files import FileKind, open_atomic_writer
from ctbench.problems import check_metric

# A new field with a default needs no new version: older records take the default, and older readers keep the field.
FORMAT_VERSION = 2
MAX_DRAW = 2**31
RECORDS_FILE = FileKind.from_header_pattern("a file of ctbench records", rb'\{"format": \d+, "dataset": ')


def format_record_line(record: Record) -> str:
    """Return `record` as one line of the exchange format, with its newline."""
    return json.dumps({"format": FORMAT_VERSION, **record.to_dict()}, allow_nan=False) + "\n"


def write_records(records: Sequence[Record], path: Path) -> None:
    """Write `records` to `path` atomically. Only its owner can read a file that holds rows of a user's table."""
    with open_atomic_writer(path, RECORDS_FILE, private=any(record.is_private for record in records)) as file:
        file.writelines(format_record_line(record).encode() for record in records)


def read_records(path: Path) -> list[Record]:
    """Return the records in the file `path`, or in all .jsonl files below the directory `path`.

    Raises:
        UsageError: If any line is not a valid record.
    """
    if path.is_dir():
        return [record for file in sorted(path.rglob("*.jsonl")) for record in read_records(file)]
    records = []
    with path.open("rb") as lines:
        for line_number, line in enumerate(lines, start=1):
            text = line.removeprefix(codecs.BOM_UTF8).strip()
            try:
                if text:
                    records.append(_parse_record(text))
            except (ValueError, RecursionError, msgspec.DecodeError) as error:
                raise UsageError(f"{path}, line {line_number}: {error}. Nothing was imported.") from error
    return records


def _parse_record(line: bytes) -> Record:
    fields = msgspec.json.decode(line)
    version = fields.pop("format", None) if isinstance(fields, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError("it is not a ctbench record")
    if version > FORMAT_VERSION:
        raise ValueError(f"format {version} needs a newer ctbench")
    record = Record.from_dict(fields)
    if not 1 <= record.draw < MAX_DRAW:
        raise ValueError(f"the field 'draw' must be from 1 to {MAX_DRAW - 1}; found {record.draw}")
    check_metric(record.ranked_by)
    if record.status == "ok" and record.ranked_by not in record.metrics:
        raise ValueError(f"the record has status 'ok' but lacks its metric {record.ranked_by!r}")
    return record
