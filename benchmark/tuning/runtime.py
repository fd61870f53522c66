"""The process-wide state around a method's code: the clock, the global random generators and the GPU.

Nothing here imports torch or initialises CUDA: the first is slow, and the second breaks a program that later forks.
"""

import os
import random
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np

from ctbench.contracts.errors import describe_exception

CUDA_ERROR_PATTERN = re.compile(r"CUDA (\w+ )?error|CUDA out of memory|CU(BLAS|DNN|SOLVER|SPARSE)_STATUS|cuDNN error")

_last_reading, _lost_seconds = 0.0, 0.0
_generator_lock = threading.RLock()  # without it, one thread could save and restore a state that another had seeded


class GpuError(Exception):
    """A GPU failed. It ends the tuning, whose result must not depend on lost trials. The process cannot be reused."""


def read_clock(device: str) -> float:
    """Return the reading, in seconds, of the clock that times a method on the torch device `device`.

    On a CPU it is the CPU time of this process and its descendants, running or finished, so other work on the machine
    does not add to it. On a GPU it is elapsed time.
    """
    global _last_reading, _lost_seconds
    if device != "cpu":
        return time.perf_counter()
    times = os.times()
    reading = times.children_user + times.children_system + _sum_running_descendants() + time.process_time()
    # A descendant that outlives its parent takes its time with it, and the clock must not run backward.
    _lost_seconds += max(0.0, _last_reading - reading)
    _last_reading = reading
    return reading + _lost_seconds


def _sum_running_descendants() -> float:
    """Return the CPU seconds of the descendants not yet waited for, with those of their finished children."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return 0.0
    import psutil

    seconds = 0.0
    for pid in _list_descendants(os.getpid()):
        with suppress(psutil.Error):
            seconds += sum(psutil.Process(pid).cpu_times()[:4])
    return seconds


def _list_descendants(pid: int) -> list[int]:
    """Use Linux's lists of children where they exist, since psutil reads every process on the machine."""
    if not Path("/proc/thread-self/children").exists():
        import psutil

        return [child.pid for child in psutil.Process(pid).children(recursive=True)]
    children: list[int] = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            children += map(int, path.read_bytes().split())
    return [descendant for child in children for descendant in (child, *_list_descendants(child))]


def seed_global_generators(seed: int, device: str = "cpu") -> None:
    """Seed the global generators of Python, NumPy and torch with `seed`, and CUDA's if `device` or torch uses it.

    A method that ignores its own seed then still does not depend on what its process ran before.
    """
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
        if device != "cpu" or torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)


@contextmanager
def preserve_global_generators() -> Iterator[None]:
    """Restore the global generators on exit, so that work in the user's process leaves its random numbers unchanged."""
    with _generator_lock, ExitStack() as on_exit:
        on_exit.callback(random.setstate, random.getstate())
        on_exit.callback(np.random.set_state, np.random.get_state(legacy=False))  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            on_exit.callback(torch.set_rng_state, torch.get_rng_state())
            if torch.cuda.is_initialized():
                on_exit.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        else:
            on_exit.callback(_unseed_torch)
        yield


def _unseed_torch() -> None:
    """If torch has been imported, seed it nondeterministically, as a fresh import does."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def synchronize_device(device: str) -> None:
    """Wait for the kernels on `device`, if it is a GPU. They run asynchronously, so their errors show only then."""
    torch = sys.modules.get("torch")
    if device != "cpu" and torch and torch.cuda.is_initialized():
        torch.cuda.synchronize(device)


def raise_if_gpu_failed(error: BaseException, device: str, *, can_split: bool = False) -> None:
    """Raise `GpuError` if a method's exception was caused by the GPU and not by the method.

    Args:
        error: The exception.
        device: The torch device on which the method ran.
        can_split: Whether the stack of fits can be split, in which case running out of memory is not a failure.
    """
    if device == "cpu":
        return
    if CUDA_ERROR_PATTERN.search(str(error)) and not (can_split and "CUDA out of memory" in str(error)):
        raise GpuError(describe_exception(error)) from error
    try:
        synchronize_device(device)
    except RuntimeError as cuda_error:  # the method raised an exception of its own in its place
        raise GpuError(describe_exception(cuda_error)) from error
