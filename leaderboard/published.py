"""The published records that ship with the package: loading them, marking outdated ones, and merging in new ones.

A published row is current while the protocol, the revisions of its method and dataset, and the data are unchanged.
The exact code and libraries that produced it are only provenance.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec

from ctbench.contracts import Record, Series
from ctbench.contracts.files import format_file_stem
from ctbench.contracts.record import PROTOCOL
from ctbench.leaderboard.labels import strip_parameters
from ctbench.leaderboard.outcome_traits import add_outcome_traits
from ctbench.registry import DATASET, METHOD, PluginKind
from ctbench.registry.discovery import get_revision

RESULTS_DIRECTORY = Path(__file__).parent / "results"
UNPUBLISHED_ROW_SCORES = ("rate", "calibration_loss")  # only their means are published
SIGNIFICANT_DIGITS, SECONDARY_METRIC_DIGITS, SECONDS_DECIMALS = 7, 5, 4


def load_published_records(dataset: str | None = None) -> list[Record]:
    """Return the published records of `dataset`, or of all datasets, labelled as by `label_as_published`.

    `ctbench publish` has validated the files, so they are decoded directly, which is much faster than validating again.
    """
    directory = RESULTS_DIRECTORY if dataset is None else RESULTS_DIRECTORY / format_file_stem(dataset)
    decoder = msgspec.json.Decoder(Record)
    paths = sorted(directory.rglob("*.jsonl"))
    return _label_in_place([record for path in paths for record in decoder.decode_lines(path.read_bytes())])


def label_as_published(records: Iterable[Record]) -> list[Record]:
    """Return copies of `records` that form one series per revision, with outdated ones marked in their provenance."""
    return _label_in_place([replace(record, provenance=dict(record.provenance)) for record in records])


def _label_in_place(records: list[Record]) -> list[Record]:
    """Label `records`, which nothing else may refer to yet. Copying each one would take as long as decoding it."""
    for _, group in groupby(records, attrgetter("dataset", "method", "settings.protocol", "revisions", "fingerprint")):
        series = list(group)
        fingerprint, provenance = _get_published_series(series[0]).fingerprint, {"code": series[0].fingerprint}
        if reason := _get_outdated_reason(series[0]):
            provenance["outdated"] = reason
        for record in series:
            record.provenance.update(provenance)
            object.__setattr__(record, "fingerprint", fingerprint)
    return records


def _get_published_series(record: Record) -> Series:
    """Return the series keyed by revisions. An external plugin has none, so it keeps its code fingerprint."""
    if not record.revisions:
        return record.series
    return record.series._replace(fingerprint="r{method}.{dataset}".format_map(record.revisions))


def _get_outdated_reason(record: Record) -> str | None:
    reasons = [] if record.settings.protocol == PROTOCOL else [f"protocol {record.settings.protocol}"]
    reasons += [f"an earlier revision of the {kind.label}" for kind in (METHOD, DATASET) if _is_revised(record, kind)]
    return " and ".join(reasons) or None


def _is_revised(record: Record, kind: PluginKind) -> bool:
    current_revision = get_revision(strip_parameters(record.method if kind == METHOD else record.dataset), kind)
    return current_revision is not None and current_revision != record.revisions.get(kind.label, 1)


def get_published_seconds(series: Series) -> float | None:
    """Return the published seconds per draw for the dataset, trials and method revision of `series`, or None."""
    return _compute_mean_seconds(series.dataset).get((series.method, series.settings.trials))


@cache
def _compute_mean_seconds(dataset: str) -> dict[tuple[str, int], float]:
    seconds = defaultdict(list)
    for record in load_published_records(dataset):
        if not _is_revised(record, METHOD):
            seconds[record.method, record.settings.trials].append(record.seconds)
    return {key: fmean(values) for key, values in seconds.items()}


def merge_result_files(old_records: Sequence[Record], new_records: Sequence[Record]) -> dict[str, list[Record]]:
    """Merge new records into the published ones.

    New records extend the old ones of the same series, so publishing from a smaller store loses nothing. They replace
    those of another series of the same dataset and method, unless their protocol or revisions are older.

    Args:
        old_records: The records that are already published.
        new_records: The records to publish.

    Returns:
        The records of each file, by its path in the results directory. There is one file per dataset and method.
    """
    latest: dict[tuple[str, str], tuple[int, ...]] = defaultdict(tuple)
    for record in [*old_records, *new_records]:
        latest[record.dataset, record.method] = max(latest[record.dataset, record.method], _get_version(record))
    new_records = [_compact_record(r) for r in new_records if _get_version(r) == latest[r.dataset, r.method]]
    new_records = add_outcome_traits(new_records, old_records)

    new_series = {_get_published_series(record) for record in new_records}
    rerun = {(record.dataset, record.method) for record in new_records}
    retained = [r for r in old_records if _get_published_series(r) in new_series or (r.dataset, r.method) not in rerun]

    files: dict[str, dict[tuple[str, int], Record]] = defaultdict(dict)
    for record in [*_drop_incomparable(retained, new_records), *new_records]:
        file_records = files[f"{format_file_stem(record.dataset)}/{format_file_stem(record.method)}.jsonl"]
        key = repr(_get_published_series(record)), record.draw
        if key not in file_records or record.status == "ok" or file_records[key].status != "ok":
            file_records[key] = record
    return {path: [records[key] for key in sorted(records)] for path, records in sorted(files.items())}


def _compact_record(record: Record) -> Record:
    """Return `record` without the digits and row scores that no board shows, to keep the package small."""
    scores = {name: getattr(record, name) for name in ("seconds", "metrics", "diagnostics", "rows")}
    row_keys = record.rows.keys() - UNPUBLISHED_ROW_SCORES
    at_defaults = _compact_fields(record.at_defaults, record.ranked_by, {record.ranked_by, "size"})
    return replace(record, **_compact_fields(scores | {"at_defaults": at_defaults}, record.ranked_by, row_keys))


def _compact_fields(fields: Mapping[str, Any], ranked_by: str, row_keys: Collection[str]) -> dict[str, Any]:
    """Round the scores in `fields`, and keep only the row scores in `row_keys`."""
    compacted = dict(fields)
    for name, values in fields.items():
        if name == "seconds":
            compacted[name] = round(values, SECONDS_DECIMALS)
        elif name == "rows":
            compacted[name] = {key: rows for key, rows in values.items() if key in row_keys}
        elif name in ("metrics", "diagnostics"):
            digits = SECONDARY_METRIC_DIGITS if name == "metrics" else SIGNIFICANT_DIGITS
            compacted[name] = {
                key: float(f"{value:.{SIGNIFICANT_DIGITS if key == ranked_by else digits}g}")
                for key, value in values.items()
            }
    return compacted


def _get_version(record: Record) -> tuple[int, ...]:
    """Return a sort key that is higher for a newer protocol or revision."""
    return record.settings.protocol, record.revisions.get("dataset", 1), record.revisions.get("method", 1)


def _drop_incomparable(old_records: Sequence[Record], new_records: Sequence[Record]) -> list[Record]:
    """Drop the old series that cannot share a board with the current new records, and would form an outdated board."""
    current = {(r.dataset, r.draw): r for r in new_records if r.data and r.revisions and not _get_outdated_reason(r)}
    incomparable_series = {
        _get_published_series(record)
        for record in old_records
        if (new_record := current.get((record.dataset, record.draw))) and not are_comparable(record, new_record)
    }
    return [record for record in old_records if _get_published_series(record) not in incomparable_series]


def are_comparable(old: Record, new: Record) -> bool:
    """Return whether the records `old` and `new` of one draw have comparable scores.

    They need the same metric and data. Scores estimated on real data also need the same protocol, whereas scores
    against the ground truth do not.
    """
    if old.ranked_by != new.ranked_by or old.data not in (None, new.data):
        return False
    return not old.rows or old.settings.protocol == new.settings.protocol
