"""Comparing a run with the published results without refitting them (`--compare`), and completing them (`--due`)."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import groupby
from typing import Any, Self

from ctbench.contracts import Record, UsageError
from ctbench.contracts.record import PROTOCOL
from ctbench.leaderboard.published import are_comparable, load_published_records
from ctbench.registry import DATASET, Spec, resolve_specs
from ctbench.runner.blocks import Job
from ctbench.runner.compute import make_draw
from ctbench.runner.plan import Plan, make_plan, resolve_choices
from ctbench.runner.requests import Request, parse_draws

NON_LIBRARY_KEYS = ("ctbench", "python", "device", "command", "external")  # of a record's provenance


class NotComparableError(UsageError):
    """A dataset has no published results that a new run can be compared with."""


@dataclass
class Comparison:
    """A run that is ranked among the published results.

    Attributes:
        requests: The requests to run, with the published settings.
        records: The published records of the same draws.
        skipped_datasets: The datasets of a suite that have no comparable results.
    """

    requests: list[Request] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    skipped_datasets: list[str] = field(default_factory=list)

    @classmethod
    def from_requests(cls, requests: Sequence[Request], explicit_settings: Collection[str], *, is_suite: bool) -> Self:
        """Give each dataset its published draws and tuning settings.

        Args:
            requests: What the user asked to run.
            explicit_settings: The names of the settings that the user gave, which are not replaced.
            is_suite: Whether to skip a dataset without comparable results, instead of raising `NotComparableError`.
        """
        comparison = cls()
        for request in requests:
            for dataset in resolve_choices(request.datasets, DATASET):
                try:
                    records = _load_comparable_records(dataset)
                except NotComparableError:
                    if not is_suite:
                        raise
                    comparison.skipped_datasets.append(dataset.text)
                    continue
                settings = {
                    key: value for key, value in _infer_settings(records).items() if key not in explicit_settings
                }
                dataset_request = replace(request, datasets=[dataset], **settings)
                draws = parse_draws(dataset_request.draws) or ()
                published_draws = {record.draw for record in records}
                if unpublished_draws := set(draws) - published_draws:
                    raise UsageError(
                        f"--compare: {dataset.text} is published for draws 1 to {max(published_draws)}, "
                        f"not {min(unpublished_draws)}."
                    )
                comparison.requests.append(dataset_request)
                comparison.records += [record for record in records if record.draw in draws]
        if not comparison.requests:
            raise UsageError(f"--compare: there are no published results on {', '.join(comparison.skipped_datasets)}.")
        return comparison

    def list_notes(self, plan: Plan) -> list[str]:
        """Return the caveats of the comparison. Raise `UsageError` if `plan` is not tuned like the published runs."""
        _check_same_tuning(plan, self.records)
        versions = {name: version for job in plan.jobs for name, version in job.libraries.items()}
        notes = describe_library_differences(versions, self.records)
        if self.skipped_datasets:
            notes.append(f"Left out, with no published results to compare with: {', '.join(self.skipped_datasets)}.")
        return notes


def compare_stored_records(stored_records: Sequence[Record]) -> tuple[list[Record], list[str]]:
    """Combine `stored_records` with the published records of the same draws.

    Returns:
        The records to rank, and notes on the stored ones that cannot be compared.

    Raises:
        UsageError: If no stored record can be compared.
    """
    by_dataset = defaultdict(list)
    for record in stored_records:
        by_dataset[record.dataset].append(record)
    local_records, reference_records, notes = [], [], []
    for name, records in by_dataset.items():
        try:
            published = _load_comparable_records(resolve_specs(name, DATASET)[0])
        except UsageError:
            notes.append(f"Left out {name}, which has no published results to compare with.")
            continue
        by_draw = {record.draw: record for record in published if record.data}
        settings = _infer_settings(published)
        records = [record for record in records if record.draw in by_draw]
        incomparable_series = {
            record.series
            for record in records
            if _has_different_tuning(record, settings) or not are_comparable(record, by_draw[record.draw])
        }
        for series in sorted(incomparable_series, key=str):
            notes.append(f"Left out {series.method} ({series.settings}) on {name}: its tuning or its data differs.")
        records = [record for record in records if record.series not in incomparable_series]
        draws = {record.draw for record in records}
        local_records += records
        reference_records += [record for record in published if record.draw in draws]
    if not local_records:
        raise UsageError(" ".join(["--compare: no stored record can be compared with the published ones.", *notes]))
    versions = {name: version for record in local_records for name, version in record.provenance.items()}
    return merge_with_published(local_records, reference_records), notes + describe_library_differences(
        versions, reference_records
    )


def merge_with_published(local_records: Sequence[Record], published: Sequence[Record]) -> list[Record]:
    """Return `local_records`, then the `published` ones whose method they do not repeat with the same settings."""

    def get_row_key(record: Record) -> tuple[object, ...]:
        settings = record.settings
        return record.dataset, record.method, settings.seed, settings.trials, settings.tune_on

    local_keys = set(map(get_row_key, local_records))
    return [*local_records, *(record for record in published if get_row_key(record) not in local_keys)]


def describe_library_differences(local_versions: Mapping[str, str], published: Iterable[Record]) -> list[str]:
    """Return one note that names the libraries whose `local_versions` differ from those in `published`, or none."""
    differences = {
        f"{name} {local_versions[name]} (published: {version})"
        for record in published
        for name, version in record.provenance.items()
        if local_versions.get(name, version) != version and name not in NON_LIBRARY_KEYS
    }
    if not differences:
        return []
    return [f"Libraries differ from the published run's, which can move scores: {', '.join(sorted(differences))}."]


def find_due_requests(requests: Sequence[Request], timeout: float) -> list[Request]:
    """Return the draws of `requests` whose published record is missing, failed or outdated.

    `timeout`, in seconds per fit, is needed to build the plan.
    """
    draws_by_job: dict[Job, set[int]] = defaultdict(set)
    for block in make_plan(requests, timeout=timeout).blocks:
        draws_by_job[block.job].update(block.draws)

    load_current_records = cache(_load_current_records)
    due_requests = []
    for job, draws in draws_by_job.items():
        settings = job.settings
        published_draws = {
            record.draw
            for record in load_current_records(job.dataset)
            if record.method == job.method.text and record.settings == settings and job.can_reuse(record)
        }
        tuning = settings.trials, settings.tune_on, settings.seed, job.has_hindsight
        for due_draws in _group_into_ranges(draws - published_draws):
            due_requests.append(Request([job.method], [job.dataset], due_draws, *tuning))
    return due_requests


def _group_into_ranges(numbers: Iterable[int]) -> Iterator[range]:
    """Yield the runs of consecutive numbers. Within a run, a number minus its sorted position is constant."""
    for _, pairs in groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0]):
        consecutive = [number for _, number in pairs]
        yield range(consecutive[0], consecutive[-1] + 1)


def _load_current_records(dataset: Spec) -> list[Record]:
    records = [record for record in load_published_records(dataset.text) if not record.outdated_reason]
    return records if _has_same_data(dataset, records) else []


def _load_comparable_records(dataset: Spec) -> list[Record]:
    records = load_published_records(dataset.text) or _load_design_records(dataset)
    if not records:
        names = ", ".join(sorted({record.dataset for record in load_published_records()}))
        raise NotComparableError(f"--compare: there are no published results on {dataset.text}. Choices: {names}.")
    if any(record.rows and record.settings.protocol != PROTOCOL for record in records):
        raise NotComparableError(
            f"--compare: the published scores on {dataset.text} were estimated under an earlier protocol, and are due "
            "to be recomputed. Until then, name the methods to compare with -m."
        )
    if not _has_same_data(dataset, records):
        raise NotComparableError(f"--compare: the local data of {dataset.text} differs from the published data.")
    return records


def _load_design_records(task: Spec) -> list[Record]:
    """Return one design's records, renumbered from 1. A published family cycles through its designs draw by draw."""
    if "design" not in task.fixed_params:
        return []
    family = Spec(task.plugin, {name: value for name, value in task.fixed_params.items() if name != "design"})
    design_count = family.build().designs_in_turn()
    return [
        replace(record, dataset=task.text, draw=1 + (record.draw - 1) // design_count)
        for record in load_published_records(family.text)
        if record.dataset_params.get("design") == str(task.fixed_params["design"])
    ]


def _has_same_data(dataset: Spec, records: Iterable[Record]) -> bool:
    """Return whether `dataset` reproduces the checksums in `records`, judging by the first draw of each design."""
    first_records: dict[object, Record] = {}
    for record in records:
        if record.data:
            first_records.setdefault(record.dataset_params.get("design"), record)
    return all(make_draw(dataset, record.draw).compute_checksum() == record.data for record in first_records.values())


def _infer_settings(records: Sequence[Record]) -> dict[str, Any]:
    """Return the fields of a `Request` that would reproduce `records`."""
    tuning = max((record.settings for record in records), key=lambda settings: settings.trials)
    settings: dict[str, Any] = {"draws": max(record.draw for record in records), "hindsight": False}
    if tuning.trials:
        settings |= {"trials": tuning.trials, "tune_on": tuning.tune_on}
    return settings


def _has_different_tuning(record: Record, settings: Mapping[str, Any]) -> bool:
    trials, loss = record.settings.trials, record.settings.tune_on
    return bool(trials) and (trials, loss) != (settings.get("trials"), settings.get("tune_on"))


def _check_same_tuning(plan: Plan, published: Sequence[Record]) -> None:
    for job in plan.jobs:
        expected = _infer_settings([record for record in published if record.dataset == job.series.dataset])
        trials, loss = expected.get("trials"), expected.get("tune_on")
        if trials and job.method.get_search_space() and (job.settings.trials, job.settings.tune_on) != (trials, loss):
            raise UsageError(
                f"--compare: the published results on {job.series.dataset} were tuned with --trials {trials} "
                f"--tune-on {loss}, and {job.series.method} would be {job.settings}. "
                "Omit those options. To save time, reduce --draws."
            )
