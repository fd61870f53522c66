"""The time estimates of `--dry-run` for jobs with no earlier record, from a few real fits in a worker."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise, zip_longest
from statistics import fmean, geometric_mean

from ctbench.runner.blocks import Block, Job, compute_relative_size, count_fits
from ctbench.runner.compute import DRAW_GRACE_SECONDS, ExtendDeadline, compute_block
from ctbench.runner.plan import Plan
from ctbench.runner.worker import Worker, WorkerError
from ctbench.tuning.search import TRIALS_PER_ROUND

MIN_JOB_SECONDS, MAX_JOB_SECONDS = 1.0, 6.0  # of a job's share of the budget, after which it starts no further fit
MIN_STEPS = 2  # in a probe's first block, so that one of them is free of lazy imports and compilation
MAX_WARM_DRAWS = 5


@dataclass(frozen=True)
class Step:
    """What a worker did between two extensions of its deadline.

    Attributes:
        fit_count: The number of timeouts that it was allowed: the size of a stack of fits, and otherwise 1.
        grace_seconds: The further time that it was allowed. It is 0 for a fit or a scoring, but not for loading.
        seconds: The elapsed time.
    """

    fit_count: int
    grace_seconds: float
    seconds: float


@dataclass(frozen=True)
class BlockTiming:
    """The timed steps of a block.

    Attributes:
        draws: The block's draws.
        steps: Its steps, in order.
        is_complete: Whether it ran to the end, and was not stopped early.
        error: Why all of its draws failed, or None.
        is_timeout: Whether that failure was a timeout.
    """

    draws: Sequence[int]
    steps: list[Step]
    is_complete: bool
    error: str | None = None
    is_timeout: bool = False

    @property
    def method_steps(self) -> list[Step]:
        return [step for step in self.steps if not step.grace_seconds]

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)


@dataclass(frozen=True)
class TimeEstimate:
    """The estimated times of a job.

    Attributes:
        method_seconds: The method's time on one draw.
        draw_seconds: The time to generate a draw and fit its nuisance models.
        startup_seconds: The time that each worker spends once, on imports and compilation.
    """

    method_seconds: float
    draw_seconds: float = 0.0
    startup_seconds: float = 0.0


class _ProbeStopped(BaseException):
    """Raised between two fits. It is not an `Exception`, so the tuner does not count it as a failed trial."""


def probe_plan(plan: Plan, budget: float, timeout: float, worker_count: int) -> Plan:
    """Return `plan` with measured times in place of the estimates from `Method.cost`. Nothing is stored.

    Args:
        plan: The jobs that have blocks to run and no earlier time are probed, every method once before any twice.
        budget: The seconds after which the worker is killed. A job that was not reached by then is extrapolated
            from its method's times on other datasets.
        timeout: The seconds allowed per fit.
        worker_count: The workers of the run, each of which would start up and fit nuisance models.
    """
    planning_seconds = time.process_time()
    pending_draws: dict[Job, list[int]] = defaultdict(list)
    for block in plan.blocks:
        if not block.job.is_timed:
            pending_draws[block.job] += block.draws
    probed, notes = _probe_jobs(pending_draws, budget, timeout)
    estimates = _extrapolate_estimates(probed, list(pending_draws))
    if names := sorted({job.method.plugin.name for job in pending_draws if job not in estimates} - notes.keys()):
        notes[""] = f"Guessed from `cost`, with no time left to measure: {', '.join(names)}. See --timing-budget."

    worker_count = min(worker_count, len(plan.blocks))
    methods_per_dataset = Counter(job.dataset.text for job in plan.jobs)
    draw_count = sum(len(pending_draws[job]) for job in estimates)
    fixed_seconds = planning_seconds + worker_count * sum(estimate.startup_seconds for estimate in probed.values())
    updated_jobs = {job: job for job in plan.jobs}
    for job, estimate in estimates.items():
        draw_share = 1 / methods_per_dataset[job.dataset.text]  # one worker makes a draw for all methods
        seconds = estimate.method_seconds + draw_share * estimate.draw_seconds + fixed_seconds / draw_count
        updated_jobs[job] = replace(job, seconds_per_draw=seconds)
    blocks = [Block(updated_jobs[block.job], block.draws) for block in plan.blocks]
    return replace(plan, blocks=blocks, jobs=list(updated_jobs.values()), timing_notes=list(notes.values()))


def _probe_jobs(
    draws: dict[Job, list[int]], budget: float, timeout: float
) -> tuple[dict[Job, TimeEstimate], dict[str, str]]:
    """Return the estimates that `budget` allows and, by plugin name, a note on each method whose probe went wrong."""
    deadline = time.monotonic() + budget
    queue = _order_jobs(list(draws))
    estimates: dict[Job, TimeEstimate] = {}
    notes: dict[str, str] = {}
    with Worker(timeout) as worker:
        for index, job in enumerate(queue):
            name, remaining = job.method.plugin.name, deadline - time.monotonic()
            if job.external and job.external.versions is None:
                notes[name] = f"The time of {name} is guessed from `cost`, since its environment is not built yet."
            if name in notes or remaining < MIN_JOB_SECONDS:
                continue
            # A method that hangs leaves half of the time to those that have not been tried.
            unprobed_names = {later.method.plugin.name for later in queue[index:]} - {name}
            unprobed_names -= {earlier.method.plugin.name for earlier in queue[:index]}
            job_deadline = time.monotonic() + remaining / (2 if unprobed_names else 1)
            time_limit = min(max(remaining / (len(queue) - index), MIN_JOB_SECONDS), MAX_JOB_SECONDS)
            timings = _time_job(worker, job, draws[job], time_limit, job_deadline)
            first = timings[0]
            if not first.is_timeout:
                estimates[job] = _estimate_job(job, timings)
                if first.error:
                    notes[name] = f"{job.method.text} failed on {job.dataset.text} while it was timed: {first.error}"
            elif len(first.method_steps) > 1:
                estimates[job] = _estimate_job(job, timings)
            elif first.method_steps and not any(other.method.plugin.name == name for other in estimates):
                estimate = _estimate_job(job, timings)
                estimates[job] = replace(estimate, method_seconds=max(estimate.method_seconds, job.seconds_per_draw))
                notes[name] = (
                    f"A fit of {job.method.text} on {job.dataset.text} was stopped after "
                    f"{first.method_steps[0].seconds:.0f} s, so its time may be far longer. See --timing-budget."
                )
    return estimates, notes


def _order_jobs(jobs: Sequence[Job]) -> list[Job]:
    """Interleave the methods' jobs, plugins before built-ins. Each method starts on a dataset of median size."""
    by_method: dict[str, list[Job]] = defaultdict(list)
    for job in sorted(jobs, key=lambda job: (job.method.plugin.is_built_in, -job.seconds_per_draw)):
        by_method[job.method.text].append(job)
    for method_jobs in by_method.values():
        method_jobs.insert(0, method_jobs.pop(len(method_jobs) // 2))
    return [job for job in chain.from_iterable(zip_longest(*by_method.values())) if job]


def _time_job(worker: Worker, job: Job, draws: Sequence[int], time_limit: float, deadline: float) -> list[BlockTiming]:
    """Time the first draw and then, if there is time, a block of later draws in the worker that it has warmed up."""
    first = _time_block(worker, Block(job, (draws[0],)), time_limit, deadline)
    if first.error or len(draws) == 1:
        return [first]
    method, remaining = job.method.plugin.load(), deadline - time.monotonic()
    step_seconds = max(step.seconds for step in first.method_steps)
    draw_seconds, min_steps = _estimate_job(job, [first]).method_seconds, 1
    if method.has_fit_many():  # a fit is cheaper in a larger stack, so the run's own is tried if it can finish
        draw_count = min(job.draws_per_block, int(remaining / (1.5 * step_seconds)))
    elif job.settings.trials and draw_seconds > MIN_JOB_SECONDS:
        draw_count, time_limit, min_steps = 1, 0.0, 0  # its trials were warm already, so only a draw is made
    else:
        affordable_count = min(int(MIN_JOB_SECONDS / draw_seconds), MAX_WARM_DRAWS)
        draw_count = max(affordable_count, int(remaining > 1.5 * step_seconds))
    if not draw_count:
        return [first]
    second = _time_block(worker, Block(job, tuple(draws[1 : 1 + draw_count])), time_limit, deadline, min_steps)
    return [first] if second.error else [first, second]


def _time_block(
    worker: Worker, block: Block, time_limit: float, deadline: float, min_steps: int = MIN_STEPS
) -> BlockTiming:
    starts = [(0, float("inf"), time.monotonic())]
    is_complete, error, is_timeout = False, None, False

    def record_start(fit_count: int, grace_seconds: float) -> None:
        starts.append((fit_count, grace_seconds, time.monotonic()))

    try:
        worker.prepare_job(block.job, deadline)
        probe = partial(_probe_block, block, time_limit, min_steps)
        is_complete, error = worker.call(probe, deadline, record_start)
    except WorkerError as worker_error:
        error, is_timeout = str(worker_error), worker_error.status == "timeout"
    record_start(0, 0.0)
    steps = [Step(count, grace, end - start) for (count, grace, start), (_, _, end) in pairwise(starts)]
    return BlockTiming(block.draws, steps, is_complete, error, is_timeout)


def _probe_block(
    block: Block, time_limit: float, min_steps: int, extend_deadline: ExtendDeadline
) -> tuple[bool, str | None]:
    """In a worker, run `block` until its tuning has taken `time_limit`. Return whether it finished, and any error."""
    step_starts: list[float] = []

    def extend_deadline_or_stop(fit_count: int, grace_seconds: float) -> None:
        if not grace_seconds and block.job.settings.trials:
            step_starts.append(time.monotonic())
            if len(step_starts) > min_steps and step_starts[-1] - step_starts[0] >= time_limit:
                raise _ProbeStopped
        extend_deadline(fit_count, grace_seconds)

    with suppress(_ProbeStopped):
        errors = [record.error for record in compute_block(block, "cpu", extend_deadline_or_stop)]
        return True, errors[0] if all(errors) else None
    return False, None


def _estimate_job(job: Job, timings: Sequence[BlockTiming]) -> TimeEstimate:
    """Estimate a draw's time from the last block that has a fit. The rest of the first block counts as start-up."""
    method, first = job.method.plugin.load(), timings[0]
    last = timings[-1] if timings[-1].method_steps else first
    fit_count = count_fits(method, job.settings.trials)
    steps = last.method_steps
    if last is first and len(steps) > 1 and job.settings.trials and not last.error:
        # The first fit may import or compile, so it is taken to be no slower than the slowest of the others.
        later_steps = steps[1:]
        slowest = max(step.seconds for step in later_steps)
        if not method.has_fit_many() or job.settings.trials > TRIALS_PER_ROUND:
            steps = [replace(steps[0], seconds=min(steps[0].seconds, slowest)), *later_steps]
    if last.is_complete or (last.error and not last.is_timeout):
        method_seconds = sum(step.seconds for step in steps) / len(last.draws)
    else:
        method_seconds = fit_count * sum(step.seconds for step in steps) / sum(step.fit_count for step in steps)

    all_steps = [step for timing in timings for step in timing.steps]
    draw_seconds = min((step.seconds for step in all_steps if step.grace_seconds == DRAW_GRACE_SECONDS), default=0.0)
    completed_share = 1 if first.is_complete else min(1, sum(step.fit_count for step in first.method_steps) / fit_count)
    startup_seconds = max(0.0, first.seconds - draw_seconds - completed_share * method_seconds)
    # A family's designs differ in size, and its draws cycle through them.
    shapes = job.profile.shapes
    timed_shapes = [shapes[(draw - 1) % len(shapes)] for draw in last.draws]
    size_ratio = compute_relative_size(method, shapes) / compute_relative_size(method, timed_shapes)
    return TimeEstimate(size_ratio * method_seconds, draw_seconds, startup_seconds)


def _extrapolate_estimates(probed: dict[Job, TimeEstimate], jobs: Sequence[Job]) -> dict[Job, TimeEstimate]:
    """Add the other `jobs` of each measured method, by the ratio of its measured times to the sizes of their work."""

    def compute_work(job: Job) -> float:
        method = job.method.plugin.load()
        return count_fits(method, job.settings.trials) * compute_relative_size(method, job.profile.shapes)

    rates: dict[str, list[float]] = defaultdict(list)
    for job, estimate in probed.items():
        rates[job.method.plugin.name].append(max(estimate.method_seconds, 1e-6) / compute_work(job))
    draw_seconds = fmean([estimate.draw_seconds for estimate in probed.values()] or [0.0])
    return {
        job: probed.get(job) or TimeEstimate(geometric_mean(method_rates) * compute_work(job), draw_seconds)
        for job in jobs
        if (method_rates := rates[job.method.plugin.name])
    }
