"""A run from start to finish: plan, resume, place, execute and store."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from ctbench.contracts import Record, UsageError
from ctbench.runner.cluster import RayExecutor, connect_to_cluster
from ctbench.runner.local import LocalExecutor
from ctbench.runner.placement import Placement, place_blocks
from ctbench.runner.plan import Plan, TimeLookup, make_plan
from ctbench.runner.probing import probe_plan
from ctbench.runner.progress import RunProgress
from ctbench.runner.requests import DEFAULT_TIMEOUT, MAX_JOBS, Request, check_integer, check_timeout, parse_shard
from ctbench.store import Store
from ctbench.tuning.runtime import preserve_global_generators

log = logging.getLogger("ctbench")


@dataclass(frozen=True)
class RunOptions:
    """How and where to run. No option changes a score.

    Attributes:
        store: The path of the database of records.
        jobs: The most workers, or None for one per core.
        device: "auto", "cpu" or "cuda".
        timeout: The seconds allowed per fit.
        force: Whether to recompute the draws that the store already holds.
        shard: The share of the work to run, as "I/N", or None for all of it.
        ray: The address of a Ray cluster, or None to run locally.
        progress: Whether to show a progress bar.
        predictions: Whether records carry row-level predictions.
    """

    store: Path
    jobs: int | None = None
    device: str = "auto"
    timeout: float = DEFAULT_TIMEOUT
    force: bool = False
    shard: str | None = None
    ray: str | None = None
    progress: bool = True
    predictions: bool = False

    def __post_init__(self) -> None:
        check_integer("--jobs", 1 if self.jobs is None else self.jobs, 1, MAX_JOBS)
        if (device := self.device) not in ("auto", "cpu", "cuda"):
            raise UsageError(f"--device must be auto, cpu or cuda; found {device!r}. CUDA_VISIBLE_DEVICES picks GPUs.")
        check_timeout(self.timeout)
        parse_shard(self.shard)


@dataclass(frozen=True)
class DryRun:
    """The sources of time estimates for a plan that is only shown. The store's own times take precedence.

    Attributes:
        get_measured_seconds: Looks up a time that was measured elsewhere, such as in the published records.
        timing_budget: The seconds to spend on timing real fits of the jobs that still have no time.
    """

    get_measured_seconds: TimeLookup
    timing_budget: float

    def __post_init__(self) -> None:
        if not 0 <= self.timing_budget < math.inf:
            raise UsageError(f"--timing-budget must be a number of seconds, 0 or more; found {self.timing_budget}.")


@dataclass(frozen=True)
class Run:
    """A run that is planned and placed. Nothing is written until `execute`."""

    plan: Plan
    placement: Placement
    options: RunOptions
    executor: LocalExecutor | RayExecutor

    def execute(self) -> list[Record]:
        """Compute and store the missing draws. Return all records, cached ones included, sorted by job and draw."""
        plan, options, records = self.plan, self.options, list(self.plan.cached_records)
        with Store(options.store, write=True) as store:
            store.mark_current(job.series for job in plan.jobs)
            progress = RunProgress(plan.blocks, visible=options.progress and bool(plan.blocks))
            with closing(self.executor.execute(self.placement)) as batches, progress:
                for batch in batches:
                    store.add_records(batch)
                    records += batch
                    progress.add_records(batch)
        job_indices = {job.series: index for index, job in enumerate(plan.jobs)}
        return sorted(records, key=lambda record: (job_indices[record.series], record.draw))


@contextmanager
def prepare_run(requests: Sequence[Request], options: RunOptions, dry_run: DryRun | None = None) -> Iterator[Run]:
    """Plan and place a run, and yield it. Its workers or its cluster connection are closed on exit.

    Args:
        requests: What to run.
        options: How and where to run it.
        dry_run: If given, no environment is built, and the methods that have no known time are timed.
    """
    with ExitStack() as stack:
        with preserve_global_generators():  # planning runs plugin files in this process
            with Store(options.store) as store:
                shard, time_lookup = parse_shard(options.shard), dry_run.get_measured_seconds if dry_run else None
                plan = make_plan(requests, shard=shard, timeout=options.timeout, build_environments=not dry_run)
                plan = plan.resume_from_store(
                    store, force=options.force, predictions=options.predictions, get_measured_seconds=time_lookup
                )
            executor: LocalExecutor | RayExecutor
            if options.ray:
                executor = stack.enter_context(connect_to_cluster(options.ray, options.timeout, options.jobs))
            else:
                executor = stack.enter_context(closing(LocalExecutor(options.timeout)))
        if dry_run:
            worker_count = options.jobs or executor.get_inventory(include_gpus=False).core_count
            plan = probe_plan(plan, dry_run.timing_budget, options.timeout, worker_count)
        can_use_gpu = options.device == "auto" and any(block.job.uses_gpu for block in plan.blocks)
        inventory = executor.get_inventory(include_gpus=can_use_gpu or options.device == "cuda")
        placement = place_blocks(plan.blocks, inventory, jobs=options.jobs, device=options.device)
        for error in inventory.gpu_errors:
            log.warning("%s Its work goes to %s.", error, "the other GPUs" if inventory.gpus else "the CPU")
        yield Run(plan, placement, options, executor)
