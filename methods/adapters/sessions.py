"""A script's running process, and ctbench's side of the protocol that docs/external-methods.md specifies."""

import json
import os
import selectors
import shutil
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctbench.contracts import Floats
from ctbench.contracts.external import SINGLE_THREAD_VARIABLES, ProcessGroup, describe_exit
from ctbench.methods.adapters.environments import MAX_OUTPUT_BYTES, decode_tail

THREAD_VARIABLES = SINGLE_THREAD_VARIABLES | dict.fromkeys(
    ("JULIA_NUM_THREADS", "MC_CORES", "POLARS_MAX_THREADS", "RAYON_NUM_THREADS", "RCPP_PARALLEL_NUM_THREADS"), "1"
)
POLL_SECONDS = 0.1
READ_BYTES = 2**16


class ScriptError(RuntimeError):
    """A script reported an error, violated the protocol or exited."""


def write_array(path: Path, values: NDArray[Any]) -> None:
    """Write to `path` the number of dimensions, the shape and then `values` in row-major order, all as doubles."""
    with path.open("wb") as file:
        np.array([values.ndim, *values.shape], "<f8").tofile(file)
        np.ascontiguousarray(values, "<f8").tofile(file)


def read_array(path: Path) -> Floats:
    """Return the array at `path`, which has the format of `write_array`."""
    numbers = np.fromfile(path, "<f8")
    try:
        start = 1 + int(numbers[0])
        return numbers[start:].reshape([int(size) for size in numbers[1:start]])
    except (IndexError, OverflowError, ValueError) as error:
        raise ScriptError(f"{path.name} must hold a dimension count, the dimensions and the values.") from error


class Session:
    """One process of a script, which holds any number of fitted models. Threads may share it."""

    def __init__(self, command: Sequence[str], files: Mapping[str, bytes], variables: Mapping[str, str]) -> None:
        """Start `command` in a private directory, and wait until it is ready.

        Args:
            command: The program and its arguments.
            files: The contents of that directory, by relative path.
            variables: The process's environment variables.

        Raises:
            ScriptError: If the script, which is the first of `files`, cannot be loaded.
        """
        self._name, self._owner_pid, self._lock = next(iter(files)), os.getpid(), threading.Lock()
        self._released_models: list[int] = []
        self._recent_output = b""
        with ExitStack() as resources:
            root = Path(mkdtemp(prefix="ctbench-"))
            resources.callback(_remove_directory, root, self._owner_pid)
            self._array_directory = root / "arrays"
            self._array_directory.mkdir()
            for name, content in files.items():
                (root / "script" / name).parent.mkdir(parents=True, exist_ok=True)
                (root / "script" / name).write_bytes(content)

            self._replies, reply_end = os.pipe()
            resources.callback(os.close, self._replies)
            session_variables = {
                "CTBENCH_ARRAYS": str(self._array_directory),
                "CTBENCH_REPLIES": f"/dev/fd/{reply_end}",
                "TMPDIR": str(root),
                "PYTHONHASHSEED": "0",
                "PYTHONUNBUFFERED": "1",
            }
            try:
                self._group = ProcessGroup(
                    command,
                    root,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    bufsize=0,
                    cwd=root / "script",
                    env={**variables, **THREAD_VARIABLES, **session_variables},
                    pass_fds=[reply_end],
                )
            finally:
                os.close(reply_end)
            process = self._group.process
            assert process.stdin is not None
            assert process.stdout is not None
            self._requests, self._output = map(resources.enter_context, (process.stdin, process.stdout))
            resources.callback(self._group.stop)
            self._wait_for_reply()
            self._finalizer = weakref.finalize(self, resources.pop_all().close)  # also runs at exit

    @property
    def is_running(self) -> bool:
        return os.getpid() == self._owner_pid and self._group.process.poll() is None

    def stop(self) -> None:
        """End the process, and remove its directory."""
        self._finalizer()

    def release_model(self, model_id: int) -> None:
        """Queue `model_id` to be freed by the next request. It does no I/O, since the garbage collector calls it."""
        self._released_models.append(model_id)

    def send_request(self, message: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> dict[str, Floats]:
        """Send `message` with `arrays`, and return the arrays that the script wrote, by name.

        Raises:
            ScriptError: If the script reports an error, or exits.
        """
        with self._lock:
            inputs = {self._array_directory / f"{name}.f64": values for name, values in arrays.items()}
            try:
                for path, values in inputs.items():
                    write_array(path, values)
                released_ids = [self._released_models.pop() for _ in range(len(self._released_models))]
                self._recent_output = b""
                self._wait_for_reply(json.dumps({**message, "release": released_ids}).encode() + b"\n")
                return {
                    path.stem: read_array(path) for path in self._array_directory.glob("*.f64") if path not in inputs
                }
            finally:
                for path in self._array_directory.glob("*.f64"):
                    path.unlink()

    def _wait_for_reply(self, request: bytes = b"") -> None:
        try:
            with suppress(BrokenPipeError):
                while request:
                    request = request[self._requests.write(request) :]
            line = self._read_line()
            try:
                error = json.loads(line).get("error")
            except ValueError, AttributeError:
                raise ScriptError(f"{self._name} must reply with a JSON object; found {line[:200]!r}.") from None
        except BaseException:  # after Ctrl-C too, a late reply would answer the wrong request
            self._group.stop()
            raise
        if error is not None:
            raise ScriptError(f"{self._name}: {error}")

    def _read_line(self) -> bytes:
        """Return the next reply, forwarding the script's output to stderr meanwhile."""
        process, line = self._group.process, b""
        with selectors.DefaultSelector() as selector:
            for descriptor in (self._output.fileno(), self._replies):
                selector.register(descriptor, selectors.EVENT_READ)
            while not line.endswith(b"\n"):
                # A child of the script may hold the pipes open after it exits, so the process is watched too.
                if has_exited := process.poll() is not None:
                    self._group.stop()
                events = selector.select(0 if has_exited else POLL_SECONDS)
                if has_exited and not events:
                    output = decode_tail(self._recent_output) or "none"
                    raise ScriptError(f"{self._name} {describe_exit(process.returncode)}. Its output: {output}")
                for key, _ in events:
                    if not (chunk := os.read(key.fd, READ_BYTES)):
                        selector.unregister(key.fd)
                    elif key.fd == self._replies:
                        line += chunk
                    else:
                        self._recent_output = (self._recent_output + chunk)[-MAX_OUTPUT_BYTES:]
                        print(chunk.decode(errors="replace"), end="", file=sys.stderr)
        return line


def _remove_directory(directory: Path, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        shutil.rmtree(directory, ignore_errors=True)
