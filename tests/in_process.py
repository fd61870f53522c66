"""Commands and benchmark runs inside the test process, for tests that are not about process isolation.

A new worker process spends seconds on imports, which is far longer than most tests' fits take.
"""

import io
import os
import shlex
import subprocess
from contextlib import redirect_stderr
from tempfile import TemporaryFile
from unittest import mock

import typer

from ctbench.cli import app
from ctbench.runner.worker import Worker


def _call_directly(worker, function, *arguments, **keywords):
    return function(lambda *announcement: None)


def patch_workers():
    """Return a decorator or context manager under which workers compute in this process. Use it with one job."""
    return mock.patch.object(Worker, "call", _call_directly)


def run_in_process(*arguments):
    """Run a `ctbench` command that must succeed, and return it with its output. A `UsageError` propagates."""
    tokens = shlex.split(" ".join(arguments))
    original_stdout = os.dup(1)
    with TemporaryFile("w+") as stdout, redirect_stderr(io.StringIO()) as stderr, patch_workers():
        os.dup2(stdout.fileno(), 1)
        try:
            status = typer.main.get_command(app).main(tokens, standalone_mode=False)
        finally:
            os.dup2(original_stdout, 1)
            os.close(original_stdout)
        assert not status, stderr.getvalue()
        stdout.seek(0)
        return subprocess.CompletedProcess(tokens, 0, stdout.read(), stderr.getvalue())
