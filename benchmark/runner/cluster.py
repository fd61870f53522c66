"""Executing a placement on an existing Ray cluster.

Each Ray task supervises the same kind of worker as a local run, so crashes and timeouts are handled by one piece of
code. Ray itself retries only a task whose node was lost.
"""

import logging
import os
import re
import socket
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

from ctbench.contracts import Record, UsageError
from ctbench.contracts.errors import describe_exception
from ctbench.runner.blocks import Block
from ctbench.runner.placement import Backlog, Inventory, Placement
from ctbench.runner.worker import Worker

LOST_NODE_RETRIES = 3
CONNECT_TIMEOUT = 10  # seconds

log = logging.getLogger("ctbench")


@dataclass(frozen=True)
class RayExecutor:
    """The workers of a Ray cluster.

    Attributes:
        ray: The `ray` module, connected to the cluster.
        timeout: The seconds allowed per fit.
        jobs: The most tasks in flight, or None for a number that suits the cluster.
    """

    ray: Any
    timeout: float
    jobs: int | None

    def get_inventory(self, *, include_gpus: bool) -> Inventory:
        """Return the cluster's cores and, if `include_gpus`, its GPUs.

        Ray shows a task only its own GPU, as "cuda:0", which is tested when the task starts.
        """
        resources = self.ray.cluster_resources()
        gpu_count = int(resources.get("GPU", 0)) if include_gpus else 0
        # An autoscaling cluster may have no cores until tasks ask for them.
        return Inventory(max(1, int(resources.get("CPU", 0))), ("cuda:0",) * gpu_count)

    def execute(self, placement: Placement) -> Generator[list[Record]]:
        """Yield the records of the blocks of `placement` as they finish. Closing the generator cancels every task."""
        ray, backlog = self.ray, Backlog(placement)
        cpu_function = ray.remote(num_cpus=1, max_retries=LOST_NODE_RETRIES)(_run_block)
        gpu_function = ray.remote(num_cpus=1, num_gpus=1, max_calls=1, max_retries=LOST_NODE_RETRIES)(_run_block)
        free_slots = Counter(self._list_slots(placement))
        running: dict[Any, tuple[str, Block, str]] = {}
        try:
            while True:
                for slot in free_slots:
                    while free_slots[slot] and (task := backlog.take_block(slot)):
                        block, device = task
                        function = cpu_function if device == "cpu" else gpu_function
                        running[function.remote(block, device, self.timeout)] = slot, block, device
                        free_slots[slot] -= 1
                if not running:
                    return
                for reference in ray.wait(list(running), timeout=0.2)[0]:
                    slot, block, device = running.pop(reference)
                    result = self._get_result(reference, block, device)
                    if isinstance(result, list):
                        free_slots[slot] += 1
                        yield result
                    elif placement.allows_cpu_fallback:
                        log.warning("%s Its work goes to the CPU.", result)
                        backlog.requeue_gpu_block(block)
                        free_slots["cpu"] += 1
                    else:
                        raise UsageError(f"{result} Fix it, or use --device auto in place of --device cuda.")
        finally:
            for reference in running:
                ray.cancel(reference, force=True)

    def _list_slots(self, placement: Placement) -> list[str]:
        """Return a device for each task that may be in flight.

        Tasks that wait in Ray make an autoscaling cluster grow, but would hold back draws that an idle GPU could take.
        """
        core_count = self.get_inventory(include_gpus=False).core_count
        if not placement.gpu_blocks:
            return ["cpu"] * (self.jobs or max(64, 4 * core_count))
        gpus = [device for device in placement.worker_devices if device != "cpu"]
        return gpus + ["cpu"] * ((self.jobs or core_count) - len(gpus))

    def _get_result(self, reference: Any, block: Block, device: str) -> list[Record] | str:
        try:
            return cast(list[Record] | str, self.ray.get(reference))
        except self.ray.exceptions.RayError as error:
            return block.build_failed_records("failed", device, f"Ray could not run it: {describe_exception(error)}")


@contextmanager
def connect_to_cluster(address: str, timeout: float, jobs: int | None) -> Iterator[RayExecutor]:
    """Yield an executor on a running cluster. If this program is connected to one, that is used. None is ever started.

    Args:
        address: HOST:PORT, ray://HOST:PORT or "auto".
        timeout: The seconds allowed per fit.
        jobs: The most tasks in flight, or None.

    Raises:
        UsageError: If Ray is not installed, or the cluster cannot be reached.
    """
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError as error:
        raise UsageError('--ray needs Ray. In a clone of ctbench, run: pip install ".[ray]"') from error
    if ray.is_initialized():
        yield RayExecutor(ray, timeout, jobs)
        return
    if address == "local":
        raise UsageError("--ray takes the address of a running cluster: HOST:PORT, ray://HOST:PORT or auto.")
    try:
        if host_and_port := re.fullmatch(r"(?:ray://)?\[?(.+?)\]?:(\d+)", address):  # Ray would retry for minutes
            socket.create_connection((host_and_port[1], int(host_and_port[2])), CONNECT_TIMEOUT).close()
        with _disable_uv_hook():
            ray.init(address=address, logging_level="ERROR", log_to_driver=False)
    except Exception as error:
        raise UsageError(f"Cannot reach a Ray cluster at {address}: {error}") from error
    try:
        yield RayExecutor(ray, timeout, jobs)
    finally:
        ray.shutdown()


@contextmanager
def _disable_uv_hook() -> Iterator[None]:
    """Keep `ray.init` from uploading the working directory, with any private tables, when run under `uv run`.

    Ray reads the environment variable of this name on import, which the calling program may already have done.
    """
    from ray._private import ray_constants

    was_enabled = ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    try:
        yield
    finally:
        ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = was_enabled


@cache
def _get_worker(timeout: float) -> Worker:
    """Return a worker that keeps its imports between tasks. Its watchdog kills it when Ray ends this process."""
    return Worker(timeout)


def _run_block(block: Block, device: str, timeout: float) -> list[Record] | str:
    """In a Ray task, return the block's records, or why the task's GPU cannot be used."""
    if device != "cpu" and (error := _get_worker(timeout).find_gpu_error(device)):
        return f"On {socket.gethostname()}, {error}"
    return _get_worker(timeout).run_block(block, device)
