"""Shared test functions: the real command, small plugins, constructed records and an example table."""

import json
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import forked
import numpy as np
import pandas as pd
import psutil

import ctbench
from ctbench.contracts import Record, Settings
from ctbench.registry import METHOD, find_plugin, list_plugins

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "ctbench"]

# Their environments are large, so only `make test-external` fits them.
EXTERNAL_METHODS = ("causalml_x_learner", "flextenet", "grf_causal_forest", "grf_survival_forest")
IN_PROCESS_METHODS = sorted(list_plugins(METHOD).keys() - {"logging", *EXTERNAL_METHODS})

# Specs of the slow methods, with parameters that make them quick.
SMALL_SPECS = {
    "bart": "bart:trees=20:chains=2:burn_in=50:samples=20:thin=1",
    "bcf": "bcf:trees=20:effect_trees=10:chains=2:burn_in=50:samples=20:thin=1",
    "causal_forest": "causal_forest:trees=20",
    **{name: f"{name}:trees=20" for name in ("policy_tree", "x_learner")},
    **{name: f"{name}:effect_trees=20" for name in ("dr_learner", "r_learner")},
    **{name: f"{name}:width=8:learning_rate=0.02" for name in ("cfr", "dragonnet", "tarnet")},
    "dp_mixture": "dp_mixture:chains=1:burn_in=200:samples=30",
    "ensemble": "ensemble:folds=2:without=trees+mixture+network",
    "gp": "gp:iterations=8",
    "hurdle": "hurdle:resamples=20",
    "dose_bart": "dose_bart:trees=50:chains=2:burn_in=200:samples=100",
    "dose_ridge": "dose_ridge:steps=15",
    **{name: f"{name}:width=16" for name in ("drnet", "vcnet")},
    "instrumental_forest": "instrumental_forest:trees=40",
}


def list_learning_methods():
    """Return the in-process methods for discrete arms, except `zero`. This imports every method."""
    names = (name for name in IN_PROCESS_METHODS if name != "zero")
    return [name for name in names if find_plugin(name, METHOD).load().sample_type is ctbench.Sample]


PLUGIN_TEMPLATE = """\
import ctypes, os, signal, subprocess, sys, time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import ctbench
{imports}

def means_of(train):
    return np.bincount(train.t, weights=train.y) / np.bincount(train.t)


@dataclass
class Plugin(ctbench.Method):
    def fit(self, train, validation, seed):
        draw = round(train.x[0, 0])
        self.means = means_of(train)
{fit}

    def predict_outcomes(self, x):
        return np.tile(self.means, (len(x), 1))
{body}
"""

# Its first covariate is the draw's number, so that a plugin can misbehave on one draw.
NUMBERED_DATASET_SOURCE = """\
import numpy as np

import ctbench


class Numbered(ctbench.Dataset):
    def draw(self, number):
        rng = np.random.default_rng(number)
        x, t = np.column_stack([np.full(60, number), rng.normal(size=60)]), np.arange(60) % 2
        outcomes = np.column_stack([x[:, 1], x[:, 1] + 1])
        y = outcomes[np.arange(60), t] + rng.normal(size=60)
        return ctbench.Draw.split(ctbench.Sample(x, t, y, 2, propensity=np.full((60, 2), 0.5)), outcomes, rng)
"""


def run_cli(*arguments, status=0, **options):
    """Run `ctbench` in a forked process or, with any option of `subprocess.run`, in a new interpreter."""
    command_arguments = [
        word for argument in arguments for word in (argument.split() if isinstance(argument, str) else [str(argument)])
    ]
    if options:
        process = subprocess.run([*COMMAND, *command_arguments], capture_output=True, text=True, timeout=300, **options)
    else:
        process = forked.run_python(*COMMAND[1:], *command_arguments)
    assert process.returncode == status, process.stdout + process.stderr
    return process


def get_usage_error(*arguments):
    """Run a command that must exit with status 2, and return its error message."""
    process = run_cli(*arguments, status=2)
    assert "Traceback" not in process.stderr
    assert process.stdout == ""
    return process.stderr


def analyze_table(data, **options):
    """Return the JSON fields of `ctbench.analyze` for a table with the columns `arm` and `y`."""
    defaults = {"treatment": "arm", "outcome": "y", "covariates": "all", "methods": "constant", "progress": False}
    return ctbench.analyze(data, **defaults | options).to_dict()


def analyze_with_cli(table, options=""):
    """Return the same from the command line, for the table as a CSV file."""
    table.to_csv("t.csv", index=False)
    command = "analyze --data t.csv --treatment arm --outcome y --covariates all -m constant --json"
    return json.loads(run_cli(command, options).stdout)


def covers_value(interval, value):
    return interval["low"] < value < interval["high"]


def parse_records(process):
    return [json.loads(line) for line in process.stdout.splitlines()]


def strip_timings(records):
    """Return the fields of `records` without their timings, in a fixed order."""
    dictionaries = [record if isinstance(record, dict) else record.to_dict() for record in records]
    comparable = [
        {key: value for key, value in record_fields.items() if key not in ("seconds", "format")}
        for record_fields in dictionaries
    ]
    for fields in comparable:
        fields["at_defaults"] = {key: value for key, value in fields["at_defaults"].items() if key != "seconds"}
    return sorted(
        comparable, key=lambda record_fields: (record_fields["dataset"], record_fields["method"], record_fields["draw"])
    )


def write_plugin(name, fit="", body="", imports=""):
    """Write a method that predicts each arm's mean. `fit` ends its fit, and `body` is added to its class."""
    fit, body = (textwrap.indent(textwrap.dedent(text), " " * depth) for text, depth in ((fit, 8), (body, 4)))
    Path(f"{name}.py").write_text(PLUGIN_TEMPLATE.format(imports=imports, fit=fit, body=body))
    return f"./{name}.py"


def write_numbered_dataset():
    Path("numbered.py").write_text(NUMBERED_DATASET_SOURCE)
    return "./numbered.py"


def make_record(method, draw, score, dataset="data", **fields):
    defaults = {"status": "ok", "settings": Settings(), "fingerprint": "0", "goal": "effects", "ranked_by": "pehe"}
    defaults |= {"maximize": True, "seconds": 1.0, "fits": 1}
    fields = defaults | fields
    return Record(dataset, method, draw, **{"metrics": {fields["ranked_by"]: float(score)}} | fields)


def make_series(method, scores, dataset="data", **fields):
    return [make_record(method, draw, score, dataset, **fields) for draw, score in enumerate(scores, start=1)]


def make_patient_table(row_count=300, seed=0):
    """Return a trial in which "Drug é" is best above the age of 50, and "None" below it."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({
        "age": rng.integers(20, 80, row_count),
        "weight": rng.normal(75, 12, row_count).round(1),
        "income": rng.normal(42_000, 9000, row_count).round(2),
        "city": rng.choice(["Zürich", "Genève", "Basel"], row_count),
        "smoker": rng.choice(["yes", "no"], row_count),
        "arm": rng.choice(["None", "Drug é", "NA"], row_count),
    })  # fmt: skip
    effect = np.select([table.arm == "Drug é", table.arm == "NA"], [4 * (table.age - 50), -40])
    table["cd4"] = (500 + effect + table.weight + rng.normal(0, 20, row_count)).round(2)
    table.loc[[3, 9], "weight"] = np.nan
    return table


def wait_until(condition, timeout=90):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"The condition was not met within {timeout} seconds."
        time.sleep(0.02)


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
