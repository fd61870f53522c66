"""Jobs and blocks, the units of a run's work, and estimates of their time."""

import platform
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import version
from statistics import fmean
from typing import Any

from ctbench.contracts import Goal, Method, Record, Series, Settings
from ctbench.contracts.parameters import ParameterValue
from ctbench.contracts.record import Status
from ctbench.problems.interface import Problem, Shape
from ctbench.registry import DATASET, METHOD, Spec
from ctbench.registry.discovery import get_revision
from ctbench.runner.fingerprints import get_harness_sources

DRAWS_PER_STACK = 5  # with six trials a round, the stack fits a core's cache
# The exponents of rows, covariates and arms in a fit's time, fitted to the built-in methods on eleven table shapes.
TIME_EXPONENTS = (0.7, 0.7, 0.55)
EARLY_STOPPING_TIME_EXPONENTS = (0.3, 0.4, 0.55)
MIN_TIMED_ROWS, MIN_TIMED_COVARIATES = 300, 20  # below these, fixed costs dominate a fit's time


@dataclass(frozen=True)
class Profile:
    """What planning needs to know about a dataset, taken from one draw of each of its designs.

    Attributes:
        problem: Its problem setting.
        params: Its parameter values.
        goal: Its goal.
        ranked_by: The key of its ranking metric.
        maximize: Whether a higher outcome is better.
        shapes: The shape of each design.
        default_draws: The number of draws that are not development draws.
        data_digest: Text that changes with those draws, and with the files that the dataset reads.
    """

    problem: Problem
    params: dict[str, ParameterValue]
    goal: Goal
    ranked_by: str
    maximize: bool
    shapes: tuple[Shape, ...]
    default_draws: int
    data_digest: str


@dataclass(frozen=True)
class ExternalState:
    """An external method's software as planning found it.

    Attributes:
        identity: Text that changes with the script, its requirements and their installed versions.
        versions: Those versions, or None if the environment is not built.
        build_error: Why the environment could not be built, or None.
    """

    identity: str
    versions: dict[str, str] | None
    build_error: str | None = None


@dataclass(frozen=True, eq=False)
class Job:
    """One method on one dataset, under one set of settings.

    Attributes:
        method: The method's spec.
        dataset: The dataset's spec.
        profile: The dataset's profile.
        settings: The seed and the tuning.
        draws_per_block: The number of draws that a core fits in one stack.
        uses_gpu: Whether the method can use a GPU.
        seconds_per_draw: The estimated time of a draw.
        has_hindsight: Whether its records get the diagnostics of `--hindsight`.
        fingerprint: The key under which a store may reuse its records.
        external: The state of an external method's software.
        is_timed: Whether `seconds_per_draw` comes from earlier records.
        keeps_predictions: Whether its records carry row-level predictions.
        harness_digest: The hash of the harness that planned it, which a worker's must equal.
    """

    method: Spec
    dataset: Spec
    profile: Profile
    settings: Settings
    draws_per_block: int = 1
    uses_gpu: bool = False
    seconds_per_draw: float = 1.0
    has_hindsight: bool = False
    fingerprint: str = ""
    external: ExternalState | None = None
    is_timed: bool = False
    keeps_predictions: bool = False
    harness_digest: str = field(default_factory=lambda: get_harness_sources().compute_digest())

    @cached_property
    def series(self) -> Series:
        """The key that its records share."""
        return Series(self.dataset.text, self.method.text, self.settings, self.fingerprint)

    @cached_property
    def command(self) -> str:
        """The shell command that reproduces its records."""
        arguments = ["ctbench", "run", *self.method.format_arguments("-m"), *self.dataset.format_arguments("-d")]
        arguments += ["--trials", str(self.settings.trials)]
        if self.settings.trials:
            arguments += ["--tune-on", str(self.settings.tune_on)]
        if self.settings.seed:
            arguments += ["--seed", str(self.settings.seed)]
        if self.has_hindsight:
            arguments.append("--hindsight")
        return shlex.join(arguments)

    @cached_property
    def revisions(self) -> dict[str, int]:
        """The revisions of its method and dataset if both are built in, since pinned tests enforce only those."""
        method, dataset = get_revision(self.method.plugin.name, METHOD), get_revision(self.dataset.plugin.name, DATASET)
        return {"method": method, "dataset": dataset} if method and dataset else {}

    @cached_property
    def libraries(self) -> dict[str, str]:
        """The version of each library that the harness, the dataset or the method uses."""
        method, dataset = self.method.plugin, self.dataset.plugin
        external = {f"{method.name}/{package}": number for package, number in self.external_versions.items()}
        return get_harness_sources().libraries | dataset.libraries | method.libraries | external

    @property
    def external_versions(self) -> dict[str, str]:
        """The version of each package in an external method's environment, if that is built."""
        return (self.external and self.external.versions) or {}

    def can_reuse(self, record: Record) -> bool:
        """Return whether the stored `record` holds all that this job would compute for its draw."""
        return record.status == "ok" and (not self.has_hindsight or bool(record.hindsight_scores))

    def build_record(
        self, draw: int, status: Status, device: str, *, design: str | None = None, **fields: Any
    ) -> Record:
        """Return a record of this job.

        Args:
            draw: The draw's number.
            status: How the draw ended.
            device: The device to name in the provenance.
            design: The draw's design, in a family.
            **fields: The other fields of the `Record`.
        """
        provenance = {"ctbench": _get_package_version(), "python": platform.python_version(), "device": device}
        if self.dataset.plugin.table_options:
            provenance["table"] = self.dataset.plugin.table_options
        if self.external:
            provenance["external"] = ", ".join(map(" ".join, self.external_versions.items())) or "not built"
        return Record(
            **self.series._asdict(),
            draw=draw,
            status=status,
            goal=self.profile.goal,
            ranked_by=self.profile.ranked_by,
            maximize=self.profile.maximize,
            dataset_params=self.profile.params if design is None else self.profile.params | {"design": design},
            revisions=self.revisions,
            development=draw > self.profile.default_draws,
            provenance=dict(sorted(self.libraries.items())) | provenance | {"command": self.command},
            **fields,
        )


