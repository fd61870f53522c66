"""Fitting a method or running a suite with this ctbench and with the last release, each in a process of its own.

Install the release apart from the project:
uv venv .scratch/release && uv pip install --python .scratch/release "ctbench @ git+file://$PWD@000f3f1"
"""

import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import QUICK  # isort: skip

import pandas as pd

from ctbench.contracts import Model, Sample
from ctbench.registry import METHOD, resolve_specs

RELEASE_PYTHON = Path(__file__).parents[1] / ".scratch/release/bin/python"
SAMPLE_FIELDS = ("x", "t", "y", "n_arms", "maximize", "goal", "propensity", "clusters", "weights")


def fit_and_predict(spec, problems, *, release=False):
    """Return each problem's CPU seconds to fit, effects and intervals. A problem is a sample and rows to predict."""
    inputs = [({name: getattr(rows, name) for name in SAMPLE_FIELDS}, x) for rows, x in problems]
    if QUICK or not release:
        return _fit_all(spec, inputs)
    if not RELEASE_PYTHON.exists():
        sys.exit(f"The release is not installed.\n{__doc__}")
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(pickle.dumps(inputs))
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        subprocess.run([RELEASE_PYTHON, __file__, spec, file.name], env=environment, check=True)
        return pickle.loads(Path(file.name).read_bytes())


def run_suite(runs, *options, release=False):
    """Return the CPU seconds of `ctbench run` with one worker, and its records. Each run is a suite's `[[run]]`."""
    if release and not QUICK and not RELEASE_PYTHON.exists():
        sys.exit(f"The release is not installed.\n{__doc__}")
    python, environment = sys.executable, dict(os.environ)
    if release and not QUICK:
        python = RELEASE_PYTHON
        environment.pop("PYTHONPATH", None)
    tables = ("[[run]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in run.items()) for run in runs)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "suite.toml").write_text("\n".join(tables))
        command = [python, "-m", "ctbench", "run", "--suite", "suite.toml", "--jobs", "1", "--device", "cpu", "--json"]
        start = os.times()
        output = subprocess.check_output(
            [*command, *options], cwd=directory, env=environment, stderr=subprocess.DEVNULL
        )
        end = os.times()
    cpu_seconds = end.children_user + end.children_system - start.children_user - start.children_system
    return cpu_seconds, [json.loads(line) for line in output.splitlines()]


def tabulate_errors(records):
    """Return each simulated record's seconds and error, and its error at the defaults if it has that."""

    def get_error(record, metrics):
        return 1 - metrics["accuracy"] if record["ranked_by"] == "accuracy" else metrics.get(record["ranked_by"])

    rows = [
        {key: record[key] for key in ("dataset", "method", "draw", "seconds")}
        | {
            "is_tuned": record["settings"]["trials"] > 0,
            "error": get_error(record, record["metrics"]),
            "untuned_error": get_error(record, record.get("at_defaults", {}).get("metrics", record["metrics"])),
        }
        for record in records
        if "accuracy" in record["metrics"]
    ]
    return pd.DataFrame(rows).set_index(["dataset", "method", "draw"])


def _fit_all(spec, inputs):
    def fit(fields, seed):
        return Model.fit(resolve_specs(spec, METHOD)[0].build(), Sample(**fields), None, seed)

    if not QUICK:
        fit(inputs[0][0], len(inputs))  # imports and compilation are no part of a fit
    results = []
    for seed, (fields, x) in enumerate(inputs):
        start = time.process_time()
        model = fit(fields, seed)
        cpu_seconds, prediction = time.process_time() - start, model.predict(x, intervals=True)
        results.append((cpu_seconds, prediction.effects, vars(prediction.intervals)))
    return results


if __name__ == "__main__":
    exchange_file = Path(sys.argv[2])
    exchange_file.write_bytes(pickle.dumps(_fit_all(sys.argv[1], pickle.loads(exchange_file.read_bytes()))))
