"""Python commands in processes of their own, forked from one that has already imported the slow libraries.

Importing those would otherwise be most of the tests' time. ctbench itself is imported afresh by every command.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

PRELOADED_LIBRARIES = [
    "pytest", "numpy", "pandas", "pyarrow.parquet", "scipy.stats", "sklearn.ensemble", "sklearn.linear_model", "optuna",
    "torch", "numba", "lightgbm", "econml.dml", "econml.dr", "econml.grf", "econml.metalearners", "econml.policy",
    "matplotlib.figure", "jinja2", "typer", "rich.progress", "rich.table", "msgspec", "bs4",
]  # fmt: skip
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(PRELOADED_LIBRARIES)
TIMEOUT_SECONDS = 300


def run_python(*arguments, start_workers=True):
    """Run a script or `-m` as `subprocess.run([sys.executable, *arguments], capture_output=True, text=True)` does.

    Unless `start_workers` is true, the process computes its workers' calls itself, which saves their imports.
    """
    with TemporaryDirectory() as directory:
        outputs = [Path(directory, name) for name in ("stdout", "stderr")]
        process = CONTEXT.Process(
            target=_run_in_child, args=(list(map(str, arguments)), dict(os.environ), outputs, start_workers)
        )
        process.start()
        process.join(TIMEOUT_SECONDS)
        if process.is_alive():
            process.kill()
            raise subprocess.TimeoutExpired(arguments, TIMEOUT_SECONDS)
        return subprocess.CompletedProcess(arguments, process.exitcode, *(path.read_text() for path in outputs))


def _run_in_child(arguments, environment, outputs, start_workers):
    for descriptor, path in enumerate(outputs, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    runpy.run_path(str(Path(__file__).parent / "startup/sitecustomize.py"))  # the server may have started without it
    sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    if not start_workers:
        from in_process import patch_workers

        os.environ["LOKY_MAX_CPU_COUNT"] = "1"  # the default number of jobs
        patch_workers().start()
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        sys.path.insert(0, str(Path(arguments[0]).resolve().parent))
        runpy.run_path(arguments[0], run_name="__main__")
