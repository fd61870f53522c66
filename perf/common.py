"""Timing functions for the benchmarks. Import it first: it limits the thread pools before NumPy loads."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

for library in ("OMP", "MKL", "OPENBLAS"):
    os.environ[f"{library}_NUM_THREADS"] = "1"
os.environ["MKL_CBWR"] = "AUTO"  # as in a worker

# With --quick a benchmark only shows that it still runs, and its figures mean nothing.
QUICK = "--quick" in sys.argv

EXTERNAL_METHODS = ("causalml_x_learner", "flextenet", "grf_causal_forest", "grf_survival_forest")

sys.path.append(str(Path(__file__).parents[1] / ".scratch/peers"))  # peer libraries, installed apart from the project

# A process's peak memory starts at its parent's, so a small one launches whatever is measured.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print("", time.perf_counter() - start, usage.ru_maxrss, file=sys.stderr)
sys.exit(bool(status))
"""


def select_size(full_size, quick_size):
    """Return `quick_size` under `--quick`, and else `full_size`."""
    return quick_size if QUICK else full_size


def list_arm_methods():
    """Return the names of the in-process methods for discrete arms."""
    from ctbench import Sample
    from ctbench.registry import METHOD, find_plugin, list_plugins

    names = sorted(list_plugins(METHOD).keys() - {"logging", *EXTERNAL_METHODS})
    return [name for name in names if find_plugin(name, METHOD).load().sample_type is Sample]


def parse_table_selection(kinds, quick_kinds):
    """Yield each kind of table that the command line selects, with a range of seeds that no other kind has."""
    parser = argparse.ArgumentParser()
    parser.add_argument("kinds", nargs="*", default=select_size(kinds, quick_kinds))
    parser.add_argument("--tables", type=int, default=select_size(200, 1))
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.kinds:
        first_seed = arguments.first_seed + 1000 * kinds.index(name)
        yield name, range(first_seed, first_seed + arguments.tables)


def measure_cpu_time(function):
    """Return the CPU seconds of `function()`, and its result."""
    start = time.process_time()
    result = function()
    return time.process_time() - start, result


def time_command(arguments, directory=None):
    """Run `ctbench` with the `arguments` in one string, and return what `time_python` does."""
    return time_python(["-m", "ctbench", *arguments.split()], directory)


def time_python(arguments, directory=None):
    """Run Python in `directory`, or an empty one. Return wall seconds, the largest process's peak MB, and stdout."""
    with tempfile.TemporaryDirectory() as empty_directory:
        command = [sys.executable, "-S", "-c", LAUNCHER, sys.executable, *arguments]
        process = subprocess.run(command, cwd=directory or empty_directory, capture_output=True, text=True)
    assert process.returncode == 0, f"{arguments} failed: {process.stderr}"
    seconds, kilobytes = map(float, process.stderr.split()[-2:])
    return seconds, kilobytes / 1024, process.stdout
