"""The interface of methods that run in another process, and the supervision of child processes."""

import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from ctbench.contracts.errors import UsageError

# With one thread each, workers never oversubscribe the cores, and rounding does not depend on --jobs.
THREAD_POOLS = ("OMP", "MKL", "OPENBLAS", "BLIS", "NUMBA", "NUMEXPR")
SINGLE_THREAD_VARIABLES = {f"{pool}_NUM_THREADS": "1" for pool in THREAD_POOLS} | {
    "VECLIB_MAXIMUM_THREADS": "1",
    "LOKY_MAX_CPU_COUNT": "1",
}
# The watchdog's standard input closes when its parent exits for any reason, SIGKILL included.
WATCHDOG_SCRIPT = 'read _; kill -s KILL -- "-$1"; [ -z "$2" ] || rm -rf -- "$2"'


class BuildError(Exception):
    """An environment could not be built. The message ends with the tool's output."""


class ExternalSoftware(Protocol):
    """A method's script and the environment that it runs in. Only `build` and `start` install anything."""

    @property
    def files(self) -> dict[Path, bytes]:
        """The script and its helpers, by absolute path, as they were when the method was defined."""

    @property
    def digest(self) -> str:
        """A hash of the files, the command, the driver and the requirements."""

    @property
    def description(self) -> str:
        """The script and its requirements, for `ctbench show`."""

    def get_skip_reason(self) -> str | None:
        """Return why it cannot run on this machine, such as a missing tool, or None if it can."""

    def get_versions(self) -> dict[str, str] | None:
        """Return the versions of the required packages and then of the language, or None if nothing is built yet."""

    def build(self) -> None:
        """Build the environment unless it is cached. Raises `BuildError`."""

    def start(self) -> None:
        """Build the environment and load the script, unless this process has already done so."""


def build_or_raise(software: ExternalSoftware, method_name: str) -> None:
    """Build the environment of `software`, or raise a `UsageError` that gives `method_name` and the cause."""
    if reason := software.get_skip_reason():
        raise UsageError(f"{method_name} cannot run here: {reason}.")
    try:
        software.build()
    except BuildError as error:
        raise UsageError(f"{method_name}: {error}") from error


class ProcessGroup:
    """A process and its descendants, which are killed on `stop` or when the process that started them exits."""

    def __init__(self, command: Sequence[str], temporary_directory: Path | None = None, **options: Any) -> None:
        """Start `command` with the `options` of `subprocess.Popen`. `temporary_directory` is removed when it ends."""
        self.process: subprocess.Popen[bytes] = subprocess.Popen(command, start_new_session=True, **options)
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", WATCHDOG_SCRIPT, "sh", str(self.process.pid), temporary_directory or ""],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._owner_pid = os.getpid()

    def stop(self) -> None:
        """Kill the group and wait for its leader. In a forked copy of the owner it does nothing."""
        if os.getpid() == self._owner_pid and self._watchdog.returncode is None:
            self._watchdog.communicate(b"\n")  # a forked child may hold the pipe open
            self.process.kill()
            self.process.wait()


def describe_exit(return_code: int) -> str:
    """Return a predicate that describes a process's `return_code`, such as "exited with status 3"."""
    if return_code >= 0:
        return f"exited with status {return_code}"
    name = {number.value: number.name for number in signal.Signals}.get(-return_code, f"signal {-return_code}")
    if name == "SIGKILL":
        return "was killed by SIGKILL, most likely because memory ran out"
    return f"crashed with {name} ({signal.strsignal(-return_code)})"
