"""The external methods against direct calls of their software, their CPU time, and what `from_command` adds to a fit.

Usage: python perf/external.py [METHOD...]. It builds the methods' environments. The scripts here share no code with
the adapter or with methods/scripts/: they read CSV files and call each package directly.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import QUICK, select_size

# isort: split
import numpy as np

import ctbench
from ctbench.contracts import Model
from ctbench.contracts.model import compute_effects
from ctbench.registry import METHOD, resolve_specs
from ctbench.tuning.runtime import read_clock

SEED = 1
READ_TABLES = """
import numpy as np
table, new = np.loadtxt("train.csv", delimiter=","), np.loadtxt("new.csv", delimiter=",")
y, t, x = table[:, 0], table[:, 1].astype(int), table[:, 2:]
"""
REFERENCE_SCRIPTS = {
    "grf_causal_forest": """
table <- as.matrix(read.csv("train.csv", header = FALSE)); new <- as.matrix(read.csv("new.csv", header = FALSE))
forest <- grf::causal_forest(table[, -(1:2)], table[, 1], table[, 2], num.threads = 1, seed = 1)
writeLines(sprintf("%.17g", predict(forest, new, num.threads = 1)$predictions), "effects.csv")
""",
    "causalml_x_learner": f"""{READ_TABLES}
from causalml.inference.meta import BaseXRegressor
from xgboost import XGBRegressor
learner = BaseXRegressor(learner=XGBRegressor(random_state=1, n_jobs=1))
learner.fit(X=(x - x.mean(0)) / x.std(0), treatment=t, y=(y - y.mean()) / y.std())
np.savetxt("effects.csv", y.std() * learner.predict((new - x.mean(0)) / x.std(0)))
""",
    "flextenet": f"""{READ_TABLES}
from catenets.models.jax import FlexTENet
scale = np.array([np.ptp(column) if len(set(column)) == 2 else column.std() for column in x.T])
network = FlexTENet(n_layers_r=2, n_layers_out=2, penalty_l2_p=0.01, penalty_orthogonal=0.1, seed=1)
network.fit((x - x.mean(0)) / scale, (y - y.mean()) / y.std(), t)
np.savetxt("effects.csv", y.std() * np.asarray(network.predict((new - x.mean(0)) / scale), float))
""",
}
# Each fit computes for one second.
BUSY_SCRIPTS = {
    "busy.py": """
import time
def fit(train, validation, parameters, seed):
    end = time.process_time() + 1
    while time.process_time() < end:
        pass
def predict_effects(model, x):
    return x[:, 0]
""",
    "busy.R": """
fit <- function(train, validation, parameters, seed) {
  end <- sum(proc.time()[1:2]) + 1
  while (sum(proc.time()[1:2]) < end) NULL
  0
}
predict_effects <- function(model, x) x[, 1]
""",
}


def time_fit(method, draw):
    """Return the CPU and wall seconds of a fit and a prediction, and the test rows' effects."""
    method.external.start()
    train = draw.train.join(draw.validation)
    cpu_start, wall_start = read_clock("cpu"), time.perf_counter()
    effects = Model.fit(method, train, seed=SEED).predict(draw.test.x).effects
    return read_clock("cpu") - cpu_start, time.perf_counter() - wall_start, effects[:, 0]


def run_reference_script(name, software, draw, directory):
    train = draw.train.join(draw.validation)
    np.savetxt(directory / "train.csv", np.column_stack([train.y, train.t, train.x]), delimiter=",")
    np.savetxt(directory / "new.csv", draw.test.x, delimiter=",")
    (directory / "reference").write_text(REFERENCE_SCRIPTS[name])
    program = software.environment.directory / "bin" / software.command[0]
    variables = software.environment.get_variables() | {"NPROC": "1", "PJRT_NPROC": "1"}
    subprocess.run([program, "reference"], cwd=directory, env=variables, check=True, capture_output=True)
    return np.loadtxt(directory / "effects.csv")


ihdp, large = ctbench.load("ihdp", 901), ctbench.load("synthetic:n=7143:d=20", 901)  # 70% of the rows are seen
with tempfile.TemporaryDirectory() as script_directory:
    for file_name in select_size(BUSY_SCRIPTS, ["busy.py"]):
        Path(script_directory, file_name).write_text(BUSY_SCRIPTS[file_name])
        busy = ctbench.from_command(Path(script_directory, file_name))
        for label, draw in (("IHDP", ihdp), ("5,000 rows", large)):
            seconds = np.mean([time_fit(busy(), draw)[0] for _ in range(select_size(3, 1))])
            print(f"{file_name} on {label}: the adapter adds {seconds - 1:.1%} to a fit of 1 s", flush=True)

    for name in [] if QUICK else sys.argv[1:] or REFERENCE_SCRIPTS:
        method = resolve_specs(name, METHOD)[0].build()
        cpu_seconds, wall_seconds, effects = time_fit(method, ihdp)
        expected, truth = (
            run_reference_script(name, method.external, ihdp, Path(script_directory)),
            compute_effects(ihdp.truth.test)[:, 0],
        )
        errors = [np.sqrt(np.mean((values - truth) ** 2)) for values in (effects, expected)]
        print(f"{name}: {method.external.get_versions()}")
        print(f"  root PEHE {errors[0]:.4f}, called directly {errors[1]:.4f}")
        print(f"  largest difference in an effect: {abs(effects - expected).max():.1g}")
        print(f"  IHDP: {cpu_seconds:.1f} CPU s in {wall_seconds:.1f} s", flush=True)
        print("  5,000 rows: {:.1f} CPU s in {:.1f} s".format(*time_fit(method, large)), flush=True)
