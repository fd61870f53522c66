"""The untuned baselines on unpublished draws of the development families. Name some parts, or none for all.

forest    `causal_forest` against grf's, each on all the rows that a method sees
wide      `deeptreat` against `ponet`, with 100 to 400 covariates
cost      CPU seconds for a fit on 1,000 rows of 20 covariates, beside each method's declared `cost`

`forest` needs R with grf. It runs $RSCRIPT, or else the Rscript on the PATH:
micromamba create -p .scratch/grf -c conda-forge r-grf && export RSCRIPT=$PWD/.scratch/grf/bin/Rscript
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from common import list_arm_methods, QUICK, measure_cpu_time, select_size  # isort: skip

import numpy as np

import ctbench
from ctbench.contracts import Model
from ctbench.contracts.model import compute_effects
from ctbench.problems.discrete_arms.metrics import compute_root_pehe
from ctbench.registry import METHOD, resolve_specs

FIRST_DRAW = 201
# Datasets, and how many draws of each. A family's draws go through its designs in turn.
DEVELOPMENT_DRAW_COUNTS = {
    "ihdp": 8, "synthetic": 4, "costs": 3, "nsabp:n=2500": 1, "digits": 1,
    "nie_wager": 8, "grf": 7, "powers": 15, "hahn": 8,
}  # fmt: skip
WIDE_DRAW_COUNTS = {"synthetic:d=100:n=4000": 3, "synthetic:d=200:n=2000": 3, "synthetic:d=400:n=1000": 3, "powers": 15}

GRF_SCRIPT = """
directory <- commandArgs(TRUE)[1]
table <- function(name) as.matrix(read.table(file.path(directory, name)))
x <- table("x"); y <- table("y")[, 1]; arm <- table("t")[, 1]; new <- table("new")
known <- if (file.exists(file.path(directory, "propensity"))) table("propensity")
invisible(loadNamespace("grf"))
seconds <- system.time({
  forest <- if (max(arm) == 1) grf::causal_forest(x, y, arm, W.hat = known[, 2], num.threads = 1, seed = 1)
    else grf::multi_arm_causal_forest(x, y, factor(arm), W.hat = known, num.threads = 1, seed = 1)
  effects <- predict(forest, new, num.threads = 1)$predictions
})[["user.self"]]
cat(seconds, sprintf("%.10g", effects))
"""


def load_draws(dataset, draw_count):
    return [ctbench.load(dataset, number) for number in range(FIRST_DRAW, FIRST_DRAW + draw_count)]


def fit_and_predict(spec, draw):
    """Return the CPU seconds to fit and predict, and the prediction."""
    method = resolve_specs(spec, METHOD)[0].build()
    rows = (draw.train, draw.validation) if method.early_stopping else (draw.train.join(draw.validation),)
    return measure_cpu_time(lambda: Model.fit(method, *rows).predict(draw.test.x))


def score_method(spec, draw):
    seconds, prediction = fit_and_predict(spec, draw)
    return seconds, compute_root_pehe(prediction.effects, draw.truth.test)


def score_grf(rscript, draw):
    rows = draw.train.join(draw.validation)
    with tempfile.TemporaryDirectory() as directory:
        for name, values in (rows.get_row_arrays() | {"new": draw.test.x}).items():
            np.savetxt(Path(directory, name), values)
        Path(directory, "grf.R").write_text(GRF_SCRIPT)
        output = subprocess.check_output([rscript, Path(directory, "grf.R"), directory], text=True)
    seconds, *effects = map(float, output.split())
    return seconds, compute_root_pehe(
        np.reshape(effects, compute_effects(draw.truth.test).shape, order="F"), draw.truth.test
    )


def compare_methods(datasets, names, score_first, score_second):
    """Print both methods' mean root PEHE and seconds. A dataset's ratio is the geometric mean over its draws."""
    print(f"{'':24}{names[0]:>22}{names[1]:>22}   ratio")
    ratios = []
    for dataset, draw_count in datasets.items():
        draws = load_draws(dataset, draw_count)
        results = [np.array([score(draw) for draw in draws]) for score in (score_first, score_second)]
        ratios.append(np.exp(np.log(results[0][:, 1] / results[1][:, 1]).mean()))
        cells = "".join(f"{result[:, 1].mean():12.3f} ({result[:, 0].mean():5.2f} s)" for result in results)
        print(f"{dataset:24}{cells}{ratios[-1]:8.3f}", flush=True)
    print(f"Over the datasets, {names[0]} has {np.exp(np.log(ratios).mean()):.3f} of {names[1]}'s error.")


def compare_with_grf():
    rscript = os.environ.get("RSCRIPT") or shutil.which("Rscript")
    if QUICK:
        print("causal_forest:", score_method("causal_forest:trees=8", *load_draws("synthetic:n=100", 1)))
        return
    if rscript is None:
        sys.exit(__doc__)
    names = ("causal_forest", "grf")
    compare_methods(
        DEVELOPMENT_DRAW_COUNTS,
        names,
        lambda draw: score_method("causal_forest", draw),
        lambda draw: score_grf(rscript, draw),
    )
    print("Target: at most 1.10.")


def compare_on_wide_tables():
    datasets = select_size(WIDE_DRAW_COUNTS, {"synthetic:d=30:n=60": 1})
    compare_methods(
        datasets,
        ("deeptreat", "ponet"),
        lambda draw: score_method("deeptreat", draw),
        lambda draw: score_method("ponet", draw),
    )
    print("Target: at most 1.05.")


def time_fit(name, draw):
    """Return the CPU seconds of a fit. A method that stacks fits six seeds at once, as in a round of tuning."""
    spec = resolve_specs(name, METHOD)[0]
    method = spec.plugin.load()
    if not method.has_fit_many():
        return fit_and_predict(name, draw)[0]
    fits = [Model.prepare_fit(spec.build(), draw.train, draw.validation, seed)[1] for seed in range(6)]
    return measure_cpu_time(lambda: method.fit_many(fits))[0] / len(fits)


def compare_declared_costs():
    warm_up, *draws = load_draws("synthetic:n=1430:d=20", 3)  # 70% of the rows are seen
    for name in select_size(list_arm_methods(), ["ridge"]):
        fit_and_predict(name, warm_up)
        seconds = np.mean([time_fit(name, draw) for draw in draws])
        print(f"{name:16} {seconds:8.4f} s, declared {resolve_specs(name, METHOD)[0].plugin.load().cost}", flush=True)


if __name__ == "__main__":
    parts = {"forest": compare_with_grf, "wide": compare_on_wide_tables, "cost": compare_declared_costs}
    for name in [argument for argument in sys.argv[1:] if argument != "--quick"] or parts:
        parts[name]()
