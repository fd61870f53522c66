"""Other samplers of Bayesian forests. Each returns draws of the expected outcomes at new rows, and its CPU seconds.

dbarts runs in R: `micromamba create -n dbarts -c conda-forge r-dbarts` installs both. Put that environment's Rscript on
the PATH, or name it in RSCRIPT. stochtree comes with the `dev` extra.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from common import measure_cpu_time  # isort: skip

import numpy as np

from ctbench.estimation.regression import LogisticPropensity
from ctbench.methods.forests.model import encode_arms

RSCRIPT = os.environ.get("RSCRIPT") or shutil.which("Rscript")

PRELUDE_SCRIPT = """
suppressMessages(library(dbarts))
read <- function(name) readBin(name, "double", file.size(name) / 8)
cpu <- function(timing) timing[["user.self"]] + timing[["sys.self"]]
y <- read("y")
x <- matrix(read("x"), length(y), byrow = TRUE)
set.seed(1)
"""
SWEEP_SCRIPT = """
control <- dbartsControl(n.trees = 200L, n.chains = 1L, n.threads = 1L, keepTrainingFits = FALSE, updateState = FALSE)
sampler <- dbarts(x, y, control = control)
invisible(sampler$run({sweeps}L, 1L))
writeBin(cpu(system.time(sampler$run({sweeps}L - 1L, 1L))) / {sweeps}, "out")
"""
FIT_SCRIPT = """
new <- matrix(read("new"), ncol = ncol(x), byrow = TRUE)
guess <- if (length(y) > 2 * ncol(x)) NA_real_ else sd(y)
timing <- system.time(fit <- bart(x, y, new, sigest = guess, ntree = 200L, nskip = {burn_in}L, ndpost = {samples}L,
                                  keeptrainfits = FALSE, verbose = FALSE))
writeBin(c(cpu(timing), t(if (all(y %in% 0:1)) pnorm(fit$yhat.test) else fit$yhat.test)), "out")
"""


def run_r_script(script, **arrays):
    with tempfile.TemporaryDirectory() as directory:
        for name, values in arrays.items():
            np.asarray(values, dtype=float).tofile(Path(directory, name))
        Path(directory, "script.R").write_text(PRELUDE_SCRIPT + script)
        subprocess.run([RSCRIPT, "script.R"], cwd=directory, check=True)
        return np.fromfile(Path(directory, "out"))


def append_arm_indicators(x, t, n_arms):
    return np.hstack([x, encode_arms(t, n_arms).T])


def time_dbarts_sweep(train, sweep_count):
    """Return the mean seconds of a sweep of 200 trees, over `sweep_count` sweeps after a burn-in of as many."""
    return run_r_script(
        SWEEP_SCRIPT.format(sweeps=sweep_count), x=append_arm_indicators(train.x, train.t, train.n_arms), y=train.y
    )[0]


def fit_dbarts(train, test_x, burn_in, samples):
    """Fit dbarts with the arm as a covariate."""
    k = train.n_arms
    counterfactual_x = append_arm_indicators(np.repeat(test_x, k, axis=0), np.tile(np.arange(k), len(test_x)), k)
    script = FIT_SCRIPT.format(burn_in=burn_in, samples=samples)
    output = run_r_script(script, x=append_arm_indicators(train.x, train.t, k), y=train.y, new=counterfactual_x)
    return output[0], output[1:].reshape(samples, len(test_x), k)


def fit_stochtree_bart(train, test_x):
    """Fit stochtree's BART to each arm, at its defaults."""
    from stochtree import BARTModel, OutcomeModel

    is_binary = train.outcome_kind == "binary"
    link = OutcomeModel("binary", "probit") if is_binary else OutcomeModel("continuous", "identity")

    def fit_arm(arm):
        rows, model = train.take(train.t == arm), BARTModel()
        if len(rows) <= 10 or np.ptp(rows.y) == 0:  # stochtree refuses these
            return np.full((100, len(test_x)), rows.y.mean())
        general_params = {"random_seed": arm, "outcome_model": link, "sample_sigma2_global": not is_binary}
        model.sample(rows.x, rows.y, general_params=general_params)
        return model.predict(test_x, terms="y_hat", scale="probability" if is_binary else "linear").T

    return measure_cpu_time(lambda: np.stack([fit_arm(arm) for arm in range(train.n_arms)], axis=2))


def fit_stochtree_bcf(train, test_x):
    """Fit stochtree's BCF to two arms, with a logistic propensity score, 50 sweeps of burn-in and 200 draws."""
    from stochtree import BCFModel

    def fit_model():
        propensity, model = LogisticPropensity.fit(train), BCFModel()
        settings = {"num_burnin": 50, "num_mcmc": 200, "general_params": {"random_seed": 0}}
        model.sample(train.x, 1.0 * train.t, train.y, propensity(train.x)[:, 1], **settings)
        terms = model.predict(
            test_x, np.zeros(len(test_x)), propensity(test_x)[:, 1], terms=["prognostic_function", "cate"]
        )
        control = terms["prognostic_function"].T
        return np.stack([control, control + terms["cate"].T], axis=2)

    return measure_cpu_time(fit_model)
