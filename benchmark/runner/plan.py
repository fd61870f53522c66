"""From requests to blocks: which methods apply to which datasets, under which settings, and what is already stored."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import groupby

from ctbench.contracts import Method, Record, Series, Settings, UsageError
from ctbench.contracts.errors import describe_exception
from ctbench.contracts.external import BuildError, ExternalSoftware
from ctbench.registry import DATASET, METHOD, PluginKind, Spec, SpecLike, list_plugins, resolve_specs
from ctbench.registry.specs import MAX_SPECS
from ctbench.runner.blocks import DRAWS_PER_STACK, Block, ExternalState, Job, Profile, estimate_seconds, group_by_draws
from ctbench.runner.compute import build_profile
from ctbench.runner.fingerprints import compute_fingerprint, identify_software
from ctbench.runner.requests import Request, parse_draws
from ctbench.runner.worker import Worker, WorkerError
from ctbench.store import Store

MAX_PROFILE_ATTEMPTS = 5
LOG_INTERVAL_SECONDS = 10
MAX_RECORDS = 5_000_000

type TimeLookup = Callable[[Series], float | None]  # returns the seconds per draw, if they are known

log = logging.getLogger("ctbench")


@dataclass(frozen=True)
class Skip:
    """The specs of a `method` and of a `dataset` on which it is not run, and the `reason`."""

    method: str
    dataset: str
    reason: str

    def __str__(self) -> str:
        return f"Skipped {self.method} on {self.dataset}: {self.reason}."


@dataclass
class Plan:
    """The work of a run.

    Attributes:
        blocks: The blocks that are still to run.
        skips: The pairs of a method and a dataset that are not run.
        cached_records: The stored records that are reused.
        jobs: Every job, including those with nothing left to run.
        timing_notes: Messages about the time estimates that could not be measured.
    """

    blocks: list[Block] = field(default_factory=list)
    skips: list[Skip] = field(default_factory=list)
    cached_records: list[Record] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    timing_notes: list[str] = field(default_factory=list)

    def resume_from_store(
        self,
        store: Store,
        *,
        force: bool = False,
        predictions: bool = False,
        get_measured_seconds: TimeLookup | None = None,
    ) -> Plan:
        """Return this plan without the draws that have already succeeded, and with any known times.

        Args:
            store: The store of earlier records and their times.
            force: Whether to run every draw again.
            predictions: Whether to keep row-level predictions. A store holds none, so every draw runs again.
            get_measured_seconds: Looks up the time of a job that has none in `store`.
        """
        stored_records, updated_jobs = {}, {}
        for job in self.jobs:
            records = [] if force or predictions else store.read_series_records(job.series)
            stored_records[job] = {record.draw: record for record in records if job.can_reuse(record)}
            seconds = store.estimate_seconds_per_draw(job.series) or (
                get_measured_seconds and get_measured_seconds(job.series)
            )
            timed_job = replace(job, seconds_per_draw=seconds, is_timed=True) if seconds else job
            updated_jobs[job] = replace(timed_job, keeps_predictions=predictions)
        plan = Plan(skips=self.skips, jobs=list(updated_jobs.values()))
        for block in self.blocks:
            reusable = stored_records[block.job]
            plan.cached_records += [reusable[draw] for draw in block.draws if draw in reusable]
            if missing_draws := tuple(draw for draw in block.draws if draw not in reusable):
                plan.blocks.append(Block(updated_jobs[block.job], missing_draws))
        return plan


def make_plan(
    requests: Sequence[Request], *, shard: tuple[int, int] = (0, 1), timeout: float, build_environments: bool = False
) -> Plan:
    """Return the plan of all that is requested, regardless of what any store holds.

    Args:
        requests: The methods, datasets, draws and settings to run.
        shard: The index from 0 of the share of blocks to keep, and the number of shares.
        timeout: The seconds allowed for a plugin dataset to generate a draw.
        build_environments: Whether to build the environments of external methods. A plan that will be executed needs
            them, since their package versions are part of the fingerprints.

    Raises:
        UsageError: If a spec or its draws are invalid, the run is too large, or a dataset cannot generate a draw.
    """
    resolved = [(request, _select_methods(request), resolve_choices(request.datasets, DATASET)) for request in requests]
    selections = [
        (request, methods, dataset, _get_draw_numbers(request, dataset))
        for request, methods, datasets in resolved
        if methods
        for dataset in dict.fromkeys(datasets)
    ]
    record_count = sum(len(methods) * len(draws) for _, methods, _, draws in selections)
    if record_count > MAX_RECORDS:
        raise UsageError(
            f"The run has {record_count:,} records (methods × datasets × draws); the limit is {MAX_RECORDS:,}. "
            "Reduce --draws."
        )
    profiles = _profile_datasets({dataset.text: (dataset, draws) for _, _, dataset, draws in selections}, timeout)

    jobs, skips, draws_by_series = dict[Series, Job](), dict[Skip, None](), defaultdict[Series, set[int]](set)
    get_external_state: Callable[..., ExternalState] = cache(partial(_get_external_state, build=build_environments))
    for request, methods, dataset, draws in selections:
        profile = profiles[dataset.text]
        for method in methods:
            if not profile.problem.accepts_method(method.plugin.load()) and _is_implied_by_all(request, method):
                continue
            settings = _choose_settings(request, method, profile)
            if reason := _get_skip_reason(method, methods, profile, settings):
                skips[Skip(method.text, dataset.text, reason)] = None
                continue
            software = method.plugin.load().external
            external = get_external_state(software) if software else None  # first, since it affects the fingerprint
            job = _build_job(method, dataset, profile, settings, request.hindsight, external)
            if job.series not in jobs or job.has_hindsight:
                jobs[job.series] = job
            draws_by_series[job.series].update(draws)
    sorted_series = sorted(jobs, key=lambda series: (series.dataset, series.method, str(series.settings)))
    blocks = [block for series in sorted_series for block in _split_job(jobs[series], sorted(draws_by_series[series]))]
    return Plan(_select_shard(blocks, *shard), list(skips), jobs=list(jobs.values()))


def resolve_choices(choices: Sequence[SpecLike], kind: PluginKind) -> list[Spec]:
    """Return the specs of `choices`, which are plugins of this `kind`. "all" stands for every one that can be loaded.

    Raises:
        UsageError: If a choice is invalid, there are too many specs, or two different plugins share a name.
    """
    specs: list[Spec] = []
    for choice in choices:
        if not (isinstance(choice, str) and choice == "all"):
            specs += resolve_specs(choice, kind)
            continue
        for name in list_plugins(kind):
            try:
                specs += resolve_specs(name, kind)
            except UsageError as error:
                log.warning("Left out %s. %s", name, error)
    if len(specs) > MAX_SPECS:
        raise UsageError(
            f"The run has {len(specs):,} {kind.label}s; the limit is {MAX_SPECS:,}. Split it into several."
        )
    fingerprints: dict[str, str] = {}
    for plugin in (spec.plugin for spec in specs):
        if fingerprints.setdefault(plugin.name, plugin.fingerprint) != plugin.fingerprint:
            raise UsageError(f"The name {plugin.name!r} clashes: two different {kind.label}s have it. Rename one.")
    return specs


def _select_methods(request: Request) -> list[Spec]:
    return [spec for spec in resolve_choices(request.methods, METHOD) if spec.plugin.name not in request.exclude]


def _is_implied_by_all(request: Request, method: Spec) -> bool:
    """Return whether only "all" selects `method`. It stands for the methods of each dataset's own problem setting."""
    names = [choice.partition(":")[0] for choice in request.methods if isinstance(choice, str)]
    return "all" in names and method.plugin.name in set(list_plugins(METHOD)) - set(names)


