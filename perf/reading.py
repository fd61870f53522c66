"""The CPU time and peak memory of reading, `fit` and `predict` with `ridge` on large CSV files."""

import resource
import tempfile
from pathlib import Path

from common import time_python, select_size  # isort: skip

import numpy as np
import pandas as pd

ROW_COUNT = select_size(300_000, 300)
TABLE_OPTIONS = "--data rows.csv --treatment arm --outcome y --covariates all"
READ_SCRIPT = """
from ctbench.tables.preprocessing import prepare_study
from ctbench.tables.options import TableOptions
prepare_study("million.csv", TableOptions("arm", "y", ["all"]))
"""


def simulate_table(row_count, seed):
    """Return 30 covariates: 20 measurements with some missing, 5 counts, 2 yes/no columns and 3 categories."""
    rng = np.random.default_rng(seed)
    columns = {f"m{number}": rng.normal(50, 10, row_count).round(2) for number in range(20)}
    arm = rng.choice(["control", "drug"], row_count)
    y = (columns["m0"] + (arm == "drug") * (columns["m1"] - 50) + rng.normal(0, 10, row_count)).round(2)
    columns["m2"][rng.random(row_count) < 0.05] = np.nan
    columns |= {f"c{number}": rng.poisson(20, row_count) for number in range(5)}
    columns |= {f"q{number}": rng.choice(["yes", "no"], row_count) for number in range(2)}
    columns |= {
        f"k{number}": rng.choice(["north", "south", "east", "west", "centre"], row_count) for number in range(3)
    }
    return pd.DataFrame(columns | {"arm": arm, "y": y})


def measure_python(label, arguments, directory):
    """Run Python with `arguments`, and print its CPU seconds and peak memory."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    megabytes = time_python(arguments, directory)[1]
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"{label}: {cpu_seconds:.1f} s and {megabytes:,.0f} MB", flush=True)


with tempfile.TemporaryDirectory() as directory:
    simulate_table(ROW_COUNT, seed=0).to_csv(Path(directory, "rows.csv"), index=False)
    header, rows = Path(directory, "rows.csv").read_text().split("\n", 1)
    with Path(directory, "large.csv").open("w") as file:
        file.writelines([f"{header}\n", *[rows] * 10])
    commands = {
        f"fit, {ROW_COUNT:,} rows": f"fit -m ridge {TABLE_OPTIONS} {select_size('', '--trials 0')} -o ridge.model",
        f"predict, {ROW_COUNT:,} rows": "predict ridge.model --data rows.csv -o out.csv",
        f"predict --budget, {10 * ROW_COUNT:,} rows": "predict ridge.model --data large.csv --budget 0.3 -o out.csv",
    }
    for label in select_size(commands, list(commands)[:1]):
        measure_python(label, ["-m", "ctbench", *commands[label].split()], directory)

    row_count = select_size(1_000_000, 300)
    simulate_table(row_count, seed=1).to_csv(Path(directory, "million.csv"), index=False)
    measure_python(f"reading and checking {row_count:,} rows", ["-c", READ_SCRIPT], directory)
