"""Suites: experiments that are declared in TOML files."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_type_hints

import msgspec

from ctbench.contracts import UsageError
from ctbench.contracts.errors import build_unknown_name_error
from ctbench.contracts.files import decode_text
from ctbench.leaderboard.presentation.reports import ReportSpec
from ctbench.problems import check_metric
from ctbench.registry import METHOD, SpecLike, list_plugins
from ctbench.runner.requests import Request

SUITE_DIRECTORY = Path(__file__).parents[1] / "suites"
MAX_SUITE_BYTES = 1_000_000


@dataclass(frozen=True)
class RunSettings:
    """The settings that a user or a suite gives a run, as described in `ctbench.run`. None means not set."""

    draws: int | str | range | None = None
    trials: int | None = None
    tune_on: str | None = None
    seed: int | None = None
    hindsight: bool | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that are set."""
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class RunSection(RunSettings):
    """The keys of a `[[run]]` section, which are fields of a `Request`."""

    draws: int | str | None = None
    methods: list[str] | None = None
    datasets: list[str] | None = None
    exclude: list[str] | None = None


@dataclass(frozen=True)
class SuiteFile(RunSection):
    """The top-level keys of a suite file. The inherited ones are defaults for every `[[run]]`."""

    description: str = ""
    run: list[dict[str, Any]] = field(default_factory=list)
    report: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Suite:
    """A validated suite.

    Attributes:
        name: The stem of its file name.
        description: A line for `ctbench list`.
        requests: One request per `[[run]]` section.
        reports: The tables and figures to build from the records.
    """

    name: str
    description: str
    requests: Sequence[Request]
    reports: Sequence[ReportSpec]

    def select_requests(
        self, methods: Sequence[SpecLike], datasets: Sequence[SpecLike], settings: RunSettings
    ) -> list[Request]:
        """Return the requests for `methods` on `datasets`, with `settings` overriding the suite's.

        An empty sequence selects all of the suite's methods or datasets.
        """
        run_methods = _select_choices("method", methods, [request.methods for request in self.requests])
        run_datasets = _select_choices("dataset", datasets, [request.datasets for request in self.requests])
        requests = [
            replace(request, methods=selected_methods, datasets=selected_datasets, **settings.to_dict())
            for request, selected_methods, selected_datasets in zip(
                self.requests, run_methods, run_datasets, strict=True
            )
            if selected_methods and selected_datasets
        ]
        if not requests:
            raise UsageError(f"The suite {self.name} runs none of those methods on those datasets.")
        return requests


def list_suite_names() -> list[str]:
    """Return the names of the built-in suites."""
    return sorted(path.stem for path in SUITE_DIRECTORY.glob("*.toml"))


def read_suite(name: str | Path) -> Suite:
    """Read the built-in suite or the file `name`. Paths of plugin files are relative to the suite's directory.

    Raises:
        UsageError: If there is no such suite, or its content is invalid.
    """
    built_in_names = list_suite_names()
    path = SUITE_DIRECTORY / f"{name}.toml" if name in built_in_names else Path(name).expanduser()
    if not path.is_file():
        raise (
            UsageError(f"{name}: no such file.")
            if path.suffix
            else build_unknown_name_error("suite", str(name), built_in_names)
        )
    if path.stat().st_size > MAX_SUITE_BYTES:
        raise UsageError(f"{name} has {path.stat().st_size:,} bytes; the limit for a suite is {MAX_SUITE_BYTES:,}.")
    try:
        content = _parse_section(SuiteFile, tomllib.loads(decode_text(path.read_bytes())))
        defaults = {key: value for key, value in content.to_dict().items() if key in get_type_hints(RunSection)}
        runs = [defaults | _parse_section(RunSection, section).to_dict() for section in content.run or [{}]]
        requests = [_build_request(run, path.parent) for run in runs]
        reports = [_parse_report(section) for section in content.report]
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(f"{name}: {error}") from error
    return Suite(path.stem, content.description, requests, reports)


def _parse_section[T](cls: type[T], section: dict[str, Any]) -> T:
    """Convert a TOML table to the dataclass `cls`. msgspec alone would ignore a misspelt key."""
    section = {key.replace("-", "_"): value for key, value in section.items()}
    valid_keys = get_type_hints(cls)
    if unknown_keys := [key for key in section if key not in valid_keys]:
        raise build_unknown_name_error("key", unknown_keys[0], valid_keys)
    return msgspec.convert(section, cls)


def _build_request(run: dict[str, Any], directory: Path) -> Request:
    def resolve_plugin_path(spec: str) -> str:
        return str(directory / Path(spec).expanduser()) if spec.partition(":")[0].endswith(".py") else spec

    for key, example in (("methods", "ridge"), ("datasets", "ihdp")):
        if not run.get(key):
            raise UsageError(f'Each [[run]] needs {key}, such as {key} = ["{example}"].')
        run[key] = list(map(resolve_plugin_path, run[key]))
    if unknown_names := [name for name in run.get("exclude", ()) if name not in list_plugins(METHOD)]:
        raise build_unknown_name_error("method", unknown_names[0], list_plugins(METHOD))
    return Request(**run)


def _parse_report(section: dict[str, Any]) -> ReportSpec:
    report = _parse_section(ReportSpec, section)
    check_metric(report.metric)
    if any(len(pair) != 2 for pair in report.pairs):
        raise UsageError('pairs must name two methods each, as in pairs = [["ridge", "knn"]].')
    if report.figure is not None and not re.fullmatch(r"[\w.-]+\.(png|svg|pdf)", report.figure):
        raise UsageError(f"figure must be a plain file name ending in .png, .svg or .pdf; found {report.figure!r}.")
    return report


def _select_choices(
    noun: str, queries: Sequence[SpecLike], runs: Sequence[Sequence[SpecLike]]
) -> list[Sequence[SpecLike]]:
    """Return each run's choices that match `queries` by spec or bare name. A run with "all" takes the queries."""

    def get_names(choice: SpecLike) -> set[str]:
        return {str(choice), str(choice).partition(":")[0]}

    suite_names = {name for choices in runs for choice in choices for name in get_names(choice)}
    queries = [query for query in queries if str(query) != "all"]
    query_names = set(map(str, queries))
    if "all" not in suite_names and (unknown_names := query_names - suite_names):
        raise build_unknown_name_error(f"{noun} of this suite", min(unknown_names), suite_names)
    if not queries:
        return list(runs)
    return [
        queries if "all" in choices else [choice for choice in choices if get_names(choice) & query_names]
        for choices in runs
    ]