def _select_shard(blocks: list[Block], index: int, count: int) -> list[Block]:
    """Return one shard's blocks. Shards take groups of draws in rotation or, if there are too few, single blocks."""
    groups = group_by_draws(blocks, count)
    if count == 1 or len(groups) < count:
        return blocks[index::count]
    return [block for group in groups[index::count] for block in group]


def _get_draw_numbers(request: Request, dataset: Spec) -> range:
    instance = dataset.build()
    numbers = parse_draws(request.draws) or range(1, instance.default_draws + 1)
    if numbers[-1] > instance.max_draws:
        raise UsageError(f"{dataset.text} has draws 1 to {instance.max_draws:,}; --draws asks for {numbers[-1]:,}.")
    return numbers


def _profile_datasets(datasets: dict[str, tuple[Spec, range]], timeout: float) -> dict[str, Profile]:
    """Return each dataset's profile, by its spec. Each one generates a draw, so a long sweep logs its progress."""
    profiles: dict[str, Profile] = {}
    last_log_time = time.monotonic()
    with Worker(timeout) as worker:
        for name, (dataset, draws) in datasets.items():
            if time.monotonic() - last_log_time > LOG_INTERVAL_SECONDS:
                log.warning("Planning: %d of %d datasets inspected.", len(profiles), len(datasets))
                last_log_time = time.monotonic()
            profiles[name] = _profile_dataset(dataset, draws, worker)
    return profiles


