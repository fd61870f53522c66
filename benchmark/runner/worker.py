"""A supervised worker process. Whatever a plugin does to it, the supervisor survives and reports the cause."""

import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Self, cast

import cloudpickle

from ctbench.contracts import Record, UsageError
from ctbench.contracts.external import SINGLE_THREAD_VARIABLES, ProcessGroup, describe_exit
from ctbench.contracts.record import Status
from ctbench.registry import Spec
from ctbench.runner.blocks import Block, Job
from ctbench.runner.compute import IMPORT_GRACE_SECONDS, ExtendDeadline, compute_block
from ctbench.runner.fingerprints import identify_software
from ctbench.tuning.runtime import synchronize_device

WORKER_ENVIRONMENT = SINGLE_THREAD_VARIABLES | {
    "MKL_CBWR": "AUTO",  # rounding then depends neither on memory alignment nor on a fit's index in its stack
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    # Otherwise glibc returns a training step's temporary arrays to the kernel, and page-faults them in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
}
POLL_SECONDS = 0.1
STDERR_DESCRIPTOR = 2


class WorkerError(Exception):
    """A call in a worker raised, crashed or timed out. `status` is the one to give its records."""

    def __init__(self, cause: str, status: Status = "failed") -> None:
        super().__init__(cause)
        self.status = status


class WorkerStopped(Exception):
    """The worker was stopped because the run is ending, so the interrupted call is not a failure of its plugin."""


class Worker:
    """A process that starts on first use and is replaced after a crash. It allows `timeout` seconds per fit."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self._child: tuple[ProcessGroup, Connection] | None = None
        self._lock = threading.Lock()
        self._is_stopped = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def run_block(self, block: Block, device: str) -> list[Record]:
        """Return a record for each draw of `block` on `device`. After a crash or timeout, each is retried alone."""
        try:
            self.prepare_job(block.job)
        except WorkerError as error:
            return block.build_failed_records(error.status, device, str(error))
        start = time.perf_counter()
        try:
            records = self.call(partial(compute_block, block, device))
        except WorkerError as error:
            records = block.build_failed_records(error.status, device, str(error), time.perf_counter() - start)
        else:
            if device == "cpu":  # each failure is already isolated to its own draw
                return records
        if device != "cpu" and any(record.status != "ok" for record in records):
            self._kill_process()  # after a CUDA error, every later call in the process fails
        if len(records) == 1:
            return records
        return [
            record if record.status == "ok" else self.run_block(Block(block.job, (record.draw,)), device)[0]
            for record in records
        ]

    def prepare_job(self, job: Job, deadline: float = math.inf) -> None:
        """Start the script of an external `job` by `deadline`, so that it counts against no fit's timeout or time."""
        if job.external and job.external.build_error:
            raise WorkerError(job.external.build_error)
        if job.external:
            self.call(partial(start_external_software, job.method, identity=job.external.identity), deadline)

    def find_gpu_error(self, device: str) -> str | None:
        """Return why the GPU `device` cannot be used, such as being full or too old for torch, or None if it can."""
        try:
            self.call(partial(run_gpu_test, device))
        except WorkerError as error:
            self._kill_process()
            return f"{device} cannot be used: {str(error).splitlines()[0].rstrip('.')}."
        return None

    def call[T](
        self, function: Callable[[ExtendDeadline], T], deadline: float = math.inf, on_step: ExtendDeadline | None = None
    ) -> T:
        """Return what `function` returns in the worker.

        Args:
            function: It calls its argument before each step, which sets the time allowed for that step.
            deadline: The `time.monotonic()` by which the whole call must end.
            on_step: Called in this process with the arguments of each of those calls.

        Raises:
            WorkerError: If it raises, crashes or times out.
            WorkerStopped: If `stop` has been called.
        """
        process, pipe = self._get_process()
        step_deadline = time.monotonic() + self.timeout + IMPORT_GRACE_SECONDS
        with suppress(EOFError, OSError):
            pipe.send_bytes(cloudpickle.dumps(function))
            # A child of the plugin may hold the pipe open after the worker exits, so the process is polled too.
            while (has_message := pipe.poll(POLL_SECONDS)) or process.poll() is None:
                if has_message:
                    event, value = pipe.recv()
                    if event == "returned":
                        return cast(T, value)
                    if event == "raised":
                        raise WorkerError(value)
                    fit_count, grace_seconds = value
                    step_deadline = time.monotonic() + grace_seconds + (fit_count and fit_count * self.timeout)
                    if on_step:
                        on_step(fit_count, grace_seconds)
                if time.monotonic() > (deadline if has_message else min(deadline, step_deadline)):
                    self._kill_process()
                    raise WorkerError(f"Timed out: it took more than {self.timeout:g} s per fit.", "timeout")
        with suppress(subprocess.TimeoutExpired):
            process.wait(1)
        self._kill_process()
        raise WorkerStopped if self._is_stopped else WorkerError(f"The worker {describe_exit(process.returncode)}.")

    def stop(self) -> None:
        """Kill the process and its descendants, and start no other. Any thread may call this."""
        self._is_stopped = True
        self._kill_process()

    def _get_process(self) -> tuple[subprocess.Popen[bytes], Connection]:
        """Return the process and its pipe, starting one if none is running."""
        if self._child and self._child[0].process.poll() is not None:
            self._kill_process()
        with self._lock:
            if self._is_stopped:
                raise WorkerStopped
            if self._child is None:
                pipe, child_pipe = Pipe()
                with child_pipe:
                    group = ProcessGroup(
                        [sys.executable, "-P", "-m", "ctbench.runner.serve", str(child_pipe.fileno())],
                        stdin=subprocess.DEVNULL,
                        stdout=STDERR_DESCRIPTOR,
                        pass_fds=[child_pipe.fileno()],
                        env=os.environ | WORKER_ENVIRONMENT,
                    )
                self._child = group, pipe
                pipe.send([entry for entry in sys.path if entry])
            return self._child[0].process, self._child[1]

    def _kill_process(self) -> None:
        with self._lock:
            if self._child:
                self._child[0].stop()
                self._child = None


def start_external_software(method: Spec, extend_deadline: ExtendDeadline, identity: str | None = None) -> None:
    """In a worker, build an external method's environment with no deadline, and load its script.

    Args:
        method: The method. If it is not external, nothing is started.
        extend_deadline: Called before each step.
        identity: What `identify_software` returned when the run was planned, or None to skip the comparison.

    Raises:
        UsageError: If the software differs from `identity`.
    """
    extend_deadline(1, IMPORT_GRACE_SECONDS)
    if software := method.plugin.load().external:
        extend_deadline(0, math.inf)
        software.build()
        extend_deadline(1, IMPORT_GRACE_SECONDS)
        if identity is not None and identify_software(software) != identity:
            raise UsageError("The script or one of its packages differs here from the one that the run started with.")
        software.start()


def run_gpu_test(device: str, extend_deadline: ExtendDeadline) -> None:
    """In a worker, call `extend_deadline`, then raise unless a small forward and backward pass runs on `device`."""
    extend_deadline(0, IMPORT_GRACE_SECONDS)  # a driver that hangs is not given a fit's timeout
    import torch

    weights = torch.ones(8, 256, 256, device=device, requires_grad=True)
    (weights @ weights).relu().sum().backward()
    synchronize_device(device)
