"""What `--dry-run` predicts for plugins that declare no cost, against the wall time of the run itself on one core."""

import re
import tempfile
from pathlib import Path

from common import select_size, time_command

PLUGIN = """
from dataclasses import dataclass
import numpy as np
from optuna.distributions import IntDistribution
import ctbench

@dataclass
class Plugin(ctbench.Method):
    search_space = {{"leaf": IntDistribution(2, 30, log=True)}}
    leaf: int = 5

    def fit(self, train, validation, seed):
        from sklearn import ensemble, linear_model
        {setup}
        self.models = [{model}.fit(train.x[train.t == k], train.y[train.t == k]) for k in range(train.n_arms)]

    def predict_outcomes(self, x):
        return np.column_stack([model.predict(x) for model in self.models])
"""
RIDGE, FOREST = "linear_model.Ridge(self.leaf)", "ensemble.RandomForestRegressor({}, min_samples_leaf=self.leaf)"
NETWORK = """
from dataclasses import dataclass
import ctbench
from ctbench.methods import tarnet

@dataclass
class Plugin(tarnet.TARNet):
    cost = ctbench.Method.cost
"""
# Each case's model, the first line of its fit, and the options of its run. With no model, it is NETWORK.
CASES = {
    "ridge, untuned": (RIDGE, "", "-d ihdp --draws 100 --trials 0"),
    "ridge, tuned": (RIDGE, "", "-d ihdp --draws 40"),
    "ridge that imports torch in fit, untuned": (RIDGE, "import torch", "-d ihdp --draws 100 --trials 0"),
    "40 trees, tuned, on two families": (FOREST.format(40), "", "-d nie_wager -d synthetic --draws 4"),
    "300 trees, tuned": (FOREST.format(300), "", "-d ihdp --draws 3"),
    "2,000 trees, untuned": (FOREST.format(2000), "", "-d ihdp --draws 3 --trials 0"),
    "a stacked network, tuned": (None, "", "-d ihdp --draws 5"),
}

for label in select_size(list(CASES), ["ridge, untuned"]):
    model, setup, options = CASES[label]
    options += select_size("", " --draws 2")
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "mine.py").write_text(PLUGIN.format(model=model, setup=setup) if model else NETWORK)
        arguments = f"run -m ./mine.py --jobs 1 {options}"
        dry_run_seconds, _, plan = time_command(f"{arguments} --dry-run", directory)
        hours, minutes, seconds = map(int, re.search(r"in about (\d+):(\d+):(\d+)", plan).groups())
        predicted, actual = 3600 * hours + 60 * minutes + seconds, time_command(arguments, directory)[0]
        summary = f"predicted {predicted} s, took {actual:.1f} s, ratio {predicted / actual:.2f}"
        print(f"{label}: {summary}; the dry run took {dry_run_seconds:.1f} s", flush=True)