def _profile_dataset(dataset: Spec, draws: range, worker: Worker) -> Profile:
    """Profile the first draw that succeeds. A plugin's code runs in `worker`, where a crash cannot end the run."""
    first_error = ""
    for number in sorted({*range(1, min(MAX_PROFILE_ATTEMPTS, draws[-1]) + 1), *draws[:MAX_PROFILE_ATTEMPTS]}):
        try:
            build = partial(build_profile, dataset, number)
            profile = build() if dataset.plugin.is_built_in else worker.call(build)
        except UsageError:
            raise
        except Exception as error:
            first_error = first_error or (str(error) if isinstance(error, WorkerError) else describe_exception(error))
            continue
        if profile.ranked_by not in (metrics := profile.problem.metrics):
            raise UsageError(f"{dataset.text} ranks by {profile.ranked_by!r}. Metrics: {', '.join(metrics)}.")
        return profile
    raise UsageError(f"The dataset {dataset.text} cannot make a draw: {first_error}")


def _choose_settings(request: Request, method: Spec, profile: Profile) -> Settings:
    if not (request.trials and method.get_search_space()):
        return Settings(int(request.seed))
    default_loss = profile.problem.default_losses[profile.problem.metrics[profile.ranked_by].required_prediction]
    return Settings(int(request.seed), int(request.trials), request.tune_on or default_loss)


def _get_skip_reason(spec: Spec, run_methods: Sequence[Spec], profile: Profile, settings: Settings) -> str | None:
    """Return why a method is not run on a dataset, or None. One that equals another in `run_methods` is not."""
    method: type[Method] = spec.plugin.load()
    problem, loss_name = profile.problem, settings.tune_on
    equivalents = {method.same_as.get(shape.outcome_kind) for shape in profile.shapes}
    if any(equivalents == {other.plugin.name} for other in run_methods):
        return f"on these outcomes it is {equivalents.pop()}"
    if reason := problem.get_skip_reason(method, profile.goal, profile.shapes):
        return reason
    if (required := problem.metrics[profile.ranked_by].required_prediction) not in method.get_prediction_kinds(
        profile.goal
    ):
        return f"it predicts no {required}, which {profile.ranked_by} needs"
    if loss_name and loss_name not in problem.losses:
        return f"the {loss_name} loss does not apply to {problem.name}"
    if loss_name and (reason := problem.losses[loss_name].get_skip_reason(method, profile.goal)):
        return f"{reason}, so the {loss_name} loss cannot score it"
    return method.external.get_skip_reason() if method.external else None


def _get_external_state(software: ExternalSoftware, *, build: bool) -> ExternalState:
    build_error = None
    try:
        if build:
            software.build()
    except BuildError as error:  # it fails this method's draws, and no other's
        build_error = str(error)
    return ExternalState(identify_software(software), software.get_versions(), build_error)


def _build_job(
    spec: Spec, dataset: Spec, profile: Profile, settings: Settings, hindsight: bool, external: ExternalState | None
) -> Job:
    method: type[Method] = spec.plugin.load()
    block_size = DRAWS_PER_STACK if method.has_fit_many() else 1
    seconds = estimate_seconds(method, profile.shapes, settings.trials)
    hindsight = bool(hindsight and settings.trials and profile.ranked_by in profile.problem.hindsight_metrics)
    fingerprint = compute_fingerprint(spec, dataset, profile.data_digest)
    return Job(spec, dataset, profile, settings, block_size, method.uses_gpu, seconds, hindsight, fingerprint, external)


def _split_job(job: Job, draws: Sequence[int]) -> Iterator[Block]:
    """Yield the blocks of the sorted `draws`. Each one ends at or before a multiple of `job.draws_per_block`."""
    for _, block_draws in groupby(draws, key=lambda draw: (draw - 1) // job.draws_per_block):
        yield Block(job, tuple(block_draws))
