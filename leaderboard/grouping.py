"""Partitioning of records into the groups that share a board, and the designs (tasks) within a dataset family."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter
from typing import Self

from ctbench.contracts import Record, Series
from ctbench.leaderboard.labels import strip_parameters
from ctbench.leaderboard.published import are_comparable


@dataclass(frozen=True)
class RecordGroup:
    """Series that can be compared draw by draw.

    Attributes:
        series: The records of each series, in draw order.
        version: The group's number, if records of different data were found under one dataset name.
        is_development: Whether it holds the development draws that only some methods have.
        study: The design that was split from a family of real data, if any.
        source_records: If it joins the boards of several designs, their records under the original specs and draws.
    """

    series: Sequence[Sequence[Record]]
    version: int | None = None
    is_development: bool = False
    study: str | None = None
    source_records: Sequence[Record] = ()

    @property
    def is_pooled(self) -> bool:
        return bool(self.source_records)

    @property
    def draws(self) -> set[int]:
        return {record.draw for records in self.series for record in records}

    def select_draws(self, draws: set[int]) -> Self:
        """Return the group restricted to `draws`, without the series that have none of them."""
        series = [[record for record in records if record.draw in draws] for records in self.series]
        return replace(self, series=[records for records in series if records])


def group_records(records: Iterable[Record]) -> list[RecordGroup]:
    """Partition `records` into one group per board, in display order. A repeated draw keeps its last record."""
    by_series: dict[Series, dict[int, Record]] = defaultdict(dict)
    for _, adjacent_records in groupby(records, attrgetter(*Series._fields)):
        series = list(adjacent_records)
        by_series[series[0].series] |= {record.draw: record for record in series}
    all_series = [[by_draw[draw] for draw in sorted(by_draw)] for by_draw in by_series.values()]

    versions_by_dataset: dict[str, list[_DataVersion]] = defaultdict(list)
    for series in sorted(all_series, key=lambda series: _get_series_sort_key(series[0])):
        versions = versions_by_dataset[series[0].dataset]
        if matching_version := next((version for version in versions if version.is_compatible(series)), None):
            matching_version.add_series(series)
        else:
            versions.append(_DataVersion(series))

    groups = []
    for versions in versions_by_dataset.values():
        for number, version in enumerate(versions, start=1):
            for study in _split_studies(RecordGroup(version.series, number if len(versions) > 1 else None)):
                groups += _split_development_draws(study)
    return groups


class _DataVersion:
    """Series that were scored in the same way, on the same data for every draw that they share."""

    def __init__(self, records: list[Record]) -> None:
        self.series: list[list[Record]] = []
        self.by_draw: dict[int, Record] = {}
        self.representative = records[0]
        self.add_series(records)

    def add_series(self, records: list[Record]) -> None:
        self.series.append(records)
        self.by_draw |= {record.draw: record for record in records if record.data and record.status == "ok"}
        self.representative = _get_representative([self.representative, *records])

    def is_compatible(self, records: list[Record]) -> bool:
        representative = _get_representative(records)
        # The representatives may be of different draws, so their data checksums are not compared.
        pairs = [(replace(self.representative, data=None), representative)]
        pairs += [(record, self.by_draw[record.draw]) for record in records if record.draw in self.by_draw]
        has_same_direction = representative.maximize == self.representative.maximize
        return has_same_direction and all(are_comparable(*pair) for pair in pairs)


def _get_representative(records: Sequence[Record]) -> Record:
    """Return the first successful record, if any: a failed one does not show how it would have been scored."""
    return next((record for record in records if record.status == "ok"), records[0])


def _split_studies(group: RecordGroup) -> list[RecordGroup]:
    """Split a family of real data by design, since its designs are separate studies whose rows cannot be pooled."""
    if not any(_get_representative(records).rows for records in group.series):
        return [group]
    designs = {record.draw: design for records in group.series for record in records if (design := get_design(record))}
    if len(set(designs.values())) < 2:
        return [group]
    draws_by_design = defaultdict(set)
    for draw in group.draws:
        draws_by_design[designs.get(draw)].add(draw)
    studies = sorted(draws_by_design, key=get_design_sort_key)
    return [replace(group.select_draws(draws_by_design[study]), study=study) for study in studies]


def _split_development_draws(group: RecordGroup) -> list[RecordGroup]:
    """Separate the development draws that only some methods have, which would leave the other methods unranked."""
    development_draws = {record.draw for records in group.series for record in records if record.development}
    shared_draws = set.intersection(*({record.draw for record in records} for records in group.series))
    if not (unshared_draws := development_draws - shared_draws):
        return [group]
    development_group = replace(group.select_draws(unshared_draws), is_development=True)
    return [part for part in (group.select_draws(group.draws - unshared_draws), development_group) if part.series]


def _get_series_sort_key(record: Record) -> tuple[object, ...]:
    """Order by dataset name, parameter values and design, and then by method."""
    values = [
        (key, 0, value) if isinstance(value, int | float) else (key, 1, str(value))
        for key, value in record.dataset_params.items()
        if key != "design"
    ]
    design_key = get_design_sort_key(get_design(record) if ":design=" in record.dataset else None)
    return strip_parameters(record.dataset), values, design_key, record.dataset, record.method, repr(record.series)


def get_design(record: Record) -> str | None:
    """Return the design (the task within its family) of `record`. A draw that failed to generate may have none."""
    design = record.dataset_params.get("design")
    return None if design is None else str(design)


def get_design_sort_key(design: str | None) -> tuple[int, str]:
    """Return a key for `design` that puts None first, then numbers by value, then names."""
    if design is None:
        return -1, ""
    return (int(design), "") if design.isdecimal() else (2**63, design)


def remove_parameter(spec: str, parameter: str) -> str:
    """Return `spec` without its value of `parameter`."""
    return ":".join(part for part in spec.split(":") if not part.startswith(f"{parameter}="))


def replace_design(spec: str, design: str) -> str:
    """Return the dataset `spec` with its design set to `design`, and its parameters sorted as in a record."""
    name, *parameters = remove_parameter(spec, "design").split(":")
    return ":".join([name, *sorted([*parameters, f"design={design}"])])