@dataclass(frozen=True)
class Block:
    """Some `draws` of a `job`, which one worker computes in one call."""

    job: Job
    draws: tuple[int, ...]

    @property
    def estimated_seconds(self) -> float:
        """Its estimated time."""
        return self.job.seconds_per_draw * len(self.draws)

    def build_failed_records(self, status: Status, device: str, error: str, seconds: float = 0.0) -> list[Record]:
        """Return a record for each draw, with `status`, `error` and `seconds`, of a failure on the torch `device`."""
        device_type = device.partition(":")[0]
        return [self.job.build_record(draw, status, device_type, error=error, seconds=seconds) for draw in self.draws]


def group_by_draws(blocks: Sequence[Block], min_group_count: int) -> list[list[Block]]:
    """Group the `blocks` that share draws, and so nuisance models. Blocks and groups keep their order.

    A group has one stack's draws of a dataset or, if that gives fewer than `min_group_count` groups, a single draw.
    """
    for draws_per_group in (DRAWS_PER_STACK, 1):
        groups: dict[tuple[str, int], list[Block]] = defaultdict(list)
        for block in blocks:
            groups[block.job.dataset.text, (block.draws[0] - 1) // draws_per_group].append(block)
        if len(groups) >= min_group_count:
            break
    return list(groups.values())


def estimate_seconds(method: type[Method], shapes: Sequence[Shape], trials: int) -> float:
    """Return the time of `method` on a draw of `shapes` with so many `trials`, estimated from its `cost` alone."""
    return method.cost * count_fits(method, trials) * compute_relative_size(method, shapes)


def compute_relative_size(method: type[Method], shapes: Sequence[Shape]) -> float:
    """Return the mean expected time of fitting `method` on `shapes`, relative to the shape of `Method.cost`."""
    exponents = EARLY_STOPPING_TIME_EXPONENTS if method.early_stopping else TIME_EXPONENTS
    row_exponent, covariate_exponent, arm_exponent = exponents
    return fmean(
        (max(shape.n_rows, MIN_TIMED_ROWS) / 1000) ** row_exponent
        * (max(shape.n_covariates, MIN_TIMED_COVARIATES) / 20) ** covariate_exponent
        * (shape.n_arms / 2) ** arm_exponent
        for shape in shapes
    )


def count_fits(method: type[Method], trials: int) -> int:
    """Return the number of fits of `method` on a draw with so many `trials`. Without early stopping it is refitted."""
    return max(1, trials) if method.early_stopping else trials + 1


@cache
def _get_package_version() -> str:
    return version("ctbench")
